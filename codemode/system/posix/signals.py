"""Sending signals."""

import contextlib
import os
import signal
import sys

assert sys.platform != "win32"


def ask_to_end(pid: int) -> None:
    """Ask a process that has called `on_ending` to end, if it still runs."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def is_running(pid: int) -> bool:
    """Whether this user has such a process."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
