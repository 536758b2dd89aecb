"""A temporary session, a duty's run or a mission meets an error or a death: it finishes, or is reported once."""

import pytest

from rigs.onlooker import (
    RECOVERY,
    ROUNDS,
    TASK,
    add_duty,
    at_rest,
    findings,
    letters,
    make_due,
    recovered,
    setback,
    subjects,
    temporary_label,
    works,
)
from rigs.scenes import DEV, running
from rigs.shop import Shop
from rigs.world import HARNESSES

HELPER = "dev/helper"
WORKER = "dev/worker-1"
REVIEWER = "dev/reviewer-1"


@pytest.fixture
def world(fleet):
    """Its lasting session is down, so that it reads no report."""
    fleet.add(DEV)
    fleet.model.script = works
    return fleet


@pytest.fixture
def shop(make_world):
    shop = Shop(make_world())
    shop.world.model.script = works
    return shop


def run_duty(world, harness="claude", task=TASK):
    add_duty(world, "--harness", harness, "--off", task=task)
    world.start("duty", "run", *ROUNDS).communicate(timeout=120)


def reports(world):
    """The subjects of all letters to the duty's session and to the owner, once nothing more can come."""
    world.until(lambda: letters(world, DEV))
    at_rest(world)
    return subjects(world, DEV), subjects(world, "@owner")


def start_mission(shop):
    shop.act("start", "--bot", "dev", "--text", "Raise the prices in the shop.")


def assert_done_without_a_hold(shop):
    mission = shop.reaches(1, "done")
    at_rest(shop.world)
    assert shop.files(mission["branch"]) == {"prices.txt": "2"}
    assert (shop.steps(1, "held"), mission["round"]) == ([], 1)


def crash_again_and_again(world, label):
    world.wait(label, "working")
    world.misbehave("claude", "crash")
    world.kill(world.session(label))


# Temporary sessions


@pytest.mark.slow
def test_a_temporary_session_s_first_turn_is_retried(world):
    world.model.fail_with("overload", times=1)
    world.obk("temp", "make", "--name", "helper", "--prompt", "Count the herons.", env=world.acting_as(DEV))
    setback(world, HELPER, cause="overload")
    world.hurry()
    assert "Count the herons." in world.model.wait_for("Go on with your turn").text
    recovered(world, HELPER)
    assert letters(world, DEV) == []


@pytest.mark.slow
def test_the_maker_of_a_temporary_session_that_is_stuck_is_told_once(world):
    world.model.fail_with("bad-model")
    world.obk("temp", "make", "--name", "helper", "--prompt", "Count the herons.", env=world.acting_as(DEV))
    assert reports(world) == ([f"{HELPER} is stuck"], [f"{HELPER} is stuck"])
    world.obk("temp", "retire", "--name", "helper", env=world.acting_as(DEV))
    assert findings(world, "turn-failed") == []


# Duties


@pytest.mark.slow
def test_a_duty_whose_letter_met_an_overload_runs_again_at_its_next_time(make_world):
    world = running(make_world())
    world.model.script = works
    world.model.fail_with("overload", times=1)
    add_duty(world)
    world.obk("duty", "run", *ROUNDS)
    setback(world, DEV, cause="overload")
    world.hurry()
    recovered(world, DEV)
    make_due(world)
    world.obk("duty", "run-due")
    assert subjects(world, DEV, "@owner") == ["Duty rounds"] * 2


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("kind", ["overload", "usage-limit"])
@pytest.mark.slow("usage-limit")
@pytest.mark.thorough("usage-limit-codex", "usage-limit-pi")
def test_a_duty_s_run_outlasts_a_passing_error_and_its_own_time_limit(world, harness, kind):
    world.model.fail_with(kind, resets_in=5 * 3600)
    run_duty(world, harness)
    setback(world, temporary_label(world), cause=kind)
    world.pass_time(awake=5 * 3600 if kind == "usage-limit" else 0)
    assert world.obk("duty", "run-due")["runs"] == []
    world.model.recover()
    world.hurry()
    assert reports(world)[0] == ["Duty rounds finished"]


@pytest.mark.slow
def test_a_duty_s_run_has_its_time_again_when_its_harness_goes_on_by_itself(world):
    world.model.fail_with("usage-limit", times=1, resets_in=5 * 3600)
    run_duty(world)
    label = temporary_label(world)
    setback(world, label, cause="usage-limit")
    world.pass_time(awake=5 * 3600)
    world.type(label, "Your usage limit has reset. Continue the task. @@stall@@")
    world.model.wait_for("Continue the task.")
    assert world.obk("duty", "run-due")["runs"] == []
    world.model.release()
    assert reports(world) == (["Duty rounds finished"], [])


@pytest.mark.slow
def test_a_duty_s_run_that_cannot_go_on_fails_with_one_report(world):
    world.model.fail_with("bad-model")
    run_duty(world)
    assert reports(world) == (["Duty rounds failed"], [])
    assert (len(world.model.requests), list(world.sessions())) == (1, ["bot-father/daily", DEV])


@pytest.mark.slow
def test_a_duty_s_run_waits_for_a_sign_in_and_goes_on_at_up(world):
    world.model.fail_with("sign-in")
    run_duty(world)
    label = temporary_label(world)
    world.until(lambda: letters(world, "@owner"))
    world.pass_time(awake=5 * 3600)
    assert world.obk("duty", "run-due")["runs"] == []
    world.model.recover()
    world.up()
    world.until(lambda: subjects(world, DEV, label))
    assert (subjects(world, DEV, label), subjects(world, "@owner")) == (["Duty rounds finished"], [f"{label} is stuck"])
    assert len(world.model.failed) == 1


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["harness", "host", "reboot"])
@pytest.mark.thorough("orca-harness", "orca-host")
def test_a_duty_s_run_that_was_cut_off_is_finished(make_world, host, blow):
    world = make_world(host)
    world.seed()
    world.add(DEV)
    world.model.script = works
    run_duty(world, task=f"{TASK} @@stall@@")
    world.model.wait_for(TASK)
    label = temporary_label(world)
    if blow == "harness":
        world.kill(world.session(label))
    elif blow == "host":
        world.host.power_off()
    else:
        world.reboot()
        world.up()
    assert TASK in world.model.wait_for("was cut off").text
    assert reports(world) == (["Duty rounds finished"], [])


@pytest.mark.slow
def test_a_duty_s_run_whose_harness_keeps_crashing_fails_with_one_report(world):
    run_duty(world, task="Think. @@stall@@")
    crash_again_and_again(world, temporary_label(world))
    assert reports(world) == (["Duty rounds failed"], [])
    assert len(world.launches()) == 1 + 3


@pytest.mark.slow
def test_a_duty_s_run_that_the_clock_cannot_start_is_tried_again_and_then_reported(world):
    world.up("--bot", "bot-father")
    add_duty(world, "--temporary")
    world.misbehave("claude", "crash")
    make_due(world)
    [report] = world.until(lambda: letters(world, DEV))
    assert (report["subject"], "told to crash" in report["body"]) == ("Duty rounds failed", True)
    assert len(world.launches()) == 1 + 3


# Missions


@pytest.mark.parametrize(("kind", "part"), [("overload", "worker"), ("usage-limit", "reviewer")])
@pytest.mark.slow("usage-limit")
def test_a_mission_outlasts_a_passing_error_and_its_own_time_limit(shop, kind, part):
    world = shop.world
    world.model.fail_with(kind, when=lambda request: f"You are the {part}" in request.text, resets_in=5 * 3600)
    start_mission(shop)
    setback(world, f"dev/{part}-1", cause=kind)
    world.pass_time(awake=5 * 3600 if kind == "usage-limit" else 0)
    world.model.recover()
    world.hurry()
    assert_done_without_a_hold(shop)
    assert subjects(world, "@owner", "mission.1") == ["Mission 1 is done"]


@pytest.mark.slow
def test_a_mission_whose_member_cannot_go_on_is_held_with_one_letter_until_it_is_resumed(shop):
    world = shop.world
    world.model.fail_with("bad-model")
    start_mission(shop)
    shop.reaches(1, "held", "failed")
    assert len(findings(world, "mission-held")) == 1
    world.model.recover()
    shop.act("resume", "1")
    shop.reaches(1, "done")
    assert (subjects(world, "@owner"), len(world.model.failed)) == (["Mission 1 is held", "Mission 1 is done"], 1)


@pytest.mark.slow
def test_a_mission_waits_for_a_sign_in_and_goes_on_at_up(shop):
    world = shop.world
    world.model.fail_with("sign-in")
    start_mission(shop)
    world.until(lambda: letters(world, "@owner"))
    world.model.recover()
    world.up()
    assert_done_without_a_hold(shop)
    assert (subjects(world, "@owner"), len(world.model.failed)) == ([f"{WORKER} is stuck", "Mission 1 is done"], 1)


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["harness", "host", "reboot"])
@pytest.mark.thorough("orca-harness", "orca-reboot")
def test_a_mission_whose_members_were_cut_off_is_finished(make_world, host, blow):
    shop = Shop(make_world(host))
    world = shop.world
    world.model.script = works
    shop.start()
    for label, part, stage in ((WORKER, "worker", "working"), (REVIEWER, "reviewer", "review")):
        shop.reaches("1", stage)
        world.model.wait_for(f"You are the {part}")
        if blow == "harness":
            world.kill(world.session(label))
        elif blow == "host":
            world.host.power_off()
        else:
            world.reboot()
            world.up()
        world.until(lambda label=label: letters(world, label, RECOVERY))
    assert_done_without_a_hold(shop)
    assert subjects(world, "@owner") == ["Mission 1 is done"]


@pytest.mark.slow
def test_a_mission_whose_harness_keeps_crashing_is_held_with_one_letter(shop):
    world = shop.world
    shop.start()
    crash_again_and_again(world, WORKER)
    world.until(lambda: shop.mission(1)["state"] == "held")
    assert (subjects(world, "@owner"), len(world.launches())) == (["Mission 1 is held"], 1 + 3)
