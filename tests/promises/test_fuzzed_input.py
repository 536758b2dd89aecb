"""A short run of tests/tools/fuzz.py, and the inputs that longer runs have shown to matter."""

import json

import pytest

import obk
from rigs.furnished import Furnished
from rigs.records import claude_call, claude_record
from tools import fuzz

CASES = {
    **{"yaml": 200, "schedules": 1000, "times": 1000, "rules": 500, "plans": 300, "mcp": 500},
    **{"files": 40, "records": 6, "hooks": 20, "tools": 50},
}


@pytest.fixture
def furnished(make_world):
    return Furnished(make_world())


@pytest.mark.parametrize("target", fuzz.TARGETS)
@pytest.mark.slow
def test_damaged_input_gives_a_value_or_a_refusal(furnished, monkeypatch, target):
    # Huge inputs, and the limit that finds slow readers, are for the long form: they depend on the machine.
    monkeypatch.setattr(fuzz, "REPEATS", 0)
    monkeypatch.setattr(fuzz, "CASE_SECONDS", 120)
    outcomes = {fuzz.try_case(target, seed, furnished) for seed in range(CASES[target])}
    # What is broken in a record is counted, not refused.
    assert outcomes == ({fuzz.READ} if target == "records" else {fuzz.READ, fuzz.REFUSED})


def test_the_fuzzer_sees_a_fault_that_a_hook_only_logs(furnished, monkeypatch):
    monkeypatch.setattr(obk, "json_object", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fuzz.try_case("hooks", 0, furnished)


def test_the_fuzzer_stops_a_reader_that_never_ends(monkeypatch):
    monkeypatch.setattr(obk, "parse_time", lambda *_: obk.re.match("(a+)+b", "a" * 99))
    monkeypatch.setattr(fuzz, "CASE_SECONDS", 0.05)
    with pytest.raises(fuzz.TooSlow):
        fuzz.try_case("times", 0, None)


@pytest.mark.parametrize(
    ("name", "text", "line", "says"),
    [
        ("bots/dev/bot.yaml", "charter: 0x" + "f" * 5000, "roster", "bot.yaml:1: this number is too long"),
        ("bots/dev/.codex/config.toml", "a = " + "[" * 5000, "up", "config.toml: not valid TOML"),
        ("bots/dev/.codex/config.toml", "a = " + "1" * 5000, "up", "config.toml: not valid TOML"),
    ],
    ids=["hexadecimal", "deep-toml", "long-toml"],
)
def test_what_python_itself_cannot_read_is_refused_by_name(furnished, name, text, line, says):
    furnished.world.write(name, text)
    assert says in furnished.run(line)[1]


def test_a_tools_input_is_searched_however_deep_it_is(fleet):
    deep = json.loads("[" * 700 + '"needle"' + "]" * 700)
    claude_record(fleet, "bot-father", [claude_call("a", (1, 1), content=[{"type": "tool_use", "input": deep}])])
    assert [hit["snippet"] for hit in fleet.obk("search", "needle", "--tools")["hits"]] == ["needle"]


def test_a_tool_without_parameters_refuses_one(furnished):
    call = {"bots": str(furnished.world.bots), "name": "repo_list", "arguments": {"all": True}}
    (result, _), _ = furnished.inside(obk.call_tool, call)
    assert result["structuredContent"]["data"]["error"]["code"] == "usage"


def test_a_session_with_a_key_that_is_no_text_can_be_changed(furnished):
    furnished.world.replace("bots/dev/bot.yaml", "    effort: high\n", "    effort: high\n    7: true\n")
    status, said = furnished.run("session", "change", "--bot", "dev", "--session", "daily", "--effort", "low")
    assert status == 0 and "effort low, 7, " in said
