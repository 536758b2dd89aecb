"""Whatever is killed, and whenever, a mission goes on or holds, and no edit is lost."""

import itertools
import os
import signal

import pytest

import obk
from rigs.inside import state_of
from rigs.shop import STALL, Shop, write


class Killer:
    """Kills obk at its steps, and is the only one to advance mission 1."""

    def __init__(self, shop, stride):
        self.shop, self.stride, self.kills = shop, stride, 0
        # A process that does nothing stands in for the clock, so that no other takes a step.
        with state_of(shop.world.bots) as state:
            state.remember_process(obk.CLOCK, obk.detach(state.fleet, ["sleep", "3600"], "sleep.log"))

    def survive(self, *command, **how):
        """Kill it ever later, and from its beginning again when the mission has got further."""
        step, before = 1, None
        while self.shop.world.killed(step, *command, **how):
            self.kills += 1
            now = self.shop.act("list")["missions"]
            step, before = 1 + self.kills % self.stride if now != before else step + self.stride, now

    def advance_to(self, state):
        self.shop.world.until(lambda: self.survive("advance") or self.shop.row(1).state in (state, "held"), timeout=300)
        assert self.shop.row(1).state == state, self.shop.row(1).why


@pytest.fixture
def stride(request):
    return 1 if request.config.option.thorough else 5


@pytest.mark.slow
@pytest.mark.long
def test_obk_killed_at_any_step_of_a_mission(make_world, stride):
    shop = Shop(world := make_world(), "--autonomy", "merge", "--setup", "touch made.txt")
    settings, killer = world.read("bots/dev/bot.yaml"), Killer(shop, stride)
    survive, advance_to = killer.survive, killer.advance_to
    survive("mission", "start", "--bot", "dev", "--text", f"Stock the shop.{STALL}")
    world.until(lambda: survive("advance") or shop.row(1).token)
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
    assert (killer.kills > 200 / stride, pull["state"], mission["round"]) == (True, "MERGED", 2)
    assert shop.files(mission["branch"]) == {"prices.txt": "1", "tea.txt": "tea"}
    assert (shop.files(mission["salvage"])["late.txt"], mission["salvage"] in letter) == ("late", True)
    assert (world.read("bots/dev/bot.yaml"), os.listdir(world.bots / "bots/dev/work")) == (settings, [])
    assert (len(shop.git("worktree", "list").splitlines()), world.host.titles()) == (1, [])
    assert world.obk("log", "--verify")["verified"]


@pytest.mark.slow
@pytest.mark.thorough("no-squash")
@pytest.mark.parametrize("flag", ["squash", "no-squash"])
def test_obk_killed_at_any_step_of_landing(make_world, stride, flag):
    shop = Shop(world := make_world(), "--autonomy", "merge", f"--{flag}").without_remote()
    shop.submit(shop.start(), {"tea.txt": "tea"})
    shop.reaches(1, "review")
    world.stop_clock()
    killer = Killer(shop, stride)
    shop.commit({"jam.txt": "jam"})
    write(shop.path, {"prices.txt": "mine", "new.txt": "mine"})
    before, status = shop.history(), shop.git("status", "--porcelain")
    shop.act("review", 1, "--approve")
    killer.advance_to("done")

    mission, [letter] = shop.mission(1), world.check("@owner")
    assert (killer.kills > 60 / stride, mission["round"], mission["salvage"]) == (True, 1, None)
    assert (shop.history(), "has landed on main" in letter) == ([mission["landed"], *before], True)
    assert shop.files("main") == {"prices.txt": "1", "tea.txt": "tea", "jam.txt": "jam"}
    assert (shop.git("status", "--porcelain"), (shop.path / "prices.txt").read_text()) == (status, "mine")


@pytest.mark.parametrize("cut", ["before the branch moved", "before obk noted it"])
def test_a_landing_that_was_cut_off_is_finished_once(make_world, cut):
    shop = Shop(world := make_world(), "--squash")
    shop.submit(shop.start(), {"tea.txt": "broken"})
    shop.finish(1, {"tea.txt": "tea"})
    shop.reaches(1, "done")
    world.stop_clock()
    Killer(shop, 1)
    # A git that does part of the work, and then kills the obk that called it.
    real = os.path.realpath(world.tools / "git")
    work = (
        f'{real} "$@"' if cut == "before obk noted it" else f'for last; do :; done; {real} read-tree -mu HEAD "$last"'
    )
    dying = world.without("git")
    (dying / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *--ff-only*) {work}; kill -9 $PPID ;; *) exec {real} "$@" ;; esac\n'
    )
    (dying / "git").chmod(0o755)
    assert world.start("mission", "land", "1", env={"PATH": str(dying)}).wait() == -signal.SIGKILL
    if cut == "before obk noted it":
        shop.commit({"tea.txt": "the owner's tea"})
    landed = shop.act("resume", 1)["mission"]["landed"]
    assert (shop.git("log", "--format=%H", "--grep=Mission: 1"), shop.git("status", "--porcelain")) == (landed, "")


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


def test_up_does_not_start_the_worker_of_a_mission_that_is_closing(make_world):
    shop = Shop(world := make_world())
    shop.start()
    shop.reaches(1, "working")
    world.obk("down")
    shop.set(1, stage="closing", ending="cancelled")  # as a cancel that was cut short leaves it
    assert "dev/worker-1" not in world.up()
    shop.reaches(1, "cancelled")
    assert "dev/worker-1" not in world.sessions()
