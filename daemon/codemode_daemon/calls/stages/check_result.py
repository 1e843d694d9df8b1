"""Learns the shape of a result, or checks it against the tool's output schema."""

from codemode_daemon.calls.output_schema import schema_problem
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Next
from codemode_daemon.catalog.observed import declares_only_text


async def check_result(send: Next, call: Call, context: Context, /) -> Reply:
    reply = await send(call, context)
    tool = context.target.tool
    if reply.outline.is_error or call.method != TOOL_CALL:
        return reply
    # Everyone is shown a shape, and the names of one user's columns are no business of another.
    is_shared = context.caller.identity.user is None
    if is_shared and (tool.real.output_schema is None or declares_only_text(tool.real.output_schema)):
        context.target.server.catalog.shapes.sample(call.tool, reply.raw)
    if tool.real.output_schema is None:
        return reply
    context.clock.pause()
    if problem := await schema_problem(tool, reply.outline):
        text = f"The result of {tool.name} does not fit its own output schema: {problem}."
        context.notice(text, once=(tool.name, "output schema"))
    return reply
