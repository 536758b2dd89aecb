"""The record of who granted, started, stopped and retired what."""

import sqlite3
from contextlib import closing

import pytest

from rigs.world import FATHER

DEV = "dev/daily"


def test_the_log_says_who_did_what(fleet):
    fleet.add(DEV)
    fleet.obk("permission", "allow", "--bot", "dev", "--rule", "Bash(make test:*)", env={"OBK_CLIENT": "cron"})
    fleet.up(env={"OBK_SESSION": FATHER})
    fleet.obk("retire", "--bot", "dev", "--session", "daily")
    events = fleet.obk("log", "--bot", "dev")["events"]
    assert [(each["who"], each["action"], each["session"], each["detail"]) for each in events] == [
        ("@owner", "granted", "", "harness claude"),
        ("@cron", "granted", "", "rule Bash(make test:*)"),
        (FATHER, "started", "daily", "claude"),
        ("@owner", "stopped", "daily", ""),
        ("@owner", "retired", "daily", ""),
    ]
    before = fleet.snapshot()
    last, verdict = fleet.run("log", "--limit", "1", "--verify").stdout.splitlines()
    assert (last.split()[1:], events[-1]["hash"] in verdict) == (["@owner", "retired", DEV], True)
    assert fleet.snapshot() == before


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ("UPDATE events SET who = 'dev/daily' WHERE id = 2", "event 2 was changed"),
        ("DELETE FROM events WHERE id = 2", "event 2 is missing"),
        ("DELETE FROM events WHERE id = 3", "event 3 is missing"),
        ("DELETE FROM events", "event 1 is missing"),
        ("INSERT INTO grants VALUES ('dev', 'daily', 'network', '')", "no event grants dev/daily its network"),
    ],
)
def test_a_changed_log_fails_verification_also_after_later_events(fleet, change, fault):
    fleet.add(DEV)
    fleet.add("ops/daily")
    assert fleet.obk("log", "--verify")["count"] == 3
    with closing(sqlite3.connect(fleet.bots / ".obk/state.db")) as db, db:
        db.execute(change)
    assert fault in fleet.refusal("log", "--verify")
    fleet.add("web/daily")
    assert fault in fleet.refusal("log", "--verify")
