"""Moving a running fleet to the next release of obk and back, in each way that docs/installing.md gives."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from obk import HAS_PROC
from release.frozen import HERE, RELEASES
from release.props import VERIFY, make_shop
from rigs.folders import walk
from rigs.kits import build_wheel, copy_kit, launch, offline_pipx
from rigs.onlooker import clock_of
from rigs.scenes import DEV
from rigs.scripts import NOTICE
from rigs.world import FATHER, KIT, PYTHON

# Of two lengths: see the test of bytecode.
OLD, NEW = "9.0.0", "10.0.0"
CODEX, PI = "dev/codex", "dev/pi"
NEW_RULE = "Greet the heron."
SKILL = "bots/bot-father/.claude/skills/obk-finops/SKILL.md"
TRACE = "with open(os.path.expanduser('~/calls'), 'a') as calls: print(__version__, *sys.argv, file=calls)"


def release(world, version):
    """This kit as that version. Its module notes each call, and its pack tells the versions apart too."""
    kit = world.folder / "releases" / f"obk-{version}"
    if not kit.exists():
        copy_kit(kit)
        source = re.sub('(?m)^__version__ = ".*"', f'__version__ = "{version}"\n{TRACE}', (KIT / "obk.py").read_text())
        (kit / "obk.py").write_text(source)
        with (kit / "skills/obk-finops/SKILL.md").open("a") as skill:
            print(f"As of {version}.", file=skill)
        if version == NEW:
            (kit / "rules/heron.md").write_text(f"---\nname: heron\ntitle: Herons\napplies: all\n---\n\n{NEW_RULE}\n")
    return kit


def versions_called(world, word):
    """Those that have been run with this word since the file was last emptied."""
    calls = (line.split() for line in (world.home / "calls").read_text().splitlines())
    return {call[0] for call in calls if word in call}


# Each way installs a release over whatever it installed before, and returns the command that runs it.


def checkout(world, kit):
    clone = world.folder / "kit"
    clone.mkdir(exist_ok=True)
    world.git("init", cwd=clone)
    if not world.git("tag", "--list", kit.name, cwd=clone):
        for step in (["add", "--all"], ["commit", "--message", kit.name], ["tag", kit.name]):
            world.git("--work-tree", kit, *step, cwd=clone)
    world.git("checkout", "--force", kit.name, cwd=clone)
    return [*PYTHON, clone / "obk.py"]


def same_folder(world, kit):
    shutil.rmtree(world.folder / "kit", ignore_errors=True)
    return [*PYTHON, shutil.copytree(kit, world.folder / "kit") / "obk.py"]


def new_folder(world, kit):
    return [*PYTHON, shutil.copytree(kit, world.folder / "folders" / kit.name) / "obk.py"]


def vendored(world, kit):
    program = [*PYTHON, shutil.copy2(kit / "obk.py", world.folder)]
    pack = shutil.make_archive(world.folder / "pack", "zip", kit.parent, kit.name)
    world.obk("init", "--harness", "claude", "--pack", pack, program=program)
    return program


def pipx_script(world, kit):
    return [*offline_pipx(world), "run", checkout(world, kit)[-1]]


def pipx_run(world, kit):
    return [*offline_pipx(world), "run", "--spec", build_wheel(world, kit), "obk"]


def pipx_install(world, kit):
    subprocess.run([*offline_pipx(world), "install", "--force", build_wheel(world, kit)], env=world.env, check=True)
    return [world.home / ".local/bin/obk"]


def install(world, way, version, *command):
    """Run a command from that release, by default `up`. Then the folder or the cache of the one before can go."""
    before = list(world.folder.glob("folders/*"))
    answer = world.obk(*command or ["up"], program=way(world, release(world, version)))
    for folder in [*before, *(tag.parent for tag in walk(world.home, "CACHEDIR.TAG") if ".cache" in tag.parts)]:
        shutil.rmtree(folder, ignore_errors=True)
    (world.home / "calls").write_text("")
    return answer


def obk(world, *args):
    """Through the launcher. The tests' own copy of obk would point the fleet at itself."""
    return world.obk(*args, program=[world.bots / ".obk/bin/obk"])


def running_on(world):
    return {label: (row["pid"], row["conversation"], row["tab"]) for label, row in world.sessions().items()}


def hooks(world):
    return [world.read(name) for name in ("bots/dev/.codex/hooks.json", "bots/bot-father/.claude/settings.json")]


def assert_served_by(world, version, label):
    """A letter wakes the session and it reads it, with hooks and commands that this version alone serves."""
    before = len(world.model.requests)
    (world.home / "calls").write_text("")
    obk(world, "message", "send", "--to", label, "--text", f"from {version}")
    world.heard(label, NOTICE, before)
    world.say(label, "go @@run obk message check@@")
    assert f"> from {version}" in world.model.requests[-1].news
    assert versions_called(world, "hook") == versions_called(world, "check") == {version}
    assert world.hook_errors() == ""


@pytest.mark.parametrize(
    "way",
    [checkout, same_folder, new_folder, vendored]
    + [pytest.param(way, marks=pytest.mark.real) for way in (pipx_script, pipx_run, pipx_install)],
)
@pytest.mark.thorough("same_folder", "vendored", "pipx_script", "pipx_run", "pipx_install", "checkout")
def test_an_upgrade_and_the_way_back_leave_sessions_jobs_and_hooks_as_they_are(make_world, way):
    world = make_world("orca" if way is vendored else "tmux")
    install(world, way, OLD, "init", "--harness", "claude")
    for label in (CODEX, PI):
        world.add(label, label.removeprefix("dev/"), "--prompt", f"You are {label}.")
    obk(world, "up")
    for label in (CODEX, PI):
        world.heard(label, f"You are {label}.")
    sessions, trusted = running_on(world), hooks(world)
    os.mkfifo(pipe := world.folder / "pipe")
    for version in (NEW, OLD):
        obk(world, "job", "run", "--", "cat", pipe)
        tabs = install(world, way, version)["tabs"]
        assert {tab["outcome"] for tab in tabs} == {"running"}
        assert (NEW_RULE in world.read("bots/dev/AGENTS.md")) == (version == NEW)
        assert f"As of {version}." in world.read(SKILL)
        for label in (FATHER, CODEX, PI):
            assert_served_by(world, version, label)
        # The job's keeper is still the other version's. Should the job have died, this fails instead of waiting.
        with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "w") as to_job:
            to_job.write("outlived the kit")
        [letter] = world.until(lambda: world.check("@owner"))
        assert "outlived the kit" in letter
        assert (running_on(world), hooks(world)) == (sessions, trusted)
        assert {row["state"] for row in world.sessions().values()} == {"idle"}
    assert [len(world.launches(harness)) for harness in ("claude", "codex")] == [1, 1]


def released_kit(world, version):
    kit = world.folder / "releases" / f"obk-{version}"
    with tarfile.open(HERE / version / "kit.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(kit)
    return kit


def crew_with_a_slow_worker(request):
    """Only a mission's sessions act, so mail stays unread. The worker submits once its answer is released."""
    request.stalls = "You are the worker of mission 1" in request.news
    if request.stalls:
        return "obk mission submit 1"
    return "obk mission review 1 --approve" if "You are the reviewer of mission 1" in request.news else None


@pytest.mark.parametrize("version", RELEASES)
@pytest.mark.parametrize("way", [checkout, new_folder])
@pytest.mark.thorough("new_folder")
@pytest.mark.skipif(sys.platform == "linux" and not HAS_PROC, reason="under --ps, the release still reads /proc")
def test_a_running_fleet_of_a_release_loses_no_conversation_letter_job_or_mission(make_world, way, version):
    world = make_world()
    world.model.script = crew_with_a_slow_worker
    # The clock of obk 0.1.0 sleeps for a minute once a migration has broken its tick. Nothing may wait for that.
    (world.tools / "sleep").write_text('#!/bin/sh\n[ "$1" = 60 ] && set 3600\nexec /bin/sleep "$@"\n')
    (world.tools / "sleep").chmod(0o755)
    world.obk("init", "--harness", "claude", program=way(world, released_kit(world, version)))
    world.program = [world.bots / ".obk/bin/obk"]
    world.add(DEV)
    world.obk("permission", "allow", "--bot", "dev", "--harness", "pi")
    world.add(CODEX, "codex")
    world.add(PI, "pi")
    world.up()
    labels = (DEV, CODEX, PI)
    for label in labels:
        world.say(label, f"Remember the heron of {label}.")
    world.send(CODEX, "Prune the trees.")
    world.heard(CODEX, NOTICE)
    world.send("@owner", "May I buy a ladder?", by=PI)
    world.obk("job", "run", "--", "sh", "-c", 'read line; echo "Got $line"', env=world.acting_as(DEV))
    shop = make_shop(world)
    world.obk("repo", "add", "shop", "--path", shop, "--verify", VERIFY)
    world.obk("mission", "start", "--bot", "dev", "--text", "Raise the prices in the shop.")
    world.model.wait_for("You are the worker of mission 1")
    world.write("bots/dev/work/worker-1/prices.txt", "2\n")
    before = running_on(world)

    tabs = world.up(program=way(world, copy_kit(world.folder / "releases/obk-today")))
    assert {tab["outcome"] for tab in tabs.values()} == {"running"}
    shutil.rmtree(world.folder / "folders" / f"obk-{version}", ignore_errors=True)
    assert running_on(world) == before

    world.model.release()
    asked = len(world.model.requests)
    world.obk("job", "send", "1", "--text", "apples")
    world.heard(DEV, NOTICE, asked)
    for label in labels:
        assert f"Remember the heron of {label}." in world.say(label, "What do you recall?").text
    world.until(lambda: world.obk("mission", "show", "1")["mission"]["state"] in ("done", "held"))
    mission = world.obk("mission", "land", "1")["mission"]
    assert (shop / "prices.txt").read_text() == "2\n"
    assert (mission["round"], mission["gate"], mission["verdict"]) == (1, "passed", "approved")
    [ended] = world.check(DEV)
    assert "Job 1 exited with status 0" in ended and "Got apples" in ended
    assert world.check(CODEX) == ["Prune the trees."]
    assert world.check("@owner").count("May I buy a ladder?") == 1
    assert world.hook_errors() == ""


@pytest.mark.slow
def test_the_clock_runs_on_and_its_next_tick_is_the_new_releases(fleet):
    fleet.add(PI, "pi")
    install(fleet, new_folder, OLD)
    obk(fleet, "duty", "add", "--bot", "dev", "--name", "rounds", "--cron", "* * * * *", "--prompt", "Do the rounds.")
    loop = str(clock_of(fleet).pid)
    install(fleet, new_folder, NEW)
    fleet.until(lambda: NEW in versions_called(fleet, loop), timeout=180)
    assert "Do the rounds." in fleet.until(lambda: fleet.check(PI), timeout=180)


@pytest.mark.slow
def test_the_bytecode_of_a_newer_release_of_the_same_size_is_not_taken_for_an_older_one(fleet):
    module = same_folder(fleet, release(fleet, "9.0.1"))[-1]
    fleet.obk("up", program=[*PYTHON, module])
    assert launch(fleet, "--version").stdout == "9.0.1\n"
    assert walk(fleet.folder, "obk.*pyc")
    shutil.copy(release(fleet, OLD) / "obk.py", module)
    os.utime(module, (1e9, 1e9))  # as an archive would date it
    assert launch(fleet, "--version").stdout == f"{OLD}\n"


def test_what_codex_has_been_told_to_trust_is_the_same_in_every_release(fleet):
    """A change to an entry, or to its place in a list, asks every user to review the hooks again."""
    fleet.add(CODEX, "codex")
    fleet.obk("up")
    handler = {"type": "command", "command": "../../.obk/bin/obk hook codex 2>/dev/null || true", "timeout": 30}
    handlers = dict.fromkeys(["Stop", "UserPromptSubmit", "PermissionRequest"], handler)
    handlers |= {"SessionStart": handler | {"additionalContextLimit": 0}, "Interrupt": handler | {"timeout": 3}}
    written = json.loads(fleet.read("bots/dev/.codex/hooks.json"))["hooks"]
    assert written == {event: [{"hooks": [each]}] for event, each in handlers.items()}


@pytest.mark.real
def test_codex_asks_for_no_trust_after_an_upgrade_or_the_way_back_even_when_restarted(make_world):
    world = make_world(real=True)
    world.trust()
    first = install(world, new_folder, OLD, "init", "--harness", "codex")
    assert "trust the hooks" in first["tabs"][0]["blockedReason"]
    world.answer_hook_reviews(first)
    world.say(FATHER, "remember the heron")
    for version in (NEW, OLD):
        before = running_on(world)
        install(world, new_folder, version)
        world.say(FATHER, f"still here on {version}")
        assert (running_on(world), versions_called(world, "hook")) == (before, {version})
        [tab] = (tab for tab in obk(world, "restart", "--stale")["tabs"] if tab["name"])
        assert (tab["outcome"], tab["resumed"]) == ("started", True)
        (world.home / "calls").write_text("")
        assert "remember the heron" in world.say(FATHER, f"back on {version}").text
        assert versions_called(world, "hook") == {version}


@pytest.mark.real
@pytest.mark.parametrize("harness", ["claude", "pi"])
@pytest.mark.thorough("claude", "pi")
def test_a_clear_is_followed_though_the_kit_that_started_the_session_is_gone(make_world, harness):
    """Pi loads its extension again then."""
    world = make_world(real=True)
    world.trust()
    install(world, new_folder, OLD, "init", "--harness", harness)
    world.say(FATHER, "hello")
    install(world, new_folder, NEW)
    world.clear(FATHER)
    assert_served_by(world, NEW, FATHER)
    assert [ended for _, ended in world.history(FATHER)] == ["clear"]
