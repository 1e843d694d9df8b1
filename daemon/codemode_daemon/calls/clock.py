"""A call's deadline: restarted by progress, capped in total, and stopped while somebody else is waited for."""

import asyncio


class Clock:
    """A call's two timeouts: for silence, and in total. When one runs out, it sets `expired` and cancels its task."""

    __slots__ = (
        "_loop",
        "_quiet_end",
        "_since",
        "_timer",
        "_total_s",
        "expired",
        "quiet_s",
        "ran_out_in_total",
        "task",
    )

    def __init__(self, quiet_ms: float, total_ms: float) -> None:
        self.quiet_s = quiet_ms / 1000
        self.expired = self.ran_out_in_total = False
        task = asyncio.current_task()
        assert task
        self.task = task
        self._total_s = total_ms / 1000
        self._quiet_end = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._loop = task.get_loop()

    def start(self) -> None:
        """Start the clock, unless it is already running."""
        if self._timer is None:
            self._since = self._loop.time()
            self._quiet_end = self._since + self.quiet_s
            self._check_at(self._since + min(self.quiet_s, self._total_s))

    def restart(self, after_s: float = 0) -> None:
        """Push back the timeout for silence, since progress has come.

        The timer is left as it is, and looks again when it fires: progress can come thousands of times a second.
        """
        self._quiet_end = max(self._quiet_end, self._loop.time() + after_s + self.quiet_s)

    def pause(self) -> None:
        """Stop the clock, and deduct the time that has run from the total."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._total_s -= self._loop.time() - self._since

    async def resume(self, *, urgently: bool) -> None:
        self.start()

    def _check_at(self, when: float) -> None:
        self._timer = self._loop.call_at(when, self._check, when)

    def _check(self, now: float) -> None:
        """Handle the timer: set it again if the deadline has moved, and otherwise expire and cancel the task."""
        total_end = self._since + self._total_s
        end = min(self._quiet_end, total_end)
        if end > now:
            self._check_at(end)
        else:
            self.expired, self.ran_out_in_total = True, total_end < self._quiet_end
            self.task.cancel()
