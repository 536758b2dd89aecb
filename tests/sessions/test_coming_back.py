"""A session comes back with its own conversation. Each test runs on the stand-in and on the real harness."""

import shutil

import pytest

from rigs.world import FATHER, HARNESSES, KIT

DEV = "dev/daily"
DUTY = "Keep the 'orders' clone \"green\".\n- $(touch never) `x` \\ é 日本語"
CHARTER = "The charter of dev."
every_harness = pytest.mark.parametrize("harness", HARNESSES)
each_on_one_host = pytest.mark.parametrize(("harness", "host"), [("claude", "orca"), ("codex", "tmux"), ("pi", "tmux")])


def started(world, harness, *flags):
    """A fleet whose one session has had its start prompt and one more turn."""
    world.seed()
    world.add(DEV, harness, "--prompt", DUTY, *flags)
    world.up()
    first = world.heard(DEV, DUTY)
    assert (first.text.count(CHARTER), first.text.count(DUTY)) == (1, 1)
    world.say(DEV, "remember the heron")
    return world


def assert_comes_back(world, *earlier, new="what do you recall"):
    assert world.up()[DEV]["resumed"]
    request = world.say(DEV, new)
    assert [request.text.count(text) for text in (DUTY, *earlier)] == [1] * (1 + len(earlier))
    assert world.hook_errors() == ""
    return request


@every_harness
@pytest.mark.thorough("tmux-real-codex", "orca-real-pi")
@pytest.mark.daily("tmux", "orca-standin-claude", "orca-real")
@pytest.mark.slow("orca-standin-codex", "orca-standin-pi")
def test_after_a_reboot_and_after_a_clear(make_world, host, real, harness):
    world = started(make_world(host, real), harness)
    first = world.entry(DEV)["session"]
    world.reboot()
    request = assert_comes_back(world, "remember the heron", CHARTER)
    assert str(world.bots / ".obk/bin/obk") in request.text
    assert (world.entry(DEV)["session"], world.history(DEV)) == (first, [])

    world.clear(DEV)
    request = world.say(DEV, "remember the otter")
    assert [request.text.count(text) for text in (CHARTER, DUTY, "heron")] == [1, 1, 0]
    assert world.history(DEV) == [(first, "clear")]
    world.reboot()
    assert "heron" not in assert_comes_back(world, "remember the otter").text


@each_on_one_host
def test_after_its_record_was_deleted(make_world, host, real, harness):
    world = started(make_world(host, real), harness)
    world.reboot()
    [record] = world.records(world.entry(DEV)["session"])
    shutil.rmtree(record.parent)
    assert_comes_back(world, "remember the heron")


@pytest.mark.parametrize("harness", ["claude", "pi"])
@pytest.mark.thorough("pi")
def test_after_its_record_was_deleted_while_it_ran(make_world, real, harness):
    world = started(make_world("tmux", real), harness)
    [record] = world.records(world.entry(DEV)["session"])
    record.unlink()
    world.type(DEV, "remember the otter")
    reply = world.model.wait_for("remember the otter").reply
    world.until(lambda: record.exists() and reply in record.read_text())
    world.wait(DEV)
    world.reboot()
    assert_comes_back(world, "remember the heron", "remember the otter")


@pytest.mark.parametrize("harness", ["claude", "pi"])
@pytest.mark.thorough("pi")
def test_a_reboot_right_after_a_clear_leaves_it_cleared_and_with_its_duty(make_world, real, harness):
    world = started(make_world("tmux", real), harness)
    world.clear(DEV)
    world.wait(DEV)
    world.reboot()
    world.up()
    request = world.say(DEV, "what do you recall")
    assert (request.text.count(DUTY), request.text.count("heron")) == (1, 0)


@every_harness
def test_after_down_and_a_move_of_the_folder(make_world, real, harness):
    world = started(make_world("tmux", real), harness)
    earlier = ["remember the heron"]
    for place in (world.folder / "moved", world.bots):
        world.obk("down")
        world.bots = world.bots.rename(place)
        world.trust()
        assert_comes_back(world, *earlier, new=f"now in {place.name}")
        earlier.append(f"now in {place.name}")
        assert world.session(DEV)["conversation"] == world.entry(DEV)["session"]
    assert world.history(DEV) == []


@each_on_one_host
@pytest.mark.thorough("pi")
def test_a_clone_comes_up_by_itself_and_its_books_do_not_mislead_the_original(make_world, host, real, harness):
    world = started(make_world(host, real), harness)
    world.commit()
    before = world.session(DEV)
    clone = make_world(host, real, bots="elsewhere")
    world.git("clone", "--quiet", world.bots, clone.bots)
    clone.trust()
    assert [grant["value"] for grant in clone.accept()] == ["pi"] * (harness == "pi")

    count = len(world.model.requests)
    report = clone.up()[DEV]
    assert (report["resumed"], report["noConversation"]) == (False, before["conversation"])
    assert "heron" not in clone.heard(DEV, DUTY, count).text
    assert clone.git("status", "--porcelain") == " M bots/dev/sessions.yaml\n"
    clone.obk("down")
    assert world.session(DEV) == before

    clone.commit()
    world.git("pull", "--quiet", clone.bots)
    theirs = world.entry(DEV)["session"]
    world.reboot()
    assert_comes_back(world, "remember the heron")
    assert world.entry(DEV)["session"] == before["conversation"]
    assert world.history(DEV) == [(theirs, "no conversation")]


@every_harness
@pytest.mark.parametrize("size", [12_000, 300_000])
@pytest.mark.thorough("12000-codex", "12000-pi")
def test_a_long_start_prompt_arrives_whole_and_once(make_world, real, harness, size):
    world = make_world("tmux", real)
    world.seed()
    world.add(DEV, harness)
    duty = "\n".join(f"Step {step:06}: é." for step in range(size // 16))
    world.write("bots/dev/duty.md", duty + "\n")
    world.append("bots/dev/bot.yaml", "    prompt_file: duty.md\n")
    world.up()
    assert world.heard(DEV, duty).text.count("Step 000001") == 1
    world.clear(DEV)
    assert world.say(DEV, "after the clear").text.count(duty) == 1
    world.reboot()
    world.up()
    request = world.say(DEV, "after the reboot")
    assert (request.text.count(duty), request.text.count("Step 000001")) == (1, 1)


def test_a_long_start_prompt_is_still_there_when_orca_resumes_claude_code(make_world, real):
    world, duty = make_world("orca", real), "Tend it. " * 2000 + "That is all."
    world.seed()
    world.add(DEV, "claude", "--prompt", duty)
    world.up()
    world.heard(DEV, duty)
    row = world.session(DEV)
    world.host.fake.reboot({row["tab"]: f"claude --resume {row['conversation']}"})
    assert world.say(DEV, "hello").text.count(duty) == 1


@every_harness
@pytest.mark.thorough("codex", "pi")
def test_a_clone_in_the_same_home_never_takes_the_conversation_even_after_a_move(make_world, real, harness):
    world = started(make_world("tmux", real), harness)
    world.obk("down")
    world.bots = world.bots.rename(world.folder / "moved")
    world.trust()
    assert_comes_back(world)
    world.obk("down")
    world.commit()
    first = world.entry(DEV)["session"]
    world.git("clone", "--quiet", world.bots, world.folder / "clone")
    world.bots = world.folder / "clone"
    world.trust()
    world.accept()
    assert world.up()[DEV]["noConversation"] == first


@pytest.mark.parametrize(
    ("harness", "duty"),
    [
        ("claude", "ultrareview"),
        ("claude", "/clear the backlog"),
        ("claude", "--dangerously-skip-permissions"),
        ("codex", "!touch never"),
        ("pi", "@owner wants a summary"),
    ],
)
def test_a_start_prompt_that_looks_like_a_command_is_text(make_world, real, harness, duty):
    world = make_world("tmux", real)
    world.seed()
    world.add(DEV, harness, f"--prompt={duty}")
    world.up()
    assert duty in str(world.heard(DEV, duty).messages)
    assert not (world.bots / "bots/dev/never").exists()


@every_harness
def test_a_harness_that_the_session_runs_is_not_the_session(make_world, real, harness):
    world = make_world("tmux", real)
    world.seed()
    world.add(DEV, harness)
    world.approval(DEV, "dangerously-skip")
    nested = {"claude": "claude -p", "codex": "codex exec", "pi": "pi -p -e ext.js"}[harness]
    world.write("bots/dev/nest.sh", f"{nested} -- 'the nested errand' </dev/null")
    shutil.copy(KIT / "templates/pi-extension.js", world.bots / "bots/dev/ext.js")
    world.up()
    world.say(DEV, "remember the heron")
    before = world.entry(DEV)
    world.type(DEV, "go @@run sh nest.sh@@")
    errand = world.model.wait_for("the nested errand")
    assert "heron" not in errand.text
    world.heard(DEV, "nest.sh", world.model.requests.index(errand) + 1)
    assert world.entry(DEV) == before
    assert world.session(DEV)["conversation"] == before["session"]


@every_harness
@pytest.mark.thorough("pi", "codex")
def test_each_harness_can_be_bot_father_and_make_a_bot(make_world, real, harness):
    world = make_world("tmux", real)
    world.init(harness)
    assert "Bot Father looks after this fleet" in world.say(FATHER, "hello").text
    world.obk("down")
    world.approval(FATHER, "dangerously-skip")
    steps = ["bot create --name dev --harness claude", "session add --bot dev --name daily --prompt Tend.it", "up"]
    world.write("bots/bot-father/make.sh", " && ".join(f"obk {step}" for step in steps))
    world.up()
    world.say(FATHER, "go @@run sh make.sh@@")
    world.heard(DEV, "Tend.it")
    assert world.session(DEV)["conversation"] != world.session(FATHER)["conversation"]


@each_on_one_host
@pytest.mark.thorough("codex", "pi")
def test_status_follows_a_turn_and_a_death(make_world, host, real, harness):
    world = started(make_world(host, real), harness)
    world.type(DEV, "think @@stall@@")
    world.model.wait_for("think @@stall@@")
    world.wait(DEV, "working")
    world.model.release()
    world.kill(world.wait(DEV, "idle"))
    assert world.wait(DEV, "stopped")["pid"] is None
    assert_comes_back(world, "remember the heron")
    assert len(world.host.titles()) == 1


@every_harness
@pytest.mark.thorough("pi")
def test_a_session_that_orca_resumed_is_named_tracked_and_not_started_twice(make_world, real, harness):
    world = started(make_world("orca", real), harness)
    row = world.session(DEV)
    first = row["conversation"]
    lines = {
        "claude": f"claude --resume {first} --dangerously-skip-permissions",
        "codex": f"codex resume {first} --dangerously-bypass-approvals-and-sandbox",
        "pi": f"pi --session '{world.records(first)[0]}'",
    }
    world.host.fake.reboot({row["tab"]: lines[harness]})
    resumed = world.wait(DEV)
    report = world.up()[DEV]
    assert (report["outcome"], report["resumedByHost"], resumed["resumed_by_host"]) == ("running", True, True)
    assert (world.session(DEV)["pid"], len(world.host.titles())) == (resumed["pid"], 1)

    if harness == "pi":  # without obk's extension it reports nothing, so its new conversation can only be listed
        world.type(DEV, "/new")
        world.until(lambda: "heron" not in world.host.screen(row))
        world.type(DEV, "remember the otter")
        reply = world.model.wait_for("remember the otter").reply
        [unseen] = world.until(lambda: [path for path in world.records("") if reply in path.read_text()])
        world.obk("down")
        assert world.up()[DEV]["unclaimed"] == [unseen.stem.partition("_")[2]]
    else:
        world.clear(DEV)
        assert world.say(DEV, "remember the otter").text.count(DUTY) == 1
        assert [past for past, _ in world.history(DEV)] == [first]
        world.obk("down")
        assert_comes_back(world, "remember the otter")
    assert not world.session(DEV)["resumed_by_host"]
