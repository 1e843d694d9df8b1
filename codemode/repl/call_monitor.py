"""Receives the approval requests, questions, progress and spans of a kernel's calls, in the process that hosts it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from codemode.client.asking import approving
from codemode.client.session import Session
from codemode.client.tracing import CallSpan
from codemode.display import observer
from codemode.errors import McpError
from codemode.values import McpInputRequest, OnApproval
from codemode.wire import events
from codemode.wire import operations as ops

if TYPE_CHECKING:
    from opentelemetry.context import Context

# Given the server, the tool and its requests: a response for each id, or None to leave them to the caller.
OnQuestion = Callable[[str, str, list[McpInputRequest]], Awaitable[dict[str, Any] | None]]
OnProgress = Callable[[float, float | None, str], None]


async def call_back(callback: Callable[..., Any], *args: Any) -> Any:
    """Call a user's function, whether or not it is async."""
    result = callback(*args)
    return await result if inspect.isawaitable(result) else result


class CallMonitor:
    """Keeps one `Host` request open to the daemon, and passes the events that arrive on it to callbacks."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.on_approval: OnApproval | None = None
        self.on_question: OnQuestion | None = None
        self.on_progress: OnProgress | None = None
        # That of the running cell's span, if it has one.
        self.trace_context: Context | None = None
        self._spans: dict[int, CallSpan] = {}
        self._span_replies: set[asyncio.Task[None]] = set()
        self._listening: asyncio.Task[object] | None = None
        self._wanted = ops.Host()
        self._ready: asyncio.Future[None] | None = None
        self._answers: dict[str, asyncio.Task[None]] = {}
        self._context = contextvars.Context()
        self._paused_at = self._paused_s = 0.0

    def clock(self) -> float:
        """Read a clock, in seconds, that pauses while a person is being asked. A cell's timeout runs on it."""
        return (self._paused_at if self._answers else time.monotonic()) - self._paused_s

    async def ensure(self) -> None:
        """Start listening for the callbacks that are set now, unless already doing so.

        Call it before each cell, since the daemon may have restarted.

        With no `on_approval`, in a notebook, the person is asked in the cell that calls this.
        """
        self._context = contextvars.copy_context()
        has_guards = self._session.profile is not None
        approves = self.on_approval is not None or (has_guards and approving.person_is_here())
        traces = self._wanted.traces or self.trace_context is not None
        wanted = ops.Host(approves, self.on_question is not None, traces)
        if not (has_guards or wanted.questions or traces or self.on_progress):
            return
        if self._listening is None or self._listening.done() or wanted != self._wanted:
            if self._listening:
                self._listening.cancel()
            self._wanted, self._ready = wanted, asyncio.get_running_loop().create_future()
            self._listening = asyncio.create_task(self._session.request(wanted, self._on_event))
            self._listening.add_done_callback(self._ended)
        assert self._ready
        either: list[asyncio.Future[Any]] = [self._listening, self._ready]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            await self._listening

    def _ended(self, listening: asyncio.Task[object]) -> None:
        if not listening.cancelled() and listening.exception():
            self._cancel_pending()  # The daemon has gone, and its calls with it.

    def _on_event(self, event: events.AnyEvent) -> None:
        """Handle one event from the daemon. A request for approval or answers starts a task that asks for them."""
        match event:
            case events.Ready() if self._ready and not self._ready.done():
                self._ready.set_result(None)
            case events.Progress() if self.on_progress:
                self.on_progress(event.progress, event.total, event.message or "")
            case events.SpanWanted(ticket, number, method, server, tool):
                span = self._spans[number] = CallSpan(method, server, tool, self.trace_context)
                reply = asyncio.create_task(self._answer_ticket(ticket, span.carrier))
                self._span_replies.add(reply)
                reply.add_done_callback(self._span_replies.discard)
            case events.SpanEnded(number, error) if number in self._spans:
                self._spans.pop(number).end(error)
            case events.LeftToOperator(advice):
                self._context.copy().run(observer.current.notice, advice)
            case events.Withdrawn(ticket) if ticket in self._answers:
                self._answers[ticket].cancel()
            case events.ApprovalWanted(ticket) | events.AnswersWanted(ticket):
                if not self._answers:
                    self._paused_at = time.monotonic()
                task = self._answers[ticket] = asyncio.create_task(self._answer(event), context=self._context.copy())
                task.add_done_callback(lambda _: self._answered(ticket))

    def _answered(self, ticket: str) -> None:
        del self._answers[ticket]
        if not self._answers:
            self._paused_s += time.monotonic() - self._paused_at

    async def _answer(self, event: events.ApprovalWanted | events.AnswersWanted) -> None:
        """Get a decision or answers from the callbacks, and send them to the daemon."""
        value: object = None
        if isinstance(event, events.ApprovalWanted):
            decision = await approving.decide(event.request, self.on_approval)
            if decision:
                value = decision.verdict or {"reason": decision.reason}
        elif self.on_question:
            try:
                value = await self.on_question(event.server, event.tool, event.requests)
            except Exception as error:
                observer.current.notice(f"Asking about a call failed, so it got no yes: {error!r}")
        await self._answer_ticket(event.ticket, value)

    async def _answer_ticket(self, ticket: str, value: object) -> None:
        with contextlib.suppress(McpError):
            await self._session.request(ops.AnswerTicket(ticket, value))

    def _cancel_pending(self) -> None:
        """Stop asking, and end every open span as failed."""
        for task in (*self._answers.values(), *self._span_replies):
            task.cancel()
        while self._spans:
            self._spans.popitem()[1].end("McpConnectionError")

    def close(self) -> None:
        self._cancel_pending()
        if self._listening:
            self._listening.cancel()
