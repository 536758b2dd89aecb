"""The fleet that a release stored opens whole, and its work goes on."""

import json
import re
import shutil
import subprocess
from datetime import UTC, datetime

import pytest

from release.frozen import RELEASES
from release.props import mission_reaches, mission_turn
from release.stored import filled, reading, unpack

pytestmark = pytest.mark.parametrize("release", RELEASES)

# Words that obk chooses when it is asked, and the log's hashes, which cover paths; `log --verify` checks those.
NOT_STORED = re.compile(r"(\.waits|\.jobs?(\[\d+\])?\.says|\.hash)$")
# What `up` leaves as it was.
LASTING = ("message check", "message show", "job log", "duty list", "repo list", "profile show")


def losses(stored, current, path):
    """An object may have more keys; all else is exact."""
    if isinstance(stored, dict) and isinstance(current, dict):
        for key, value in stored.items():
            if key not in current:
                yield f"{path}.{key} is gone"
            elif not NOT_STORED.search(f"{path}.{key}"):
                yield from losses(value, current[key], f"{path}.{key}")
    elif isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        for index, value in enumerate(stored):
            yield from losses(value, current[index], f"{path}[{index}]")
    elif stored != current:
        yield f"{path} was {stored!r} and is {current!r}"


def assert_reads_as_stored(world, release, only=""):
    readings = json.loads(filled(world, release, "readings.json"))
    if datetime.now(UTC) < datetime.fromisoformat(readings["log --limit 1000"]["events"][-1]["at"]):
        # To obk this computer's clock was set back, and so it counts a duty's time anew.
        for duty in readings["duty list"]["duties"]:
            del duty["next"]
    lost = []
    for line, stored in readings.items():
        if not line.startswith(only):
            continue
        current = reading(world, line)
        if "events" in stored:  # a migration may log itself
            current["events"] = current["events"][: len(stored["events"])]
        lost += losses(stored, current, f"{line}: $")
    assert not lost, "\n".join(lost)
    assert world.obk("log", "--verify")["verified"]


def test_all_of_it_is_there_before_any_up(release, make_world):
    world = unpack(make_world(), release)
    assert_reads_as_stored(world, release)
    # The release's launcher is what hooks and bots run until the next `up`.
    argv = [world.bots / ".obk/bin/obk", "status", "--json"]
    status = json.loads(subprocess.check_output(argv, env=world.env, cwd=world.folder))
    conversations = {f"{row['bot']}/{row['session']}": row["conversation"] for row in status["sessions"]}
    assert json.loads(filled(world, release, "conversations.json")).items() <= conversations.items()
    assert world.check("@owner") == ["May I buy a ladder?"]
    assert world.check("@owner") == []
    # A new letter takes no number that was given out.
    numbers = [int(letter["id"]) for letter in world.obk("message", "list", "--limit=0")["messages"]]
    assert int(world.send("@owner", "New.", by="dev/daily")["id"]) > max(numbers)


def test_up_resumes_its_conversations_and_its_mission_ends(release, make_world):
    world = unpack(make_world(), release)
    # Claude Code has tidied its records away, so obk's kept ones are all there is.
    shutil.rmtree(world.harness_folder("claude") / "projects")
    tabs = world.up()
    for label, conversation in json.loads(filled(world, release, "conversations.json")).items():
        assert tabs[label]["resumed"], tabs[label]
        assert world.session(label)["conversation"] == conversation
    assert "Remember the pears of dev/daily." in world.say("dev/daily", "Go on.").text
    assert_grants_are_in_force(world)
    assert_reads_as_stored(world, release, only=LASTING)
    finish_mission(world)
    assert world.hook_errors() == ""


def assert_grants_are_in_force(world):
    launches = world.launches("claude") + world.launches("codex")
    flags = {launch["env"]["OBK_SESSION"]: " ".join(launch["argv"]) for launch in launches}
    assert "--verbose" in flags["dev/daily"]
    assert "network_access=true" in flags["dev/deploy"]
    assert "Bash(make test:*)" in json.loads(world.read("bots/dev/.claude/settings.local.json"))["permissions"]["allow"]
    assert world.obk("permission", "list")["asked"] == []


def finish_mission(world):
    """The worker's edit from before the upgrade is what gets delivered."""
    worker = mission_reaches(world, 1, "working")["worker"]
    world.obk("mission", "submit", env=world.acting_as(worker))
    reviewer = mission_turn(world, 1, "reviewer")
    world.obk("mission", "review", "1", "--approve", env=world.acting_as(reviewer))
    mission = mission_reaches(world, 1, "done")
    assert (mission["round"], mission["gate"], mission["verdict"]) == (2, "passed", "approved")
    assert world.git("show", f"{mission['branch']}:prices.txt", cwd=world.folder / "shop") == "2\n"
