"""Learns the shape of a result, or checks it against the tool's output schema."""

from codemode_daemon.calls.output_schema import schema_problem
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Next, Target
from codemode_daemon.catalog.observed import declares_only_text


async def check_result(send: Next, call: Call, context: Context, /) -> Reply:
    """Sample a successful result's shape, and give a notice if it does not fit the tool's output schema."""
    reply = await send(call, context)
    tool = context.target.tool
    if reply.outline.is_error or call.method != TOOL_CALL:
        return reply
    observe_shape(call, context, reply)
    if not needs_schema_check(context.target):
        return reply
    context.clock.pause()
    if problem := await schema_problem(tool, reply.outline):
        text = f"The result of {tool.name} does not fit its own output schema: {problem}."
        context.notice(text, once=(tool.name, "output schema"))
    return reply


def needs_schema_check(target: Target) -> bool:
    return target.tool.real.output_schema is not None


def observe_shape(call: Call, context: Context, reply: Reply) -> None:
    """Offer a result as a sample of its tool's shape, unless the tool declares one."""
    schema = context.target.tool.real.output_schema
    # Everyone is shown a shape, and the names of one user's columns are no business of another.
    is_shared = context.caller.identity.user is None
    if is_shared and (schema is None or declares_only_text(schema)):
        context.target.server.catalog.shapes.sample(call.tool, reply.raw)
