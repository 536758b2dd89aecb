"""A session takes over a conversation that was held elsewhere."""

import pytest

from rigs.world import HARNESSES

DEV = "dev/daily"
DAILY = ("--bot", "dev", "--session", "daily")


@pytest.mark.parametrize("harness", HARNESSES)
def test_an_outside_conversation_is_adopted_and_given_the_start_prompt(make_world, real, harness):
    world = make_world(real=real)
    world.seed()
    world.add("other/daily", harness, "--prompt", "The word is quince.")
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.up("--bot", "other")
    world.heard("other/daily", "quince")
    outside = world.entry("other/daily")["session"]
    assert "the conversation of other/daily" in world.refusal("session", "adopt", *DAILY, "--conversation", outside)
    world.obk("retire", "--bot", "other", "--session", "daily")
    world.obk("session", "adopt", *DAILY, "--conversation", outside)
    assert world.up("--bot", "dev")[DEV]["resumed"]
    request = world.say(DEV, "hello")
    assert ("quince" in request.text, request.text.count("Tend it.")) == (True, 1)
    assert world.session(DEV)["conversation"] == outside


def test_an_unclaimed_conversation_is_adopted_by_a_running_session(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    deaf = fleet.misbehave("codex", "no-hooks")
    fleet.up()
    fleet.until(lambda: fleet.records(""))
    fleet.obk("down")
    deaf.unlink()
    [lost] = fleet.up()[DEV]["unclaimed"]
    fleet.until(lambda: fleet.kept(DEV))
    second = fleet.entry(DEV)["session"]
    assert "obk restart" in fleet.run("session", "adopt", *DAILY, "--conversation", lost).stdout
    # Its turns go on in the old conversation until then, and must not undo the choice.
    fleet.say(DEV, "hello")
    fleet.obk("restart", "--stale")
    assert fleet.session(DEV)["conversation"] == lost
    assert (fleet.history(DEV), "unclaimed" in fleet.entry(DEV)) == ([(second, "replaced")], False)


def test_a_conversation_that_a_closed_session_gave_up_is_free_to_adopt(fleet):
    fleet.add(DEV)
    fleet.up()
    fleet.say(DEV, "remember the heron")
    fleet.clear(DEV)
    fleet.say(DEV, "remember the otter")
    [(first, _)], second = fleet.history(DEV), fleet.entry(DEV)["session"]
    fleet.add("dev/night")
    adopt = ("session", "adopt", "--bot", "dev", "--session", "night", "--conversation", second)
    fleet.obk("session", "adopt", *DAILY, "--conversation", first)
    assert "is the conversation of dev/daily" in fleet.refusal(*adopt)
    fleet.obk("down")
    fleet.obk(*adopt)
    fleet.up()
    assert [fleet.session(label)["conversation"] for label in (DEV, "dev/night")] == [first, second]


def test_a_conversation_of_another_harness_is_not_adopted(fleet):
    fleet.add(DEV, "claude")
    fleet.add("dev/other", "codex", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard("dev/other", "Tend it.")
    theirs = fleet.entry("dev/other")["session"]
    assert "it is one of Codex's" in fleet.refusal("session", "adopt", *DAILY, "--conversation", theirs)


def test_a_conversation_that_another_fleet_is_using_is_not_adopted(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard(DEV, "Tend it.")
    fleet.obk("down")
    first, theirs = fleet.bots, fleet.entry(DEV)["session"]
    fleet.bots = fleet.folder / "second"
    fleet.seed()
    fleet.add(DEV, "codex")
    assert f"of {first}/bots/dev/daily" in fleet.refusal("session", "adopt", *DAILY, "--conversation", theirs)
