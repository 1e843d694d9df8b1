"""Listing many servers at once, and what is known of them afterwards."""

import asyncio
from collections.abc import Sequence

from codemode.errors import McpError, McpTimeoutError
from codemode.values import CatalogEntry
from codemode_daemon.clients.client import Caller
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.wording import words
from codemode_daemon.servers.naming import origin_of
from codemode_daemon.servers.server import Server

_AT_A_TIME = 4
# A server that is slower than this stops holding up the others.
_TURN_S = 3.0


def use(caller: Caller, server: str) -> Server:
    """Return a server that the caller may start or contact. Raises if it may not."""
    return caller.client.access.use(server, caller.environ)


def chosen(caller: Caller, server: str | None) -> list[Server]:
    """Return the named server in a list, or with None all that are enabled."""
    access = caller.client.access
    if server is not None:
        return [access.find(server)]
    return [candidate for candidate in access.servers().values() if not candidate.disabled]


async def relist_all(caller: Caller, servers: Sequence[Server], patience_s: float | None = None) -> dict[str, McpError]:
    """List these servers afresh, a few at a time, and return the failures by name."""
    turns = asyncio.Semaphore(_AT_A_TIME)
    failures: dict[str, McpError] = {}

    async def relist(server: Server) -> None:
        try:
            async with turns:
                listing = spawn(caller.client.access.relist(use(caller, server.name), caller.environ))
                await asyncio.wait([listing], timeout=_TURN_S)
            await asyncio.wait([listing], timeout=patience_s)
            if not listing.done():
                raise McpTimeoutError(f"`{server.name}` is still connecting. Try again in a moment.")
            listing.result()
        except McpError as error:
            failures[server.name] = error

    await asyncio.gather(*(relist(server) for server in servers if not server.disabled))
    return failures


def catalog_entry(caller: Caller, server: Server, failure: McpError | None = None) -> CatalogEntry:
    """Build a server's catalog entry from what is stored, as the caller may see it."""
    entry, failure = CatalogEntry(server.name), failure or server.error
    try:
        entry.origin = origin_of(server.usable_entry())
        if snapshot := server.catalog.snapshot:
            exposed, shapes = caller.client.access.tools(server), server.catalog.shapes.current()
            entry.instructions, entry.implementation = snapshot.server.instructions, snapshot.server.implementation
            tools = exposed.by_name.items() if shapes else ()
            entry.tools = exposed.shown
            entry.observed = {name: shapes[tool.real.name] for name, tool in tools if tool.real.name in shapes}
    except McpError as error:
        failure = error
    entry.error = words(failure, server.name) if failure else None
    return entry
