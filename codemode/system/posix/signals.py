"""Sends signals to other processes."""

import contextlib
import os
import signal
import sys

assert sys.platform != "win32"


def ask_to_end(pid: int) -> None:
    """Ask a process that has called `on_ending` to exit. Nothing happens if it has exited already."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)


def kill(pid: int) -> None:
    """Kill a process at once. Nothing happens if it has exited already."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def is_running(pid: int) -> bool:
    """Return whether this user has a process with this id."""
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
