"""What differs on macOS, as far as Linux can show it. `tests/run --ps` runs the other tests on that code too."""

import os
import subprocess

import pytest

import obk
from rigs.kits import copy_kit, use_kit
from rigs.scenes import DEV, talked


@pytest.fixture
def mac(make_world):
    """A world whose obk reads no /proc. Each call of `ps` leaves a line in the file `looks`."""
    world = make_world()
    shim = world.folder / "ps"
    shim.write_text(f'#!/bin/sh\necho "$PPID $1" >> {world.folder}/looks\nexec /bin/ps "$@"\n')
    shim.chmod(0o755)
    module = copy_kit(world.folder / "kit") / "obk.py"
    source = module.read_text().replace('HAS_PROC = sys.platform == "linux"', "HAS_PROC = False")
    module.write_text(source.replace('"/bin/ps"', repr(str(shim))))
    use_kit(world, module.parent)
    world.seed()
    yield world
    world.obk("down")


def whole_looks(world, *args):
    command = world.start(*args)
    command.communicate()
    return (world.folder / "looks").read_text().splitlines().count(f"{command.pid} -A")


@pytest.mark.slow
def test_a_command_lists_all_processes_once(mac):
    for label in (DEV, "dev/second", "web/daily"):
        mac.add(label)
    mac.up()
    assert whole_looks(mac, "message", "send", "--to", DEV, "--text", "Hello.") == 1
    assert whole_looks(mac, "wait", "--bot", "web", "--timeout", "3") == 1
    assert whole_looks(mac, "status") == 1


@pytest.mark.slow
def test_a_session_is_retired_from_inside_its_work_dir(mac):
    mac.add(DEV, "claude", "--work-dir", "work/api")
    mac.up()
    answer = mac.obk("retire", "--bot", "dev", "--session", "daily", cwd=mac.bots / "bots/dev/work/api")
    assert [each["name"] for each in answer["closed"]] == ["daily"]


@pytest.mark.slow
def test_a_conversation_that_is_open_in_a_harness_under_a_path_with_a_space_is_not_opened_again(mac):
    conversation = talked(mac)
    mac.obk("down")
    program = mac.folder / "Ann Lee's own tools/claude"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho; read -r _\n")
    program.chmod(0o755)
    with subprocess.Popen([program, "--resume", conversation], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert f"is open in process {other.pid}" in mac.refusal("up")


def test_a_folder_has_the_systems_spelling_however_it_is_typed(fleet, monkeypatch):
    """On macOS a path in another case leads to the folder, and only the working directory has the true spelling."""
    typed = fleet.folder / "MY BOTS"
    if not typed.exists():
        typed.symlink_to(fleet.bots)
        monkeypatch.setattr(os.path, "realpath", os.path.abspath)
    assert obk.Fleet.named(str(typed)).root == fleet.bots
    assert obk.Fleet.named(str(typed / "not/yet")).root == fleet.bots / "not/yet"
    assert obk.from_launcher(str(typed / ".obk/bin/obk"), ["repo", "list", "--bots", str(fleet.bots)]) == 0
