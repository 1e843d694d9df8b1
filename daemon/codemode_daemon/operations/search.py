"""Search over the stored snapshots, as the client may see them."""

import asyncio
import time
from typing import NamedTuple
from weakref import WeakKeyDictionary

from codemode.schema.signature import hit_for
from codemode.values import CatalogEntry, SearchHit, SearchResult
from codemode.wire import operations as ops
from codemode_daemon.catalog.search import Index
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.discovery import catalog_entry, chosen, relist_all
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.wording import words
from codemode_daemon.servers.server import Server

_FIRST_WAIT_S = 10.0
_LATER_WAIT_S = 0.5
_MAX_INDEXES = 4


class _Built(NamedTuple):
    entries: list[CatalogEntry]
    task: asyncio.Task[Index]


class SearchOperations:
    def __init__(self) -> None:
        self._indexes: list[_Built] = []
        self._first_tried: WeakKeyDictionary[Server, float] = WeakKeyDictionary()

    @handles(ops.Search, Role.SANDBOX)
    async def search(self, op: ops.Search, caller: Caller) -> SearchResult:
        """Search the tools of every server that the caller may use, and say which servers could not be searched."""
        failures = await self._discover(caller)
        entries = {server.name: catalog_entry(caller, server) for server in chosen(caller, None)}
        index = await self._index([entry for entry in entries.values() if entry.tools])
        unavailable = {
            name: failures.get(name) or entry.error or "It is still connecting."
            for name, entry in entries.items()
            if entry.tools is None
        }
        return SearchResult(await asyncio.to_thread(_hits, index, entries, op), unavailable)

    async def _discover(self, caller: Caller) -> dict[str, str]:
        """List the servers never seen, and say why some could not be. One that hangs holds up only the first search."""
        unseen, now = (
            [candidate for candidate in caller.client.access.servers().values() if candidate.catalog.unseen],
            time.monotonic(),
        )
        if not unseen:
            return {}
        latest = max(self._first_tried.setdefault(server, now) for server in unseen)
        listing = spawn(relist_all(caller, unseen, _FIRST_WAIT_S))
        await asyncio.wait([listing], timeout=None if now < latest + _FIRST_WAIT_S else _LATER_WAIT_S)
        return {name: words(error, name) for name, error in listing.result().items()} if listing.done() else {}

    async def _index(self, entries: list[CatalogEntry]) -> Index:
        """Return the search index for these listings, building it in a thread unless a recent one matches."""

        # Policy hands out the same list of tools for as long as nothing about them has changed.
        def key(listed: list[CatalogEntry]) -> list[tuple[str, int]]:
            return [(entry.name, id(entry.tools)) for entry in listed]

        built = next((built for built in self._indexes if key(built.entries) == key(entries)), None)
        if built is None:
            built = _Built(entries, asyncio.create_task(asyncio.to_thread(Index, entries)))
            self._indexes = [built, *self._indexes[: _MAX_INDEXES - 1]]
        return await asyncio.shield(built.task)

    def forget_indexes(self) -> None:
        self._indexes = []


def _hits(index: Index, entries: dict[str, CatalogEntry], op: ops.Search) -> list[SearchHit]:
    found = {(server.name, tool.name): tool for query in op.queries for server, tool in index.search(query, op.limit)}
    return [hit_for(entries[server], tool, index.namesakes(server, name)) for (server, name), tool in found.items()]
