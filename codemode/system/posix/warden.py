"""Runs the warden: a small process that stops the servers if the daemon dies without doing so.

The daemon writes a line to a pipe for each server: its process id when it starts, and the negated id when it has
stopped. When the daemon dies, the pipe closes, and the warden stops the servers that remain.
"""

import contextlib
import os
import signal
import sys
from typing import Self

from codemode.base.limits import EOF_GRACE_S
from codemode.system.detaching import let_go_of_stdio

assert sys.platform != "win32"


class Warden:
    """The daemon's handle to its warden."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    @classmethod
    def start(cls) -> Self:
        """Fork the warden process."""
        read_end, write_end = os.pipe()
        if os.fork():
            os.close(read_end)
            return cls(write_end)
        try:
            os.close(write_end)
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            let_go_of_stdio()
            _keep_watch(read_end)
        finally:
            os._exit(0)

    def watch(self, leader: int) -> None:
        """Have the warden stop the server with the process id `leader` if the daemon dies."""
        self._tell(leader)

    def forget(self, leader: int) -> None:
        """Tell the warden that this server has stopped."""
        self._tell(-leader)

    def _tell(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._pipe, b"%d\n" % number)


def _keep_watch(pipe: int) -> None:
    leaders: set[int] = set()
    with open(pipe, "rb") as lines:
        for number in map(int, lines):
            if number > 0:
                leaders.add(number)
            else:
                leaders.discard(-number)
    if leaders:
        from codemode.system.posix.trees import ProcessTree

        ProcessTree(leaders).end(EOF_GRACE_S)
