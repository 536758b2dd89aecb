"""The limits of docs/limits.md. Each command here has a cap on its memory and CPU time, and dies beyond either."""

import json
import subprocess
import sys

import pytest

import obk
from rigs import records
from rigs.mcp_client import BareClient
from rigs.world import PYTHON, RUN_OBK
from tools.fuzz import cpu_limit

MB = 1 << 20
HUGE = 80 * MB
HOME = "bots/bot-father"
capping = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")


def cap(world, megabytes=80):
    limits = f"r.setrlimit(r.RLIMIT_AS, ({megabytes * MB},) * 2); r.setrlimit(r.RLIMIT_CPU, (60, 60))"
    world.program = [*PYTHON, "-c", f"import resource as r; {limits}; {RUN_OBK}"]


@pytest.fixture
def capped(fleet):
    cap(fleet)
    return fleet


def swell(path, before=b"", after=b""):
    """With as many NULs as the whole cap. They are a hole, which takes no disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(before)
        file.truncate(HUGE)
        file.seek(HUGE)
        file.write(after)


@capping
def test_the_cap_stops_a_program_that_reads_a_huge_file_whole(capped):
    swell(path := capped.folder / "huge")
    reading = capped.program[-1].replace(RUN_OBK, f"open({str(path)!r}, 'rb').read()")
    assert b"MemoryError" in subprocess.run([*PYTHON, "-c", reading], capture_output=True).stderr


@capping
def test_huge_files_are_refused_unread(capped):
    names = ["defaults.yaml", "skills.yaml", "prices.yaml", f"{HOME}/sessions.yaml", f"{HOME}/.claude/settings.json"]
    for name in names:
        swell(capped.bots / name)
    said = capped.run("health", status=1).stdout
    assert [name for name in names if f"{name}:1: the file is over 8 MB" not in said] == []
    assert "over 8 MB" in capped.refusal("message", "send", "--to", "@owner", "--text-file", capped.bots / names[0])


@capping
def test_huge_files_of_a_harness_are_judged_without_being_held(capped):
    capped.add("dev/one", "claude")
    capped.obk("permission", "allow", "--bot", "dev", "--harness", "codex")
    capped.replace("bots/dev/bot.yaml", "skills: []", "skills: [big]")
    (capped.bots / "bots/dev/CLAUDE.md").unlink()
    for name in ("bots/dev/CLAUDE.md", "bots/dev/.claude/big", "skills/big/SKILL.md"):
        swell(capped.bots / name)
    said = capped.run("health", status=1).stdout
    assert "the setting .claude/big (" in said and "the skill big, which can" in said and "claude-md" in said


@capping
def test_a_file_of_exactly_8_mb_is_read(capped):
    capped.write("defaults.yaml", "rules: [kit:review]\n#".ljust(8 * MB, "x"))
    capped.obk("rules", "build")
    capped.append("defaults.yaml", "x")
    assert "over 8 MB" in capped.refusal("rules", "build")


@capping
@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a: " + "[" * MB, "nested more than 64 deep"),
        ("#\n" * (4 * MB), "over 200,000 lines"),
        ("a: [" + "1," * (4 * MB - 9) + "]", "over 200,000 items"),
    ],
    ids=["depth", "lines", "items"],
)
@pytest.mark.slow("items")
def test_dense_yaml_is_refused_before_it_fills_the_memory(fleet, text, says):
    cap(fleet, 200)
    fleet.write("defaults.yaml", text)
    assert says in fleet.refusal("rules", "build")


@pytest.mark.slow
@capping
def test_huge_rows_cost_no_memory_and_the_calls_after_them_count(capped):
    calls = {
        "claude": [records.claude_call("a", (1, 10), content="A needle.")],
        "codex": records.codex_call("b", (1, 100, 0), (1, 100, 0)),
        "pi": [records.pi_call("c", (1, 1000))],
    }
    made = {name: getattr(records, f"{name}_record")(capped, "bot-father", rows) for name, rows in calls.items()}
    # No book names Claude Code's, so it counts only if the end of its first row is found, which has the folder.
    records.write_book(capped, "bot-father", {name: {"session": made[name]} for name in ("codex", "pi")})
    for conversation in made.values():
        [path] = capped.records(conversation)
        start, _, rest = path.read_bytes().partition(b'"cwd"')
        swell(path, start + b'"image":"', b'","cwd"' + rest)
    assert capped.obk("usage")["total"]["tokens"]["output"] == 1110
    assert [hit["snippet"] for hit in capped.obk("search", "needle")["hits"]] == ["A needle."]


def test_a_conversation_whose_first_row_is_over_the_limit_comes_back(fleet):
    fleet.add("dev/one")
    fleet.up()
    fleet.say("dev/one", "Remember the number 17.")
    [path] = fleet.records(conversation := fleet.session("dev/one")["conversation"])
    fleet.obk("down", "--bot", "dev")
    path.write_text(path.read_text().replace('"cwd"', f'"image": "{"A" * 5 * MB}", "cwd"', 1))
    fleet.up()
    fleet.wait("dev/one")
    assert fleet.session("dev/one")["conversation"] == conversation and "--resume" in str(fleet.launches()[-1])


@capping
def test_the_mcp_server_refuses_a_huge_line_and_a_huge_batch_and_goes_on(capped):
    with BareClient(capped) as client:
        for line, says in ((bytes(HUGE), "over 16 MB"), (b"[" + b"1," * MB + b"1]", "over 100 requests")):
            client.send(line)
            assert says in client.receive()["error"]["message"]
        client.send([client.request("ping") for _ in range(100)])
        assert [reply["result"] for reply in client.receive()] == [{}] * 100


@capping
def test_a_hook_passes_over_a_huge_input(fleet):
    swell(path := fleet.folder / "event")
    argv = ["sh", "-c", 'ulimit -v 81920; exec "$0" hook claude', fleet.bots / ".obk/bin/obk"]
    with path.open() as event:
        subprocess.run(argv, stdin=event, env=fleet.env, check=True)
    assert "over 16 MB" in fleet.hook_errors()


# A quadratic reader would take minutes over this many, and a linear one takes under a second.
LONG = 400_000


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        (f"{HOME}/bot.yaml", "a" + ": []" * LONG, "a second `:`"),
        (f"{HOME}/bot.yaml", "- " * 60 + "a\n" + "#\n" * 199_000, "must hold `key: value` lines"),
        (f"{HOME}/bot.yaml", f"allow: Bash({'A=1 ' * LONG}a b:*)", "is over 2,000 characters"),
        (f"{HOME}/bot.yaml", f"allow: Bash({'/obk a --bots ' * LONG}", "is over 2,000 characters"),
        (f"{HOME}/bot.yaml", f"allow: Bash({'env /env ' * 220}a b:*)", "is too broad"),
        (f"{HOME}/bot.yaml", f"sessions: [{{name: a, extra_args: {'a' * 7 * MB}}}]", "over 100,000 characters"),
        ("skills.yaml", f"sources: [{{name: a, ref: a, repo: 'a://{':' * LONG}'}}]", "the repo of the source a"),
    ],
    ids=["colons", "comments", "rule", "npm-rule", "wrappers", "arguments", "repo"],
)
@pytest.mark.slow("comments")
def test_a_pathological_setting_is_answered_quickly(fleet, name, text, says):
    fleet.write(name, text)
    with cpu_limit(10):
        assert says in json.dumps(fleet.obk("health", status=1))


def test_a_long_list_of_like_items_is_edited_quickly(tmp_path):
    (path := tmp_path / "book.yaml").write_text("a:\n" + "- x\n" * 20_000 + "- y\n")
    with cpu_limit(10), obk.editing_yaml(path, tmp_path) as data:
        data["a"].pop(0)
    assert path.read_text() == "a:\n" + "- x\n" * 19_999 + "- y\n"


def test_a_report_with_one_long_word_is_scrubbed_quickly(fleet):
    with cpu_limit(10):
        assert "It said <secret>\n" in fleet.obk("report", "--text", "It said " + "a-" * 49_000)["report"]
