"""Every command, flag, Python name, MCP tool and hook line of a release is still there."""

import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

import obk
from release import offered
from release.frozen import RELEASES, load

pytestmark = pytest.mark.parametrize("release", RELEASES)

# A valid value for each flag, by its name or else by its placeholder. Any other gets "1".
SAMPLES = {
    "--approval": "ask",
    "--at": "04:00",
    "--autonomy": "pr",
    "--cron": "@daily",
    "--effort": "low",
    "--harness": "claude",
    "--host": "tmux",
    "--mode": "pr",
    "--role-cap": "aide=1",
    "--run-on": "claude",
    "ADDRESS": "dev/daily",
    "KIND": "mail",
    "SHELL": "bash",
    "SPAN": "2h",
    "WHEN": "7d",
}


def words_for(flag, facts):
    placeholder = facts.split()[0]
    value = SAMPLES.get(flag) or SAMPLES.get(placeholder, "1")
    if placeholder == "switch":
        return [flag]
    if not flag.startswith("-"):
        return ["--", "true"] if placeholder == "--" else [value]
    if placeholder.endswith("..."):
        return [flag, value, value, flag, value]
    return [f"{flag}={value}"] * (2 if "(repeatable)" in facts else 1)


def lines_for(flags):
    """The shortest line, and that with each optional flag. The positional words come last."""
    own = {flag: facts for flag, facts in flags.items() if flag != "--bots"}
    positional = [word for flag in own if not flag.startswith("-") for word in words_for(flag, own[flag])]
    required = [word for flag in own if "(required)" in own[flag] for word in words_for(flag, own[flag])]
    yield [*required, *positional]
    for flag, facts in own.items():
        if flag.startswith("-") and "(required)" not in facts:
            yield [*required, *words_for(flag, facts), *positional]


def test_every_command_takes_its_flags(release, tmp_path):
    """No bots folder can be below a file, so a line that parses ends there: with exit 1, where a bad one has 2."""
    (tmp_path / "file").touch()
    refused = []
    for command, flags in load(release, "commands.json").items():
        for words in lines_for(flags):
            said = io.StringIO()
            variables = mock.patch.dict(os.environ, {"HOME": str(tmp_path), "PATH": str(tmp_path)}, clear=True)
            with variables, redirect_stdout(said), redirect_stderr(said):
                status = obk.main([*command.split(), f"--bots={tmp_path}/file/bots", *words])
            if status != (0 if command == "completion" else 1) or "a fault in obk" in said.getvalue():
                refused.append(f"obk {command} {' '.join(words)}: {said.getvalue()}")
    assert refused == []


def test_python_has_its_names(release, capsys):
    names = load(release, "python.json")["__all__"]
    assert [name for name in names if name not in obk.__all__ or not hasattr(obk, name)] == []
    assert obk.main(argv=["--version"]) == 0
    assert capsys.readouterr().out == f"{obk.__version__}\n"
    assert obk.yaml_load(text=obk.yaml_dump(value={"a": [1, "no"]})) == {"a": [1, "no"]}
    with pytest.raises(obk.ObkError) as raised:
        obk.yaml_load("a: [")
    assert isinstance(raised.value.code, str)


def narrowings(old, new, path):
    """Where a new JSON schema refuses what the old one took."""
    for key in sorted(old.keys() | new.keys()):
        before, now = old.get(key), new.get(key)
        if key == "properties":
            for name, schema in (before or {}).items():
                if name in (now or {}):
                    yield from narrowings(schema, now[name], f"{path}.{name}")
                else:
                    yield f"{path}.{name} is gone"
        elif key == "items" and before and now:
            yield from narrowings(before, now, f"{path}[]")
        elif not is_as_wide(key, before, now):
            yield f"{path}: {key} was {json.dumps(before)} and is {json.dumps(now)}"


def is_as_wide(key, before, now):
    if key == "required":
        return set(now or ()) <= set(before or ())
    if key == "enum" and before:
        return set(before) <= set(now or before)
    return before == now


def test_mcp_has_its_tools(release, fleet):
    tools = offered.mcp_tools(fleet)
    released = load(release, "mcp.json")
    assert sorted(released.keys() - tools.keys()) == []
    broken = []
    for name, tool in released.items():
        broken += narrowings(tool["inputSchema"], tools[name]["inputSchema"], name)
        promised = tools[name]["outputSchema"]
        if not tool["outputSchema"]["properties"].items() <= promised["properties"].items():
            broken.append(f"{name} has other results")
        if not set(tool["outputSchema"]["required"]) <= set(promised["required"]):
            broken.append(f"{name} promises fewer results")
        # A client decides by these whether to ask its user.
        if not tool["annotations"].items() <= tools[name]["annotations"].items():
            broken.append(f"{name} has other hints")
    assert broken == []


def test_hook_lines_are_the_same(release, fleet):
    written = offered.hook_lines(fleet)
    for name, handlers in load(release, "hooks.json").items():
        assert [handler for handler in handlers if handler not in written[name]] == [], name
