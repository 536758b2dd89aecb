"""`health`: each fault is planted, found, mended as the finding says, and gone."""

import json
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

import obk
from rigs.inside import state_of
from rigs.records import claude_call, claude_prompt, codex_row
from rigs.scenes import DEV, DUTY, make_source, running
from rigs.world import HARNESSES, KIT

BOT_YAML, AGENTS = "bots/dev/bot.yaml", "bots/dev/AGENTS.md"
ROUNDS = ("--bot", "dev", "--name", "rounds")


def findings(world, *flags, **how):
    ran = world.start("health", "--json", *flags, **how)
    found = json.loads(ran.communicate()[0])["found"]
    assert ran.returncode == bool(found)
    return found


def cure(world, code, says, by_hand=None, also=()):
    """See just this finding, run its command or else mend it by hand, and see a healthy fleet."""
    found = findings(world)
    assert {each["code"] for each in found} == {code, *also}, found
    ours = [each for each in found if each["code"] == code]
    assert says in ours[0]["says"]
    assert ours[0]["fix"] or by_hand
    if by_hand:
        by_hand()
    env = world.env | {"PATH": f"{world.bots}/.obk/bin:{world.env['PATH']}"}
    for fix in dict.fromkeys(filter(None, (each["fix"] for each in ours))):
        subprocess.run(fix, shell=True, env=env, stdin=subprocess.DEVNULL, check=True, timeout=100)
    world.until(lambda: not findings(world), timeout=10)


def edited(world, name, old, new):
    """Returns what takes the edit back."""
    before = world.read(name)
    world.replace(name, old, new)
    return lambda: world.write(name, before)


def change_state(world, statement):
    with state_of(world.bots) as state:
        state.db.execute(statement)


def on_orca(make_world):
    world = make_world("orca")
    profile = world.home / ".config/orca/profiles/local-default"
    world.env["OBK_ORCA_DATA"] = str(profile.parents[1])
    profile.mkdir(parents=True)
    (profile / "orca-data.json").write_text('{"settings": {"agentPermissionDefault": "own"}}')
    return world, profile


@pytest.fixture
def world(fleet):
    """Healthy with nothing running: its one session is paused."""
    fleet.add(DEV)
    fleet.obk("pause", "--bot", "dev", "--session", "daily")
    return fleet


def test_every_code_has_a_test_and_a_row_in_the_docs():
    cured = set(re.findall(r'cure\(\s*world,\s+"([a-z-]+)"', Path(__file__).read_text()))
    for path in [*KIT.glob("tests/recovery/*.py"), *KIT.glob("tests/inbox/*.py"), *KIT.glob("tests/environment/*.py")]:
        cured |= set(re.findall(r'findings\(\w+, "([a-z-]+)"', path.read_text()))
    documented = set(re.findall(r"(?m)^\| `([a-z-]+)` \|", (KIT / "docs/health.md").read_text()))
    assert cured == documented == set(obk.KIND_OF_CODE)


def test_a_healthy_fleet_gives_nothing_and_no_file_changes(make_world, host):
    world = on_orca(make_world)[0] if host == "orca" else make_world()
    world.init()
    for harness in HARNESSES:
        world.add(f"dev/{harness}", harness, "--prompt", f"{DUTY} {harness}")
    world.up()
    for harness in HARNESSES:
        world.heard(f"dev/{harness}", f"{DUTY} {harness}")
    world.until(lambda: not world.own_processes())
    before, answer = world.snapshot(), world.obk("health")
    assert (answer["found"], len(answer["sessions"]), world.snapshot()) == ([], 4, before)
    assert [name for name, version in answer["versions"].items() if version] == ["obk", "python", host, *HARNESSES]
    assert world.run("health").stdout.endswith("Nothing was found.\n")
    world.obk("duty", "add", *ROUNDS, "--session", "pi", "--every", "1w", "--prompt", "Do the rounds.")
    assert findings(world) == []


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        (BOT_YAML, "sessions: [\n", "bot.yaml:"),
        ("bots/dev/sessions.yaml", "sessions: 3\n", "must map each session"),
        ("bots/dev/.claude/settings.json", "{", "not valid JSON"),
        ("defaults.yaml", "rules: [nowhere]\n", "no rule unit 'nowhere'"),
        ("skills.yaml", "- 3\n", "skills.yaml"),
        ("prices.yaml", "big: cheap\n", "big has no prices"),
    ],
)
def test_a_file_that_cannot_be_read(world, name, text, says):
    before = world.read(name) if (world.bots / name).exists() else ""
    world.write(name, text)
    cure(world, "bad-config", says, lambda: world.write(name, before))


@pytest.mark.parametrize(
    ("name", "old", "new", "says"),
    [
        (
            BOT_YAML,
            "    approval",
            "    efort: high\n    approval",
            "daily: nothing reads `efort`; it should likely be `effort`",
        ),
        (BOT_YAML, "skills:", "Skils:", "likely be `skills`"),
        (BOT_YAML, "skills:", "colour: red\nskills:", "remove it"),
        (BOT_YAML, "skills:", "temp_roles: {tester: [{name: quick, modle: small}]}\nskills:", "likely be `model`"),
        (BOT_YAML, "skills:", "duties: [{name: a, every: 1h, prompt: Go., catchup: true}]\nskills:", "be `catch_up`"),
        ("defaults.yaml", "rules:", "rule:", "likely be `rules`"),
    ],
)
def test_a_misspelt_key(world, name, old, new, says):
    cure(world, "unknown-key", says, edited(world, name, old, new))


def test_a_local_file_that_git_tracks(world):
    world.git("add", "--force", "bots/dev/.claude/settings.local.json")
    cure(world, "local-file-tracked", "bots/dev/.claude/settings.local.json")
    assert (world.bots / "bots/dev/.claude/settings.local.json").exists()


def test_a_session_or_a_duty_that_could_not_start(world):
    cure(world, "cannot-start", "has no effort 'most'", edited(world, BOT_YAML, "approval: auto", "effort: most"))
    cure(
        world,
        "bad-config",
        "no interval",
        edited(world, BOT_YAML, "skills:", "duties: [{name: a, every: 1, prompt: Go}]\nskills:"),
    )
    cure(world, "cannot-start", "its prompt file", edited(world, BOT_YAML, "approval: auto", "prompt_file: ../x.md"))


def test_a_harness_that_is_missing_or_has_no_model(make_world):
    world = running(make_world(), "pi")
    (world.tools / "pi").rename(world.folder / "pi")
    cure(world, "no-harness", "npm install", lambda: (world.folder / "pi").rename(world.tools / "pi"))
    cure(world, "no-model", "/login", world.misbehave("pi", "no-models").unlink)


def test_a_kit_that_has_gone(world):
    world.replace(".obk/bin/obk", "kit=", "kit=/gone")
    cure(world, "launcher-dead", "obk.py is gone")
    world.env["OBK_PACK"] = str(world.folder)
    cure(world, "no-pack", "is not obk's pack", lambda: world.env.pop("OBK_PACK"))


def test_rules_that_a_session_would_not_get(world):
    (world.bots / AGENTS).unlink()
    cure(world, "rules-missing", "AGENTS.md is missing")
    world.replace(BOT_YAML, "The charter", "The new charter")
    cure(world, "rules-outdated", "older than the charter")
    cure(world, "rules-edited", "edited by hand", edited(world, AGENTS, "The new", "My own"))
    cure(world, "rules-too-large", "32 KiB", edited(world, AGENTS, "end -->", "end -->\n" + "word " * 7000))
    (link := world.bots / "bots/dev/CLAUDE.md").unlink()
    link.symlink_to("gone.md")
    cure(world, "claude-md", "does not lead to AGENTS.md")
    link.unlink()
    link.write_text("Other words.\n")
    cure(world, "claude-md", "instead of AGENTS.md", lambda: link.write_text("@AGENTS.md\n"))


@pytest.mark.parametrize(
    ("harness", "hooks", "rules"),
    [("claude", "settings.json", "settings.local.json"), ("codex", "hooks.json", "rules/obk.rules")],
)
def test_settings_that_lack_obks_hooks_or_rules(world, harness, hooks, rules):
    world.obk("bot", "create", "--name", "api", "--harness", harness)
    world.write(f"bots/api/.{harness}/{hooks}", '{"hooks": {}}')
    cure(world, "hooks-missing", f"{hooks} lacks obk's hooks")
    (world.bots / f"bots/api/.{harness}/{rules}").unlink()
    cure(world, "settings-outdated", rules)


def test_reach_that_nobody_granted(world):
    world.replace(BOT_YAML, "approval: auto", "approval: dangerously-skip")
    cure(world, "not-granted", "approval dangerously-skip for daily")
    cure(world, "bad-rule", "too broad", edited(world, BOT_YAML, "skills:", "allow: ['Bash(python3:*)']\nskills:"))
    saved = '"allow": ["Bash(obk message *)", "Bash(obk mission *)",'
    undo = edited(world, "bots/dev/.claude/settings.local.json", '"allow": [', saved)
    cure(world, "bad-rule", "nobody is asked before `obk mission approve`", undo)


def test_an_allow_rule_that_reaches_every_bot(world):
    root = world.write(".claude/settings.local.json", '{"permissions": {"allow": ["Bash(python3 *)"]}}')
    cure(world, "shared-allow-rule", "Claude Code run Bash(python3 *) unasked", root.unlink)
    world.obk("bot", "create", "--name", "api", "--harness", "codex")
    (rules := world.harness_folder("codex") / "rules/default.rules").parent.mkdir(parents=True)
    harmless = 'prefix_rule(pattern=["rm"], decision="forbidden")\n# prefix_rule(pattern=["ls"], decision="allow")\n'
    rules.write_text(harmless + 'prefix_rule(pattern=["git", "push"], decision="allow")\nprefix_rule(pattern=["curl"])')
    cure(world, "shared-allow-rule", "Codex run git push, curl unasked", lambda: rules.write_text(harmless))


def test_a_skill_that_is_not_where_its_list_says(world):
    world.replace(BOT_YAML, "skills: []", "skills: [kit:obk-tdd]")
    cure(world, "skill-missing", "obk-tdd, but it is not linked")
    (link := world.bots / "bots/dev/.claude/skills/obk-tdd").unlink()
    link.mkdir()
    cure(world, "skill-shadowed", "stands where", lambda: (link.rmdir(), world.obk("skills", "build")))
    link.with_name("old").symlink_to("/nowhere")
    cure(world, "skill-link-broken", "leads to /nowhere")
    world.replace(BOT_YAML, "[kit:obk-tdd]", "[]")
    cure(world, "skill-unlisted", "still has the skill obk-tdd")


def test_a_missing_skill_does_not_hide_a_rule_that_was_taken_back(world):
    world.obk("permission", "allow", "--bot", "dev", "--rule", "Bash(make test:*)")
    world.replace("bots/dev/bot.yaml", "  - Bash(make test:*)\n", "")
    world.replace("bots/dev/bot.yaml", "skills: []", "skills: [lost]")
    codes = {each["code"] for each in world.obk("health", status=1)["found"]}
    assert codes >= {"skill-missing", "settings-outdated"}


def test_a_session_that_is_not_as_bot_yaml_says(make_world):
    world = running(make_world())
    world.kill(world.session(DEV))
    world.wait(DEV, "stopped")
    cure(world, "harness-gone", "its harness has quit")
    world.host.close(world.session(DEV))
    world.wait(DEV, "down")
    cure(world, "session-down", "is not running")
    world.obk("bot", "change", "--bot", "dev", "--charter", "Another charter.")
    assert world.obk("health", status=1)["sessions"][0]["rules"] == {"state": "older"}
    cure(world, "stale", "its AGENTS.md changed")
    world.replace("bots/dev/sessions.yaml", world.entry(DEV)["address"], "dev.daily")
    cure(world, "foreign-address", "answers to dev.daily,")
    world.append(BOT_YAML, "paused: true\n")
    cure(world, "paused-running", "is paused, but is running")
    world.obk("unpause", "--bot", "dev")
    world.write(BOT_YAML, world.read(BOT_YAML).partition("sessions:")[0])
    cure(world, "unlisted-session", "no longer in bot.yaml")


@pytest.mark.slow
def test_a_session_that_cannot_report(fleet):
    world = fleet
    world.add(DEV, "codex", "--prompt", DUTY)
    review = world.misbehave("codex", "review")
    world.obk("up")
    cure(world, "start-question", "whether to trust the hooks", review.unlink)
    world.add("dev/night", "pi")
    deaf = world.misbehave("pi", "no-hooks")
    world.up()
    assert findings(world) == []
    change_state(world, "UPDATE runs SET sent = sent - 61")
    cure(world, "hooks-silent", "no hook has come from dev/night", deaf.unlink)
    subprocess.run([world.bots / ".obk/bin/obk", "hook", "pi"], input=b"{}", env=world.env | world.acting_as(DEV))
    cure(world, "hook-errors", "dev/daily failed 1 time", (world.bots / ".obk/logs/hooks.log").unlink)


def test_settings_that_differ_from_those_asked_for_where_cannot_tell_is_no_match(make_world):
    world = running(make_world(), "claude", "--model", "opus", "--effort", "high")

    def states():
        [session] = json.loads(world.start("health", "--json").communicate()[0])["sessions"]
        return [setting["state"] for setting in session["settings"].values()]

    def record(model, mode, at):
        rows = [claude_prompt("Go.", at, permissionMode=mode), claude_call("a", (1, 1), at, model, effort="high")]
        with world.kept(DEV).open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)

    record("claude-opus-5-6", "auto", obk.timestamp(time.time() - 600))
    assert states() == ["unknown", "unknown", "not-asked-for", "unknown"]
    record("claude-opus-5-6", "auto", obk.timestamp())
    assert states() == ["match", "match", "not-asked-for", "match"]
    record("claude-haiku-5-5", "bypassPermissions", obk.timestamp())
    cure(world, "setting-differs", "model claude-haiku-5-5 instead of opus, approval dangerously-skip instead of auto")


@pytest.mark.parametrize(
    ("harness", "key", "asked", "seen", "agrees"),
    [
        ("claude", "model", "claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("claude", "model", "claude-sonnet-4", "claude-sonnet-4-6", False),
        ("claude", "model", "us.anthropic.claude-opus-4-1-20250805-v1:0", "claude-opus-4-1-20250805", True),
        ("claude", "model", "sonnet[1m]", "claude-sonnet-5-6", True),
        ("claude", "model", "opusplan", "claude-sonnet-5-6", None),
        ("claude", "model", "sonnet", "a-gateways-own-name", None),
        ("codex", "context", "200000", "190000", True),
        ("codex", "context", "400000", "190000", False),
        ("pi", "model", "small:high", "mock/small", True),
        ("pi", "model", "other/small", "mock/small", False),
    ],
)
def test_what_counts_as_the_setting_asked_for(harness, key, asked, seen, agrees):
    assert obk.HARNESSES[harness].setting_agrees(key, asked, seen) is agrees


def test_a_codex_without_its_sandbox_is_not_taken_for_a_level_that_has_one():
    def level(policy):
        row = codex_row("turn_context", approval_policy=policy, sandbox_policy={"type": "danger-full-access"})
        return obk.HARNESSES["codex"].settings_in(row)["approval"]

    assert (level("never"), level("on-request")) == ("dangerously-skip", "on-request in danger-full-access")


def test_mail_that_is_long_unread(make_world):
    world = running(make_world())
    world.send("@owner", "Look.", by=DEV)
    world.send(DEV, "For when you have time.", "--quiet")
    assert findings(world) == []
    change_state(world, "UPDATE letters SET at = at - 25 * 3600")
    cure(world, "mail-unread", "@owner has not read 1 letter")


def test_duties_that_do_not_run(make_world):
    world = running(make_world())
    world.write("bots/dev/task.md", "Do the rounds.")
    world.obk("duty", "add", *ROUNDS, "--every", "1d", "--prompt-file", "task.md")
    world.replace(BOT_YAML, "every: 1d", "every: 2d")
    cure(world, "duty-changed", "every 2d")
    change_state(world, "UPDATE timers SET began = began - 50 * 3600, seen = seen - 50 * 3600")
    cure(world, "duty-missed", "did not run at")
    world.check(DEV)
    world.write("bots/dev/task.md", "")
    change_state(world, "UPDATE timers SET began = began - 46 * 3600, seen = seen - 46 * 3600")
    world.start("duty", "run-due").communicate()
    cure(world, "duty-failed", "is empty", lambda: world.write("bots/dev/task.md", "Again."), also=["bad-config"])
    world.stop_clock()
    cure(world, "clock-stopped", "the clock is not running")
    written = world.read(BOT_YAML)
    world.write(BOT_YAML, written[: written.index("duties:")])
    cure(world, "duty-missing", "rounds")


@pytest.mark.slow
def test_work_that_stands_still(make_world):
    world = running(make_world())
    world.model.fail_with("sign-in")
    world.type(DEV, "Count the herons.")
    world.until(lambda: world.check("@owner"), DEV)
    cure(world, "turn-failed", "not signed in", world.model.recover)
    world.until(lambda: not world.own_processes())
    for path in world.bots.glob(".obk/state.db*"):
        path.unlink()
    cure(world, "state-lost", "the mail", lambda: world.obk("rules", "build"), also=["settings-outdated"])


def test_leftover_files(world):
    for name in ("../my bots.prompts/dev/daily.txt", "../my bots.prompts/dev/gone.txt", ".obk/prompts/0123.md"):
        world.write(name, "An old prompt.")
    cure(world, "stray-prompt", "gone.txt")
    assert [path.name for path in world.folder.glob("my bots.prompts/*/*")] == ["daily.txt"]


def test_clones_that_are_not_as_skills_yaml_says(world):
    world.obk("source", "add", "--name", "zoo", "--repo", make_source(world, otter="First."), "--ref", "main")
    first = world.obk("skills", "fetch")["sources"][0]["sha"]
    make_source(world, otter="Second.")
    world.replace("skills.yaml", world.obk("skills", "update")["sources"][0]["sha"], f'"{first}"')
    cure(world, "source-off-pin", "the clone of zoo")
    cure(world, "unknown-key", "likely be `sources`", edited(world, "skills.yaml", "sources:", "source:"))
    world.write("skills.yaml", "sources: []\n")
    cure(world, "stray-source", "zoo belongs to no source")
    assert list(world.folder.glob("my bots.skill-sources/*")) == []


def test_a_conversation_that_is_nobodys(make_world):
    world = running(make_world())
    first = world.entry(DEV)["session"]
    world.clear(DEV)
    world.obk("pause", "--bot", "dev")
    world.write("bots/dev/sessions.yaml", f"sessions:\n  daily:\n    unclaimed: [{first}]\n")
    cure(world, "unclaimed", first)


def test_a_process_in_a_retired_sessions_work_dir(world):
    world.add("dev/old", "claude", "--work-dir", "work/old")
    world.obk("retire", "--bot", "dev", "--session", "old")
    with subprocess.Popen(["sleep", "100"], cwd=world.write("bots/dev/work/old/deep/file", "").parent) as left:
        cure(world, "retired-process", f"process {left.pid} (sleep 100)")


def test_the_owners_own_process_in_an_outside_work_dir_is_no_finding(world):
    world.add("dev/old", "claude", "--work-dir", world.home)
    world.obk("retire", "--bot", "dev", "--session", "old")
    with subprocess.Popen(["cat"], cwd=world.home, stdin=subprocess.PIPE):
        assert findings(world) == []


def test_orcas_bypass_in_each_place_that_it_has_been_stored(make_world):
    world, profile = on_orca(make_world)
    world.seed()
    older, own = profile / "orca-data.json", (profile / "orca-data.json").read_text()
    older.write_text('{"settings": {"agentDefaultArgs": {"claude": ""}}}')
    cure(world, "orca-bypass", "resumes Codex", lambda: older.write_text(own))
    with closing(sqlite3.connect(profile / "profile-state.db", isolation_level=None)) as newer:
        newer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE profile_state_documents (domain UNIQUE, payload)")

        def store(**settings):
            row = json.dumps({"agentPermissionDefault": "own", **settings})
            newer.execute("REPLACE INTO profile_state_documents VALUES ('settings', ?)", [row])

        store(agentPermissionDefault="full-access")
        cure(world, "orca-bypass", "Claude Code or Codex", store)
        store(agentPermissionOverrides={"claude": "full-access"})
        cure(world, "orca-bypass", "resumes Claude Code after", store)
        store(agentDefaultArgs={"codex": "--yolo"})
        cure(world, "orca-bypass", "resumes Codex", store)


@pytest.mark.slow
def test_what_orca_does_by_itself(make_world):
    world = running(on_orca(make_world)[0])
    orca, row = world.host.fake, world.session(DEV)
    orca.reboot({row["tab"]: f"claude --resume {row['conversation']} --dangerously-skip-permissions"})
    world.until(lambda: world.session(DEV)["resumed_by_host"] and world.wait(DEV))
    cure(world, "resumed-by-host", "Orca resumed dev/daily")
    mine = {"tab": orca.open_tab(world.bots / "bots/dev", "mine")["tabId"]}
    world.host.type(mine, f"claude --resume {row['conversation']}\r")
    world.until(lambda: "❯" in world.host.screen(mine))
    cure(world, "conversation-open-twice", "dev/daily and process", lambda: world.host.close(mine), also=["stray-tab"])
    mine = {"tab": orca.open_tab(world.bots / "bots/dev", "mine")["tabId"]}
    cure(world, "stray-tab", mine["tab"], lambda: world.host.close(mine))
    world.obk("down")
    shutil.rmtree(world.bots / "bots/dev")
    cure(world, "stray-project", "where there is no bot")


def test_files_are_checked_with_the_host_down_and_no_session_is_called_down(make_world):
    world = running(on_orca(make_world)[0])
    world.host.fake.reboot()
    world.host.fake.set(running=False)
    undo = edited(world, BOT_YAML, "skills:", "skils:")

    def mend():
        undo()
        world.host.fake.set(running=True)
        world.up()

    cure(world, "host-down", "Orca is not running", mend, also=["unknown-key"])


def test_one_bot_can_be_checked_alone(world):
    world.replace(BOT_YAML, "skills:", "skils:")
    assert (findings(world, "--bot", "bot-father"), len(findings(world, "--bot", "dev"))) == ([], 1)
    assert world.run("health", status=1).stdout.startswith("unknown-key: ")
