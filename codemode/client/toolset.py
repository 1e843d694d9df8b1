"""`agent.toolset`: tool definitions for a model's API, and the calls that come back from it."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal

from codemode.base import names
from codemode.base.patterns import Names, Pattern, servers_named
from codemode.base.text import one_line
from codemode.client.catalog import listed, read_catalog
from codemode.client.proxies import McpServer
from codemode.client.session import Session
from codemode.client.sync import Mirrored
from codemode.display import observer
from codemode.errors import McpArgumentError, McpNotFoundError
from codemode.results.tool_result import McpToolResult
from codemode.schema.portable import PortableSchema
from codemode.values import CatalogEntry, McpTool

# What both Anthropic and OpenAI allow in a name.
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64
_MAX_OPENAI_TOOLS = 128

Chosen = tuple[str, McpTool]


def _api_names(tools: Sequence[Chosen]) -> list[str]:
    """Return a name for each tool that the APIs accept.

    One that is too long, or would be shared, ends in a stable digest.
    """
    exact = [f"mcp__{server}__{tool.name}" for server, tool in tools]
    plain = [_FORBIDDEN.sub("_", name) for name in exact]
    exact_uses, plain_uses = Counter(exact), Counter(plain)
    chosen = []
    for (server, tool), name, safe in zip(tools, exact, plain, strict=True):
        if len(safe) > _MAX_NAME or (exact_uses[name] if name == safe else plain_uses[safe]) > 1:
            digest = hashlib.sha256(json.dumps([server, tool.name]).encode()).hexdigest()[:8]
            safe = f"{safe[: _MAX_NAME - 9]}_{digest}"
        chosen.append(safe)
    return chosen


class Toolset(Mirrored):
    """Some tools, as they were when they were chosen."""

    def __init__(self, session: Session, tools: Sequence[Chosen]) -> None:
        self._session = session
        self._tools = dict(zip(_api_names(tools), tools, strict=True))
        self._schemas: dict[str, PortableSchema] = {}

    def definitions(self, form: Literal["anthropic", "openai"]) -> list[dict[str, Any]]:
        """Return what to pass as `tools` to Anthropic's Messages API, or to OpenAI's Chat Completions."""
        return definitions_for(form, {name: tool for name, (_, tool) in self._tools.items()})

    async def dispatch(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> McpToolResult:
        """Make the call that a model asked for. `arguments` may be JSON text, as OpenAI sends them."""
        if name not in self._tools:
            raise not_offered(name, self._tools)
        server, tool = self._tools[name]
        given = arguments_in(name, arguments, server, tool.name)
        if name not in self._schemas:
            self._schemas[name] = PortableSchema(tool.input_schema)
        return await McpServer(self._session, server).call(tool.name, self._schemas[name].restore(given))

    def __repr__(self) -> str:
        return f"<toolset of {len(self._tools)}: {one_line(', '.join(self._tools), 200)}>"


def definitions_for(form: str, tools: Mapping[str, McpTool]) -> list[dict[str, Any]]:
    """Write tool definitions in the form of Anthropic's API, or of OpenAI's."""
    if form not in ("anthropic", "openai"):
        raise McpArgumentError(f'Definitions come in two forms, "anthropic" and "openai"; not {form!r}.')
    if form == "openai":
        warn_if_too_many_for_openai(len(tools))
    key = "input_schema" if form == "anthropic" else "parameters"
    plain = [
        {
            "name": name,
            "description": tool.description or tool.title or "",
            # Servers of local models speak OpenAI's API.
            key: PortableSchema(tool.input_schema, for_grammar=form == "openai").schema,
        }
        for name, tool in tools.items()
    ]
    return plain if form == "anthropic" else [{"type": "function", "function": function} for function in plain]


def warn_if_too_many_for_openai(count: int) -> None:
    if count > _MAX_OPENAI_TOOLS:
        observer.current.notice(
            f"OpenAI refuses a request with more than {_MAX_OPENAI_TOOLS} tools, and these are {count}. "
            "Choose fewer with `include`, or use code mode, which has two."
        )


def not_offered(name: str, offered: Collection[str]) -> McpNotFoundError:
    return McpNotFoundError(f"This toolset has no `{name}`.{names.suggestion(name, offered)}", tool=name)


def arguments_in(name: str, given: object, server: str | None = None, tool: str | None = None) -> Mapping[str, Any]:
    """Parse the arguments that a model sent for the tool `name`: a mapping, its JSON, or nothing."""
    try:
        arguments = json.loads(given or "{}") if isinstance(given, str) else given
        if isinstance(arguments, Mapping | None):
            return arguments or {}
        problem = f"are a {type(arguments).__name__}"
    except (ValueError, RecursionError) as error:
        problem = f"are not JSON: {error}"
    raise McpArgumentError(
        f"The arguments of `{name}` {problem}. Send a JSON object.", server=server, tool=tool or name
    )


def tools_in(toolset: Toolset) -> Mapping[str, Chosen]:
    """Return a toolset's tools, by the names that a model sees."""
    return toolset._tools


def all_tools(entries: Iterable[CatalogEntry]) -> list[Chosen]:
    return [(entry.name, tool) for entry in entries for tool in entry.tools or ()]


async def choose(session: Session, include: Iterable[str] | str | None) -> list[Chosen]:
    """Return the tools that `include` names, each a server or a pattern; with None, all.

    Only the servers involved are started.
    """
    if include is None:
        entries = await read_catalog(session, discover=True)
        for entry in entries:
            if entry.tools is None and entry.error:
                observer.current.notice(f"`{entry.name}` is left out: {one_line(entry.error, 300)}")
        return all_tools(entries)
    servers = Names(entry.name for entry in await read_catalog(session))
    texts = [include] if isinstance(include, str) else list(include)
    patterns = [Pattern(f"{text}.*" if servers.matching(text) else text, servers) for text in texts]
    in_reach = servers_named(patterns, servers)
    fresh: dict[str, CatalogEntry] = {}
    chosen: dict[tuple[str, str], Chosen] = {}
    for text, pattern in zip(texts, patterns, strict=True):
        about = sorted(pattern.by_server or in_reach)
        picked: list[Chosen] = []
        for server in about:
            entry = fresh[server] = fresh.get(server) or await listed(session, server, fresh=True)
            matched = pattern.tools(server, Names(tool.name for tool in entry.tools or ()))
            picked += [(server, tool) for tool in entry.tools or () if tool.name in matched]
        if not (picked or servers.matching(text)):
            raise _no_match(pattern, servers, all_tools(fresh[server] for server in about))
        chosen |= {(server, tool.name): (server, tool) for server, tool in picked}
    return list(chosen.values())


def _no_match(pattern: Pattern, servers: Names, offered: list[Chosen]) -> McpNotFoundError:
    """Build the error for a pattern that matches no tool, with a suggestion."""
    server, (tool, *_) = next(iter(pattern.by_server.items()), (None, [pattern.text]))
    advice = names.suggestion(tool, [known.name for _, known in offered]) or " See `codemode tools list`."
    if server is None:
        first = pattern.text.partition(".")[0]
        advice = f" There is no server `{first}` either.{names.suggestion(first, servers.all) or advice}"
    return McpNotFoundError(f"`{pattern.text}` matches no tool.{advice}", server=server, tool=tool)
