"""Who a command takes its caller for, and which commands a granted rule lets that caller run."""

import os
from unittest import mock

import pytest

import obk
from obk import Caller
from rigs.inside import context_of

DEV = Caller("dev", "daily")


@pytest.fixture
def ctx(tmp_path, monkeypatch):
    """Of a fleet with nothing running, called from outside it with no variables."""
    (tmp_path / "bots/dev/work").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, clear=True), context_of(tmp_path) as ctx:
        yield ctx


def start(ctx, session, **fields):
    ctx.state.add_run(obk.Run("dev", session, "claude", session, 0, **fields), None)


def caller(ctx, **variables):
    with mock.patch.dict(os.environ, variables):
        return anew(ctx).caller


def anew(ctx, argv=()):
    """A context finds its caller once, so each question takes a new one."""
    other = obk.Context(ctx.fleet, argv, as_tool=ctx.as_tool)
    other.state = ctx.state
    return other


def test_a_sessions_process_outweighs_the_variables_but_a_reused_pid_does_not(ctx):
    parent = obk.Processes().get(os.getpid())
    start(ctx, "earlier", pid=parent.pid, start_id="earlier")
    assert caller(ctx) == Caller()
    start(ctx, "daily", pid=parent.pid, start_id=parent.start_id)
    assert caller(ctx, OBK_SESSION="bot-father/daily") == DEV


def test_the_variable_of_another_fleets_session_names_no_session_here(ctx):
    assert caller(ctx, OBK_SESSION="dev/daily") == DEV
    assert caller(ctx, OBK_SESSION="dev/daily", OBK_BOTS=str(ctx.fleet.root)) == DEV
    assert caller(ctx, OBK_SESSION="dev/daily", OBK_BOTS=str(ctx.fleet.root / "other")) == Caller()


def test_an_orca_tab_names_its_session_and_a_pane_split_off_it_does_not(ctx):
    start(ctx, "daily", tab="split", leaf="left")
    start(ctx, "whole", tab="whole")
    start(ctx, "unclaimed")
    assert caller(ctx) == caller(ctx, ORCA_TAB_ID="split", ORCA_PANE_KEY="split:right") == Caller()
    assert caller(ctx, ORCA_TAB_ID="split") == caller(ctx, ORCA_TAB_ID="split", ORCA_PANE_KEY="split:left") == DEV
    assert caller(ctx, ORCA_TAB_ID="whole", ORCA_PANE_KEY="whole:left") == Caller("dev", "whole")


def test_a_book_names_a_tabs_session_only_from_that_bots_own_folder(ctx):
    home = ctx.fleet.home("dev")
    (home / "sessions.yaml").write_text("sessions: {another: {tab: other}, daily: {tab: booked}}")
    (namesake := ctx.fleet.root / "dev").mkdir()
    os.chdir(namesake)
    assert caller(ctx, ORCA_TAB_ID="booked") == Caller()
    os.chdir(home)
    assert (caller(ctx, ORCA_TAB_ID="booked"), caller(ctx, ORCA_TAB_ID="strange")) == (DEV, Caller())


def test_a_model_anywhere_in_a_bots_folder_is_that_bot_in_whatever_tab_and_has_no_mailbox(ctx):
    assert caller(ctx, CLAUDECODE="1") == Caller()
    os.chdir(ctx.fleet.home("dev") / "work")
    assert (caller(ctx), obk.own_address(anew(ctx))) == (Caller(), "@owner")
    assert caller(ctx, CLAUDECODE="1") == caller(ctx, CLAUDECODE="1", ORCA_TAB_ID="strange") == Caller("dev")
    ctx.as_tool = True
    with pytest.raises(obk.ObkError, match="no session of dev"):
        obk.own_address(anew(ctx))


def test_an_outsider_cannot_name_itself_like_a_session(ctx):
    os.environ["OBK_CLIENT"] = "Editor"
    assert obk.own_address(anew(ctx)) == "@editor"
    os.environ["OBK_CLIENT"] = "dev/daily"
    with pytest.raises(obk.ObkError, match="is no address"):
        obk.own_address(anew(ctx))
    os.environ["OBK_SESSION"] = "dev/daily"
    assert obk.own_address(anew(ctx)) == "dev/daily"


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
def test_a_granted_rule_lets_a_bot_run_just_the_obk_lines_that_it_matches(ctx, kind, rule, line, refusal):
    obk.store_grants(ctx.state, [obk.Grant("dev", "", kind, rule.replace("LAUNCHER", str(ctx.fleet.launcher)))])
    os.environ["OBK_SESSION"], argv = "dev/daily", line.split()
    bot = argv[2] if argv[1:] else None
    if refusal:
        with pytest.raises(obk.ObkError, match=refusal):
            obk.check_may_run(anew(ctx, argv), obk.COMMANDS[argv[0]], bot)
    else:
        obk.check_may_run(anew(ctx, argv), obk.COMMANDS[argv[0]], bot)
    os.environ["OBK_SESSION"] = "bot-father/daily"
    obk.check_may_run(anew(ctx, argv), obk.COMMANDS[argv[0]], bot)
