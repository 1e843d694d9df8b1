"""Applies a job's rules to its call: it is answered from memory, held back, or goes on to `write_ahead`."""

import asyncio

import msgspec

from codemode.delivery.outcome import UNKNOWN, carried_by
from codemode.errors import McpError
from codemode.jobs.calls import CallIdentity, IncomingCall, Remembered, Sending, StoredCall
from codemode.jobs.formats import key_of
from codemode.jobs.vetting import TooEarlyError
from codemode.wire.failures import note_memory
from codemode.wire.receipts import Memory
from codemode_daemon.calls.journal import Decision
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.replies import Outline, Reply
from codemode_daemon.calls.stage import Call, Context, Next, Target
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import JobRunner
from codemode_daemon.jobs.runs import Jobs

_LOOK_FOR_QUESTION_S = 0.1
# Calls that a row has gathered arrive within this time of each other.
_SIBLINGS_S = 0.1
_UNREAD = Outline()


class Remember:
    def __init__(self, jobs: Jobs, parked: ParkedCalls) -> None:
        self._jobs = jobs
        self._parked = parked

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Answer the call from its job if possible. Otherwise send it on, marked with its place in the job."""
        if call.options.run is None or (call.options.fresh and not context.target.writes):
            return await send(call, context)
        sent = context.started and context.started.call
        if sent and sent.in_job:
            # The shortcut has given it its place.
            _, sending = sent.in_job
            return await _send_from(sending, send, sent, context)
        runner = await self._jobs.runner(call.options.run, context.caller)
        with runner.opened as opened:
            try:
                verdict = await self._verdict(runner, as_incoming_call(call, context.target, runner, context.caller))
            except McpError as error:
                context.attempt.outcome = carried_by(error)
                await opened.commits.committed()
                raise
            if isinstance(verdict, Remembered):
                # A daemon that takes over this run must know that the answer has been used.
                await opened.commits.committed()
                return as_reply(verdict)
            if runner.approved and runner.take_approval(key_of(call.server, call.tool, call.arguments)):
                context.entry.decision = Decision.APPROVED
            if verdict.was_unknown:
                context.attempt.earlier = UNKNOWN
            opened.job.note_labels(context.target.tool.labels)
            return await _send_from(verdict, send, msgspec.structs.replace(call, in_job=(opened, verdict)), context)

    async def _verdict(self, runner: JobRunner, incoming: IncomingCall) -> Remembered | Sending:
        """Claim the matching stored call, wait if that is under way, and return the job's decision.

        If it is too early to tell, wait a moment for the row's other calls, and decide again.
        """
        run, identity = runner.run, runner.run.identify(incoming)
        entry = run.claim(incoming, identity)
        if entry and entry.id in run.job.under_way:
            entry = await self._wait_for_earlier_call(runner, incoming, identity, entry)
        try:
            return run.judge(incoming, identity, entry, at_once=False)
        except TooEarlyError:
            await asyncio.sleep(_SIBLINGS_S)
            return run.judge(incoming, identity, entry)

    async def _wait_for_earlier_call(
        self, runner: JobRunner, incoming: IncomingCall, identity: CallIdentity, claimed: StoredCall
    ) -> StoredCall | None:
        """Wait for an earlier run's matching call, which has outlived its caller.

        If that is parked, raise its question.
        """
        opened, entry = runner.opened, claimed
        while True:
            while entry.id in opened.job.under_way:
                task = opened.tasks.get(entry.id)
                if task and (question := self._parked.question_of(task)):
                    raise question
                await asyncio.wait([opened.when_ended(entry.id)], timeout=_LOOK_FOR_QUESTION_S)
            found = runner.run.after_waiting(incoming, identity, entry)
            if found is None or found.id not in opened.job.under_way:
                return found
            entry = found


async def _send_from(sending: Sending, send: Next, call: Call, context: Context) -> Reply:
    """Send a call on, and put its id in the job on its reply or its error."""
    try:
        reply = await send(call, context)
    except McpError as error:
        if sending.call_id:
            note_memory(error, Memory(sending.call_id))
        raise
    return Reply(reply.raw, reply.outline, reply.outcome, Memory(sending.call_id or 0))


def as_incoming_call(call: Call, target: Target, runner: JobRunner, caller: Caller) -> IncomingCall:
    """Describe a resolved call as its job sees it. Raises McpJobError if its server now leads somewhere else."""
    tool, server = target.tool, runner.name_for(target.server, caller)
    return IncomingCall(
        server, call.tool, tool.shown.name, call.arguments, target.writes, call.options, target.contract, (*tool.bound,)
    )


def as_reply(remembered: Remembered) -> Reply:
    return Reply(msgspec.Raw(remembered.body), _UNREAD, remembered.outcome, remembered.memory)
