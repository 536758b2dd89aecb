"""`search`: what was said, by whom, and who may look."""

import json
import shutil
from pathlib import Path

import pytest

from rigs.records import (
    claude_call,
    claude_path,
    claude_prompt,
    claude_record,
    codex_record,
    codex_row,
    pi_call,
    pi_record,
    write_book,
)
from rigs.scenes import DEV, running


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    fleet.add("notes/daily")
    return fleet


def snippets(world, *args, **how):
    return [hit["snippet"] for hit in world.obk("search", *args, **how)["hits"]]


def codex_prompt(text, at):
    return codex_row("response_item", at, type="message", role="user", content=[{"type": "input_text", "text": text}])


def test_hits_say_who_and_when_newest_first_and_a_copy_is_shown_once(world):
    asked = claude_prompt("Where is the heron?", "2026-03-01T12:00:00Z")
    first = claude_record(world, "dev", [asked])
    branch = claude_record(world, "dev", [asked], forked_from=first)
    write_book(world, "dev", {"daily": {"session": branch, "history": [first]}})
    said = ["# AGENTS.md instructions: heron", "<environment_context>heron", "A Heron again"]
    codex = codex_record(world, "notes", [codex_prompt(text, "2026-03-03T12:00:00Z") for text in said])
    write_book(world, "notes", {}, retired=[{"name": "old", "session": codex}])
    loose = pi_record(world, "notes", [pi_call("a", (1, 1), "2026-03-02T12:00:00Z", text="No herons here")])
    answer = world.obk("search", "heron")
    assert [
        (hit["bot"], hit["session"], hit["conversation"], hit["role"], hit["at"][:10]) for hit in answer["hits"]
    ] == [
        ("notes", "old", codex, "user", "2026-03-03"),
        ("notes", None, loose, "assistant", "2026-03-02"),
        ("dev", "daily", first, "user", "2026-03-01"),
    ]
    assert snippets(world, "heron", "--bot", "dev") == ["Where is the heron?"]
    assert snippets(world, "heron", "--since", "2026-03-03") == ["A Heron again"]
    text = world.run("search", "heron", "--limit", "1").stdout
    assert ("notes/old  user" in text, "latest 1 of 3" in text, "herons" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("asked", "said", "found"),
    [
        (["otter heron"], "A heron\nand an otter", True),
        (["otter heron"], "A heron alone", False),
        (["and an", "--phrase"], "and\n an otter", True),
        (["an and", "--phrase"], "and an otter", False),
        (["CAFÉ"], "cafe\u0301 au lait", True),
        (["ЦАПЛЯ"], "цапля", True),
        (["苍鹭"], "一只苍鹭", True),
        (['"a\\b" (x*'], 'say "a\\b" (x* now', True),
        (["a.c"], "abc", False),
        (["assistant"], "only the row's own keys have it", False),
    ],
)
def test_words_are_text_in_any_case_or_script(fleet, asked, said, found):
    claude_record(fleet, "bot-father", [claude_call("a", (1, 1), content=said)])
    assert bool(snippets(fleet, *asked)) == found


def test_a_snippet_is_short_has_the_word_and_cannot_command_the_terminal(world):
    claude_record(world, "dev", [claude_prompt(f"{'before ' * 500}\x1b[2J\x07heron{' after' * 500}")])
    [snippet] = snippets(world, "heron")
    assert ("before heron after" in snippet, snippet.isprintable(), len(snippet) < 210) == (True, True, True)


def test_tools_are_searched_only_when_asked(world):
    call = claude_call("a", (1, 1), content=[{"type": "tool_use", "input": {"command": "grep heron"}}])
    result = claude_prompt([{"type": "tool_result", "content": [{"type": "text", "text": "heron.txt"}]}])
    claude_record(world, "dev", [call, result, claude_prompt("a heron, says the harness", isMeta=True)])
    assert "only with --tools" in world.run("search", "heron").stdout
    assert sorted(snippets(world, "heron", "--tools")) == ["grep heron", "heron.txt"]


def test_an_ordinary_bot_searches_only_its_own_whatever_its_book_claims(world):
    own = claude_record(world, "dev", [claude_prompt("heron of dev")])
    others = [claude_record(world, bot, [claude_prompt(f"heron of {bot}")]) for bot in ("notes", "../../private")]
    write_book(world, "dev", {"daily": {"session": own, "history": others}})
    dev = {"env": world.acting_as(DEV)}
    assert snippets(world, "heron", **dev) == ["heron of dev"]
    assert "only the conversations of dev" in world.refusal("search", "heron", "--bot", "notes", **dev)
    assert "heron of notes" in snippets(world, "heron", env=world.acting_as("bot-father/daily"))
    assert "search for what" in world.refusal("search", " ", status=2)


def test_a_conversation_that_was_adopted_is_the_adopters_also_once_it_has_ended(world):
    passed_on = claude_record(world, "dev", [claude_prompt("heron, said to notes")])
    write_book(world, "dev", {"daily": {"history": [passed_on]}})
    world.obk("session", "adopt", "--bot", "notes", "--conversation", passed_on)
    write_book(world, "notes", {"daily": {"history": [passed_on]}})
    assert [len(snippets(world, "heron", env=world.acting_as(each))) for each in (DEV, "notes/daily")] == [0, 1]


def test_a_book_takes_no_conversation_from_another_bot_or_a_retired_namesake(world):
    theirs, loose = (claude_record(world, "notes", [claude_prompt(f"heron {n}")]) for n in (1, 2))
    for bot in ("dev", "notes"):
        write_book(world, bot, {"daily": {"history": [theirs]}})
    assert snippets(world, "heron 1", env=world.acting_as("notes/daily")) == ["heron 1"]
    world.obk("retire", "--bot", "notes")
    world.add("notes/daily")
    write_book(world, "notes", {"daily": {"history": [theirs, loose]}})
    assert (snippets(world, "heron", env=world.acting_as("notes/daily")), len(snippets(world, "heron"))) == ([], 2)


def test_a_fleet_and_its_copy_each_search_their_own_record(make_world):
    world = running(make_world())
    world.obk("down")
    original = world.bots
    world.bots = Path(shutil.copytree(original, world.folder / "copy", symlinks=True, ignore=lambda *_: ["tmux.sock"]))
    world.up()
    with claude_path(world, "dev", world.entry(DEV)["session"]).open("a") as record:
        print(json.dumps(claude_prompt("a walrus", cwd=str(world.bots / "bots/dev"))), file=record)
    world.obk("down")
    assert snippets(world, "walrus", env=world.acting_as(DEV)) == ["a walrus"]
    world.bots = original
    assert snippets(world, "walrus") == []


def test_a_row_that_is_too_long_to_search_is_reported(world):
    claude_record(world, "dev", [claude_prompt("a heron " + "x" * 5_000_000)])
    assert "broken or over 4 MB" in world.run("search", "heron").stdout
