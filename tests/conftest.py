"""Which tests a run takes, and the fixtures that all share. docs/testing.md explains the options.

`--once` keeps .ci/run within 40 minutes.
"""

import gc
import itertools
import os
import shutil
import signal
import tempfile
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

import obk
from rigs.model import ScriptedModel
from rigs.world import World

# Both halves have these, which are quick and lean most on what differs between Pythons.
IN_BOTH_HALVES = ("command_line", "help_and_colour", "module", "schedules", "yaml")
# The folders whose slow tests guard users' work, data and permissions.
SLOW_IN_CI = ("promises", "release", "storage", "permissions", "sessions", "mail", "missions")


# A test must see each process as it is now. A command in this process gets a table of its own.
obk.PS_TABLE.WHOLE_SECONDS = obk.PS_TABLE.KNOWN_SECONDS = 0


def pytest_addoption(parser):
    parser.addoption("--real", metavar="PATH", help="the PATH that has the real harnesses and Node")
    parser.addoption("--live", metavar="ORCA", help="a real Orca's command; tests/live passes this")
    parser.addoption("--slow", action="store_true", help="also the sweeps and repeats that the daily loop leaves out")
    parser.addoption("--thorough", action="store_true", help="every case, and kills at every step")
    parser.addoption("--once", action="store_true", help="leave out most repeats and some slow tests, as CI does")
    parser.addoption("--half", type=int, choices=(0, 1), help="every other test, for two Pythons to share them")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "real: needs the real harnesses, or a package index")
    config.addinivalue_line("markers", "long: takes minutes, so it begins first")
    config.addinivalue_line("markers", "core: what `tests/run --oldest` and `--newest` run")
    config.addinivalue_line("markers", "daily(*ids): these cases are in the daily loop, though they repeat another")
    config.addinivalue_line("markers", "slow(*ids): the test, or its cases with one of these ids, needs --slow")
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


def is_marked(item, name):
    """A bare mark is for every case of a test. One with arguments is for the cases that have one in their id."""
    case = f"-{item.callspec.id}-" if hasattr(item, "callspec") else ""
    return any(not mark.args or any(f"-{word}-" in case for word in mark.args) for mark in item.iter_markers(name))


def is_daily(option):
    return not (option.slow or option.thorough or option.live)


def is_wanted(item, option):
    if option.live:
        return item.path.name == "test_any_host.py" and item.callspec.params["host"] == "orca"
    if is_marked(item, "real") and not option.real:
        return False
    if option.thorough:
        return True
    if is_marked(item, "thorough"):
        return False
    is_spared = option.once and not is_marked(item, "real") and item.path.parent.name not in SLOW_IN_CI
    return (option.slow and not is_spared) or not is_marked(item, "slow")


def is_vital(item):
    """CI runs these on every real harness."""
    return is_marked(item, "real") and (is_marked(item, "core") or item.path.parent.name == "permissions")


def repeats(items):
    """The cases that repeat another on a further host or harness.

    The test's name picks the case that stays, so that the daily loop has many tests on each host and harness.
    """
    groups = {}
    for item in items:
        if not hasattr(item, "callspec") or "make_world" not in item.fixturenames or is_marked(item, "daily"):
            continue
        # The folders `hosts` and `harnesses` are about just these differences.
        varied = {"hosts": ["harness"], "harnesses": ["host"]}.get(item.path.parent.name, ["host", "harness"])
        others = [(name, repr(value)) for name, value in item.callspec.params.items() if name not in varied]
        groups.setdefault((item.originalname, item.path, *others), []).append(item)
    for (name, *_), cases in groups.items():
        del cases[zlib.crc32(name.encode()) % len(cases)]
        yield from cases


def long_ones_first(items, workers):
    """Each worker begins with its own slice of the list. At the end of one, a long test would leave the cores idle."""
    long = [item for item in items if is_marked(item, "long")]
    ordered = [item for item in items if item not in long]
    for number, item in enumerate(long):
        ordered.insert(number * len(items) // max(workers, len(long)) + 1, item)
    return ordered


def pytest_collection_modifyitems(config, items):
    """Tests of another layer are left out, not skipped, so that a skip always means something is missing."""
    chosen = dict.fromkeys(item for item in items if is_wanted(item, config.option))
    if is_daily(config.option) or config.option.once:
        for item in list(repeats(item for item in chosen if is_daily(config.option) or not is_vital(item))):
            del chosen[item]
    if (half := config.getoption("half")) is not None:
        for item in [item for item in chosen if not is_in_both_halves(item)][half::2]:
            del chosen[item]
    config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
    items[:] = long_ones_first(chosen, getattr(config, "workerinput", {}).get("workercount", 1))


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
            world.spares_processes = not request.config.getoption("thorough")
            cleanup.callback(world.host.stop)
            cleanup.callback(world.stop_jobs)
            cleanup.callback(world.stop_clock)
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
