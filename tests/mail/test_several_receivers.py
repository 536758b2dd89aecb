"""One `message send` to several sessions, or to all."""

import pytest

from rigs.onlooker import letters
from rigs.scenes import DEV, running
from rigs.scripts import reads_mail
from rigs.world import FATHER

WEB, NIGHT = "web/daily", "web/night"


@pytest.fixture
def world(fleet):
    for label in (DEV, WEB, NIGHT):
        fleet.add(label)
    return fleet


def sending(*receivers):
    return ["message", "send", *(f"--to={each}" for each in receivers), "--text", "ping heron"]


def reached(world, *receivers, by="@owner"):
    return [each["to"] for each in world.obk(*sending(*receivers), env=world.acting_as(by))["letters"]]


def test_each_receiver_gets_one_letter_of_its_own(world):
    answer = world.obk(*sending("dev", NIGHT, DEV, "@owner"), "--subject", "News", env=world.acting_as(WEB))
    assert [(each["id"], each["to"], each["subject"]) for each in answer["letters"]] == [
        ("1", DEV, "News"),
        ("2", NIGHT, "News"),
        ("3", "@owner", "News"),
    ]
    assert (answer["id"], answer["to"]) == ("1", DEV)
    assert [world.check(each) for each in (DEV, NIGHT, "@owner", WEB)] == [["ping heron"]] * 3 + [[]]
    assert "letters" not in world.obk(*sending(DEV))
    lines = world.run(*sending(DEV, WEB)).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == [f"Sent letter 5 to {DEV}", f"Sent letter 6 to {WEB}"]


def test_one_wrong_address_keeps_every_letter_back(world):
    for wrong, why in {"nobody": "nobody", "web": "night", "dev/night": "night"}.items():
        assert why in world.start(*sending(DEV, wrong)).communicate()[1]
    assert world.obk("message", "list")["messages"] == []


def test_only_the_owner_and_bot_father_write_to_all_and_never_to_themselves_or_the_paused(world):
    assert reached(world, "all") == [DEV, WEB, NIGHT]
    for sender in (DEV, "@script"):
        assert "only the owner and Bot Father" in world.refusal(*sending(WEB, "all"), env=world.acting_as(sender))
    assert len(letters(world, WEB)) == 1
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    world.obk("pause", "--bot", "web", "--session", "night")
    assert reached(world, "all") == [FATHER, DEV, WEB]
    assert reached(world, "all", by=FATHER) == [DEV, WEB]
    assert reached(world, NIGHT, "all", DEV, by=FATHER) == [NIGHT, DEV, WEB]
    for bot in ("dev", "web"):
        world.obk("pause", "--bot", bot)
    assert "no other session" in world.refusal(*sending("all"), env=world.acting_as(FATHER))


def test_a_bot_that_is_named_all_keeps_its_address(world):
    world.add("all/daily")
    assert world.obk(*sending("all"), env=world.acting_as(DEV))["to"] == "all/daily"
    assert len(world.obk("message", "list")["messages"]) == 1


def test_a_letter_to_all_wakes_each_lasting_session_and_no_temporary_one(make_world):
    world = running(make_world(), others=[WEB])
    world.obk("temp", "make", "--name", "helper", "--prompt", "Help out.", env=world.acting_as(DEV))
    world.model.script = reads_mail
    assert reached(world, "all") == [DEV, WEB]
    world.until(lambda: len(letters(world, "@owner")) == 2)
    assert {(each["from"], each["body"]) for each in letters(world, "@owner")} == {
        (DEV, "pong heron"),
        (WEB, "pong heron"),
    }
    assert world.session("dev/helper")["unread"] == 0
