"""Receives Ctrl-C, and the named event that takes the place of SIGTERM."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

assert sys.platform == "win32"

import win32event

from codemode.system.windows.errors import as_os_errors
from codemode.system.windows.signals import ending_event_name

_TICK_S = 0.05
# The C library removes the handler while a signal is being raised, so a second signal would kill the process.
_raising = threading.Lock()


def on_ending(callback: Callable[[], object], *, or_hangup: bool = False) -> None:
    loop = asyncio.get_running_loop()

    def tell(*_: object) -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(callback)

    # Closing the console raises SIGBREAK too.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, tell)
    with as_os_errors():
        asked = win32event.CreateEvent(None, False, False, ending_event_name(os.getpid()))

    def wait() -> None:
        while win32event.WaitForSingleObject(asked, win32event.INFINITE) == win32event.WAIT_OBJECT_0:
            tell()

    threading.Thread(target=wait, daemon=True).start()


def interrupt_thread(main_thread: int) -> None:
    # Unlike `_thread.interrupt_main`, this also ends a `time.sleep`.
    with _raising:
        signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def waking(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Wake `loop` at short intervals during the block, because an interrupt does not end its wait on Windows."""
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = loop.call_later(_TICK_S, tick)

    timer = loop.call_later(_TICK_S, tick)
    try:
        yield
    finally:
        timer.cancel()


def wake_on_interrupts() -> None:
    """Do nothing, because no signal ends a blocking system call on Windows."""
