"""Operations of a job's run: its beginning and end, its rows, and the plans that it applies."""

from collections import Counter

from codemode.base.text import count_of
from codemode.errors import McpPermissionError
from codemode.jobs.calls import CallIdentity
from codemode.jobs.formats import key_of
from codemode.wire import operations as ops
from codemode.wire.jobs import OnceValue, RowStart, RunEnd, RunStart
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.stage import TOOL_CALL, Call, Target
from codemode_daemon.calls.stages.remember import as_incoming_call
from codemode_daemon.calls.stages.resolve import locate
from codemode_daemon.clients.approvals import Approvals, Subject
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import JobRunner, OpenJob
from codemode_daemon.jobs.runs import Jobs
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.guards import denial, explain
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask_values


class RunOperations:
    def __init__(self, jobs: Jobs, approvals: Approvals, journal: Journal) -> None:
        self._journal = journal
        self._jobs = jobs
        self._approvals = approvals

    @handles(ops.BeginRun, Role.SANDBOX)
    async def begin(self, op: ops.BeginRun, caller: Caller) -> RunStart:
        # A wrong profile is refused before it gets a file.
        caller.client.access.servers()
        start = await self._jobs.begin(op, caller)
        if start.state:
            await receive_labels((await self._jobs.runner(op.run, caller)).opened, caller)
        return start

    @handles(ops.EndRun, Role.SANDBOX)
    async def end(self, op: ops.EndRun, caller: Caller) -> RunEnd:
        """End a run, and commit. A temporary job that has finished is removed."""
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened as opened:
            try:
                notice = runner.run.vetting.left_out() if op.complete else None
                if notice:
                    caller.client.notices.add(notice)
                if op.state:
                    opened.job.note_labels(caller.client.guards.received)
                ended = opened.job.end(op)
                await opened.commits.committed(durably=bool(op.state) or opened.job.facts.recurring)
            finally:
                opened.runner = None
        await self._jobs.closed()
        if ended.finished and opened.job.facts.temporary and not opened.users:
            await self._jobs.remove(opened.job.full_name)
        return ended

    @handles(ops.BeginRows, Role.SANDBOX)
    async def begin_rows(self, op: ops.BeginRows, caller: Caller) -> list[RowStart]:
        """Register rows of `agent.map`, and return what the job knows of each. Finished ones bring its labels."""
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened as opened:
            started = runner.run.rows.begin(op.step, op.rows, op.version)
            await opened.commits.committed()
            if any(row.finished for row in started):
                runner.check_targets(caller)
                await receive_labels(opened, caller)
            return started

    @handles(ops.VetRows, Role.SANDBOX)
    async def vet_rows(self, op: ops.VetRows, caller: Caller) -> None:
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened:
            runner.run.rows.vet(op.step)

    @handles(ops.VetChanges, Role.SANDBOX)
    async def vet_changes(self, op: ops.VetChanges, caller: Caller) -> None:
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened:
            runner.run.vet_changes(op.batch)

    @handles(ops.EndRows, Role.SANDBOX)
    async def end_rows(self, op: ops.EndRows, caller: Caller) -> None:
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened as opened:
            opened.job.note_labels(caller.client.guards.received)
            runner.run.rows.end(op.rows)
            await opened.commits.committed()

    @handles(ops.Once, Role.SANDBOX)
    async def once(self, op: ops.Once, caller: Caller) -> OnceValue:
        """Store or recall a value of `agent.once`. A recalled one brings the job's labels."""
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened as opened:
            opened.job.note_labels(caller.client.guards.received if op.store else ())
            value = runner.run.once(op)
            await opened.commits.committed()
            if value.found and not op.store:
                await receive_labels(opened, caller)
            return value

    @handles(ops.ApprovePlan, Role.SANDBOX)
    async def approve_plan(self, op: ops.ApprovePlan, caller: Caller) -> None:
        """Put a plan's unsent calls to the guards together: deny the whole plan, or ask for one approval for all."""
        runner = await self._jobs.runner(op.run, caller)
        with runner.opened:
            unsent = await _still_to_send(op, runner, caller)
            tools = [target.tool for _, _, target in unsent]
            foreseen = zip(caller.client.guards.foresee(tools), tools, strict=True)
            guards = [(guard, tool) for guard, tool in foreseen if guard]
            for guard, tool in guards:
                if guard.action == "deny":
                    raise McpPermissionError(f"No call of the plan was sent. {denial(guard, tool).args[0]}")
            if guards:
                shown = [
                    {"server": call.server, "tool": call.tool, "arguments": mask_values(call.arguments, call.server)}
                    for _, call, _ in unsent
                ]
                reasons = " ".join(dict.fromkeys(explain(guard, tool) for guard, tool in guards))
                name = f"A plan of {count_of(len(shown), 'call')}"
                operator_only = any(guard.approver == "operator" for guard, _ in guards)
                subject = Subject(name, "codemode", "plan", {"calls": shown}, False, operator_only)
                entries = (
                    (call.server, target.tool.shown.name, [*target.tool.unbound(call.arguments)])
                    for _, call, target in unsent
                )
                with self._journal.refusing_together(caller.client, entries):
                    await self._approvals.require(caller, subject, reasons)
                runner.approved = Counter(key for key, _, _ in unsent)


async def receive_labels(opened: OpenJob, caller: Caller) -> None:
    """Give the caller a job's labels. What the job has stored may hold a server's words."""
    if caller.identity.profile is not None:
        await caller.client.guards.receive(sorted(opened.job.facts.labels))


async def _still_to_send(op: ops.ApprovePlan, runner: JobRunner, caller: Caller) -> list[tuple[bytes, Call, Target]]:
    """Return the plan's calls that no earlier run has sent. Raises if one would no longer be sent as planned."""
    unsent, seen, options = [], Counter[bytes](), ops.CallOptions(check=False, run=op.run)
    for planned in op.calls:
        call, target = await locate(Call(planned.server, planned.tool, TOOL_CALL, planned.arguments, options), caller)
        key = key_of(call.server, call.tool, call.arguments)
        if key.hex() != planned.key:
            raise McpPermissionError(
                f"{target.tool.name} would no longer be sent as it was planned. Make the plan again."
            )
        seen[key] += 1
        stored_key = CallIdentity.of(as_incoming_call(call, target, runner, caller), None).key
        query = "SELECT count(*) FROM calls WHERE key = ? AND run != ? AND state IN ('sent', 'done', 'skipped')"
        if seen[key] > runner.opened.job.store.read(query, (stored_key, runner.run.number))[0][0]:
            unsent.append((key, call, target))
    return unsent
