"""Help, suggestions, colour and progress."""

import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress

import pytest

import obk
from rigs.scenes import DEV
from rigs.world import KIT, PROGRAM


def on_terminal(world, *args, **env):
    ours, theirs = pty.openpty()
    argv, shown = [*PROGRAM, *args, "--bots", world.bots], b""
    with subprocess.Popen(argv, env=world.env | env, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with an error
            while chunk := terminal.read(4096):
                shown += chunk
    return shown.decode().replace("\r\n", "\n")


def test_the_overview_has_every_command_once_under_a_task(capsys):
    assert obk.main([]) == 2
    overview = capsys.readouterr().err
    for asking in (["--help"], ["-h"], ["help"]):
        assert (obk.main(asking), capsys.readouterr().out) == (0, overview)
    listed = []
    for word, rest in re.findall(r"(?m)^  (\S+) +(.*)", overview):
        seconds = rest.partition(": ")[2].split(", ")
        listed += [word] if word in obk.COMMANDS else []
        listed += [f"{word} {second}" for second in seconds] if obk.family(word) else []
    assert sorted(listed) == sorted(obk.COMMANDS) and "\nStart and stop:\n  init " in overview


def test_a_family_has_help_and_obk_a_version(capsys):
    assert obk.main(["message", "--help"]) == 0
    assert re.findall(r"(?m)^  obk (\w+ \w+)  ", capsys.readouterr().out)[:2] == ["message send", "message check"]
    assert (obk.main(["--version"]), capsys.readouterr().out) == (0, f"{obk.__version__}\n")


@pytest.mark.parametrize("words", obk.COMMANDS)
def test_each_command_has_help_with_an_example_that_parses(words, capsys):
    assert obk.main([*words.split(), "--help"]) == 0
    example = shlex.split(capsys.readouterr().out.splitlines()[-1])
    chosen, rest = obk.split_command(example[1:])
    assert (chosen.words, obk.parse_arguments(chosen, rest, None).as_json) == (words, "--json" in rest)


def test_the_commands_page_has_a_row_for_every_command_and_no_other():
    cells = re.findall(r"(?m)^\| (`obk .*?) \|", (KIT / "docs/commands.md").read_text())
    lines = [line for cell in cells for line in re.findall("`obk (?!help)(.*?)`", cell)]
    assert {obk.split_command(line.split())[0].words for line in lines} == set(obk.COMMANDS)


def test_a_slip_gets_a_suggestion(fleet):
    fleet.add("api-bot/daily")
    slips = {
        "statsu": "`obk status`",
        "sesion add": "`obk session add`",
        "session chnage": "`obk session change`",
        "check": "`obk message check`",
        "start": "`obk up`",
        "status --sesion x": "--session",
        "up --bot apibot": "api-bot",
        "up --bot API": "api-bot",
        "status --bot api-bot --session dialy": "daily",
        "message send --to api-bto/daily --text Hi": "api-bot",
        "attach api-bot/dayly": "daily",
    }
    for line, meant in slips.items():
        error = fleet.obk(*line.split(), status=2 if meant[0] in "`-" else 1)["error"]
        assert f"did you mean {meant}?" in error["message"], line
    assert "`obk --help` lists them" in fleet.refusal("xyzzy", status=2)
    assert obk.known_names("x", map(str, range(200))).endswith("18, 19 and 180 more")


def test_colour_is_for_a_terminal_only_and_changes_no_word(fleet):
    fleet.add(DEV)
    plain, coloured = fleet.run("status").stdout, on_terminal(fleet, "status")
    assert "\x1b[31mdown\x1b[0m" in coloured and obk.printable(coloured) == plain
    assert on_terminal(fleet, "status", NO_COLOR="1") == on_terminal(fleet, "status", TERM="dumb") == plain
    assert on_terminal(fleet, "status", NO_COLOR="") == coloured
    assert on_terminal(fleet, "statsu").startswith("\x1b[31mobk:\x1b[0m ")
    assert "\x1b" not in plain + on_terminal(fleet, "status", "--json")


def test_up_shows_its_progress_on_a_terminal_and_erases_it(fleet):
    fleet.add(DEV)
    fleet.add("dev/other")
    progress, _, answer = on_terminal(fleet, "up", NO_COLOR="1").rpartition("\r\x1b[K")
    assert "Opening tabs: 1 of 2" in progress and "Starting sessions: 0 of 2" in progress and "\n" not in progress
    assert answer.startswith("dev/daily") and fleet.run("up").stderr == ""


def test_help_prints_each_page_of_the_manual_after_any_command_of_that_name(capsys):
    assert obk.main(["help", "topics"]) == 0
    topics = re.findall(r"(?m)^  (\S+)", capsys.readouterr().out)
    assert topics == [page.stem for page in sorted(KIT.glob("docs/*.md"))]
    for topic in topics:
        assert obk.main(["help", topic]) == 0
        out = capsys.readouterr().out
        assert (KIT / f"docs/{topic}.md").read_text() in out
        assert out.startswith("usage: obk") == (topic in obk.COMMANDS)
    for words in (["status"], ["message"], ["message", "send"]):
        assert (obk.main(["help", *words]), capsys.readouterr()) == (obk.main([*words, "--help"]), capsys.readouterr())
    assert (obk.main(["help", "dutes"]), "did you mean duties?" in capsys.readouterr().err) == (2, True)
