"""What frequent calls cost, as multiples of `python -c pass`; then scale.py and years.py. Usage: calls.py TMUXP"""

import itertools
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import obk
from benchmarks import scale, years
from rigs.inside import state_of
from rigs.model import ScriptedModel
from rigs.world import HARNESSES, World

ROUNDS = 60
SESSIONS = 10
OLD_LETTERS = 100_000
PROMPT = "Keep the orders clone green."


def seconds(argv, env, stdin=""):
    began = time.perf_counter()
    output = subprocess.run(argv, env=env, input=stdin, text=True, capture_output=True, check=True).stdout
    return time.perf_counter() - began, output


class Bench:
    """Ten stand-in sessions on tmux. This process then plays the harness of one, so that its hook calls count."""

    def __init__(self, world):
        self.world, self.launcher = world, world.bots / ".obk/bin/obk"
        world.seed()
        labels = [f"bot-{number // 2}/s{number % 2}" for number in range(SESSIONS)]
        for number, label in enumerate(labels):
            world.add(label, HARNESSES[number % 3], "--prompt", f"{PROMPT} ({label})")
        world.up()
        for label in labels:
            world.heard(label, f"({label})")
        self.receivers = itertools.cycle(labels[::3])  # in turn, since one may be woken only so often
        self.label = labels[2]  # on Pi, whose every event changes the state
        [self.record] = world.records(world.entry(self.label)["session"])
        self.conversation = world.entry(self.label)["session"]
        with state_of(world.bots) as state:
            me = obk.Processes().get(os.getpid())
            bot, session = self.label.split("/")
            state.update_run(state.run(bot=bot, session=session), pid=me.pid, start_id=me.start_id)

    def python(self):
        return seconds([sys.executable, "-c", "pass"], self.world.env)[0]

    def hook(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.conversation, "transcript_path": str(self.record)}
        env = self.world.env | {"OBK_SESSION": self.label}
        return seconds([self.launcher, "hook", "pi"], env, json.dumps(event | fields))

    def turn_end(self):
        self.hook("UserPromptSubmit")
        assert self.world.session(self.label)["state"] == "working"
        return self.hook("Stop")[0]

    def clear(self):
        self.conversation = str(uuid.uuid4())
        took, output = self.hook("SessionStart", source="clear")
        assert PROMPT in output and self.world.entry(self.label)["session"] == self.conversation
        return took

    def check(self, world):
        world.send("@owner", "The build is green.")
        took, output = seconds([world.bots / ".obk/bin/obk", "message", "check"], world.env)
        assert output.count("> The build is green.") == 1, output
        return took

    def send(self):
        """To an idle Claude Code. Its turn, and obk's courier, are over before anything else is timed."""
        world, before, to = self.world, len(self.world.model.requests), next(self.receivers)
        took, output = seconds([self.launcher, "message", "send", "--to", to, "--text", "Hello."], world.env)
        assert output.startswith("Sent letter"), output
        world.heard(to, "Fleet mail", before)
        with state_of(world.bots) as state:
            (mailbox := obk.Mailbox(state, to)).mark_read(mailbox.unread())
        world.until(lambda: not world.own_processes())
        return took

    def status(self):
        took, output = seconds([self.launcher, "status"], self.world.env)
        assert output.count("idle") == SESSIONS, output
        return took


def with_old_letters(world, count):
    world.seed()
    with state_of(world.bots) as state, state.transaction():
        mailbox = obk.Mailbox(state, "@owner")
        old = [mailbox.post("dev/daily", "Old news", "Nothing to report. " * 10, None, False)[0] for _ in range(count)]
        mailbox.mark_read(old)
    return world


def report(bench, empty, full):
    """Returns whether every target was met."""
    cases = {"python -c pass": (bench.python, None), "hook, end of a turn": (bench.turn_end, 5)}
    cases |= {"hook, after a clear": (bench.clear, 5), f"status, {SESSIONS} sessions": (bench.status, 8)}
    cases |= {"message send": (bench.send, 6)}
    cases |= {"check, no old letters": (lambda: bench.check(empty), None)}
    cases |= {f"check, {OLD_LETTERS:,} old": (lambda: bench.check(full), None)}
    # Interleaved, so that a change in the machine's load falls on every case alike.
    rounds = [[measure() for measure, _ in cases.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    met = True
    for (name, (_, target)), median in zip(cases.items(), medians, strict=True):
        ratio = median / medians[0]
        met &= not target or ratio <= target
        print(f"{name:24}{median * 1000:6.1f} ms{ratio:6.1f} times", f"(target {target})" if target else "")
    print(f"Old letters make check cost {medians[-1] / medians[-2]:.2f} times as much (target 1.5)")
    return met and medians[-1] / medians[-2] <= 1.5


def main():
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
    with ScriptedModel() as model:
        world = World(folder / "running", model)
        empty, full = (with_old_letters(World(folder / str(count), model), count) for count in (0, OLD_LETTERS))
        try:
            return 0 if report(Bench(world), empty, full) else 1
        finally:
            world.host.stop()
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(max(main(), scale.main(*sys.argv[1:]), years.main()))
