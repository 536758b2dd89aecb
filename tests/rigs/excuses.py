"""Why work in the fault test may stay undone: a person ended it, or it met a fault that is not known to pass.

Work that has no such excuse must be finished. A report alone is not enough for it.
"""

import re
import time
from collections import Counter, defaultdict

from rigs.promises import require
from rigs.steps import REBOOTS, SESSIONS

ENDING = ("down", "pause", "retire", "temp retire", "restart", "session clear", "clear", "quit", "close")
STOPPING = ("down", "pause")
STARTING = ("up", "unpause", "restart", "temp make")
KILLING = ("killed harness", "killed host", "git checkout", "git stash", *REBOOTS)  # git can take a bot's files away
# obk's own step can fail under these, and it may then give up.
CRIPPLING = ("killed obk", "full disk", "read-only folder", "hanging orca", "garbled orca")
LASTING_ERRORS = ("sign-in", "bad-model", "refusal")
MOST_RESTARTS = 3


def covers(act, label):
    """Return whether an act is about this session."""
    if act.who == "person" or "--session" in act.words or act.kind.startswith("temp"):
        return label == act.label
    if "--bot" in act.words:
        return label.partition("/")[0] == act.bot
    return True


def failed_starts(ended):
    """Yield the sessions that a command could not start for its work. Its caller is told, so obk does not retry."""
    for each in ended:
        if each.args.kind in ("mission start", "mission resume", "duty run"):
            yield from re.findall(r"(\w+/[\w-]+): ", each.stdout)


class Excuses:
    def __init__(self):
        self.step = None
        self.began = 0  # when the step did
        self.causes = defaultdict(list)  # when each came, by session; under "" for the whole fleet
        self.deaths = Counter()
        self.overflows = Counter()  # of its context, since its last whole turn
        self.dead = set()  # sessions that obk may start by itself
        self.left = set(SESSIONS)  # sessions that a person has left stopped, or has never started
        self.halted = False  # whether work may wait for `up`, since nothing was left to take it further

    def begin(self, step):
        self.step = step
        self.began = time.time()

    def allow(self, label):
        self.causes[label].append(time.time())

    def count(self, labels, since):
        """Return how many causes to give up these sessions have had."""
        return sum(at >= since for label in ("", *labels) for at in self.causes[label])

    def does(self, kinds, label):
        return any(act.kind in kinds and covers(act, label) for act in self.step.everything)

    def ends(self, label):
        """Return whether a person ends this session's work in this step. `restart --stale` waits for the work."""
        acts = (act for act in self.step.everything if "--stale" not in act.words)
        return any(act.kind in ENDING and covers(act, label) for act in acts)

    def may_have_died(self, label):
        """Return whether its harness, which is gone, could have gone without a person's doing."""
        return self.step.fault in KILLING + CRIPPLING or not self.does(ENDING, label)

    def take(self, event):
        label = event["session"]
        if event["event"] == "gone" and self.may_have_died(label):
            self.dead.add(label)
            self.deaths[label] += 1
            if self.deaths[label] > MOST_RESTARTS:
                self.allow(label)
        if event["event"] == "gone" and label not in SESSIONS and self.does(ENDING, label):
            self.allow(label)
        if event["event"] == "opened" and event["how"] != "clear" and label in SESSIONS:
            asked = self.does(STARTING, label) or self.step.fault == "rebooted orca"
            require(asked or label in self.dead, 6, f"{label} was started, though it had not died")
            self.dead.discard(label)
        if event["event"] == "failed":
            self.overflows[label] += event["kind"] == "context"
            if event["kind"] in LASTING_ERRORS or self.overflows[label] > 1:
                self.allow(label)
        if event["event"] == "fired" and event["hook"] == "Stop":
            self.overflows[label] = 0

    def end_step(self, ended, live, mended):
        """`live` has the sessions that run after the step."""
        step = self.step
        worked = [each.args for each in ended if each.returncode == 0]
        rebooted = step.fault in REBOOTS
        for label in SESSIONS:
            if label in live:
                self.left.discard(label)
            elif rebooted or mended or self.does(ENDING, label) and not self.only_clears(label):
                self.left.add(label)
            stopped = any(act.kind in STOPPING and covers(act, label) for act in worked)
            if stopped and not (step.fault or self.does(STARTING, label)):
                self.dead.discard(label)
        if step.fault == "killed host":
            for label in failed_starts(ended):
                self.allow(label)
        all_down = any(act.words == "down" for act in step.acts)
        if all_down or step.fault in CRIPPLING:
            self.allow("")
        cut_short = step.fault in CRIPPLING and len(worked) < len(ended)
        if all_down or rebooted or cut_short or (step.fault, step.place) == ("killed clock", "both"):
            self.halted = True
        elif any(each.args.words == "up" for each in ended) and not step.fault:
            self.halted = False

    def only_clears(self, label):
        return not self.does([kind for kind in ENDING if "clear" not in kind], label)
