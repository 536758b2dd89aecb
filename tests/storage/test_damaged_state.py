"""A state.db that is damaged, or from a newer obk."""

import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

import obk
from rigs.drivers import TmuxDriver
from rigs.scenes import DEV, DUTY, running
from rigs.world import FATHER, PROGRAM

RULE = "Bash(gh pr view:*)"


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def spoil_table(path, table):
    """Overwrite the page in the middle of those that hold a table's rows."""
    [[root]], [[size]] = (
        query(path, each) for each in (f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'", "PRAGMA page_size")
    )
    content = path.read_bytes()
    at = content.index(b"Letter 20. " + b"word " * 100) // size * size if table == "bodies" else (root - 1) * size
    path.write_bytes(content[:at] + b"\xff" * size + content[at + size :])


@pytest.fixture
def world(make_world):
    """Switched off, with a conversation and a grant."""
    world = running(make_world())
    world.obk("permission", "allow", "--bot", "dev", "--rule", RULE)
    world.conversation, world.state = world.session(DEV)["conversation"], world.bots / ".obk/state.db"
    world.reboot()
    return world


def comes_back(world):
    answer = world.obk("up")
    assert [(tab["name"], tab["resumed"]) for tab in answer["tabs"]] == [("daily", True)]
    assert world.session(DEV)["conversation"] == world.conversation and DUTY in world.say(DEV, "Still there?").text
    return " ".join(each["says"] for each in answer["found"])


@pytest.mark.parametrize("left", [b"not a database " * 1000, b"", 5000], ids=["garbage", "empty", "cut"])
def test_a_ruined_file_is_named_and_up_sets_it_aside_and_brings_the_conversations_back(world, left):
    world.state.write_bytes(ruined := world.state.read_bytes()[:left] if isinstance(left, int) else left)
    for words in (["status"], ["health"], ["message", "send", "--to", DEV, "--text", "Hi"], ["up", "--dry-run"]):
        assert "state.db is damaged" in (line := world.refusal(*words)) and "run `obk up`" in line
    assert world.state.read_bytes() == ruined
    said = comes_back(world)
    [aside] = world.state.parent.glob("state.db.before-*[0-9]")
    assert aside.read_bytes() == ruined and str(aside) in said
    assert "letters" in said and f"asks for {RULE}, not granted" in said
    assert "damaged" not in world.run("up").stdout


def test_what_can_still_be_read_is_saved_and_a_letter_without_its_text_says_so(world):
    texts = [f"Letter {number}. " + "word " * 200 for number in range(40)]
    for text in texts:
        world.send("@owner", text, by="@ci")
    spoil_table(world.state, "bodies")
    gone = [text for text in texts if text.encode() not in world.state.read_bytes()]
    assert "state.db is damaged" in world.refusal("health")
    assert "its bodies could not be read" in comes_back(world)
    assert gone and world.check("@owner") == [obk.LOST_TEXT if text in gone else text for text in texts]
    assert world.obk("log", "--verify")["verified"] and world.obk("permission", "list")["asked"] == []
    assert world.send("@owner", "Next.")["id"] == "41"


def test_a_grant_that_cannot_be_read_needs_a_new_yes(world):
    spoil_table(world.state, "grants")
    assert f"asks for {RULE}, not granted" in comes_back(world)


def test_a_newer_file_is_left_alone_and_without_it_the_conversations_come_back(world):
    with closing(sqlite3.connect(world.state)) as newer:
        newer.execute("PRAGMA user_version = 99")
        # A log that its obk had not yet played into it must not spoil the next file.
        shutil.copy(f"{world.state}-wal", world.folder / "log")
    before = world.state.read_bytes()
    for words in ("status", "up"):
        assert "from a newer obk" in (line := world.refusal(words)) and "move the file away and run `obk up`" in line
    assert world.state.read_bytes() == before
    world.state.rename(world.folder / "newer.db")
    shutil.copy(world.folder / "log", f"{world.state}-wal")
    comes_back(world)


def test_a_session_that_runs_through_the_damage_is_not_started_again(make_world, host):
    world = running(make_world(host))
    before = world.session(DEV)
    world.until(lambda: not world.own_processes())
    (world.bots / ".obk/state.db").write_bytes(b"not a database " * 1000)
    assert world.up()[DEV]["outcome"] == "running"
    world.say(DEV, "Still there?")
    world.send(DEV, "A letter.")
    world.model.wait_for("Fleet mail")
    assert [world.session(DEV)[key] for key in ("pid", "conversation")] == [before["pid"], before["conversation"]]


def test_a_fleet_stays_on_tmux_though_orca_is_installed(make_world):
    world = make_world("orca")
    tmux = TmuxDriver(world)
    try:
        world.obk("init", "--harness", "claude", "--host", "tmux")
        world.until(lambda: not world.own_processes())
        (world.bots / ".obk/state.db").write_bytes(b"not a database " * 1000)
        assert (world.up()[FATHER]["outcome"], world.host.titles()) == ("running", [])
    finally:
        tmux.stop()


def test_a_repair_is_told_of_also_when_up_then_fails(world):
    spoil_table(world.state, "timers")
    said = world.run("up", "--bot", "dve", status=1).stderr
    assert "state.db was damaged" in said and "obk duty list" in said and "no bot 'dve'" in said


def test_a_repair_without_room_leaves_the_file_as_it_is(world):
    world.send("@owner", "word " * 200_000)
    spoil_table(world.state, "repos")
    before = world.state.read_bytes()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    argv = [*PROGRAM, "up", "--bots", world.bots]
    ran = subprocess.run(argv, env=world.env, preexec_fn=little_room, capture_output=True, text=True)
    assert (ran.returncode, "the disk has room" in ran.stderr, world.state.read_bytes()) == (1, True, before)
    assert "its repos could not be read" in comes_back(world) and len(world.check("@owner")) == 1


def test_a_job_that_runs_through_a_repair_reports_to_the_new_file(world):
    spoil_table(world.state, "repos")
    world.obk("job", "run", "--", "sh", "-c", "read line; echo got $line")
    assert "was damaged" in comes_back(world)
    world.obk("job", "send", "1", "--text", "it", env=world.acting_as("@other"))
    [letter] = world.check("@owner", "--wait", "60")
    assert "exited with status 0" in letter and "got it" in letter
