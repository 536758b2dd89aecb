"""`bot create` and `session add`."""

import shlex

import pytest

from obk import yaml_load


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
        ("bot create --name web --harness cursor", "use claude, codex"),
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
