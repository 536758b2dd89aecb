"""`restart --stale` leaves a session alone while it has work in the background."""

import json

import pytest

from rigs.scenes import DEV, running


@pytest.mark.parametrize("status", ["busy", "shell"], ids=["subagent", "command"])
@pytest.mark.slow("command")
def test_restart_stale_waits_for_background_work(make_world, status):
    world = running(make_world())
    before = world.session(DEV)
    entry = world.harness_folder("claude") / "sessions" / f"{before['pid']}.json"
    idle = entry.read_text()
    # While a subagent runs, Claude Code says that it has been busy since the turn that started it.
    began = json.loads(idle)["statusUpdatedAt"] - 60_000
    world.obk("wait", "--bot", "dev", "--session", "daily", "--timeout", "0.1", status=124)
    entry.write_text(json.dumps(json.loads(idle) | {"status": status, "statusUpdatedAt": began}))
    world.obk("session", "change", "--bot", "dev", "--session", "daily", "--model", "opus")
    assert world.session(DEV)["state"] == "idle"
    assert "background" in world.refusal("restart", "--stale", "--timeout", "0")
    restart = world.start("restart", "--stale")
    assert world.session(DEV)["pid"] == before["pid"]
    entry.write_text(idle)
    restart.communicate(timeout=120)
    assert (restart.returncode, world.session(DEV)["pid"] != before["pid"]) == (0, True)
