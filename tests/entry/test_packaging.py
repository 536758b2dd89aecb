"""Each way of running the kit, and the launcher that outlives it."""

import os
import shutil
import subprocess
import sys

import pytest

from rigs.folders import walk
from rigs.kits import build_wheel, copy_kit, launch, offline_pipx
from rigs.world import FATHER


def assert_outlives(world, *gone):
    """With these deleted, the launcher still takes the fleet down and up, and the hooks still follow a clear."""
    world.say(FATHER, "remember the heron")
    for folder in gone:
        shutil.rmtree(folder)
    world.program = [world.bots / ".obk/bin/obk"]
    assert world.run("help", "mail").stdout.startswith("# Mail")
    world.obk("down")
    world.up()
    assert "heron" in world.say(FATHER, "hello").text
    world.clear(FATHER)
    world.wait(FATHER)
    assert [ended for _, ended in world.history(FATHER)] == ["clear"]


@pytest.mark.slow
def test_a_kit_and_a_python_in_a_cache_are_not_relied_on(make_world):
    world = make_world()
    cache = world.folder / "cache"
    kit = copy_kit(cache / "kit")
    (cache / "CACHEDIR.TAG").touch()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", cache / "venv"], check=True)
    world.program = [cache / "venv/bin/python", kit / "obk.py"]
    world.init("pi")
    assert str(cache) not in world.read(".obk/bin/obk")
    assert_outlives(world, cache)


def test_any_other_kit_is_used_where_it_is_so_that_updating_it_updates_the_fleet(make_world):
    world = make_world()
    kit = copy_kit(world.folder / "it's a kit")
    for name in ("CACHEDIR.TAG", "pyvenv.cfg"):
        (kit / name).touch()
    (kit / "json.py").write_text("raise SystemExit('a neighbour shadowed the standard library')")
    world.program = [sys.executable, "-P", kit / "obk.py"]
    world.seed()
    (kit / "obk.py").write_text((kit / "obk.py").read_text().replace('__version__ = "', '__version__ = "99'))
    assert launch(world, "--version", PYTHONPATH=str(kit)).stdout.startswith("99")


@pytest.mark.parametrize("given", ["folder", "zip", "variable"])
@pytest.mark.thorough("folder")
@pytest.mark.slow("zip")
def test_obk_py_alone_says_what_it_lacks_and_takes_a_pack(make_world, given):
    world = make_world()
    world.program = [sys.executable, copy_kit(world.folder / "vendor", pack=False) / "obk.py"]
    assert "--pack" in world.refusal("init", "--harness", "pi")
    assert "is not obk's pack" in world.refusal("init", "--harness", "pi", "--pack", world.home)
    assert "cannot unpack" in world.refusal("init", "--harness", "pi", "--pack", world.program[1])
    assert not world.bots.exists()
    pack = copy_kit(world.folder / "download/obk-main")
    if given == "zip":
        pack = shutil.make_archive(world.folder / "download/obk", "zip", pack.parent, pack.name)
    variables = {"OBK_PACK": str(pack)} if given == "variable" else {}
    world.obk("init", "--harness", "pi", *([] if variables else ["--pack", pack]), env=variables)
    if variables:
        world.obk("session", "add", "--bot", "bot-father", "--name", "other")
        assert world.session(FATHER)["state"] == "idle"
        assert "OBK_PACK" in world.refusal("rules", "build")
    else:
        assert_outlives(world, *([world.folder / "download"] if given == "zip" else []))


def test_the_launcher_serves_its_own_fleet_only(fleet):
    assert "bot-father" in launch(fleet, "roster", OBK_BOTS=str(fleet.home)).stdout
    refused = launch(fleet, "roster", "--bots", str(fleet.home))
    assert (refused.returncode, f"belongs to {fleet.bots}" in refused.stderr) == (1, True)


def test_a_launcher_that_lost_its_python_or_its_kit_says_so_and_up_mends_it(fleet):
    fleet.replace(".obk/bin/obk", "\npython=", "\npython=/gone")
    (fleet.tools / "python3").symlink_to(os.path.realpath(sys.executable))
    assert launch(fleet, "roster").returncode == 0
    ran = launch(fleet, "hook", "claude", PATH=str(fleet.without("python3")))
    assert (ran.returncode, "no python3" in ran.stderr) == (1, True)
    fleet.replace(".obk/bin/obk", "\nkit=", "\nkit=/gone")
    ran = launch(fleet, "hook", "claude")
    assert (ran.returncode, "obk.py is gone" in ran.stderr) == (1, True)
    fleet.up()
    assert launch(fleet, "roster").returncode == 0


@pytest.mark.real
@pytest.mark.parametrize("way", ["script", "wheel", "git", "install"])
@pytest.mark.thorough("git", "install")
def test_a_fleet_made_through_pipx_outlives_its_cache(make_world, way):
    world = make_world()
    kit, pipx = copy_kit(world.folder / "kit"), offline_pipx(world)
    if way == "script":
        world.program = [*pipx, "run", kit / "obk.py"]
    elif way == "git":
        for step in (["init"], ["add", "."], ["commit", "--message", "Add the kit"]):
            world.git(*step, cwd=kit)
        world.program = [*pipx, "run", "--spec", f"git+file://{kit}", "obk"]
    else:
        wheel = build_wheel(world, kit)
        world.program = [*pipx, "run", "--spec", wheel, "obk"]
        if way == "install":
            subprocess.run([*pipx, "install", wheel], env=world.env, check=True)
            world.program = [world.home / ".local/bin/obk"]
    world.init("pi")
    caches = {tag.parent for tag in walk(world.home, "CACHEDIR.TAG") if "pipx" in tag.parts}
    assert caches or way in ("script", "install")
    assert_outlives(world, *caches, *([] if way == "script" else [kit]))
