"""A bot's own MCP servers: bot.yaml asks, the owner grants, and only what is granted is given to the harness."""

import json
import tomllib

import pytest

from rigs.accounts import launches_of, restart
from rigs.onlooker import findings
from rigs.scenes import DEV
from rigs.world import FATHER, HARNESSES

YAML = "bots/dev/bot.yaml"
CHANGE = ("bot", "change", "--bot", "dev")
NOTES = ("--mcp-server", "notes=notes-server --dir 'my notes'")
COMMAND = ["notes-server", "--dir", "my notes"]
SECRET = "quince-7f3a91"


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def asked(world):
    return [each["value"] for each in world.obk("permission", "list")["asked"]]


def given(world, harness="claude", label=DEV):
    """The command of each server that the session last started with."""
    launch = launches_of(world, label, world.harness_folder(harness))[-1]
    argv = launch["argv"]
    if harness == "codex":
        servers = tomllib.loads("\n".join(word for word in argv if word.startswith("mcp_servers."))).get("mcp_servers")
    elif harness == "pi":
        servers = json.loads(launch["env"]["OBK_MCP_SERVERS"])["mcpServers"]
    else:
        servers = "--mcp-config" in argv and json.loads(argv[argv.index("--mcp-config") + 1])["mcpServers"]
    return {name: [server["command"], *server["args"]] for name, server in (servers or {}).items()}


def test_the_owners_command_grants_it_and_each_harness_gets_it_without_the_secret(fleet):
    for harness in HARNESSES:
        fleet.add(f"dev/{harness}", harness)
    fleet.add("web/daily")
    fleet.obk(*CHANGE, *NOTES, "--mcp-env", "notes=NOTES_TOKEN")
    fleet.obk("env", "set", "--bot", "dev", f"NOTES_TOKEN={SECRET}")
    assert asked(fleet) == []
    fleet.up()
    assert [given(fleet, harness, f"dev/{harness}") for harness in HARNESSES] == [{"notes": COMMAND}] * 3
    assert given(fleet, label="web/daily") == {}
    arguments = {harness: str([each["argv"] for each in fleet.launches(harness)]) for harness in HARNESSES}
    assert "NOTES_TOKEN" in arguments["codex"] and SECRET not in str(arguments)

    [bot] = fleet.obk("roster", "--bot", "dev")["roster"]
    assert bot["mcp_servers"] == [{"name": "notes", "command": COMMAND, "env": ["NOTES_TOKEN"]}]
    assert "MCP server notes: notes-server --dir 'my notes' (with NOTES_TOKEN)" in fleet.run("roster").stdout


def test_bot_fathers_command_only_asks_and_the_server_comes_after_the_owners_yes(world):
    assert "may not run" in world.refusal(*CHANGE, *NOTES, env=world.acting_as(DEV))
    assert "permission accept" in world.run(*CHANGE, *NOTES, env=world.acting_as(FATHER)).stdout
    assert asked(world) == ["notes: notes-server --dir 'my notes'"]
    world.up()
    assert given(world) == {}
    world.accept()
    world.obk("restart", "--stale")
    assert given(world) == {"notes": COMMAND}
    assert world.obk(*CHANGE, "--mcp-server", "notes=")["restart"]
    world.obk("restart", "--stale")
    assert given(world) == {} and "mcp_servers" not in world.read(YAML)


def test_a_hand_edit_needs_a_yes_which_lapses_when_the_command_is_edited(world):
    world.append(YAML, "mcp_servers:\n  notes:\n    command: [notes-server]\n")
    world.obk(*CHANGE, "--mcp-server", "tasks=tasks-server")
    world.up()
    assert (asked(world), list(given(world))) == (["notes: notes-server"], ["tasks"])
    world.accept()
    restart(world, "dev")
    assert list(given(world)) == ["notes", "tasks"]

    world.replace(YAML, "notes-server", "another-server")
    # Naming its variables is no yes to the command.
    world.obk(*CHANGE, "--mcp-env", "notes=NOTES_TOKEN")
    restart(world, "dev")
    assert (asked(world), list(given(world))) == (["notes: another-server (with NOTES_TOKEN)"], ["tasks"])
    world.replace(YAML, "another-server", "notes-server")
    world.obk(*CHANGE, "--mcp-env", "notes=")
    assert asked(world) == ["notes: notes-server"]


def test_a_declaration_of_the_wrong_shape_is_named_and_no_secret_in_it_is_repeated(world):
    whole = world.read(YAML)
    for written, words in [
        (["notes"], "must map each server's name"),
        ({"My Notes": {"command": "x"}}, "an MCP server"),
        ({"notes": "notes-server"}, "put its command on a line"),
        ({"notes": {"command": "x", "args": ["y"]}}, "nothing reads `args`"),
        ({"notes": {"env": ["TOKEN"]}}, "give it a `command`"),
        ({"notes": {"command": ["x\ny"]}}, "of one line"),
        ({"notes": {"command": "x 'y"}}, "cannot split"),
        ({"notes": {"command": "x", "env": {"TOKEN": SECRET}}}, "only the names of variables"),
        ({"notes": {"command": "x", "env": [f"TOKEN={SECRET}"]}}, "only the names of variables"),
    ]:
        world.write(YAML, f"{whole}mcp_servers: {json.dumps(written)}\n")
        for command in ("roster", "health"):
            found = str([each["says"] for each in world.obk(command, status=1)["found"]])
            assert words in found.replace("\\'", "'") and SECRET not in found, (written, command)
        assert asked(world) == []


def test_flags_of_the_wrong_shape_change_nothing(world):
    before = world.read(YAML)
    for status, words, flags in [
        (2, "NAME=COMMAND", ["--mcp-server", "notes"]),
        (1, "one of the bot's MCP servers", ["--mcp-env", "notes=TOKEN"]),
        (1, "only the names of variables", [*NOTES, "--mcp-env", f"notes=TOKEN={SECRET}"]),
    ]:
        line = world.refusal(*CHANGE, *flags, status=status)
        assert words in line and SECRET not in line
    assert world.read(YAML) == before


def test_health_names_a_variable_that_neither_the_fleet_nor_the_bot_has(world):
    world.obk(*CHANGE, *NOTES, "--mcp-env", "notes=COMMON,OWN")
    world.up(env={"COMMON": "1"})
    # The caller's own variables are not the tab's.
    [found] = findings(world, "variable-missing", env={"OWN": "1"})
    assert "needs OWN" in found["says"] and "obk env set --bot dev OWN" in str(found)
    world.obk("env", "set", "--bot", "dev", "OWN=1")
    assert findings(world, "variable-missing") == []


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_path_from_home_is_expanded_for_the_harness_alone_and_health_misses_its_program(fleet, harness):
    fleet.add(DEV, harness)
    fleet.obk(*CHANGE, "--mcp-server", "notes=~/notes-server ~/notes ~")
    fleet.up()
    program = fleet.home / "notes-server"
    assert given(fleet, harness) == {"notes": [str(program), str(fleet.home / "notes"), "~"]}
    assert str(fleet.home) not in fleet.read(YAML)
    [found] = findings(fleet, "server-missing")
    assert f"runs {program}" in found["says"]
    program.touch(0o755)
    assert findings(fleet, "server-missing") == []
