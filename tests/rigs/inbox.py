"""The owner at the inbox: what they see there, how they answer, and a session that asks them something."""

import json
import shlex

import pytest

from rigs.model import ESCALATE
from rigs.scenes import DEV, DUTY

both_that_ask = pytest.mark.parametrize("harness", ["claude", "codex"])
each_on_one_host = pytest.mark.parametrize(("host", "harness"), [("tmux", "claude"), ("orca", "codex")])


def items(world, **how):
    return world.obk("inbox", **how)["items"]


def item(world, label=None, **expected):
    """The first item with these values, once there is one. A failure shows the screen of `label`."""
    return world.until(lambda: next((each for each in items(world) if expected.items() <= each.items()), None), label)


def emptied(world):
    world.until(lambda: not items(world))


def answer(world, chosen, *flags, **how):
    return world.obk("inbox", "answer", chosen["id"], *flags, **how)


def refused(world, chosen, *flags, status=1, **how):
    """The error of an answer that is not taken."""
    return answer(world, chosen, *flags, status=status, **how)["error"]


def notified(world):
    """Set a notify command, and return a function that gives the items which it has got so far."""
    path = world.folder / "notified"
    path.touch()
    world.obk("notify", "--command", f"cat >> {shlex.quote(str(path))}")
    return lambda: [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def asking(world, harness="claude"):
    """A fleet in which dev/daily has had its start prompt, and asks before it runs a command."""
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY)
    world.approval(DEV, "ask")
    world.up()
    world.heard(DEV, DUTY)
    return world


def noting(world, word):
    """A command that needs approval, and adds a word to what `ran` returns."""
    outside = f" {ESCALATE}" if world.real and world.session(DEV)["harness"] == "codex" else ""
    return f"echo {word} >> ../../ran{outside}"


def ran(world):
    return world.read("ran").split() if (world.bots / "ran").exists() else []


def question(world, command):
    """The item of dev/daily's question about a command, once the tab shows that and the inbox can answer it."""
    found = item(world, DEV, text=command, answers=["allow", "deny"])
    world.wait(DEV, "waiting")
    return found


def prompt(world, text):
    """Give dev/daily a prompt through obk, which sees to it that a busy computer does not lose the Enter."""
    world.reach(DEV)
    world.obk("session", "send", "--bot", "dev", "--session", "daily", "--text", text)


def ask(world, command):
    """Have the model of dev/daily call for a command, and return the item of its question."""
    prompt(world, f"go {'' if world.real else '@@ask@@ '}@@run {command}@@")
    return question(world, command)
