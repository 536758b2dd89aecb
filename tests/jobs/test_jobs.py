"""Commands that outlive a turn: their output, their letters, and their end."""

import itertools
import os
import signal
import sys

import pytest

import obk
from rigs.inside import state_of
from rigs.scenes import DEV, running
from rigs.scripts import NOTICE, reads_mail
from rigs.world import FATHER, HARNESSES

AS_DEV = {"OBK_SESSION": DEV}
FOREVER = "echo begun; exec sleep 600"


@pytest.fixture
def world(fleet):
    fleet.add(DEV)
    return fleet


def start(world, script, *flags, by=DEV, status=0):
    return world.obk("job", "run", *flags, "--", "sh", "-c", script, env=world.acting_as(by), status=status)


def act(world, verb, started, *flags, by=DEV, status=0):
    return world.obk("job", verb, started["job"]["id"], *flags, env=world.acting_as(by), status=status)


def states(world):
    return [job["state"] for job in world.obk("job", "list")["jobs"]]


def row(world, started):
    with state_of(world.bots) as state:
        return obk.jobs(state, "id = ?", started["job"]["id"])[0]


def printed(world, started, size=1):
    world.until(lambda: obk.JobOutput(obk.Fleet(world.bots), row(world, started)).size() >= size)


def letters(world, address=DEV):
    """All that come, once no job is left to send any."""
    world.until(lambda: not world.own_processes())
    return world.check(address)


def output_in(letter):
    return letter.partition("\n\n")[2]


def is_alive(pid):
    return bool(obk.Processes().get(int(pid)))


@pytest.mark.real
@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.thorough("codex", "pi")
def test_an_idle_session_is_woken_once_by_its_jobs_match_and_once_by_its_exit(make_world, harness):
    world = make_world(real=True)
    world.seed()
    world.add(DEV, harness)
    line = "obk job run --notify-on-match ready -- ./serve --port"
    if harness != "pi":
        world.approval(DEV, "ask")
        world.obk("permission", "allow", "--bot", "dev", "--rule", f"Bash({line}:*)")
    serve = "#!/bin/sh\nprintf 'one\\nrea'; read go; echo dy; read go; echo two; exit 3\n"
    world.write("bots/dev/serve", serve).chmod(0o755)
    world.up()
    world.model.script = reads_mail
    world.say(DEV, f"go @@run {line} 1@@")
    job = {"job": world.obk("job", "list")["jobs"][0]}
    assert (job["job"]["owner"], world.session(DEV)["jobs"]) == (DEV, ["1"])
    printed(world, job, len("one\nrea"))
    for heard in ("> Job 1 printed 'ready'", "> Job 1 exited with status 3"):
        act(world, "send", job, "--text", "go", "--timeout", "0", by="@owner")
        world.heard(DEV, heard)
    world.until(lambda: not world.own_processes())
    seen = world.model.requests[-1].text
    assert [seen.count(each) for each in (NOTICE, "> one\n> ready\n", "> two\n", obk.UNTRUSTED)] == [2, 1, 1, 2]
    assert len(world.obk("message", "list")["messages"]) == 2


@pytest.mark.parametrize("split", range(1, len("réady".encode())))
def test_a_match_is_found_once_wherever_a_write_splits_it(world, split):
    whole = "réady".encode()
    first, rest = ("".join(f"\\{byte:03o}" for byte in part) for part in (whole[:split], whole[split:]))
    script = f"printf 'a\\n{first}'; read go; printf '{rest} now\\nb réady\\n'"
    printed(world, started := start(world, script, "--notify-on-match", "réady"), 2 + split)
    act(world, "send", started, "--close", by="@owner")
    assert list(map(output_in, letters(world))) == ["a\nréady now\n", "b réady\n"]


def test_waiting_gives_the_output_and_the_status_and_no_letter(world):
    where = world.write("bots/dev/work/it's here", "").parent
    script = 'pwd; echo "$1" >&2; cat /dev/stdin; obk message to --to @owner --json | grep from'
    script += '; printf "\\33]0;title\\7\\33[31mred\\377"; exit 3'
    words = ("job", "run", "--wait", "--", "sh", "-c", script, "--version", "$HOME; --json")
    ran = world.run(*words, cwd=where, env=AS_DEV, status=1)
    assert ran.stdout == f'> {where}\n> $HOME; --json\n>   "from": "{DEV}",\n> red\ufffd\n'
    assert ran.stderr == "obk: job 1 exited with status 3\n"
    assert start(world, "true", "--wait")["job"]["exit_status"] == 0
    assert start(world, "kill -INT $$; sleep 600", "--wait", status=1)["job"]["exit_status"] == 128 + signal.SIGINT
    late = start(world, "exec sleep 600", "--wait", "--timeout", "0.1", status=124)
    assert (late["job"]["state"], late["job"]["exit_status"]) == ("timed-out", None)
    start(world, "cat; echo unheard", "--no-notify", "--no-input")
    assert letters(world) == []


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_job_whose_waiter_goes_away_goes_on_and_ends_in_a_letter(world, blow):
    script = "echo early; until [ -e go ]; do sleep 0.05; done"
    waiter = world.start("job", "run", "--wait", "--", "sh", "-c", script, cwd=world.bots, env=AS_DEV)
    world.until(lambda: [job for job in world.obk("job", "list")["jobs"] if job["size"]])
    waiter.send_signal(blow)
    waiter.communicate()
    world.write("go", "")
    assert list(map(output_in, letters(world))) == ["early\n"]


def test_long_output_is_capped_on_disk_and_paged_without_a_gap_or_a_broken_character(world):
    lines = [f"{number:06} {'é€' * 40}\n" for number in range(100)]
    world.write("small", "".join(lines) + "€" * 5000)
    small = start(world, f"cat '{world.bots}/small'", "--wait")
    assert (small["earlier"], set(small["output"])) == (0, {"€"})
    pages = [act(world, "log", small, "--offset", 0)]
    while pages[-1]["next"] < small["size"]:
        pages.append(act(world, "log", small, "--offset", pages[-1]["next"]))
    assert "".join(page["output"] for page in pages) == world.read("small") and pages[0]["output"].endswith("\n")
    assert act(world, "log", small, "--offset", 10**12)["output"] == ""

    big = start(world, "echo first; yes 0123456789 | head -c 44000000; echo last")
    [letter] = letters(world)
    assert letter.endswith("0123456789\nlast\n") and len(letter) < 4096
    assert f"obk job log {big['job']['id']} --offset 0" in letter
    assert sum(path.stat().st_size for path in world.bots.glob(".obk/jobs/*/[0-9]*")) < 16 * 2**20
    assert act(world, "log", big, "--offset", 0)["output"].startswith("first\n0123456789\n")
    assert act(world, "log", big, "--offset", obk.PART_BYTES - 10)["next"] == obk.PART_BYTES
    assert act(world, "log", big, "--offset", obk.PART_BYTES)["skipped"] == 7 * obk.PART_BYTES
    across = act(world, "log", big, "--offset", 9 * obk.PART_BYTES - 100)["output"].splitlines()
    assert len(across) > 500 and set(across[1:]) == {"0123456789"}


def test_python_serves_as_a_lasting_session_and_no_output_comes_twice(world):
    python = world.obk("job", "run", "--", sys.executable, "-qi", env=AS_DEV)
    printed(world, python)
    act(world, "send", python, "--text", "def twice(n):\n    return 2 * n\n\nprint('set')", "--until", "set\n>>> ")
    assert act(world, "send", python, "--text", "twice(21)", "--until", ">>> ")["output"] == "42\n>>> "
    assert (
        "did not print 'never'"
        in act(world, "send", python, "--text", "x = 1", "--until", "never", "--timeout", "0.1", status=124)["trouble"]
    )
    # What someone else is shown, its owner has not had.
    assert "7\n" in act(world, "send", python, "--text", "print(7)", "--until", "7\n", by="@owner")["output"]
    act(world, "send", python, "--close", by="@owner")
    [letter] = letters(world)
    assert "7\n" in output_in(letter) and "42" not in output_in(letter)
    assert "exited with status 0" in act(world, "send", python, "--text", "1", status=1)["error"]["message"]


def test_a_reply_that_ends_its_job_is_shown_once_and_a_text_that_never_came_is_a_failure(world):
    reply = act(world, "send", start(world, "read x; echo got $x"), "--text", "zebra", "--until", "DONE", status=1)
    assert (reply["output"], reply["job"]["state"], letters(world)) == ("got zebra\n", "exited", [])


def test_a_look_further_on_leaves_what_it_skipped_to_the_letter_and_colours_hide_no_match(world):
    script = "echo important; read go; printf '\\33[1mLocal\\33[22m: http'"
    printed(world, started := start(world, script, "--notify-on-match", "Local: http"))
    act(world, "log", started, "--offset", 99)
    act(world, "send", started, "--close", by="@owner")
    assert list(map(output_in, letters(world))) == ["important\nLocal: http", ""]


def test_none_starts_in_a_deleted_folder_and_a_job_can_see_an_uninstall_through(world):
    script = "mkdir gone; cd gone; rmdir ../gone; obk job run -- true; cd /; obk uninstall >/dev/null"
    start(world, f"exec >'{world.bots}/said' 2>&1; {script}; echo $?", by="@owner")
    world.until(lambda: not world.own_processes())
    assert world.read("said").endswith("has been deleted; go to another, and try again\n0\n")


def test_stopping_ends_all_that_a_job_started_and_tells_an_owner_who_did_not_ask(world):
    apart = f"'{sys.executable}' -c 'import os, time; os.%s(); os.write(1, b\"%%d \" %% os.getpid()); time.sleep(600)'"
    bye = "trap 'printf %0200000d 0; echo; echo bye; exit' TERM"
    script = f"{bye}; echo $$; ({apart % 'setpgrp'} &); {apart % 'setsid'} & wait"
    own, other = start(world, script), start(world, FOREVER)
    pids = world.until(lambda: len(words := act(world, "log", own)["output"].split()) == 3 and words)
    assert (act(world, "stop", own)["output"][-4:], list(map(is_alive, pids))) == ("bye\n", [False] * 3)
    assert act(world, "stop", other, by=FATHER)["job"]["state"] == "stopped"
    assert act(world, "stop", other, by=FATHER)["job"]["state"] == "stopped"
    [letter] = letters(world)
    assert letter.startswith("Job 2 was stopped.")


def test_a_job_ends_with_its_command_and_leaves_nothing_behind(world):
    left = start(world, "sleep 600 & echo $!", "--wait")["output"]
    assert not is_alive(left)


def test_a_session_reaches_only_its_own_jobs_and_no_default_rule_runs_one(world):
    world.add("dev/other")
    started = start(world, FOREVER)
    for verb, *flags in (["log"], ["stop"], ["send", "--text", "x"]):
        assert act(world, verb, started, *flags, by="dev/other", status=1)["error"]["code"] == "not-found"
    listed = [len(world.obk("job", "list", env=world.acting_as(who))["jobs"]) for who in (DEV, "dev/other", FATHER)]
    assert listed == [1, 0, 1]
    defaults = {words for each in world.obk("permission", "list")["defaults"].values() for words in each}
    assert {words for words in defaults if words.startswith(("job", "mcp"))} == {"job list", "job log", "job stop"}


def test_the_cap_counts_live_jobs_only_also_under_parallel_starts(world):
    start(world, "true", "--wait")
    starts = [world.start("job", "run", "--", "sleep", "600", cwd=world.bots, env=AS_DEV) for _ in range(11)]
    refusals = [err for each in starts if (err := each.communicate()[1])]
    assert len(refusals) == 3 and all("8 jobs running" in each for each in refusals)
    assert states(world) == ["exited", *["running"] * 8]
    start(world, "true", "--wait", by="@owner")
    world.obk("job", "stop", 2)
    start(world, "true", "--wait")


def test_only_an_owners_latest_ended_jobs_are_kept(world, monkeypatch):
    monkeypatch.setattr(obk, "KEPT_JOBS", 1)
    start(world, FOREVER)
    for by in ("@owner", DEV, DEV, DEV):
        start(world, "echo", "--wait", by=by)
    assert [job["id"] for job in world.obk("job", "list")["jobs"]] == ["1", "2", "4", "5"]
    assert sorted(os.listdir(world.bots / ".obk/jobs")) == ["1", "2", "4", "5"]


def test_jobs_outlive_a_closed_tab_and_end_with_their_session_or_the_fleet(make_world):
    world = running(make_world())
    world.say(DEV, "go @@run obk job run -- sleep 600@@")
    others = row(world, start(world, FOREVER, by="@owner"))
    assert "1 job running" in world.run("status").stdout
    world.obk("down")
    start(world, "echo unread")
    world.until(lambda: world.session(DEV)["unread"])
    sleeper = row(world, {"job": {"id": 1}})
    assert is_alive(sleeper.child)
    assert world.obk("retire", "--bot", "dev", "--session", "daily")["jobs"] == ["1"]
    assert (is_alive(sleeper.child), states(world)) == (False, ["running"])
    assert world.obk("uninstall")["jobs"] == ["2"]
    assert (is_alive(others.child), world.obk("message", "list", "--unread")["messages"]) == (False, [])


@pytest.mark.parametrize(("blow", "survivor"), [("SIGKILL", False), ("SIGKILL", True), ("SIGTERM", True)])
def test_a_job_that_lost_its_keeper_is_shown_as_lost_and_its_owner_told_once(world, blow, survivor):
    printed(world, started := start(world, FOREVER))
    job = row(world, started)
    for pid in [job.pid] if survivor else [job.pid, job.child]:
        os.kill(pid, signal.Signals[blow])
    world.until(lambda: states(world) == ["lost"])
    assert act(world, "log", started, by="@owner")["output"] == "begun\n"
    for _ in range(2):
        world.obk("up", "--bot", "bot-father")
    [letter] = letters(world)
    assert ("was lost" in letter, output_in(letter), is_alive(job.child)) == (True, "begun\n", False)


def test_a_start_that_is_killed_anywhere_leaves_no_job_running_unseen(world):
    for step in itertools.count(1):
        killed = world.killed(step, "job", "run", "--", "sh", "-c", "echo >> ran", cwd=world.bots, env=AS_DEV)
        if not killed:
            break
    world.until(lambda: not world.own_processes())
    assert step > 3 and set(states(world)) == {"lost", "exited"}
    assert len(world.read("ran")) == states(world).count("exited")


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        (["ls"], 2, "after --"),
        (["ls", "-l"], 2, "after --"),
        (["--"], 2, "after --"),
        (["--", "ls -l"], 1, "sh -c"),
        (["--", "./absent"], 1, "No such file"),
        (["--timeout", "0", "--", "true"], 2, "above 0"),
        (["--wait", "--notify-on-match", "a", "--", "true"], 2, "leave it out"),
        (["--timeout", "soon", "--", "true"], 2, "number of seconds"),
        (["--notify-on-match", "", "--", "true"], 2, "1 to 1000 bytes"),
    ],
)
def test_a_job_that_cannot_start_is_refused_and_leaves_no_trace(fleet, words, status, says):
    assert says in fleet.obk("job", "run", *words, status=status)["error"]["message"]
    assert (states(fleet), letters(fleet, "@owner")) == ([], [])
