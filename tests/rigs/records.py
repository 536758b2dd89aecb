"""Rows in the shapes that the pinned harnesses write, for records that no real run could give in time.

Tokens are (input, output, cache read, cache write), where input is what was not cached.
"""

import json
import re
import uuid
from pathlib import Path

from obk import timestamp, yaml_dump

NOON = "2026-03-02T12:00:00.000Z"


def row_text(row):
    return row if isinstance(row, str) else json.dumps(row, separators=(",", ":"), ensure_ascii=False)


def write_rows(path, rows, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.writelines(f"{row_text(row)}\n" for row in rows)
    return path


def append_rows(path, rows):
    return write_rows(path, rows, "a")


def write_book(world, bot, sessions, **more):
    world.write(f"bots/{bot}/sessions.yaml", yaml_dump({"sessions": sessions, **more}))


def new_id():
    return str(uuid.uuid4())


def claude_path(world, bot, conversation):
    folder = re.sub("[^A-Za-z0-9]", "-", str(world.bots / "bots" / bot))
    return world.harness_folder("claude") / "projects" / folder / f"{conversation}.jsonl"


def claude_record(world, bot, rows, conversation=None, forked_from=None):
    """Returns the conversation's id, as the other harnesses' functions do."""
    conversation = conversation or new_id()
    first = {"parentUuid": None, "type": "attachment", "cwd": str(world.bots / "bots" / bot)}
    first |= {"forkedFrom": {"sessionId": forked_from}} if forked_from else {}
    write_rows(claude_path(world, bot, conversation), [first, *rows])
    return conversation


def claude_call(name, tokens, at=NOON, model="claude-sonnet-4-6", content="Done.", **more):
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    message = {"id": name, "role": "assistant", "model": model, "content": blocks}
    message["usage"] = dict(zip(names, tokens, strict=False))
    return {"parentUuid": "earlier", "message": message, "type": "assistant", "timestamp": at, **more}


def claude_prompt(content, at=NOON, **more):
    message = {"role": "user", "content": content}
    return {"parentUuid": "earlier", "type": "user", "message": message, "timestamp": at, **more}


def codex_record(world, bot, rows, **meta):
    conversation = new_id()
    meta = {"id": conversation, "session_id": conversation, "source": "cli", **meta}
    head = [codex_row("session_meta", cwd=str(world.bots / "bots" / bot), **meta)]
    head += [codex_row("turn_context", model="gpt-6", effort="low")]
    name = f"sessions/2026/03/02/rollout-2026-03-02T12-00-00-{conversation}.jsonl"
    write_rows(world.harness_folder("codex") / name, [*head, *rows])
    return conversation


def codex_row(kind, at=NOON, /, **payload):
    return {"timestamp": at, "type": kind, "payload": payload}


def codex_message(role, text, at=NOON):
    return codex_row("response_item", at, type="message", role=role, content=[{"type": "input_text", "text": text}])


def codex_usage(tokens):
    given, written, cached = tokens
    usage = {"input_tokens": given + cached, "cached_input_tokens": cached, "output_tokens": written}
    return usage | {"total_tokens": sum(tokens)}


def codex_totals(last, total, at=NOON, **more):
    info = {"total_token_usage": codex_usage(total), "last_token_usage": codex_usage(last), **more}
    return codex_row("event_msg", at, type="token_count", info=info)


def codex_call(name, last, total, at=NOON):
    usage = {"usage": codex_usage(last), "thread_token_usage": codex_usage(total)}
    return [
        codex_row("token_usage_record", at, response_id=name, model="gpt-6", **usage),
        codex_totals(last, total, at),
    ]


def pi_record(world, bot, rows):
    conversation, home = new_id(), world.bots / "bots" / bot
    folder = Path("sessions", f"--{str(home)[1:].replace('/', '-')}--")
    path = world.harness_folder("pi") / folder / f"2026-03-02T12-00-00-000Z_{conversation}.jsonl"
    write_rows(path, [{"type": "session", "id": conversation, "cwd": str(home)}, *rows])
    return conversation


def pi_call(name, tokens, at=NOON, cost=0, text="Done."):
    usage = dict(zip(("input", "output", "cacheRead", "cacheWrite"), tokens, strict=False)) | {"cost": {"total": cost}}
    usage["totalTokens"] = sum(tokens)
    message = {"role": "assistant", "content": [{"type": "text", "text": text}], "model": "small", "usage": usage}
    return {"type": "message", "id": name, "timestamp": at, "message": message}


def pi_message(role, text, at=NOON):
    return {"type": "message", "timestamp": at, "message": {"role": role, "content": [{"type": "text", "text": text}]}}


def call_rows(harness, name, tokens, at=NOON):
    """One call on any harness. Its tokens are (input, output, cache read)."""
    if harness == "codex":
        return codex_call(name, tokens, tokens, at)
    return [claude_call(name, tokens, at) if harness == "claude" else pi_call(name, tokens, at)]


def make_record(world, harness, bot, rows):
    return {"claude": claude_record, "codex": codex_record, "pi": pi_record}[harness](world, bot, rows)


def live_record(world, label):
    """The harness's own record of a session that has had a turn."""
    [record] = world.records(world.session(label)["conversation"])
    return record


def spend(world, label, tokens, at=None):
    """Give a stand-in's record a call of that many input tokens, made now. Stand-ins record none themselves."""
    rows = call_rows(world.session(label)["harness"], new_id(), (tokens, 0, 0), timestamp(at))
    append_rows(live_record(world, label), rows)
