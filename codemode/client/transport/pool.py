"""Keeps one client's links: an `AsyncLink` for each event loop, and idle `Link`s for blocking calls."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from codemode.client.transport.link import Link, LinkLostError

if TYPE_CHECKING:
    import asyncio

    from codemode.client.transport.async_link import AsyncLink
    from codemode.config.find import FoundConfig

_MAX_IDLE_LINKS = 8


class LinkPool:
    def __init__(self) -> None:
        self._by_loop: dict[asyncio.AbstractEventLoop, AsyncLink] = {}
        self._opening: dict[asyncio.AbstractEventLoop, asyncio.Task[AsyncLink]] = {}
        self._idle: list[Link] = []
        self._all: weakref.WeakSet[Link | AsyncLink] = weakref.WeakSet()

    @property
    def has_any(self) -> bool:
        """Whether a link is idle, or belongs to an event loop."""
        return bool(self._by_loop or self._idle)

    @property
    def has_idle(self) -> bool:
        return bool(self._idle)

    @property
    def has_opened_any(self) -> bool:
        """Whether any link still exists, even one that a blocking call is using."""
        return bool(self._all)

    def add(self, link: Link) -> None:
        """Track a new link, so that `close` and `forget` reach it while it is in use."""
        self._all.add(link)

    def take_idle(self) -> Link | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def put_back(self, link: Link) -> None:
        """Keep a blocking link, cancelling any open request; or close it if there are enough."""
        if len(self._idle) >= _MAX_IDLE_LINKS:
            link.close()
        elif not link.busy or link.cancel():
            self._idle.append(link)

    def close_idle(self) -> None:
        while link := self.take_idle():
            link.close()

    async def of_this_loop(self, open_link: Callable[[FoundConfig], Link], config: FoundConfig) -> AsyncLink:
        """Return this event loop's link, opening it if needed. Raises LinkLostError if it closed at once."""
        import asyncio

        loop = asyncio.get_running_loop()
        link = self._by_loop.get(loop)
        if link is None or link.closed:
            if loop not in self._opening:
                self._opening[loop] = loop.create_task(self._open_for(loop, open_link, config))
            link = await asyncio.shield(self._opening[loop])
            if link.closed:
                raise LinkLostError(sent=False)
        return link

    async def _open_for(
        self, loop: asyncio.AbstractEventLoop, open_link: Callable[[FoundConfig], Link], config: FoundConfig
    ) -> AsyncLink:
        """Open a link for this event loop, and close those of loops that have ended."""
        import asyncio

        from codemode.client.transport.async_link import AsyncLink

        try:
            link = self._by_loop[loop] = AsyncLink(await asyncio.to_thread(open_link, config))
        finally:
            del self._opening[loop]
        self._all.add(link)
        # Only now: the daemon ends a client when its last link closes.
        for ended in [other for other in list(self._by_loop) if other.is_closed()]:
            if stale := self._by_loop.pop(ended, None):
                stale.close()
        return link

    def drop(self, *, keep_busy: bool) -> None:
        """Close the idle links and those of event loops. With `keep_busy`, those with open requests stay open."""
        by_loop, self._by_loop = self._by_loop, {}
        idle, self._idle = self._idle, []
        for link in idle:
            link.close()
        for async_link in by_loop.values():
            if not (keep_busy and async_link.busy):
                async_link.close_from_any_thread()

    def close(self) -> None:
        """Close every link, and break off the blocking calls that are under way."""
        self.drop(keep_busy=False)
        for link in list(self._all):
            if isinstance(link, Link):
                link.break_off()

    def forget(self) -> None:
        """Close a forked child's copies of the sockets, and nothing else: the loop's selector is the parent's."""
        for link in list(self._all):
            link.socket.close()
        self._by_loop, self._opening, self._idle = {}, {}, []
