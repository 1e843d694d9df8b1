"""Lets cells call functions that live in this process: they become a private server, which the daemon reaches."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from typing import Any

from codemode.agents.embedded import EmbeddedServer
from codemode.agents.functions import FunctionTool, function_server
from codemode.base.limits import MAX_MESSAGE_BYTES


@contextlib.asynccontextmanager
async def serve_on_loopback(tools: Mapping[str, FunctionTool]) -> AsyncIterator[dict[str, Any]]:
    """Serve the tools over HTTP on loopback, and yield the server's entry. Its header keeps out other users."""
    key = f"Bearer {secrets.token_urlsafe(32)}"
    inner = function_server(tools).streamable_http_app(
        json_response=True, stateless_http=True, max_request_body_size=MAX_MESSAGE_BYTES
    )

    async def app(scope: Any, receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, key.encode()):
            await inner(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = EmbeddedServer(app)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            yield {"url": url, "type": "http", "headers": {"Authorization": key}}
        finally:
            server.should_exit = True
            await serving
