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

from codemode.system.interrupts import interrupt_thread, waking
from codemode_kernel import compat

# How long the loop has to cancel the cell in good order, before we raise in whatever blocks it.
_PATIENCE_S = 0.1


class Interrupts:
    def __init__(self) -> None:
        # Whether the running cell was interrupted.
        self.requested = False

    async def execute(self, do_execute: Callable[..., Awaitable[dict[str, Any]]], *args: Any, **kwargs: Any) -> Any:
        """Run a cell through the kernel's `do_execute`, reporting a cancellation by the user as KeyboardInterrupt."""
        try:
            reply = await do_execute(*args, **kwargs)
            if self.requested and reply.get("ename") == "CancelledError":
                reply.update(ename="KeyboardInterrupt", evalue="")
            return reply
        finally:
            self.requested = False

    @contextmanager
    def watching(self, cell: asyncio.Future[Any]) -> Iterator[None]:
        """Handle SIGINT inside the block: first cancel `cell`, and on later signals raise in whatever blocks
        the loop.
        """
        kernel_task = asyncio.current_task()
        delivery: _Delivery | None = None

        def on_signal(number: int, frame: FrameType | None) -> None:
            nonlocal delivery
            if cell.done():
                return
            if delivery and not delivery.over.is_set():
                if asyncio.current_task(cell.get_loop()) is not kernel_task:
                    delivery.break_in(frame)
            else:
                self.requested = True
                delivery = _Delivery(cell)
                delivery.start()

        previous = signal.signal(signal.SIGINT, on_signal)
        try:
            with waking(cell.get_loop()):
                yield
        finally:
            if delivery:
                # A reminder that is on its way must meet this handler, and not the next one.
                delivery.over.set()
                delivery.reminders.join()
            signal.signal(signal.SIGINT, previous)


class _Delivery:
    """Delivers one interrupt: cancels the cell, and repeats the signal from a thread until the cell has received it."""

    def __init__(self, cell: asyncio.Future[Any]) -> None:
        self._cell = cell
        self._loop = cell.get_loop()
        self._cancelled = False
        self.over = threading.Event()
        self.reminders = threading.Thread(target=self._remind, args=(threading.get_ident(),), daemon=True)

    def start(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel)
        self.reminders.start()

    def break_in(self, frame: FrameType | None) -> None:
        """Raise in the code that keeps the loop from getting to the cell."""
        running = asyncio.current_task(self._loop)
        if self._cancelled and running is not None and running.cancelling():
            self.over.set()  # It is cleaning up.
        elif running is self._cell:
            if compat.in_cell_code(frame):
                self.over.set()
                raise KeyboardInterrupt
        elif running is not None:
            # A KeyboardInterrupt in any other task would stop the loop, and the kernel with it.
            self._cancel()
            raise asyncio.CancelledError

    def _cancel(self) -> None:
        """Cancel the cell's task, once."""
        if not (self._cancelled or self.over.is_set()):
            self._cancelled = True
            self._cell.cancel()
            # Not over yet: tasks that were ready first run before the cell wakes, and one of them may never yield.
            self._loop.call_soon(self.over.set)

    def _remind(self, thread: int) -> None:
        """Signal the main thread again and again, until the interrupt has been delivered."""
        while not self.over.wait(_PATIENCE_S):
            interrupt_thread(thread)
