"""A harness, its host or the computer dies: work comes back, and what a person ended stays ended."""

import pytest

from rigs.onlooker import RECOVERY, at_rest, findings, letters, logged, recovered, setback, subjects, works
from rigs.scenes import DEV, DUTY, running
from rigs.world import HARNESSES

DAILY = ("--bot", "dev", "--session", "daily")
IDLE = "dev/idle"
QUESTION = "Count the herons."


def in_a_turn(world, harness="claude", others=()):
    """Returns the row of a session that waits for the model."""
    running(world, harness, others=others)
    world.model.script = works
    return begin_turn(world, QUESTION)


def begin_turn(world, text):
    world.type(DEV, f"{text} @@stall@@")
    world.model.wait_for(text)
    return world.wait(DEV, "working")


def assert_goes_on(world, before):
    request = world.model.wait_for("was cut off")
    row = recovered(world, DEV)
    assert (request.text.count(DUTY), request.text.count(QUESTION)) == (1, 1)
    assert (row["conversation"], row["pid"] != before["pid"]) == (before["conversation"], True)
    at_rest(world)
    assert (subjects(world, DEV), letters(world, "@owner")) == (["Go on with your turn"], [])
    assert world.hook_errors() == ""


def assert_stays(world, state):
    at_rest(world)
    assert (world.session(DEV)["state"], world.session(DEV)["setback"]) == (state, None)
    assert (len(world.launches()), letters(world, DEV, RECOVERY), logged(world, "died")) == (1, [], [])


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("orca-codex", "orca-pi")
def test_a_harness_that_is_killed_in_a_turn_comes_back_and_goes_on(make_world, host, harness):
    world = make_world(host)
    before = in_a_turn(world, harness)
    world.kill(before)
    assert_goes_on(world, before)
    assert [(each["bot"], each["session"]) for each in logged(world, "died")] == [("dev", "daily")]
    assert len(world.host.titles()) == 1


@pytest.mark.slow
def test_a_turn_that_is_cut_off_as_it_goes_on_is_still_told_of_its_letter(make_world):
    world = running(make_world())

    def hangs_after_reading(request):
        request.stalls = "Letter " in request.news and not works(request)
        return works(request)

    world.model.script = hangs_after_reading
    sent = world.send(DEV, QUESTION)
    for text in (QUESTION, "was cut off"):
        world.model.wait_for(text)
        world.kill(world.session(DEV))
    world.until(lambda: len(letters(world, DEV, RECOVERY)) == 2)
    assert all(each["body"].endswith(f"obk message show {sent['id']}") for each in letters(world, DEV, RECOVERY))


@pytest.mark.slow
@pytest.mark.parametrize("harness", HARNESSES)
def test_a_turn_goes_on_in_a_harness_that_orca_resumed(make_world, harness):
    world = make_world("orca")
    before = in_a_turn(world, harness)
    [record] = world.records(before["conversation"])
    lines = {"claude": "claude --resume {}", "codex": "codex resume {}", "pi": f"pi --session '{record}'"}
    world.reboot()
    world.host.fake.restore(before["tab"], lines[harness].format(before["conversation"]))
    world.wait(DEV)
    world.up()
    world.until(lambda: letters(world, DEV), DEV)
    world.model.wait_for("1 unread letter from obk.recovery")
    assert (subjects(world, DEV), len(world.launches(harness))) == (["Go on with your turn"], 2)


@pytest.mark.slow
def test_a_killed_host_brings_back_the_sessions_that_were_at_work_and_no_other(make_world, host):
    world = make_world(host)
    before = in_a_turn(world, others=[IDLE])
    world.host.power_off()
    assert_goes_on(world, before)
    assert world.session(IDLE)["pid"] is None


@pytest.mark.slow
def test_recovery_waits_for_orca_to_answer_and_spends_no_try_on_that(make_world):
    world = make_world("orca")
    before = in_a_turn(world)
    world.host.fake.set(running=False)
    calls = len(world.host.fake.calls())
    world.host.power_off()
    world.until(lambda: world.hurry() or len(world.host.fake.calls()) > calls + 4)
    world.host.fake.set(running=True)
    world.hurry()
    assert_goes_on(world, before)


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("orca-codex", "orca-pi")
def test_after_a_reboot_up_continues_the_turn_that_was_cut_off(make_world, host, harness):
    world = make_world(host)
    before = in_a_turn(world, harness, others=[IDLE])
    world.reboot()
    assert world.session(DEV)["last_turn"] != "finished"
    world.up()
    assert_goes_on(world, before)
    assert letters(world, IDLE) == []


@pytest.mark.slow
@pytest.mark.parametrize("mail_comes", ["before", "after"])
def test_a_harness_that_died_idle_comes_back_only_for_mail(make_world, mail_comes):
    world = running(make_world())
    world.model.script = works
    row = world.session(DEV)
    if mail_comes == "before":
        deaf = world.misbehave("claude", "deaf")
        world.send(DEV, "ping heron")
        world.kill(row)
        deaf.unlink()
    else:
        world.kill(row)
        world.wait(DEV, "stopped")
        at_rest(world)
        assert len(world.launches()) == 1
        world.send(DEV, "ping heron")
    assert recovered(world, DEV)["conversation"] == row["conversation"]
    assert world.check("@owner") == ["pong heron"]
    assert not any("was cut off" in request.text for request in world.model.requests)


@pytest.mark.slow
def test_a_harness_that_crashes_at_every_start_is_tried_three_times_and_then_reported(make_world, host):
    world = make_world(host)
    before = in_a_turn(world)
    world.send(DEV, "ping heron", by="@visitor")
    crash = world.misbehave("claude", "crash")
    world.kill(before)
    setback(world, DEV, cause="died", gave_up=True)
    world.send(DEV, "ping otter", by="@visitor")
    at_rest(world)
    assert len(world.launches()) == 1 + 3
    assert [subjects(world, each) for each in ("@owner", "@visitor")] == [[f"{DEV} is stuck"]] * 2
    assert (len(findings(world, "harness-crashing")), len(logged(world, "gave-up"))) == (1, 1)

    crash.unlink()
    world.up()
    world.model.wait_for("was cut off")
    recovered(world, DEV)
    assert world.check("@visitor")[1:] == ["pong heron", "pong otter"]
    assert findings(world, "harness-crashing") == []


@pytest.mark.slow
@pytest.mark.parametrize(("seconds_between", "comes_back"), [(0, False), (1300, True)])
def test_only_the_deaths_of_the_last_hour_count(make_world, seconds_between, comes_back):
    world = running(make_world(), "pi")
    world.model.script = works
    for number in range(3):
        world.kill(begin_turn(world, f"Count to {number}."))
        world.until(lambda number=number: len(letters(world, DEV)) > number, DEV)
        recovered(world, DEV)
        world.pass_time(awake=seconds_between)
    world.kill(begin_turn(world, QUESTION))
    at_rest(world)
    assert (bool(world.session(DEV)["pid"]), not letters(world, "@owner")) == (comes_back, comes_back)


@pytest.mark.slow
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_a_turn_that_escape_ended_is_not_continued_even_after_a_reboot(make_world, harness):
    world = running(make_world(), harness)
    world.type(DEV, "go @@ask@@")
    world.wait(DEV, "waiting")
    world.dismiss(DEV)
    at_rest(world)
    world.reboot()
    world.up()
    at_rest(world)
    assert (len(world.model.requests), letters(world, DEV)) == (2, [])


@pytest.mark.slow
def test_a_harness_that_a_person_quit_is_not_started_for_mail(make_world, host):
    world = running(make_world(host))
    world.type(DEV, "/quit")
    world.until(lambda: not world.session(DEV)["pid"], DEV)
    state = world.session(DEV)["state"]
    world.send(DEV, "ping heron")
    assert_stays(world, state)


@pytest.mark.parametrize("how", ["ctrl-c", "closed-tab", "down", "pause"])
@pytest.mark.slow("ctrl-c", "down", "pause")
@pytest.mark.thorough("orca-down", "orca-pause")
def test_a_turn_that_a_person_ended_with_its_harness_stays_ended(make_world, host, how):
    world = make_world(host)
    # With a second tab, the host outlives the first.
    row = in_a_turn(world, "pi", others=[IDLE])
    if how == "ctrl-c":
        world.host.type(row, "\x03")
    elif how == "closed-tab":
        world.host.close(row)
    else:
        world.obk(how, *DAILY)
    world.until(lambda: not world.session(DEV)["pid"], DEV)
    world.send(DEV, "ping heron")
    assert_stays(world, {"ctrl-c": "stopped", "pause": "paused"}.get(how, "down"))
    assert len(world.launches("pi")) == 1


@pytest.mark.slow
def test_closing_the_only_tab_is_no_killed_host(make_world, host):
    world = make_world(host)
    world.host.close(in_a_turn(world))
    assert_stays(world, "down")


@pytest.mark.slow
def test_a_tab_that_a_person_closed_stays_so_when_obk_closes_the_last_one(make_world):
    world = running(make_world(), others=[IDLE])
    at_rest(world)
    world.host.close(world.session(DEV))
    world.wait(DEV, "down")
    world.obk("down", "--bot", "dev", "--session", "idle")
    world.send(DEV, "ping heron")
    at_rest(world)
    assert (world.session(DEV)["state"], logged(world, "died")) == ("down", [])


@pytest.mark.slow
@pytest.mark.parametrize("file", ["defaults.yaml", "bots/dev/bot.yaml"])
def test_up_names_a_recover_that_is_neither_true_nor_false(fleet, file):
    fleet.add(DEV)
    fleet.append(file, "recover: no\n")
    assert f"{file}: `recover` is 'no'; write true or false" in fleet.refusal("up")


@pytest.mark.slow
def test_a_turn_that_restart_ended_is_not_continued(make_world):
    world = make_world()
    in_a_turn(world)
    world.obk("restart", *DAILY)
    at_rest(world)
    assert (len(world.launches()), len(world.model.requests), letters(world, DEV)) == (2, 2, [])


@pytest.mark.slow
def test_down_ends_the_waiting_for_a_retry(make_world):
    world = running(make_world())
    world.model.fail_with("overload")
    world.type(DEV, QUESTION)
    setback(world, DEV, cause="overload")
    world.obk("down", *DAILY)
    world.hurry()
    at_rest(world)
    assert (world.session(DEV)["state"], len(world.launches())) == ("down", 1)


@pytest.mark.slow
def test_what_a_person_has_begun_in_the_tab_of_a_dead_harness_is_left_running(make_world):
    world = make_world("orca")
    row = in_a_turn(world)
    world.host.fake.set(running=False)
    world.kill(row)
    began = world.folder / "began"
    world.host.fake.press(row["pane"], f"echo $$ > {began}; cat > {world.folder}/typed\r")
    world.until(began.exists)
    world.host.fake.set(running=True)
    world.until(lambda: world.hurry() or letters(world, "@owner") or len(world.launches()) > 1, DEV)
    assert row["pane"] in [each["handle"] for each in world.host.terminals()]
    assert (world.folder / "typed").read_text() == ""


@pytest.mark.slow
def test_with_recovery_off_a_killed_harness_stays_stopped_and_up_only_resumes_it(make_world):
    world = make_world()
    row = in_a_turn(world)
    world.append("bots/dev/bot.yaml", "recover: false\n")
    world.kill(row)
    at_rest(world)
    assert (world.session(DEV)["state"], len(world.launches())) == ("stopped", 1)
    world.up()
    at_rest(world)
    assert (len(world.model.requests), letters(world, DEV)) == (2, [])


@pytest.mark.parametrize("harness", ["claude", "pi"])
@pytest.mark.thorough("orca-pi")
def test_a_harness_takes_typing_again_after_ctrl_z(make_world, host, harness):
    world = running(make_world(host), harness)
    before = world.session(DEV)
    world.host.type(before, "\x1a")
    world.say(DEV, QUESTION)
    assert world.session(DEV)["pid"] == before["pid"]
