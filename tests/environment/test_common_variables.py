"""The variables that all tabs share change only when a person brings the whole fleet up."""

import pytest

from rigs.accounts import as_cron, holders, make_account, restart, variables_of
from rigs.mcp_client import BareClient
from rigs.onlooker import TASK, add_duty, make_due, temporary_label
from rigs.scenes import DEV, running
from rigs.world import FATHER

# Claude Code sends this to the model, so the real one shows whether it has it.
TOKEN = "ANTHROPIC_CUSTOM_HEADERS"


def token_of(world, label, request):
    if world.real:
        return request.headers["X-Token"]
    return variables_of(world, label, TOKEN).get(TOKEN, "").removeprefix("X-Token: ") or None


def test_cron_and_an_mcp_client_with_only_home_and_path_leave_them(make_world, real):
    world = make_world(real=real)
    world.env[TOKEN] = "X-Token: common"
    running(world)
    before = world.host.tmux("show-environment", "-g")
    assert "X-Token: common" in before

    def assert_has_them(label, prompt):
        assert token_of(world, label, world.model.wait_for(prompt)) == "common"
        assert world.host.tmux("show-environment", "-g") == before

    add_duty(world, "--temporary", task=f"{TASK} @@stall@@")
    world.stop_clock()  # or it could run the duty first
    make_due(world)
    with as_cron(world):
        assert len(world.obk("duty", "run-due")["runs"]) == 1
    assert_has_them(temporary_label(world), TASK)

    world.add("dev/night", "claude", "--prompt", "Watch the owls.")
    with as_cron(world):
        world.up()
    assert_has_them("dev/night", "Watch the owls.")

    with as_cron(world), BareClient(world) as client:
        assert not client.call("temp_make", bot="dev", name="aide", prompt="Count the ducks.")["failed"]
    assert_has_them("dev/aide", "Count the ducks.")


@pytest.mark.parametrize("server", ["running", "stopped"])
@pytest.mark.thorough("real-running")
def test_what_a_person_gives_to_one_bots_up_does_not_reach_the_next_bot(make_world, real, server):
    world = make_world(real=real)
    world.init()
    if server == "stopped":
        world.reboot()
    for bot in "ab":
        world.add(f"{bot}/daily", "claude", "--prompt", f"You are {bot}, the bot.")
    account = make_account(world, "claude", "work")
    world.up("--bot", "a", env={TOKEN: "X-Token: x", "CLAUDE_CONFIG_DIR": str(account)})
    world.heard("a/daily", "You are a, the bot.")

    world.up("--bot", "bot-father")
    world.type(FATHER, "Start it. @@run obk up --bot b@@")
    request = world.heard("b/daily", "You are b, the bot.")
    assert token_of(world, "b/daily", request) is None
    assert (holders(world, "a/daily"), holders(world, "b/daily")) == ({account}, {world.harness_folder("claude")})


def test_a_persons_whole_up_changes_them_though_nothing_needs_starting_and_no_other_up_does(fleet):
    fleet.add(DEV)
    fleet.up(env={"TOKEN": "first", "OLD": "old"})
    pid = fleet.session(DEV)["pid"]
    awkward = 'it\'s "$(second)"\n`é`; \\'
    fleet.up(env={"TOKEN": awkward, "NEW": "new"})
    assert fleet.session(DEV)["pid"] == pid

    stray = {"TOKEN": "stray", "OLD": "stray"}
    fleet.up("--bot", "dev", env=stray)
    for caller in (FATHER, "@visitor"):
        fleet.up(env=stray | fleet.acting_as(caller))
    restart(fleet, "dev", env=stray)
    assert variables_of(fleet, DEV, "TOKEN", "OLD", "NEW") == {"TOKEN": awkward, "NEW": "new"}


def test_a_key_that_is_lost_with_the_server_is_told_of_until_a_person_brings_it_back(fleet):
    key = {"ANTHROPIC_API_KEY": "heron"}
    fleet.add(DEV)
    assert fleet.obk("up", env=key)["found"] == []
    fleet.reboot()
    with as_cron(fleet):
        [warning] = fleet.obk("up")["found"]
    assert "lack ANTHROPIC_API_KEY" in warning["says"]
    fleet.obk("up", env=key)
    assert fleet.obk("restart", "--bot", "dev")["found"] == []
    assert variables_of(fleet, DEV, *key) == key
