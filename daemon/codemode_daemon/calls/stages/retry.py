"""Tries a call again, as often as its caller's `retries` allow, where that cannot make a write run twice."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from codemode.delivery import retries
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import Ending, Outcome, State, attach
from codemode.delivery.retries import NextStep
from codemode.errors import McpConnectionError, McpError, McpTimeoutError
from codemode.wire.events import RetryWanted
from codemode_daemon.calls import replies
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Attempt, Call, Context, Next
from codemode_daemon.runtime.wording import failure, with_advice


class Retry:
    def __init__(self) -> None:
        self._verdicts: dict[str, asyncio.Future[bool]] = {}

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Send the call, and again after a wait for as long as its outcome allows another try."""
        has_waited = False
        while True:
            try:
                # This may reach for the server too, and fail as the call did.
                if has_waited:
                    await context.recheck()
                reply = await send(call, context)
            except McpError as error:
                outcome = context.attempt.conclude(error, writes=context.target.writes)
                if not await self._prepare_next_try(call, context, outcome, error):
                    advice = retries.why_not(outcome, context.target.tool.name, call.tool)
                    raise with_advice(error, advice if _has_tries_left(call, context) else None) from None
            else:
                outcome = reply.outcome
                if outcome.state is State.DONE or not await self._prepare_next_try(call, context, outcome, reply):
                    return reply
            await wait_for_next_try(outcome, context)
            has_waited = True

    async def _prepare_next_try(self, call: Call, context: Context, outcome: Outcome, ending: McpError | Reply) -> bool:
        """Decide whether to try again. If so, begin a new attempt and return True."""
        if not _has_tries_left(call, context):
            return False
        target, error = context.target, ending if isinstance(ending, McpError) else None
        has_key = call.in_job is not None and call.in_job[1].idempotency_key is not None
        step = retries.next_step(outcome, error, harmless=has_key or not target.writes or target.is_harmless)
        if step is NextStep.STOP:
            return False
        earlier: Outcome | None = outcome
        if step is NextStep.ASK_CALLER:
            if not (call.options.judges_retries and await self._caller_wants_it(ending, outcome, context)):
                return False
            # The caller says that this try did nothing.
            earlier = context.attempt.earlier
        by_callers_word = step is NextStep.ASK_CALLER or call.options.read_only or bool(call.options.contract)
        is_plain_limit = outcome.rate_limited and outcome.ending is not Ending.DECLARED_RATE_LIMITED
        is_safe_anyway = outcome.never_left or is_plain_limit or target.is_harmless
        if by_callers_word and not is_safe_anyway:
            context.tries.vouched_for += 1
        if outcome.ending is Ending.NO_ANSWER:
            context.tries.may_have_run += 1
        context.attempt = Attempt(earlier)
        return True

    async def _caller_wants_it(self, ending: McpError | Reply, outcome: Outcome, context: Context) -> bool:
        """Send the failure to the caller's `retry_if`, and wait for its verdict."""
        error = ending if isinstance(ending, McpError) else replies.tool_error(context.target.tool, ending.raw)
        attach(error, outcome)
        error.server, error.tool = context.entry.server, context.entry.tool
        ticket = secrets.token_hex(12)
        verdict: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._verdicts[ticket] = verdict
        if context.on_server_output:
            context.on_server_output()
        try:
            context.caller.emit(RetryWanted(ticket, failure(error)))
            return await verdict
        finally:
            del self._verdicts[ticket]

    def take_verdict(self, ticket: str, retry: bool) -> None:
        """Deliver the caller's verdict to the call that waits under this ticket."""
        verdict = self._verdicts.get(ticket)
        if verdict and not verdict.done():
            verdict.set_result(retry)


def _has_tries_left(call: Call, context: Context) -> bool:
    return context.tries.retries_used < call.options.retries and not context.caller.done


async def wait_for_next_try(outcome: Outcome, context: Context) -> None:
    """Count one retry, and sleep for the backoff or for as long as the server asked."""
    context.tries.retries_used += 1
    with context.waiting("limit"):
        await asyncio.sleep(retries.wait_s(outcome, context.tries.retries_used - 1))


def outcome_to_retry(error: McpError) -> Outcome | None:
    """Return the outcome of an error in reaching or listing a server, if it is worth another try; or None."""
    outcome = decide(Evidence(Delivery.NOT_SENT, error=error))
    return outcome if retries.next_step(outcome, error, harmless=True) is NextStep.RETRY else None


async def keep_trying(read: Callable[[], Awaitable[object]], allowed: int) -> None:
    """Run `read`, and retry it up to `allowed` times while the server cannot be reached."""
    for retries_used in range(allowed + 1):
        try:
            await read()
            return
        except (McpConnectionError, McpTimeoutError) as error:
            outcome = outcome_to_retry(error) if retries_used < allowed else None
            if not outcome:
                raise
            await asyncio.sleep(retries.wait_s(outcome, retries_used))
