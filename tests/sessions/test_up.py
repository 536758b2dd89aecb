"""`up` under faults."""

import itertools
import shutil

import pytest

from rigs.scenes import talked
from rigs.world import FATHER

DEV = "dev/daily"
BOOK = "bots/dev/sessions.yaml"


@pytest.mark.thorough("orca")
@pytest.mark.slow
def test_an_up_killed_at_any_step_is_finished_by_the_next(make_world, host, request):
    world = make_world(host)
    world.seed()
    conversation = talked(world)
    every = request.config.getoption("thorough")
    for step in itertools.count(1) if every else itertools.count(3 if host == "orca" else 1, 4):
        world.obk("down")
        shutil.rmtree(world.harness_folder("claude"))
        shutil.rmtree(world.bots / "bots/dev/.claude")
        killed = world.killed(step, "up")
        assert world.up()[DEV]["outcome"] in ("started", "running"), step
        row, [launch] = world.session(DEV), world.launches()
        assert (row["conversation"], launch["argv"][-2:]) == (conversation, ["--resume", conversation]), step
        assert (world.entry(DEV)["session"], world.history(DEV)) == (conversation, []), step
        assert len(world.host.titles()) == 1, step
        if not killed:
            break
    assert step > 12


@pytest.mark.long
@pytest.mark.thorough("orca")
@pytest.mark.slow
def test_a_first_up_killed_at_any_step_is_finished_by_the_next(make_world, host, steps):
    world = make_world(host)
    world.seed()
    world.replace("bots/bot-father/bot.yaml", "paused: true\n", "")
    world.add(DEV, "codex", "--prompt", "Tend it.")
    world.commit()
    for step in steps:
        killed = world.killed(step, "up")
        world.up()
        world.until(lambda: world.session(DEV)["conversation"] == world.entry(DEV).get("session", "none"))
        assert (len(world.launches()), len(world.launches("codex")), len(world.host.titles())) == (1, 1, 3), step
        assert world.entry(FATHER)["session"] == world.session(FATHER)["conversation"], step
        if not killed:
            break
        world.reboot()
        world.git("clean", "-fdxq")
        for harness in ("claude", "codex"):
            shutil.rmtree(world.harness_folder(harness))
    assert step > 20


def symlink_loop(world, name):
    (world.bots / name).unlink(missing_ok=True)
    (world.bots / name).symlink_to((world.bots / name).name)


def link_settings(world, target):
    shutil.rmtree(world.bots / "bots/dev/.claude")
    (world.bots / "bots/dev/.claude").symlink_to(target)


FAULTS = {
    "bot.yaml:": lambda world: world.append("bots/dev/bot.yaml", "  oops: [\n"),
    "not UTF-8": lambda world: world.write("bots/dev/bot.yaml", world.read("bots/dev/bot.yaml").encode("utf-16")),
    "no harness 'cursor'": lambda world: world.replace("bots/dev/bot.yaml", ": claude", ": cursor"),
    "`effort` must be text": lambda world: world.append("bots/dev/bot.yaml", "    effort: [high]\n"),
    "has no effort 'hihg'": lambda world: world.append("bots/dev/bot.yaml", "    effort: hihg\n"),
    "write true or false": lambda world: world.append("bots/dev/bot.yaml", "    paused: yes\n"),
    "two sessions are named": lambda world: world.append("bots/dev/bot.yaml", "  - daily\n"),
    "cannot read the prompt file": lambda world: (world.bots / "bots/dev/duty.md").unlink(),
    "duty.md: Too many levels": lambda world: symlink_loop(world, "bots/dev/duty.md"),
    "bot.yaml: Too many levels": lambda world: symlink_loop(world, "bots/dev/bot.yaml"),
    ".claude/settings.json: Too many": lambda world: link_settings(world, ".claude"),
    "a link leads out": lambda world: link_settings(world, world.home),
    "sessions.yaml: a link leads out": lambda world: (world.bots / BOOK).symlink_to(world.write("elsewhere", "")),
    "merge conflict": lambda world: world.write(BOOK, "a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> theirs\n"),
    "write `prompt_file`": lambda world: world.replace("bots/dev/bot.yaml", "prompt_file", "Prompt-File"),
    "move it under each session": lambda world: world.append("bots/dev/bot.yaml", "approval: ask\n"),
    "is no session's name": lambda world: world.append("bots/dev/bot.yaml", "  - name:other\n"),
    "delete the []": lambda world: world.replace("bots/dev/bot.yaml", "rules: []", "rules: []\n  - kit:review"),
    "has no bot.yaml": lambda world: (world.bots / "bots/dev/bot.yaml").rename(world.bots / "bots/dev/bot.yml"),
    "not valid JSON": lambda world: world.write("bots/dev/.claude/settings.json", "{,}"),
    "sessions.yaml:1": lambda world: world.write(BOOK, "a: : \n"),
    "is no conversation id": lambda world: world.write(BOOK, "sessions: {daily: {session: ../x}}"),
    "cannot be named 'My Dev'": lambda world: (world.bots / "bots/dev").rename(world.bots / "bots/My Dev"),
}


@pytest.mark.parametrize("says", FAULTS)
def test_a_broken_bot_gets_one_message_loses_nothing_and_stops_no_other(fleet, says):
    fleet.add(DEV)
    fleet.add("web/daily")
    fleet.write("bots/dev/duty.md", "Tend it.")
    fleet.append("bots/dev/bot.yaml", "    prompt_file: duty.md\n")
    FAULTS[says](fleet)
    before = {path: facts for path, facts in fleet.snapshot().items() if ".obk" not in path.parts}
    assert says in fleet.refusal("up")
    assert [launch["env"]["OBK_SESSION"] for launch in fleet.launches()] == ["web/daily"]
    assert before.items() <= fleet.snapshot().items()


def test_a_bad_session_does_not_stop_its_siblings_and_a_paused_one_stays_down(fleet):
    for name in ("daily", "resting"):
        fleet.add(f"dev/{name}")
    fleet.append("bots/dev/bot.yaml", "    paused: true\n  - {name: odd, context: 1m}\n  - bare\n")
    answer = fleet.obk("up", "--bot", "dev", status=1)
    assert {tab["name"]: tab["outcome"] for tab in answer["tabs"]} == {
        "daily": "started",
        "odd": "failed",
        "bare": "started",
    }
    assert answer["paused"] == [{"bot": "dev", "session": "resting"}]


def test_a_missing_harness_and_a_pi_without_the_model_are_named(fleet):
    fleet.add(DEV, "pi", "--model", "mock/nope")
    assert "npm install -g @earendil" in fleet.refusal("up", env={"PATH": str(fleet.without("pi"))})
    assert "no model 'mock/nope'" in fleet.refusal("up")
    fleet.misbehave("pi", "no-models")
    assert "/login" in fleet.refusal("up")
    assert fleet.launches("pi") == []


def test_a_running_session_whose_settings_went_bad_is_still_reported_as_running(fleet):
    talked(fleet)
    fleet.append("bots/dev/bot.yaml", "    effort: hihg\n")
    report = fleet.up(status=1)[DEV]
    assert (report["outcome"], "hihg" in report["trouble"]) == ("running", True)
