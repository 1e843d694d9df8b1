"""Keeps a call waiting for one of its server's `maxConcurrent` slots, and then for its turn under a rate limit."""

import asyncio
import time

from codemode.delivery.outcome import Outcome, State
from codemode.errors import McpError
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.servers.slots import Slots
from codemode_daemon.transports.channel import HttpStatusError

_URGENT_PATIENCE_S = 3.0
_UNSTATED_PAUSE_S = 1.0
# Callers that ask for no retries expect a refusal rather than a long silence.
_MAX_UNASKED_PAUSE_S = 60.0
# A wait that is read from prose may be a quotation, so it binds other calls only this long.
_MAX_GUESSED_PAUSE_S = 60.0
_WORTH_A_NOTICE_S = 10.0


async def throttle(send: Next, call: Call, context: Context, /) -> Reply:
    """Wait for a slot and for the rate limit, and send the call. If the server refuses it, slow the others down."""
    slots, pace = context.target.server.slots, context.target.server.pace
    if context.started:
        # It was sent while there was no limit, and counts against any that has been set since.
        slots.overdraw()
    waited = not (context.started or slots.take_if_free())
    if waited:
        with context.waiting("slot"):
            await slots.take()
    slot = _Slot(slots)
    context.holds.append(slot)
    sent_at = 0.0
    try:
        if not (context.started or pace.take_if_due()):
            waited = True
            await _wait_for_turn(call, context)
        if waited:
            await context.recheck()
        sent_at = context.started.sent_at if context.started else time.monotonic()
        reply = await send(call, context)
        if reply.outcome.state is State.DONE:
            pace.accepted(sent_at)
        else:
            _pause_others(reply.outcome, None, sent_at, call, context)
        return reply
    except McpError as error:
        if outcome := context.attempt.outcome:
            _pause_others(outcome, error, sent_at, call, context)
        raise
    finally:
        context.holds.remove(slot)
        slot.pause()


async def _wait_for_turn(call: Call, context: Context) -> None:
    """Wait until the rate limit lets the call go, with a notice if the pause is long."""
    pace = context.target.server.pace
    left_s = pace.pause_left_s
    if left_s > _WORTH_A_NOTICE_S:
        context.notice(
            f"`{call.server}` has asked for a pause, so calls to it wait {left_s:,.0f} s more. "
            f"`codemode servers restart {call.server}` ends the wait.",
            once=(call.server, round((time.time() + left_s) / _WORTH_A_NOTICE_S)),
        )
    with context.waiting("limit"):
        await pace.turn(context.caller.client)


def _pause_others(outcome: Outcome, error: McpError | None, sent_at: float, call: Call, context: Context) -> None:
    """Pause all calls to the server, if this outcome shows that it wants that."""
    pause_s = _pause_for(outcome, error, call, context)
    if pause_s is not None:
        slow_down = bool(call.options.retries) and outcome.rate_limited
        context.target.server.pace.refused(sent_at, pause_s, slow_down=slow_down)


def _pause_for(outcome: Outcome, error: McpError | None, call: Call, context: Context) -> float | None:
    """Return how long all calls to the server should wait, or None.

    A tool's error may only be passing on another site's limit.
    """
    asked_s = None if outcome.retry_after_ms is None else outcome.retry_after_ms / 1000
    if asked_s and outcome.wait_is_guessed:
        asked_s = min(asked_s, _MAX_GUESSED_PAUSE_S)
    if not (outcome.rate_limited or (isinstance(error, HttpStatusError) and asked_s)):
        return None
    if call.options.retries:
        pause_s = _UNSTATED_PAUSE_S if asked_s is None else asked_s
        return pause_s if pause_s * 1000 <= context.target.entry.max_total_ms else None
    return asked_s if isinstance(error, HttpStatusError) and (asked_s or 0) <= _MAX_UNASKED_PAUSE_S else None


class _Slot:
    """A slot that has been taken. While its call waits for a person, it is lent to one that can use it."""

    __slots__ = ("_held", "_slots")

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._held = True

    def pause(self) -> None:
        if self._held:
            self._held = False
            self._slots.give_back()

    async def resume(self, *, urgently: bool) -> None:
        """Take a slot again. If it is urgent and none comes free soon, exceed the limit."""
        try:
            async with asyncio.timeout(_URGENT_PATIENCE_S if urgently else None):
                await self._slots.take()
        except TimeoutError:
            # A server that does one thing at a time cannot finish the call in our slot until it has these answers.
            self._slots.overdraw()
        self._held = True
