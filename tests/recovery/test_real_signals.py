"""What recovery believes about each harness, tried on the real one."""

import re

import pytest

import obk
from rigs.onlooker import RECOVERY, at_rest, letters, logged, recovered, setback, subjects
from rigs.scenes import DEV, DUTY, running
from rigs.scripts import reads_mail
from rigs.world import HARNESSES

pytestmark = [pytest.mark.real, pytest.mark.parametrize("harness", HARNESSES)]
DAILY = ("--bot", "dev", "--session", "daily")


@pytest.fixture
def world(make_world, harness):
    world = make_world(real=True, subscribed=True)
    world.model.script = reads_mail
    return running(world, harness)


def test_each_error_is_told_apart(world):
    causes = {"rate-limit": "overload", "network": "overload", "bad-model": "error", "refusal": "error"}
    for kind, cause in causes.items():
        world.model.fail_with(kind)
        world.type(DEV, f"Count the herons, despite the {kind}.")
        setback(world, DEV, cause=cause)
        world.model.recover()
        world.up()
        recovered(world, DEV)
    assert subjects(world, DEV) == ["Go on with your turn"] * len(causes)


@pytest.mark.thorough("pi")
def test_a_usage_limit_that_ends_days_later_is_retried_then(world):
    world.model.fail_with("usage-limit", resets_in=3 * 86_400)
    world.send(DEV, "ping heron")
    setback(world, DEV, cause="usage-limit")
    world.model.recover()
    world.hurry()
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]


def test_a_context_that_is_too_long_is_compacted_and_the_session_keeps_its_start_prompt(world, harness):
    world.say(DEV, "Remember this very long story.")
    compactions = obk.HARNESSES[harness].compaction_mark
    record = world.kept(DEV)
    world.model.fail_with("context", when=lambda _: not re.search(compactions, record.read_bytes()))
    world.send(DEV, "ping heron")
    assert world.until(lambda: world.check("@owner"), DEV, timeout=120) == ["pong heron"]
    assert DUTY in world.model.requests[-1].text


@pytest.mark.parametrize("then", ["prompt", "restart"])
@pytest.mark.thorough("restart-claude", "restart-pi")
def test_a_compaction_is_followed_by_the_start_prompt_and_the_handoff_note(world, then):
    world.say(DEV, "Remember the heron.")
    world.write("bots/dev/handoff/daily.md", "A note.\n")
    world.obk("session", "compact", *DAILY)
    if then == "restart":
        world.obk("restart", *DAILY)
    text = world.say(DEV, "And now?").text
    assert (text.count(f"from your owner:\n\n{DUTY}"), text.count("handoff/daily.md")) == (1, 1)


@pytest.mark.thorough("pi")
def test_ctrl_z_does_not_stop_it_and_a_quit_in_a_turn_is_not_undone(world):
    before = world.session(DEV)
    world.host.type(before, "\x1a")
    world.until(lambda: not world.start("session", "send", *DAILY, "--text", "Think. @@stall@@").communicate()[1], DEV)
    world.model.wait_for("Think.")
    assert world.session(DEV)["pid"] == before["pid"]
    world.host.type(before, "/quit")
    world.until(lambda: "/quit" in world.host.screen(before), DEV)
    world.until(lambda: world.host.type(before, "\r") or not world.session(DEV)["pid"], DEV)
    world.send(DEV, "ping heron")
    at_rest(world)
    assert (world.session(DEV)["state"], letters(world, DEV, RECOVERY), logged(world, "died")) == ("stopped", [], [])
