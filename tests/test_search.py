"""`search`: what was said, by whom, and who may look."""

import pytest

from rigs.records import (
    claude_call,
    claude_prompt,
    claude_record,
    codex_record,
    codex_row,
    pi_call,
    pi_record,
    write_book,
)
from rigs.scenes import DEV


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    fleet.add("notes/daily")
    return fleet


def snippets(world, *args, **how):
    return [hit["snippet"] for hit in world.call("search", *args, **how)["hits"]]


def codex_prompt(text, at):
    return codex_row("response_item", at, type="message", role="user", content=[{"type": "input_text", "text": text}])


def test_hits_say_who_and_when_newest_first_and_a_copy_is_shown_once(world):
    asked = claude_prompt("Where is the heron?", "2026-03-01T12:00:00Z")
    first, branch = claude_record(world, "dev", [asked]), claude_record(world, "dev", [asked])
    write_book(world, "dev", {"daily": {"session": branch, "history": [first]}})
    said = ["# AGENTS.md instructions: heron", "<environment_context>heron", "A Heron again"]
    codex = codex_record(world, "notes", [codex_prompt(text, "2026-03-03T12:00:00Z") for text in said])
    write_book(world, "notes", {}, retired=[{"name": "old", "session": codex}])
    loose = pi_record(world, "notes", [pi_call("a", (1, 1), "2026-03-02T12:00:00Z", text="No herons here")])
    answer = world.call("search", "heron")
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
