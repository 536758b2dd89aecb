"""What a large fleet costs, as ratios from one run. Usage: scale.py TMUXP

The stand-ins cost nothing while the clock runs. Each holds one turn, which leaves a record and fires the real hooks,
and then becomes `cat`. In a cold start, the program of every window is three lines of sh that end in `cat` too.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shlex import quote

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from rigs.model import ScriptedModel
from rigs.world import HARNESSES, World

ROUNDS, COLD_ROUNDS = 15, 9
SMALL, LARGE, COLD = 20, 200, 100
PER_BOT = 5
COMMANDS = ("status", "health", "up")
GROWTH_TARGET, COLD_TARGET = 10, 0.75

PARK = """import standin, os
standin.StandIn.compose = lambda self: (self.show(busy=False), os.execv("/bin/cat", [self.name]))
"""
BARE_PROGRAM = """#!/bin/sh
case "$*" in *--list-models*) printf 'provider model context\\nmock mock-model 1M\\n'; exit ;; --version) exit ;; esac
echo >>"$HOME/started"
exec cat
"""


def layout(count):
    """The bot, name and harness of each session."""
    return [(f"bot-{number // PER_BOT}", f"s{number % PER_BOT}", HARNESSES[number % 3]) for number in range(count)]


@contextmanager
def live_fleet(count, host="tmux"):
    """That many idle sessions, each with a conversation."""
    with ExitStack() as cleanup:
        folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        world = World(folder, cleanup.enter_context(ScriptedModel()), host)
        cleanup.callback(world.host.stop)
        for program in (world.tools / name for name in HARNESSES):
            program.write_text(program.read_text().replace("import standin\n", PARK))
        world.seed()
        for bot, name, harness in layout(count):
            world.add(f"{bot}/{name}", harness, "--prompt", "Keep the orders clone green.")
        # A bot at a time, so that no hook waits for the processor until it is given up.
        for bot in dict.fromkeys(bot for bot, _, _ in layout(count)):
            world.up("--bot", bot)
        world.until(lambda: len(world.model.requests) == count and idle(world) == count, timeout=300)
        world.until(lambda: not world.own_processes())
        yield world


def idle(world):
    return sum(row["state"] == "idle" for row in world.sessions().values())


def call(world, count, command, **env):
    """Seconds for one command through the launcher."""
    began = time.perf_counter()
    done = subprocess.run([world.bots / ".obk/bin/obk", command], env=world.env | env, text=True, capture_output=True)
    took = time.perf_counter() - began
    # Health has a finding on Orca, whose settings the fake lacks.
    assert not done.returncode or (command, world.host.kind) == ("health", "orca"), done.stdout + done.stderr
    each = {"status": "idle", "up": "already running"}.get(command)
    assert not each or done.stdout.count(each) == count, done.stdout
    return took


def medians(cases, rounds):
    """Interleaved, so that a change in the machine's load falls on every case alike."""
    results = [[measure() for measure in cases] for _ in range(rounds)]
    return [[statistics.median(times) for times in zip(*case, strict=True)] for case in zip(*results, strict=True)]


def tmux_calls(world, count, command):
    shim, log = world.folder / "counting/tmux", world.folder / "calls"
    shim.parent.mkdir(exist_ok=True)
    shim.write_text(f'#!/bin/sh\necho >>{quote(str(log))}\nexec {quote(shutil.which("tmux"))} "$@"\n')
    shim.chmod(0o755)
    log.write_text("")
    call(world, count, command, PATH=f"{shim.parent}:{world.env['PATH']}")
    return len(log.read_text())


def growth_on_tmux():
    """Like each part below, prints its figures and returns whether its targets were met."""
    met = True
    with live_fleet(SMALL) as small, live_fleet(LARGE) as large:
        fleets = (small, SMALL), (large, LARGE)
        cases = [lambda command=command: [call(*fleet, command) for fleet in fleets] for command in COMMANDS]
        print(f"\ntmux, {SMALL} and {LARGE} sessions (targets: {GROWTH_TARGET} times, and no more calls)")
        for command, (few, many) in zip(COMMANDS, medians(cases, ROUNDS), strict=True):
            before, after = (tmux_calls(*fleet, command) for fleet in fleets)
            met &= many / few <= GROWTH_TARGET and 0 < after <= before
            print(f"{command:8}{few * 1000:6.0f} ms{many * 1000:6.0f} ms{many / few:6.1f} times", end="")
            print(f"{before:6} and {after} calls")
    return met


def orca_calls(count):
    """By command: with every tab loaded, and with none, when only `terminal show` gives a tab's id."""
    calls = {command: [] for command in COMMANDS}
    with live_fleet(count, "orca") as world:
        # The screen of a Codex or a Pi is read until it has been still for two seconds.
        time.sleep(3)
        call(world, count, "status")
        for orphans in (False, True):
            world.host.fake.set(orphans=orphans)
            for command in COMMANDS:
                before = len(world.host.fake.calls())
                call(world, count, command)
                calls[command].append(len(world.host.fake.calls()) - before)
    return calls


def growth_on_orca():
    met, small, large = True, orca_calls(SMALL), orca_calls(LARGE)
    print(f"\nThe fake Orca, {SMALL} and {LARGE} sessions (targets: no more calls, but one for each tab not loaded)")
    for command in COMMANDS:
        (few, few_unloaded), (many, many_unloaded) = small[command], large[command]
        met &= 0 < many <= few and many_unloaded <= many + LARGE
        print(f"{command:8}{few:4} and {many} calls; with no tab loaded, {few_unloaded} and {many_unloaded}")
    return met


class ColdStart:
    """A fleet after a reboot, and three ways to open its windows. Each gets the same socket, state and programs."""

    def __init__(self, world):
        self.world, self.socket, self.started = world, world.bots / ".obk/tmux.sock", world.home / "started"
        self.windows = [(bot, name, world.bots / "bots" / bot, world.tools / kind) for bot, name, kind in layout(COLD)]
        world.reboot()
        self.saved = {path: path.read_bytes() for path in self.state_files()}
        for name in HARNESSES:
            (world.tools / name).write_text(BARE_PROGRAM)

    def state_files(self):
        return [*self.world.bots.glob(".obk/state.db*"), *self.world.bots.glob("bots/*/sessions.yaml")]

    def raw(self):
        argv = ["tmux", "-f", os.devnull, "-S", self.socket, "start-server", ";", "source-file"]
        lines = []
        for bot, name, home, program in self.windows:
            how = f"new-session -d -s {bot}" if name == "s0" else f"new-window -d -t ={bot}:"
            # With an argument, tmux runs a program without a shell.
            lines.append(f"{how} -n {name} -c '{home}' '{program}' {name}\n")
        (script := self.world.folder / "windows.conf").write_text("".join(lines))
        return [*argv, script]

    def tmuxp(self, tmuxp):
        """A window's own shell is its quickest way: it then waits for no prompt and types nothing."""
        spaces = {}
        for bot, name, home, program in self.windows:
            space = spaces.setdefault(bot, {"session_name": bot, "start_directory": str(home), "windows": []})
            space["windows"].append({"window_name": name, "window_shell": f"exec {program}", "panes": [None]})
        files = [self.world.folder / f"{bot}.json" for bot in spaces]
        for file, space in zip(files, spaces.values(), strict=True):
            file.write_text(json.dumps(space))
        return [tmuxp, "load", "-d", "-f", os.devnull, "-S", self.socket, *files]

    def reset(self):
        for path in [self.socket, *self.state_files()]:
            path.unlink(missing_ok=True)
        for path, content in self.saved.items():
            path.write_bytes(content)
        self.started.write_text("")

    def seconds(self, argv):
        """Until the program runs in every window."""
        log = self.world.folder / "opener.log"
        self.reset()
        began = time.perf_counter()
        with log.open("w") as out, subprocess.Popen(argv, env=self.world.env, stdout=out, stderr=out) as opener:
            try:
                while self.started.stat().st_size < COLD:
                    assert not opener.poll() and time.perf_counter() - began < 300, log.read_text()
                    time.sleep(0.01)
                running = time.perf_counter() - began
                assert set(self.world.host.titles()) == {f"{bot} {name}" for bot, name, _, _ in self.windows}
                return [running]
            finally:
                opener.kill()  # `up` would go on to wait for prompts
                self.world.cut_power()


def cold_start(tmuxp):
    with live_fleet(COLD) as world:
        cold = ColdStart(world)
        ways = {"tmux": cold.raw(), "obk up": [world.bots / ".obk/bin/obk", "up"]}
        ways["tmuxp"] = cold.tmuxp(os.path.abspath(tmuxp))
        results = medians([lambda argv=argv: cold.seconds(argv) for argv in ways.values()], COLD_ROUNDS)
    times = {name: took for name, [took] in zip(ways, results, strict=True)}
    print(f"\nCold start of {COLD} sessions, until every program runs (target for obk: {COLD_TARGET} times tmuxp)")
    for name, took in times.items():
        print(f"{name:8}{took * 1000:6.0f} ms{took / times['tmuxp']:6.2f} times")
    return times["obk up"] / times["tmuxp"] <= COLD_TARGET


def main(tmuxp):
    return 0 if all([growth_on_tmux(), cold_start(tmuxp), growth_on_orca()]) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
