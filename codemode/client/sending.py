"""One exchange with the daemon for a tool, a resource or a prompt: a typed call out, events and a result back."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.client.scopes import PlannedResult, Scope
from codemode.client.session import SentRequest, Session
from codemode.delivery.outcome import NOT_SENT, UNKNOWN, State, attach
from codemode.display import observer
from codemode.errors import McpError, McpProtocolError
from codemode.results.resources import ResourceContents
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument
from codemode.values import PromptResult
from codemode.wire import operations as ops
from codemode.wire.events import AnyEvent, Progress, Resolved, RetryWanted, Waiting
from codemode.wire.lenient import decode_leniently
from codemode.wire.receipts import Receipt

READ_RESOURCE = "resources/read"
GET_PROMPT = "prompts/get"
_WITHDRAW_S = 1.0
_SKIPPED = "It was settled as `skip`, so it was not sent, and has no result."


class Call(msgspec.Struct, gc=False):
    """One call, as the steps of `chain.py` pass it on."""

    session: Session
    # The fields of `MakeCall` that say what is asked: `server`, `tool`, `named`, and perhaps `method` or `positional`.
    request: dict[str, Any]
    # As the user gave them, and as the daemon is told.
    options: dict[str, Any]
    wire: ops.CallOptions
    scope: Scope
    # Hears of the events that the exchange does not handle itself.
    on_event: Callable[[AnyEvent], None] | None = None
    # Its first try, if a batch has sent that already. `exchange` takes it out.
    sent: list[SentRequest] | None = None

    @property
    def label(self) -> str:
        return f"{self.request['server']}.{self.request['tool']}"

    def with_wire(self, **changes: Any) -> Call:
        return msgspec.structs.replace(self, wire=msgspec.structs.replace(self.wire, **changes))


class Ended(NamedTuple):
    """What a call gives that raises nothing."""

    value: Any
    receipt: Receipt


class ToolReply(msgspec.Struct, rename="camel", gc=False):
    content: list[dict[str, Any]] | None = None
    structured_content: Any = None
    meta: Any = msgspec.field(default=None, name="_meta")


class _ResourceReply(msgspec.Struct):
    contents: list[ResourceContents]


_TOOL_REPLY = msgspec.json.Decoder(ToolReply)


async def exchange(call: Call) -> Ended:
    """Send a call, or the answers that continue one. Whatever it raises carries the call's outcome."""
    op = ops.MakeCall(**call.request, options=call.wire)
    if "input_responses" in call.options:
        op.input_responses = jsonable_argument("input_responses", call.options["input_responses"])
    listener, has_worked = _Listener(call), False
    try:
        if call.sent:
            head, body = await call.session.follow(op, call.sent.pop(), listener.hear)
        else:
            head, body = await call.session.exchange(op, listener.hear)
        has_worked = True
    except GeneratorExit:
        raise
    except BaseException as error:
        if listener.has_failed or not isinstance(error, McpError):
            listener.give_up(error)
        raise
    finally:
        if listener.has_bar:
            observer.current.finished(listener, has_worked)
    receipt = msgspec.convert(head.data, Receipt)
    return Ended(PlannedResult(receipt.planned) if receipt.planned else read(call.request, receipt, body), receipt)


class _Listener:
    __slots__ = ("_call", "_ticket", "has_bar", "has_failed")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._ticket: str | None = None
        self.has_bar = False
        # Whether one of the caller's own functions has raised.
        self.has_failed = False

    def hear(self, event: AnyEvent) -> Awaitable[None] | None:
        try:
            if isinstance(event, Progress):
                return self._report(event)
            if isinstance(event, RetryWanted):
                return self._judge(event, self._call.options["retry_if"](_as_judged(event)))
        except BaseException:
            self.has_failed = True
            raise
        if isinstance(event, Waiting):
            self._ticket = event.ticket
        if self._call.on_event and isinstance(event, Waiting | Resolved):
            self._call.on_event(event)
        return None

    def _report(self, event: Progress) -> Awaitable[None] | None:
        if callback := self._call.options.get("on_progress"):
            outcome = callback(event.progress, event.total, event.message)
            return outcome if isinstance(outcome, Awaitable) else None
        self.has_bar = True
        observer.current.progress(self, self._call.label, event.progress, event.total, event.message)
        return None

    async def _judge(self, event: RetryWanted, verdict: object) -> None:
        wanted = await verdict if isinstance(verdict, Awaitable) else verdict
        await self._call.session.request(ops.JudgeRetry(event.ticket, bool(wanted)))

    def give_up(self, cause: BaseException) -> None:
        """The caller has stopped waiting, as on an interrupt. Only the daemon's word makes that call not sent."""
        call = self._call
        if self._was_never_sent():
            attach(cause, NOT_SENT)
            return
        attach(cause, UNKNOWN)
        # A batch gives its own account.
        if "method" not in call.request and not (call.wire.batch or call.scope.row):
            observer.current.abandoned(call.label, cause)

    def _was_never_sent(self) -> bool:
        if self._ticket is None:
            return False
        with contextlib.suppress(McpError):
            return self._call.session.request_blocking(ops.WithdrawCall(self._ticket), _WITHDRAW_S)
        return False


def _as_judged(event: RetryWanted) -> McpError:
    """What `retry_if` is given. A result that counts as a failure comes as an error that has a result's fields too."""
    error = event.failure.error()
    if "content" in vars(error) and event.failure.outcome:
        result = McpToolResult(vars(error)["content"], vars(error)["structured_content"])
        vars(error).update(text=result.text, data=result.data, failure=event.failure.outcome.reason)
    return error


def read(request: dict[str, Any], receipt: Receipt, body: bytes | msgspec.Raw) -> Any:
    """The result in a reply's body."""
    method = request.get("method")
    try:
        if method == READ_RESOURCE:
            return decode_leniently(msgspec.json.Decoder(_ResourceReply), body).contents
        if method == GET_PROMPT:
            return decode_leniently(msgspec.json.Decoder(PromptResult), body)
        raw = decode_leniently(_TOOL_REPLY, body)
        if len(body) > 2 * MAX_DEPTH and too_deep([raw.content, raw.structured_content, raw.meta]):
            raise RecursionError
        meta = raw.meta if isinstance(raw.meta, dict) else {}
        failure = _SKIPPED if receipt.outcome.state is State.SKIPPED else receipt.outcome.reason
        labels = [*receipt.labels]
        return McpToolResult(
            raw.content or [], raw.structured_content, labels, meta, receipt.has_pages, receipt.layout, failure
        )
    except RecursionError:
        problem = f"it nests more than {MAX_DEPTH} deep"
    except ValueError as error:
        problem = str(error)
    unreadable = McpProtocolError(
        f"{request['server']}.{request['tool']} ran, but its reply is not valid: {problem}. Tell the server's author.",
        server=request["server"],
        tool=request["tool"],
    )
    attach(unreadable, UNKNOWN)
    raise unreadable
