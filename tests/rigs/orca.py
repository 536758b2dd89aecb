"""Controls a fake Orca: sets its quirks, plays the user and the reboot, and shows what was asked of it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from rigs import orca_cli
from rigs.orca_cli import locked, pick

QUIRKS = {
    "running": True,  # False: the app is down, but its tabs live on
    "outage": "quit",  # why it is down: it has "quit", has "crashed" or is "frozen"
    "window": True,  # False: the headless runtime
    "version": "1.4.251",
    "orphans": False,  # listed rows give pty:<ptyId> as tabId and leafId
    "no_pty": None,  # this tab is listed as loaded, but with no process
    "swallow": 0,  # this many `terminal create --command` lines go to a shell start-up question
    "stale_once": 0,  # this many calls with --terminal answer terminal_handle_stale
    "close_tab_fails": False,  # `terminal close --tab` fails with tab_not_found as its message
    "repo_add_top": False,  # `repo add` registers the git top folder even with --kind=folder
    "variables": {},  # more for each new tab, such as the Codex account that is chosen
    "linger": 0.3,  # seconds for which a window lists a closed tab
    # The prompt marks whose input box `terminal read --screen` lifts out as `draft`. Older Orcas miss Claude Code's.
    # Codex's "›" counts only with a blank row above its status line, which 0.177 does not draw.
    "draft_marks": "❯",
    "screen_unavailable": False,  # `terminal read --screen` gives the stream
    # The next split gives up waiting for its pane, which is "made", "late" (opens on --retry-split) or "lost".
    "split_timeout": None,
    # Each of these names a command, such as "terminal list".
    "timeout_after": None,  # takes effect, then answers runtime_timeout, once
    "timeout_before": None,  # answers runtime_timeout with no effect, once
    "fail": None,  # answers runtime_error
    "garble": None,  # prints something that is not JSON
    "hang": None,  # sleeps until this is cleared, then carries on
}


class FakeOrca:
    def __init__(self, folder, env):
        """`folder` is an empty folder for the state. Tabs get `env` and ORCA_* only, so put TERM and LANG in it."""
        self.folder = Path(folder).absolute()
        self.cli = self.folder / "orca-ide"
        tools = {name: shutil.which(name) for name in ("tmux", "ps", "bash", "cat")}
        assert all(tools.values()), f"the fake Orca needs these programs: {tools}"
        self.server = orca_cli.Server(self.folder)
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        self.cli.write_text(orca_cli.CLIENT.format(port=self.server.server_address[1], **tools))
        self.cli.chmod(0o755)
        # Not in `folder`: a socket's path holds about 100 bytes.
        self.socket = Path(tempfile.mkdtemp(prefix="orca-", dir="/tmp")) / "tmux"
        # With history on, a closing tab would write to HOME behind the test's back.
        shell = [tools["bash"], "--noprofile", "--norc", "+o", "history"]
        state = tools | {"socket": str(self.socket), "server": self._start_server(tools["tmux"]), "shell": shell}
        state |= {"env": {name: str(value) for name, value in env.items() if name not in ("TMUX", "TMUX_PANE")}}
        state |= {"quirks": QUIRKS, "focused": None, "splits": {}, "daemon_down": False}
        state |= {key: [] for key in ("setups", "panes", "strays", "calls", "violations")}
        (self.folder / "state.json").write_text(json.dumps(state))

    def _start_server(self, tmux):
        # With a style, tmux tells programs its background as a terminal app does, and Codex draws itself otherwise.
        options = "set -g exit-empty off ; set -g status off ; set -g window-style bg=#202020,fg=#e0e0e0"
        steps = f"start-server ; {options} ; display-message -p #{{pid}}"
        argv = [tmux, "-u", "-f", "/dev/null", "-S", self.socket, *steps.split()]
        return int(subprocess.check_output(argv, stdin=subprocess.DEVNULL, env={"PATH": os.defpath}, cwd="/"))

    def _read(self, key):
        return orca_cli.App(self.folder).state[key]

    def set(self, **quirks):
        assert quirks.keys() <= QUIRKS.keys(), f"unknown quirks: {quirks.keys() - QUIRKS.keys()}"
        assert quirks.get("split_timeout") in (None, "made", "late", "lost")
        assert quirks.get("outage") in (None, "quit", "crashed", "frozen")
        for name in ("timeout_after", "timeout_before", "fail", "garble", "hang"):
            assert quirks.get(name) in (None, *orca_cli.FLAGS), f"unknown command: {quirks[name]}"
        with locked(self.folder) as app:
            app.quirks.update(quirks)

    def tabs(self):
        """The running tabs, oldest first. A split tab appears once, as its first pane."""
        tabs = {}
        with locked(self.folder) as app:
            for pane in app.live():
                tabs.setdefault(pane["tabId"], pick(pane, "tabId handle path title pane pid"))
        return list(tabs.values())

    def _tab(self, tab_id):
        return next((tab for tab in self.tabs() if tab["tabId"] == tab_id), None)

    def projects(self):
        return self._read("setups")

    def calls(self):
        return self._read("calls")

    def violations(self):
        return self._read("violations")

    def focused(self):
        return self._read("focused")

    def press(self, handle, keys):
        """Types as the user would, whatever ails the command. The pane may have gone."""
        with suppress(orca_cli.Refusal):
            orca_cli.App(self.folder).tmux(["send-keys", "-t", f"{handle}:", "-l", "--", keys])

    def forget(self):
        """Drops the calls and the tabs that are gone, which would slow a long run."""
        with locked(self.folder) as app:
            live = {pane["handle"] for pane in app.live()}
            app.state |= {"calls": [], "panes": [pane for pane in app.panes if pane["handle"] in live]}

    def open_tab(self, path, title):
        """Opens a tab as the user would, adding the folder as a project if need be."""
        with locked(self.folder) as app:
            pane = app.open_tab(app.register(os.path.abspath(path), "folder"), title)
        return self._tab(pane["tabId"])

    def restart_app(self):
        """The tabs live on in the daemon, and the new app knows little about them."""
        with locked(self.folder) as app:
            app.update(app.live(), title=None, adoptedAt=time.time())

    def kill_daemon(self, noticed=False):
        """Kills the terminal daemon and its tabs under a running app, which goes on listing them.

        Unless it has `noticed`, they are connected and have their old pids. No sample shows what ends that, so here
        only closing them does.
        """
        with locked(self.folder) as app:
            for pane in app.live():
                app.update([pane], dead="noticed" if noticed else "unnoticed", pid=pane["pid"])
            app.state["daemon_down"] = not noticed
            self._kill_server(app)

    def _kill_server(self, app):
        """The server stands for Orca's terminal daemon."""
        app.state["strays"] += app.family({pane["pid"] for pane in app.live()})
        running = app.processes()
        for pid, start in app.state["strays"]:
            if pid in running and running[pid][1] == start:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGSTOP)
        os.kill(app.state["server"], signal.SIGKILL)
        self.socket.unlink()
        app.state["server"] = self._start_server(app.state["tmux"])
        kill_tabs(app)

    def reboot(self, restore=None):
        """Cuts the power. `restore` maps the id of each tab that comes back to the line typed in it."""
        with locked(self.folder) as app:
            self._kill_server(app)
            app.update(app.panes, stale=True)
            app.state["daemon_down"] = False
        for tab_id, command in (restore or {}).items():
            self.restore(tab_id, command)

    def restore(self, tab_id, command):
        assert not self._tab(tab_id), f"tab {tab_id} is running"
        with locked(self.folder) as app:
            panes = {pane["leafId"]: pane for pane in app.panes if pane["tabId"] == tab_id}  # the newest of each
            saved = [pane for pane in panes.values() if not pane["closedAt"]]
            assert saved, f"tab {tab_id} is closed or unknown"
            app.start(saved[0], command)

    def stop(self):
        if not self.socket.exists():
            return
        with locked(self.folder) as app:
            app.quirks.update(running=False, hang=None)
            try:
                kill_tabs(app)
            finally:
                app.tmux(["kill-server"])
                shutil.rmtree(self.socket.parent)
        self.server.shutdown()
        self.server.server_close()


def kill_tabs(app):
    """Kills what the tabs run, and what closed tabs left behind, with no chance to clean up."""
    give_up = time.monotonic() + 20
    while True:
        table, panes = app.processes(), app.live()
        # The start time tells a process of ours from a later one with the same pid.
        ours = {pid for pid, start in app.state["strays"] if pid in table and table[pid][1] == start}
        if not panes and all(table[pid][2] for pid in ours):
            break
        assert time.monotonic() < give_up, f"still running: {ours}"
        app.state["strays"] = app.family(ours | {pane["pid"] for pane in panes})
        # Freeze them all first, or one could react to the death of another.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid, _ in app.state["strays"]:
                with suppress(ProcessLookupError, PermissionError):  # macOS refuses to signal a zombie
                    os.kill(pid, number)
    app.state["strays"] = []
