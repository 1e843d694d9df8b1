"""Receives signals."""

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
    """Run `callback` on this event loop at each Ctrl-C or `ask_to_end`.

    With `or_hangup`, also run it when the terminal closes.
    """
    numbers = [signal.SIGTERM, signal.SIGINT]
    if or_hangup:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, callback)


def interrupt_thread(main_thread: int) -> None:
    """Run the SIGINT handler in the main thread, even if that thread is asleep."""
    # Only a real signal that is sent to that thread ends a blocking system call.
    signal.pthread_kill(main_thread, signal.SIGINT)


def waking(loop: asyncio.AbstractEventLoop) -> contextlib.AbstractContextManager[None]:
    """Make sure that an interrupt is handled during the block, even while `loop` is idle.

    On POSIX there is nothing to do, because a signal ends the loop's wait.
    """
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
