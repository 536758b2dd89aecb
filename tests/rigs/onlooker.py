"""What an owner who comes back can see of the time away, and a model that does its work whenever it is woken."""

import json
import re

import obk
from rigs.inside import state_of
from rigs.scripts import reads_mail

RECOVERY = "obk.recovery"
ROUNDS = ("--bot", "dev", "--name", "rounds")
TASK = "Do the rounds."


def findings(world, code, **how):
    """Those of `health` that have this code."""
    ran = world.start("health", "--json", **how)
    out, err = ran.communicate(timeout=120)
    found = json.loads(out)["found"]
    assert ran.returncode == bool(found), err
    return [each for each in found if each.get("code") == code]


def letters(world, to, sender=None):
    """Each letter to an address, read or not, with its text as `body`. Looking marks none as read."""
    listed = world.obk("message", "list", "--limit=0")["messages"]
    chosen = [each for each in listed if each["to"] == to and sender in (None, each["from"])]
    with state_of(world.bots) as state:
        return [each | {"body": obk.LETTER_TEXTS.first(state, "id = ?", each["id"]).text} for each in chosen]


def subjects(world, to, sender=None):
    return [each["subject"] for each in letters(world, to, sender)]


def logged(world, action):
    return [each for each in world.obk("log", "--limit=0")["events"] if each["action"] == action]


def setback(world, label, **expected):
    """A session's setback, once it has one with these values."""

    def found():
        current = world.sessions().get(label, {}).get("setback")
        return current and expected.items() <= current.items() and current

    return world.until(found, label)


def recovered(world, label):
    """A session's row, once it has finished a turn and has no setback."""

    def found():
        row = world.session(label)
        return (row["state"], row["last_turn"], row["setback"], row["unread"]) == ("idle", "finished", None, 0) and row

    return world.until(found, label)


def clock_of(world):
    with state_of(world.bots) as state:
        return state.known_process(obk.CLOCK)


def at_rest(world):
    """Wait until no process of obk is left, so that nothing more can happen by itself."""
    world.until(lambda: not clock_of(world) and not world.own_processes())


def is_alive(pid):
    return bool(obk.Processes().get(int(pid)))


def add_duty(world, *flags, task=TASK):
    return world.obk("duty", "add", *ROUNDS, "--every", "1h", "--prompt", task, *flags)


def make_due(world):
    """As if each duty had been switched on an hour earlier."""
    with state_of(world.bots) as state:
        state.change("UPDATE timers SET began = began - 3600, seen = seen - 3600")


def temporary_label(world):
    return world.until(lambda: next((label for label, row in world.sessions().items() if row["maker"]), None))


def works(request):
    """For stand-ins: it reads its mail, and in a mission does its part unless its conversation shows that done."""
    if command := reads_mail(request):
        return command
    member = re.search(r"You are the (worker|reviewer) of mission (\d+)", request.text)
    if not member:
        return None
    part, number = member.groups()
    if part == "worker":
        command = f"echo 2 > prices.txt && obk mission submit {number}"
    else:
        command = f"obk mission review {number} --approve"
    return None if {"role": "assistant", "content": command} in request.messages else command
