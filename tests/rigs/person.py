"""What the owner does in the fault test, beside running obk: types into tabs, and edits the bots' files."""

import json
import re
import time

from obk import yaml_load
from rigs.checkouts import commit
from rigs.folders import walk
from rigs.promises import WIDE

ERASE = "\x7f"
TYPED = ("turn", "clear", "quit", "close")  # while commands run; the other deeds come just before them


class Person:
    def __init__(self, world, harnesses, writings):
        self.world, self.harnesses, self.writings, self.drafts = world, harnesses, writings, {}

    def press(self, opened, keys):
        if self.world.host.kind == "orca":
            self.world.host.fake.press(opened["pane"], keys)
        else:
            self.world.host.type(opened, keys)

    def enter(self, label, line):
        if (opened := self.harnesses.running(label)) and opened["pid"] not in self.drafts:
            self.press(opened, f"{line}\r")
            return True

    def turn(self, act):
        return self.enter(act.label, f"turn-{act.number}")

    def clear(self, act):
        return self.enter(act.label, "/new")

    def quit(self, act):
        return self.enter(act.label, "/quit")

    def close(self, act):
        if opened := self.harnesses.running(act.label):
            if self.world.host.kind == "orca":
                self.world.host.orca("terminal", "close", f"--terminal={opened['pane']}", "--tab")
            else:
                self.world.host.close(opened)
            return True

    def commit(self, act):
        return commit(self.world)

    def draft(self, act):
        opened, text, since = self.harnesses.running(act.label), f"half of draft-{act.number}", time.time()
        # A process of obk's that is out could be typing this very moment.
        if not opened or self.harnesses.draft(pid := opened["pid"]) or self.harnesses.look()[1]:
            return False
        self.press(opened, text)
        self.world.until(
            lambda: (
                pid not in self.harnesses.look()[0] or self.harnesses.rests(pid, since) and self.harnesses.draft(pid)
            )
        )
        self.drafts[pid] = text
        return True

    def erase(self, pid):
        self.press(self.harnesses.opened[pid], ERASE * len(self.harnesses.draft(pid)))

    def expire_record(self, act):
        """As Claude Code does after 30 days."""
        live = {self.harnesses.opened.get(pid, {}).get("session") for pid in self.harnesses.look()[0]}
        quiet = {event["conversation"] for event in self.harnesses.opened.values() if event["session"] not in live}
        records = [record for record in walk(self.world.home, "*.jsonl") if record.stem[-36:] in quiet]
        for record in records:
            record.unlink()
        return records

    def settings(self, bot):
        path = self.world.bots / "bots" / bot / "bot.yaml"
        return yaml_load(path.read_text()) if path.exists() else {}

    def edit(self, act, name, change, kept="", needed=True):
        """Change a file of a bot's, if it has that file. `kept` is what must stay in it from now on."""
        path = self.world.bots / "bots" / act.bot / name
        if not self.settings(act.bot) or (needed and not path.exists()):
            return False
        before = path.read_text() if needed else ""
        if (after := change(before)) == before:
            return False
        self.world.write(path, after)
        if kept:
            self.writings.wrote(act.bot, name, kept)
        return True

    def comment(self, act):
        note, key = f"# Note {act.number}.\n", f"own_{act.number}: [a,   b]  # as typed\n"
        heading = rf"(?m)^(?=  - name: {act.label.partition('/')[2]}$)"
        name, change, kept = [
            ("bot.yaml", lambda text: note + text, note),
            ("bot.yaml", lambda text: text + key, key),
            ("bot.yaml", lambda text: re.sub(heading, f"  {note}", text), note),
            ("sessions.yaml", lambda text: text + note, note),
        ][act.number % 4]
        return self.edit(act, name, change, kept)

    def own_text(self, act):
        words = f"My own words, number {act.number}.\n"
        return self.edit(act, "AGENTS.md", lambda text: words + text if act.number % 2 else text + words, words)

    def own_hook(self, act):
        def with_hook(text):
            settings = json.loads(text)
            settings["hooks"].setdefault("PreCompact", []).append({"hooks": [{"type": "command", "command": line}]})
            return json.dumps(settings, indent=4)

        line = f"echo hook {act.number}."
        return any([self.edit(act, name, with_hook, line) for name in (".claude/settings.json", ".codex/hooks.json")])

    def own_file(self, act):
        folder = ["notes", "work/temp", ".claude/skills/mine", ".agents/skills/mine"][act.number % 4]
        words = f"File {act.number}.\n"
        return self.edit(act, f"{folder}/{act.number}.md", lambda _: words, words, needed=False)

    def ask_rule(self, act):
        rules = dict.fromkeys([*(self.settings(act.bot).get("allow") or []), f"Bash(git {act.rule}:*)"])
        listed = "allow:\n" + "".join(f"  - {rule}\n" for rule in rules)
        return self.edit(act, "bot.yaml", lambda text: re.sub(r"(?m)^(allow:|  - Bash\().*\n", "", text) + listed)

    def ask_approval(self, act):
        def widened(item):
            return re.sub("    approval: .*\n", "", item[0]) + f"    approval: {WIDE}\n"

        item = rf"  - name: {act.label.partition('/')[2]}\n(    .*\n)*"
        return self.edit(act, "bot.yaml", lambda text: re.sub(item, widened, text))
