"""Sends a plain call at once, with no task of its own, and answers it if the result is a plain success.

Most of what a call costs the daemon is its task and the stages' coroutines. A call needs neither unless something makes
it wait. If anything else happens to it (an error, a question, a suspect result, a tenth of a second without an answer),
the pipeline takes it over where it stands. So this file decides no outcome, and handles no failure.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from codemode.delivery.outcome import State
from codemode.errors import McpError
from codemode.wire.operations import CallOptions
from codemode_daemon.calls import replies
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.open_request import OpenRequest
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Target, receipt_for
from codemode_daemon.calls.stages.check_result import needs_schema_check, observe_shape
from codemode_daemon.calls.stages.decide_outcome import of_result
from codemode_daemon.calls.stages.resolve import locate_at_once
from codemode_daemon.calls.stages.send import needs_task, params_of
from codemode_daemon.runtime.background import spawn
from codemode_daemon.transports.channel import Exchange

# A call is taken over at the second tick after it was sent. Its clock starts only then.
_TICK_S = 0.05
# Under a shorter timeout, that delay would show.
_MIN_TIMEOUT_MS = 5000
_DEFAULT_OPTIONS = CallOptions()

TakeOver = Callable[[Call, Context], Awaitable[None]]


class Shortcut:
    """Sends plain calls, and hands those that are slow or unusual over to the pipeline."""

    def __init__(self, journal: Journal, parked: ParkedCalls, take_over: TakeOver) -> None:
        """Keep `take_over`, which runs the pipeline for a call that has been sent, and answers its caller."""
        self.journal = journal
        self.take_over = take_over
        self._parked = parked
        # The calls that were sent since the latest tick, and in the period before it.
        self._new: set[_SentCall] = set()
        self._old: set[_SentCall] = set()
        self._is_ticking = False

    def send(self, original: Call, context: Context) -> bool:
        """Send the call and return True; or do nothing, if any stage would have to wait or to refuse."""
        caller = context.caller
        if original.method != TOOL_CALL or not has_plain_options(original.options):
            return False
        located = locate_at_once(original, caller)
        if located is None:
            return False
        call, target = located
        connection = target.server.connection
        if connection is None or connection.uses_headers or needs_task(call, target, connection):
            return False
        if not _is_plain(call, target):
            return False
        request = OpenRequest(self._parked, connection, call, context)
        try:
            exchange = request.start(TOOL_CALL, params_of(call))
        except McpError:
            # It has not left. The pipeline meets the same error, or connects again.
            return False
        connection.begin_call()
        tool = target.tool
        context.target, context.started = target, request
        context.entry = self.journal.begin(caller.client, call.server, tool.shown.name, [*call.arguments], None)
        self.journal.update(context.entry, Status.UNKNOWN)
        caller.client.used.setdefault(call.server, set()).add(tool.shown.name)
        sent = _SentCall(self, original, request, exchange)
        caller.follow(sent)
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
        options, check=True, timeout_ms=None, batch=None, contract=None, read_only=False, key=None, key_scheme=None
    )
    return others == _DEFAULT_OPTIONS


def _is_plain(call: Call, target: Target) -> bool:
    """Return whether no limit holds the call back, and neither its clock nor its result needs watching."""
    server, entry = target.server, target.entry
    if server.slots.has_limit or not server.pace.is_unlimited or needs_schema_check(target):
        return False
    return min(call.options.timeout_ms or entry.timeout_ms, entry.max_total_ms) >= _MIN_TIMEOUT_MS


class _SentCall:
    """A call that is with its server, and that the pipeline has not taken over."""

    __slots__ = ("_exchange", "_is_cancelled", "_original", "_request", "_shortcut")

    def __init__(self, shortcut: Shortcut, original: Call, request: OpenRequest, exchange: Exchange) -> None:
        self._shortcut = shortcut
        self._original = original
        self._request = request
        self._exchange = exchange
        self._is_cancelled = False
        exchange.on_change = self._on_change

    def _on_change(self) -> None:
        """Answer the caller if the server's reply is a plain success. For anything else, hand the call over."""
        reply = self._plain_success()
        if reply is None:
            self.hand_over()
            return
        call, context = self._request.call, self._request.context
        observe_shape(call, context, reply)
        context.target.server.pace.accepted(self._request.sent_at)
        self._end(Status.OK)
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
        if not self._is_cancelled:
            context = self._request.context
            context.caller.follow(asyncio.current_task())
            await self._shortcut.take_over(self._original, context)

    def cancel(self) -> None:
        """End the call as unknown, since its caller has given up."""
        if not self._is_cancelled:
            self._is_cancelled = True
            self._end(Status.UNKNOWN)

    def _stop_watching(self) -> None:
        self._exchange.on_change = None
        self._shortcut.forget(self)

    def _end(self, status: Status) -> None:
        """Close the request, release the connection, and end the journal's entry with `status`."""
        context = self._request.context
        self._stop_watching()
        self._request.close()
        self._request.connection.end_call()
        self._shortcut.journal.end(context.entry, status)
        # Both refer back to the context. The cycles would keep the result until a collection.
        context.started = None
        context.caller.follow(None)
