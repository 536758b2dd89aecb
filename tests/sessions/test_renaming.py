"""Giving a bot or a session another name."""

import json
import sqlite3
from contextlib import closing

import pytest

import obk
from rigs.project import add_project
from rigs.scenes import DEV, DUTY, running
from rigs.world import HARNESSES

RULE = "Bash(git fetch:*)"
LONG = "A long letter. " * 400
RENAMES = {
    "bot": (("--bot", "dev", "--to", "gardener"), "gardener/daily"),
    "session": (("--bot", "dev", "--session", "daily", "--to", "morning"), "dev/morning"),
}


def furnished(world, harness="claude"):
    """dev/daily with a past conversation, unread mail, a duty, a budget, a variable and grants."""
    running(world, harness)
    world.say(DEV, "remember the heron")
    world.clear(DEV)
    world.say(DEV, "remember the otter")
    world.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--every", "1d", "--prompt", "Do the rounds.")
    world.obk("bot", "change", "--bot", "dev", "--budget", "20M")
    world.obk("env", "set", "--bot", "dev", "ORCHARD=north")
    world.obk("permission", "allow", "--bot", "dev", "--rule", RULE)
    world.approval(DEV, "ask")
    world.send(DEV, LONG, "--quiet")
    return world


def assert_came_along(world, label):
    bot, session = label.split("/")
    own = world.acting_as(label)
    assert "otter" in world.say(label, "hello").text
    [letter] = world.obk("message", "check", env=own)["messages"]
    assert (letter["returned"], f".messages/{bot}/" in letter["file"]) == (False, True)
    [duty] = world.obk("duty", "list")["duties"]
    assert (duty["bot"], duty["session"], duty["state"]) == (bot, session, "on")
    grants = world.obk("permission", "list", "--bot", bot)
    assert {(None, RULE), (session, "ask")} <= {(each["session"], each["value"]) for each in grants["granted"]}
    assert (grants["asked"], world.obk("log", "--verify")["verified"]) == ([], True)
    assert world.obk("env", "list")["variables"] == [{"bot": bot, "name": "ORCHARD"}]
    [(past, _)] = world.history(label)
    assert world.obk("session", "log", "--bot", bot, "--conversation", past, env=own)["session"] == session
    [digest] = world.obk("digest", "--bot", bot)["digest"]
    assert (digest["budget"], any("heron" in str(turn["asked"]) for turn in digest["turns"])) == (20_000_000, True)


@pytest.mark.parametrize("what", RENAMES)
def test_all_that_it_had_comes_along(make_world, host, what):
    world = furnished(make_world(host))
    flags, label = RENAMES[what]
    conversation = world.session(DEV)["conversation"]
    answer = world.obk("bot", "rename", *flags)
    assert [(tab["outcome"], tab["resumed"]) for tab in answer["tabs"]] == [("started", True)]
    assert (DEV in world.sessions(), world.session(label)["conversation"]) == (False, conversation)
    assert_came_along(world, label)
    assert {each["code"] for each in world.obk("health", status=host == "orca")["found"]} <= {"orca-bypass"}
    started = [each for each in world.obk("log", "--bot", label.split("/")[0])["events"] if each["action"] == "started"]
    assert len(started) == 2


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.parametrize("place", ["home", "worktree"])
@pytest.mark.thorough("home")
def test_a_real_harness_goes_on_under_the_new_name_and_after_a_retirement(make_world, harness, place):
    world = make_world(real=True)
    world.seed()
    add_project(world)
    world.add(DEV, harness, *(["--repo", "shop", "--worktree"] if place == "worktree" else []))
    world.up()
    world.obk("session", "answer")
    world.say(DEV, "remember the heron")
    used = world.obk("usage", "--bot", "dev")["total"]
    world.obk("bot", "rename", "--bot", "dev", "--to", "gardener")
    world.obk("session", "answer")
    assert used["calls"] and world.obk("usage", "--bot", "gardener")["total"]["tokens"] == used["tokens"]
    text = world.say("gardener/daily", "hello").text
    assert ("heron" in text, "You are the session gardener/daily" in text) == (True, True)
    world.obk("retire", "--bot", "gardener")
    world.obk("unretire", "--bot", "gardener")
    world.accept()
    world.up()
    world.obk("session", "answer")
    assert "heron" in world.say("gardener/daily", "hello again").text
    assert len(world.obk("search", "remember the heron", env=world.acting_as("gardener/daily"))["hits"]) == 1
    [bot] = world.obk("usage", "--bot", "gardener")["usage"]
    assert (bot["retired"], bot["total"]["calls"] >= used["calls"] + 2) == (False, True)


def test_no_row_but_those_of_the_log_keeps_the_old_name(make_world):
    """So a table that gains a name has to declare it. A run's token and paths are renewed at its next start."""
    world = furnished(make_world())
    world.obk("repo", "add", "shop", "--path", add_project(world), "--reviewer", "dev")
    world.obk("job", "run", "--wait", "--", "true", env=world.acting_as(DEV))
    world.obk("bot", "rename", "--bot", "dev", "--to", "gardener")
    with closing(sqlite3.connect(world.bots / ".obk/state.db")) as db:
        cells = [(name, cell) for name in obk.TABLES for row in db.execute(f"SELECT * FROM {name}") for cell in row]
    assert {name for name, cell in cells if str(cell).split("/")[0].split(" ")[-1] == "dev"} == {"events"}


def test_a_later_bot_of_the_old_name_inherits_nothing(make_world):
    world = furnished(make_world())
    book = world.read("bots/dev/sessions.yaml")
    world.obk("bot", "rename", "--bot", "dev", "--to", "gardener")
    world.add(DEV)
    world.write("bots/dev/sessions.yaml", book)
    [(past, _)] = world.history(DEV)
    reading = ("session", "log", "--bot", "dev", "--conversation", past)
    assert "has no conversation" in world.refusal(*reading, env=world.acting_as(DEV))
    assert (world.check(DEV), world.obk("env", "list", "--bot", "dev")["variables"]) == ([], [])
    assert [each["kind"] for each in world.obk("permission", "list", "--bot", "dev")["granted"]] == ["harness"]


def test_settings_that_name_it_change_and_words_are_pointed_out(fleet):
    fleet.obk("team", "create", "developers")
    fleet.obk("profile", "note", "--bot", "reviewer", "--text", "Finds races.")
    fleet.obk("rules", "add", "--defaults", "--rule", "merging", "--text", "Ask Reviewer first.\nReviewers nap.")
    answer = fleet.obk("bot", "rename", "--bot", "reviewer", "--to", "critic")
    assert answer["tabs"] == []
    assert obk.yaml_load(fleet.read("bots/developer/bot.yaml"))["reviewer"] == "critic"
    assert obk.yaml_load(fleet.read("bots/critic/bot.yaml"))["name"] == "critic"
    assert ("# Critic" in fleet.read("bots/critic/AGENTS.md"), "races" in fleet.read("profiles/critic.md")) == (1, 1)
    found = [(each["file"].removeprefix(f"{fleet.bots}/"), each["text"]) for each in answer["mentions"]]
    assert [text for file, text in found if file == "rules/merging.md"] == ["Ask Reviewer first."]
    assert any(file == "bots/developer/bot.yaml" and "sends reviewer" in text for file, text in found)
    assert not any("AGENTS.md" in file or text.startswith(("reviewer: critic", "#")) for file, text in found)


def test_skills_in_its_folder_stay_with_every_bot_that_has_them(fleet):
    fleet.add(DEV)
    fleet.add("web/daily")
    for name in ("pruning", "mulching"):
        fleet.write(f"bots/dev/own/{name}/SKILL.md", f"---\nname: {name}\ndescription: On {name}.\n---\n")
    (fleet.home / "link").symlink_to(fleet.bots)
    fleet.obk("skills", "add", "--bot", "dev", "--skill", "bots/dev/own/pruning")
    fleet.obk("skills", "add", "--bot", "web", "--skill", "~/link/bots/dev/own/pruning")
    fleet.obk("skills", "add", "--defaults", "--skill", "bots/dev/own/mulching")
    answer = fleet.obk("bot", "rename", "--bot", "dev", "--to", "gardener")
    assert (answer.get("found", []), fleet.obk("permission", "list")["asked"]) == ([], [])
    for bot in ("gardener", "web"):
        for name in ("pruning", "mulching"):
            assert f"On {name}." in fleet.read(f"bots/{bot}/.claude/skills/{name}/SKILL.md")


@pytest.mark.parametrize("what", RENAMES)
def test_a_worktree_keeps_its_edits_and_its_branch_gets_the_name(fleet, what):
    flags, label = RENAMES[what]
    shop = add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop", "--worktree")
    fleet.up()
    fleet.write("bots/dev/work/daily/new.txt", "half done")
    fleet.wait(DEV)
    fleet.obk("bot", "rename", *flags)
    folder = fleet.bots / "bots" / label.replace("/", "/work/")
    assert fleet.git("status", "--short", "--branch", cwd=folder).splitlines() == [f"## obk/{label}", "?? new.txt"]
    assert str(folder) in fleet.git("worktree", "list", cwd=shop)
    assert fleet.session(label)["pid"]


def test_a_session_takes_its_archived_conversations_and_not_a_namesakes(fleet):
    fleet.add(DEV)
    rows = [{"past": {"session": "a"}}, {"session": "b", "retired": "2026-01-01"}, {"past": {"session": "c"}}]
    archive = "bots/dev/sessions-archive.jsonl"
    fleet.write(archive, "".join(json.dumps({"name": "daily"} | row) + "\n" for row in rows))
    fleet.obk("bot", "rename", *RENAMES["session"][0])
    assert [json.loads(line)["name"] for line in fleet.read(archive).splitlines()] == ["daily", "daily", "morning"]


def test_a_refusal_changes_nothing(make_world):
    world = running(make_world(), others=["dev/night", "api/daily"])
    pid = world.session(DEV)["pid"]
    world.host.type(world.session(DEV), "half a thought")
    world.until(lambda: "half a thought" in world.host.screen(world.session(DEV)))
    for line, why in {
        "--bot dev --to api": "already a bot api",
        "--bot dev --to Dev_2": "such as dev-2",
        "--bot dve --to gardener": "there is no bot",
        "--bot bot-father --to boss": "never renamed",
        "--bot dev --session daily --to night": "already has a session night",
        "--bot dev --to gardener": "holds a draft",
    }.items():
        assert why in world.refusal("bot", "rename", *line.split())
    assert "may not" in world.refusal("bot", "rename", "--bot", "api", "--to", "x", env=world.acting_as("api/daily"))
    assert (world.session(DEV)["pid"], DUTY in world.read("bots/dev/bot.yaml")) == (pid, True)


@pytest.mark.thorough
@pytest.mark.long
@pytest.mark.parametrize("what", RENAMES)
def test_one_that_was_killed_is_finished_by_running_it_again(make_world, what):
    world = furnished(make_world())
    (there, label), step = RENAMES[what], 0
    back = ("--bot", "gardener", "--to", "dev") if what == "bot" else (*there[:3], "morning", "--to", "daily")
    while world.killed(step := step + 3, "bot", "rename", *there):
        if label not in world.sessions() or not world.session(label)["pid"]:
            world.obk("bot", "rename", *there)
        world.wait(label)
        world.obk("bot", "rename", *back)
        world.wait(DEV)
    assert step > 15
    assert_came_along(world, label)
