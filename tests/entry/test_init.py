"""`init` makes a bots folder, and says what is missing."""

import pytest

from rigs.world import FATHER


def test_init_seeds_a_repository_and_a_second_init_keeps_every_edit(make_world):
    world = make_world()
    world.init("Codex")
    assert world.git("status", "--porcelain").split()[1::2] == [
        *(".gitignore", "bots/", "defaults.yaml", "rules/", "skills.yaml", "skills/")
    ]
    assert (world.bots / ".obk").stat().st_mode & 0o777 == 0o700
    world.write(".gitignore", "# .obk/ is local")
    world.write("bots/bot-father/bot.yaml", "# mine\ncharter: Mine.\nsessions: []\n")
    (world.bots / "skills.yaml").unlink()
    answer = world.init("codex")
    assert (answer["created"], answer["completed"]) == ([str(world.bots / "skills.yaml")], ["harness", "sessions"])
    assert (
        world.read("bots/bot-father/bot.yaml") == "# mine\ncharter: Mine.\nsessions:\n  - name: daily\nharness: codex\n"
    )
    assert world.read(".gitignore").startswith("# .obk/ is local\n.obk/\n")
    assert "already runs on codex" in world.refusal("init", "--harness", "pi")


@pytest.mark.parametrize(("missing", "says"), [("git", "git is not"), ("tmux", "install tmux"), ("pi", "npm install")])
def test_init_with_something_missing_writes_the_folder_and_says_what_to_install(make_world, missing, says):
    world = make_world()
    assert says in world.refusal("init", "--harness", "pi", env={"PATH": str(world.without(missing))})
    assert "Bot Father" in world.read("bots/bot-father/AGENTS.md")
    world.init("pi")
    assert (world.session(FATHER)["state"], (world.bots / ".git").is_dir()) == ("idle", True)


def test_init_refuses_a_home_and_a_fleets_inside_and_makes_no_repository_in_one_that_tracks_it(fleet):
    for place, says in ((fleet.home, "not your home"), (fleet.bots / "bots", "inside the bots folder")):
        assert says in fleet.refusal("init", "--harness", "pi", "--bots", place, cwd=fleet.folder)
    (fleet.bots / ".git").rename(fleet.folder / ".git")
    fleet.git("add", ".")
    assert "obk unpause --bot bot-father" in fleet.run("init", "--harness", "claude").stdout
    assert not (fleet.bots / ".git").exists()


def test_init_does_not_fall_back_to_tmux_when_orca_is_not_running(make_world):
    world = make_world("orca")
    world.host.fake.set(running=False)
    assert "Orca is not running" in world.refusal("init", "--harness", "claude")
    assert world.launches() == []


def test_a_bot_father_from_an_earlier_release_is_offered_a_new_skill_once(fleet):
    fleet.replace("bots/bot-father/bot.yaml", "  - kit:obk-fleet-running\n", "")
    [offer] = fleet.obk("up")["found"]
    assert "`obk skills add --bot bot-father --skill kit:obk-fleet-running`" in offer["says"]
    assert fleet.obk("up")["found"] == []
