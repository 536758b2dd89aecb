"""Where a session's `obk` is not found, `health` says why."""

import pytest

from rigs.onlooker import at_rest, findings
from rigs.scenes import DEV, running


def test_a_colon_in_the_folder_s_path_is_named(make_world):
    world = make_world(bots="my:bots")
    world.seed()
    [finding] = findings(world, "obk-unreachable")
    assert ":" in finding["says"] and "PATH" in finding["says"]


@pytest.mark.slow
def test_a_fleet_that_was_moved_while_it_ran_is_named_and_a_restart_mends_it(make_world):
    world = running(make_world())
    at_rest(world)
    assert findings(world, "obk-unreachable") == []
    world.bots = world.bots.rename(world.folder / "moved")
    [finding] = findings(world, "obk-unreachable")
    assert "moved" in finding["says"] and "restart" in f"{finding['says']} {finding['fix']}"
    world.obk("restart", "--bot", "dev")
    assert findings(world, "obk-unreachable") == []
    world.say(DEV, "go @@run obk message send --to @owner --text found@@")
    assert world.check("@owner") == ["found"]
