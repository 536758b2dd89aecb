"""The owner is told once of each new item: on an attached terminal, on the desktop, and by a command of their own."""

import json
import re
import shlex
import time

import pytest

import obk
from rigs.client import Client, asks, items
from rigs.inside import state_of
from rigs.onlooker import at_rest, findings, is_alive
from rigs.scenes import DEV, running
from rigs.world import PYTHON

NOTE_ARGUMENTS = "import json, sys; open(sys.argv[1], 'a').write(json.dumps(sys.argv[2:]) + chr(10))"
TEST_WORDS = "This is a test of obk's notifications."


class Record:
    """A file that gains a line of JSON for each call of a program."""

    def __init__(self, world, name):
        self.world = world
        self.path = world.folder / f"{name}.jsonl"
        self.path.touch()
        self.command = f"cat >> {shlex.quote(str(self.path))}"

    def calls(self):
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]

    def wait(self, count):
        self.world.until(lambda: len(self.calls()) >= count)
        return self.calls()

    def texts(self, count):
        return [call["text"] for call in self.wait(count)]

    def banners(self, count):
        return [call[-1] for call in self.wait(count)]


def setting(world, *flags):
    answer = world.obk("notify", *flags)
    return answer["command"], answer["off"]


def owners_command(world, name="command"):
    record = Record(world, name)
    assert setting(world, "--command", record.command) == (record.command, False)
    return record


def desktop(world, name="notify-send"):
    record = Record(world, name)
    program = world.tools / name
    program.unlink()
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*PYTHON, "-c", NOTE_ARGUMENTS, str(record.path)])} "$@"\n')
    program.chmod(0o755)
    return record


def terminal_banners(client, count):
    def found():
        return [each.decode() for each in re.findall(rb"\x1b\]9;([^\a]*)\a\a", client.received())]

    client.until(lambda: len(found()) >= count)
    return found()


def write_to_owner(world, text, *flags):
    """Returns what the inbox says of the letter."""
    return f"Letter {world.send('@owner', text, *flags, by=DEV)['id']} from {DEV}: {text}"


def tries(world):
    with state_of(world.bots) as state:
        return [
            (row.tries, row.next_try and round(row.next_try - time.time())) for row in obk.ANNOUNCEMENTS.select(state)
        ]


def make_next_try_due(world):
    with state_of(world.bots) as state:
        state.change("UPDATE announcements SET next_try = ? WHERE next_try NOT NULL", time.time())


def failures(world, count):
    """The log's lines, once that many tries have failed and their announcer has ended."""
    log = world.bots / ".obk/logs/notify.log"
    world.until(lambda: log.exists() and len(log.read_text().splitlines()) >= count)
    world.until(lambda: not any("announce" in argv for argv in world.own_processes()))
    return log.read_text().splitlines()


@pytest.fixture
def unstarted(fleet):
    fleet.add(DEV)
    return fleet


def test_each_item_reaches_the_terminal_the_desktop_and_the_command_once(make_world):
    world = running(make_world())
    command = owners_command(world)
    linux = desktop(world)
    mac = desktop(world, "osascript")
    with Client(world, DEV) as near, Client(world, DEV) as far:
        question = asks(world, DEV, "echo pruned")
        assert command.wait(1) == [question | {"bots": str(world.bots)}]
        assert (question["kind"], question["bot"], question["session"]) == ("question", "dev", "daily")
        assert question["text"] == "echo pruned" and question["says"].endswith(": echo pruned")
        assert linux.wait(1) == [["--app-name=obk", "--", "obk", question["says"]]]
        script = ["on run argv", 'display notification (item 2 of argv) with title "obk"', "end run"]
        assert mac.wait(1) == [["-e", script[0], "-e", script[1], "-e", script[2], "obk", question["says"]]]

        # Each of these has the inbox looked at again while the question is open.
        letter = write_to_owner(world, "The pears are ripe.")
        linux.wait(2)
        world.up()
        world.obk("inbox", "answer", question["id"], "--allow")
        world.wait(DEV)
        at_rest(world)

        # The same command, asked again, is another item.
        again = asks(world, DEV, "echo pruned")
        assert again["id"] != question["id"]
        linux.wait(3)
        world.obk("inbox", "answer", again["id"], "--deny")
        world.wait(DEV)
        at_rest(world)
        said = [question["says"], letter, question["says"]]
        assert [call["says"] for call in command.wait(3)] == linux.banners(3) == mac.banners(3) == said
        assert terminal_banners(near, 3) == terminal_banners(far, 3) == [f"obk: {each}" for each in said]
    assert world.read(".obk/logs/notify.log") == world.hook_errors() == ""


@pytest.mark.slow
def test_an_item_is_not_notified_again_after_a_reboot(make_world):
    world = running(make_world())
    command = owners_command(world)
    write_to_owner(world, "Before.")
    command.wait(1)
    at_rest(world)
    world.reboot()
    world.up()
    write_to_owner(world, "After.")
    command.wait(2)
    at_rest(world)
    assert command.texts(2) == ["Before.", "After."]


def test_a_test_says_where_it_went_and_how_the_command_failed(unstarted, monkeypatch):
    world = unstarted
    assert setting(world) == (None, False)
    assert "A test reached nothing. Attach" in world.run("notify", "--test").stdout
    banners = desktop(world)
    command = Record(world, "command")
    line = f'{command.command}; printf "%s\\n" "$PWD" "$OBK_BOTS" > ../where'
    assert world.obk("notify", "--command", line, "--test")["tested"] == ["the desktop, by notify-send", "your command"]
    [given] = command.calls()
    assert (given["kind"], given["says"], given["bots"]) == ("test", TEST_WORDS, str(world.bots))
    assert (world.folder / "where").read_text().splitlines() == [str(world.bots)] * 2
    assert banners.banners(1) == [TEST_WORDS]
    assert f"standard input of: {line}\n" in world.run("notify").stdout

    refusal = world.refusal("notify", "--command", "echo no such topic >&2; exit 3", "--test")
    assert "the notify command failed (no such topic)" in refusal and "obk notify --command LINE" in refusal

    monkeypatch.setattr(obk, "NOTIFY_SECONDS", 2)
    late = world.obk("notify", "--command", "sleep 600 & echo $! > ../pid; wait", "--test", status=1)
    assert "the notify command did not finish" in late["trouble"]
    world.until(lambda: not any(map(is_alive, world.folder.joinpath("pid").read_text().split())))
    assert world.obk("inbox")["items"] == findings(world, "notify-failed") == []


def test_off_silences_all_and_an_empty_command_goes_back_to_the_defaults(make_world):
    world = running(make_world())
    command = owners_command(world)
    banners = desktop(world)
    with Client(world, DEV) as client:
        assert setting(world, "--off") == (None, True)
        assert "Notifications are off" in world.run("notify").stdout
        assert "--command ''" in world.refusal("notify", "--test")
        assert "--off goes with no other flag" in world.refusal("notify", "--off", "--command", "true", status=2)
        write_to_owner(world, "Unheard.")
        client.bar_shows("1 needs you")
        at_rest(world)

        assert setting(world, "--command", "") == (None, False)
        heard = write_to_owner(world, "Heard.")
        banners.wait(1)
        at_rest(world)
        places = [f"the terminal {client.device}", "the desktop, by notify-send"]
        assert world.obk("notify", "--test")["tested"] == places
        assert banners.banners(2) == [heard, TEST_WORDS]
        assert terminal_banners(client, 2) == [f"obk: {heard}", f"obk: {TEST_WORDS}"]
    assert command.calls() == []
    assert [each["text"] for each in items(world, 2)] == ["Unheard.", "Heard."]


def test_a_quiet_letter_is_listed_but_not_notified(unstarted):
    world = unstarted
    command = owners_command(world)
    banners = desktop(world)
    write_to_owner(world, "For the record.", "--quiet")
    loud = write_to_owner(world, "The barn is on fire.")
    banners.wait(1)
    command.wait(1)
    at_rest(world)
    assert (command.texts(1), banners.banners(1)) == (["The barn is on fire."], [loud])
    assert [each["text"] for each in items(world, 2)] == ["For the record.", "The barn is on fire."]


def test_many_items_at_once_make_one_banner_and_each_reaches_the_command(unstarted):
    world = unstarted
    command = owners_command(world)
    banners = desktop(world)
    at_rest(world)
    texts = [f"Row {number} is picked." for number in range(20)]
    with obk.file_lock(obk.Fleet(world.bots).lock("announcer"), wait=60):  # so that one announcer finds them all
        said = [write_to_owner(world, text) for text in texts]
    command.wait(20)
    banners.wait(1)
    at_rest(world)
    assert sorted(command.texts(20)) == sorted(texts)
    assert banners.banners(1) == [f"20 things need you. The first: {said[0]}"]


def test_a_slow_command_holds_up_no_turn_and_no_other_item(make_world):
    world = running(make_world())
    command = Record(world, "command")
    banners = desktop(world)
    gate = world.folder / "gate"
    gate.touch()
    world.obk("notify", "--command", f"{command.command}; while [ -e ../gate ]; do sleep 0.2; done")
    question = asks(world, DEV, "touch pruned")
    command.wait(1)
    letter = write_to_owner(world, "Meanwhile.")
    assert banners.banners(2) == [question["says"], letter]
    world.obk("inbox", "answer", question["id"], "--allow")
    world.until((world.bots / "bots/dev/pruned").exists, DEV)
    world.wait(DEV)
    world.say(DEV, "And the plums?")
    gate.unlink()
    at_rest(world)
    assert command.texts(2) == ["touch pruned", "Meanwhile."]
    assert findings(world, "notify-failed") == []


def test_a_failing_command_loses_no_item_and_is_tried_again(make_world):
    world = running(make_world())
    command = Record(world, "command")
    banners = desktop(world)
    (world.folder / "offline").touch()
    world.obk("notify", "--command", f"if [ -e ../offline ]; then echo no route >&2; exit 7; fi; {command.command}")
    letter = write_to_owner(world, "The pears are ripe.")
    [line] = failures(world, 1)
    [item] = items(world, 1)
    assert line.endswith(f"item {item['id']}: the notify command failed (no route)")
    [finding] = findings(world, "notify-failed")
    assert "failed for 1 item" in finding["says"] and "notify.log" in finding["says"]
    assert finding["fix"] == "obk notify --test"

    (world.folder / "offline").unlink()
    make_next_try_due(world)
    assert command.wait(1) == [item | {"bots": str(world.bots)}]
    at_rest(world)
    assert findings(world, "notify-failed") == []
    assert (len(command.calls()), banners.banners(1), items(world, 1)) == (1, [letter], [item])


@pytest.mark.slow
def test_a_command_that_keeps_failing_is_given_up_and_its_item_goes_to_the_next_command(make_world):
    world = running(make_world())
    world.obk("notify", "--command", "exit 1")
    write_to_owner(world, "The pears are ripe.")
    for count, (shorter, pause) in enumerate([(0, 60), (60, 300), (300, 1500)], 1):
        failures(world, count)
        [(made, wait)] = tries(world)
        assert made == count and shorter < wait <= pause
        make_next_try_due(world)
    failures(world, 4)
    at_rest(world)
    assert tries(world) == [(4, None)]
    assert len(findings(world, "notify-failed")) == 1

    assert owners_command(world).texts(1) == ["The pears are ripe."]
    at_rest(world)
    assert findings(world, "notify-failed") == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["read", "off", "no-command"])
def test_a_failure_is_forgotten_with_its_item_or_its_command(make_world, ending):
    world = running(make_world())
    world.obk("notify", "--command", "exit 1")
    write_to_owner(world, "The pears are ripe.")
    failures(world, 1)
    [item] = items(world, 1)
    ways = {"read": ["inbox", "answer", item["id"], "--read"], "off": ["notify", "--off"]}
    world.obk(*ways.get(ending, ["notify", "--command", ""]))
    at_rest(world)
    assert findings(world, "notify-failed") == []


def test_a_bots_text_stays_text_wherever_it_is_shown(make_world):
    world = running(make_world())
    command = owners_command(world)
    linux = desktop(world)
    mac = desktop(world, "osascript")
    ran = world.folder / "ran"
    touch = f"touch {ran}"
    plain = [
        f"-n $({touch}) `{touch}` '; {touch}; '",
        f'" & (do shell script "{touch}") & " $HOME %s',
        f"#({touch}) #[fg=red,blink] #{{pane_id}} ## é 梨",
    ]
    # What is written, what a banner has of it, and how notify-send must be given that.
    cases = [(text, text, text.replace("&", "&amp;")) for text in plain]
    cases.append((r"<b>big</b> \033 a\n", r"<b>big</b> \033 a\n", r"&lt;b&gt;big&lt;/b&gt; \\033 a\\n"))
    codes = "one\a\x1b]0;title\a \x1b[2Jtwo\x1b\\\x9c\x9b\r\nthree"
    cases.append((codes, "one two\\ three", "one two\\\\ three"))
    with Client(world, DEV) as client:
        for count, (text, banner, marked_up) in enumerate(cases, 1):
            sent = world.obk("message", "send", "--to", "@owner", f"--text={text}", env=world.acting_as(DEV))
            start = f"Letter {sent['id']} from {DEV}: "
            assert command.wait(count)[-1]["says"] == start + banner
            assert linux.wait(count)[-1] == ["--app-name=obk", "--", "obk", start + marked_up]
            assert mac.wait(count)[-1][-3:] == ["end run", "obk", start + banner]
            assert terminal_banners(client, count)[-1] == f"obk: {start}{banner}"
        assert command.texts(5)[:4] == [text for text, _, _ in cases[:4]]

        asked = f"echo '#({touch}) #[bg=red]' $({touch})"
        question = asks(world, DEV, asked)
        assert command.texts(6)[-1] == asked
        assert terminal_banners(client, 6)[-1] == f"obk: {question['says']}"
        bar = client.bar_shows("6 need you", "waiting")
        assert bar.split() == ["[dev]", "0:daily*", "waiting", "6", "need", "you", "C-b", "i:inbox", "j:next"]
        client.prefixed("i")
        client.shows("Inbox: 1 of 6", f"> echo '#({touch}) #[bg=red]'")
        assert b"\x1b]0;title" not in client.received()
    assert not ran.exists()


def test_a_start_up_question_that_obk_answers_itself_is_never_an_item(fleet):
    fleet.add(DEV)
    fleet.misbehave("claude", "trust")
    duty = ("--bot", "dev", "--name", "rounds")
    fleet.obk("duty", "add", *duty, "--every", "1d", "--prompt", "Do the rounds.", "--temporary", "--off")
    starting = fleet.start("duty", "run", *duty)
    seen = []
    while starting.poll() is None:
        seen += [item["says"] for item in fleet.obk("inbox")["items"] if item["kind"] == "question"]
    starting.communicate()
    assert (seen, "answered" in fleet.run("log").stdout) == ([], True)
