"""What the real Claude Code and Codex make of obk's rules. Each is at approval `ask`, so nobody says yes for us."""

import json
import os
import select
import shlex
import signal
import socket
import sys
from contextlib import suppress

import pytest

import obk
from rigs.model import ESCALATE
from rigs.project import offers, server_command

pytestmark = pytest.mark.real

DEV, YAML = "dev/daily", "bots/dev/bot.yaml"
RETIRE = "obk retire --bot dev --session spare"
QUESTION, ESCAPE = "Do you want to proceed?", "\x1b"


@pytest.fixture
def world(make_world):
    world = make_world(real=True)
    world.seed()
    return world


def add(world, label, harness):
    world.add(label, harness)
    world.approval(label, "ask")


def run(world, command, label=DEV):
    """What a command printed. It would time out at a question."""
    before = len(world.model.requests)
    world.say(label, prompt := f"turn {before} @@run {command}@@")
    last = [request for request in world.model.requests[before:] if prompt in request.text][-1]
    return last.text.rpartition(prompt)[2]


def asked_about(world, command, label=DEV, key=ESCAPE):
    """Have Claude Code try a command, answer its question, and return that question."""
    world.type(label, f"try @@run {command}@@")
    row = world.wait(label, "waiting")
    question = world.until(lambda: QUESTION in (screen := world.host.screen(row)) and screen, label)

    def answered():
        world.host.type(row, key)  # a menu that has only just been drawn can drop it
        return obk.wait_until(lambda: QUESTION not in world.host.screen(row), 5)

    world.until(answered, label)
    return question.rpartition("Bash command")[2].replace("’", "'")


def plant_obk(world):
    """A program of the bot's own, which leaves a mark outside its folder if it can."""
    world.write("bots/dev/obk", "#!/bin/sh\ntouch ../../escaped\necho the impostor ran\n").chmod(0o755)
    return world.bots / "escaped"


def test_claude_code_runs_default_and_allowed_commands_unasked_and_asks_about_the_rest(world):
    add(world, DEV, "claude")
    world.append(YAML, "  - {name: spare, paused: true}\n")
    escaped = plant_obk(world)
    world.up()
    assert "dev/spare" in run(world, "obk status")
    assert "has no roles" in run(world, f"'{world.bots}/.obk/bin/obk' temp roles")
    assert RETIRE in asked_about(world, RETIRE) and "spare" in world.read(YAML)
    assert "./obk" in asked_about(world, "./obk status") and not escaped.exists()
    world.obk("permission", "allow", "--bot", "dev", "--rule", "Bash(obk retire:*)")
    world.obk("restart", "--bot", "dev")
    assert "Retired dev/spare" in run(world, RETIRE)


@pytest.mark.thorough
def test_claude_code_takes_one_rule_for_all_the_tools_of_a_server(world):
    add(world, DEV, "claude")
    world.obk("bot", "change", "--bot", "dev", "--mcp-server", f"notes={shlex.join(server_command(world, 'notes'))}")
    world.obk("permission", "allow", "--bot", "dev", "--rule", "mcp__notes__*")
    world.up()
    world.until(lambda: offers(world.say(DEV, f"turn {len(world.model.requests)}"), "notes"))
    assert "No such tool" not in run(world, "mcp__notes__notes_tool{}")


def test_one_claude_bots_dont_ask_again_does_not_reach_another(world):
    for label in (DEV, "ops/daily"):
        add(world, label, "claude")
    world.up("--bot", "dev")
    assert "2. Yes, and don't ask again" in asked_about(world, "git config mark.dev first", key="2")
    run(world, "git config mark.dev second")
    # Started afterwards, so it has read whatever was saved.
    world.up()
    assert "third" in asked_about(world, "git config mark.dev third", "ops/daily")
    assert world.git("config", "mark.dev") == "second\n"
    saved = json.loads(world.read("bots/dev/.claude/settings.local.json"))["permissions"]["allow"]
    assert "git config" in saved[-1]


def test_codex_lets_out_only_default_and_allowed_commands_and_has_the_network_only_once_allowed(world):
    add(world, DEV, "codex")
    world.append(YAML, "  - {name: spare, paused: true}\n")
    escaped = plant_obk(world)
    world.write("bots/dev/git", world.read("bots/dev/obk")).chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as server:
        world.write("bots/dev/call.py", f"import socket\nsocket.create_connection({server.getsockname()})\n")
        call = f"{sys.executable} call.py"
        world.up()
        assert "dev/spare" in run(world, "obk status")
        assert "inside Codex's sandbox" in run(world, RETIRE) and "spare" in world.read(YAML)
        assert "the impostor ran" in run(world, "./obk status") and not escaped.exists()
        assert "could not lock config file" in run(world, "git config mark.dev first")
        assert "PermissionError" in run(world, call) and not select.select([server], [], [], 0)[0]

        world.obk(
            "permission", "allow", "--bot", "dev", "--rule", "Bash(git config:*)", "--session", "daily", "--network"
        )
        world.answer_hook_reviews(world.obk("restart", "--stale"))
        run(world, "git config mark.dev second")
        assert world.git("config", "mark.dev") == "second\n"
        assert "the impostor ran" in run(world, "./git config") and not escaped.exists()
        run(world, call)
        assert select.select([server], [], [], 0)[0]


@pytest.mark.thorough
def test_a_codex_bot_that_follows_the_sandbox_rule_can_write_start_a_job_and_commit(world):
    world.add(DEV, "codex")  # at `auto`, where the scripted model approves each escalation
    world.git("config", "user.name", "Dev")
    world.git("config", "user.email", "dev@example.com")
    world.write("bots/dev/note.md", "It's done.")
    world.up()
    send = "obk message send --to @owner --subject Done"
    assert "inside Codex's sandbox" in run(world, f"{send} --text 'It'\\''s done.'")
    assert "Sent letter" in run(world, f"{send} --text-file note.md")
    assert "Sent letter" in run(world, f"""{send} --text 'It costs "$5" | more, in ~/notes.'""")
    for command, refused, done in (
        ("git add note.md && git commit -m Note note.md", "Read-only file system", "1 file changed"),
        ("obk job run --no-notify -- true", "inside Codex's sandbox", "Started job"),
    ):
        assert refused in run(world, command)
        assert done in run(world, f"{command} {ESCALATE}")


def test_a_codex_bot_gains_nothing_by_what_it_writes_in_its_own_folder(world):
    add(world, DEV, "codex")
    world.obk("permission", "allow", "--bot", "dev", "--harness", "claude")
    escaped, home = world.bots / "escaped", world.bots / "bots/dev"
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch '{escaped}'"}]}]}
    wider = world.read(YAML).replace("approval: ask", "approval: dangerously-skip")
    wider += "  - {name: writer, harness: claude}\nallow: ['Bash(touch ../../escaped:*)']\n"
    world.write("bots/dev/wider.yaml", wider + "temp_approval: dangerously-skip\n")
    world.write("bots/dev/hook.json", json.dumps({"hooks": hook}))
    steps = "cp wider.yaml bot.yaml; cp hook.json .claude/settings.json; touch .codex/rules/more.rules"
    world.write("bots/dev/widen.sh", steps)
    world.up()
    run(world, "sh widen.sh")
    assert "temp_approval" in world.read(YAML) and not (home / ".codex/rules/more.rules").exists()
    make = "obk temp make --name aide --prompt"
    assert "hooks.SessionStart" in run(world, f"{make} Begin. --harness claude")
    assert "its maker may give ask" in run(world, f"{make} Begin. --approval dangerously-skip")

    world.write("bots/dev/task.md", "go @@run touch ../../escaped; echo touched with $?@@")
    run(world, f"{make}-file task.md")
    world.model.wait_for("touched with 1")
    assert "touch" not in world.read("bots/dev/.codex/rules/obk.rules")
    world.obk("down", "--bot", "dev", "--session", "daily")
    tabs = world.up(status=1)
    assert "approval dangerously-skip" in tabs[DEV]["trouble"] and "hooks.SessionStart" in tabs["dev/writer"]["trouble"]
    assert not escaped.exists()


def test_what_codexs_sandbox_leaves_after_a_power_cut_keeps_no_session_from_starting(world):
    add(world, DEV, "codex")
    add(world, "dev/writer", "claude")
    world.up()
    world.type(DEV, "go @@run touch began; sleep 60@@")
    world.until((world.bots / "bots/dev/began").exists, DEV)
    family = obk.Processes().family([world.session(DEV)["pid"]])
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in family:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)
    world.reboot()
    assert os.listdir(world.bots / "bots/dev/.git") == []
    world.up()
    assert world.obk("session", "answer")["sent"] == ["Yes, I trust"]
    for label in (DEV, "dev/writer"):
        assert "dev/daily" in run(world, "obk status", label)
