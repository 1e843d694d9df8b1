"""Streamable HTTP: each request is a POST, answered with JSON or with a stream of events."""

import asyncio
import contextlib

import httpx2

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpConnectionError, McpError
from codemode_daemon.transports.channel import TOO_LARGE, Exchange, Headers, HttpStatusError, may_have_run
from codemode_daemon.transports.web import media_type
from codemode_daemon.transports.web_channel import BRIEF_S, EVENT_STREAM, POSTING, WebChannel

_SESSION = "Mcp-Session-Id"
_MAX_RESUMPTIONS = 2
_MAX_LISTEN_DELAY_S = 60.0


class _Position:
    """Where to pick up a stream that broke."""

    last_event_id = ""
    retry_s = 0.25
    events = 0

    def headers(self) -> Headers:
        resumable = self.last_event_id and self.last_event_id.isascii() and self.last_event_id.isprintable()
        return {"Accept": EVENT_STREAM} | ({"Last-Event-ID": self.last_event_id} if resumable else {})


class HttpChannel(WebChannel):
    _has_own_stream = False

    @property
    def _has_session(self) -> bool:
        return _SESSION in self.headers

    async def open(self) -> None:
        self.log.start("connecting over Streamable HTTP")

    async def begin_session(self) -> None:
        """Send `notifications/initialized`, open the stream for the server's messages, and wait briefly for it."""
        # In order: requests are separate POSTs, and could overtake the notification or the stream that they rely on.
        initialized = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'
        await self._deliver(initialized, None, POSTING | self.headers)
        listening = asyncio.Event()
        self._run(self._listen(listening))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.5):
                await listening.wait()

    async def _post(self, data: bytes, exchange: Exchange | None, headers: Headers) -> None:
        """POST one message and read its reply. If the reply's stream breaks, try to resume it."""
        position = _Position()
        if exchange and exchange.method == "initialize":
            # A greeting that was refused may have come with one.
            self.headers.pop(_SESSION, None)
            headers.pop(_SESSION, None)
        try:
            async with self._post_stream(data, exchange, headers) as response:
                if response.status_code == 202 and self._has_own_stream:
                    return  # The reply follows there.
                await self._take_response(response, exchange, position)
        except McpConnectionError:
            if not position.last_event_id:
                raise
        if exchange and not exchange.done:
            await self._resume(exchange, position)

    async def _take_response(self, response: httpx2.Response, exchange: Exchange | None, position: _Position) -> None:
        """Read a POST's response, which is JSON or a stream of events, and pass on its messages."""
        kind = media_type(response)
        if not response.is_success:
            await self._refused(response, exchange)
        if exchange is None:
            await self._web.error_body(response)
            return
        session = response.headers.get(_SESSION) if exchange.method == "initialize" else None
        if session:
            self.headers[_SESSION] = session
        if kind == EVENT_STREAM:
            await self._take_events(response, exchange, position)
            return
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if kind != "application/json" and bytes(body[:100]).lstrip()[:1] not in (b"", b"{"):
                break
            if len(body) > MAX_MESSAGE_BYTES:
                self._reject(b"", TOO_LARGE, exchange)
                return
        # Frameworks and proxies mislabel JSON, so a message is known by its start.
        if kind != "application/json" and not body[:100].lstrip().startswith(b"{"):
            raise self._web.refusal(response, bytes(body[: 64 * 1024]))
        self._receive(body, exchange)
        self._reject(b"", "it does not answer the request", exchange)

    async def _take_events(self, response: httpx2.Response, carrier: Exchange | None, position: _Position) -> None:
        """Pass on each message of an event stream, and keep `position` up to date for resuming it."""
        try:
            async with asyncio.timeout(None) as lingering:
                async for event in httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES):
                    if event.event == "endpoint" and not self.protocol_version:
                        raise self._speaks_sse(response)
                    position.events += 1
                    position.last_event_id = event.id or position.last_event_id
                    position.retry_s = position.retry_s if event.retry is None else min(event.retry, 60_000) / 1000
                    if event.event == "message" and event.data:
                        self._receive(event.data.encode(), carrier)
                    # Reading to the end lets the connection be used again, but some servers never end it.
                    if carrier and carrier.done and lingering.when() is None:
                        lingering.reschedule(asyncio.get_running_loop().time() + BRIEF_S)
        except httpx2.SSEError:
            self._reject(b"", TOO_LARGE, carrier)
        except TimeoutError:
            return

    def _speaks_sse(self, response: httpx2.Response) -> HttpStatusError:
        """Build the error for a server that answered a POST by opening an SSE stream.

        Some servers of the older transport do that, and never answer on it.
        """
        message = f'`{self.server}` answered a POST by opening an SSE stream. Set "type" to "sse".'
        error = HttpStatusError(message, server=self.server)
        error.status = response.status_code
        return error

    async def _resume(self, exchange: Exchange, position: _Position) -> None:
        """Ask for the rest of a broken stream. This fetches the reply; it does not repeat the request."""
        failures = 0
        while position.last_event_id and not exchange.done and failures < _MAX_RESUMPTIONS:
            await asyncio.sleep(position.retry_s)
            seen = position.events
            try:
                async with self._web.stream("GET", self.headers | position.headers()) as response:
                    if not response.is_success or media_type(response) != EVENT_STREAM:
                        break
                    await self._take_events(response, exchange, position)
            except McpError:
                pass
            failures = 0 if position.events > seen else failures + 1
        raise may_have_run(McpConnectionError(f"`{self.server}` hung up without an answer.", server=self.server))

    async def _listen(self, listening: asyncio.Event) -> None:
        """Keep open the legacy GET stream, for messages that belong to no request, reconnecting with backoff."""
        position = _Position()
        delay_s = 1.0
        while not self.failure:
            try:
                async with self._web.stream("GET", self.headers | position.headers()) as response:
                    listening.set()
                    if response.is_success and media_type(response) == EVENT_STREAM:
                        self._has_own_stream = True
                        await self._take_events(response, None, position)
                    elif response.status_code < 500 and response.status_code not in (409, 429):
                        return
            except McpError:
                listening.set()
            await asyncio.sleep(max(delay_s, position.retry_s))
            delay_s = min(delay_s * 2, _MAX_LISTEN_DELAY_S)
            # A change may have been announced while nobody listened.
            self.on_notification("notifications/tools/list_changed", {"missed": True})

    async def _say_goodbye(self) -> None:
        if _SESSION in self.headers:
            async with self._web.stream("DELETE", self.headers):
                pass
