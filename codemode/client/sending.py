"""One exchange with the daemon for a tool, a resource or a prompt: options out, progress and a result back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.client import scopes, tracing
from codemode.client.options import wire_options
from codemode.client.scopes import PlannedResult, Scope
from codemode.client.session import Session
from codemode.display import observer
from codemode.errors import McpError, McpInputRequiredError, McpProtocolError
from codemode.results.resources import ResourceContents
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument
from codemode.values import PromptResult
from codemode.wire import operations as ops
from codemode.wire.events import (
    AnyEvent,
    HasLayout,
    HasPages,
    NotSent,
    Planned,
    Progress,
    Remembered,
    Resolved,
    RetryWanted,
    Waiting,
)
from codemode.wire.frames import Frame
from codemode.wire.lenient import decode_leniently
from codemode.wire.spans import error_type, span_target

READ_RESOURCE = "resources/read"
GET_PROMPT = "prompts/get"


class _ToolReply(msgspec.Struct, rename="camel"):
    content: list[dict[str, Any]] | None = None
    structured_content: Any = None
    meta: Any = msgspec.field(default=None, name="_meta")


class _ResourceReply(msgspec.Struct):
    contents: list[ResourceContents]


_TOOL_REPLY = msgspec.json.Decoder(_ToolReply)


class Lane:
    """Where calls go one after another, and what the daemon has said of the latest."""

    __slots__ = ("_on_change", "_options", "options", "planned", "remembered", "scope", "waiting", "withdrawn")

    def __init__(self, scope: Scope, options: ops.CallOptions, on_change: Callable[[], None] | None = None) -> None:
        self.scope = scope
        self._options = options
        self._on_change = on_change
        self.begin()

    def begin(self, *, again: bool = False) -> None:
        self.options = msgspec.structs.replace(self._options, again=True) if again else self._options
        self.waiting = self.withdrawn = self.remembered = False
        self.planned: Planned | None = None

    def hear(self, event: AnyEvent) -> None:
        match event:
            case Waiting():
                self.waiting = event.waiting
                if self._on_change:
                    self._on_change()
            case NotSent():
                self.withdrawn = True
            case Planned():
                self.planned = event
            case Remembered() if run := self.scope.run:
                self.remembered, run.oldest_memory = True, min(run.oldest_memory, event.time)

    def count(self, error: BaseException | None) -> None:
        self.waiting = False
        if (run := self.scope.run) and not (self.withdrawn or self.planned or isinstance(error, McpInputRequiredError)):
            if error is None:
                run.counts["remembered" if self.remembered else "sent"] += 1
            else:
                run.counts["failed" if isinstance(error, McpError) and not error.outcome_unknown else "unknown"] += 1


async def send_once(session: Session, request: dict[str, Any], options: dict[str, Any], lane: Lane | None) -> Any:
    """Send a call, or the answers that continue one, and return its result."""
    if lane is None:
        scope = scopes.current(session)
        lane = Lane(scope, wire_options(options, scope))
    op = ops.MakeCall(**request, options=lane.options)
    if "input_responses" in options:
        op.input_responses = jsonable_argument("input_responses", options["input_responses"])
    if lane.scope.run and not op.input_responses:
        lane.scope.run.require_open()
    listener = _Listener(session, request, options, lane)
    if tracing.is_on():
        listener.span = tracing.CallSpan(op.method, op.server, span_target(op.method, op.tool, op.named))
        op.options = msgspec.structs.replace(op.options, trace=listener.span.carrier)
    failure = None
    try:
        reply = await session.exchange(op, listener.hear)
    except BaseException as error:
        failure = error_type(error)
        lane.count(error)
        # A batch gives its own account.
        if not isinstance(error, McpError | GeneratorExit) and "method" not in request and not op.options.batch:
            observer.current.abandoned(f"{request['server']}.{request['tool']}", error)
        raise
    finally:
        if listener.has_bar:
            observer.current.finished(listener, not failure)
        if listener.span:
            listener.span.end(failure)
    lane.count(None)
    if lane.planned and lane.scope.plan:
        lane.scope.plan.add(lane.planned, lane.scope.run)
        return PlannedResult(lane.planned)
    return _read(request, reply, listener.has_pages, listener.layout)


class _Listener:
    __slots__ = ("_lane", "_options", "_request", "_session", "has_bar", "has_pages", "layout", "span")

    def __init__(self, session: Session, request: dict[str, Any], options: dict[str, Any], lane: Lane) -> None:
        self._session = session
        self._request = request
        self._options = options
        self._lane = lane
        self.has_bar = self.has_pages = False
        self.layout: dict[str, Any] | None = None
        self.span: tracing.CallSpan | None = None

    def hear(self, event: AnyEvent) -> Awaitable[None] | None:
        if isinstance(event, Progress):
            return self._report(event)
        if isinstance(event, RetryWanted):
            return self._judge(event, self._options["retry_if"](event.failure.error()))
        if isinstance(event, HasPages):
            self.has_pages = True
        elif isinstance(event, HasLayout):
            self.layout = event.layout
        elif isinstance(event, Resolved) and self.span:
            self.span.name(event.server, event.tool)
        self._lane.hear(event)
        return None

    def _report(self, event: Progress) -> Awaitable[None] | None:
        if callback := self._options.get("on_progress"):
            outcome = callback(event.progress, event.total, event.message)
            return outcome if isinstance(outcome, Awaitable) else None
        self.has_bar = True
        label = f"{self._request['server']}.{self._request['tool']}"
        observer.current.progress(self, label, event.progress, event.total, event.message)
        return None

    async def _judge(self, event: RetryWanted, verdict: object) -> None:
        wanted = await verdict if isinstance(verdict, Awaitable) else verdict
        await self._session.request(ops.JudgeRetry(event.ticket, bool(wanted)))


def _read(request: dict[str, Any], reply: Frame, has_pages: bool, layout: dict[str, Any] | None) -> Any:
    method, (head, body) = request.get("method"), reply
    try:
        if method == READ_RESOURCE:
            return decode_leniently(msgspec.json.Decoder(_ResourceReply), body).contents
        if method == GET_PROMPT:
            return decode_leniently(msgspec.json.Decoder(PromptResult), body)
        raw = decode_leniently(_TOOL_REPLY, body)
        if len(body) > 2 * MAX_DEPTH and too_deep([raw.content, raw.structured_content, raw.meta]):
            raise RecursionError
        meta = raw.meta if isinstance(raw.meta, dict) else {}
        return McpToolResult(raw.content or [], raw.structured_content, head.data, meta, has_pages, layout)
    except RecursionError:
        problem = f"it nests more than {MAX_DEPTH} deep"
    except ValueError as error:
        problem = str(error)
    raise McpProtocolError(
        f"{request['server']}.{request['tool']} ran, but its reply is not valid: {problem}. Tell the server's author.",
        server=request["server"],
        tool=request["tool"],
        outcome_unknown=True,
    )
