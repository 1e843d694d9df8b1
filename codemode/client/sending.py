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


class ClientCall(msgspec.Struct, gc=False):
    """One call, as the steps of `chain.py` pass it on."""

    session: Session
    # The fields of `MakeCall` that say what is asked: `server`, `tool`, `named`, and perhaps `method` or `positional`.
    request: dict[str, Any]
    # As the user gave them, and as the daemon is told.
    options: dict[str, Any]
    wire: ops.CallOptions
    scope: Scope
    # Receives the events that the exchange does not handle itself.
    on_event: Callable[[AnyEvent], None] | None = None
    # Its first try, if a batch has sent that already. `exchange` takes it out.
    sent: list[SentRequest] | None = None

    @property
    def label(self) -> str:
        return f"{self.request['server']}.{self.request['tool']}"

    def with_wire(self, **changes: Any) -> ClientCall:
        return msgspec.structs.replace(self, wire=msgspec.structs.replace(self.wire, **changes))


class Ended(NamedTuple):
    """The value and the receipt of a call that raised nothing."""

    value: Any
    receipt: Receipt


class ToolReply(msgspec.Struct, rename="camel", gc=False):
    content: list[dict[str, Any]] | None = None
    structured_content: Any = None
    meta: Any = msgspec.field(default=None, name="_meta")


class _ResourceReply(msgspec.Struct):
    contents: list[ResourceContents]


_TOOL_REPLY = msgspec.json.Decoder(ToolReply)


async def exchange(call: ClientCall) -> Ended:
    """Send a call, or the answers that continue one, and read its result. Any error carries the call's outcome."""
    op = ops.MakeCall(**call.request, options=call.wire)
    if "input_responses" in call.options:
        op.input_responses = jsonable_argument("input_responses", call.options["input_responses"])
    handler, has_worked = _CallEvents(call), False
    try:
        if call.sent:
            head, body = await call.session.follow(op, call.sent.pop(), handler.handle)
        else:
            head, body = await call.session.exchange(op, handler.handle)
        has_worked = True
    except GeneratorExit:
        raise
    except BaseException as error:
        if handler.has_failed or not isinstance(error, McpError):
            handler.give_up(error)
        raise
    finally:
        if handler.has_bar:
            observer.current.finished(handler, has_worked)
    receipt = msgspec.convert(head.data, Receipt)
    return Ended(PlannedResult(receipt.planned) if receipt.planned else read(call.request, receipt, body), receipt)


class _CallEvents:
    """Handles the daemon's events for one call: progress, waits, and questions for `retry_if`."""

    __slots__ = ("_call", "_ticket", "has_bar", "has_failed")

    def __init__(self, call: ClientCall) -> None:
        self._call = call
        self._ticket: str | None = None
        self.has_bar = False
        # Whether one of the caller's own functions has raised.
        self.has_failed = False

    def handle(self, event: AnyEvent) -> Awaitable[None] | None:
        """Handle one event. Returns an awaitable if the user's callback has to be awaited."""
        try:
            if isinstance(event, Progress):
                return self._report(event)
            if isinstance(event, RetryWanted):
                return self._answer_retry(event, self._call.options["retry_if"](_error_for_retry_if(event)))
        except BaseException:
            self.has_failed = True
            raise
        if isinstance(event, Waiting):
            self._ticket = event.ticket
        if self._call.on_event and isinstance(event, Waiting | Resolved):
            self._call.on_event(event)
        return None

    def _report(self, event: Progress) -> Awaitable[None] | None:
        """Pass progress to the caller's `on_progress`, or else draw it as a bar."""
        if callback := self._call.options.get("on_progress"):
            outcome = callback(event.progress, event.total, event.message)
            return outcome if isinstance(outcome, Awaitable) else None
        self.has_bar = True
        observer.current.progress(self, self._call.label, event.progress, event.total, event.message)
        return None

    async def _answer_retry(self, event: RetryWanted, verdict: object) -> None:
        """Tell the daemon whether the caller's `retry_if` wants another try."""
        wanted = await verdict if isinstance(verdict, Awaitable) else verdict
        await self._call.session.request(ops.JudgeRetry(event.ticket, bool(wanted)))

    def give_up(self, cause: BaseException) -> None:
        """Attach an outcome to `cause`, after the caller has stopped waiting, as on an interrupt.

        The call is "not sent" only if the daemon confirms that. Otherwise it is unknown.
        """
        call = self._call
        if self._was_never_sent():
            attach(cause, NOT_SENT)
            return
        attach(cause, UNKNOWN)
        # A batch gives its own account.
        if "method" not in call.request and not (call.wire.batch or call.scope.row):
            observer.current.abandoned(call.label, cause)

    def _was_never_sent(self) -> bool:
        """Ask the daemon to withdraw a call that was waiting, and return whether it did."""
        if self._ticket is None:
            return False
        with contextlib.suppress(McpError):
            return self._call.session.request_blocking(ops.WithdrawCall(self._ticket), _WITHDRAW_S)
        return False


def _error_for_retry_if(event: RetryWanted) -> McpError:
    """Build the error that `retry_if` is given. For a failed result, it has the result's fields too."""
    error = event.failure.error()
    if "content" in vars(error) and event.failure.outcome:
        result = McpToolResult(vars(error)["content"], vars(error)["structured_content"])
        vars(error).update(text=result.text, data=result.data, failure=event.failure.outcome.reason)
    return error


def read(request: dict[str, Any], receipt: Receipt, body: bytes | msgspec.Raw) -> Any:
    """Decode a reply's body into a tool's result, a resource's contents or a prompt.

    Raises McpProtocolError, with an unknown outcome, if it is not valid.
    """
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
