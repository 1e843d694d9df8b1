"""Answers all the rows of a `map` that its job remembers, in one operation. The tool is resolved once."""

import msgspec

from codemode.base.limits import MIB, too_deep
from codemode.errors import McpArgumentError, McpError, McpPermissionError
from codemode.jobs.calls import IncomingCall, Remembered
from codemode.wire.operations import RecallCalls
from codemode.wire.receipts import Answered, Memory
from codemode_daemon.calls.journal import Journal, Status
from codemode_daemon.calls.stage import TOOL_CALL, Call, Target, receipt_for
from codemode_daemon.calls.stages.authorize import denies_memory_of
from codemode_daemon.calls.stages.remember import as_incoming_call, as_reply
from codemode_daemon.calls.stages.resolve import bound, locate
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import JobRunner
from codemode_daemon.jobs.runs import Jobs

# Past this, the other rows are left to be answered one by one.
_MAX_BODY_BYTES = 16 * MIB
_ROWS_TO_TRY = 3
_MAX_ROWS = 500


class Recall:
    def __init__(self, jobs: Jobs, journal: Journal) -> None:
        self._jobs = jobs
        self._journal = journal

    async def answer(self, op: RecallCalls, caller: Caller) -> tuple[Answered, bytes]:
        """Answer the rows that the job remembers, and journal them. With `vet`, only check them for repeats.

        A row that cannot be answered is left out. That row's own call then says why.
        """
        if op.options.run is None or (op.keys is not None and len(op.keys) != len(op.rows)):
            raise McpArgumentError("Only a job remembers calls, and each row has one key or none has.")
        if len(op.rows) > _MAX_ROWS:
            raise McpArgumentError(f"At most {_MAX_ROWS:,} rows can be recalled at once.")
        target = await self._locate(op, caller)
        if target is None or (op.options.fresh and not target.writes):
            return Answered(), b"[]"
        if caller.identity.profile is not None:
            await caller.client.guards.record(target.tool)
        runner = await self._jobs.runner(op.options.run, caller)
        with runner.opened as opened:
            rows = _incoming_calls(op, target, runner, caller)
            if op.vet:
                for incoming in rows.values():
                    runner.run.vet(incoming)
                answers = {}
            elif caller.identity.profile is None:
                answers = _recall(rows, runner)
            else:
                answers = _recall_under_guards(rows, runner, target, caller)
            server, tool = target.server.name, target.tool.shown.name
            for place in answers:
                names = [*target.tool.unbound(rows[place].arguments)]
                entry = self._journal.begin(caller.client, server, tool, names, opened.job.name)
                self._journal.end(entry, Status.REMEMBERED)
            await opened.commits.committed()
        return _reply(answers, target)

    async def _locate(self, op: RecallCalls, caller: Caller) -> Target | None:
        """Resolve the tool, by the first row whose arguments fit. Returns None if none of the first few does."""
        for row in op.rows[:_ROWS_TO_TRY]:
            try:
                return (await locate(Call(op.server, op.tool, TOOL_CALL, row, op.options), caller))[1]
            except McpArgumentError:
                continue
            except McpError:
                break
        return None


def _recall(rows: dict[int, IncomingCall], runner: JobRunner) -> dict[int, Remembered]:
    """Return the answers that the job has, by the row's index, up to about `_MAX_BODY_BYTES`."""
    answers: dict[int, Remembered] = {}
    size = 0
    plain = runner.run.recall_plain(list(rows.values()))
    for (place, incoming), remembered in zip(rows.items(), plain, strict=True):
        if remembered is None and size <= _MAX_BODY_BYTES:
            remembered = runner.run.recall(incoming)
        if remembered:
            answers[place] = remembered
            size += len(remembered.body)
    return answers


def _recall_under_guards(
    rows: dict[int, IncomingCall], runner: JobRunner, target: Target, caller: Caller
) -> dict[int, Remembered]:
    """Recall one row at a time, since the labels of one answer can make a guard deny the next."""
    answers: dict[int, Remembered] = {}
    size, guards = 0, caller.client.guards
    for place, incoming in rows.items():
        if size > _MAX_BODY_BYTES or denies_memory_of(target.tool, guards):
            break
        if remembered := runner.run.recall(incoming):
            guards.received.update(target.tool.labels)
            answers[place] = remembered
            size += len(remembered.body)
    return answers


def _reply(answers: dict[int, Remembered], target: Target) -> tuple[Answered, bytes]:
    """Build the reply: which rows were answered, one receipt for all, and their results as one JSON list."""
    answered = Answered(None, list(answers), [place for place, answer in answers.items() if answer.memory.changed])
    if first := next(iter(answers.values()), None):
        answered.receipt = receipt_for(as_reply(first._replace(memory=Memory(0, first.memory.time))), target)
    return answered, b"[%b]" % b",".join([answer.body for answer in answers.values()])


def _incoming_calls(op: RecallCalls, target: Target, runner: JobRunner, caller: Caller) -> dict[int, IncomingCall]:
    """Return the rows whose arguments fit the tool, as the job sees them, by their index."""
    calls = ((place, _bound(op, place, target)) for place in range(len(op.rows)))
    return {place: as_incoming_call(call, target, runner, caller) for place, call in calls if call}


def _bound(op: RecallCalls, place: int, target: Target) -> Call | None:
    """Return one row as a call with final arguments, or None if they do not fit."""
    row = op.rows[place]
    options = op.options if op.keys is None else msgspec.structs.replace(op.options, key=op.keys[place])
    try:
        return None if too_deep(row) else bound(Call(op.server, op.tool, TOOL_CALL, row, options), target)
    except (McpArgumentError, McpPermissionError):
        return None
