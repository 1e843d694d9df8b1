"""A call's deadline: restarted by progress, capped in total, and stopped while somebody else is waited for."""

import asyncio


class Clock:
    __slots__ = ("_loop", "_since", "_total_s", "quiet_s", "ran_out_in_total", "timeout")

    def __init__(self, quiet_ms: float, total_ms: float) -> None:
        self.timeout = asyncio.timeout(None)
        self.quiet_s = quiet_ms / 1000
        self.ran_out_in_total = False
        self._total_s = total_ms / 1000
        self._since: float | None = None
        self._loop = asyncio.get_running_loop()

    def start(self) -> None:
        if self._since is None:
            self._since = self._loop.time()
            self.restart()

    def restart(self) -> None:
        if self._since is not None and not self.timeout.expired():
            quiet_end, total_end = self._loop.time() + self.quiet_s, self._since + self._total_s
            self.ran_out_in_total = total_end < quiet_end
            self.timeout.reschedule(min(quiet_end, total_end))

    def stop(self) -> None:
        if self._since is not None and not self.timeout.expired():
            self._total_s -= self._loop.time() - self._since
            self._since = None
            self.timeout.reschedule(None)
