"""What each harness is started with, the files obk writes for it, and how obk reads it."""

import json
import subprocess
from pathlib import Path

import pytest

import obk
from rigs import homes
from rigs.folders import walk
from rigs.world import HARNESSES

DEV = "dev/daily"
SAMPLES = Path(__file__).parents[3] / "shared/samples"
SETTINGS = {
    "claude": ["--model", "claude-sonnet-4-6", "--effort", "low", "--context", "1m", "--extra-arg=--verbose"],
    "codex": ["--model", "other-model", "--effort", "low", "--context", "200000", "--extra-arg=-cmodel_verbosity=low"],
    "pi": ["--model", "mock/mock-model", "--effort", "low", "--extra-arg=--verbose"],
}


def rows(world, kind):
    return [row for row in map(json.loads, world.kept(DEV).read_text().splitlines()) if row.get("type") == kind]


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.core
def test_settings_reach_the_real_harness_at_a_start_and_a_resume(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness, *SETTINGS[harness], "--work-dir", "work/api")
    world.up()
    first = world.heard(DEV, f"Your work dir is {world.bots}/bots/dev/work/api;")
    assert (first.model, first.effort) == (SETTINGS[harness][1].removeprefix("mock/"), "low")
    if harness == "claude":
        assert "context-1m" in first.headers["anthropic-beta"]
        assert f"{world.bots}/bots/dev/claude-memory" in first.text
    if harness == "codex":
        assert '"model_context_window":190000' in world.kept(DEV).read_text()
    world.obk("down")
    world.replace("bots/dev/bot.yaml", "effort: low", "effort: high")
    world.up()
    assert world.say(DEV, "hello").effort == "high"


@pytest.mark.real
@pytest.mark.parametrize(
    ("approval", "claude", "codex"),
    [
        ("auto", "auto", ("on-request", "auto_review", "workspace-write")),
        ("ask", "default", ("on-request", "user", "workspace-write")),
        ("dangerously-skip", "bypassPermissions", ("never", "user", "danger-full-access")),
    ],
)
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_each_approval_level_is_what_the_real_harness_records(make_world, harness, approval, claude, codex):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.approval(DEV, approval)
    world.up()
    world.heard(DEV, "Tend it.")
    if harness == "claude":
        assert {row["permissionMode"] for row in rows(world, "user") if "permissionMode" in row} == {claude}
    else:
        turn = rows(world, "turn_context")[0]["payload"]
        assert (turn["approval_policy"], turn["approvals_reviewer"], turn["sandbox_policy"]["type"]) == codex
        assert not turn["sandbox_policy"].get("network_access")


@pytest.mark.real
@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_the_real_start_up_questions_are_named_and_the_prompt_waits_behind_them(make_world, host, harness):
    world = make_world(host, real=True)
    world.trust = lambda: None
    world.seed()
    world.add(DEV, harness, "--prompt", "Tend it.")
    assert world.up()[DEV]["blockedReason"] == "whether to trust the folder"
    if harness == "claude":
        world.choose_with_arrows(DEV, "Yes, I trust")
    else:
        world.choose(DEV, "1")
        assert "trust the hooks" in world.wait(DEV, "waiting")["waiting_for"]
        world.choose(DEV, "2")
    assert world.heard(DEV, "Tend it.").text.count("Tend it.") == 1


@pytest.mark.real
@pytest.mark.parametrize(("harness", "command"), [("claude", "touch ../../x"), ("codex", "rm -rf ../../x")])
def test_a_real_approval_question_reads_as_waiting(make_world, harness, command):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness, "--prompt", f"go @@run {command}@@")
    world.replace("bots/dev/bot.yaml", "approval: auto", "approval: ask")
    world.up()
    assert world.wait(DEV, "waiting")["waiting_for"] == "whether to run a tool"


@pytest.mark.real
def test_inside_the_real_codex_sandbox_obk_says_so(make_world):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, "codex", "--prompt", "go @@run obk status | cat@@")
    world.up()
    assert "run it as a plain command" in world.model.wait_for("inside Codex's sandbox").text


@pytest.mark.real
def test_a_real_codex_conversation_held_without_trusted_hooks_is_unclaimed(make_world):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, "codex", "--prompt", "Tend it.")
    world.obk("up")
    world.choose(DEV, "3")
    world.model.wait_for("Tend it.")
    world.wait(DEV)
    [record] = walk(world.home, "rollout-*.jsonl")
    world.obk("down")
    homes.trust_codex_hooks(world.home, world.bots / "bots/dev/.codex/hooks.json")
    assert world.up()[DEV]["unclaimed"] == [record.stem[-36:]]


@pytest.mark.real
def test_the_real_pi_is_asked_for_its_models(make_world):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, "pi", "--model", "mock/nope")
    assert "no model 'mock/nope'" in world.refusal("up")
    (world.home / ".pi/agent/models.json").unlink()
    del world.env["ANTHROPIC_API_KEY"]
    assert "/login" in world.refusal("up")


@pytest.mark.parametrize("harness", HARNESSES)
def test_settings_are_on_the_command_line(fleet, harness):
    fleet.add(DEV, harness, *SETTINGS[harness], "--work-dir", "work/api", "--prompt", " -x ")
    fleet.up()
    [launch], entry = fleet.launches(harness), fleet.entry(DEV)
    wanted = {
        "claude": f"/bots/dev --name {entry.get('address')} --model claude-sonnet-4-6[1m] --effort low --verbose",
        "codex": "-m other-model -c model_reasoning_effort=low -c model_context_window=200000 -cmodel_verbosity=low",
        "pi": "--name dev.daily --model mock/mock-model --thinking low --verbose",
    }
    assert wanted[harness] in " ".join(launch["argv"])
    assert launch["argv"][-1].startswith(f"-x\n\nYour work dir is {fleet.bots}/bots/dev/work/api;")
    assert (fleet.bots / "bots/dev/work/api").is_dir()
    assert entry["launched_with"] == [SETTINGS[harness][-1].partition("=")[2]]


def test_extra_arguments_written_as_a_line_are_split_but_never_run(fleet):
    fleet.add(DEV)
    fleet.append("bots/dev/bot.yaml", "    extra_args: --a 'b c' $(touch x) ;\n")
    fleet.accept()
    fleet.up()
    assert fleet.launches()[0]["argv"][-7:-2] == ["--a", "b c", "$(touch", "x)", ";"]


def test_a_harness_behind_a_wrapper_is_still_the_session(fleet):
    (fleet.folder / "inner").mkdir()
    inner = (fleet.tools / "codex").rename(fleet.folder / "inner/codex")
    (fleet.tools / "codex").write_text(f'#!/bin/sh\n{inner} "$@"\nexit\n')
    (fleet.tools / "codex").chmod(0o755)
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard(DEV, "Tend it.")
    assert fleet.entry(DEV)["session"] == fleet.records("")[0].stem[-36:]


def test_a_nested_harness_with_a_screen_or_of_another_kind_is_not_the_session(fleet):
    fleet.add(DEV)
    fleet.add("dev/other", "codex")
    fleet.up()
    before = fleet.entry(DEV)
    fleet.say(DEV, "go @@run printf 'first errand\\n/quit\\n' | claude; codex exec -- second@@")
    assert (len(fleet.launches()), len(fleet.launches("codex")), fleet.entry(DEV)) == (2, 2, before)


def test_the_users_own_settings_and_hooks_stay(fleet):
    fleet.add(DEV)
    mine = {"type": "command", "command": "true"}
    stale = {"type": "command", "command": "../../.obk/bin/obk hook claude --old"}
    hooks = {"Stop": [{"hooks": [stale, mine]}, {"hooks": [stale]}], "PreToolUse": [{"hooks": [stale]}], "Setup": []}
    fleet.write("bots/dev/.claude/settings.json", json.dumps({"env": {"A": "é"}, "hooks": hooks}))
    own = {"autoMemoryDirectory": "/mine", "permissions": {"allow": ["Bash(ls)"]}}
    local = fleet.write("bots/dev/.claude/settings.local.json", json.dumps(own))
    fleet.up()
    settings = json.loads(fleet.read("bots/dev/.claude/settings.json"))
    [ours] = settings["hooks"]["SessionStart"][0]["hooks"]
    [bell] = settings["hooks"]["FileChanged"]
    hooks = {"Stop": [{"hooks": [ours, mine]}], "Setup": [], "FileChanged": [bell]}
    hooks["PostToolUse"] = [{"matcher": "SendMessage", "hooks": [ours]}]
    checks = [ours | {"if": f"Bash(git {verb}*)"} for verb in ("add", "commit")]
    checks += [ours | {"if": f"Bash({word} *git *)"} for word in ("timeout", "time", "nice", "nohup", "stdbuf")]
    hooks["PreToolUse"] = [{"matcher": "Bash", "hooks": checks}]
    for event in ("SessionStart", "UserPromptSubmit", "StopFailure", "PermissionRequest", "CwdChanged"):
        hooks[event] = [{"hooks": [ours]}]
    deciding = {"command": ours["command"].replace("hook claude", "hook claude decide"), "timeout": 604_800}
    hooks["PermissionRequest"] = [{"hooks": [ours, ours | deciding]}]
    assert settings == {"env": {"A": "é"}, "hooks": hooks}
    kept = json.loads(local.read_text())
    assert (kept["autoMemoryDirectory"], kept["permissions"]["allow"][0]) == ("/mine", "Bash(ls)")


def test_a_memory_folder_that_the_user_chooses_later_wins(fleet):
    fleet.add(DEV)
    fleet.up()
    fleet.replace("bots/dev/.claude/settings.json", '"hooks": {', '"autoMemoryDirectory": "/mine", "hooks": {')
    fleet.up()
    assert list(json.loads(fleet.read("bots/dev/.claude/settings.local.json"))) == ["permissions"]


def test_nothing_to_commit_names_this_computer(fleet):
    for harness in HARNESSES:
        fleet.add(f"dev/{harness}", harness, "--work-dir", str(fleet.bots / "bots/dev/work/a"))
    fleet.up()
    fleet.write("bots/dev/claude-memory/MEMORY.md", str(fleet.folder))
    fleet.commit()
    assert "bots/dev/.codex/hooks.json" in fleet.git("ls-files")
    assert str(fleet.folder) not in fleet.git("show") and str(Path(obk.__file__).parent) not in fleet.git("show")


@pytest.mark.parametrize("stdin", ["", "[]", '{"session_id": "../x"}'])
def test_a_hook_never_fails_and_logs_what_went_wrong(fleet, stdin):
    argv = [fleet.bots / ".obk/bin/obk", "hook", "claude"]
    ran = subprocess.run(argv, input=stdin, env=fleet.env, text=True, capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
    assert "session_id" in json.loads(fleet.hook_errors())["error"]


def test_a_clear_with_a_broken_book_or_prompt_still_tells_the_model(fleet):
    fleet.add(DEV, "claude", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard(DEV, "Tend it.")
    book = fleet.read("bots/dev/sessions.yaml")
    fleet.write("bots/dev/sessions.yaml", "[")
    fleet.host.type(fleet.sessions(status=1)[DEV], "/clear\rthe heron\r")
    assert "Tend it." in fleet.model.wait_for("the heron").text
    assert "sessions.yaml:1" in fleet.hook_errors()

    fleet.write("bots/dev/sessions.yaml", book)
    fleet.replace("bots/dev/bot.yaml", "prompt: Tend it.", "prompt_file: gone.md")
    fleet.clear(DEV)
    assert "could not be read" in fleet.say(DEV, "second").text


@pytest.mark.parametrize("mended", ["before the next turn", "after the reboot"])
def test_a_clear_that_could_not_be_booked_is_not_undone_by_a_reboot(fleet, mended):
    fleet.add(DEV, "claude", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard(DEV, "Tend it.")
    row, book = fleet.session(DEV), fleet.read("bots/dev/sessions.yaml")
    fleet.write("bots/dev/sessions.yaml", "[")
    fleet.host.type(row, "/clear\r")
    fleet.until(fleet.hook_errors)
    if mended == "before the next turn":
        fleet.write("bots/dev/sessions.yaml", book)
        fleet.say(DEV, "remember the otter")
        fleet.until(lambda: fleet.history(DEV))
        book = fleet.read("bots/dev/sessions.yaml")
    else:
        fleet.host.type(row, "remember the otter\r")
        fleet.model.wait_for("remember the otter")
        fleet.until(lambda: fleet.sessions(status=1)[DEV]["state"] == "idle")  # or its last hook would book it
    fleet.write("bots/dev/sessions.yaml", book)
    fleet.reboot()
    fleet.up()
    assert fleet.history(DEV) == [(row["conversation"], "replaced")]
    assert "otter" in fleet.say(DEV, "hello").text


RULE = "─" * 20


@pytest.mark.parametrize(
    ("harness", "screen", "state"),
    [
        ("claude", f"● Do you want to proceed?\n{RULE}\n❯\u00a0\n{RULE}\n? for shortcuts", "idle"),
        ("claude", f"{RULE}\n❯\u00a0\n{RULE}\nesc to interrupt", "working"),
        ("claude", f"{RULE}\nTrust this repository?\n❯ No, exit", "waiting"),
        ("claude", "$ ", None),
        ("codex", f"{RULE}\n› Ask Codex to do anything\n{RULE}\n? for shortcuts", None),
        ("codex", f"{RULE}\n› state db backfill is running at /a/long/path; waiting\n? for shortcuts", None),
        ("codex", f"Working (1s • esc to interrupt)\n{RULE}\n› Ask\n{RULE}\nm · ~\n? for shortcuts", "working"),
        ("codex", "› Ask Codex to do anything\n  ? for shortcuts", None),
        ("codex", "› Ask Codex to do anything\n  ← for agents · ? for shortcuts", "idle"),
        ("codex", "› Hello\n• Hi\n› Ask\n  m · ~\n  ← for agents · ? for shortcuts", "idle"),
        ("codex", "› Hello\n◦ Working (1s • esc to interrupt)\n› Ask\n  m · ~", "working"),
        ("codex", "  Would you like to run it?\n› 1. Yes\n  2. Yes · always\n  enter · esc", "waiting"),
        ("codex", "Hooks need\nreview\n› 1. Review hooks", "waiting"),
        ("pi", f"Trust project folder?\n{RULE}\n{RULE}\n/fleet", "idle"),
        ("pi", f"── ⠹ Working {RULE[13:]}\n{RULE}\n/fleet", "working"),
    ],
)
def test_screens_are_read(harness, screen, state):
    activity = obk.HARNESSES[harness].read_screen(screen.split("\n"))
    assert (activity and activity.state) == state


@pytest.mark.parametrize("draft", ["", "one", "one · /two\n  three", "\n  two · three"])
@pytest.mark.parametrize("hints", ["", "\n  ← for agents · ? for shortcuts", "\n        ⚠ 1 warning · f2 to view"])
def test_codexs_draft_is_read_without_rules_around_it(draft, hints):
    screen = f"› Earlier\n• A reply\n› {draft}\n  m · ~/bots{hints}"
    assert obk.HARNESSES["codex"].draft(obk.screen_lines(screen.split("\n"))) == draft.removeprefix("\n")


@pytest.mark.skipif(not SAMPLES.exists(), reason="the captured screens are not beside the repository")
@pytest.mark.parametrize("harness", HARNESSES)
def test_captured_screens_are_read(harness):
    states = {"idle": "idle", "draft": "idle", "woken-by-hook": "idle", "busy": "working"}
    screens = {path.stem.removeprefix("screen-"): path for path in (SAMPLES / harness).glob("screen-*.txt")}
    read = {name: obk.screen_lines(path.read_text().split("\n")) for name, path in screens.items()}
    seen = {name: obk.HARNESSES[harness].read_screen(lines).state for name, lines in read.items()}
    assert seen == {name: states.get(name, "waiting") for name in screens} and "busy" in seen
