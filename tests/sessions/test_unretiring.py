"""Bringing back a bot or a session that was retired."""

import pytest

from obk import yaml_load
from rigs.folders import walk
from rigs.project import add_project
from rigs.scenes import DEV, running
from rigs.world import HARNESSES

RULE = "Bash(git fetch:*)"
SCOPES = {"bot": ("--bot", "dev"), "session": ("--bot", "dev", "--session", "daily")}


@pytest.mark.parametrize("what", SCOPES)
def test_it_comes_back_with_its_conversations_settings_mail_and_duties(make_world, host, what):
    world = running(make_world(host), "claude", "--effort", "high")
    world.say(DEV, "remember the heron")
    world.clear(DEV)
    world.say(DEV, "remember the otter")
    world.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--every", "1d", "--prompt", "Do the rounds.")
    world.send(DEV, "Still there?", "--quiet")
    settings = yaml_load(world.read("bots/dev/bot.yaml"))
    world.obk("retire", *SCOPES[what])
    assert world.obk("roster")["retired"] == [{"bot": "dev", "session": DEV}[what]]
    [tab] = world.obk("unretire", *SCOPES[what])["tabs"]
    assert (tab["outcome"], tab["resumed"], world.obk("roster")["retired"]) == ("started", True, [])
    assert "otter" in world.say(DEV, "hello").text
    assert yaml_load(world.read("bots/dev/bot.yaml")) == settings
    assert (world.check("@owner"), world.check(DEV)) == ([], ["Still there?"])
    assert [duty["state"] for duty in world.obk("duty", "list")["duties"]] == ["on"]
    [(past, _)] = world.history(DEV)
    assert world.obk("session", "log", "--bot", "dev", "--conversation", past, env=world.acting_as(DEV))["session"]
    [session] = world.obk("usage", "--bot", "dev")["usage"][0]["sessions"]
    assert session["retired"] is False


@pytest.mark.parametrize("what", SCOPES)
def test_its_grants_are_asked_for_again_and_its_worktree_is_as_it_was(fleet, what):
    add_project(fleet)
    fleet.add(DEV, "claude", "--repo", "shop", "--worktree")
    fleet.obk("permission", "allow", "--bot", "dev", "--rule", RULE)
    fleet.up()
    folder = fleet.write("bots/dev/work/daily/new.txt", "half done").parent
    fleet.obk("retire", *SCOPES[what])
    answer = fleet.obk("unretire", *SCOPES[what])
    assert [each["kind"] for each in answer["asked"]] == {"bot": ["rule", "repo"], "session": ["repo"]}[what]
    assert (answer["tabs"], RULE in fleet.read("bots/dev/.claude/settings.local.json")) == ([], what == "session")
    fleet.obk("permission", "accept", "--bot", "dev", "--seen", answer["seen"])
    assert fleet.up()[DEV]["outcome"] == "started"
    assert fleet.git("status", "--short", "--branch", cwd=folder).splitlines() == [f"## obk/{DEV}", "?? new.txt"]


@pytest.mark.parametrize("what", SCOPES)
def test_a_session_that_the_owner_set_to_ask_cannot_shed_that_by_a_retirement(fleet, what):
    fleet.add(DEV)
    fleet.approval(DEV, "ask")
    fleet.replace("bots/dev/bot.yaml", "approval: ask", "approval: auto")
    fleet.obk("retire", *SCOPES[what])
    fleet.obk("unretire", *SCOPES[what])
    assert not any("auto" in launch["argv"] for launch in fleet.launches())
    fleet.write("bots/dev/bot.yaml", fleet.read("bots/dev/bot.yaml").replace("approval: ask", "approval: auto"))
    assert [each["value"] for each in fleet.obk("permission", "list")["asked"]] == ["auto"]


@pytest.mark.parametrize("what", SCOPES)
def test_one_that_had_said_nothing_is_not_said_to_have_lost_a_conversation(make_world, what):
    world = running(make_world())
    world.say(DEV, "remember the heron")
    world.clear(DEV)
    history = world.history(DEV)
    world.obk("retire", *SCOPES[what])
    [tab] = world.obk("unretire", *SCOPES[what])["tabs"]
    assert (tab["outcome"], tab.get("noConversation"), world.history(DEV)) == ("started", None, history)


@pytest.mark.real
@pytest.mark.thorough("codex", "pi")
@pytest.mark.parametrize("harness", HARNESSES)
def test_nor_is_a_real_harness_that_never_had_a_turn(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness)
    world.up()
    world.obk("session", "answer")
    world.wait(DEV)
    world.obk("retire", *SCOPES["session"])
    world.obk("unretire", *SCOPES["session"])
    world.accept()
    world.up()
    assert world.history(DEV) == []


def test_a_namesake_that_is_renamed_leaves_it_its_conversations(make_world):
    world = running(make_world())
    past = world.session(DEV)["conversation"]
    world.clear(DEV)
    world.say(DEV, "remember the otter")
    [record] = world.records(world.session(DEV)["conversation"])
    world.obk("retire", "--bot", "dev")
    record.unlink()  # as Claude Code does after 30 days
    world.add(DEV)
    world.obk("bot", "rename", "--bot", "dev", "--to", "api")
    world.obk("unretire", "--bot", "dev")
    assert "otter" in world.say(DEV, "hello").text
    assert world.obk("session", "log", "--bot", "dev", "--conversation", past, env=world.acting_as(DEV))["session"]


def test_in_a_clone_its_duties_are_said_to_be_off(fleet):
    fleet.add(DEV)
    fleet.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--every", "1d", "--prompt", "Do the rounds.")
    fleet.obk("duty", "off", "--bot", "dev", "--name", "rounds")
    (fleet.bots / "retired").mkdir()
    (fleet.bots / "bots/dev").rename(fleet.bots / "retired/dev")
    assert "obk duty on --bot dev --name rounds" in fleet.run("unretire", "--bot", "dev").stdout


def test_a_bot_that_had_variables_waits_for_them_and_keeps_its_budget(fleet):
    fleet.add(DEV)
    fleet.obk("env", "set", "--bot", "dev", "ORCHARD_TOKEN=windfall")
    fleet.obk("bot", "change", "--bot", "dev", "--budget", "1M")
    fleet.replace("bots/dev/bot.yaml", "1M", "9M")
    fleet.obk("retire", "--bot", "dev")
    assert not any(b"windfall" in path.read_bytes() for path in walk(fleet.bots) if path.is_file())
    assert "obk env set --bot dev ORCHARD_TOKEN" in fleet.run("unretire", "--bot", "dev").stdout
    assert fleet.session(DEV)["state"] == "down"
    assert fleet.obk("digest", "--bot", "dev")["digest"][0]["budget"] == 1_000_000


def test_of_namesakes_the_last_comes_back_and_none_is_written_over(fleet):
    for name, charter in (("dev", "First."), ("dev", "Second."), ("dev-3", "Another.")):
        fleet.obk("bot", "create", "--name", name, "--charter", charter)
        fleet.obk("retire", "--bot", name)
    assert fleet.obk("roster")["retired"] == ["dev", "dev-3"]
    fleet.obk("unretire", "--bot", "dev")
    assert "Second." in fleet.read("bots/dev/AGENTS.md")
    assert "obk bot rename --bot dev" in fleet.refusal("unretire", "--bot", "dev")
    fleet.obk("bot", "rename", "--bot", "dev", "--to", "api")
    fleet.obk("unretire", "--bot", "dev")
    assert "First." in fleet.read("bots/dev/AGENTS.md")
    assert "did you mean dev-3?" in fleet.refusal("unretire", "--bot", "dev-4")
    assert "no retired session" in fleet.refusal("unretire", "--bot", "dev", "--session", "daily")


def test_a_session_that_an_earlier_release_retired_gets_its_harness_from_its_record(make_world):
    world = running(make_world(), others=["api/daily"])
    world.add("api/night", "codex", "--effort", "high")
    world.up()
    world.say("api/night", "remember the heron")
    world.obk("retire", "--bot", "api", "--session", "night")
    world.replace("bots/api/sessions.yaml", "settings:", "notes:")
    answer = world.answer_hook_reviews(world.obk("unretire", "--bot", "api", "--session", "night"))
    assert "were not kept" in answer["found"][0]["says"]
    assert "heron" in world.say("api/night", "hello").text


@pytest.mark.slow
@pytest.mark.parametrize("what", SCOPES)
def test_one_that_was_killed_is_finished_by_running_it_again(make_world, what, steps):
    world = running(make_world())
    world.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--every", "1d", "--prompt", "Do the rounds.")
    conversation = world.session(DEV)["conversation"]
    for step in steps:
        world.obk("retire", *SCOPES[what])
        if not world.killed(step, "unretire", *SCOPES[what]):
            break
        world.start("unretire", *SCOPES[what]).communicate()  # which refuses if only the start was left
        world.up()
        assert world.wait(DEV)["conversation"] == conversation, step
        assert [duty["state"] for duty in world.obk("duty", "list")["duties"]] == ["on"], step
    assert step > 1
