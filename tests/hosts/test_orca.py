"""What is particular to Orca, on the fake and its quirks."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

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
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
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
