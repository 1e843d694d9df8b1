"""Takes a call through as many rounds of questions as its server needs."""

import asyncio

import msgspec

from codemode.errors import McpAuthRequiredError, McpConnectionError, McpTimeoutError, McpToolError
from codemode_daemon.calls import replies
from codemode_daemon.calls.parked import GaveUpError, ParkedCalls
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.runtime.wording import with_advice
from codemode_daemon.transports.channel import INVALID_PARAMS, RpcError

_URL_REQUIRED = -32042
_FIRST_DELAY_S = 0.05
_MAX_DELAY_S = 0.25


class Rounds:
    def __init__(self, parked: ParkedCalls) -> None:
        self._parked = parked

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Send rounds until the server gives a result, answering its questions or polling in between."""
        this_round, delay_s = call, _FIRST_DELAY_S
        try:
            while True:
                try:
                    reply = await send(this_round, context)
                except GaveUpError:
                    self._parked.start_afresh(context)
                    this_round = call
                except RpcError as error:
                    this_round = await self._after_error(error, call, this_round, context)
                except (McpConnectionError, McpAuthRequiredError, McpTimeoutError) as error:
                    if error.outcome_unknown or not _is_under_way(this_round):
                        raise
                    raise replies.lost_work(error) from error
                else:
                    if reply.outline.result_type != "input_required":
                        return reply
                    this_round = await self._next_round(call, reply, context, delay_s)
                    delay_s = min(delay_s * 2, _MAX_DELAY_S)
        finally:
            self._parked.forget(context)

    async def _next_round(self, call: Call, reply: Reply, context: Context, delay_s: float) -> Call:
        """Build the next round: the server's state, with answers to its questions, or after a delay if it has none."""
        state, questions = reply.outline.request_state, reply.outline.input_requests
        continuation = {} if state is None else {"requestState": state}
        if questions:
            continuation["inputResponses"] = await self._parked.answer_all(call, context, questions)
        else:
            await asyncio.sleep(delay_s)
        return msgspec.structs.replace(call, continuation=continuation)

    async def _after_error(self, error: RpcError, call: Call, this_round: Call, context: Context) -> Call:
        """Return the round to send next, if the error asks for a page to be visited or a fresh start.

        Otherwise raise.
        """
        name = context.target.tool.name
        pages = replies.pages_to_visit(error) if error.code == _URL_REQUIRED else []
        if pages:
            if any(answer["action"] != "accept" for answer in await self._parked.ask(call, context, pages)):
                raise McpToolError(f"{name} did not run, since its page was not visited.") from None
            return this_round
        if _is_under_way(this_round) and error.code == INVALID_PARAMS:
            raise McpConnectionError(
                f"{name} lost track of its work ({error.server_message}).", outcome_unknown=True
            ) from None
        if this_round.continuation and replies.rejects_state(error):
            self._parked.start_afresh(context)
            return call
        raise with_advice(error, replies.era_hint(error.server_message)) from None


def _is_under_way(call: Call) -> bool:
    """Return whether this round comes back for work that has begun: it has state, and no answers."""
    return call.continuation is not None and list(call.continuation) == ["requestState"]
