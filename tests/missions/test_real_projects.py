"""Missions on two projects as they were published, from a new computer to the landed change. tests/run fetches them.

They are inflection from PyPI and xtend from npm. The harnesses are real, and the model is scripted.
"""

import os
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from rigs.shop import Crew
from rigs.world import PYTHON

FETCHED = Path(sys.prefix).parent / "projects"
SUBMIT = "obk mission submit {id}"
# Each one's harness, what its set-up makes, a file, and a line for that file that is harmless and one that is not.
PROJECTS = {
    "inflection": ("codex", ".venv", "inflection/__init__.py", "shout = str.upper", "pluralize = str"),
    "xtend": ("claude", "node_modules", "immutable.js", "module.exports.x = 1", "module.exports = Object"),
}


def offer_packages(world):
    """In place of the package indexes, which a test cannot reach."""
    (world.tools / "python3").write_text(f'#!/bin/sh\nexec {shlex.quote(PYTHON[0])} "$@"\n')
    (world.tools / "python3").chmod(0o755)
    world.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(FETCHED / "wheels")}
    shutil.copytree(FETCHED / "npm-cache", world.home / ".npm")
    (world.home / ".npmrc").write_text(f"offline=true\nregistry={(FETCHED / 'npm-registry').read_text()}")


def check_out(world, name):
    with tarfile.open(next(FETCHED.glob(f"{name}-*gz"))) as archive:
        archive.extractall(world.folder / "unpacked", filter="data")
    [top] = (world.folder / "unpacked").iterdir()
    path = top.rename(world.home / name)
    for words in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message", "Import"]):
        world.git(*words, cwd=path)
    return path


def next_letter(world):
    out, _ = world.start("message", "check", "--wait", "600").communicate()
    return out


@pytest.mark.real
@pytest.mark.thorough("inflection")  # it makes a virtualenv six times
@pytest.mark.parametrize("name", PROJECTS)
def test_six_commands_land_a_change_and_one_that_breaks_the_tests_stays_out(make_world, name):
    harness, made, file, harmless, breaking = PROJECTS[name]
    world = make_world(real=True)
    offer_packages(world)
    path = check_out(world, name)
    before = (path / file).read_text()
    world.model.script = Crew(
        worker_1=[[f"test -d {made} && echo '{harmless}' >> {file}", SUBMIT]],
        reviewer_1=[["obk mission review {id} --approve"]],
        worker_2=[[f"echo '{breaking}' >> {file}", SUBMIT]],
    )

    world.run("init", "--harness", harness)
    world.run("team", "create", "developers")
    world.run("repo", "add", name, "--path", path, "--check")
    world.run("mission", "start", "--bot", "developer", "--text", "Add a helper.")
    letter = next_letter(world)
    assert "Mission 1 is done" in letter and "the gate passed" in letter and "reviewer/reviewer-1 approved" in letter
    assert "landed on main" in world.run("mission", "land", "1").stdout

    assert (path / file).read_text() == f"{before}{harmless}\n"
    assert world.git("diff", "--name-only", "main~", "main", cwd=path).split() == [file]
    assert not world.git("status", "--porcelain", "--ignored", cwd=path)

    world.run("mission", "start", "--bot", "developer", "--text", "Simplify it.", "--rounds", "1")
    assert "Mission 2 is held: the gate failed" in next_letter(world)
    assert "only reviewed work can land" in world.refusal("mission", "land", "2")
    assert (path / file).read_text() == world.git("show", f"main:{file}", cwd=path) == f"{before}{harmless}\n"
