"""What the inbox lists, in which order and for how long, and what Bot Father learns of it."""

import json
import re
import time

import pytest

import obk
from rigs.inbox import answer, ask, asking, each_on_one_host, emptied, item, items, notified, noting, question, refused
from rigs.onlooker import ROUNDS, add_duty, at_rest, findings, letters, logged, recovered, setback, works
from rigs.records import claude_call, claude_path
from rigs.scenes import DEV, running
from rigs.shop import Shop
from rigs.world import FATHER, HARNESSES

BRIEFING = "New in the owner's inbox"
AS_FATHER = {"OBK_SESSION": FATHER}


def spend(world, label, tokens):
    """Add a call, made just now, to the record of a session of Claude Code."""
    row = world.session(label)
    with claude_path(world, row["bot"], row["conversation"]).open("a") as record:
        print(json.dumps(claude_call("costly", (tokens, 0, 0, 0), obk.timestamp())), file=record)


def test_items_come_most_urgent_first_and_each_goes_with_its_cause(make_world, host):
    began = time.time()
    shop = Shop(world := make_world(host))
    assert (items(world), world.run("inbox").stdout) == ([], "Nothing needs the owner.\n")
    world.add(DEV)
    world.add("web/daily")
    world.add("ops/daily", "pi")
    world.up()
    # The least urgent comes first, so that age cannot explain the order.
    world.send("@owner", "The plums are ripe.", by=DEV)
    world.obk("bot", "change", "--bot", "web", "--budget", "1k")
    world.append("bots/web/bot.yaml", "allow: ['Bash(make test:*)']\n")
    world.say("web/daily", "Hello.")
    spend(world, "web/daily", 5000)
    world.say("web/daily", "Hello again.")
    world.model.fail_with("sign-in", when=lambda request: request.harness == "pi")
    world.type("ops/daily", "Count the herons.")
    setback(world, "ops/daily", gave_up=True)
    shop.reaches(number := shop.start(), "working")
    shop.act("ask", "--text", "Tea too?", by="dev/worker-1")
    ask(world, noting(world, "one"))

    listed = items(world)
    assert [(each["kind"], each["bot"], each["session"], each["answers"]) for each in listed] == [
        ("question", "dev", "daily", ["allow", "deny"]),
        ("mission", "dev", "worker-1", ["text"]),
        ("stuck", "ops", "daily", []),
        ("budget", "web", None, ["text"]),
        ("permission", "web", None, ["allow"]),
        ("letter", "dev", "daily", ["text", "read"]),
    ]
    assert all(began <= obk.epoch_seconds(each["since"]) <= time.time() for each in listed)
    shown = world.run("inbox").stdout
    assert re.findall(r"(?m)^(\w{6})  (\w+)  ", shown) == [(each["id"], each["kind"]) for each in listed]
    assert all(each["says"] in shown for each in listed) and shown.endswith("6 things need the owner.\n")
    assert world.obk("status")["inbox"] == 6 and "6 things need the owner" in world.run("status").stdout

    def sign_in():
        world.model.recover()
        world.say("ops/daily", "I have signed in.")

    ends = [
        lambda: world.dismiss(DEV),
        lambda: shop.act("resume", number, "--text", "Yes."),
        sign_in,
        lambda: world.obk("bot", "change", "--bot", "web", "--budget", "1M"),
        lambda: world.write("bots/web/bot.yaml", re.sub(r"allow:.*\n", "", world.read("bots/web/bot.yaml"))),
        lambda: world.check("@owner"),
    ]
    for end in ends:
        end()
        gone = listed.pop(0)["id"]
        world.until(lambda gone=gone: gone not in [each["id"] for each in items(world)])
        assert [(each["id"], each["says"]) for each in items(world)] == [(each["id"], each["says"]) for each in listed]
    assert (logged(world, "inbox"), world.hook_errors()) == ([], "")


@each_on_one_host
def test_a_wait_for_an_approval_shows_with_its_command_wherever_someone_looks(make_world, host, harness):
    world = asking(make_world(host), harness)
    notes = notified(world)
    world.type(DEV, "go @@ask@@ @@run make deploy@@")
    [note] = world.until(notes, DEV)
    asks = "whether to run a command: make deploy"
    assert (note["says"], note["text"]) == (f"{DEV} asks {asks}", "make deploy")
    assert question(world, "make deploy")["id"] == note["id"]
    assert world.session(DEV)["asks"] == asks and asks in world.run("status").stdout
    assert asks in findings(world, "session-waiting")[0]["says"]
    sent = world.run("message", "send", "--to", DEV, "--text", "Are you there?").stdout
    assert f"it waits for the owner, and asks {asks}" in sent and "in a turn" not in sent

    world.dismiss(DEV)
    assert (items(world), world.session(DEV)["asks"], findings(world, "session-waiting")) == ([], None, [])


@pytest.mark.slow
def test_a_question_at_the_start_shows_its_screen_and_is_left_to_the_tab(make_world, host):
    world = make_world(host)
    world.seed()
    world.add(DEV)
    world.misbehave("claude", "mcp")
    world.up()
    asked = item(world, DEV, kind="question", answers=[])
    assert "New MCP server found in this project: notes" in asked["text"]
    assert f"obk attach {DEV}" in refused(world, asked, "--allow")["message"]
    assert (items(world), (world.harness_folder("claude") / "answers.log").exists()) == ([asked], False)
    world.choose(DEV, "\r")
    emptied(world)


@pytest.mark.slow
def test_a_missions_session_that_asks_is_one_item_and_not_two(make_world):
    shop = Shop(world := make_world())
    world.add(DEV)
    world.approval(DEV, "ask")
    shop.act("start", "--bot", "dev", "--repo", "shop", "--text", "Work. @@ask@@ @@run make@@")
    shop.reaches(1, "held", "attention")
    asked = item(world, session="worker-1", text="make", answers=["allow", "deny"])
    assert items(world) == [asked]
    world.model.script = lambda request: setattr(request, "stalls", True)
    answer(world, asked, "--deny")
    shop.reaches(1, "working")
    assert (items(world), world.check("@owner")) == ([], [])


def test_a_hold_that_changes_or_ends_leaves_no_letter_and_no_old_advice(make_world):
    shop = Shop(world := make_world())
    world.add(DEV)
    world.approval(DEV, "ask")

    def unread():
        return [each["body"] for each in letters(world, "@owner") if each["state"] != "read"]

    shop.act("start", "--bot", "dev", "--repo", "shop", "--text", "Work. @@ask@@")
    first = shop.reaches(1, "held", "attention")["hold"]
    assert first["mend"] in world.run("status").stdout and first["mend"] in world.until(unread)[0]

    world.host.close(world.session("dev/worker-1"))
    second = shop.reaches(1, "held", "stopped")["hold"]
    status, [letter], [held] = world.run("status").stdout, unread(), items(world)
    assert [(first["mend"] in text, second["mend"] in text) for text in (status, letter)] == [(False, True)] * 2
    assert (held["kind"], held["fix"], held["answers"]) == ("mission", second["mend"], [])
    assert second["mend"] in refused(world, held, "--allow")["message"]

    world.model.script = lambda request: setattr(request, "stalls", True)
    shop.act("resume", 1)
    shop.reaches(1, "working")
    status = world.obk("status")
    assert (unread(), items(world), status["holds"], status["unread"], status["inbox"]) == ([], [], [], {}, 0)


@pytest.mark.slow
def test_a_setback_is_an_item_only_once_obk_gives_up_and_sessions_that_share_it_are_one(make_world):
    world = running(make_world(), others=["web/daily"])
    world.model.script = works
    world.model.fail_with("overload", times=1)
    world.send(DEV, "Count the herons.")
    setback(world, DEV, cause="overload")
    assert items(world) == []
    world.hurry()
    recovered(world, DEV)

    world.model.fail_with("sign-in")
    for label in (DEV, "web/daily"):
        world.type(label, "Count the otters.")
        setback(world, label, cause="sign-in", gave_up=True)
    [stuck] = items(world)
    assert (stuck["kind"], stuck["text"].split()) == ("stuck", [DEV, "web/daily"])
    assert stuck["says"].startswith(f"{DEV} and 1 other session cannot go on") and "`obk up`" in stuck["says"]
    assert "`obk up`" in refused(world, stuck, "--read")["message"]
    world.model.recover()
    world.up()
    for label in (DEV, "web/daily"):
        recovered(world, label)
    assert (items(world), world.check("@owner")) == ([], [])


@pytest.mark.slow
def test_a_duty_is_an_item_while_an_edit_keeps_it_off_and_while_its_last_run_has_failed(fleet):
    fleet.add(DEV)
    add_duty(fleet, "--temporary")
    fleet.up()
    fleet.replace("bots/dev/bot.yaml", "every: 1h", "every: 2h")
    [edited] = items(fleet)
    assert (edited["kind"], edited["fix"]) == ("permission", f"obk duty on {' '.join(ROUNDS)}")
    fleet.obk(*edited["fix"].split()[1:])
    assert items(fleet) == []

    fleet.model.fail_with("refusal", times=1)
    fleet.obk("duty", "run", *ROUNDS)
    failed = item(fleet, kind="stuck", bot="dev", session=None)
    assert failed["says"].startswith("The duty rounds of dev failed") and "obk duty run" in failed["fix"]
    fleet.until(lambda: not any(row["maker"] for row in fleet.sessions().values()))
    assert items(fleet) == [failed]
    fleet.obk("duty", "run", *ROUNDS)
    emptied(fleet)


def test_only_letters_that_are_the_owners_to_read_are_listed_and_a_long_one_is_cut(fleet):
    for label in (DEV, "web/daily"):
        fleet.add(label)
    fleet.send("@owner", "\n".join(f"Row {number}." for number in range(30)), "--subject", "Rows", by=DEV)
    fleet.send("@owner", "No hurry.", "--quiet", by=DEV)
    fleet.send("web/daily", "Between us.", by=DEV)
    long, quiet = items(fleet)
    assert long["says"].startswith(f"Letter 1 from {DEV}: Rows: Row 0. Row 1.") and long["text"].endswith("Row 29.")
    assert quiet["says"] == f"Letter 2 from {DEV}: No hurry."
    shown = fleet.run("inbox").stdout
    assert ("> Row 11." in shown, "> Row 12." in shown, "obk message show 1" in shown) == (True, False, True)

    fleet.obk("retire", "--bot", "web")
    [returned] = items(fleet)[2:]
    assert returned["says"] == f"web/daily was retired before it read this. Letter 3 from {DEV}: Between us."
    assert returned["answers"] == ["read"]


@pytest.mark.parametrize("harness", HARNESSES)
def test_bot_father_hears_of_a_letter_once_when_spoken_to_and_reads_it_without_clearing_it(make_world, harness):
    world = make_world()
    world.init(harness)
    world.add(DEV)
    world.up()
    notes = notified(world)
    world.say(DEV, "go @@run obk message send --to @owner --subject Plums --text 'They are ripe.'@@")
    [note] = world.until(notes)
    [letter] = items(world)
    assert (note["id"], letter["says"]) == (letter["id"], f"Letter 1 from {DEV}: Plums: They are ripe.")
    assert BRIEFING not in world.say(DEV, "Anything new?").text
    at_rest(world)
    assert not any(f"session {FATHER}" in request.text for request in world.model.requests)

    # Mail wakes it, but that is not the owner speaking.
    world.model.script = works
    world.send(FATHER, "Count the bots.", by=DEV)
    assert BRIEFING not in world.heard(FATHER, "> Count the bots.").text
    told = world.say(FATHER, "Anything new? @@run obk inbox; obk message show 1; obk message check@@").news
    assert f"{BRIEFING}: 1 item." in told and f"> {letter['id']} letter: {letter['says']}" in told
    read = world.model.requests[-1].news
    assert letter["says"] in read and "> They are ripe." in read
    assert (items(world), world.check("@owner", "--peek")) == ([letter], ["They are ripe."])
    assert BRIEFING not in world.say(FATHER, "And now?").news

    world.send("@owner", "So are the pears.", by=DEV)
    world.until(lambda: len(notes()) == 2)
    told = world.say(FATHER, f"Thank you. @@run obk inbox --passed-on {letter['id']}@@").news
    assert ("So are the pears." in told, "They are ripe." in told) == (True, False)
    assert [each["text"] for each in items(world)] == ["So are the pears."]
    [entry] = logged(world, "inbox")
    assert (entry["who"], entry["detail"]) == (FATHER, f"{letter['id']} passed on: Letter 1 from {DEV}")


def test_only_a_letter_can_be_passed_on_and_only_bot_father_sees_the_owners_mail(fleet):
    for label in (DEV, "web/daily"):
        fleet.add(label)
    fleet.append("bots/dev/bot.yaml", "allow: ['Bash(make test:*)']\n")
    fleet.send("@owner", "The plums are ripe.", by=DEV)
    fleet.send("web/daily", "Between us.", by=DEV)
    permission, letter = items(fleet, env=AS_FATHER)
    assert "cannot be passed on" in fleet.refusal("inbox", "--passed-on", permission["id"], env=AS_FATHER)
    assert "neither got nor sent" in fleet.refusal("message", "show", "2", env=AS_FATHER)
    as_web = fleet.acting_as("web/daily")
    assert "may not run" in fleet.refusal("inbox", "--passed-on", letter["id"], env=as_web)
    assert "neither got nor sent" in fleet.refusal("message", "show", "1", env=as_web)
    assert items(fleet) == [permission, letter]
    passed = fleet.obk("inbox", "--passed-on", letter["id"], env=AS_FATHER)
    assert (passed["passed_on"], passed["items"], fleet.check("@owner")) == ([letter["id"]], [permission], [])


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_reboot_raises_no_alarm_for_a_session_that_had_no_turn_but_does_for_a_lost_record(make_world, harness):
    world = make_world()
    world.seed()
    world.add(DEV, harness)
    world.up()
    for _ in range(2):
        world.reach(DEV)
        world.reboot()
        started = world.run("up")
        assert "no transcript" not in started.stdout + started.stderr
        assert items(world) == []

    world.say(DEV, "Remember the heron.")
    conversation = world.session(DEV)["conversation"]
    world.reboot()
    for record in [*world.records(conversation), world.kept(DEV)]:
        record.unlink()
    assert f"no transcript of {conversation}" in world.run("up").stdout
