"""A session's turn meets an API error: what passes is retried, and what does not is reported once."""

import time

import pytest

import obk
from rigs.onlooker import RECOVERY, at_rest, findings, letters, logged, recovered, setback, subjects, works
from rigs.scenes import DEV, running
from rigs.world import HARNESSES

ASKER = "web/daily"
STUCK = f"{DEV} is stuck"


def working(world, harness="claude", others=()):
    running(world, harness, others=others)
    world.model.script = works
    return world


def only_dev(request):
    return f"You are the session {DEV}" in request.text


def after_reading(text):
    return lambda request: f"> {text}" in request.news


def wait_after_failure(world, count):
    """Seconds from the failure of that many requests to the next try, once that is planned."""

    def planned():
        if len(world.model.failed) < count:
            return None
        row = world.session(DEV)
        next_try = row["state"] == "idle" and row["setback"] and row["setback"]["next_try"]
        failed_at = world.model.failed[count - 1].at + time.time() - time.monotonic()
        return next_try and obk.epoch_seconds(next_try) > time.time() + 5 and obk.epoch_seconds(next_try) - failed_at

    return world.until(planned, DEV)


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("kind", ["overload", "rate-limit", "network"])
@pytest.mark.slow("rate-limit", "network")
def test_a_letter_that_meets_a_passing_error_is_answered_once_the_service_is_back(make_world, harness, kind):
    world = working(make_world(), harness)
    world.model.fail_with(kind)
    world.send(DEV, "ping heron")
    waiting = setback(world, DEV, cause="overload", gave_up=False)
    assert waiting["says"] and waiting["next_try"]
    world.model.recover()
    world.hurry()
    recovered(world, DEV)
    at_rest(world)
    assert world.check("@owner") == ["pong heron"]
    assert (len(world.model.failed), len(logged(world, "retried")), world.hook_errors()) == (1, 1, "")


@pytest.mark.slow
def test_a_retry_comes_by_itself(make_world, host):
    world = working(make_world(host))
    world.model.fail_with("overload", times=1)
    world.send(DEV, "ping heron")
    assert world.until(lambda: world.check("@owner"), DEV, timeout=120) == ["pong heron"]
    failed, retried = world.model.requests[1:3]
    assert retried.at - failed.at > 15


@pytest.mark.slow
def test_status_and_health_show_a_failed_turn_until_it_has_gone_on(make_world):
    world = working(make_world())
    world.model.fail_with("overload")
    world.send(DEV, "ping heron")
    next_try = setback(world, DEV, cause="overload")["next_try"]
    [line] = [line for line in world.run("status").stdout.splitlines() if line.startswith(DEV)]
    assert "overload" in line.lower()
    assert obk.local_time(next_try)[-5:] in line
    [finding] = findings(world, "turn-failed")
    assert (finding["bot"], finding["session"]) == ("dev", "daily")
    world.model.recover()
    world.hurry()
    recovered(world, DEV)
    assert findings(world, "turn-failed") == []


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_turn_that_failed_after_reading_its_letter_is_told_which_letter_that_was(make_world, harness):
    world = working(make_world(), harness)
    world.model.fail_with("overload", times=1, when=after_reading("Count the herons."))
    sent = world.send(DEV, "Count the herons.")
    setback(world, DEV, cause="overload")
    assert world.letter(sent)["state"] == "read"
    world.hurry()
    world.model.wait_for(f"obk message show {sent['id']}")
    recovered(world, DEV)
    [letter] = letters(world, DEV, RECOVERY)
    assert (letter["subject"], "failed" in letter["body"]) == ("Go on with your turn", True)


@pytest.mark.slow
@pytest.mark.parametrize("harness", HARNESSES)
def test_a_turn_that_a_person_typed_is_continued(make_world, harness):
    world = working(make_world(), harness)
    world.model.fail_with("overload", times=1)
    world.type(DEV, "Count the herons.")
    setback(world, DEV, cause="overload")
    world.hurry()
    assert "Count the herons." in world.model.wait_for("Go on with your turn").text
    recovered(world, DEV)
    assert letters(world, "@owner") == []


@pytest.mark.slow
@pytest.mark.parametrize("failures", [1, 2])
def test_a_person_who_goes_on_first_is_not_followed_by_a_retry(make_world, failures):
    world = working(make_world())
    world.model.fail_with("overload", times=failures)
    world.type(DEV, "Count the herons.")
    wait_after_failure(world, 1)
    if failures > 1:
        world.hurry()
        wait_after_failure(world, 2)
    world.say(DEV, "Count the otters instead.")
    recovered(world, DEV)
    at_rest(world)
    assert (len(logged(world, "retried")), "Go on" in world.model.requests[-1].text) == (failures - 1, False)


@pytest.mark.slow
def test_an_error_after_a_retry_that_worked_for_long_is_new_trouble(make_world):
    world = working(make_world(), "pi")
    world.model.fail_with("overload", times=1)
    world.type(DEV, "Count the herons.")
    wait_after_failure(world, 1)
    world.type(DEV, "Go on. @@stall@@ @@run true@@")
    world.model.wait_for("Go on.")
    world.pass_time(awake=2 * 3600)
    world.model.fail_with("overload", times=2)
    world.model.release()
    wait_after_failure(world, 2)
    world.hurry()
    wait_after_failure(world, 3)
    assert letters(world, "@owner") == []


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("fetch failed", "overload"),
        ("terminated", "overload"),
        ("read ECONNRESET", "overload"),
        ('429: {"code":"insufficient_quota"}', "error"),
        ('400: {"message":"line 503 is not valid"}', "error"),
    ],
)
def test_an_error_that_has_only_its_text_is_told_by_that(message, cause):
    run = obk.Run("dev", "daily", "pi", "token", 0)
    assert obk.HARNESSES["pi"].failure(run, obk.TurnEnd("failed", message, 0)).cause == cause


@pytest.mark.slow
def test_a_person_who_goes_on_first_does_not_make_the_session_forget_its_letter(make_world):
    world = working(make_world())
    world.model.fail_with("overload", times=1, when=after_reading("Count the herons."))
    sent = world.send(DEV, "Count the herons.")
    setback(world, DEV, cause="overload")
    world.say(DEV, "Count the otters too.")
    assert world.model.wait_for(f"obk message show {sent['id']}")


@pytest.mark.slow
def test_the_wait_doubles_from_half_a_minute_to_half_an_hour_and_begins_anew_after_a_success(make_world):
    world = working(make_world(), "pi")
    world.model.fail_with("overload")
    world.send(DEV, "ping heron")
    expected = [30, 60, 120, 240, 480, 960, 1800, 1800]
    waits = []
    for count in range(1, len(expected) + 1):
        if waits:
            world.hurry()
        waits.append(wait_after_failure(world, count))
    ratios = [wait / usual for wait, usual in zip(waits, expected, strict=True)]
    assert all(0.7 < ratio < 1.5 for ratio in ratios), waits
    assert max(ratios[2:]) - min(ratios[2:]) > 0.005, "there is no jitter"
    world.model.recover()
    world.hurry()
    recovered(world, DEV)
    assert len(letters(world, DEV, RECOVERY)) <= 1
    assert world.check("@owner") == ["pong heron"]

    world.model.fail_with("overload")
    world.send(DEV, "ping otter")
    assert wait_after_failure(world, len(expected) + 1) < 60


@pytest.mark.slow
def test_after_an_hour_of_overload_the_asker_and_the_owner_are_told_once_and_retries_go_on(make_world):
    world = working(make_world(), "pi", others=[ASKER])
    world.model.fail_with("overload", when=only_dev)
    world.send(DEV, "ping heron", by=ASKER)
    wait_after_failure(world, 1)
    world.pass_time(awake=3000)
    world.hurry()
    wait_after_failure(world, 2)
    assert letters(world, "@owner") == []
    world.pass_time(awake=700)
    for count in (3, 4):
        world.hurry()
        wait_after_failure(world, count)
    assert [subjects(world, each, RECOVERY) for each in ("@owner", ASKER)] == [[STUCK], [STUCK]]
    world.model.recover()
    world.hurry()
    world.model.wait_for("> pong heron")


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.slow
def test_a_usage_limit_is_waited_out_and_its_end_is_shown(make_world, harness):
    world = working(make_world(), harness)
    limit = world.model.fail_with("usage-limit", resets_in=5 * 3600)
    world.send(DEV, "ping heron")
    waiting = setback(world, DEV, cause="usage-limit", gave_up=False)
    assert 0 < obk.epoch_seconds(waiting["next_try"]) - limit.resets_at < 120
    assert obk.local_time(waiting["next_try"])[-5:] in world.run("status").stdout
    world.send(DEV, "ping otter")
    world.model.recover()
    world.hurry()
    recovered(world, DEV)
    assert (world.check("@owner"), len(world.model.failed)) == (["pong heron", "pong otter"], 1)


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.slow
def test_a_context_that_is_too_long_is_compacted_and_the_turn_goes_on(make_world, harness):
    world = working(make_world(), harness)
    world.say(DEV, "Remember this very long story.")
    world.model.fail_with("context", when=lambda request: "very long story" in request.text)
    world.send(DEV, "ping heron")
    assert world.until(lambda: world.hurry() or world.check("@owner"), DEV) == ["pong heron"]
    recovered(world, DEV)
    assert len(world.model.failed) == 1


@pytest.mark.slow
def test_a_context_that_a_compaction_does_not_shorten_is_given_up(make_world):
    world = working(make_world())
    world.model.fail_with("context")
    world.send(DEV, "ping heron")
    world.until(lambda: world.hurry() or letters(world, "@owner"), DEV)
    setback(world, DEV, cause="context", gave_up=True)
    at_rest(world)
    assert (subjects(world, "@owner"), len(world.model.failed)) == ([STUCK], 2)
    assert world.kept(DEV).read_text().count("compact_boundary") == 1


@pytest.mark.parametrize("harness", HARNESSES)
def test_an_expired_sign_in_just_after_reading_is_reported_once_and_taken_up_at_up(make_world, harness):
    world = working(make_world(), harness)
    world.model.fail_with("sign-in", when=lambda request: "> Count the herons." in request.text)
    sent = world.send(DEV, "Count the herons.", by="@visitor")
    assert setback(world, DEV, cause="sign-in", gave_up=True)["next_try"] is None
    world.send(DEV, "ping otter")
    at_rest(world)
    assert [subjects(world, each) for each in ("@owner", "@visitor")] == [[STUCK], [STUCK]]
    assert (len(world.model.failed), len(logged(world, "gave-up"))) == (1, 1)
    [finding] = findings(world, "turn-failed")
    assert "sign" in finding["says"] and "obk up" in f"{finding['says']} {finding['fix']}"

    world.model.recover()
    world.pass_time(awake=8 * 3600)
    world.up()
    world.model.wait_for(f"obk message show {sent['id']}")
    recovered(world, DEV)
    assert world.check("@owner") == ["pong otter"]  # the letter that it was stuck no longer holds


@pytest.mark.slow
@pytest.mark.parametrize("way", ["up", "restart", "prompt"])
@pytest.mark.parametrize(("kind", "cause"), [("sign-in", "sign-in"), ("bad-model", "error"), ("refusal", "error")])
@pytest.mark.thorough("refusal")
def test_an_error_that_will_not_pass_is_not_retried_until_a_person_acts(make_world, kind, cause, way):
    world = working(make_world())
    world.model.fail_with(kind)
    world.send(DEV, "ping heron")
    setback(world, DEV, cause=cause, gave_up=True)
    world.hurry()
    at_rest(world)
    assert (subjects(world, "@owner"), len(world.model.failed)) == ([STUCK], 1)
    world.model.recover()
    if way == "prompt":
        world.type(DEV, "I have mended it.")
    else:
        world.obk(way, "--bot", "dev")
    recovered(world, DEV)
    assert world.check("@owner") == ["pong heron"]  # its cause has gone, and with it the letter about it


@pytest.mark.slow
def test_one_up_takes_up_a_failure_that_no_clock_has_seen(make_world):
    world = working(make_world(), "codex")
    at_rest(world)
    world.stop_clock()
    world.model.fail_with("bad-model", times=1)
    world.type(DEV, "Count the herons.")
    world.until(lambda: world.session(DEV)["last_turn"] == "failed", DEV)
    world.up()
    recovered(world, DEV)
    assert letters(world, "@owner") == []


@pytest.mark.slow
@pytest.mark.parametrize("file", ["defaults.yaml", "bots/dev/bot.yaml"])
def test_with_recovery_off_a_failed_turn_is_only_reported_by_health(make_world, file):
    world = working(make_world())
    world.append(file, "recover: false\n")
    world.model.fail_with("overload", times=1)
    world.send(DEV, "ping heron")
    world.until(lambda: world.session(DEV)["last_turn"] == "failed", DEV)
    world.hurry()
    at_rest(world)
    assert (len(world.model.requests), letters(world, DEV, RECOVERY), letters(world, "@owner")) == (2, [], [])
    assert len(findings(world, "turn-failed")) == 1
    world.up()
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]
