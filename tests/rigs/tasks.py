"""The sixth promise, for what a session does in its turns: a typed prompt, and a letter's task.

A task is finished when a turn that has it in hand ends with the model's answer. If that turn fails or its harness dies,
the task is lost, until a later turn reads obk's letter to go on and, for a letter's task, is shown that letter again.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from rigs.labour import GO_ON, letters_in
from rigs.promises import require
from rigs.steps import OWNER, SESSIONS

RECOVERY = "obk.recovery"


def sent_at(letter):
    return datetime.fromisoformat(letter["at"]).timestamp()


@dataclass
class Turn:
    prompt: str
    tasks: set = field(default_factory=set)
    output: str = ""  # names that of the command which it runs
    hooked: bool = False  # whether obk was told of it


class Tasks:
    def __init__(self, labour, excuses, counts):
        self.labour = labour
        self.excuses = excuses
        self.turns = {}  # by pid
        self.closed = {}  # each task's end: "finished", or "ended" by a person
        self.lost = defaultdict(set)
        self.losses = Counter()  # how many turns each session may have lost
        self.failure = {}  # the kind of each session's last, until it has a whole turn
        self.harness = {}
        self.answers = defaultdict(lambda: [0])  # when each session has finished a turn
        self.tries = defaultdict(list)  # when something happened to it that obk could report anew
        self.reports = defaultdict(list)  # the letters that say it is stuck
        self.continued = Counter()
        self.continuations = set()  # each takes the place of those before
        self.judged = set()
        self.counts = counts

    # What the harnesses did

    def take(self, event):
        label = event["session"]
        kind = event["event"]
        turn = self.turns.get(event["pid"])
        if kind == "opened":
            self.harness[label] = event["harness"]
        if kind in ("opened", "failed", "gone"):
            self.tries[label].append(event["at"])
        if kind == "prompted":
            self.turns[event["pid"]] = Turn(event["text"])
        elif kind == "gone":
            if event["busy"] and self.excuses.may_have_died(label):
                self.losses[label] += 1
            self.lose(event)
        elif not turn:
            return
        elif kind == "fired" and event["hook"] == "UserPromptSubmit":
            turn.hooked = bool(event["handlers"])
        elif kind == "calling":
            turn.output = event["output"]
        elif kind == "asking":
            if typed := set(re.findall(r"(?:turn|draft)-\d+", turn.prompt)):
                # A person who goes on has taken over the turn that failed.
                self.close(label, {task for task in self.lost[label] if not task.startswith("letter ")}, "ended")
                turn.tasks |= typed
            self.read(label, turn)
        elif kind == "failed":
            self.losses[label] += 1
            self.failure[label] = event["kind"]
            self.lose(event)
        elif kind == "firing" and event["hook"] == "Stop":
            self.close(label, self.turns.pop(event["pid"]).tasks, "finished")
            self.failure.pop(label, None)
            self.answers[label].append(event["at"])

    def read(self, label, turn):
        turn.tasks |= self.tasks_in(label, self.labour.output(turn.output) if turn.output else "")
        turn.output = ""

    def tasks_in(self, label, output):
        tasks = set()
        for number, subject, _ in letters_in(output):
            tasks.add(f"letter {number}")
            if subject == GO_ON:
                self.continuations.add(f"letter {number}")
                tasks |= {task for task in self.lost[label] if not task.startswith("letter ")}
                tasks |= self.lost[label] & self.continuations
        return tasks

    def lose(self, event):
        label = event["session"]
        if turn := self.turns.pop(event["pid"], None):
            self.read(label, turn)
            if turn.hooked:
                self.lost[label] |= turn.tasks - self.closed.keys()
            else:  # `health` says that its hooks are off
                self.close(label, turn.tasks, "unhooked")

    def close(self, label, tasks, how):
        for task in tasks - self.closed.keys():
            self.closed[task] = how
            self.counts[f"{task.replace('-', ' ').split()[0]} {how}{' later' * (task in self.lost[label])}"] += 1
        self.lost[label] -= tasks

    # What the step's commands did

    def end_step(self, ended, live, letters):
        for each in ended:
            # Whoever reads a session's mail from outside takes its tasks over.
            if each.args.kind == "message check" and (tasks := self.tasks_in(each.args.who, each.stdout)):
                if GO_ON in each.stdout:
                    tasks |= self.lost[each.args.who]
                self.close(each.args.who, tasks, "taken over")
        for label in SESSIONS:
            if self.excuses.ends(label):
                self.end(
                    label, letters, retired=label not in live and self.excuses.does(("retire", "temp retire"), label)
                )
            if self.excuses.does(("up", "unpause", "restart"), label):
                self.tries[label].append(self.excuses.began)

    def end(self, label, letters, retired):
        own = (letter for letter in letters if letter["to"] == label and (retired or letter["state"] == "read"))
        in_hand = {task for turn in self.turns.values() for task in turn.tasks}
        self.close(label, (self.lost[label] | {f"letter {letter['id']}" for letter in own}) - in_hand, "ended")

    def judge(self, letter):
        """obk continues a turn only if one was lost, and reports only with a cause. It does either once."""
        if letter["subject"] == GO_ON:
            label = letter["to"]
            self.continued[label] += 1
            require(self.continued[label] <= self.losses[label], 6, f"no lost turn is left for {letter}")
            return
        label = letter["subject"].removesuffix(" is stuck")
        earlier = [sent_at(each) for each in self.reports[label] if each["to"] == letter["to"]]
        if earlier:
            anew = any(earlier[-1] <= at for at in self.tries[label]) or self.excuses.count([label], earlier[-1])
            require(anew, 6, f"reported twice: {letter}")
        was_well = max(at for at in self.answers[label] if at < sent_at(letter))
        require(self.excuses.count([label], was_well), 6, f"obk gave up with no cause: {letter}")
        self.reports[label].append(letter)
        self.counts["reports"] += 1

    # What is owed

    def told(self, label):
        """Return who has been told that a session is stuck, and by which letter, since it last finished a turn."""
        return {each["to"]: int(each["id"]) for each in self.reports[label] if sent_at(each) > self.answers[label][-1]}

    def signed_out(self):
        """Return the harnesses whose account waits for its owner, who has been told."""
        failed = {self.harness[label] for label, kind in self.failure.items() if kind == "sign-in"}
        return failed & {self.harness[label] for label in self.harness if OWNER in self.told(label)}

    def owed(self, letters, mended):
        for letter in letters:
            if letter["from"] == RECOVERY and letter["id"] not in self.judged:
                self.judged.add(letter["id"])
                self.judge(letter)
        owed = []
        for label in set(SESSIONS) - self.excuses.left:
            own = [each for each in letters if each["to"] == label and f"letter {each['id']}" not in self.closed]
            # Its sender has been told that a letter wakes nobody, because it has woken the session too often.
            own = [each for each in own if not re.search("had woken it|quietly|returned", each["waits"] or "")]
            # obk's own letters go with a session that is retired, or that another of its name replaces.
            own = [each for each in own if not (each["state"] == "read" and re.match("job|obk", each["from"]))]
            if not (own or self.lost[label]):
                continue
            told = self.told(label)
            if mended or (OWNER not in told and self.harness.get(label) not in self.signed_out()):
                owed.append(f"{label} has lost {self.lost[label] or 'nothing'}, and has the letters {own}")
                continue
            for letter in own:
                is_asker = letter["from"] in SESSIONS and letter["from"] not in (label, *self.excuses.left)
                if is_asker and int(letter["id"]) < min(told.values(), default=0) and letter["from"] not in told:
                    owed.append(f"the sender of {letter} has not been told that {label} is stuck")
        return owed
