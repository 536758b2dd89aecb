"""A person at each host: types into a tab, reads it, closes it, and switches the computer off.

Tabs are named by rows of `obk status --json`.
"""

import json
import os
import signal
import subprocess
from contextlib import suppress

from obk import Processes
from rigs import orca_cli
from rigs.orca import FakeOrca


class TmuxDriver:
    kind = "tmux"

    def __init__(self, world):
        self.world = world

    def tmux(self, *words):
        argv = ["tmux", "-u", "-S", "tmux.sock", *words]
        folder = self.world.bots / ".obk"
        return subprocess.run(argv, cwd=folder, capture_output=True, text=True).stdout if folder.exists() else ""

    def pane(self, row):
        return row.get("pane") or row["tab"]

    def type(self, row, text):
        self.tmux("send-keys", "-t", self.pane(row), "-l", "--", text)

    def screen(self, row):
        return self.tmux("capture-pane", "-p", "-J", "-t", self.pane(row))

    def titles(self):
        return sorted(self.tmux("list-panes", "-a", "-F", "#{session_name} #{window_name}").splitlines())

    def close(self, row):
        self.tmux("kill-pane", "-t", self.pane(row))

    def power_off(self):
        """No process gets to tidy up."""
        server = self.tmux("display-message", "-p", "#{pid}").strip()
        doomed = sorted(Processes().family([int(server)] if server else []), key=lambda each: each.pid != int(server))
        # Frozen first, or one could act on the death of another.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in doomed:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(process.pid, number)

    stop = power_off


class OrcaDriver:
    """Uses Orca's command alone, and touches only the projects in the test's own folder."""

    kind = "orca"

    def __init__(self, world, cli):
        self.world, self.cli = world, cli
        world.env["OBK_ORCA"] = str(cli)

    def orca(self, *words):
        return json.loads(subprocess.run([self.cli, *words, "--json"], capture_output=True).stdout).get("result", {})

    def terminals(self):
        rows = self.orca("terminal", "list", "--limit=1000").get("terminals", [])
        return [row for row in rows if f"::{self.world.bots}/" in row["worktreeId"]]

    def panes(self, row):
        """The handles in a row's tab. Only `show` knows an orphan's tab."""
        shown = (self.orca("terminal", "show", f"--terminal={each['handle']}") for each in self.terminals())
        panes = (each["terminal"] for each in shown if each)
        return (pane["handle"] for pane in panes if pane["connected"] and pane["tabId"] == row["tab"])

    def terminal(self, row):
        # A row from before a reboot still names the tab, but no longer the pane.
        listed = any(each["handle"] == row["pane"] for each in self.terminals()) if row.get("pane") else False
        return f"--terminal={row['pane'] if listed else next(self.panes(row))}"

    def type(self, row, text):
        self.orca("terminal", "send", self.terminal(row), f"--text={text}")

    def screen(self, row):
        read = self.orca("terminal", "read", self.terminal(row), "--screen")["terminal"]
        return "\n".join(read["tail"] + read.get("draft", "").splitlines())

    def titles(self):
        return sorted(row["title"] or "" for row in self.terminals())

    def close(self, row):
        """Closes the row's pane, and with the last pane its tab, as in tmux."""
        split = row.get("pane") and len(list(self.panes(row))) > 1
        self.orca("terminal", "close", self.terminal(row), *([] if split else ["--tab"]))

    def power_off(self):
        for row in self.terminals():
            self.orca("terminal", "close", f"--terminal={row['handle']}", "--tab")
        self.world.until(lambda: not self.terminals())

    def stop(self):
        self.power_off()
        for setup in self.orca("project", "setups")["setups"]:
            if setup["path"].startswith(f"{self.world.folder}/"):
                self.orca("project", "setup-delete", f"--setup={setup['id']}", "--force")


class FakeOrcaDriver(OrcaDriver):
    def __init__(self, world):
        (world.folder / "orca").mkdir()
        self.fake = FakeOrca(world.folder / "orca", world.env | {"OBK_ORCA": ""})
        super().__init__(world, self.fake.cli)

    def orca(self, *words):
        """In this process, since starting Python is most of a call."""
        try:
            return orca_cli.answer(self.fake.folder, [*words, "--json"])
        except orca_cli.Refusal:
            return {}

    def power_off(self):
        self.fake.reboot()

    def stop(self):
        violations = self.fake.violations()
        self.fake.stop()
        assert violations == []
