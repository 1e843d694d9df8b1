"""The stages of a call, in order, and the entry points that run a call through them."""

import logging
from collections.abc import Awaitable, Sequence
from functools import partial
from inspect import isfunction

from codemode.delivery.outcome import attach
from codemode.errors import McpError, McpNotFoundError
from codemode.wire.operations import MakeCall
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.routes import Routes
from codemode_daemon.calls.shortcut import Shortcut
from codemode_daemon.calls.stage import Call, Context, Next, Stage, receipt_for
from codemode_daemon.calls.stages.authorize import Authorize, screen
from codemode_daemon.calls.stages.check_result import check_result
from codemode_daemon.calls.stages.collect import Collect
from codemode_daemon.calls.stages.deadline import deadline
from codemode_daemon.calls.stages.decide_outcome import decide_outcome
from codemode_daemon.calls.stages.remember import Remember
from codemode_daemon.calls.stages.resolve import locate, resolve
from codemode_daemon.calls.stages.retry import Retry
from codemode_daemon.calls.stages.rounds import Rounds
from codemode_daemon.calls.stages.send import Send
from codemode_daemon.calls.stages.throttle import throttle
from codemode_daemon.calls.stages.trace import trace
from codemode_daemon.calls.stages.withdraw import Withdraw
from codemode_daemon.calls.stages.write_ahead import write_ahead
from codemode_daemon.calls.stages.write_journal import WriteJournal
from codemode_daemon.calls.waits import Waits
from codemode_daemon.clients.approvals import Approvals
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.runs import Jobs
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.wording import failure, fault

log = logging.getLogger(__name__)
# Bits, since an enum's operators would cost more than the stages that are skipped.
_ALL, _IN_BATCH, _WITH_RETRIES, _TRACED, _IN_JOB, _IN_PLAN, _WITH_PROFILE = (1 << bit for bit in range(7))

# The stages whose work `shortcut.py` does for a plain call.
_SHORTCUT_COVERS = (
    *(WriteJournal, Withdraw, resolve, throttle, decide_outcome, deadline, check_result, Rounds, Send),
    # In a job. `screen` does nothing without a profile.
    *(screen, Remember, write_ahead),
)


class Pipeline:
    """Runs each call through those stages that it needs, and answers its caller."""

    def __init__(self, journal: Journal, approvals: Approvals, parked: ParkedCalls, jobs: Jobs) -> None:
        self._parked = parked
        self.batches, self.retries, self.waits = Withdraw(), Retry(), Waits()
        # Each stage, with the kinds of call that need it. Other calls skip it.
        self._stages: list[tuple[Stage, int]] = [
            (WriteJournal(journal), _ALL),
            (self.batches, _IN_BATCH),
            (resolve, _ALL),
            (trace, _TRACED),
            (screen, _IN_JOB | _IN_PLAN),
            (Collect(jobs), _IN_PLAN),
            (Remember(jobs, parked), _IN_JOB),
            (Authorize(approvals), _WITH_PROFILE),
            (self.retries, _WITH_RETRIES),
            (throttle, _ALL),
            (write_ahead, _IN_JOB),
            (decide_outcome, _ALL),
            (deadline, _ALL),
            (check_result, _ALL),
            (Rounds(parked), _ALL),
            (Send(journal, parked), _ALL),
        ]
        self._chains: dict[int, Next] = {}
        self._shortcut = Shortcut(journal, parked, jobs, self._answer)
        # So that a stage which is added to the list above is never skipped.
        self._barred_from_shortcut = 0
        for stage, needed_by in self._stages:
            if stage not in _SHORTCUT_COVERS and type(stage) not in _SHORTCUT_COVERS:
                self._barred_from_shortcut |= needed_by

    def serve_at_once(self, op: MakeCall, caller: Caller, routes: Routes) -> bool:
        """Send a plain call by the shortcut, and return True. For any other call, do nothing and return False."""
        call = _call_of(op)
        if op.input_responses or _kind_of(call, caller) & self._barred_from_shortcut:
            return False
        return self._shortcut.take(call, Context(caller, self.waits), routes)

    def _run(self, call: Call, context: Context) -> Awaitable[Reply]:
        """Run a call through the stages for its kind. Each combination is composed once."""
        kind = _kind_of(call, context.caller)
        if context.started:
            # It has left, so only the stages that handle its ending are of use.
            kind &= _ALL | _IN_JOB
        if kind not in self._chains:
            self._chains[kind] = chain([stage for stage, needed_by in self._stages if needed_by & kind])
        return self._chains[kind](call, context)

    async def run(self, call: Call, caller: Caller) -> Reply:
        """Make a call that can ask no question, such as a listing."""
        context = Context(caller, self.waits)
        try:
            return await self._run(call, context)
        finally:
            context.end()

    async def serve(self, op: MakeCall, caller: Caller) -> None:
        """Make a call, or continue one with answers, and reply to `caller`.

        If the server asks questions, the reply goes to whichever caller brings the last answers.
        """
        if op.input_responses:
            await self._resume(_call_of(op), caller, op.input_responses)
        else:
            await self._answer(_call_of(op), Context(caller, self.waits))

    async def _answer(self, call: Call, context: Context) -> None:
        """Run the stages, and tell the caller how the call ended."""
        try:
            reply = await self._run(call, context)
            context.caller.finish(receipt_for(reply, context.target, call.method), reply.raw)
        except McpError as error:
            _set_names(error, context.entry.server, context.entry.tool)
            context.caller.fail(failure(error, tries=context.tries.may_have_run))
        except BaseException as error:
            if isinstance(error, Exception):
                log.exception("A call failed")
            reported = fault(error)
            attach(reported, context.attempt.conclude(error))
            context.caller.fail(failure(reported))
            if not isinstance(error, Exception):
                raise
        finally:
            context.end()

    async def _resume(self, call: Call, caller: Caller, answers: dict[str, object]) -> None:
        """Give a parked call its answers.

        Guards are not passed again, as this is the same call. The rest of policy is: it may have been edited.
        """
        try:
            final, target = await locate(call, caller)
            if caller.identity.profile is not None:
                # Whoever answers gets the result, and may not be the client that began the call.
                await caller.client.guards.record(target.tool)
            self._parked.resume(caller, final, target.server, answers)
        except McpError as error:
            _set_names(error, error.server or call.server, error.tool or call.tool)
            raise


def _call_of(op: MakeCall) -> Call:
    return Call(op.server, op.tool, op.method, op.named, op.options, op.positional)


def _kind_of(call: Call, caller: Caller) -> int:
    """Return the flags that say which optional stages this call needs."""
    options, host = call.options, caller.client.host
    return (
        _ALL
        | (0 if options.batch is None else _IN_BATCH)
        | (_WITH_RETRIES if options.retries else 0)
        | (_TRACED if options.trace or (host and host.traces) else 0)
        | (0 if options.run is None else _IN_JOB)
        | (_IN_PLAN if options.planning else 0)
        | (0 if caller.identity.profile is None else _WITH_PROFILE)
    )


def _set_names(error: McpError, server: str, tool: str) -> None:
    """Set the error's server and tool, masked if they name nothing."""
    # What names nothing may be a secret, passed by mistake.
    unknown = isinstance(error, McpNotFoundError)
    error.server, error.tool = (mask(server), mask(tool, server)) if unknown else (server, tool)


def chain(stages: Sequence[Stage], last: Next | None = None) -> Next:
    """Compose stages into one function. The final stage answers by itself, unless `last` is given."""
    send = last or _nothing_follows
    for stage in reversed(stages):
        # A bound method is quicker to call than the object that has it.
        send = partial(stage if isfunction(stage) else stage.__call__, send)
    return send


async def _nothing_follows(call: Call, context: Context) -> Reply:
    raise AssertionError("The last stage must answer the call")
