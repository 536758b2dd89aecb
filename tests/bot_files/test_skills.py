"""Skills: their lists, their links, and what reaches each real harness."""

import html
import itertools
import json
import os
import shutil
import time

import pytest

import obk
from rigs.scenes import DEV, DUTY, make_source, write_skill
from rigs.world import FATHER, HARNESSES, KIT

FOLDERS = (".claude/skills", ".agents/skills")
BOT_YAML = "bots/dev/bot.yaml"


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    write_skill(fleet.bots / "skills/heron")
    return fleet


def add(world, entry, *flags, **how):
    return world.obk("skills", "add", *(flags or ("--bot", "dev")), "--skill", entry, **how)


def links(world, bot="dev"):
    """They are the same in both folders."""
    home = world.bots / "bots" / bot
    one, other = (
        {path.name: path.resolve() for path in home.glob(f"{name}/*") if path.is_symlink()} for name in FOLDERS
    )
    assert one == other
    return one


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
def test_a_skills_name_and_description_reach_the_model_also_while_it_runs(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY)
    add(world, "kit:obk-tdd")
    if harness == "claude":
        world.approval(DEV, "ask")
    world.up()
    first = html.unescape(world.heard(DEV, DUTY).text)
    assert ("obk-tdd" in first, obk.skill_description(KIT / "skills/obk-tdd") in first) == (True, True)

    def reaches(words):
        world.until(lambda: time.sleep(1) or words in world.say(DEV, f"look {time.time()}").text, timeout=40)

    repository = make_source(world, otter="Feeds otters at dawn.")
    world.obk("source", "add", "--name", "zoo", "--repo", repository, "--ref", "main")
    world.obk("skills", "fetch")
    assert add(world, "zoo:otter")["skills"][0]["sessions"] == [{"session": "daily", "restart": False}]
    reaches("Feeds otters at dawn.")
    make_source(world, otter="Feeds otters at dusk.")
    world.obk("skills", "update")
    reaches("Feeds otters at dusk.")
    if harness == "claude":
        read = json.dumps({"file_path": str(world.bots / "bots/dev/.claude/skills/otter/more.md")})
        world.say(DEV, f"@@run Read{read}@@")
        assert "More about otter." in world.model.requests[-1].news


def test_the_four_kinds_of_entry_are_linked_and_stay_out_of_git(world):
    world.obk("source", "add", "--name", "zoo", "--repo", make_source(world, otter="Otters."), "--ref", "main")
    world.obk("skills", "fetch")
    write_skill(world.home / "my skills/crane")
    for entry in ("kit:obk-tdd", "zoo:otter", "~/my skills/crane/"):
        assert add(world, entry)["state"] == "added"
    assert add(world, "heron", "--defaults")["state"] == "added"
    assert links(world) == {
        "obk-tdd": KIT / "skills/obk-tdd",
        "otter": (world.folder / "my bots.skill-sources/zoo/otter").resolve(),
        "crane": world.home / "my skills/crane",
        "heron": world.bots / "skills/heron",
    }
    assert {"heron", "obk-bot-building"} <= links(world, "bot-father").keys()
    listed = {each["entry"]: each for each in world.obk("skills", "list")["skills"]}
    assert [listed["zoo:otter"][key] for key in ("bots", "description")] == [["dev"], "Otters."]
    world.commit()
    assert [name for name in world.git("ls-files", "bots").split() if "skills" in name] == []
    before = world.snapshot()
    assert (add(world, "kit:obk-tdd")["state"], world.snapshot()) == ("there", before)
    assert (
        world.obk("skills", "remove", "--bot", "dev", "--skill", world.home / "my skills/crane")["state"] == "removed"
    )


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ("tdd", "the kit's is kit:obk-tdd"),
        ("kit:../rules", "no skill"),
        ("..", "no skill"),
        ("zoo:otter", "no source 'zoo'"),
        ("/nowhere/otter", "has no SKILL.md"),
        ("kit:obk-tdd", "obk-tdd has the same name"),
    ],
)
def test_an_entry_that_cannot_work_is_refused(world, entry, why):
    write_skill(world.bots / "skills/obk-tdd")
    add(world, "obk-tdd")
    before = world.read(BOT_YAML)
    assert (why in add(world, entry, status=1)["error"]["message"], world.read(BOT_YAML)) == (True, before)


def test_one_bad_entry_stops_neither_the_other_skills_nor_the_session(world):
    world.replace(BOT_YAML, "skills: []", "skills: [gone, heron]")
    answer = world.obk("up")
    assert "no skill 'gone'" in answer["found"][0]["says"]
    assert (list(links(world)), answer["tabs"][0]["outcome"]) == (["heron"], "started")


def test_only_what_obk_linked_is_removed_and_the_users_own_stays(world):
    claude = world.bots / "bots/dev/.claude/skills"
    write_skill(claude / "mine")
    write_skill(claude / "heron")
    (claude / "my-link").symlink_to(world.bots / "skills/heron")
    assert "is your own" in add(world, "heron")["skills"][0]["warnings"][0]
    for entry in ("kit:obk-tdd", "kit:obk-why"):
        add(world, entry)
    (claude / "obk-why").unlink()
    (claude / "obk-why").symlink_to(claude / "mine")
    for name in ("heron", "obk-tdd", "kit:obk-why"):
        assert world.obk("skills", "remove", "--bot", "dev", "--skill", name)["state"] == "removed"
    assert sorted(os.listdir(claude)) == ["heron", "mine", "my-link", "obk-why"]
    assert (os.listdir(world.bots / "bots/dev/.agents/skills"), list(world.bots.glob("bots/dev/.obk-*"))) == ([], [])
    assert (world.bots / "skills/heron/SKILL.md").is_file()
    assert "skills/" not in " ".join(
        json.loads(world.read("bots/dev/.claude/settings.local.json"))["permissions"]["allow"]
    )


def test_links_follow_a_fleet_that_has_moved(world):
    add(world, "heron")
    world.bots = world.bots.rename(world.folder / "moved")
    world.obk("skills", "build")
    assert links(world) == {"heron": world.bots / "skills/heron"}
    assert "my bots" not in world.read("bots/dev/.claude/settings.local.json")


def test_nothing_is_linked_through_a_folder_that_leads_out_of_the_bot(world):
    (world.bots / "bots/dev/.agents").symlink_to(world.home)
    assert "will not write through it" in add(world, "heron", status=1)["skills"][0]["trouble"]
    assert not (world.home / "skills").exists()


def test_a_skill_by_its_path_needs_the_owners_yes_unless_the_owner_typed_it(world):
    own = write_skill(world.bots / "bots/dev/work/crane")
    father = {"env": world.acting_as(FATHER)}
    assert "not granted yet" in add(world, own, **father)["found"][0]["says"]
    assert (links(world), "bots/dev/work/crane" in world.read(BOT_YAML)) == ({}, True)
    assert str(world.bots) not in world.read(BOT_YAML)
    assert "owner's approval" in add(world, own, "--defaults", status=1, **father)["error"]["message"]
    assert [each["kind"] for each in world.accept()] == ["skill"]
    assert links(world) == {"crane": own}
    shutil.rmtree(own)
    own.symlink_to(world.home / "elsewhere")
    write_skill(world.home / "elsewhere")
    world.obk("skills", "build")
    assert links(world) == {}


def test_obks_links_are_no_foreign_settings_in_a_bot_with_two_harnesses_but_others_are(world):
    world.add("dev/night", "codex")
    add(world, "heron")
    assert world.obk("permission", "list")["asked"] == []
    (world.bots / "bots/dev/.claude/skills/planted").symlink_to(write_skill(world.bots / "bots/dev/work/planted"))
    world.append("bots/dev/.obk-skills.yaml", f"other:\n  planted: {world.bots}/bots/dev/work/planted\n")
    assert "planted" in world.obk("permission", "list")["asked"][0]["value"]


def test_a_build_that_is_killed_anywhere_still_knows_its_links(world):
    for step in itertools.count(1):
        add(world, "kit:obk-tdd")
        world.replace(BOT_YAML, "kit:obk-tdd", "heron")
        killed = world.killed(step, "skills", "build", "--bot", "dev")
        world.obk("skills", "remove", "--bot", "dev", "--skill", "heron")
        assert links(world) == {}
        if not killed:
            break
