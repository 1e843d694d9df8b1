"""When a server may get its next call: by its `rateLimit`, and by what it has said itself."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable

from codemode.config.rates import Rate

# Calls do not all take equally long to arrive, so a server would count more in a period than were sent in one.
_MARGIN = 1.025
# How far calls that are late, because the daemon was busy, may close up.
_CATCH_UP_S = 0.03
_COUNTING_S = 10.0
# A daemon takes longer than a shorter interval to start.
_SLOW_INTERVAL_S = 0.2
# A rate that was learnt from a refusal grows by this much for each length of the pause: quickly after the first,
# which gives only a rough guess, and slowly after others. Past the last figure it is forgotten.
_FIRST_GROWTH, _LATER_GROWTH, _SLOWDOWN, _FORGET_AT_RATE = 1.25, 1.03, 0.8, 20_000


class Pace:
    """Spaces calls evenly. Clients that wait take turns, so that one with many calls keeps no other waiting."""

    def __init__(self, last_sent: float | None = None, on_sent: Callable[[float], None] | None = None) -> None:
        """Start with no rate.

        Under a slow one, `on_sent` gets the time of each call, to store as the next daemon's `last_sent`.
        """
        self._last_sent = last_sent
        self._on_sent = on_sent
        self._rate: Rate | None = None
        self._sent: deque[float] = deque(maxlen=1)
        self._waiting: OrderedDict[object, deque[asyncio.Future[None]]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._next = self._paused_at = self._paused_until = 0.0
        # Calls a second, from the end of the pause on; with its growth, and the time that this takes.
        self._learnt: tuple[float, float, float] | None = None
        self._accepted, self._counting_since = 0, 0.0

    def set_rate(self, rate: Rate | None) -> None:
        """Apply the entry's `rateLimit`, allowing for the last call that an earlier daemon sent."""
        if rate != self._rate:
            self._rate, self._sent, self._next = rate, deque(self._sent, maxlen=rate.calls if rate else 1), 0
            if rate and self._last_sent:
                left_s = min(self._last_sent - time.time(), 0) + rate.period_s * _MARGIN / rate.calls
                self._next = time.monotonic() + left_s if left_s > 0 else 0
            self._release()

    def forget_refusals(self) -> None:
        """Drop the pause and the slower rate that the server's refusals caused."""
        # The wait that the entry's own rate asks for stays.
        self._next = (
            min(self._next, time.monotonic() + self._rate.period_s * _MARGIN / self._rate.calls) if self._rate else 0
        )
        self._learnt, self._paused_until = None, 0
        self._release()

    @property
    def pause_left_s(self) -> float:
        return self._paused_until - time.monotonic()

    @property
    def is_unlimited(self) -> bool:
        """Whether a call may leave now, and need not be counted."""
        if self._rate or self._learnt or self._waiting:
            return False
        return time.monotonic() >= max(self._paused_until, self._next)

    def take_if_due(self) -> bool:
        """Take a turn without waiting, if nobody is queued and one is due. Returns whether it did."""
        now = time.monotonic()
        if self._waiting or now < self._paused_until or (self._rate and now < self._window_opens()) or now < self._next:
            return False
        if self._rate or self._learnt:
            self._next = now + self._interval_s(now)
        return True

    async def turn(self, client: object) -> None:
        """Wait for this client's next turn."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(client, deque()).append(turn)
        if self._timer is None:
            self._release()
        await turn

    def _release(self) -> None:
        """Grant the turns that are due, to each client in rotation, and set a timer for the next."""
        if self._timer:
            self._timer.cancel()
        self._timer, now = None, time.monotonic()
        while self._waiting:
            client, turns = next(iter(self._waiting.items()))
            if not turns[0].done():
                due = max(self._next, self._paused_until, self._window_opens())
                if due > now:
                    self._timer = asyncio.get_running_loop().call_later(due - now, self._release)
                    return
                turns[0].set_result(None)
                interval_s = self._interval_s(now)
                self._next = max(due, now - min(_CATCH_UP_S, interval_s * 2)) + interval_s
                self._waiting.move_to_end(client)
            turns.popleft()
            if not turns:
                del self._waiting[client]

    def _interval_s(self, now: float) -> float:
        interval_s = self._rate.period_s * _MARGIN / self._rate.calls if self._rate else 0
        learnt = self._learnt_rate(now)
        return max(interval_s, 1 / learnt) if learnt else interval_s

    def _learnt_rate(self, now: float) -> float | None:
        """Return the calls a second learnt from refusals, which grows with time.

        None if there is no such limit any more.
        """
        if self._learnt:
            rate, growth, step_s = self._learnt
            rate *= growth ** min(max(now - self._paused_until, 0) / step_s, 1000)
            if rate < _FORGET_AT_RATE:
                return float(rate)
            self._learnt = None
        return None

    def _window_opens(self) -> float:
        """Return the earliest time at which one more request fits in the rate's sliding window."""
        rate = self._rate
        return self._sent[0] + rate.period_s * _MARGIN if rate and len(self._sent) == rate.calls else 0

    def count_request(self) -> float:
        """Count a request that leaves now, and return 0; or return how long it must wait.

        A call's turn comes before its last steps, such as a write to disk, after which several can be ready at once.
        """
        if not self._rate:
            return 0
        now = time.monotonic()
        wait_s = self._window_opens() - now
        if wait_s > 0:
            return wait_s
        self._sent.append(now)
        if self._on_sent and self._rate.period_s / self._rate.calls >= _SLOW_INTERVAL_S:
            self._on_sent(time.time())
        return 0

    def accepted(self, sent_at: float) -> None:
        """Count a call that the server accepted, to estimate its rate if it later refuses one."""
        if sent_at > self._counting_since + _COUNTING_S:
            self._accepted, self._counting_since = 0, sent_at
        self._accepted += 1

    def refused(self, sent_at: float, pause_s: float, *, slow_down: bool) -> None:
        """Pause for as long as the server asks.

        With `slow_down`, also lower the rate, or it would only refuse again.
        """
        now = time.monotonic()
        # Calls that were on their way together are one refusal.
        if slow_down and sent_at > self._paused_at:
            counted_s = now - self._counting_since
            step_s = max(pause_s, 0.25)
            if rate := self._learnt_rate(now):
                self._learnt = max(rate * _SLOWDOWN, 1 / step_s), _LATER_GROWTH, step_s
            elif self._accepted > 1 and counted_s < 2 * _COUNTING_S:
                self._learnt = self._accepted / (counted_s + step_s), _FIRST_GROWTH, step_s
            else:
                self._learnt = 4 / step_s, 2.0, step_s
            self._paused_at = now
        self._paused_until = max(self._paused_until, now + pause_s)
