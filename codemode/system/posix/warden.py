"""A small process that ends the servers when the daemon dies without doing so."""

import contextlib
import os
import signal
from typing import Self


class Warden:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    @classmethod
    def fork(cls) -> Self:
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
        self._tell(leader)

    def forget(self, leader: int) -> None:
        self._tell(-leader)

    def _tell(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._pipe, b"%d\n" % number)


def let_go_of_stdio() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)


def _keep_watch(pipe: int) -> None:
    leaders: set[int] = set()
    with open(pipe, "rb") as lines:
        for number in map(int, lines):
            leaders = leaders | {number} if number > 0 else leaders - {-number}
    if leaders:
        from codemode.system.processes import EOF_GRACE_S, ProcessTree

        ProcessTree(leaders).end(EOF_GRACE_S)
