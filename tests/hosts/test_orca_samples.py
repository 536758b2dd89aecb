"""The fake Orca answers as Orca's real headless runtime did in each recorded situation."""

import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import pytest

from rigs import orca_cli
from rigs.orca import FakeOrca

SAMPLES = Path(__file__).parents[3] / "shared/samples/orca"
ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=@@)[0-9a-f]{8}")
# Only the type of these is held. They tell of the time or the computer, or obk does not read them.
ANY_VALUE = {
    *("createdAt", "updatedAt", "addedAt", "collectedAt", "lastOutputAt", "pid", "host", "history"),
    *("capabilities", "topologyRevisions", "preview", "worktreeName"),
}
# These count all that was ever printed in a tab, and the samples have only the screen.
STREAM = {"nextCursor", "latestCursor", "truncated"}
SCREENS = ["claude-draft", "claude-idle", "claude-trust", "codex-hooks", "codex-idle", "pi-idle"]
ENDED = ["terminal-show.{}", "terminal-read.{}", "terminal-send.{}", "terminal-split.{}", "terminal-switch.{}"]
ENDED += ["terminal-close.{}-tab", "terminal-close.{}-pane"]

pytestmark = pytest.mark.skipif(not SAMPLES.exists(), reason="Orca's recorded answers are not beside the repository")


class Replay:
    """Makes a sample's call on the fake. An id in the samples must stand for the same id of the fake throughout."""

    def __init__(self, fake, home):
        self.fake, self.home = fake, home
        self.ids, self.held = {}, set()

    def sample(self, name):
        text = (SAMPLES / f"{name}.json").read_text(encoding="utf-8").replace("/home/user", str(self.home))
        return json.loads(re.sub(r" \(cwd: .*?\)", "", text))  # that names the computer

    def ask(self, *argv):
        return orca_cli.answer(self.fake.folder, argv)

    def open(self, bot, title, command=""):
        path = self.home / "my-bots/bots" / bot
        path.mkdir(parents=True, exist_ok=True)
        self.ask("repo", "add", f"--path={path}", "--kind=folder")
        made = self.ask("terminal", "create", f"--worktree=path:{path}", f"--title={title}", f"--command={command}")
        return made["terminal"]

    def until(self, tab, condition):
        give_up = time.monotonic() + 20
        while not condition(
            read := self.ask("terminal", "read", f"--terminal={tab['handle']}", "--screen")["terminal"]
        ):
            assert time.monotonic() < give_up, read
            time.sleep(0.02)

    def hold(self, *names, tab=None, loose=()):
        """Returns the last answer. `tab` is the one that the call names, where no earlier sample has opened it."""
        for name in names:
            sample = self.sample(name)
            if tab:
                self.ids[ID.search(" ".join(sample["argv"]))[0]] = tab["handle"].removeprefix("term_")
            argv = [ID.sub(lambda found: self.ids.get(found[0], found[0]), word) for word in sample["argv"]]
            status, out, _ = orca_cli.printed(self.fake.folder, argv)
            assert status == sample["exit"], f"{name}: {out}"
            self.compare(sample["stdout"], json.loads(out), [name], ANY_VALUE | set(loose))
            self.held.add(name)
        return json.loads(out).get("result")

    def compare(self, real, fake, place, loose):
        where = f"{'.'.join(place)}: Orca gave {real!r}, and the fake {fake!r}"
        assert type(real) is type(fake), where
        if place[-1] in loose:
            return
        if isinstance(real, dict):
            assert real.keys() == fake.keys(), where
            for key in real:
                self.compare(real[key], fake[key], [*place, key], loose)
        elif isinstance(real, list):
            assert len(real) == len(fake), where
            for index, pair in enumerate(zip(real, fake, strict=True)):
                self.compare(*pair, [*place, str(index)], loose)
        elif isinstance(real, str):
            assert ID.sub("ID", real) == ID.sub("ID", fake), where
            for theirs, ours in zip(ID.findall(real), ID.findall(fake), strict=True):
                assert self.ids.setdefault(theirs, ours) == ours, where
        elif place[-1] in ("memory", "totalMemory"):  # none is the sign of a dead process
            assert bool(real) == bool(fake), where
        else:
            assert real == fake, where


@pytest.fixture
def replay(tmp_path):
    home, tools = tmp_path.resolve() / "home", tmp_path / "tools"
    for folder in (tmp_path / "orca", home / "my-bots/bots/dev", tools):
        folder.mkdir(parents=True)
    # The recorded `clear; sleep 3` must keep the screen blank for as long as the test needs.
    for name, line in {"clear": r"printf '\033[H\033[2J'", "sleep": "exec cat"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{line}\n")
        (tools / name).chmod(0o755)
    env = {"PATH": f"{tools}:{os.defpath}", "HOME": home, "TERM": "xterm", "PS1": r"user@host:\w$ "}
    env |= {"LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8", "BASH_SILENCE_DEPRECATION_WARNING": 1}
    fake = FakeOrca(tmp_path / "orca", env)
    fake.set(window=False)
    yield Replay(fake, home)
    fake.stop()


def at_prompt(read):
    return read["source"] == "screen" and read["tail"][-1].endswith("$")


def outages(replay):
    for outage, name in {"crashed": "crashed", "frozen": "frozen", "quit": "never-started"}.items():
        replay.fake.set(running=False, outage=outage)
        replay.hold(f"status.{name}", f"terminal-list.error-{name}")
    replay.hold("status.quit")
    replay.fake.set(running=True)
    replay.hold("status.ok", "any.error-unknown-flag")


def projects(replay):
    replay.hold("project-setups.empty", "terminal-list.empty", "repo-add.error-relative-or-empty")
    replay.hold("repo-add.ok", "repo-add.again", "project-setups.ok", "project-setup-update.ok")
    replay.hold("project-setup-update.error-unknown", "project-setup-delete.error-unknown")
    replay.hold("repo-add.missing-folder", "terminal-create.missing-folder", "terminal-create.error-unknown-path")


def a_tabs_life(replay):
    tab = replay.hold("terminal-create.ok")["terminal"]
    send = ("terminal", "send", f"--terminal={tab['handle']}")
    replay.until(tab, lambda read: "hello" in read["tail"] and at_prompt(read))
    replay.hold("terminal-list.ok", "terminal-show.ok", "diagnostics-memory.ok", "terminal-switch.ok")
    # Orca holds a command back until the first prompt. The fake does not, so the terminal may echo it twice.
    replay.ask(*send, "--text=clear", "--enter")
    replay.until(tab, lambda read: len(read["tail"]) == 1 and at_prompt(read))
    replay.ask(*send, "--text=echo hello", "--enter")
    replay.until(tab, lambda read: "hello" in read["tail"] and at_prompt(read))
    replay.hold("terminal-read.ok-shell", "terminal-send.error-empty", "terminal-send.ok-text")
    replay.until(tab, lambda read: read["tail"][-1].endswith("ech"))
    replay.hold("terminal-send.ok-interrupt")
    replay.until(tab, at_prompt)
    replay.hold("terminal-send.ok-enter")
    replay.until(tab, lambda read: read["source"] != "screen")
    # Orca's stream loses spaces and half-typed lines, and tmux's history does not.
    blank = replay.hold("terminal-read.blank-screen", loose={*STREAM, "tail", "returnedLineCount"})
    assert blank["terminal"]["tail"][-1].endswith("clear; sleep 3")
    replay.ask(*send, "--text=\x04")
    replay.until(tab, at_prompt)

    replay.hold("terminal-split.ok", "terminal-list.split", "terminal-list.truncated", "terminal-close.ok-pane")
    replay.fake.restart_app()
    replay.hold("terminal-list.after-app-restart", "terminal-read.after-app-restart")
    replay.hold("diagnostics-memory.after-app-restart")
    replay.fake.set(version="1.4.188")
    replay.hold("diagnostics-memory.after-app-restart-old-orca")
    replay.fake.set(version="1.4.251")
    replay.hold("terminal-close.ok-tab", "terminal-list.just-after-close")
    replay.hold(*(name.format("closed-handle") for name in ENDED))


def other_ends(replay):
    replay.hold(*(name.format("unknown-handle") for name in ENDED))
    tab = replay.open("dev", "e", "exit")
    replay.until(tab, lambda read: read["status"] == "exited")
    replay.hold(*(name.format("shell-exited") for name in ENDED), tab=tab)


def harness_screens(replay):
    """Each screen is drawn again, with any draft back in its box and the cursor behind it."""
    for name in (f"terminal-read.{screen}" for screen in SCREENS):
        real = replay.sample(name)["stdout"]["result"]["terminal"]
        rows = [f"❯ {real.get('draft', '')}\0337" if row == "❯" else row for row in real["tail"]]
        picture = replay.home / "picture"
        # With the recorded path, since the test's own would wrap a row.
        drawing = "\033[H\033[2J" + "\n".join(rows).replace(str(replay.home), "/home/user")
        picture.write_text(drawing + ("\0338" if "❯" in real["tail"] else "") + "\033]2;drawn\007", encoding="utf-8")
        tab = replay.open("dev", "", f"cat {shlex.quote(str(picture))} -")
        show = ("terminal", "show", f"--terminal={tab['handle']}")
        replay.until(tab, lambda _, show=show: replay.ask(*show)["terminal"]["title"] == "drawn")
        read = replay.hold(name, tab=tab, loose={*STREAM, "tail"})["terminal"]
        assert read["tail"] == [row.replace(str(replay.home), "/home/user") for row in real["tail"]]
        replay.ask("terminal", "close", f"--terminal={tab['handle']}", "--tab")


def deleted_projects(replay):
    tab = replay.open("dev", "k")
    replay.hold("project-setup-delete.ok", "terminal-list.project-deleted")
    replay.hold("terminal-close.project-deleted-tab", "terminal-close.project-deleted-pane", tab=tab)
    replay.fake.reboot()
    tab = replay.open("g2", "t")
    replay.ask("project", "setup-delete", f"--setup={tab['worktreeId'].partition('::')[0]}", "--force")
    replay.fake.kill_daemon(noticed=True)
    replay.hold("terminal-list.pane-without-process")
    replay.fake.reboot()


def a_dead_daemon(replay):
    for row in replay.sample("terminal-list.daemon-dead")["stdout"]["result"]["terminals"]:
        bot = os.path.basename(row["worktreePath"])
        setup = replay.open(bot, row["title"])["worktreeId"].partition("::")[0]
        replay.ask("project", "setup-update", f"--setup={setup}", f"--display-name={bot.replace('-', ' ').title()}")
    replay.fake.kill_daemon()
    replay.hold("terminal-list.daemon-dead", "diagnostics-memory.daemon-dead")


def test_the_fake_gives_every_recorded_answer(replay):
    for scene in (outages, projects, a_tabs_life, other_ends, harness_screens, deleted_projects, a_dead_daemon):
        scene(replay)
    assert replay.held == {path.stem for path in SAMPLES.glob("*.json")}
