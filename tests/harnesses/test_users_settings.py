"""Screens and keys under a user's own settings. The screens are from Claude Code 2.1.358, Codex 0.177.3 and Pi 1.10."""

import json

import pytest

import obk
from rigs.scenes import DEV, running

RULE = "─" * 40
RIGHT = " " * 60
HINTS = "  ← for agents · ? for shortcuts"
READER = (
    "you: Tend it.\nclaude: Done.\nauto mode on (shift+tab to cycle){}\neffort: medium · /effort\n dev.daily.fb0a7dff"
)
SCREENS = {
    "codex-one-item": (f"› Tend it.\n• Done.\n› \n  mock-model\n{HINTS}", "idle", ""),
    "codex-one-item-no-agents": ("› \n  mock-model\n  ? for shortcuts", "idle", ""),
    "codex-one-item-draft": ("› one\n  two · three\n  mock-model", "idle", "one\n  two · three"),
    "codex-vim": (f"› /clear  clear the terminal\n› /clear\n  mock-model\n{RIGHT}NORMAL", "idle", "/clear"),
    "codex-vim-draft": (f"› one\n  two\n  mock-model\n{RIGHT}INSERT · ⚠ 1 warning · f2 to view", "idle", "one\n  two"),
    "codex-after-escape": ("› \n  mock-model\n  esc again to edit previous message", "idle", ""),
    "codex-no-status-line": (f"› one\n  two\n{RIGHT}100% context left", "idle", "one\n  two"),
    "codex-other-key": (f"Working (1s • f12 to interrupt)\n› \n{HINTS}{RIGHT}100% context left", "working", ""),
    "codex-list": ("› [x] Use theme colors\n  [x] model\n  space toggle · enter save · esc cancel", "waiting", None),
    "claude-status-line": (f"{RULE}\n❯\xa0one\n{RULE}\n  ──── mine ──\n  ❯ more\n  -- INSERT --", "idle", "one"),
    "claude-reader": (READER.format("") + "\n$", "idle", ""),
    "claude-reader-draft": (READER.format("") + "\n$\xa0 one\ntwo", "idle", "one\ntwo"),
    "claude-reader-command": (READER.format("") + "\n$\xa0 /clear\n[1 suggestion]", "idle", "/clear"),
    "claude-reader-turn": (READER.format("  ·  esc to interrupt") + "\n$", "working", ""),
    "claude-reader-list": (READER.format("") + "\nSelect model\n1. Default\nesc to cancel", "waiting", None),
    "claude-quoted-shell": (f"● Type\n this:\n$\n{RULE}\n❯\xa0one\n{RULE}", "idle", "one"),
    "claude-answer": (
        f"● I did not want to interrupt the build.\n{RULE}\n❯\xa0\n{RULE}\n  ? for shortcuts",
        "idle",
        "",
    ),
    "codex-answer": (f"• Sorry to interrupt: it passes.\n› \n  mock-model\n{HINTS}", "idle", ""),
    "codex-bound-key": (f"Working (1s • ctrl + q to interrupt)\n› \n  mock-model\n{HINTS}", "working", ""),
    "claude-shell-line": ("ann@mac press % /bin/sh /Users/ann/bots/.obk/start/press.0a1b2c3d4e5f", None, None),
    "pi-compacting": (f"{'── ⠋ Auto-compacting... (escape to cancel) ':─<60}\n{'─' * 60}\n/fleet", "working", ""),
    "pi-retrying": (f"{'── ⠋ Retrying (1/3) in 2s... (escape to cancel) ':─<60}\n{'─' * 60}\n/fleet", "working", ""),
    "pi-padding": (f"{RULE}\n   /new\n{RULE}\n/fleet", "idle", "/new"),
}


@pytest.mark.parametrize("case", SCREENS)
def test_the_composer_is_found(case):
    screen, state, draft = SCREENS[case]
    harness, lines = obk.HARNESSES[case.partition("-")[0]], obk.screen_lines(screen.split("\n"))
    seen = harness.read_screen(lines)
    assert (seen and seen.state, harness.draft(lines)) == (state, draft)


def chat(**bindings):
    return json.dumps({"bindings": [{"context": "Chat", "bindings": bindings}]})


@pytest.mark.parametrize(
    ("harness", "text", "keys"),
    [
        ("claude", "not JSON", ["\r", "\x1b"]),
        ("claude", chat(**{"ctrl+j": "chat:submit"}), ["\r", "\x1b"]),
        ("claude", chat(Return="chat:newline", **{"ctrl+x s": "chat:submit"}), ["\x1b[120;5us", "\x1b"]),
        ("codex", 'tui.keymap.global.submit = ["f5", "ctrl-enter"]', ["\x1b[13;5u", "\x1b"]),
        ("codex", 'tui.keymap.chat.interrupt_turn = ["ctrl-q", "esc"]', ["\r", "\x1b"]),
        ("pi", '{"app.interrupt": "ctrl+alt+-"}', ["\r", "\x1b[45;7u"]),
    ],
    ids=range(6),
)
def test_the_users_keys_are_pressed_and_the_usual_ones_preferred(tmp_path, harness, text, keys):
    account = obk.HARNESSES[harness].at(str(tmp_path))
    (tmp_path / account.keys_file).write_text(text)
    assert [account.key("enter"), account.key("escape")] == keys


def test_with_no_key_that_submits_nothing_is_typed_and_the_binding_is_named(make_world):
    world = running(make_world())
    path = world.harness_folder("claude") / "keybindings.json"
    path.write_text(chat(enter=None, escape=None, f12="chat:submit"))
    named = f"{path} leaves `chat:submit` with no key"
    assert named in world.refusal("session", "send", "--bot", "dev", "--text", "a heron")
    assert named in world.refusal("session", "clear", "--bot", "dev")
    assert named in world.run("health", status=1).stdout
    assert not {"heron", "/clear"} & set(world.host.screen(world.session(DEV)).split())
