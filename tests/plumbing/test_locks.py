"""A lock is held or refused, never taken for held."""

import os
import subprocess
import sys

import pytest

import obk
from rigs.world import KIT


def test_a_lock_makes_its_folders_and_one_file_that_no_other_user_can_hold(tmp_path):
    lock = tmp_path / "local/locks/a.lock"
    with obk.file_lock(lock):
        # A journal would be left behind by a holder that is killed.
        assert [(path, path.stat().st_mode & 0o777) for path in lock.parent.iterdir()] == [(lock, 0o600)]


def test_a_lock_file_that_was_written_to_is_refused(tmp_path):
    (lock := tmp_path / "a.lock").write_text("not a database " * 100)
    with pytest.raises(obk.ObkError, match="cannot lock it.*delete it") as refused, obk.file_lock(lock):
        pass
    assert refused.value.code == "file"


def test_a_lock_is_not_taken_through_a_link(tmp_path):
    (lock := tmp_path / "a.lock").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(OSError), obk.file_lock(lock):
        pass
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write to any file")
def test_a_read_only_lock_file_is_refused_since_everyone_would_get_it(tmp_path):
    (lock := tmp_path / "a.lock").touch(0o400)
    with pytest.raises(PermissionError), obk.file_lock(lock):
        pass


def test_a_lock_excludes_another_process_until_its_holder_dies(tmp_path):
    lock = tmp_path / "a.lock"
    hold = f"import obk\nwith obk.file_lock(obk.Path({str(lock)!r})): print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hold], cwd=KIT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(obk.ObkError, match="another obk"), obk.file_lock(lock, wait=0.1):
            pass
        holder.kill()
    with obk.file_lock(lock, wait=0.1):
        assert lock.read_bytes() == b""
