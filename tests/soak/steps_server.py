"""A server whose every write is a line in its ledger. It has no idempotency key, so a repeat is a second line."""

import json
import os
import sys
from pathlib import Path

LEDGER = Path(sys.argv[1])
SCHEMA = {"type": "object", "properties": {"row": {"type": "integer"}, "step": {"type": "string"}}}
TOOLS = [
    {"name": "write", "inputSchema": SCHEMA},
    {"name": "find", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}},
]


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "steps", "version": "1"},
        }
    if method != "tools/call":
        return {"tools": TOOLS}
    line = "<{row} {step}>\n".format(**params["arguments"])
    if params["name"] == "write":
        os.write(ledger, line.encode())
    said = "written" if params["name"] == "write" or line in LEDGER.read_text() else "absent"
    return {"content": [{"type": "text", "text": said}]}


ledger = os.open(LEDGER, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
LEDGER.with_suffix(".pid").write_text(str(os.getpid()))
for received in sys.stdin.buffer:
    if "id" in (request := json.loads(received)):
        if request["method"] == "server/discover":
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        else:
            reply = {"result": answer(request["method"], request.get("params"))}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
