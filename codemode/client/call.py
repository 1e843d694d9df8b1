"""Turns a tool call's Python arguments into a JSON request, and sends it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from codemode.client.options import read_options
from codemode.client.questions import send
from codemode.client.session import Session
from codemode.errors import McpArgumentError
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument


async def call_tool(
    session: Session, server: str, tool: str, args: Sequence[Any], kwargs: dict[str, Any], options: dict[str, Any]
) -> McpToolResult:
    """Call a tool with the arguments as the user wrote them, and return its result.

    The form is either `tool(a, b=...)`, or `tool({arguments}, {options})`.
    """
    try:
        request = request_for(server, tool, args, kwargs)
        if len(args) == 2 and isinstance(args[0], Mapping) and args[1]:
            options = options | read_options(args[1])
        result: McpToolResult = await send(session, request, options)
    except McpArgumentError as error:
        error.server, error.tool = error.server or server, error.tool or tool
        raise
    return result


def request_for(server: str, tool: str, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Build the JSON request for a call. The daemon, which has the schema, binds its arguments to parameters."""
    request: dict[str, Any] = {"server": server, "tool": tool}
    try:
        if args and isinstance(args[0], Mapping):
            _, *rest = args
            if len(rest) > 1 or not all(isinstance(extra, Mapping | None) for extra in rest):
                raise McpArgumentError("A mapping in first place is all the arguments; only options may follow it.")
            if repeated := kwargs.keys() & args[0].keys():
                raise McpArgumentError(f"Argument `{repeated.pop()}` is both in the mapping and a keyword. Drop one.")
            kwargs = {**args[0], **kwargs}
        elif args:
            request["positional"] = [jsonable_argument(f"#{place}", value) for place, value in enumerate(args, 1)]
        request["named"] = {str(name): jsonable_argument(name, value) for name, value in kwargs.items()}
    except McpArgumentError as error:
        error.server, error.tool = server, tool
        raise
    return request
