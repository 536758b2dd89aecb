"""What all commands share: usage errors, finding the folder, and safe output."""

import json
import os
import shutil

import pytest

import obk
from rigs.world import FATHER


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


def test_no_repeated_flag_is_dropped_in_silence(fleet):
    line = fleet.refusal("message", "send", "--to", "@a", "--text", "Hi", "--text", "Ho", status=2)
    assert "--text is given twice" in line
    assert fleet.obk("message", "list")["messages"] == []
    assert fleet.obk("message", "send", "--to", "@a", "--text", "Hi", "--text", "Hi")["to"] == "@a"
    for command in obk.COMMANDS.values():
        required = [f"{flag.name}=1" for flag in command.flags if flag.required]
        for flag in obk.all_flags(command):
            if flag.value and not (flag.many or flag.is_positional):
                with pytest.raises(obk.ObkError, match=f"{flag.name} is given twice"):
                    obk.parse_arguments(command, [*required, f"{flag.name}=1", f"{flag.name}=2"], None)


def test_a_new_command_acts_as_its_caller_without_having_to_ask_who_that_is(fleet, monkeypatch):
    monkeypatch.setattr(obk, "COMMANDS", dict(obk.COMMANDS))

    @obk.command("wave", example="", callers=obk.Callers.EVERY_BOT, show=lambda answer: ())
    def wave(ctx):
        ctx.state.log("waved")
        return {}

    fleet.add("dev/daily")
    fleet.obk("wave", env=fleet.acting_as("dev/daily"))
    last = fleet.obk("log")["events"][-1]
    assert (last["action"], last["who"]) == ("waved", "dev/daily")
