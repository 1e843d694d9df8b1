"""`agent.servers[name].watch(uri)`."""

from __future__ import annotations

import time
from typing import Self

from codemode.client.questions import send
from codemode.client.scopes import Scope
from codemode.client.sending import READ_RESOURCE
from codemode.client.session import Session
from codemode.client.sync import BLOCKING, Mirrored
from codemode.display import observer
from codemode.errors import McpConnectionError, McpTimeoutError
from codemode.results.resources import ResourceContents
from codemode.wire import operations as ops

_FIRST_PAUSE_S = 0.1
_MAX_PAUSE_S = 5.0
_MAX_OUTAGE_S = 300.0


class ResourceWatch(Mirrored):
    """A resource's contents after each change, as `read_resource` gives them.

        async for contents in agent.servers["files"].watch("file:///log.txt"):
            print(contents[0].text)

    Changes that come while the loop's body runs are given as one. It goes on through a restart of the server or
    the daemon, and raises if the server stays away for five minutes. Leave the loop to stop.
    """

    def __init__(self, session: Session, server: str, uri: str) -> None:
        self._session = session
        self._server = server
        self._uri = uri
        self._seen = ops.ChangeMark()
        self._latest: list[ResourceContents] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[ResourceContents]:
        """Wait for the resource's next contents. Through an outage of its server, retry with growing pauses."""
        pause_s, failing_since = _FIRST_PAUSE_S, None
        while True:
            started = time.monotonic()
            try:
                contents = await self._step()
                if contents is not None:
                    return contents
                failing_since = None
            except (McpConnectionError, McpTimeoutError) as error:
                if failing_since is None and self._latest is not None and not self._session.closed:
                    failing_since = time.monotonic()
                    observer.current.notice(f"The watch of {self._uri} is waiting for `{self._server}`. {error}")
                if failing_since is None or self._session.closed or started > failing_since + _MAX_OUTAGE_S:
                    raise
            # A server that drops each subscription at once must not make this spin.
            if failing_since is not None or not self._seen.feed:
                await _sleep(pause_s)
                pause_s = min(pause_s * 2, _MAX_PAUSE_S)
            elif time.monotonic() > started + _MAX_PAUSE_S:
                pause_s = _FIRST_PAUSE_S

    async def _step(self) -> list[ResourceContents] | None:
        """Wait for news, and return the contents if they have changed."""
        seen, mark = self._seen, await self._session.request(ops.AwaitChange(self._server, self._uri, self._seen))
        if seen.feed and mark == seen:
            self._seen = ops.ChangeMark()  # The subscription has ended.
            return None
        contents = await self._read()
        # Under a new subscription, only the contents can tell whether a change was missed.
        is_announced = bool(seen.feed) and mark.feed == seen.feed
        has_changed = is_announced or (self._latest is not None and contents != self._latest)
        self._seen, self._latest = mark, list(contents)
        return contents if has_changed else None

    async def _read(self) -> list[ResourceContents]:
        request = {"server": self._server, "tool": READ_RESOURCE, "method": READ_RESOURCE, "named": {"uri": self._uri}}
        # Outside any job, which would answer with what an earlier run read.
        contents: list[ResourceContents] = await send(self._session, request, {}, Scope())
        return contents

    def __repr__(self) -> str:
        return f"<watch of {self._uri} on {self._server}: use `async for`>"


async def _sleep(seconds: float) -> None:
    """Sleep, by blocking under `agent.sync` and asynchronously otherwise."""
    if BLOCKING.get():
        time.sleep(seconds)
    else:
        import asyncio

        await asyncio.sleep(seconds)
