"""`status` and `wait`, above all where no hook fires."""

import json
import os
import pty
import select
import signal
import subprocess
from unittest import mock

import pytest

import obk
from rigs.inside import context_of
from rigs.model import ESCALATE
from rigs.scenes import DEV, running
from rigs.world import HARNESSES, PROGRAM

ESCAPE = "\x1b"


class Waiter:
    """Waits one after another, each from the cursor of the one before."""

    def __init__(self, world, *flags):
        self.world, self.flags = world, flags
        self.cursor = world.obk("wait", "--for=turn-end", "--timeout=0", status=124)["cursor"]

    def next(self, timeout=60, status=0):
        answer = self.world.obk("wait", *self.flags, "--since", self.cursor, f"--timeout={timeout}", status=status)
        self.cursor = answer["cursor"]
        return answer["event"]

    def gist(self):
        return (event := self.next())["kind"], event.get("outcome") or event.get("waiting_for") or event["from"]

    def nothing(self, timeout=0):
        return self.next(timeout, status=124) is None


def begin(world, prompt):
    before = len(world.model.requests)
    world.type(DEV, prompt)
    return world.model.wait_for(prompt, before)


def escape(world):
    world.host.type(row := world.session(DEV), ESCAPE)
    world.wait(DEV)
    if row["harness"] == "claude":  # it gives the prompt back
        world.host.type(row, "\x15")
        world.until(lambda: not world.obk("session", "screen", "--bot", "dev")["draft"], DEV)


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
def test_status_and_wait_stay_right_after_escape_an_api_error_and_kill_9(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness)
    if harness != "pi":
        world.approval(DEV, "ask")
    world.up()
    waiter = Waiter(world, "--bot", "dev")

    def seen():
        return tuple(world.session(DEV)[key] for key in ("state", "last_turn", "last_message"))

    request = begin(world, "think @@stall@@")
    working = world.wait(DEV, "working")
    assert waiter.nothing(timeout=3)
    world.model.release()
    assert waiter.next().items() >= {"kind": "turn-end", "outcome": "finished", "last_message": request.reply}.items()
    assert seen() == ("idle", "finished", request.reply)
    assert world.session(DEV)["since"] > working["since"] and world.session(DEV)["model"] == request.model

    begin(world, "think again @@stall@@")
    escape(world)
    assert world.until(lambda: seen()[:2] == ("idle", "interrupted"), DEV)
    assert waiter.gist() == ("turn-end", "interrupted")

    world.append("defaults.yaml", "recover: false\n")
    # Nobody waits during these, and none of them is missed.
    begin(world, "and again @@stall@@")
    escape(world)
    begin(world, "break @@fail@@")
    world.until(lambda: seen()[:2] == ("idle", "failed"), DEV)
    assert "scripted failure" in seen()[2] and "failed" in world.run("status").stdout.splitlines()[1]
    expected = [("turn-end", "interrupted"), ("turn-end", "failed")]
    if harness != "pi":
        begin(world, f"ask @@run touch {world.folder}/made {ESCALATE}@@")
        assert world.wait(DEV, "waiting")["waiting_for"] == "whether to run a tool"
        world.dismiss(DEV)
        expected += [("attention", "whether to run a tool"), ("turn-end", "interrupted")]
    begin(world, "die @@stall@@")
    world.kill(world.session(DEV))
    world.wait(DEV, "stopped")
    assert [waiter.gist() for _ in range(len(expected) + 1)] == [*expected, ("stopped", "died")]
    assert waiter.nothing() and world.hook_errors() == ""


def test_a_death_ends_any_wait_and_is_not_missed_across_a_restart(make_world, host):
    world = running(make_world(host))
    waiter = Waiter(world, "--for", "mail")
    blocked = world.start("wait", "--for=turn-end", "--since", waiter.cursor)
    world.kill(world.session(DEV))
    assert blocked.communicate()[0].startswith(f"{DEV} died.")
    assert world.obk("wait", "--bot", "dev")["event"]["outcome"] == "was not running"
    assert world.obk("wait", "--timeout=0", status=124)["event"] is None
    world.up()
    world.kill(world.wait(DEV))
    world.wait(DEV, "stopped")
    world.up()
    world.obk("retire", "--bot", "dev")
    waiter.flags += ("--bot", "dev")
    assert [waiter.gist() for _ in range(3)] == [("stopped", "died"), ("stopped", "died"), ("stopped", "closed")]


def test_a_letters_cursor_comes_after_a_death_that_nobody_had_seen(make_world):
    world = running(make_world())
    world.kill(world.session(DEV))
    world.wait(DEV, "stopped")
    sent = world.send(DEV, "hello")
    world.up()
    assert world.obk("wait", "--since", sent["cursor"])["event"]["outcome"] == "finished"


def test_the_death_of_a_harness_that_orca_resumed_without_hooks_ends_a_wait(make_world):
    world = running(make_world("orca"), "pi")
    before = world.session(DEV)
    world.host.fake.reboot({before["tab"]: f"pi --session '{world.records(before['conversation'])[0]}'"})
    world.until(lambda: world.session(DEV)["resumed_by_host"])
    row = world.wait(DEV)
    with context_of(world.bots) as ctx, mock.patch.dict(os.environ, world.env):
        obk.settle_events(ctx.state)
        cursor = obk.EVENTS.last_id(ctx.state)
        obk.add_event(ctx.state, "a mark, to come back after the first look", DEV, {})
        news = obk.follow_events(ctx, "dev", None, cursor, 30)
        next(news)
        world.kill(row)
        assert next(news).kind == "stopped"


def test_a_first_wait_and_its_cursors_give_every_open_question_and_unread_letter(fleet):
    labels = [DEV, "dev/other"]
    for label in labels:
        fleet.add(label, "claude", "--prompt", "may I @@ask@@")
    fleet.up()
    for label in labels:
        fleet.wait(label, "waiting")
        fleet.send("@owner", "Help.", by=label)
    events, since = [], []
    for _ in range(4):
        answer = fleet.obk("wait", *since, "--timeout=60")
        events, since = [*events, answer["event"]], ["--since", answer["cursor"]]
    assert {each.get("id") or each["session"] for each in events} == {"daily", "other", "1", "2"}
    assert fleet.obk("wait", *since, "--timeout=0", status=124)


@pytest.mark.real
def test_claude_code_is_idle_between_turns_while_a_command_or_a_subagent_runs_behind(make_world):
    world = make_world(real=True)
    world.seed()
    world.add(DEV)
    world.approval(DEV, "ask")
    world.up()
    waiter = Waiter(world)
    world.say(DEV, f"serve @@run Bash{json.dumps({'command': 'sleep 100', 'run_in_background': True})}@@")
    begin(world, "think @@stall@@")
    escape(world)
    assert [waiter.gist(), waiter.gist()] == [("turn-end", "finished"), ("turn-end", "interrupted")]
    task = {"description": "Think", "prompt": "ponder @@stall@@", "run_in_background": True}
    world.model.script = lambda request: f"Agent{json.dumps(task)}" if "hand it on" in request.news else None
    assert world.obk("session", "send", "--bot=dev", "--text=hand it on", "--wait")["answer"]
    world.model.wait_for("ponder")
    assert world.obk("session", "send", "--bot=dev", "--text=Are you free?", "--wait")["answer"]
    assert world.session(DEV)["state"] == "idle"


def test_a_question_is_told_once_and_at_once_to_a_wait_with_no_cursor(fleet):
    fleet.misbehave("claude", "trust")
    fleet.add(DEV)
    fleet.add("early/daily", "pi")
    waiter = Waiter(fleet, "--for", "attention")
    fleet.up()
    first = fleet.obk("wait", "--for=attention")
    assert first["event"].items() >= {"bot": "dev", "waiting_for": "whether to trust the folder"}.items()
    assert fleet.obk("wait", "--since", first["cursor"], "--timeout=0", status=124)
    assert waiter.gist() == ("attention", "whether to trust the folder") and waiter.nothing()
    assert fleet.obk("wait", "--bot=dev")["event"]["kind"] == "attention"
    assert fleet.obk("wait", "--bot=early", "--timeout=0", status=124)
    _, *lines, last = fleet.run("status").stdout.splitlines()
    rows = [line.split()[:2] for line in lines]
    assert rows == [[DEV, "waiting"], ["early/daily", "idle"], ["bot-father/daily", "paused"]]
    assert last == "1 thing needs the owner; see `obk inbox`."


def test_a_wait_for_mail_takes_none_and_is_for_ones_own_unless_a_bot_is_named(fleet):
    for label in (DEV, "other/daily"):
        fleet.add(label)
    everything, of_dev = Waiter(fleet), Waiter(fleet, "--bot", "dev", "--for", "mail")
    fleet.send("other/daily", "One.")
    fleet.send("@ci", "Two.", by=DEV)
    assert [everything.gist(), everything.gist()] == [("mail", "@owner"), ("mail", DEV)]
    assert of_dev.gist() == ("mail", DEV) and of_dev.nothing()
    for flags in ([], ["--since=0"]):
        assert fleet.obk("wait", "--for=mail", *flags, env=fleet.acting_as("@ci"))["event"]["id"] == "2"
    assert fleet.check("@ci") == ["Two."]


def test_another_bot_gets_only_the_start_of_an_answer(make_world):
    world = running(make_world(), others=["other/daily"])
    waiter = Waiter(world)
    world.model.script = lambda request: setattr(request, "words", "scripted reply 0" * 20)
    reply = world.say(DEV, "say a lot").reply
    assert waiter.next()["last_message"] == reply and len(world.session(DEV)["last_message"]) == 200
    theirs = world.obk("wait", f"--since={int(waiter.cursor) - 1}", env=world.acting_as("other/daily"))
    assert len(theirs["event"]["last_message"]) == 200


def test_a_wrong_wait_is_refused_at_once(fleet):
    for flag, status, says in [
        ("--for=lunch", 2, "turn-end, attention or mail"),
        ("--since=99", 2, "no cursor"),
        ("--timeout=soon", 2, "seconds"),
        ("--session=daily", 2, "needs --bot"),
        ("--bot=nobody", 1, "no bot"),
    ]:
        assert says in fleet.obk("wait", flag, status=status)["error"]["message"]


def test_status_watch_redraws_on_a_terminal_and_prints_changes_elsewhere(fleet):
    fleet.add(DEV)
    ours, theirs = pty.openpty()
    drawn = subprocess.Popen([*PROGRAM, "status", "--watch", "--bots", fleet.bots], env=fleet.env, stdout=theirs)
    piped = fleet.start("status", "--watch", "--json")
    seen = {ours: b"", piped.stdout.fileno(): b""}

    def both_show(*texts):
        for stream in select.select(list(seen), [], [], 0)[0]:
            seen[stream] += os.read(stream, 1 << 16)
        return all(text in shown for text, shown in zip(texts, seen.values(), strict=True))

    try:
        fleet.until(lambda: both_show(DEV.encode(), b'"unread": {}'))
        fleet.send("@owner", "Look.")
        fleet.until(lambda: both_show(b"@owner has 1 unread letter", b'"unread": {"@owner": 1}'))
        assert seen[ours].count(b"\x1b[H") >= 2
    finally:
        for process in (drawn, piped):
            process.send_signal(signal.SIGINT)
    assert (drawn.wait(), piped.wait()) == (0, 0)
