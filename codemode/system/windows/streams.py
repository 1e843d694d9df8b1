"""Presents every stream as a socket, because `select` on Windows takes nothing else.

Threads copy bytes between a child's pipes and such sockets.
"""

import asyncio
import contextlib
import os
import select
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import IO, TYPE_CHECKING, Any, TypeAlias

assert sys.platform == "win32"

if TYPE_CHECKING:
    from tornado.platform.asyncio import SelectorThread

Stream: TypeAlias = socket.socket

_CHUNK_BYTES = 64 * 1024
# CPython's `select` takes 512.
_SOCKETS_PER_SELECT = 500
_POLL_S = 0.005
_selector_threads: dict[asyncio.AbstractEventLoop, "SelectorThread"] = {}


class Selector(selectors.SelectSelector):
    """A selector with no limit on sockets. If there are more than one `select` takes, it polls them in groups."""

    def _select(
        self, readers: Collection[int], writers: Collection[int], _: object, timeout: float | None = None
    ) -> tuple[list[int], list[int], list[int]]:
        most = max(len(readers), len(writers))
        wait_s = timeout if most <= _SOCKETS_PER_SELECT else 0
        readable: list[int] = []
        writable: list[int] = []
        for start in range(0, most, _SOCKETS_PER_SELECT):
            group = slice(start, start + _SOCKETS_PER_SELECT)
            writing = list(writers)[group]
            # A connection that fails is reported as an exception, and not as writable.
            can_read, can_write, failed = select.select(list(readers)[group], writing, writing, wait_s)
            readable += can_read
            writable += can_write + failed
        if wait_s != timeout and not (readable or writable):
            time.sleep(_POLL_S if timeout is None else min(timeout, _POLL_S))
        return readable, writable, []


def watcher_of(loop: asyncio.AbstractEventLoop) -> Any:
    if not isinstance(loop, asyncio.ProactorEventLoop):
        return loop
    # The default loop has no `add_reader`.
    from tornado.platform.asyncio import SelectorThread

    closed_loops = [known for known in list(_selector_threads) if known.is_closed()]
    for closed in closed_loops:
        # Another thread may have removed it meanwhile.
        if thread := _selector_threads.pop(closed, None):
            thread.close()
    if loop not in _selector_threads:
        _selector_threads[loop] = SelectorThread(loop)
    return _selector_threads[loop]


def read_some(stream: Stream, size: int) -> bytes:
    try:
        return stream.recv(size)
    except ConnectionError:
        return b""


def writer_to(stream: Stream) -> Callable[[Sequence[bytes | memoryview]], int]:
    def write(chunks: Sequence[bytes | memoryview]) -> int:
        # Windows would take any amount at once, and leave nothing to hold back.
        data = bytearray()
        for chunk in chunks:
            data += memoryview(chunk)[: _CHUNK_BYTES - len(data)]
        return stream.send(data)

    return write


async def read_input() -> bytes:
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        line = b""
        with contextlib.suppress(OSError):
            line = os.read(0, _CHUNK_BYTES)
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(lines.put_nowait, line)

    # A console cannot be waited on. The thread ends with the process at the latest.
    threading.Thread(target=read, daemon=True).start()
    return await lines.get()


def stream_from(pipe: IO[bytes]) -> tuple[Stream, threading.Thread]:
    """Return a stream of the bytes that come out of an unbuffered `pipe`, and the thread that copies them."""
    ours, theirs = _socket_pair()

    def copy() -> None:
        with contextlib.suppress(OSError), pipe, theirs:
            while data := pipe.read(_CHUNK_BYTES):
                theirs.sendall(data)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return ours, thread


def stream_to(pipe: IO[bytes]) -> Stream:
    """Return a stream whose bytes go into an unbuffered `pipe`. Closing the stream closes the pipe."""
    ours, theirs = _socket_pair()

    def copy() -> None:
        with contextlib.suppress(OSError), pipe, theirs:
            while data := theirs.recv(_CHUNK_BYTES):
                while data:
                    data = data[pipe.write(data) :]

    threading.Thread(target=copy, daemon=True).start()
    return ours


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return the two ends of a loopback connection. The first end does not block."""
    ours, theirs = socket.socketpair()
    # Before 3.11.10 and 3.12.5, Python does not check who has connected.
    if ours.getpeername() != theirs.getsockname():
        ours.close()
        theirs.close()
        raise ConnectionError("another process connected in our place")
    for end in (ours, theirs):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHUNK_BYTES)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _CHUNK_BYTES)
    ours.setblocking(False)
    return ours, theirs
