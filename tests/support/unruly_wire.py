"""What the unruly server's protocol loop and its tools share: its flags, its ledger and its stdout."""

import json
import os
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


def open_to_append(path):
    """Return a descriptor whose writes never overwrite those of another thread or process."""
    if sys.platform != "win32":
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    import _winapi
    import msvcrt

    # There, O_APPEND seeks and then writes. A handle that may only append does both in one step.
    append_data, share_all, open_always = 0x4, 0x7, 4
    handle = _winapi.CreateFile(str(path), append_data | _winapi.SYNCHRONIZE, share_all, 0, open_always, 0, 0)
    return msvcrt.open_osfhandle(handle, os.O_WRONLY)


def record(line):
    if ledger := flag("--ledger"):
        descriptor = open_to_append(ledger)
        os.write(descriptor, f"{line}\n".encode())
        os.close(descriptor)


def emit(data):
    with _writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    emit(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n")


def text(value, **more):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}], **more}
