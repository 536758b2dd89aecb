"""Catching up: `digest`, the spans that it shares with `log`, and how full `status` says each context is."""

import time

import pytest

import obk
from rigs.onlooker import ROUNDS, add_duty, recovered, setback, works
from rigs.records import (
    append_rows,
    claude_call,
    claude_prompt,
    codex_row,
    codex_totals,
    live_record,
    pi_call,
    pi_message,
    pi_record,
    spend,
)
from rigs.scenes import DEV, DUTY, running
from rigs.shop import Shop
from rigs.world import FATHER, HARNESSES

WEB = "web/daily"


def digest(world, *flags, **how):
    [only] = world.obk("digest", "--bot", "dev", *flags, **how)["digest"]
    return only


def between_turns(world):
    """A moment after all that has been recorded, and before all that will be."""
    moment = obk.timestamp(time.time() + 0.002)
    world.until(lambda: obk.timestamp() > moment)
    return moment


@pytest.mark.parametrize("harness", HARNESSES)
def test_it_tells_what_each_bot_was_asked_and_said_and_its_cost_without_a_model_call(make_world, harness):
    world = running(make_world(), harness, others=[WEB])
    world.model.script = works
    world.obk("bot", "change", "--bot", "dev", "--budget", "2M")
    world.write("prices.yaml", "'*': {input: 100}\n")
    spend(world, DEV, 900_000, at=time.time() - 2 * 86_400)
    since = between_turns(world)
    spend(world, DEV, 25_000)
    prompted = world.say(DEV, "Prune the trees.")
    add_duty(world, "--off")
    world.obk("duty", "run", *ROUNDS)
    mailed = world.heard(DEV, "> Do the rounds.")
    world.until(lambda: digest(world)["turns"][-1]["answer"] == mailed.reply, DEV)
    world.type(DEV, "Water them. @@stall@@")
    world.model.wait_for("Water them.")
    world.send("@owner", "The pears are ripe.", by=DEV)
    calls = len(world.model.requests)

    told = digest(world, "--since", since)
    assert [(each["session"], each["asked"], each["outcome"], each["answer"]) for each in told["turns"]] == [
        ("daily", ["Prune the trees."], "finished", prompted.reply),
        ("daily", ["Letter 1 from @owner: Duty rounds: Do the rounds."], "finished", mailed.reply),
        ("daily", ["Water them. @@stall@@"], None, None),
    ]
    assert [(each["name"], each["outcome"]) for each in told["duties"]] == [("rounds", "sent")]
    assert (told["usage"]["cost"], told["budget"], told["problems"]) == (2.5, 2_000_000, [])
    assert digest(world, "--since", "3d")["usage"]["cost"] == 92.5
    text = world.run("digest", "--limit", "2").stdout
    for words in (
        "dev: 4 turns, 25k tokens, $2.50; it may use 2M tokens a day\n  The latest 2 turns; --limit shows more.\n",
        f"    said  > {mailed.reply}\n",
        "    asked > Water them. @@stall@@\n    still working\n",
        "  Duty rounds: 1 sent.",
        "Nothing happened in bot-father, web.\n1 thing needs the owner; see `obk inbox`.\n",
    ):
        assert words in text
    assert ("Prune" in text, DUTY in text, len(world.model.requests)) == (False, False, calls)


def test_it_tells_of_failures_deaths_and_retries(make_world):
    world = running(make_world())
    world.model.script = works
    world.model.fail_with("overload", times=1)
    world.type(DEV, "Prune the trees.")
    setback(world, DEV, cause="overload")
    world.hurry()
    world.kill(recovered(world, DEV))
    world.until(lambda: len(digest(world)["problems"]) == 3, DEV)
    failed, *others = (each["says"] for each in digest(world)["problems"])
    assert (failed.startswith("a turn failed: "), others) == (
        True,
        ["obk had it try again (overload)", "its harness died"],
    )
    assert world.run("digest").stdout.count("  Trouble in daily at ") == 3
    assert digest(world, "--since", between_turns(world))["problems"] == []


def test_a_bot_that_was_retired_since_is_marked(make_world):
    world = running(make_world())
    world.say(DEV, "Prune the trees.")
    assert digest(world)["retired"] is False
    world.obk("retire", "--bot", "dev")
    assert digest(world)["retired"] is True
    assert "\ndev (retired): " in world.run("digest").stdout


@pytest.mark.slow
def test_it_has_open_missions_and_those_that_ended_in_its_span(make_world):
    def told(*flags):
        return [(each["id"], each["state"]) for each in digest(shop.world, *flags)["missions"]]

    shop = Shop(make_world())
    first, second = shop.start(), shop.start(text="Tidy the shop.")
    shop.reaches(second, "working")
    shop.act("cancel", first)
    assert told() == [(first, "cancelled"), (second, "working")]
    assert told("--since", between_turns(shop.world)) == [(second, "working")]
    assert f"  Mission {second} is with its worker" in shop.world.run("digest").stdout


def test_only_those_who_oversee_the_fleet_get_it_and_a_wrong_bot_or_span_is_named(fleet):
    fleet.add(DEV)
    assert "may not run" in fleet.refusal("digest", "--bot", "dev", env=fleet.acting_as(DEV))
    assert digest(fleet, env=fleet.acting_as(FATHER))["turns"] == []
    assert "no bot 'nobody'" in fleet.refusal("digest", "--bot", "nobody")
    assert "today, yesterday" in fleet.refusal("digest", "--since", "last week", status=2)
    assert "turns are kept for" in fleet.obk("digest", "--since", "52w")["found"][0]["says"]


def test_today_and_yesterday_begin_at_local_midnight(fleet):
    def tokens(command, *flags):
        return fleet.obk(command, *flags, env=at_noon)["total"]["tokens"]["input"]

    now = time.time()
    behind = time.gmtime(now).tm_hour - 12
    at_noon = {"TZ": f"NOON{behind}"}
    midnight = now // 3600 * 3600 - 12 * 3600
    times = [midnight - 86_401, midnight - 86_400, midnight - 1, midnight]
    rows = [pi_call(str(at), (10**place, 0), obk.timestamp(at)) for place, at in enumerate(times)]
    pi_record(fleet, "bot-father", rows)
    assert [tokens("digest", "--since", day) for day in ("today", "yesterday", " Today ")] == [1000, 1110, 1000]
    assert tokens("usage", "--since", "yesterday", "--until", "today") == 110
    assert tokens("digest") == 1100


def test_the_log_begins_where_it_is_asked_to_and_still_verifies_all(fleet):
    def bots(*flags):
        return {each["bot"] for each in fleet.obk("log", *flags)["events"]}

    fleet.add(DEV)
    since = between_turns(fleet)
    fleet.add(WEB)
    assert bots("--since", "yesterday") >= {"dev", "web"}
    assert (bots("--since", since), bots("--since", since, "--bot", "dev")) == ({"web"}, set())
    answer = fleet.obk("log", "--since", between_turns(fleet), "--verify")
    assert (answer["events"], answer["verified"], answer["count"]) == ([], True, fleet.obk("log")["count"])
    assert "--since" in fleet.refusal("log", "--since", "7", status=2)


LONG = "x" * 100_000
WINDOW = {"model_context_window": 200_000}
# For each harness: a call of 50,000 tokens, rows that tell nothing of the context, and a compaction to 8,000.
CONTEXT_ROWS = {
    "claude": (
        [claude_call("a", (1000, 500, 40_000, 9000))],
        [
            claude_call("b", (7, 1), isSidechain=True),
            claude_call("c", (0, 0), model="<synthetic>"),
            claude_prompt(LONG),
        ],
        [{"type": "system", "subtype": "compact_boundary", "compactMetadata": {"postTokens": 8000}}],
    ),
    "codex": (
        [codex_totals((9000, 1000, 40_000), (900_000, 1000, 40_000), **WINDOW)],
        [codex_row("event_msg", type="token_count", info=None), codex_row("response_item", output=LONG)],
        [codex_totals((8000, 0, 0), (908_000, 1000, 40_000), **WINDOW)],
    ),
    "pi": (
        [pi_call("a", (9000, 1000, 40_000))],
        [pi_call("failed", (0, 0)), pi_message("toolResult", LONG)],
        [{"type": "compaction", "id": "b"}, pi_call("c", (7000, 1000))],
    ),
}


@pytest.mark.parametrize("harness", HARNESSES)
def test_status_says_how_full_a_context_is_by_its_latest_call(make_world, harness):
    def after(rows):
        append_rows(live_record(world, DEV), rows)
        head, row = world.run("status", "--bot", "dev").stdout.splitlines()[:2]
        return world.session(DEV)["context"]["tokens"], row[head.index("CONTEXT") :].split()[0]

    world = running(make_world(), harness)
    assert world.session(DEV)["context"] is None
    # Only Codex's record has the window, and no stand-in's hook names one.
    full, compacted = ("25%", "4%") if harness == "codex" else ("50k", "8k")
    assert list(map(after, CONTEXT_ROWS[harness])) == [(50_000, full), (50_000, full), (8000, compacted)]
    world.clear(DEV)
    world.say(DEV, "In a new conversation.")
    assert world.session(DEV)["context"] is None
