"""Ends a cell that contains `await` when the user interrupts it, whatever it is doing.

ipykernel's own handler neither wakes an idle loop nor reaches code that blocks it.
"""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

# How long the loop has to cancel the cell in good order, before we raise in whatever blocks it.
_PATIENCE_S = 0.1


class Interrupts:
    def __init__(self) -> None:
        # Whether the running cell was interrupted.
        self.requested = False
        self._undelivered = False
        self._reminder: threading.Timer | None = None

    async def execute(self, do_execute: Callable[..., Awaitable[dict[str, Any]]], *args: Any, **kwargs: Any) -> Any:
        try:
            reply = await do_execute(*args, **kwargs)
            if self.requested and reply.get("ename") == "CancelledError":
                reply.update(ename="KeyboardInterrupt", evalue="")
            return reply
        finally:
            self.requested = False

    @contextmanager
    def watching(self, cell: asyncio.Future[Any]) -> Iterator[None]:
        previous = signal.signal(signal.SIGINT, lambda number, frame: self._on_signal(cell, frame))
        try:
            yield
        finally:
            self._delivered()
            signal.signal(signal.SIGINT, previous)

    def _on_signal(self, cell: asyncio.Future[Any], frame: FrameType | None) -> None:
        loop = cell.get_loop()
        if not self._undelivered:
            self.requested = self._undelivered = True
            loop.call_soon_threadsafe(self._cancel, cell)
            self._remind()
            return
        running = asyncio.current_task(loop)
        if running is cell and _in_cell_code(frame):
            self._delivered()
            raise KeyboardInterrupt
        if running is not None and running is not cell:
            # A KeyboardInterrupt in any other task would stop the loop, and the kernel with it.
            self._cancel(cell)
            raise asyncio.CancelledError
        self._remind()

    def _cancel(self, cell: asyncio.Future[Any]) -> None:
        if self._undelivered:
            self._delivered()
            cell.cancel()

    def _remind(self) -> None:
        if self._reminder:
            self._reminder.cancel()
        # A real signal, aimed at this thread, since only that ends a blocking system call.
        self._reminder = threading.Timer(_PATIENCE_S, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
        self._reminder.daemon = True
        self._reminder.start()

    def _delivered(self) -> None:
        self._undelivered = False
        if self._reminder:
            self._reminder.cancel()


def _in_cell_code(frame: FrameType | None) -> bool:
    """Whether IPython would catch an exception raised here, and report it as the cell's."""
    while frame and frame.f_code.co_name != "run_ast_nodes":
        frame = frame.f_back
    return frame is not None
