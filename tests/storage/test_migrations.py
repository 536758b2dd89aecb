"""Moving state.db to a newer format, also under a running fleet of an older release."""

import ast
import json
import shutil
import sqlite3
import sys
import tarfile
from contextlib import closing

import pytest

import obk
from release.frozen import HERE, RELEASES
from release.stored import filled, reading, unpack
from release.test_released_fleet import losses
from rigs.kits import copy_kit, use_kit
from rigs.onlooker import add_duty, clock_of
from rigs.scenes import DEV, running

# Those that a job's keeper reads and writes.
WIDENED = {"Run": "runs", "Job": "jobs", "Letter": "letters"}
ADD_COLUMNS = [f"ALTER TABLE {table} ADD COLUMN added_by_test INTEGER NOT NULL DEFAULT 0" for table in WIDENED.values()]


def install_next_kit(world, folder, statements=ADD_COLUMNS):
    """This kit with one more format, made as docs/design.md says: a field for each column, and a migration."""
    shutil.rmtree(folder, ignore_errors=True)
    module = copy_kit(folder) / "obk.py"
    source = module.read_text()
    lines = source.split("\n")
    for record in reversed(ast.parse(source).body):
        if getattr(record, "name", "") in WIDENED:
            fields = [each for each in record.body if isinstance(each, ast.AnnAssign)]
            lines.insert(fields[-1].end_lineno, "    added_by_test: int = 0")
    migration = f"MIGRATIONS[{obk.STATE_FORMAT + 1}] = {statements!r}\n"
    module.write_text("\n".join(lines).replace("\nSTATE_FORMAT = ", f"\n{migration}STATE_FORMAT = "))
    use_kit(world, folder)


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return obk.stored_format(db), list(db.iterdump())


def shape(db):
    """Each table's columns, with their types and keys, and the indexes that have a name."""
    tables = [name for [name] in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    columns = {}
    for table in tables:
        rows = db.execute(f"SELECT name, type, pk, pk OR \"notnull\" FROM pragma_table_info('{table}')")
        columns[table] = rows.fetchall()
    return columns, sorted(db.execute("SELECT sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL"))


@pytest.fixture
def world(make_world):
    world = make_world()
    yield world
    # The rig would stop the jobs with today's obk, which refuses the newer file.
    shutil.rmtree(world.bots / ".obk/jobs", ignore_errors=True)


@pytest.mark.parametrize("release", RELEASES)
def test_the_migrations_lead_from_each_release_to_the_tables_of_today(world, release):
    """This fails when a record type has a field that no migration adds, or the other way round."""
    unpack(world, release)
    with closing(sqlite3.connect(world.bots / ".obk/state.db")) as old, closing(sqlite3.connect(":memory:")) as new:
        if obk.stored_format(old) < obk.STATE_FORMAT:
            obk.apply_migrations(old)
        obk.create_tables(new)
        assert shape(old) == shape(new)


@pytest.mark.parametrize("release", RELEASES)
def test_a_look_changes_nothing_and_the_first_write_migrates_and_keeps_a_copy(world, release):
    unpack(world, release)
    state = world.bots / ".obk/state.db"
    before = dump(state)
    install_next_kit(world, world.folder / "next")
    readings = json.loads(filled(world, release, "readings.json"))
    [(line, stored)] = [each for each in readings.items() if each[0].startswith("message list")]
    assert list(losses(stored, reading(world, line), "")) == []
    world.obk("up", "--dry-run")
    assert dump(state) == before
    sent = world.send("@owner", "After the move.", by="@ci")
    assert dump(state)[0] == obk.STATE_FORMAT + 1
    assert dump(state.with_name(f"state.db.format-{before[0]}")) == before
    current = reading(world, line)
    assert current["messages"].pop()["id"] == sent["id"]
    assert list(losses(stored, current, "")) == []
    assert world.obk("log", "--verify")["verified"]


def test_a_migration_that_fails_halfway_leaves_the_file_as_it_was(world):
    world.seed()
    state = world.bots / ".obk/state.db"
    before = dump(state)
    # It passes on a reader's private copy, and fails on the file itself.
    fails = "SELECT abs(-9223372036854775807 - (file != '')) FROM pragma_database_list WHERE name = 'main'"
    install_next_kit(world, world.folder / "next", [*ADD_COLUMNS, fails])
    assert "integer overflow" in world.refusal("message", "send", "--to", "@owner", "--text", "Hi")
    assert dump(state) == before
    assert dump(state.with_name(f"state.db.format-{obk.STATE_FORMAT}")) == before


@pytest.mark.slow
def test_a_kit_that_was_replaced_in_place_migrates_without_its_pack(world):
    use_kit(world, copy_kit(world.folder / "kit"))
    world.seed()
    install_next_kit(world, world.folder / "kit")
    shutil.rmtree(world.folder / "kit/templates")
    world.send("@owner", "Hi", by="@ci")
    assert dump(world.bots / ".obk/state.db")[0] == obk.STATE_FORMAT + 1


def test_a_reader_of_the_older_format_sees_what_an_older_obk_then_writes(world):
    world.seed()
    older = world.program
    install_next_kit(world, world.folder / "next")
    with world.start("status", "--watch", "--json") as watching:
        try:
            assert json.loads(watching.stdout.readline())["unread"] == {}
            world.program = older
            world.send("@owner", "Hi", by="@ci")
            assert json.loads(watching.stdout.readline())["unread"] == {"@owner": 1}
        finally:
            watching.kill()


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("new_folder", ["kit", pytest.param("beside", marks=pytest.mark.slow)])
@pytest.mark.skipif(sys.platform == "linux" and not obk.HAS_PROC, reason="under --ps, the release still reads /proc")
def test_sessions_and_jobs_that_a_release_started_go_on_through_a_migration(world, release, new_folder):
    """With the new kit in the old one's folder a hook migrates, and beside it the new kit's first command does."""
    with tarfile.open(HERE / release / "kit.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(world.folder / "kit")
    use_kit(world, world.folder / "kit")
    running(world)
    before = world.session(DEV)
    script = "read first; echo Ready; read second; echo Bye; exit 3"
    world.obk("job", "run", "--notify-on-match", "Ready", "--", "sh", "-c", script, env=world.acting_as(DEV))

    install_next_kit(world, world.folder / new_folder)
    if new_folder == "beside":
        world.send("@owner", "Upgraded.", by="@ci")
    world.say(DEV, "Still there?")
    assert dump(world.bots / ".obk/state.db")[0] == obk.STATE_FORMAT + 1

    for subject in ("Job 1 printed 'Ready'", "Job 1 exited with status 3"):
        asked = len(world.model.requests)
        world.obk("job", "send", "1", "--text", "Go on.")
        world.model.wait_for("Fleet mail", asked)
        letters = world.obk("message", "check", env=world.acting_as(DEV))["messages"]
        assert [letter["subject"] for letter in letters] == [subject]
        world.wait(DEV)
    after = world.session(DEV)
    assert (after["pid"], after["conversation"], world.hook_errors()) == (before["pid"], before["conversation"], "")
    world.until(lambda: not world.own_processes())


@pytest.mark.slow
@pytest.mark.long
def test_the_first_release_s_clock_tab_gives_way_and_a_turn_that_it_started_is_recovered(make_world):
    world = make_world()
    with tarfile.open(HERE / RELEASES[0] / "kit.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(world.folder / "kit")
    today = world.program
    use_kit(world, world.folder / "kit")
    running(world)
    add_duty(world)
    assert "bot-father clock" in world.host.titles()
    world.type(DEV, "Think. @@stall@@")
    world.model.wait_for("Think.")

    world.program = today
    world.up()
    world.until(lambda: "bot-father clock" not in world.host.titles(), timeout=150)
    assert obk.CLOCK_LOOP in clock_of(world).argv
    world.kill(world.session(DEV))
    world.model.wait_for("1 unread letter from obk.recovery")
