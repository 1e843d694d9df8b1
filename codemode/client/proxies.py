"""`agent.mcp`, its servers and their tools. Making one does no I/O: the daemon resolves names when it is called."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, Unpack

from codemode.base.names import RESERVED_ON_MCP, RESERVED_ON_SERVER, attributes, fold, is_hook
from codemode.client import browse, reference
from codemode.client.call import call_tool
from codemode.client.options import read_options
from codemode.client.pending import PendingCall, PendingPages
from codemode.client.session import Session
from codemode.client.sync import Mirrored, PerInstance
from codemode.errors import McpArgumentError
from codemode.results.tool_result import McpToolResult
from codemode.values import VIEWS, McpCallOptions, McpServersResult, McpTool, McpToolChange, McpToolsResult
from codemode.wire import operations as ops

if TYPE_CHECKING:
    from inspect import Signature

    from codemode_stubs import Servers as _Stubbed  # type: ignore[import-not-found, unused-ignore]
    from pandas import DataFrame

    from codemode.client.many.keys import Key
    from codemode.client.many.results import McpResults
    from codemode.client.many.rows import Arguments
else:
    # `codemode stubs` writes that module into the user's project, for type checkers only.
    _Stubbed = object


# `in` and `for` come here too, with 0.
_TO_LIST = "To list them, use `await agent.mcp.list()` or `await agent.mcp.SERVER.tools()`."


def _refuse_probe(owner: object, name: str) -> None:
    """Raise AttributeError for a name that IPython or pickle probes for, so that it is not taken for a tool."""
    if is_hook(name):
        raise AttributeError(f"{type(owner).__name__} has no attribute {name!r}. For that exact name, use [{name!r}].")


def _checked_name(name: object) -> str:
    """Return `name` if it is a string. Otherwise raise a TypeError that says how to list the names."""
    if not isinstance(name, str):
        raise TypeError(f"Servers and tools are named by strings, not by {type(name).__name__}. {_TO_LIST}")
    return name


class McpToolFunction(Mirrored):
    __doc__ = PerInstance(lambda tool: help_of(tool), "A tool. Call it, and await the result.")
    __signature__ = PerInstance(lambda tool: _signature(tool))
    __name__ = PerInstance(lambda tool: tool._name)

    # By these, `mock.patch` knows to make a mock that can be awaited: the first up to Python 3.13, then the second.
    _is_coroutine = PerInstance(lambda tool: getattr(import_module("asyncio.coroutines"), "_is_coroutine", None))
    _is_coroutine_marker = PerInstance(lambda tool: getattr(import_module("inspect"), "_is_coroutine_mark", None))

    def __init__(self, session: Session, server: str, name: str, options: dict[str, Any] | None = None) -> None:
        self._session = session
        self._server = server
        self._name = name
        self._options = options or {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, McpToolResult]:
        call = partial(call_tool, self._session, self._server, self._name, args, kwargs, self._options)
        return PendingCall(call, f"{self._server}.{self._name}")

    def map(
        self,
        rows: Iterable[Any] | DataFrame,
        concurrency: int = 8,
        return_exceptions: bool = False,
        *,
        arguments: Arguments = None,
        retries: int | None = None,
        retry_if: Callable[[Any], object] | None = None,
        job: str | None = None,
        key: Key = None,
    ) -> Coroutine[Any, Any, McpResults]:
        """Make one call for each row, with the results in order. See `.to_frame()`, `.states` and `.resume()`.

        rows        a DataFrame, or mappings; or a Series or list of values for the tool's only required parameter.
                    Empty cells are omitted
        arguments   a dict that goes with every row, or a function from a row to its arguments
        retries     how often a call may be tried again, where that cannot make a write run twice
        job         a name under which the calls are remembered, so that running this again does only what is left
        key         a column, or a function of the row: what the job knows a row by, whatever else in it changes

        After a failure or an interrupt, the exception's `.results` has what was finished, and None for the rest.
        """
        from codemode.client.many.mapping import map_tool

        options = self._options | read_options({"retries": retries, "retry_if": retry_if})
        tool = self._session, self._server, self._name, options
        work = partial(map_tool, *tool, rows, concurrency, return_exceptions, arguments, job, key)
        return PendingCall(work, f"{self._server}.{self._name}.map")

    def pages(self, /, *args: Any, **kwargs: Any) -> PendingPages[McpResults, McpToolResult]:
        """Fetch every page of this tool's answer: `await` it for all, or take them one by one with `async for`.

        It follows cursors, page numbers and offsets. Where it cannot tell, it raises McpPagingError.
        """
        from codemode.client.many.pages import Paging

        paging = Paging(self._session, self._server, self._name, args, kwargs, self._options)
        return PendingPages(paging.resume, paging.each, f"{self._server}.{self._name}.pages")

    def with_options(self, **options: Unpack[McpCallOptions]) -> Self:
        """Return this tool with options set.

        They are `timeout_ms`, `retries`, `retry_if`, `paging`, `on_progress`, `input_responses`, `check`, `contract`
        and `read_only`; and for a job, `key`, `fresh` and `confirm`.
        """
        return type(self)(self._session, self._server, self._name, self._options | read_options(options))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": help_of(self)}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (McpToolFunction, reference.refer(self._session), self._server, self._name, self._options)

    def __repr__(self) -> str:
        return f"<tool {self._server}.{self._name}>"


class McpServer(Mirrored):
    __doc__ = PerInstance(
        lambda server: help_of(server),
        "A server. Every attribute but `name`, `tools` and `call` is a tool.",
    )

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    async def tools(self) -> McpToolsResult:
        """Ask the server for its tools, and say what has changed since they were last listed."""
        return await self._session.request(ops.ListTools(self.name))

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, options: McpCallOptions | None = None
    ) -> Coroutine[Any, Any, McpToolResult]:
        """Call a tool whose name is in a variable."""
        if not isinstance(arguments, Mapping | None):
            message = f"`arguments` must be a mapping of names to values, not a {type(arguments).__name__}."
            raise McpArgumentError(message, server=self.name, tool=tool)
        return self[tool](arguments or {}, options or {})

    def __getitem__(self, name: str) -> McpToolFunction:
        mocks = self._session.mocks
        patched = mocks.get((fold(self.name), fold(_checked_name(name)))) if mocks else None
        if patched:
            return patched[-1]  # type: ignore[no-any-return]
        return McpToolFunction(self._session, self.name, _checked_name(name))

    def __getattr__(self, name: str) -> McpToolFunction:
        _refuse_probe(self, name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        """Put a mock in a tool's place. It is kept by the client, since each `agent.mcp.name` is a new object."""
        if name.startswith("_") or name in RESERVED_ON_SERVER:
            super().__setattr__(name, value)
        else:
            self._session.mocks.setdefault((fold(self.name), fold(name)), []).append(value)

    def __delattr__(self, name: str) -> None:
        """Remove the latest mock from a tool's place, as `mock.patch` does when it ends."""
        if patched := self._session.mocks.get((fold(self.name), fold(name))):
            patched.pop()
        else:
            super().__delattr__(name)

    def __dir__(self) -> Iterable[str]:
        return [*attributes(self._ipython_key_completions_(), RESERVED_ON_SERVER).values(), *RESERVED_ON_SERVER]

    def _ipython_key_completions_(self) -> list[str]:
        return browse.tool_names(self._session, self.name)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from codemode.display import views

        entry = browse.catalog(self._session, self.name, browse.HELP_S)
        return (
            views.message(browse.unknown_tools(entry)) if entry.tools is None else views.tools(entry.name, entry.tools)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (McpServer, reference.refer(self._session), self.name)

    def __repr__(self) -> str:
        return f"<server {self.name}>"


class Mcp(Mirrored, _Stubbed):  # type: ignore[misc, unused-ignore]
    """The configured servers. Every attribute but `list`, `reload` and `server` is a server."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def list(self) -> McpServersResult:
        """Return the servers and their state. This starts none of them."""
        return await self._session.request(ops.ListServers())

    async def reload(self) -> McpServersResult:
        """Read the config again, with this process's variables."""
        return await self._session.request(ops.Reload())

    def server(self, name: str) -> McpServer:
        """Return a server by its exact name, also one such as "list" that an attribute cannot reach."""
        return McpServer(self._session, _checked_name(name))

    def __getitem__(self, name: str) -> McpServer:
        return self.server(name)

    def __getattr__(self, name: str) -> McpServer:
        _refuse_probe(self, name)
        return McpServer(self._session, name)

    def __dir__(self) -> Iterable[str]:
        return [*attributes(browse.server_names(self._session), RESERVED_ON_MCP).values(), *RESERVED_ON_MCP]

    def _ipython_key_completions_(self) -> Iterable[str]:
        return browse.server_names(self._session)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from codemode.display import views

        known = browse.servers(self._session, browse.HELP_S)
        return views.message(known) if isinstance(known, str) else views.servers(known)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (Mcp, reference.refer(self._session))

    def __repr__(self) -> str:
        return "<agent.mcp>"


def help_of(proxy: McpToolFunction | McpServer, wait_s: float = browse.HELP_S) -> str:
    """Return the help of a tool or a server. This is no method, since every attribute of a server is a tool."""
    if isinstance(proxy, McpServer):
        return browse.server_help(proxy._session, proxy.name, wait_s)
    return browse.tool_help(proxy._session, proxy._server, proxy._name, wait_s)


def definition_of(tool: McpToolFunction, wait_s: float) -> McpTool | None:
    return browse.tool_in(browse.catalog(tool._session, tool._server, wait_s), tool._name)


def _signature(tool: McpToolFunction) -> Signature | None:
    from codemode.schema.signature import python_signature

    found = definition_of(tool, browse.HELP_S)
    return python_signature(found) if found else None


def _view(value: Any) -> dict[str, str]:
    from codemode.display.views import view

    return view(value)


VIEWS.update(dict.fromkeys((McpServersResult, McpToolsResult, McpToolChange), _view))


def _restore(kind: type, client: reference.Reference, *rest: Any) -> Any:
    """Unpickle a proxy, on the session that it referred to."""
    return kind(reference.follow(client), *rest)
