"""A stand-in for Claude Code, Codex and Pi: it fires obk's real hooks, keeps a record and talks to the scripted model.

It copies only what obk relies on, and proves nothing about the harnesses; the real layer runs the same tests on them.
A file in its folder makes it misbehave: `ask` (a start-up question), `crash`, `no-hooks`, `no-models`.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

FOLDER_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "pi": "PI_CODING_AGENT_DIR"}
USUAL_FOLDERS = {"claude": ".claude", "codex": ".codex", "pi": ".pi/agent"}
RULE = "─" * 40


class StandIn:
    name = api = ""

    def __init__(self, port, argv):
        self.port, self.cwd = port, Path.cwd()
        self.folder = Path(os.environ.get(FOLDER_VARIABLES[self.name]) or Path.home() / USUAL_FOLDERS[self.name])
        self.folder.mkdir(parents=True, exist_ok=True)
        self.flags, self.prompt = (argv[:-2], argv[-1]) if argv[-2:-1] == ["--"] else (argv, None)
        self.one_shot = bool({"-p", "exec"} & set(argv))
        self.id = self.record = self.unreported = None
        self.messages, self.written = [], 0

    def flag(self, name):
        return self.flags[self.flags.index(name) + 1] if name in self.flags else None

    def run(self):
        with (self.folder / "launches.log").open("a") as log:
            log.write(json.dumps({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": str(self.cwd)}) + "\n")
        if (self.folder / "crash").exists():
            sys.exit("the stand-in was told to crash")
        if (self.folder / "ask").exists():
            input("Trust this folder?\n")
        self.open(self.resumed())
        if self.prompt:
            self.turn(self.prompt)
        while not self.one_shot:
            self.show(busy=False)
            line = input()
            if line == "/quit":
                return
            if line in ("/clear", "/new"):
                self.open(None, "clear")
            elif line:
                self.turn(line)

    def open(self, record, source=None):
        rows = [json.loads(line) for line in record.read_text().splitlines()] if record else []
        self.messages = [row["said"] for row in rows if "said" in row]
        self.written = len(self.messages)
        # Claude Code keeps a conversation's added instructions in its record.
        added = self.flag("--append-system-prompt-file")
        self.added = rows[0]["added"] if record else Path(added).read_text() if added else ""
        self.id = rows[0]["conversation"] if record else (not source and self.flag("--session-id")) or str(uuid.uuid4())
        self.record = record or self.new_record()
        self.unreported = source or ("resume" if record else "startup")
        if self.name != "codex":
            self.report_start()

    def report_start(self):
        for answer in self.fire("SessionStart", source=self.unreported) if self.unreported else ():
            context = json.loads(answer or "{}").get("hookSpecificOutput", {}).get("additionalContext")
            self.messages += [{"role": "user", "content": context[: self.context_limit]}] if context else []
        self.unreported = None

    context_limit = None

    def fire(self, event, **fields):
        if (self.folder / "no-hooks").exists():
            return []
        payload = {"hook_event_name": event, "session_id": self.id, "transcript_path": str(self.record), **fields}
        how = {"input": json.dumps(payload), "env": self.hook_environment(), "start_new_session": True}
        return [subprocess.check_output(line, shell=True, text=True, **how) for line in self.hook_lines(event)]

    def hook_lines(self, event):
        groups = json.loads(Path(self.hooks_file).read_text())["hooks"].get(event, [])
        return [handler["command"] for group in groups for handler in group["hooks"]]

    def hook_environment(self):
        return dict(os.environ)

    def turn(self, text):
        self.show(busy=True)
        self.report_start()
        self.fire("UserPromptSubmit")
        self.messages.append({"role": "user", "content": text})
        self.save("task_started")
        reply = self.ask_model()
        if cue := re.search("@@run (.+?)@@", text):
            how = {"env": os.environ | self.tool_environment(), "start_new_session": True, "stdin": subprocess.DEVNULL}
            ran = subprocess.run(cue[1], shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **how)
            self.messages.append({"role": "tool", "content": ran.stdout})
            reply = self.ask_model()
        self.messages.append({"role": "assistant", "content": reply})
        self.save("task_complete")
        self.fire("Stop")

    def ask_model(self):
        body = {"system": [Path("AGENTS.md").read_text(), self.added], "messages": self.messages, "tools": ["shell"]}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", self.api, json.dumps(body))
        return "".join(re.findall(r"scripted reply \d+", connection.getresponse().read().decode()))

    def save(self, event):
        rows = [] if self.written else [self.first_row() | {"conversation": self.id, "added": self.added}]
        rows += [{"parentUuid": "earlier", "said": said} | self.row_fields() for said in self.messages[self.written :]]
        self.record.parent.mkdir(parents=True, exist_ok=True)
        with self.record.open("a") as record:
            record.write("".join(json.dumps(row) + "\n" for row in [*rows, {"payload": {"type": event}}]))
        self.written = len(self.messages)

    def row_fields(self):
        return {} if self.name == "pi" else {"cwd": str(self.cwd)}

    def show(self, busy):
        if not self.one_shot:
            print("\x1b[2J\x1b[H" + self.screen(busy), flush=True)


class Claude(StandIn):
    name, api, hooks_file, context_limit = "claude", "/v1/messages", ".claude/settings.json", 10_000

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

    def screen(self, busy):
        entry = self.folder / "sessions" / f"{os.getpid()}.json"
        entry.parent.mkdir(exist_ok=True)
        entry.write_text(json.dumps({"sessionId": self.id, "status": "busy" if busy else "idle"}))
        return f"{RULE}\n❯\n{RULE}\n{'esc to interrupt' if busy else '? for shortcuts'}"


class Codex(StandIn):
    name, api, hooks_file = "codex", "/v1/responses", ".codex/hooks.json"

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

    def screen(self, busy):
        return f"{'Working (esc to interrupt)' * busy}\n{RULE}\n› Ask Codex\n{RULE}\nmodel · folder\n? for shortcuts"


class Pi(StandIn):
    name, api = "pi", "/v1/chat/completions"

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
        return ["../../.obk/bin/obk hook pi"] if Path(self.flag("--extension") or "").is_file() else []

    def tool_environment(self):
        return {"PI_SESSION_ID": self.id}

    def screen(self, busy):
        return f"{'── Working ──' if busy else RULE}\n{RULE}\nfolder\nmodel"


def install(folder, port):
    """Write `claude`, `codex` and `pi` into a folder."""
    for kind in (Claude, Codex, Pi):
        lines = [
            f"#!{sys.executable}",
            "import sys",
            f"sys.path.append({str(Path(__file__).parent)!r})",
            "import standin",
        ]
        (folder / kind.name).write_text("\n".join([*lines, f"standin.{kind.__name__}({port}, sys.argv[1:]).run()\n"]))
        (folder / kind.name).chmod(0o755)
