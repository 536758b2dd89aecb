"""Changing bots and sessions by command, so that nobody has to edit a file."""

import pytest

from obk import yaml_load
from rigs.scenes import COMMENTED

DEV = "dev/daily"
BOT = "bots/dev/bot.yaml"
DAILY = ("--bot", "dev", "--session", "daily")


def written(world, name="daily"):
    return next(each for each in yaml_load(world.read(BOT))["sessions"] if each["name"] == name)


def comments(text):
    return [line[line.index("#") :] for line in text.splitlines() if "#" in line]


def test_twenty_changes_at_once_all_survive_and_so_do_the_comments(fleet):
    fleet.write(BOT, COMMENTED)
    changes = [
        ("bot", "change", "--charter", "Tends the orchard."),
        ("session", "change", "--session", "daily", "--effort", "high"),
        ("session", "change", "--session", "daily", "--model", "opus"),
        ("permission", "approval", "--session", "daily", "--approval", "ask"),
        ("pause", "--session", "night"),
        *(("session", "add", "--name", f"s{n}") for n in range(4)),
        *(("role", "add", "--name", f"r{n}", "--cap", "2") for n in range(4)),
        *(("rules", "add", "--rule", f"u{n}", "--text", f"Rule {n}.") for n in range(3)),
        *(("permission", "allow", "--rule", f"Bash(make t{n}:*)") for n in range(4)),
    ]
    running = [fleet.start(*change, "--bot", "dev") for change in changes]
    assert [(each.communicate()[1], each.returncode) for each in running] == [("", 0)] * 20
    bot, rules = yaml_load(fleet.read(BOT)), [f"Bash(make t{n}:*)" for n in range(4)]
    assert (bot["charter"], bot["colour"]) == ("Tends the orchard.\n", "green")
    assert written(fleet) == {"name": "daily", "effort": "high", "model": "opus", "approval": "ask"}
    assert written(fleet, "night")["paused"] is True
    assert sorted(each["name"] for each in bot["sessions"]) == ["daily", "night", "s0", "s1", "s2", "s3"]
    assert (sorted(bot["temp_roles"]), sorted(bot["rules"])) == (["r0", "r1", "r2", "r3"], ["u0", "u1", "u2"])
    assert sorted(bot["allow"]) == rules
    assert comments(fleet.read(BOT)) == comments(COMMENTED)
    # What is derived from it has the last word of every change too.
    assert all(text in fleet.read("bots/dev/AGENTS.md") for text in ("orchard", "Rule 0.", "Rule 1.", "Rule 2."))
    assert all(rule in fleet.read("bots/dev/.claude/settings.local.json") for rule in rules)
    assert fleet.obk("log", "--verify")["verified"]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_a_change_touches_only_its_own_line(fleet, saved):
    fleet.write(BOT, saved(COMMENTED))
    fleet.obk("session", "change", *DAILY, "--effort", "high")
    assert fleet.read(BOT) == saved(COMMENTED.replace("effort: low", "effort: high"))


def test_a_charter_stays_text_and_reaches_agents_md(fleet):
    fleet.add(DEV)
    charter = 'Says "no: never" # $(touch x)\n\n  - and {more}'
    fleet.obk("bot", "change", "--bot", "dev", "--charter", charter)
    assert yaml_load(fleet.read(BOT))["charter"] == charter + "\n"
    assert charter in fleet.read("bots/dev/AGENTS.md")


REFUSED = [
    ("bot change --bot dev", 2, "nothing to change"),
    ("bot change --bot dev --harness codex", 1, "obk session change"),
    ("bot change --bot dev --allow Bash(ls)", 1, "obk permission allow"),
    ("bot change --bot dev --charter New --role-cap nope=2", 1, "no role 'nope'"),
    ("bot change --bot dev --role-cap helper", 2, "ROLE=N"),
    ("bot change --bot nope --charter New", 1, "no bot 'nope'"),
    ("session change --bot dev --session daily", 2, "nothing to change"),
    ("session change --bot dev --effort low", 2, "name one with --session"),
    ("session change --bot dev --session nope --effort low", 1, "no session 'nope'"),
    ("session change --bot dev --session daily --effort hihg", 1, "no effort 'hihg'"),
    ("session change --bot dev --session daily --harness cursor", 1, "no harness 'cursor'"),
    ("session change --bot dev --session daily --approval auto", 1, "obk permission approval"),
    ("session change --bot dev --session daily --prompt-file gone.md", 1, "cannot read the prompt file"),
    ("session change --bot dev --session daily --prompt a --prompt-file bot.yaml", 1, "keep one"),
    ("session adopt --bot dev --session daily --conversation ../x", 2, "no conversation id"),
    ("session adopt --bot dev --session daily --conversation abc", 1, "no whole transcript of abc"),
    ("rules add --rule kit:review", 2, "either --bot NAME or --defaults"),
    ("rules add --bot dev --rule kit:nope", 1, "no rule unit 'kit:nope'"),
    ("rules add --bot dev --rule ../x --text Words", 1, "cannot be named"),
    ("rules remove --bot dev --rule kit:limits", 1, "every bot has kit:limits"),
    ("role add --bot dev --name Big", 1, "cannot be named"),
    ("role add --bot dev --name helper --cap 0", 2, "--cap"),
    ("role add --bot dev --name helper --effort hihg", 1, "no effort 'hihg'"),
    ("role add --bot dev --name helper --prompt-file gone.md", 1, "cannot read the prompt file"),
]


def test_a_refused_change_names_its_cause_and_writes_nothing(fleet):
    fleet.write(BOT, COMMENTED)
    fleet.obk("rules", "build")
    fleet.commit()
    for line, status, cause in REFUSED:
        assert cause in fleet.refusal(*line.split(), status=status), line
        assert fleet.git("status", "--porcelain") == "", line


def test_a_change_that_cannot_be_written_grants_nothing(fleet):
    fleet.add(DEV)
    before = fleet.obk("permission", "list")["granted"]
    for command in (("change", *DAILY), ("add", "--bot", "dev", "--name", "new")):
        assert "not UTF-8" in fleet.refusal("session", *command, "--harness", "codex", "--prompt", "caf\udce9")
    assert fleet.obk("permission", "list")["granted"] == before


def test_a_move_that_is_undone_before_a_restart_keeps_the_conversation(fleet):
    fleet.add(DEV)
    fleet.up()
    fleet.say(DEV, "remember the heron")
    assert fleet.obk("session", "change", *DAILY, "--harness", "codex")["movedFrom"] == "claude"
    assert "movedFrom" not in fleet.obk("session", "change", *DAILY, "--harness", "claude")
    assert fleet.obk("restart", *DAILY)["tabs"][0]["resumed"]


def test_an_empty_value_takes_a_setting_out_and_a_prompt_replaces_a_prompt_file(fleet):
    fleet.add(DEV, "claude", "--model", "opus", "--extra-arg=--verbose", "--prompt", "Tend it.")
    duty = fleet.write("bots/dev/duty.md", "Weed it.")
    fleet.obk("session", "change", *DAILY, "--model", "", "--extra-arg=", "--prompt-file", duty)
    assert written(fleet) == {"name": "daily", "harness": "claude", "approval": "auto", "prompt_file": "duty.md"}
    fleet.obk("session", "change", *DAILY, "--prompt", "Water it.")
    assert (written(fleet)["prompt"], "prompt_file" in written(fleet)) == ("Water it.", False)


def test_a_change_mends_a_session_that_cannot_start(fleet):
    fleet.write(BOT, COMMENTED.replace("effort: low", "effort: [low]"))
    fleet.obk("session", "change", *DAILY, "--effort", "low")
    assert fleet.read(BOT) == COMMENTED


def test_a_running_session_is_left_running_and_told_to_need_a_restart(fleet):
    fleet.add(DEV, "claude", "--effort", "low")
    fleet.up()
    pid = fleet.session(DEV)["pid"]
    assert "obk restart --stale --bot dev" in fleet.run("session", "change", *DAILY, "--effort", "high").stdout
    assert not fleet.obk("session", "change", *DAILY, "--effort", "low")["restart"]
    assert fleet.session(DEV)["pid"] == pid


def test_a_move_to_another_harness_keeps_the_old_conversation_in_the_history(make_world, real):
    world = make_world(real=real)
    world.seed()
    world.add(DEV, "claude", "--model", "claude-sonnet-4-6", "--effort", "low", "--prompt", "Tend it.")
    world.up()
    world.heard(DEV, "Tend it.")
    old, asked = world.entry(DEV)["session"], len(world.model.requests)
    assert world.obk("session", "change", *DAILY, "--harness", "codex")["movedFrom"] == "claude"
    assert written(world) == {"name": "daily", "harness": "codex", "approval": "auto", "prompt": "Tend it."}
    world.answer_hook_reviews(world.obk("restart", *DAILY))
    world.heard(DEV, "Tend it.", asked)
    assert (world.session(DEV)["harness"], world.history(DEV)) == ("codex", [(old, "harness changed")])
    # And back, to the conversation that it had.
    second = world.entry(DEV)["session"]
    world.obk("session", "change", *DAILY, "--harness", "claude")
    world.obk("session", "adopt", *DAILY, "--conversation", old)
    world.obk("restart", *DAILY)
    assert (world.session(DEV)["harness"], world.session(DEV)["conversation"]) == ("claude", old)
    assert world.history(DEV) == [(second, "harness changed")]
