"""What obk needs of any host. This suite runs on tmux and the fake Orca, and tests/live runs it on a real Orca."""

import pytest

from rigs.folders import walk
from rigs.world import FATHER

DEV = "dev/daily"


@pytest.fixture
def world(make_world, host):
    world = make_world(host)
    world.seed()
    return world


def test_init_starts_bot_father_beside_an_ops_tab_and_says_how_to_reach_it(make_world, host):
    world = make_world(host)
    answer = world.init()
    assert [(tab["name"], tab["outcome"]) for tab in answer["tabs"]] == [("daily", "started"), (None, "started")]
    assert ("attach" if host == "tmux" else 'tab "Bot Father daily"') in answer["next"]
    assert "Bot Father looks after this fleet" in world.say(FATHER, "hello").text

    ops = {"tab": answer["tabs"][1]["terminal" if host == "tmux" else "tabId"]}
    world.host.type(ops, "obk status\r")
    world.until(lambda: FATHER in world.host.screen(ops))
    assert [tab["outcome"] for tab in world.up().values()] == ["running", "running"]
    assert len(world.host.titles()) == 2


def test_status_has_the_documented_shape(world, host):
    world.add(DEV)
    assert world.session(DEV)["state"] == "down"
    world.up()
    answer = world.obk("status", "--bot", "dev")
    [row] = answer["sessions"]
    assert (answer["host"]["kind"], bool(answer["host"]["socket"])) == (host, host == "tmux")
    assert (row["harness"], row["state"], row["conversation"]) == ("claude", "idle", world.entry(DEV)["session"])
    assert "❯" in world.host.screen(row)
    assert (world.harness_folder("claude") / f"sessions/{row['pid']}.json").exists()
    assert world.session(FATHER)["state"] == "paused"


def test_up_opens_only_what_is_missing(world):
    world.add(DEV)
    world.add("dev/other")
    assert list(world.up("--bot", "dev", "--session", "other")) == ["dev/other"]
    assert [tab["outcome"] for tab in world.up().values()] == ["started", "running"]
    other = world.session("dev/other")
    world.host.close(world.session(DEV))
    world.wait(DEV, "down")
    assert [tab["outcome"] for tab in world.up().values()] == ["started", "running"]
    assert world.session("dev/other") == other


def test_a_second_up_changes_no_file(world):
    for harness in ("claude", "codex", "pi"):
        world.add(f"dev/{harness}", harness, "--prompt", f"Duty on {harness}.", "--work-dir", "work/a")
    world.up()
    for harness in ("claude", "codex", "pi"):
        world.heard(f"dev/{harness}", f"Duty on {harness}.")
    before = world.snapshot()
    world.up()
    assert world.snapshot() == before


def test_five_ups_at_once_start_each_session_once(world):
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    for label in (DEV, "dev/other", "web/daily"):
        world.add(label)
    ups = [world.start("up") for _ in range(5)]
    assert [(up.communicate()[1], up.returncode) for up in ups] == [("", 0)] * 5
    started = sorted(launch["env"]["OBK_SESSION"] for launch in world.launches())
    assert started == [FATHER, DEV, "dev/other", "web/daily"]
    assert len(world.host.titles()) == 5


def test_a_start_up_question_is_named_and_left_for_a_person(world):
    world.add(DEV)
    world.misbehave("claude", "ask")
    for _ in range(2):
        report = world.up()[DEV]
        assert (report["outcome"], report["blockedReason"]) == ("waiting", "whether to trust the folder")
    assert "obk attach dev/daily" in world.run("up").stdout
    world.host.type(world.wait(DEV, "waiting"), "\r")
    world.wait(DEV, "idle")
    assert len(world.launches()) == 1


def test_a_harness_that_quits_is_reported_with_its_screen_and_stops_nobody_else(world):
    world.add(DEV, "codex")
    world.add("dev/other")
    crash = world.misbehave("codex", "crash")
    reports = world.up(status=1)
    assert (reports[DEV]["outcome"], reports[DEV]["launched"]) == ("failed", False)
    assert any("told to crash" in line for line in reports[DEV]["screen"])
    assert (reports["dev/other"]["outcome"], world.session(DEV)["state"]) == ("started", "stopped")
    crash.unlink()
    assert world.up()[DEV]["outcome"] == "started"
    assert len(world.host.titles()) == 2


def test_down_closes_what_was_asked_and_marks_nothing_paused(make_world, host):
    world = make_world(host)
    world.init()
    world.add(DEV)
    world.add("dev/other")
    world.up()
    config = world.read("bots/dev/bot.yaml")
    assert [tab["name"] for tab in world.obk("down", "--bot", "dev", "--session", "other")["closed"]] == ["other"]
    assert [row["state"] for row in world.sessions().values()] == ["idle", "idle", "down"]
    assert [tab["name"] for tab in world.obk("down")["closed"]] == [None, "daily", "daily"]
    assert [row["state"] for row in world.sessions().values()] == ["down"] * 3
    assert (world.host.titles(), world.read("bots/dev/bot.yaml")) == ([], config)
    assert world.run("down").stdout == "No tab was closed.\n"


def test_down_leaves_an_ops_tab_that_is_in_use(make_world, host):
    world = make_world(host)
    ops = {"tab": world.init()["tabs"][1]["terminal" if host == "tmux" else "tabId"]}
    world.host.type(ops, "obk down\r")
    world.until(lambda: "brings the sessions back" in world.host.screen(ops))
    assert (world.session(FATHER)["state"], len(world.host.titles())) == ("down", 1)


def test_a_session_is_still_seen_and_closed_after_its_bot_yaml_breaks(world):
    world.add(DEV)
    world.up()
    world.append("bots/dev/bot.yaml", "oops\n")
    assert world.sessions(status=1)[DEV]["state"] == "idle"
    assert [tab["name"] for tab in world.obk("down", "--bot", "dev")["closed"]] == ["daily"]


@pytest.mark.parametrize("name", ['it\'s #(touch x) $HOME; "é" #{pid} [a]*', "long-" * 30], ids=["odd", "long"])
def test_any_folder_and_session_name_works(make_world, host, name):
    world = make_world(host, bots=name)
    world.seed()
    world.add(DEV, "claude", "--prompt", "Tend it.")
    session = "a/b #(touch x);"
    world.replace("bots/dev/bot.yaml", "name: daily", f"name: '{session}'")
    world.up()
    world.heard(f"dev/{session}", "Tend it.")
    assert world.launches()[0]["cwd"] == str(world.bots / "bots/dev")
    assert (walk(world.folder, "x"), world.hook_errors()) == ([], "")
    assert len(world.obk("down")["closed"]) == 1


def test_a_tab_gets_its_own_identity_and_none_of_the_callers(world):
    world.add(DEV)
    leaks = {"CLAUDECODE": "1", "CLAUDE_CODE_SESSION_ID": "x", "GIT_EDITOR": "true", "CODEX_THREAD_ID": "x"}
    leaks |= {"NO_COLOR": "1", "PI_SESSION_ID": "x", "OBK_CLIENT": "x", "ORCA_ENVIRONMENT": "x"}
    world.up(
        env=leaks | {"OBK_SESSION": FATHER, "ORCA_TAB_ID": "callers", "PATH": f"/a/.obk/bin:.:{world.env['PATH']}"}
    )
    env = world.launches()[0]["env"]
    assert leaks.keys() & env.keys() == set()
    assert (env["OBK_SESSION"], env["OBK_BOTS"]) == (DEV, str(world.bots))
    assert env["PATH"].startswith(f"{world.bots}/.obk/bin:{world.tools}:")
    assert env.get("ORCA_TAB_ID") != "callers"
