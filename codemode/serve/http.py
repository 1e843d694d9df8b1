"""`serve --http`: who may come in, and how the server starts and ends."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from codemode.agents.embedded import EmbeddedServer
from codemode.errors import McpConfigError
from codemode.serve.options import CellOptions, HttpOptions
from codemode.serve.signals import ending_signal
from codemode.serve.token_deadlines import TokenDeadlines
from codemode.serve.user_servers import UserServers
from codemode.serve.users import Users
from codemode.system.startup import allow_many_descriptors

log = logging.getLogger(__name__)
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_MAX_REQUESTS_OF_A_USER = 64
_TICK_S = 0.25
# A connection without a token does not last, so its client should not count on it.
_CLOSE = {"Connection": "close"}
_DISCARD_S = 0.5
_MAX_DISCARDED_BYTES = 64 * 1024
_COLLECTING_S = 3


class _Gate:
    """The ASGI application: checks a request's host, origin and token, and passes it to its user's server."""

    def __init__(
        self, users: Users, servers: UserServers, deadlines: TokenDeadlines, security: TransportSecurityMiddleware
    ) -> None:
        self._users = users
        self._deadlines = deadlines
        self._servers = servers
        self._security = security

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._serve(Request(scope, receive), receive, send)
        if refusal:
            await refusal(scope, receive, send)

    async def _serve(self, request: Request, receive: Receive, send: Send) -> Response | None:
        """Pass a request to its user's server and return None; or return the refusal or health check to
        send instead.
        """
        path, draining = request.scope["path"].rstrip("/"), self._servers.draining
        if path == "/health":
            return JSONResponse({"status": "draining" if draining else "ok"}, 503 if draining else 200, _CLOSE)
        if wrong := await self._security.validate_request(request):
            header, option = ("Host", "--allow-host") if wrong.status_code == 421 else ("Origin", "--allow-origin")
            return _refusal(wrong.status_code, f"This {header} is not allowed. The operator can add it with {option}.")
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        try:
            user = self._users.holder_of(token.strip()) if scheme.lower() == "bearer" else None
        except McpConfigError as error:
            log.error("%s", error)
            return _refusal(503, "The list of users cannot be read. Tell the operator.")
        if user is None:
            await _discard_short_body(request)
            advice = "Send `Authorization: Bearer TOKEN`, with a token from `codemode users add`."
            return _refusal(401, advice, {"WWW-Authenticate": 'Bearer realm="codemode"', **_CLOSE})
        self._deadlines.admit(request.scope["client"])
        if path != "/mcp":
            return _refusal(404, "The server is at /mcp.")
        user_server = await self._servers.of(user)
        if user_server.requests >= _MAX_REQUESTS_OF_A_USER:
            return _refusal(429, f"You have {user_server.requests} requests open. Wait for some.", {"Retry-After": "1"})
        # A GET is a legacy session's stream, which stays open and is bounded with the sessions.
        counted = request.method != "GET"
        user_server.requests += counted
        try:
            await user_server.manager.handle_request(request.scope, receive, send)
        finally:
            user_server.requests -= counted
        return None


async def _discard_short_body(request: Request) -> None:
    """Read a request's body, if that is quick. Closing with it unread resets the connection, and loses our answer."""
    size = 0
    with contextlib.suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_S):
            async for chunk in request.stream():
                size += len(chunk)
                if size > _MAX_DISCARDED_BYTES:
                    return


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": message}}, status, headers)


def _security_for(options: HttpOptions) -> TransportSecurityMiddleware:
    """Build the check of a request's host and origin."""
    own = f"[{options.host}]" if ":" in options.host else options.host
    hosts = [form for name in (*_LOOPBACK, own, *options.allowed_hosts) for form in (name, f"{name}:*")]
    # A URL that is copied from a browser ends in a slash, which an Origin never does.
    named = [origin.removesuffix("/") for origin in options.allowed_origins]
    origins = [*(f"http://{host}:{options.port}" for host in _LOOPBACK), *named]
    return TransportSecurityMiddleware(
        TransportSecuritySettings(enable_dns_rebinding_protection=True, allowed_hosts=hosts, allowed_origins=origins)
    )


def _for_browsers(app: ASGIApp, security: TransportSecurityMiddleware) -> ASGIApp:
    """Answer the preflights of the allowed origins, which carry no token, and let their pages read our replies."""
    with_cors = CORSMiddleware(
        app,
        # It only sees those that `security` has passed, so that the two cannot disagree.
        allow_origin_regex=".*",
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id", "WWW-Authenticate", "Retry-After"],
    )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        is_allowed_page = "origin" in request.headers and await security.validate_request(request) is None
        await (with_cors if is_allowed_page else app)(scope, receive, send)

    return serve


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise McpConfigError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another address.") from None


async def serve_http(users: Users, cells: CellOptions, options: HttpOptions, announce: Callable[[int], None]) -> None:
    """Serve until a signal, and then let running cells finish. `announce` gets the port."""
    allow_many_descriptors()
    servers, signalled = UserServers(cells, options), ending_signal()
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(options.host, options.port))
        stack.push_async_callback(servers.close)
        await servers.start()
        deadlines, security = TokenDeadlines(), _security_for(options)
        gate = _Gate(users, servers, deadlines, security)
        server = EmbeddedServer(
            _for_browsers(gate, security) if options.allowed_origins else gate,
            http=deadlines.protocol(),
            lifespan="off",
            # A request's `client` must stay the connection that it came on.
            proxy_headers=False,
            # Longer than a client's or a proxy's, or a request could be sent on a connection that we are closing.
            timeout_keep_alive=120,
        )
        serving = asyncio.create_task(server.serve([listener]))
        announce(listener.getsockname()[1])
        while not (signalled.is_set() or serving.done()):
            await _do_upkeep(users, servers)
        servers.draining = True
        signalled.clear()
        deadline = asyncio.get_running_loop().time() + options.drain_s
        while (
            not (servers.are_quiet(_COLLECTING_S) or signalled.is_set())
            and asyncio.get_running_loop().time() < deadline
        ):
            await _do_upkeep(users, servers)
        server.should_exit = True
        await servers.close()
        await serving


async def _do_upkeep(users: Users, servers: UserServers) -> None:
    """Wait a tick, then close the servers of removed users, and the kernels that have been idle too long."""
    await asyncio.sleep(_TICK_S)
    # While the file cannot be read, every request is refused, and nobody loses their kernel.
    with contextlib.suppress(McpConfigError):
        await servers.keep_only(users.all())
    await servers.expire_idle()
