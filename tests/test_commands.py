"""The command line, and the commands that only write and read files."""

import json
import os
import shlex
import shutil

import pytest

from obk import yaml_load
from rigs.world import FATHER


def test_init_seeds_a_repository_and_a_second_init_keeps_every_edit(make_world):
    world = make_world()
    world.init("Codex")
    assert world.git("status", "--porcelain").split()[1::2] == [
        *(".gitignore", "bots/", "defaults.yaml", "rules/", "skills.yaml", "skills/")
    ]
    assert (world.bots / ".obk").stat().st_mode & 0o777 == 0o700
    world.write(".gitignore", "# .obk/ is local")
    world.write("bots/bot-father/bot.yaml", "# mine\ncharter: Mine.\nsessions: []\n")
    (world.bots / "skills.yaml").unlink()
    answer = world.init("codex")
    assert (answer["created"], answer["completed"]) == ([str(world.bots / "skills.yaml")], ["harness", "sessions"])
    assert (
        world.read("bots/bot-father/bot.yaml") == "# mine\ncharter: Mine.\nsessions:\n  - name: daily\nharness: codex\n"
    )
    assert world.read(".gitignore").startswith("# .obk/ is local\n.obk/\n")
    assert "already runs on codex" in world.refusal("init", "--harness", "pi")


@pytest.mark.parametrize(("missing", "says"), [("git", "git is not"), ("tmux", "install tmux"), ("pi", "npm install")])
def test_init_with_something_missing_writes_the_folder_and_says_what_to_install(make_world, missing, says):
    world = make_world()
    assert says in world.refusal("init", "--harness", "pi", env={"PATH": str(world.without(missing))})
    assert "Bot Father" in world.read("bots/bot-father/AGENTS.md")
    world.init("pi")
    assert (world.session(FATHER)["state"], (world.bots / ".git").is_dir()) == ("idle", True)


def test_init_refuses_a_home_and_a_fleets_inside_and_makes_no_repository_in_one_that_tracks_it(fleet):
    for place, says in ((fleet.home, "not your home"), (fleet.bots / "bots", "inside the bots folder")):
        assert says in fleet.refusal("init", "--harness", "pi", "--bots", place, cwd=fleet.folder)
    (fleet.bots / ".git").rename(fleet.folder / ".git")
    fleet.git("add", ".")
    assert "obk unpause --bot bot-father" in fleet.run("init", "--harness", "claude").stdout
    assert not (fleet.bots / ".git").exists()


def test_an_empty_name_is_not_every_name(fleet):
    fleet.add("dev/daily")
    fleet.up()
    assert "no bot ''" in fleet.refusal("down", "--bot", "")
    assert "no session ''" in fleet.refusal("down", "--bot", "dev", "--session", "")
    assert fleet.session("dev/daily")["state"] == "idle"


@pytest.mark.parametrize("words", ["status", "roster"])
def test_a_session_that_cannot_be_read_is_reported(fleet, words):
    fleet.add("dev/daily")
    fleet.append("bots/dev/bot.yaml", "    model: 5.10\n")
    assert "put the value in quotes" in fleet.refusal(words)


@pytest.mark.skipif(os.geteuid() == 0, reason="no folder is read-only to root")
def test_status_works_in_a_read_only_folder(fleet):
    (fleet.bots / ".obk").chmod(0o500)
    try:
        assert fleet.session(FATHER)["state"] == "paused"
    finally:
        (fleet.bots / ".obk").chmod(0o700)


def test_init_does_not_fall_back_to_tmux_when_orca_is_not_running(make_world):
    world = make_world("orca")
    world.host.fake.set(running=False)
    assert "Orca is not running" in world.refusal("init", "--harness", "claude")
    assert world.launches() == []


def test_bot_create_and_session_add_write_the_described_files(fleet):
    fleet.obk("bot", "create", "--name", "api-bot", "--harness", "Codex", "--charter", " Owns: the #1 API. ")
    flags = [
        "--extra-arg=-c",
        "--extra-arg=model_verbosity=low",
        "--work-dir",
        "work/api",
        "--prompt=--",
        "--context=9",
    ]
    fleet.obk("session", "add", "--bot", "api-bot", "--name", "1", *flags, "--effort", "high", "--model", "4.10")
    fleet.obk("session", "add", "--bot", "api-bot", "--name", "scratch", "--harness", "pi")
    first = {"name": "1", "model": "4.10", "effort": "high", "context": 9, "approval": "auto", "prompt": "--"}
    first |= {"work_dir": "work/api", "extra_args": ["-c", "model_verbosity=low"]}
    second = {"name": "scratch", "harness": "pi", "approval": "dangerously-skip"}
    written = {"name": "api-bot", "harness": "codex", "charter": "Owns: the #1 API.\n", "rules": [], "skills": []}
    assert repr(yaml_load(fleet.read("bots/api-bot/bot.yaml"))) == repr(written | {"sessions": [first, second]})
    assert fleet.read("bots/api-bot/.gitignore") == "work/\n"
    [bot] = fleet.obk("roster", "--bot", "api-bot")["roster"]
    assert bot["sessions"] == [first | {"harness": "codex", "book": {}}, second | {"book": {}}]
    assert "session 1: codex, model 4.10, effort high" in fleet.run("roster").stdout


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("bot create --name 'Api Bot' --harness pi", "such as api-bot"),
        ("bot create --name ../x --harness pi", "cannot be named"),
        ("bot create --name 'a\n' --harness pi", "cannot be named"),
        ("bot create --name dev --harness pi", "already a bot"),
        ("bot create --name web --harness cursor", "use claude, codex or pi"),
        ("session add --bot nope --name a", "there are: bot-father, dev"),
        ("session add --bot dev --name a/b", "such as a-b"),
        ("session add --bot dev --name daily", "already has a session"),
        ("session add --bot dev --name a --approval ask", "obk permission approval"),
        ("session add --bot dev --name a --prompt x --prompt-file bot.yaml", "keep one"),
        ("session add --bot dev --name a --prompt-file nope.md", "cannot read the prompt file"),
        ("session add --bot dev --name a --prompt-file ../../defaults.yaml", "outside the bot's folder"),
        ("session add --bot dev --name a --prompt-file .", "not a plain file"),
        ("session add --bot dev --name a --context 1m", "needs a model"),
        ("session add --bot dev --name a --model=--bare", "cannot be its model"),
        ("session add --bot dev --name a --harness codex --context 1m", "number of tokens"),
        ("session add --bot dev --name a --harness pi --context 1", "no context setting"),
        ("session add --bot dev --name a --harness codex --work-dir ../x", "give it a work dir there"),
        ("session add --bot dev --name a --extra-arg=--managed-settings=x", "--managed-settings"),
        ("session add --bot dev --name a --extra-arg=--fallback-model --extra-arg=--bare", "--bare"),
        ("session add --bot dev --name a --harness codex --extra-arg=-capproval_policy=never", "approval_policy"),
        ("session add --bot dev --name a --harness pi --extra-arg=-a", "-a"),
        ("session add --bot dev --name a --work-dir bot.yaml", "is not a folder"),
        ("up --bot dev --session nope", "it has: daily"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(fleet, line, says):
    fleet.add("dev/daily")
    before = fleet.snapshot()
    assert says in fleet.refusal(*shlex.split(line))
    assert fleet.snapshot() == before


def test_an_outside_work_dir_is_reported(fleet):
    answer = fleet.obk("session", "add", "--bot", "bot-father", "--name", "a", "--work-dir", "~/code")
    assert [found["kind"] for found in answer["found"]] == ["work-dir"]


def test_sessions_added_at_once_all_survive_with_the_comments(fleet):
    fleet.append("bots/bot-father/bot.yaml", "# mine\n")
    adding = [fleet.start("session", "add", "--bot", "bot-father", "--name", f"s{number}") for number in range(12)]
    assert [process.communicate()[1] for process in adding] == [""] * 12
    assert len(fleet.sessions()) == 13
    assert fleet.read("bots/bot-father/bot.yaml").endswith("# mine\n")


@pytest.mark.parametrize("line", ["nope", "bot", "up --nope", "up --bo dev", "up --session a", "up --bots x", "init"])
def test_a_usage_error_exits_2_and_is_json_too(fleet, line):
    ran = fleet.run(*line.split(), "--json", status=2)
    error = json.loads(ran.stdout)["error"]
    assert (error["code"], ran.stderr) == ("usage", f"obk: {error['message']}\n")


def test_the_folder_comes_from_the_flag_then_the_variable_then_where_you_are(fleet):
    found = {"bots": str(fleet.bots)}.items()
    assert found <= fleet.obk("--bots", "../my bots", "roster", cwd=fleet.home, env={"OBK_BOTS": "/x"}).items()
    assert found <= fleet.obk("roster", cwd=fleet.home, env={"OBK_BOTS": str(fleet.bots)}).items()
    assert found <= fleet.obk("roster", cwd=fleet.bots / "bots/bot-father").items()
    assert "--bots PATH" in fleet.refusal("roster", cwd=fleet.home)
    assert "not a bots folder" in fleet.refusal("roster", "--bots", ".", cwd=fleet.home)


def test_reading_commands_write_nothing(fleet):
    shutil.rmtree(fleet.bots / ".obk")
    before = fleet.snapshot()
    for words in ("status", "roster"):
        assert "bot-father" in fleet.run(words).stdout
    assert (fleet.snapshot(), (fleet.bots / ".obk").exists()) == (before, False)


def test_text_from_files_cannot_command_the_terminal(fleet):
    fleet.write("bots/odd/bot.yaml", 'harness: pi\ncharter: "\\e[2Jplain\\a 日本語"\n')
    assert "  plain 日本語\n" in fleet.run("roster").stdout


def test_output_to_a_reader_that_has_gone_is_quiet(fleet):
    with fleet.start("roster") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
