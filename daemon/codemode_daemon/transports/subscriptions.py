"""A connection's subscriptions to resources. They look the same in both eras, and last while someone waits."""

import asyncio
import contextlib
import os
from typing import Protocol

from codemode.errors import McpError, McpProtocolError
from codemode_daemon.runtime.background import spawn
from codemode_daemon.transports.channel import METHOD_NOT_FOUND, Channel, Exchange, Params, RpcError

SUBSCRIBE = "resources/subscribe"
_SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
# Between two waits, a client reads the resource and handles it.
_LINGER_S = 2.0


class Session(Protocol):
    channel: Channel
    modern: bool

    def start(self, method: str, params: Params) -> Exchange: ...

    async def request(self, method: str, params: Params) -> Params: ...


class Feed:
    """One subscription, with a count of the resource's changes. It ends as soon as a change could have been missed."""

    def __init__(self) -> None:
        self.id = os.urandom(8).hex()
        self.changes = 0
        self.ended = False
        self.waiters = 0
        self.opened: asyncio.Future[McpError | None] = asyncio.get_running_loop().create_future()
        self.stream: Exchange | None = None
        self.changed = asyncio.Event()

    def wake(self) -> None:
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()


class Subscriptions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.feeds: dict[str, Feed] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def open(self, uri: str) -> Feed:
        """Return the resource's feed, once the server has agreed to it. All who watch a resource share one."""
        feed = self.feeds.get(uri)
        if feed is None:
            feed = self.feeds[uri] = Feed()
            self._tasks[uri] = spawn(self._keep(uri, feed, self._tasks.get(uri)))
        feed.waiters += 1
        try:
            if error := await asyncio.shield(feed.opened):
                raise error
        finally:
            feed.waiters -= 1
            feed.wake()
        return feed

    async def wait(self, feed: Feed, seen: int) -> None:
        """Return when there have been more than `seen` changes, or the feed has ended."""
        feed.waiters += 1
        feed.wake()
        try:
            while feed.changes <= seen and not feed.ended:
                await feed.changed.wait()
        finally:
            feed.waiters -= 1
            feed.wake()

    def end_all(self) -> None:
        """End every feed, so that watchers subscribe again and compare. Changes may be missed from now on."""
        for uri, feed in list(self.feeds.items()):
            self._end(uri, feed)

    def on_notification(self, method: str, params: Params) -> None:
        """Count an update on the feeds that it concerns, or mark a subscription as acknowledged."""
        meta = params.get("_meta")
        stream_id = meta.get(_SUBSCRIPTION_ID) if isinstance(meta, dict) else None
        for uri, feed in self.feeds.items():
            is_ours = feed.stream is not None and str(stream_id) == str(feed.stream.id)
            if method == "notifications/resources/updated":
                # It may name a part of what was subscribed to.
                is_within = f"{params.get('uri')}/".startswith(f"{uri.rstrip('/')}/")
                if is_ours or (stream_id is None and is_within):
                    feed.changes += 1
                    feed.wake()
            elif method == "notifications/subscriptions/acknowledged" and is_ours and not feed.opened.done():
                agreed = params.get("notifications")
                is_agreed = isinstance(agreed, dict) and agreed.get("resourceSubscriptions")
                feed.opened.set_result(None if is_agreed else self._unsupported())

    def _end(self, uri: str, feed: Feed, error: McpError | None = None) -> None:
        """End a feed: cancel its stream, and wake those who wait on it."""
        if self.feeds.get(uri) is feed:
            del self.feeds[uri]
        if not feed.opened.done():
            feed.opened.set_result(error)
        if feed.stream:
            self._session.channel.cancel(feed.stream)
        feed.ended = True
        feed.wake()

    async def _keep(self, uri: str, feed: Feed, earlier: asyncio.Task[None] | None) -> None:
        """Subscribe, hold the subscription while anyone waits and for a moment after, and then unsubscribe."""
        session, ending = self._session, None
        try:
            # Or its unsubscribing could overtake our subscribing.
            if earlier:
                await asyncio.wait([earlier])
            if feed.ended:
                return
            if session.modern:
                feed.stream = session.start("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
                ending = spawn(self._end_with_stream(uri, feed, feed.stream))
            else:
                await session.request(SUBSCRIBE, {"uri": uri})
                if not feed.opened.done():
                    feed.opened.set_result(None)
            with contextlib.suppress(TimeoutError):
                while not feed.ended:
                    async with asyncio.timeout(None if feed.waiters else _LINGER_S):
                        await feed.changed.wait()
            if not (feed.ended or session.modern):
                self._end(uri, feed)
                await session.request("resources/unsubscribe", {"uri": uri})
        except McpError as error:
            self._end(uri, feed, self._explained(error))
        finally:
            self._end(uri, feed)
            if ending:
                ending.cancel()
            if self._tasks.get(uri) is asyncio.current_task():
                del self._tasks[uri]

    async def _end_with_stream(self, uri: str, feed: Feed, stream: Exchange) -> None:
        """End a feed when its stream ends: with the stream's error, or else as unsupported."""
        try:
            await stream.outcome()
        except McpError as error:
            self._end(uri, feed, self._explained(error))
        self._end(uri, feed, self._unsupported())

    def _explained(self, error: McpError) -> McpError:
        error.outcome_unknown = False
        return self._unsupported() if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND else error

    def _unsupported(self) -> McpProtocolError:
        name = self._session.channel.server
        return McpProtocolError(
            f"`{name}` does not announce changes to resources, so they cannot be watched. "
            "Call read_resource from time to time instead.",
            server=name,
            code=METHOD_NOT_FOUND,
        )
