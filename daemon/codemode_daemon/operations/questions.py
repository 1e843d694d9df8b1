"""Operations on calls that wait for the answer to a question."""

from codemode.wire import operations as ops
from codemode.wire import people
from codemode_daemon.calls.parked import ParkedCall, ParkedCalls
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role


class QuestionOperations:
    def __init__(self, parked: ParkedCalls) -> None:
        self._parked = parked

    @handles(ops.CheckQuestion, Role.SANDBOX)
    async def check(self, op: ops.CheckQuestion, caller: Caller) -> None:
        self._parked.check_waiting(op.requests)

    @handles(people.ListQuestions, Role.OWNER)
    async def questions(self, op: people.ListQuestions, caller: Caller) -> list[people.WaitingQuestion]:
        # A private server's call can be continued by its own client alone.
        waiting = [
            parked for parked in self._parked.waiting() if caller.client.access.sees(parked.context.target.server)
        ]
        return [_describe(parked) for parked in waiting if parked.open]


def _describe(parked: ParkedCall) -> people.WaitingQuestion:
    """Describe a parked call and its open questions, for a person who can answer them."""
    who, tool, call = parked.context.caller.identity, parked.context.target.tool, parked.call
    return people.WaitingQuestion(
        client=who.label,
        profile=who.profile,
        user=who.user,
        server=tool.server,
        tool=tool.shown.name,
        method=call.method,
        arguments=tool.unbound(call.arguments),
        requests=list(parked.open.values()),
    )
