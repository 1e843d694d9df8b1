"""In a plan, describes a write to its caller in place of sending it. One that its job has made is recalled."""

import msgspec

from codemode.delivery.outcome import Ending, Outcome
from codemode.jobs.formats import key_of
from codemode.wire.receipts import Planned
from codemode_daemon.calls.replies import Outline, Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.calls.stages.remember import as_incoming_call, as_reply
from codemode_daemon.jobs.runs import Jobs

_COLLECTED = Outcome(Ending.COLLECTED)


class Collect:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Pass a read on. Answer a write from the job's memory, or else as planned, without sending it."""
        if not (call.options.planning and context.target.writes):
            return await send(call, context)
        if call.options.run:
            runner = await self._jobs.runner(call.options.run, context.caller)
            with runner.opened as opened:
                if remembered := runner.run.recall(as_incoming_call(call, context.target, runner, context.caller)):
                    await opened.commits.committed()
                    return as_reply(remembered)
        tool, key = context.target.tool, key_of(call.server, call.tool, call.arguments)
        planned = Planned(call.server, tool.shown.name, tool.unbound(call.arguments), key.hex())
        return Reply(msgspec.Raw(b"{}"), Outline(), _COLLECTED, planned=planned)
