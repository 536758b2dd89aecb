"""What everyday commands cost in a fleet with years behind it, beside a new one. Usage: years.py [RETIRED SESSIONS]"""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import obk
from benchmarks.ageing import BOOK, age
from benchmarks.scale import medians
from rigs.model import ScriptedModel
from rigs.shop import Shop
from rigs.world import HARNESSES, World

RETIRED = 30_000
ROUNDS = 21
TARGET = 1.5


@contextmanager
def running_shop():
    """A fleet whose bot dev has an idle session on each harness."""
    with ExitStack() as cleanup:
        folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="obk-", dir="/var/tmp")))
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        world = World(folder, cleanup.enter_context(ScriptedModel()))
        cleanup.callback(world.host.stop)
        cleanup.callback(world.stop_clock)
        shop = Shop(world)
        for harness in HARNESSES:
            world.add(f"dev/{harness}", harness, "--prompt", f"Tend the shop on {harness}.")
        world.up()
        for harness in HARNESSES:
            world.heard(f"dev/{harness}", f"Tend the shop on {harness}.")
        yield shop


def processor_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


class Fleet:
    """Each method times one command through the launcher: the seconds that passed, and those on the processor."""

    def __init__(self, world, stays_new):
        self.world = world
        self.stays_new = stays_new
        self.made = 0

    def call(self, *words, says, by="@owner"):
        world = self.world
        # Nothing that the command before set going may take the processor from this one.
        world.until(lambda: not world.own_processes())
        argv = [world.bots / ".obk/bin/obk", *words]
        used = processor_seconds()
        began = time.perf_counter()
        done = subprocess.run(argv, env=world.env | world.acting_as(by), text=True, capture_output=True)
        took = time.perf_counter() - began
        assert not done.returncode and says in done.stdout, done.stdout + done.stderr
        return took, processor_seconds() - used

    def first_up(self):
        took = self.call("up", says="dev/claude")
        for harness in HARNESSES:
            self.world.wait(f"dev/{harness}")
        return took

    def status(self):
        return self.call("status", says="idle")

    def send(self):
        before = len(self.world.model.requests)
        took = self.call("message", "send", "--to", "dev/claude", "--text", "Hello.", says="Sent letter")
        self.world.heard("dev/claude", "Fleet mail", before)
        self.world.check("dev/claude")
        return took

    def up(self):
        return self.call("up", says="already running")

    def up_from_down(self):
        self.world.obk("down")
        return self.first_up()

    def temp_make(self, harness):
        world = self.world
        maker = f"dev/{harness}"
        self.made += 1
        name = f"timed-{self.made}"
        book = world.read(BOOK)
        took = self.call("temp", "make", "--name", name, "--prompt", f"Do {name}.", says=f"Made dev/{name}", by=maker)
        world.heard(f"dev/{name}", f"Do {name}.")
        world.obk("temp", "retire", "--name", name, env=world.acting_as(maker))
        if self.stays_new:
            world.write(BOOK, book)
        return took


def disk_use(world):
    """Megabytes by place. A record with two names counts once, for the harness."""
    places = {
        "the harnesses' records": world.home,
        "the book": world.bots / BOOK,
        "its archive": world.bots / "bots/dev/sessions-archive.jsonl",
        "work dirs": world.bots / "bots/dev/work",
        "state.db": world.bots / ".obk/state.db",
        ".obk/kept": world.bots / ".obk/kept",
        "the rest": world.bots,
    }
    seen = set()
    use = dict.fromkeys(places, 0)
    for name, top in places.items():
        for path in filter(os.path.lexists, [top, *top.rglob("*")]):
            facts = path.lstat()
            if facts.st_ino not in seen:
                seen.add(facts.st_ino)
                use[name] += facts.st_blocks * 512 / 1e6
    return use


def count_retired(world):
    archive = world.bots / "bots/dev/sessions-archive.jsonl"
    archived = len(archive.read_text().splitlines()) if archive.exists() else 0
    return archived + len(obk.yaml_load(world.read(BOOK)).get("retired", []))


def report_moving(new, old, retired):
    before = disk_use(old.world)
    new.world.obk("down")
    usual = new.first_up()[0]
    once = old.first_up()[0]
    assert count_retired(old.world) == retired
    print(f"\nThe first `up` with {retired:,} retired sessions takes {once:.1f} s, and {usual:.1f} s with none")
    print(f"{'Disk, in MB':24}{'none':>8}{'before':>8}{'after':>8}")
    uses = (disk_use(new.world), before, disk_use(old.world))
    for name in before:
        print(f"{name:24}" + "".join(f"{use[name]:8.1f}" for use in uses))


def report_costs(new, old, retired):
    """Returns whether every target was met."""
    commands = {"status": Fleet.status, "message send": Fleet.send, "up, repeated": Fleet.up}
    commands["up, after down"] = Fleet.up_from_down
    for harness in HARNESSES:
        commands[f"temp make, {harness}"] = lambda fleet, harness=harness: fleet.temp_make(harness)
    cases = [lambda measure=measure: [*measure(new), *measure(old)] for measure in commands.values()]
    print(f"\nNo retired sessions and {retired:,}: time passed, then on the processor (target {TARGET} times for both)")
    met = True
    for name, (new_time, new_work, old_time, old_work) in zip(commands, medians(cases, ROUNDS), strict=True):
        pairs = [(new_time, old_time), (new_work, old_work)]
        met &= all(many / none <= TARGET for none, many in pairs)
        figures = (f"{none * 1000:6.0f} ms{many * 1000:6.0f} ms{many / none:6.2f} times" for none, many in pairs)
        print(f"{name:20}{';'.join(figures)}")
    return met


def main(retired=RETIRED):
    with running_shop() as new_shop, running_shop() as old_shop:
        age(old_shop, retired)
        new = Fleet(new_shop.world, stays_new=True)
        old = Fleet(old_shop.world, stays_new=False)
        report_moving(new, old, retired)
        return 0 if report_costs(new, old, retired) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
