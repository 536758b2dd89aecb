"""Gives a fleet what years of work leave behind, as obk 0.1.0 left it.

The fleet really does one round of work: a mission, and a temporary session on each harness that writes to its maker.
Whatever that round left, in state.db, the book, the bots folder and HOME, is then copied under new names and times.
"""

import json
import os
import re
import time
import uuid

import obk
from rigs.inside import state_of
from rigs.world import HARNESSES

DAY = 86_400
SPAN = 3 * 365 * DAY
SESSIONS_PER_ROUND = 2 + len(HARNESSES)
CLAUDE_KEEPS = 30 * DAY
BOOK = "bots/dev/sessions.yaml"
RELEASED_KEYS = {"name", "temporary", "session", "seal", "launched", "launched_with", "rules", "address", "tab"}
RELEASED_KEYS |= {"work_dir", "retired"}
TABLES = (obk.LOG, obk.LETTERS, obk.LETTER_TEXTS, obk.EVENTS, obk.MISSIONS, obk.STEPS)
NAMES = r"\b(worker-|reviewer-|task-[a-z]+-|mission\.|Mission |obk/)1\b"
TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


def work_one_round(shop):
    world = shop.world
    shop.finish(number := shop.start(), {"prices.txt": "2\n"})
    shop.reaches(number, "done")
    world.check("@owner")
    for harness in HARNESSES:
        maker = f"dev/{harness}"
        name = f"task-{harness}-1"
        world.obk("temp", "make", "--name", name, "--prompt", f"Do {name}.", env=world.acting_as(maker))
        world.heard(f"dev/{name}", f"Do {name}.")
        world.send(maker, "It is done, and the tests pass. " * 10, "--quiet", by=f"dev/{name}")
        world.check(maker)
        world.obk("temp", "retire", "--name", name, env=world.acting_as(maker))
    world.until(lambda: not world.own_processes())


def all_rows(world):
    with state_of(world.bots) as state:
        return {table: table.select(state, "1 ORDER BY rowid") for table in TABLES}


class Copy:
    """The round, as if it had been done once more, that long ago."""

    def __init__(self, number, age, conversations):
        self.number = number
        self.age = age
        self.conversations = {each: str(uuid.uuid4()) for each in conversations}

    def renamed(self, text):
        for old, new in self.conversations.items():
            text = text.replace(old, new)
        text = re.sub(NAMES, rf"\g<1>{self.number}", text)
        return re.sub(TIMESTAMP, lambda found: obk.timestamp(obk.epoch_seconds(found[0]) - self.age), text)

    def value(self, value):
        if isinstance(value, float) and value > SPAN:
            return value - self.age
        if isinstance(value, dict):
            return json.loads(self.renamed(json.dumps(value)))
        return self.renamed(value) if isinstance(value, str) else value

    def add_rows(self, state, sample):
        rows = {table: [row._make(map(self.value, row)) for row in rows] for table, rows in sample.items()}
        for entry in rows[obk.LOG]:
            last = obk.LOG.first(state, "1 ORDER BY id DESC")
            obk.LOG.insert(state, entry._replace(id=last.id + 1).chained_to(last.hash))
        for letter, text in zip(rows[obk.LETTERS], rows[obk.LETTER_TEXTS], strict=True):
            number = obk.LETTERS.last_id(state) + 1
            obk.LETTERS.insert(state, letter._replace(id=number))
            obk.LETTER_TEXTS.insert(state, text._replace(id=number))
        if self.age < obk.EVENT_DAYS * DAY:
            for event in rows[obk.EVENTS]:
                obk.EVENTS.insert(state, event._replace(id=obk.EVENTS.last_id(state) + 1))
        for mission in rows[obk.MISSIONS]:
            obk.MISSIONS.insert(state, mission._replace(id=self.number))
        for step in rows[obk.STEPS]:
            obk.STEPS.insert(state, step._replace(mission=self.number))

    def add_files(self, world, sample):
        """`sample` has each path's content, or None for a folder. The harnesses' records come before obk's links."""
        then = time.time() - self.age
        records = {}
        for old, content in sample.items():
            name = self.renamed(str(old.relative_to(world.folder)))
            path = world.folder / name.replace(
                "sessions/2026/01/02", time.strftime("sessions/%Y/%m/%d", time.gmtime(then))
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.mkdir()
            elif path.name in records:
                path.hardlink_to(records[path.name])
            else:
                path.write_text(self.renamed(content))
                os.utime(path, (then, then))
                records[path.name] = path
        for path in records.values():
            if self.age > CLAUDE_KEEPS and path.is_relative_to(world.harness_folder("claude")):
                path.unlink()

    def entry(self, sample):
        entry = self.value({key: value for key, value in sample.items() if key in RELEASED_KEYS})
        return entry | {"seal": obk.checksum(entry["session"].encode())[:8]}


def age(shop, sessions):
    """Give the bot dev that many retired sessions. Its lasting sessions are running, and are down afterwards."""
    world = shop.world
    before = all_rows(world)
    work_one_round(shop)
    rows = {table: after[len(before[table]) :] for table, after in all_rows(world).items()}
    world.obk("down")
    book = obk.yaml_load(world.read(BOOK))
    conversations = [entry["session"] for entry in book["retired"]]
    named = "|".join([NAMES, *conversations])
    paths = [path for top in (world.home, world.bots) for path in sorted(top.rglob("*")) if re.search(named, path.name)]
    files = {path: None if path.is_dir() else path.read_text() for path in paths}
    rounds = sessions // SESSIONS_PER_ROUND
    retired = []
    with state_of(world.bots) as state, state.transaction():
        for number in range(2, rounds + 1):
            copy = Copy(number, SPAN * (rounds + 1 - number) / rounds, conversations)
            copy.add_rows(state, rows)
            copy.add_files(world, files)
            retired += map(copy.entry, book["retired"])
    book["retired"] = retired + book["retired"]
    assert len(book["retired"]) == sessions
    world.write(BOOK, obk.BOOK_HEADER + obk.yaml_dump(book))
