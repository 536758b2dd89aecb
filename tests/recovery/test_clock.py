"""The clock: it runs only while there is work, comes back when killed, and lets no step hold up another."""

import os
import shlex
import signal
import subprocess
import time

import pytest

import obk
from rigs.inside import context_of
from rigs.onlooker import (
    ROUNDS,
    add_duty,
    at_rest,
    clock_of,
    findings,
    is_alive,
    letters,
    make_due,
    subjects,
    works,
)
from rigs.scenes import DEV, running
from rigs.shop import Shop


def ticks(world):
    """The processes under the clock's loop that run a tick."""
    loop = clock_of(world)
    family = obk.Processes().family([loop.pid]) if loop else []
    return [each for each in family if each.parent == loop.pid and "tick" in each.argv]


def kill_clock(world):
    """Both processes are frozen first, since each would bring the other back."""

    def frozen():
        if not (loop := clock_of(world)):
            return None
        os.kill(loop.pid, signal.SIGSTOP)
        if found := ticks(world):
            return [*found, loop]
        os.kill(loop.pid, signal.SIGCONT)

    for process in world.until(frozen):
        os.kill(process.pid, signal.SIGKILL)
    world.until(lambda: not clock_of(world))


def assert_runs_a_duty(world):
    before = len(letters(world, DEV))
    world.check(DEV)
    make_due(world)
    world.until(lambda: len(letters(world, DEV)) > before, timeout=90)


@pytest.fixture
def world(fleet):
    fleet.up()
    fleet.add(DEV)
    return fleet


def test_the_clock_runs_during_a_turn_in_no_tab_and_an_idle_fleet_has_no_process(make_world, host):
    world = running(make_world(host))
    at_rest(world)
    world.type(DEV, "Think. @@stall@@")
    world.model.wait_for("Think.")
    world.until(lambda: clock_of(world))
    assert len(world.host.titles()) == 1
    world.model.release()
    at_rest(world)
    assert len(world.model.requests) == 2


@pytest.mark.parametrize("victim", ["loop", "tick"])
@pytest.mark.slow
def test_either_half_of_the_clock_brings_back_the_other(world, victim):
    add_duty(world)
    [tick] = world.until(lambda: ticks(world))
    killed = tick if victim == "tick" else clock_of(world)
    os.kill(killed.pid, signal.SIGKILL)
    world.until(lambda: [each for each in ticks(world) if each.pid != tick.pid], timeout=90)
    assert_runs_a_duty(world)
    assert len(letters(world, DEV)) == 1


def test_a_clock_that_was_killed_whole_is_reported_and_comes_back_at_the_next_prompt(make_world):
    world = running(make_world())
    add_duty(world)
    kill_clock(world)
    assert len(findings(world, "clock-stopped")) == 1
    world.say(DEV, "Hello.")
    world.until(lambda: clock_of(world))
    assert findings(world, "clock-stopped") == []


@pytest.mark.slow
def test_the_clock_outlives_the_host(make_world, host):
    world = running(make_world(host))
    add_duty(world)
    loop = world.until(lambda: clock_of(world))
    world.host.power_off()
    assert_runs_a_duty(world)
    assert clock_of(world).pid == loop.pid


@pytest.mark.slow
def test_down_stops_the_clock_until_up(world):
    add_duty(world)
    world.obk("down")
    at_rest(world)
    make_due(world)
    world.up()
    assert world.until(lambda: subjects(world, DEV)) == ["Duty rounds"]
    world.obk("duty", "off", *ROUNDS)
    at_rest(world)


@pytest.mark.slow
def test_a_clock_that_hangs_is_reported_as_late(world):
    add_duty(world)
    assert findings(world, "clock-late") == []
    [tick] = world.until(lambda: ticks(world))
    os.kill(tick.pid, signal.SIGSTOP)
    try:
        world.pass_time(awake=600)
        assert len(findings(world, "clock-late")) == 1
    finally:
        os.kill(tick.pid, signal.SIGCONT)
    world.until(lambda: not findings(world, "clock-late"), timeout=90)


@pytest.mark.slow
def test_a_push_that_is_never_answered_holds_up_only_its_mission_and_can_be_cancelled(make_world):
    shop = Shop(make_world(), "--autonomy", "pr")
    world = shop.world
    world.add(DEV)
    world.model.script = works
    listener = world.folder / "listener"
    hook = shop.origin / "hooks/pre-receive"
    hook.write_text(f'#!/bin/sh\necho $$ > {shlex.quote(str(listener))}\nwhile [ -e "$0" ]; do sleep 1; done\n')
    hook.chmod(0o755)
    shop.git(
        "config", "remote.origin.receivepack", f"git -c core.hooksPath={shlex.quote(str(hook.parent))} receive-pack"
    )
    shop.act("start", "--bot", "dev", "--text", "Raise the prices in the shop.")
    pid = world.until(lambda: listener.exists() and listener.read_text().strip())

    add_duty(world)
    assert_runs_a_duty(world)
    shop.act("start", "--bot", "dev", "--mode", "branch", "--text", "Raise them in the shop again.")
    shop.reaches(2, "done")
    assert findings(world, "step-stalled") == []
    world.pass_time(awake=150)
    [finding] = findings(world, "step-stalled")
    assert "mission cancel 1" in f"{finding['says']} {finding['fix']}"

    assert is_alive(pid)
    shop.act("cancel", "1")
    shop.reaches(1, "cancelled")
    world.until(lambda: not is_alive(pid))
    assert (findings(world, "step-stalled"), shop.pulls()) == ([], [])


@pytest.mark.slow
def test_of_the_missions_that_only_wait_none_but_the_next_gets_a_step(make_world):
    shop = Shop(make_world())
    shop.world.obk("role", "add", "--bot", "dev", "--name", "worker", "--cap", "1")
    numbers = [shop.start(text=f"Do task {count} in the shop.") for count in range(3)]
    shop.start("--after", numbers[0], text="Close the shop.")
    with context_of(shop.world.bots) as ctx:
        assert [name for name, _ in obk.due_steps(ctx)] == ["mission 1", "mission 2"]


def test_a_tick_whose_loop_dies_in_the_last_nap_of_its_minute_starts_another(fleet, monkeypatch):
    fleet.add(DEV)
    add_duty(fleet)
    now = time.time()
    started = []

    def last_nap(_):
        patched.setattr(time, "time", lambda: now + 60)
        patched.setattr(os, "getppid", lambda: 1)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as loop, context_of(fleet.bots) as ctx:
        ctx.state.remember_process(obk.CLOCK, obk.Processes().get(loop.pid))
        with monkeypatch.context() as patched:
            patched.setattr(os, "getppid", lambda: loop.pid)
            patched.setattr(time, "time", lambda: now)
            patched.setattr(time, "sleep", last_nap)
            patched.setattr(obk, "start_clock", started.append)
            patched.setattr(obk, "announce_changes", lambda _: None)
            assert (obk.tick(ctx, loop.pid), len(started)) == (obk.CLOCK_DONE, 1)
