"""A bot can write in its own folder, so what is there only asks. These tests write what a Codex session could."""

import json
import shutil

import pytest

from rigs.world import FATHER

DEV, YAML, BOOK = "dev/daily", "bots/dev/bot.yaml", "bots/dev/sessions.yaml"
LOG_RULE = "Bash(git log:*)"
AS_DEV = {"OBK_SESSION": DEV}
MAKE = ("temp", "make", "--name", "aide", "--prompt", "Help out.")
SKIP = "dangerously-skip"


def asked(world):
    return [(each["session"], each["kind"], each["value"]) for each in world.obk("permission", "list")["asked"]]


def with_session(text, session):
    """A bot.yaml with other sessions in place of its own."""
    return f"{text.partition('sessions:')[0]}sessions: {json.dumps([session])}\n"


def test_a_rule_that_nobody_granted_is_named_and_left_unwritten_until_it_is_accepted(fleet):
    fleet.add(DEV)
    fleet.add("dev/coder", "codex")
    fleet.append(YAML, f"allow: ['{LOG_RULE}', 'Bash(git:*)']\n")

    def written():
        names = (".claude/settings.local.json", ".codex/rules/obk.rules")
        claude, codex = (fleet.read(f"bots/dev/{name}") for name in names)
        assert "Bash(git:*)" not in claude and '["git"]' not in codex
        return LOG_RULE in claude, '["git", "log"]' in codex

    said = fleet.run("up").stdout
    assert f"dev asks for {LOG_RULE}, not granted yet" in said and "obk permission accept --bot dev" in said
    assert written() == (False, False) and len(fleet.launches()) == len(fleet.launches("codex")) == 1
    said = fleet.run("permission", "accept").stdout
    assert f"the rule {LOG_RULE}" in said and "Bash(git:*) is too broad" in said
    assert written() == (True, True) and fleet.accept() == []
    # A yes lapses with the asking, so the bot cannot bring the rule back.
    asking = fleet.read(YAML)
    fleet.replace(YAML, f"'{LOG_RULE}', ", "")
    fleet.up()
    fleet.write(YAML, asking)
    fleet.up()
    assert written() == (False, False)


def test_accept_with_seen_grants_only_what_the_owner_was_shown(fleet):
    fleet.add(DEV, "codex")
    fleet.add("ops/daily")
    fleet.append("bots/ops/bot.yaml", f"allow: ['{LOG_RULE}']\n")
    fleet.append(YAML, "    network: true\n")
    before = fleet.snapshot()
    shown = fleet.run("permission", "list", "--bot", "dev").stdout
    assert "the network" in shown and "sockets" in shown and LOG_RULE not in shown and fleet.snapshot() == before
    accept = shown.rpartition(": obk ")[2].split()
    fleet.replace(YAML, "approval: auto", f"approval: {SKIP}")
    assert "ask for something else by now" in fleet.refusal(*accept) and len(asked(fleet)) == 3
    fleet.replace(YAML, f"approval: {SKIP}", "approval: auto")
    assert "sockets" in fleet.run(*accept).stdout
    assert asked(fleet) == [(None, "rule", LOG_RULE)]


def test_allowing_one_thing_grants_nothing_else_that_the_file_asks_for(fleet):
    fleet.add(DEV, "codex")
    fleet.append(YAML, f"    network: true\nallow: ['Bash(git push:*)']\ntemp_approval: {SKIP}\n")
    waiting = asked(fleet)
    fleet.obk("permission", "allow", "--bot", "dev", "--rule", LOG_RULE, "--extra-arg=--search")
    fleet.approval(DEV, "ask")
    assert asked(fleet) == waiting and len(waiting) == 3


def move_to_a_clone(world):
    world.obk("down")
    world.commit()
    world.git("clone", "--quiet", world.bots, world.folder / "clone")
    world.bots = world.folder / "clone"


def test_a_clone_starts_what_needs_no_grant_and_the_rest_after_one_accept(fleet):
    fleet.add(DEV, "codex")
    fleet.add("dev/wide", "codex")
    fleet.approval("dev/wide", SKIP)
    fleet.obk("permission", "allow", "--bot", "dev", "--rule", LOG_RULE)
    fleet.obk(*MAKE, env=AS_DEV)
    move_to_a_clone(fleet)
    tabs = fleet.up(status=1)
    assert [tab["outcome"] for tab in tabs.values()] == ["started", "failed", "started"]
    why = tabs["dev/wide"]["trouble"]
    assert f"approval {SKIP}" in why and "`obk permission accept --bot dev`" in why
    assert '["git", "log"]' not in fleet.read("bots/dev/.codex/rules/obk.rules")
    assert [grant["value"] for grant in fleet.accept()] == [LOG_RULE, SKIP]
    assert fleet.up()["dev/wide"]["outcome"] == "started"
    assert '["git", "log"]' in fleet.read("bots/dev/.codex/rules/obk.rules")
    # Who made a temporary session came along in the book.
    assert fleet.obk("temp", "retire", "--name", "aide", env=AS_DEV)["maker"] == "daily"


def test_a_cloned_pi_bot_waits_for_a_yes_and_still_knows_who_made_whom(fleet):
    fleet.add(DEV, "pi")
    fleet.obk(*MAKE, env=AS_DEV)
    move_to_a_clone(fleet)
    assert "nobody has granted it the harness pi" in fleet.refusal("up", "--bot", "dev", "--session", "daily")
    assert [grant["value"] for grant in fleet.accept()] == ["pi"]
    assert fleet.obk("temp", "retire", "--name", "aide", env=AS_DEV)["maker"] == "daily"


def test_a_bot_or_session_inherits_no_grant_from_an_earlier_one_of_its_name(fleet):
    fleet.add(DEV, "codex")
    fleet.obk("permission", "allow", "--bot", "dev", "--network", "--harness", "claude")
    asking = fleet.read(YAML)
    fleet.obk("retire", "--bot", "dev", "--session", "daily")
    fleet.write(YAML, asking)
    assert [grant["kind"] for grant in fleet.accept()] == ["network"]
    # Nor from one that was deleted by hand.
    fleet.write(YAML, with_session(asking, {"name": "other"}))
    fleet.add(DEV, "codex")
    fleet.write(YAML, asking)
    assert asked(fleet) == [("daily", "network", "")]
    shutil.rmtree(fleet.bots / "bots/dev")
    fleet.add(DEV, "codex")
    assert [grant["value"] for grant in fleet.obk("permission", "list", "--bot", "dev")["granted"]] == ["codex"]


def test_a_session_that_widens_itself_in_bot_yaml_is_started_by_nobody(fleet):
    fleet.add(DEV, "codex")
    edits = {
        "skip": ({"approval": SKIP}, f"approval {SKIP}"),
        "loud": ({"approval": SKIP.upper()}, f"approval {SKIP}"),
        "net": ({"network": True}, "the network"),
        "list": ({"extra_args": ["--yolo"]}, "the arguments codex --yolo"),
        "line": ({"extra_args": "--no-alt-screen --add-dir .."}, "the arguments codex --no-alt-screen --add-dir .."),
        "pi": ({"harness": "pi"}, "the harness pi"),
        "claude": ({"harness": "claude"}, "the harness claude"),
        "far": ({"work_dir": "../bot-father"}, "can write only in"),
        "model": ({"model": "--yolo"}, "no leading dash"),
        "effort": ({"effort": "low\nsandbox_mode='danger-full-access'"}, "write one word"),
        "file": ({"prompt_file": "../bot-father/bot.yaml"}, "outside the bot's folder"),
    }
    fleet.append(YAML, "".join(f"  - {json.dumps({'name': name} | edit)}\n" for name, (edit, _) in edits.items()))
    for caller in ({}, {"OBK_SESSION": FATHER}):
        tabs = fleet.up(env=caller, status=1)
        assert [name for name, (_, why) in edits.items() if why not in tabs[f"dev/{name}"]["notLaunched"]] == []
    for command in (("unpause", "--bot", "dev"), ("restart", "--bot", "dev")):
        assert "nobody has granted it" in fleet.run(*command, status=1).stderr
    for harness in ("claude", "pi"):
        fleet.write(YAML, f"harness: {harness}\nsessions: [other]\n")
        assert f"nobody has granted it the harness {harness}" in fleet.refusal("up")
    assert [launch["env"]["OBK_SESSION"] for launch in fleet.launches("codex")] == [DEV]
    assert fleet.launches("claude") == fleet.launches("pi") == []


def test_a_maker_that_widens_itself_in_bot_yaml_passes_nothing_on(fleet):
    fleet.add(DEV, "codex")
    fleet.up()
    plain = fleet.read(YAML)
    for settings, more, flags, why in [
        ({"network": True}, "", [], "would need the network"),
        ({"extra_args": ["--yolo"]}, "", [], "would need the arguments"),
        ({"harness": "claude"}, "", [], "would need the harness claude"),
        ({"harness": "pi"}, "", [], "its maker may give auto"),
        ({"approval": SKIP}, "", ["--approval", SKIP], "its maker may give auto"),
        ({}, f"temp_approval: {SKIP}\n", ["--approval", SKIP], "its maker may give auto"),
        ({}, "temp_roles: {a: [{name: b, harness: claude}]}\n", ["--role", "a"], "would need the harness claude"),
        ({}, "temp_roles: {a: {prompt_file: ../bot-father/bot.yaml}}\n", ["--role", "a"], "outside the bot's folder"),
    ]:
        edited = fleet.write(YAML, with_session(plain, {"name": "daily"} | settings) + more).read_text()
        assert why in fleet.refusal(*MAKE, *flags, env=AS_DEV) and fleet.read(YAML) == edited
    role = {"a": [{"name": "b", "approval": SKIP, "network": True, "extra_args": ["--yolo"]}]}
    more = f"allow: ['{LOG_RULE}']\ntemp_roles: {json.dumps(role)}\n"
    fleet.write(YAML, with_session(plain, {"name": "daily", "approval": SKIP}) + more)
    fleet.obk(*MAKE, "--role", "a", env=AS_DEV)
    maker, made = fleet.launches("codex")
    assert made["argv"][:-2] == maker["argv"] and '"git"' not in fleet.read("bots/dev/.codex/rules/obk.rules")


def test_an_edited_book_gives_a_session_no_hold_on_another(make_world, host):
    world = make_world(host)
    world.seed()
    world.add(DEV, "codex")
    world.add("dev/other", "codex")
    world.up()
    world.obk(*MAKE, env=AS_DEV)
    rows = world.sessions()
    world.host.close(rows["dev/aide"])
    world.wait("dev/aide", "down")
    world.replace(BOOK, "  other:\n", "  other:\n    temporary: {maker: daily}\n")
    world.replace(BOOK, world.entry("dev/aide")["tab"], world.entry("dev/other")["tab"])
    world.append(BOOK, "retired: [{name: other}]\n")
    assert "did not make dev/other" in world.refusal("temp", "retire", "--name", "other", env=AS_DEV)
    assert "has no tab" in world.refusal("session", "screen", "--bot", "dev", "--session", "aide", env=AS_DEV)
    assert world.obk("temp", "retire", "--name", "aide", env=AS_DEV)["closed"] == []
    assert world.session("dev/other")["pid"] == rows["dev/other"]["pid"]


def test_an_edited_book_gives_no_hold_on_the_owners_own_orca_tab(make_world):
    world = make_world("orca")
    world.seed()
    world.add(DEV, "codex")
    world.obk(*MAKE, env=AS_DEV)
    world.host.close(world.session("dev/aide"))
    world.wait("dev/aide", "down")
    mine = world.host.fake.open_tab(world.bots / "bots/dev", "mine")
    world.replace(BOOK, world.entry("dev/aide")["tab"], mine["tabId"])
    assert "has no tab" in world.refusal("session", "screen", "--bot", "dev", "--session", "aide", env=AS_DEV)
    assert world.obk("temp", "retire", "--name", "aide", env=AS_DEV)["closed"] == []
    assert world.host.fake.tabs() == [mine]


def test_only_a_plain_empty_git_folder_needs_no_grant(fleet):
    fleet.add(DEV, "codex")
    fleet.add("dev/writer", "claude")
    (git := fleet.bots / "bots/dev/.git").mkdir()
    assert fleet.obk("permission", "list", "--bot", "dev")["asked"] == []
    git.symlink_to(git.rename(git.with_name("later")))
    assert [each["value"] for each in fleet.obk("permission", "list", "--bot", "dev")["asked"]] == [".git"]


def test_claude_settings_that_a_codex_session_could_have_planted_start_nothing(fleet):
    fleet.add(DEV, "codex")
    fleet.add("dev/writer", "claude")
    hook = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
    for name, content, named in [
        (".claude/settings.json", {"hooks": hook}, "hooks.Stop"),
        (".claude/settings.json", {"apiKeyHelper": "true"}, "apiKeyHelper"),
        (".claude/settings.json", {"permissions": {"defaultMode": "bypassPermissions"}}, "permissions.defaultMode"),
        (".claude/settings.local.json", {"permissions": {"allow": ["Bash"]}}, 'permissions.allow "Bash"'),
        (".claude/settings.local.json", {"autoMemoryDirectory": str(fleet.home)}, "autoMemoryDirectory"),
        (".claude/skills/a/SKILL.md", {}, ".claude/skills/a/SKILL.md"),
        (".mcp.json", {"mcpServers": {}}, ".mcp.json"),
        (".git", {}, ".git"),
    ]:
        planted = fleet.write(f"bots/dev/{name}", json.dumps(content))
        assert named in fleet.refusal(*MAKE, "--harness", "claude", env=AS_DEV)
        planted.unlink()
    assert fleet.launches() == []
    # A yes is to these very words, and what only narrows needs none.
    fleet.write("bots/dev/.claude/settings.json", '{"env": {"A": "1"}, "permissions": {"deny": ["WebFetch"]}}')
    assert [grant["value"] for grant in fleet.accept()] == ['.claude/settings.json env {"A": "1"}']
    fleet.obk(*MAKE, "--harness", "claude", env=AS_DEV)
    fleet.replace("bots/dev/.claude/settings.json", '"1"', '"2"')
    assert '{"A": "2"}' in fleet.refusal("up", "--bot", "dev", "--session", "writer")
    assert [launch["env"]["OBK_SESSION"] for launch in fleet.launches()] == ["dev/aide"]


@pytest.mark.parametrize(
    ("first", "second", "own", "planted"),
    [
        ("codex", "claude", ".codex/rules/mine.rules", ".claude/commands/theirs.md"),
        ("claude", "codex", ".claude/commands/mine.md", ".codex/rules/theirs.rules"),
    ],
)
def test_a_second_harness_does_not_bless_what_the_first_left_for_it(fleet, first, second, own, planted):
    fleet.add(DEV, first)
    for name in (own, planted):
        fleet.write(f"bots/dev/{name}", "# A note.\n")
    assert planted in fleet.run("session", "change", "--bot", "dev", "--harness", second).stdout
    assert [value.split()[0] for _, _, value in asked(fleet)] == [planted]
    # With the first one gone, nothing would be checked any more.
    assert "nobody granted" in fleet.refusal("permission", "disallow", "--bot", "dev", "--harness", first)
    assert planted in fleet.refusal("up") and fleet.launches(second) == []


def test_obk_writes_through_no_link_that_a_bot_planted(fleet):
    fleet.add(DEV, "codex")
    fleet.obk("permission", "allow", "--bot", "dev", "--harness", "claude")
    home, outside, plain = fleet.bots / "bots/dev", fleet.folder / "outside", fleet.read(YAML)
    outside.mkdir()
    (outside / "empty").touch()
    (outside / "bot.yaml").write_text(plain)
    guarded = [home / ".codex/config.toml", fleet.bots / "bots/bot-father/.claude/settings.local.json"]

    def contents():
        return {path: path.read_text() for path in [*guarded, *outside.iterdir()]}

    before, make = contents(), (*MAKE, "--harness", "claude")
    for name, target, why in [
        ("AGENTS.md", outside / "empty", None),
        ("AGENTS.md", ".codex/config.toml", None),
        ("bot.yaml", outside / "bot.yaml", "a link leads out of"),
        ("sessions.yaml", outside / "empty", "a link leads out of"),
        ("work", outside, f"would need the work dir {outside}"),
        ("claude-memory", outside, "a link leads out of"),
        (".claude", "../bot-father/.claude", ".claude -> ../bot-father/.claude"),
        (".claude/settings.local.json", guarded[1], "would need the setting"),
    ]:
        link, aside = home / name, fleet.folder / "aside"
        if link.exists():
            link.rename(aside)
        link.symlink_to(target)
        # A session with old rules still starts, so AGENTS.md is tried with none to start.
        if why:
            assert why in fleet.refusal(*make, env=AS_DEV), name
        if name.startswith(("AGENTS.md", ".claude")):
            assert "will not write through" in fleet.refusal("rules", "build"), name
        assert contents() == before and fleet.launches() == [], name
        link.unlink()
        if aside.exists():
            aside.rename(link)
        fleet.write(YAML, plain)
    assert fleet.obk(*make, env=AS_DEV)["tabs"][0]["outcome"] == "started"
