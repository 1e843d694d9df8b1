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
    host, name = context.caller.client.host, context.target.tool.shown.name
    # A sandboxed cell must not get words of its own past `bind` and `expose`.
    if call.options.trace and context.caller.identity.role > Role.SANDBOX:
        context.caller.emit(Resolved(call.server, name))
        return await send(_under(call.options.trace, call), context)
    if not (host and host.traces):
        return await send(call, context)
    number, error = context.entry.number, None
    target = span_target(call.method, name, call.arguments)
    answer = host.ask(lambda ticket: SpanWanted(ticket, number, call.method, call.server, target))
    try:
        # A host that is busy loses the link to the server's span, and holds up nothing.
        await asyncio.wait([answer], timeout=_HOST_WAIT_S)
        return await send(_under(answer.result() if answer.done() else None, call), context)
    except BaseException as failure:
        error = error_type(failure)
        raise
    finally:
        answer.cancel()
        host.emit(SpanEnded(number, error))


def _under(carrier: object, call: Call) -> Call:
    given = carrier if isinstance(carrier, dict) else {}
    meta = {key: given[key] for key, form in _FORMS.items() if form.fullmatch(str(given.get(key, "")))}
    return msgspec.structs.replace(call, meta=meta) if "traceparent" in meta else call
