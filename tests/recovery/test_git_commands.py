"""People clean, stash, check out and clone the bots folder while the fleet runs."""

import pytest

from rigs.onlooker import add_duty, at_rest, findings, make_due, subjects, works
from rigs.scenes import DEV, running
from rigs.shop import Shop, write
from rigs.world import FATHER, HARNESSES


def pids(world):
    return {label: row["pid"] for label, row in world.sessions().items()}


def ignored_files(world):
    return set(world.git("ls-files", "--others", "--ignored", "--exclude-standard", "bots/dev").splitlines())


def step_mission(world):
    """Do now what the clock does by and by."""
    world.run("step", "mission", "1", program=[world.bots / ".obk/bin/obk"], cwd=world.bots)


def test_git_clean_loses_no_mail_grant_or_memory_and_up_starts_no_second_harness(make_world, host):
    world = make_world(host)
    world.init()
    world.obk("permission", "allow", "--bot", "bot-father", "--rule", "Bash(make test:*)")
    world.send(FATHER, "Keep this.", "--quiet")
    memory = world.write("bots/bot-father/claude-memory/MEMORY.md", "The owner likes herons.\n")
    world.commit()
    before = (pids(world), world.obk("permission", "list")["granted"], world.host.titles())
    world.git("clean", "-xfd")
    world.up()
    assert (pids(world), world.obk("permission", "list")["granted"], world.host.titles()) == before
    assert (world.check(FATHER), memory.read_text()) == (["Keep this."], "The owner likes herons.\n")
    assert (len(world.launches()), world.git("status", "--porcelain")) == (1, "")


@pytest.mark.parametrize("harness", HARNESSES)
@pytest.mark.slow
def test_generated_files_that_git_clean_took_are_back_at_the_next_prompt(make_world, harness):
    world = running(make_world(), harness)
    world.obk("skills", "add", "--bot", "dev", "--skill", "kit:obk-handoff")
    world.commit()
    before = ignored_files(world)
    world.git("clean", "-xfd")
    assert ignored_files(world) < before
    world.say(DEV, "Hello.")
    world.until(lambda: ignored_files(world) == before)
    assert world.hook_errors() == ""


@pytest.mark.slow
def test_git_clean_leaves_a_mission_its_unfinished_edits(make_world):
    shop = Shop(make_world())
    world = shop.world
    world.commit()
    write(shop.folder(number := shop.start()), {"tea.txt": "tea"})
    world.git("clean", "-xfd")
    shop.finish(number, {})
    assert shop.files(shop.reaches(number, "done")["branch"]) == {"prices.txt": "1", "tea.txt": "tea"}


@pytest.mark.parametrize("lost", ["state", "folder"])
@pytest.mark.slow("folder")
def test_a_state_that_is_lost_anyway_is_reported_and_no_second_harness_starts(make_world, host, lost):
    world = running(make_world(host))
    world.commit()
    at_rest(world)
    row = world.session(DEV)
    if lost == "state":
        for path in world.bots.glob(".obk/state.db*"):
            path.unlink()
    else:
        # Moved and not deleted, so that the test can still reach tmux's socket to clean up.
        (world.bots / ".obk").rename(world.folder / "taken")
    try:
        assert len(findings(world, "state-lost")) == 1
        said = "".join(world.start("up").communicate(timeout=120))
        assert "state.db" in said and "mail" in said
        assert len(world.launches()) == 1, said
    finally:
        if lost == "folder" and host == "tmux":
            world.host.stop()
            (world.bots / ".obk").mkdir(exist_ok=True)
            (world.folder / "taken/tmux.sock").replace(world.bots / ".obk/tmux.sock")
    assert world.entry(DEV)["session"] == row["conversation"]


@pytest.mark.slow
def test_a_fresh_clone_has_lost_no_state(make_world):
    world = running(make_world())
    world.commit()
    world.obk("down")
    world.git("clone", "--quiet", world.bots, world.folder / "clone")
    world.bots = world.folder / "clone"
    assert findings(world, "state-lost") == []


@pytest.mark.parametrize("older_lacks", ["duty", "bot"])
@pytest.mark.slow("bot")
def test_a_duty_goes_on_after_a_checkout_of_an_older_commit_and_back(fleet, older_lacks):
    fleet.commit()
    fleet.add(DEV)
    fleet.commit()
    add_duty(fleet)
    fleet.commit()
    fleet.git("checkout", "--quiet", "HEAD~" if older_lacks == "duty" else "HEAD~2")
    fleet.start("duty", "run-due").communicate(timeout=120)
    assert len(findings(fleet, "duty-missing")) == 1
    fleet.git("checkout", "--quiet", "-")
    make_due(fleet)
    fleet.obk("duty", "run-due")
    assert (subjects(fleet, DEV), findings(fleet, "duty-missing")) == (["Duty rounds"], [])


@pytest.mark.slow
def test_a_duty_s_open_run_survives_a_stash(fleet):
    fleet.add(DEV)
    add_duty(fleet, "--temporary", "--off", task="Think. @@stall@@")
    fleet.commit()
    fleet.obk("duty", "run", "--bot", "dev", "--name", "rounds")
    asked = fleet.model.wait_for("Think.")
    fleet.git("stash")
    assert fleet.obk("duty", "run-due")["runs"] == []
    fleet.git("stash", "pop")
    fleet.model.release()
    fleet.until(lambda: subjects(fleet, DEV))
    assert fleet.check(DEV) == [asked.reply]


@pytest.mark.slow
@pytest.mark.parametrize("popped", [True, False], ids=["popped", "left"])
def test_a_mission_goes_on_through_a_stash(make_world, popped):
    shop = Shop(make_world())
    world = shop.world
    world.commit()
    number = shop.start()
    world.model.wait_for("You are the worker")
    world.git("stash")
    assert "worker-1" not in world.read("bots/dev/bot.yaml")
    step_mission(world)
    if popped:
        world.git("stash", "pop")
    shop.finish(number, {"prices.txt": "2\n"})
    assert shop.files(shop.reaches(number, "done")["branch"]) == {"prices.txt": "2"}
    assert (shop.steps(number, "held"), world.host.titles()) == ([], [])


@pytest.mark.parametrize("how", ["stash", "clone"])
@pytest.mark.slow
def test_the_members_of_a_finished_mission_never_start_again(make_world, how):
    shop = Shop(make_world())
    world = shop.world
    world.add(DEV)
    number = shop.start()
    shop.submit(number, {"prices.txt": "2\n"})
    shop.reaches(number, "review")
    world.model.wait_for("You are the reviewer")
    world.commit()
    shop.review(number)
    shop.reaches(number, "done")
    at_rest(world)
    if how == "stash":
        world.git("stash")
    else:
        world.git("clone", "--quiet", world.bots, world.folder / "clone")
        world.bots = world.folder / "clone"
        world.accept()
    assert "reviewer-1" in world.read("bots/dev/bot.yaml")
    world.up()
    assert [launch["env"]["OBK_SESSION"] for launch in world.launches()[2:]] == [DEV]
    left = findings(world, "leftover-session")
    assert sorted(each["session"] for each in left) == ["reviewer-1", "worker-1"]
    world.obk("retire", "--bot", "dev", "--session", "worker-1")
    assert len(findings(world, "leftover-session")) == 1


def test_a_retired_temporary_session_that_a_checkout_brings_back_never_starts(fleet):
    fleet.add(DEV)
    fleet.model.script = works
    fleet.obk("temp", "make", "--name", "helper", "--prompt", "Help.", env=fleet.acting_as(DEV))
    fleet.heard("dev/helper", "Help.")
    fleet.commit()
    fleet.obk("temp", "retire", "--name", "helper", env=fleet.acting_as(DEV))
    fleet.git("checkout", "--", ".")
    fleet.up()
    assert [launch["env"]["OBK_SESSION"] for launch in fleet.launches()] == ["dev/helper", DEV]


@pytest.mark.slow
def test_a_session_that_is_added_in_a_retired_temporary_one_s_place_starts(fleet):
    fleet.add(DEV)
    fleet.obk("temp", "make", "--name", "helper", "--prompt", "Help.", env=fleet.acting_as(DEV))
    fleet.obk("temp", "retire", "--name", "helper", env=fleet.acting_as(DEV))
    fleet.add("dev/helper", "claude", "--work-dir", "work/helper")
    assert fleet.up()["dev/helper"]["outcome"] == "started"
