"""One throwaway computer: a HOME, a host, three harnesses, and a bots folder driven through obk's command line.

To keep a test fast and steady:
  - Most of the suite's time goes into starting Python. `obk` and `run` stay in the test's process, though `run` starts
    a real one under --thorough. Use `start` when the test always needs a separate process.
  - A command that changes the inbox starts the announcer in the background. `obk` and `run` wait for it to end, unless
    the test has used `obk notify`.
  - Wait for an event with `wait`, `heard` or `until`, and never for a fixed time. `hurry` and `pass_time` skip ahead.
  - `reboot` first lets running turns end, and `cut_power` does not.
  - To compare a session's whole status row later, take it from `wait`, which returns it only once it is complete.
"""

import io
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import obk
from obk import Processes, drop_jobs, jobs, main, wait_until, yaml_load
from rigs import homes, standin
from rigs.drivers import FakeOrcaDriver, OrcaDriver, TmuxDriver
from rigs.folders import walk
from rigs.inside import state_of

KIT = Path(__file__).parents[2]
HARNESSES = ("claude", "codex", "pi")
FATHER = "bot-father/daily"
ONLY_LOOKING = {"status", "inbox", "health", "usage", "search", "log", "roster", "digest"}
# Imported, because running obk.py as a script compiles it every time.
RUN_OBK = f"import gc, sys; gc.disable(); sys.path.append({str(KIT)!r}); import obk; sys.exit(obk.main())"
# The interpreter behind the virtualenv, which is the one that a command run in this process names in the launcher.
PYTHON = [os.path.realpath(sys._base_executable) if sys.prefix != sys.base_prefix else sys.executable, "-I", "-S"]
PROGRAM = [*PYTHON, "-c", RUN_OBK]


def with_flags(args, *flags):
    """After the command's own, since a granted rule matches the start of a line, but before a job's command."""
    end = args.index("--") if "--" in args else len(args)
    return [*args[:end], *flags, *args[end:]]


def command_lines():
    """Every process's. Where /proc is there, this reads far less than obk's own look."""
    if sys.platform != "linux":
        yield from (each.argv for each in Processes().all().values())
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            yield os.fsdecode(file.read(1 << 16)).rstrip("\0").split("\0")


def checked(ran, status):
    assert ran.returncode == status, f"{ran.args}: {ran.stderr}{ran.stdout[-2000:]}"
    assert "Traceback" not in ran.stderr and "a fault in obk" not in ran.stderr, ran.stderr
    return ran


class World:
    """`host` is tmux, orca (the fake) or the path of a real Orca. `real` is the PATH that has the real harnesses."""

    def __init__(self, folder, model, host="tmux", real=None, bots="my bots", subscribed=False):
        self.folder, self.model, self.real = folder, model, real
        self.home, self.bots, self.tools = folder / "home", folder / bots, folder / "tools"
        self.program = PROGRAM
        self.spares_processes = False  # whether `run`, like `obk`, stays in this process where it can
        self.notifies = False  # with a command of the test's, which may keep an announcer for long
        self.home.mkdir(parents=True)
        self.tools.mkdir()
        for name in ("git", "tmux", *([] if obk.HAS_PROC else ["lsof"])):
            (self.tools / name).symlink_to(shutil.which(name))
        for name in ("notify-send", "osascript"):  # so that no test shows anything on this computer's desktop
            (self.tools / name).symlink_to(shutil.which("false"))
        path = os.pathsep.join(filter(None, [str(self.tools), real, "/usr/bin", "/bin"]))
        self.env = {
            "HOME": str(self.home),
            "PATH": path,
            "SHELL": "/bin/sh",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
        }
        # Whatever Orca this computer has, only the live layer may find it.
        self.env["OBK_ORCA"] = "no-orca"
        if real:
            self.env |= homes.prepare_home(self.home, model.port)
            if subscribed:
                homes.subscribe(self.home, self.env)
        else:
            standin.install(self.tools, model.port)
        if host in ("tmux", "orca"):
            self.host = TmuxDriver(self) if host == "tmux" else FakeOrcaDriver(self)
        else:
            # A real Orca needs the real HOME, so the stand-ins are sent elsewhere by their own variables.
            self.env |= {standin.FOLDER_VARIABLES[name]: str(self.harness_folder(name)) for name in HARNESSES}
            self.env |= {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
            self.host = OrcaDriver(self, host)

    # obk

    def start(self, *args, env=None, cwd=None, program=None):
        argv = [*(program or self.program), *(args if cwd else with_flags(args, "--bots", self.bots))]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, cwd=cwd or self.folder, env=self.env | (env or {}), text=True, **pipes)

    def run(self, *args, status=0, **how):
        """A command's output as a person sees it."""
        if self.spares_processes and self.can_run_here(**how):
            return self.run_here(args, status, **how)
        process = self.start(*args, **how)
        out, err = process.communicate(timeout=120)
        self.after(args)
        return checked(subprocess.CompletedProcess(args, process.returncode, out, err), status)

    def obk(self, *args, status=0, **how):
        """A command's JSON."""
        args = with_flags(args, "--json")
        if self.can_run_here(**how):
            return json.loads(self.run_here(args, status, **how).stdout)
        return json.loads(self.run(*args, status=status, **how).stdout)

    def can_run_here(self, env=None, **how):
        """Threads share the environment, and a process reads its time zone once."""
        alone = threading.current_thread() is threading.main_thread()
        return alone and not how and self.program is PROGRAM and "TZ" not in (env or {})

    def run_here(self, args, status, env=None):
        """In this process, since starting Python is most of a short call."""
        out, err = io.StringIO(), io.StringIO()
        variables = mock.patch.dict(os.environ, self.env | (env or {}), clear=True)
        no_input = mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
        table = mock.patch.object(obk, "PS_TABLE", obk.PsTable())
        with variables, no_input, table, chdir(self.folder), redirect_stdout(out), redirect_stderr(err):
            returned = main([str(word) for word in with_flags(args, "--bots", self.bots)])
        self.after(args)
        return checked(subprocess.CompletedProcess(args, returned, out.getvalue(), err.getvalue()), status)

    def after(self, args):
        """Let the announcer that a command started end, or it would have files open that the test goes on to change."""
        self.notifies |= "notify" in args[:1]
        if not self.notifies and ONLY_LOOKING.isdisjoint(args[:1]):
            self.await_announcers()

    def await_announcers(self):
        line = [str(self.bots / ".obk/bin/obk"), obk.ANNOUNCER]
        wait_until(lambda: not any(argv[-2:] == line for argv in command_lines()), 20)

    def refusal(self, *args, status=1, **how):
        """The one line that a failing command prints."""
        [line] = self.run(*args, status=status, **how).stderr.splitlines()
        assert line.startswith("obk: ")
        return line

    def killed(self, step, *args, **how):
        """Kill a command just before its Nth step. False if it has fewer, and so ran to its end."""
        # A sweep lasts until pids come round, and another world's harness would then be taken for one of these.
        for entry in self.harness_folder("claude").glob("sessions/*.json"):
            if not Processes().get(int(entry.stem)):
                entry.unlink(missing_ok=True)
        dying = self.start(*args, program=[*PYTHON, KIT / "tests/rigs/dying.py", str(step)], **how)
        err = dying.communicate(timeout=120)[1]
        assert dying.returncode in (0, -signal.SIGKILL), err
        return bool(dying.returncode)

    def init(self, harness="claude"):
        self.trust()
        return self.answer_hook_reviews(self.obk("init", "--harness", harness))

    def seed(self):
        """A bots folder with nothing running, and a Bot Father that stays paused."""
        self.trust()
        self.obk("init", "--harness", "claude", status=1, env={"PATH": str(self.without("claude"))})
        self.append("bots/bot-father/bot.yaml", "paused: true\n")

    def without(self, *missing):
        """A folder for PATH that has every tool but these."""
        folder = self.folder / "-".join(["without", *missing])
        folder.mkdir(exist_ok=True)
        for tool in self.tools.iterdir():
            if tool.name not in missing and not (folder / tool.name).exists():
                (folder / tool.name).symlink_to(tool)
        return folder

    def add(self, label, harness="claude", *flags):
        bot, session = label.split("/")
        if not (self.bots / "bots" / bot).exists():
            self.obk("bot", "create", "--name", bot, "--harness", harness, "--charter", f"The charter of {bot}.")
        self.obk("session", "add", "--bot", bot, "--name", session, "--harness", harness, *flags)

    def up(self, *args, **how):
        """Each tab's report, by bot/session; the ops tab's session is None."""
        answer = self.answer_hook_reviews(self.obk("up", *args, **how))
        return {f"{tab['bot']}/{tab['name']}": tab for tab in answer["tabs"]}

    def sessions(self, **how):
        return {f"{row['bot']}/{row['session']}": row for row in self.obk("status", **how)["sessions"]}

    def session(self, label):
        return self.sessions()[label]

    def wait(self, label, state="idle"):
        """The session's row, once it is in this state."""
        row = self.reach(label, state)
        if state == "waiting":  # a harness signals its question before it draws it
            self.until(lambda: self.shows_question(row), label)
        # `status` reads what the hooks wrote before it looks at the harness, so the first row that has the new state
        # can still have the `since` and `last_turn` of the old one.
        later = self.session(label)
        return later if later["state"] == state else row

    def reach(self, label, state="idle"):
        return self.until(lambda: (row := self.session(label))["state"] == state and row, label)

    def shows_question(self, row):
        lines = [line for line in self.host.screen(row).splitlines() if line.strip()]
        return (seen := obk.HARNESSES[row["harness"]].read_screen(lines)) and seen.state == "waiting"

    def until(self, ready, label=None, timeout=60):
        began = time.monotonic()
        while not (result := ready()):
            if (waited := time.monotonic() - began) > timeout:
                row = label and self.session(label)
                screen = row and row["tab"] and self.host.screen(row)
                running = [argv[-3:] for argv in self.own_processes()]
                raise AssertionError(f"timed out: {row}\n{screen}\nobk's processes: {running}")
            # Asking often takes the processor from what is waited for.
            time.sleep(min(0.05 + waited / 4, 0.5))
        return result

    def own_processes(self):
        """Those of obk that act on this fleet."""
        launcher = str(self.bots / ".obk/bin/obk")
        return [argv for argv in command_lines() if launcher in argv[1:]]

    def stop_jobs(self):
        """They outlive the host, as they are meant to."""
        if (self.bots / ".obk/jobs").exists():
            with state_of(self.bots) as state:
                drop_jobs(state, jobs(state, "1"))

    # Mail

    def acting_as(self, address):
        return {"OBK_CLIENT": address[1:]} if address.startswith("@") else {"OBK_SESSION": address}

    def send(self, to, text, *flags, by="@owner"):
        return self.obk("message", "send", "--to", to, "--text", text, *flags, env=self.acting_as(by))

    def check(self, address, *flags):
        """The text of each letter that this reads."""
        return [each["body"] for each in self.obk("message", "check", *flags, env=self.acting_as(address))["messages"]]

    def letter(self, sent):
        return next(each for each in self.obk("message", "list", "--limit=0")["messages"] if each["id"] == sent["id"])

    # The person

    def trust(self):
        if self.real:
            homes.trust_folder(self.home, self.bots)

    def accept(self):
        """The yes to what a hand edit or a clone asks for."""
        return self.obk("permission", "accept")["accepted"]

    def approval(self, label, level):
        bot, session = label.split("/")
        self.obk("permission", "approval", "--bot", bot, "--session", session, "--approval", level)

    def answer_hook_reviews(self, answer):
        for tab in answer["tabs"]:
            if "trust the hooks" in tab.get("blockedReason", ""):
                self.choose(f"{tab['bot']}/{tab['name']}", "2")
        return answer

    def choose(self, label, keys):
        """Answer the question in a tab. A menu that has only just been drawn can drop keys."""
        row = self.session(label)
        asked = row["waiting_for"]

        def answered():
            self.host.type(row, keys)
            time.sleep(0.5)
            if self.session(label)["waiting_for"] == asked:
                self.host.type(row, "\r")
                time.sleep(0.5)
            return self.session(label)["waiting_for"] != asked

        self.until(answered, label)

    def choose_with_arrows(self, label, choice):
        """In a menu without numbers. Claude Code 2.1 can drop a key, or go back to its default after a quick one."""
        row = self.session(label)

        def answered():
            time.sleep(1.2)
            if self.session(label)["waiting_for"] != row["waiting_for"]:
                return True
            before = self.host.screen(row)
            self.host.type(row, "\r" if f"❯ {choice}" in before else "\x1b[B")
            wait_until(lambda: self.host.screen(row) != before, 5)
            return False

        self.until(answered, label)

    def dismiss(self, label):
        """Escape from a question, which drops keys while it is new."""

        def gone():
            self.host.type(self.session(label), "\x1b")
            return wait_until(lambda: self.session(label)["state"] != "waiting", 5)

        self.until(gone, label)

    def type(self, label, text):
        row = self.reach(label)
        self.host.type(row, text)
        if self.real:
            # Claude Code and Codex take an Enter right after text for part of a paste.
            self.until(lambda: "".join(text.split())[-20:] in self.input_line(row), label)
            time.sleep(0.5)
        self.host.type(row, "\r")

    def input_line(self, row):
        """The screen from its last prompt mark on, without spaces. An earlier turn can have the same text."""
        return "".join(re.split("(?m)^ *[›❯]", self.host.screen(row))[-1].split())

    def say(self, label, text):
        """Hold one turn, and return the request that the model got."""
        before = len(self.model.requests)
        self.type(label, text)
        return self.heard(label, text, before)

    def heard(self, label, text, after=0):
        """Wait for the turn that brings the model this text to be answered, recorded and over."""
        request = self.model.wait_for(text, after)
        self.until(lambda: (record := self.kept(label)) and self.answered(record, request), label)
        self.reach(label)
        return request

    def answered(self, record, request):
        replies = [later.reply for later in self.model.requests[self.model.requests.index(request) :]]
        return any(f'"{reply}"' in record.read_text() for reply in replies)

    def clear(self, label):
        row = self.session(label)
        self.type(label, "/new" if row["harness"] == "pi" else "/clear")
        if row["harness"] != "codex":
            self.until(lambda: self.session(label)["conversation"] != row["conversation"], label)
            # The hook that has named the new conversation goes on to write the book.
            self.until(lambda: not any("hook" in each.argv for each in Processes().family([row["pid"]])), label)
        elif self.real:  # it tells nobody until the next prompt
            self.until(lambda: "scripted reply" not in self.host.screen(row), label)

    def kill(self, row):
        """Returns once its start script has told obk of its end."""
        script = Processes().get(Processes().get(row["pid"]).parent).argv
        os.kill(row["pid"], signal.SIGKILL)
        if "/.obk/start/" in script[-1]:
            token = os.path.basename(script[-1])
            self.until(lambda: not any(each.argv[-1].endswith(token) for each in Processes().all().values()))

    def reboot(self):
        """Once the turns that can end have. To cut one off, have the model stall it."""
        self.until(lambda: sum(row["state"] == "working" for row in self.sessions().values()) <= self.model.stalled)
        self.cut_power()

    def cut_power(self):
        self.stop_clock()
        self.host.power_off()
        self.until(lambda: not any(row["pid"] or row["tab"] for row in self.sessions().values()))
        self.await_announcers()
        # A hook has a process group of its own, so it can outlive its tab and still write.
        self.until(lambda: not any(cwd.is_relative_to(self.bots) for cwd in Processes().folders().values()))
        with suppress(obk.ObkError, sqlite3.Error), state_of(self.bots) as state:
            if state.recall(obk.FLEET_UP):
                state.remember(obk.FLEET_UP, "an earlier boot")
                state.remember(obk.AWAKE, json.dumps({"awake": obk.awake_time(state), "boot": "an earlier boot"}))

    def stop_clock(self):
        """It outlives the host, as it is meant to. A state.db in another format is left as it is."""
        with suppress(obk.ObkError, OSError, sqlite3.Error), state_of(self.bots) as state:
            if state.recall(obk.FLEET_UP):
                obk.stop_clock(state)
        if not self.notifies:
            self.await_announcers()

    def hurry(self):
        """Make every planned retry due now."""
        with state_of(self.bots) as state:
            now = time.time()
            obk.SETBACKS.update(state, {"next_try": now}, "phase = 'waiting' AND next_try > ?", now)

    def pass_time(self, awake):
        """As if the computer had been awake for that many seconds more."""
        with state_of(self.bots) as state, state.transaction():
            obk.note_awake_time(state)
            noted = json.loads(state.recall(obk.AWAKE))
            state.remember(obk.AWAKE, json.dumps(noted | {"awake": noted["awake"] + awake}))

    def git(self, *args, cwd=None):
        argv = ["git", "-c", "user.name=Owner", "-c", "user.email=owner@example.com", *args]
        return subprocess.check_output(argv, cwd=cwd or self.bots, env=self.env, text=True, stderr=subprocess.STDOUT)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "Save the fleet")

    # Files

    def write(self, name, text):
        path = self.bots / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def read(self, name):
        return (self.bots / name).read_bytes().decode()

    def append(self, name, text):
        self.write(name, self.read(name) + text)

    def replace(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def entry(self, label):
        bot, session = label.split("/")
        return yaml_load(self.read(f"bots/{bot}/sessions.yaml"))["sessions"][session]

    def history(self, label):
        return [(past["session"], past["ended"]) for past in self.entry(label).get("history", [])]

    def kept(self, label):
        return next(self.bots.glob(f".obk/kept/*/{self.session(label)['conversation']}/*.jsonl"), None)

    def records(self, conversation):
        return walk(self.home, f"*{conversation}.jsonl")

    def harness_folder(self, harness):
        return self.home / standin.USUAL_FOLDERS[harness]

    def misbehave(self, harness, how):
        """Returns the file whose removal ends it."""
        self.harness_folder(harness).mkdir(parents=True, exist_ok=True)
        (path := self.harness_folder(harness) / how).touch()
        return path

    def launches(self, harness="claude"):
        log = self.harness_folder(harness) / "launches.log"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def snapshot(self):
        """Every file's identity, age and content. SQLite's side files and Orca's cache change with readers."""
        wait_until(lambda: not self.own_processes(), 5)  # the clock signs off a moment after a turn's end
        passing = ("-wal", "-shm", obk.Orca.CALM_FILE)
        files = (path for path in walk(self.bots) if path.is_file() and not path.name.endswith(passing))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns, path.read_bytes()) for path in files}

    def hook_errors(self):
        log = self.bots / ".obk/logs/hooks.log"
        return log.read_text() if log.exists() else ""
