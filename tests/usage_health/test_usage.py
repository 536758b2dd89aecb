"""`usage`: each call once, whatever rows and files repeat it."""

import json
import os
import pty
import subprocess
import time

import pytest

import obk
from rigs.model import is_codex_title
from rigs.records import (
    NOON,
    claude_call,
    claude_path,
    claude_record,
    codex_call,
    codex_record,
    codex_row,
    codex_totals,
    pi_call,
    pi_record,
    write_book,
    write_rows,
)
from rigs.scenes import DEV, DUTY
from rigs.world import HARNESSES, PROGRAM

SUBAGENT_CUES = {
    "claude": '@@run Agent{"description":"d","prompt":"look around","subagent_type":"general-purpose"}@@',
    "codex": '@@run multi_agent_v1.spawn_agent{"message":"look around"}@@',
}
SETTINGS = {
    "claude": {"model": "claude-sonnet-4-6", "effort": "low", "context": "1m"},
    "codex": {"model": "mock-model", "effort": "low", "context": "200000"},
    "pi": {"model": "mock-model", "effort": "low"},
}


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def figures(total):
    return total["calls"], *(total["tokens"][kind] for kind in obk.PRICED_KINDS)


def total(world, *flags):
    return figures(world.obk("usage", *flags)["total"])


def book_one(world, conversation):
    write_book(world, "dev", {"daily": {"session": conversation}})


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
def test_real_records_give_what_the_model_billed_the_settings_and_the_words(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY, *(f"--{key}={value}" for key, value in SETTINGS[harness].items()))
    if harness == "claude":
        world.approval(DEV, "ask")  # in auto mode a subagent brings a dialog
    world.up()
    world.heard(DEV, DUTY)
    world.say(DEV, "a tool @@run echo quince@@")
    world.obk("session", "compact", "--bot", "dev")
    world.obk("session", "clear", "--bot", "dev")
    world.say(DEV, "after the clear")
    world.obk("restart", "--bot", "dev")
    world.say(DEV, f"after the resume{SUBAGENT_CUES.get(harness, '')}")

    def billed():
        # Codex 0.177 has a model title each thread, and records that call nowhere.
        bills = [each.bill for each in world.model.billed if not is_codex_title(each)]
        return len(bills), *(sum(bill[kind] for bill in bills) for kind in obk.PRICED_KINDS)

    def conversations():
        return world.obk("usage", "--bot", "dev")["usage"][0]["sessions"][0]["conversations"]

    world.until(lambda: harness == "pi" or conversations()[1]["subagent_calls"])
    [running] = world.obk("health")["sessions"]
    matched = [key for key, setting in running["settings"].items() if setting["state"] == "match"]
    assert matched == [*SETTINGS[harness], "approval"]
    # Pi compacts by two calls at most, and records them as one.
    world.until(lambda: world.session(DEV)["state"] == "idle" and total(world)[1:] == billed()[1:], timeout=20)
    assert harness == "pi" or total(world)[0] == billed()[0]
    assert [each["compactions"] for each in conversations()] == [1, 0]
    assert not any(world.obk("usage")["not_counted"].values())
    assert [hit["role"] for hit in world.obk("search", "ORCHARD")["hits"]] == ["user"]
    assert {hit["role"] for hit in world.obk("search", "quince", "--tools")["hits"]} == {"user", "tool"}
    assert world.obk("search", world.model.requests[0].reply, "--phrase")["hits"][-1]["role"] == "assistant"
    if harness == "claude":
        world.obk("down")
        rows = [json.loads(row) for record in world.home.glob(".claude/projects/*/*.jsonl") for row in record.open()]
        costs = {row["sessionId"]: row["totalCostUSD"] for row in rows if row["type"] == "cost-state"}
        assert world.obk("usage")["total"]["cost"] == pytest.approx(sum(costs.values())) != 0


def test_claudes_call_counts_once_across_rows_and_files_with_its_final_output(world):
    streamed = [claude_call("one", (10, 1, 100, 5)), claude_call("one", (10, 7, 100, 5))]
    first = claude_record(world, "dev", [*streamed, claude_call("error", (9, 9), model="<synthetic>")])
    branch = claude_record(world, "dev", [*streamed, claude_call("two", (20, 2, 0, 0))])
    helper = claude_path(world, "dev", branch).with_suffix("") / "subagents/agent-1.jsonl"
    write_rows(helper, [claude_call("three", (40, 4, 0, 0), model="claude-haiku-5-5")])
    write_book(world, "dev", {"daily": {"session": branch, "history": [{"session": first}]}})
    answer = world.obk("usage", "--bot", "dev")
    assert figures(answer["total"]) == (3, 70, 13, 100, 5)
    assert [
        (each["id"], each["calls"], each["subagent_calls"], each["models"])
        for each in answer["usage"][0]["sessions"][0]["conversations"]
    ] == [(first, 1, 0, ["claude-sonnet-4-6"]), (branch, 2, 1, ["claude-haiku-5-5", "claude-sonnet-4-6"])]


def test_a_forks_copies_and_their_cost_stay_with_the_session_that_made_the_calls(world):
    def bill(cost):
        return {"type": "cost-state", "modelUsage": {"claude-sonnet-4-6": {"costUSD": cost}}}

    def calls_and_cost(*flags):
        return [world.obk("usage", *flags)["total"][key] for key in ("calls", "cost", "unpriced_calls")]

    parent = claude_record(world, "dev", [made := claude_call("a", (100, 0)), bill(1)])
    rows = [made | {"forkedFrom": {"sessionId": parent}}, claude_call("b", (100, 0), "2026-03-09T12:00:00Z"), bill(4)]
    branch = claude_record(world, "dev", rows, forked_from=parent)
    write_book(world, "dev", {"daily": {"session": branch}, "later": {"session": parent}})
    os.utime(claude_path(world, "dev", parent), (0, obk.epoch_seconds(NOON)))
    assert (calls_and_cost(), calls_and_cost("--since", "2026-03-05")) == ([2, 5, 0], [1, 4, 0])
    assert [calls_and_cost("--bot", "dev", "--session", name) for name in ("daily", "later")] == [[1, 4, 0], [1, 1, 0]]
    claude_path(world, "dev", parent).unlink()
    assert calls_and_cost() == [2, 4, 1]


def test_codexs_running_totals_are_never_summed_nor_counted_again_in_a_fork(world):
    totals = [((10, 1, 5), (10, 1, 5)), ((10, 1, 5), (10, 1, 5)), ((20, 2, 0), (30, 3, 5))]
    old = codex_record(world, "dev", [codex_totals(*each) for each in totals])
    # A fork that copies rows gives them its own time.
    later = "2026-03-09T12:00:00Z"
    copied = [codex_totals(*each, at=later) for each in [*totals, ((40, 4, 0), (70, 7, 5))]]
    fork = codex_record(world, "dev", copied, forked_from_id=old)
    rows = [codex_totals((40, 4, 0), (70, 7, 5)), *codex_call("r1", (80, 8, 0), (150, 15, 5), later)]
    new = codex_record(world, "dev", rows, forked_from_id=fork, history_base={"thread_id": fork})
    write_book(world, "dev", {"daily": {"session": new, "history": [old, fork]}})
    assert total(world) == (4, 150, 15, 5, 0)
    os.utime(world.records(old)[0], (0, obk.epoch_seconds(NOON)))
    assert total(world, "--since", "2026-03-05") == (2, 120, 12, 0, 0)


def test_codexs_subagents_and_reviewers_count_for_their_session_even_when_alike(world):
    main = codex_record(
        world, "dev", [*codex_call("r1", (1, 1, 0), (1, 1, 0)), codex_row("compacted", message="In short")]
    )
    for name, kind in (("r2", "subagent"), ("r3", "subagent"), ("r4", "guardian_review")):
        rows = [codex_row("compacted", message="In short"), *codex_call(name, (10, 1, 0), (10, 1, 0))]
        codex_record(world, "dev", rows, session_id=main, thread_source=kind, source={"subagent": {"other": kind}})
    book_one(world, main)
    [bot] = world.obk("usage", "--bot", "dev")["usage"]
    [only] = bot["sessions"][0]["conversations"]
    assert [only[key] for key in ("calls", "subagent_calls", "review_calls", "compactions")] == [4, 2, 1, 1]
    assert (only["efforts"], bot["unclaimed"]) == (["low"], [])


def test_retired_sessions_and_bots_count_and_other_folders_do_not(world):
    def one(bot, tokens):
        return pi_record(world, bot, [pi_call(str(tokens), (tokens, 0))])

    world.add("gone/daily")
    write_book(world, "gone", {"daily": {"session": one("gone", 1)}})
    world.obk("retire", "--bot", "gone")
    retired = [{"name": "old", "session": one("dev", 10), "history": [one("dev", 100)]}]
    write_book(world, "dev", {"daily": {"session": one("dev", 1000)}}, retired=retired)
    one("dev/work/clone", 10_000)
    one("../../elsewhere", 100_000)
    assert total(world)[:2] == (5, 11_111)
    assert [total(world, "--bot", *more)[1] for more in (["gone"], ["dev"], ["dev", "--session", "old"])] == [
        1,
        11_110,
        110,
    ]
    text = world.run("usage").stdout
    assert all(words in text for words in ("gone (retired)", "old (retired)", "(unclaimed)"))
    assert "no bot 'nobody'" in world.refusal("usage", "--bot", "nobody")
    assert "no session 'night'" in world.refusal("usage", "--bot", "dev", "--session", "night")


def test_a_record_that_only_obk_has_kept_counts_and_counts_once(world):
    book_one(world, conversation := claude_record(world, "dev", [claude_call("one", (10, 1))]))
    record = claude_path(world, "dev", conversation)
    obk.keep_record(obk.Fleet(world.bots), "dev", obk.HARNESSES["claude"], conversation, record)
    assert total(world)[:2] == (1, 10)
    record.unlink()
    assert total(world)[:2] == (1, 10)
    write_rows(record, [claude_call("two", (5, 1))])
    assert total(world)[:2] == (2, 15)


def test_a_kept_record_that_a_clear_releases_during_the_count_does_not_fail_it(world, monkeypatch):
    book_one(world, conversation := claude_record(world, "dev", [claude_call("one", (10, 1))]))
    fleet = obk.Fleet(world.bots)
    record = claude_path(world, "dev", conversation)
    obk.keep_record(fleet, "dev", obk.HARNESSES["claude"], conversation, record)
    kept = obk.kept_folder(fleet, "dev", conversation)
    scandir = os.scandir

    def scan_too_late(folder):
        if str(folder) == str(kept):
            obk.release_record(fleet, "dev", conversation, record)
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", scan_too_late)
    assert total(world)[:2] == (1, 10)
    assert not kept.exists()


def test_the_window_takes_spans_and_local_dates_and_days_are_local(world):
    recent = obk.timestamp(time.time() - 3 * 86_400)
    times = ["2026-03-01T14:59:59.999Z", "2026-03-01T15:00:00.000Z", "2026-03-03T15:00:00.000Z", recent]
    book_one(world, pi_record(world, "dev", [pi_call(at, (10**place, 0), at) for place, at in enumerate(times)]))
    tokyo = {"env": {"TZ": "JST-9"}}
    answer = world.obk("usage", "--since", "2026-03-02", "--until", "2026-03-04", **tokyo)
    assert [(day["day"], day["tokens"]["input"]) for day in answer["by_day"]] == [("2026-03-02", 10)]
    assert (total(world, "--since", "7d")[1], total(world, "--since", "48h")[1]) == (1000, 0)
    assert total(world, "--until", times[2])[1] == 11
    days = world.run("usage", "--until", "2026-03-05", **tokyo).stdout.partition("DAY")[2].splitlines()[1:5]
    assert [line.count("#") for line in days] == [1, 3, 0, 30]
    for flags in (["--since", "tomorrow"], ["--since", "7"], ["--since", "2026-03-02", "--until", "2026-03-02"]):
        assert "--since" in world.refusal("usage", *flags, status=2)


def test_cost_is_the_harnesss_own_until_the_user_gives_prices(world):
    bill = {"type": "cost-state", "modelUsage": {"claude-sonnet-4-6[1m]": {"costUSD": 8}}}
    days = [f"2026-03-0{day}T12:00:00Z" for day in (1, 2, 3)]
    calls = [claude_call("a", (100, 0), days[0]), claude_call("b", (300, 0), days[1]), bill]
    claude = claude_record(world, "dev", [*calls, claude_call("still open", (600, 0), days[2])])
    pi = pi_record(world, "dev", [pi_call("c", (10, 1, 7), days[0], cost=0.5), pi_call("d", (10, 1), days[0])])
    write_book(world, "dev", {"daily": {"session": claude, "history": [pi]}})
    answer = world.obk("usage")
    assert [(day["cost"], day["unpriced_calls"]) for day in answer["by_day"]] == [(2.5, 1), (6, 0), (None, 1)]
    assert world.obk("usage", "--since", days[1])["total"]["cost"] == 6
    assert "$8.50+" in world.run("usage").stdout
    world.write("prices.yaml", "claude-*: {input: 1000, output: 5}\nsmall: {input: 100000, output: 0}\n")
    answer = world.obk("usage")
    assert [(each["cost"], each["unpriced_calls"]) for each in answer["by_model"]] == [(1, 0), (1.5, 0)]
    assert "no cache_read price for small" in answer["found"][0]["says"]


@pytest.mark.parametrize("text", ["small: 3", "small: {input: $3}", "small: {inptu: 3}", "small: {input: -1}", "- 3"])
def test_bad_prices_are_named_and_the_tokens_are_still_counted(world, text):
    book_one(world, pi_record(world, "dev", [pi_call("a", (10, 1))]))
    world.write("prices.yaml", text)
    answer = world.obk("usage", status=1)
    assert ("prices.yaml" in answer["found"][0]["trouble"], answer["total"]["calls"]) == (True, 1)


def test_what_cannot_be_counted_is_reported(world):
    good = claude_call("good", (10, 1))
    odd = [
        claude_call("a", ()),
        claude_call("b", ("7", 1)),
        claude_call("c", (2**70, 1)),
        claude_call("d", (1, 1), None),
    ]
    huge = claude_call("e", (1, 1), content="x" * (2 * obk.MAX_ROW_BYTES))
    rough = claude_record(world, "dev", [json.dumps(good)[:90], *odd, {"type": "assistant", "message": 7}, huge, good])
    claude_path(world, "dev", "a-folder").mkdir()
    write_book(world, "dev", {"daily": {"session": rough, "history": ["a-folder", "deleted"]}})
    answer = world.obk("usage")
    assert figures(answer["total"]) == (1, 10, 1, 0, 0)
    assert list(answer["not_counted"].values()) == [1, 1, 3, 3, 1]
    assert "Not counted: unreadable transcript: 1" in world.run("usage").stdout


def test_progress_is_drawn_on_a_terminal_only_and_nothing_is_written(world):
    book_one(world, pi_record(world, "dev", [pi_call("a", (10, 1))]))
    before, (ours, theirs) = world.snapshot(), pty.openpty()
    subprocess.run([*PROGRAM, "usage", "--bots", world.bots], env=world.env, stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert terminal.read(1000).startswith(b"\rReading transcripts: 100%")
    assert (world.run("usage").stderr, world.snapshot()) == ("", before)
