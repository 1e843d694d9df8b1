"""A call's deadline: restarted by progress, capped in total, and stopped while somebody else is waited for."""

import asyncio

# Most calls end within this time, and never need a timer of their own.
_YOUNG_S = 0.05


class NewClocks:
    """The clocks that have only just started. One timer serves them all, and gives each that still runs its own."""

    def __init__(self) -> None:
        self._clocks: set[Clock] = set()
        self._has_timer = False

    def add(self, clock: "Clock", loop: asyncio.AbstractEventLoop) -> None:
        self._clocks.add(clock)
        if not self._has_timer:
            self._has_timer = True
            loop.call_later(_YOUNG_S, self._hand_out_timers)

    def discard(self, clock: "Clock") -> None:
        self._clocks.discard(clock)

    def _hand_out_timers(self) -> None:
        clocks, self._clocks = self._clocks, set()
        self._has_timer = False
        for clock in clocks:
            clock.set_timer()


class Clock:
    """When the time runs out, it sets `expired` and cancels the task that made it."""

    __slots__ = (
        "_is_running",
        "_loop",
        "_new_clocks",
        "_quiet_end",
        "_since",
        "_timer",
        "_total_s",
        "expired",
        "quiet_s",
        "ran_out_in_total",
        "task",
    )

    def __init__(self, quiet_ms: float, total_ms: float, new_clocks: NewClocks) -> None:
        self._new_clocks = new_clocks
        self._is_running = False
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
        if self._is_running:
            return
        self._is_running = True
        self._since = self._loop.time()
        self._quiet_end = self._since + self.quiet_s
        if self.quiet_s > _YOUNG_S and self._total_s > _YOUNG_S:
            self._new_clocks.add(self, self._loop)
        else:
            self.set_timer()

    def set_timer(self) -> None:
        self._check_at(min(self._quiet_end, self._since + self._total_s))

    def restart(self, after_s: float = 0) -> None:
        """The timer is left as it is, and looks again when it fires: progress can come thousands of times a second."""
        self._quiet_end = max(self._quiet_end, self._loop.time() + after_s + self.quiet_s)

    def pause(self) -> None:
        if not self._is_running:
            return
        self._is_running = False
        self._total_s -= self._loop.time() - self._since
        self._new_clocks.discard(self)
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def resume(self, *, urgently: bool) -> None:
        self.start()

    def _check_at(self, when: float) -> None:
        self._timer = self._loop.call_at(when, self._check, when)

    def _check(self, now: float) -> None:
        total_end = self._since + self._total_s
        if (end := min(self._quiet_end, total_end)) > now:
            self._check_at(end)
        else:
            self.expired, self.ran_out_in_total = True, total_end < self._quiet_end
            self.task.cancel()
