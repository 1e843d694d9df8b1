"""A legacy MCP server on stdio whose writes end in every way that a real one's do. Its ledger says what ran.

Flags: --ledger FILE; --typed (a customer is text). A repeated `request_id` does nothing.
"""

import json
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from unruly_wire import flag, record, send, text

READS = {"readOnlyHint": True}
CUSTOMER = {"type": "string" if "--typed" in sys.argv else "integer"}
tries, released, lock = Counter(), threading.Event(), threading.Lock()


class RpcError(Exception):
    pass


def ran(kind):
    lines = Path(flag("--ledger")).read_text().splitlines()
    return [line.split(" ", 1)[1] for line in lines if line.startswith(f"{kind} ")]


def ending_for(customer):
    """A test sets how a customer's next writes end, in a file, so that the call's arguments stay the same."""
    path = Path(f"{flag('--ledger')}.endings")
    endings = json.loads(path.read_text()).get(str(customer), []) if path.exists() else []
    with lock:
        used = ran("try").count(str(customer))
        record(f"try {customer}")
    return endings[used] if used < len(endings) else {}


def charge(customer, request_id=None, **details):
    ending = ending_for(customer)
    with lock:
        is_repeat = request_id is not None and request_id in ran("request")
        if ending.get("writes", True) and not is_repeat:
            record(f"charge {customer}")
            record(f"request {request_id}")
    if ending.get("holds"):
        released.wait()
    time.sleep(ending.get("takes", 0))
    if ending.get("dies"):
        os._exit(7)
    if "code" in ending:
        raise RpcError({"code": ending["code"], "message": ending.get("error", "Failed")})
    if "error" in ending:
        return text(ending["error"], isError=True)
    return text(ending.get("result", {"receipt": f"r{customer}", **details}))


def new_invoice():
    number = f"inv-{os.urandom(4).hex()}"
    record(f"invoice {number}")
    return text({"invoice": number})


def lookup(customer):
    record(f"lookup {customer}")
    time.sleep(int.from_bytes(os.urandom(1)) / 25_000)
    return text({"charged": str(customer) in ran("charge"), "looks": ran("lookup").count(str(customer))})


def sql(query):
    record(f"sql {query}")
    return text({"rows": len(ran("sql"))})


def release():
    released.set()
    return text("ok")


def definition(name, annotations, **properties):
    required = [name for name in properties if name in ("customer", "query")]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "inputSchema": schema, "annotations": annotations}


TEXT = {"type": "string"}
TOOLS = [
    definition("charge", {}, customer=CUSTOMER, note={}, invoice=TEXT, request_id=TEXT),
    definition("new_invoice", {}),
    definition("lookup", READS, customer=CUSTOMER),
    definition("sql", {}, query=TEXT),
    definition("release", READS),
]


def serve(request):
    method, params = request["method"], request.get("params", {})
    try:
        if method == "server/discover":
            raise RpcError({"code": -32601, "message": "Method not found"})
        if method == "initialize":
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "bank", "version": "1"}
        elif method == "tools/call":
            if token := params.get("_meta", {}).get("progressToken"):
                send(method="notifications/progress", params={"progressToken": token, "progress": 1})
            result = globals()[params["name"]](**params.get("arguments", {}))
        else:
            result = {"tools": TOOLS} if method == "tools/list" else {}
        send(id=request["id"], result=result)
    except RpcError as error:
        send(id=request["id"], error=error.args[0])


if __name__ == "__main__":
    record(f"start {os.getpid()}")
    for line in sys.stdin.buffer:
        if "id" in (message := json.loads(line)):
            threading.Thread(target=serve, args=(message,), daemon=True).start()
    os._exit(0)
