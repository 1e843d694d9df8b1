"""What the unruly server's protocol loop and its tools share: its flags, its ledger and its stdout."""

import contextlib
import json
import os
import sys
import threading
import time

_writing = threading.Lock()
# By id: a queue for the reply to each request of ours, and an event for the cancellation of each of the client's.
answers = {}
cancelled = {}


class RpcError(Exception):
    pass


def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


def append(path, data):
    """Add to a file, and never overwrite what another thread or process adds meanwhile."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0))
    try:
        with _append_lock(path):
            os.write(descriptor, data)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _append_lock(path):
    """On Windows, an append seeks and then writes. Wine does so even for a handle that may only append."""
    if sys.platform != "win32":
        yield
        return
    import msvcrt

    with open(f"{path}.lock", "a+b") as lock:
        while True:
            with contextlib.suppress(OSError):
                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
                break
            time.sleep(0.001)
        try:
            yield
        finally:
            msvcrt.locking(lock.fileno(), msvcrt.LK_UNLCK, 1)


def record(line):
    if ledger := flag("--ledger"):
        append(ledger, f"{line}\n".encode())


def emit(data):
    with _writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    emit(json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode() + b"\n")


def text(value, **more):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}], **more}
