"""A bot can write in its own folder, so what is there only asks. These tests write what a Codex session could."""

import json
import os
import shutil

import pytest

import obk
from rigs.inside import context_of, state_of
from rigs.scenes import write_skill
from rigs.world import FATHER, KIT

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
    accept = shown.rpartition(": obk ")[2].splitlines()[0].split()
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


# What is asked for and what lapses, with only a bot.yaml and a state.db


@pytest.fixture
def reach(tmp_path):
    """Writes dev's bot.yaml, and returns its reach as the next command would see it."""
    (home := tmp_path / "bots/dev").mkdir(parents=True)

    def with_yaml(harness="claude", **keys):
        (home / "bot.yaml").write_text(json.dumps({"harness": harness} | keys))
        return obk.Permissions(state, state.fleet.bot("dev"))

    with state_of(tmp_path) as state:
        yield with_yaml


def grant(kind, value="", session=""):
    return obk.Grant("dev", session, kind, value)


def beyond(reach):
    return reach.missing(reach.asked())


def built(reach, names=("dev",)):
    with context_of(reach.state.fleet.root) as ctx:
        return obk.whole_answer(ctx, obk.build_bots(ctx, names))


def claude_allows(reach):
    return obk.HARNESSES["claude"].saved_rules(reach.bot.home)


@pytest.mark.parametrize(
    ("harness", "session", "wanted"),
    [
        ("claude", {"approval": "ask", "extra_args": "--verbose", "work_dir": "work", "network": True}, []),
        ("claude", {"approval": SKIP}, [grant("approval", SKIP, "a")]),
        ("claude", {"extra_args": "--bare"}, [grant("arguments", "claude --bare", "a")]),
        ("claude", {"work_dir": "/"}, [grant("work-dir", "/", "a")]),
        ("claude", {"harness": "pi"}, [grant("harness", "pi", "a")]),
        ("claude", {"harness": "codex"}, [grant("harness", "codex")]),
        ("claude", {"harness": "cursor"}, []),
        ("claude", {"approval": SKIP, "network": "unreadable"}, []),
        ("codex", {"network": True, "work_dir": "/"}, [grant("network", "", "a")]),
        ("pi", {}, [grant("harness", "pi")]),
        ("pi", {"network": "unreadable"}, []),
        ("cursor", {}, []),
    ],
)
def test_a_session_asks_for_just_what_goes_beyond_the_baseline(reach, harness, session, wanted):
    dev = reach(harness, sessions=[{"name": "a"} | session])
    assert beyond(dev) == wanted
    if wanted:
        assert f"nobody has granted it {obk.grant_words(wanted[0])}; show" in dev.refusal(dev.bot.session("a"))
        dev.give(wanted)
        assert (dev.refusal(dev.bot.session("a")), set(wanted) - obk.stored_grants(dev.state), dev.lapsed()) == (
            "",
            set(),
            set(),
        )


def test_a_yes_to_pi_for_one_session_covers_no_other_and_one_for_the_bot_covers_all(reach):
    sessions = [{"name": name, "harness": "pi"} for name in "ab"]
    reach().give([grant("harness", "pi", "a")])
    assert beyond(reach(sessions=sessions)) == [grant("harness", "pi", "b")]
    assert beyond(reach("pi", sessions=sessions)) == [grant("harness", "pi")]
    assert reach("pi", sessions=sessions).lapsed() == set()
    reach().give([grant("harness", "pi")], taken=[grant("harness", "pi", "a")])
    assert beyond(reach(sessions=sessions)) == []


def test_a_session_has_one_approval_and_once_narrowed_needs_a_yes_to_widen(reach):
    others = [grant("approval", SKIP, "b"), grant("network", "", "a"), grant("harness", "codex")]
    reach("codex").give([grant("approval", "ask", "a"), *others])
    assert beyond(reach(sessions=[{"name": "a", "harness": "codex", "approval": "ask"}])) == []
    assert beyond(dev := reach("codex", sessions=["a"])) == [grant("approval", "auto", "a")]
    for _ in range(2):
        dev.give([grant("approval", "auto", "a"), grant("work-dir", "/", "b")])
    assert obk.stored_grants(dev.state) == {grant("approval", "auto", "a"), grant("work-dir", "/", "b"), *others}
    assert grant("approval", "auto", "a") not in dev.lapsed()


def test_going_back_to_ask_needs_no_yes(reach):
    reach().give([grant("approval", "auto", "a")])
    assert beyond(reach(sessions=[{"name": "a", "approval": "ask"}])) == []


@pytest.mark.parametrize(("level", "is_asked"), [("ask", False), ("auto", True), (SKIP, True)])
def test_a_wider_approval_for_temporary_sessions_needs_a_yes(reach, level, is_asked):
    assert beyond(reach(temp_approval=level)) == [grant("temp-approval", level)] * is_asked


def test_what_is_no_longer_asked_for_lapses_unless_it_narrows_or_names_or_cannot_be_read(reach):
    lasting = [grant("approval", "ask", "a"), grant("maker", "b", "a"), grant("role", "scout", "a")]
    lasting += [grant("harness", "claude"), grant("network", "", "unread"), grant("rule", LOG_RULE)]
    lapsing = [grant("approval", SKIP, "b"), grant("harness", "pi", "b"), grant("rule", "Bash(make)")]
    reach().give(lasting + lapsing)
    built(dev := reach(allow=[LOG_RULE], sessions=["a", "b", {"name": "unread", "network": "yes"}]))
    assert obk.stored_grants(dev.state) == set(lasting)


def test_the_book_names_makers_only_at_first_sight_and_only_of_sessions_in_bot_yaml(reach):
    def book(**made):
        sessions = {name: {"temporary": temporary} for name, temporary in made.items()}
        (reach().bot.home / "sessions.yaml").write_text(json.dumps({"sessions": sessions}))

    book(a={"maker": "boss", "role": "scout"}, b={"maker": "a"}, gone={"maker": "boss"}, boss=None)
    reach(sessions=["a", "b", "boss"]).give([])
    book(boss={"maker": "a"})
    dev = reach(sessions=["a", "b", "boss"])
    assert [dev.maker(name) for name in ("a", "b", "gone", "boss")] == ["boss", "a", "", ""]
    assert (dev.values("role", "a"), dev.values("role", "b"), dev.made_by("boss")) == (["scout"], [], ["a"])
    # Out of bot.yaml, it is its maker's for as long as it may be running.
    assert reach().made_by("boss") == []
    dev.state.add_run(obk.Run("dev", "a", "claude", "token", 0), None)
    assert reach().made_by("boss") == ["a"]


def test_a_broken_book_or_settings_file_hides_nothing_else_that_is_asked_for(reach):
    (home := reach().bot.home).joinpath("sessions.yaml").write_text("[")
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text("{")
    dev = reach("codex", allow=[LOG_RULE], sessions=[{"name": "a", "harness": "claude"}])
    assert beyond(dev) == [grant("rule", LOG_RULE), grant("harness", "claude")]


def test_only_a_rule_beyond_the_defaults_of_every_harness_that_asks_is_asked_for(reach):
    commit, old = "Bash(git commit:*)", "Bash(orca orchestration check --run:*)"
    reach().give([grant("harness", "pi")])
    assert beyond(reach(allow=[commit, old, "Bash(git:*)", LOG_RULE])) == [grant("rule", LOG_RULE)]
    reach().give([grant("harness", "codex")])
    assert beyond(reach(allow=[commit])) == [grant("rule", commit)]


def test_a_build_writes_only_granted_rules_and_warns_of_the_others(reach):
    reach().give([grant("rule", LOG_RULE), grant("harness", "codex"), grant("rule", "WebFetch")])
    dev = reach(allow=[LOG_RULE, "WebFetch", "Bash(make)", "Bash(git:*)"])
    answer = built(dev)
    reports = [(each["held"], each["unwritten"][0], each["written"]) for each in answer["permissions"]]
    assert reports == [([LOG_RULE, "WebFetch"], "Bash(make)", True), ([LOG_RULE], "WebFetch", True)]
    assert claude_allows(dev)[-2:] == [LOG_RULE, "WebFetch"]
    broad, waiting = map(str, answer["found"])
    assert "Bash(git:*) is too broad" in broad and "dev asks for Bash(make), not granted" in waiting
    # A file that says the same in the user's own layout is left as it is.
    settings = dev.bot.home / ".claude/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text())))
    assert [each["written"] for each in built(dev)["permissions"]] == [False, False]


def test_a_rule_that_was_taken_back_is_remembered_until_it_is_out_of_the_files_and_no_longer(reach):
    rules = [grant("rule", LOG_RULE), grant("rule", "Bash(make)")]
    (dev := reach(allow=[LOG_RULE, "Bash(make)"])).give(rules)
    built(dev)
    (broken := dev.bot.home / ".claude/settings.json").write_text("{")
    for rule in rules:
        reach().give([], taken=[rule])
    [report] = built(dev)["permissions"]
    assert (report["written"], "not valid JSON" in report["trouble"], LOG_RULE in claude_allows(dev)) == (0, 1, 1)
    broken.unlink()
    built(dev)
    assert {LOG_RULE, "Bash(make)"} & set(claude_allows(dev)) == set()
    # From now on the same rule there is the user's own.
    assert reach().allowed().withdrawn == []


def test_a_granted_setting_outlasts_a_build_that_cannot_read_its_file_and_lapses_once_it_is_gone(reach):
    (dev := reach()).give([])
    (settings := dev.bot.home / ".claude/settings.json").parent.mkdir()
    settings.write_text('{"env": {}}')
    assert beyond(dev) == []
    dev.give([grant("harness", "codex"), grant("network", "", "gone")])
    for text, kinds in [("{", {"harness", "setting"}), ("{}", {"harness"})]:
        settings.write_text(text)
        built(dev)
        assert {each.kind for each in obk.stored_grants(dev.state)} == kinds


def test_settings_need_no_yes_for_a_second_harness_that_has_no_limits_to_get_round(reach):
    (dev := reach()).give([grant("harness", "pi")])
    (dev.bot.home / ".mcp.json").write_text("{}")
    assert beyond(dev) == []


def test_a_harness_that_only_another_version_knows_is_passed_over(reach):
    (dev := reach()).give([grant("harness", "cursor")])
    assert [report["harness"] for report in built(dev)["permissions"]] == ["claude"]


def test_a_skill_of_the_kit_needs_no_yes_and_one_of_an_unfetched_source_keeps_no_other_out(reach, tmp_path):
    (tmp_path / "skills.yaml").write_text("sources: [{name: zoo, repo: ../zoo, ref: main}]")
    own = min(path.name for path in (KIT / "skills").iterdir())
    assert beyond(dev := reach(skills=["zoo:pruning", f"kit:{own}"])) == []
    assert "lacks a skill" in str(built(dev)["found"])
    assert os.listdir(dev.bot.home / ".claude/skills").count(own) == 1


def test_no_later_yes_blesses_the_settings_that_a_second_harness_could_have_planted(reach):
    (dev := reach()).give([])
    dev.give([grant("harness", "codex")])
    (dev.bot.home / ".mcp.json").write_text("{}")
    for given in (grant("rule", LOG_RULE), grant("harness", "pi")):
        dev.give([given])
        assert [each.kind for each in beyond(dev)] == ["setting"]


def test_a_bot_may_read_a_skills_folder_only_while_it_has_the_skill(reach, tmp_path):
    skill = write_skill(tmp_path / "own/pruning")
    reading, dev = f"Read(/{skill}/**)", reach(skills=[str(skill)])
    assert "not granted yet" in str(built(dev)["found"]) and reading not in claude_allows(dev)
    dev.give(beyond(dev))
    assert built(dev)["found"] == [] and reading in claude_allows(dev)
    built(reach())
    assert reading not in claude_allows(dev) and not list(dev.bot.home.glob(".claude/skills/*"))


def test_a_skill_that_the_owner_lists_for_every_bot_needs_no_grant_and_a_missing_one_is_named(reach, tmp_path):
    skill = write_skill(tmp_path / "own/pruning")
    (tmp_path / "defaults.yaml").write_text(json.dumps({"skills": [str(skill)]}))
    assert beyond(reach()) == []
    answer = built(dev := reach(skills=["missing", str(skill)]))
    assert (dev.bot.home / ".claude/skills/pruning").resolve() == skill
    assert "dev lacks a skill" in str(answer["found"][0]) and "trouble" not in answer["skills"][0]


def test_a_build_waits_for_whoever_is_changing_bot_yaml(reach, monkeypatch):
    dev, taken, locked = reach(), [], obk.file_lock
    built(dev)  # makes state.db, which takes a lock of its own
    monkeypatch.setattr(obk, "file_lock", lambda path, wait: taken.append(path) or locked(path, wait))
    built(dev)
    with obk.changing_bot(dev.state, "dev"):
        assert taken == [dev.state.fleet.lock("dev.bot")] * 2


def test_a_build_writes_no_settings_through_a_link_and_goes_on_past_a_broken_bot(reach, tmp_path):
    (dev := reach("codex")).give([grant("harness", "pi")])
    (tmp_path / "bots/broken").mkdir()
    (tmp_path / "bots/broken/bot.yaml").write_text("[")
    answer = built(dev, ["broken", "dev"])
    assert [[each["bot"] for each in answer[key]] for key in ("found", "rules")] == [["broken"], ["dev"]]
    assert [report["harness"] for report in answer["permissions"]] == ["codex"]
    assert '["obk", "status"]' in (dev.bot.home / ".codex/rules/obk.rules").read_text()
    # Codex sees a later skill only in a folder that was there as it started.
    assert (dev.bot.home / ".agents/skills").is_dir()
    # What stands behind this link would need no write, so only the link itself can be refused.
    (hooks := dev.bot.home / ".codex/hooks.json").symlink_to(hooks.rename(tmp_path / "theirs.json"))
    assert "a link leads out" in built(dev)["permissions"][0]["trouble"]


def test_a_skills_link_is_made_anew_only_when_the_folder_behind_it_is_another(reach, tmp_path):
    (shelf := tmp_path / "skills").symlink_to(write_skill(tmp_path / "one/pruning").parent)
    built(dev := reach(skills=["pruning"]))
    link = dev.bot.home / ".claude/skills/pruning"
    for folder, is_new in [("one", False), ("two", True)]:
        os.utime(link, (0, 0), follow_symlinks=False)
        shelf.unlink()
        shelf.symlink_to(write_skill(tmp_path / folder / "pruning").parent)
        built(dev)
        assert (link.lstat().st_mtime > 0) == is_new
