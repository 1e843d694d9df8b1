"""Waits for another thread in a way that Ctrl-C can interrupt."""

import sys
from collections.abc import Callable

# On Windows, nothing interrupts a wait for a lock.
_SLICE_S = 0.05 if sys.platform == "win32" else None


def wait_interruptibly(wait: Callable[[float | None], object]) -> None:
    """Call `wait(timeout)`, such as `Event.wait`, until it returns a true value."""
    while not wait(_SLICE_S):
        pass
