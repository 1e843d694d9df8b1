"""A queue of objects that are slow to make, such as kernels, made ahead of need and each used once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Spares(Generic[T]):
    def __init__(self, make: Callable[[], Coroutine[Any, Any, T]], discard: Callable[[T], Awaitable[object]]) -> None:
        """`make` cleans up after itself, if it fails or is cancelled."""
        self._make = make
        self._discard = discard
        self._coming: deque[asyncio.Task[T]] = deque()
        self._closed = False

    def add(self) -> asyncio.Task[T]:
        """Start making one more, in the background."""
        task = asyncio.create_task(self._make())
        self._coming.append(task)
        return task

    async def take(self) -> T:
        """Return the oldest spare, waiting until it is made. If there is none, make one now."""
        # Whatever made one fail earlier may have been fixed since.
        while self._coming and self._coming[0].done() and self._coming[0].exception():
            self._coming.popleft()
        task = self._coming.popleft() if self._coming else asyncio.create_task(self._make())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._coming.appendleft(task)
            if self._closed:
                await self.close()
            raise

    def __len__(self) -> int:
        return len(self._coming)

    async def close(self) -> None:
        """Cancel the spares that are still being made, and discard those that are ready."""
        self._closed = True
        tasks, self._coming = self._coming, deque()
        for task in tasks:
            task.cancel()
        made = await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(self._discard(spare) for spare in made if not isinstance(spare, BaseException)))
