"""Receiving signals."""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable

assert sys.platform != "win32"

_FOLLOW_UP_S = 0.1


def on_ending(callback: Callable[[], object], *, or_hangup: bool = False) -> None:
    """Call back on this loop at each Ctrl-C or `ask_to_end`; with `or_hangup`, also when the terminal closes."""
    for number in (signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if or_hangup else [])):
        asyncio.get_running_loop().add_signal_handler(number, callback)


def interrupt_thread(main_thread: int) -> None:
    """Run the handler of SIGINT in the main thread, also if that is asleep."""
    # A real signal, aimed at that thread, since only that ends a blocking system call.
    signal.pthread_kill(main_thread, signal.SIGINT)


def waking(loop: asyncio.AbstractEventLoop) -> contextlib.AbstractContextManager[None]:
    """Inside this block, an interrupt is handled even while `loop` is idle. Here a signal ends its wait anyway."""
    return contextlib.nullcontext()


def wake_on_interrupts() -> None:
    """Follow each interrupt with a signal that does nothing but end a blocking system call.

    Python misses a signal that lands just before such a call, until the call returns.
    """
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGURG, lambda number, frame: None)

    def follow_up(thread: int) -> None:
        while numbers := os.read(signals, 64):
            if signal.SIGINT in numbers:
                time.sleep(_FOLLOW_UP_S)
                signal.pthread_kill(thread, signal.SIGURG)

    threading.Thread(target=follow_up, args=(threading.get_ident(),), daemon=True).start()
