"""Files as editors save them read the same as clean ones."""

import json
import re

import pytest

import obk
from rigs.furnished import FILES, Furnished

AGENTS, SETTINGS = "bots/dev/AGENTS.md", "bots/dev/.claude/settings.json"
# A grant covers this file byte for byte, so a test of its own has it.
CODEX_CONFIG = "bots/dev/.codex/config.toml"
SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed-line-ends": lambda text: text.replace("\n", "\r\n", text.count("\n") // 2),
    "no-final-newline": lambda text: text.rstrip("\n"),
    "trailing-blank-lines": lambda text: text + "\n\n",
    "trailing-spaces": lambda text: text.replace("\n", "  \n"),
}


@pytest.fixture
def furnished(make_world):
    return Furnished(make_world())


def answer(furnished, line):
    return json.JSONDecoder().raw_decode(furnished.run(*line.split(), "--json")[1])[0]


def reading(furnished):
    """What obk makes of all the files. Spaces that end a line of prose are the user's own, and are kept."""
    lines = ("health", "roster", "duty list", "temp roles --bot dev", "skills list", "usage", "profile show")
    return {line: re.sub(r" +(?=\\n)", "", json.dumps(answer(furnished, line), indent=0)) for line in lines}


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_every_file_reads_the_same_and_only_obks_own_text_is_written_again(furnished, saved):
    world, clean = furnished.world, reading(furnished)
    assert "Takes notes." in clean["skills list"] and "rules-" not in clean["health"]
    texts = {name: saved(text) for name, text in furnished.texts.items() if name != CODEX_CONFIG}
    for name, text in texts.items():
        world.write(name, text)
    assert furnished.run("rules", "build")[0] == 0
    assert reading(furnished) == clean
    furnished.run("up", "--bot", "bot-father")  # which looks after .gitignore
    assert {name for name in texts if world.read(name) != texts[name]} <= {AGENTS, "bots/dev/.obk-skills.yaml"}


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_a_start_prompt_arrives_without_the_marks_of_its_editor(furnished, saved):
    furnished.world.write("bots/dev/prompt.md", saved(FILES["bots/dev/prompt.md"]))
    prompt = obk.Fleet(furnished.world.bots).bot("dev").session("daily").start_prompt()
    assert re.match(r"Keep it green\. *\n *\nThen report\.\n\nYour work dir", prompt)


@pytest.mark.parametrize("saved", SAVED.values(), ids=list(SAVED))
def test_lines_added_to_gitignore_work_and_keep_the_users_own(fleet, saved):
    fleet.write(".gitignore", saved("notes.txt\n.obk/\n*.bak\n"))
    fleet.up()
    names = ["notes.txt", "a.bak", "bots/dev/claude-memory/a"]
    assert fleet.git("check-ignore", *names, "kept.txt").split() == names
    assert fleet.read(".gitignore").count(".obk/") == 1


def test_a_skill_that_brings_hooks_needs_a_yes_however_it_was_saved(furnished):
    furnished.world.write("defaults.yaml", "")
    furnished.world.write("skills/notes/SKILL.md", SAVED["windows"]("\n---\nname: notes\nhooks: {}\n---\n"))
    assert "the skill notes, which can allow tools" in furnished.run("health")[1]


def test_settings_with_their_keys_sorted_need_no_new_yes(furnished):
    clean = answer(furnished, "health")
    furnished.world.write(SETTINGS, json.dumps(json.loads(furnished.texts[SETTINGS]), sort_keys=True))
    assert answer(furnished, "health") == clean


def test_codexs_own_settings_need_a_new_yes_after_any_change(furnished):
    assert "not-granted" not in furnished.run("health")[1]
    furnished.world.write(CODEX_CONFIG, SAVED["windows"](FILES[CODEX_CONFIG]))
    assert "the owner's approval: the setting .codex/config.toml" in furnished.run("health")[1]


def test_utf_16_is_refused_with_each_files_name(furnished):
    for name in ("bots/dev/bot.yaml", "defaults.yaml", "skills.yaml", "rules/house.md", AGENTS, SETTINGS):
        furnished.restore()
        furnished.world.write(name, furnished.texts[name].encode("utf-16"))
        assert f"{name}:1: this is not UTF-8 text; save the file as UTF-8" in furnished.run("health")[1]
