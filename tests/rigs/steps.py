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
    *((0.7, "owner own", SESSIONS, words) for words in LOOKS),
]
# What a person does. Each is a method of `Person`.
DEEDS = {"turn": 9, "clear": 2, "draft": 7, "comment": 3, "own_text": 2, "own_hook": 1, "own_file": 2, "ask_rule": 3}
DEEDS |= {"ask_approval": 1, "expire_record": 3}
# A draft comes with a command that might type over it.
TYPISTS = (LETTER, LETTER, f"{LETTER} --interrupt", CLEAR, PROMPT)
# With each, an act that is sure to run into it.
FAULTS = {"killed obk": "up", "killed harness": "status", "full disk": CHARTER, "read-only folder": CHARTER}
FAULTS |= {"killed host": "status", "hanging orca": "up", "garbled orca": "up", "rebooted orca": "status"}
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
    place: str = ""  # the folder that is read-only, or the call that Orca fails at

    def __str__(self):
        fault = f"  [{self.fault}: {self.label}, {self.size}, {self.place}]" if self.fault else ""
        return " | ".join(map(str, self.acts)) + fault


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
        words = words.format(change=choice(["add", "remove"]), **slots)
        return Act(callers.get(who, who), words, label, self.count, slots["rule"])

    def any_act(self, focus):
        rows = [*COMMANDS, *((weight, "person", SESSIONS, deed) for deed, weight in DEEDS.items())]
        [(_, who, labels, words)] = self.random.choices(rows, [row[0] for row in rows])
        # Acts meet only if they are about the same session.
        label = focus if focus in labels and self.random.random() < 0.8 else self.random.choice(labels)
        return self.act(self.random.choice(who.split()), words, label)

    def any_step(self):
        choice, focus = self.random.choice, self.random.choice(SESSIONS)
        acts = [self.any_act(focus) for _ in range(choice([1, 2, 3, 3, 4]))]
        drafts = [act.label for act in acts if act.words == "draft"]
        acts += [self.act("owner", choice(TYPISTS), label) for label in drafts]
        if self.random.random() < 0.6:
            return Step(acts)
        fault = choice([*self.faults, "killed obk", "killed obk", "full disk", "read-only folder"])
        home = f"bots/{focus.partition('/')[0]}"
        folders = ["", ".obk", ".obk/start", ".obk/kept", ".obk/bells", "bots", home, home, f"{home}/.claude"]
        place = choice(ORCA_CALLS) if "orca" in fault else choice(folders) if "folder" in fault else ""
        return Step(acts, fault, focus, self.random.randrange(choice([3, 8, 30])), place)

    def recovery(self):
        return Step([self.act("owner", "up", FATHER)])

    def steps(self):
        """First each promise is put at stake, and each fault comes where it is sure to be felt. Then chance rules."""
        yield Step([self.act(*act, label) for label in FLEET for act in (("person", "draft"), ("owner", LETTER))])
        edits = [self.act("person", deed, "dev/daily") for deed in ("comment", "own_text", "own_hook", "ask_rule")]
        yield Step([*edits, self.act("person", "ask_approval", FATHER), self.act("owner", CHARTER, "dev/daily")])
        for fault in self.random.sample(self.faults, len(self.faults)):
            label, place = self.random.choice([*FLEET]), "terminal list" if "orca" in fault else ""
            acts = [("owner", FAULTS[fault]), ("person", "turn"), ("owner", LETTER)]
            yield Step([self.act(*act, label) for act in acts], fault, label, 0, place)
            yield self.recovery()
        yield Step([self.act("owner", f"permission approval {ONE} --approval auto", FATHER)])
        while True:
            yield (step := self.any_step())
            if self.random.random() < (0.4 if step.fault else 0.05):
                yield self.recovery()
            if self.random.random() < 0.04:
                yield Step([self.act("owner", self.random.choice(LOOKS), FATHER)])
