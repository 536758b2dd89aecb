"""AGENTS.md, and the kit's rule units."""

import hashlib
import os
import re

import pytest

import obk
from rigs.world import KIT

AGENTS = "bots/dev/AGENTS.md"
ALWAYS = [
    "commit",
    "evidence",
    "finishing",
    "jobs",
    "limits",
    "mail",
    "profiles",
    "scope",
    "simple",
    "talk",
    "temporary",
    "the-ask",
]


@pytest.fixture
def world(fleet):
    fleet.add("dev/daily")
    return fleet


def build(world, **how):
    [report] = world.obk("rules", "build", "--bot", "dev", **how)["rules"]
    return report


def test_the_kit_ships_its_units_and_most_are_always_on():
    units = obk.kit_units(KIT)
    assert units.pop("kit:sandbox").always
    assert [name for name, unit in units.items() if unit.always] == [f"kit:{name}" for name in ALWAYS]
    assert [name for name, unit in units.items() if not unit.always] == ["kit:review", "kit:tests-first"]


def test_the_block_holds_the_charter_then_the_units_under_its_checksum(world):
    world.write("rules/house.md", '---\ntitle: House\n---\nRun "${OBK_CLI:-obk}" status --bots <bots>.\n')
    world.replace("defaults.yaml", "rules: []", "rules: [house, kit:review]")
    world.replace("bots/dev/bot.yaml", "rules: []", "rules: [kit:tests-first, house, kit:talk]")
    assert build(world)["units"] == [*(f"kit:{name}" for name in ALWAYS), "house", "kit:review", "kit:tests-first"]
    begin, *body, end = world.read(AGENTS).splitlines()
    assert begin.split()[2] == hashlib.sha256("\n".join(body).encode()).hexdigest()[:16]
    assert (body[:5], end) == (["# Dev", "", "## Charter", "", "The charter of dev."], "<!-- obk:rules end -->")
    assert "## House\n\nRun obk status.\n" in world.read(AGENTS)
    assert os.readlink(world.bots / "bots/dev/CLAUDE.md") == "AGENTS.md"
    assert build(world)["state"] == "unchanged"


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["unix", "windows"])
def test_the_users_text_around_the_block_comes_back_exactly(world, saved):
    text = f"Above.  \n\n{world.read(AGENTS)}\n\tBelow, with no final newline"
    world.write(AGENTS, saved(text))
    world.replace("bots/dev/bot.yaml", "The charter", "The new charter")
    assert build(world)["state"] == "built"
    checksums = "[0-9a-f]{16}"
    assert re.sub(checksums, "", world.read(AGENTS)) == re.sub(
        checksums, "", saved(text.replace("The ch", "The new ch"))
    )


def test_a_file_without_markers_gets_the_block_on_top(world):
    block = world.read(AGENTS)
    world.write(AGENTS, "Mine.\n")
    build(world)
    assert world.read(AGENTS) == f"{block}\nMine.\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [("of dev.", "of mine."), ("<!-- obk:rules end -->\n", ""), ("## Scope", "<!-- obk:rules end -->\n## Scope")],
)
def test_an_edited_block_is_left_alone_and_the_bot_still_starts(world, old, new):
    world.replace(AGENTS, old, new)
    edited = world.read(AGENTS)
    assert build(world, status=1)["state"] == "conflict"
    assert "edited by hand" in world.refusal("up")
    assert (world.read(AGENTS), len(world.launches())) == (edited, 1)


def test_a_charter_may_quote_a_marker_and_an_editor_may_trim_lines(world):
    world.replace("bots/dev/bot.yaml", "of dev.\n", "of dev.  \n  <!-- obk:rules end -->\n")
    assert build(world)["state"] == "built"
    world.write(AGENTS, re.sub(" +\n", "\n", world.read(AGENTS)))
    assert build(world)["state"] == "unchanged"
    world.replace("bots/dev/bot.yaml", "The charter", "The new charter")
    assert build(world)["state"] == "built"


@pytest.mark.parametrize(
    ("unit", "says"),
    [("kit:nope", "the kit has"), ("review", "kit:review"), ("../defaults", "no rule unit"), ("bare", "needs a title")],
)
def test_a_bad_unit_is_named_and_the_old_file_stays(world, unit, says):
    before = world.read(AGENTS)
    world.write("rules/bare.md", "No front matter.\n")
    world.replace("bots/dev/bot.yaml", "rules: []", f"rules: [{unit}]")
    assert says in world.refusal("rules", "build")
    assert world.read(AGENTS) == before
    (world.bots / AGENTS).unlink()
    assert says in world.refusal("up")
    assert world.launches() == []


def test_a_file_over_32_kib_and_a_claude_md_of_the_users_get_a_warning(world):
    world.append(AGENTS, "x" * (32 * 1024 - len(world.read(AGENTS).encode())))
    assert "warnings" not in build(world)
    world.append(AGENTS, "x")
    (world.bots / "bots/dev/CLAUDE.md").unlink()
    world.write("bots/dev/CLAUDE.md", "Mine.\n")
    said = world.run("rules", "build").stdout
    assert "first 32 KiB" in said and "instead of AGENTS.md" in said
    assert world.read("bots/dev/CLAUDE.md") == "Mine.\n"


def test_a_unit_for_one_harness_goes_only_to_bots_that_run_on_it(world):
    world.write("rules/tides.md", "---\ntitle: Tides\nharness: Pi\n---\nMind the moon.\n")
    world.obk("rules", "add", "--defaults", "--rule", "tides")
    assert ("sandbox" in world.read(AGENTS), "moon" in world.read(AGENTS)) == (False, False)
    world.add("dev/night", "codex")
    world.obk("rules", "build")
    assert ("## Codex's sandbox" in world.read(AGENTS), "moon" in world.read(AGENTS)) == (True, False)
    world.replace("rules/tides.md", "Pi", "emacs")
    assert "there is no harness 'emacs'" in world.obk("rules", "build", "--bot", "dev", status=1)["rules"][0]["trouble"]
