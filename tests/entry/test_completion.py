"""Completion in bash, zsh and fish."""

import shlex
import shutil
import subprocess

import pytest

from rigs.scenes import DEV

COMPLETIONS = {
    "sta": ["status"],
    "message c": ["check"],
    "up --d": ["--dry-run"],
    "up --bot ": ["bot-father", "dev"],
    "up --bot dev --session ": ["daily", "night"],
    "message send --to d": ["dev/daily", "dev/night"],
    "attach dev/n": ["dev/night"],
    "session add --harness c": ["claude", "codex"],
}
# Each prints what its shell's completion system is given for the line in $LINE.
ASKING = {
    "bash": """eval "$(obk completion bash)"; read -ra COMP_WORDS <<<"$LINE"; [[ $LINE != *" " ]] || COMP_WORDS+=("")
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); $(complete -p obk | cut -d' ' -f5); printf '%s\\n' "${COMPREPLY[@]}" """,
    "zsh": """autoload -U compinit; compinit -u -D; eval "$(obk completion zsh)"; compadd() { print -l -- ${(P)2} }
        words=("${(@s: :)LINE}"); CURRENT=$#words; $_comps[obk]""",
    "fish": """obk completion fish | source; complete --do-complete "$LINE" """,
}


@pytest.mark.parametrize("shell", ["bash", *(pytest.param(name, marks=pytest.mark.real) for name in ("zsh", "fish"))])
def test_each_shell_completes_commands_flags_bots_and_sessions(fleet, shell):
    fleet.add(DEV)
    fleet.add("dev/night")
    fleet.append("bots/dev/bot.yaml", "  - name: $(touch odd)\n")
    env = fleet.env | {"PATH": f"{fleet.bots}/.obk/bin:{fleet.env['PATH']}"}
    for line, words in COMPLETIONS.items():
        argv = [shutil.which(shell), "-c", ASKING[shell]]
        ran = subprocess.run(argv, env=env | {"LINE": f"obk {line}"}, cwd=fleet.home, capture_output=True, text=True)
        assert (ran.stdout.split("\n")[:-1], ran.stderr) == (words, ""), line


def test_completion_needs_no_bots_folder_and_is_quiet_without_one(make_world):
    world = make_world()
    assert "complete " in world.run("completion", "bash", cwd=world.home).stdout
    assert "bash, zsh or fish" in world.refusal("completion", "csh", cwd=world.home, status=2)
    ran = world.run("complete", "up", "--bot", "", cwd=world.home)
    assert (ran.stdout, ran.stderr) == ("", "")
    assert world.run("complete", "up", "--host", "=", "t", cwd=world.home).stdout == "tmux\n"


def test_completion_takes_quoted_words_and_values_joined_to_their_flags(fleet):
    folder = shlex.quote(str(fleet.bots))
    assert fleet.run("complete", "up", "--bots", folder, "--bot", "b", cwd=fleet.home).stdout == "bot-father\n"
    assert fleet.run("complete", "up", f"--bots={folder}", "--bot=b", cwd=fleet.home).stdout == "--bot=bot-father\n"
