"""`agent.fake`: answers from Python functions and values, for tests."""

import asyncio
import contextlib
import copy
import inspect
import time
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from codemode.base import names
from codemode.base.patterns import Names, Pattern
from codemode.client.interception import Forward, Interceptor, OnEvent
from codemode.client.offline import stand_in
from codemode.client.offline.handle import Handle
from codemode.client.offline.lines import exchange_for, spelt
from codemode.client.offline.rules import OfflineCall, Rules, Served
from codemode.client.stored_values import as_tool_result
from codemode.client.sync import BLOCKING, run_elsewhere
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.outcome import WRITE_DONE
from codemode.errors import MAY_HAVE_RUN, McpArgumentError, McpError, McpNotFoundError, McpTimeoutError
from codemode.jobs.calls import IncomingCall, bind_for_job
from codemode.results.tool_result import McpToolResult
from codemode.schema.arguments import Parameters
from codemode.schema.packing import unpacked_plainly
from codemode.values import CatalogEntry, McpTool, ToolCall
from codemode.wire import operations as ops
from codemode.wire.frames import Frame
from codemode.wire.receipts import Receipt

_TOO_LATE = object()
_SOURCE = "the fakes"


class Fake(Handle):
    """Answers calls from functions and values. Any other call raises McpNotFoundError, and reaches no server.

    `calls` lists what was asked, in order, each with `server`, `tool` and `arguments`.
    """

    def __init__(
        self,
        chain: list[Interceptor],
        tools: Mapping[str, Any],
        read_only: Iterable[str],
        *,
        beneath: Sequence[Interceptor],
        has_daemon: bool,
    ) -> None:
        faker = _Faker(tools, read_only, beneath, has_daemon=has_daemon)
        self.calls = faker.calls
        super().__init__(chain, faker)

    def __repr__(self) -> str:
        return f"<fakes, asked {len(self.calls):,} times>"


class _Faker:
    """The interceptor behind a Fake."""

    offline = True

    def __init__(
        self, tools: Mapping[str, Any], read_only: Iterable[str], beneath: Sequence[Interceptor], *, has_daemon: bool
    ) -> None:
        if not isinstance(tools, Mapping) or not all(isinstance(key, str) and "." in key.strip(".") for key in tools):
            raise McpArgumentError('`fake` takes a dict such as {"SERVER.TOOL": function_or_value}.')
        self.calls: list[ToolCall] = []
        shared_rules = stand_in.rules_of(beneath)
        self.rules = shared_rules or Rules()
        self._over_another = shared_rules is not None
        # A daemon that is there anyway knows the real tools. None is started for that.
        is_over_a_fake = any(isinstance(link, _Faker) for link in beneath)
        self._may_ask_beneath = (self._over_another or has_daemon) and not is_over_a_fake
        self._real: dict[tuple[str, str], tuple[McpTool | None, Contract]] = {}
        self._answers: dict[tuple[str, str], Any] = {}
        self._definitions: dict[str, dict[str, McpTool]] = {}
        for key, answer in tools.items():
            server, _, tool = key.partition(".")
            self._answers[server, tool] = answer
            self._definitions.setdefault(server, {})[tool] = _definition(tool, answer)
        patterns = [
            Pattern(text, Names(self._definitions))
            for text in ([read_only] if isinstance(read_only, str) else read_only)
        ]
        self._read_only = {
            (server, tool)
            for server, own in self._definitions.items()
            for pattern in patterns
            for tool in pattern.tools(server, Names(own))
        }

    async def exchange(self, op: ops.Op[Any], on_event: OnEvent | None, forward: Forward) -> Frame:
        """Answer one operation.

        A call of a faked tool is checked and answered; any other goes to a stand-in beneath, or raises.
        """
        if not isinstance(op, ops.MakeCall):
            with contextlib.suppress(McpNotFoundError):
                if self._over_another:
                    return await forward(op, on_event)
            return stand_in.answer_from(self._definitions, _SOURCE, op, self.rules)
        asked = exchange_for(op, self._definitions)
        key, name = (asked.server, asked.tool), f"{asked.server}.{asked.tool}"
        if key not in self._answers and self._over_another:
            return await forward(op, on_event)
        if key not in self._answers:
            hint = (
                names.suggestion(name, [".".join(known) for known in self._answers])
                or " Add it to `agent.fake({...})`."
            )
            raise McpNotFoundError(
                f"{name} has no fake, and no real server was asked.{hint}", server=key[0], tool=key[1]
            )
        answer, options = self._answers[key], op.options
        real, contract = await self._real_tool(key, forward)
        contract = contract.under_option(options.contract, *key)
        writes = op.method == "tools/call" and key not in self._read_only and not options.read_only
        key_parameter = contract.idempotency_key if writes and (options.run or options.planning) else None
        if real and options.check:
            _bound(name, real, op, key_parameter)
        if callable(answer):
            arguments = _bound(f"The fake of {name}", self._definitions[asked.server][asked.tool], op, key_parameter)
        else:
            arguments = unpacked_plainly(asked.arguments)
        receipt = Receipt(["src:mcp"], WRITE_DONE, layout=contract.table)
        serve = partial(self._serve, op, key)
        offline_call = OfflineCall(
            IncomingCall(*key, key[1], arguments, writes, options, contract), serve, receipt, op.method == "tools/call"
        )
        return await self.rules.call(offline_call, on_event)

    async def _real_tool(self, key: tuple[str, str], forward: Forward) -> tuple[McpTool | None, Contract]:
        """Return the definition and the contract of the tool that is faked, if a recording or a stored listing has
        them.
        """
        if key not in self._real:
            tool, contract = None, NO_CONTRACT
            with contextlib.suppress(McpError):
                if self._may_ask_beneath:
                    [entry] = msgspec.convert(
                        (await forward(ops.ReadCatalog(key[0]), None))[0].data, list[CatalogEntry]
                    )
                    listed = {found.name: found for found in entry.tools or ()}
                    tool = listed.get(spelt(key[1], listed))
                    contract = msgspec.convert((await forward(ops.GetContract(*key), None))[0].data, Contract)
            self._real[key] = tool, contract
        return self._real[key]

    async def _serve(self, op: ops.MakeCall, key: tuple[str, str], arguments: dict[str, Any]) -> Served:
        """Record the call, run its fake, and return the result or the error."""
        self.calls.append(ToolCall(*key, copy.deepcopy(arguments)))
        try:
            value = await _outcome(self._answers[key], copy.deepcopy(arguments), op.options.timeout_ms, ".".join(key))
            return Served(_as_result(op, value))
        except Exception as error:
            if isinstance(error, McpError):
                error.server, error.tool = error.server or key[0], error.tool or key[1]
            return Served(error=error)

    def close(self) -> None:
        if not self._over_another:
            self.rules.jobs.close()


def _definition(name: str, answer: Any) -> McpTool:
    """Make up a tool's definition from its fake's signature."""
    if not callable(answer):
        # Any arguments will do. The one parameter is for `map`, which fills it with plain values.
        return McpTool(name, input_schema={"type": "object", "properties": {"#1": {}}, "additionalProperties": True})
    parameters = inspect.signature(answer).parameters.values()
    named = [
        parameter
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    schema = {
        "type": "object",
        "properties": {parameter.name: {} for parameter in named},
        "required": [parameter.name for parameter in named if parameter.default is parameter.empty],
        "additionalProperties": any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters),
    }
    return McpTool(name, description=inspect.getdoc(answer) or "", input_schema=schema)


def _bound(name: str, tool: McpTool, op: ops.MakeCall, key_parameter: str | None) -> dict[str, Any]:
    """Bind a call's arguments to a tool's parameters, as the daemon would. Raises McpArgumentError."""
    parameters = Parameters(tool.input_schema)
    positional, named = unpacked_plainly(op.positional), unpacked_plainly(op.named)
    try:
        if key_parameter in parameters.properties:
            return bind_for_job(parameters.bind, parameters, positional, named, key_parameter, name)
        return parameters.bind(positional, named)
    except McpArgumentError as error:
        raise McpArgumentError(f"{name} {error.args[0]}", server=op.server, tool=op.tool) from None


async def _outcome(answer: Any, arguments: dict[str, Any], timeout_ms: float | None, name: str) -> Any:
    """Get a fake's value, calling and awaiting it as needed, within the timeout.

    A value that is an exception is raised.
    """
    limit_s = None if timeout_ms is None else timeout_ms / 1000
    began = time.monotonic()
    value = answer(**arguments) if callable(answer) else answer
    if inspect.isawaitable(value):
        value = run_elsewhere(_within(limit_s, value)) if BLOCKING.get() else await _within(limit_s, value)
    # A function that blocks cannot be cut off, so its answer comes too late.
    if value is _TOO_LATE or (limit_s is not None and time.monotonic() - began > limit_s):
        raise McpTimeoutError(f"{name} gave no result for {limit_s:g} s. {MAY_HAVE_RUN}", outcome_unknown=True)
    if isinstance(value, BaseException):
        raise copy.copy(value)
    return value


async def _within(limit_s: float | None, answer: Awaitable[Any]) -> Any:
    """Await `answer`, or return `_TOO_LATE` if it takes longer than `limit_s`."""
    try:
        async with asyncio.timeout(limit_s) as clock:
            return await answer
    except TimeoutError:
        if not clock.expired():
            raise
        return _TOO_LATE


def _as_result(op: ops.MakeCall, value: Any) -> Any:
    """Wrap a fake's value as the result that a server would have sent, so that `.data` is `value`."""
    written = as_tool_result("the fake's answer", value)
    if op.method == "tools/call" or isinstance(value, McpToolResult):
        return written
    text = written["content"][0]["text"] if written["content"] else "null"
    if op.method == "resources/read":
        return {"contents": [{"uri": op.named["uri"], "text": text}]}
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
