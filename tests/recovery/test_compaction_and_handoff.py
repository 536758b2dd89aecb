"""A session that has lost its context is given its start prompt again, and is pointed to its handoff note."""

import os

import pytest

from rigs.scenes import DEV, DUTY, running
from rigs.world import HARNESSES

DAILY = ("--bot", "dev", "--session", "daily")


def compact(world):
    world.obk("session", "compact", *DAILY)


def leave_note(world, name, text, age=0):
    path = world.write(f"bots/dev/handoff/{name}", text)
    then = path.stat().st_mtime - age
    os.utime(path, (then, then))


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_start_prompt_is_given_once_after_every_compaction(make_world, harness):
    world = running(make_world(), harness)
    world.say(DEV, "Remember the heron.")
    for animal in ("otter", "vole"):
        compact(world)
        text = world.say(DEV, f"Think of the {animal}.").text
        assert (text.count(DUTY), "heron" in text) == (1, False)
    assert world.say(DEV, "And now?").text.count(DUTY) == 1
    assert (len(world.model.requests), world.history(DEV), world.hook_errors()) == (5, [], "")


@pytest.mark.slow
@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("turn_between", [False, True], ids=["at-once", "after-a-turn"])
def test_the_start_prompt_is_there_once_after_a_compaction_and_a_restart(make_world, harness, turn_between):
    world = running(make_world(), harness)
    compact(world)
    if turn_between:
        world.say(DEV, "Think of the otter.")
    world.obk("restart", *DAILY)
    assert world.say(DEV, "And now?").text.count(DUTY) == 1


@pytest.mark.slow
def test_a_temporary_session_has_its_task_after_a_compaction(fleet):
    fleet.add(DEV)
    fleet.obk("temp", "make", "--name", "helper", "--prompt", "Count the herons.", env=fleet.acting_as(DEV))
    fleet.heard("dev/helper", "Count the herons.")
    fleet.obk("session", "compact", "--bot", "dev", "--session", "helper")
    assert fleet.say("dev/helper", "And now?").text.count("Count the herons.") == 1


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("loss", ["clear", "compact"])
@pytest.mark.slow("compact")
def test_a_session_is_pointed_to_its_own_newest_handoff_note(make_world, harness, loss):
    world = running(make_world(), harness)
    leave_note(world, "daily.md", "An old note.\n", age=200)
    leave_note(world, "export.md", f"# The export\n2026-03-02, {DEV}\n\nThe secret is in the note.\n", age=100)
    leave_note(world, "night.md", "2026-03-03, dev/night\n")
    leave_note(world, "second.md", f"2026-03-03, {DEV}-2\n")
    world.obk("session", loss, *DAILY)
    text = world.say(DEV, "And now?").text
    named = [name for name in ("daily", "export", "night", "second") if f"handoff/{name}.md" in text]
    assert (named, "The secret" in text, text.count(DUTY)) == (["export"], False, 1)


@pytest.mark.slow
def test_a_note_named_for_the_session_counts_and_none_is_named_without_one_or_at_a_resume(make_world):
    world = running(make_world())
    world.clear(DEV)
    leave_note(world, "daily.md", "A note.\n")
    world.say(DEV, "Hello.")
    world.obk("restart", *DAILY)
    assert "handoff/" not in world.say(DEV, "Hello again.").text
    world.clear(DEV)
    assert "handoff/daily.md" in world.say(DEV, "And now?").text
