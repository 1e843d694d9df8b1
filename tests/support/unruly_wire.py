"""What the unruly server's protocol loop and its tools share: its flags, its ledger and its stdout."""

import json
import sys
import threading

_writing = threading.Lock()
# By id: a queue for the reply to each request of ours, and an event for the cancellation of each of the client's.
answers = {}
cancelled = {}


class RpcError(Exception):
    pass


def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


def record(line):
    if ledger := flag("--ledger"):
        with open(ledger, "a") as file:
            file.write(f"{line}\n")


def emit(data):
    with _writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    emit(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n")


def text(value, **more):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}], **more}
