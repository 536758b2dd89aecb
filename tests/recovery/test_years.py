"""A book stays small however long its bot has worked, and what leaves it is still counted and searched."""

import itertools
import json

import pytest

import obk
from rigs.onlooker import at_rest
from rigs.records import claude_call, claude_prompt, claude_record, new_id, write_book
from rigs.scenes import DEV

BOOK = "bots/dev/sessions.yaml"
ARCHIVE = "bots/dev/sessions-archive.jsonl"
LIMIT = 20


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def talk(world, topic):
    """A past conversation of one model call."""
    return claude_record(world, "dev", [claude_prompt(f"About {topic}."), claude_call(new_id(), (100, 10))])


def retired_entry(name, conversation):
    """As obk 0.1.0 wrote it."""
    return {
        "name": name,
        "temporary": {"maker": "daily", "made": "2026-03-02T12:00:00.000Z"},
        "session": conversation,
        "seal": "d7bf3aca",
        "launched": "2026-03-02T12:00:01.000Z",
        "launched_with": [],
        "rules": "2901b58eae16a3c9",
        "address": f"dev.{name}.dfd0fc27",
        "tab": "dev.0b26165de149",
        "work_dir": f"work/{name}",
        "retired": "2026-03-02T13:00:00.000Z",
    }


def past_sessions(world, count):
    return [retired_entry(f"old-{number}", talk(world, f"heron{number}x")) for number in range(count)]


def booked(world):
    return obk.yaml_load(world.read(BOOK)).get("retired", [])


def archived(world):
    return [json.loads(line) for line in world.read(ARCHIVE).splitlines()]


def calls(world, *flags):
    return world.obk("usage", *flags)["total"]["calls"]


def sessions_that_said(world, word):
    return [hit["session"] for hit in world.obk("search", word)["hits"]]


def retire_later_ones(world):
    """Push what the book has now out of it."""
    book = obk.yaml_load(world.read(BOOK))
    write_book(world, "dev", book.get("sessions", {}), retired=[*book["retired"], *past_sessions(world, LIMIT)])
    world.up()


def test_older_retired_sessions_move_whole_to_the_archive_and_are_still_counted_and_searched(world):
    entries = past_sessions(world, LIMIT + 5)
    entries[0]["note"] = "The owner's own words: é"
    write_book(world, "dev", {}, retired=entries, colour="green")
    before = world.obk("usage")
    world.up()
    assert (archived(world), booked(world)) == (entries[:5], entries[5:])
    assert obk.yaml_load(world.read(BOOK))["colour"] == "green"
    assert world.obk("usage")["total"] == before["total"]
    assert (calls(world, "--bot", "dev", "--session", "old-0"), sessions_that_said(world, "heron0x")) == (1, ["old-0"])
    world.commit()
    assert world.git("ls-files", ARCHIVE).strip() == ARCHIVE


@pytest.mark.slow
def test_git_clean_of_an_archive_that_was_never_added_loses_no_history(world):
    world.commit()
    write_book(world, "dev", {}, retired=past_sessions(world, LIMIT + 1))
    world.git("add", BOOK)
    world.up()
    world.git("clean", "-fd")
    assert ((world.bots / ARCHIVE).exists(), sessions_that_said(world, "heron0x")) == (False, ["old-0"])


@pytest.mark.slow
def test_a_retirement_keeps_the_book_at_its_size_and_a_retired_bot_keeps_its_history(world):
    write_book(world, "dev", {}, retired=past_sessions(world, LIMIT))
    world.add("dev/second")
    world.obk("retire", "--bot", "dev", "--session", "second")
    assert ([entry["name"] for entry in archived(world)], len(booked(world))) == (["old-0"], LIMIT)
    world.obk("retire", "--bot", "dev")
    assert (calls(world), sessions_that_said(world, "heron0x")) == (LIMIT, ["old-0"])


def test_a_session_s_older_conversations_leave_the_book_and_stay_its_own(world):
    history = [{"session": talk(world, f"heron{number}x"), "ended": "clear"} for number in range(LIMIT + 5)]
    write_book(world, "dev", {"daily": {"history": history}})
    world.up()
    assert [conversation for conversation, _ in world.history(DEV)] == [past["session"] for past in history[5:]]
    assert "unclaimed" not in world.entry(DEV)
    assert calls(world, "--bot", "dev", "--session", "daily") == LIMIT + 5
    assert sessions_that_said(world, "heron0x") == ["daily"]
    [bot] = [each for each in world.obk("usage")["usage"] if each["bot"] == "dev"]
    assert [(each["name"], bool(each["retired"])) for each in bot["sessions"]] == [("daily", False)]


@pytest.mark.parametrize(
    ("case", "is_kept"),
    [("temporary", False), ("deleted-by-the-harness", True), ("lasting", True), ("asked-for", True)],
)
@pytest.mark.slow("deleted-by-the-harness", "lasting", "asked-for")
def test_only_a_temporary_session_s_record_that_the_harness_has_too_is_no_longer_kept(world, case, is_kept):
    if case == "lasting":
        world.add("dev/helper", "claude", "--prompt", "Help.")
        world.up()
    else:
        world.obk("temp", "make", "--name", "helper", "--prompt", "Help.", env=world.acting_as(DEV))
    world.heard("dev/helper", "Help.")
    kept = world.kept("dev/helper")
    [record] = world.records(kept.parent.name)
    world.obk("retire", "--bot", "dev", "--session", "helper")
    with record.open("a") as file:
        print(json.dumps(claude_prompt("About the otter.")), file=file)
    if case == "deleted-by-the-harness":
        record.unlink()
    if case == "asked-for":
        world.append("defaults.yaml", "keep_conversations: true\n")
    retire_later_ones(world)
    assert (kept.exists(), kept.parent.exists()) == (is_kept, is_kept)
    assert list(world.bots.glob("bots/dev/work/*")) == []
    assert sessions_that_said(world, "otter") == ["helper"]


@pytest.mark.slow
def test_a_book_that_grew_too_large_for_the_release_before_opens(world):
    entries = [retired_entry(f"old-{number}", new_id()) for number in range(24_000)]
    entries[0]["session"] = talk(world, "herons")
    write_book(world, "dev", {}, retired=entries)
    assert (world.bots / BOOK).stat().st_size > 8 * 2**20
    assert world.up()[DEV]["outcome"] == "started"
    assert [*archived(world), *booked(world)] == entries
    assert sessions_that_said(world, "herons") == ["old-0"]


@pytest.mark.slow
def test_a_move_that_is_killed_anywhere_loses_no_entry_and_counts_none_twice(world):
    entries = past_sessions(world, LIMIT + 5)
    world.add("dev/second")
    settings = world.read("bots/dev/bot.yaml")
    for step in itertools.count(1):
        write_book(world, "dev", {}, retired=entries)
        world.write("bots/dev/bot.yaml", settings)
        (world.bots / ARCHIVE).unlink(missing_ok=True)
        killed = world.killed(step, "retire", "--bot", "dev", "--session", "second")
        assert (calls(world), sessions_that_said(world, "heron0x")) == (len(entries), ["old-0"])
        world.obk("retire", "--bot", "dev", "--session", "second")
        assert [*archived(world), *booked(world)][:-1] == entries
        if not killed:
            break
    assert step > 3


@pytest.mark.slow
def test_half_a_line_at_the_archive_s_end_costs_no_other_entry(world):
    entries = past_sessions(world, LIMIT + 2)
    world.write(ARCHIVE, f"{json.dumps(entries[0])}\n{json.dumps(entries[1])[:50]}")
    write_book(world, "dev", {}, retired=entries[1:])
    world.up()
    assert [sessions_that_said(world, f"heron{number}x") for number in (0, 1)] == [["old-0"], ["old-1"]]


@pytest.mark.slow
def test_damage_in_a_large_state_is_repaired_by_the_up_after_a_command_has_met_it(world):
    world.up()
    world.obk("message", "send", "--to", "@owner", "--text-file", world.write("long.txt", "Long. " * 1_000_000))
    at_rest(world)
    with (world.bots / ".obk/state.db").open("r+b") as state:
        state.seek(3 * 2**20)
        state.write(b"\xff" * 8192)
    assert world.obk("up")["found"] == []
    assert "is damaged" in world.refusal("health")
    assert "state.db was damaged" in world.run("up").stdout
    assert world.run("up").stdout.count("damaged") == 0
