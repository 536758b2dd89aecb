"""`up` under faults, and which conversation it chooses."""

import itertools
import json
import shutil

import pytest

from rigs.world import FATHER, HARNESSES

DEV = "dev/daily"
BOOK = "bots/dev/sessions.yaml"


def talked(world, harness="claude"):
    """Start dev/daily, let it have its first turn, and return its conversation."""
    world.add(DEV, harness, "--prompt", "Tend it.")
    world.up()
    world.heard(DEV, "Tend it.")
    return world.entry(DEV)["session"]


def copy_of(world):
    return shutil.copytree(world.bots, world.folder / "copy", symlinks=True, ignore=shutil.ignore_patterns("*.sock"))


@pytest.mark.thorough("orca")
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


@pytest.mark.thorough("orca")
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


def test_a_session_that_never_talked_starts_again_and_its_id_goes_to_the_history(fleet):
    fleet.add(DEV)
    fleet.up()
    first = fleet.entry(DEV)
    fleet.reboot()
    assert "no record of conversation" in fleet.run("up").stdout
    assert fleet.history(DEV) == [(first["session"], "no conversation")]
    assert fleet.entry(DEV)["address"] != first["address"]


def test_a_conversation_that_no_hook_reported_is_listed_not_guessed_and_can_be_claimed(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    untrusted = fleet.misbehave("codex", "no-hooks")
    fleet.up()
    [record] = fleet.until(lambda: fleet.records(""))
    fleet.reboot()
    untrusted.unlink()
    report, lost = fleet.up()[DEV], record.stem[-36:]
    assert (report["unclaimed"], report["resumed"], fleet.entry(DEV)["unclaimed"]) == ([lost], False, [lost])
    fleet.heard(DEV, "Tend it.", 1)
    fresh = fleet.entry(DEV)["session"]

    fleet.replace(BOOK, fresh, lost)
    fleet.up()
    fleet.obk("down")
    assert fleet.up()[DEV]["resumed"]
    assert (fleet.session(DEV)["conversation"], fleet.history(DEV)) == (lost, [(fresh, "replaced")])
    assert "unclaimed" not in fleet.entry(DEV)


def test_hooks_trusted_in_mid_conversation_book_it(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    untrusted = fleet.misbehave("codex", "no-hooks")
    fleet.up()
    [record] = fleet.until(lambda: fleet.records(""))
    fleet.wait(DEV)
    untrusted.unlink()
    assert fleet.say(DEV, "hello").text.count("Tend it.") == 1
    assert fleet.entry(DEV)["session"] == record.stem[-36:]


def test_another_harness_means_a_new_conversation_and_the_old_one_in_the_history(fleet):
    first = talked(fleet)
    fleet.replace("bots/dev/bot.yaml", ": claude", ": Codex")
    fleet.accept()
    assert fleet.session(DEV)["harness"] == "claude"
    fleet.obk("down")
    assert fleet.up()[DEV]["harnessChanged"] == "claude"
    [past] = fleet.entry(DEV)["history"]
    assert (past["session"], past["ended"], past["harness"]) == (first, "harness changed", "claude")
    assert "address" not in fleet.entry(DEV)


def test_a_clear_under_a_pulled_book_leaves_the_other_computers_conversation_resumable(fleet):
    first = talked(fleet)
    fleet.replace(BOOK, first, "theirs")
    fleet.clear(DEV)
    fleet.wait(DEV)
    assert fleet.history(DEV) == [("theirs", "no conversation"), (first, "clear")]


def test_a_running_session_whose_settings_went_bad_is_still_reported_as_running(fleet):
    talked(fleet)
    fleet.append("bots/dev/bot.yaml", "    effort: hihg\n")
    report = fleet.up(status=1)[DEV]
    assert (report["outcome"], "hihg" in report["trouble"]) == ("running", True)


def test_a_book_that_git_rolled_back_does_not_undo_a_clear(fleet):
    first = talked(fleet)
    fleet.commit()
    fleet.clear(DEV)
    fleet.say(DEV, "remember the otter")
    fleet.git("stash")
    fleet.reboot()
    assert fleet.up()[DEV]["replaced"] == first
    assert "otter" in fleet.say(DEV, "hello").text


def test_the_books_of_a_clone_that_was_deleted_do_not_displace_our_conversation(fleet):
    first, original, clone = talked(fleet), fleet.bots, fleet.folder / "clone"
    fleet.obk("down")
    fleet.commit()
    fleet.git("clone", "--quiet", original, clone)
    fleet.bots = clone
    fleet.up()
    fleet.heard(DEV, "Tend it.", 1)
    fleet.obk("down")
    fleet.commit()
    fleet.bots = original
    fleet.git("pull", "--quiet", clone)
    shutil.rmtree(clone)
    fleet.up()
    assert fleet.session(DEV)["conversation"] == first


@pytest.mark.parametrize(("harness", "resumed"), [("claude", True), ("codex", False)])
def test_a_copy_of_a_stopped_fleet_never_writes_to_the_originals_record(fleet, harness, resumed):
    [record] = fleet.records(talked(fleet, harness))
    fleet.obk("down")
    before, fleet.bots = record.read_bytes(), copy_of(fleet)
    assert fleet.up()[DEV]["resumed"] == resumed
    fleet.say(DEV, "in the copy")
    assert record.read_bytes() == before


def test_the_original_never_picks_up_what_was_said_in_a_copy(fleet):
    [record], original = fleet.records(talked(fleet)), fleet.bots
    fleet.obk("down")
    fleet.bots = copy_of(fleet)
    fleet.up()
    fleet.say(DEV, "said in the copy")
    fleet.obk("down")
    fleet.bots = original
    record.unlink()
    assert fleet.up()[DEV]["resumed"]
    assert "in the copy" not in fleet.say(DEV, "hello").text


@pytest.mark.parametrize("left", ["a link", "a clone"])
def test_a_moved_folder_keeps_a_codex_conversation_whatever_else_points_at_it(fleet, left):
    first, old = talked(fleet, "codex"), fleet.bots
    fleet.obk("down")
    fleet.commit()
    moved = old.rename(fleet.folder / "moved")
    if left == "a link":
        old.symlink_to(moved)
    else:
        fleet.bots = fleet.folder / "clone"
        fleet.git("clone", "--quiet", moved, fleet.bots, cwd=moved)
        assert fleet.up()[DEV]["noConversation"] == first
        fleet.obk("down")
    fleet.bots = moved
    assert fleet.up()[DEV]["resumed"]


def test_a_renamed_bot_keeps_its_conversation(fleet):
    [record] = fleet.records(talked(fleet))
    fleet.obk("down")
    record.unlink()
    (fleet.bots / "bots/dev").rename(fleet.bots / "bots/api")
    assert fleet.up()["api/daily"]["resumed"]


def test_a_session_renamed_while_it_runs_is_named(fleet):
    talked(fleet)
    fleet.replace("bots/dev/bot.yaml", "name: daily", "name: other")
    assert "dev/daily runs, but is no longer in bot.yaml" in fleet.run("up").stdout
    assert "still running" in fleet.refusal("session", "add", "--bot", "dev", "--name", "daily")


def test_going_back_to_an_earlier_harness_and_conversation_loses_neither_id(fleet):
    first = talked(fleet)
    fleet.obk("down")
    fleet.replace("bots/dev/bot.yaml", ": claude", ": codex")
    fleet.accept()
    fleet.up()
    fleet.heard(DEV, "Tend it.", 1)
    second = fleet.entry(DEV)["session"]
    fleet.obk("down")
    fleet.replace("bots/dev/bot.yaml", ": codex", ": claude")
    fleet.replace(BOOK, second, first)
    assert fleet.up()[DEV]["resumed"]
    assert fleet.history(DEV) == [(second, "harness changed")]


def test_a_hand_edit_counts_even_in_a_book_that_git_rolled_back(fleet):
    first = talked(fleet)
    fleet.clear(DEV)
    fleet.say(DEV, "one")
    second = fleet.entry(DEV)["session"]
    fleet.commit()
    fleet.clear(DEV)
    fleet.say(DEV, "two")
    fleet.obk("down")
    fleet.git("stash")
    fleet.replace(BOOK, second, first)
    fleet.up()
    assert fleet.session(DEV)["conversation"] == first


def test_a_pulled_book_and_a_lost_state_still_find_the_kept_conversation(fleet):
    first = talked(fleet)
    fleet.obk("down")
    (fleet.bots / ".obk/state.db").unlink()
    fleet.write(
        BOOK, f"sessions: {{daily: {{session: theirs, history: [{{session: {first}, ended: no conversation}}]}}}}"
    )
    fleet.up()
    assert (fleet.session(DEV)["conversation"], fleet.history(DEV)) == (first, [("theirs", "no conversation")])


@pytest.mark.parametrize("deleted", ["bot", "session"])
def test_a_session_made_again_under_an_old_name_starts_afresh(fleet, deleted):
    talked(fleet)
    fleet.obk("down")
    if deleted == "bot":
        shutil.rmtree(fleet.bots / "bots/dev")
    else:
        fleet.write("bots/dev/bot.yaml", "harness: claude\n")
    fleet.add(DEV, "claude", "--prompt", "A new duty.")
    fleet.up()
    assert "Tend it." not in fleet.heard(DEV, "A new duty.").text


def test_taking_the_id_out_of_the_book_starts_afresh(fleet):
    first = talked(fleet)
    fleet.obk("down")
    fleet.replace(BOOK, f"    session: {first}\n", "")
    assert not fleet.up()[DEV]["resumed"]
    assert fleet.history(DEV) == [(first, "replaced")]


def test_a_session_is_followed_again_after_state_db_is_lost_under_it(fleet):
    first = talked(fleet)
    (fleet.bots / ".obk/state.db").unlink()
    assert fleet.up()[DEV]["outcome"] == "running"
    fleet.clear(DEV)
    assert fleet.say(DEV, "hello").text.count("Tend it.") == 1
    assert (fleet.history(DEV), fleet.session(DEV)["resumed_by_host"]) == ([(first, "clear")], False)


def test_two_sessions_never_share_a_conversation(fleet):
    first = talked(fleet, "pi")
    fleet.add("dev/other", "pi")
    fleet.append(BOOK, f"  other:\n    session: {first}\n")
    assert "is open in dev/daily" in fleet.refusal("up")
    fleet.obk("down")
    assert "is open in dev/daily" in fleet.refusal("up")


def test_a_copied_bot_starts_its_own_conversation(fleet):
    first = talked(fleet)
    fleet.obk("down")
    shutil.copytree(fleet.bots / "bots/dev", fleet.bots / "bots/twin", symlinks=True)
    reports = fleet.up()
    assert (reports[DEV]["resumed"], reports["twin/daily"]["noConversation"]) == (True, first)
    assert "/twin/" in json.loads(fleet.read("bots/twin/.claude/settings.local.json"))["autoMemoryDirectory"]


def test_a_copy_of_the_whole_folder_cannot_touch_the_original(fleet):
    talked(fleet)
    original, before = fleet.bots, fleet.session(DEV)
    fleet.bots = copy_of(fleet)
    assert "in no tab of this fleet" in fleet.refusal("down")
    fleet.bots = original
    assert fleet.session(DEV) == before


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_book_alone_brings_a_conversation_back(fleet, harness):
    first = talked(fleet, harness)
    fleet.reboot()
    shutil.rmtree(fleet.bots / ".obk")
    fleet.bots = fleet.bots.rename(fleet.folder / "moved")
    fleet.accept()
    assert fleet.up()[DEV]["resumed"]
    assert (fleet.say(DEV, "hello").text.count("Tend it."), fleet.entry(DEV)["session"]) == (1, first)


def test_an_out_of_date_record_gives_way_to_the_kept_one(fleet):
    [record] = fleet.records(talked(fleet))
    old = record.read_bytes()
    fleet.say(DEV, "remember the heron")
    fleet.reboot()
    record.unlink()
    record.write_bytes(old)
    fleet.up()
    assert "heron" in fleet.say(DEV, "hello").text


def test_keeping_can_be_turned_off(fleet):
    fleet.append("defaults.yaml", "keep_conversations: false\n")
    fleet.add(DEV, "claude", "--prompt", "Tend it.")
    fleet.up()
    fleet.model.wait_for("Tend it.")
    fleet.wait(DEV)
    fleet.obk("down")
    assert fleet.up()[DEV]["resumed"]
    assert not (fleet.bots / ".obk/kept").exists()


def test_only_the_current_record_is_kept_unless_ours_is_the_last_of_an_old_one(fleet):
    talked(fleet)
    fleet.clear(DEV)
    fleet.say(DEV, "hello")
    kept = fleet.kept(DEV)
    assert list(fleet.bots.glob(".obk/kept/dev/*")) == [kept.parent]
    fleet.records(kept.stem)[0].unlink()
    fleet.clear(DEV)
    fleet.say(DEV, "again")
    assert "hello" in kept.read_text()


def test_the_book_keeps_comments_and_keys_that_obk_does_not_know(fleet):
    fleet.add(DEV)
    lines = ["# mine", "extra: [1]", "sessions:", "  daily:", "    mailbox: run_1  # old", "    history: abc", ""]
    fleet.write(BOOK, "\n".join(lines))
    fleet.up()
    fleet.clear(DEV)
    fleet.wait(DEV)
    assert fleet.read(BOOK).startswith("\n".join(lines[:5]))
    assert fleet.entry(DEV)["history"][0] == {"session": "abc"}
