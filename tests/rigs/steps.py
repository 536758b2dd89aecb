"""The steps of the fault test. They follow from the seed alone, so some are refused: the session is gone, or paused."""

import random
import re
from typing import NamedTuple

OWNER, FATHER = "@owner", "bot-father/daily"
FLEET = {"dev/daily": "claude", "api/daily": "codex", "lab/daily": "pi"}
PASSING = ("dev/spare", "api/spare", "side/daily")  # these come and go, under the same names
TEMPORARY = ("dev/temp", "api/temp")
SESSIONS = (*FLEET, *FLEET, *PASSING, *TEMPORARY, FATHER)
ONE = "--bot {bot} --session {session}"
LETTER = "message send --to {label} --subject letter-{n} --text 'Text of letter-{n}.'"
CLEAR, PROMPT = f"session clear {ONE} --timeout 5", f"session send {ONE} --text turn-{{n}} --timeout 5"
CHARTER = "bot change --bot {bot} --charter 'Charter {n}.'"
LOOKS = ("status", "health", "roster", "log --verify", "message list", "permission list", "usage", "wait --timeout 1")
LETTER_DUTY = "rounds"
TEMPORARY_DUTY = "audit"
DUTY = "--bot dev --name {duty}"
JOB = "job run --no-input -- job job-{n}"
MISSION = "mission start --bot dev --repo shop --text 'Add mission-{n}.'"
LATEST = "LATEST"  # stands for the number of the latest mission

# Weight, who does it, to which sessions, and obk's words. "own" is the session, "tab" its harness, as a tool call.
COMMANDS = [
    (8, "owner father", SESSIONS, "up"),
    (4, "owner father", SESSIONS, "up --bot {bot}"),
    (1, "owner", SESSIONS, "down"),
    (2, "owner own", SESSIONS, f"down {ONE}"),
    (4, "owner father tab", SESSIONS, f"restart {ONE}"),
    (2, "owner", SESSIONS, "restart --stale --timeout 2"),
    (2, "owner own", SESSIONS, f"pause {ONE}"),
    (5, "owner father", SESSIONS, f"unpause {ONE}"),
    (2, "owner father", PASSING, f"retire {ONE}"),
    (1, "owner", ["side/daily"], "retire --bot side"),
    (2, "owner", ["side/daily"], "bot create --name side --harness claude --charter Sidelines."),
    (4, "owner father", PASSING, "session add --bot {bot} --name {session} --prompt 'Begin {n}.'"),
    (2, "owner father", SESSIONS, f"session change {ONE} --effort high --prompt 'Begin {{n}}.'"),
    (1, "owner father", PASSING, f"session change {ONE} --harness {{harness}}"),
    (4, "owner father", SESSIONS, CLEAR),
    (2, "owner father", SESSIONS, PROMPT),
    (3, "maker", TEMPORARY, "temp make --name temp --prompt 'Begin {n}.'"),
    (2, "maker", TEMPORARY, "temp retire --name temp"),
    (10, "owner father other", SESSIONS, LETTER),
    (2, "owner other", SESSIONS, LETTER.replace("}.'", "}.{long}'")),
    (1, "owner other", SESSIONS, f"{LETTER} --interrupt"),
    (1, "other", [OWNER], LETTER),
    (6, "own tab", SESSIONS, "message check"),
    (1, "owner", SESSIONS, "message check"),
    (2, "owner own", SESSIONS, "permission allow --bot {bot} --rule 'Bash(git {rule}:*)'"),
    (3, "owner", SESSIONS, "permission disallow --bot {bot} --rule 'Bash(git {rule}:*)'"),
    (1, "owner own", SESSIONS, f"permission approval {ONE} --approval dangerously-skip"),
    (3, "owner", SESSIONS, f"permission approval {ONE} --approval auto"),
    (3, "owner owner own", SESSIONS, "permission accept --bot {bot}"),
    (1, "owner father", SESSIONS, CHARTER),
    (2, "owner father", SESSIONS, "rules build"),
    (1, "owner father", SESSIONS, "rules {change} --bot {bot} --rule kit:review"),
    (1, "owner father", SESSIONS, "skills build"),
    (2, "owner father", SESSIONS, "skills {change} --bot {bot} --skill kit:obk-tdd"),
    (3, "owner own own", SESSIONS, JOB),
    (2, "owner father", ["dev/daily"], f"duty run {DUTY}"),
    (1, "owner", ["dev/daily"], f"duty on {DUTY}"),
    (2, "owner", ["dev/daily"], f"duty off {DUTY}"),
    (0.5, "owner father", ["dev/daily"], MISSION),
    (0.5, "owner", ["dev/daily"], f"mission resume {LATEST}"),
    (0.5, "owner", ["dev/daily"], f"mission cancel {LATEST}"),
    *((0.7, "owner own", SESSIONS, words) for words in LOOKS),
]
# What a person does. Each is a method of `Person`.
DEEDS = {"turn": 9, "clear": 2, "draft": 7, "comment": 3, "own_text": 2, "own_hook": 1, "own_file": 2, "ask_rule": 3}
DEEDS |= {"ask_approval": 1, "expire_record": 3, "quit": 2, "close": 1, "commit": 2}
# Work that is under way when a step's acts and its fault come: its weight, who begins it, and the stage it is held at.
WORK = {
    "turn": (5, "person", "turn", "turn"),
    "letter": (6, "owner other", LETTER, "turn"),
    "job": (2, "owner own", JOB, "job"),
    "letter duty": (1, "owner", f"duty run --bot dev --name {LETTER_DUTY}", "turn"),
    "temporary duty": (3, "owner", f"duty run --bot dev --name {TEMPORARY_DUTY}", "turn"),
    "worker": (1.5, "owner father", MISSION, "worker"),
    "gate": (0.7, "owner father", MISSION, "gate"),
    "reviewer": (0.8, "owner father", MISSION, "reviewer"),
}
# A draft comes with a command that might type over it.
TYPISTS = (LETTER, LETTER, f"{LETTER} --interrupt", CLEAR, PROMPT)

ERRORS = ("overload", "rate-limit", "network", "usage-limit", "usage-limit", "context", "sign-in", "bad-model")
CLOCK_PARTS = ("loop", "tick", "both")
# Each fault's weight. Then the work, the act and the place with which it is sure to be felt.
FAULTS = {
    "killed obk": (3, None, "up", ""),
    "killed harness": (3, "letter", "status", ""),
    "killed host": (1.5, "temporary duty", "status", ""),
    "reboot": (1, "turn", "status", ""),
    "killed keeper": (1, "job", "status", ""),
    "killed clock": (1.5, "temporary duty", "status", "tick"),
    "full disk": (2, "job", CHARTER, ""),
    "read-only folder": (2, None, CHARTER, ""),
    "api error": (4, "letter", "status", "overload"),
    "sleep": (1, "worker", "status", ""),
    "git clean": (0.7, "letter duty", "status", ""),
    "git stash": (0.7, "temporary duty", "status", ""),
    "git checkout": (0.7, "turn", "status", ""),
    "hanging orca": (1, None, "up", "terminal list"),
    "garbled orca": (1, None, "up", "terminal list"),
    "rebooted orca": (1, "letter", "status", ""),
}
# The person's git commands may throw away what obk writes to tracked files, so only these acts come with them.
BESIDE_GIT = ("message send", "message check", "job run", "turn", "draft", *(words.split(" -")[0] for words in LOOKS))
# Nothing moves by itself after these.
REBOOTS = ("reboot", "rebooted orca")
ORCA_CALLS = ("status", "project setups", "diagnostics memory", "terminal read")
ORCA_CALLS += ("terminal list", "terminal create", "terminal send", "terminal close") * 2


class Act(NamedTuple):
    who: str  # an address, "tab" or "person"
    words: str
    label: str
    number: int
    rule: str

    @property
    def kind(self):
        return re.match(r"\w+( \w+)?", self.words)[0]

    @property
    def bot(self):
        return self.label.partition("/")[0]

    def __str__(self):
        return f"{self.who}: {self.words[:100]}" + f" ({self.label})" * (self.who in ("tab", "person"))


class Step(NamedTuple):
    acts: list
    fault: str = ""
    label: str = ""  # the session that the fault is aimed at
    size: int = 0  # how late a kill comes, or how much room a disk has
    place: str = ""  # the folder that is read-only, the call that Orca fails at, the API's error or the clock's part
    work: Act | None = None  # comes first, and is held at `stage`
    stage: str = ""
    calm: bool = False  # whether all work must be finished or reported before the next step
    sure: bool = False  # whether nothing can be in the way of its work

    @property
    def everything(self):
        return [self.work, *self.acts] if self.work else self.acts

    def __str__(self):
        work = f"{self.work} <held at {self.stage}> " if self.work else ""
        fault = f"  [{self.fault}: {self.label}, {self.size}, {self.place}]" if self.fault else ""
        calm = "  [calm]" if self.calm else ""
        return work + " | ".join(map(str, self.acts)) + fault + calm


def faults_on(host):
    return [fault for fault in FAULTS if host == "orca" or "orca" not in fault]


class Planner:
    def __init__(self, seed, host):
        self.random, self.faults, self.count = random.Random(f"{seed} {host}"), faults_on(host), 0

    def act(self, who, words, label):
        self.count += 1
        choice, (bot, _, session) = self.random.choice, label.partition("/")
        callers = {"owner": OWNER, "father": FATHER, "own": label, "maker": f"{bot}/daily", "other": choice([*FLEET])}
        slots = {"bot": bot, "session": session, "label": label, "n": self.count, "long": " More." * 1000}
        slots |= {"rule": f"tide{choice('123')}", "harness": choice(["claude", "codex"])}
        slots |= {"duty": choice([LETTER_DUTY, TEMPORARY_DUTY])}
        words = words.format(change=choice(["add", "remove"]), **slots)
        return Act(callers.get(who, who), words, label, self.count, slots["rule"])

    def any_act(self, focus):
        rows = [*COMMANDS, *((weight, "person", SESSIONS, deed) for deed, weight in DEEDS.items())]
        [(_, who, labels, words)] = self.random.choices(rows, [row[0] for row in rows])
        # Acts meet only if they are about the same session.
        label = focus if focus in labels and self.random.random() < 0.8 else self.random.choice(labels)
        return self.act(self.random.choice(who.split()), words, label)

    def with_work(self, step, name):
        if not name:
            return step
        _, who, words, stage = WORK[name]
        label = "dev/daily" if "--bot dev" in words else step.label
        return step._replace(work=self.act(self.random.choice(who.split()), words, label), stage=stage, label=label)

    def any_of(self, table, names):
        return self.random.choices(names, [table[name][0] for name in names])[0]

    def any_step(self):
        choice = self.random.choice
        focus = choice(SESSIONS)
        acts = [self.any_act(focus) for _ in range(choice([1, 1, 2, 2, 3, 4]))]
        drafts = [act.label for act in acts if act.words == "draft"]
        acts += [self.act("owner", choice(TYPISTS), label) for label in drafts]
        fault = self.any_of(FAULTS, self.faults) if self.random.random() < 0.45 else ""
        work = self.any_of(WORK, [*WORK]) if self.random.random() < (0.65 if fault else 0.15) else None
        if fault == "killed keeper":
            work = choice(["job", "job", "job", "gate"])
        if fault.startswith("git"):
            acts = [act for act in acts if act.kind in BESIDE_GIT]
        home = f"bots/{focus.partition('/')[0]}"
        folders = ["", ".obk", ".obk/start", ".obk/kept", ".obk/bells", "bots", home, home, f"{home}/.claude"]
        places = {"read-only folder": folders, "api error": ERRORS, "killed clock": CLOCK_PARTS}
        place = choice(ORCA_CALLS if "orca" in fault else places.get(fault, [""]))
        size = self.random.randrange(choice([3, 8, 30]))
        # Without a calm, the next step's fault meets the recovery from this one.
        calm = self.random.random() < (0.6 if fault else 0.1)
        return self.with_work(Step(acts, fault, focus, size, place, calm=calm), work)

    def recovery(self):
        return Step([self.act("owner", "up", FATHER)], calm=True)

    def steps(self):
        """First each promise is put at stake, and each fault comes where it is sure to be felt. Then chance rules."""
        yield Step([self.act(*act, label) for label in FLEET for act in (("person", "draft"), ("owner", LETTER))])
        for fault in self.random.sample(self.faults, len(self.faults)):
            _, work, words, place = FAULTS[fault]
            label = self.random.choice([*FLEET])
            acts = [("owner", words)] if work else [("owner", words), ("person", "turn"), ("owner", LETTER)]
            step = Step([self.act(*act, label) for act in acts], fault, label, 0, place, calm=fault not in REBOOTS)
            yield self.with_work(step._replace(sure=True), work)
            if fault in ("killed host", *REBOOTS):
                yield self.recovery()
        edits = [self.act("person", deed, "dev/daily") for deed in ("comment", "own_text", "own_hook", "ask_rule")]
        yield Step([*edits, self.act("person", "ask_approval", FATHER), self.act("owner", CHARTER, "dev/daily")])
        yield Step([self.act("owner", "up", FATHER)])
        narrowing = self.act("owner", f"permission approval {ONE} --approval auto", FATHER)
        yield Step([narrowing, self.act("owner", f"duty off --bot dev --name {LETTER_DUTY}", "dev/daily")])
        while True:
            yield (step := self.any_step())
            if self.random.random() < (0.9 if step.fault in REBOOTS else 0.25 if step.fault else 0.05):
                yield self.recovery()
            if self.random.random() < 0.04:
                yield Step([self.act("owner", self.random.choice(LOOKS), FATHER)])
