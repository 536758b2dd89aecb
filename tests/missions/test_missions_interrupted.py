"""Whatever is killed, and whenever, a mission goes on or holds, and no edit is lost."""

import itertools
import os
import signal

import pytest

import obk
from rigs.inside import state_of
from rigs.shop import STALL, Shop, write


@pytest.mark.slow
def test_obk_killed_at_any_step_of_a_mission(make_world, request):
    shop, stride = Shop(world := make_world(), "--autonomy", "merge"), 1 if request.config.option.thorough else 5
    settings, kills = world.read("bots/dev/bot.yaml"), []

    def survive(*command, **how):
        """Kill it ever later, and from its beginning again when the mission has got further."""
        step, before = 1, None
        while world.killed(step, *command, **how):
            kills.append(step)
            now = shop.act("list")["missions"]
            step, before = 1 + len(kills) % stride if now != before else step + stride, now

    def advance_to(state):
        world.until(lambda: survive("advance") or shop.row(1).state in (state, "held"))
        assert shop.row(1).state == state, shop.row(1).why

    # A process that does nothing stands in for the clock, so that no other takes a step.
    with state_of(world.bots) as state:
        state.remember_process(obk.CLOCK, obk.detach(state.fleet, ["sleep", "3600"], "sleep.log"))
    survive("mission", "start", "--bot", "dev", "--text", f"Stock the shop.{STALL}")
    for content, outcome in (("broken", "working"), ("tea", "review")):
        write(shop.folder(1), {"tea.txt": content})
        survive("mission", "submit", "1", env=world.acting_as("dev/worker-1"))
        advance_to(outcome)
    for step in itertools.count(1, stride):
        if shop.row(1).verdict or not world.killed(step, "mission", "review", "1", "--approve"):
            break
    write(shop.folder(1), {"late.txt": "late"})
    advance_to("done")

    mission, [pull], [letter] = shop.mission(1), shop.pulls(), world.check("@owner")
    assert (len(kills) > 200 / stride, pull["state"], mission["round"]) == (True, "MERGED", 2)
    assert shop.files(mission["branch"]) == {"prices.txt": "1", "tea.txt": "tea"}
    assert (shop.files(mission["salvage"])["late.txt"], mission["salvage"] in letter) == ("late", True)
    assert (world.read("bots/dev/bot.yaml"), os.listdir(world.bots / "bots/dev/work")) == (settings, [])
    assert (len(shop.git("worktree", "list").splitlines()), world.host.titles()) == (1, [])
    assert world.obk("log", "--verify")["verified"]


@pytest.mark.thorough("orca")
def test_the_host_or_a_session_killed_at_each_stage(make_world, host):
    shop = Shop(world := make_world(host))
    go_on = world.folder / "go-on"
    world.obk("repo", "add", "shop", "--verify", f"until [ -e {go_on} ]; do sleep .1; done")
    write(shop.folder(number := shop.start()), {"tea.txt": "tea"})
    worker, reviewer = "dev/worker-1", "dev/reviewer-1"
    world.model.wait_for("You are the worker")
    world.reboot()
    world.up()
    world.until(lambda: any("was cut off" in letter for letter in world.check(worker)))
    shop.submit(number, {})

    def gate_job():
        with state_of(world.bots) as state:
            return next((job for job in obk.running_jobs(state, worker) if job.child), None)

    job = world.until(gate_job)
    world.host.power_off()
    os.kill(job.pid, signal.SIGKILL)
    os.killpg(job.child, signal.SIGKILL)
    world.up()
    world.until(lambda: (again := gate_job()) and again.id != job.id)
    world.kill(world.session(worker))
    go_on.touch()

    shop.reaches(number, "review")
    world.model.wait_for("You are the reviewer")
    world.host.close(world.session(reviewer))
    shop.reaches(number, "held", "stopped")
    world.reboot()
    world.up("--bot", "dev", "--session", "reviewer-1")
    world.until(lambda: any("from where you were" in letter for letter in world.check(reviewer)))
    shop.review(number, "--changes", "More tea.")
    shop.reaches(number, "working")
    assert world.session(worker)["pid"] and "More tea." in world.check(worker)[-1]
    shop.finish(number, {"jam.txt": "jam"})
    assert shop.files(shop.reaches(number, "done")["branch"]) == {"prices.txt": "1", "tea.txt": "tea", "jam.txt": "jam"}
