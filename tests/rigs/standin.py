"""A stand-in for Claude Code, Codex and Pi: it fires obk's real hooks, keeps a record and talks to the scripted model.

It copies only what obk relies on, and proves nothing about the harnesses; the real layer runs the same tests on them.
A file in its folder makes it misbehave: `ask` (a start-up question), `crash`, `no-hooks`, `no-models`, `ghost` (Claude
Code suggests a prompt), `too-small` (to compact), or the name of a start-up menu. `@@ask@@` in a prompt brings the
question whether to run a tool. Every answer to a menu goes to `answers.log` there. While idle it answers its bell, or
as Codex runs its queue, unless there is a file `deaf`. It notes all it does in `~/standin-trace.log`, if that exists.
It runs each command that the model calls for, and reports a failed request as its harness does, without retrying.
"""

import codecs
import json
import os
import re
import select
import socket
import subprocess
import sys
import termios
import time
import tty
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "pi": "PI_CODING_AGENT_DIR"}
USUAL_FOLDERS = {"claude": ".claude", "codex": ".codex", "pi": ".pi/agent"}
RULE = "─" * 40
ENTER, ESCAPE, UP, DOWN = ("\r", "\n"), "\x1b", "\x1b[A", "\x1b[B"
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
SAVE_CURSOR, RESTORE_CURSOR, SHOW_CURSOR, HIDE_CURSOR = "\x1b7", "\x1b8", "\x1b[?25h", "\x1b[?25l"
LEAVING = ("No, exit", "Back to Agent Command Center", "Update now", "trust: Escape", "bypass: Escape")

# In the order they come. A choice starts with its mark if it is the default, and else with a tab.
CLAUDE_MENUS = {
    "trust": """
{rule}
 Trust this repository?

 {root}

 Files here can run code without asking. Learn more: https://code.claude.com/docs/en/permissions

 ❯ No, exit
 \t Yes, I trust this repository

 enter to confirm · esc to cancel""",
    "older-trust": """
{rule}
 Accessing workspace:

 {cwd}

 Quick safety check: Is this a project you created or one you trust? (Like your own code, a well-known open source \
project, or work from your team). If not, take a moment to review what's in this folder first.

 Claude Code'll be able to read, edit, and execute files here.

 Security guide

 ❯ No, exit
 \t Yes, I trust this folder

 Enter to confirm · Esc to cancel""",
    "mcp": """
{rule}
  New MCP server found in this project: notes

  MCP servers may execute code or access system resources. All tool calls require approval. Learn more in the MCP \
documentation.

  \t Use this MCP server
  \t Use this and all future MCP servers in this project
  ❯ Continue without using this MCP server

  enter to confirm · esc to reject""",
    "bypass": """
{rule}
  WARNING: Claude Code running in Bypass Permissions mode

  By proceeding, you accept all responsibility for actions taken while running in Bypass Permissions mode.

  ❯ No, exit
  \t Yes, I accept

  enter to confirm · esc to cancel""",
}
CLAUDE_APPROVAL = """
{rule}
 Bash command

 {command}

 Do you want to proceed?
 ❯ 1. Yes
 \t 2. Yes, and always allow access to {root} from this project
 \t 3. Yes, and switch to auto mode · auto mode handles these prompts for you
 \t 4. No

 tab to amend · esc to cancel
{rule}"""
CODEX_MENUS = {
    "update": """
  Update available · 0.177.3 → 0.999.0
  Release notes: https://github.com/openai/codex/releases/latest

› 1. Update now (runs `npm install -g @openai/codex`)
\t 2. Skip
\t 3. Skip until next version

  enter continue · esc skip""",
    "trust": """
  Folder access
  {cwd}

  Note: You’re in a subdirectory of a Git project. Trusting will apply to the repository root:
  {root}

  Trust this folder? Codex can read, edit, and run files here, subject to your permission settings. Folder settings \
can run code automatically, even without a model request. Continue only if you trust these files. Your trust decision \
will be saved.

› 1. Trust and continue
\t 2. Back to Agent Command Center

  enter continue · esc back · ^c quit""",
    "review": """
  Hooks need review
  {hooks} new or changed.
  Hooks can run outside the sandbox after you trust them.


› 1. Review hooks
\t 2. Trust all and continue
\t 3. Continue without trusting (hooks won't run)

  enter confirm · esc skip""",
    "new-model": """
  Meet GPT-6 Sol

  Our latest Sol is more intelligent and more efficient so your usage limits go further. This model is a great daily \
driver for complex tasks, especially coding.

› 1. Try new model
\t 2. Use existing model

  enter/esc confirm · ^c quit""",
    "sign-in": """
  Welcome to Codex, OpenAI's command-line coding agent

  Choose how you want to use Codex.

> 1. Sign in with ChatGPT
     Usage included with Plus, Pro, Business, and Enterprise plans

\t 2. Sign in with Device Code
     Sign in from another device with a one-time code

\t 3. Sign in another way
     Use an API key or another provider

  Press enter to continue""",
}
CODEX_APPROVAL = """
  Would you like to run the following command?

  Environment: local

  $ {command}

› 1. Yes, proceed (y)
\t 2. Yes, and don't ask again for commands that start with `{command}` (p)
\t 3. No, and tell Codex what to do differently (esc)

  Press enter to confirm or esc to cancel"""


# For each kind of outage: the `error` of Claude Code's hook and row, the row's `apiError`, and the text.
CLAUDE_ERRORS = {
    "overload": ("server_error", None, "API Error: 529 Overloaded. This is a server-side issue, usually temporary"),
    "rate-limit": (
        "rate_limit",
        None,
        "API Error: Request rejected (429) · Number of requests has exceeded your limit",
    ),
    "usage-limit": ("rate_limit", "usage_limit_reached", "You've hit your 5-hour limit · resets 10:46am (UTC)"),
    "sign-in": ("authentication_failed", None, "Not logged in · Please run /login"),
    "context": ("invalid_request", "prompt_too_long", "Prompt is too long"),
    "bad-model": ("model_not_found", None, "There's an issue with the selected model. It may not exist"),
    "network": ("server_error", "connection_failed", "API Error: Connection dropped (ECONNRESET)."),
    "refusal": ("unknown", None, "API Error: 400 scripted failure"),
}
# The `codex_error_info` and the `message` of Codex's last row.
CODEX_ERRORS = {
    "overload": ("server_overloaded", "Selected model is at capacity. Please try a different model."),
    "rate-limit": (
        {"response_too_many_failed_attempts": {"http_status_code": 429}},
        "exceeded retry limit, last status: 429 Too Many Requests",
    ),
    "usage-limit": ("usage_limit_exceeded", "You’ve hit your usage limit. Try again at 10:47 AM."),
    "sign-in": (
        {"http_connection_failed": {"http_status_code": 401}},
        "unexpected status 401 Unauthorized: Incorrect API key provided.",
    ),
    "context": ("context_window_exceeded", "Codex ran out of room in the model's context window."),
    "bad-model": ("model_not_found", "The model does not exist."),
    "network": ("other", "stream disconnected before completion: error sending request"),
    "refusal": (
        "other",
        '{"type": "error", "error": {"type": "invalid_request_error", "message": "scripted failure"}}',
    ),
}


class RequestError(Exception):
    """What the scripted model's answer says of its outage. A dropped connection has no answer."""

    def __init__(self, head, body):
        outage = re.search(r"X-Scripted-Outage: (\S+) (\d+)", head)
        self.kind = outage[1] if outage else "network"
        self.resets_at = int(outage[2]) if outage else 0
        self.status = int(head.split()[1]) if outage else None
        self.body = body


def timestamp():
    now = time.time()
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1000):03}Z"


def command_called(stream):
    """The shell command that a stream in any of the three APIs calls for, if any."""
    call = re.search(r'"(?:partial_json|arguments)": ("(?:[^"\\]|\\.)*")', stream)
    given = json.loads(json.loads(call[1])) if call else {}
    return given.get("command") or given.get("cmd")


@contextmanager
def keys_one_by_one():
    if not os.isatty(0):
        yield
        return
    mode = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)  # the default would drop what was typed ahead
        yield
    finally:
        with suppress(OSError, termios.error):  # the tab may be gone
            termios.tcsetattr(0, termios.TCSANOW, mode)
            print(f"{SHOW_CURSOR}\x1b[J", flush=True)


def new_id():
    """A version 4 UUID. Like http.client and shutil, the module for it would add much to each start."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"


def columns():
    return os.get_terminal_size().columns if os.isatty(1) else 80


def key_waits(seconds=0):
    return bool(select.select([0], [], [], seconds)[0])


def keys():
    """Characters and whole escape sequences. They are read singly, so that the rest wait in the terminal."""
    characters, key = codecs.iterdecode(iter(lambda: os.read(0, 1), b""), "utf-8", "replace"), ""
    for character in characters:
        if key == ESCAPE and character != "[":
            yield key
            key = ""
        key += character
        if key == "\x04":
            break
        if not (re.fullmatch("\x1b(\\[[0-9;]*)?", key) and key_waits(0.05)):
            yield key
            key = ""
    sys.exit()


def draw(text):
    sys.stdout.write(f"\x1b[2J\x1b[H{text}")
    sys.stdout.flush()


class StandIn:
    name = api = mark = approval = ""
    menus = {}
    deciding = None  # the hook that waits for the owner's answer

    def __init__(self, port, argv, version):
        self.version = version
        self.port = port
        self.cwd = Path(argv[argv.index("-C") + 1]) if "-C" in argv else Path.cwd()
        # The bot's folder, which is another in a repository.
        self.home = self.cwd
        if "--add-dir" in argv or ("--extension" in argv and "OBK_SESSION" in os.environ):
            self.home = Path(os.environ["OBK_BOTS"], "bots", os.environ["OBK_SESSION"].partition("/")[0])
        self.folder = Path(os.environ.get(FOLDER_VARIABLES[self.name]) or Path.home() / USUAL_FOLDERS[self.name])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.flags, self.prompt = (argv[:-2], argv[-1]) if argv[-2:-1] == ["--"] else (argv, None)
        self.one_shot = bool({"-p", "exec"} & set(argv))
        self.id = self.record = self.unreported = self.turn_id = self.bell = self.rung = self.published = None
        self.messages, self.written = [], 0
        self.forgotten = 0  # how many of the messages a compaction has taken away
        self.keys, self.draft, self.notice, self.hooks_trusted = keys(), "", "", True

    def flag(self, name):
        return self.flags[self.flags.index(name) + 1] if name in self.flags else None

    def trace(self, event, **facts):
        if (log := Path.home() / "standin-trace.log").exists():
            facts |= {"event": event, "at": time.time(), "pid": os.getpid(), "session": os.environ.get("OBK_SESSION")}
            with log.open("a") as file:
                file.write(json.dumps(facts | {"conversation": self.id, "length": self.written}) + "\n")

    def run(self):
        if self.flags == ["--version"]:
            with (self.folder / "versions.log").open("a") as log:
                log.write("asked\n")
            return print(self.version)
        with (self.folder / "launches.log").open("a") as log:
            log.write(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": str(self.cwd)}) + "\n")
        if (self.folder / "crash").exists():
            sys.exit("the stand-in was told to crash")
        if (self.folder / "ask").exists():
            input("Trust this folder?\n")
        if self.one_shot:
            return self.converse()
        with keys_one_by_one():
            for name, menu in self.menus.items():
                if (self.folder / name).exists():
                    label = self.choose(name, menu)
                    self.hooks_trusted &= name != "review" or label.startswith("Trust all")
            print("\x1b[?2004h", end="")  # asks for pastes to be marked
            self.converse()

    def converse(self):
        self.open(self.resumed())
        if self.prompt:
            self.turn(self.prompt)
        while not self.one_shot:
            line = self.compose()
            if line == "/quit":
                return
            if line in ("/clear", "/new"):
                self.open(None, "clear")
            elif line.partition(" ")[0] == "/compact":
                self.compact()
            elif line:
                self.turn(line)

    def compose(self):
        self.show(busy=False)
        while (key := self.next_key()) not in ENTER:
            if key == PASTE_START:
                self.draft += "".join(iter(self.keys.__next__, PASTE_END))
            self.draft = self.draft[:-1] if key == "\x7f" else self.draft + key * (key >= " ")
            if not key_waits():
                self.show(busy=False)
        line, self.draft, self.notice = self.draft.strip(), "", ""
        return line

    def next_key(self):
        while not key_waits(0.2):
            self.trace("idle", draft=self.draft)
            if not (self.folder / "deaf").exists() and (notice := self.signalled()):
                self.turn(notice)
                self.show(busy=False)
        return next(self.keys)

    def last_ring(self):
        return self.bell and self.bell.exists() and self.bell.stat().st_mtime_ns

    def signalled(self):
        if self.last_ring() != self.rung:
            self.rung = self.last_ring()
            return "".join(self.fire("FileChanged")).strip()

    def choose(self, name, menu, **fields):
        """Shows a menu until it is answered, and returns the label or "Escape"."""
        rows = menu.split("\n")
        choices = [number for number, row in enumerate(rows) if re.match(" *[\t❯›>] ", row)]
        at, mark = next((at, rows[row].split()[0]) for at, row in enumerate(choices) if "\t" not in rows[row])
        root = next((folder for folder in (self.cwd, *self.cwd.parents) if (folder / ".git").exists()), self.cwd)
        fields |= {"rule": RULE, "cwd": self.cwd, "root": root, "hooks": self.hook_count() if name == "review" else ""}
        rows = [row.replace("\t", " ").replace(f"{mark} ", "  ").format(**fields) for row in rows]
        key = ""
        while key not in (*ENTER, ESCAPE):
            numbered = [index for index, row in enumerate(choices) if rows[row].split()[0] == f"{key}."]
            at = numbered[0] if numbered else (at + (key == DOWN) - (key == UP)) % len(choices)
            draw(HIDE_CURSOR + "\n".join(self.menu_rows(rows, choices[at], mark)))
            if printed := self.hook_decision():
                return printed
            key = next(self.keys)
            if name == "approval" and self.name == "codex" and key in "yn":
                at, key = (0, ENTER[0]) if key == "y" else (at, ESCAPE)
        label = "Escape" if key == ESCAPE else re.sub(r"^\d\. ", "", rows[choices[at]].strip())
        with (self.folder / "answers.log").open("a") as log:
            log.write(f"{name}: {label}\n")
        if any(words in f"{name}: {label}" for words in LEAVING):
            sys.exit(1)
        return label

    def menu_rows(self, rows, chosen, mark):
        import textwrap

        for number, row in enumerate(rows):
            text = row.lstrip()
            indent = row.removesuffix(text)
            first = f"{indent[:-2]}{mark} " if number == chosen else indent
            width = columns() - 2
            if not text.startswith("/"):
                yield textwrap.fill(text, width, initial_indent=first, subsequent_indent=indent)
                continue
            # A long path is cut anywhere, and Claude Code puts a bar before each piece.
            indent += "│ " * (self.name == "claude" and len(row) > width)
            yield from (indent + piece for piece in re.findall(f".{{1,{width - len(indent) + 1}}}", text))

    def hook_count(self):
        events = json.loads(Path(self.hooks_file).read_text())["hooks"]
        count = sum(len(group["hooks"]) for groups in events.values() for group in groups)
        return "1 hook is" if count == 1 else f"{count} hooks are"

    def compact(self):
        short = not self.written or (self.folder / "too-small").exists()
        if self.too_small and (short or not self.grown):
            self.notice = f"{self.too_small if short else self.just_compacted}\n"
            return
        self.save("task_complete", self.compacted)
        self.grown = False
        self.forgotten = self.written
        self.unreported = self.unreported or "compact"
        if self.name != "codex":
            self.report_start()

    def open(self, record, source=None):
        rows = [json.loads(line) for line in record.read_text().splitlines()] if record else []
        self.messages = [row["said"] for row in rows if "said" in row]
        self.written, self.begun, self.grown = len(self.messages), bool(record), True
        last_compaction = max((at for at, row in enumerate(rows) if row == self.compacted), default=0)
        self.forgotten = sum("said" in row for row in rows[:last_compaction])
        # Claude Code keeps a conversation's added instructions in its record.
        added = self.flag("--append-system-prompt-file")
        self.added = rows[0]["added"] if record else Path(added).read_text() if added else ""
        self.id = rows[0]["conversation"] if record else (not source and self.flag("--session-id")) or new_id()
        self.record = record or self.new_record()
        self.unreported = source or ("resume" if record else "startup")
        pane = os.environ.get("ORCA_TERMINAL_HANDLE") or os.environ.get("TMUX_PANE")
        self.trace("opened", how=self.unreported, harness=self.name, flags=self.flags, pane=pane)
        if self.name != "codex":
            self.report_start()

    def report_start(self):
        for answer in self.fire("SessionStart", source=self.unreported) if self.unreported else ():
            self.take(answer)
        self.unreported = None

    def take(self, answer):
        output = json.loads(answer or "{}").get("hookSpecificOutput", {})
        if context := output.get("additionalContext"):
            self.messages.append({"role": "user", "content": context[: self.context_limit]})
        if "watchPaths" in output:
            self.bell = Path(output["watchPaths"][0])
            self.rung = self.last_ring()

    context_limit = None

    def fire(self, event, **fields):
        if (self.folder / "no-hooks").exists() or not self.hooks_trusted:
            return []
        payload = {"hook_event_name": event, "session_id": self.id, "transcript_path": str(self.record), **fields}
        payload |= {"turn_id": self.turn_id}
        how = {"input": json.dumps(payload), "env": self.hook_environment(), "start_new_session": True}
        self.trace("firing", hook=event)
        ran = []
        for line in self.hook_lines(event):
            if " decide " not in line:
                ran.append(subprocess.run(line, shell=True, text=True, capture_output=True, **how))
                continue
            # Claude Code shows its question while this hook waits, and leaves it running after a Yes.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
            self.deciding = subprocess.Popen(line, shell=True, text=True, env=how["env"], **pipes)
            with self.deciding.stdin as given:
                given.write(how["input"])
            self.deciding.stdin = None
        assert all(each.returncode in ((0, 2) if event == "FileChanged" else (0,)) for each in ran), ran
        self.trace("fired", hook=event, handlers=len(ran))
        return [each.stderr if each.returncode else each.stdout for each in ran]

    def hook_lines(self, event):
        if given := next((word for word in self.flags if word.startswith(f"hooks.{event}=")), None):
            import tomllib

            groups = tomllib.loads(given)["hooks"][event]
        else:
            named = self.flag("--settings") or ""  # a path, or else JSON
            path = Path(named if named.startswith("/") else self.hooks_file)
            groups = json.loads(path.read_text())["hooks"].get(event, [])
        return [handler["command"] for group in groups for handler in group["hooks"]]

    def hook_environment(self):
        return dict(os.environ)

    def turn(self, text):
        self.trace("prompted", text=text)
        self.show(busy=True)
        self.report_start()
        self.turn_id = new_id()
        for answer in self.fire("UserPromptSubmit", prompt=text):
            if '"block"' in answer:
                return
            self.take(answer)
        self.messages.append({"role": "user", "content": text})
        self.save("task_started")
        try:
            reply, command = self.ask_model()
            if "@@ask@@" in text and self.approval and not self.one_shot:
                decision = self.ask_approval(command or "true")
                if not decision:
                    return self.save("turn_aborted")
                self.show(busy=True)
                if decision["behavior"] == "deny":
                    self.messages.append({"role": "tool", "content": decision["message"]})
                    reply, command = self.ask_model()
            while command:
                self.call_tool(command)
                reply, command = self.ask_model()
        except RequestError as error:
            self.trace("failed", kind=error.kind)
            return self.fail(error)
        self.messages.append({"role": "assistant", "content": reply})
        self.save("agent_message")
        self.fire("Stop", last_assistant_message=reply)
        self.save("task_complete")

    def ask_approval(self, command):
        """Return the decision of the tab or of a hook, whichever comes first. None for a refusal in the tab."""
        self.publish(status="waiting", waitingFor="permission prompt")
        self.deciding = None
        self.fire("PermissionRequest", tool_name="Bash", tool_input={"command": command})
        label = self.choose("approval", self.approval, command=command)
        if label.startswith("{"):
            return json.loads(label)["hookSpecificOutput"]["decision"]
        return {"behavior": "allow"} if label.startswith("Yes") else None

    def hook_decision(self):
        """Wait for a key, or for what the hook that decides prints."""
        while self.deciding and 0 not in select.select([0, self.deciding.stdout], [], [])[0]:
            printed = self.deciding.communicate()[0]
            self.deciding = None
            return printed

    def call_tool(self, command):
        how = {"env": os.environ | self.tool_environment(), "start_new_session": True, "stdin": subprocess.DEVNULL}
        ran = subprocess.run(command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
        self.messages += [{"role": "assistant", "content": command}, {"role": "tool", "content": ran.stdout}]
        self.save("tool_result")

    def ask_model(self):
        """Return the model's reply, and the command that it calls for."""
        self.trace("asking")
        system = [(self.home / "AGENTS.md").read_text(), self.added]
        content = json.dumps({"system": system, "messages": self.messages[self.forgotten :], "tools": ["shell"]})
        with socket.socket() as connection:
            connection.connect(("127.0.0.1", self.port))
            connection.sendall(f"POST {self.api} HTTP/1.0\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode())
            head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
        if not head or "X-Scripted-Outage" in head:
            raise RequestError(head, body)
        return "".join(re.findall(r"scripted reply \d+", body)), command_called(body)

    def append(self, *rows):
        with self.record.open("a") as record:
            record.write("".join(json.dumps(row) + "\n" for row in rows))

    def save(self, event, *more):
        rows = [] if self.begun else [self.first_row() | {"conversation": self.id, "added": self.added}]
        rows += [{"parentUuid": "earlier", "said": said} | self.row_fields() for said in self.messages[self.written :]]
        self.record.parent.mkdir(parents=True, exist_ok=True)
        self.append(*rows, *more, {"payload": {"type": event, "turn_id": self.turn_id}})
        self.written, self.begun, self.grown = len(self.messages), True, True

    def row_fields(self):
        return {} if self.name == "pi" else {"cwd": str(self.cwd)}

    def show(self, busy):
        if not self.one_shot:
            self.publish(status="busy" if busy else "idle")
            width = columns() - 4
            text = f"\n{' ' * len(self.mark)}".join(re.findall(f".{{1,{width}}}", self.draft))
            draw(self.notice + self.screen(busy, text + SAVE_CURSOR) + RESTORE_CURSOR)

    def publish(self, **status):
        pass


class Claude(StandIn):
    name, api, hooks_file, context_limit = "claude", "/v1/messages", ".claude/settings.json", 10_000
    mark, menus, approval = "❯\xa0", CLAUDE_MENUS, CLAUDE_APPROVAL
    compacted = {"type": "system", "subtype": "compact_boundary"}
    too_small = just_compacted = "❯ /compact\n  ⎿  Not enough messages to compact."

    def resumed(self):
        if not self.flag("--resume"):
            return None
        name = f"{self.flag('--resume')}.jsonl"
        found = [*self.records().glob(name), *self.folder.glob(f"projects/*/{name}")]
        return found[0] if found else sys.exit("No conversation found with session ID")

    def records(self):
        return self.folder / "projects" / re.sub("[^A-Za-z0-9]", "-", str(self.cwd))[:200]

    def new_record(self):
        return self.records() / f"{self.id}.jsonl"

    def first_row(self):
        return {"parentUuid": None, "cwd": str(self.cwd)}

    def tool_environment(self):
        entry = "sdk-cli" if self.one_shot else "cli"
        return {
            "CLAUDECODE": "1",
            "CLAUDE_PID": str(os.getpid()),
            "CLAUDE_CODE_ENTRYPOINT": entry,
            "GIT_EDITOR": "true",
        }

    def hook_environment(self):
        return os.environ | self.tool_environment() | {"CLAUDE_PROJECT_DIR": str(self.cwd)}

    def fail(self, error):
        import threading

        name, api_error, text = CLAUDE_ERRORS[error.kind]
        message = {"model": "<synthetic>", "role": "assistant", "content": [{"type": "text", "text": text}]}
        limits = {"status": "rejected", "resetsAt": error.resets_at, "rateLimitType": "five_hour"}
        facts = {"apiError": api_error, "quotaLimits": error.resets_at and limits, "apiErrorStatus": error.status}
        row = {"parentUuid": "earlier", "type": "assistant", "timestamp": timestamp(), "message": message}
        row |= {"error": name, "isApiErrorMessage": True} | {key: value for key, value in facts.items() if value}
        # The real row can land up to half a second after the hook starts.
        late = threading.Timer(0.2, self.append, [row])
        late.start()
        self.fire("StopFailure", error=name, last_assistant_message=text)
        late.join()

    def publish(self, **status):
        if (self.id, status) == self.published:
            return
        self.published, status = (self.id, status), status | {"statusUpdatedAt": int(time.time() * 1000)}
        entry = self.folder / "sessions" / f"{os.getpid()}.json"
        entry.parent.mkdir(exist_ok=True)
        entry.with_suffix(".new").write_text(json.dumps({"sessionId": self.id} | status))
        entry.with_suffix(".new").replace(entry)

    def screen(self, busy, text):
        ghost = (self.folder / "ghost").exists() and not self.draft and not busy
        caret = "\x1b[7mr\x1b[0;2mun the tests\x1b[0m" if ghost else "\x1b[7m \x1b[0m"
        hint = "esc to interrupt" if busy else "? for shortcuts"
        return f"{HIDE_CURSOR}{RULE} name ─\n{self.mark}{text}{caret}\n{RULE}\n{hint}"


class Codex(StandIn):
    name, api, hooks_file = "codex", "/v1/responses", ".codex/hooks.json"
    mark, menus, approval = "› ", CODEX_MENUS, CODEX_APPROVAL
    compacted, too_small = {"type": "compacted"}, None

    def run(self):
        if self.flags[:1] != ["queue"]:
            return super().run()
        thread, message = (word.partition("=")[2] for word in self.flags[1:])
        with (self.folder / f"queue-{thread}").open("a") as queue:
            print(message, file=queue)

    def signalled(self):
        if (queue := self.folder / f"queue-{self.id}").exists() and (lines := queue.read_text().splitlines()):
            queue.write_text("".join(f"{line}\n" for line in lines[1:]))
            return lines[0]

    def resumed(self):
        if self.flags[:1] != ["resume"]:
            return None
        found = (path for path in self.folder.glob("sessions/*/*/*/*.jsonl") if path.stem[-36:] in self.flags)
        return next(found, None) or sys.exit("No saved session found with ID")

    def new_record(self):
        return self.folder / f"sessions/2026/01/02/rollout-2026-01-02T03-04-05-{self.id}.jsonl"

    def first_row(self):
        source = "exec" if self.one_shot else "cli"
        return {"type": "session_meta", "payload": {"id": self.id, "cwd": str(self.cwd), "source": source}}

    def tool_environment(self):
        return {"CODEX_THREAD_ID": self.id, "NO_COLOR": "1", "PAGER": "cat"}

    def fail(self, error):
        info, text = CODEX_ERRORS[error.kind]
        end = {"type": "task_complete", "turn_id": self.turn_id, "error": {"message": text, "codex_error_info": info}}
        payloads = [end]
        if error.resets_at:
            primary = {"used_percent": 100.0, "window_minutes": 300, "resets_at": error.resets_at}
            limits = {"limit_id": "codex", "primary": primary, "secondary": None}
            payloads.insert(0, {"type": "token_count", "info": None, "rate_limits": limits})
        self.append(*({"timestamp": timestamp(), "type": "event_msg", "payload": payload} for payload in payloads))

    def screen(self, busy, text):
        placeholder, hint = ("", "") if self.draft else ("\x1b[2mAsk Codex to do anything\x1b[0m", "? for shortcuts")
        box = f"{RULE}\n\x1b[1m›\x1b[0m {text}{placeholder}\n{RULE}"
        return f"{SHOW_CURSOR}{'Working (esc to interrupt)' * busy}\n{box}\n  model · folder\n  {hint}"


class Pi(StandIn):
    name, api = "pi", "/v1/chat/completions"
    compacted, too_small = {"type": "compaction"}, " Error: Compaction failed: Nothing to compact (session too small)"
    just_compacted = " Error: Compaction failed: Already compacted"

    def run(self):
        if "--list-models" not in self.flags:
            return super().run()
        listed = "provider  model       context\nmock      mock-model  1M"
        print(
            "No models available. Log into a provider via /login. See:\n  docs/a.md"
            if (self.folder / "no-models").exists()
            else listed
        )

    def resumed(self):
        return Path(self.flag("--session")) if self.flag("--session") else None

    def new_record(self):
        return self.folder / "sessions" / f"--{str(self.cwd)[1:].replace('/', '-')}--" / f"2026-01-02_{self.id}.jsonl"

    def first_row(self):
        return {"type": "session", "cwd": str(self.cwd)}

    def hook_lines(self, event):
        """What obk's extension does, since there is no Node here to run it."""
        return ['"$OBK_BOTS/.obk/bin/obk" hook pi'] if Path(self.flag("--extension") or "").is_file() else []

    def tool_environment(self):
        return {"PI_SESSION_ID": self.id}

    def fail(self, error):
        if error.status:
            text = f"{error.status}: {json.dumps(json.loads(error.body)['error'], separators=(',', ':'))}"
        else:
            text = "Connection error.: other side closed (UND_ERR_SOCKET)"
        message = {"role": "assistant", "content": [], "stopReason": "error", "errorMessage": text}
        self.append({"type": "message", "timestamp": timestamp(), "message": message})
        self.fire("StopFailure", last_assistant_message=text)

    def screen(self, busy, text):
        top = "── Working ".ljust(len(RULE), "─") if busy else RULE
        return f"{HIDE_CURSOR}{top}\n{text}\x1b[7m \x1b[0m\n{RULE}\nfolder\nmodel"


def install(folder, port, **versions):
    """Write `claude`, `codex` and `pi` into a folder. `versions` has what they print for --version."""
    for kind in (Claude, Codex, Pi):
        version = versions.get(kind.name, "99.0.0 (a stand-in)")
        lines = [
            f"#!{sys.executable}",
            "import gc, sys",
            "gc.disable()",
            f"sys.path.append({str(Path(__file__).parent)!r})",
            "import standin",
            "gc.freeze()",
            "gc.enable()",
        ]
        lines.append(f"standin.{kind.__name__}({port}, sys.argv[1:], {version!r}).run()\n")
        (folder / kind.name).write_text("\n".join(lines))
        (folder / kind.name).chmod(0o755)
