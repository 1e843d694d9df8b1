"""Search over what is not a tool: resources, prompts and skills."""

import asyncio
import contextlib
import json
import time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from codemode.base.text import one_line
from codemode.errors import McpError
from codemode.values import CatalogEntry, McpTool, OtherHit, Skill
from codemode.wire import operations as ops
from codemode_daemon.catalog.search import Index
from codemode_daemon.catalog.terms import terms
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.discovery import chosen, use
from codemode_daemon.operations.skills import SkillOperations
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.store import Store
from codemode_daemon.servers.server import Server
from codemode_daemon.transports.connection import Connection

_CAPABILITY = {"resources/list": "resources", "resources/templates/list": "resources", "prompts/list": "prompts"}
_MAX_ITEMS = 1000
_HITS = 3
_AT_A_TIME = 4
_WAIT_S = 5.0
_FRESH_S = 30.0


class _Offers(msgspec.Struct):
    """A server's resources and prompts, by the method that lists them. This is a stored format."""

    source: str
    items: dict[str, list[OtherHit]]


class _Candidate(NamedTuple):
    name: str
    text: str
    hit: OtherHit
    labels: list[str]


class OtherSearchOperations:
    def __init__(self, store: Store, skills: SkillOperations) -> None:
        self._store = store
        self._skills = skills
        self._turns = asyncio.Semaphore(_AT_A_TIME)
        self._private: WeakKeyDictionary[Server, _Offers] = WeakKeyDictionary()
        self._tried: WeakKeyDictionary[Server, float] = WeakKeyDictionary()

    @handles(ops.SearchOthers, Role.SANDBOX)
    async def search(self, op: ops.SearchOthers, caller: Caller) -> list[OtherHit]:
        """Find the skills, resources and prompts that match the queries, first refreshing the listings that are due."""
        listings = {server: _open_listings(caller, server) for server in chosen(caller, None)}
        servers = {server: methods for server, methods in listings.items() if methods}
        if due := [spawn(self._list(caller, server)) for server in servers if self._is_due(server)]:
            await asyncio.wait(due, timeout=_WAIT_S)
        offered = []
        for server, methods in servers.items():
            offers = self._offers(server)
            if offers:
                hits = (hit for method in methods for hit in offers.items.get(method, ()))
                offered += [_Candidate("", f"{hit.summary} {hit.usage.partition('].')[2]}", hit, []) for hit in hits]
        groups = [list(map(_of_skill, self._skills.for_cells_of(caller))), offered]
        found = await asyncio.to_thread(lambda: [match for group in groups for match in _best(group, op.queries)])
        # A skill's docstring is its author's words, as its code is.
        await caller.client.guards.receive([label for match in found for label in match.labels])
        return [match.hit for match in found]

    def _offers(self, server: Server) -> _Offers | None:
        """Return a server's stored resources and prompts, unless its command or URL has changed since."""
        offers = self._private.get(server) if server.private else self._store.get("offers", server.name, _Offers)
        return offers if offers and offers.source == server.catalog.source else None

    def _is_due(self, server: Server) -> bool:
        """Return whether to list a server now: every 30 s while it runs, and only once if it would have to
        be started.
        """
        if server.connection:
            return time.monotonic() > self._tried.get(server, -_FRESH_S) + _FRESH_S
        return server not in self._tried and not (server.error or server.catalog.unseen or self._offers(server))

    async def _list(self, caller: Caller, server: Server) -> None:
        """List a server's resources and prompts, and store them. Errors are ignored."""

        async def list_all(connection: Connection) -> dict[str, list[OtherHit]]:
            items = {}
            for method, capability in _CAPABILITY.items():
                if capability not in connection.info.capabilities:
                    continue
                with contextlib.suppress(McpError):
                    items[method] = [
                        _hit(server.name, item) for item in (await connection.list_all(method))[:_MAX_ITEMS]
                    ]
            return items

        self._tried[server] = time.monotonic()
        with contextlib.suppress(McpError):
            async with self._turns:
                offers = _Offers(server.catalog.source, await use(caller, server.name).read(caller.environ, list_all))
            if server.private:
                self._private[server] = offers
            elif offers != self._offers(server):
                self._store.put("offers", server.name, offers)


def _open_listings(caller: Caller, server: Server) -> list[str]:
    """Return the listing methods that the caller may use and that no guard applies to, since a search passes
    no guards.
    """
    try:
        features = caller.client.access.tools(server).features
    except McpError:
        return []
    allowed = {method: features[method] for method in _CAPABILITY if method in features}
    return [method for method, feature in allowed.items() if not (feature.guards or feature.watched_labels)]


def _hit(server: str, item: dict[str, Any]) -> OtherHit:
    """Make a search hit of a resource or prompt, with the line of code that fetches it."""

    def text(value: object, limit: int) -> str:
        return one_line(mask(value, server), limit) if isinstance(value, str) else ""

    if uri := text(item.get("uri") or item.get("uriTemplate"), 1000):
        call = f"read_resource({json.dumps(uri, ensure_ascii=False)})"
    else:
        listed = item["arguments"] if isinstance(item.get("arguments"), list) else []
        arguments = ", ".join(
            f'"{text(argument.get("name"), 60)}": ...' for argument in listed[:20] if isinstance(argument, dict)
        )
        call = f"get_prompt({json.dumps(text(item.get('name'), 200), ensure_ascii=False)}, {{{arguments}}})"
    about = ": ".join(
        filter(None, [text(item.get("title") or item.get("name"), 80), text(item.get("description"), 160)])
    )
    return OtherHit(f"await agent.servers[{json.dumps(server)}].{call}", about)


def _of_skill(skill: Skill) -> _Candidate:
    """Describe a saved skill as a candidate for search."""
    summary = f"A saved skill. {one_line(skill.doc, 300)}".strip()
    if skill.changed:
        summary += f" Since it was saved, {one_line(', '.join(skill.changed), 200)} changed: check before you use it."
    return _Candidate(
        skill.name,
        f"{skill.doc} {' '.join(skill.tools)}",
        OtherHit(skill.signature, summary, is_skill=True),
        skill.labels,
    )


def _best(candidates: list[_Candidate], queries: list[str]) -> list[_Candidate]:
    """Return the best candidates for each query. A hit must have half of the query's words, or two, to count at all."""
    tools = [McpTool(candidate.name, description=candidate.text) for candidate in candidates]
    index, by_tool = Index([CatalogEntry("", tools=tools)]), dict(zip(map(id, tools), candidates, strict=True))
    best = {}
    for query in queries:
        wanted = set(terms(query))
        for _, tool in index.search(query, _HITS):
            if 2 * len(wanted.intersection(terms(f"{tool.name} {tool.description}"))) >= min(len(wanted), 4):
                best[id(tool)] = by_tool[id(tool)]
    return list(best.values())
