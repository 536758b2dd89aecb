"""What the owner does with git in the bots folder while the fleet runs."""

import re
import subprocess
from contextlib import contextmanager


def git_works(world, *words):
    """git stumbles when obk renames a file under it."""
    try:
        world.git(*words)
    except subprocess.CalledProcessError:
        return False
    return True


def commit(world):
    world.until(lambda: git_works(world, "add", "--all"))
    world.git("commit", "--quiet", "--allow-empty", "--message", "Save the fleet")
    return True


def clean(world):
    """Remove all that git ignores, and return the paths."""
    commit(world)
    return re.findall(r"(?m)^Removing (.+)", world.git("clean", "-xfd"))


@contextmanager
def stashed(world):
    """Gives whether there was anything to stash. If obk's edits meanwhile are in the way, they are thrown away."""
    git_works(world, "stash")
    yield bool(world.git("stash", "list"))
    while world.git("stash", "list") and not git_works(world, "stash", "pop"):
        git_works(world, "reset", "--hard")


@contextmanager
def checked_out(world, back):
    """Go so many commits back, or with 0 to the first. Otherwise as `stashed`."""
    branch = world.git("branch", "--show-current").strip()
    commit(world)
    commits = world.git("rev-list", "HEAD").split()
    yield git_works(world, "checkout", commits[back if 0 < back < len(commits) else -1])
    world.until(lambda: git_works(world, "checkout", branch) or git_works(world, "checkout", "--force", branch))
