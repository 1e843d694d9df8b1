"""Gives a call the trace context that its server is sent: the caller's own, or that of a span in a cell's host."""

import asyncio
import re

import msgspec

from codemode.wire.events import Resolved, SpanEnded, SpanWanted
from codemode.wire.spans import error_type, span_target
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.policy.identity import Role

_HOST_WAIT_S = 1
_FORMS = {
    "traceparent": re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "tracestate": re.compile(r"[ -~]{1,512}"),
}


async def trace(send: Next, call: Call, context: Context, /) -> Reply:
    """Add a trace context to the call: the caller's own, or else that of a span which the cell's host starts."""
    host, name = context.caller.client.host, context.target.tool.shown.name
    # A sandboxed cell must not get words of its own past `bind` and `expose`.
    if call.options.trace and context.caller.identity.role > Role.SANDBOX:
        context.caller.emit(Resolved(call.server, name))
        return await send(_with_trace_context(call.options.trace, call), context)
    if not (host and host.traces):
        return await send(call, context)
    number, error = context.entry.number, None
    target = span_target(call.method, name, call.arguments)
    answer = host.ask(lambda ticket: SpanWanted(ticket, number, call.method, call.server, target))
    try:
        # A host that is busy loses the link to the server's span, and holds up nothing.
        await asyncio.wait([answer], timeout=_HOST_WAIT_S)
        return await send(_with_trace_context(answer.result() if answer.done() else None, call), context)
    except BaseException as failure:
        error = error_type(failure)
        raise
    finally:
        answer.cancel()
        host.emit(SpanEnded(number, error))


def _with_trace_context(carrier: object, call: Call) -> Call:
    """Return the call with a trace context in its `_meta`, if `carrier` holds a well-formed one."""
    given = carrier if isinstance(carrier, dict) else {}
    meta = {key: given[key] for key, form in _FORMS.items() if form.fullmatch(str(given.get(key, "")))}
    return msgspec.structs.replace(call, meta=meta) if "traceparent" in meta else call
