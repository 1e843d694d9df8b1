"""Stops a server or a kernel together with everything that it started."""

import contextlib
import itertools
import os
import resource
import signal
import sys
import time
from collections.abc import Collection

import psutil

assert sys.platform != "win32"

_POLL_S = 0.01
_TERM_GRACE_S = 1.0
_KILL_WAIT_S = 3.0

# A process that starts its own session and outlives its parent, as browsers do, has no tie to its server left.
# So on Linux each server is stamped, in a resource limit that the kernel ignores and every descendant inherits.
_RLIMIT_LOCKS = 10
_STAMP_BASE = 1 << 40


def stamp(leader: int) -> None:
    """Mark `leader` so that all of its future descendants can be recognized. This works only on Linux."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(leader, _RLIMIT_LOCKS, (_STAMP_BASE + leader, resource.RLIM_INFINITY))


def _stamped_by(pid: int) -> int | None:
    if sys.platform == "linux":
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] - _STAMP_BASE
    return None


class ProcessTree:
    """The processes in the sessions of some leaders, and their descendants in other sessions. Its methods block."""

    def __init__(self, leaders: Collection[int]) -> None:
        self._leaders = set(leaders)
        self._members: set[psutil.Process] = set()
        # A process loses its link to its parent when the parent exits, so the search cannot wait.
        self._gather()

    def _gather(self) -> None:
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) in self._leaders or _stamped_by(pid) in self._leaders:
                    self._members.add(psutil.Process(pid))
        descendants: set[psutil.Process] = set()
        for member in sorted(self._living(), key=lambda member: member.pid):
            if member not in descendants:
                with contextlib.suppress(psutil.Error):
                    descendants.update(member.children(recursive=True))
        self._members |= descendants

    def _living(self) -> list[psutil.Process]:
        return [member for member in self._members if _is_alive(member)]

    def _wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._living():
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)
        return True

    def end(self, grace_s: float = 0) -> None:
        """Give the processes `grace_s` to exit by themselves, then send SIGTERM, and then SIGKILL."""
        self._wait(grace_s)
        self._gather()
        # A stopped process handles SIGTERM only after SIGCONT.
        self.send(signal.SIGTERM, signal.SIGCONT)
        self._wait(_TERM_GRACE_S)
        self._gather()
        self.send(signal.SIGKILL)
        self._wait(_KILL_WAIT_S)

    def send(self, *signals: int) -> None:
        """Send `signals` to the processes that have been found so far, without waiting."""
        for member, number in itertools.product(self._living(), signals):
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A zombie's other threads may still hold its files.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False
