"""A scripted model on loopback that speaks the APIs of Claude Code, Codex and Pi.

It answers `scripted reply N`, unless the newest user input holds a cue:

    @@run COMMAND@@   call the harness's shell tool once, then reply
    @@run Tool{…}@@   call another tool with that JSON; for one of Codex's MCP servers, namespace.tool{…}
    @@stall@@         hold the answer until release(), or until the client goes
    @@fail@@          answer with HTTP 400

For a model that acts on what it reads, set `script` to a function of the request. It returns a command or None.
For a service that is down, call `fail_with` and later `recover`.
Put a word before the cue in a launch prompt: Pi reads an argument that starts with `@` as a file name.
"""

import contextlib
import itertools
import json
import math
import re
import select
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rigs.outages import KINDS, Outage

HARNESS_BY_PATH = {"/v1/messages": "claude", "/v1/responses": "codex", "/v1/chat/completions": "pi"}
RUN_CUE = re.compile(r"@@run (.+?)@@", re.DOTALL)
STALL_CUE, FAIL_CUE = "@@stall@@", "@@fail@@"
ESCALATE = "# outside the sandbox"  # in a command, has Codex ask for that


@dataclass(eq=False)
class Request:
    """One call to the model. `reply` is the text it gets, unless it gets a tool call."""

    harness: str
    number: int
    body: dict = field(repr=False)
    headers: object = field(repr=False)  # looked up by name in any case
    at: float = field(default_factory=time.monotonic)
    words: str = ""  # a script's, to go before the usual reply
    fails: bool = False  # a script may set it, for an HTTP 400
    stalls: bool = False  # a script may set it, to hold the answer until release()
    outage: Outage | None = None  # the one that it met

    @property
    def reply(self):
        return f"{self.words}scripted reply {self.number}"

    @property
    def bill(self):
        """Different for each request, so that one counted twice cannot make up for one that is missed."""
        written = 20 + self.number if self.harness == "claude" else 0
        return {"input": 1000 + self.number**2, "output": 50 + self.number, "cache_read": 400, "cache_write": written}

    @property
    def news(self):
        """All that it has been given since it last spoke, tool results included."""
        given = itertools.takewhile(lambda message: not _is_spoken(message), reversed(self.messages))
        return "\n".join(_strings(list(given)[::-1]))

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input") or []

    @property
    def text(self):
        return "\n".join(_strings([self.body.get("system"), self.body.get("instructions"), self.messages]))

    @property
    def model(self):
        return self.body.get("model")

    @property
    def effort(self):
        options = self.body.get("output_config") or self.body.get("reasoning") or {}
        return options.get("effort") or self.body.get("reasoning_effort")


class ScriptedModel:
    """The server. `requests` lists the sessions' own turns; `billed` also has titles, reviews and summaries."""

    def __init__(self):
        self.requests, self.billed, self.script = [], [], lambda request: None
        self._numbers = itertools.count(1)
        self._stalls = []
        self._outages = []
        self._changed = threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.port = self._server.server_port

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def wait_for(self, text, after=0, timeout=60):
        """Return the first request from index `after` whose text holds `text`."""

        def find():
            return next((request for request in self.requests[after:] if text in request.text), None)

        with self._changed:
            found = self._changed.wait_for(find, timeout)
        if found:
            return found
        seen = [f"\n  {request.harness}: {_newest_input(request)[-300:]!r}" for request in self.requests[after:]]
        raise AssertionError(
            f"no request from index {after} held {text[:200]!r} within {timeout} s; "
            f"{len(seen)} came, the last ending:{''.join(seen[-5:]) or ' (none)'}"
        )

    def fail_with(self, kind, times=math.inf, when=None, resets_in=60):
        """Fail the next requests, or only those for which `when(request)` is true. Return the outage.

        It lasts for `times` requests or until recover(). A usage limit also ends after `resets_in` seconds.
        """
        assert kind in KINDS, kind
        resets_at = math.ceil(time.time() + resets_in) if kind == "usage-limit" else None
        outage = Outage(kind, math.inf if times is None else times, when, resets_at)
        with self._changed:
            self._outages.append(outage)
        return outage

    def recover(self):
        """End every outage."""
        with self._changed:
            self._outages.clear()

    @property
    def failed(self):
        """Those of `requests` that got an error."""
        return [request for request in self.requests if request.fails]

    @property
    def stalled(self):
        """How many answers are now held for a client that is still there."""
        return len(self._stalls)

    def release(self):
        """Let go the answers now held. A later stall holds again."""
        with self._changed:
            while self._stalls:
                self._stalls.pop().set()

    def _forget(self, released):
        with self._changed, contextlib.suppress(ValueError):
            self._stalls.remove(released)

    def _accept(self, harness, body, headers):
        """Return the request, the command to call if any, and an event that is set once it may be answered."""
        released = threading.Event()
        with self._changed:
            request = Request(harness, next(self._numbers), body, headers)
            cues, scripted = "", None
            self.billed.append(request)
            is_turn = _is_main(request)
            request.outage = next((outage for outage in self._outages if outage.meets(request, is_turn)), None)
            request.fails = bool(request.outage)
            if is_turn:
                cues = _unseen_input(request, self.requests)
                # A script may keep its place, and so must not see a request that no model saw.
                scripted = None if request.outage else self.script(request)
                request.fails |= FAIL_CUE in cues
                self.requests.append(request)
                self._changed.notify_all()
            if STALL_CUE in cues or request.stalls:
                self._stalls.append(released)
            else:
                released.set()
        commands = RUN_CUE.findall(cues)
        return request, commands[-1] if commands else scripted, released


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        harness = HARNESS_BY_PATH.get(self.path.partition("?")[0])
        with contextlib.suppress(ConnectionError):
            if not harness:
                self.send_error(404)
                return
            request, command, released = self.server.model._accept(harness, json.loads(raw), self.headers)
            try:
                self._answer(request, command, released)
            finally:
                self.server.model._forget(released)

    def log_message(self, *_):
        pass

    def _answer(self, request, command, released):
        if request.fails:
            if self._outwaits(released, ping=lambda: None):
                self._refuse(request)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        opening, *rest = STREAMS[request.harness](request, command)
        self._send(opening)
        if self._outwaits(released, ping=lambda: self._send({"type": "ping"} if request.harness == "claude" else None)):
            for event in rest:
                self._send(event)

    def _outwaits(self, released, ping):
        """Whether the client is still there when its answer is let go."""
        while not released.wait(0.1):
            # The request has been read, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                return False
            ping()
        return True

    def _refuse(self, request):
        outage = request.outage or Outage("refusal")
        if outage.kind == "network":
            return
        status, headers, error = outage.answer(request.harness)
        # Codex 0.177 knows an overflow only as the end of a stream.
        streamed = request.harness == "codex" and outage.kind == "context"
        self.send_response(200 if streamed else status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("X-Scripted-Outage", f"{outage.kind} {outage.resets_at or 0}")  # for the stand-ins
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        if streamed:
            self._send({"type": "response.failed", "response": {"id": f"resp_{request.number}", "error": error}})
        else:
            self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def _send(self, event):
        if event is None:
            text = ": waiting"
        elif isinstance(event, str):
            text = f"data: {event}"
        else:
            name = f"event: {event['type']}\n" if "type" in event else ""
            text = f"{name}data: {json.dumps(event)}"
        self.wfile.write(f"{text}\n\n".encode())


# Reading a request


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _schema(request):
    """The shape that Codex asks of a title or a review."""
    return ((request.body.get("text") or {}).get("format") or {}).get("schema")


def _is_claude_summary(request):
    """Claude Code's compaction keeps the session's tools, so only its wording gives it away."""
    return "CRITICAL: Respond with TEXT ONLY" in _newest_input(request)


def is_codex_title(request):
    return bool(_schema(request)) and "outcome" not in str(_schema(request))


def _is_main(request):
    return bool(request.body.get("tools")) and not _schema(request) and not _is_claude_summary(request)


def _is_spoken(message):
    return message.get("role") == "assistant" or message.get("type") == "function_call"


def _is_output(message):
    """Whether a message is the model's own or a tool's result, rather than new input."""
    kinds = ("function_call", "function_call_output")
    return message.get("role") in ("assistant", "tool") or message.get("type") in kinds


def _newest_input(request):
    """The text since the model last spoke, without tool results."""
    messages = list(itertools.takewhile(lambda message: not _is_output(message), reversed(request.messages)))
    if request.harness == "pi":  # its system prompt is a message too
        messages = [message for message in messages if message["role"] == "user"]
    texts = []
    for message in reversed(messages):
        content = message.get("content") or []
        texts += [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return "\n".join(texts)


def _unseen_input(request, earlier):
    """The newest input, less any interrupted prompt: that is sent again, but its cue is spent."""
    text = _newest_input(request)
    for other in reversed(earlier):
        if other.harness == request.harness and _outputs(other) == _outputs(request):
            seen = _newest_input(other) + "\n"
            if text.startswith(seen):
                return text.removeprefix(seen)
    return text


def _outputs(request):
    return sum(map(_is_output, request.messages))


# Writing an answer


def _claude_stream(request, command):
    if command:
        block = {"type": "tool_use", "id": f"toolu_{request.number}", "name": "Bash", "input": {}}
        given = {"command": command}
        if other := re.fullmatch(r"([A-Z]\w+|mcp__\w+)(\{.*\})", command):
            block["name"], given = other[1], json.loads(other[2])
        delta = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    else:
        text = f"<summary>{request.reply}</summary>" if _is_claude_summary(request) else request.reply
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    usage = dict(zip(names, request.bill.values(), strict=True))
    message = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "model": request.model}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if command else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _usage_with_cache(request, given, written):
    """As OpenAI's APIs count: the input includes what was cached."""
    bill = request.bill
    usage = {given: bill["input"] + bill["cache_read"], written: bill["output"], "total_tokens": sum(bill.values())}
    return usage | {f"{given}_details": {"cached_tokens": bill["cache_read"]}}


def _codex_stream(request, command):
    if command:
        item = {"type": "function_call", "call_id": f"call_{request.number}", "name": "exec_command"}
        asking = {"sandbox_permissions": "require_escalated", "justification": "May I?"} if ESCALATE in command else {}
        item["arguments"] = json.dumps({"cmd": command} | asking)
        if other := re.fullmatch(r"(?:(\w+)\.)?(\w+)(\{.*\})", command):
            item |= {"name": other[2], "arguments": other[3]} | ({"namespace": other[1]} if other[1] else {})
    else:
        item = {"type": "message", "role": "assistant", "id": f"msg_{request.number}"}
        item["content"] = [{"type": "output_text", "text": _codex_text(request)}]
    response = {"id": f"resp_{request.number}"}
    usage = _usage_with_cache(request, "input_tokens", "output_tokens")
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def _codex_text(request):
    schema = _schema(request)
    if not schema:
        return request.reply
    return json.dumps({"outcome": "allow"} if "outcome" in schema.get("properties", {}) else {"title": "A title"})


def _pi_stream(request, command):
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        if other := re.fullmatch(r"(\w+)(\{.*\})", command):
            function = {"name": other[1], "arguments": other[2]}
        delta = {"tool_calls": [{"index": 0, "id": f"call_{request.number}", "type": "function", "function": function}]}
    else:
        delta = {"content": request.reply}

    def chunk(**choice):
        return {"id": f"chat_{request.number}", "model": request.model, "choices": [{"index": 0, **choice}]}

    usage = _usage_with_cache(request, "prompt_tokens", "completion_tokens")
    return [
        chunk(delta={"role": "assistant"}),
        chunk(delta=delta),
        chunk(delta={}, finish_reason="tool_calls" if command else "stop") | {"usage": usage},
        "[DONE]",
    ]


STREAMS = {"claude": _claude_stream, "codex": _codex_stream, "pi": _pi_stream}
