"""Finds a cell's misspelt servers, tools and keywords before any of it runs."""

from __future__ import annotations

import ast
import builtins
import re
import warnings
from typing import NamedTuple

from codemode.base import names
from codemode.client.catalog import read_catalog
from codemode.client.session import Session
from codemode.errors import McpArgumentError, McpError, McpNotFoundError
from codemode.repl.output import CellError, failed
from codemode.schema.arguments import Parameters
from codemode.schema.signature import one_line_signature
from codemode.values import CatalogEntry

_MAGIC_LINE = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)
_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_GUARDED = (ast.Try, ast.TryStar, ast.Match)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class LiteralCall(NamedTuple):
    server: str
    tool: str
    keywords: list[str]
    line: int
    # An earlier call may unlock this tool.
    follows_a_call: bool


def literal_calls(code: str) -> list[LiteralCall]:
    """Find the calls spelt `agent.mcp.x.y(...)` that the cell makes unconditionally, in order."""
    if code.lstrip().startswith("%%"):
        return []
    for source in (code, _MAGIC_LINE.sub(r"\1get_ipython()", code)):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
            if any(_is_agent(node) and not isinstance(node.ctx, ast.Load) for node in ast.walk(tree)):  # type: ignore[attr-defined]
                return []
            finder = _Finder()
            finder.walk(tree, certain=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue  # The kernel reports these.
        return finder.calls
    return []


def _is_agent(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "agent"


def _attributes(node: ast.expr) -> list[str] | None:
    """Return the attributes after `agent`, such as ["mcp", "x", "y"] for `agent.mcp.x.y`; or None."""
    if isinstance(node, ast.Attribute):
        before = _attributes(node.value)
        return None if before is None else [*before, node.attr]
    return [] if _is_agent(node) else None


def _may_call_a_tool(call: ast.Call) -> bool:
    """Return whether a call could reach a tool: it goes through `agent`, or is of a function that is no builtin or
    class.
    """
    if isinstance(call.func, ast.Name):
        return not call.func.id[0].isupper() and not hasattr(builtins, call.func.id)
    return any(_is_agent(node) for node in ast.walk(call.func))


class _Finder:
    """Collects the literal tool calls that a cell is certain to make."""

    def __init__(self) -> None:
        self.calls: list[LiteralCall] = []
        self._called = False

    def walk(self, node: ast.AST, certain: bool) -> None:
        """Visit a node in the order of execution. `certain` is False inside code that may be skipped or caught."""
        if isinstance(node, _DEFERRED):
            return
        children = list(ast.iter_child_nodes(node))
        sure = len(children)
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            sure = 1
        elif isinstance(node, ast.BoolOp):
            children, sure = list(node.values), 1
        elif isinstance(node, _GUARDED) or (isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0])):
            sure = 0
        elif isinstance(node, _COMPREHENSIONS):
            children.sort(key=lambda child: not isinstance(child, ast.comprehension))
            sure = 1 if any(generator.ifs for generator in node.generators) else sure
        for place, child in enumerate(children):
            self.walk(child, certain and place < sure)
        if isinstance(node, ast.Call) and certain:
            self._record(node)
        self._called |= isinstance(node, ast.Await) or (isinstance(node, ast.Call) and _may_call_a_tool(node))

    def _record(self, call: ast.Call) -> None:
        """Add the call to `calls` if it is spelt `agent.mcp.SERVER.TOOL(...)`, or is that tool's `map` or `pages`."""
        path = _attributes(call.func) or []
        match path[1:] if path[:1] == ["sync"] else path:
            case ["mcp", server, tool, *method] if method in ([], ["map"], ["pages"], ["with_options"]):
                if server not in names.RESERVED_ON_MCP and tool not in names.RESERVED_ON_SERVER:
                    # A second mapping may hold check=False.
                    unchecked = method or (len(call.args) == 2 and not isinstance(call.args[1], ast.Constant))
                    keywords = [] if unchecked else [keyword.arg for keyword in call.keywords if keyword.arg]
                    self.calls.append(LiteralCall(server, tool, keywords, call.lineno, self._called))


async def check(session: Session, code: str) -> CellError | None:
    """Return the error for the first misspelt server, tool or keyword in a cell, or None if the cell may run."""
    checker = _Checker(session)
    for call in literal_calls(code):
        if error := await checker.problem(call):
            source = code.split("\n")[call.line - 1 : call.line]
            where = f"  line {call.line}: {''.join(source).strip()[:300]}"
            return failed(type(error).__name__, f"{error}\nNothing in this cell was run.", where)
    return None


class _Checker:
    """Checks calls against the servers' listings, reading each listing at most once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._entries: dict[tuple[str, bool], CatalogEntry | McpError] = {}

    async def _entry(self, server: str, fresh: bool) -> CatalogEntry | McpError:
        """Return a server's catalog entry, or the error in fetching it. Each is fetched once."""
        if (server, fresh) not in self._entries:
            try:
                (self._entries[server, fresh],) = await read_catalog(self._session, server, discover=True, fresh=fresh)
            except McpError as error:
                self._entries[server, fresh] = error
        return self._entries[server, fresh]

    async def problem(self, call: LiteralCall) -> McpError | None:
        """Return what is wrong with a call, or None. A fresh listing is read before a tool or keyword is refused."""
        entry = await self._entry(call.server, fresh=False)
        if isinstance(entry, McpNotFoundError):
            servers = [known.name for known in await read_catalog(self._session)]
            return entry if not call.follows_a_call or names.near(call.server, servers) else None
        if not _problem(entry, call):
            return None
        return _problem(await self._entry(call.server, fresh=True), call)


def _problem(entry: CatalogEntry | McpError, call: LiteralCall) -> McpError | None:
    """Return the error for a tool or keyword that the server's listing lacks, or None."""
    # A server that cannot be listed says why when it is called.
    if isinstance(entry, McpError) or entry.tools is None or entry.error:
        return None
    tools = {tool.name: tool for tool in entry.tools}
    try:
        name = names.resolve(call.tool, tools)
    except names.AmbiguousNameError as error:
        return McpNotFoundError(f"{error}. Use the exact name, in [...].")
    if name is None:
        if call.follows_a_call and not names.near(call.tool, tools):
            return None
        advice = names.suggestion(call.tool, tools) or " Search for the one that you need."
        return McpNotFoundError(f"`{entry.name}` has no tool `{call.tool}`.{advice}")
    parameters = Parameters(tools[name].input_schema)
    try:
        # Others may come by position or by **, so only the names that are written are judged.
        for keyword in call.keywords:
            parameters.name_for(keyword)
    except McpArgumentError as error:
        return McpArgumentError(f"{entry.name}.{name} {error}\n  {one_line_signature(tools[name], siblings=tools)}")
    return None
