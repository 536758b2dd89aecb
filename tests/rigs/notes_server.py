"""An MCP server with one tool, `WORD_tool`. As it starts, it notes its variables: `notes_server.py WORD LOG`."""

import json
import os
import sys

word, log = sys.argv[1:3]
with open(log, "a") as file:
    print(json.dumps({"word": word, "argv": sys.argv[3:], "env": dict(os.environ)}), file=file)

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": word, "version": "1"},
        },
        "tools/list": {"tools": [{"name": f"{word}_tool", "description": word, "inputSchema": {"type": "object"}}]},
    }
    if "id" in request:
        answer = {"error": {"code": -32601, "message": "No such method"}}
        if request["method"] in results:
            answer = {"result": results[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
