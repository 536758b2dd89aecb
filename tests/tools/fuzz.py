"""Feed obk's readers damaged input. Each must give a value or a refusal of its own, within a limit of CPU time.

usage: python tests/tools/fuzz.py [--seconds N] [--seed N] [TARGET...]

A case is made from its target and seed alone, so `--seed N --seconds 0 TARGET` repeats one.
"""

import argparse
import io
import json
import os
import random
import shlex
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import obk
from rigs.furnished import BOT, Furnished
from rigs.inside import context_of, state_of
from rigs.model import ScriptedModel
from rigs.mutations import JSON_VALUES, REPEATS, damaged_file, damaged_text, damaged_value
from rigs.world import World

CASE_SECONDS = 5
READ, REFUSED = "read", "refused"
BUILDS = ["health", "rules build", "permission list", "permission accept", "up", "up --dry-run"]
BOT_COMMANDS = [
    *(*BUILDS, "status", "roster", "duty list", "duty run-due", "temp roles --bot dev", "skills build", "rules list"),
    *("bot change --bot dev --charter New --role-cap reviewer=3", "session add --bot dev --name new"),
    *("session change --bot dev --session daily --effort low", "rules remove --bot dev --rule house"),
    *("skills add --bot dev --skill kit:obk-why", "permission allow --bot dev --rule 'Bash(make a:*)'"),
    *("role add --bot dev --name reviewer --option deep", "duty add --bot dev --name new --every 1d --prompt Go"),
    *(
        "duty remove --bot dev --name builds",
        "pause --bot dev --session daily",
        "role remove --bot dev --name reviewer",
    ),
]
# None fetches, nor ends a process, since the damage could name any host or folder.
READERS = {
    "bots/dev/bot.yaml": BOT_COMMANDS,
    "bots/dev/sessions.yaml": ["health", "status", "roster", "usage", "search orders", "up", "temp roles --bot dev"],
    "defaults.yaml": [
        "health",
        "rules build",
        "skills build",
        "rules add --defaults --rule house",
        "skills remove --defaults --skill notes",
        "rules list",
    ],
    "skills.yaml": ["health", "skills list", "source remove --name shelf"],
    "prices.yaml": ["usage", "health"],
    "skills/notes/SKILL.md": ["skills list", "skills build", "permission list"],
    "bots/dev/.obk-skills.yaml": ["skills build", "health"],
    "profiles/dev.md": ["profile show", "profile note --bot dev --text New --drop causes"],
    "rules/house.md": ["rules list", "rules build", "health"],
    ".gitignore": ["up"],
}
SCHEDULES = {
    "cron": ["*/20 8-17 * * mon-fri", "0 0 29 feb *", "1,15,30-45/5 */2 1 jan-dec/3 fri-sun", "@daily"],
    "at": ["07:30", "4:00"],
    "every": ["90m", "2 w"],
}
MOMENTS = ["7d", "2026-10-01", "2026-10-01T09:30:15.5+02:00", "0001-01-02", "9999-12-31T23:59", "2026-W10-1"]
RULES = [
    *("Bash(gh pr view:*)", "Bash(A=1 env nice 'my tool' \"x y\" *)", "Bash(obk job run -- make test:*)"),
    *("Read(//srv/notes/**)", "WebFetch(domain:example.com)", "Bash(/usr/bin/python3.11 ~/a.py:*)"),
    "Bash(/kit/bin/obk message send --bots /my/bots:*)",
]
EVENTS = {
    "SessionStart": {"source": "clear", "model": "opus"},
    "UserPromptSubmit": {"prompt": "Go on.", "turn_id": "t"},
    "PermissionRequest": {"prompt_id": "t"},
    "Stop": {"last_assistant_message": "Done.", "turn_id": "t", "background_tasks": [{"type": "agent"}]},
    "StopFailure": {"last_assistant_message": "No.", "prompt_id": "u"},
    "PostToolUse": {"tool_input": {"to": "uds:a"}, "tool_response": {"message": "Sent."}},
    "FileChanged": {},
}
REQUESTS = [
    {"method": "initialize", "id": 1, "params": {"protocolVersion": "2025-06-18", "capabilities": {}}},
    {"method": "ping", "id": "a", "params": {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}},
    {"method": "server/discover", "id": 2},
    {"method": "tools/call", "id": 3, "params": {"name": "no_such_tool", "arguments": {"bot": "dev"}}},
    {"method": "notifications/cancelled", "params": {"requestId": 3}},
]
ARGUMENTS = {"bot": "dev", "session": "daily", "to": "dev/daily", "since": "7d", "until": "1d", "text": "orders"}
PLAN = "bot: dev\nrounds: 2\ntasks:\n  - {name: a, text: Do it., after: [b]}\n  - name: b\n    text: |\n      First.\n"


class TooSlow(BaseException):
    """No handler in obk catches this."""


@contextmanager
def cpu_limit(seconds):
    def stop(*_):
        raise TooSlow(f"over {seconds} s of CPU time")

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def repeats(rng):
    return REPEATS * (rng.random() < 0.02)


def run_some(rng, fleet, lines):
    """Refused, if any of them fails but `health` and `up`, which always do here."""
    # First, or it could make a damaged work dir, anywhere, that another command had granted.
    lines = sorted(rng.sample(lines, min(len(lines), 4)), key=lambda line: line != "up")
    failed = {line for line in lines if fleet.run(*shlex.split(line), *["--json"] * rng.randrange(2))[0]}
    return REFUSED if failed - {"health", "up", "up --dry-run"} else READ


def yaml(rng, fleet):
    """What is read can be written, and edited into anything else."""
    text = damaged_text(rng, rng.choice([BOT, fleet.texts["bots/dev/sessions.yaml"], PLAN]), repeats(rng))
    text = text.replace("\udcff", "")
    value = obk.yaml_load(text)
    assert repr(obk.yaml_load(obk.yaml_dump(value))) == repr(value)
    if isinstance(value, dict) and isinstance(wanted := damaged_value(rng, value), dict):
        reader = obk.YamlReader(text, "bot.yaml")
        edited = obk.yaml_load(obk.yaml_edit(reader, reader.document(), wanted))
        assert edited == wanted or "nan" in repr(wanted)  # which equals nothing


def schedules(rng, fleet):
    kind = rng.choice(list(SCHEDULES))
    schedule = obk.parse_schedule(kind, damaged_text(rng, rng.choice(SCHEDULES[kind]), repeats(rng)), "a duty")
    now = rng.uniform(1.7e9, 2e9)
    assert schedule.latest(now, 1e9) <= now < schedule.after(now, 1e9)


def times(rng, fleet):
    at = obk.parse_time(damaged_text(rng, rng.choice(MOMENTS), repeats(rng)), "--since", 0)
    obk.local_time(obk.timestamp(at))


def rules(rng, fleet):
    rule = damaged_text(rng, rng.choice(RULES), repeats(rng))
    for harness in obk.HARNESSES.values():
        harness.takes_rule(rule, fleet.world.bots)
    return REFUSED if obk.rule_fault(rule) else READ


def files(rng, fleet):
    name = rng.choice([*fleet.texts, *["bots/dev/bot.yaml"] * 10, *["bots/dev/sessions.yaml"] * 4])
    fleet.restore()
    fleet.world.write(name, damaged_file(rng, name, fleet.texts[name], repeats(rng)))
    return run_some(rng, fleet, READERS.get(name, BUILDS))


def plans(rng, fleet):
    path = fleet.world.write("plan.yaml", damaged_file(rng, "plan.yaml", PLAN, repeats(rng)))
    with context_of(fleet.world.bots) as ctx:
        fleet.inside(obk.read_plan, ctx, str(path), {}, [])


def records(rng, fleet):
    fleet.restore()
    name, path = rng.choice(list(fleet.records.items()))
    rows = path.read_text().splitlines()
    # Each copy's calls have ids of their own, or only the first would count.
    rows += [row.replace('id":"', f'id":"{copy}') for copy in range(20) for row in rows[1:]]
    damaged = [damaged_file(rng, "row.json", row) if rng.random() < 0.5 else row.encode() for row in rows]
    path.write_bytes(b"\n".join(damaged) + b"\n")
    # Only a running session brings obk to these.
    run = obk.Run("dev", "daily", name, "", 0, record=str(path), hook_seen=True, turn="t")
    obk.HARNESSES[name].ending(run)
    obk.HARNESSES[name].activity(0, run)
    for row in obk.record_rows(path):
        obk.HARNESSES[name].settings_in(row)
    lines = ["usage", "usage --since 2026-01-01", "search orders --tools", "up", "health"]
    return run_some(rng, fleet, lines)


def hooks(rng, fleet):
    fleet.restore()
    (name, path), bound = rng.choice(list(fleet.records.items())), obk.Fleet(fleet.world.bots)
    with state_of(bound.root) as state:
        state.add_run(obk.Run("dev", "daily", name, "token", 0), None)
    for event in rng.choices(list(EVENTS), k=6):
        payload = {"hook_event_name": event, "session_id": fleet.ids[name], "transcript_path": str(path)}
        given = json.dumps(payload | EVENTS[event])
        given = damaged_file(rng, "event.json", given, repeats(rng)) if rng.random() < 0.4 else given.encode()
        # No harness is this process's parent, so obk is told whose hook it is.
        told = mock.patch("obk.reporting_run", lambda ctx, _: ctx.state.run(token="token"))
        with told, mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(given))):
            assert fleet.inside(obk.dispatch, ["hook", name], bound)[0] == 0
    run_some(rng, fleet, ["status", "log"])
    return REFUSED if fleet.world.hook_errors() else READ


def mcp(rng, fleet):
    requests = [{"jsonrpc": "2.0", **request} for request in rng.sample(REQUESTS, 2)]
    line = damaged_file(rng, "request.json", json.dumps(rng.choice([requests, *requests])), repeats(rng))
    said = fleet.inside(obk.McpServer(obk.Fleet(fleet.world.bots), obk.Caller(), "@mcp").take, line)[1]
    replies = obk.as_list(json.loads(said or "[]"))
    assert all(reply["jsonrpc"] == "2.0" and ("result" in reply) != ("error" in reply) for reply in replies)
    return REFUSED if any("error" in reply for reply in replies) else READ


def tools(rng, fleet):
    fleet.restore()
    name, chosen = rng.choice(list(obk.tool_commands().items()))
    flags, needed = obk.tool_flags(chosen), obk.required_parameters(chosen, outside=True)
    given = {key: flag for key, flag in flags.items() if key in needed or rng.random() < 0.3}
    sound = {key: ARGUMENTS.get(key, [*flag.among, "1"][0] if flag.value else True) for key, flag in given.items()}
    arguments = damaged_value(rng, sound, JSON_VALUES)
    arguments = json.loads(json.dumps(arguments)) if isinstance(arguments, dict) else sound
    arguments |= {key: 0 for key, flag in flags.items() if obk.is_wait_limit(flag)}
    call = {"bots": str(fleet.world.bots), "name": name, "arguments": arguments}
    (result, _), _ = fleet.inside(obk.call_tool, call, env={"OBK_CLIENT": "mcp"})
    return REFUSED if result["isError"] else READ


TARGETS = {each.__name__: each for each in (yaml, schedules, times, rules, plans, files, records, hooks, mcp, tools)}


def try_case(target, seed, fleet):
    """Whether the input was read or refused. Raises what obk would report as its own fault, or blame on state.db."""
    explain, faults = obk.explain, []

    def explaining(error):
        faults.extend([] if isinstance(error, obk.EXPECTED_ERRORS) else [error])
        return explain(error)

    with mock.patch("obk.explain", explaining), cpu_limit(CASE_SECONDS):
        try:
            outcome = TARGETS[target](random.Random(f"{target} {seed}"), fleet) or READ
        except obk.ObkError:
            outcome = REFUSED
    if faults:
        raise faults[0]
    return outcome


def fuzz(target, seed, seconds, fleet):
    """Prints each kind of fault once, and returns the counts."""
    counts, seen, until = Counter(), set(), sum(os.times()[:4]) + seconds
    while not counts or sum(os.times()[:4]) < until:
        try:
            counts[try_case(target, seed, fleet)] += 1
        except (Exception, TooSlow) as error:
            counts["faults"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            where = " < ".join([each.name for each in reversed(frames) if each.filename == obk.__file__][:3])
            if (kind := (type(error), where)) not in seen:
                seen.add(kind)
                print(f"{target} --seed {seed}: {error!r:.150} in {where or frames[-1].line}", flush=True)
        seed += 1
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=50, help="of CPU time for each target (default: 50)")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    args, faults = parser.parse_args(), 0
    with tempfile.TemporaryDirectory(prefix="obk-") as folder, ScriptedModel() as model:
        fleet = Furnished(World(Path(folder).resolve(), model))
        for target in args.targets or TARGETS:
            counts = fuzz(target, args.seed, args.seconds, fleet)
            print(f"{target}: {counts[READ]} read, {counts[REFUSED]} refused, {counts['faults']} faults", flush=True)
            faults += counts["faults"]
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
