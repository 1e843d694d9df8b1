"""Answers all the rows of a `map` that its job remembers, in one operation. The tool is resolved once."""

import msgspec

from codemode.base.limits import MIB, too_deep
from codemode.errors import McpArgumentError, McpError, McpPermissionError
from codemode.jobs.calls import Remembered
from codemode.wire.operations import RecallCalls
from codemode.wire.receipts import Answered, Memory
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.pipeline import receipt_for
from codemode_daemon.calls.stage import TOOL_CALL, Call, Target
from codemode_daemon.calls.stages.authorize import denies_memory_of
from codemode_daemon.calls.stages.remember import as_asked, as_reply
from codemode_daemon.calls.stages.resolve import bound, locate
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.runs import Jobs

# Past this, the other rows are left to be answered one by one.
_MAX_BODY_BYTES = 16 * MIB
_ROWS_TO_TRY = 3


class Recall:
    def __init__(self, jobs: Jobs, journal: Journal) -> None:
        self._jobs = jobs
        self._journal = journal

    async def answer(self, op: RecallCalls, caller: Caller) -> tuple[Answered, bytes]:
        """A row that it cannot answer is left out. That row's own call then says why."""
        if op.options.run is None or (op.keys is not None and len(op.keys) != len(op.rows)):
            raise McpArgumentError("Only a job remembers calls, and each row has one key or none has.")
        target, guards = await self._locate(op, caller), caller.client.guards
        if target is None or (op.options.fresh and not target.writes):
            return Answered(), b"[]"
        has_guards = caller.identity.profile is not None
        if has_guards:
            await guards.record(target.tool)
        runner = await self._jobs.runner(op.options.run, caller)
        answered, bodies, size = Answered(), [], 0
        oldest: Remembered | None = None
        with runner.opened as opened:
            for place in range(len(op.rows)):
                if size > _MAX_BODY_BYTES or (has_guards and denies_memory_of(target.tool, guards)):
                    break
                if (call := _bound(op, place, target)) is None:
                    continue
                asked = as_asked(call, target, runner, caller)
                if op.vet:
                    runner.run.vet(asked)
                elif remembered := runner.run.recall(asked):
                    entry = self._journal.begin(
                        caller.client, call.server, asked.shown, [*target.tool.unbound(call.arguments)], opened.job.name
                    )
                    self._journal.end(entry, Status.REMEMBERED)
                    guards.received.update(target.tool.labels if has_guards else ())
                    answered.places.append(place)
                    answered.changed += [place] if remembered.memory.changed else []
                    bodies.append(remembered.body)
                    size += len(remembered.body)
                    oldest = oldest or remembered
            await opened.commits.committed()
        if oldest:
            answered.receipt = receipt_for(as_reply(oldest._replace(memory=Memory(0, oldest.memory.time))), target)
        return answered, b"[%b]" % b",".join(bodies)

    async def _locate(self, op: RecallCalls, caller: Caller) -> Target | None:
        for row in op.rows[:_ROWS_TO_TRY]:
            try:
                return (await locate(Call(op.server, op.tool, TOOL_CALL, row, op.options), caller))[1]
            except McpArgumentError:
                continue
            except McpError:
                break
        return None


def _bound(op: RecallCalls, place: int, target: Target) -> Call | None:
    row = op.rows[place]
    options = op.options if op.keys is None else msgspec.structs.replace(op.options, key=op.keys[place])
    try:
        return None if too_deep(row) else bound(Call(op.server, op.tool, TOOL_CALL, row, options), target)
    except (McpArgumentError, McpPermissionError):
        return None
