"""A session is followed even when one of its hooks never ran."""

import pytest

from rigs.scenes import DEV, DUTY, running
from rigs.world import HARNESSES


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("claude", "pi")
def test_a_clear_whose_hook_was_lost_is_followed_from_the_next_turn(make_world, harness):
    world = running(make_world(), harness)
    first, lost = world.entry(DEV)["session"], world.misbehave(harness, "no-hooks")
    world.type(DEV, "/new")
    world.type(DEV, "remember the heron")
    world.model.wait_for("remember the heron")
    lost.unlink()
    world.say(DEV, "and the otter")
    assert [conversation for conversation, _ in world.history(DEV)] == [first]
    world.obk("restart", "--stale")
    asked = world.say(DEV, "what do you recall")
    assert [asked.text.count(text) for text in ("remember the heron", "and the otter", DUTY)] == [1, 1, 1]
