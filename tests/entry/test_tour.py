"""The tour runs with nothing installed, tells the truth, and leaves nothing behind."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from obk import Processes, wait_until
from rigs.kits import copy_kit
from rigs.world import KIT, PYTHON


def start(kit=KIT, path=os.environ["PATH"]):
    """With no site-packages, and in a process group of its own, as at a terminal."""
    argv, pipe = [PYTHON[0], "-S", kit / "tests/tools/tour.py"], subprocess.PIPE
    return subprocess.Popen(argv, env={"PATH": path}, stdout=pipe, stderr=pipe, text=True, start_new_session=True)


def assert_left_nothing(output):
    folder = re.search(r"/\S+/obk-tour-\w+", output)[0]
    assert not Path(folder).exists()
    assert wait_until(lambda: not any(folder in " ".join(each.argv) for each in Processes().all().values()), 60)


@pytest.mark.slow
def test_the_tour_says_what_is_not_real_and_shows_a_fleet_coming_back():
    tour = start()
    out, err = tour.communicate(timeout=300)
    assert (tour.returncode, err) == (0, "")
    assert "stand-ins" in out.partition("\n$ ")[0]
    assert re.search(r"(?s)\$ kill -9 .*daily +down.*\$ obk up\n.*started with its conversation", out)
    assert_left_nothing(out)


@pytest.mark.slow
def test_the_tour_fails_if_a_conversation_does_not_come_back(tmp_path):
    kit = copy_kit(tmp_path / "kit")
    shutil.copytree(KIT / "tests/rigs", kit / "tests/rigs")
    shutil.copytree(KIT / "tests/tools", kit / "tests/tools")
    standin = kit / "tests/rigs/standin.py"
    standin.write_text(standin.read_text().replace("self.open(self.resumed())", "self.open(None)"))
    tour = start(kit)
    out, err = tour.communicate(timeout=300)
    assert tour.returncode == 1 and "tour: failed: it is not so that" in err and "# 4. Come back." in out
    assert_left_nothing(out)


@pytest.mark.slow
def test_ctrl_c_in_the_middle_of_a_command_leaves_nothing():
    with start() as tour:
        out = "".join(iter(lambda: tour.stdout.readline() or "$ obk up\n", "$ obk up\n"))
        os.killpg(tour.pid, signal.SIGINT)
        assert (tour.stderr.read(), tour.wait()) == ("tour: stopped, and cleaned up\n", 130)
    assert_left_nothing(out)


def test_the_tour_names_what_is_missing(tmp_path):
    tour = start(path=str(tmp_path))
    assert "needs git and tmux" in tour.communicate()[1] and tour.returncode == 1
