"""Operations on jobs and plans."""

import contextlib
from collections import Counter
from datetime import datetime
from typing import Any

import msgspec

from codemode.base import names
from codemode.errors import McpArgumentError, McpConfigError, McpNotFoundError, McpPermissionError
from codemode.wire import operations as ops
from codemode.wire.jobs import JobCall, JobDetails, JobSummary
from codemode_daemon.calls.stage import TOOL_CALL, Call, Target
from codemode_daemon.calls.stages.resolve import locate
from codemode_daemon.clients.approvals import Approvals, Subject
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.keys import key_of
from codemode_daemon.jobs.runs import Job, JobName, Jobs, Run
from codemode_daemon.jobs.store import JobBusyError, JobStore
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.guards import denial, explain
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask_values

_AS_PLANNED = ops.CallOptions(check=False)


class JobOperations:
    def __init__(self, jobs: Jobs, approvals: Approvals) -> None:
        self._jobs = jobs
        self._approvals = approvals

    @handles(ops.BeginRun, Role.SANDBOX)
    async def begin(self, op: ops.BeginRun, caller: Caller) -> None:
        # A wrong profile is refused before it gets a file.
        caller.client.access.servers()
        await self._jobs.begin(op.run, caller, op.process, resumes=op.resumes)

    @handles(ops.EndRun, Role.SANDBOX)
    async def end(self, op: ops.EndRun, caller: Caller) -> None:
        with contextlib.suppress(McpArgumentError):
            run = self._jobs.run(op.run, caller)
            try:
                if op.finished and run.new_writes > 0 and (drift := _drift(run)):
                    caller.client.notices.add(drift)
            finally:
                self._jobs.end(run)

    @handles(ops.ApprovePlan, Role.SANDBOX)
    async def approve_plan(self, op: ops.ApprovePlan, caller: Caller) -> None:
        run = self._jobs.run(op.run, caller)
        with run.job:
            unsent = await _still_to_send(op, run, caller)
            tools = [target.tool for _, _, target in unsent]
            guards = [
                (guard, tool) for guard, tool in zip(caller.client.guards.foresee(tools), tools, strict=True) if guard
            ]
            for guard, tool in guards:
                if guard.action == "deny":
                    raise McpPermissionError(f"No call of the plan was sent. {denial(guard, tool).args[0]}")
            if guards:
                shown = [
                    {"server": it.server, "tool": it.tool, "arguments": mask_values(it.arguments, it.server)}
                    for _, it, _ in unsent
                ]
                reasons = " ".join(dict.fromkeys(explain(guard, tool) for guard, tool in guards))
                name = f"A plan of {len(shown):,} call{'s' * (len(shown) > 1)}"
                operator_only = any(guard.approver == "operator" for guard, _ in guards)
                subject = Subject(name, "codemode", "plan", {"calls": shown}, False, operator_only)
                await self._approvals.require(caller, subject, reasons)
                run.approved = Counter(key for key, _, _ in unsent)

    @handles(ops.ListJobs, Role.OWNER)
    async def list_jobs(self, op: ops.ListJobs, caller: Caller) -> list[JobSummary]:
        summaries = []
        for path in self._jobs.stored():
            try:
                with self._jobs.open(path) as job:
                    summaries += [_summary(job)] if job.latest else []
            except McpConfigError as error:
                caller.client.notices.add(f"One job is not listed. {error.args[0]}")
        return sorted(summaries, key=lambda it: it.time)

    @handles(ops.ShowJob, Role.OWNER)
    async def show(self, op: ops.ShowJob, caller: Caller) -> JobDetails:
        with await self._find(JobName(op.name, op.profile, op.user), caller) as job:
            fields: dict[str, Any] = msgspec.structs.asdict(_summary(job))
            return JobDetails(**fields, unknown_calls=_calls(job, "sent"), failed_calls=_calls(job, "failed"))

    @handles(ops.RetryJob, Role.OWNER)
    async def retry(self, op: ops.RetryJob, caller: Caller) -> int:
        with await self._find(JobName(op.name, op.profile, op.user), caller) as job:
            _refuse_if_running(job)
            forgotten = job.store.forget(f"state = 'sent' AND id NOT IN ({_under_way(job)})")
            await job.store.commit()
            return forgotten

    @handles(ops.RemoveJob, Role.OWNER)
    async def remove(self, op: ops.RemoveJob, caller: Caller) -> None:
        name = JobName(op.name, op.profile, op.user)
        try:
            with await self._find(name, caller) as job:
                _refuse_if_running(job)
        except JobBusyError:
            raise
        except McpConfigError:
            pass  # One that cannot be read can still be removed.
        if self._jobs.is_open(path := self._jobs.path(name)):
            raise McpArgumentError(
                f"Job `{op.name}` has calls under way. Wait, or end them with `codemode servers restart`."
            )
        for suffix in ("-wal", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)

    async def _find(self, name: JobName, caller: Caller) -> Job:
        if (path := self._jobs.path(name)).exists():
            return self._jobs.open(path, name)
        known = await self.list_jobs(ops.ListJobs(), caller)
        hint = names.suggestion(name.name, [it.name for it in known if (it.profile, it.user) == name[1:]])
        if namesakes := [JobName(it.name, it.profile, it.user) for it in known if it.name == name.name]:
            ways = (" ".join(it.options) or "neither --profile nor --user" for it in namesakes[:8])
            hint = f" There is one with {', and one with '.join(ways)}."
        raise McpNotFoundError(f"There is no job `{name.name}`.{hint or ' See `codemode jobs list`.'}")


async def _still_to_send(op: ops.ApprovePlan, run: Run, caller: Caller) -> list[tuple[bytes, Call, Target]]:
    unsent, seen = [], Counter[bytes]()
    for planned in op.calls:
        call, target = await locate(
            Call(planned.server, planned.tool, TOOL_CALL, planned.arguments, _AS_PLANNED), caller
        )
        if (key := key_of(call.server, call.tool, call.arguments)).hex() != planned.key:
            raise McpPermissionError(
                f"{target.tool.name} would no longer be sent as it was planned. Make the plan again."
            )
        seen[key] += 1
        query = "SELECT count(*) FROM calls WHERE key = ? AND run != ? AND state != 'failed'"
        if seen[key] > run.job.store.read(query, (key, run.number))[0][0]:
            unsent.append((key, call, target))
    return unsent


def _drift(run: Run) -> str | None:
    query = "SELECT count(*), min(server || '.' || tool) FROM calls WHERE writes AND state != 'failed' AND run != ?"
    [(left_out, tool)] = run.job.store.read(query, (run.number,))
    if not left_out:
        return None
    return (
        f"Job `{run.job.name}` sent {run.new_writes:,} new write{'s' * (run.new_writes > 1)}, and left out "
        f"{left_out:,} that an earlier run made, such as one of {tool}. If arguments hold the time or a random id, "
        "every run's calls are new: check whether something was written twice."
    )


def _refuse_if_running(job: Job) -> None:
    if job.run and job.running:
        raise McpArgumentError(f"Job `{job.name}` is running, in {job.run.caller.identity.label}. Wait for it to end.")


def _under_way(job: Job) -> str:
    return ",".join(map(str, job.under_way))


def _summary(job: Job) -> JobSummary:
    store: JobStore = job.store
    counts, header = (
        Counter(dict(store.read("SELECT state, count(*) FROM calls WHERE writes OR state != 'sent' GROUP BY state"))),
        store.header,
    )
    [(writes_under_way,)] = store.read(
        f"SELECT count(*) FROM calls WHERE writes AND state = 'sent' AND id IN ({_under_way(job)})"
    )
    time, unknown = _iso(header.time if header else 0), counts["sent"] - writes_under_way
    return JobSummary(
        job.name,
        job.full_name.profile,
        time,
        job.running,
        counts["done"],
        counts["failed"],
        unknown,
        len(job.under_way),
        job.full_name.user,
    )


def _calls(job: Job, state: str) -> list[JobCall]:
    """A read that was lost is not unknown: it is simply sent again."""
    query = (
        "SELECT server, tool, arguments, time, body FROM calls LEFT JOIN endings USING (id) "
        f"WHERE state = ? AND (writes OR state = 'failed') AND id NOT IN ({_under_way(job)}) ORDER BY id"
    )
    return [
        JobCall(server, tool, mask_values(msgspec.json.decode(arguments), server), _iso(time), why and why.decode())
        for server, tool, arguments, time, why in job.store.read(query, (state,))
    ]


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().isoformat(timespec="seconds")
