"""A user's repository, which can have instructions, a skill, a hook and an MCP server for each harness."""

import json
import shlex
from pathlib import Path

from rigs.scenes import write_skill
from rigs.shop import write
from rigs.world import PYTHON

INSTRUCTIONS = "Prices are in whole cents."
PI_HOOK = """\
import {{ appendFileSync }} from "node:fs";
export default (pi) => pi.on("before_agent_start", () => appendFileSync({log}, "ran\\n"));
"""


def server_command(world, word):
    return [*PYTHON, str(Path(__file__).with_name("notes_server.py")), word, str(world.folder / "servers.log")]


def started_servers(world):
    log = world.folder / "servers.log"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def offers(request, word):
    """Whether the model was given the tool of a server."""
    return f"{word}_tool" in json.dumps(request.body)


def programs(world):
    """The files that give each harness a hook and an MCP server."""
    log = world.folder / "hook.log"
    hook = {"type": "command", "command": f"echo ran >> {shlex.quote(str(log))}"}
    hooks = json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}})
    command, *args = server_command(world, "stock")
    server = {"command": command, "args": args}
    return {
        ".claude/settings.json": hooks,
        ".mcp.json": json.dumps({"mcpServers": {"stock": server}}),
        ".codex/hooks.json": hooks,
        ".codex/config.toml": f"[mcp_servers.stock]\ncommand = {json.dumps(command)}\nargs = {json.dumps(args)}\n",
        ".pi/extensions/hook.js": PI_HOOK.format(log=json.dumps(str(log))),
        ".pi/mcp.json": json.dumps({"mcpServers": {"stock": server | {"exposure": "direct"}}}),
    }


def add_project(world, files=None, name="shop"):
    """Make a repository with instructions and a skill, put it on obk's list, and return its path."""
    path = world.folder / f"the {name}"
    write(path, {"AGENTS.md": INSTRUCTIONS, "CLAUDE.md": "@AGENTS.md\n", "web/page.txt": "1\n", **(files or {})})
    for folder in (".claude/skills", ".agents/skills"):
        write_skill(path / folder / "count-stock")
    for step in (["init", "--initial-branch=trunk"], ["add", "."], ["commit", "--message", "Open the shop"]):
        world.git(*step, cwd=path)
    world.obk("repo", "add", name, "--path", path)
    return path


def untracked(world, path):
    """All that is in a checkout besides its commit, ignored files too."""
    return world.git("status", "--porcelain", "--ignored", "--untracked-files=all", cwd=path).splitlines()
