"""Who a command takes its caller for, and which commands a granted rule lets that caller run."""

import os
from unittest import mock

import pytest

import obk
from obk import Caller

DEV = Caller("dev", "daily")


@pytest.fixture
def state(tmp_path, monkeypatch):
    """Of a fleet with nothing running, called from outside it with no variables."""
    (tmp_path / "bots/dev/work").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, clear=True), obk.State(obk.Fleet(tmp_path), write=True) as state:
        yield state


def start(state, session, **fields):
    state.begin(obk.Run("dev", session, "claude", session, 0, **fields), None)


def caller(state, **variables):
    with mock.patch.dict(os.environ, variables):
        assert obk.identify(state.fleet) == state.fleet.caller
    return state.fleet.caller


def test_a_sessions_process_outweighs_the_variables_but_a_reused_pid_does_not(state):
    parent = obk.Processes().get(os.getpid())
    start(state, "earlier", pid=parent.pid, born="earlier")
    assert caller(state) == Caller()
    start(state, "daily", pid=parent.pid, born=parent.born)
    assert caller(state, OBK_SESSION="bot-father/daily") == DEV


def test_the_variable_of_another_fleets_session_names_no_session_here(state):
    assert caller(state, OBK_SESSION="dev/daily") == DEV
    assert caller(state, OBK_SESSION="dev/daily", OBK_BOTS=str(state.fleet.root)) == DEV
    assert caller(state, OBK_SESSION="dev/daily", OBK_BOTS=str(state.fleet.root / "other")) == Caller()


def test_an_orca_tab_names_its_session_and_a_pane_split_off_it_does_not(state):
    start(state, "daily", tab="split", leaf="left")
    start(state, "whole", tab="whole")
    start(state, "unclaimed")
    assert caller(state) == caller(state, ORCA_TAB_ID="split", ORCA_PANE_KEY="split:right") == Caller()
    assert caller(state, ORCA_TAB_ID="split") == caller(state, ORCA_TAB_ID="split", ORCA_PANE_KEY="split:left") == DEV
    assert caller(state, ORCA_TAB_ID="whole", ORCA_PANE_KEY="whole:left") == Caller("dev", "whole")


def test_a_book_names_a_tabs_session_only_from_that_bots_own_folder(state):
    home = state.fleet.home("dev")
    (home / "sessions.yaml").write_text("sessions: {another: {tab: other}, daily: {tab: booked}}")
    (namesake := state.fleet.root / "dev").mkdir()
    os.chdir(namesake)
    assert caller(state, ORCA_TAB_ID="booked") == Caller()
    os.chdir(home)
    assert (caller(state, ORCA_TAB_ID="booked"), caller(state, ORCA_TAB_ID="strange")) == (DEV, Caller())


def test_a_model_anywhere_in_a_bots_folder_is_that_bot_in_whatever_tab_and_has_no_mailbox(state):
    assert caller(state, CLAUDECODE="1") == Caller()
    os.chdir(state.fleet.home("dev") / "work")
    assert (caller(state), obk.own_address(state.fleet)) == (Caller(), "@owner")
    assert caller(state, CLAUDECODE="1") == caller(state, CLAUDECODE="1", ORCA_TAB_ID="strange") == Caller("dev")
    state.fleet.as_tool = True
    with pytest.raises(obk.ObkError, match="no session of dev"):
        obk.own_address(state.fleet)


def test_an_outsider_cannot_name_itself_like_a_session(state):
    os.environ["OBK_CLIENT"] = "Editor"
    assert obk.own_address(state.fleet) == "@editor"
    os.environ["OBK_CLIENT"] = "dev/daily"
    with pytest.raises(obk.ObkError, match="is no address"):
        obk.own_address(state.fleet)
    os.environ["OBK_SESSION"] = "dev/daily"
    assert obk.own_address(state.fleet) == "dev/daily"


@pytest.mark.parametrize(
    ("kind", "rule", "line", "refusal"),
    [
        ("rule", "Bash(obk pause --bot ops)", "pause --bot ops", ""),
        ("rule", "Bash(obk pause --bot ops)", "pause --bot ops --session a", "may run `obk pause` only with --bot dev"),
        ("rule", "Bash(obk pause --bot ops:*)", "pause --bot ops --session a", ""),
        ("rule", "Bash(obk pause --bot ops:*)", "pause --bot web", "only with"),
        ("rule", "Bash('LAUNCHER' pause:*)", "pause --bot ops", ""),
        ("rule", "Bash(docker pause:*)", "pause --bot ops", "only with"),
        ("setting", "Bash(obk pause:*)", "pause --bot ops", "only with"),
        ("rule", "Bash(obk pause --bot ops)", "down", "only with"),
        ("rule", "WebFetch", "pause --bot dev", ""),
        ("rule", "WebFetch", "unpause --bot dev", "may not run `obk unpause`;"),
    ],
)
def test_a_granted_rule_lets_a_bot_run_just_the_obk_lines_that_it_matches(state, kind, rule, line, refusal):
    state.regrant([obk.Grant("dev", "", kind, rule.replace("LAUNCHER", str(state.fleet.launcher)))])
    os.environ["OBK_SESSION"], argv = "dev/daily", line.split()
    args = obk.Args(fleet=state.fleet, bot=argv[2] if argv[1:] else None, argv=argv)
    if refusal:
        with pytest.raises(obk.ObkError, match=refusal):
            obk.check_may_run(obk.COMMANDS[argv[0]], args)
    else:
        obk.check_may_run(obk.COMMANDS[argv[0]], args)
    os.environ["OBK_SESSION"] = "bot-father/daily"
    obk.check_may_run(obk.COMMANDS[argv[0]], args)
