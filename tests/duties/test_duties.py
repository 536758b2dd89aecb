"""Duties: letters and temporary sessions on a schedule, the clock, and grooming."""

import itertools
import json
import re
import threading

import pytest

import obk
from rigs.inside import state_of
from rigs.scenes import DEV, running
from rigs.world import FATHER, HARNESSES

ROUNDS = ("--bot", "dev", "--name", "rounds")
TASK = "Do the rounds."


def add(world, *flags, task=TASK):
    return world.obk("duty", "add", *ROUNDS, "--every", "1h", "--prompt", task, *flags)


def timer(world):
    with state_of(world.bots) as state:
        return obk.timer_of(state, "dev", "rounds")


def turn_back(world, **seconds):
    """As if that much more time had passed since then."""
    with state_of(world.bots) as state:
        for field, span in seconds.items():
            state.db.execute(f"UPDATE timers SET {field} = {field} - ?", [span])


def make_due(world):
    turn_back(world, began=3600, seen=3600)


def duty_state(world):
    return world.obk("duty", "list")["duties"][0]["state"]


def has_clock(world):
    return world.obk("duty", "list")["clock"]


def report(world, address=DEV):
    """The letter that ends a temporary session's run, once that session is retired."""
    world.until(lambda: not any(row["maker"] for row in world.sessions().values()) and not world.own_processes())
    [letter] = world.obk("message", "check", env=world.acting_as(address))["messages"]
    return letter


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def test_a_duty_is_kept_in_bot_yaml_changed_by_flag_and_removed(world):
    world.append("bots/dev/bot.yaml", "# mine\n")
    before = world.read("bots/dev/bot.yaml")
    assert add(world)["duty"]["state"] == "on"
    changed = world.obk("duty", "add", *ROUNDS, "--at", "7:30")["duty"]
    assert changed["settings"] == {"name": "rounds", "session": "daily", "prompt": TASK, "at": "7:30"}
    assert (changed["state"], obk.local_time(changed["next"])[-5:]) == ("on", "07:30")
    assert "The clock is not running" in world.run("duty", "list").stdout
    assert world.obk("duty", "off", *ROUNDS)["duty"]["next"] is None
    assert [world.obk("duty", "remove", *ROUNDS)["changed"] for _ in range(2)] == [True, False]
    assert world.read("bots/dev/bot.yaml") == before


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--prompt", TASK], "needs its times"),
        (["--at", "04:00"], "and its task"),
        (["--at", "04:00", "--every", "1h", "--prompt", TASK], "one of --cron"),
        (["--cron", "61 * * * *", "--prompt", TASK], "no minute"),
        (["--every", "1h", "--prompt-file", "../../defaults.yaml"], "outside the bot's folder"),
        (["--every", "1h", "--prompt", TASK, "--session", "night"], "no session 'night'"),
        (["--every", "1h", "--prompt", TASK, "--harness", "codex", "--context", "big"], "a number of tokens"),
        (["--every", "1h", "--prompt", TASK, "--extra-arg=--dangerously-skip-permissions"], "cannot tell"),
    ],
)
def test_a_duty_that_could_not_run_is_refused_and_leaves_nothing(world, flags, why):
    before = world.read("bots/dev/bot.yaml"), world.obk("log")
    assert why in world.start("duty", "add", *ROUNDS, *flags).communicate()[1]
    assert (world.read("bots/dev/bot.yaml"), world.obk("log")) == before


def test_a_due_duty_runs_once_however_many_call(world):
    add(world)
    make_due(world)
    callers = [world.start("duty", "run-due", "--json") for _ in range(8)]
    assert [run["outcome"] for each in callers for run in json.loads(each.communicate()[0])["runs"]] == ["sent"]
    assert world.run("duty", "run-due").stdout == ""
    assert world.check(DEV) == [TASK]


def test_letters_do_not_pile_up_for_a_session_that_does_not_read(world):
    add(world)
    for expected in ("sent", "skipped"):
        make_due(world)
        assert [run["outcome"] for run in world.obk("duty", "run-due")["runs"]] == [expected]
    assert world.check(DEV) == [TASK]


def test_a_duty_is_on_only_here_and_only_on_the_terms_that_were_switched_on(world):
    add(world)
    world.replace("bots/dev/bot.yaml", TASK, "Do them twice.")
    assert duty_state(world) == "on"
    world.replace("bots/dev/bot.yaml", "every: 1h", "every: 1m")
    make_due(world)
    assert (duty_state(world), world.obk("duty", "run-due")["runs"]) == ("changed", [])
    assert world.obk("duty", "add", *ROUNDS, "--prompt", TASK)["duty"]["state"] == "changed"
    assert "may not run" in world.refusal("duty", "on", *ROUNDS, env=world.acting_as(DEV))
    assert world.obk("duty", "on", *ROUNDS)["duty"]["state"] == "on"
    world.commit()
    world.git("clone", "--quiet", world.bots, world.folder / "clone")
    world.bots = world.folder / "clone"
    assert duty_state(world) == "off"


def test_an_editor_caught_in_the_middle_of_a_save_ends_no_duty_and_no_run(world):
    add(world, "--temporary", task="Stay busy. @@stall@@")
    world.obk("duty", "run", *ROUNDS)
    world.model.wait_for("Stay busy.")
    path, before = world.bots / "bots/dev/bot.yaml", timer(world)
    whole = path.read_text()
    assert before.terms and before.outcome == "running"
    for begun in ("", re.sub(r"(?m)^duties:\n( .*\n)+", "", whole), None):
        path.unlink() if begun is None else path.write_text(begun)
        (saving := threading.Timer(0.3, path.write_text, [whole])).start()
        assert world.obk("duty", "run-due")["runs"] == []
        saving.join()
        assert timer(world) == before


def test_a_harness_written_into_a_duty_by_hand_needs_a_yes_and_a_flag_grants_pi_to_its_runs_alone(world):
    add(world, "--temporary", "--off")
    world.append("bots/dev/bot.yaml", "    harness: pi\n")
    for verb in ("on", "run"):
        assert "obk permission" in world.refusal("duty", verb, *ROUNDS)
    assert "no sandbox" in world.obk("duty", "add", *ROUNDS, "--harness", "pi")["found"][0]["says"]
    assert world.obk("duty", "on", *ROUNDS)["duty"]["state"] == "on"
    assert [each["value"] for each in world.obk("permission", "list", "--bot", "dev")["granted"]] == ["claude"]
    world.obk("duty", "add", *ROUNDS, "--harness", "")
    world.replace("bots/dev/bot.yaml", "    harness: claude\n    approval: auto\n", "    harness: pi\n")
    assert ("obk permission" in world.refusal("duty", "run", *ROUNDS), world.launches("pi")) == (True, [])


def test_a_duty_that_names_no_session_stays_the_first_ones_and_can_be_stopped_when_broken(world):
    world.append("bots/dev/bot.yaml", "duties: [{name: rounds, every: 1h, prompt: Go.}]\n")
    world.obk("duty", "on", *ROUNDS)
    world.add("dev/second")
    assert [world.obk("duty", "list")["duties"][0][key] for key in ("state", "session")] == ["on", "daily"]
    world.replace("bots/dev/bot.yaml", "1h", "1 hour")
    assert ("is now off, but" in world.refusal("duty", "off", *ROUNDS), timer(world).terms) == (True, None)
    world.obk("duty", "add", *ROUNDS, "--every", "1h")
    world.obk("duty", "on", *ROUNDS)
    assert "rounds has lost its session" in world.run("retire", "--bot", "dev", "--session", "daily").stdout


def test_a_pause_leaves_nothing_to_catch_up_even_with_no_clock(world):
    add(world, "--catch-up")
    world.obk("pause", "--bot", "dev")
    make_due(world)
    world.obk("unpause", "--bot", "dev")
    world.obk("duty", "run-due")
    assert world.check(DEV) == []


def test_one_broken_duty_or_bot_does_not_stop_the_others(world):
    world.add("api/daily")
    world.obk("duty", "add", "--bot", "api", "--name", "first", "--every", "1h", "--prompt", "First.")
    add(world)
    make_due(world)
    world.append("bots/api/bot.yaml", "oops: [\n")
    answer = world.obk("duty", "run-due", status=1)
    assert ([run["bot"] for run in answer["runs"]], answer["found"][0]["bot"]) == (["dev"], "api")


def test_a_retired_bot_passes_no_duty_on_to_its_namesake(world):
    add(world)
    written = world.read("bots/dev/bot.yaml")
    world.obk("retire", "--bot", "dev")
    world.add(DEV)
    world.write("bots/dev/bot.yaml", written)
    assert duty_state(world) == "off"


@pytest.mark.thorough("tmux")
def test_the_clock_runs_only_while_a_duty_is_on_and_runs_what_is_due(make_world, host):
    world = running(make_world(host))
    world.until(lambda: not has_clock(world))
    assert add(world)["clock"]
    world.obk("down")
    world.until(lambda: not world.own_processes())
    make_due(world)
    world.up()
    world.model.wait_for("1 unread letter from @owner")
    world.up()
    assert sum(obk.CLOCK_LOOP in argv for argv in world.own_processes()) == 1
    world.reboot()
    world.up()
    assert world.obk("duty", "list")["clock"]
    world.obk("duty", "off", *ROUNDS)
    world.until(lambda: not has_clock(world) and not world.own_processes())
    assert world.check(DEV) == [TASK]


def test_a_temporary_run_has_its_own_settings_reports_back_and_is_retired(make_world, host):
    world = running(make_world(host))
    before = world.read("bots/dev/bot.yaml")
    add(world, "--harness", "codex", "--model", "big", "--effort", "high", "--off")
    world.misbehave("codex", "review")
    assert world.obk("duty", "run", *ROUNDS)["runs"][0]["outcome"] in ("running", "finished")
    letter = report(world)
    assert (letter["subject"], letter["body"]) == ("Duty rounds finished", world.model.wait_for(TASK).reply)
    assert {"big", "model_reasoning_effort=high"} <= set(world.launches("codex")[0]["argv"])
    assert world.read("bots/dev/bot.yaml").startswith(before + "duties:")
    assert list(world.bots.glob("bots/dev/work/*")) == []
    world.until(lambda: not has_clock(world))


@pytest.mark.parametrize(
    ("mishap", "why"), [("crash", "told to crash"), ("death", "died before"), ("stall", "still at work after 4 hours")]
)
def test_a_run_that_cannot_finish_is_reported_and_retired(world, mishap, why):
    world.append("bots/dev/bot.yaml", "recover: false\n")
    add(world, "--harness", "pi", "--off", task="@@stall@@")
    if mishap == "crash":
        world.misbehave("pi", "crash")
    world.obk("duty", "run", *ROUNDS, status=int(mishap == "crash"))
    if mishap != "crash":
        world.model.wait_for("@@stall@@")
        assert "still open" in world.refusal("duty", "run", *ROUNDS)
        row = next(row for row in world.sessions().values() if row["maker"])
        world.kill(row) if mishap == "death" else world.pass_time(awake=4 * 3600)
    letter = report(world)
    assert (letter["subject"], why in letter["body"]) == ("Duty rounds failed", True)


def test_run_due_that_is_killed_anywhere_sends_its_letter_exactly_once(world):
    add(world)
    for step in itertools.count(1):
        make_due(world)
        killed = world.killed(step, "duty", "run-due")
        world.obk("duty", "run-due")
        assert world.check(DEV) == [TASK]
        if not killed:
            break


@pytest.mark.slow
def test_a_temporary_run_that_is_killed_anywhere_reports_exactly_once(world, steps):
    add(world, "--harness", "pi", "--off")
    for step in steps:
        before = timer(world).ran
        killed = world.killed(step, "duty", "run", *ROUNDS)
        world.until(lambda: world.start("duty", "run-due").communicate() and not timer(world).temp)
        assert len(world.check(DEV)) == (timer(world).ran != before)
        assert [label for label in world.sessions() if "rounds" in label] == []
        if not killed:
            break


def test_up_does_not_start_a_run_that_has_reported(world):
    add(world, "--temporary", "--off", task="@@stall@@")
    world.obk("duty", "run", *ROUNDS)
    world.model.wait_for("@@stall@@")
    world.obk("down")
    label = f"dev/{timer(world).temp}"
    assert label in world.sessions()
    with state_of(world.bots) as state:  # as a retirement that failed leaves it
        obk.TIMERS.update(state, {"outcome": "finished"}, "name = ?", "rounds")
    assert label not in world.up()
    world.until(lambda: label not in world.sessions())


def test_grooming_is_off_until_asked_for_and_answers_in_the_npm_kits_keys(fleet):
    fleet.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    before = fleet.snapshot()
    assert [fleet.obk("groom", *flags)["groom"]["jobs"] for flags in ([], ["--off"], ["--compact"])] == [[], [], []]
    assert fleet.snapshot() == before
    [job] = fleet.obk("groom", "--on", "--run-on", "codex", "--model", "big")["groom"]["jobs"]
    assert (job["cron"], job["expires"], job["run"]) == ("0 4 * * *", None, {"harness": "codex", "model": "big"})
    [job] = fleet.obk("groom", "--at", "23:05")["groom"]["jobs"]
    assert (job["at"], job["cron"], job["run"]["harness"]) == ("23:05", "5 23 * * *", "codex")
    assert fleet.obk("groom", "--run-on", "claude")["groom"]["jobs"][0]["run"] == {"harness": "claude"}
    assert fleet.obk("groom", "--off")["groom"]["jobs"] == []
    assert "only one of" in fleet.refusal("groom", "--on", "--now", status=2)


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("codex", "pi")
def test_groom_now_ends_with_a_report_in_bot_fathers_mail(make_world, real, harness):
    world = make_world(real=real)
    world.init("pi" if harness == "pi" else "claude")
    world.obk("groom", "--now", "--run-on", harness)
    asked = world.model.wait_for("Review the fleet's last day")
    letter = report(world, FATHER)
    assert (asked.harness, letter["subject"], letter["body"]) == (harness, "Duty grooming finished", asked.reply)
    assert world.model.wait_for("1 unread letter from bot-father/grooming-")
    assert (world.obk("groom")["duty"]["state"], world.hook_errors()) == ("off", "")
