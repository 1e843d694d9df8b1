"""What the two HTTP transports share: a task for each message, and finding out that a session has died."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn

import httpx2

from codemode.errors import McpAuthRequiredError, McpConnectionError, McpError
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.server_log import ServerLog
from codemode_daemon.transports.channel import (
    METHOD_NOT_FOUND,
    Channel,
    Exchange,
    Headers,
    HttpStatusError,
    RpcError,
    SessionLostError,
    UndeliveredError,
    undelivered,
)
from codemode_daemon.transports.web import DeniedAfterReadingError, Web, rpc_error_in

EVENT_STREAM = "text/event-stream"
POSTING = {"Accept": f"application/json, {EVENT_STREAM}", "Content-Type": "application/json"}
BRIEF_S = 2.0
_NOTIFICATION_S = 10.0
# The protocol says 404 for a session that is gone; widely used servers say 400.
_SESSION_GONE = (400, 404, 410)
# These can mean the same, but only of a session that has served: a new one would be refused alike.
_SESSION_SUSPECT = (401, 403, 409, 422, 500)
# Such words only make us look. They prove nothing.
_ABOUT_SESSION = re.compile(r"session|initiali[sz]", re.IGNORECASE)
# Any other refusal makes us look too, but a run of them must not double the server's load.
_CHECK_EVERY_S = 2.0
_HANDSHAKE = ("initialize", "server/discover")


class WebChannel(Channel):
    """The base of both HTTP channels."""

    def __init__(self, server: str, log: ServerLog, web: Web, try_new_session: Callable[[], Awaitable[bool]]) -> None:
        """`try_new_session` opens and closes another session, and says whether that one was served."""
        super().__init__(server, log)
        self._web = web
        self._try_new_session = try_new_session
        self._endpoint = web.url
        self._forgotten = False
        # The methods that this session has answered, after its handshake.
        self._served: set[str] = set()
        # While it runs, only its own request goes out.
        self._checking: asyncio.Task[None] | None = None
        self._check_id = 0
        self._next_check_at = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        self._posts: dict[int, asyncio.Task[None]] = {}
        self._closing: asyncio.Task[None] | None = None

    @property
    def _has_session(self) -> bool:
        raise NotImplementedError

    async def _post(self, data: bytes, exchange: Exchange | None, headers: Headers) -> None:
        raise NotImplementedError

    def _run(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = spawn(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _transmit(self, data: bytes, exchange: Exchange | None, headers: Headers | None) -> None:
        task = self._run(self._deliver(data, exchange, POSTING | self.headers | (headers or {})))
        if exchange:
            self._posts[exchange.id] = task

    async def _deliver(self, data: bytes, exchange: Exchange | None, headers: Headers) -> None:
        """POST one message, and settle its request with any error. It first waits for any check of the session."""
        try:
            if self._checking and exchange and exchange.id != self._check_id:
                await asyncio.wait([self._checking])
                if self.failure:
                    raise undelivered(self.failure)
            async with asyncio.timeout(None if exchange else _NOTIFICATION_S):
                await self._post(data, exchange, headers)
        except DeniedAfterReadingError as denial:
            if await self._session_is_dead(401):
                self._fail(self._session_lost())
            if exchange:
                self._settle(exchange, denial.error)
        except McpError as error:
            # With a sign-in, a 401 ends here and not in `_refused`.
            if exchange and isinstance(error, McpAuthRequiredError) and await self._session_is_dead(401):
                error = self._session_lost()
            if isinstance(error, UndeliveredError):
                self._fail(error)
            if exchange:
                self._settle(exchange, error)
        except TimeoutError:
            self.log.event("did not take a notification")
        finally:
            if exchange:
                self._posts.pop(exchange.id, None)

    def _abandon(self, exchange: Exchange) -> bool:
        if task := self._posts.pop(exchange.id, None):
            task.cancel()
        return False

    def _post_stream(
        self, data: bytes, exchange: Exchange | None, headers: Headers
    ) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        """POST a message and open its response, with a limit on how often a refused token is renewed."""
        write_id = exchange.id if exchange and exchange.may_write else None
        # Where the session is what is refused, more new tokens would only make the issuer wary.
        renewals = 1 if self._has_session and self._served else 2
        return self._web.stream("POST", headers, data, self._endpoint, write_id, renewals)

    def _settle(self, exchange: Exchange, error: McpError | None) -> None:
        """Finish a request. If its error suggests that the session has died, start checking that."""
        if exchange.id not in self.pending:
            return
        if error is None:
            self._web.has_worked = True
            if exchange.method not in _HANDSHAKE:
                self._served.add(exchange.method)
        elif self._may_be_over(error, exchange.method) and not (self._checking or self.failure):
            self._checking = self._run(self._check_session())
        super()._settle(exchange, error)

    def _may_be_over(self, error: McpError, method: str) -> bool:
        """Return whether an error is reason to check the session: it mentions one, or no check has been made lately."""
        if not (self._served and self.cancels_by_notification and self._is_refusal(error, method)):
            return False
        return _speaks_of_session(error) or (self._has_session and time.monotonic() >= self._next_check_at)

    def _is_refusal(self, error: McpError, method: str) -> bool:
        """Return whether a dead session could explain this error.

        A rate limit, a needed sign-in or an unknown method cannot.
        """
        if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
            return method in self._served
        # A rate limit is to be waited out, not dodged with a new session.
        is_rate_limit = isinstance(error, HttpStatusError) and error.status == 429
        return not (is_rate_limit or isinstance(error, McpAuthRequiredError))

    async def _check_session(self) -> None:
        """Give up the session if it is what the server refuses, so that the next call starts a new one."""
        try:
            if await self._is_session_refused():
                self._fail(self._session_lost())
        finally:
            self._checking = None
            self._next_check_at = time.monotonic() + _CHECK_EVERY_S

    async def _is_session_refused(self) -> bool:
        """Return whether the server refuses this session in particular: a listing fails on it, and works on a
        new one.
        """
        refusal = await self._refusal_of_a_listing()
        if refusal is None:
            return False
        if _speaks_of_session(refusal):
            return True
        # An outage refuses a new session too. Ours is tried again, since the outage may just have ended.
        return await self._try_new_session() and await self._refusal_of_a_listing() is not None

    async def _refusal_of_a_listing(self) -> McpError | None:
        """Send `tools/list` as a probe, and return its error if a dead session could explain that."""
        if self.failure:
            return None
        self._check_id = self._last_id + 1
        listing = self.start("tools/list", {})
        try:
            async with asyncio.timeout(_NOTIFICATION_S):
                await listing.outcome()
        except TimeoutError:
            return None
        except McpError as error:
            return error if self._is_refusal(error, listing.method) else None
        finally:
            self.cancel(listing, quietly=True)
        return None

    def _session_lost(self) -> SessionLostError:
        return SessionLostError(f"`{self.server}` has forgotten our session.", server=self.server)

    async def _refused(self, response: httpx2.Response, exchange: Exchange | None) -> NoReturn:
        """Raise the right error for a response that carries no result: a lost session, a JSON-RPC error or an HTTP
        status.
        """
        body, status = await self._web.error_body(response), response.status_code
        error, request_id = rpc_error_in(body)
        # A gateway's 5xx and a limiter's 429 may bear the id too, without being the tool's answer.
        is_answer = exchange is not None and request_id == str(exchange.id) and 400 <= status < 500 and status != 429
        # The 401 of a request that nothing answered is looked into by `_deliver`.
        if (is_answer or status != 401) and await self._session_is_dead(status):
            # A tool may end its own session, and then answer or crash.
            if not (exchange and exchange.may_write and (is_answer or status in (409, 422, 500))):
                raise self._session_lost()
            self._fail(self._session_lost())
        if is_answer or (error and exchange and status in (400, 404)):
            raise RpcError.from_reply(self.server, error, names_request=is_answer)
        raise self._web.refusal(response, body)

    async def _session_is_dead(self, status: int) -> bool:
        """Probe whether the session has expired, with a harmless request.

        A tool that has run can give the same `status`.
        """
        telling = status in _SESSION_GONE or (status in _SESSION_SUSPECT and bool(self._served))
        if not (telling and self._has_session and self.protocol_version):
            return False
        if self._forgotten:
            return True
        probe = b'{"jsonrpc":"2.0","id":"probe-%s","method":"tools/list"}' % os.urandom(4).hex().encode()
        with contextlib.suppress(McpError, TimeoutError):
            async with (
                asyncio.timeout(_NOTIFICATION_S),
                self._web.stream("POST", POSTING | self.headers, probe, self._endpoint, renewals=0) as response,
            ):
                self._forgotten = self._forgotten or response.status_code in (status, *_SESSION_GONE)
        return self._forgotten

    async def _say_goodbye(self) -> None:
        """Tell the server that we are leaving, if the transport has a way."""

    async def close(self) -> None:
        self._closing = self._closing or spawn(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        """Fail the open requests, stop the streams, end the session if it is healthy, and close the client."""
        healthy = not self.failure
        self._lose_all(McpConnectionError(f"`{self.server}` was disconnected.", server=self.server))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if healthy:
            with contextlib.suppress(McpError, TimeoutError):
                await asyncio.wait_for(self._say_goodbye(), BRIEF_S)
        await self._web.close()


def _speaks_of_session(error: McpError) -> bool:
    return isinstance(error, RpcError) and bool(_ABOUT_SESSION.search(error.server_message))
