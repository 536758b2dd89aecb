"""The disk is full for a moment, and obk's reports are still true afterwards.

A small disk needs a mount namespace, so each test runs itself again inside one.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import obk
from rigs import disk
from rigs.inside import state_of
from rigs.onlooker import ROUNDS, add_duty, at_rest, findings, is_alive, letters, subjects, temporary_label
from rigs.scenes import DEV

pytestmark = pytest.mark.slow
DISK_VARIABLE = "OBK_TEST_SMALL_DISK"


def on_a_small_disk(test):
    """The test gets a world whose bots folder is on that disk, and a way to fill it."""

    def run(request, tmp_path):
        if DISK_VARIABLE in os.environ:
            folder = Path(os.environ[DISK_VARIABLE])
            world = request.getfixturevalue("make_world")(bots=folder / "my bots")
            world.seed()
            world.add(DEV)
            return test(world, functools.partial(disk.full, folder, 0))
        if not (inside := disk.small_disk(tmp_path)):
            pytest.skip("this system allows no mount namespace")
        again = [sys.executable, "-m", "pytest", "-q", "--slow", "-p", "no:cacheprovider", request.node.nodeid]
        env = os.environ | {DISK_VARIABLE: str(tmp_path)}
        ran = subprocess.run([*inside, *again], cwd=request.config.rootpath, env=env, capture_output=True, text=True)
        assert not ran.returncode, ran.stdout + ran.stderr

    return run


def start_job(world, script):
    """In the script, `after NAME` waits for a file of that name in the world's folder, which is on another disk."""
    script = f'cd "{world.folder}"; after() {{ until [ -e "$1" ]; do sleep 0.05; done; }}; {script}'
    world.obk("job", "run", "--", "sh", "-c", script)
    with state_of(world.bots) as state:
        return obk.jobs(state, "1")[0]


@on_a_small_disk
def test_health_reports_a_full_disk(world, full):
    assert findings(world, "disk-full") == []
    with full():
        assert len(findings(world, "disk-full")) == 1
    assert findings(world, "disk-full") == []


@on_a_small_disk
def test_a_job_that_ends_on_a_full_disk_is_reported_with_its_exit_status(world, full):
    job = start_job(world, "after go")
    with full():
        (world.folder / "go").touch()
        world.until(lambda: not is_alive(job.child))
        assert findings(world, "disk-full")
    at_rest(world)
    [listed] = world.obk("job", "list")["jobs"]
    assert (listed["state"], listed["exit_status"]) == ("exited", 0)
    assert subjects(world, "@owner") == ["Job 1 exited with status 0"]


@on_a_small_disk
def test_output_that_a_full_disk_lost_is_marked_where_it_was(world, full):
    start_job(world, "echo first; after go; yes | head -c 1000000; touch printed; after room; echo last")
    world.until(lambda: world.obk("job", "log", "1")["output"])
    with full():
        (world.folder / "go").touch()
        world.until((world.folder / "printed").exists)
    (world.folder / "room").touch()
    at_rest(world)
    pages = [world.obk("job", "log", "1", "--offset", "0")]
    while pages[-1]["next"] < pages[-1]["size"]:
        pages.append(world.obk("job", "log", "1", "--offset", pages[-1]["next"]))
    output = "".join(page["output"] for page in pages)
    before, mark, after = output.partition(" bytes of output were lost here")
    kept, _, count = before.rpartition("[obk: ")
    assert (kept.startswith("first\n"), bool(mark), after.endswith("last\n")) == (True, True, True)
    # The mark may stand in the place of a few bytes, or between the two of a line.
    assert abs(2 * output.count("y\n") + int(count.replace(",", "")) - 1_000_000) < 200


@on_a_small_disk
def test_a_duty_s_run_that_ends_on_a_full_disk_is_reported_as_finished(world, full):
    add_duty(world, "--temporary", "--off", task="Think. @@stall@@")
    world.obk("duty", "run", *ROUNDS)
    asked = world.model.wait_for("Think.")
    row = world.session(temporary_label(world))
    with full():
        world.model.release()
        world.until(lambda: "? for shortcuts" in world.host.screen(row))
        assert findings(world, "disk-full")
    at_rest(world)
    [report] = letters(world, DEV)
    assert (report["subject"], report["body"]) == ("Duty rounds finished", asked.reply)
