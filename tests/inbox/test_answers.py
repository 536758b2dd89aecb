"""An answer from the inbox reaches exactly the item that was shown, once, and only a person gives one."""

import json
import shlex

import pytest

from rigs.inbox import answer, ask, asking, both_that_ask, each_on_one_host, item, items, noting, ran, refused
from rigs.mcp_client import BareClient
from rigs.onlooker import at_rest, letters, logged
from rigs.scenes import DEV
from rigs.shop import Shop
from rigs.world import FATHER

ONLY_A_PERSON = "only a person may run `obk inbox answer`"


def details(world):
    return [each["detail"] for each in logged(world, "inbox")]


def has_run(world, *words):
    world.until(lambda: ran(world) == [*words], DEV)
    world.reach(DEV)


@both_that_ask
@pytest.mark.daily("tmux")
def test_a_command_is_allowed_once_or_denied_with_a_reason_and_each_answer_is_logged(make_world, host, harness):
    world = asking(make_world(host), harness)
    first = ask(world, noting(world, "one"))
    assert first["says"] == f"{DEV} asks whether to run a command: echo one >> ../../ran"
    assert "it takes --allow | --deny [--text REASON]" in refused(world, first, "--text", "Yes.")["message"]
    assert world.run("inbox", "answer", first["id"], "--allow").stdout == f"Allowed: {first['says']}\n"
    has_run(world, "one")
    assert [refused(world, first, flag)["code"] for flag in ("--allow", "--deny")] == ["moved-on"] * 2

    second = ask(world, noting(world, "two"))
    assert answer(world, second, "--deny", "--text", "Not on Fridays.")["item"] == second
    world.heard(DEV, "The owner has denied that. Their reason: Not on Fridays.")
    at_rest(world)
    assert (ran(world), items(world), world.hook_errors()) == (["one"], [], "")
    assert details(world) == [f"{first['id']} allowed: {first['says']}", f"{second['id']} denied: {second['says']}"]
    assert {(each["who"], each["bot"], each["session"]) for each in logged(world, "inbox")} == {
        ("@owner", "dev", "daily")
    }


@each_on_one_host
def test_an_answer_after_the_tabs_own_does_nothing_even_when_the_same_is_asked_again(make_world, host, harness):
    world = asking(make_world(host), harness)
    command = noting(world, "one")
    allowed = ask(world, command)
    world.choose(DEV, "1")
    assert refused(world, allowed, "--deny")["code"] == "moved-on"
    has_run(world, "one")

    dismissed = ask(world, command)
    world.dismiss(DEV)
    assert refused(world, dismissed, "--allow")["code"] == "moved-on"

    latest = ask(world, command)
    assert [refused(world, each, "--allow")["code"] for each in (allowed, dismissed)] == ["moved-on"] * 2
    assert (items(world), ran(world), details(world)) == ([latest], ["one"], [])
    answer(world, latest, "--deny")
    world.heard(DEV, "The owner has denied that.")
    assert ran(world) == ["one"]


@pytest.mark.slow
@both_that_ask
def test_a_question_goes_with_its_harness_and_its_answer_does_not_reach_the_next_run(make_world, harness):
    world = asking(make_world(), harness)
    command = noting(world, "one")
    old = ask(world, command)
    world.kill(world.session(DEV))
    assert refused(world, old, "--allow")["code"] == "moved-on"
    world.up()
    world.until(lambda: world.session(DEV)["state"] == "idle" and not world.own_processes(), DEV)
    new = ask(world, command)
    assert refused(world, old, "--allow")["code"] == "moved-on"
    assert (items(world), ran(world)) == ([new], [])


@pytest.mark.slow
@each_on_one_host
def test_of_answers_from_several_processes_at_once_one_counts(make_world, host, harness):
    world = asking(make_world(host), harness)
    asked = ask(world, noting(world, "one"))
    rivals = [world.start("inbox", "answer", asked["id"], flag, "--json") for flag in ("--allow", "--deny", "--allow")]
    results = [json.loads(each.communicate(timeout=120)[0]) for each in rivals]
    assert [each["error"]["code"] for each in results if "error" in each] == ["moved-on"] * 2
    [taken] = [each["answer"] for each in results if "error" not in each]
    world.reach(DEV)
    at_rest(world)
    was_denied = "The owner has denied that." in world.model.requests[-1].text
    assert (ran(world), was_denied) == ((["one"], False) if taken == "allow" else ([], True))
    # A second key would have landed in the composer, and so in this prompt.
    assert world.say(DEV, "Thank you.").messages[-1]["content"] == "Thank you."
    assert len(details(world)) == 1


def test_no_session_harness_job_or_client_can_answer(make_world):
    world = make_world()
    world.init()
    world.add(DEV)
    world.add("web/daily")
    world.obk("permission", "allow", "--bot", "web", "--rule", "Bash(obk inbox:*)")
    world.up()
    asked = ask(world, noting(world, "one"))
    words = ["inbox", "answer", asked["id"], "--allow"]

    outside = [{"CLAUDECODE": "1"}, {"CODEX_THREAD_ID": "1"}, {"PI_SESSION_ID": "1"}, world.acting_as("@editor")]
    for variables in [world.acting_as(DEV), *outside]:
        assert ONLY_A_PERSON in world.refusal(*words, env=variables), variables
    for label in (FATHER, "web/daily"):  # the second has a rule that covers the command
        world.say(label, f"go @@run obk {shlex.join(words)}@@")
        assert ONLY_A_PERSON in world.model.requests[-1].news, label
    for label in (FATHER, "web/daily"):
        job = world.obk("job", "run", "--", world.bots / ".obk/bin/obk", *words, env=world.acting_as(label))["job"]
        ending = world.until(lambda label=label: letters(world, label))
        assert f"Job {job['id']} exited with status 1" in ending[0]["body"] and ONLY_A_PERSON in ending[0]["body"]
    with BareClient(world) as client:
        tools = {each["name"]: each for each in client.ask("tools/list")["result"]["tools"]}
        assert [name for name in tools if "inbox" in name or "notify" in name] == ["inbox"]
        assert tools["inbox"]["annotations"]["readOnlyHint"] and not tools["inbox"]["inputSchema"]["properties"]
        assert "error" in client.ask("tools/call", name="inbox_answer", arguments={"id": asked["id"], "allow": True})
        assert client.call("inbox")["data"]["items"] == [asked]
    assert "may not run `obk inbox`" in world.refusal("inbox", env=world.acting_as(DEV))
    assert (items(world), ran(world), details(world)) == ([asked], [], [])


@pytest.mark.slow
@both_that_ask
def test_what_a_terminal_would_hide_in_a_command_is_written_out(make_world, harness):
    world = asking(make_world(), harness)
    left = ["echo one >> ../../ran #\r\x1b[2Kls \u202etxt.a\u200b\x08"]
    world.model.script = lambda _: left.pop() if left else None
    world.type(DEV, "go @@ask@@")
    written = r"echo one >> ../../ran #\r\x1b[2Kls \u202etxt.a\u200b\x08"
    asked = item(world, DEV, text=written)
    assert asked["says"].endswith(written) and world.session(DEV)["asks"].endswith(written)
    assert written in world.run("inbox").stdout
    if harness == "codex":  # its screen shows another command, so no key is pressed
        assert f"obk attach {DEV}" in refused(world, asked, "--allow")["message"]


def test_a_letter_is_answered_or_marked_as_read_and_its_words_stay_out_of_the_log(fleet):
    fleet.add(DEV)
    for text in ("Shall I fell the pear tree?", "The plums are ripe."):
        fleet.send("@owner", text, by=DEV)
    pear, plums = items(fleet)
    for flags in ([], ["--allow", "--deny"], ["--read", "--text", "No."], ["--text", "No.", "--text", "Yes."]):
        assert refused(fleet, pear, *flags, status=2)["code"] == "usage"
    assert "it takes --text TEXT | --read" in refused(fleet, pear, "--allow")["message"]
    assert refused(fleet, pear, "--text", " ", status=2)["code"] == "usage"
    assert refused(fleet, {"id": pear["id"][:3]}, "--read")["code"] == "moved-on"
    assert "give an item's id" in fleet.refusal("inbox", "answer", "--read", status=2)
    assert items(fleet) == [pear, plums]

    answer(fleet, pear, "--text", "No, prune it.")
    assert refused(fleet, pear, "--text", "Or do.")["code"] == "moved-on"
    answer(fleet, plums, "--read")
    [reply] = letters(fleet, DEV)
    assert (reply["from"], reply["body"], items(fleet), fleet.check("@owner")) == ("@owner", "No, prune it.", [], [])
    assert details(fleet) == [f"{pear['id']} answered: Letter 1 from {DEV}", f"{plums['id']} read: Letter 2 from {DEV}"]


def test_a_yes_to_a_permission_covers_only_what_was_shown(fleet):
    fleet.add(DEV)
    fleet.append("bots/dev/bot.yaml", "allow:\n  - Bash(make test:*)\n")
    [shown] = items(fleet)
    assert (shown["kind"], shown["answers"], "Bash(make test:*)" in shown["text"]) == ("permission", ["allow"], True)
    assert "to refuse, take it out of" in refused(fleet, shown, "--deny")["message"]
    fleet.append("bots/dev/bot.yaml", "  - Bash(make deploy:*)\n")
    assert refused(fleet, shown, "--allow")["code"] == "moved-on"

    [wider] = items(fleet)
    assert [rule in wider["text"] for rule in ("Bash(make test:*)", "Bash(make deploy:*)")] == [True, True]
    answer(fleet, wider, "--allow")
    fleet.up()
    allowed = fleet.read("bots/dev/.claude/settings.json") + fleet.read("bots/dev/.claude/settings.local.json")
    assert ("Bash(make test:*)" in allowed, "Bash(make deploy:*)" in allowed, items(fleet)) == (True, True, [])


def test_a_missions_question_takes_a_text_and_its_delivery_a_yes(make_world):
    shop = Shop(world := make_world())
    number, worker = shop.start("--mode", "pr"), "dev/worker-1"
    shop.reaches(number, "working")
    shop.act("ask", "--text", "Tea too?", by=worker)
    [asked] = items(world)
    assert (asked["kind"], asked["answers"]) == ("mission", ["text"])
    assert asked["says"] == f"Mission 1 is held: {worker} has a question: Tea too?"
    answer(world, asked, "--text", "Yes, tea too.")
    assert "Yes, tea too." in world.check(worker)[0]

    shop.act("ask", "--text", "Jam too?", by=worker)
    assert refused(world, asked, "--text", "Yes, tea too.")["code"] == "moved-on"
    answer(world, *items(world), "--text", "No jam.")
    assert "No jam." in world.check(worker)[0]

    shop.finish(number, {"prices.txt": "2\n"})
    shop.reaches(number, "held", "approval")
    [delivery] = items(world)
    assert (delivery["answers"], shop.pulls()) == (["allow"], [])
    answer(world, delivery, "--allow")
    assert shop.reaches(number, "done")["url"] == shop.pulls()[0]["url"]
    assert [each.partition(" ")[2] for each in details(world)] == [
        *["answered: Mission 1 is held"] * 2,
        "allowed: Mission 1 is held",
    ]
