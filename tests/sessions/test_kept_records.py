"""The copy that obk keeps of a conversation's record."""

import os
import tempfile
from pathlib import Path

import pytest

import obk


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="no second file system to put a record on")
def test_a_record_on_another_file_system_is_kept_as_a_copy_that_only_grows(tmp_path):
    fleet, pi = obk.Fleet(tmp_path), obk.HARNESSES["pi"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        record, kept = Path(other, "1_id.jsonl"), tmp_path / ".obk/kept/dev/id/1_id.jsonl"
        head = '{"type": "session", "cwd": "/a"}\n'
        for written, expected in [("1\n", "1\n"), ("1\n2\n", "1\n2\n"), ("1\n", "1\n2\n"), ("other\n", "other\n")]:
            record.write_text(head + written)
            obk.keep_record(fleet, "dev", pi, "id", record)
            assert kept.read_text() == head + expected
    assert [path.read_text() for path in kept.parent.glob("*.before-*")] == [head + "1\n2\n"]
