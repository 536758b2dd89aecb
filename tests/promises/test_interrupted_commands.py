"""Each command that changes a fleet, killed midway, is finished by running it again.

Commands that wait on tabs are killed at every tenth step; `--thorough` leaves none out.
"""

import itertools
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from obk import yaml_load
from rigs.folders import walk
from rigs.scenes import DEV, running

DAILY = ("--bot", "dev", "--session", "daily")
AS_DEV = {"OBK_SESSION": DEV}
FILE_COMMANDS = [
    "bot change --charter New --role-cap weeder=5",
    "session change --session daily --harness codex --work-dir work/a",
    "session adopt --session night --conversation {old}",
    "rules add --rule tides --text Moon",
    "rules remove --rule kit:review",
    "role add --name digger --cap 2",
    "role remove --name weeder",
    "permission allow --rule 'Bash(git push:*)' --harness codex --session night --extra-arg=--odd",
    "permission disallow --rule 'Bash(git fetch:*)' --session daily --extra-arg=--rare",
    "permission approval --session daily --approval dangerously-skip",
    "permission approval --temps --approval auto",
    "permission accept",
]


def outcome(world):
    """The fleet's files, less their times, and its grants."""
    files = (path for top in ("bots", "rules") for path in walk(world.bots / top) if path.is_file())
    texts = {path: re.sub(r"\d{4}-\d\d-\d\dT\S+", "", path.read_text()) for path in files if path.suffix != ".obk-part"}
    with closing(sqlite3.connect(world.bots / ".obk/state.db")) as db:
        return texts | dict.fromkeys(db.execute("SELECT * FROM grants"))


@pytest.mark.parametrize("line", FILE_COMMANDS, ids=lambda line: "-".join(line.split()[:3]))
@pytest.mark.slow("session", "rules", "role", "permission")
def test_a_change_to_the_files(make_world, line):
    world = running(make_world())
    command = [*shlex.split(line.format(old=world.entry(DEV)["session"])), "--bot", "dev"]
    world.clear(DEV)
    world.obk("down")
    world.obk("permission", "allow", *DAILY, "--rule", "Bash(git fetch:*)", "--extra-arg=--rare")
    world.replace("bots/dev/bot.yaml", "rules: []", "rules: [kit:review]\ntemp_roles: {weeder: {cap: 1}}")
    world.replace("bots/dev/bot.yaml", "\nallow:", "\n  - name: night\nallow:\n  - Bash(git pull:*)")
    ignore = shutil.ignore_patterns("*.sock")
    saved = shutil.copytree(world.bots, world.folder / "saved", symlinks=True, ignore=ignore)
    before = outcome(world)
    world.obk(*command)
    wanted = outcome(world)
    assert wanted != before
    for step in itertools.count(1):
        shutil.rmtree(world.bots)
        shutil.copytree(saved, world.bots, symlinks=True)
        if not world.killed(step, *command):
            break
        world.obk(*command)
        assert dict(outcome(world).items() ^ wanted.items()) == {}, step
    assert step > 1


@pytest.mark.parametrize(("host", "flags"), [("orca", DAILY), ("tmux", ("--stale",))], ids=["orca", "tmux-stale"])
@pytest.mark.thorough("orca")
@pytest.mark.slow
def test_a_restart(make_world, host, steps, flags):
    world = running(make_world(host))
    conversation = world.entry(DEV)["session"]
    for step in steps:
        world.obk("session", "change", *DAILY, "--model", f"m{step}")
        killed = world.killed(step, "restart", *flags)
        world.obk("restart", *flags)
        assert world.wait(DEV)["conversation"] == conversation, step
        assert f"m{step}" in world.launches()[-1]["argv"], step
        assert (world.history(DEV), len(world.host.titles())) == ([], 1), step
        if not killed:
            break
    assert step > 12


@pytest.mark.thorough("orca")
@pytest.mark.slow
def test_a_pause_and_an_unpause(make_world, host, steps):
    world = running(make_world(host))
    conversation = world.entry(DEV)["session"]
    for step in steps:
        killed = [world.killed(step, "pause", *DAILY)]
        world.obk("pause", *DAILY)
        assert (world.session(DEV)["state"], world.host.titles()) == ("paused", []), step
        killed.append(world.killed(step, "unpause", *DAILY))
        world.obk("unpause", *DAILY)
        assert (world.wait(DEV)["conversation"], len(world.host.titles())) == (conversation, 1), step
        if not any(killed):
            break
    assert step > 8


@pytest.mark.parametrize("whole", [False, True], ids=["session", "bot"])
@pytest.mark.thorough("orca-session", "tmux-bot")
@pytest.mark.slow
def test_a_retirement(make_world, host, steps, whole):
    world = make_world(host)
    world.seed()
    for step in steps:
        bot = f"b{step}"
        label, flags = f"{bot}/daily", ("--bot", bot, *(() if whole else ("--session", "daily")))
        world.add(label, "claude", "--work-dir", "work/a", "--prompt", f"Tend {bot}.")
        world.up("--bot", bot)
        world.heard(label, f"Tend {bot}.")
        conversation, marks = world.entry(label)["session"], {"OBK_SESSION": label, "OBK_BOTS": str(world.bots)}
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=world.bots / f"bots/{bot}/work/a", env=marks) as left:
            killed = world.killed(step, "retire", *flags)
            world.obk("retire", *flags)
            assert left.wait(10) < 0, step
        book = yaml_load(world.read(f"{'retired' if whole else 'bots'}/{bot}/sessions.yaml"))
        [entry] = book["sessions"].values() if whole else book["retired"]
        assert (entry["session"], world.host.titles(), label in world.sessions()) == (conversation, [], False), step
        assert [each["action"] for each in world.obk("log", "--bot", bot)["events"]].count("retired") == 1, step
        if not killed:
            break
    assert step > 8


@pytest.mark.parametrize(("host", "flags"), [("tmux", ()), ("orca", ("--beside",))], ids=["tmux", "orca-beside"])
@pytest.mark.thorough("orca-beside")
@pytest.mark.slow
def test_a_temporary_session_made_and_retired(make_world, host, steps, flags):
    world = running(make_world(host))
    world.obk("role", "add", "--bot", "dev", "--name", "weeder", "--cap", "1")
    files = world.read("bots/dev/bot.yaml")
    for step in steps:
        name = f"weeder-{step}"
        make = ("temp", "make", "--role", "weeder", "--name", name, "--prompt", f"Weed bed {step}.", *flags)
        killed = [world.killed(step, *make, env=AS_DEV)]
        world.obk(*make, env=AS_DEV)
        world.heard(f"dev/{name}", f"Weed bed {step}.")
        assert sum(f"Weed bed {step}." in launch["argv"][-1] for launch in world.launches()) == 1, step
        assert (world.entry(f"dev/{name}")["temporary"]["maker"], len(world.host.titles())) == ("daily", 2), step
        killed.append(world.killed(step, "temp", "retire", "--name", name, env=AS_DEV))
        world.obk("temp", "retire", "--name", name, env=AS_DEV)
        assert (world.read("bots/dev/bot.yaml"), len(world.host.titles())) == (files, 1), step
        if not any(killed):
            break
    assert step > 12


@pytest.mark.parametrize("harness", ["claude", "codex"])
@pytest.mark.thorough("claude")
@pytest.mark.slow
def test_a_clear_and_a_compaction(make_world, steps, harness):
    world = make_world()
    world.seed()
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.up()
    for step in steps:
        world.say(DEV, f"turn {step}")
        killed = [world.killed(step, "session", "compact", *DAILY)]
        assert world.obk("session", "compact", *DAILY)["compacted"]["confirmed"], step
        before = world.entry(DEV)["session"]
        killed.append(world.killed(step, "session", "clear", *DAILY))
        assert world.obk("session", "clear", *DAILY)["cleared"]["now"] == world.entry(DEV)["session"] != before, step
        assert world.obk("session", "screen", *DAILY)["draft"] is None, step
        if not any(killed):
            break
    assert step > 8


@pytest.mark.slow
def test_answers_to_start_up_questions(fleet, steps):
    fleet.add(DEV, "codex")
    log = fleet.harness_folder("codex") / "answers.log"
    for step in steps:
        for menu in ("update", "review"):
            fleet.misbehave("codex", menu)
        log.write_text("")
        fleet.obk("up")
        killed = fleet.killed(step, "session", "answer")
        fleet.obk("session", "answer")
        fleet.wait(DEV)
        assert [line.split()[1] for line in log.read_text().splitlines()] == ["Skip", "Trust"], step
        fleet.obk("down")
        if not killed:
            break
    assert step > 8


@pytest.mark.thorough("orca")
@pytest.mark.slow
def test_an_uninstall(make_world, host, steps):
    world = running(make_world(host))
    conversation = world.entry(DEV)["session"]
    for step in steps:
        killed = world.killed(step, "uninstall")
        world.obk("uninstall")
        planned = world.obk("uninstall", "--dry-run")
        assert (planned["closed"], planned["projects"], planned["removed"], world.host.titles()) == ([],) * 4, step
        world.up()
        assert world.session(DEV)["conversation"] == conversation, step
        if not killed:
            break
    assert step > 8
