"""The releases of the harnesses that obk supports, and what it says of the others."""

import pytest

import obk
from rigs import standin
from rigs.scenes import DEV
from rigs.scripts import NOTICE
from rigs.world import FATHER, HARNESSES, KIT

# In the words of each real one.
TOO_OLD = {"claude": "2.1.193 (Claude Code)", "codex": "codex-cli 0.155.1", "pi": "0.87.1"}


def install(world, **versions):
    standin.install(world.tools, world.model.port, **versions)


def times_asked(world, harness):
    return len((world.harness_folder(harness) / "versions.log").read_text().splitlines())


@pytest.mark.parametrize("harness", HARNESSES)
def test_one_that_is_too_old_is_refused_before_a_tab_opens_and_starts_once_updated(fleet, harness):
    oldest = obk.HARNESSES[harness].oldest
    advice = f"at {fleet.tools / harness} is too old; update it to {oldest} or newer with `{harness} update`"
    fleet.add(DEV, harness)
    install(fleet, **TOO_OLD)
    for words in (["up", "--dry-run"], ["up"]):
        [tab] = fleet.obk(*words, "--bot", "dev", status=1)["tabs"]
        assert advice in tab["trouble"] and not tab["created"]
    found = fleet.obk("health", "--bot", "dev", status=1)["found"]
    assert [advice in each["says"] for each in found if each["code"] == "no-harness"] == [True]
    assert fleet.launches(harness) == []

    install(fleet, **{harness: oldest})
    assert fleet.up()[DEV]["outcome"] == "started"
    # A session that runs is not closed for a start that would fail.
    pid = fleet.session(DEV)["pid"]
    install(fleet, **TOO_OLD)
    assert advice in fleet.run("restart", "--bot", "dev", status=1).stderr
    assert fleet.session(DEV)["pid"] == pid


def test_init_says_what_to_update(make_world):
    install(world := make_world(), **TOO_OLD)
    assert "Claude Code 2.1.193 at" in world.run("init", "--harness", "claude", status=1).stderr
    assert world.launches() == []


def test_a_program_is_asked_once_until_it_changes_and_one_that_tells_no_version_starts(fleet):
    for label in (DEV, "web/daily"):
        fleet.add(label)
    # As numbers, and not as text, the second is newer than the oldest.
    versions = ["a nightly build, on Bun 1.3.0", "2.1.1000 (Claude Code)", "0.0.0"]
    for changes, version in enumerate(versions, 1):
        install(fleet, claude=version)
        for _ in range(2 if changes == 1 else 1):
            assert [fleet.up()[DEV]["outcome"], times_asked(fleet, "claude")] == ["started", changes]
            fleet.obk("down")


def test_an_update_behind_a_version_managers_shim_is_noticed(fleet):
    fleet.add(DEV)
    (behind := fleet.folder / "behind").mkdir()
    (fleet.tools / "claude").write_text(f'#!/bin/sh\nexec {behind}/claude "$@"\n')
    standin.install(behind, fleet.model.port, **TOO_OLD)
    assert "too old" in fleet.run("up", status=1).stderr
    standin.install(behind, fleet.model.port)
    assert fleet.up()[DEV]["outcome"] == "started"


@pytest.mark.parametrize("is_inside_another", [False, True])
def test_claude_codes_older_trust_screen_is_judged_by_the_repository_that_it_would_trust(make_world, is_inside_another):
    world = make_world()
    if is_inside_another:
        world.git("init", "--quiet", cwd=world.folder)
        world.write("bots/.keep", "")
        world.git("add", "bots")
    world.seed()
    world.add(DEV)
    world.misbehave("claude", "older-trust")
    assert world.up()[DEV]["blockedReason"] == "whether to trust the folder"
    [tab] = world.obk("session", "answer", status=int(is_inside_another))["tabs"]
    if is_inside_another:
        assert tab["sent"] == [] and f"trust {world.folder}, which is not the bots folder" in tab["trouble"]
    else:
        assert tab["sent"] == ["Yes, I trust"]


def test_the_manual_states_the_oldest_releases():
    for page in ("README.md", "docs/installing.md"):
        text = (KIT / page).read_text()
        assert [each.title for each in obk.HARNESSES.values() if f"{each.title} {each.oldest}" not in text] == []


@pytest.mark.real
@pytest.mark.core
@pytest.mark.thorough
@pytest.mark.parametrize("harness", HARNESSES)
def test_set_up_with_nothing_trusted_then_mail_a_clear_and_a_reboot(make_world, harness):
    world = make_world(real=True)
    world.obk("init", "--harness", harness)
    if harness != "pi":
        world.wait(FATHER, "waiting")
        assert world.obk("session", "answer")["sent"]
    world.say(FATHER, "remember the heron")

    world.send(FATHER, "A letter.")
    assert "heron" in world.heard(FATHER, NOTICE).text
    assert world.check(FATHER) == ["A letter."]

    world.obk("session", "clear", "--bot", "bot-father")
    assert "heron" not in world.say(FATHER, "remember the otter").text

    world.reboot()
    assert world.up()[FATHER]["resumed"]
    recalled = world.say(FATHER, "what do you recall").text
    assert "otter" in recalled and "heron" not in recalled
    assert world.hook_errors() == ""
