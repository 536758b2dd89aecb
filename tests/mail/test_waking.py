"""A letter wakes its receiver, whatever that is doing, and disturbs nobody at its keyboard."""

import itertools
import json
import os
import subprocess
import time

import pytest

import obk
from rigs.inside import state_of
from rigs.model import ESCALATE
from rigs.scenes import DEV, running
from rigs.scripts import NOTICE, reads_mail
from rigs.world import HARNESSES

DRAFT = "half a thought"
ESCAPE = "\x1b"


class Receiver:
    """dev/daily, with a model that reads its mail."""

    def __init__(self, world):
        self.world, self.model, self.numbers = world, world.model, itertools.count()
        self.model.script = reads_mail

    def send(self, *flags):
        text = f"letter number {next(self.numbers)}."
        return self.world.send(DEV, text, *flags) | {"text": text}

    def reads(self, sent):
        """Wait until the model has the letter, in the conversation on the screen."""
        request = self.model.wait_for(f"> {sent['text']}")
        self.world.heard(DEV, sent["text"], self.model.requests.index(request))
        self.world.until(lambda: "scripted reply" in self.world.host.screen(self.world.session(DEV)), DEV)
        assert self.world.letter(sent)["state"] == "read"
        assert not any(DRAFT in each.text for each in self.model.requests)
        return request

    def draft(self):
        return self.world.obk("session", "screen", "--bot", "dev")["draft"]

    def press(self, keys):
        self.world.host.type(self.world.session(DEV), keys)

    def type_draft(self):
        self.press(DRAFT)
        self.world.until(lambda: self.draft() == DRAFT, DEV)

    def erase_draft(self):
        self.press("\x7f" * len(self.draft()))
        self.world.until(lambda: not self.draft(), DEV)

    def begin(self, prompt):
        before = len(self.model.requests)
        self.world.type(DEV, prompt)
        self.model.wait_for(prompt, before)

    def wakes_past_a_draft(self, typed=False):
        """`typed` where the notice has to be, and so waits for the draft to go."""
        self.type_draft()
        sent = self.send()
        if typed:
            assert "draft" in sent["waits"] and "draft" in self.world.letter(sent)["waits"]
        else:
            request = self.reads(sent)
        assert self.draft() == DRAFT
        self.erase_draft()
        return self.reads(sent) if typed else request


@pytest.mark.real
@pytest.mark.core
@pytest.mark.parametrize(("harness", "host"), [("claude", "tmux"), ("codex", "tmux"), ("pi", "orca")])
def test_a_real_harness_is_woken_whatever_it_is_doing(make_world, harness, host):
    world, codex = make_world(host, real=True), harness == "codex"
    world.seed()
    world.add(DEV, harness)
    if harness != "pi":
        world.approval(DEV, "ask")
    world.up()
    world.wait(DEV)
    dev = Receiver(world)

    dev.wakes_past_a_draft(typed=codex)  # before its first turn
    dev.wakes_past_a_draft()  # idle

    dev.begin("be busy @@stall@@")
    dev.type_draft()
    busy = [dev.send(), dev.send()]
    world.model.release()
    assert dev.reads(busy[1]).text.count(NOTICE) == 3
    assert dev.draft() == DRAFT
    dev.erase_draft()

    # A turn that a notice began is interrupted before it has checked, with a second letter held back.
    world.model.script = lambda request: "sleep 60 # stuck" if NOTICE in request.news else None
    before, first = len(world.model.requests), dev.send()
    world.model.wait_for(NOTICE, before)
    world.model.script = reads_mail
    # Not by the screen, where Codex 0.159 does not show a command until it has ended.
    pid = world.session(DEV)["pid"]
    world.until(lambda: any(each.argv == ["sleep", "60"] for each in obk.Processes().family([pid])), DEV)
    assert "earlier mail" in (second := dev.send())["waits"]
    dev.press(ESCAPE)
    assert first["text"] in dev.reads(second).news

    stream = [dev.send()]
    while world.letter(stream[0])["state"] != "read":
        assert len(stream) < 200
        stream.append(dev.send())
        time.sleep(0.2)  # faster than Claude Code answers a bell
    dev.reads(stream[-1])

    (world.bots / "bots/dev/below").mkdir()
    world.say(DEV, "go down @@run cd below@@")
    dev.wakes_past_a_draft()

    dev.begin("be interrupted @@stall@@")
    dev.press(ESCAPE)
    world.wait(DEV)
    if harness == "claude":  # it gives the prompt back
        world.until(dev.draft, DEV)
        dev.erase_draft()
    dev.wakes_past_a_draft(typed=codex)

    before = world.session(DEV)["conversation"]
    world.clear(DEV)
    assert "be busy" not in dev.wakes_past_a_draft(typed=codex).text
    assert world.session(DEV)["conversation"] != before

    if harness != "pi":
        dev.begin(f"ask @@run touch {world.folder}/approved {ESCALATE}@@")
        world.wait(DEV, "waiting")
        sent = dev.send("--interrupt")
        assert sent["interrupted"] is False and "asks" in sent["notInterrupted"]
        world.until(lambda: codex or world.letter(sent)["state"] == "signalled")
        assert world.session(DEV)["state"] == "waiting"
        world.dismiss(DEV)
        dev.reads(sent)
        assert not (world.folder / "approved").exists()

    dev.begin("go on for ever @@stall@@")
    sent = dev.send("--interrupt")
    assert sent["interrupted"]
    dev.reads(sent)
    if harness == "claude":
        dev.erase_draft()
    world.obk("session", "clear", "--bot", "dev")
    dev.wakes_past_a_draft()

    world.obk("down")
    sent = dev.send()
    assert (sent["state"], sent["delivery"]) == ("down", "queued")
    world.up()
    dev.reads(sent)
    assert world.hook_errors() == ""


@pytest.mark.real
def test_every_pair_of_real_harnesses_exchanges_a_letter_and_a_reply_unasked(make_world):
    world = make_world(real=True)
    world.seed()
    for harness, session in itertools.product(HARNESSES, "ab"):
        world.add(f"{harness}/{session}", harness, *(["--prompt", f"Stand by, {harness}."] if session == "a" else []))
        if harness != "pi":
            world.approval(f"{harness}/{session}", "ask")
    world.up()
    world.model.script = reads_mail
    for sender in HARNESSES:
        world.heard(f"{sender}/a", f"Stand by, {sender}.")
        sends = (f"obk message send --to {to}/b --text 'ping {sender}-{to}'" for to in HARNESSES)
        world.type(f"{sender}/a", f"write @@run {' && '.join(sends)}@@")
    for sender, to in itertools.product(HARNESSES, repeat=2):
        assert world.model.wait_for(f"> pong {sender}-{to}").harness == sender
    listed = world.obk("message", "list", "--limit=0")["messages"]
    pairs = [(f"{sender}/a", f"{to}/b") for sender, to in itertools.product(HARNESSES, repeat=2)]
    assert sorted((each["from"], each["to"]) for each in listed) == sorted(pairs + [pair[::-1] for pair in pairs])
    assert world.obk("wait", "--for=attention", "--since=0", "--bot=claude", "--timeout=0", status=124)

    # A long letter is outside the bot's folder, and is read unasked too.
    file = world.send("claude/a", "a long one\n" * 500, "--quiet")["file"]
    world.say("claude/a", f"read @@run Read{json.dumps({'file_path': file})}@@")
    assert "a long one" in world.model.requests[-1].news

    def at_rest():
        return {row["state"] for row in world.sessions().values()} == {"idle", "paused"} and not world.own_processes()

    world.until(at_rest)
    calls = len(world.model.requests)
    time.sleep(11)  # past one poll of Codex's queue
    assert (len(world.model.requests), world.own_processes(), world.hook_errors()) == (calls, [], "")


@pytest.mark.real
def test_claude_code_is_warned_of_its_own_message_to_a_session_outside_the_fleet(make_world):
    world = make_world(real=True)
    world.seed()
    for label in (DEV, "other/daily"):
        world.add(label)
        world.approval(label, "ask")
    world.up()
    stranger = "claude --name stranger --permission-mode manual"
    world.host.tmux("new-window", "-d", "-c", world.bots, f"PATH='{world.env['PATH']}' {stranger}")
    world.until(lambda: len(list(world.home.glob(".claude/sessions/*.json"))) == 3)
    for name, warned in ((world.entry("other/daily")["address"], False), ("stranger", True)):
        world.say(DEV, f"write @@run SendMessage{json.dumps({'to': name, 'message': 'hello'})}@@")
        [request] = [each for each in world.model.requests if f"{name} (another Claude session" in each.news]
        assert ("outside your fleet" in request.news) == warned


def notices(world):
    return [request.news for request in world.model.requests if NOTICE in request.news]


def woken(world, sent):
    world.until(lambda: world.letter(sent)["state"] == "signalled", DEV)
    world.until(lambda: notices(world) and world.session(DEV)["state"] == "idle" and not world.own_processes(), DEV)


def test_a_notice_has_a_count_and_senders_and_a_quiet_letter_brings_none(fleet):
    fleet.add("other/daily")
    fleet.add(DEV)
    fleet.up("--bot", "dev")
    quiet = fleet.send(DEV, "a secret", "--quiet", by="other/daily")
    assert "You have 1 unread letter from other/daily" in fleet.say(DEV, "hello").news
    assert (notices(fleet), fleet.letter(quiet)["state"]) == ([], "queued")
    woken(fleet, fleet.send(DEV, "another secret", "--subject", "a secret too"))
    [notice] = notices(fleet)
    assert "2 unread letters from other/daily, @owner." in notice and "secret" not in notice


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.daily
def test_mail_that_is_ignored_wakes_once_and_again_only_after_a_start(make_world, harness):
    world = running(make_world(), harness)
    woken(world, world.send(DEV, "hello"))
    world.up()
    world.say(DEV, "anything else?")
    assert (len(notices(world)), world.session(DEV)["unread"]) == (1, 1)
    world.reboot()
    world.up()
    world.until(lambda: len(notices(world)) == 2, DEV)


def test_a_queued_notice_calls_no_model_once_its_mail_is_read(make_world):
    world = running(make_world(), "codex")
    deaf = world.misbehave("codex", "deaf")
    world.send(DEV, "one"), world.send(DEV, "two")
    [queue] = world.harness_folder("codex").glob("queue-*")
    assert (queue.read_text().count(NOTICE), world.check(DEV)) == (1, ["one", "two"])
    deaf.unlink()
    world.until(lambda: not queue.read_text())
    world.say(DEV, "hello")
    assert notices(world) == []


def test_no_notice_is_queued_for_mail_that_was_signalled_since_the_courier_looked(make_world):
    world = running(make_world(), "codex")
    woken(world, world.send(DEV, "hello"))
    with state_of(world.bots) as state:
        obk.queue_notice(state, state.run_of(DEV), obk.Mailbox(state, DEV))
        assert state.run_of(DEV).wake_sent_at is None
    world.say(DEV, "anything else?")
    assert len(notices(world)) == 1


def test_a_typed_notice_whose_hook_comes_late_is_not_dropped_as_stale(make_world):
    world = running(make_world(), "codex")
    with state_of(world.bots) as state:
        (mailbox := obk.Mailbox(state, DEV)).post("@owner", "", "hello", None, quiet=False)
        mailbox.mark_signalled()
        assert world.say(DEV, mailbox.notice()) and len(notices(world)) == 1


@pytest.mark.parametrize("harness", ["claude", "codex"])
@pytest.mark.thorough("claude")
def test_a_signal_that_goes_unanswered_is_typed_in_the_end(make_world, harness):
    world = running(make_world(), harness)
    world.misbehave(harness, "deaf")
    sent = world.send(DEV, "hello")
    assert "being woken" in sent["waits"]
    woken(world, sent)


@pytest.mark.slow
@pytest.mark.thorough("orca")
def test_a_session_without_hooks_gets_its_notice_typed_once_even_if_a_sender_died_typing_it(make_world, host):
    world = make_world(host)
    world.seed()
    world.misbehave("codex", "no-hooks")
    world.add(DEV, "codex")
    world.up()
    left = f"{NOTICE} 1 unread letter from @owner. Run `obk message check` to read what came."
    world.host.type(row := world.wait(DEV), left)
    world.until(lambda: "what came" in world.host.screen(row))
    woken(world, world.send(DEV, "hello"))
    assert notices(world) == [f"user\n{left}"]


def test_a_signal_that_a_killed_sender_never_gave_is_given_by_the_next_hook_send_or_up(make_world):
    world = running(make_world())
    for retry in (lambda: world.say(DEV, "hello"), lambda: world.send("@owner", "a note"), world.up):
        with state_of(world.bots) as state:
            sent = {"id": str(obk.Mailbox(state, DEV).post("@owner", "Hello", "hello", None, quiet=False)[0].id)}
        assert "`obk up` or its next letter tries again" in world.letter(sent)["waits"]
        retry()
        woken(world, sent)
        world.check(DEV)


def seed_wakes(world, sender, receiver, ages):
    with state_of(world.bots) as state, state.transaction():
        for age in ages:
            letter, _ = obk.Mailbox(state, receiver).post(sender, "", "again", None, quiet=False)
            state.db.execute(
                "UPDATE letters SET signalled = ?1, read = ?1 WHERE id = ?2", [time.time() - age, letter.id]
            )


@pytest.mark.real
def test_two_bots_that_answer_each_other_for_ever_stop_being_woken_and_keep_their_mail(make_world):
    world = make_world(real=True)
    world.seed()
    for label in (DEV, "other/daily"):
        world.add(label, "pi")
    seed_wakes(world, "other/daily", DEV, range(26))
    world.up()
    world.model.script = lambda request: (reads_mail(request) or "").replace("pong", "ping")
    world.send(DEV, "ping again", by="other/daily")
    world.until(lambda: world.session(DEV)["held_from"] == ["other/daily"], DEV)
    world.until(lambda: world.wait("other/daily") and not world.own_processes())
    assert len(notices(world)) == 2 * 4
    assert "not woken for other/daily" in world.run("status").stdout.splitlines()[1]
    assert world.check(DEV) == ["ping again"]


def test_a_slow_loop_is_held_too_the_owner_never_is_and_up_releases_mail_once_the_rate_allows(fleet):
    for label in (DEV, "other/daily"):
        fleet.add(label)
    for sender in ("@owner", "other/daily"):
        seed_wakes(fleet, sender, DEV, range(0, 150 * 500, 500))
    fleet.up("--bot", "dev")
    woken(fleet, fleet.send(DEV, "from the owner"))
    held = fleet.send(DEV, "one too many", "--interrupt", by="other/daily")
    assert "150 in a day" in held["waits"] and held["notInterrupted"]
    fleet.up("--bot", "dev")
    assert (fleet.session(DEV)["held_from"], fleet.own_processes()) == (["other/daily"], [])
    with state_of(fleet.bots) as state:
        state.db.execute("UPDATE letters SET signalled = signalled - 86400")
    fleet.up("--bot", "dev")
    woken(fleet, held)


def test_a_returned_letter_wakes_its_sender(make_world):
    world = running(make_world())
    world.add("dev/spare")
    sent = world.send("dev/spare", "hello", by=DEV)
    world.obk("retire", "--bot", "dev", "--session", "spare")
    assert world.obk("wait", "--for=mail", "--since", sent["cursor"], env=world.acting_as(DEV))["event"]["id"] == "1"
    woken(world, sent)


@pytest.mark.real
def test_a_session_whose_turn_failed_is_woken_again_by_up_but_not_by_other_peoples_mail(make_world):
    world = running(make_world(real=True), "pi")
    world.model.script = lambda request: setattr(request, "fails", True)
    sent = world.send(DEV, "hello")
    assert world.obk("wait", "--for=attention", "--since", sent["cursor"])["event"]["outcome"] == "failed"
    world.send("@owner", "unrelated")
    world.until(lambda: not world.own_processes())
    assert "its turn failed" in world.letter(sent)["waits"] and len(world.model.requests) == 2
    world.model.script = reads_mail
    world.up()
    world.model.wait_for("> hello")


@pytest.mark.real
@pytest.mark.core
def test_a_side_chat_in_codex_takes_neither_the_sessions_conversation_nor_its_mail(make_world):
    world = running(make_world(real=True), "codex")
    dev, row = Receiver(world), world.session(DEV)
    world.type(DEV, "/side")
    world.until(lambda: "Ask a follow-up" in world.host.screen(row), DEV)
    world.host.type(row, "\x1b[200~an aside\x1b[201~\r")
    aside = world.model.wait_for("an aside")
    world.until(lambda: aside.reply in world.host.screen(row), DEV)
    assert "an aside" not in world.model.wait_for(f"> {dev.send()['text']}").text
    assert (world.entry(DEV)["session"], world.history(DEV)) == (row["conversation"], [])


@pytest.mark.parametrize("launcher", [None, "#!/bin/sh\nexit 2\n", "#!/bin/sh\necho half; exit 1\n", "#!/bin/sh\n("])
def test_a_broken_launcher_never_wakes_claude_code(fleet, launcher):
    fleet.add(DEV)
    fleet.obk("rules", "build")
    (fleet.bots / ".obk/bin/obk").unlink()
    if launcher:
        fleet.write(".obk/bin/obk", launcher).chmod(0o755)
    env = os.environ | {"CLAUDE_PROJECT_DIR": str(fleet.bots / "bots/dev")}
    handlers = [each[-1] for each in obk.hooks_in(json.loads(fleet.read("bots/dev/.claude/settings.json")))]
    assert {subprocess.call(each["command"], shell=True, env=env) for each in handlers} == {0}
