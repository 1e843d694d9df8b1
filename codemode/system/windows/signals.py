"""Stops other processes. Windows has no SIGTERM, so a named event takes its place."""

import contextlib
import sys

assert sys.platform == "win32"

import win32event

from codemode.system.windows.errors import as_os_errors


def ending_event_name(pid: int) -> str:
    return f"Local\\codemode-end-{pid}"


def ask_to_end(pid: int) -> None:
    with contextlib.suppress(FileNotFoundError), as_os_errors():
        win32event.SetEvent(win32event.OpenEvent(win32event.EVENT_MODIFY_STATE, False, ending_event_name(pid)))


def kill(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()


def is_running(pid: int) -> bool:
    # On Windows, `os.kill(pid, 0)` would send Ctrl-C.
    import psutil

    return psutil.pid_exists(pid)
