"""The real harnesses under settings that a user may have chosen for themselves."""

import json
import shutil
import sys
import time

import pytest

import obk
from rigs.project import add_project
from rigs.scenes import DEV, DUTY, running
from rigs.scripts import reads_mail

pytestmark = pytest.mark.real

DAILY = ("--bot", "dev", "--session", "daily")
SETTINGS_FILES = {"claude": "settings.json", "codex": "config.toml", "pi": "settings.json"}
VIM = {"claude": {"editorMode": "vim"}, "codex": {"tui": {"vim_mode_default": True}}}
STATUS_LINE = {"type": "command", "command": "printf '──── mine ────\\n❯ and more\\n'", "hideVimModeIndicator": True}


def with_settings(world, harness, settings, keys=None):
    path = world.harness_folder(harness) / SETTINGS_FILES[harness]
    if harness == "codex":
        lines = [f"{key} = {obk.toml_value(value)}\n" for key, value in settings.items()]
        path.write_text("".join(lines) + path.read_text())
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    if keys:
        path.with_name("keybindings.json").write_text(json.dumps(keys))
    return world


def chat_keys(bindings):
    return {"bindings": [{"context": "Chat", "bindings": bindings}]}


def codex_keys(submit, interrupt):
    actions = {"composer": {"submit": submit}, "editor": {"insert_newline": "enter"}}
    return {"tui": {"keymap": actions | {"chat": {"interrupt_turn": interrupt}}}}


def stalls_after_a_tool(request):
    """Claude Code puts an interrupted prompt back in its composer unless it has begun to answer."""
    request.stalls = "No jobs." in request.news and "Fleet mail" not in request.news
    return reads_mail(request)


def answer_to(world, text):
    before = len(world.model.requests)
    world.obk("session", "send", *DAILY, "--text", text, "--wait")
    return world.model.requests[before:]


def output_of(world, command):
    return answer_to(world, f"Go. @@run {command}@@")[1].news


def assert_is_idle_with_no_draft(world):
    world.reach(DEV)
    shown = world.obk("session", "screen", *DAILY)
    harness = obk.HARNESSES[world.session(DEV)["harness"]]
    assert (shown["draft"], harness.draft(shown["screen"]) is None) == (None, False), shown


def interrupt_with_mail_and_clear(world):
    """In vim's mode, this interrupts from INSERT, and so clears from NORMAL."""
    world.model.script = stalls_after_a_tool
    world.obk("session", "send", *DAILY, "--text", "Think about\nthis · and that. @@run obk job list@@")
    world.until(lambda: any(request.stalls for request in world.model.requests), DEV)
    sent = world.send(DEV, "ping heron", "--interrupt")
    assert (sent["interrupted"], sent.get("notInterrupted")) == (True, None)
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]
    cleared = world.obk("session", "clear", *DAILY)["cleared"]
    assert cleared["now"] != cleared["was"]
    assert_is_idle_with_no_draft(world)


def test_claude_code_in_vims_mode(make_world):
    interrupt_with_mail_and_clear(running(with_settings(make_world(real=True), "claude", VIM["claude"])))


def test_codex_in_vims_mode_with_one_item_in_its_status_line_and_no_colours(make_world):
    world = make_world(real=True)
    world.env["NO_COLOR"] = "1"
    with_settings(world, "codex", {"tui": {"vim_mode_default": True, "status_line": ["model"]}})
    interrupt_with_mail_and_clear(running(world, "codex"))


LOOKS_AND_KEYS = {
    "claude-status-line": (VIM["claude"] | {"statusLine": STATUS_LINE, "theme": "light-ansi"}, None),
    "claude-not-fullscreen": ({"tui": "default", "verbose": True, "prefersReducedMotion": True}, None),
    "claude-screen-reader": ({"axScreenReader": True}, None),
    "claude-keys": (
        {},
        chat_keys({"enter": "chat:newline", "ctrl+enter": "chat:submit", "escape": None, "ctrl+q": "chat:cancel"}),
    ),
    "claude-chord": (VIM["claude"], chat_keys({"enter": "chat:newline", "ctrl+x s": "chat:submit"})),
    "codex-no-status-line": ({"tui": {"status_line": [], "alternate_screen": "never", "animations": False}}, None),
    "codex-raw": ({"tui": {"raw_output_mode": True, "status_line_use_colors": False, "theme": "github"}}, None),
    "codex-keys": (codex_keys("ctrl-enter", "ctrl-q"), None),
    "codex-ctrl-j": (codex_keys("ctrl-j", "esc"), None),
    "pi-padding": ({"editorPaddingX": 3, "tuiMode": "regular", "theme": "light", "showHardwareCursor": True}, None),
    "pi-keys": ({}, {"tui.input.submit": "ctrl+enter", "tui.input.newLine": "enter", "app.interrupt": ["alt+x"]}),
}


@pytest.mark.thorough
@pytest.mark.parametrize("case", LOOKS_AND_KEYS)
def test_other_looks_and_keys(make_world, host, case):
    harness = case.partition("-")[0]
    interrupt_with_mail_and_clear(
        running(with_settings(make_world(host, True), harness, *LOOKS_AND_KEYS[case]), harness)
    )


@pytest.mark.thorough
@pytest.mark.parametrize("harness", VIM)
def test_what_a_harness_does_not_take_is_erased_in_normal_mode_too(make_world, monkeypatch, harness):
    world = running(with_settings(make_world(real=True), harness, VIM[harness]), harness)
    # As if the user had bound a key that this session has not heard of.
    monkeypatch.setattr(obk.HARNESSES[harness].__class__, "bound_keys", lambda self, usual: "ctrl+alt+9")
    for text in ("Grüße 👍", "A line.\n" * 900):
        row = world.session(DEV)
        world.host.type(row, obk.ESCAPE)
        world.until(lambda row=row: "INSERT" not in world.host.screen(row), DEV)
        refused = world.run_here(["session", "send", *DAILY, "--text", text], 1)
        assert obk.HARNESSES[harness].key_actions["enter"] in refused.stderr
        assert_is_idle_with_no_draft(world)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("harness", "settings", "switch"),
    [("claude", {"disableAllHooks": True}, "disableAllHooks"), ("codex", {}, "features.hooks")],
)
def test_with_hooks_off_mail_is_typed_and_health_names_the_setting(make_world, monkeypatch, harness, settings, switch):
    world = with_settings(make_world(real=True), harness, settings)
    config = world.harness_folder("codex") / "config.toml"
    config.write_text(config.read_text().replace("[features]\n", "[features]\nhooks = false\n"))
    world.model.script = reads_mail
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY)
    world.up()
    world.model.wait_for(DUTY)
    world.reach(DEV)
    world.send(DEV, "ping heron")
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]
    monkeypatch.setattr(obk, "START_SECONDS", 0)
    assert switch in world.run_here(["health"], 1).stdout


@pytest.mark.parametrize("place", ["home", pytest.param("repository", marks=pytest.mark.thorough)])
def test_claude_codes_sandbox_lets_out_the_bots_own_commands_and_no_others(make_world, place):
    world = make_world(real=True)
    for program in ("bwrap", "socat") if sys.platform == "linux" else ():
        assert shutil.which(program), f"Claude Code's sandbox needs {program}"
        (world.tools / program).symlink_to(shutil.which(program))
    strict = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    with_settings(world, "claude", {"sandbox": strict | {"excludedCommands": ["mkdir *"]}})
    world.model.script = reads_mail
    world.seed()
    if place == "repository":
        add_project(world)
    world.add(DEV, "claude", *(["--repo", "shop"] if place == "repository" else []))
    world.approval(DEV, "dangerously-skip")  # so that only the sandbox holds anything back
    world.up()
    if place == "repository":
        world.obk("session", "answer")
    world.reach(DEV)
    world.send(DEV, "ping heron")
    assert world.until(lambda: world.check("@owner"), DEV) == ["pong heron"]

    outside = world.folder / "outside"
    for command in (f"obk job run -- touch {outside}", f"obk message check; touch {outside}"):
        assert "`sandbox.enabled`" in output_of(world, command)
    assert (outside.exists(), world.obk("job", "list")["jobs"]) == (False, [])
    output_of(world, f"mkdir {outside}")
    assert outside.is_dir(), "the user's own exclusions still count"


@pytest.mark.thorough
def test_a_slow_compaction_is_waited_for_in_insert_mode(make_world, monkeypatch):
    world = running(with_settings(make_world(real=True), "claude", VIM["claude"]))
    accept = world.model._accept

    def slowly(*call):
        time.sleep(obk.ECHO_SECONDS)  # longer than obk gives a session that looks idle
        return accept(*call)

    monkeypatch.setattr(world.model, "_accept", slowly)
    assert world.obk("session", "compact", *DAILY)["compacted"]["confirmed"]
