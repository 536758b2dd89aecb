"""`obk inbox` on a terminal: stepping through the items, and answering with a key."""

import json
import re

import pytest

from rigs.client import Terminal, asks, items, takes_keys
from rigs.onlooker import letters, logged
from rigs.scenes import DEV, running

WEB = "web/daily"


def with_letters(world, *texts):
    world.add(DEV)
    for text in texts:
        world.send("@owner", text, by=DEV)
    return world


def asks_for_long(world, label, command):
    """For a command that is too long, or too odd, to type."""
    commands = iter([command])
    world.model.script = lambda request: next(commands, None)
    world.type(label, "Go on. @@ask@@")
    world.wait(label, "waiting")
    world.until(
        lambda: any(each["bot"] == label.split("/")[0] and each["answers"] for each in world.obk("inbox")["items"])
    )


def read_to_the_end(terminal):
    """Each page of the chosen item."""
    pages = [terminal.shows("q quit")]
    while "Space more" in pages[-1]:
        last_row = re.findall(r"(?m)^> : row \d+$", pages[-1])[-1]
        pages.append(terminal.step("Space", "q quit", without=[last_row]))
    return pages


def test_keys_move_through_the_items_and_answer_letters(fleet):
    world = with_letters(fleet, "Apples?", "Pears?", "Plums?")
    with Terminal(world, "inbox") as terminal:
        screen = terminal.shows("Inbox: 1 of 3", "q quit")
        rows = re.findall(r"(?m)^(.) letter +\w+  Letter \d from dev/daily: (.*)", screen)
        assert rows == [(">", "Apples?"), (" ", "Pears?"), (" ", "Plums?")]
        assert "t type an answer  r mark as read  Enter its tab  n next  p back  q quit" in screen
        forth = [("n", 2), ("j", 3), ("Down", 1), ("Tab", 2)]
        for key, at in [*forth, ("p", 1), ("k", 3), ("Up", 2)]:
            terminal.step(key, f"Inbox: {at} of 3", "\n> " + ["Apples?", "Pears?", "Plums?"][at - 1])

        terminal.step("Enter", "dev/daily has no open tab.")
        terminal.step("a", "Inbox: 2 of 3", without=["no open tab"])  # which is no answer to a letter
        terminal.step("t", "Your answer (empty to go back):")
        terminal.enter("")
        terminal.shows("Inbox: 2 of 3", without=["Your answer"])
        assert letters(world, DEV) == []

        terminal.step("t", "Your answer (empty to go back):")
        terminal.enter("Yes, the ripe ones: $5 a crate, 梨.")
        terminal.shows("Inbox: 2 of 2", "Answered: Letter 2", "\n> Plums?")
        [reply] = letters(world, DEV)
        assert (reply["from"], reply["body"]) == ("@owner", "Yes, the ripe ones: $5 a crate, 梨.")
        terminal.step("r", "Inbox: 1 of 1", "Read: Letter 3", "\n> Apples?")

        world.send("@owner", "Quinces?", by=DEV)
        terminal.step("n", "Inbox: 1 of 2", "Quinces?")
        assert terminal.step("q", "[exit 0]").strip() == "[exit 0]"
    assert [each["text"] for each in items(world, 2)] == ["Apples?", "Quinces?"]


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["Escape", "C-d", "C-c", "t C-c", "t C-d"])
def test_leaving_answers_nothing_and_gives_the_terminal_back(fleet, keys):
    world = with_letters(fleet, "Apples?")
    with Terminal(world, "inbox") as terminal:
        terminal.shows("Inbox: 1 of 1")
        if keys.startswith("t "):
            terminal.step("t", "Your answer")
            terminal.press(keys.split()[1])
        else:
            terminal.step(keys)
        assert terminal.shows("[exit").strip() == "[exit 0]"
        assert not takes_keys(terminal.device)
    assert len(world.obk("inbox")["items"]) == 1


def test_it_only_prints_when_it_is_empty_or_is_asked_to(fleet):
    with Terminal(fleet, "inbox") as terminal:
        assert terminal.shows("[exit").strip() == "Nothing needs the owner.\n[exit 0]"
    [item] = items(with_letters(fleet, "Apples?"), 1)
    with Terminal(fleet, "inbox", "--list") as terminal:
        terminal.shows(f"obk inbox answer {item['id']} --text TEXT | --read", "1 thing needs the owner.", "[exit 0]")
    with Terminal(fleet, "inbox", "--json") as terminal:
        assert json.loads(terminal.shows("[exit 0]").partition("[exit")[0])["items"] == [item]


def test_keys_allow_and_deny_a_command_and_go_to_a_tab(make_world):
    world = running(make_world(), others=[WEB])
    asks(world, DEV, "touch allowed")
    asks(world, WEB, "touch denied")
    world.send("@owner", "Come and look.", by=WEB)
    with Terminal(world, "inbox") as terminal:
        terminal.shows("Inbox: 1 of 3", "\n> touch allowed", "a allow  d deny  Enter its tab")
        terminal.step("a", "Inbox: 1 of 2", "Allowed: dev/daily asks", "\n> touch denied")
        world.until((world.bots / "bots/dev/allowed").exists, DEV)
        terminal.step("d", "Your reason, if you want to give one:")
        terminal.enter("Use the staging orchard.")
        terminal.shows("Inbox: 1 of 1", "Denied: web/daily asks")
        world.heard(WEB, "Their reason: Use the staging orchard.")
        assert not (world.bots / "bots/web/denied").exists()

        terminal.step("Enter", "[web] 0:daily*", "1 needs you")
        terminal.prefixed("d")
        terminal.shows("[exit 0]")
    assert sorted(each["bot"] for each in logged(world, "inbox")) == ["dev", "web"]


def test_a_long_command_is_allowed_only_once_all_of_it_has_been_shown(make_world):
    world = running(make_world(), others=[WEB])
    asks(world, WEB, f"echo {'word ' * 20}")
    rows = [f": row {number:02}" for number in range(40)]
    asks_for_long(world, DEV, "\n".join([*rows, "touch allowed"]))
    with Terminal(world, "inbox") as terminal:
        terminal.shows("Inbox: 1 of 2")
        terminal.step("n", "Inbox: 2 of 2", "Space more")
        terminal.step("a", "There is more of it. Space shows the rest.")
        read_to_the_end(terminal)
        # Coming back to it starts it again.
        terminal.step("p", "Inbox: 1 of 2")
        terminal.step("n", "Inbox: 2 of 2", "\n> : row 00")
        terminal.step("a", "There is more of it.")
        assert (world.session(DEV)["state"], logged(world, "inbox")) == ("waiting", [])

        # The outcome of this answer takes two rows from the next item's first page.
        terminal.step("p", "Inbox: 1 of 2")
        terminal.step("a", "Inbox: 1 of 1", "Allowed: web/daily")
        pages = read_to_the_end(terminal)
        assert all(page.startswith("Inbox: 1 of 1\n") for page in pages)
        assert sorted(set(re.findall(r"(?m)^> (: row \d+)$", "".join(pages)))) == rows
        assert "\n> touch allowed" in pages[-1]
        terminal.step("a", "Nothing needs you.", "Allowed: dev/daily")
    world.until((world.bots / "bots/dev/allowed").exists, DEV)


@pytest.mark.slow
def test_no_part_of_a_command_is_hidden_by_the_codes_in_it(make_world):
    world = running(make_world())
    asks_for_long(world, DEV, "echo fine \x1b]0; touch hidden \a; echo covered\recho \x1b[8m unseen")
    with Terminal(world, "inbox") as terminal:
        body = terminal.shows("q quit").partition("\n> echo fine")[2]
        assert all(part in body for part in ("; touch hidden", "echo covered", "unseen")), body
        assert not re.search(rb"\x1b\]0;|\x1b\[8m", terminal.received())


def test_a_key_for_an_item_that_has_gone_does_not_answer_the_one_after_it(make_world):
    world = running(make_world())
    asks(world, DEV, "touch first")
    with Terminal(world, "inbox") as terminal:
        terminal.shows("\n> touch first")
        world.choose(DEV, "1")
        second = asks(world, DEV, "touch second")
        assert "touch second" not in terminal.screen()
        terminal.step("a", "so nothing was done", "\n> touch second")
        assert (items(world, 1), logged(world, "inbox")) == ([second], [])

        terminal.step("d", "Your reason")
        world.obk("inbox", "answer", second["id"], "--allow")
        terminal.enter("Too late.")
        terminal.shows("Nothing needs you.", "so nothing was done")
        terminal.step("x", "[exit 0]")
    world.until((world.bots / "bots/dev/second").exists, DEV)
    world.wait(DEV)
    assert not any("Too late." in request.text for request in world.model.requests)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (30, 12)])
def test_many_items_with_wide_text_fit_the_terminal(fleet, columns, rows):
    world = with_letters(fleet, *(f"{'梨' * 150}\n" * 6 + f"End {number}." for number in range(1, 13)))
    with Terminal(world, "inbox", columns=columns, rows=rows) as terminal:
        terminal.shows("Inbox: 1 of 12", "quit")
        for at in (12, 11):
            screen = terminal.step("p", f"Inbox: {at} of 12", "quit")
            assert screen.startswith("Inbox") and len(re.findall(r"(?m)^> letter", screen)) == 1
            assert f"\nLetter {at} from dev/daily" in screen
