"""`obk env`: a bot's own variables reach its sessions and jobs, and nothing else."""

import shlex
import stat
import subprocess

import pytest

from rigs.accounts import launches_of, variables_of
from rigs.folders import walk
from rigs.onlooker import at_rest, clock_of
from rigs.scenes import DEV
from rigs.world import FATHER, checked, command_lines

OTHER = "web/daily"
SET = ("env", "set", "--bot", "dev")
UNSET = ("env", "unset", "--bot", "dev")
STORE = ".obk/env/dev.json"
SECRET = "quince-7f3a91"


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def set_from_input(world, name, data, status=0):
    argv = [*world.program, *SET, name, "--bots", world.bots]
    ran = subprocess.run(argv, input=data, env=world.env, cwd=world.folder, capture_output=True, encoding="utf-8")
    return checked(ran, status)


def listed(world, *flags):
    return [(each["bot"], each["name"]) for each in world.obk("env", "list", *flags)["variables"]]


def files_with(world, text):
    files = (path for path in walk(world.bots) if path.is_file())
    return [str(path.relative_to(world.bots)) for path in files if text.encode() in path.read_bytes()]


def test_awkward_values_arrive_as_they_were_given(make_world, host):
    world = make_world(host)
    world.seed()
    world.add(DEV)
    values = {
        "QUOTES": """it's "so" \\ \\n""",
        "CODE": f"$(touch {world.folder}/ran) `touch {world.folder}/ran`; $HOME ~ *",
        "ENDS": " two\nlines\n\n",
        "FOREIGN": "é 日本語 🦦",
        "PAIR": "a=b",
        "EMPTY": "",
        "claimed": "a name that a script might use",
    }
    world.obk(*SET, *(f"{name}={value}" for name, value in values.items()))
    set_from_input(world, "PIPED", "-----BEGIN-----\n'é' $x\n-----END-----\n")
    values["PIPED"] = "-----BEGIN-----\n'é' $x\n-----END-----"
    world.up()
    assert variables_of(world, DEV, *values) == values
    assert not (world.folder / "ran").exists()


def test_they_are_listed_by_name_kept_private_and_go_with_unset_or_the_bot(world):
    world.add(OTHER)
    world.obk(*SET, "TOKEN=one", "SPARE=two")
    world.obk("env", "set", "--bot", "web", "TOKEN=three")
    assert listed(world) == [("dev", "SPARE"), ("dev", "TOKEN"), ("web", "TOKEN")]
    store = world.bots / STORE
    assert [stat.S_IMODE(path.stat().st_mode) for path in (store, store.parent)] == [0o600, 0o700]
    assert world.git("check-ignore", STORE) == f"{STORE}\n"

    world.obk(*UNSET, "SPARE")
    assert listed(world, "--bot", "dev") == [("dev", "TOKEN")]
    assert "dev had no such variable" in world.run(*UNSET, "SPARE").stdout
    world.obk("retire", "--bot", "dev")
    assert not store.exists()
    world.add(DEV)
    assert listed(world) == [("web", "TOKEN")]


def test_a_refusal_sets_nothing_and_does_not_repeat_the_value(world):
    world.add(OTHER)
    world.spares_processes = True
    cases = [
        (2, "a variable's name", [f"1ST={SECRET}"]),
        (2, "a variable's name", [f"={SECRET}"]),
        (2, "a variable's name", [SECRET]),
        (2, "KEY=VALUE", ["TOKEN", SECRET]),
        (2, "KEY=VALUE", []),
        (2, "standard input is empty", ["TOKEN"]),
        (2, "over 100 KB", [f"TOKEN={SECRET * 8000}"]),
        (1, "in the bots folder", [f"CODEX_HOME={world.bots / SECRET}"]),
    ]
    reserved = ("PATH", "HOME", "OBK_SESSION", "TMUX", "CLAUDECODE", "ORCA_TAB_ID")
    cases += [(1, f"obk needs {name}", ["FINE=1", f"{name}={SECRET}"]) for name in reserved]
    for status, words, pairs in cases:
        line = world.refusal(*SET, *pairs, status=status)
        assert words in line and SECRET not in line
    assert "NUL" in set_from_input(world, "TOKEN", f"{SECRET}\0", status=2).stderr
    for caller in (DEV, OTHER):
        for words in ([*SET, f"TOKEN={SECRET}"], [*UNSET, "TOKEN"], ["env", "list"]):
            line = world.refusal(*words, env=world.acting_as(caller))
            assert "may not run" in line and SECRET not in line
    assert SECRET not in world.refusal("env", "set", "--bot", "nobody", f"TOKEN={SECRET}")
    assert SECRET not in world.refusal(*UNSET, f"TOKEN={SECRET}", status=2)
    assert (listed(world), files_with(world, SECRET)) == ([], [])


def test_a_value_is_in_no_other_file_answer_argument_or_bot(fleet):
    calls = fleet.folder / "tmux-calls"
    tmux = fleet.tools / "tmux"
    script = f'#!/bin/sh\necho "$@" >> {calls}\nexec {shlex.quote(str(tmux.readlink()))} "$@"\n'
    tmux.unlink()
    tmux.write_text(script)
    tmux.chmod(0o755)
    fleet.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    answers = [fleet.run("env", "set", "--bot", "bot-father", f"TOKEN={SECRET}")]
    fleet.up()
    assert variables_of(fleet, FATHER, "TOKEN") == {"TOKEN": SECRET}
    fleet.add(OTHER)
    fleet.say(FATHER, "Start it. @@run obk up@@")
    fleet.reach(OTHER)
    assert SECRET not in str(launches_of(fleet, OTHER))

    looks = (["env", "list"], ["log"], ["roster"], ["status"], ["health"], ["up", "--dry-run"], ["report", "--text=x"])
    answers += [fleet.run(*words, "--json") for words in looks]
    assert [each.args for each in answers if SECRET in each.stdout + each.stderr] == []
    assert "source-file" in calls.read_text()
    assert SECRET not in calls.read_text() + str(list(command_lines())) + fleet.host.tmux("show-environment", "-g")
    at_rest(fleet)
    assert files_with(fleet, SECRET) == [".obk/env/bot-father.json"]


def test_a_report_leaves_out_a_value_that_was_pasted_into_it(world):
    world.obk(*SET, f"NOTES={SECRET}")
    said = world.run("report", "--text", f"The server refused {SECRET} twice.").stdout
    assert "The server refused" in said and SECRET not in said


def test_a_clock_that_a_bots_hook_started_gives_another_bot_the_common_value(world):
    world.add(OTHER)
    world.obk(*SET, f"TOKEN={SECRET}", f"ONLY={SECRET}")
    world.up(env={"TOKEN": "common"})
    at_rest(world)
    clocks = []
    for label in (DEV, OTHER):
        world.type(label, f"Think, {label}. @@stall@@")
        world.model.wait_for(f"Think, {label}.")
        clocks.append(clock_of(world))
    assert clocks[0] and clocks[0].pid == clocks[1].pid
    world.host.power_off()
    world.until(lambda: [len(launches_of(world, label)) for label in (DEV, OTHER)] == [2, 2], OTHER)
    assert variables_of(world, OTHER, "TOKEN", "ONLY") == {"TOKEN": "common"}
    assert variables_of(world, DEV, "TOKEN", "ONLY") == {"TOKEN": SECRET, "ONLY": SECRET}


@pytest.mark.slow
def test_a_bot_that_restarts_itself_in_the_last_tab_leaves_the_common_value_to_the_next(world):
    world.add(OTHER)
    world.obk(*SET, f"TOKEN={SECRET}")
    world.up(env={"TOKEN": "common"})
    world.obk("down", "--bot", "web")
    assert len(world.host.titles()) == 1
    world.type(DEV, "Go. @@run obk restart --bot dev@@")
    world.until(lambda: len(launches_of(world, DEV)) == 2, DEV)
    world.up("--bot", "web")
    assert variables_of(world, OTHER, "TOKEN") == {"TOKEN": "common"}


def test_a_bots_job_gets_them_and_another_bots_does_not(world):
    world.add(OTHER)
    world.obk(*SET, f"TOKEN={SECRET}")
    for label, expected in ((DEV, SECRET), (OTHER, "unset")):
        seen = world.folder / label.replace("/", "-")
        world.obk("job", "run", "--", "sh", "-c", f'echo "${{TOKEN-unset}}" > {seen}', env=world.acting_as(label))
        assert world.until(lambda seen=seen: seen.exists() and seen.read_text()) == f"{expected}\n"


def test_a_change_makes_only_that_bots_sessions_stale(world):
    def restarted():
        return [f"{tab['bot']}/{tab['name']}" for tab in world.obk("restart", "--stale")["tabs"]]

    world.add(OTHER)
    world.obk(*SET, "TOKEN=first")
    world.up(env={"TOKEN": "common"})
    assert "obk restart --stale --bot dev" in world.run(*SET, "TOKEN=second").stdout
    assert (restarted(), variables_of(world, DEV, "TOKEN")) == ([DEV], {"TOKEN": "second"})
    world.obk(*SET, "TOKEN=second")
    world.obk(*UNSET, "NEVER_SET")
    assert restarted() == []
    world.obk(*UNSET, "TOKEN")
    assert (restarted(), variables_of(world, DEV, "TOKEN")) == ([DEV], {"TOKEN": "common"})
