"""Seconds from starting `obk message send` to an idle receiver's model request. Run `tests/run --real --bench`."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from rigs.model import ScriptedModel
from rigs.scenes import DEV, running
from rigs.scripts import reads_mail
from rigs.world import World

ROUNDS = 11
TARGETS = {"claude": 1.5, "pi": 0.5, "codex": 11}
CODEX_POLL = 10


def delays(world, harness):
    running(world, harness).model.script = reads_mail
    for number in range(ROUNDS):
        # A turn ends just after a poll of Codex's, so these pauses spread the letters over the time to the next.
        time.sleep(1 + number * CODEX_POLL / ROUNDS if harness == "codex" else 1)
        before, began = len(world.model.requests), time.monotonic()
        world.run("message", "send", "--to", DEV, "--text", f"number {number}.", program=[world.bots / ".obk/bin/obk"])
        world.heard(DEV, f"> number {number}.", before)
        yield world.model.requests[before].at - began


def main(path):
    met = True
    for harness, target in TARGETS.items():
        folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
        with ScriptedModel() as model:
            world = World(folder, model, real=path)
            try:
                times = list(delays(world, harness))
            finally:
                world.host.stop()
                shutil.rmtree(folder, ignore_errors=True)
        met &= (median := statistics.median(times)) <= target
        print(f"{harness:8}median {median:5.2f} s, slowest {max(times):5.2f} s (target {target} s)")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
