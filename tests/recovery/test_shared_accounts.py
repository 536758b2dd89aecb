"""Sessions on one account meet its errors together, so one failure holds back the others."""

import itertools

import pytest

import obk
from rigs.onlooker import TASK, add_duty, at_rest, letters, logged, make_due, recovered, setback, subjects, works
from rigs.scenes import DEV

SAME = ("dev/second", "web/daily")
OTHER_MODEL = "dev/small"
OTHER_HARNESS = "dev/elsewhere"

pytestmark = pytest.mark.slow


@pytest.fixture
def world(fleet):
    for label in (DEV, *SAME):
        fleet.add(label)
    fleet.add(OTHER_MODEL, "claude", "--model", "haiku")
    fleet.add(OTHER_HARNESS, "pi")
    fleet.up()
    fleet.model.script = works
    return fleet


def on_the_account(request):
    return request.harness == "claude" and f"You are the session {OTHER_MODEL}" not in request.text


def ping(world, *labels):
    for label in labels:
        world.send(label, f"ping {label}")


def pongs(world):
    return sorted(each["from"] for each in letters(world, "@owner") if each["body"].startswith("pong"))


@pytest.mark.parametrize("kind", ["overload", "usage-limit"])
def test_mail_waits_for_the_account_but_not_on_another_model_or_harness(world, kind):
    world.model.fail_with(kind, when=on_the_account, resets_in=3600)
    ping(world, DEV)
    setback(world, DEV, cause=kind)
    ping(world, *SAME, OTHER_MODEL, OTHER_HARNESS)
    world.until(lambda: pongs(world) == [OTHER_HARNESS, OTHER_MODEL])
    assert len(world.model.failed) == 1
    world.model.recover()
    world.hurry()
    world.until(lambda: len(pongs(world)) >= 5)
    at_rest(world)
    assert pongs(world) == sorted([DEV, *SAME, OTHER_MODEL, OTHER_HARNESS])


def fail_together(world, kind):
    """Each session of the account is in a turn when the error comes."""
    for label in (DEV, *SAME):
        world.type(label, f"Think, {label}. @@stall@@ @@run true@@")
        world.model.wait_for(f"Think, {label}.")
    world.model.fail_with(kind)
    world.model.release()
    for label in (DEV, *SAME):
        setback(world, label, cause=kind)


def test_sessions_that_failed_together_do_not_return_all_at_once(world):
    fail_together(world, "overload")
    world.model.recover()
    world.hurry()
    for label in (DEV, *SAME):
        recovered(world, label)
    times = [obk.epoch_seconds(each["at"]) for each in logged(world, "retried")]
    assert len(times) == 3
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) > 1.5


def test_an_expired_sign_in_is_told_once_for_the_account_and_holds_back_every_model(world):
    fail_together(world, "sign-in")
    world.send(OTHER_MODEL, "Hello.", by="@visitor")
    ping(world, OTHER_MODEL)
    at_rest(world)
    assert subjects(world, "@visitor") == [f"{OTHER_MODEL} is stuck"]
    assert (len(subjects(world, "@owner")), len(world.model.failed)) == (1, 3)
    world.model.recover()
    world.up()
    for label in (DEV, *SAME, OTHER_MODEL):
        recovered(world, label)
    assert pongs(world) == [OTHER_MODEL]


def test_a_duty_s_run_waits_for_the_account(world):
    world.model.fail_with("usage-limit", resets_in=3600)
    ping(world, "web/daily")
    setback(world, "web/daily", cause="usage-limit")
    add_duty(world, "--temporary")
    make_due(world)
    world.obk("duty", "run-due")
    assert not any(TASK in request.text for request in world.model.requests)
    world.model.recover()
    world.hurry()
    assert world.until(lambda: subjects(world, DEV)) == ["Duty rounds finished"]
    assert len(world.model.failed) == 1
