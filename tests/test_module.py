"""The shape of obk.py."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import obk
from rigs.world import KIT

SOURCE = (KIT / "obk.py").read_text()
TREE = ast.parse(SOURCE)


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
    topics = {"", "TOPIC", "NAME", "topics", *(page.stem for page in KIT.glob("docs/*.md"))}
    for line, whole in quoted:
        if line.split()[0] == "help":
            assert " ".join(shlex.split(line, comments=True)[1:]) in {*topics, *obk.COMMANDS}, line
            continue
        chosen, rest = obk.split_command(shlex.split(line, comments=True))
        flags = {word.partition("=")[0] for word in obk.own_words(rest) if word.startswith("--")}
        assert flags <= {"--bots", "--json", "--help", *(flag.name for flag in chosen.flags)}, line
        if whole:
            obk.parse_arguments(chosen, rest, None)
