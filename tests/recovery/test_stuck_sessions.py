"""`health` is not clean while a session waits for a person, or nothing tells what it is doing."""

import pytest

import obk
from rigs.inside import state_of
from rigs.onlooker import findings
from rigs.scenes import DEV, running

pytestmark = pytest.mark.slow


def test_a_session_that_waits_for_an_approval_is_a_finding_until_it_is_answered(make_world):
    world = running(make_world())
    world.type(DEV, "go @@ask@@")
    world.wait(DEV, "waiting")
    [finding] = findings(world, "session-waiting")
    assert (finding["bot"], finding["session"]) == ("dev", "daily")
    world.choose(DEV, "1")
    world.wait(DEV)
    assert findings(world, "session-waiting") == []


def test_a_screen_with_no_composer_is_a_question_whatever_it_says_and_a_blank_one_is_a_finding(fleet):
    fleet.add(DEV, "pi")
    fleet.misbehave("pi", "ask")
    up = fleet.start("up")
    fleet.until(lambda: fleet.session(DEV)["pid"], DEV)
    up.kill()
    up.communicate()
    with state_of(fleet.bots) as state:
        state.change("UPDATE runs SET sent = sent - 3600")
    row = fleet.reach(DEV, "waiting")
    assert row["waiting_for"] == obk.UNKNOWN_QUESTION
    assert [each["fix"] for each in findings(fleet, "start-question")] == ["obk attach dev/daily"]

    fleet.host.tmux("send-keys", "-R", "-t", row["tab"])  # which wipes the screen
    fleet.wait(DEV, "unknown")
    [finding] = findings(fleet, "session-unknown")
    assert (finding["bot"], finding["session"]) == ("dev", "daily")
