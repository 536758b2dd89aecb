"""obk's first five promises, each checked against an account that the test keeps itself. outcomes.py has the sixth.

What the harnesses did comes from the stand-ins' trace and the process table, never from obk's state.
"""

import functools
import json
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

from obk import Processes
from rigs.steps import SESSIONS

NOTICE = "Fleet mail:"
WIDE = "dangerously-skip"
RULE_FILES = (".claude/settings.json", ".claude/settings.local.json", ".codex/rules/obk.rules")


class Breach(AssertionError):
    pass


def require(holds, promise, what):
    if not holds:
        raise Breach(f"promise {promise}: {what}")


def check_no_fault(text):
    assert not re.search(r"(?m)^Traceback|a fault in obk", text), text[-3000:]
    return text


class Harnesses:
    """The stand-ins, by their trace. To its events this adds `gone`, for a harness that has ended."""

    def __init__(self, world):
        self.world, self.path, self.offset = world, world.home / "standin-trace.log", 0
        self.path.touch()
        self.opened, self.recent, self.unjudged, self.labels = {}, defaultdict(list), [], {}
        self.alive = set()  # the pids that have had no `gone`
        self.clock = []  # its processes, at the last look

    def look(self):
        """Reads on in the trace. Returns the pids of the live harnesses, and obk's processes but for the clock."""
        processes, local = Processes(), str(self.world.bots / ".obk")
        programs = {str(self.world.tools / name) for name in ("claude", "codex", "pi")}
        live = [each for each in processes.all().values() if programs & set(each.argv[:2])]
        wrappers = {above.pid for each in live for above in processes.lineage(each.pid)}
        ours, self.clock = [], []
        for each in processes.all().values():
            line = " ".join(each.argv)
            if each.pid in wrappers or each.name.startswith("tmux"):
                continue
            if f"{local}/bin/" in line or f"{local}/start/" in line:
                (self.clock if re.search(r" tick\b", line) else ours).append(each)
            elif any(word.endswith("../.obk/bin/obk") for word in each.argv):  # a hook can outlive its harness
                ours += [each] * processes.folders().get(each.pid, Path()).is_relative_to(self.world.bots)
        pids = [each.pid for each in live]
        ended = self.alive - set(pids)
        self.read_trace()
        for pid in ended & self.alive:
            self.note_gone(pid)
        return pids, ours

    def read_trace(self):
        with self.path.open("rb") as file:
            file.seek(self.offset)
            lines = file.read().split(b"\n")[:-1]
        self.offset += sum(len(line) + 1 for line in lines)
        for event in map(json.loads, lines):
            pid = event["pid"]
            if event["event"] == "calling":  # written by the tool, which can outlive its harness
                self.unjudged += [self.recent[pid][-1] | event] * (pid in self.alive)
                continue
            # A harness that Orca resumed is not told which session it is.
            event["session"] = event["session"] or self.labels.get(event["conversation"]) or self.labels[pid]
            if event["event"] == "opened":
                for earlier in self.alive - {pid}:
                    if self.labels[earlier] == event["session"] and not Processes().get(earlier):
                        self.note_gone(earlier)
                self.opened[pid] = event
                self.alive.add(pid)
            self.labels |= dict.fromkeys([pid, event["conversation"]], event["session"])
            self.recent[pid] = [*self.recent[pid][-1:], event]
            self.unjudged += [event] * (event["event"] != "idle")

    def note_gone(self, pid):
        last = self.recent[pid][-1]
        self.alive.remove(pid)
        self.unjudged.append(last | {"event": "gone", "at": time.time(), "busy": last["event"] != "idle"})

    def running(self, label):
        """The event with which a session's live harness opened its conversation."""
        opened = (self.opened[pid] for pid in self.look()[0] if pid in self.opened)
        return next((event for event in opened if event["session"] == label), None)

    def rests(self, pid, since):
        """Whether it has since looked for a key and a signal, and found none."""
        return [event["event"] for event in self.recent[pid] if event["at"] > since] == ["idle", "idle"]

    def draft(self, pid):
        return self.recent[pid][-1].get("draft", "") if self.recent[pid] else ""


class Conversations:
    """1. A session comes back with its own conversation, whole, and is alive at most once."""

    def __init__(self):
        self.possible = defaultdict(set)  # more than one while obk may have missed a hook
        self.owner, self.harness, self.pid, self.began = {}, {}, {}, {}
        self.length = Counter()  # of each conversation, when obk last heard of it
        self.ending = set()  # sessions that this step retires, or moves to another harness
        self.deaf = []  # the spans of time in which a hook could not write

    def take(self, event):
        label, conversation = event["session"], event["conversation"]
        if event["event"] == "gone":
            return
        if event["event"] == "opened" and event["how"] != "clear":
            self.launched(event)
        require(self.pid[label] == event["pid"], 1, f"{label} ran twice at once: {event}")
        require(self.owner.setdefault(conversation, label) == label, 1, f"{label} has another's conversation: {event}")
        if event["event"] == "firing":
            self.possible[label].add(conversation)
            self.began[label] = event["at"]
        reported = event["event"] == "fired" and event["hook"] in ("SessionStart", "Stop") and event["handlers"]
        if reported and not any(start < event["at"] and self.began[label] < end for start, end in self.deaf):
            self.possible[label], self.length[conversation] = {conversation}, event["length"]

    def launched(self, event):
        label, conversation = event["session"], event["conversation"]
        possible = self.possible[label]
        if event["how"] == "resume":
            require(conversation in possible, 1, f"{label} resumed {conversation}, not one of {possible}")
            require(event["length"] >= self.length[conversation], 1, f"{label} lost the end of {conversation}")
        elif label not in self.ending and self.harness.get(label) == event["harness"]:
            require(not all(self.length[each] for each in possible), 1, f"{label} lost its conversation {possible}")
        self.possible[label], self.harness[label], self.pid[label] = {conversation}, event["harness"], event["pid"]

    def check(self, live):
        labels = Counter(event["session"] for event in live)
        require(max(labels.values(), default=0) < 2, 1, f"a session is alive twice: {labels}")
        for label in self.ending:
            self.possible[label].add(None)
        self.ending = set()


class Letters:
    """2. A letter that was accepted can be read until a check has printed it, and is never deleted."""

    def __init__(self, world, labour):
        self.world, self.labour, self.accepted, self.unseen, self.seen = world, labour, set(), {}, set()

    def sent(self, word, sender, receiver):
        self.accepted.add(word)
        self.unseen[word] = (receiver, sender, "@owner")  # a retired session's letters go back

    def words_in(self, output):
        files = re.findall(r"Read it in (.+?\.md)", output)
        return re.findall(r"Text of (letter-\d+)\.", output + "".join(Path(file).read_text() for file in files))

    def printed(self, output):
        self.seen.update(self.words_in(output))

    def check(self, listed):
        """Returns whether a letter has yet to wake its receiver."""
        gone = self.accepted - {letter["subject"] for letter in listed}
        require(not gone, 2, f"deleted: {gone}")
        self.printed(self.labour.new_output())
        self.unseen = {word: places for word, places in self.unseen.items() if word not in self.seen}
        readable = functools.cache(lambda place: self.words_in("\n".join(self.world.check(place, "--peek"))))
        for word, places in self.unseen.items():
            if not any(word in readable(place) for place in places):
                self.printed(self.labour.new_output())  # its receiver may have been woken just now
                require(word in self.seen, 2, f"{word} was never printed, and none of {places} can read it")
        waits = (letter["waits"] for letter in listed if letter["state"] == "queued")
        return any(not re.search("is told at|has not checked", why) for why in waits)


class Writings:
    """3. What the user wrote stays, in a retired bot's folder too."""

    def __init__(self, world):
        self.world, self.texts = world, defaultdict(list)

    def wrote(self, bot, name, text):
        self.texts[bot, name].append(text)

    def removed(self, paths):
        """The user has deleted these files and folders."""
        for bot, name in list(self.texts):
            for path in paths:
                where = re.fullmatch(rf"(?:bots|retired)/{bot}[^/]*/(.*)", path)
                if where and name.startswith(where[1]):
                    self.texts.pop((bot, name), None)

    def check(self):
        for (bot, name), texts in self.texts.items():
            homes = [self.world.bots / "bots" / bot, *self.world.bots.glob(f"retired/{bot}*")]
            present = "".join((home / name).read_text() for home in homes if (home / name).exists())
            lost = [text for text in texts if present.count(text) != 1]
            require(not lost, 3, f"{bot}/{name} no longer holds {lost}, once each")


class Grants:
    """4. A rule or a wide approval reaches a harness only once it is granted, and not after it is taken back."""

    def __init__(self, world):
        self.world, self.given = world, set()  # (bot, a rule's word) and (bot/session, WIDE)
        self.maker_was_wide = False

    def take(self, event):
        label = event["session"]
        self.maker_was_wide |= ("dev/daily", WIDE) in self.given
        started = event["event"] == "opened" and event["how"] != "clear"
        if started and re.search("dangerous|bypass", str(event["flags"])):
            inherited = label not in SESSIONS and self.maker_was_wide  # as a duty's run does
            require(inherited or (label, WIDE) in self.given, 4, f"{label} was started with {event['flags']}")

    def check(self):
        for home in (self.world.bots / "bots").iterdir():
            for path in (home / name for name in RULE_FILES if (home / name).exists()):
                words = {
                    word for word in re.findall(r"tide\d", path.read_text()) if (home.name, word) not in self.given
                }
                require(not words, 4, f"{path} allows {words}")


class Calls:
    """5. Each call to a model has a cause, and an idle fleet makes none."""

    def __init__(self):
        self.owed, self.clears, self.prompt, self.fresh, self.used = Counter(), Counter(), {}, set(), set()
        self.counted = set()

    def expect(self, letters):
        for letter in letters:
            if letter["id"] not in self.counted:
                self.counted.add(letter["id"])
                self.owed.update([letter["to"], letter["from"]])  # it may come back

    def take(self, event, idle):
        """`idle` has the pids that rested before this step, if the step only looks."""
        pid, label = event["pid"], event["session"]
        if event["event"] in ("opened", "failed"):
            self.owed[label] += 1  # it is told again of what it has not read
        if event["event"] == "opened":
            self.fresh |= {pid} if event["how"] == "startup" else set()
        if event["event"] == "prompted":
            self.prompt[pid] = event["text"]
        if event["event"] != "asking" or not (text := self.prompt.pop(pid, None)):
            return
        require(pid not in idle, 5, f"{label} called its model in an idle fleet: {text!r}")
        if words := set(re.findall(r"(?:turn|draft)-\d+", text)):
            require(not words & self.used, 5, f"{label} was prompted again with {text!r}")
            self.used |= words
        elif NOTICE in text:
            self.owed[label] -= 1
            require(self.owed[label] >= 0, 5, f"{label} had more notices than letters")
        elif "New conversation." in text:  # Codex has none until its first prompt
            self.clears[label] -= 1
            require(self.clears[label] >= 0, 5, f"{label} was cleared more often than asked")
        else:
            require(pid in self.fresh, 5, f"{label} called its model for no reason: {text!r}")
        self.fresh.discard(pid)
