"""Gives a call its clock, and ends it when that runs out."""

import asyncio

from codemode.errors import McpTimeoutError
from codemode_daemon.calls.clock import Clock
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.transports.connection import LISTINGS


async def deadline(send: Next, call: Call, context: Context, /) -> Reply:
    """Run the call under a clock, and raise McpTimeoutError if that cancels it."""
    entry = context.target.entry
    quiet_ms = call.options.timeout_ms or (entry.listing_ms if call.method in LISTINGS else entry.timeout_ms)
    clock = context.clock = Clock(quiet_ms, entry.max_total_ms)
    context.holds.append(clock)
    try:
        return await send(call, context)
    except asyncio.CancelledError:
        if not clock.expired or clock.task.uncancel():
            raise
        raise McpTimeoutError(
            f"{context.target.tool.name} {_why(clock, entry.max_total_ms)}.", outcome_unknown=True
        ) from None
    finally:
        context.holds.remove(clock)
        clock.pause()


def _why(clock: Clock, total_ms: float) -> str:
    """Say which timeout ran out, and how to raise it."""
    if clock.ran_out_in_total:
        return f'took more than {total_ms / 1000:g} s in all. To allow more, raise "maxTotalMs"'
    return (
        f"gave no result or progress for {clock.quiet_s:g} s. To allow more, use "
        '`.with_options(timeout_ms=...)`, `--timeout-ms`, or "timeoutMs" in the config'
    )
