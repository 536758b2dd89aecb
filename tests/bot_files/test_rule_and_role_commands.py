"""Adding, listing and removing rule units and roles by command."""

from obk import yaml_load
from rigs.scenes import COMMENTED

DEV = "dev/daily"
BOT = "bots/dev/bot.yaml"


def comments(text):
    return [line[line.index("#") :] for line in text.splitlines() if "#" in line]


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
