"""Which conversation a session resumes and from which record, with the records and books written by the test."""

import json
import os
import time

import pytest

import obk
from rigs.inside import context_of

CLAUDE, PI = obk.HARNESSES["claude"], obk.HARNESSES["pi"]


class Desk:
    """dev/daily on Claude Code, in a fleet with nothing running."""

    def __init__(self, folder, ctx):
        ctx.host = obk.Host(ctx.fleet, ctx.state)
        self.ctx, self.fleet, self.state, self.host = ctx, ctx.fleet, ctx.state, ctx.host
        self.home, self.away = self.fleet.home("dev"), folder / "away/bots/dev"
        self.home.mkdir(parents=True)
        self.session = obk.Session("dev", "daily", self.home, {}, harness="claude")
        self.book = obk.Book(self.home / "sessions.yaml", {})

    def text(self, *rows, home=None, whole=True):
        first = [{"parentUuid": None, "cwd": str(home or self.home)}] * whole
        return "".join(f"{json.dumps(row)}\n" for row in [*first, *({"parentUuid": "a", "is": row} for row in rows)])

    def record(self, *rows, name="one", home=None, whole=True):
        return write(CLAUDE.place(home or self.home, f"{name}.jsonl"), self.text(*rows, home=home, whole=whole))

    def kept(self, *rows, name="one", bot="dev", **how):
        return write(obk.kept_folder(self.fleet, bot, name) / f"{name}.jsonl", self.text(*rows, **how))

    def own(self, last=None):
        return obk.own_records(self.state, self.session, "one", last)

    def choose(self, last=None):
        sight = obk.SessionStatus(self.session, last, self.session.harness, None)
        return obk.choose_conversation(self.ctx, sight, self.book, obk.Processes())

    def history(self):
        return [(past["session"], past["ended"]) for past in self.book.history("daily")]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    for harness in obk.HARNESSES.values():
        monkeypatch.setenv(harness.folder_variable, str(tmp_path / harness.name))
    with context_of(tmp_path / "fleet") as ctx:
        yield Desk(tmp_path, ctx)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a hard link
    path.write_text(text)
    return path


def run_of(conversation, session="daily", harness="claude", **fields):
    return obk.Run("dev", session, harness, session, 0, conversation, conversation)._replace(**fields)


def set_aside(record):
    return [path.read_text() for path in record.parent.glob(f"{record.name}.before-*")]


# Keeping


@pytest.mark.parametrize("at", [0, -1])
def test_a_long_record_that_differs_at_either_end_does_not_replace_the_kept_one_unsaved(desk, at):
    rows = ["x" * 1000] * 200
    kept = desk.kept(*rows)
    rows[at], before = "y" * 1000, kept.read_text()
    obk.keep_record(desk.fleet, "dev", CLAUDE, "one", record := desk.record(*rows, "more"))
    assert kept.samefile(record) and set_aside(kept) == [before]


def test_a_long_record_goes_on_from_the_kept_one_even_if_a_move_rewrote_its_first_line(desk):
    rows = [f"{number:01000}" for number in range(200)]
    kept = desk.kept(*rows, home=desk.away)
    obk.keep_record(desk.fleet, "dev", CLAUDE, "one", record := desk.record(*rows, "more"))
    assert kept.samefile(record) and set_aside(kept) == []


def test_a_record_that_is_missing_shorter_or_headless_does_not_replace_the_kept_one(desk):
    kept = desk.kept("a", "b")
    for make in (lambda: desk.home / "one.jsonl", lambda: desk.record("a"), lambda: desk.record(*"cd", whole=False)):
        obk.keep_record(desk.fleet, "dev", CLAUDE, "one", make())
        assert (kept.read_text(), set_aside(kept)) == (desk.text("a", "b"), [])


def test_an_ended_conversation_is_let_go_only_if_the_harness_has_all_of_it(desk):
    kept = desk.kept("a", "b")
    obk.adoption_mark(desk.fleet, "dev", "one").touch()
    for record in (desk.home / "one.jsonl", desk.record("a")):
        obk.release_record(desk.fleet, "dev", "one", record)
        assert kept.exists()
    for _ in range(2):
        obk.release_record(desk.fleet, "dev", "one", desk.record("a", "b", "c"))
        assert not kept.parent.exists()
    (saved := desk.kept("a").with_name("one.jsonl.before-1")).touch()
    obk.release_record(desk.fleet, "dev", "one", desk.record("a"))
    assert list(kept.parent.iterdir()) == [saved]


# Restoring


@pytest.mark.parametrize(
    ("written", "kept", "resumed"), [("a", "ab", "ab"), ("ab", "a", "ab"), ("ab", "ab", "ab"), ("abe", "ac", "abe")]
)
def test_the_longer_of_the_kept_record_and_the_harnesss_is_resumed(desk, written, kept, resumed):
    record, ours = desk.record(*written), desk.kept(*kept)
    inode = record.stat().st_ino
    assert obk.restore_record(desk.fleet, run_of("one"), [record, ours]) == record
    assert (record.read_text(), record.stat().st_ino == inode) == (desk.text(*resumed), written == resumed)
    assert ours.samefile(record) and set_aside(record) == []


def test_a_restored_record_is_private_and_what_stood_in_its_place_is_saved(desk):
    place = desk.record("other")
    obk.restore_record(desk.fleet, run_of("one"), [desk.kept("a", "b")])
    assert (place.read_text(), place.stat().st_mode & 0o777) == (desk.text("a", "b"), 0o600)
    assert set_aside(place) == [desk.text("other")]


def test_a_pi_record_that_is_restored_after_a_move_names_the_new_folder(desk):
    kept = write(desk.home / "1_one.jsonl", json.dumps({"type": "session", "cwd": str(desk.away)}) + "\nlater\n")
    place = obk.restore_record(desk.fleet, run_of("one", harness="pi"), [kept])
    assert (PI.origin(place), place.read_text().splitlines()[1:]) == (desk.home, ["later"])


def test_later_rows_without_a_beginning_are_joined_to_the_whole_record(desk):
    record = desk.record("a")
    obk.restore_record(desk.fleet, run_of("one"), [record, desk.kept("b", whole=False)])
    assert record.read_text() == desk.text("a", "b")
    obk.restore_record(desk.fleet, run_of("one"), [desk.record(*"cd", whole=False), desk.kept("a", "b")])
    assert (record.read_text(), set_aside(record)) == (desk.text(*"abcd"), [])


def test_a_record_is_compact_only_until_its_next_reply(desk):
    reply, compaction, prompt = {"role": "assistant"}, {"subtype": "compact_boundary"}, {"role": "user"}
    assert obk.is_compact(CLAUDE, desk.record(reply, compaction, prompt))
    for rows in ([compaction, reply], [reply, json.dumps(compaction)], []):
        assert not obk.is_compact(CLAUDE, desk.record(*rows))
    assert not obk.is_compact(CLAUDE, desk.home / "missing.jsonl")


# Whose record it is


def test_a_record_without_its_beginning_is_not_resumed(desk):
    record = desk.record("b", whole=False)
    assert desk.own() == []
    assert [record, desk.kept("a")] == desk.own()


def test_what_is_kept_for_another_bot_is_its_own_for_as_long_as_that_bot_exists(desk):
    assert [desk.kept("a", bot="web")] == desk.own()
    desk.fleet.home("web").mkdir()
    assert desk.own() == []


def test_the_record_that_the_harness_reported_counts_only_for_that_conversation_and_while_it_exists(desk):
    usual, reported = desk.record("a"), write(desk.home / "reported.jsonl", desk.text("a"))
    assert desk.own(run_of("one", record=str(reported))) == [reported]
    assert desk.own(run_of("two", record=str(reported))) == desk.own(run_of("one")) == [usual]
    reported.unlink()
    assert desk.own(run_of("one", record=str(reported))) == [usual]


def test_on_the_books_word_alone_a_record_is_taken_only_from_a_folder_that_has_gone_and_keeps_no_link(desk):
    record = desk.record("a", home=desk.away)
    assert desk.own() == [record]
    os.link(record, desk.home / "link")
    assert desk.own() == desk.own(run_of("two")) == []
    (desk.home / "link").unlink()
    desk.away.mkdir(parents=True)
    assert desk.own() == []
    desk.record("a", home=desk.away.parents[1] / "gone")
    assert desk.own() == []


def test_a_record_belongs_to_the_folder_that_its_latest_rows_name(desk):
    desk.away.mkdir(parents=True)
    record = desk.record({"cwd": str(desk.away)}, {"cwd": str(desk.home)}, home=desk.away)
    assert desk.own() == [record]
    desk.record({"cwd": str(desk.home)}, {"cwd": str(desk.away)}, home=desk.away)
    assert desk.own() == []


@pytest.mark.parametrize("proof", ["ran here", "kept", "adopted"])
def test_with_proof_that_it_is_ours_a_record_elsewhere_is_taken_unless_that_folders_book_claims_it(desk, proof):
    record, last = desk.record("a", home=desk.away), run_of("one") if proof == "ran here" else None
    kept = [desk.kept("a")] if proof == "kept" else []
    if proof == "adopted":
        write(obk.adoption_mark(desk.fleet, "dev", "one"), "")
    for book, is_theirs in [
        ("sessions: {daily: {session: two}}", False),
        ("sessions: {daily: {session: one}}", True),
        ("sessions: {daily: {history: [one]}}", proof != "adopted"),
        ("sessions: [", False),
    ]:
        write(desk.away / "sessions.yaml", book)
        assert desk.own(last) == [record] * (not is_theirs) + kept, book


@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_book_that_cannot_be_opened_claims_nothing(desk, is_adopted):
    (desk.away / "sessions.yaml").mkdir(parents=True)
    if is_adopted:
        write(obk.adoption_mark(desk.fleet, "dev", "one"), "")
    assert [desk.record("a", home=desk.away)] == desk.own(run_of("one"))
    assert obk.sessions_with(desk.away, "one") == []


def test_nothing_is_resumed_in_the_very_file_that_another_folder_claims(desk):
    write(desk.away / "sessions.yaml", "sessions: {daily: {session: one}}")
    desk.record("a", home=desk.away)
    desk.record({"cwd": str(desk.away)})
    desk.kept("a")
    assert desk.own() == []


# Choosing


@pytest.mark.parametrize(
    ("booked", "by_hand", "last", "recorded", "chosen", "ended"),
    [
        ("old", False, run_of("ours", booked="old"), "old ours", "ours", [("old", "replaced")]),
        ("old", False, run_of("ours", booked="old"), "old", None, [("old", "replaced"), ("ours", "no conversation")]),
        ("picked", True, run_of("ours"), "picked ours", "picked", [("ours", "replaced")]),
        ("picked", True, run_of("ours"), "ours", "ours", [("picked", "no conversation")]),
        (None, True, run_of("ours"), "ours", None, [("ours", "replaced")]),
        ("pulled", False, run_of("ours"), "pulled ours", "ours", [("pulled", "replaced")]),
        ("pulled", False, run_of("ours"), "pulled", "pulled", [("ours", "no conversation")]),
        ("pulled", False, run_of(None), "pulled", "pulled", []),
        ("pulled", False, None, "pulled", "pulled", []),
    ],
)
def test_the_choice_between_the_books_conversation_and_ours(desk, booked, by_hand, last, recorded, chosen, ended):
    records = {name: desk.record("a", name=name) for name in recorded.split()}
    desk.book.begin("daily", "ours" if by_hand else booked)
    desk.book.note("daily", session=booked)
    choice = desk.choose(last)
    assert (choice.resumes, desk.history()) == (records.get(chosen), ended)
    assert desk.book.conversation("daily") == choice.conversation and not desk.book.edited("daily")
    assert choice.conversation == chosen if chosen else choice.conversation not in (None, "old", "ours")
    assert choice.notes == {"replaced" if why == "replaced" else "noConversation": name for name, why in ended}


def test_from_the_history_comes_only_the_latest_that_another_computer_missed_and_we_still_keep(desk):
    for name in ("earlier", "later", "unkept", "*"):
        desk.book.end("daily", name, "no conversation")
    desk.book.end("daily", "cleared", "clear")
    for name in ("earlier", "later", "cleared"):
        desk.kept("a", name=name)
    desk.record("a", name="unkept")
    assert obk.resume_candidates(desk.fleet, desk.session, desk.book, None) == ["later", "earlier"]


@pytest.mark.parametrize("conversation", ["one", None])
def test_a_change_of_harness_ends_the_conversation_once_and_only_if_there_was_one(desk, conversation):
    desk.book.begin("daily", conversation)
    choice = desk.choose(run_of(conversation, harness="codex"))
    assert (choice.resumes, choice.notes) == (None, {"harnessChanged": "codex"})
    assert desk.history() == [("one", "harness changed")] * bool(conversation)


def test_a_change_of_harness_takes_the_conversation_that_the_book_names_for_the_new_one(desk):
    desk.book.note("daily", session="one")
    assert desk.record("a") == desk.choose(run_of("two", harness="codex")).resumes


def test_no_id_is_made_up_for_a_harness_that_names_its_own_conversations(desk):
    desk.session = desk.session.replace(harness="codex")
    assert (desk.choose().conversation, desk.book.conversation("daily")) == (None, None)


def test_a_conversation_is_not_started_while_another_session_has_it_or_is_about_to(desk):
    desk.record("a")
    desk.book.begin("daily", "one")
    living = {"pid": os.getpid(), "start_id": obk.Processes().get(os.getpid()).start_id}
    for name, fields, is_open in [
        ("other", living, True),
        ("other", living | {"start_id": "earlier", "sent_at": time.time()}, False),
        ("other", {"sent_at": time.time() + 3600}, True),
        ("other", {"sent_at": 0}, False),
        ("daily", {"sent_at": time.time() + 3600}, False),
    ]:
        obk.forget_sessions(desk.state, "dev")
        desk.state.add_run(run_of("one", name, **fields), None)
        if is_open:
            with pytest.raises(obk.ObkError, match="is open in dev/other"):
                desk.choose()
        else:
            assert desk.choose().resumes


def test_a_conversation_is_not_started_while_a_harness_outside_the_fleet_has_it(desk):
    processes = obk.Processes()
    processes.all = lambda: {7: obk.Process(7, 1, 7, 7, "born", ["claude", "--resume", "one"])}
    with pytest.raises(obk.ObkError, match="is open in process 7"):
        obk.check_not_open(desk.ctx, desk.session, "one", processes)
    obk.check_not_open(desk.ctx, desk.session, "one", processes, own=[7])


@pytest.mark.parametrize(
    ("harness", "last", "host_resumes", "is_listed"),
    [
        (CLAUDE, None, False, True),
        (CLAUDE, run_of("two"), False, True),
        (CLAUDE, run_of("two", hook_seen=True), True, False),
        (PI, run_of("two", hook_seen=True), False, False),
        (PI, run_of("two", hook_seen=True), True, True),
    ],
)
def test_a_stray_conversation_is_told_of_once_and_only_if_hooks_could_have_missed_it(
    desk, harness, last, host_resumes, is_listed
):
    desk.record("a")
    write(PI.place(desk.home, "1_one.jsonl"), json.dumps({"type": "session", "cwd": str(desk.home)}))
    session, desk.host.resumes_harnesses = desk.session.replace(harness=harness.name), host_resumes
    for launched, new in [(None, []), ("lately", []), *(("2020-01-01T00:00:00Z", new) for new in (["one"], []))]:
        desk.book.note("daily", launched=launched)
        assert obk.note_unclaimed(desk.ctx, session, desk.book, last) == new * is_listed


def test_only_the_conversation_of_the_last_run_is_known_to_have_had_its_prompt(desk):
    run = run_of("one")
    lasts = [run_of("one", prompt_checksum="sum"), run_of("two", prompt_checksum="sum"), None]
    assert [obk.earlier_prompt_checksum(desk.fleet, run.bot, run.conversation, last) for last in lasts] == [
        "sum",
        None,
        None,
    ]
    write(obk.adoption_mark(desk.fleet, "dev", "one"), "")
    assert [obk.earlier_prompt_checksum(desk.fleet, run.bot, run.conversation, last) for last in lasts] == [
        "sum",
        "",
        "",
    ]
