"""Reads a running obk's MCP tools and hook lines."""

import json

from rigs.mcp_client import BareClient

HOOK_FILES = (".claude/settings.json", ".codex/hooks.json")


def without_descriptions(schema):
    """A parameter may be named `description`; its schema is no string."""
    if not isinstance(schema, dict):
        return schema
    kept = (key for key, value in schema.items() if key not in ("description", "title") or isinstance(value, dict))
    return {key: without_descriptions(schema[key]) for key in kept}


def mcp_tools(world):
    with BareClient(world) as client:
        tools = client.ask("tools/list")["result"]["tools"]
    return {tool.pop("name"): without_descriptions(tool) for tool in tools}


def hook_lines(world):
    """Each handler with its event and matcher, by settings file."""
    world.add("dev/one", "claude")
    world.add("dev/two", "codex")
    world.obk("rules", "build")
    found = {name: [] for name in HOOK_FILES}
    for name in HOOK_FILES:
        for event, groups in json.loads(world.read(f"bots/dev/{name}"))["hooks"].items():
            for group in groups:
                found[name] += [{"event": event, "matcher": group.get("matcher"), **each} for each in group["hooks"]]
    return found
