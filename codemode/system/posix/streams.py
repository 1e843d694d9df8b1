"""Reads and writes sockets and pipes. Both are file descriptors, which every event loop can wait for."""

import asyncio
import contextlib
import functools
import os
import selectors
import socket
import stat
import sys
from collections.abc import Callable, Sequence
from typing import IO, TypeAlias

assert sys.platform != "win32"

Stream: TypeAlias = socket.socket | IO[bytes]
Selector = selectors.DefaultSelector


def watcher_of(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    """Return the object whose `add_reader`, `add_writer`, `remove_reader` and `remove_writer` work for `loop`."""
    return loop


def read_some(stream: Stream, size: int) -> bytes:
    """Read up to `size` bytes, or `b""` at the end of the stream. Raises BlockingIOError if none have arrived."""
    return os.read(stream.fileno(), size)


def writer_to(stream: Stream) -> Callable[[Sequence[bytes | memoryview]], int]:
    """Return a function that writes chunks to `stream`, and returns how many bytes the system took.

    That function raises BlockingIOError if the system takes none.
    """
    return functools.partial(os.writev, stream.fileno())


async def read_input() -> bytes:
    """Wait for a line of stdin, without a thread that would outlive the wait."""
    # macOS never reports a regular file as readable once its end is reached.
    if not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
        await _wait_for_stdin()
    return os.read(sys.stdin.fileno(), 65536)


async def _wait_for_stdin() -> None:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    # Some devices, such as /dev/null, cannot be waited for.
    with contextlib.suppress(OSError):
        loop.add_reader(sys.stdin, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(sys.stdin)
