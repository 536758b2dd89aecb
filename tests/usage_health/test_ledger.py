"""The cache behind `usage`: whatever happens to it or to a record, the answer is that of a run without it."""

import json
import os
import random
import shutil

import pytest

import obk
from rigs.disk import read_only, small_disk
from rigs.records import (
    append_rows,
    call_rows,
    claude_call,
    claude_path,
    claude_prompt,
    claude_record,
    codex_call,
    codex_record,
    codex_row,
    codex_totals,
    make_record,
    new_id,
    pi_call,
    row_text,
    write_book,
    write_rows,
)
from rigs.scenes import DEV
from rigs.world import HARNESSES, PROGRAM

LATER = "2026-03-09T12:00:00.000Z"


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def cache(world):
    return world.home / ".cache/obk" / obk.LEDGER_NAME


def remembered(world):
    with obk.Ledger(cache(world)).opened() as ledger:
        return [path for (path,) in ledger.db.execute("SELECT path FROM files")]


def uncached(world, *flags, env=None):
    return world.obk("usage", *flags, env=(env or {}) | {"XDG_CACHE_HOME": str(world.folder / new_id())})


def usage(world, *flags, env=None):
    """The answer with the cache as it is, which must be that of a run with none."""
    answer = world.obk("usage", *flags, env=env)
    assert answer == uncached(world, *flags, env=env)
    return answer


def figures(answer):
    return answer["total"]["calls"], answer["total"]["tokens"]["input"]


def total(world, *flags):
    return figures(usage(world, *flags))


def record_of(world, harness, rows):
    [path] = world.records(make_record(world, harness, "dev", rows))
    return path


def calls(harness, *sizes):
    return [row for size in sizes for row in call_rows(harness, f"call-{size}", (size, 1, 0))]


def padding(size):
    return [claude_prompt("x" * 10_000)] * (size // 10_000)


def bill(cost):
    return {"type": "cost-state", "modelUsage": {"claude-sonnet-4-6": {"costUSD": cost}}}


def furnish(world):
    """Nine calls with 99,200 input tokens, on every harness, with a fork and a bill. Returns the fork's record."""
    made = [*calls("claude", 100, 1000), bill(2)]
    parent = claude_record(world, "dev", made)
    fork = claude_record(world, "dev", [*made, claude_call("forked", (10_000, 1), LATER)], forked_from=parent)
    others = [make_record(world, each, "dev", calls(each, 50, 4000, 40_000)) for each in ("codex", "pi")]
    write_book(world, "dev", {"daily": {"session": fork, "history": [*others, parent]}})
    return claude_path(world, "dev", fork)


def test_of_a_record_that_has_grown_only_the_new_rows_are_read(world, monkeypatch):
    def spied(file, blocks_of=obk.blocks_of):
        for block in blocks_of(file):
            read.append(block)
            yield block

    def counted_and_read():
        read.clear()
        return figures(world.obk("usage")), [name for name in ("old", "new") if f'"{name}"'.encode() in b"".join(read)]

    read = []
    monkeypatch.setattr(obk, "blocks_of", spied)
    rows = [*padding(1_000_000), claude_call("old", (1, 1)), *padding(1_000_000)]
    record = record_of(world, "claude", rows)
    assert counted_and_read() == ((1, 1), ["old"])
    assert counted_and_read() == ((1, 1), [])
    append_rows(record, [claude_call("new", (10, 1))])
    assert counted_and_read() == ((2, 11), ["new"])


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_half_written_row_counts_once_it_is_whole(world, harness):
    record = record_of(world, harness, calls(harness, 1))
    assert total(world) == (1, 1)
    row = row_text(calls(harness, 10)[0])
    seen = []
    for piece in (row[:5], row[5:-9], row[-9:], "\n"):
        with record.open("a") as file:
            file.write(piece)
        seen.append(total(world))
    assert seen == [(1, 1), (1, 1), (2, 11), (2, 11)]
    append_rows(record, calls(harness, 100))
    answer = usage(world)
    assert (figures(answer), any(answer["not_counted"].values())) == ((3, 111), False)


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_record_that_is_rewritten_replaced_moved_or_deleted_counts_as_it_now_is(world, harness):
    def rewrite(*sizes, path=None):
        write_rows(path or record, [*head, *calls(harness, *sizes)])

    record = record_of(world, harness, [])
    head = record.read_text().splitlines()
    rewrite(10, 20, 30)
    assert total(world) == (3, 60)
    rewrite(10, 20)
    assert total(world) == (2, 30)
    before = record.stat()
    rewrite(10, 40)
    os.utime(record, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (record.stat().st_size, total(world)) == (before.st_size, (2, 50))
    rewrite(50, 40, 10)
    assert total(world) == (3, 100)
    rewrite(50, 40, 20, 1, path=world.folder / "new")
    (world.folder / "new").replace(record)
    assert total(world) == (4, 111)
    moved = record.parent.with_name("07") / record.name
    moved.parent.mkdir()
    record.rename(moved)
    append_rows(moved, calls(harness, 1000))
    assert total(world) == (5, 1111)
    moved.unlink()
    assert (total(world), remembered(world)) == ((0, 0), [])
    rewrite(7)
    assert total(world) == (1, 7)


def test_a_long_record_that_is_changed_at_either_end_or_in_place_is_read_again(world):
    def rewrite(first, middle, last, *more):
        rows = [*calls("claude", first), *padding(200_000), *calls("claude", middle), *padding(200_000)]
        claude_record(world, "dev", [*rows, *calls("claude", last, *more)], conversation)
        return total(world)[1]

    conversation = new_id()
    assert rewrite(1, 10, 100) == 111
    assert rewrite(1, 20, 100) == 121
    assert rewrite(2, 20, 100, 1000) == 1122
    assert rewrite(2, 20, 200, 1000, 10_000) == 11_222


def test_a_call_that_forks_and_copies_share_counts_once_while_they_come_and_go(world):
    def by_session():
        sessions = usage(world, "--bot", "dev")["usage"][0]["sessions"]
        return {each["name"]: each["total"]["tokens"]["input"] for each in sessions}

    parent, fork = new_id(), new_id()
    write_book(world, "dev", {"daily": {"session": fork}, "first": {"session": parent}})
    claude_record(world, "dev", calls("claude", 1), parent)
    assert by_session() == {"daily": 0, "first": 1}
    claude_record(world, "dev", calls("claude", 1, 10), fork, forked_from=parent)
    assert by_session() == {"daily": 10, "first": 1}
    assert total(world, "--bot", "dev", "--session", "daily") == (1, 10)
    record = claude_path(world, "dev", parent)
    append_rows(record, calls("claude", 100))
    copy = write_rows(record.parent.with_name("elsewhere") / record.name, record.read_text().splitlines())
    assert by_session() == {"daily": 10, "first": 101}
    append_rows(copy, calls("claude", 1000))
    record.unlink()
    assert by_session() == {"daily": 10, "first": 1101}
    copy.unlink()
    assert by_session() == {"daily": 11, "first": 0}


def test_codexs_fork_stops_counting_its_parents_totals_when_the_parent_turns_up(world):
    totals = [codex_totals((10, 1, 0), (10, 1, 0)), codex_totals((20, 1, 0), (30, 2, 0))]
    root = codex_record(world, "dev", totals[:1])
    parent = codex_record(world, "dev", totals[:1], forked_from_id=root)
    codex_record(world, "dev", totals, forked_from_id=parent)
    [record] = world.records(parent)
    aside = record.rename(world.folder / "aside")
    usage(world)
    aside.rename(record)
    assert total(world) == (2, 30)


STRADDLING = {
    # The last row of an answer has its whole output, and a bill covers the calls before it.
    "claude": (
        [claude_call("a", (10, 1)), claude_call("a", (10, 7)), claude_call("a", (10, 7)), bill(3)],
        [("claude-sonnet-4-6", 1, 10, 7, 3)],
    ),
    # The model is named once for a turn, and the running totals repeat each call.
    "codex": (
        [
            codex_row("turn_context", model="gpt-7"),
            codex_totals((5, 1, 0), (5, 1, 0)),
            codex_totals((5, 1, 0), (5, 1, 0)),
            *codex_call("a", (10, 7, 0), (15, 8, 0)),
        ],
        [("gpt-6", 1, 10, 7, None), ("gpt-7", 1, 5, 1, None)],
    ),
    # A summary's row does not name the model.
    "pi": (
        [
            pi_call("a", (10, 7), cost=2),
            {"type": "compaction", "id": "b", "timestamp": LATER, "usage": pi_call("b", (5, 1))["message"]["usage"]},
        ],
        [("small", 2, 15, 8, 2)],
    ),
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_call_whose_rows_come_in_several_reads_counts_as_in_one(world, harness):
    rows, expected = STRADDLING[harness]
    record = record_of(world, harness, [])
    for row in rows:
        append_rows(record, [row])
        by_model = usage(world)["by_model"]
    assert [
        (each["model"], each["calls"], each["tokens"]["input"], each["tokens"]["output"], each["cost"])
        for each in by_model
    ] == expected


def test_an_advisors_tokens_count_under_its_own_model(world):
    first, last = claude_call("a", (100, 1)), claude_call("a", (100, 30))
    last["message"]["usage"]["iterations"] = [
        {"type": "message", "input_tokens": 40, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 90_000, "output_tokens": 500},
        {"type": "message", "input_tokens": 60, "output_tokens": 20},
    ]
    record = record_of(world, "claude", [first, last])
    assert total(world) == (2, 90_100)
    append_rows(record, [last])
    assert [
        (each["model"], each["tokens"]["input"], each["tokens"]["output"]) for each in usage(world)["by_model"]
    ] == [
        ("claude-opus-5", 90_000, 500),
        ("claude-sonnet-4-6", 100, 30),
    ]


def test_another_time_zone_window_or_price_is_not_answered_from_the_run_before(world):
    def days(zone, *flags):
        answer = usage(world, *flags, env={"TZ": zone})
        return {each["day"][-2:]: each["tokens"]["input"] for each in answer["by_day"]}

    times = {1: "2026-03-01T14:59:59.999Z", 10: "2026-03-01T15:00:00.000Z", 100: "2026-03-02T03:00:00.000Z"}
    record_of(world, "pi", [pi_call(at, (size, 0), at) for size, at in times.items()])
    assert days("UTC0") == {"01": 11, "02": 100}
    assert days("JST-9") == {"01": 1, "02": 110}
    assert days("EST5") == {"01": 111}
    windows = [["--since", times[1]], ["--since", times[10]], ["--until", times[100]], ["--until", times[1]], []]
    assert [total(world, *flags)[1] for flags in windows] == [111, 110, 11, 0, 111]
    world.write("prices.yaml", "small: {input: 1000000}\n")
    assert usage(world)["total"]["cost"] == 111


def test_a_cache_that_is_cut_short_or_is_no_cache_is_made_again(world):
    furnish(world)
    expected = usage(world)
    whole = cache(world).read_bytes()
    assert figures(expected) == (9, 99_200)
    cuts = [whole[:size] for size in (0, 10, 100, 4096, 5000, len(whole) - 4096, len(whole) - 1)]
    for damaged in (*cuts, random.Random(1).randbytes(len(whole)), bytes(len(whole)), whole[:4096] + whole):
        cache(world).write_bytes(damaged)
        assert [world.obk("usage"), world.obk("usage")] == [expected] * 2, len(damaged)
        assert len(remembered(world)) == 4
    shutil.rmtree(cache(world).parent)
    cache(world).mkdir(parents=True)
    assert world.obk("usage") == expected


@pytest.mark.parametrize("then", ["again", "window", "append"])
def test_no_flipped_byte_in_the_cache_changes_a_figure(world, request, then):
    record = furnish(world)
    usage(world)
    whole = cache(world).read_bytes()
    flags = ["--since", "2026-03-01", "--until", "2026-03-05"] if then == "window" else []
    if then == "append":
        append_rows(record, calls("claude", 7))
    expected = uncached(world, *flags)
    chance = random.Random(then)
    used = [place for place in range(len(whole)) if any(whole[place : place + 2])]
    for place in chance.sample(used, 2000 if request.config.getoption("thorough") else 100):
        damaged = bytearray(whole)
        damaged[place] ^= (bit := 1 << chance.randrange(8))
        cache(world).write_bytes(damaged)
        assert world.obk("usage", *flags) == expected, f"bit {bit} of {whole[place - 20 : place + 20]}, at {place}"


def test_a_cache_that_cannot_be_written_is_done_without(world):
    record = furnish(world)
    usage(world)
    append_rows(record, calls("claude", 7))
    (world.folder / "disk").mkdir()
    as_a_user = [*small_disk(world.folder / "disk"), *PROGRAM]
    with read_only(cache(world).parent):
        answer = world.obk("usage", program=as_a_user)
    assert (figures(answer), answer) == ((10, 99_207), uncached(world))
    assert world.obk("usage", env={"XDG_CACHE_HOME": str(record)}) == answer


def test_runs_at_the_same_time_each_count_everything_once(world):
    def at_once():
        runs = [world.start("usage", "--json") for _ in range(4)]
        return [json.loads(each.communicate(timeout=120)[0]) for each in runs]

    record = furnish(world)
    for start in (0, 2000):
        append_rows(record, [claude_call(str(number), (1, 1)) for number in range(start, start + 2000)])
        assert at_once() == [uncached(world)] * 4
    cache(world).write_bytes(b"no database" * 1000)
    assert at_once() == [uncached(world)] * 4
    assert total(world) == (4009, 103_200)


@pytest.mark.slow
def test_a_first_run_shares_much_reading_among_processes_and_outlasts_their_failure(world, monkeypatch):
    def spied(argv, run_program=obk.run_program, **how):
        ran = run_program(argv, **how)
        if obk.READER in argv:
            readers.append(ran[0])
        return ran

    readers = []
    monkeypatch.setattr(obk, "run_program", spied)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    furnish(world)
    # Each is read in two pieces, and both have the call of 5 tokens.
    for size in (1, 10):
        rows = [*calls("claude", 5, size), *padding(obk.SHARE_BYTES + 1_000_000), *calls("claude", size * 2)]
        record_of(world, "claude", rows)
    assert (figures(world.obk("usage")), readers) == ((14, 99_238), [0])
    assert (figures(world.obk("usage")), readers) == ((14, 99_238), [0])
    cache(world).unlink()
    world.write(".obk/bin/obk", "#!/bin/sh\nexit 3\n")
    assert (figures(world.obk("usage")), readers) == ((14, 99_238), [0, 3])
