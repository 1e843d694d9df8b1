"""`maxConcurrent`: a semaphore whose limit can be edited while calls wait."""

import asyncio
from collections import deque


class Slots:
    def __init__(self) -> None:
        self._limit: int | None = None
        self._taken = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    def resize(self, limit: int | None) -> None:
        self._limit = limit
        self._hand_out()

    @property
    def has_limit(self) -> bool:
        return self._limit is not None

    def take_if_free(self) -> bool:
        free = not self._queue and (self._limit is None or self._taken < self._limit)
        self._taken += free
        return free

    async def take(self) -> None:
        """Wait in line for a free slot. If cancelled just as one is handed over, give it back."""
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give_back()
            raise

    def overdraw(self) -> None:
        """Take a slot even if that exceeds the limit."""
        self._taken += 1

    def give_back(self) -> None:
        self._taken -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        """Give free slots to those who wait, in order."""
        while self._queue and (self._limit is None or self._taken < self._limit):
            turn = self._queue.popleft()
            if not turn.done():
                self._taken += 1
                turn.set_result(None)
