"""A job's keeper is killed, and nothing that the job started is left running."""

import os
import signal
from contextlib import suppress

import pytest

import obk
from rigs.inside import state_of
from rigs.onlooker import at_rest, is_alive, subjects

# The command ends at its first word to the dead keeper, and leaves a child that never speaks.
SCRIPT = "sleep 600 & echo $!; while sleep 0.05; do [ ! -e speak ] || echo; done"


@pytest.mark.parametrize("command", ["lives", "ends"])
@pytest.mark.parametrize("who_comes", ["job-stop", "up", "nobody"])
@pytest.mark.slow("up", "nobody", "lives")
def test_the_children_of_a_killed_keeper_are_stopped(fleet, who_comes, command):
    fleet.up()
    fleet.obk("job", "run", "--", "sh", "-c", SCRIPT)
    child = int(fleet.until(lambda: fleet.obk("job", "log", "1")["output"]))
    with state_of(fleet.bots) as state:
        [job] = obk.jobs(state, "1")
    try:
        if who_comes != "nobody":
            fleet.obk("down")  # which stops the clock
        os.kill(job.pid, signal.SIGKILL)
        fleet.until(lambda: not is_alive(job.pid))
        if command == "ends":
            (fleet.folder / "speak").touch()
            fleet.until(lambda: not is_alive(job.child))
        if who_comes == "job-stop":
            fleet.obk("job", "stop", "1")
        elif who_comes == "up":
            fleet.up()
        at_rest(fleet)
        assert (is_alive(job.child), is_alive(child)) == (False, False)
        assert who_comes == "job-stop" or ["was lost" in subject for subject in subjects(fleet, "@owner")] == [True]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(job.child, signal.SIGKILL)
