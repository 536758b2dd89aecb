"""A bare MCP client, which can also send what no library would."""

import itertools
import json
import subprocess

STATELESS = "2026-07-28"


class BareClient:
    def __init__(self, world, *flags, cwd=None, env=None):
        argv, pipe = [*world.program, "mcp", "--bots", world.bots, *flags], subprocess.PIPE
        self.server = subprocess.Popen(
            argv, cwd=cwd or world.folder, env=world.env | (env or {}), stdin=pipe, stdout=pipe, stderr=pipe
        )
        self.numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.server.kill()
        left = self.server.communicate(timeout=60)
        assert failure or (left, self.server.returncode) == ((b"", b""), 0)

    def send(self, message):
        self.server.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.server.stdin.flush()

    def receive(self):
        return json.loads(self.server.stdout.readline())

    def request(self, method, revision=None, **params):
        if revision:
            meta = {"protocolVersion": revision, "clientCapabilities": {}}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
        return {"jsonrpc": "2.0", "id": next(self.numbers), "method": method, "params": params}

    def ask(self, method, revision=None, **params):
        self.send(request := self.request(method, revision, **params))
        assert (reply := self.receive())["id"] == request["id"]
        return reply

    def begin(self, tool, /, **arguments):
        self.send(request := self.request("tools/call", name=tool, arguments=arguments))
        return request["id"]

    def call(self, tool, /, **arguments):
        """The result's facts, with `failed`."""
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        facts = result["structuredContent"]
        assert result["content"][0]["text"].split("\n")[0] == f"{facts['state']}: {facts['summary']}"
        return facts | {"failed": result["isError"]}

    def cancel(self, number):
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}})
