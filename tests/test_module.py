"""The shape of obk.py."""

import ast
import itertools
import re
import shlex
import subprocess
import sys
from pathlib import Path

import obk
from rigs.world import KIT

SOURCE = (KIT / "obk.py").read_text()
TREE = ast.parse(SOURCE)
BANNERS = {
    number: found[1] for number, line in enumerate(SOURCE.split("\n"), 1) if (found := re.match("# ==== (.+) =", line))
}


def section_of(node):
    return sum(line < node.lineno for line in BANNERS)


def test_the_docstring_lists_the_sections():
    listed = re.sub(r"\n  \S[^:]*:", ",", obk.__doc__.partition("those above it:")[2])
    assert [name.strip() for name in listed.split(",")[1:]] == list(BANNERS.values())


def stored_in(nodes):
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def uses():
    """Each use of a name of the module's: the name, its own section, and the section that uses it."""
    defined = {}
    for top in TREE.body:
        targets = getattr(top, "targets", [getattr(top, "target", ast.Pass())])
        names = {top.name} if hasattr(top, "name") else stored_in(node for each in targets for node in ast.walk(each))
        assert not names & defined.keys(), "defined twice"
        defined |= dict.fromkeys(names, section_of(top))
    for top in TREE.body:
        nodes = list(ast.walk(top))
        local = stored_in(nodes) | {node.arg for node in nodes if isinstance(node, ast.arg)}
        used = {node.id for node in nodes if isinstance(node, ast.Name)} - local
        yield from ((name, defined[name], section_of(top)) for name in used & defined.keys())


def test_a_section_uses_only_those_above_it_and_none_of_their_private_names():
    assert {name for name, home, user in uses() if home > user or (home != user and re.match("_[^_]", name))} == set()


def test_no_function_needs_scrolling_and_no_section_is_over_600_lines():
    functions = (node for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef))
    assert [node.name for node in functions if node.end_lineno - node.lineno >= 40] == []
    spans = itertools.pairwise([*BANNERS, SOURCE.count("\n")])
    assert [BANNERS[start] for start, end in spans if end - start > 600] == []


def test_it_imports_the_standard_library_only():
    modules = {alias.name for node in ast.walk(TREE) if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in ast.walk(TREE) if isinstance(node, ast.ImportFrom)}
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names


def test_an_old_python_gets_far_enough_to_say_so():
    ast.parse(SOURCE, feature_version=(3, 9))
    pretend = f"import runpy, sys; sys.version_info = (3, 9, 6); runpy.run_path({str(KIT / 'obk.py')!r})"
    ran = subprocess.run([sys.executable, "-c", pretend], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr.startswith("obk: needs Python 3.11")) == (1, True)


def test_no_pattern_is_possessive_since_early_python_3_11_gets_those_wrong():
    texts = [node.value for node in ast.walk(TREE) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    assert [text for text in texts if re.search(r"[\])][*+?]\+|\(\?>", text)] == []


def quoted_commands():
    """Those in backticks, and the lines of code blocks, which must be whole."""
    folders = [path for name in ("docs", "rules", "skills", "templates", ".github") for path in (KIT / name).rglob("*")]
    for page in filter(Path.is_file, [*KIT.glob("*.md"), *folders, KIT / "obk.py"]):
        text = page.read_text()
        yield from ((line, False) for line in re.findall(r"`obk ([a-z][^`{\"\n]*)`", text))
        for block in re.findall(r"(?s)```(?:sh|console)\n(.*?)```", text):
            starts = r'(?m)^(?:\$ )?(?:obk|python3 obk\.py|"\$BOTS/\.obk/bin/obk"|"\$PYTHON" "\$KIT/obk\.py") (.*)'
            yield from ((line, True) for line in re.findall(starts, block.replace("\\\n", "")))


def test_every_command_that_the_pack_and_the_docs_quote_parses():
    quoted = {each for each in quoted_commands() if each[0] not in ("hook", "hook HARNESS", "complete")}
    assert sum(whole for _, whole in quoted) > 30
    for line, whole in quoted:
        chosen, rest = obk.split_command(shlex.split(line, comments=True))
        flags = {word.partition("=")[0] for word in obk.own_words(rest) if word.startswith("--")}
        assert flags <= {"--bots", "--json", "--help", *(flag.name for flag in chosen.flags)}, line
        if whole:
            obk.parse_arguments(chosen, rest, None)
