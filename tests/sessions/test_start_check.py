"""Every command that must know whether a session could start gives the same answer, and a refusal leaves nothing."""

from rigs.scenes import DEV

BAD = ("--model", "no-such-model")
WHY = "Pi has no model 'no-such-model'"


def fleet_with_pi(make_world, real=False):
    world = make_world(real=real)
    world.seed()
    world.add(DEV, "pi")
    return world


def bot_files(world):
    return [path.read_text() for path in sorted((world.bots / "bots/dev").glob("*.yaml"))]


def test_up_its_dry_run_and_health_agree_on_a_model_that_pi_lacks(make_world, real):
    world = fleet_with_pi(make_world, real)
    world.obk("session", "change", "--bot", "dev", *BAD)
    for flags in (["--dry-run"], []):
        [tab] = world.obk("up", "--bot", "dev", *flags, status=1)["tabs"]
        assert (tab["outcome"], WHY in tab["trouble"]) == ("failed", True)
    assert any(WHY in finding["says"] for finding in world.obk("health", status=1)["found"])


def test_a_refused_temporary_session_leaves_nothing_so_the_corrected_one_starts(make_world, real):
    world = fleet_with_pi(make_world, real)
    make = ("temp", "make", "--bot", "dev", "--name", "helper", "--prompt", "Help out.")
    world.obk("permission", "approval", "--bot", "dev", "--temps", "--approval", "dangerously-skip")
    before = bot_files(world), world.obk("log")["count"]
    assert WHY in world.refusal(*make, *BAD)
    assert (bot_files(world), world.obk("log")["count"]) == before
    assert [tab["outcome"] for tab in world.obk(*make)["tabs"]] == ["started"]
    assert {tab["outcome"] for tab in world.up().values()} == {"started", "running"}


def test_a_duty_or_a_mission_whose_session_could_not_start_makes_none(make_world):
    world = fleet_with_pi(make_world)
    duty = ("--bot", "dev", "--name", "rounds")
    world.obk("duty", "add", *duty, "--every", "1d", "--prompt", "Look around.", "--harness", "pi", *BAD)
    shop = world.folder / "shop"
    shop.mkdir()
    world.git("init", cwd=shop)
    world.git("commit", "--allow-empty", "--message", "Open the shop", cwd=shop)
    world.obk("repo", "add", "shop", "--path", str(shop))
    before = bot_files(world)
    assert WHY in world.refusal("duty", "run", *duty)
    assert WHY in world.refusal("mission", "start", "--bot", "dev", "--text", "Paint the shop.", *BAD)
    assert (bot_files(world), world.obk("mission", "list")["missions"]) == (before, [])
