"""A wall clock that a test can set, for every process of obk and every stand-in. The time awake is left alone."""

from rigs.kits import copy_kit, use_kit
from rigs.world import HARNESSES

SHIFT = """
import os, time
time.time = lambda true_time=time.time: true_time() + float(os.readlink({link!r}))
"""


class WallClock:
    """Make it before the world has a fleet, whose launcher then names a copy of the kit that reads this clock."""

    def __init__(self, world):
        self.link = world.folder / "wall-clock"
        self.link.symlink_to("0")
        shift = SHIFT.format(link=str(self.link))
        kit = copy_kit(world.folder / "kit")
        with (kit / "obk.py").open("a") as module:
            module.write(shift)
        use_kit(world, kit)
        for program in (world.tools / name for name in HARNESSES):
            program.write_text(program.read_text().replace("import standin\n", f"import standin\n{shift}"))

    def jump(self, hours):
        new = self.link.with_suffix(".new")
        new.symlink_to(str(float(self.link.readlink().name) + hours * 3600))
        new.replace(self.link)
