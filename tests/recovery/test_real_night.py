"""A night with the real harnesses, in real time. Once the work is given out, the test only brings the faults.

A letter, a duty's run and a mission each meet an overload, a usage limit with a reset time, a killed harness and a
killed host, and must finish exactly once. The errors are the scripted model's, and Claude Code's own retries are off.
"""

import os
import re
import signal

import pytest

from rigs.onlooker import RECOVERY, ROUNDS, TASK, add_duty, at_rest, findings, letters, logged, subjects
from rigs.scenes import DEV
from rigs.scripts import NOTICE
from rigs.shop import Shop
from rigs.world import HARNESSES

pytestmark = pytest.mark.real
WORKER = "dev/worker-1"
MINUTES = 60


def label_in(request):
    return re.search(r"You are the session (\S+)\.", request.text)[1]


class NightShift:
    """A model that does as obk's words say. While `stalling`, it hangs just before it would do a piece of work."""

    def __init__(self):
        self.stalling = True
        self.stalled = set()

    def __call__(self, request):
        if NOTICE in request.news:
            return "obk message check"
        if earlier := re.search(r"you read a letter from \S+ (obk message show \d+)", request.news):
            return earlier[1]
        command = self.work(request)
        if self.stalling and (command or TASK in request.text):
            request.stalls = True
            self.stalled.add(label_in(request))
            return "obk job list"  # so that the turn has one more request
        return command

    def work(self, request):
        asked = re.search(r"Letter (\d+) from .*\n> ping", request.text)
        if asked and "Sent letter" not in request.text:
            return f"obk message reply {asked[1]} --text pong"
        if "End your turn now, and change nothing more" in request.text:
            return None
        return {WORKER: "obk mission submit 1", "dev/reviewer-1": "obk mission review 1 --approve"}.get(
            label_in(request)
        )

    def wait_for_all(self, world, timeout):
        world.until(lambda: len(self.stalled) == 3, DEV, timeout)
        labels = sorted(self.stalled)
        self.stalled = set()
        return labels


def give_out_work(make_world, host, harness):
    """Return the shop and the model, once a letter, a duty's run and a mission are each in the middle of a turn."""
    world = make_world(host, real=True, subscribed=True)
    shop = Shop(world, harness=harness)
    shift = world.model.script = NightShift()
    world.add(DEV, harness, "--prompt", "Wait for mail.")
    world.up()
    world.heard(DEV, "Wait for mail.")
    world.send(DEV, "ping", by="@visitor")
    add_duty(world, "--temporary", "--off")
    world.obk("duty", "run", *ROUNDS)
    shop.act("start", "--bot", "dev", "--text", "Raise the prices in the shop.")
    (shop.folder("1") / "prices.txt").write_text("2\n")
    return shop, shift, shift.wait_for_all(world, MINUTES)


def break_off(world, kind, **how):
    """The service gives the answers that it owes, and fails from then on."""
    outage = world.model.fail_with(kind, **how)
    world.model.release()
    return outage


def all_wait(world, labels, cause, timeout):
    def causes():
        rows = world.sessions()
        return [(rows[label]["setback"] or {}).get("cause") for label in labels]

    world.until(lambda: causes() == [cause] * len(labels), labels[0], timeout)


def assert_all_finished_once(shop):
    world = shop.world
    world.until(lambda: shop.mission("1")["state"] in ("done", "held"), timeout=3 * MINUTES)
    world.until(lambda: letters(world, "@visitor", DEV), DEV)
    at_rest(world)
    assert (shop.files(shop.mission("1")["branch"]), shop.steps("1", "held")) == ({"prices.txt": "2"}, [])
    assert [letter["body"] for letter in letters(world, "@visitor", DEV)] == ["pong"]
    assert [each for each in subjects(world, DEV) if each.startswith("Duty")] == ["Duty rounds finished"]
    assert (world.session(DEV)["setback"], world.hook_errors()) == (None, "")


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("orca")
@pytest.mark.daily
@pytest.mark.long
def test_a_letter_a_duty_and_a_mission_outlast_a_night_of_faults(make_world, host, harness):
    shop, shift, labels = give_out_work(make_world, host, harness)
    world = shop.world

    break_off(world, "overload")
    all_wait(world, labels, "overload", 2 * MINUTES)
    world.model.recover()
    shift.wait_for_all(world, 2 * MINUTES)

    limit = break_off(world, "usage-limit", resets_in=40)
    all_wait(world, labels, "usage-limit", MINUTES)
    failures = len(world.model.failed)
    shift.wait_for_all(world, 3 * MINUTES)
    assert len(world.model.failed) == failures, f"a session was woken before {limit.resets_at}"

    for label in labels:
        world.kill(world.session(label))
    shift.wait_for_all(world, 2 * MINUTES)

    shift.stalling = False
    if host == "tmux":  # only the server, so that each harness finds its terminal gone
        os.kill(int(world.host.tmux("display-message", "-p", "#{pid}")), signal.SIGKILL)
    else:
        world.host.power_off()
    assert_all_finished_once(shop)
    assert (len(logged(world, "died")), logged(world, "gave-up")) == (6, [])
    assert subjects(world, "@owner") == ["Mission 1 is done"]


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("codex", "pi")
def test_an_expired_sign_in_is_told_once_and_no_model_is_called_until_up(make_world, harness):
    shop, shift, labels = give_out_work(make_world, "tmux", harness)
    world = shop.world
    break_off(world, "sign-in")
    all_wait(world, labels, "sign-in", 2 * MINUTES)
    calls = len(world.model.billed)
    world.send(DEV, "Are you there?")
    world.pass_time(awake=5 * 3600)
    world.hurry()
    assert world.obk("duty", "run-due")["runs"] == []
    world.until(lambda: all("tick" in " ".join(argv) for argv in world.own_processes()))
    assert len(findings(world, "turn-failed")) == 3
    [told] = letters(world, "@owner")
    assert (told["from"], "not signed in" in told["body"], len(world.model.billed)) == (RECOVERY, True, calls)

    shift.stalling = False
    world.model.recover()
    world.up()
    assert_all_finished_once(shop)
