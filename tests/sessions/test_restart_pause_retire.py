"""Restart, pause, unpause and retire: no conversation is lost, and every refusal comes before the first close."""

import json
import shlex
import subprocess
import sys

import pytest

from obk import yaml_load
from rigs.folders import walk
from rigs.scenes import DEV, DUTY, running
from rigs.world import FATHER

OTHER = "dev/other"
BOT, DAILY = ("--bot", "dev"), ("--bot", "dev", "--session", "daily")
# It goes with the test's folder, whatever the test did.
LINGER = """\
import os, signal, sys, time
if sys.argv[1] == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.symlink(str(os.getpid()), f"{__file__}.{sys.argv[1]}")
while os.path.exists(__file__):
    time.sleep(0.2)
"""


def start_without_hooks(world):
    """Give Codex a turn that it reports to nobody. Returns the file whose removal ends its silence."""
    world.seed()
    world.add(DEV, "codex", "--prompt", DUTY)
    silence = world.misbehave("codex", "no-hooks")
    world.up()
    world.model.wait_for(DUTY)
    return silence


def pids(world):
    return {label: row["pid"] for label, row in world.sessions().items() if row["pid"]}


def names(tabs):
    return sorted(tab["name"] for tab in tabs)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def linger(world, name):
    if not (script := world.folder / "linger.py").exists():  # an earlier one may be reading it
        script.write_text(LINGER)
    return shlex.join([sys.executable, "-I", "-S", str(script), name])


def lingering(world, name):
    link = world.folder / f"linger.py.{name}"
    world.until(link.is_symlink)
    return int(link.readlink().name)


def by_itself(world, label, line):
    """Have a session run an obk command on itself. Returns the outcome, which comes after its turn."""
    log = world.bots / ".obk/logs/deferred.log"
    log.unlink(missing_ok=True)
    before = len(world.model.requests)
    world.type(label, f"go @@run obk {line} --json@@")
    world.model.wait_for('"deferred": true', before)
    world.until(lambda: log.exists() and "\n}\n" in log.read_text(), timeout=90)
    _, _, outcome = log.read_text().partition("\n")
    assert "obk: " not in outcome
    return json.loads(outcome)


# Restart and pause


@pytest.mark.parametrize(("harness", "host"), [("claude", "orca"), ("codex", "tmux"), ("pi", "tmux")])
@pytest.mark.thorough("pi")
def test_a_pause_and_a_restart_keep_the_conversation_and_bring_in_changes(make_world, real, harness, host):
    world = running(make_world(host, real), harness)
    world.say(DEV, "remember the heron")
    first = world.session(DEV)

    assert names(world.obk("pause", *DAILY)["closed"]) == ["daily"]
    assert not is_alive(first["pid"])
    assert world.obk("unpause", *DAILY)["tabs"][0]["resumed"]
    request = world.say(DEV, "remember the otter")
    assert [request.text.count(text) for text in (DUTY, "remember the heron")] == [1, 1]

    second = world.session(DEV)
    world.obk("bot", "change", *BOT, "--charter", "A charter about quinces.")
    world.obk("session", "change", *DAILY, "--prompt", "Prune the vines.")
    assert world.obk("restart", *DAILY)["tabs"][0]["resumed"]
    assert not is_alive(second["pid"]) and world.obk("restart", "--stale")["stale"] == []
    request = world.say(DEV, "what do you recall")
    expected = ("remember the heron", "remember the otter", "A charter about quinces.", "Prune the vines.")
    assert {text: request.text.count(text) for text in expected} == dict.fromkeys(expected, 1)
    assert world.obk("restart", "--stale")["stale"] == []
    assert (world.entry(DEV)["session"], world.history(DEV)) == (first["conversation"], [])
    assert (len(world.host.titles()), world.hook_errors()) == (1, "")


def test_restart_closes_only_the_sessions_asked_for(make_world, host):
    world = running(make_world(host), others=[OTHER, "dev/resting", "web/daily"])
    world.obk("pause", *BOT, "--session", "resting")
    if host == "orca":
        world.host.fake.open_tab(world.bots / "bots/dev", "mine")
    else:
        world.host.tmux("new-window", "-d", "-t", "=dev:", "-n", "mine", "/bin/sh")
    before, titles = pids(world), world.host.titles()

    assert names(world.obk("restart", *DAILY)["closed"]) == ["daily"]
    after = pids(world)
    assert [label for label in before if before[label] != after[label]] == [DEV]

    world.kill(world.session(DEV))
    world.wait(DEV, "stopped")
    answer = world.obk("restart", *BOT)
    assert {tab["name"]: tab["resumed"] for tab in answer["tabs"]} == {"daily": True, "other": False}
    assert [label for label, pid in pids(world).items() if after[label] == pid] == ["web/daily"]
    assert world.host.titles() == titles


def test_what_is_paused_stays_closed_until_it_is_unpaused(make_world, host):
    world = running(make_world(host), others=[OTHER])
    written, conversation = world.read("bots/dev/bot.yaml"), world.entry(DEV)["session"]
    assert "obk unpause --bot dev --session daily" in world.run("pause", *DAILY).stdout
    assert not world.obk("pause", *DAILY)["changed"]
    assert "obk unpause --bot dev --session daily" in world.refusal("restart", *DAILY)
    assert list(world.up(*BOT)) == [OTHER]

    assert names(world.obk("pause", *BOT)["closed"]) == ["other"]
    assert "obk unpause --bot dev`" in world.refusal("restart", *BOT)
    assert "obk unpause --bot dev`" in world.refusal("unpause", *DAILY)
    assert (world.up(), world.host.titles()) == ({}, [])
    assert {row["state"] for row in world.sessions().values()} == {"paused"}

    # The session's own pause outlasts the bot's.
    assert names(world.obk("unpause", *BOT)["tabs"]) == ["other"]
    assert world.obk("unpause", *DAILY)["changed"]
    again = world.obk("unpause", *DAILY)
    assert (again["changed"], again["tabs"][0]["outcome"]) == (False, "running")
    assert (world.session(DEV)["conversation"], world.read("bots/dev/bot.yaml")) == (conversation, written)


def test_nothing_is_closed_while_one_session_could_not_start_again(make_world):
    world = running(make_world(), others=[OTHER])
    before, config = pids(world), world.read("bots/dev/bot.yaml")

    def refuses(says, **how):
        for command in ("restart", "pause"):
            assert says in world.refusal(command, *BOT, **how)

    # Each fault is the last session's, so a check made along the way would already have closed the first.
    for name, text, says in [
        ("bot.yaml", config + "    prompt_file: gone.md\n", "gone.md"),
        ("bot.yaml", config + "    effort: heroic\n", "has no effort 'heroic'"),
        ("bot.yaml", config + "  oops: [\n", "bot.yaml"),
        ("sessions.yaml", "sessions: [\n", "sessions.yaml"),
        (".claude/settings.json", "{", "settings.json"),
    ]:
        good = world.read(f"bots/dev/{name}")
        world.write(f"bots/dev/{name}", text)
        refuses(says)
        assert world.read(f"bots/dev/{name}") == text
        world.write(f"bots/dev/{name}", good)
    hidden = (world.tools / "claude").rename(world.folder / "claude")
    refuses("not on PATH")
    hidden.rename(world.tools / "claude")

    argv = ["claude", "--resume", world.entry(DEV)["session"]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=world.bots / "bots/dev", env=world.env, **pipes) as outside:
        world.until((world.harness_folder("claude") / f"sessions/{outside.pid}.json").exists)
        refuses(f"open in process {outside.pid}")
    assert world.read("bots/dev/bot.yaml") == config

    world.append("bots/dev/bot.yaml", "    extra_args: [--add-dir, /]\n")
    assert "nobody has granted" in world.refusal("restart", *BOT)
    assert pids(world) == before
    # Asking for something must not ward off a pause.
    assert names(world.obk("pause", *BOT)["closed"]) == ["daily", "other"]


def test_a_conversation_that_the_book_cannot_name_is_not_closed(make_world, host):
    world = make_world(host)
    silence = start_without_hooks(world)
    row, [record] = world.wait(DEV), walk(world.home, "rollout-*.jsonl")
    for command in ("restart", "pause"):
        line = world.refusal(command, *BOT)
        assert all(part in line for part in (DEV, "sessions.yaml", record.stem[-36:], "obk session adopt"))
    assert world.session(DEV) == row

    silence.unlink()
    world.obk("session", "adopt", *DAILY, "--conversation", record.stem[-36:])
    assert world.obk("restart", *BOT)["tabs"][0]["resumed"]
    assert world.model.requests[0].reply in world.say(DEV, "hello").text


@pytest.mark.slow
def test_a_tab_whose_unnamed_harness_has_quit_is_restarted_but_not_paused(make_world, host):
    world = make_world(host)
    silence = start_without_hooks(world)
    world.kill(world.wait(DEV))
    world.until(lambda: (row := world.session(DEV))["state"] == "stopped" and row["since"], DEV)
    row = world.session(DEV)
    assert "cannot name the conversation" in world.refusal("pause", *BOT)
    assert world.session(DEV) == row

    silence.unlink()
    [tab] = world.obk("restart", *BOT)["tabs"]
    assert (tab["resumed"], len(tab["unclaimed"])) == (False, 1)
    assert world.heard(DEV, DUTY, 1).text.count(DUTY) == 1


@pytest.mark.slow
def test_nothing_changes_while_orca_is_down_or_a_tab_runs_something_else(make_world):
    world = running(make_world("orca"), others=[OTHER])
    orca, other, config = world.host.fake, world.session(OTHER), world.read("bots/dev/bot.yaml")
    for quirk in ({"running": False}, {"fail": "terminal list"}):
        orca.set(**{"running": True} | quirk)
        for command in ("restart", "pause", "retire"):
            assert "Orca" in world.refusal(command, *BOT)
    orca.set(fail=None)

    world.kill(other)
    world.wait(OTHER, "stopped")
    world.host.type(other, "sh -c 'echo bu''sy; read answer'\r")
    world.until(lambda: "busy" in world.host.screen(other))
    before = world.sessions()
    for words in (["restart"], ["pause"], ["retire"], ["retire", "--session", "other"]):
        assert "running something else" in world.refusal(*words, *BOT)
    assert (world.sessions(), world.read("bots/dev/bot.yaml")) == (before, config)
    assert before[DEV]["pid"]


@pytest.mark.slow
def test_a_tab_that_orca_will_not_close_is_neither_doubled_nor_retired(make_world):
    worlds = {command: running(make_world("orca")) for command in ("restart", "retire")}
    before = {command: world.sessions() for command, world in worlds.items()}
    for world in worlds.values():
        world.host.fake.set(fail="terminal close")
    # Side by side, since each waits for the tab to go.
    for command, process in {command: world.start(command, *DAILY) for command, world in worlds.items()}.items():
        assert "still there" in process.communicate(timeout=120)[1]
        world = worlds[command]
        assert (process.returncode, world.sessions(), len(world.launches())) == (1, before[command], 1)


def test_bot_father_and_its_daily_are_never_paused_or_retired(make_world):
    world = make_world()
    world.init()
    world.add("bot-father/notes")
    world.up()
    father, before = ("--bot", "bot-father"), pids(world)
    for command in ("pause", "retire"):
        for flags in ((), ("--session", "daily")):
            assert "manages the fleet" in world.refusal(command, *father, *flags)
    for command in ("restart", "pause", "unpause", "retire"):
        assert "nobody" in world.refusal(command, "--bot", "nobody")
        assert "nothing" in world.refusal(command, *father, "--session", "nothing")
    assert "--bot" in world.refusal("restart", status=2)
    world.obk("bot", "create", "--name", "empty", "--harness", "claude")
    assert "has no session" in world.refusal("restart", "--bot", "empty")
    assert pids(world) == before

    world.obk("pause", *father, "--session", "notes")
    world.obk("retire", *father, "--session", "notes")
    assert names(world.obk("restart", *father)["closed"]) == ["daily"]
    assert (list(pids(world)), world.host.titles()) == ([FATHER], ["bot-father daily", "bot-father ops"])


# Retire


def test_a_retired_session_leaves_its_conversations_in_the_book_and_nothing_to_a_namesake(make_world, host):
    world = running(make_world(host), "claude", "--work-dir", "work/daily", others=[OTHER])
    first = world.entry(DEV)["session"]
    world.clear(DEV)
    world.say(DEV, "remember the heron")
    row, other, notes = world.session(DEV), world.session(OTHER), world.write("bots/dev/work/daily/notes", "mine")

    assert names(world.obk("retire", *DAILY)["closed"]) == ["daily"]
    assert world.obk("retire", *DAILY)["closed"] == []
    book = yaml_load(world.read("bots/dev/sessions.yaml"))
    [retired] = book["retired"]
    assert (retired["name"], retired["session"], retired["work_dir"]) == ("daily", row["conversation"], "work/daily")
    assert ([past["session"] for past in retired["history"]], list(book["sessions"])) == ([first], ["other"])
    assert not is_alive(row["pid"]) and notes.exists() and world.records(row["conversation"])
    assert (list(world.up()), world.session(OTHER), len(world.host.titles())) == ([OTHER], other, 1)

    world.add(DEV)
    assert not world.up()[DEV]["resumed"]
    assert "heron" not in world.say(DEV, "what do you recall").text


def test_retire_closes_nothing_unless_it_can_take_the_session_out_of_bot_yaml(fleet):
    fleet.add(DEV)
    # Without `other`, the blank line would become part of the `|+` text.
    text = "harness: claude\nsessions:\n- name: daily\n  prompt: |+\n    Tend.\n- name: other\n\ncolour: green\n"
    fleet.write("bots/dev/bot.yaml", text)
    fleet.up()
    before = pids(fleet)
    assert "make it by hand" in fleet.refusal("retire", *BOT, "--session", "other")
    assert pids(fleet) == before


def test_retire_stops_what_the_session_left_in_its_work_dir_and_nothing_else(make_world, host):
    world = make_world(host)
    world.seed()
    for label in (DEV, OTHER):
        world.add(label, "claude", "--work-dir", "work/shared")
    world.up()
    work = world.bots / "bots/dev/work/shared"
    lines = [
        "exec >/dev/null 2>&1; cd work/shared; mkdir deep",
        f"(cd deep; {linger(world, 'detached')} &)",
        f"({linger(world, 'stubborn')} &)",
        f"( ( (cd /; exec env -i {linger(world, 'child')}) & exec {linger(world, 'parent')}) &)",
        f"(cd /; {linger(world, 'elsewhere')} &)",
        f"(env -i {linger(world, 'unmarked')} &)",
        f"env -i {linger(world, 'in-front')}",
    ]
    world.write("bots/dev/daily.sh", "\n".join(lines))
    world.write("bots/dev/other.sh", f"cd work/shared; {linger(world, 'siblings')} >/dev/null 2>&1 &")
    world.type(DEV, "go @@run sh daily.sh@@")
    world.say(OTHER, "go @@run sh other.sh@@")
    with subprocess.Popen(shlex.split(linger(world, "owners")), cwd=work) as owners:
        try:
            stopped = {name: lingering(world, name) for name in ("detached", "stubborn", "parent", "child", "in-front")}
            left = {name: lingering(world, name) for name in ("unmarked", "siblings", "owners")}
            everyone = stopped | left | {"elsewhere": lingering(world, "elsewhere")}
            said = world.run("retire", *DAILY).stdout.splitlines()
            assert [name for name, pid in everyone.items() if is_alive(pid)] == [*left, "elsewhere"]
        finally:
            owners.kill()
    fates = {name: line.split(":")[0] for name, pid in everyone.items() for line in said if f"process {pid}," in line}
    assert fates == dict.fromkeys(stopped, "Stopped") | dict.fromkeys(left, "Left running")
    assert world.session(OTHER)["state"] == "idle"


def test_retire_knows_what_a_session_that_orca_resumed_left_running(make_world):
    world = running(make_world("orca"), others=[OTHER])
    rows = [world.session(label) for label in (DEV, OTHER)]
    world.say(OTHER, "hello")
    world.host.fake.reboot({row["tab"]: f"claude --resume {row['conversation']}" for row in rows})
    # With no work dir, both work in the bot's folder.
    for label, name in ((DEV, "its-own"), (OTHER, "siblings")):
        world.write(f"bots/dev/{name}.sh", f"{linger(world, name)} >/dev/null 2>&1 &")
        world.say(label, f"go @@run sh {name}.sh@@")
    own, siblings = lingering(world, "its-own"), lingering(world, "siblings")
    assert [(each["pid"], each["stopped"]) for each in world.obk("retire", *DAILY)["processes"]] == [(own, True)]
    assert (is_alive(own), is_alive(siblings), world.session(OTHER)["state"]) == (False, True, "idle")


@pytest.mark.thorough("tmux")
def test_a_retired_bot_moves_whole_and_never_over_an_earlier_one(make_world, host):
    world = running(make_world(host), "claude", "--work-dir", "work/daily", others=[OTHER, "web/daily"])
    world.write("bots/dev/serve.sh", f"cd work/daily; {linger(world, 'server')} >/dev/null 2>&1 &")
    world.say(DEV, "go @@run sh serve.sh@@")
    server, before, conversation = lingering(world, "server"), pids(world), world.entry(DEV)["session"]

    answer = world.obk("retire", *BOT)
    assert (names(answer["closed"]), answer["moved"]) == (["daily", "other"], str(world.bots / "retired/dev"))
    assert [each["pid"] for each in answer["processes"] if each["stopped"]] == [server]
    assert [pid for pid in [server, *before.values()] if is_alive(pid)] == [before["web/daily"]]
    assert conversation in world.read("retired/dev/sessions.yaml")
    assert (list(world.up()), len(world.host.titles())) == (["web/daily"], 1)
    if host == "orca":
        assert [project["path"] for project in world.host.fake.projects()] == [str(world.bots / "bots/web")]
    assert world.obk("retire", *BOT)["moved"] == answer["moved"]

    world.add(DEV)
    assert not world.up()[DEV]["resumed"]
    assert world.obk("retire", *BOT)["moved"] == str(world.bots / "retired/dev-2")
    assert conversation in world.read("retired/dev/sessions.yaml")
    assert not (world.bots / "bots/dev").exists()


def test_a_bot_stays_while_its_orca_project_holds_a_strange_tab_or_is_still_listed(make_world):
    world = running(make_world("orca"))
    orca, row = world.host.fake, world.session(DEV)
    mine = orca.open_tab(world.bots / "bots/dev", "mine")
    assert "1 tab(s) that obk did not open" in world.refusal("retire", *BOT)
    world.host.close({"tab": mine["tabId"]})
    world.until(lambda: len(world.host.titles()) == 1)
    orca.set(fail="project setups")
    assert "project setups" in world.refusal("retire", *BOT)
    assert world.session(DEV) == row

    orca.set(fail="project setup-delete")
    assert "project setup-delete" in world.refusal("retire", *BOT)
    assert (world.bots / "bots/dev/bot.yaml").exists() and not (world.bots / "retired/dev").exists()
    orca.set(fail=None)
    assert world.obk("retire", *BOT)["project"] == "removed"
    assert (orca.projects(), (world.bots / "retired/dev/bot.yaml").exists()) == ([], True)


# A session that acts on itself


@pytest.mark.parametrize(("harness", "host"), [("claude", "tmux"), ("codex", "orca"), ("pi", "orca")])
@pytest.mark.thorough("codex", "pi")
def test_a_session_that_restarts_itself_comes_back(make_world, real, harness, host):
    world = make_world(host, real)
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY)
    world.approval(DEV, "dangerously-skip")
    world.up()
    world.heard(DEV, DUTY)
    before = world.session(DEV)
    [tab] = by_itself(world, DEV, "restart --bot dev")["tabs"]
    assert (tab["outcome"], tab["resumed"], is_alive(before["pid"])) == ("started", True, False)
    # The turn that asked was over before the tab closed.
    last_reply = world.model.requests[-1].reply
    request = world.say(DEV, "what do you recall")
    assert (request.text.count(DUTY), last_reply in request.text) == (1, True)
    assert (world.session(DEV)["conversation"], len(world.host.titles())) == (before["conversation"], 1)


@pytest.mark.thorough("orca")
def test_a_session_can_pause_and_retire_itself_and_its_bot_but_no_other_bot(make_world, host):
    world = running(make_world(host), others=[OTHER, "web/daily"])
    before = pids(world)
    world.write("bots/web/try.sh", "for command in restart pause retire; do obk $command --bot dev; done")
    world.say("web/daily", "go @@run sh try.sh@@")
    assert world.model.requests[-1].text.count("only with --bot web") == 3
    assert pids(world) == before

    assert names(by_itself(world, DEV, "pause --bots ../.. --bot dev --session daily")["closed"]) == ["daily"]
    assert world.session(DEV)["state"] == "paused"
    assert names(by_itself(world, OTHER, "retire --bot dev --session other")["closed"]) == ["other"]
    assert by_itself(world, "web/daily", "retire --bot web")["moved"] == str(world.bots / "retired/web")
    assert (list(world.sessions()), world.host.titles()) == ([FATHER, DEV], [])
    assert not any(map(is_alive, before.values()))


# restart --stale


def reasons(answer):
    return {f"{each['bot']}/{each['session']}": each["reasons"] for each in answer["stale"]}


def test_stale_restarts_only_what_runs_on_outdated_settings(make_world, host):
    world = running(make_world(host), others=[OTHER, "dev/closed", "web/daily"])
    world.obk("down", *BOT, "--session", "closed")
    assert "No session is stale" in world.run("restart", "--stale").stdout
    before = pids(world)
    for session in ("daily", "closed"):
        world.obk("session", "change", *BOT, "--session", session, "--model", "opus")
    world.replace("bots/web/bot.yaml", "The charter of web.", "Edited by hand.")

    assert reasons(world.obk("restart", "--stale", *BOT)) == {DEV: ["its model changed"]}
    assert "opus" in world.launches()[-1]["argv"]
    assert reasons(world.obk("restart", "--stale")) == {"web/daily": ["its AGENTS.md changed"]}
    after = pids(world)
    assert (after.keys(), [label for label in after if after[label] == before[label]]) == (before.keys(), [OTHER])
    assert world.obk("restart", "--stale")["stale"] == []
    assert world.say(DEV, "hello").text.count(DUTY) == 1


@pytest.mark.slow
def test_stale_waits_for_a_turn_and_leaves_a_draft_or_a_question(make_world, host):
    world = running(make_world(host), others=["dev/asking", "dev/drafting", "dev/idle"])
    world.type("dev/asking", "go @@ask@@")
    drafting = world.wait("dev/drafting")
    world.host.type(drafting, "half a thought")
    world.until(lambda: "half a thought" in world.host.screen(drafting))
    world.type(DEV, "think @@stall@@")
    stalled = world.model.wait_for("think @@stall@@")
    world.wait("dev/asking", "waiting")
    world.obk("bot", "change", *BOT, "--charter", "A new charter.")
    before = pids(world)
    assert "it is working" in world.refusal("restart", "--stale", *DAILY, "--timeout", "0")

    restart = world.start("restart", "--stale")
    # The last in line is not held up by the first.
    world.until(lambda: pids(world).get("dev/idle") not in (None, before["dev/idle"]))
    assert pids(world)[DEV] == before[DEV]
    world.model.release()
    asking, draft = restart.communicate(timeout=120)[1].splitlines()
    assert restart.returncode == 1
    assert "dev/asking was not restarted: it asks whether to run a tool" in asking
    assert "dev/drafting was not restarted: its composer holds a draft" in draft
    assert [label for label, pid in pids(world).items() if pid == before[label]] == ["dev/asking", "dev/drafting"]
    assert "half a thought" in world.host.screen(drafting)
    assert stalled.reply in world.say(DEV, "hello").text


@pytest.mark.slow
def test_stale_relaunches_what_orca_resumed_with_the_flags_of_bot_yaml(make_world):
    world = make_world("orca")
    world.seed()
    lines = {
        "claude": "claude --resume {id} --dangerously-skip-permissions",
        "codex": "codex resume {id} --dangerously-bypass-approvals-and-sandbox",
        "pi": "pi --session '{record}'",
    }
    for harness in lines:
        world.add(f"{harness}/daily", harness, "--prompt", f"Mind the {harness} orchard.")
    world.up()
    restore = {}
    for harness, line in lines.items():
        world.heard(f"{harness}/daily", f"Mind the {harness} orchard.")
        row = world.session(f"{harness}/daily")
        restore[row["tab"]] = line.format(id=row["conversation"], record=world.records(row["conversation"])[0])
    world.host.fake.reboot(restore)
    for harness in lines:
        assert world.wait(f"{harness}/daily")["resumed_by_host"]
    # Without obk's extension, Pi would begin a conversation that nobody books.
    assert "obk restart --stale" in world.refusal("session", "clear", "--bot", "pi")

    answer = world.obk("restart", "--stale")
    assert reasons(answer) == {f"{harness}/daily": ["Orca resumed it with its own flags"] for harness in lines}
    assert [tab["resumed"] for tab in answer["tabs"]] == [True] * 3
    for harness in lines:
        launch = world.launches(harness)[-1]
        assert (launch["env"]["OBK_SESSION"], "dangerously" in str(launch["argv"])) == (f"{harness}/daily", False)
    assert (world.obk("restart", "--stale")["stale"], len(world.host.titles())) == ([], 3)


def test_a_caller_that_is_stale_itself_goes_last(make_world):
    world = running(make_world(), others=[OTHER])
    world.obk("bot", "change", *BOT, "--charter", "A new charter.")
    before = pids(world)
    world.type(DEV, "go @@run obk restart --stale --bot dev@@")
    assert "dev/other  started" in world.model.wait_for("End your turn now").text
    world.until(lambda: "started with its conversation" in world.read(".obk/logs/deferred.log"), DEV)
    after = pids(world)
    assert (after.keys(), set(after.values()) & set(before.values())) == (before.keys(), set())
    assert world.obk("restart", "--stale")["stale"] == []
