"""Which conversation `up` chooses after edits, copies, moves and pulls."""

import json
import shutil

import pytest

from rigs.scenes import talked
from rigs.world import HARNESSES

DEV = "dev/daily"
BOOK = "bots/dev/sessions.yaml"


def copy_of(world):
    return shutil.copytree(world.bots, world.folder / "copy", symlinks=True, ignore=shutil.ignore_patterns("*.sock"))


def test_a_session_that_never_talked_starts_again_and_leaves_no_history(fleet):
    fleet.add(DEV)
    fleet.up()
    first = fleet.entry(DEV)
    fleet.reboot()
    assert "no transcript of" not in fleet.run("up").stdout
    assert fleet.history(DEV) == []
    assert fleet.entry(DEV)["address"] != first["address"]


def test_a_conversation_that_no_hook_reported_is_listed_not_guessed_and_can_be_claimed(fleet):
    fleet.add(DEV, "codex", "--prompt", "Tend it.")
    untrusted = fleet.misbehave("codex", "no-hooks")
    fleet.up()
    fleet.model.wait_for("Tend it.")
    [record] = fleet.records("")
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
