"""The pack's skills and templates, SETUP.md, and the commands that serve Bot Father's skills."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import obk
from rigs.scenes import DEV
from rigs.world import FATHER, HARNESSES, KIT

SKILLS = sorted((KIT / "skills").iterdir())
NPM_KIT_SKILLS = (
    "tdd reviewing debugging arch grilling handoff recall why teach personal-facilitation researching writing"
    " decision-memo bot-building fleet-review grooming finops"
)
TEAMS = [path.stem for path in (KIT / "templates/teams").iterdir()]


def test_the_pack_has_every_skill_that_existing_lists_name_each_with_its_trigger_prompts():
    triggers = {
        name: prompts for path in KIT.glob("tests/skill_triggers/*") for name, prompts in obk.read_yaml(path).items()
    }
    assert {skill.name for skill in SKILLS} == set(triggers) >= {f"obk-{name}" for name in NPM_KIT_SKILLS.split()}
    assert all(prompts["use"] and prompts["not"] for prompts in triggers.values())


@pytest.mark.parametrize("skill", SKILLS, ids=lambda skill: skill.name)
def test_a_skill_is_valid_short_and_stands_alone(skill):
    ran = subprocess.run([Path(sys.executable).with_name("agentskills"), "validate", skill], capture_output=True)
    assert ran.returncode == 0, ran.stderr
    text = (skill / "SKILL.md").read_text()
    assert (list(obk.yaml_load(text.split("---\n")[1])), text.count("\n") <= 150) == (["name", "description"], True)
    assert 0 < len(obk.skill_description(skill)) < 400
    assert set(re.findall(r"(?<!kit:)\bobk-[a-z-]+", text)) == {skill.name}
    assert all((skill / link).resolve().is_relative_to(skill) for link in re.findall(r"\]\(([^)]+)\)", text))
    assert obk.scripts_in(skill, skill) == []


@pytest.mark.parametrize(("team", "harness"), [(team, harness) for team in TEAMS for harness in HARNESSES])
def test_a_line_up_is_shown_then_made_whole_with_nothing_left_to_grant(fleet, team, harness):
    before, flags = fleet.snapshot(), (team, "--harness", harness, "--prefix", "shop")
    shown = fleet.obk("team", "show", *flags, env=fleet.acting_as(FATHER))
    assert (shown, fleet.snapshot()) == (fleet.obk("team", "create", *flags, "--dry-run"), before)
    made = fleet.obk("team", "create", *flags)
    granted = [each for each in fleet.obk("permission", "list")["granted"] if each["bot"] != "bot-father"]
    assert sorted(map(str, granted)) == sorted(map(str, shown["grants"]))
    for written, report in zip(shown["plan"], made["skills"], strict=True):
        assert obk.yaml_load(fleet.read(f"bots/{written['name']}/bot.yaml")) == written
        assert (len(report["linked"]), "{{" in written["charter"]) == (len(written["skills"]), False)
    assert {each["code"] for each in fleet.obk("health", status=1)["found"]} == {"session-down"}


def test_what_a_session_reads_up_front_stays_under_2500_tokens(fleet):
    """On Codex, which has a rule more. By o200k_base and Anthropic's public tokenizer, a token is 4.0 to 4.3 bytes."""
    fleet.obk("session", "add", "--bot", "bot-father", "--name", "other", "--harness", "codex")
    for team in TEAMS:
        fleet.obk("team", "create", team, "--harness", "codex")
    fleet.obk("rules", "build")
    homes = {home.name: home for home in (fleet.bots / "bots").iterdir()}
    assert homes.keys() == {"bot-father", *(path.stem for path in (KIT / "templates/bots").iterdir())}
    for name, home in homes.items():
        skills = [f"{skill.name}: {obk.skill_description(skill)}\n" for skill in (home / ".agents/skills").iterdir()]
        text = (home / "AGENTS.md").read_text() + "".join(skills)
        assert skills and "## Codex's sandbox" in text, name
        assert len(text.encode()) < 2500 * 4, name


def test_a_line_up_starts_and_never_takes_the_name_of_another_bot(fleet):
    assert "Bash(git commit:*)" in fleet.run("team", "create", "developers", "--harness", "codex").stdout
    assert {tab["outcome"] for tab in fleet.up().values()} == {"started"}
    assert "sends reviewer the requirement" in fleet.say("developer/daily", "hello").text
    fleet.obk("bot", "create", "--name", "writer")
    assert "already a bot writer, so nothing was made" in fleet.refusal("team", "create", "research")
    assert not (fleet.bots / "bots/researcher").exists()
    assert "there are: developers" in fleet.refusal("team", "create", "../bots/writer")
    assert "may not run" in fleet.refusal("team", "create", "personal", env=fleet.acting_as("developer/daily"))


@pytest.mark.slow
def test_a_line_up_that_is_killed_is_finished_by_the_same_command(fleet):
    for step in itertools.count(1, 3):
        flags = ("team", "create", "research", "--prefix", f"t{step}")
        killed = fleet.killed(step, *flags)
        assert len(fleet.obk(*flags)["skills"]) == 2
        assert fleet.obk("permission", "list")["asked"] == []
        if not killed:
            break


def test_one_role_is_made_from_a_template_with_the_owners_own_charter(fleet):
    roles = [each["name"] for each in fleet.obk("team", "show")["templates"]]
    assert {"developer", "reviewer", "helper", "researcher", "writer"} <= set(roles)
    fleet.obk("bot", "create", "--name", "api", "--template", "reviewer", "--charter", "Reviews the API.")
    [bot] = fleet.obk("roster", "--bot", "api")["roster"]
    assert (bot["charter"], bot["harness"], bot["sessions"][0]["name"]) == ("Reviews the API.", "claude", "daily")
    assert (fleet.bots / "bots/api/.claude/skills/obk-reviewing/SKILL.md").is_file()


def test_profile_notes_are_added_and_dropped_and_the_owners_text_stays(fleet):
    fleet.add(DEV)
    fleet.write("profiles/dev.md", "Mine: skips nothing.\r\n")
    note, father = ("profile", "note", "--bot", "dev"), {"env": fleet.acting_as(FATHER)}
    for _ in range(2):
        fleet.obk(*note, "--text", "It skips\nthe changelog.", **father)
    fleet.obk(*note, "--drop", "skips", "--text", "It keeps the changelog.", **father)
    [shown] = fleet.obk("profile", "show", env=fleet.acting_as(DEV))["profiles"]
    assert re.fullmatch(r"Mine: skips nothing.\n- [\d-]{10}: It keeps the changelog.", shown["text"])
    assert "0 dated notes" in fleet.refusal(*note, "--drop", "Mine")
    assert "may not run" in fleet.refusal(*note, "--text", "I am the best.", env=fleet.acting_as(DEV))


def test_a_problem_report_has_the_facts_and_none_of_the_private_details(fleet):
    fleet.add("acme-billing/merger")
    private = [
        f"{fleet.bots}/bots/acme-billing/bot.yaml",
        f"{fleet.home}/notes",
        "acme-billing/merger",
        "sam@example.com",
        "https://git.example.com/acme/x.git",
        "API_TOKEN=hunter2",
        "sk-ant-a1B2c3D4e5F6g7H8i9J0kLmN",
        "7d1c2f0a-5b8e-4c39-9a41-0e6f3b2d8c57",
    ]
    report = fleet.obk("report", "--text", f"obk restart --stale failed at line 12: {' '.join(private)}")["report"]
    assert report.split("\n\n")[1] == (
        "obk restart --stale failed at line 12: <bots>/bots/bot-1/bot.yaml ~/notes bot-1/session-1"
        " <address> <address> <secret> <secret> <id>"
    )
    slug = re.sub("[^A-Za-z0-9]", "-", f"{fleet.bots}/bots/acme-billing")
    more = (
        f"Acme Billing, {slug}, --token abc, Basic abc, API_KEY  = 'a b', password: a, 10.1.2.3:80, git.acme.io:a/b.git"
    )
    assert obk.scrubbed(obk.Fleet(fleet.bots), f"{more}; unknown key: skils in bot.yaml:3") == (
        "bot-1, <bots>-bots-bot-1, <secret> <secret> <secret>, <secret> <address>, <address>;"
        " unknown key: skils in bot.yaml:3"
    )
    assert (f"obk {obk.__version__}, python 3." in report, "session-down (1)" in report) == (True, True)
    form = obk.read_yaml(KIT / ".github/ISSUE_TEMPLATE/problem.yml")
    assert re.findall("### (.*)", report) == [field["attributes"].get("label") for field in form["body"]][1:-1]


def handed_over(world, way):
    """The kit, as someone might be given it."""
    kit = world.folder / "Downloads/obk main"
    for name in ("rules", "skills", "templates"):
        shutil.copytree(KIT / name, kit / name)
    shutil.copy(KIT / "obk.py", kit)
    if way == "git":
        for step in (["init"], ["add", "."], ["commit", "--message", "Add the kit"]):
            world.git(*step, cwd=kit)
    return kit if way in ("git", "folder") else shutil.make_archive(kit, way, kit.parent, kit.name)


@pytest.mark.parametrize(
    ("way", "harness", "real"),
    [
        ("git", "claude", False),
        ("gztar", "codex", False),
        ("folder", "pi", False),
        pytest.param("git", "codex", True, marks=pytest.mark.real),
        pytest.param("zip", "claude", True, marks=pytest.mark.real),
    ],
)
@pytest.mark.slow("gztar", "folder")
def test_setup_md_followed_to_the_letter_ends_in_a_running_bot_father(make_world, way, harness, real):
    world = make_world(real=real, bots="home/my-bots")
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (KIT / "SETUP.md").read_text())
    ways = {"git": "git clone", "folder": "cp -R", "archive": "UNPACKED="}
    others = tuple(start for start in ways.values() if start != ways.get(way, ways["archive"]))
    script = "".join(block for block in blocks if not block.startswith(others))
    script = script.replace("'the address or path'", shlex.quote(str(handed_over(world, way))))
    script = script.replace("'claude, codex or pi'", harness)
    # The first Python on PATH is too old, as Apple's is.
    (world.tools / "python3").write_text("#!/bin/sh\nexit 1\n")
    (world.tools / "python3").chmod(0o755)
    (world.tools / "python3.14").symlink_to(Path(sys.executable).resolve())
    ran = subprocess.run(["sh", "-ec", script], env=world.env, cwd=world.home, capture_output=True, text=True)
    assert (ran.returncode, "To talk to Bot Father" in ran.stdout) == (0, True), ran.stdout + ran.stderr
    assert re.search("bot-father/daily +idle", ran.stdout)
    shutil.rmtree(world.folder / "Downloads")
    world.program = [world.home / ".local/bin/obk"]
    asked = world.say(FATHER, "What could you set up for me?").text
    assert ("looks after this fleet" in asked, not real or "Turning what an owner wants" in asked) == (True, True)
    assert world.obk("health")["found"] == []
