"""A session's harness folder is its account. obk follows it there, whatever variables the caller has."""

import shutil

import pytest

import obk
from rigs.accounts import as_cron, give_account, holders, make_account, restart
from rigs.mcp_client import BareClient
from rigs.model import is_codex_title
from rigs.scenes import DEV, DUTY, running
from rigs.standin import ESCAPE, FOLDER_VARIABLES
from rigs.world import HARNESSES

every_harness = pytest.mark.parametrize("harness", HARNESSES)


def counts(request, *texts):
    return [request.text.count(text) for text in texts]


def billed(world, text=""):
    """The tokens of the calls that held this text. Codex 0.177 records nowhere the call that titles a thread."""
    bills = [each.bill for each in world.model.billed if text in each.text and not is_codex_title(each)]
    return {kind: sum(bill[kind] for bill in bills) for kind in obk.PRICED_KINDS}


def tokens(usage):
    return {kind: usage["total"]["tokens"][kind] for kind in obk.PRICED_KINDS}


@pytest.mark.real
@pytest.mark.parametrize(("harness", "scope"), [("claude", "bot"), ("codex", "fleet"), ("pi", "bot")])
@pytest.mark.thorough("pi")
def test_escape_and_restart_work_from_a_shell_without_the_folder_variable(make_world, harness, scope):
    world = make_world(real=True)
    world.seed()
    world.up()
    world.add(DEV, harness, "--prompt", DUTY)
    account = make_account(world, harness, "work")
    world.up(*["--bot", "dev"] * (scope == "bot"), env={FOLDER_VARIABLES[harness]: str(account)})
    world.heard(DEV, DUTY)
    world.type(DEV, "think @@stall@@")
    world.model.wait_for("think @@stall@@")
    world.host.type(world.wait(DEV, "working"), ESCAPE)
    world.until(lambda: (row := world.session(DEV))["state"] == "idle" and row["last_turn"] == "interrupted", DEV)

    tab = restart(world, "dev")
    assert (tab["resumed"], tab.get("accountChanged")) == (True, None)
    assert counts(world.say(DEV, "what do you recall"), DUTY) == [1]
    assert holders(world, DEV) == {account}


def test_one_bots_folder_stays_its_own_before_any_whole_up(fleet):
    """As in a clone, or a fleet from an earlier release."""
    for label in (DEV, "web/daily"):
        fleet.add(label, "claude", "--prompt", f"You are {label}.")
    account = make_account(fleet, "claude", "work")
    fleet.up("--bot", "dev", env={"CLAUDE_CONFIG_DIR": str(account)})
    fleet.up("--bot", "web")
    for label in (DEV, "web/daily"):
        fleet.heard(label, f"You are {label}.")
    assert (holders(fleet, DEV), holders(fleet, "web/daily")) == ({account}, {fleet.harness_folder("claude")})
    assert "accountChanged" not in restart(fleet, "dev")


@pytest.mark.slow("standin")
def test_no_turn_is_lost_when_orcas_codex_account_is_switched_back_and_again(make_world, real):
    world = running(make_world("orca", real), "codex")
    usual, other = world.harness_folder("codex"), make_account(world, "codex", "other")
    given = {usual: {}, other: dict.fromkeys(("CODEX_HOME", "ORCA_CODEX_HOME"), str(other))}
    said = [DUTY]
    for before, chosen, animal in ((usual, other, "heron"), (other, usual, "otter"), (usual, other, "stoat")):
        world.host.fake.set(variables=given[chosen])
        tab = restart(world, "dev", env=given[before])  # from a tab that was open before the switch
        assert (tab["resumed"], tab["accountChanged"]) == (True, {"from": str(before), "to": str(chosen)})
        said.append(f"remember the {animal}")
        assert counts(world.say(DEV, said[-1]), *said) == [1] * len(said)
        assert [text for text in said if text not in world.kept(DEV).read_text()] == []
    assert world.history(DEV) == []


@every_harness
@pytest.mark.thorough("pi")
def test_a_restore_does_not_replace_a_longer_record_by_a_shorter_one(make_world, harness):
    world = running(make_world(), harness)
    [record] = world.records(world.session(DEV)["conversation"])
    kept, shorter = world.kept(DEV), record.read_bytes()
    world.say(DEV, "remember the heron")
    world.obk("down")
    # As if the conversation had gone on under the other account, without obk.
    longer = give_account(world, "dev", harness, "other") / record.relative_to(world.harness_folder(harness))
    longer.parent.mkdir(parents=True)
    shutil.copy(record, longer)
    for path in (record, kept):
        path.write_bytes(shorter)
    world.up()
    assert counts(world.say(DEV, "what do you recall"), DUTY, "remember the heron") == [1, 1]
    assert "remember the heron" in world.kept(DEV).read_text()


@pytest.mark.real
@every_harness
@pytest.mark.thorough("codex", "pi")
def test_two_bots_on_two_accounts_are_followed_restarted_and_counted_by_any_caller(make_world, harness):
    world = make_world(real=True)
    world.seed()
    duties = {"a": "Tend the apples.", "b": "Tend the beans."}
    accounts = {}
    for bot, duty in duties.items():
        world.add(f"{bot}/daily", harness, "--prompt", duty)
        accounts[bot] = give_account(world, bot, harness, bot)
    world.up()
    for bot, duty in duties.items():
        world.heard(f"{bot}/daily", duty)

    tabs = [restart(world, "a")]
    with as_cron(world):
        tabs.append(restart(world, "b"))
    assert [(tab["resumed"], tab.get("accountChanged")) for tab in tabs] == [(True, None)] * 2
    with as_cron(world), BareClient(world) as client:
        world.obk("down", "--bot", "a")
        [tab] = client.call("up", bot="a")["data"]["tabs"]
        assert (tab["resumed"], tab.get("accountChanged")) == (True, None)
        for bot, duty in duties.items():
            answer = world.obk("session", "send", "--bot", bot, "--text", f"What did {bot} hear?", "--wait")["answer"]
            request = world.model.wait_for(f"What did {bot} hear?")
            assert (answer, counts(request, "Tend the", duty)) == (request.reply, [1, 1])
            assert holders(world, f"{bot}/daily") == {accounts[bot]}
            [row] = client.call("status", bot=bot)["data"]["sessions"]
            assert row["last_message"] == request.reply
            world.until(lambda bot=bot, duty=duty: tokens(world.obk("usage", "--bot", bot)) == billed(world, duty))
        assert tokens(client.call("usage")["data"]) == billed(world)
    assert (tokens(world.obk("usage")), world.hook_errors()) == (billed(world), "")


@pytest.mark.real
@every_harness
@pytest.mark.thorough("codex", "pi")
def test_a_bot_that_moves_to_another_account_keeps_its_conversation_which_counts_once(make_world, harness):
    world = running(make_world(real=True), harness)
    usual, other = world.harness_folder(harness), give_account(world, "dev", harness, "other")
    tab = restart(world, "dev")
    assert (tab["resumed"], tab["accountChanged"]) == (True, {"from": str(usual), "to": str(other)})
    assert counts(world.say(DEV, "remember the heron"), DUTY) == [1]
    assert holders(world, DEV) == {usual, other}

    world.until(lambda: tokens(world.obk("usage")) == billed(world))
    assert [len(world.obk("search", word)["hits"]) for word in ("orchard", "heron")] == [1, 1]
    logged = [each["text"] for each in world.obk("session", "log", "--bot", "dev")["messages"]]
    first, second = (request.reply for request in world.model.requests)
    assert logged == [DUTY, first, "remember the heron", second]


def test_unset_takes_a_bot_back_to_the_usual_account_and_restart_says_so(fleet):
    fleet.add(DEV, "claude", "--prompt", DUTY)
    fleet.obk("env", "set", "--bot", "dev", "CLAUDE_CONFIG_DIR=~/work")
    fleet.up()
    fleet.heard(DEV, DUTY)
    fleet.obk("env", "unset", "--bot", "dev", "CLAUDE_CONFIG_DIR")
    said = fleet.run("restart", "--stale").stdout
    assert f"was {fleet.home / 'work'}, and is {fleet.harness_folder('claude')}" in said
    assert counts(fleet.say(DEV, "what do you recall"), DUTY) == [1]
