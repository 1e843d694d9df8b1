"""Writes to a socket or pipe from an event loop, without blocking."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import islice
from typing import Protocol

from codemode.system.streams import Stream, watcher_of, writer_to

# This is below every system's IOV_MAX.
_CHUNKS_PER_WRITE = 512
# With all of a window in one batch, the client, the daemon and the server would work in turn, and never at once.
_CHUNKS_PER_BATCH = 16
_MAX_BATCH_BYTES = 64 * 1024


class Request(Protocol):
    # The position in the stream at which the request starts. It is infinite while the request is held back.
    offset: float


class Outbox:
    """Queues writes to a stream. Unlike asyncio's transports, it copies nothing, and counts what has been taken.

    That count is how we know that a call cannot have run. A lone write goes out at once, for latency. Where more is
    under way, those of one turn of the loop go out together, since each wakes another process.
    """

    def __init__(
        self, stream: Stream, on_broken: Callable[[], None], on_drained: Callable[[], None] | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._watcher = watcher_of(self._loop)
        self._fd = stream.fileno()
        self._write = writer_to(stream)
        self._on_broken = on_broken
        self._on_drained = on_drained
        self._chunks: deque[bytes | memoryview] = deque()
        self._held: OrderedDict[Request, bytes] = OrderedDict()
        self._held_bytes = 0
        self._batching = False
        self._blocked = False
        self._closed = False
        self.queued_bytes = 0
        self.written_bytes = 0

    @property
    def backlog_bytes(self) -> int:
        return self.queued_bytes - self.written_bytes + self._held_bytes

    def write(self, *chunks: bytes | memoryview, alone: bool = True) -> None:
        """Queue `chunks`. `alone` says that nothing else is under way, which spares a lone call a turn of the loop."""
        for chunk in chunks:
            self.queued_bytes += len(chunk)
            if chunk and not self._closed:
                self._chunks.append(chunk)
        if not (self._batching or self._blocked or self._closed):
            if alone:
                self.flush()
            else:
                self._batching = True
                self._loop.call_soon(self._end_batch)
        elif len(self._chunks) >= _CHUNKS_PER_BATCH and not self._blocked:
            self.flush()

    def write_request(self, request: Request, data: bytes, *, alone: bool = False) -> None:
        """Queue a request. While the peer takes nothing it is held: it can be withdrawn, and `write` overtakes it."""
        if self._blocked:
            request.offset, self._held[request] = math.inf, data
            self._held_bytes += len(data)
            return
        request.offset = self.queued_bytes
        self.write(data, alone=alone)
        if self.queued_bytes - self.written_bytes > _MAX_BATCH_BYTES:
            self.flush()

    def withdraw(self, request: Request) -> bool:
        """Drop `request` if it is still held back, and return whether it was. The peer then never sees it."""
        data = self._held.pop(request, None)
        self._held_bytes -= len(data or b"")
        return data is not None

    def _end_batch(self) -> None:
        self._batching = False
        if self._chunks:
            self.flush()

    def flush(self) -> None:
        """Write as much as the system will take now."""
        chunks = self._chunks
        while chunks:
            try:
                taken = self._write(
                    chunks if len(chunks) <= _CHUNKS_PER_WRITE else list(islice(chunks, _CHUNKS_PER_WRITE))
                )
            except BlockingIOError:
                if not self._blocked:
                    self._blocked = True
                    self._watcher.add_writer(self._fd, self.flush)
                return
            except OSError:
                self.close()
                self._loop.call_soon(self._on_broken)
                return
            self.written_bytes += taken
            while chunks and taken >= len(chunks[0]):
                taken -= len(chunks.popleft())
            if taken:
                chunks[0] = memoryview(chunks[0])[taken:]
        if self._blocked:
            self._unblock()
            while self._held and not (self._blocked or self._closed):
                request, data = self._held.popitem(last=False)
                self._held_bytes -= len(data)
                self.write_request(request, data)
            if self._on_drained:
                self._on_drained()

    def _unblock(self) -> None:
        self._blocked = False
        self._watcher.remove_writer(self._fd)

    def close(self) -> None:
        """Drop what is unwritten. The stream stays its owner's to close."""
        self._closed = True
        self._chunks.clear()
        if self._blocked:
            self._unblock()
