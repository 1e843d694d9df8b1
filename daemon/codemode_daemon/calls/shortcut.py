"""Sends a plain call at once, with no task of its own, and answers it if the result is a plain success.

Most of what a call costs the daemon is its task and the stages' coroutines. A call needs neither unless something makes
it wait. If anything else happens to it (an error, a question, a suspect result, a tenth of a second without an answer),
the pipeline takes it over where it stands. So this file decides no outcome, and handles no failure.
A job's call is also stored before and after it is sent, by `shortcut_job.py`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from codemode.delivery.outcome import State
from codemode.errors import McpError
from codemode.wire.operations import CallOptions
from codemode_daemon.calls import replies
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.open_request import OpenRequest
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.routes import Routes, connection_if_plain
from codemode_daemon.calls.shortcut_job import JobRecord
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, receipt_for
from codemode_daemon.calls.stages.check_result import observe_shape
from codemode_daemon.calls.stages.decide_outcome import of_result
from codemode_daemon.calls.stages.resolve import bound_at_once
from codemode_daemon.calls.stages.send import params_of
from codemode_daemon.jobs.runs import Jobs
from codemode_daemon.runtime.background import spawn
from codemode_daemon.transports.channel import Exchange
from codemode_daemon.transports.connection import Connection

# A call is taken over at the second tick after it was sent. Its clock starts only then.
_TICK_S = 0.05
_DEFAULT_OPTIONS = CallOptions()

TakeOver = Callable[[Call, Context], Coroutine[Any, Any, None]]


class Shortcut:
    """Sends plain calls, and hands those that are slow or unusual over to the pipeline."""

    def __init__(self, journal: Journal, parked: ParkedCalls, jobs: Jobs, take_over: TakeOver) -> None:
        """Keep `take_over`, which runs the pipeline for a call from where it stands, and answers its caller."""
        self.journal = journal
        self.take_over = take_over
        self._parked = parked
        self._jobs = jobs
        # The calls that were sent since the latest tick, and in the period before it.
        self._new: set[_SentCall] = set()
        self._old: set[_SentCall] = set()
        self._is_ticking = False

    def take(self, original: Call, context: Context, routes: Routes) -> bool:
        """Take charge of the call and return True; or return False, if any stage would have to wait or to refuse."""
        if original.method != TOOL_CALL or not has_plain_options(original.options):
            return False
        route = routes.find(original, context.caller)
        if route is None:
            return False
        target, connection = route
        call = bound_at_once(original, target)
        if call is None:
            return False
        context.resolved, context.target = call, target
        if call.options.run is None:
            return self.send(original, context, connection, None)
        record = JobRecord.begin(self._jobs, call, target, context.caller)
        if record is None:
            return False
        if target.writes:
            context.caller.follow(_UnsentWrite(self, original, context, record))
            return True
        # A read that is lost with the daemon is simply sent again, so it does not wait for its commit.
        was_sent = self.send(original, context, connection, record)
        if not was_sent:
            record.take_back()
        return was_sent

    def send(self, original: Call, context: Context, connection: Connection, record: JobRecord | None) -> bool:
        """Send a resolved call, journal it, and watch for its answer. Return False if it has not left."""
        call = record.call if record else context.resolved
        caller, tool = context.caller, context.target.tool.shown.name
        request = OpenRequest(self._parked, connection, call, context)
        try:
            exchange = request.start(TOOL_CALL, params_of(call))
        except McpError:
            # The pipeline meets the same error, or connects again.
            return False
        connection.begin_call()
        context.started = request
        job = call.options.run.job if call.options.run else None
        context.entry = self.journal.begin(caller.client, call.server, tool, [*context.resolved.arguments], job)
        self.journal.update(context.entry, Status.UNKNOWN)
        caller.client.used.setdefault(call.server, set()).add(tool)
        sent = _SentCall(self, original, request, exchange, record)
        # A job's call goes on even if its caller does not.
        caller.follow(None if record else sent)
        self._new.add(sent)
        if not self._is_ticking:
            self._tick_later()
        return True

    def forget(self, sent: _SentCall) -> None:
        self._new.discard(sent)
        self._old.discard(sent)

    def _tick_later(self) -> None:
        self._is_ticking = True
        asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def _tick(self) -> None:
        """Hand over the calls that have gone a whole tick without an answer."""
        slow, self._old, self._new = self._old, self._new, set()
        self._is_ticking = False
        for sent in slow:
            sent.hand_over()
        if self._old:
            self._tick_later()


def has_plain_options(options: CallOptions) -> bool:
    """Return whether the call sets only options that the shortcut is known to honour. A new option is not one."""
    others = msgspec.structs.replace(
        options,
        check=True,
        timeout_ms=None,
        batch=None,
        contract=None,
        read_only=False,
        run=None,
        key=None,
        key_scheme=None,
        row=None,
        after=0,
    )
    return others == _DEFAULT_OPTIONS


class _UnsentWrite:
    """A job's write that is waiting for its record to reach the disk."""

    __slots__ = ("_connection", "_context", "_is_cancelled", "_original", "_record", "_shortcut")

    def __init__(self, shortcut: Shortcut, original: Call, context: Context, record: JobRecord) -> None:
        self._shortcut = shortcut
        self._original = original
        self._context = context
        self._record = record
        self._connection = context.target.server.connection
        self._is_cancelled = False
        record.when_on_disk().add_done_callback(self._send)

    def _send(self, on_disk: asyncio.Future[None]) -> None:
        """Send the write. If the disk failed or anything has changed, let the pipeline make the call from the start."""
        context, record = self._context, self._record
        problem = on_disk.exception()
        if self._is_cancelled:
            return
        connection = None if problem else connection_if_plain(context.target, record.call.options.timeout_ms)
        if connection and connection is self._connection:
            was_sent = self._shortcut.send(self._original, context, connection, record)
            if was_sent:
                return
        record.take_back()
        context.caller.follow(spawn(self._shortcut.take_over(self._original, context)))

    def cancel(self) -> None:
        """Take the write back, since its caller has given up."""
        if not self._is_cancelled:
            self._is_cancelled = True
            self._record.take_back()
            self._context.caller.follow(None)


class _SentCall:
    """A call that is with its server, and that the pipeline has not taken over."""

    __slots__ = ("_exchange", "_is_cancelled", "_original", "_record", "_request", "_shortcut")

    def __init__(
        self, shortcut: Shortcut, original: Call, request: OpenRequest, exchange: Exchange, record: JobRecord | None
    ) -> None:
        self._shortcut = shortcut
        self._original = original
        self._request = request
        self._exchange = exchange
        self._record = record
        self._is_cancelled = False
        exchange.on_change = self._on_change

    def _on_change(self) -> None:
        """Answer the caller if the server's reply is a plain success. For anything else, hand the call over."""
        reply = self._plain_success()
        if reply is None or (self._record and not self._record.can_finish):
            self.hand_over()
            return
        call, context = self._request.call, self._request.context
        observe_shape(call, context, reply)
        context.target.server.pace.accepted(self._request.sent_at)
        self._close()
        if self._record:
            self._record.finish(reply, context, self._answer)
        else:
            self._answer(reply)

    def _answer(self, reply: Reply) -> None:
        context = self._request.context
        self._shortcut.journal.end(context.entry, Status.OK)
        context.caller.finish(receipt_for(reply, context.target), reply.raw)

    def _plain_success(self) -> Reply | None:
        """Return the reply if the server has answered with a complete result that is simply done; or None."""
        request, exchange = self._request, self._exchange
        if not exchange.done or exchange.error or request.waiting:
            return None
        target = request.context.target
        try:
            reply = replies.read(target.tool.name, exchange.result)
            if reply.outline.is_error or reply.outline.result_type not in (None, "complete"):
                return None
            _, outcome = of_result(reply, request.call, target)
        except Exception:
            # The pipeline meets the same error, and tells the caller.
            return None
        if outcome.state is not State.DONE or not request.context.caller.has_room(len(reply.raw)):
            return None
        request.connection.has_served = True
        return Reply(reply.raw, reply.outline, outcome)

    def hand_over(self) -> None:
        """Let the pipeline take this call over, in a task of its own."""
        self._stop_watching()
        spawn(self._run_pipeline())

    async def _run_pipeline(self) -> None:
        if self._is_cancelled:
            return
        context = self._request.context
        context.caller.follow(asyncio.current_task())
        try:
            await self._shortcut.take_over(self._original, context)
        finally:
            if self._record:
                self._record.release()

    def cancel(self) -> None:
        """End the call as unknown, since its caller has given up."""
        if not self._is_cancelled:
            self._is_cancelled = True
            self._close()
            self._shortcut.journal.end(self._request.context.entry, Status.UNKNOWN)

    def _stop_watching(self) -> None:
        self._exchange.on_change = None
        self._shortcut.forget(self)

    def _close(self) -> None:
        """Close the request, and release the connection."""
        context = self._request.context
        self._stop_watching()
        self._request.close()
        self._request.connection.end_call()
        # Both refer back to the context. The cycles would keep the result until a collection.
        context.started = None
        context.caller.follow(None)
