"""The parts of obk.py, and what each may use."""

import ast
import inspect
import re
from typing import NamedTuple

import pytest

import obk
from rigs.world import KIT

SOURCE = (KIT / "obk.py").read_text()


class Use(NamedTuple):
    name: str
    home: str  # the part that defines it
    user: str


def layers():
    """The parts in each layer, as the docstring lists them."""
    listing = re.search(r"(?s)Foundations:(.*)Features:(.*)Entry:([^\n]*)", obk.__doc__)
    return [[name.strip() for name in names.split(";")] for names in listing.groups()]


def banners(source):
    lines = enumerate(source.split("\n"), 1)
    return {number: found[1] for number, line in lines if (found := re.match("# ==== (.+) =", line))}


def entry_points(source):
    """What each feature's banner offers to the others."""
    listed = {}
    for part, names in re.findall(r"# ==== (.+) =+\n(?:#.*\n)*?# Entry points: ([^.]*)", source):
        listed[part] = set(re.findall(r"\w+", names)) - {"none"}
    return listed


def defined_by(statement):
    if hasattr(statement, "name"):
        return {statement.name}
    return {node.id for node in ast.walk(statement) if is_name(node, ast.Store) and node.col_offset == 0}


def is_name(node, kind):
    return isinstance(node, ast.Name) and isinstance(node.ctx, kind)


def globals_read(node, hidden=frozenset()):
    """The names that code reads, less those which a function around it has for itself."""
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        inner = list(ast.walk(node))[1:]
        hidden |= {each.id for each in inner if is_name(each, ast.Store)}
        hidden |= {each.arg for each in inner if isinstance(each, ast.arg)}
        hidden |= {each.name for each in inner if isinstance(each, ast.FunctionDef)}
    if is_name(node, ast.Load) and node.id not in hidden:
        yield node.id
    for child in ast.iter_child_nodes(node):
        yield from globals_read(child, hidden)


def uses(source):
    """Each use of a name outside the part that defines it."""
    starts = banners(source)
    statements = [each for each in ast.parse(source).body if each.lineno > min(starts)]
    parts = {each: starts[max(line for line in starts if line < each.lineno)] for each in statements}
    homes = {}
    for statement, part in parts.items():
        for name in defined_by(statement):
            assert name not in homes, f"{name} is defined twice"
            homes[name] = part
    read = {(name, part) for statement, part in parts.items() for name in globals_read(statement)}
    return {Use(name, homes[name], part) for name, part in read if homes.get(name, part) != part}


def breaches(source):
    foundations, features, entry = layers()
    offered = entry_points(source)

    def is_allowed(use):
        if use.name.startswith("_"):
            return False
        if use.user in foundations:
            return use.home in foundations[: foundations.index(use.user)]
        return use.user in entry or use.home in foundations or use.name in offered.get(use.home, ())

    return sorted(use for use in uses(source) if not is_allowed(use))


def test_the_docstring_lists_the_parts_and_each_feature_its_entry_points():
    assert [part for layer in layers() for part in layer] == list(banners(SOURCE).values())
    assert list(entry_points(SOURCE)) == layers()[1]


def test_each_part_uses_only_what_its_layer_allows():
    assert breaches(SOURCE) == []


def test_each_entry_point_is_used_by_another_feature():
    features = layers()[1]
    used = {(use.home, use.name) for use in uses(SOURCE) if use.user in features}
    assert {(part, name) for part, names in entry_points(SOURCE).items() for name in names} - used == set()


@pytest.mark.parametrize(
    ("before_part", "name", "home", "user"),
    [
        ("hosts", "Tmux", "hosts", "harnesses"),
        ("recovery", "Keeper", "jobs", "mail"),
        ("recovery", "main", "command line", "mail"),
        ("recovery", "_exchange", "plumbing", "mail"),
    ],
)
def test_a_planted_breach_is_found(before_part, name, home, user):
    banner = f"# ==== {before_part} ="
    planted = SOURCE.replace(banner, f"def planted():\n    return {name}\n\n\n{banner}")
    assert breaches(planted) == [Use(name, home, user)]


def annotation_for(flag):
    if flag.setting:
        return "Data"
    if not flag.value:
        return "bool"
    if flag.many:
        return "list[str]"
    kind = inspect.signature(flag.type).return_annotation if flag.type else "str"
    return kind if flag.required or flag.default is not None else f"{kind} | None"


def test_each_handler_takes_its_flags_with_their_types():
    """mypy checks a handler's body against its parameters, and this checks those against the flags."""
    for words, command in obk.COMMANDS.items():
        expected = {"settings" if flag.setting else flag.parameter: annotation_for(flag) for flag in command.flags}
        parameters = inspect.signature(command.handler).parameters.values()
        assert {each.name: each.annotation for each in parameters} == {"ctx": "Context", **expected}, words
