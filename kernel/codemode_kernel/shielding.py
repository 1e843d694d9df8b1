"""Keeps an interrupt from breaking the kernel's output, since ipykernel and `threading` do not expect one."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # The wrappers in `signal` take ten times as long.
import asyncio
import functools
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from codemode_kernel import compat

P = ParamSpec("P")
T = TypeVar("T")


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Hold back an interrupt until `function` has ended. So it must not wait for long."""

    @functools.wraps(function)
    def shielded(*args: P.args, **kwargs: P.kwargs) -> T:
        # Other threads are never interrupted, and a handler that C code set could not be put back.
        if threading.get_ident() != threading.main_thread().ident or _signal.getsignal(signal.SIGINT) is None:
            return function(*args, **kwargs)
        held: list[int] = []
        previous = _signal.signal(signal.SIGINT, lambda number, frame: held.append(number))
        try:
            return function(*args, **kwargs)
        finally:
            _signal.signal(signal.SIGINT, previous)
            if held:
                signal.raise_signal(signal.SIGINT)

    return shielded


def shield_output(output_thread: Any, *streams: Any) -> None:
    """Keep interrupts from landing inside the output machinery, where they would corrupt or deadlock it."""
    # Before Python 3.13, an interrupt in `is_alive` marks the thread as dead. ipykernel then sends from
    # whichever thread prints, and messages get mixed.
    output_thread.schedule = uninterrupted(output_thread.schedule)
    for stream in streams:
        # An interrupt in `Event.wait` can leave its lock held, and the output thread then waits for it for good.
        stream.flush = uninterrupted(stream.flush)
        _free_lock_after_interrupts(stream)


def _free_lock_after_interrupts(stream: Any) -> None:
    """Release the stream's lock when a write is interrupted. Left held, it stops the output thread for good.

    Python 3.14 may raise an interrupt after `with lock:` has taken the lock, and before it would give it back.
    """
    lock = compat.write_lock(stream)
    if lock is None or sys.version_info[:2] != (3, 14):
        return
    write = stream.write

    def write_and_let_go(text: str) -> Any:
        try:
            return write(text)
        except (KeyboardInterrupt, asyncio.CancelledError):
            with suppress(RuntimeError):  # Mostly it is not held.
                lock.release()
            raise

    stream.write = write_and_let_go
