"""The older HTTP transport: one stream brings every message, and names the address to POST to."""

import asyncio

import httpx2

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpConnectionError, McpError, McpProtocolError
from codemode_daemon.transports.channel import Exchange, Headers
from codemode_daemon.transports.web import media_type
from codemode_daemon.transports.web_channel import EVENT_STREAM, POSTING, WebChannel

_OWN_NAMES = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "::")


class SseChannel(WebChannel):
    legacy_only = True

    @property
    def _has_session(self) -> bool:
        return True

    async def open(self) -> None:
        """Open the event stream, and wait for the server to name the URL for our POSTs."""
        self.log.start("connecting over SSE")
        endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._run(self._listen(endpoint))
        self._endpoint = await endpoint
        # A proxy may strip the start of each path, and the server then leaves it out.
        folders = self._web.url.raw_path.partition(b"?")[0].split(b"/")[:-1]
        prefixes = (b"/".join(folders[:end]) for end in range(2, len(folders) + 1))
        self._alternatives = [
            self._endpoint.copy_with(raw_path=prefix + self._endpoint.raw_path) for prefix in prefixes
        ]

    async def begin_session(self) -> None:
        await self._deliver(b'{"jsonrpc":"2.0","method":"notifications/initialized"}', None, POSTING | self.headers)

    async def _listen(self, endpoint: asyncio.Future[httpx2.URL]) -> None:
        """Read the event stream: first the endpoint to POST to, then messages. Its end fails the channel."""
        failure: McpError = McpConnectionError(f"`{self.server}` closed its event stream.", server=self.server)
        try:
            async with self._web.stream("GET", {"Accept": EVENT_STREAM}) as response:
                if not response.is_success or media_type(response) != EVENT_STREAM:
                    await self._refused(response, None)
                async for event in httpx2.EventSource(response, max_event_size=MAX_MESSAGE_BYTES):
                    if event.event == "endpoint" and not endpoint.done():
                        endpoint.set_result(self._own_address(event.data))
                    elif event.event == "message" and event.data:
                        self._receive(event.data.encode())
        except McpError as error:
            failure = error
        if not endpoint.done():
            endpoint.set_exception(failure)
        self._lose_all(McpConnectionError(failure.args[0], server=self.server))

    def _own_address(self, reference: str) -> httpx2.URL:
        """Resolve the endpoint that the server names, against our own host. Raises if it is on another host."""
        try:
            ours, url = self._web.url, self._web.url.join(reference)
            # Behind a proxy, a server names the address that it listens on. Only the path is of use to us.
            if url.host in (ours.host, *_OWN_NAMES):
                return ours.copy_with(raw_path=url.raw_path)
        except httpx2.InvalidURL:
            pass
        raise McpProtocolError(f"`{self.server}` wants its messages sent to another host. Put that host in `url`.")

    async def _post(self, data: bytes, exchange: Exchange | None, headers: Headers) -> None:
        """POST one message. If the endpoint is not found during the handshake, try it under the URL's own folders."""
        async with self._post_stream(data, exchange, headers) as response:
            is_astray = response.status_code in (404, 405) and not self.protocol_version and bool(self._alternatives)
            if not (response.is_success or is_astray):
                await self._refused(response, exchange)
            await self._web.error_body(response)
        if is_astray:
            self._endpoint = self._alternatives.pop()
            await self._post(data, exchange, headers)
