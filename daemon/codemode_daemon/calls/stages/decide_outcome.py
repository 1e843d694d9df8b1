"""Decides each try's outcome, and raises a tool's error. The stages before this one only read that outcome."""

from functools import partial

import msgspec

from codemode.contracts.answer import Answer
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import READ_DONE, Outcome, State, attach
from codemode.errors import McpError, McpProtocolError, McpToolError
from codemode_daemon.calls import replies
from codemode_daemon.calls.replies import Outline, Reply
from codemode_daemon.calls.stage import TOOL_CALL, Call, Context, Next, Target
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.wording import with_advice
from codemode_daemon.transports.channel import HttpStatusError

_TOO_MANY_REQUESTS = 429


async def decide_outcome(send: Next, call: Call, context: Context, /) -> Reply:
    """Send the call, and decide its outcome from the result or the error, under the tool's contract.

    A result with `isError` is raised, unless the contract says that it means success.
    """
    attempt, reply = context.attempt, None
    try:
        reply = await send(call, context)
        if reply.outline.is_error:
            raise replies.tool_error(context.target.tool, reply.raw)
    except BaseException as error:
        outcome = attempt.outcome = _outcome_of_error(error, reply, call, context)
        if outcome.state is State.DONE and attempt.answer:
            # Its contract says that this error means success, as "already exists" may.
            return Reply(reply.raw if reply else _as_result(attempt.answer), Outline(), outcome)
        attach(error, outcome)
        if outcome.advice and isinstance(error, McpError):
            raise with_advice(error, outcome.advice) from None
        raise
    if call.method != TOOL_CALL:
        attempt.outcome = READ_DONE
        return reply
    attempt.answer, attempt.outcome = of_result(reply, call, context.target, attempt.earlier)
    return Reply(reply.raw, reply.outline, attempt.outcome)


def of_result(reply: Reply, call: Call, target: Target, earlier: Outcome | None = None) -> tuple[Answer, Outcome]:
    """Return what a tool's result says, and the outcome that follows from it."""
    answer = replies.answer_in(reply, whole=bool(target.contract.clauses))
    evidence = Evidence(Delivery.ANSWERED, target.writes, answer, None, call.tool, call.arguments, target.contract)
    evidence.earlier = earlier
    return answer, decide(evidence, partial(mask, server=call.server))


def _outcome_of_error(error: BaseException, reply: Reply | None, call: Call, context: Context) -> Outcome:
    """Gather what is known about a try that ended in `error`, and decide its outcome."""
    attempt, target = context.attempt, context.target
    # That is how a transport says that it lost track of a request.
    if isinstance(error, McpError) and error.outcome_unknown:
        attempt.delivery = Delivery.MAY_HAVE_RUN
    if attempt.delivery is Delivery.ANSWERED and isinstance(error, McpToolError | McpProtocolError):
        attempt.answer = replies.answer_in_error(error, reply)
    is_turned_away = isinstance(error, HttpStatusError) and error.status == _TOO_MANY_REQUESTS
    evidence = Evidence(
        attempt.delivery,
        target.writes,
        attempt.answer,
        error,
        call.tool,
        call.arguments,
        target.contract,
        server_is_stopping=bool(attempt.connection and attempt.connection.is_being_stopped),
        turned_away_with=error.body if is_turned_away and isinstance(error, HttpStatusError) else None,
        earlier=attempt.earlier,
    )
    return decide(evidence, partial(mask, server=call.server))


def _as_result(answer: Answer) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode({"content": [{"type": "text", "text": answer.text}]}))
