"""Further accounts of a harness, callers that have almost no variables, and the variables that a stand-in got."""

import json
from unittest import mock

from rigs import homes
from rigs.standin import FOLDER_VARIABLES, USUAL_FOLDERS


def make_account(world, harness, name):
    """Return a folder in which the harness is signed in and trusts the fleet."""
    home = world.home / "accounts" / name
    folder = home / USUAL_FOLDERS[harness]
    folder.mkdir(parents=True)
    if world.real:
        homes.prepare_home(home, world.model.port)
        homes.trust_folder(home, world.bots)
        # With its variable set, Claude Code looks for this inside its folder.
        (home / ".claude.json").rename(home / ".claude/.claude.json")
    return folder


def give_account(world, bot, harness, name):
    folder = make_account(world, harness, name)
    world.obk("env", "set", "--bot", bot, f"{FOLDER_VARIABLES[harness]}={folder}")
    return folder


def as_cron(world):
    """A context in which obk is called with only HOME and PATH, and what keeps it from this computer's Orca."""
    return mock.patch.dict(world.env, {name: world.env[name] for name in ("HOME", "PATH", "OBK_ORCA")}, clear=True)


def restart(world, bot, **how):
    """Return the report of the bot's one session."""
    [tab] = world.answer_hook_reviews(world.obk("restart", "--bot", bot, **how))["tabs"]
    return tab


def holders(world, label):
    """The harness folders that have a record of the session's conversation."""
    folders = [
        home / usual for home in (world.home, *world.home.glob("accounts/*")) for usual in USUAL_FOLDERS.values()
    ]
    records = world.records(world.session(label)["conversation"])
    return {folder for folder in folders for record in records if record.is_relative_to(folder)}


def launches_of(world, label, folder=None):
    """Each start of a session's stand-in in a harness folder, which is by default Claude Code's usual one."""
    log = (folder or world.harness_folder("claude")) / "launches.log"
    launches = map(json.loads, log.read_text().splitlines())
    return [each for each in launches if each["env"].get("OBK_SESSION") == label]


def variables_of(world, label, *names):
    """Those of the named variables that a session's stand-in for Claude Code last started with."""
    given = launches_of(world, label)[-1]["env"]
    return {name: given[name] for name in names if name in given}
