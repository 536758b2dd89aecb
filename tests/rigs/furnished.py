"""A fleet that has every file which people edit, and whose commands run in this process and can start nothing."""

import io
import os
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import obk
from rigs import records
from rigs.records import claude_call, claude_prompt, codex_call, codex_row, codex_totals, pi_call

BOT = """\
# The API's bot.
name: dev
harness: claude
charter: |
  Owns the orders API.

  Keeps it: green.
rules: [kit:review, house]
skills:
  - kit:obk-tdd
  - notes
allow:
  - Bash(gh pr view:*)
mcp_servers:
  notes:
    command: [notes-server, --port, 8080]
    env: [LANG]
temp_approval: auto
temp_roles:
  reviewer:
    cap: 2
    prompt: Review; change nothing.
    options:
      - {name: quick, for: small diffs, effort: low}
duties:
  - {name: builds, at: "07:30", session: daily, prompt: Look into the builds.}
  - name: sweep
    cron: "*/20 8-17 * * mon-fri"
    temporary: true
    model: opus
    prompt_file: prompt.md
sessions:
  - inbox
  - name: daily
    model: opus
    effort: high
    context: 1m
    approval: ask
    prompt_file: prompt.md
    work_dir: work/api
    extra_args: [--verbose]
  - name: deploy
    harness: codex
    context: 200000
    network: true
    prompt: Ship it.
    extra_args: -c model_verbosity=low
  - {name: notes, harness: pi, paused: false}
"""
BOOK = """\
sessions:
  daily:
    session: {claude}
    seal: abcd0123
    history:
      - {{session: gone, ended: clear, at: "2026-03-01T09:00:00.000Z"}}
    unclaimed: [stray]
    tab: t1
    launched: "2026-03-02T09:00:00.000Z"
    launched_with: [--verbose]
    rules: 0123456789abcdef
    address: dev.daily.abcd0123
  deploy: {{session: {codex}}}
  notes:
    session: {pi}
    temporary: {{maker: daily, made: "2026-03-02T09:00:00.000Z", role: reviewer, option: quick}}
retired:
  - {{name: old, session: older, work_dir: work/old, retired: "2026-03-01T09:00:00.000Z"}}
"""
OWN_HOOK = '"hooks": {"Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "make tidy"}]}]}'
FILES = {
    "bots/dev/bot.yaml": BOT,
    "bots/dev/prompt.md": "Keep it green.\n\nThen report.\n",
    "bots/dev/AGENTS.md": "My own words.\n",
    "bots/dev/.claude/settings.json": f'{{{OWN_HOOK}, "permissions": {{"allow": ["Bash(make test:*)"]}}}}\n',
    "bots/dev/.claude/settings.local.json": '{"permissions": {"allow": ["Read(//srv/**)"], "deny": []}}\n',
    "bots/dev/.codex/hooks.json": f"{{{OWN_HOOK}}}\n",
    "bots/dev/.codex/config.toml": '[features]\ndaemon_auto_start = false\n\n[tui]\ntheme = "dark"\n',
    "defaults.yaml": "rules: [kit:tests-first]\nskills:\n  - notes\nkeep_conversations: true\n",
    "skills.yaml": "sources:\n  - name: shelf\n    repo: ../shelf\n    ref: main\n    path: skills\n    sha: abc1234\n",
    "prices.yaml": "claude-*: {input: 3, output: 9, cache_read: 0.3, cache_write: 4}\nsmall:\n input: 1\n output: 2\n",
    "rules/house.md": "---\ntitle: House rules\napplies: code\n---\nRun the tests.\n\n- Say what failed.\n",
    "skills/notes/SKILL.md": "---\nname: notes\ndescription: Takes notes.\n---\n# Notes\n\nWrite it down.\n",
    "profiles/dev.md": "Mine: skips nothing.\n- 2026-03-01: Finds causes.\n",
}
BUILT = [".gitignore", "bots/dev/sessions.yaml", "bots/dev/.obk-skills.yaml"]
TOOL_USE = [{"type": "tool_use", "input": {"command": "ls orders"}}]
SIDE_CALL = {
    "type": "model_call",
    "sent": {"model": "haiku"},
    "came": {"usage": {"input_tokens": 1, "output_tokens": 1}},
}
ROWS = {
    "claude": [
        claude_prompt("Fix the orders.", permissionMode="auto"),
        claude_call("a", (1, 2, 3, 4), content=TOOL_USE, effort="high", requestedModel="opus[1m]"),
        {"type": "attachment", "uuid": "b", "timestamp": records.NOON, "attachment": SIDE_CALL},
        {"type": "system", "subtype": "compact_boundary", "uuid": "c", "timestamp": records.NOON},
        {"type": "cost-state", "modelUsage": {"claude-sonnet-4-6": {"costUSD": 0.5}}},
    ],
    "codex": [
        codex_row("event_msg", type="task_started", turn_id="t", model_context_window=190000),
        codex_row("response_item", role="user", content=[{"type": "input_text", "text": "Ship the orders."}]),
        codex_row("response_item", type="function_call", arguments="ls orders"),
        codex_totals((1, 1, 1), (1, 1, 1)),
        *codex_call("a", (1, 2, 3), (2, 3, 4)),
        codex_row("compacted", message="So far."),
        codex_row("event_msg", type="task_complete", turn_id="t", last_agent_message="Done."),
    ],
    "pi": [
        pi_call("a", (1, 2), cost=0.1, text="The orders are noted."),
        {"type": "compaction", "id": "b", "timestamp": records.NOON, "usage": {"input": 1, "output": 1}},
    ],
}
# Enough for obk to plan each start. This tmux then opens no window.
PROGRAMS = {
    "tmux": '[ "$1" = -V ] && echo tmux 3.4',
    "claude": "echo 99.0.0",
    "codex": "echo 99.0.0",
    "pi": "echo provider model context; echo scripted small",
}


class Furnished:
    def __init__(self, world):
        self.world = world
        world.seed()
        (tools := world.folder / "idle-tools").mkdir()
        for name, line in PROGRAMS.items():
            (tools / name).write_text(f"#!/bin/sh\n{line}\n")
            (tools / name).chmod(0o755)
        if (world.tools / "lsof").exists():
            (tools / "lsof").symlink_to(world.tools / "lsof")
        self.env = world.env | {"PATH": str(tools)}
        for name, text in FILES.items():
            world.write(name, text)
        self.ids = {name: getattr(records, f"{name}_record")(world, "dev", rows) for name, rows in ROWS.items()}
        self.records = {name: world.records(conversation)[0] for name, conversation in self.ids.items()}
        world.write("bots/dev/sessions.yaml", BOOK.format(**self.ids))
        for line in ("permission accept", "rules build", "skills build", "duty list"):
            status, said = self.run(*line.split())
            assert status == 0, said
        # `health` would run it, and starting Python would be most of its time.
        (world.bots / ".obk/bin/obk").unlink()
        world.await_announcers()
        self.texts = {name: world.read(name) for name in [*FILES, *BUILT]}
        self.furniture = self.contents()

    def contents(self):
        """Each file's bytes, each link's target, and None for a folder."""
        found, folders = {}, [self.world.bots, self.world.home]
        for entry in (entry for folder in folders for entry in os.scandir(folder) if entry.name != ".git"):
            if entry.is_symlink():
                found[entry.path] = os.readlink(entry)
            elif entry.is_dir():
                found[entry.path] = None
                folders.append(entry.path)
            else:
                found[entry.path] = Path(entry).read_bytes()
        return found

    def restore(self):
        if (self.world.bots / ".obk/bin/obk").exists():  # an `up` has written it again
            self.world.await_announcers()
        now = self.contents()
        for path in (path for path in [*reversed(now)] if now[path] != self.furniture.get(path, ...)):
            (os.rmdir if now.pop(path) is None else os.unlink)(path)
        for path, content in self.furniture.items():
            if path in now:
                continue
            if content is None:
                os.mkdir(path)
            elif isinstance(content, str):
                os.symlink(content, path)
            else:
                Path(path).write_bytes(content)

    def inside(self, function, *args, env=None):
        """A function's result, and what it printed."""
        said, variables = io.StringIO(), mock.patch.dict(os.environ, self.env | (env or {}), clear=True)
        with variables, chdir(self.world.folder), redirect_stdout(said), redirect_stderr(said):
            return function(*args), said.getvalue()

    def run(self, *words):
        return self.inside(obk.main, ["--bots", str(self.world.bots), *words])
