"""The three layers. Quick is the default; --real adds the real harnesses; --live runs the host suite on a real Orca."""

import gc
import itertools
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from rigs.model import ScriptedModel
from rigs.world import World

# Both halves have these, which are quick and lean most on what differs between Pythons.
IN_BOTH_HALVES = ("command_line", "init", "creating", "help_and_colour", "completion", "fuzzed_input", "module")
IN_BOTH_HALVES += ("rules", "schedules", "search", "usage", "yaml")


def pytest_addoption(parser):
    parser.addoption("--real", metavar="PATH", help="the PATH that has the real harnesses and Node")
    parser.addoption("--live", metavar="ORCA", help="a real Orca's command; tests/live passes this")
    parser.addoption("--thorough", action="store_true", help="every case, and kills at every step")
    parser.addoption("--half", type=int, choices=(0, 1), help="every other test, for two Pythons to share them")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "real: needs the real harnesses, or a package index")
    config.addinivalue_line("markers", "thorough(*ids): cases with one of these in their id run only with --thorough")


def pytest_collection_finish():
    # What has been imported lives to the end, and sweeping it again and again is much of a worker's time.
    gc.freeze()


def scratch_folder(real):
    """In memory if there is room, since obk syncs each file. Never /tmp, which Codex's sandbox leaves writable."""
    if real or not os.access("/dev/shm", os.W_OK):
        return "/var/tmp"
    memory = os.statvfs("/dev/shm")
    usable = memory.f_bavail * memory.f_frsize > 2**31 and not memory.f_flag & os.ST_NOEXEC
    return "/dev/shm" if usable else "/var/tmp"


def is_in_both_halves(item):
    return item.path.stem.removeprefix("test_") in IN_BOTH_HALVES and not item.get_closest_marker("real")


def pytest_collection_modifyitems(config, items):
    """Tests of another layer are left out, not skipped, so that a skip always means something is missing."""

    def wanted(item):
        if config.getoption("live"):
            return item.path.name == "test_any_host.py" and item.callspec.params["host"] == "orca"
        further = [word for mark in item.iter_markers("thorough") for word in mark.args]
        if not config.getoption("thorough") and any(f"-{word}-" in f"-{item.callspec.id}-" for word in further):
            return False
        if not config.getoption("real"):
            return not item.get_closest_marker("real")
        # What runs on the real harness need not run on its stand-in too.
        return "standin" not in item.name or item.nodeid.replace("standin", "real") not in collected

    collected = {item.nodeid for item in items}
    chosen = dict.fromkeys(filter(wanted, items))
    if (half := config.getoption("half")) is not None:
        for item in [item for item in chosen if not is_in_both_halves(item)][half::2]:
            del chosen[item]
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = chosen


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("real"):
        report.outcome, report.longrepr = "failed", f"a real test may not be skipped: {report.longrepr}"
    return report


@pytest.fixture
def make_world(request):
    """Worlds that share one scripted model."""
    with ExitStack() as cleanup:
        model = cleanup.enter_context(ScriptedModel())

        def make(host="tmux", real=False, **options):
            scratch = scratch_folder(real or request.config.getoption("live"))
            folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir=scratch)))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            host = request.config.getoption("live") or host
            world = World(folder, model, host, request.config.getoption("real") if real else None, **options)
            cleanup.callback(world.host.stop)
            cleanup.callback(world.stop_jobs)
            return world

        yield make


@pytest.fixture
def fleet(make_world):
    """A bots folder on tmux, with stand-in harnesses and nothing running."""
    world = make_world()
    world.seed()
    return world


@pytest.fixture
def steps(request):
    """The steps to kill a command at. The sample differs between the hosts."""
    if request.config.getoption("thorough"):
        return itertools.count(1)
    return itertools.count(6 if "orca" in request.node.name else 1, 10)


@pytest.fixture(params=["tmux", "orca"])
def host(request):
    return request.param


@pytest.fixture(params=[pytest.param(False, id="standin"), pytest.param(True, id="real", marks=pytest.mark.real)])
def real(request):
    return request.param
