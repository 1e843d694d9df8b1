"""Sockets and pipes are both descriptors, which every event loop can wait for."""

import asyncio
import contextlib
import functools
import os
import selectors
import socket
import sys
from collections.abc import Callable, Sequence
from typing import IO, TypeAlias

assert sys.platform != "win32"

Stream: TypeAlias = socket.socket | IO[bytes]
Selector = selectors.DefaultSelector


def watcher_of(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    """What has `add_reader`, `add_writer` and their opposites for `loop`."""
    return loop


def read_some(stream: Stream, size: int) -> bytes:
    """Read what has arrived: nothing, at the end. Raises BlockingIOError."""
    return os.read(stream.fileno(), size)


def writer_to(stream: Stream) -> Callable[[Sequence[bytes | memoryview]], int]:
    """A function that writes some chunks, and returns how many bytes were taken. It raises BlockingIOError."""
    return functools.partial(os.writev, stream.fileno())


async def read_input() -> bytes:
    """Wait for a line of stdin, without a thread that would outlive the wait."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    # A file cannot be waited on, and needs no waiting.
    with contextlib.suppress(OSError):
        loop.add_reader(sys.stdin, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 65536)
