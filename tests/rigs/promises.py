"""obk's five promises, each checked against an account that the test keeps itself.

What the harnesses did comes from the stand-ins' trace and the process table, never from obk's state.
"""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from obk import Processes

NOTICE = "Fleet mail:"
WIDE = "dangerously-skip"
RULE_FILES = (".claude/settings.json", ".claude/settings.local.json", ".codex/rules/obk.rules")


class Breach(AssertionError):
    pass


def require(holds, promise, what):
    if not holds:
        raise Breach(f"promise {promise}: {what}")


class Harnesses:
    """The stand-ins, by their trace."""

    def __init__(self, world):
        self.world, self.path, self.offset = world, world.home / "standin-trace.log", 0
        self.path.touch()
        self.opened, self.recent, self.unjudged, self.labels = {}, defaultdict(list), [], {}

    def look(self):
        """Reads on in the trace. Returns the pids of the live harnesses, and the arguments of obk's processes."""
        processes, local = Processes(), str(self.world.bots / ".obk")
        programs = {str(self.world.tools / name) for name in ("claude", "codex", "pi")}
        live, ours = [], []
        for each in processes.all().values():
            if programs & set(each.argv[:2]):
                live.append(each.pid)
            elif any(word.startswith((f"{local}/bin/", f"{local}/start/")) for word in each.argv):
                ours.append(each.argv)
            elif any(word.endswith("../.obk/bin/obk") for word in each.argv):  # a hook can outlive its harness
                ours += [each.argv] * processes.folders().get(each.pid, Path()).is_relative_to(self.world.bots)
        with self.path.open("rb") as file:
            file.seek(self.offset)
            lines = file.read().split(b"\n")[:-1]
        self.offset += sum(len(line) + 1 for line in lines)
        for event in map(json.loads, lines):
            # A harness that Orca resumed is not told which session it is.
            event["session"] = event["session"] or self.labels.get(event["pid"]) or self.labels[event["conversation"]]
            self.labels |= dict.fromkeys([event["pid"], event["conversation"]], event["session"])
            self.recent[event["pid"]] = [*self.recent[event["pid"]][-1:], event]
            self.unjudged += [event] * (event["event"] != "idle")
            if event["event"] == "opened":
                self.opened[event["pid"]] = event
        return live, ours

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

    def __init__(self, world):
        self.world, self.accepted, self.unseen = world, set(), {}

    def sent(self, word, sender, receiver):
        self.accepted.add(word)
        self.unseen[word] = (receiver, sender, "@owner")  # a retired session's letters go back

    def words_in(self, output):
        files = re.findall(r"Read it in (.+?\.md)", output)
        return re.findall(r"Text of (letter-\d+)\.", output + "".join(Path(file).read_text() for file in files))

    def printed(self, output):
        for word in self.words_in(output):
            self.unseen.pop(word, None)

    def check(self):
        """Returns whether a letter has yet to wake its receiver."""
        listed = self.world.obk("message", "list", "--limit=0")["messages"]
        gone = self.accepted - {letter["subject"] for letter in listed}
        require(not gone, 2, f"deleted: {gone}")
        found = {}
        for word, places in self.unseen.items():
            for place in places:
                if place not in found:
                    found[place] = self.words_in("\n".join(self.world.check(place, "--peek")))
                if word in found[place]:
                    break
            else:
                require(False, 2, f"{word} was never printed, and none of {places} can read it")
        waits = (letter["waits"] for letter in listed if letter["state"] == "queued")
        return any(not re.search("is told at|has not checked", why) for why in waits)


class Writings:
    """3. What the user wrote stays, in a retired bot's folder too."""

    def __init__(self, world):
        self.world, self.texts = world, defaultdict(list)

    def wrote(self, bot, name, text):
        self.texts[bot, name].append(text)

    def check(self):
        for (bot, name), texts in self.texts.items():
            homes = [self.world.bots / "bots" / bot, *self.world.bots.glob(f"retired/{bot}*")]
            present = "".join((home / name).read_text() for home in homes if (home / name).exists())
            lost = [text for text in texts if present.count(text) != 1]
            require(not lost, 3, f"{bot}/{name} no longer holds {lost}, once each")


class Grants:
    """4. A rule or a wide approval reaches a harness only after the owner's yes, and not after it is taken back."""

    def __init__(self, world):
        self.world, self.given = world, set()  # (bot, a rule's word) and (bot/session, WIDE)

    def take(self, event):
        if (
            event["event"] == "opened"
            and event["how"] != "clear"
            and re.search("dangerous|bypass", str(event["flags"]))
        ):
            require((event["session"], WIDE) in self.given, 4, f"{event['session']} was started with {event['flags']}")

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

    def take(self, event, idle):
        """`idle` has the pids that rested before this step, if the step only looks."""
        pid, label = event["pid"], event["session"]
        if event["event"] == "opened":
            self.owed[label] += 1  # it is told again of what it has not read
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
