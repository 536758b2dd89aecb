"""Taking over a folder that the npm kit made."""

import json
import shutil
import subprocess

import pytest

import obk
from obk import checksum, yaml_dump, yaml_load
from rigs.world import FATHER, KIT

SAMPLE = KIT.parent / "shared/samples/npm-kit-fleet"
CLI, FOLDER = "'/opt/kit'\\''s home/bin/obk'", "'/home/old/my bots'"
PACKAGE = "/opt/lib/node_modules/@assuredloop/orca-bot-kit"
DEFAULTS = [f"Bash({CLI} {words} --bots {FOLDER}:*)" for words in ("up", "session add", "temp trust-hooks", "restart")]
DEFAULTS += ["Read(//home/old/my bots.messages/**)", "Bash(orca orchestration check --run:*)"]
OWN_RULES = ["Bash(git add:*)", "Bash(gh pr view:*)"]
OWN_HOOK = {"type": "command", "command": "true the owner wrote this"}


def old_hook(verb, bot, cli=CLI):
    return {"type": "command", "command": f"{cli} session {verb} --bots {FOLDER} --bot {bot} 2>/dev/null || true"}


def old_block(body, whole=""):
    return f"<!-- obk:rules {checksum(body.encode())}{whole} — generated -->\n{body}\n<!-- obk:rules end -->\n"


def old_bot(world, name, keys, conversations):
    home, skill = f"bots/{name}", f"{PACKAGE}/skills/obk-tdd"
    written = {"harness": "claude", "charter": "Keeps order.\n", "skills": ["kit:obk-tdd"], "claude_cut": "all", **keys}
    allow = "".join(f"  - {rule}\n" for rule in DEFAULTS[:2]) + "  # Why we allow it.\n"
    allow += "".join(f"  - {rule}\n" for rule in [*OWN_RULES, *DEFAULTS[2:]])
    world.write(f"{home}/bot.yaml", f"# The owner's comment.\n{yaml_dump(written)}allow:\n{allow}")
    past = [{"session": "an-earlier-one", "ended": "clear", "at": "2026-10-09T17:20:44.901Z"}]
    entries = {key: {"mailbox": "run_1", "session": each, "history": past} for key, each in conversations.items()}
    world.write(f"{home}/sessions.yaml", f"# The book.\n{yaml_dump({'sessions': entries})}")
    world.write(f"{home}/AGENTS.md", f"Above.\n\n{old_block('# Old')}\nBelow.\n")
    hooks = {"SessionStart": [{"hooks": [old_hook("record", name), OWN_HOOK]}]}
    hooks |= {"PostToolUse": [{"matcher": "SendMessage", "hooks": [old_hook("sent", name, f"{PACKAGE}/src/cli.js")]}]}
    settings = {"hooks": hooks, "permissions": {"allow": [*DEFAULTS, *OWN_RULES]}, "env": {"MINE": "1"}}
    world.write(f"{home}/.claude/settings.json", json.dumps(settings, indent=2))
    world.write(f"{home}/.obk-skills.yaml", yaml_dump({key: {"obk-tdd": skill} for key in obk.skill_folders()}))


def check_out(world):
    """What git does not hold of such a folder."""
    for home in (world.bots / "bots").iterdir():
        if not (home / "CLAUDE.md").exists():
            (home / "CLAUDE.md").symlink_to("AGENTS.md")
        for key, links in yaml_load((home / ".obk-skills.yaml").read_text()).items():
            (folder := home / obk.skill_folders()[key]).mkdir(parents=True)
            for name, target in links.items():
                (folder / name).symlink_to(target)
    world.git("init")
    world.commit()
    world.trust()
    return world


def past_conversations(world):
    """Held in the bots' folders, of which nothing else is then left."""
    world.init()
    world.add("dev/second", "codex")
    world.up()
    held = {}
    for label in (FATHER, "dev/second"):
        world.say(label, "The word is quince.")
        held[label] = world.session(label)["conversation"]
    world.reboot()
    shutil.rmtree(world.bots)
    return held


def old_fleet(world, held=None):
    """Bot Father as the latest releases leave it, and a bot with Claude Code and Codex from an earlier one."""
    father, second = held.values() if held else ("held-elsewhere", "held-elsewhere-too")
    old_bot(world, "bot-father", {"sessions": ["daily"]}, {"daily": father})
    blank = old_block("# Old", f" file {'0' * 16}")
    world.write("bots/bot-father/CLAUDE.md", blank.replace("0" * 16, checksum(blank.encode())))
    sessions = ["daily", {"name": "second", "harness": "codex"}]
    old_bot(world, "dev", {"sessions": sessions}, {"second": second})
    hooks = {"SessionStart": "record", "Stop": "name", "PostToolUse": "nudge"}
    hooks = {event: [{"hooks": [old_hook(verb, "dev")]}] for event, verb in hooks.items()}
    world.write("bots/dev/.codex/hooks.json", json.dumps({"hooks": hooks}))
    world.write("bots/dev/.codex/rules/obk.rules", f'prefix_rule(pattern=["{PACKAGE}/src/cli.js"], decision="allow")\n')
    world.write(".gitignore", "bots/*/.claude/skills/*\nbots/*/.agents/skills/*\nbots/*/.obk-skills.yaml\n")
    return check_out(world)


def sample_fleet(world):
    if not SAMPLE.exists():
        pytest.skip("the npm kit's sample is not beside the repository")
    shutil.copytree(SAMPLE, world.bots)
    subprocess.run(["chmod", "-R", "u+w", world.bots], check=True)
    for path in list(world.bots.rglob("dot-gitignore")):
        path.rename(path.with_name(".gitignore"))
    return check_out(world)


def contents(world):
    """What a dry run speaks of: not the books, nor obk's own notes. A skill link stands for its folder."""
    found = {}
    for path in [world.bots / ".gitignore", *(world.bots / "bots").rglob("*")]:
        if path.is_symlink():
            found.setdefault(path.parent if path.parent.name == "skills" else path, set()).add(path.readlink())
        elif path.is_file() and path.name not in ("sessions.yaml", ".obk-skills.yaml"):
            found[path] = path.read_bytes()
    return found


def changed_since(world, before):
    changed = (path for path, content in contents(world).items() if before.get(path) != content)
    return {str(path) for path in changed if ".git" not in path.parts}


@pytest.mark.parametrize("fleet", [old_fleet, sample_fleet])
@pytest.mark.thorough("orca-sample_fleet", "tmux-old_fleet")
def test_a_dry_run_shows_all_that_up_and_one_accept_then_do(make_world, host, fleet):
    world = fleet(make_world(host))
    untouched, before, plan = world.snapshot(), contents(world), world.obk("up", "--dry-run")
    said = world.run("up", "--dry-run").stdout
    assert (world.snapshot(), (world.bots / ".obk").exists(), world.launches()) == (untouched, False, [])
    assert "loses 2 hooks of the npm kit" in said and "Orca's mailboxes" in said and f"--seen {plan['seen']}" in said

    tabs = [tab for tab in world.obk("up", status=1)["tabs"] if tab["name"]]
    outcomes = {"would-start": "started", "needs-grant": "failed"}
    assert [tab["outcome"] for tab in tabs] == [outcomes[tab["outcome"]] for tab in plan["tabs"]]
    assert changed_since(world, before) == {each["file"] for each in plan["changes"] if not each["later"]}

    accepted = world.obk("permission", "accept", "--seen", plan["seen"])
    assert (accepted["accepted"], accepted["dropped"]) == (plan["asked"], plan["obsolete"])
    edited = {str(world.bots / "bots" / each["bot"] / "bot.yaml") for each in plan["obsolete"]}
    assert changed_since(world, before) == {each["file"] for each in plan["changes"]} | edited

    tabs = [tab for tab in [*tabs, *world.up().values()] if tab["name"] and tab["outcome"] == "started"]
    assert {(tab["title"], tab["resumed"]) for tab in tabs} == {(tab["title"], tab["resumed"]) for tab in plan["tabs"]}
    again = world.obk("up", "--dry-run")
    assert (again["changes"], again["asked"], again["obsolete"]) == ([], [], [])
    left = str(contents(world))
    assert [mark for mark in (" --bots ", "node_modules", "orchestration", ".messages/**") if mark in left] == []


def test_what_the_owner_wrote_stays_and_the_conversations_come_back(make_world, real):
    world = make_world(real=real)
    old_fleet(world, past_conversations(world))
    books = {label: world.entry(label) for label in (FATHER, "dev/second")}
    granted = world.accept()
    assert [each["value"] for each in granted if (each["bot"], each["kind"]) == ("dev", "rule")] == OWN_RULES
    planned, tabs = world.obk("up", "--dry-run")["tabs"], world.up()
    assert [tab["resumed"] for tab in planned] == [True, False, True]
    for label, before in books.items():
        assert tabs[label]["resumed"] and before.items() <= world.entry(label).items()
        assert "quince" in world.say(label, "What was the word?").text
    world.clear(FATHER)
    assert world.history(FATHER) == [("an-earlier-one", "clear"), (books[FATHER]["session"], "clear")]

    for home in ("bots/bot-father", "bots/dev"):
        written, agents = world.read(f"{home}/bot.yaml"), world.read(f"{home}/CLAUDE.md")
        assert written.startswith("# The owner's comment.\n") and "# Why we allow it." in written
        assert (yaml_load(written)["allow"], yaml_load(written)["claude_cut"]) == (OWN_RULES, "all")
        assert world.read(f"{home}/sessions.yaml").startswith("# The book.\n")
        assert agents.startswith("Above.\n") and agents.endswith("\nBelow.\n") and "Keeps order." in agents
        settings = json.loads(world.read(f"{home}/.claude/settings.json"))
        assert settings["hooks"]["SessionStart"][0]["hooks"][1:] == [OWN_HOOK]
        assert (settings["permissions"], settings["env"]) == ({"allow": OWN_RULES}, {"MINE": "1"})
        assert (world.bots / home / ".claude/skills/obk-tdd").resolve() == KIT / "skills/obk-tdd"
    assert {each["code"] for each in world.obk("health", status=1)["found"]} == {"unknown-key", "local-file-tracked"}


@pytest.mark.slow
def test_a_session_that_the_npm_kit_started_runs_on_until_it_is_restarted(make_world):
    world = make_world("orca")
    old_fleet(world, held := past_conversations(world))
    tab = world.host.fake.open_tab(world.bots / "bots/bot-father", "Bot Father daily")["tabId"]
    world.replace("bots/bot-father/sessions.yaml", "    mailbox:", f"    tab: {tab}\n    mailbox:")
    world.host.type({"tab": tab}, f"claude --resume {held[FATHER]}\r")
    pid = world.wait(FATHER)["pid"]
    assert "restart --stale" in world.run("up", "--bot", "bot-father").stdout
    assert world.session(FATHER)["pid"] == pid
    world.obk("restart", "--stale")
    assert world.session(FATHER)["pid"] != pid and "quince" in world.say(FATHER, "What was the word?").text


def test_its_default_rules_are_never_in_effect_and_cannot_be_granted(make_world):
    world = old_fleet(make_world())
    world.up("--bot", "bot-father")
    assert " --bots " not in world.read("bots/bot-father/.claude/settings.json")
    assert DEFAULTS[0] in world.read("bots/bot-father/bot.yaml")
    assert "never granted" in world.refusal("permission", "allow", "--bot", "dev", "--rule", DEFAULTS[-1])


@pytest.mark.parametrize("bot", ["bot-father", "dev"])
def test_a_rule_that_the_owner_declines_leaves_the_kits_copy_in_the_settings_too(make_world, bot):
    world = old_fleet(make_world())
    world.obk("permission", "disallow", "--bot", bot, "--rule", OWN_RULES[1])
    world.accept()
    assert not any(OWN_RULES[1] in path.read_text() for path in world.bots.glob(f"bots/{bot}/.claude/*.json"))


def test_the_network_asked_for_as_an_argument_gets_its_warning(make_world):
    world = old_fleet(make_world())
    arguments = "    extra_args: [-c, sandbox_workspace_write.network_access=true]\n"
    world.replace("bots/dev/bot.yaml", "    harness: codex\n", f"    harness: codex\n{arguments}")
    assert obk.NETWORK_WARNING in world.run("up", "--dry-run").stdout


def test_instructions_that_agents_md_links_to_are_written_through_the_link_and_kept(make_world):
    world = old_fleet(make_world())
    home = world.bots / "bots/bot-father"
    (home / "AGENTS.md").unlink()
    (home / "AGENTS.md").symlink_to("CLAUDE.md")
    world.obk("rules", "build", "--bot", "bot-father")
    assert "# Bot Father" in (home / "AGENTS.md").read_text()
    assert not (home / "CLAUDE.md").is_symlink()


def test_a_claude_md_that_the_owner_has_added_to_stays(make_world):
    world = old_fleet(make_world())
    world.append("bots/bot-father/CLAUDE.md", "Mine.\n")
    assert "instead of AGENTS.md" in world.run("rules", "build").stdout
    assert world.read("bots/bot-father/CLAUDE.md").endswith("Mine.\n")


@pytest.mark.parametrize(
    "rule",
    [
        f"Bash({CLI} retire --bots {FOLDER}:*)",
        f"Bash({CLI} up --bots {FOLDER} --bot dev:*)",
        "Bash(obk restart --bots /srv/bots:*)",
        "Bash(/srv/bots/.obk/bin/obk restart --bots /srv/bots:*)",
        "Bash(/opt/other/cli.js up --bots /srv/bots:*)",
        "Read(//srv/bots.messages/dev/**)",
    ],
)
def test_a_rule_that_only_looks_like_a_default_is_the_owners(rule):
    assert not obk.is_npm_kit_rule(rule)


@pytest.mark.parametrize("change", [("|| true", "|| say failed"), ("/obk'", "/other'"), ("'/opt", "date; '/opt")])
def test_a_hook_that_only_looks_like_the_kits_is_the_owners(change):
    hook = old_hook("record", "dev")
    assert obk.is_npm_kit_hook(hook) and not obk.is_npm_kit_hook({"command": hook["command"].replace(*change)})
