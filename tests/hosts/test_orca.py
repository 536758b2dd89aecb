"""What is particular to Orca, on the fake and its quirks."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import obk
from rigs.onlooker import findings, recovered, works
from rigs.world import FATHER

DEV = "dev/daily"


@pytest.fixture
def world(make_world):
    world = make_world("orca")
    world.seed()
    world.add(DEV, "claude", "--prompt", "Tend it.")
    return world


@pytest.fixture
def orca(world):
    return world.host.fake


def talked(world):
    """Start dev/daily, let it have its first turn, and return its status."""
    world.up()
    world.heard(DEV, "Tend it.")
    return world.session(DEV)


def test_a_bot_is_a_named_folder_project_and_the_book_has_its_ids(world, orca):
    world.up()
    [project], [tab] = orca.projects(), orca.tabs()
    assert (project["path"], project["kind"], project["displayName"]) == (str(world.bots / "bots/dev"), "folder", "Dev")
    assert (tab["title"], tab["tabId"]) == ("Dev daily", world.entry(DEV)["tab"])
    assert world.obk("roster", "--bot", "dev")["roster"][0]["orca"]["setup"] == project["id"]
    world.obk("attach", "dev")
    assert orca.focused() == tab["tabId"]


@pytest.mark.parametrize(
    "quirk",
    [
        {"orphans": True},
        {"swallow": 1},
        {"stale_once": 1},
        {"close_tab_fails": True},
        {"timeout_after": "terminal create"},
    ],
    ids=str,
)
def test_a_quirk_neither_loses_nor_doubles_a_session(world, orca, quirk):
    orca.set(**quirk)
    assert world.up()[DEV]["outcome"] == "started"
    assert world.up()[DEV]["outcome"] == "running"
    assert ([tab["tabId"] for tab in orca.tabs()], len(world.launches())) == ([world.entry(DEV)["tab"]], 1)
    world.obk("down")
    assert orca.tabs() == []


@pytest.mark.parametrize(
    ("quirk", "says"),
    [
        ({"running": False}, "Orca is not running"),
        ({"version": "1.4.240"}, "too old"),
        ({"fail": "terminal list"}, "Orca failed at `terminal list`"),
        ({"garble": "terminal list"}, "Orca failed at `terminal list`"),
    ],
    ids=str,
)
def test_an_orca_that_cannot_answer_is_never_taken_for_one_with_no_tabs(world, orca, quirk, says):
    talked(world)
    world.kill(world.session(DEV))
    world.wait(DEV, "stopped")
    before = world.snapshot()
    orca.set(**quirk)
    assert says in world.refusal("up")
    assert says in world.refusal("down")
    assert world.session(DEV)["state"] == ("stopped" if "version" in quirk else "unknown")
    assert (len(orca.tabs()), len(world.launches()), world.snapshot()) == (1, 1, before)


def test_a_running_session_is_seen_with_orca_down(world, orca):
    world.up()
    orca.set(running=False)
    world.wait(DEV, "idle")


def test_a_project_added_at_the_wrong_folder_gets_no_tab(world, orca):
    orca.set(repo_add_top=True)
    assert f"Orca added {world.bots} instead of" in world.refusal("up")
    assert orca.tabs() == []


def test_a_shell_left_by_a_reboot_is_reused_without_running_what_stands_typed_in_it(world, orca):
    row = talked(world)
    orca.reboot({row["tab"]: ""})
    world.host.type(row, "touch half-typed ")
    world.wait(DEV, "stopped")
    report = world.up()[DEV]
    assert (report["resumed"], report["created"], report["tabId"]) == (True, False, row["tab"])
    assert not (world.bots / "bots/dev/half-typed").exists()


def test_a_tab_that_came_back_with_no_process_does_not_keep_its_session_down(world, orca):
    tab = talked(world)["tab"]
    orca.reboot({tab: ""})
    orca.set(no_pty=tab)
    assert world.session(DEV)["state"] == "stopped"
    assert world.up()[DEV]["created"]


def test_a_tab_in_which_the_user_runs_something_else_is_left_alone(world, orca):
    row = talked(world)
    orca.reboot({row["tab"]: "sh -c 'echo bu''sy; read answer'"})
    world.until(lambda: "busy" in world.host.screen(row))
    assert "running something else" in world.refusal("down")
    assert world.up()[DEV]["created"]
    world.obk("down")
    assert [tab["tabId"] for tab in orca.tabs()] == [row["tab"]]


def test_down_leaves_the_users_own_tabs_and_panes(world, orca):
    unpause_father(world)
    mine = orca.open_tab(world.bots / "bots/bot-father", "mine")
    assert world.up()["bot-father/None"]["tabId"] == mine["tabId"]
    row = world.session(DEV)
    world.host.orca("terminal", "split", world.host.terminal(row))
    world.obk("down")
    assert [tab["tabId"] for tab in orca.tabs()] == [mine["tabId"], row["tab"]]
    assert world.session(DEV)["state"] == "down"
    assert world.up()[DEV]["created"]
    world.obk("down")
    assert [tab["tabId"] for tab in orca.tabs()] == [mine["tabId"], row["tab"]]


@pytest.mark.parametrize("where", ["a split pane", "another folder", "another harness"])
def test_a_harness_of_the_users_own_in_a_stopped_tab_is_not_the_session(world, orca, where):
    world.add("web/daily")
    talked(world)
    row, before = world.session(DEV), world.entry(DEV)
    pane = world.host.terminal(row)
    world.kill(row)
    world.wait(DEV, "stopped")
    if where == "a split pane":
        pane = "--terminal=" + world.host.orca("terminal", "split", pane)["split"]["handle"]
    line = {"a split pane": "claude", "another folder": "cd ../web && claude", "another harness": "pi"}[where]
    world.host.orca("terminal", "send", pane, f"--text={line} -- 'my own errand'", "--enter")
    world.model.wait_for("my own errand")
    assert world.entry(DEV) == before
    # obk does not look at a process's folder, so it leaves that tab alone as if it were running the session.
    assert (world.session(DEV)["state"] == "stopped") == (where != "another folder")


def test_a_tab_that_orca_resumes_late_is_named_beside_the_running_session(world, orca):
    old = {"tab": world.up()[DEV]["tabId"]}
    world.heard(DEV, "Tend it.")
    orca.reboot()
    assert "alsoOpenIn" not in world.up()[DEV] | world.up()[DEV]
    row = world.session(DEV)
    orca.restore(old["tab"], f"claude --resume {row['conversation']}")
    world.until(lambda: "❯" in world.host.screen(old))
    assert "also open in process" in world.run("up").stdout
    assert world.session(DEV) == row


def test_a_resume_after_an_up_that_failed_is_still_tracked(world, orca):
    row = talked(world)
    orca.reboot()
    orca.set(fail="terminal create")
    assert "terminal create" in world.refusal("up")
    orca.restore(row["tab"], f"claude --resume {row['conversation']}")
    world.clear(DEV)
    assert world.say(DEV, "hello").text.count("Tend it.") == 1


def test_a_clone_on_the_same_orca_does_not_take_the_originals_tab(world, orca):
    talked(world)
    world.commit()
    original, before = world.bots, world.session(DEV)
    world.git("clone", "--quiet", original, world.folder / "clone")
    world.bots = world.folder / "clone"
    world.obk("down")
    assert world.up()[DEV]["noConversation"] == before["conversation"]
    world.obk("down")
    world.bots = original
    assert world.session(DEV) == before


def test_a_resumed_tab_that_only_the_book_knows_is_tracked(world, orca):
    row = talked(world)
    orca.reboot()
    (world.bots / ".obk/state.db").unlink()
    orca.restore(row["tab"], f"claude --resume {row['conversation']}")
    world.clear(DEV)
    assert world.say(DEV, "hello").text.count("Tend it.") == 1
    assert world.history(DEV) == [(row["conversation"], "clear")]


def test_a_harness_in_a_tab_that_is_not_booked_is_no_session(world, orca):
    talked(world)
    world.obk("down")
    before, mine = world.entry(DEV), {"tab": orca.open_tab(world.bots / "bots/dev", "mine")["tabId"]}
    world.host.type(mine, f"claude --resume {before['session']}\r")
    world.until(lambda: "❯" in world.host.screen(mine))
    assert "is open in process" in world.refusal("up")
    assert world.entry(DEV) == before


def test_the_host_is_remembered_and_never_switched_under_running_sessions(world, orca):
    world.up()
    assert "obk down" in world.refusal("up", "--host", "tmux")
    world.obk("down")
    world.up("--host", "tmux")
    assert (world.obk("status")["host"]["kind"], orca.tabs()) == ("tmux", [])
    world.obk("down")


def test_a_bare_orca_on_linux_is_never_run(make_world):
    world = make_world()
    shutil.copy("/bin/sh", world.tools / "orca")
    del world.env["OBK_ORCA"]
    (world.bots / "bots").mkdir(parents=True)
    if shutil.which("orca-ide") or shutil.which("sw_vers"):
        pytest.skip("this computer may have an Orca of its own")
    assert world.obk("status")["host"]["kind"] == "tmux"


@pytest.mark.parametrize(
    ("stored", "settings", "warning"),
    [
        ("nowhere", None, "cannot read Orca's settings"),
        ("json", {"agentDefaultArgs": {"claude": ""}}, "resumes Codex after"),
        ("json", {"agentDefaultArgs": {"claude": "", "codex": ""}}, None),
        (
            "db",
            {"agentDefaultArgs": {"claude": "--dangerously-skip-permissions", "codex": ""}},
            "resumes Claude Code after",
        ),
        ("db", {"agentPermissionDefault": "full-access", "agentDefaultArgs": {}}, "Claude Code or Codex"),
        (
            "db",
            {"agentPermissionDefault": "own", "agentPermissionOverrides": {"codex": "full-access"}},
            "resumes Codex",
        ),
        ("db", {"agentPermissionDefault": "ask"}, None),
    ],
)
def test_init_warns_when_orca_would_bypass_permissions(make_world, stored, settings, warning):
    world = make_world("orca")
    world.env["OBK_ORCA_DATA"] = str(world.folder)
    profile = world.folder / "profiles/work"
    profile.mkdir(parents=True)
    (world.folder / "orca-profile-index.json").write_text('{"activeProfileId": "work"}')
    if stored != "nowhere":
        (profile / "orca-data.json").write_text(json.dumps({"settings": settings if stored == "json" else {}}))
    # Left open, so that the row is still in the log, as it is while Orca runs.
    with closing(sqlite3.connect(profile / "profile-state.db" if stored == "db" else ":memory:")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE profile_state_documents (domain, payload)")
        database.execute("INSERT INTO profile_state_documents VALUES ('settings', ?)", [json.dumps(settings)])
        database.commit()
        said = [found["says"] for found in world.init()["found"]]
    assert [warning in text for text in said] == ([True] if warning else [])
    assert world.session(FATHER)["state"] == "idle"


def unpause_father(world):
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")


@pytest.mark.parametrize("noticed", [False, True], ids=["connected", "disconnected"])
@pytest.mark.thorough("disconnected")
def test_tabs_that_died_with_the_daemon_are_replaced_and_closed(world, orca, noticed):
    unpause_father(world)
    world.add("web/daily")
    before = talked(world)
    mine = orca.open_tab(world.bots / "bots/bot-father", "mine")
    orca.set(window=noticed, linger=0)
    orca.kill_daemon(noticed)
    assert {row["state"] for row in world.sessions().values()} == {"stopped"}
    assert len(findings(world, "harness-gone")) == 3

    # Orca has a new daemon after this, and nothing in its listing tells of the old one.
    world.obk("restart", "--bot", "dev")
    row = world.wait(DEV)
    assert (row["conversation"], row["tab"] != before["tab"]) == (before["conversation"], True)
    world.obk("retire", "--bot", "web")
    reports = world.up("--bot", "bot-father").values()
    assert [(tab["outcome"], tab["created"]) for tab in reports] == [("started", True)] * 2
    assert (len(orca.tabs()), len(world.host.terminals())) == (3, 4)

    orca.kill_daemon(noticed)
    assert len(world.obk("down")["closed"]) == 3
    assert [row["tabId"] for row in world.host.terminals()] == [mine["tabId"]]
    world.up("--bot", "bot-father")
    assert mine["tabId"] in [row["tabId"] for row in world.host.terminals()]


@pytest.mark.slow
def test_a_turn_that_the_daemons_death_cut_off_goes_on_in_a_new_tab(world, orca):
    before = talked(world)
    world.model.script = works
    world.type(DEV, "Count the herons. @@stall@@")
    world.model.wait_for("Count the herons.")
    world.wait(DEV, "working")
    orca.set(window=False)
    orca.kill_daemon()
    world.model.wait_for("was cut off")
    row = recovered(world, DEV)
    assert (row["conversation"], [each["tabId"] for each in world.host.terminals()]) == (
        before["conversation"],
        [row["tab"]],
    )


@pytest.mark.slow
def test_a_dead_tab_that_orca_will_not_close_keeps_no_session_down(world, orca, monkeypatch):
    monkeypatch.setattr(obk, "CLOSE_SECONDS", 0)
    talked(world)
    orca.kill_daemon()
    orca.set(fail="terminal close")
    assert [tab["outcome"] for tab in world.obk("restart", "--bot", "dev")["tabs"]] == ["started"]


def test_a_tab_is_not_taken_for_dead_only_because_obk_cannot_see_its_processes(world, orca, monkeypatch):
    talked(world)
    with monkeypatch.context() as sandbox:
        sandbox.setattr(obk.Processes, "get", lambda self, pid: None)
        sandbox.setattr(obk.Processes, "all", lambda self: {})
        assert world.session(DEV)["state"] == "unknown"


@pytest.mark.parametrize(
    ("folder", "variable", "value"),
    [("data", "ORCA_USER_DATA", "data"), ("share/Orca", "XDG_DATA_HOME", "share"), (".orca", None, None)],
    ids=["ORCA_USER_DATA", "XDG_DATA_HOME", "HOME"],
)
@pytest.mark.thorough("ORCA_USER_DATA", "XDG_DATA_HOME")
def test_a_headless_orca_has_no_version_and_a_data_folder_of_its_own(world, orca, folder, variable, value):
    home = Path(world.env["HOME"])
    world.env |= {variable: str(home / value)} if variable else {}
    (home / folder / "profiles/local-default").mkdir(parents=True)
    (home / folder / "orca-runtime.json").touch()
    settings = {"agentPermissionDefault": "ask", "agentPermissionOverrides": {"codex": "full-access"}}
    (home / folder / "profiles/local-default/orca-data.json").write_text(json.dumps({"settings": settings}))
    # Orca's command looks for the app in the desktop's folder, unless it is told another.
    command = world.folder / "headless-orca"
    command.write_text(f'#!/bin/sh\n[ "$ORCA_USER_DATA_PATH" = "{home / folder}" ] && exec "{orca.cli}" "$@"\n')
    command.chmod(0o755)
    world.env["OBK_ORCA"] = str(command)
    orca.set(window=False, version="0.0.0-dev")
    assert world.up()[DEV]["outcome"] == "started"
    assert ["resumes Codex after" in found["says"] for found in findings(world, "orca-bypass")] == [True]


@pytest.mark.slow
def test_the_tabs_that_a_headless_orca_keeps_over_a_reboot_are_told_of_once(world, orca):
    def told_after_reboot(**variables):
        world.reboot()
        return ["no window" in found["says"] for found in world.obk("up", env=variables)["found"]]

    talked(world)
    assert told_after_reboot() == []
    orca.set(window=False)
    world.obk("down")
    assert told_after_reboot() == []
    assert told_after_reboot(OBK_CLIENT="autostart") == []
    assert ["no window" in found["says"] for found in world.obk("up")["found"]] == [True]
    assert told_after_reboot() == []


@pytest.mark.slow
def test_an_ops_script_that_a_shells_question_ate_is_sent_again(world, orca):
    unpause_father(world)
    world.obk("up", "--bot", "bot-father", "--session", "daily")
    orca.set(swallow=1)
    report = world.up("--bot", "bot-father")["bot-father/None"]
    assert (report["outcome"], len(orca.tabs())) == ("started", 2)
    ops = {"tab": report["tabId"]}
    world.host.type(ops, "echo ${OBK_BOTS:+with}${OBK_BOTS:-out}; echo do''ne\r")
    world.until(lambda: "done" in world.host.screen(ops))
    assert "with/" in world.host.screen(ops)


def test_an_ops_tab_whose_script_never_ran_is_not_reported_as_started(world, orca, monkeypatch):
    unpause_father(world)
    world.obk("up", "--bot", "bot-father", "--session", "daily")
    monkeypatch.setattr(obk, "WATCH_SECONDS", 0)
    orca.set(swallow=1)
    report = world.up("--bot", "bot-father", status=1)["bot-father/None"]
    assert (report["outcome"], "did not run the start script" in report["trouble"]) == ("failed", True)


def test_attach_says_when_orca_brought_nothing_to_the_front(world, orca):
    world.up()
    assert world.run("attach", "dev").stdout == "dev/daily is now in front.\n"
    orca.set(window=False)
    assert world.obk("attach", "dev")["attached"] is False
    assert "Orca did not bring dev/daily to the front" in world.run("attach", "dev").stdout


def test_a_tab_whose_project_was_deleted_is_still_its_sessions(world, orca):
    def delete_project():
        [project] = orca.projects()
        world.host.orca("project", "setup-delete", f"--setup={project['id']}", "--force")

    before = talked(world)
    delete_project()
    assert (world.session(DEV)["tab"], world.up()[DEV].get("tabId")) == (before["tab"], before["tab"])
    assert "obk restart --bot dev" in world.refusal("attach", "dev")
    world.obk("restart", "--bot", "dev")
    [tab], row = orca.tabs(), world.wait(DEV)
    assert (row["conversation"], row["tab"]) == (before["conversation"], tab["tabId"])
    assert world.obk("attach", "dev")["attached"]

    # Such a pane stays listed once it is dead, and nobody can close it.
    delete_project()
    orca.kill_daemon(noticed=True)
    assert (world.session(DEV)["state"], findings(world, "stray-tab")) == ("down", [])


def test_an_idle_codexs_screen_is_read_again_only_once_it_has_printed(make_world):
    world = make_world("orca")
    world.seed()
    world.add("dev/daily", "codex", "--prompt", "Tend it.")
    world.up()
    world.heard("dev/daily", "Tend it.")

    def reads():
        before = len(world.host.fake.calls())
        world.obk("status")
        return sum("read" in call for call in world.host.fake.calls()[before:])

    world.until(lambda: not reads())
    row = world.session("dev/daily")
    world.host.type(row, "a draft")
    world.until(lambda: "a draft" in world.host.screen(row))
    assert reads()
