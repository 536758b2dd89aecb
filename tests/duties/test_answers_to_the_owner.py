"""`duty add --to-owner`: each run's answer becomes a letter in the owner's inbox."""

import pytest

from rigs.onlooker import ROUNDS, TASK, add_duty, at_rest, letters, recovered, setback, works
from rigs.scenes import DEV, running
from rigs.scripts import NOTICE
from rigs.world import HARNESSES


def answers(world):
    return [(each["from"], each["subject"], each["body"]) for each in letters(world, "@owner")]


def run(world):
    """Run the duty, and return the answer of the turn that read its letter."""
    before = len(world.model.requests)
    world.obk("duty", "run", *ROUNDS)
    return world.heard(DEV, f"> {TASK}", before + 1).reply


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_answer_to_each_of_a_dutys_letters_reaches_the_inbox_once_and_no_other_answer_does(make_world, harness):
    world = running(make_world(), harness)
    world.model.script = works
    assert add_duty(world, "--to-owner", "--off")["duty"]["to_owner"] is True
    assert "    to_owner: true\n" in world.read("bots/dev/bot.yaml")
    assert f"a letter to {DEV}, whose answer goes to @owner" in world.run("duty", "list").stdout
    first = run(world)
    [item] = world.until(lambda: world.obk("inbox")["items"], DEV)
    assert (item["kind"], item["bot"], item["session"], item["text"]) == ("letter", "dev", "daily", first)
    assert "do not mail it yourself" in letters(world, DEV)[0]["body"]
    world.say(DEV, "Something else.")
    second = run(world)
    at_rest(world)
    assert answers(world) == [(DEV, "Duty rounds finished", each) for each in (first, second)]

    world.replace("bots/dev/bot.yaml", "    to_owner: true\n", "")
    run(world)
    at_rest(world)
    assert (len(answers(world)), letters(world, DEV)[-1]["body"].strip()) == (2, TASK)


@pytest.mark.slow
def test_a_turn_that_was_running_or_has_failed_is_not_taken_for_the_answer(make_world):
    world = running(make_world())
    add_duty(world, "--to-owner", "--off")
    world.type(DEV, "An earlier task. @@stall@@")
    world.model.wait_for("An earlier task.")
    world.obk("duty", "run", *ROUNDS)
    world.model.script = works
    world.model.fail_with("overload", times=1, when=lambda request: f"> {TASK}" in request.news)
    world.model.release()
    setback(world, DEV, cause="overload")
    assert answers(world) == []
    world.hurry()
    recovered(world, DEV)
    at_rest(world)
    assert answers(world) == [(DEV, "Duty rounds finished", world.model.requests[-1].reply)]


@pytest.mark.slow
def test_an_answer_is_not_lost_when_the_next_run_comes_during_its_turn(make_world):
    def reads_and_lingers(request):
        return f"obk message check && while [ -e {hold} ]; do sleep 0.1; done" if NOTICE in request.news else None

    world = running(make_world())
    (hold := world.home / "hold").touch()
    world.model.script = reads_and_lingers
    add_duty(world, "--to-owner", "--off")
    world.obk("duty", "run", *ROUNDS)
    world.until(lambda: not world.session(DEV)["unread"], DEV)
    world.obk("duty", "run", *ROUNDS)
    hold.unlink()
    world.until(lambda: len(answers(world)) == 2, DEV)
    replies = [each.reply for each in world.model.requests if f"> {TASK}" in each.news]
    assert answers(world) == [(DEV, "Duty rounds finished", each) for each in replies]


def test_a_duty_whose_file_no_longer_sends_its_answers_waits_for_the_owner(fleet):
    fleet.add(DEV)
    add_duty(fleet, "--to-owner")
    fleet.replace("bots/dev/bot.yaml", "    to_owner: true\n", "")
    [item] = fleet.obk("inbox")["items"]
    assert (item["kind"], item["says"].startswith("The duty rounds of dev was edited")) == ("permission", True)


def test_a_temporary_runs_report_goes_to_the_owner_in_place_of_the_session_also_when_it_fails(fleet):
    def reported():
        fleet.until(lambda: not any(row["maker"] for row in fleet.sessions().values()))
        return answers(fleet)[-1]

    fleet.add(DEV)
    add_duty(fleet, "--temporary", "--to-owner", "--off")
    assert "which reports to @owner" in fleet.run("duty", "list").stdout
    fleet.obk("duty", "run", *ROUNDS)
    asked = fleet.model.wait_for(TASK)
    sender, *letter = reported()
    assert (sender.startswith("dev/rounds-"), letter) == (True, ["Duty rounds finished", asked.reply])
    assert "obk mails it to @owner" in asked.text
    [item] = fleet.obk("inbox")["items"]
    assert (item["kind"], item["text"], item["answers"]) == ("letter", asked.reply, ["read"])

    fleet.append("bots/dev/bot.yaml", "recover: false\n")
    fleet.misbehave("claude", "crash")
    fleet.obk("duty", "run", *ROUNDS, status=1)
    _, subject, text = reported()
    assert (subject, "told to crash" in text) == ("Duty rounds failed", True)
    assert (len(answers(fleet)), letters(fleet, DEV)) == (2, [])
