"""Finding tools: `agent.search` and `agent.describe`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from codemode.base import names
from codemode.base.text import inert, one_line
from codemode.client.options import contract_option
from codemode.client.session import Session
from codemode.contracts.contract import Contract
from codemode.errors import McpArgumentError, McpConnectionError, McpNotFoundError
from codemode.values import CatalogEntry, McpTool, SearchResult
from codemode.wire import operations as ops

_MAX_QUERIES = 50


async def read_catalog(
    session: Session, server: str | None = None, *, discover: bool = False, fresh: bool = False
) -> list[CatalogEntry]:
    return await session.request(ops.ReadCatalog(server, discover, fresh))


async def search(session: Session, queries: Sequence[str], limit: int) -> SearchResult:
    """Check the arguments, and ask the daemon to search the catalog for each query."""
    if not 0 < len(queries) <= _MAX_QUERIES or not all(isinstance(query, str) for query in queries):
        raise McpArgumentError(f'search takes 1 to {_MAX_QUERIES} strings, as in search("create an issue", limit=5).')
    if type(limit) is not int or limit < 1:
        raise McpArgumentError(f"`limit` is how many hits each query may give: a whole number from 1, not {limit!r}.")
    texts = [query[:4000].encode(errors="replace").decode() for query in queries]
    return await session.request(ops.Search(texts, min(limit, 10_000)))


def resolve(spelling: str, known: Collection[str]) -> str | None:
    """Return the known name that a spelling means, or None. Raises McpNotFoundError if it is ambiguous."""
    try:
        return names.resolve(spelling, known)
    except names.AmbiguousNameError as error:
        raise McpNotFoundError(f"{error}. Use the exact name.") from None


def split_name(name: str, servers: Collection[str]) -> tuple[str, str]:
    """Split SERVER or SERVER.TOOL into the server and the rest.

    Both may hold dots, so the longest server's name wins.
    """
    name = name.removeprefix("agent.mcp.")
    ends = [len(name), *(at for at in reversed(range(len(name))) if name[at] == ".")]
    for end in sorted(ends, key=lambda end: name[:end] not in servers):
        if server := resolve(name[:end], servers):
            return server, name[end + 1 :]
    first = name.partition(".")[0]
    advice = names.suggestion(first, servers) or f" The servers are: {one_line(', '.join(servers), 300) or 'none'}."
    raise McpNotFoundError(f"There is no server `{first}`.{advice}", server=first)


async def listed(session: Session, server: str, *, fresh: bool = False) -> CatalogEntry:
    """Return a server's catalog entry with its tools, or raise the error that says why there are none."""
    (entry,) = await read_catalog(session, server, discover=True, fresh=fresh)
    if entry.tools is None:
        await session.request(ops.ListTools(server))
        (entry,) = await read_catalog(session, server)
    if entry.tools is None:
        raise McpConnectionError(entry.error or f"`{server}` could not be listed. Try again.", server=server)
    return entry


async def definition(session: Session, server: str, tool: str, retries: int) -> McpTool:
    """Fetch one tool's definition. If it cannot be found, raise what a call of it would."""
    entry = await session.request(ops.GetTool(server, tool, int(retries)))
    assert entry.tools
    return entry.tools[0]


async def contract_of(session: Session, server: str, tool: str, options: Mapping[str, Any]) -> Contract:
    """Return the contract that a call with these options is under. Ask for the tool's `definition` first."""
    return await session.request(ops.GetContract(server, tool, contract_option(options)))


async def describe(session: Session, name: str) -> str:
    """Return the help for "server.tool", or the signatures of "server".

    An unknown tool is looked for in a fresh listing too.
    """
    from codemode.schema.signature import describe_tool, hit_for

    if not isinstance(name, str):
        raise McpArgumentError('describe takes a name, as in describe("server.tool") or describe("server").')
    server, spelling = split_name(name, [entry.name for entry in await read_catalog(session)])
    for fresh in (False, True):
        entry = await listed(session, server, fresh=fresh)
        tools = {tool.name: tool for tool in entry.tools or ()}
        if not spelling:
            heading = [f"{server}: {len(tools)} tools", inert(entry.instructions or "").strip()]
            return "\n".join(filter(None, [*heading, *(repr(hit_for(entry, tool)) for tool in tools.values())]))
        if found := resolve(spelling, tools):
            return describe_tool(server, tools[found], entry.observed.get(found), siblings=tools)
    advice = names.suggestion(spelling, tools) or f" Describe `{server}` to see its tools."
    raise McpNotFoundError(f"`{server}` has no tool `{spelling}`.{advice}", server=server, tool=spelling)
