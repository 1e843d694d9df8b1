"""`agent.mcp`, its servers and their tools. Making one does no I/O: the daemon resolves names when it is called."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from typing import Any, Unpack

import msgspec

from codemode.client import reference
from codemode.client.call import call_tool, read_options
from codemode.client.session import Session
from codemode.client.sync import Mirrored
from codemode.errors import McpArgumentError
from codemode.result import McpToolResult
from codemode.values import McpCallOptions, McpServersResult, McpToolsResult


def _refuse_probe(owner: object, name: str) -> None:
    """IPython, pickle and others probe for hooks by name. `_2fa` is no hook: it is how `2fa` is spelt."""
    if name.startswith("_") and not name[1:2].isdigit():
        raise AttributeError(f"{type(owner).__name__} has no attribute {name!r}. For that exact name, use [{name!r}].")


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"Servers and tools are named by strings, not by {type(name).__name__}.")
    return name


class McpToolFunction(Mirrored):
    """A tool. Call it, and await the result."""

    def __init__(self, session: Session, server: str, name: str, options: dict[str, Any] | None = None) -> None:
        self._session = session
        self._server = server
        self._name = name
        self._options = options or {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, McpToolResult]:
        return call_tool(self._session, self._server, self._name, args, kwargs, self._options)

    def with_options(self, **options: Unpack[McpCallOptions]) -> McpToolFunction:
        """This tool, with `timeout_ms`, `input_responses`, `on_progress` or `check` set."""
        return McpToolFunction(self._session, self._server, self._name, self._options | read_options(options))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (McpToolFunction, reference.refer(self._session), self._server, self._name, self._options)

    def __repr__(self) -> str:
        return f"<tool {self._server}.{self._name}>"


class McpServer(Mirrored):
    """A server. Every attribute but `name`, `tools` and `call` is a tool."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    async def tools(self) -> McpToolsResult:
        """Ask the server for its tools, and say what has changed since they were last listed."""
        return msgspec.convert((await self._session.request("tools", {"server": self.name})).data, McpToolsResult)

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, options: McpCallOptions | None = None
    ) -> Coroutine[Any, Any, McpToolResult]:
        """Call a tool whose name is in a variable."""
        if not isinstance(arguments, Mapping | None):
            message = f"`arguments` must be a mapping of names to values, not a {type(arguments).__name__}."
            raise McpArgumentError(message, server=self.name, tool=tool)
        return self[tool](arguments or {}, options or {})

    def __getitem__(self, name: str) -> McpToolFunction:
        return McpToolFunction(self._session, self.name, _text(name))

    def __getattr__(self, name: str) -> McpToolFunction:
        _refuse_probe(self, name)
        return McpToolFunction(self._session, self.name, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (McpServer, reference.refer(self._session), self.name)

    def __repr__(self) -> str:
        return f"<server {self.name}>"


class Mcp(Mirrored):
    """The configured servers. Every attribute but `list`, `reload` and `server` is a server."""

    def __init__(self, session: Session) -> None:
        self._session = session

    async def list(self) -> McpServersResult:
        """The servers and their state. This starts none of them."""
        return msgspec.convert((await self._session.request("servers")).data, McpServersResult)

    async def reload(self) -> McpServersResult:
        """Read the config again, with this process's variables."""
        return msgspec.convert((await self._session.request("reload")).data, McpServersResult)

    def server(self, name: str) -> McpServer:
        return McpServer(self._session, _text(name))

    def __getitem__(self, name: str) -> McpServer:
        return self.server(name)

    def __getattr__(self, name: str) -> McpServer:
        _refuse_probe(self, name)
        return McpServer(self._session, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (Mcp, reference.refer(self._session))

    def __repr__(self) -> str:
        return "<agent.mcp>"


def _restore(kind: type, client: reference.Reference, *rest: Any) -> Any:
    return kind(reference.follow(client), *rest)
