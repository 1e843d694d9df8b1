"""The calls that wait and have not been sent, so that a caller who gives up can be sure of that."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

_MAX_REMEMBERED = 20_000


class Waits:
    def __init__(self) -> None:
        self._waiting: dict[str, asyncio.Task[Any] | None] = {}
        # The tickets of the latest calls that ended as they waited.
        self._ended: dict[str, None] = {}

    @contextlib.contextmanager
    def under(self, ticket: str | None) -> Iterator[None]:
        """Register the current task under `ticket` during the block, and remember if it is cancelled there."""
        if ticket is None:
            yield
            return
        self._waiting[ticket] = asyncio.current_task()
        try:
            yield
        except asyncio.CancelledError:
            self._ended[ticket] = None
            if len(self._ended) > _MAX_REMEMBERED:
                del self._ended[next(iter(self._ended))]
            raise
        finally:
            del self._waiting[ticket]

    def withdraw(self, ticket: str) -> bool:
        """End the call if it still waits, and return whether it was never sent."""
        if task := self._waiting.get(ticket):
            task.cancel()
        return ticket in self._waiting or ticket in self._ended

    def withdraw_all(self) -> None:
        for ticket in list(self._waiting):
            self.withdraw(ticket)
