"""Starting many sessions: the first of each account goes ahead, and `up` claims the runs of the others."""

import itertools
import time

import pytest

import obk
from rigs.accounts import give_account, launches_of
from rigs.inside import state_of
from rigs.scenes import DEV

SECOND = "dev/second"


def started(world):
    return {label for label, row in world.sessions().items() if row["pid"]}


def test_only_the_first_of_each_account_starts_before_the_first_ones_are_ready(fleet, monkeypatch):
    for label in (DEV, SECOND, "web/daily", "own/daily", "own/second"):
        fleet.add(label)
    fleet.add("web/codex", "codex")
    folder = give_account(fleet, "own", "claude", "work")
    seen = []

    def close(head_start, close=obk.HeadStart.close):
        launches = [*fleet.launches(), *launches_of(fleet, "own/daily", folder), *fleet.launches("codex")]
        seen.append(sorted(each["env"]["OBK_SESSION"] for each in launches))
        close(head_start)

    monkeypatch.setattr(obk, "HEAD_START_SECONDS", 60)
    monkeypatch.setattr(obk.HeadStart, "close", close)
    fleet.up()
    assert seen[0] == [DEV, "own/daily", "web/codex"]
    assert len(started(fleet)) == 6
    assert len(launches_of(fleet, "own/second", folder)) == 1
    # Claims that `up` has made. That of a bot with its own variables would put those in a file.
    assert sorted(path.name.partition(".")[0] for path in fleet.bots.glob(".obk/start/waiting/*.sh")) == ["dev", "web"]


def test_a_session_that_another_obk_has_just_started_gets_the_head_start_too(fleet, monkeypatch):
    for label in (DEV, SECOND):
        fleet.add(label)
    fleet.misbehave("claude", "no-hooks")
    fleet.up("--bot", "dev", "--session", "daily")
    with state_of(fleet.bots) as state:
        state.update_run(state.run_of(DEV), sent_at=(began := time.time()))
    monkeypatch.setattr(obk, "HEAD_START_SECONDS", 3)
    fleet.up("--bot", "dev", "--session", "second")
    with state_of(fleet.bots) as state:
        assert state.run_of(SECOND).sent_at >= began + 3


@pytest.mark.parametrize("harness", ["claude", "pi"])
def test_a_session_that_waited_has_its_conversation_and_its_tab(make_world, host, harness, monkeypatch):
    monkeypatch.setattr(obk, "HEAD_START_SECONDS", 60)
    world = make_world(host)
    world.seed()
    for label in (DEV, SECOND):
        world.add(label, harness, "--prompt", f"Tend {label}.")
    world.up()
    world.heard(SECOND, f"Tend {SECOND}.")
    conversation = world.session(SECOND)["conversation"]
    world.reboot()
    for record in world.records(conversation):
        record.unlink()
    assert world.up()[SECOND]["resumed"]
    assert f"Tend {SECOND}." in world.say(SECOND, "Go on.").text
    assert world.session(SECOND)["conversation"] == conversation


@pytest.mark.slow
def test_wherever_up_is_killed_a_waiting_session_starts_once(fleet, request):
    for label in (DEV, SECOND):
        fleet.add(label)
    fleet.up()
    for step in itertools.count(1, 1 if request.config.getoption("thorough") else 5):
        fleet.obk("down")
        before = len(launches_of(fleet, SECOND))
        killed = fleet.killed(step, "up")
        fleet.up()
        fleet.reach(SECOND)
        assert (len(launches_of(fleet, SECOND)), len(fleet.host.titles())) == (before + 1, 2), step
        if not killed:
            break
    assert step > 15
