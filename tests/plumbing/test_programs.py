"""Running a program, and looking at processes."""

import os
import subprocess

import pytest

import obk


def test_a_program_that_hangs_is_killed_with_its_children(tmp_path):
    with pytest.raises(obk.ObkError, match="no answer"):
        obk.run_program(["sh", "-c", "sleep 600 & echo $! > pid; wait"], cwd=tmp_path, limit=2)
    assert obk.wait_until(lambda: not obk.Processes().get(int((tmp_path / "pid").read_text())), 30)


def test_a_programs_output_is_capped_and_its_input_may_be_large():
    with pytest.raises(obk.ObkError, match="16 MB"):
        obk.run_program(["yes"])
    assert obk.run_program(["cat"], stdin="é" * 300_000).out == "é" * 300_000
    assert obk.run_program(["true"], stdin="x" * 300_000).status == 0


def test_ps_tells_the_same_as_proc(monkeypatch):
    """macOS has only ps."""
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as child:
        usual = obk.Processes().get(child.pid)
        monkeypatch.setattr(obk, "HAS_PROC", False)
        by_ps = obk.Processes()
        seen = by_ps.get(child.pid)
        alive = [by_ps.alive(child.pid, start_id) for start_id in (seen.start_id, "earlier")]
        child.kill()
    assert seen[:3] == usual[:3] == (child.pid, os.getpid(), child.pid)
    assert (seen.name, alive, by_ps.get(child.pid)) == ("sleep", [seen, None], None)
