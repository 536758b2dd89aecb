"""`uninstall` removes what obk made, and nothing else."""

import shutil

from rigs.world import FATHER, KIT

DEV = "dev/daily"


def running_fleet(make_world, host):
    world = make_world(host)
    world.init()
    world.add(DEV, "codex", "--prompt", "Tend it.")
    world.up()
    world.heard(DEV, "Tend it.")
    world.commit()
    return world


def projects(world):
    return world.host.orca("project", "setups")["setups"] if world.host.kind == "orca" else []


def test_a_dry_run_changes_nothing_and_says_what_the_real_one_does(make_world, host):
    world = running_fleet(make_world, host)
    before, titles, conversation = world.snapshot(), world.host.titles(), world.entry(DEV)["session"]
    planned = world.obk("uninstall", "--dry-run")
    assert (world.snapshot(), world.host.titles()) == (before, titles)
    assert len(projects(world)) == len(planned["projects"]) == 2 * (host == "orca")

    done = world.obk("uninstall")
    names = [sorted(f"{tab['bot']}/{tab['name']}" for tab in answer["closed"]) for answer in (planned, done)]
    assert names == [["bot-father/None", FATHER, DEV]] * 2
    assert all(done[key] == planned[key] for key in ("projects", "removed", "left"))
    assert (world.host.titles(), projects(world), world.git("status", "--porcelain")) == ([], [], "")
    assert not (world.bots / ".obk/bin").exists() and world.records(conversation)
    assert {str(world.bots), str(world.harness_folder("codex"))} <= {each["path"] for each in done["left"]}
    assert world.obk("uninstall")["removed"] == []

    assert world.up()[DEV]["resumed"] and world.session(DEV)["conversation"] == conversation


def test_a_tab_that_the_user_opened_stays_and_so_does_its_project(make_world, host):
    world = running_fleet(make_world, host)
    if host == "orca":
        world.host.orca("terminal", "create", f"--worktree=path:{world.bots}/bots/dev", "--title=mine")
    else:
        world.host.tmux("new-window", "-d", "-t", "=dev:", "-n", "mine", "cat")
    said, launcher = world.run("uninstall").stdout, world.bots / ".obk/bin/obk"
    # On Orca the project is still to be removed, and that needs the launcher.
    assert (str(launcher) in said, launcher.exists()) == (host == "orca",) * 2
    [title] = world.host.titles()
    assert title.endswith("mine")
    assert [setup["path"] for setup in projects(world)] == [f"{world.bots}/bots/dev"] * (host == "orca")


def test_a_fleet_whose_unzipped_pack_was_removed_comes_up_from_a_whole_kit(make_world):
    world = make_world()
    for name in ("rules", "skills", "templates"):
        shutil.copytree(KIT / name, world.folder / "pack" / name)
    archive = shutil.make_archive(world.folder / "pack", "zip", world.folder / "pack")
    world.obk("init", "--harness", "claude", "--pack", archive)
    assert any("/kits/" in path for path in world.obk("uninstall")["removed"])
    assert world.up()[FATHER]["outcome"] == "started"
