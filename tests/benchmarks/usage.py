"""`obk usage` beside ccusage, on the same 1 GB of generated records. Run it with `tests/run --bench-usage`."""

import json
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import obk
from rigs import records
from rigs.model import ScriptedModel
from rigs.world import KIT, World

TOTAL_BYTES = 1_000_000_000
CALLS_IN_RECORD = 400
APPENDED_CALLS = 20
ROUNDS = 5
CCUSAGE = "ccusage daily"
MAX_RATIOS = {"obk, first run": 2.5, "obk, repeat run": 1 / 5, "obk, rows appended": 1 / 5}  # of ccusage's time
MAX_MEGABYTES = 80
SOURCE = (KIT / "obk.py").read_text()
CCUSAGE_KINDS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens")
# A child's peak memory starts at that of the process which forked it, so a small one does that.
# `wait4` gives the peak of the largest process among the child and all that it waited for, such as obk's readers.
MEASURE = """
import os, sys
pid = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])
_, status, used = os.wait4(pid, 0)
print(status, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), file=sys.stderr)
"""


class Generator:
    """Conversations of tool calls. Each has a few words, an input of about 600 bytes and an output of about 5,000."""

    def __init__(self, world):
        self.world, self.random, self.calls, self.tokens = world, random.Random(5), 0, [0, 0, 0, 0]

    def text(self, usual):
        start = self.random.randrange(len(SOURCE) // 2)
        return SOURCE[start : start + int(self.random.expovariate(1 / usual)) + 1]

    def each_call(self, caches, count=CALLS_IN_RECORD):
        for _ in range(count):
            self.calls += 1
            tokens = [self.random.randrange(1, most) for most in (3000, 900, 150_000, 5000 if caches else 2)]
            tokens[3] *= caches
            self.tokens = list(map(sum, zip(self.tokens, tokens, strict=True)))
            yield f"{self.calls:08x}", tokens, obk.timestamp(1_780_000_000 + self.calls * 20)

    def claude_rows(self, conversation, count):
        rows = []
        common = {"sessionId": conversation, "version": "2.1.358", "cwd": str(self.world.bots / "bots/dev")}
        for name, tokens, at in self.each_call(caches=True, count=count):
            for content in (self.text(200), [{"type": "tool_use", "input": {"command": self.text(600)}}]):
                ids = {"requestId": f"req_{name}", "uuid": records.new_id()}
                rows.append(records.claude_call(f"msg_{name}", tokens, at, content=content, **ids, **common))
            rows.append(records.claude_prompt([{"type": "tool_result", "content": self.text(5000)}], at, **common))
        return rows

    def claude(self):
        conversation = records.new_id()
        return records.claude_record(self.world, "dev", self.claude_rows(conversation, CALLS_IN_RECORD), conversation)

    def go_on(self, conversation):
        path = records.claude_path(self.world, "dev", conversation)
        records.append_rows(path, self.claude_rows(conversation, APPENDED_CALLS))

    def codex(self):
        rows, total = [], (0, 0, 0)
        for name, tokens, at in self.each_call(caches=False):
            total = tuple(map(sum, zip(total, tokens, strict=False)))
            rows.append(records.codex_row("response_item", at, type="function_call", arguments=self.text(800)))
            rows += records.codex_call(f"resp_{name}", tokens[:3], total, at)
            rows.append(records.codex_row("response_item", at, type="function_call_output", output=self.text(5000)))
        return records.codex_record(self.world, "dev", rows)

    def pi(self):
        rows = []
        for name, tokens, at in self.each_call(caches=True):
            rows.append(records.pi_call(name, tokens, at, text=self.text(800)))
            result = {"role": "toolResult", "content": [{"type": "text", "text": self.text(5000)}]}
            rows.append({"type": "message", "timestamp": at, "message": result})
        return records.pi_record(self.world, "dev", rows)

    def fill(self):
        """Returns a conversation of Claude Code's."""
        conversations, size = [], 0
        while size < TOTAL_BYTES:
            conversations += [make() for make in [self.claude] * 6 + [self.codex] * 3 + [self.pi]]
            size = sum(path.stat().st_size for path in self.world.home.rglob("*.jsonl"))
        records.write_book(self.world, "dev", {"daily": {"session": conversations[-1], "history": conversations[:-1]}})
        print(f"{size / 1e9:.2f} GB in {len(conversations)} records, {self.calls:,} calls")
        return conversations[0]


def measure(argv, env):
    """Seconds, megabytes at the peak, and the answer."""
    began = time.perf_counter()
    ran = subprocess.run([sys.executable, "-IS", "-c", MEASURE, *argv], env=env, capture_output=True, text=True)
    status, peak = ran.stderr.split()[-2:]
    assert status == "0", ran.stderr
    return time.perf_counter() - began, float(peak), json.loads(ran.stdout)


def one_round(generator, conversation, ccusage):
    """For each case: seconds, megabytes at the peak, and whether its totals are the generated ones."""
    world = generator.world

    def run_obk():
        seconds, peak, answer = measure([world.bots / ".obk/bin/obk", "usage", "--json"], world.env)
        return seconds, peak, [answer["total"]["tokens"][kind] for kind in obk.PRICED_KINDS] == generator.tokens

    (world.home / ".cache/obk" / obk.LEDGER_NAME).unlink(missing_ok=True)
    runs = [run_obk(), run_obk()]
    generator.go_on(conversation)
    runs.append(run_obk())
    seconds, peak, answer = measure([*ccusage, "daily", "--offline", "--json"], world.env)
    runs.append((seconds, peak, [answer["totals"][kind] for kind in CCUSAGE_KINDS] == generator.tokens))
    return dict(zip([*MAX_RATIOS, CCUSAGE], runs, strict=True))


def ratio_words(ratio):
    return f"{ratio:.1f} times slower" if ratio > 1 else f"{1 / ratio:.1f} times faster"


def report(world, ccusage):
    """Returns whether every total is right and every target is met."""
    generator = Generator(world)
    conversation = generator.fill()
    # Interleaved, so that a change in the machine's load falls on all alike.
    rounds = [one_round(generator, conversation, ccusage) for _ in range(ROUNDS)]
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    medians = {name: statistics.median(each[name][0] for each in rounds) for name in rounds[0]}
    misses = []
    for name, seconds in medians.items():
        peak = max(each[name][1] for each in rounds)
        line = f"{name:20}{seconds:6.2f} s{peak:6.0f} MB"
        if not all(each[name][2] for each in rounds):
            misses.append(f"{name}: its totals are not the generated ones")
        if name in MAX_RATIOS:
            ratio = seconds / medians[CCUSAGE]
            line += f"  {ratio_words(ratio)} (target: {ratio_words(MAX_RATIOS[name])})"
            if ratio > MAX_RATIOS[name]:
                misses.append(f"{name}: too slow")
            if peak >= MAX_MEGABYTES:
                misses.append(f"{name}: a process took {MAX_MEGABYTES} MB or more")
        print(line)
    print("\n".join(misses) or f"All totals are as generated, and each process of obk is under {MAX_MEGABYTES} MB.")
    return not misses


def main(ccusage, node):
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
    try:
        with ScriptedModel() as model:
            world = World(folder, model)
            world.seed()
            world.add("dev/daily")
            return 0 if report(world, [node, ccusage]) else 1
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
