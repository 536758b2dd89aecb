"""Cron lines, daylight saving and sleep. The duties here run on a clock that the test sets."""

import time
from datetime import UTC, datetime, timedelta

import pytest

import obk
from rigs.scenes import DEV

NEW_YORK = "EST5EDT,M3.2.0,M11.1.0"  # as a rule, so that no zone file is needed
SPRING, AUTUMN = "2026-03-08", "2026-11-01"


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    monkeypatch.setenv("TZ", NEW_YORK)
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


class Calendar:
    """A fleet with one duty, whose letters are read as they come."""

    def __init__(self, world, monkeypatch, start, *flags):
        self.world, self.now = world, datetime.fromisoformat(start).timestamp()
        monkeypatch.setattr(time, "time", lambda: self.now)
        world.env["TZ"] = NEW_YORK
        world.add(DEV)
        world.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--prompt", "Do the rounds.", *flags)

    def tick(self, **later):
        self.now += timedelta(**later).total_seconds()
        outcomes = [run["outcome"] for run in self.world.obk("duty", "run-due")["runs"]]
        assert not outcomes or self.world.check(DEV) == ["Do the rounds."] * outcomes.count("sent")
        return outcomes

    def runs(self, hours):
        """When it runs, with the clock looking twice an hour."""
        return [time.strftime("%H:%M %Z", time.localtime(self.now)) for _ in range(hours * 2) if self.tick(minutes=30)]


def times(line, start, count):
    cron, moments = obk.parse_cron(line, "--cron"), [datetime.fromisoformat(start).timestamp()]
    for _ in range(count):
        moments.append(cron.after(moments[-1]))
        assert cron.latest(moments[-1] + 1) == moments[-1]
    return [time.strftime("%a %m-%d %H:%M", time.localtime(each)) for each in moments[1:]]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("30 7 * * mon-fri", ["Fri 01-02 07:30", "Mon 01-05 07:30"]),
        ("*/25 9 * * *", ["Fri 01-02 09:00", "Fri 01-02 09:25", "Fri 01-02 09:50", "Sat 01-03 09:00"]),
        ("5,10 8-20/12 * * *", ["Fri 01-02 08:05", "Fri 01-02 08:10", "Fri 01-02 20:05"]),
        ("0 0 * * 7", ["Sun 01-04 00:00"]),
        ("0 0 * * SAT-SUN", ["Sat 01-03 00:00", "Sun 01-04 00:00", "Sat 01-10 00:00"]),
        ("0 0 13 * fri", ["Fri 01-09 00:00", "Tue 01-13 00:00"]),
        ("0 0 */2 * fri", ["Fri 01-09 00:00", "Fri 01-23 00:00"]),
        ("0 0 31 * *", ["Sat 01-31 00:00", "Tue 03-31 00:00"]),
        ("0 12 29 feb *", ["Tue 02-29 12:00"]),
        ("@monthly", ["Sun 02-01 00:00"]),
    ],
)
def test_a_cron_line_means_what_it_does_to_cron(line, expected):
    assert times(line, "2026-01-02T00:00", len(expected)) == expected


@pytest.mark.parametrize(
    ("kind", "text", "why"),
    [
        ("cron", "* * * *", "five fields"),
        ("cron", "0 0 * * * *", "five fields"),
        ("cron", "60 * * * *", "no minute"),
        ("cron", "*/90 * * * *", "no minute"),
        ("cron", "*/0 * * * *", "no minute"),
        ("cron", "0 22-2 * * *", "no hour"),
        ("cron", "0 0 0 * *", "no day of the month"),
        ("cron", "0 0 * mon *", "no month"),
        ("cron", "0 0 * * 1,", "no weekday"),
        ("cron", "0 0 30 2 *", "never comes"),
        ("at", "24:00", "no time of day"),
        ("at", "4pm", "no time of day"),
        ("every", "0m", "no interval"),
        ("every", "30", "no interval"),
    ],
)
def test_a_bad_schedule_is_refused_with_the_reason(kind, text, why):
    with pytest.raises(obk.ObkError, match=why):
        obk.parse_schedule(kind, text, "here")


@pytest.mark.parametrize(
    ("day", "flags", "expected"),
    [
        (SPRING, ["--at", "02:30"], ["03:30 EDT"]),
        (SPRING, ["--at", "04:00"], ["04:00 EDT"]),
        (SPRING, ["--cron", "30 * * * *"], ["00:30 EST", "01:30 EST", "03:30 EDT", "04:30 EDT"]),
        (SPRING, ["--every", "2h"], ["03:00 EDT", "05:00 EDT"]),
        (AUTUMN, ["--at", "01:30"], ["01:30 EDT"]),
        (AUTUMN, ["--at", "03:00"], ["03:00 EST"]),
        (AUTUMN, ["--cron", "30 * * * *"], ["00:30 EDT", "01:30 EDT", "01:30 EST", "02:30 EST"]),
        (AUTUMN, ["--every", "2h"], ["01:00 EST", "03:00 EST"]),
    ],
)
def test_daylight_saving_neither_drops_nor_doubles_a_run(fleet, monkeypatch, day, flags, expected):
    assert Calendar(fleet, monkeypatch, day, *flags).runs(hours=4) == expected


def test_a_daily_time_comes_once_on_each_day_of_a_year():
    for line in ("30 1 * * *", "30 2 * * *"):
        assert len({each[4:9] for each in times(line, "2026-01-01T00:00", 365)}) == 365


@pytest.mark.parametrize(("flags", "on_waking"), [([], ["missed"]), (["--catch-up"], ["sent"])])
def test_after_a_week_of_sleep_missed_runs_are_skipped_or_made_up_once(fleet, monkeypatch, flags, on_waking):
    calendar = Calendar(fleet, monkeypatch, "2026-03-03T12:00", "--at", "04:00", *flags)
    assert (calendar.tick(days=7), calendar.tick(minutes=1)) == (on_waking, [])
    assert (calendar.tick(hours=14, minutes=58), calendar.tick(minutes=1)) == ([], ["sent"])
    assert datetime.fromtimestamp(calendar.now, UTC).isoformat() == "2026-03-11T08:00:00+00:00"


def test_a_run_may_be_half_an_hour_late(fleet, monkeypatch):
    calendar = Calendar(fleet, monkeypatch, "2026-06-01T03:00", "--at", "04:00")
    assert (calendar.tick(minutes=90), calendar.tick(days=1, minutes=1)) == (["sent"], ["missed"])


def test_a_clock_that_is_set_back_runs_nothing_twice_and_does_not_stop_the_duty(fleet, monkeypatch):
    calendar = Calendar(fleet, monkeypatch, "2026-06-01T03:00", "--at", "04:00")
    assert [calendar.tick(hours=1), calendar.tick(hours=-1), calendar.tick(hours=1)] == [["sent"], [], []]
    assert [calendar.tick(days=700, hours=1), calendar.tick(days=-700)] == [["missed"], []]
    assert calendar.tick(hours=23) == ["sent"]


def test_a_paused_bots_duty_rests_and_owes_nothing_afterwards(fleet, monkeypatch):
    calendar = Calendar(fleet, monkeypatch, "2026-06-01T03:00", "--every", "1h", "--catch-up")
    fleet.obk("pause", "--bot", "dev")
    assert (calendar.tick(hours=1), fleet.obk("duty", "list")["duties"][0]["state"]) == ([], "resting")
    assert "paused" in fleet.refusal("duty", "run", "--bot", "dev", "--name", "rounds")
    fleet.replace("bots/dev/bot.yaml", "paused: true\n", "")
    assert (calendar.tick(minutes=1), calendar.tick(minutes=59)) == ([], ["sent"])
