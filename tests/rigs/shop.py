"""A repository for missions, with an origin and a fake `gh`, and the parts that people and sessions play in them."""

import json
import re
import shlex
from pathlib import Path

import obk
from rigs.inside import context_of, state_of
from rigs.scripts import NOTICE
from rigs.world import PYTHON

VERIFY = "sh check.sh"
CHECK = 'if grep -rn broken --include="*.txt" .; then exit 3; fi\n'
STALL = "\n\n@@stall@@"  # keeps a mission's sessions in their first turn, so that the test can act for them


class Shop:
    """Its gate fails while a text file says `broken`. The bot dev has no lasting session."""

    def __init__(self, world, *flags, harness="claude"):
        self.world, self.path, self.origin = world, world.folder / "the shop", world.folder / "origin.git"
        world.seed()
        world.obk("bot", "create", "--name", "dev", "--harness", harness, "--charter", "Tends the shop.")
        self.path.mkdir()
        self.git("init", "--initial-branch=main")
        self.commit({"check.sh": CHECK, "prices.txt": "1\n", ".gitignore": "*.log\n"})
        self.git("clone", "--bare", ".", self.origin)
        self.git("remote", "add", "origin", self.origin)
        self.git("fetch", "origin")
        line = shlex.join([*PYTHON, str(Path(__file__).with_name("gh.py")), str(world.folder)])
        (world.tools / "gh").write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        (world.tools / "gh").chmod(0o755)
        world.obk("repo", "add", "shop", "--path", self.path, "--verify", VERIFY, *flags)

    def git(self, *words):
        return self.world.git(*words, cwd=self.path).strip()

    def commit(self, files):
        write(self.path, files)
        self.git("add", "--all")
        self.git("commit", "--message", "Change the shop")

    def without_remote(self):
        self.git("remote", "remove", "origin")
        return self

    def change(self, *flags, status=0):
        return self.world.obk("repo", "add", "shop", *flags, status=status)

    def history(self):
        """The commits of main itself, newest first."""
        return self.git("rev-list", "--first-parent", "main").split()

    def files(self, commit):
        names = self.git("ls-tree", "-rz", "--name-only", commit).split("\0")
        return {name: self.git("show", f"{commit}:{name}") for name in names if name.endswith(".txt")}

    def pulls(self):
        path = self.world.folder / "pulls.json"
        return json.loads(path.read_text()) if path.exists() else []

    def act(self, verb, *words, by="@owner", status=0):
        return self.world.obk("mission", verb, *words, env=self.world.acting_as(by), status=status)

    def refusal(self, verb, *words, by="@owner", status=1):
        return self.act(verb, *words, by=by, status=status)["error"]["message"]

    def start(self, *flags, text="Raise the prices in the shop.", by="@owner"):
        return self.act("start", "--bot", "dev", "--text", text + STALL, *flags, by=by)["missions"][0]["id"]

    def mission(self, number):
        return self.act("show", number)["mission"]

    def row(self, number):
        with state_of(self.world.bots) as state:
            return obk.missions(state, "id = ?", number)[0]

    def steps(self, number, *kinds):
        return [step for step in self.act("show", number)["steps"] if not kinds or step["step"] in kinds]

    def reaches(self, number, state, hold=None):
        """Wait for a state, with its session told. A hold that was not expected fails at once."""

        def there():
            row = self.row(number)
            assert row.hold in (None, hold, obk.EventKind.STOPPED, obk.EventKind.ATTENTION), row.why
            return (row.state, row.hold) == (state, hold) and (row.token or state not in ("working", "review"))

        self.world.until(there)
        return self.mission(number)

    def folder(self, number, part="worker"):
        return self.world.bots / "bots" / self.mission(number)[part].replace("/", "/work/")

    def submit(self, number, files):
        write(self.folder(number), files)
        return self.act("submit", number, by=self.mission(number)["worker"])

    def review(self, number, *verdict):
        """With the commit named, since a reviewer that does not stall can get a reminder at any moment."""
        mission = self.reaches(number, "review")
        self.world.check(mission["reviewer"])
        flags = [*(verdict or ["--approve"]), "--commit", mission["head"]]
        return self.act("review", number, *flags, by=mission["reviewer"])

    def finish(self, number, files):
        """From its worker's turn to an approving review."""
        self.reaches(number, "working")
        self.submit(number, files)
        self.review(number)

    def set(self, number, **fields):
        with context_of(self.world.bots) as ctx, obk.LockedMission.taken(ctx, int(number)) as course:
            course.change(**fields)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


class Crew:
    """A model that follows a mission's words. At each of its turns a session runs its part's next lines, one by one."""

    def __init__(self, **turns):
        self.turns, self.lines = turns, {}

    def __call__(self, request):
        name, number = re.search(r"You are the session \S+/((?:worker|reviewer)-(\d+))", request.text).groups()
        key = name.replace("-", "_")
        if re.search(r"You are the \w+ of mission|: Mission \d+ needs you", request.news):
            folder = "." if name.startswith("worker") else f"work/{name}"
            self.lines[key] = [line.format(id=number, dir=folder) for line in self.turns[key].pop(0)]
        if NOTICE in request.news:
            self.lines.setdefault(key, []).append("obk message check")
        return self.lines[key].pop(0) if self.lines.get(key) else None
