"""Waiting for another thread, in a way that an interrupt can end."""

import sys
from collections.abc import Callable

# On Windows, nothing interrupts a wait for a lock.
_SLICE_S = 0.05 if sys.platform == "win32" else None


def wait_interruptibly(wait: Callable[[float | None], object]) -> None:
    """Call `wait`, such as an Event's, with a timeout until it returns something true."""
    while not wait(_SLICE_S):
        pass
