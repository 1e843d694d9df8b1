"""The write-ahead: a job's call is on disk before it is sent, and its ending afterwards."""

import asyncio
import contextlib

import msgspec

from codemode.errors import McpConfigError, McpError
from codemode.jobs.calls import Sending
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.jobs.open_job import OpenJob
from codemode_daemon.runtime.wording import failure


async def write_ahead(send: Next, call: Call, context: Context, /) -> Reply:
    """Record a job's call, send it, and record how it ended. While it is sent, it outlives its caller."""
    if call.in_job is None:
        return await send(call, context)
    opened, sending = call.in_job
    try:
        if not context.started:
            call = await _record_sending(call, context, opened, sending)
        opened.tasks[sending.call_id or 0] = asyncio.current_task()
        _outlive_caller(context, True)
        reply = await send(call, context)
    except BaseException as error:
        outcome = context.attempt.conclude(error, writes=context.target.writes)
        reported = error if isinstance(error, McpError) else McpError("It was cancelled.")
        reported.server = reported.server or call.server
        with contextlib.suppress(McpConfigError):
            sending.end_with_error(outcome, failure(reported), context.attempt.answer)
        raise
    else:
        try:
            await opened.commits.ready()
        finally:
            await _record_result(reply, context, opened, sending)
        return reply
    finally:
        opened.ended(sending.call_id)
        _outlive_caller(context, False)


async def _record_sending(call: Call, context: Context, opened: OpenJob, sending: Sending) -> Call:
    """Record the call as sent, and for a write wait until that is on disk. Returns the call to send."""
    await opened.commits.ready()
    arguments = sending.begin()
    # A read that is lost with the daemon is simply sent again, so it does not wait for its commit.
    if context.target.writes:
        await opened.commits.committed(durably=True)
    return call if arguments is call.arguments else msgspec.structs.replace(call, arguments=arguments)


async def _record_result(reply: Reply, context: Context, opened: OpenJob, sending: Sending) -> None:
    """Record the result in the job. A failure to do so only gives a notice, since the call has run."""
    try:
        sending.end_with_result(reply.outcome, reply.raw, context.attempt.answer, received=not context.caller.done)
        await opened.commits.committed()
    except McpConfigError as error:
        warn_of_unstored_result(error, context, opened)


def warn_of_unstored_result(problem: BaseException, context: Context, opened: OpenJob) -> None:
    context.notice(f"A call ran, but is not remembered yet. {problem.args[0]}", once=opened.runner)


def _outlive_caller(context: Context, outlives: bool) -> None:
    """Set whether the call goes on if its caller cancels or disconnects."""
    context.outlives_caller = outlives
    context.caller.follow(None if outlives else asyncio.current_task())
