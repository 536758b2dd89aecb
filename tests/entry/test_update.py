"""`obk update`, from a git remote or an archive."""

import json
import shutil
import signal

import pytest

import obk
from rigs.kits import copy_kit, launch, use_kit
from rigs.scenes import DEV, running

NEW_RULE = "Greet the heron."
UP_BEGINS = "    bots = ctx.fleet.select(bot_name, session_name, ctx.findings)\n    choose_host(ctx, host_kind)\n"
# It has moved state.db on, and taken a letter there, before it fails.
FAILING_UP = """\
    prepare_to_start(ctx)
    Mailbox(ctx.state, OWNER).post(OWNER, "", "Sent meanwhile.", None, False)
    raise ObkError("failed", "broken")
"""


def make_newer(kit, version="99.0.0", fails=False):
    source = (kit / "obk.py").read_text().replace(f'"{obk.__version__}"', f'"{version}"', 1)
    if fails:
        migration = f'MIGRATIONS[{obk.STATE_FORMAT + 1}] = ["ALTER TABLE letters ADD COLUMN later TEXT"]'
        source = source.replace("\nSTATE_FORMAT = ", f"\n{migration}\nSTATE_FORMAT = ").replace(UP_BEGINS, FAILING_UP)
    (kit / "obk.py").write_text(source)
    (kit / "rules/heron.md").write_text(f"---\ntitle: Herons\napplies: all\n---\n\n{NEW_RULE}\n")
    return kit


def commit(world, kit):
    for step in (["init"], ["add", "--all"], ["commit", "--message", "Change the kit"]):
        world.git(*step, cwd=kit)


def cloned(world):
    """The kit's origin, of which the world now runs a clone."""
    origin = copy_kit(world.folder / "origin")
    commit(world, origin)
    world.git("clone", origin, "kit", cwd=world.folder)
    use_kit(world, world.folder / "kit")
    return origin


def through_launcher(world):
    world.program = [world.bots / ".obk/bin/obk"]


def version_of(world):
    return launch(world, "--version").stdout.strip()


def test_a_clone_takes_what_its_origin_has_and_no_session_is_restarted(make_world):
    world = make_world()
    origin = cloned(world)
    pid = running(world).session(DEV)["pid"]
    through_launcher(world)
    assert world.run("update").stdout == f"obk {obk.__version__} is the newest at {origin}.\n"
    commit(world, make_newer(origin))
    checked = world.obk("update", "--check")
    assert (checked["available"], checked["version"], version_of(world)) == (True, "99.0.0", obk.__version__)
    world.add("api/daily")
    world.append("bots/api/bot.yaml", "oops: [\n")  # which fails `up` with either kit
    assert "now runs obk 99.0.0" in world.run("update").stdout
    assert (version_of(world), NEW_RULE in world.read("bots/dev/AGENTS.md")) == ("99.0.0", True)
    assert world.obk("status", "--bot", "dev")["sessions"][0]["pid"] == pid


@pytest.mark.slow
def test_a_clone_at_a_tag_follows_the_tags_and_keeps_the_users_edits(make_world):
    world = make_world()
    origin = cloned(world)
    kit = world.folder / "kit"
    world.git("checkout", "--detach", cwd=kit)
    world.seed()
    commit(world, make_newer(origin))
    world.git("tag", "v99.0.0", cwd=origin)
    (origin / "rules/heron.md").unlink()
    commit(world, origin)
    world.git("tag", "v99.0.0rc1", cwd=origin)
    (kit / "README.md").write_text("Mine.")
    assert "changes of your own" in world.refusal("update")
    assert (kit / "README.md").read_text() == "Mine."
    world.git("checkout", "README.md", cwd=kit)
    assert (world.obk("update")["updated"], (kit / "rules/heron.md").exists()) == (True, True)


@pytest.mark.parametrize("way", ["git", "zip"])
@pytest.mark.slow("zip")
def test_a_kit_whose_up_fails_is_taken_back_and_nothing_is_lost(make_world, way):
    world = make_world()
    origin = cloned(world)
    running(world).send(DEV, "Sent before.", "--quiet")
    world.obk("duty", "add", "--bot", "dev", "--name", "rounds", "--every", "1d", "--prompt", "Do the rounds.")
    world.obk("job", "run", "--no-notify", "--", "sleep", "600")
    through_launcher(world)
    commit(world, make_newer(origin, fails=True))
    source = ["--from", shutil.make_archive(world.folder / "obk", "zip", origin)] if way == "zip" else []
    answer = world.obk("update", *source, status=1)
    assert (answer["updated"], "broken" in answer["trouble"], version_of(world)) == (False, True, obk.__version__)
    assert list(world.bots.glob(f".obk/state.db.format-{obk.STATE_FORMAT}"))
    world.obk("job", "stop", "1")  # the new kit's step `migrated` follows it, and then writes
    world.until(lambda: not any(argv[-1] == obk.MIGRATED for argv in world.own_processes()))
    assert world.obk("duty", "list")["clock"]
    assert (world.check(DEV), world.check("@owner")) == (["Sent before."], ["Sent meanwhile."])
    assert world.obk("log", "--verify")["verified"]
    world.say(DEV, "hello")


@pytest.mark.slow
def test_ctrl_c_takes_it_back_too(make_world):
    world = make_world()
    origin = cloned(world)
    world.seed()
    module = make_newer(origin) / "obk.py"
    waits = "    (ctx.fleet.root / 'began').touch()\n    time.sleep(600)\n"
    module.write_text(module.read_text().replace(UP_BEGINS, waits))
    commit(world, origin)
    updating = world.start("update")
    world.until((world.bots / "began").exists)
    updating.send_signal(signal.SIGINT)
    assert ("it was interrupted" in updating.communicate()[1], version_of(world)) == (True, obk.__version__)


@pytest.mark.parametrize("form", ["zip", "gztar", "folder"])
@pytest.mark.slow("zip", "folder")
def test_an_archive_is_taken_and_remembered_and_the_old_folder_stays(make_world, form):
    world = make_world()
    old = copy_kit(world.folder / "kit")
    use_kit(world, old)
    world.seed()
    through_launcher(world)
    assert "--from" in world.refusal("update")
    source = newer = make_newer(copy_kit(world.folder / "download/obk-99"))
    if form != "folder":
        source = shutil.make_archive(world.folder / "obk", form, newer.parent, newer.name)
    assert world.obk("update", "--from", source)["updated"]
    assert (version_of(world), (old / "rules/heron.md").exists()) == ("99.0.0", False)
    assert world.obk("update", "--check")["available"] is False
    assert "older than" in world.refusal("update", "--from", old)
    assert "cannot unpack" in world.refusal("update", "--from", old / "README.md")
    assert launch(world, "help", "glossary").stdout.startswith("# ")
    use_kit(world, old)
    assert "back from obk 99.0.0" in world.run("restart", "--stale").stdout


@pytest.mark.parametrize(
    ("mark", "line"),
    [
        ("pipx_metadata.json", "pipx install --force git+https://example.com/obk.git"),
        ("uv-receipt.toml", "uv tool install --force git+https://example.com/obk.git"),
        ("pyvenv.cfg", "pip install --force-reinstall git+https://example.com/obk.git"),
        (None, "init --harness HARNESS --pack NEW_PACK"),
    ],
)
def test_another_way_of_installing_gets_its_own_command(fleet, mark, line):
    packages = copy_kit(fleet.folder / "venv/lib/site-packages", pack=False)
    if mark:
        copy_kit(packages / "obk_pack")
        (fleet.folder / "venv" / mark).touch()
        (packages / "obk-1.dist-info").mkdir()
        origin = {"url": "https://example.com/obk.git", "vcs_info": {"vcs": "git"}}
        (packages / "obk-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    use_kit(fleet, packages)
    assert fleet.obk("update", status=1)["command"].endswith(line)
