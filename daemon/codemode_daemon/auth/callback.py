"""The loopback address that the browser comes back to."""

import asyncio
import contextlib
import html
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import h11

from codemode.config.models import OAuth
from codemode.errors import McpConfigError, McpError

_READ_TIMEOUT_S = 10
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HEADERS = [
    ("Content-Type", "text/html; charset=utf-8"),
    ("Content-Security-Policy", "default-src 'none'"),
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("Connection", "close"),
]


def redirect_uri(settings: OAuth, port: int) -> str:
    """Return the address that the issuer is given, when we listen on `port`."""
    if settings.redirect_uri:
        parts = urlsplit(settings.redirect_uri)
        # Issuers allow any port on loopback, so such an address is often registered without one.
        needs_port = parts.hostname in _LOOPBACK and parts.port is None
        return parts._replace(netloc=f"{parts.netloc}:{port}").geturl() if needs_port else settings.redirect_uri
    # A known client has a fixed address. Others get a path for each issuer, against mix-ups.
    if settings.client_id or settings.client_metadata_url:
        return f"http://{'localhost' if settings.callback_port else '127.0.0.1'}:{port}/callback"
    return f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"


async def listen(settings: OAuth, finish: Callable[[str], Awaitable[None]]) -> asyncio.Server:
    """Call `finish` with the path and query of each visit, and show the person how it went."""

    async def visit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        http = h11.Connection(h11.SERVER)
        with contextlib.closing(writer), contextlib.suppress(h11.ProtocolError, OSError):
            async with asyncio.timeout(_READ_TIMEOUT_S):
                while (request := http.next_event()) is h11.NEED_DATA:
                    http.receive_data(await reader.read(65536))
            if not isinstance(request, h11.Request):
                return
            status, text = 200, "You are signed in, and can close this tab."
            try:
                await finish(request.target.decode())
            except McpError as error:
                status, text = 400, str(error)
            page = f"<!doctype html><title>codemode</title><p>{html.escape(text)}</p>".encode()
            for event in (h11.Response(status_code=status, headers=_HEADERS), h11.Data(page), h11.EndOfMessage()):
                writer.write(http.send(event) or b"")
            await writer.drain()

    wanted = urlsplit(settings.redirect_uri or "")
    port = (wanted.port if wanted.hostname in _LOOPBACK else None) or settings.callback_port
    try:
        return await asyncio.start_server(visit, "::1" if wanted.hostname == "::1" else "127.0.0.1", port)
    except OSError as error:
        raise McpConfigError(
            f"Port {port} is not free for the sign-in. Free it, or change `oauth.callbackPort` or `oauth.redirectUri`."
        ) from error
