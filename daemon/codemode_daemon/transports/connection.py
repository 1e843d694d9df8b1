"""An MCP session on an open channel. It looks the same in both eras."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import msgspec

from codemode.base.limits import MAX_MESSAGE_BYTES, MAX_TOOLS, MIB
from codemode.config.launch import Launch
from codemode.errors import McpError, McpProtocolError, McpTimeoutError
from codemode.values import ServerInfo
from codemode_daemon.runtime.background import spawn
from codemode_daemon.transports.channel import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    Channel,
    Exchange,
    Headers,
    Params,
    ProgressListener,
    RpcError,
)
from codemode_daemon.transports.handshake import MODERN, modern_meta, read_object
from codemode_daemon.transports.questions import QuestionRouter
from codemode_daemon.transports.subscriptions import Subscriptions

_MAX_LISTEN_DELAY_S = 60.0
_PING_S = 10.0
_LOOK_AGAIN_S = 0.01
# SDKs say `ttlMs: 0` unless their user chooses. Taken at its word, that would put a listing before every call.
_ALWAYS_STALE_S = 5.0
_NAME_IN_HEADER = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"} | dict.fromkeys(
    ("tasks/get", "tasks/update", "tasks/cancel"), "taskId"
)


class Listing(NamedTuple):
    """The key of a page's list, and the field that tells its items apart."""

    key: str
    identity: str


LISTINGS = {
    "tools/list": Listing("tools", "name"),
    "resources/list": Listing("resources", "uri"),
    "resources/templates/list": Listing("resourceTemplates", "uriTemplate"),
    "prompts/list": Listing("prompts", "name"),
}


class Connection:
    """A session with one server. Use it in a `with` block, which keeps a retired one open until the block ends."""

    def __init__(
        self,
        channel: Channel,
        info: ServerInfo,
        launch: Launch,
        listing_s: Callable[[], float],
        close_channel: Callable[[Channel], Coroutine[Any, Any, None]],
        on_tools_changed: Callable[[bool], None],
    ) -> None:
        self.channel = channel
        self.info = info
        self.launch = launch
        self.modern = info.protocol_version == MODERN
        self.uses_headers = self.modern and launch.url is not None
        self.questions = QuestionRouter(channel)
        self.subscriptions = Subscriptions(self)
        self.users = 0
        # How many of those are calls, and not watches.
        self.calls = 0
        self.last_used = time.monotonic()
        self.has_served = self.is_being_stopped = False
        self.closing: asyncio.Task[None] | None = None
        # How long the latest listing of tools may be relied on, where the server has said.
        self.tools_fresh_s = math.inf
        # By cursor, as they came and as they were read. The same bytes give the same objects.
        self._tool_pages: dict[str | None, tuple[msgspec.Raw, Params]] = {}
        self._meta = modern_meta(channel)
        self._listing_s = listing_s
        self._close_channel = close_channel
        self._on_tools_changed = on_tools_changed
        self._retired = False
        self._subscription: asyncio.Task[None] | None = None
        channel.on_notification = self._on_notification
        tools = info.capabilities.get("tools")
        if self.modern and isinstance(tools, dict) and tools.get("listChanged"):
            self._subscription = spawn(self._subscribe())

    def __enter__(self) -> None:
        self.users += 1

    def __exit__(self, *exception: object) -> None:
        self.users -= 1
        self.last_used = time.monotonic()
        if self._retired and not self.users:
            self.close()

    def begin_call(self) -> None:
        """Count a call as under way, and keep the connection open for it, until `end_call`."""
        self.calls += 1
        self.__enter__()

    def end_call(self) -> None:
        self.calls -= 1
        self.__exit__()

    def retire(self) -> None:
        """Close once the calls under way have finished."""
        self._retired = True
        self.subscriptions.end_all()
        if not self.users:
            self.close()

    def stop(self, patience_s: float) -> asyncio.Task[None]:
        """Close, also with calls under way. They get `patience_s` to finish."""
        self.is_being_stopped = True
        return self.close(patience_s)

    def close(self, patience_s: float = 0) -> asyncio.Task[None]:
        if self._subscription:
            self._subscription.cancel()
        self.closing = self.closing or spawn(self._close_after_calls(patience_s))
        return self.closing

    async def _close_after_calls(self, patience_s: float) -> None:
        """Wait up to `patience_s` for the calls under way, and then close the channel."""
        deadline = time.monotonic() + patience_s
        # One that waits for a person would only use up the time.
        while self.calls > self.questions.calls_that_wait() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_AGAIN_S)
        await self._close_channel(self.channel)

    def start(
        self, method: str, params: Params, listener: ProgressListener | None = None, headers: Headers | None = None
    ) -> Exchange:
        """Send a request, with the `_meta` and the HTTP headers that the modern era needs."""
        if self.modern:
            params = {**params, "_meta": params["_meta"] | self._meta if "_meta" in params else self._meta}
        if self.uses_headers:
            from mcp.shared.inbound import encode_header_value

            headers = {**(headers or {}), "Mcp-Method": method}
            name = params.get(_NAME_IN_HEADER.get(method, ""))
            if isinstance(name, str):
                headers["Mcp-Name"] = encode_header_value(name)
        return self.channel.start(method, params, listener, headers)

    async def request(self, method: str, params: Params) -> Params:
        """Make a request that changes nothing and should be quick, under the timeout for listings."""
        async with self._within(self._listing_s(), method):
            return (await self._fetch(method, params))[0]

    async def ping(self) -> None:
        """Check that the server answers at all. Raises if it does not."""
        # An error is an answer too.
        with contextlib.suppress(RpcError):
            async with self._within(min(_PING_S, self._listing_s()), "ping"):
                await self._fetch("server/discover" if self.modern else "ping", {})

    async def list_all(self, method: str) -> list[Params]:
        """Fetch every page of a listing, with each item once. A server that lacks the method has none."""
        key, identity = LISTINGS[method]
        items: dict[str, Params] = {}
        cursors: set[str] = set()
        params: Params = {}
        total_bytes = 0
        while True:
            try:
                async with self._within(self._listing_s(), method):
                    page, size = await self._fetch(method, params)
            except RpcError as error:
                if error.code == METHOD_NOT_FOUND and not cursors:
                    return []
                # An empty cursor is a cursor, but some servers mean the end by it.
                if params == {"cursor": ""} and error.code == INVALID_PARAMS:
                    return list(items.values())
                raise
            if key == "tools":
                self.tools_fresh_s = min(self._fresh_s(page), self.tools_fresh_s if cursors else math.inf)
            known = len(items)
            for item in self._items(page, key, identity):
                items.setdefault(item[identity], item)
            total_bytes += size
            too_many = len(cursors) > MAX_TOOLS or (key == "tools" and len(items) > MAX_TOOLS)
            if too_many or total_bytes > MAX_MESSAGE_BYTES:
                limit = f"{MAX_TOOLS:,} tools, as many pages, and {MAX_MESSAGE_BYTES // MIB} MiB"
                raise McpProtocolError(
                    f"`{self.channel.server}` lists too many {key}: the limit is {limit}. "
                    "`tools` and `messageMb` in CODEMODE_LIMITS raise it."
                )
            cursor = page.get("nextCursor")
            repeats_itself = page.get(key) and len(items) == known
            if not isinstance(cursor, str) or cursor in cursors or repeats_itself:
                return list(items.values())
            cursors.add(cursor)
            params = {"cursor": cursor}

    def _fresh_s(self, page: Params) -> float:
        """Return how long a listing of tools may be relied on, by its `ttlMs`."""
        ttl_ms = page.get("ttlMs")
        if type(ttl_ms) not in (int, float):
            return math.inf
        if ttl_ms and ttl_ms > 0:
            return float(min(ttl_ms, 2**53)) / 1000
        return math.inf if self._subscription and not self._subscription.done() else _ALWAYS_STALE_S

    def _items(self, page: Params, key: str, identity: str) -> list[Any]:
        """Return a page's items, without those that lack the field that identifies them."""
        listed = page.get(key) or []
        if not isinstance(listed, list):
            raise McpProtocolError(f"`{self.channel.server}` gave an invalid listing: `{key}` is not a list.")
        named = [item for item in listed if isinstance(item, dict) and isinstance(item.get(identity), str)]
        if len(named) < len(listed):
            self.channel.log.event(f"left out {len(listed) - len(named)} of its {key}, which have no {identity}")
        return named

    async def _fetch(self, method: str, params: Params) -> tuple[Params, int]:
        """Make one request, and return its decoded result and its size.

        A page of tools that is unchanged is not decoded again.
        """
        with self:
            exchange = self.start(method, params)
            try:
                raw = await exchange.outcome()
            finally:
                self.channel.cancel(exchange)
        cursor = params.get("cursor")
        known = self._tool_pages.get(cursor) if method == "tools/list" else None
        if method != "tools/list":
            result = read_object(self.channel.server, method, raw)
        elif known and known[0] == raw:
            result = known[1]
        else:
            result = read_object(self.channel.server, method, raw)
            # From a page that has changed on, the cursors may be others.
            while cursor in self._tool_pages:
                self._tool_pages.popitem()
            self._tool_pages[cursor] = raw, result
        if method in LISTINGS and result.get("resultType") not in (None, "complete"):
            raise McpProtocolError(f"`{self.channel.server}` answered {method} with an unknown `resultType`.")
        return result, len(raw)

    @contextlib.asynccontextmanager
    async def _within(self, seconds: float, method: str) -> Any:
        """Limit the block to `seconds`, and raise McpTimeoutError with advice after that."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            name = self.channel.server
            raise McpTimeoutError(
                f"`{name}` did not answer {method} within {seconds:g} s. "
                f'If it is just slow, raise "listTimeoutMs". If it is stuck, run `codemode servers restart {name}`.',
                server=name,
            ) from None

    def _on_notification(self, method: str, params: Params) -> None:
        """Handle a server's notification: changed tools, a withdrawn question, a log line, or a changed resource."""
        if method == "notifications/tools/list_changed":
            self._on_tools_changed(not params.get("missed"))
            if params.get("missed"):
                self.subscriptions.end_all()
        elif method == "notifications/cancelled":
            self.questions.withdraw(params.get("requestId"))
        elif method == "notifications/message":
            self.channel.log.event(f"{params.get('level')}: {params.get('data')}")
        else:
            self.subscriptions.on_notification(method, params)

    async def _subscribe(self) -> None:
        """Keep listening for changes to a modern server's tools, and listen again with backoff when the stream ends."""
        delay_s = 1.0
        while not self.channel.failure:
            try:
                await self.start("subscriptions/listen", {"notifications": {"toolsListChanged": True}}).outcome()
            except McpProtocolError:
                return
            except McpError:
                pass
            await asyncio.sleep(delay_s)
            delay_s = min(delay_s * 2, _MAX_LISTEN_DELAY_S)
            self._on_tools_changed(False)
