"""`serve --direct`: the tools themselves, behind the same policy."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any

import mcp_types as types
import pydantic
from mcp.server.lowlevel.server import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError

from codemode.base.version import __version__
from codemode.client.catalog import read_catalog
from codemode.client.session import Session
from codemode.client.toolset import Toolset, all_tools, choose, tools_in
from codemode.delivery.decide import STATE_META_KEY, outcome_of
from codemode.delivery.outcome import State
from codemode.errors import McpError, McpInputRequiredError, McpToolError
from codemode.repl.call_monitor import CallMonitor
from codemode.schema.portable import PortableSchema
from codemode.serve.host import Context, McpHost, reply, token
from codemode.values import McpTool

_POLL_S = 3
_ABANDONED_S = 900


class DirectTools:
    """An MCP server that lists every server's tools as its own, and forwards calls to the daemon."""

    def __init__(self, session: Session, monitor: CallMonitor) -> None:
        self._session, self._monitor = session, monitor
        self._host = McpHost()
        self._toolset: Toolset | None = None
        self._calls: dict[str, asyncio.Task[types.CallToolResult]] = {}
        self._bus = InMemorySubscriptionBus()
        self.server: Server[Any] = Server(
            "codemode",
            version=__version__,
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._bus),
        )

    async def _list(self, context: Context, params: object) -> types.ListToolsResult:
        """Answer the host's `tools/list` with the tools of all servers."""
        self._host.note_capabilities(context)
        try:
            self._toolset = Toolset(self._session, await choose(self._session, None))
        except McpError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from error
        return types.ListToolsResult(
            tools=[_definition(name, tool) for name, (_, tool) in tools_in(self._toolset).items()]
        )

    async def follow_changes(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await self._announce_changes()

    async def _announce_changes(self) -> None:
        """Notify the host if the tools differ from those last listed."""
        if self._toolset is None or self._host.session is None:
            return
        with contextlib.suppress(McpError):
            entries = await read_catalog(self._session)
            if any(entry.tools is None and not entry.error for entry in entries):
                entries = await read_catalog(self._session, discover=True)
            now = Toolset(self._session, all_tools(entries))
            if tools_in(now) != tools_in(self._toolset):
                self._toolset = now
                if self._host.modern:
                    await self._bus.publish(ToolsListChanged())
                else:
                    await self._host.session.send_tool_list_changed()

    async def _call(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Start a call, or resume the one whose questions the host has answered.

        Returns its result or further questions.
        """
        self._host.note_capabilities(context)
        self._host.listen_to(self._monitor)
        self._host.take_answers(params)
        state = params.request_state or token()
        if params.request_state is None:
            self._calls[state] = asyncio.create_task(self._forward(params.name, params.arguments))
        call = self._calls.get(state)
        if call is None:
            ended = reply("That call has ended, and was not sent again. Check its effect first.", error=True)
            return _with_state(ended, State.UNKNOWN)
        try:
            questions = await self._host.wait_for(context, call, state)
        except asyncio.CancelledError:
            self._calls.pop(state, call).cancel()
            raise
        if questions:
            loop = asyncio.get_running_loop()
            call.add_done_callback(lambda _: loop.call_later(_ABANDONED_S, self._calls.pop, state, None))
            return questions
        self._calls.pop(state, None)
        return call.result()

    async def _forward(self, name: str, arguments: dict[str, Any] | None) -> types.CallToolResult:
        """Call a tool through the daemon. A failure is returned as an error result, marked with the call's state."""
        try:
            await self._monitor.ensure()
            if self._toolset is None or name not in tools_in(self._toolset):
                self._toolset = Toolset(self._session, await choose(self._session, None))
            result = await self._toolset.dispatch(name, arguments)
        except McpError as error:
            return _with_state(_failed(error), outcome_of(error).state)
        forwarded = _result(result.content, result.structured_content, False)
        return _with_state(forwarded, State.UNKNOWN) if result.failure else forwarded


def _failed(error: McpError) -> types.CallToolResult:
    """Convert an error to the result that the host is sent."""
    if isinstance(error, McpToolError):
        content = error.content or [{"type": "text", "text": str(error)}]
        return _result(content, error.structured_content, True)
    if isinstance(error, McpInputRequiredError):
        asked = " ".join(f"{request.message} {request.url or ''}".strip() for request in error.requests)
        advice = "This host cannot put that to its user. Run `codemode serve` without --direct to answer it."
        return reply(f"{error.server}.{error.tool} asks: {asked}\n{advice}", error=True)
    return reply(f"{type(error).__name__}: {error}", error=True)


def _with_state(result: types.CallToolResult, state: State) -> types.CallToolResult:
    """Say in a field how the call ended, for a host that is another codemode."""
    result.meta = {STATE_META_KEY: state.value}
    return result


def _definition(name: str, tool: McpTool) -> types.Tool:
    """Build the definition of a tool that the host is given, with a simplified input schema."""
    # No output schema: a host would refuse, after the call had run, a result that breaks it.
    schema = PortableSchema(tool.input_schema, for_grammar=True).schema
    definition = types.Tool(name=name, title=tool.title, description=tool.description, input_schema=schema)
    with contextlib.suppress(pydantic.ValidationError):
        definition.annotations = types.ToolAnnotations.model_validate(tool.annotations)
    return definition


def _result(content: list[dict[str, Any]], structured: Any, is_error: bool) -> types.CallToolResult:
    """Build a result from a server's content blocks. A block that is not valid MCP is sent as JSON text."""
    result = types.CallToolResult(content=[], is_error=is_error)
    if structured is not None:
        result.structured_content = structured if isinstance(structured, dict) else {"result": structured}
    for block in content:
        try:
            result.content += types.CallToolResult.model_validate({"content": [block]}).content
        except pydantic.ValidationError:
            result.content.append(types.TextContent(text=json.dumps(block)))
    return result
