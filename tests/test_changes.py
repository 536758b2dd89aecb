"""Changing bots and sessions by command, so that nobody has to edit a file."""

import pytest

from obk import yaml_load
from rigs.world import HARNESSES

DEV = "dev/daily"
BOT = "bots/dev/bot.yaml"
DAILY = ("--bot", "dev", "--session", "daily")
COMMENTED = """\
# Written by the owner.
name: dev
harness: claude   # for now
charter: Tends the garden.
colour: green

sessions:
  # The first one.
  - name: daily
    effort: low   # it was slow
  - name: night   # the second
# The end.
"""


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
    ("session adopt --bot dev --session daily --conversation abc", 1, "no whole record of abc"),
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


@pytest.mark.parametrize("harness", HARNESSES)
def test_an_outside_conversation_is_adopted_and_given_the_start_prompt(make_world, real, harness):
    world = make_world(real=real)
    world.seed()
    world.add("other/daily", harness, "--prompt", "The word is quince.")
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.up("--bot", "other")
    world.heard("other/daily", "quince")
    outside = world.entry("other/daily")["session"]
    assert "the conversation of other/daily" in world.refusal("session", "adopt", *DAILY, "--conversation", outside)
    world.obk("retire", "--bot", "other", "--session", "daily")
    world.obk("session", "adopt", *DAILY, "--conversation", outside)
    assert world.up("--bot", "dev")[DEV]["resumed"]
    request = world.say(DEV, "hello")
    assert ("quince" in request.text, request.text.count("Tend it.")) == (True, 1)
    assert world.session(DEV)["conversation"] == outside


def test_an_unclaimed_conversation_is_adopted_by_a_running_session(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    deaf = fleet.misbehave("codex", "no-hooks")
    fleet.up()
    fleet.until(lambda: fleet.records(""))
    fleet.obk("down")
    deaf.unlink()
    [lost] = fleet.up()[DEV]["unclaimed"]
    fleet.until(lambda: fleet.kept(DEV))
    second = fleet.entry(DEV)["session"]
    assert "obk restart" in fleet.run("session", "adopt", *DAILY, "--conversation", lost).stdout
    # Its turns go on in the old conversation until then, and must not undo the choice.
    fleet.say(DEV, "hello")
    fleet.obk("restart", "--stale")
    assert fleet.session(DEV)["conversation"] == lost
    assert (fleet.history(DEV), "unclaimed" in fleet.entry(DEV)) == ([(second, "replaced")], False)


def test_a_conversation_that_a_closed_session_gave_up_is_free_to_adopt(fleet):
    fleet.add(DEV)
    fleet.up()
    fleet.say(DEV, "remember the heron")
    fleet.clear(DEV)
    fleet.say(DEV, "remember the otter")
    [(first, _)], second = fleet.history(DEV), fleet.entry(DEV)["session"]
    fleet.add("dev/night")
    adopt = ("session", "adopt", "--bot", "dev", "--session", "night", "--conversation", second)
    fleet.obk("session", "adopt", *DAILY, "--conversation", first)
    assert "is the conversation of dev/daily" in fleet.refusal(*adopt)
    fleet.obk("down")
    fleet.obk(*adopt)
    fleet.up()
    assert [fleet.session(label)["conversation"] for label in (DEV, "dev/night")] == [first, second]


def test_a_conversation_of_another_harness_is_not_adopted(fleet):
    fleet.add(DEV, "claude")
    fleet.add("dev/other", "codex", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard("dev/other", "Tend it.")
    theirs = fleet.entry("dev/other")["session"]
    assert "it is one of Codex's" in fleet.refusal("session", "adopt", *DAILY, "--conversation", theirs)


def test_a_conversation_that_another_fleet_is_using_is_not_adopted(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    fleet.up()
    fleet.heard(DEV, "Tend it.")
    fleet.obk("down")
    first, theirs = fleet.bots, fleet.entry(DEV)["session"]
    fleet.bots = fleet.folder / "second"
    fleet.seed()
    fleet.add(DEV, "codex")
    assert f"of {first}/bots/dev/daily" in fleet.refusal("session", "adopt", *DAILY, "--conversation", theirs)


def units(world, *flags):
    return {unit["name"]: unit for unit in world.obk("rules", "list", *flags)["units"]}


def test_rule_units_are_added_listed_and_removed_for_a_bot(fleet):
    fleet.add(DEV)
    add = ("rules", "add", "--bot", "dev", "--rule", "tides", "--title", "Tides: high", "--text")
    assert [fleet.obk(*add, "Mind the moon.")["state"] for _ in range(2)] == ["added", "there"]
    assert "does not overwrite" in fleet.refusal(*add, "Other words.")
    assert "Tides: high\n\nMind the moon." in fleet.read("bots/dev/AGENTS.md")
    assert "moon" not in fleet.read("bots/bot-father/AGENTS.md")
    assert (units(fleet)["tides"]["bots"], "tides" in units(fleet, "--bot", "bot-father")) == (["dev"], False)
    remove = ("rules", "remove", "--bot", "dev", "--rule", "tides")
    assert [fleet.obk(*remove)["state"] for _ in range(2)] == ["removed", "absent"]
    assert ("moon" in fleet.read("bots/dev/AGENTS.md"), "moon" in fleet.read("rules/tides.md")) == (False, True)


def test_a_default_unit_reaches_every_bot(fleet):
    fleet.add(DEV)
    before = comments(fleet.read("defaults.yaml"))
    fleet.obk("rules", "add", "--defaults", "--rule", "tides", "--text", "Mind the moon.")
    assert all("moon" in fleet.read(f"bots/{bot}/AGENTS.md") for bot in ("dev", "bot-father"))
    assert units(fleet, "--defaults")["tides"]["default"]
    assert "from the defaults" in fleet.run("rules", "remove", "--bot", "dev", "--rule", "tides").stdout
    fleet.obk("rules", "remove", "--defaults", "--rule", "tides")
    assert ("moon" in fleet.read("bots/dev/AGENTS.md"), comments(fleet.read("defaults.yaml"))) == (False, before)


def test_a_unit_whose_file_is_gone_can_be_removed(fleet):
    fleet.write(BOT, COMMENTED + "rules: [gone]\n")
    assert "gone" in fleet.refusal("rules", "build")
    fleet.obk("rules", "remove", "--bot", "dev", "--rule", "gone")
    assert "Tends the garden." in fleet.read("bots/dev/AGENTS.md")


def test_roles_are_added_changed_and_removed(fleet):
    fleet.write(BOT, COMMENTED)
    role = ("--bot", "dev", "--name", "weeder")
    fleet.obk("role", "add", *role, "--cap", "2", "--prompt", "Weed.", "--option", "quick", "--effort", "low")
    fleet.obk("role", "add", *role, "--option", "deep", "--for", "old beds", "--harness", "codex")
    fleet.obk("bot", "change", "--bot", "dev", "--role-cap", "weeder=3")
    options = [{"name": "quick", "effort": "low"}, {"name": "deep", "for": "old beds", "harness": "codex"}]
    wanted = {"name": "weeder", "cap": 3, "prompt": "Weed.", "options": options, "open": 0}
    assert fleet.obk("temp", "roles", "--bot", "dev")["roles"] == [wanted]
    fleet.obk("role", "remove", *role, "--option", "quick")
    fleet.obk("bot", "change", "--bot", "dev", "--role-cap", "weeder=")
    assert yaml_load(fleet.read(BOT))["temp_roles"] == {"weeder": {"prompt": "Weed.", "options": options[1:]}}
    assert [fleet.obk("role", "remove", *role)["changed"] for _ in range(2)] == [True, False]
    assert fleet.read(BOT) == COMMENTED
