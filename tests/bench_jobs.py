"""A job prints 1 GB, with a match at its very end. How much memory does its keeper take?"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from rigs.model import ScriptedModel  # noqa: E402
from rigs.world import World  # noqa: E402

MAX_MEGABYTES = 50
SIZE = 10**9
PRINTERS = {"short lines": f"yes 'a line of output' | head -c {SIZE}", "one line": f"head -c {SIZE} /dev/zero"}
# The keeper is the command's parent, and has had the match once there is a letter.
AFTERWARDS = "echo the-end; obk message check --peek --wait 60 >/dev/null; grep VmHWM /proc/$PPID/status"


def seconds_of(work):
    began = time.monotonic()
    return work(), time.monotonic() - began


def measure(world, printer):
    words = ("job", "run", "--wait", "--notify-on-match", "the-end", "--", "sh", "-c", f"{printer}; {AFTERWARDS}")
    answer, took = seconds_of(lambda: world.call(*words))
    bare = seconds_of(lambda: subprocess.run(f"{printer} | cat >/dev/null", shell=True, check=True))[1]
    [letter] = world.check("@owner")
    assert answer["size"] > SIZE and letter.endswith("the-end\n")
    kept = sum(path.stat().st_size for path in world.bots.glob(f".obk/jobs/{answer['job']['id']}/*"))
    return int(answer["output"].split()[1]) * 1024 / 1e6, kept / 1e6, took, took / bare


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ScriptedModel() as model:
        world = World(Path(folder), model)
        world.seed()
        results = {name: measure(world, printer) for name, printer in PRINTERS.items()}
    for name, (peak, kept, took, ratio) in results.items():
        print(f"{name}: {peak:.0f} MB of memory, {kept:.0f} MB on disk, {took:.1f} s, {ratio:.1f} times a bare pipe")
    return any(peak >= MAX_MEGABYTES for peak, *_ in results.values())


if __name__ == "__main__":
    sys.exit(main())
