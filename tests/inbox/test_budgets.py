"""Budgets: past one, the work that obk would begin waits, and only the owner can raise one."""

import time

import pytest

import obk
from rigs.onlooker import (
    ROUNDS,
    TASK,
    add_duty,
    findings,
    letters,
    logged,
    make_due,
    recovered,
    setback,
    subjects,
    works,
)
from rigs.records import claude_call, claude_record, live_record, spend
from rigs.scenes import DEV, DUTY, running
from rigs.scripts import NOTICE
from rigs.shop import Shop
from rigs.wall_clock import WallClock
from rigs.world import FATHER, HARNESSES

WEB = "web/daily"
BOT_FILE = "bots/dev/bot.yaml"


@pytest.fixture
def world(make_world):
    """In a time zone where it is about noon, so that no day ends by itself."""
    world = make_world()
    world.env["TZ"] = f"NOON{time.gmtime().tm_hour - 12}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", world.env["TZ"])
        time.tzset()
        yield world
    time.tzset()


@pytest.fixture
def idle(world):
    world.seed()
    world.add(DEV)
    return world


def change(world, budget, **how):
    return world.obk("bot", "change", "--bot", "dev", f"--budget={budget}", **how)


def in_force(world):
    return world.obk("digest", "--bot", "dev")["digest"][0]["budget"]


def items(world, kind):
    return [each for each in world.obk("inbox")["items"] if each["kind"] == kind]


def answer(world, kind, *flags):
    [item] = items(world, kind)
    world.obk("inbox", "answer", item["id"], *flags)


def used_up(world, harness="claude", others=()):
    """A running fleet in which dev has used all of its 1,000 tokens."""
    running(world, harness, others=others)
    world.model.script = works
    change(world, "1k")
    spend(world, DEV, 1000)
    world.say(DEV, "That was costly.")


def waits(world, label=DEV):
    return setback(world, label, cause="budget", gave_up=False)


def pongs(world):
    return [each["body"] for each in letters(world, "@owner") if each["body"].startswith("pong")]


@pytest.mark.parametrize("harness", HARNESSES)
def test_past_its_budget_a_bots_letters_wait_for_a_raise_while_the_owners_prompts_run(world, harness):
    running(world, harness, others=[WEB])
    world.model.script = works
    change(world, "1k")
    spend(world, DEV, 5000, at=obk.day_start() - 1)
    spend(world, DEV, 999)
    world.say(DEV, "Just under it.")
    world.send(DEV, "ping heron")
    world.until(lambda: pongs(world) and recovered(world, DEV), DEV)
    assert items(world, "budget") == []

    spend(world, DEV, 1)
    world.say(DEV, "That uses it up.")
    sent = world.send(DEV, "ping otter")
    assert "a budget is used up" in sent["waits"]
    assert obk.epoch_seconds(waits(world)["next_try"]) == obk.day_start(1)
    [item] = items(world, "budget")
    assert (item["bot"], item["answers"], items(world, "stuck")) == ("dev", ["text"], [])
    assert item["says"].startswith("dev has used 1k of 1k tokens a day")
    assert "a budget is used up (dev may use 1k tokens a day)" in world.run("status").stdout
    assert [DEV in each["says"] for each in findings(world, "budget-spent")] == [True]

    world.send(WEB, "ping wren")
    world.until(lambda: "pong wren" in pongs(world), WEB)
    world.model.script = lambda request: None
    world.obk("session", "send", "--bot", "dev", "--text", "The owner speaks.")
    world.heard(DEV, "The owner speaks.")
    assert waits(world) and (world.session(DEV)["unread"], "pong otter" in pongs(world)) == (1, False)

    world.model.script = works
    answer(world, "budget", "--text", "2k")
    recovered(world, DEV)
    assert sorted(pongs(world)) == ["pong heron", "pong otter", "pong wren"]
    assert (items(world, "budget"), findings(world, "budget-spent"), world.hook_errors()) == ([], [], "")
    assert "budget: 2k\n" in world.read(BOT_FILE)


def test_the_fleets_budget_adds_up_all_bots_and_holds_back_each(world):
    running(world, others=[WEB])
    world.model.script = works
    world.append("defaults.yaml", "fleet_budget: 1k\n")
    change(world, "1M")
    world.say(WEB, "A first turn.")
    for label in (DEV, WEB):
        spend(world, label, 600)
        world.say(label, "That was costly.")
    for label in (DEV, WEB):
        world.send(label, f"ping {label}")
        assert "the fleet may use 1k tokens a day" in waits(world, label)["says"]
    [item] = items(world, "budget")
    assert (item["bot"], item["says"].startswith("The fleet has used 1.2k of 1k")) == (None, True)

    world.replace("defaults.yaml", "fleet_budget: 1k", "fleet_budget: 5k")
    [asked] = items(world, "permission")
    assert (asked["says"], pongs(world)) == ("The fleet asks to use 5k tokens a day, and not 1k", [])
    answer(world, "permission", "--allow")
    for label in (DEV, WEB):
        recovered(world, label)
    assert sorted(pongs(world)) == [f"pong {DEV}", f"pong {WEB}"]


def test_a_turn_that_passes_the_budget_runs_to_its_end_and_a_clear_forgets_nothing(world):
    running(world)
    change(world, "1k")
    world.type(DEV, "A long turn. @@stall@@")
    world.model.wait_for("A long turn.")
    spend(world, DEV, 5000)
    change(world, "999")
    world.model.release()
    assert recovered(world, DEV)["last_message"] == world.model.wait_for("A long turn.").reply
    world.clear(DEV)
    world.say(DEV, "In a new conversation.")
    world.obk("restart", "--bot", "dev")
    world.send(DEV, "ping heron")
    assert waits(world) and items(world, "budget")[0]["says"].startswith("dev has used 5k of 999 tokens")


def test_a_helpers_tokens_count_once_it_is_retired_and_past_the_budget_a_bot_sets_no_helper_to_work(world):
    running(world)
    change(world, "1k")
    dev = {"env": world.acting_as(DEV)}
    world.obk("temp", "make", "--name", "first", "--prompt", "Help out.", **dev)
    world.heard("dev/first", "Help out.")
    world.obk("temp", "make", "--name", "runaway", "--prompt", "Go on and on. @@stall@@", **dev)
    world.model.wait_for("Go on and on.")
    row = world.until(lambda: (row := world.session("dev/runaway"))["conversation"] and row)
    claude_record(world, "dev", [claude_call("a", (5000, 0), obk.timestamp())], row["conversation"])
    world.obk("retire", "--bot", "dev", "--session", "runaway")
    world.say(DEV, "That was costly.")
    assert items(world, "budget")[0]["says"].startswith("dev has used 5k of 1k")

    prompt = ("session", "send", "--bot", "dev", "--session", "first", "--text", "Help again.")
    for command in (prompt, ("temp", "make", "--name", "second", "--prompt", "Help too.")):
        assert "dev may use 1k tokens a day, and has used those" in world.refusal(*command, **dev)
    assert list(world.sessions()) == [FATHER, DEV, "dev/first"]
    world.obk(*prompt, env=world.acting_as(FATHER))
    world.heard("dev/first", "Help again.")


@pytest.mark.slow
def test_a_session_on_another_account_counts_whoever_does_the_counting(world):
    world.seed()
    world.add(DEV, "claude", "--prompt", DUTY)
    world.add(WEB)
    world.up("--bot", "web")
    world.up("--bot", "dev", env={"CLAUDE_CONFIG_DIR": str(world.home / "work-account")})
    world.heard(DEV, DUTY)
    assert live_record(world, DEV).is_relative_to(world.home / "work-account")
    spend(world, DEV, 5000)
    change(world, "1k")
    world.send(DEV, "ping heron")
    waits(world)
    world.say(WEB, "A turn on the usual account.")
    assert waits(world) and items(world, "budget")[0]["says"].startswith("dev has used 5k of 1k")


def both_duties_wait(world):
    add_duty(world)
    world.obk("duty", "add", "--bot", "dev", "--name", "sweep", "--every", "1h", "--prompt", "Sweep up.", "--temporary")
    asked = len(world.model.requests)
    make_due(world)
    world.obk("duty", "run-due")
    waits(world)
    world.pass_time(awake=2 * obk.RUN_HOURS * 3600)
    assert world.obk("duty", "run-due")["runs"] == []
    assert (len(world.launches()), len(world.model.requests), items(world, "stuck")) == (1, asked, [])


def both_duties_go_on(world):
    world.until(lambda: "Duty sweep finished" in subjects(world, DEV), DEV, timeout=120)
    world.model.wait_for(f"> {TASK}")


def test_both_kinds_of_duty_wait_without_failing_and_run_after_a_raise(world):
    used_up(world)
    both_duties_wait(world)
    assert change(world, "")["budget"] is None
    both_duties_go_on(world)


@pytest.mark.slow
def test_at_midnight_what_has_waited_goes_on(world):
    wall = WallClock(world)
    used_up(world)
    both_duties_wait(world)
    wall.jump(13)
    both_duties_go_on(world)
    assert (items(world, "budget"), in_force(world)) == ([], 1000)


@pytest.mark.slow
def test_a_mission_waits_to_start_and_for_its_next_turn_and_its_time_does_not_run_out(world):
    def outwait(hours):
        world.pass_time(awake=hours * 3600)
        world.run("step", "mission", number, program=[world.bots / ".obk/bin/obk"], cwd=world.bots)
        assert shop.steps(number, "held") == []

    shop = Shop(world)
    world.add(DEV, "claude", "--prompt", DUTY)
    world.up()
    world.heard(DEV, DUTY)
    change(world, "1k")
    spend(world, DEV, 1000)
    world.say(DEV, "That was costly.")
    number = shop.start()
    outwait(hours=3)
    assert "a budget is used up" in world.run("mission", "show", number).stdout
    assert len(world.launches()) == 1

    answer(world, "budget", "--text", "2k")
    worker = shop.reaches(number, "working")["worker"]
    world.model.wait_for("You are the worker")
    spend(world, DEV, 1000)
    world.say(DEV, "That was costly too.")
    shop.submit(number, {"prices.txt": "broken\n"})
    world.model.release()
    waits(world, worker)
    outwait(hours=3)

    asked = len(world.model.requests)
    stays_at_work = f"obk message check && while [ -d {world.home} ]; do sleep 1; done"
    world.model.script = lambda request: stays_at_work if NOTICE in request.news else None
    change(world, "1M")
    world.model.wait_for(NOTICE, asked)
    world.until(lambda: not world.session(worker)["unread"], worker)
    outwait(hours=0)


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["overload", "death"])
def test_a_lost_turn_is_not_tried_again_until_a_raise(world, mishap):
    running(world)
    world.model.script = works
    spend(world, DEV, 1000)
    change(world, "1k")
    if mishap == "overload":
        world.model.fail_with("overload", times=1)
        world.type(DEV, "Prune the trees.")
        setback(world, DEV, cause="overload")
        world.hurry()
    else:
        world.type(DEV, "Prune the trees. @@stall@@")
        world.model.wait_for("Prune the trees.")
        world.kill(world.session(DEV))
    waits(world)
    assert (len(world.model.requests), logged(world, "retried")) == (2, [])
    change(world, "2k")
    world.model.wait_for("so its work may not be done")
    recovered(world, DEV)


@pytest.mark.slow
def test_a_budget_also_holds_and_lets_go_where_recovery_is_off(world):
    used_up(world)
    world.append(BOT_FILE, "recover: false\n")
    world.send(DEV, "ping heron")
    waits(world)
    add_duty(world, "--temporary", "--off")
    world.obk("duty", "run", *ROUNDS)
    assert (len(world.launches()), pongs(world)) == (1, [])
    change(world, "2k")
    world.until(lambda: pongs(world) and "Duty rounds finished" in subjects(world, DEV), DEV, timeout=120)


def test_a_file_can_lower_a_budget_but_a_raise_or_a_removal_there_only_asks(world):
    used_up(world)
    written = world.read(BOT_FILE)
    world.send(DEV, "ping heron")
    for line, asked in {"budget: 9M\n": "9M tokens", "": "any number", "budget: lots\n": None}.items():
        world.write(BOT_FILE, written.replace("budget: 1k\n", line))
        world.start("up").communicate(timeout=120)
        assert [asked in each["says"] for each in items(world, "permission")] == ([True] if asked else [])
        assert (in_force(world), len(items(world, "budget"))) == (1000, 1)
    world.write(BOT_FILE, written.replace("budget: 1k", "budget: 9M"))
    world.accept()
    answer(world, "permission", "--deny")
    assert (world.read(BOT_FILE), items(world, "permission")) == (written, [])

    world.replace(BOT_FILE, "budget: 1k", "budget: 500")
    world.until(lambda: world.sessions() and logged(world, "budget")[-1]["detail"] == "500 tokens a day")
    world.write(BOT_FILE, written)
    assert waits(world) and (in_force(world), pongs(world)) == (500, [])


def test_bot_father_can_set_and_lower_a_budget_and_no_session_can_raise_one(idle):
    father, dev = ({"env": idle.acting_as(each)} for each in (FATHER, DEV))
    assert [change(idle, each, **father)["budget"] for each in ("2M", "1M")] == [2_000_000, 1_000_000]
    assert "may not run" in idle.refusal("bot", "change", "--bot", "dev", "--budget", "9M", **dev)
    for budget in ("9M", ""):
        changed = change(idle, budget, **father)
        assert (changed["budget"], "only the owner" in changed["found"][0]["says"]) == (1_000_000, True)
        [item] = items(idle, "permission")
        for how in (father, dev, {"env": idle.acting_as("@script")}):
            idle.refusal("inbox", "answer", item["id"], "--allow", **how)
        idle.refusal("inbox", "--passed-on", item["id"], **father)
        assert in_force(idle) == 1_000_000

    change(idle, "2M", **father)
    assert "nothing was done" in idle.refusal("inbox", "answer", item["id"], "--allow")
    answer(idle, "permission", "--allow")
    assert (in_force(idle), items(idle, "permission")) == (2_000_000, [])


def test_a_budget_is_read_as_people_write_numbers(idle):
    ways = ["1500000", "1.5M", "1.5m", "1.5 M", " 1500k ", "1,500k", "1,500,000", "1_500_000", "1 500 000"]
    ways += ["1'500'000", "1\u202f500\u202f000", "0.0015B"]
    assert {way: change(idle, way)["budget"] for way in ways} == dict.fromkeys(ways, 1_500_000)
    assert "budget: 1.5M\n" in idle.read(BOT_FILE)
    assert (change(idle, "1234567")["budget"], in_force(idle)) == (1_234_567, 1_234_567)
    change(idle, "")
    before = idle.read(BOT_FILE)
    for way in [*ways, '"1.5M"', "1.5M  # for now"]:
        idle.write(BOT_FILE, f"{before}budget: {way}\n")
        assert in_force(idle) == 1_500_000, way


@pytest.mark.slow
def test_a_budget_that_is_no_number_is_named_and_changes_nothing(idle):
    change(idle, "1M")
    before, defaults = idle.read(BOT_FILE), idle.read("defaults.yaml")
    for bad in ["0", "-5", "lots", "1,5M", "1.500", "1.500.000", "2.5", "$20", "20MB", "true", "0.0001k", "[1, 2]"]:
        assert "like 500k" in idle.refusal("bot", "change", "--bot", "dev", f"--budget={bad}", status=2)
        assert idle.read(BOT_FILE) == before
        idle.replace(BOT_FILE, "budget: 1M", f"budget: {bad}")
        idle.append("defaults.yaml", f"fleet_budget: {bad}\n")
        said = idle.run("health", status=1).stdout
        assert all(each in said for each in ("bot.yaml: `budget` is", "defaults.yaml: `fleet_budget` is")), said
        assert in_force(idle) == 1_000_000
        idle.write(BOT_FILE, before)
        idle.write("defaults.yaml", defaults)
