"""What a client attached to the fleet's tmux shows at 80 columns, what its keys do, and the user's own tmux.conf."""

import re

import pytest

from rigs.client import Client, asks, items
from rigs.folders import walk
from rigs.onlooker import at_rest, setback
from rigs.scenes import DEV, running

NIGHT = "dev/night"
WEB = "web/daily"
CALM = "C-b w:all tabs d:leave"
OWN = "# Mine.\nset -g @obk_waiting_style 'fg=white bg=blue'\nbind g set -g status-left '[pressed] '\n"
BLUE = "\x1b[44m"
YELLOW = "\x1b[43m"


def configure(world, text, folder=".config"):
    path = world.home / folder / "obk/tmux.conf"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def up_warnings(world, **how):
    return [line for line in world.run("up", **how).stdout.splitlines() if "tmux.conf" in line]


def pids(world):
    return {label: row["pid"] for label, row in world.sessions().items()}


def test_the_bar_counts_across_bots_and_marks_each_window_while_that_holds(make_world):
    world = running(make_world(), others=[NIGHT, WEB])
    with Client(world, DEV) as client:
        assert client.bar_shows(CALM, without=["working"]).split()[:3] == ["[dev]", "0:daily*", "1:night"]

        world.type(NIGHT, "Think. @@stall@@")
        world.model.wait_for("Think.")
        client.bar_shows("0:daily* 1:night working", CALM)
        world.model.release()
        client.bar_shows("1:night", without=["working"])

        elsewhere = asks(world, WEB, "echo web")
        client.bar_shows(" 1 needs you ", "C-b i:inbox j:next", without=["waiting"])
        asks(world, NIGHT, "echo night")
        client.bar_shows("0:daily* 1:night waiting", " 2 need you ", without=["working"])
        assert YELLOW in client.bar(colours=True)

        world.choose(NIGHT, "1")
        client.bar_shows(" 1 needs you ", without=["waiting", "working"])
        world.obk("inbox", "answer", elsewhere["id"], "--deny")
        client.bar_shows(CALM, without=["you"])

        world.wait(NIGHT)
        world.model.fail_with("sign-in")
        world.send(NIGHT, "Are you there?")
        setback(world, NIGHT)
        client.bar_shows("0:daily* 1:night failed", " 1 needs you ")
        world.model.recover()
        world.check(NIGHT)
        world.say(NIGHT, "You are signed in again.")
        client.bar_shows("1:night", CALM, without=["failed", "working"])
        at_rest(world)


@pytest.mark.slow
def test_a_codex_question_that_is_refused_in_its_tab_leaves_the_bar(make_world):
    world = make_world()
    world.seed()
    world.add(DEV, "codex")
    world.approval(DEV, "ask")
    world.up()
    with Client(world, DEV) as client:
        asks(world, DEV, "echo pruned")
        client.bar_shows("0:daily* waiting", " 1 needs you ")
        world.dismiss(DEV)
        client.bar_shows(CALM, without=["waiting", "working"])
        at_rest(world)


@pytest.mark.slow
def test_a_harness_that_died_is_marked_until_it_is_back(make_world):
    world = running(make_world(), others=[NIGHT])
    world.append("defaults.yaml", "recover: false\n")
    with Client(world, DEV) as client:
        world.kill(world.wait(NIGHT))
        client.bar_shows("0:daily* 1:night failed")
        world.up()
        client.bar_shows("1:night", CALM, without=["failed"])


def test_the_keys_go_round_the_tabs_that_need_you_and_open_the_inbox_for_the_rest(make_world):
    world = running(make_world(), others=[NIGHT, WEB])
    assert world.refusal("attach", "--next") == "obk: nothing needs you"
    assert "either a session or --next" in world.refusal("attach", DEV, "--next", status=2)
    world.send("@owner", "The pears are ripe.", by=DEV)
    asks(world, WEB, "touch from-web")
    night = asks(world, NIGHT, "touch from-night")
    assert world.obk("attach", "--next")["tab"] == world.session(WEB)["tab"]

    with Client(world, "--next") as client:
        assert client.tab() == WEB
        for label in (NIGHT, DEV, WEB):
            client.prefixed("j")
            client.arrives_at(label)
        assert "Inbox" not in client.shows("touch from-web")

        client.prefixed("w")
        tree = client.shows("night waiting", "daily waiting")
        assert re.findall(r"\d: (daily|night)( waiting)?", tree) == [
            ("daily", ""),
            ("night", " waiting"),
            ("daily", " waiting"),
        ]
        client.press("q")
        client.shows(without=["night waiting"])

        client.prefixed("i")
        client.shows("Inbox: 1 of 3", "> touch from-web", "a allow")
        client.step("a", "Inbox: 1 of 2", "Allowed: web/daily asks", "> touch from-night")
        world.until((world.bots / "bots/web/from-web").exists, WEB)
        client.leave_popup("Enter")
        client.arrives_at(NIGHT)
        client.bar_shows("1:night* waiting", " 2 need you ")
        assert not (world.bots / "bots/dev/from-night").exists()

        world.obk("inbox", "answer", night["id"], "--deny")
        world.check("@owner")
        world.send("@owner", "From a script.", by="@cron")
        items(world, 1)
        assert "has an open tab; see `obk inbox`" in world.refusal("attach", "--next")
        client.prefixed("j")
        client.shows("Inbox: 1 of 1", "From a script.")
        client.step("r", "Nothing needs you.")
        client.leave_popup("x")
        client.bar_shows(CALM)
        client.prefixed("i")
        client.shows("Nothing needs you.", "Any key leaves.")
        client.leave_popup("x")
        assert client.tab() == NIGHT


@pytest.mark.slow
def test_a_key_moves_only_the_client_that_it_was_pressed_in(make_world):
    world = running(make_world(), others=[WEB, "ops/daily"])
    asks(world, WEB, "echo web")
    with Client(world, DEV) as first, Client(world, "ops") as second:
        first.prefixed("j")
        first.arrives_at(WEB)
        assert second.tab() == "ops/daily"


@pytest.mark.parametrize(
    "bots",
    ["""it's "my" #1 $HOME; #(touch ran) #{pane_id} `x`""", "bots {a,b} ~! é " * 8 + "deep"],
    ids=["signs", "long"],
)
@pytest.mark.slow("long")
def test_the_keys_work_whatever_the_bots_folder_is_called(make_world, bots):
    world = running(make_world(bots=bots), others=[WEB])
    world.send("@owner", "The pears are ripe.", by=WEB)
    at_rest(world)
    world.host.tmux("set", "-g", "@obk_inbox", "9")
    with Client(world, DEV) as client:
        client.bar_shows(" 1 needs you ")  # attaching has the count renewed
        client.prefixed("j")
        client.arrives_at(WEB)
        client.prefixed("i")
        client.shows("Inbox: 1 of 1", "The pears are ripe.")
        client.step("r", "Nothing needs you.")
        client.leave_popup("q")
        client.bar_shows(CALM)
        client.prefixed("j")
        client.shows("Nothing needs you.")
    assert walk(world.folder, "ran") == []


@pytest.mark.parametrize("saved", [OWN, "\ufeff" + OWN.replace("\n", "\r\n").rstrip()], ids=["plain", "bom-crlf"])
@pytest.mark.slow("plain")
def test_the_users_keys_and_colours_are_applied_by_the_next_up(make_world, saved):
    world = running(make_world())
    world.send("@owner", "The pears are ripe.", by=DEV)
    before = pids(world)
    with Client(world, DEV) as client:
        client.bar_shows(" 1 needs you ")
        assert YELLOW in client.bar(colours=True)
        path = configure(world, saved)
        assert up_warnings(world) == []
        client.until(lambda: BLUE in client.bar(colours=True))
        client.prefixed("g")
        client.bar_shows("[pressed] 0:daily*", " 1 needs you ")

        path.unlink()
        assert up_warnings(world) == []
        client.until(lambda: YELLOW in client.bar(colours=True))
    assert pids(world) == before


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("bnid x kill-server", "line 4: unknown command: bnid"),
        ("set -g no-such-option on", "no-such-option"),
        ("bind x {", "syntax error"),
    ],
    ids=["command", "option", "brace"],
)
@pytest.mark.slow("option", "brace")
def test_a_mistake_in_the_users_file_is_a_warning_until_it_is_corrected(fleet, mistake, words):
    fleet.add(DEV)
    fleet.env["XDG_CONFIG_HOME"] = str(fleet.home / "settings")
    path = configure(fleet, f"{OWN}{mistake}\n", "settings")
    for _ in range(2):
        [warning] = up_warnings(fleet)
        assert str(path) in warning and words in warning
    fleet.say(DEV, "Still there?")
    fleet.send("@owner", "The pears are ripe.", by=DEV)
    with Client(fleet, DEV) as client:
        client.bar_shows(" 1 needs you ", "i:inbox")
        configure(fleet, OWN, "settings")
        assert up_warnings(fleet) == []
        client.until(lambda: BLUE in client.bar(colours=True))


@pytest.mark.parametrize(
    "more",
    ["", "set -g no-such-option on\n", "run-shell 'tmux list-sessions >/dev/null'\n", "set destroy-unattached on\n"],
    ids=["alone", "mistake", "plugin", "one-session"],
)
@pytest.mark.slow("mistake", "plugin", "one-session")
def test_the_users_file_cannot_make_tmux_end_the_sessions(make_world, more):
    world = running(make_world(), others=[WEB])
    before = pids(world)
    fatal = "set -g destroy-unattached on\nset -g exit-unattached on\nset -g exit-empty on\nset -g remain-on-exit off\n"
    configure(world, fatal + more)
    world.up()
    assert pids(world) == before
    with Client(world, DEV) as client:
        client.prefixed("d")
        client.shows("[exit 0]")
    assert pids(world) == before
    names = ("destroy-unattached", "exit-unattached", "exit-empty", "remain-on-exit")
    assert [world.host.tmux("show", "-gv", name).strip() for name in names] == ["off", "off", "off", "on"]
