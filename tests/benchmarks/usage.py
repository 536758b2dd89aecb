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
ROUNDS = 5
MAX_MEGABYTES = 80
SOURCE = (KIT / "obk.py").read_text()
CCUSAGE_KINDS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheCreationTokens")
# A child's peak memory starts at that of the process which forked it, so a small one does that.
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

    def each_call(self, caches):
        for _ in range(CALLS_IN_RECORD):
            self.calls += 1
            tokens = [self.random.randrange(1, most) for most in (3000, 900, 150_000, 5000 if caches else 2)]
            tokens[3] *= caches
            self.tokens = list(map(sum, zip(self.tokens, tokens, strict=True)))
            yield f"{self.calls:08x}", tokens, obk.timestamp(1_780_000_000 + self.calls * 20)

    def claude(self):
        rows, conversation = [], records.new_id()
        common = {"sessionId": conversation, "version": "2.1.358", "cwd": str(self.world.bots / "bots/dev")}
        for name, tokens, at in self.each_call(caches=True):
            for content in (self.text(200), [{"type": "tool_use", "input": {"command": self.text(600)}}]):
                ids = {"requestId": f"req_{name}", "uuid": records.new_id()}
                rows.append(records.claude_call(f"msg_{name}", tokens, at, content=content, **ids, **common))
            rows.append(records.claude_prompt([{"type": "tool_result", "content": self.text(5000)}], at, **common))
        return records.claude_record(self.world, "dev", rows, conversation)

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
        conversations, size = [], 0
        while size < TOTAL_BYTES:
            conversations += [make() for make in [self.claude] * 6 + [self.codex] * 3 + [self.pi]]
            size = sum(path.stat().st_size for path in self.world.home.rglob("*.jsonl"))
        records.write_book(self.world, "dev", {"daily": {"session": conversations[-1], "history": conversations[:-1]}})
        print(f"{size / 1e9:.2f} GB in {len(conversations)} records, {self.calls:,} calls")


def measure(argv, env):
    """Seconds, megabytes at the peak, and the answer."""
    began = time.perf_counter()
    ran = subprocess.run([sys.executable, "-IS", "-c", MEASURE, *argv], env=env, capture_output=True, text=True)
    status, peak = ran.stderr.split()[-2:]
    assert status == "0", ran.stderr
    return time.perf_counter() - began, float(peak), json.loads(ran.stdout)


def report(world, ccusage, node):
    """Returns whether the totals are right and the memory is within its target."""
    generator = Generator(world)
    generator.fill()
    cases = {
        "obk usage": ([world.bots / ".obk/bin/obk", "usage", "--json"], "total", "tokens", obk.PRICED_KINDS),
        "ccusage daily": ([node, ccusage, "daily", "--offline", "--json"], "totals", None, CCUSAGE_KINDS),
    }
    # Interleaved, so that a change in the machine's load falls on both alike.
    rounds = [[measure(case[0], world.env) for case in cases.values()] for _ in range(ROUNDS)]
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    medians, peaks, right = [], [], True
    for (name, (_, outer, inner, kinds)), runs in zip(cases.items(), zip(*rounds, strict=True), strict=True):
        totals = runs[0][2][outer][inner] if inner else runs[0][2][outer]
        right &= (equal := [totals[kind] for kind in kinds] == generator.tokens)
        medians.append(statistics.median(run[0] for run in runs))
        peaks.append(max(run[1] for run in runs))
        print(f"{name:16}{medians[-1]:6.2f} s{peaks[-1]:7.0f} MB  totals {'as generated' if equal else totals}")
    print(
        f"obk takes {medians[0] / medians[1]:.2f} times as long (aim: 1), in {peaks[0]:.0f} MB (target {MAX_MEGABYTES})"
    )
    return right and peaks[0] < MAX_MEGABYTES


def main(ccusage, node):
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
    try:
        with ScriptedModel() as model:
            world = World(folder, model)
            world.seed()
            world.add("dev/daily")
            return 0 if report(world, ccusage, node) else 1
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
