"""A job prints 1 GB, with a match at its very end. How much memory does its keeper take?"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from rigs.model import ScriptedModel
from rigs.world import World

MAX_MEGABYTES = 50
SIZE = 10**9
PRINTERS = {"short lines": f"yes 'a line of output' | head -c {SIZE}", "one line": f"head -c {SIZE} /dev/zero"}
# The keeper is the command's parent, and has had the match once there is a letter.
AFTERWARDS = "echo the-end; obk message check --peek --wait 60 >/dev/null; grep VmHWM /proc/$PPID/status"


def seconds_of(work):
    began = time.monotonic()
    return work(), time.monotonic() - began


def measure(world, printer):
    def run():
        world.obk("job", "run", "--notify-on-match", "the-end", "--", "sh", "-c", f"{printer}; {AFTERWARDS}")
        world.until(lambda: not world.own_processes(), timeout=600)
        return world.obk("job", "list")["jobs"][-1]

    job, took = seconds_of(run)
    bare = seconds_of(lambda: subprocess.run(f"{printer} | cat >/dev/null", shell=True, check=True))[1]
    match, end = world.check("@owner")
    assert job["size"] > SIZE and match.endswith("the-end\n")
    kept = sum(path.stat().st_size for path in world.bots.glob(f".obk/jobs/{job['id']}/*"))
    return int(end.split()[-2]) * 1024 / 1e6, kept / 1e6, took, took / bare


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
