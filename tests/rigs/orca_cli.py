"""A fake `orca` command whose tabs are real shells in a private tmux server. Tests drive it through rigs.orca.

As with the real one, the command is a thin client and an app does the work. Here the app is a thread of the test,
because starting Python for each call would cost ten times as much. Its state file is replaced whole, so reading needs
no lock. Only tmux says which panes are alive. Each pane is a tmux session named after its handle.

tests/hosts/test_orca_samples.py holds it to answers of Orca's headless runtime. What it does with a window was read in
Orca's source and in users' reports.
"""

import fcntl
import json
import os
import re
import select
import shlex
import socketserver
import subprocess
import time
from contextlib import contextmanager, suppress

CLIENT = r"""#!{bash}
exec 3<>/dev/tcp/127.0.0.1/{port} || exit
printf '%s\0' $# "$PWD" "${{ORCA_ENVIRONMENT+ORCA_ENVIRONMENT}} ${{ORCA_PAIRING_CODE+ORCA_PAIRING_CODE}}" "$@" >&3
IFS= read -r -d '' status <&3 && IFS= read -r -d '' complaint <&3 || exit
printf %s "$complaint" >&2
{cat} <&3
exit "$status"
"""
# "name" is a switch, "name=" takes any value, "name=a|b" a choice and "name=1.." a whole number from 1 up.
GLOBAL_FLAGS = "help json environment= pairing-code="
FLAGS = {
    "status": "",
    "diagnostics memory": "",
    "repo add": "path= kind=git|folder",
    "repo list": "",
    "project setups": "project= host=",
    "project setup-update": "setup= display-name= path= worktree-base-path= git-username= kind=git|folder host= "
    "state=ready|not-set-up|setting-up|error|unsupported "
    "method=legacy-repo|imported-existing-folder|cloned|provisioned",
    "project setup-delete": "setup= force host=",
    "terminal create": "worktree= title= command= focus shell=",
    "terminal list": "worktree= limit=1.. include-visual-layouts",
    "terminal show": "terminal=",
    "terminal read": "terminal= cursor=0.. limit=1.. screen",
    "terminal send": "terminal= text= enter interrupt wait-submit=1..3600 retry-request=",
    "terminal close": "terminal= tab worktree= all",
    "terminal rename": "terminal= title=",
    "terminal switch": "terminal=",
    "terminal split": "terminal= direction=horizontal|vertical command= retry-split=",
}
REQUIRED = {"repo add": "path", "project setup-update": "setup", "project setup-delete": "setup"}
# Known only from 1.4.251 on, so any older version refuses them.
NEW_FLAGS = {
    "repo add": ["kind"],
    "project setup-update": ["host"],
    "project setup-delete": ["force", "host"],
    "terminal create": ["shell"],
    "terminal split": ["retry-split"],
}
RUNTIME_ID = "00000000-0000-4000-8000-000000000001"
GREY = "#737373"
RULE = re.compile("[─━-]{8,}")
PLACEHOLDER = re.compile('Try ["“].*|Ask Codex to do anything')


class Refusal(Exception):
    def __init__(self, code, message=None, **data):
        super().__init__(message or code)
        self.code, self.data = code, data


class LocalRefusal(Refusal):
    """The command's own, with no answer from the app."""


def check(condition, message, **data):
    if not condition:
        raise LocalRefusal("invalid_argument", message, **data)


def uuid():
    digits = os.urandom(16).hex()
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def pick(record, names):
    return {name: record[name] for name in names.split()}


def git_top(path):
    while not os.path.exists(os.path.join(path, ".git")):
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
    return path


def lift_draft(rows, x, y, marks):
    """The rows with the input box around the cursor cut down to its mark, and what it held: dim text too."""
    top = y
    while top > 0 and not rows[top][:1].strip():
        top -= 1
    end = next((below for below in range(y + 1, len(rows)) if RULE.fullmatch(rows[below])), None)
    if not (top and end and rows[top][0] in marks and RULE.match(rows[top - 1])):
        return rows, ""
    draft = "\n".join(row.strip() for row in [rows[top][1:], *rows[top + 1 : end]]).strip()
    if not draft or PLACEHOLDER.fullmatch(rows[y][x:].strip()):
        return rows, ""
    return [*rows[:top], rows[top][0], *rows[end:]], draft


def split_arguments(argv):
    words, flags, rest = [], {}, list(argv)
    while rest and not rest[0].startswith("--"):
        words.append(rest.pop(0))
    while rest:
        token = rest.pop(0)
        check(token.startswith("--"), f"Unexpected argument: {token}")
        name, equals, value = token[2:].partition("=")
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else True
        flags[name] = value
    return " ".join(words).replace("terminal focus", "terminal switch"), flags


def flag_value(name, value, allowed):
    if ".." in allowed:
        low, high = allowed.split("..")
        check(value.isdecimal() and int(low) <= int(value) <= float(high or "inf"), f"Invalid value for --{name}")
        return int(value)
    check(not allowed or value in allowed.split("|"), f"Invalid value for --{name}")
    return value


def parse_flags(command, given, old):
    check(command in FLAGS, f"Unknown command: {command}")
    specs = {spec.partition("=")[0]: spec.partition("=")[1:] for spec in f"{FLAGS[command]} {GLOBAL_FLAGS}".split()}
    valid = sorted(name for name in specs if not (old and name in NEW_FLAGS.get(command, [])))
    advice = {"validFlags": valid, "suggestions": [], "nextSteps": ["Valid flags: --" + ", --".join(valid)]}
    flags = {}
    for name, value in given.items():
        check(name in valid, f"Unknown flag --{name} for command: {command}", **advice)
        takes_value, allowed = specs[name]
        if takes_value and value not in (True, ""):
            flags[name] = flag_value(name, value, allowed)
        elif not takes_value and value is True:  # --enter=true is accepted and counts as off
            flags[name] = True
    if command in REQUIRED and "help" not in flags:
        check(REQUIRED[command] in flags, f"Missing required --{REQUIRED[command]}")
    return flags


def broken_rules(command, given, variables):
    """What Orca allows but obk must never do, since it can reach the user's own tabs or another machine."""
    rules = [f"{name} is set" for name in variables]
    never = ["environment", "pairing-code"] + (["worktree", "all"] if command == "terminal close" else [])
    rules += [f"--{name} must never be passed" for name in never if name in given]
    target = "worktree" if command == "terminal create" else "terminal" if "terminal=" in FLAGS.get(command, "") else ""
    if target and given.get(target, "") in (True, "") and "help" not in given:
        rules.append(f"--{target} must always be passed")
    return [f"{command}: {rule}" for rule in rules]


@contextmanager
def locked(folder):
    with open(os.path.join(folder, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        app = App(folder)
        try:
            yield app
        finally:
            app.save()


class App:
    """Orca's state and its commands: `terminal list` is do_terminal_list. Use it only inside locked()."""

    def __init__(self, folder):
        self.folder = folder
        with open(os.path.join(folder, "state.json")) as file:
            self.saved = file.read()
        self.state = json.loads(self.saved)
        self.quirks, self.setups, self.panes = (self.state[key] for key in ("quirks", "setups", "panes"))
        for setup in self.setups:
            if git_top(setup["path"]) == setup["path"]:  # a folder project turns into a git one by itself
                setup["kind"] = "git"

    def save(self):
        text, path = json.dumps(self.state), os.path.join(self.folder, "state.json")
        if text != self.saved:
            with open(path + ".new", "w") as file:
                file.write(text)
            os.replace(path + ".new", path)
            self.saved = text

    def before(self, version):
        own, other = ([int(part) for part in re.findall(r"\d+", each)] for each in (self.quirks["version"], version))
        return any(own) and own < other  # a build with no number is a new one

    def spend(self, quirk):
        left = self.quirks[quirk]
        self.quirks[quirk] = max(0, left - 1)
        return left > 0

    def tmux(self, *commands, text=""):
        # -N: a late call must not start a second server. The empty environment keeps the caller's out of tmux.
        argv = [self.state["tmux"], "-u", "-N", "-S", self.state["socket"]]
        argv += [word for command in commands for word in (*command, ";")][:-1]
        done = subprocess.run(argv, input=os.fsencode(text), capture_output=True, env={}, cwd="/")
        if done.returncode:
            raise Refusal("runtime_error", done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace")

    def live(self):
        """The running panes, oldest first, each with what tmux knows of it."""
        keys = ("handle", "pane", "pid", "activity", "fullScreen", "program", "shownTitle")
        names = "session_name pane_id pane_pid window_activity alternate_on pane_current_command pane_title"
        lines = self.tmux(["list-sessions", "-F", "\t".join(f"#{{{name}}}" for name in names.split())]).split("\n")
        found = {line.split("\t")[0]: dict(zip(keys, line.split("\t", 6), strict=True)) for line in lines if line}
        running = [pane | found[pane["handle"]] for pane in self.panes if pane["handle"] in found]
        return [pane | {"pid": int(pane["pid"])} for pane in running]

    def dead(self):
        """The panes that died with the terminal daemon, and that nobody has closed."""
        return [pane for pane in self.panes if pane.get("dead") and not (pane["closedAt"] or pane.get("stale"))]

    def processes(self):
        """Maps each pid to (parent, start time, whether it is a zombie)."""
        argv = [self.state["ps"], "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart="]
        lines = subprocess.run(argv, capture_output=True, text=True, env={}, check=True).stdout.splitlines()
        rows = (line.split(None, 3) for line in lines)
        return {int(pid): (int(parent), start, stat.startswith("Z")) for pid, parent, stat, start in rows}

    def family(self, roots):
        """[pid, start time] of these processes, the members of their sessions and all their descendants."""
        table, found = self.processes(), set()
        for pid in table:
            with suppress(OSError):
                if pid in roots or (pid and os.getsid(pid) in roots):
                    found.add(pid)
        while children := {pid for pid in table if table[pid][0] in found} - found:
            found |= children
        return [[pid, table[pid][1]] for pid in found]

    def start_script(self, pane, swallow):
        """A script, because tmux would add variables of its own and expand `#` in a folder's name."""
        env = self.state["env"] | {
            **self.quirks["variables"],
            "ORCA_TAB_ID": pane["tabId"],
            "ORCA_PANE_KEY": pane["paneKey"],
            "ORCA_TERMINAL_HANDLE": pane["handle"],
            "ORCA_WORKTREE_ID": pane["worktreeId"],
            "ORCA_APP_VERSION": self.quirks["version"],
            "ORCA_CLI_COMMAND": os.path.join(self.folder, "orca-ide"),
        }
        question = "printf 'Would you like to update? [Y/n] '; read -r answer\n" if swallow else ""
        shell = shlex.join(["/usr/bin/env", "-i", *(f"{k}={v}" for k, v in env.items()), *self.state["shell"]])
        path = os.path.join(self.folder, pane["handle"] + ".sh")
        with open(path, "wb") as file:
            file.write(os.fsencode(f"cd {shlex.quote(pane['path'])} || exit\n{question}exec {shell}\n"))
        return path

    def start(self, like, command, swallow=False):
        """Starts a pane with the ids, path and title of `like`, and types the command into its shell."""
        if not os.path.isdir(like["path"]):
            why = "It may have been deleted or is on an unmounted volume"
            raise Refusal("runtime_error", f'Working directory "{like["path"]}" does not exist. {why}.')
        self.state["daemon_down"] = False  # Orca starts another when it needs one
        handle = f"term_{uuid()}"
        pane = pick(like, "tabId leafId worktreeId path title") | {"handle": handle, "closedAt": 0}
        pane |= {"paneKey": f"{like['tabId']}:{like['leafId']}", "ptyId": f"{like['worktreeId']}@@{uuid()[:8]}"}
        self.panes.append(pane)
        self.save()
        script = self.start_script(pane, swallow)
        steps = [["new-session", "-dP", "-F", "#{pane_pid}", "-s", handle, "-x", "120", "-y", "40", "/bin/sh", script]]
        steps.append(["select-pane", "-t", f"{handle}:", "-T", ""])
        if command:
            steps += paste(handle)
        return pane | {"pid": int(self.tmux(*steps, text=command or ""))}

    def open_tab(self, setup, title, command=None, swallow=False):
        ids = {"tabId": uuid(), "leafId": uuid(), "worktreeId": worktree_id(setup)}
        return self.start(ids | {"path": setup["path"], "title": title}, command, swallow)

    def register(self, path, kind):
        known = [setup for setup in self.setups if setup["path"] == path]
        if known:
            return known[0]
        repo = uuid()
        setup = {"id": repo, "projectId": f"repo:{repo}", "hostId": "local", "repoId": repo, "path": path, "kind": kind}
        setup |= {"displayName": os.path.basename(path), "setupState": "ready", "setupMethod": "legacy-repo"}
        setup |= dict.fromkeys(("createdAt", "updatedAt"), milliseconds())
        self.setups.append(setup)
        return setup

    def find_setup(self, flags):
        for setup in self.setups:
            if setup["id"] == flags["setup"]:
                return setup
        raise Refusal("runtime_error", f"Project host setup not found: {flags['setup']}")

    def find_worktree(self, flags):
        for setup in self.setups:
            takes_tabs = setup["kind"] == "folder" or git_top(setup["path"]) == setup["path"]
            if takes_tabs and flags["worktree"] in (f"path:{setup['path']}", f"id:{worktree_id(setup)}"):
                return setup
        raise Refusal("selector_not_found")

    def project_of(self, pane):
        return next((setup for setup in self.setups if worktree_id(setup) == pane["worktreeId"]), None)

    def find_pane(self, flags, if_ended=None, live=None):
        """A handle outlasts its process, until a reboot. `if_ended` is the refusal for a pane that has none."""
        for pane in [*(live or self.live()), *self.panes]:
            if pane["handle"] == flags["terminal"] and not pane.get("stale"):
                if if_ended and not is_running(pane):
                    raise Refusal(if_ended)
                return pane
        raise Refusal("terminal_handle_stale")

    def update(self, panes, **changes):
        for pane in self.panes:
            if any(pane["handle"] == other["handle"] for other in panes):
                pane.update(changes)

    def row(self, pane, connected):
        row = pick(pane, "handle ptyId worktreeId tabId leafId") | {"branch": "", "executionHostId": "local"}
        row |= {"worktreePath": pane["path"] if self.project_of(pane) else ""}
        row |= {"incarnationId": pane["handle"][5:], "orphaned": self.quirks["orphans"], "preview": ""}
        row |= {"title": pane.get("shownTitle") or pane["title"], "connected": connected, "writable": connected}
        output_at = int(pane.get("activity", pane.get("adoptedAt", pane["closedAt"])))
        row["lastOutputAt"] = None if output_at <= pane.get("adoptedAt", -1) else output_at * 1000
        return row | ({"incarnationId": None, "lastOutputAt": None} if pane.get("dead") == "noticed" else {})

    def do_status(self, flags):
        if self.quirks["running"]:
            window = "available" if self.quirks["window"] else "openable"
            app, graph = {"running": True, "pid": self.state["server"], "desktopWindowStatus": window}, "ready"
            updates = {"installMode": "interactive", "automatic": False, "reason": "updater-unavailable"}
            runtime = {"state": "ready", "reachable": True, "runtimeId": RUNTIME_ID, "remoteUpdateSupport": updates}
            runtime |= {"appVersion": self.quirks["version"], "capabilities": []}
        else:
            frozen = self.quirks["outage"] == "frozen"
            app = {"running": frozen, "pid": self.state["server"] if frozen else None}
            graph = "starting" if frozen else "not_running"
            state = "stale_bootstrap" if self.quirks["outage"] == "crashed" else graph
            runtime = {"state": state, "reachable": False, "runtimeId": None}
        return {"target": {"kind": "local"}, "app": app, "runtime": runtime, "graph": {"state": graph}}

    def outage(self):
        if self.quirks["outage"] == "frozen":
            return LocalRefusal("runtime_timeout", "Timed out waiting for the Orca runtime to respond.")
        message = "Could not connect to the running Orca app. Restart Orca and try again."
        if self.quirks["outage"] == "quit":
            path = f"{self.state['env'].get('HOME')}/.config/orca/orca-runtime.json"
            message = f"Could not read Orca runtime metadata at {path}. Start the Orca app first."
        return LocalRefusal("runtime_unavailable", message)

    def do_diagnostics_memory(self, flags):
        idle, worktrees = {"cpu": 0, "memory": 0}, {}
        for pane in self.live() + self.dead():
            adopted = "adoptedAt" in pane
            if pane.get("dead") == "noticed" or (adopted and self.before("1.4.251")):
                continue
            name = (self.project_of(pane) or {}).get("displayName", "")
            about = {"worktreeId": pane["worktreeId"], "worktreeName": name, "repoName": name, "history": []}
            about |= {"repoId": pane["worktreeId"].partition("::")[0], "sessions": []}
            worktree = worktrees.setdefault(pane["worktreeId"], idle | about)
            session = {"sessionId": pane["ptyId"], "paneKey": None if adopted else pane["paneKey"], "pid": pane["pid"]}
            worktree["sessions"].append(session | {"cpu": 0, "memory": 1 << 22 if is_running(pane) else 0})
            worktree["memory"] += worktree["sessions"][-1]["memory"]
        app = idle | dict.fromkeys(("main", "renderer", "other"), idle) | {"history": []}
        sizes = "totalMemory freeMemory availableMemory usedMemory memoryUsagePercent cpuCoreCount loadAverage1m"
        host = dict.fromkeys(sizes.split(), 1) | {"availableMemorySource": "proc-meminfo"}
        totals = {"totalCpu": 0, "totalMemory": sum(worktree["memory"] for worktree in worktrees.values())}
        totals |= {"processMemoryMetric": "rss", "collectedAt": milliseconds()}
        return {"app": app, "worktrees": list(worktrees.values()), "host": host} | totals

    def do_repo_add(self, flags):
        path, kind = os.path.abspath(flags["path"]), flags.get("kind", "git")
        top = git_top(path)
        if kind == "git" and not (top and os.path.isdir(path)):
            raise Refusal("runtime_error", f"Not a valid git repository: {path}")
        if top and (self.quirks["repo_add_top"] or (kind == "git" and not self.before("1.4.240"))):
            path, kind = top, "git"
        return {"repo": repo_of(self.register(path, kind))}

    def do_repo_list(self, flags):
        return {"repos": [repo_of(setup) for setup in self.setups]}

    def do_project_setups(self, flags):
        local = self.setups if flags.get("host", "local") == "local" else []
        return {"setups": [setup for setup in local if flags.get("project") in (None, setup["projectId"])]}

    def do_project_setup_update(self, flags):
        setup = self.find_setup(flags)
        fields = {"display-name": "displayName", "state": "setupState", "method": "setupMethod"}
        setup.update({fields.get(name, name): flags[name] for name in (*fields, "kind", "path") if name in flags})
        return setup_result(setup)

    def do_project_setup_delete(self, flags):
        setup = self.find_setup(flags)
        # Any tab the project ever had counts as a saved workspace detail.
        used = any(pane["worktreeId"] == worktree_id(setup) for pane in self.panes)
        if used and "force" not in flags and not self.before("1.4.251"):
            raise Refusal("runtime_error", "The project has terminals or saved workspace details. Pass --force.")
        self.setups.remove(setup)
        return setup_result(setup)

    def do_terminal_create(self, flags):
        setup = self.find_worktree(flags)
        swallow = "command" in flags and self.spend("swallow")
        pane = self.open_tab(setup, flags.get("title"), flags.get("command"), swallow)
        if "focus" in flags:
            self.state["focused"] = pane["tabId"]
        extra = {"executionHostId": "local", "hostPlatform": "linux"}
        if self.quirks["window"]:
            extra |= {"surface": "visible", "processId": pane["pid"]}
        else:
            hidden = f"Terminal {pane['handle']} is running, but Orca could not make it discoverable."
            advice = f"Run `orca terminal focus --terminal {pane['handle']}` to reveal and focus it."
            extra |= {"surface": "background", "warning": f"{hidden} {advice}"}
        return {"terminal": pick(pane, "handle tabId paneKey ptyId worktreeId title") | extra}

    def do_terminal_list(self, flags):
        only = worktree_id(self.find_worktree(flags)) if "worktree" in flags else None
        linger = self.quirks["linger"] if self.quirks["window"] else 0
        closing = [pane for pane in self.panes if time.time() < pane["closedAt"] + linger]
        panes = {pane["handle"]: pane for pane in closing + self.dead() + self.live()}.values()
        rows = [self.row(pane, pane.get("dead") != "noticed") for pane in panes if only in (None, pane["worktreeId"])]
        if self.quirks["orphans"]:
            rows = [row | dict.fromkeys(("tabId", "leafId"), f"pty:{row['ptyId']}") for row in rows]
        rows = [row | {"ptyId": None} if row["tabId"] == self.quirks["no_pty"] else row for row in rows]
        limit = flags.get("limit", 200)
        asked, omitted = ([], ["local"]) if self.state["daemon_down"] else (["local"], [])
        result = {"terminals": rows[:limit], "totalCount": len(rows), "truncated": len(rows) > limit}
        result["hostScope"] = {"hostIds": asked, "omittedHostIds": omitted}
        return result | {"topologyRevisions": {row["worktreeId"]: 0 for row in rows}}

    def do_terminal_show(self, flags):
        pane, window = self.find_pane(flags), self.quirks["window"]
        extra = {"paneRuntimeId": 1 if window else -1, "rendererGraphEpoch": 1 if window else 0}
        connected = is_running(pane) or (pane in self.dead() and pane["dead"] != "noticed")
        if connected:
            extra["agentWait"] = None
        elif pane["closedAt"]:
            extra["exitCause"] = {"kind": "unknown", "reason": "stop_unverified"}
        else:
            extra["exitCause"] = {"kind": "exited", "exitCode": 0}
        return {"terminal": self.row(pane, connected) | extra}

    def capture(self, pane, screen):
        """The lines of a pane's screen or stream, and its draft."""
        if not is_running(pane):
            return [], ""
        # Orca's stream makes nonsense of a full-screen program, so -a reads what lies behind one.
        how = [] if screen else ["-J", "-a"] if pane["fullScreen"] == "1" else ["-J", "-S", "-"]
        cursor = ["display-message", "-p", "-t", pane["pane"], "#{cursor_x} #{cursor_y}"]
        place, _, text = self.tmux(cursor, ["capture-pane", "-p", "-t", pane["pane"], *how]).partition("\n")
        lines, draft = [line.rstrip() for line in (text if screen else text.rstrip()).split("\n")], ""
        if screen:
            lines, draft = lift_draft(lines, *map(int, place.split()), self.quirks["draft_marks"])
            lines = list(filter(None, lines))
        return lines, draft

    def do_terminal_read(self, flags):
        check(not ("screen" in flags and "cursor" in flags), "--screen cannot be used with --cursor")
        pane, screen = self.find_pane(flags), "screen" in flags and not self.quirks["screen_unavailable"]
        lines, draft = self.capture(pane, screen)
        if screen and not lines:  # Orca takes a blank screen for none
            screen = False
            lines, draft = self.capture(pane, screen)
        limit = min(flags.get("limit", 2000 if "cursor" in flags else 120), 2000)
        first = flags.get("cursor", max(0, len(lines) - limit))
        tail, finished = lines[first : first + limit], max(0, len(lines) - 1)
        status = "running" if is_running(pane) else "exited"
        result = {"handle": pane["handle"], "status": status, "tail": tail, "returnedLineCount": len(tail)}
        result |= {"truncated": False, "limited": len(lines) - flags.get("cursor", 0) > limit}
        result |= {"oldestCursor": "0", "nextCursor": str(min(first + limit, finished)), "latestCursor": str(finished)}
        result["source"] = "screen" if screen else "screen-unavailable" if "screen" in flags else "stream"
        return {"terminal": result | ({"draft": draft} if draft else {})}

    def do_terminal_send(self, flags):
        if not flags.keys() & {"text", "enter", "interrupt"}:
            raise Refusal("invalid_argument", "Missing terminal send payload")
        is_prompt = "text" in flags and "enter" in flags and "interrupt" not in flags
        for name in flags.keys() & {"wait-submit", "retry-request"}:
            check(is_prompt, f"--{name} needs --text and --enter, without --interrupt")
        pane, text = self.find_pane(flags, "terminal_not_writable"), flags.get("text", "")
        keys = os.fsencode(text + "\r" * ("enter" in flags) + "\x03" * ("interrupt" in flags))
        result = {"handle": pane["handle"], "accepted": True, "bytesWritten": len(keys)}
        if is_prompt and pane["program"] not in ("bash", "dash", "sh"):  # any other program passes for an agent
            self.tmux(*paste(pane["handle"], "-p"), text=text.replace("\x1b", "<ESC>"))
            return {"send": result | {"prompt": {"requestId": uuid(), "stages": ["input_accepted"]}}}
        for start in range(0, len(keys), 900):  # tmux takes only so many arguments
            self.tmux(["send-keys", "-t", pane["pane"], "-H", *keys[start : start + 900].hex(" ").split()])
        return {"send": result}

    def do_terminal_close(self, flags):
        live = self.live()
        pane, whole = self.find_pane(flags, live=live), "tab" in flags
        in_tab = [other for other in live + self.dead() if other["tabId"] == pane["tabId"]]
        if not self.project_of(pane) or (whole and (self.quirks["close_tab_fails"] or not in_tab)):
            raise Refusal("runtime_error", "tab_not_found")
        doomed = [other for other in in_tab if whole or other["handle"] == pane["handle"]]
        self.update(doomed, closedAt=time.time())
        if running := list(filter(is_running, doomed)):
            # Whatever outlives the hangup loses its parent, so note it now for reboot() and stop().
            self.state["strays"] += self.family({other["pid"] for other in running})
            self.save()  # the caller may be running in this very tab
            self.tmux(*(["kill-session", "-t", other["handle"]] for other in running))
        return {
            "close": pick(pane, "handle tabId") | {"ptyKilled": not whole} | ({"closeMode": "tab"} if whole else {})
        }

    def do_terminal_rename(self, flags):
        pane, title = self.find_pane(flags, "terminal_exited"), flags.get("title")
        self.update([other for other in self.panes if other["tabId"] == pane["tabId"]], title=title)
        self.tmux(["select-pane", "-t", pane["pane"], "-T", ""])
        return {"rename": pick(pane, "handle tabId") | {"title": title}}

    def do_terminal_switch(self, flags):
        pane = self.find_pane(flags, "terminal_exited")
        if self.quirks["window"]:
            self.state["focused"] = pane["tabId"]
        return {"focus": pick(pane, "handle tabId worktreeId") | {"navigated": self.quirks["window"]}}

    def do_terminal_split(self, flags):
        source = self.find_pane(flags, "terminal_exited")
        splits, retry = self.state["splits"], flags.get("retry-split")
        leaf, tab = retry or uuid(), source["tabId"]
        if not retry:
            splits[leaf] = {"of": source["leafId"], "command": flags.get("command")}
            splits[leaf]["fate"], self.quirks["split_timeout"] = self.quirks["split_timeout"], None

        def failure(message, pending=False):
            return Refusal("runtime_error", message, splitId=leaf, tabId=tab, splitMayStillComplete=pending)

        if (split := splits.get(leaf, {})).get("of") != source["leafId"]:
            raise failure(f"This Orca host has no record of split {leaf} from this terminal; it was not split again.")
        opens = split["fate"] in ((None, "made", "late") if retry else (None, "made"))
        if opens and not any(pane["leafId"] == leaf for pane in self.panes):
            title = source["title"] if self.quirks["window"] else None
            self.start(source | {"leafId": leaf, "title": title}, split["command"])
        if not opens or (split["fate"] and not retry):
            timed_out = "Timed out waiting for split pane handle"
            if self.before("1.4.251"):
                raise Refusal("runtime_error", timed_out)
            raise failure(f"{timed_out}: pane {leaf} in tab {tab} may still open and run its command.", pending=True)
        for pane in self.live():
            if pane["leafId"] == leaf:
                return {"split": pick(pane, "handle tabId") | {"paneRuntimeId": 2 if self.quirks["window"] else -1}}
        raise failure(f"Split pane {leaf} in tab {tab} opened and was then closed.")

    def run(self, command, flags):
        if not self.quirks["running"] and command != "status":
            raise self.outage()
        if self.quirks["fail"] == command:
            raise Refusal("runtime_error", f"{command} failed")
        if "terminal" in flags and self.spend("stale_once"):
            raise Refusal("terminal_handle_stale")
        self.time_out("timeout_before", command)
        result = getattr(self, "do_" + command.replace(" ", "_").replace("-", "_"))(flags)
        self.time_out("timeout_after", command)
        return result

    def time_out(self, quirk, command):
        if self.quirks[quirk] == command:
            self.quirks[quirk] = None
            raise Refusal("runtime_timeout")


def paste(handle, *options):
    """The tmux commands that type their standard input and then Enter."""
    buffer, target = ["-b", uuid()], ["-t", f"{handle}:"]
    put = ["paste-buffer", "-dr", *options, *buffer, *target]
    return [["load-buffer", *buffer, "-"], put, ["send-keys", *target, "-H", "0d"]]


def worktree_id(setup):
    return f"{setup['repoId']}::{setup['path']}"


def is_running(pane):
    return "pane" in pane  # tmux's id for it, which only App.live adds


def milliseconds():
    return int(time.time() * 1000)


def repo_of(setup):
    hooks = {"mode": "auto", "setupRunPolicy": "run-by-default", "setupAgentStartupPolicy": "start-immediately"}
    hooks["scripts"] = {"setup": "", "archive": ""}
    extra = {"badgeColor": GREY, "addedAt": setup["createdAt"], "gitUsername": "", "hookSettings": hooks}
    return pick(setup, "id path displayName kind") | extra


def setup_result(setup):
    project = {"id": setup["projectId"], "badgeColor": GREY, "sourceRepoIds": [setup["repoId"]]}
    project |= pick(setup, "displayName kind createdAt updatedAt")
    return {"result": {"project": project, "setup": setup, "repo": repo_of(setup)}}


def answer(folder, argv, cwd="/", variables=(), gone=lambda: False):
    """The command's result, or a string to print as it is. `variables` are the forbidden ones that the caller has."""
    with locked(folder) as app:
        app.state["calls"].append(argv)
        command, given = split_arguments(argv)
        broken = broken_rules(command, given, variables)
        app.state["violations"] += broken
    if broken:
        raise Refusal("runtime_error", "; ".join(broken))
    if argv == ["--version"]:
        return app.quirks["version"]
    flags = parse_flags(command, given, app.before("1.4.251"))
    if "help" in flags:
        return " ".join([f"Usage: orca {command}", *(f"[--{spec}]" for spec in FLAGS[command].split())])
    if "path" in flags:
        flags["path"] = os.path.join(cwd, flags["path"])
    give_up = time.monotonic() + 600
    while App(folder).quirks["hang"] == command and time.monotonic() < give_up:
        time.sleep(0.05)
        if gone():
            raise Refusal("runtime_timeout")
    with locked(folder) as app:
        return "Segmentation fault {" if app.quirks["garble"] == command else app.run(command, flags)


def printed(folder, argv, **caller):
    """The command's exit status, stdout and stderr."""
    try:
        result = answer(folder, argv, **caller)
    except Refusal as refusal:
        error = {"code": refusal.code, "message": str(refusal)} | ({"data": refusal.data} if refusal.data else {})
        if "--json" not in argv:
            return 1, "", f"{refusal}\n"
        call, runtime = ("local", None) if isinstance(refusal, LocalRefusal) else (uuid(), RUNTIME_ID)
        envelope = {"id": call, "ok": False, "error": error, "_meta": {"runtimeId": runtime}}
        return 1, json.dumps(envelope, indent=2) + "\n", ""
    if "--json" in argv and not isinstance(result, str):
        envelope = {"id": uuid(), "ok": True, "result": result, "_meta": {"runtimeId": RUNTIME_ID}}
        if argv[0] == "status":
            envelope |= {"id": "local-status", "_meta": {"runtimeId": result["runtime"]["runtimeId"] or "none"}}
        result = json.dumps(envelope, indent=2, ensure_ascii=False)
    return 0, f"{result}\n", ""


class Call(socketserver.BaseRequestHandler):
    """One run of CLIENT. Every field that either side sends, but stdout, ends in a NUL."""

    def handle(self):
        fields = []
        received = b""
        while not fields or len(fields) < 3 + int(fields[0]):
            if not (more := self.request.recv(65536)):
                return
            received += more
            fields = [os.fsdecode(field) for field in received.split(b"\0")[:-1]]
        _, cwd, variables, *argv = fields
        status, out, err = printed(self.server.folder, argv, cwd=cwd, variables=variables.split(), gone=self.gone)
        with suppress(ConnectionError):
            self.request.sendall(os.fsencode(f"{status}\0{err}\0{out}"))

    def gone(self):
        # The request has been read, so a readable socket is a closed one.
        return bool(select.select([self.request], [], [], 0)[0])


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Call)
        self.folder = folder
