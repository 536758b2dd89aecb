"""The wall clock jumps, as after sleep or a correction. Time limits count only the time awake."""

import time

import pytest

import obk
from rigs.onlooker import ROUNDS, TASK, add_duty, findings, letters, subjects, works
from rigs.scenes import DEV
from rigs.shop import Shop
from rigs.wall_clock import WallClock
from rigs.world import FATHER

pytestmark = pytest.mark.slow


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def wall(world):
    return WallClock(world)


def run_stalled_duty(world):
    world.seed()
    world.add(DEV)
    add_duty(world, "--temporary", "--off", task=f"{TASK} @@stall@@")
    world.obk("duty", "run", *ROUNDS)
    world.model.wait_for(TASK)


@pytest.mark.parametrize("hours", [8, -8])
def test_a_duty_s_run_finishes_after_a_jump(world, wall, hours):
    run_stalled_duty(world)
    wall.jump(hours)
    assert world.obk("duty", "run-due")["runs"] == []
    assert findings(world, "clock-late") == []
    world.model.release()
    assert world.until(lambda: subjects(world, DEV)) == ["Duty rounds finished"]


def test_a_duty_s_run_is_ended_by_its_time_awake_though_the_clock_was_set_back(world, wall):
    run_stalled_duty(world)
    wall.jump(-8)
    world.pass_time(awake=4 * 3600)
    [report] = world.until(lambda: letters(world, DEV), timeout=90)
    assert "still at work after 4 hours" in report["body"]


@pytest.mark.parametrize("hours", [8, -8])
def test_a_mission_is_held_for_its_time_awake_and_not_for_a_jump(world, wall, hours):
    shop = Shop(world)
    world.model.script = works
    shop.start()
    world.model.wait_for("You are the worker")
    wall.jump(hours)
    world.run("step", "mission", "1", program=[world.bots / ".obk/bin/obk"], cwd=world.bots)
    assert shop.mission("1")["state"] == "working"
    world.model.release()
    world.model.wait_for("You are the reviewer")
    shop.reaches("1", "review")
    assert shop.steps("1", "held") == []
    world.pass_time(awake=2 * 3600)
    shop.reaches("1", "held", "timeout")


def test_an_hourly_duty_runs_within_the_hour_after_the_clock_was_set_back(world, wall):
    world.seed()
    world.up()
    world.add(DEV)
    add_duty(world)
    wall.jump(-8)
    assert world.obk("duty", "run-due")["runs"] == []
    next_run = obk.epoch_seconds(world.obk("duty", "list")["duties"][0]["next"])
    assert next_run <= time.time() - 7 * 3600
    wall.jump(1)
    assert world.until(lambda: subjects(world, DEV), timeout=90) == ["Duty rounds"]


def test_grooming_that_fell_into_the_night_s_sleep_runs_once_on_waking(world, wall):
    world.init()
    in_two_hours = time.strftime("%H:%M", time.localtime(time.time() + 2 * 3600))
    world.obk("groom", "--on", "--at", in_two_hours)
    wall.jump(8)
    assert world.until(lambda: subjects(world, FATHER), timeout=90) == ["Duty grooming finished"]
    assert world.obk("duty", "run-due")["runs"] == []


def test_a_usage_limit_that_ended_during_sleep_is_retried_on_waking(world, wall):
    world.seed()
    world.add(DEV)
    world.up()
    world.model.script = works
    world.model.fail_with("usage-limit", times=1, resets_in=5 * 3600)
    world.send(DEV, "ping heron")
    world.until(lambda: world.session(DEV)["setback"], DEV)
    wall.jump(8)
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]
