"""Operations on stored jobs: looking at them, settling their calls, and removing them."""

from typing import Protocol

from codemode.base import names
from codemode.errors import McpConfigError, McpNotFoundError
from codemode.jobs import reports
from codemode.jobs.job import JobName
from codemode.wire import operations as ops
from codemode.wire.jobs import JobCall, JobDetails, JobSummary
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.open_job import OpenJob
from codemode_daemon.jobs.runs import Jobs, name_for, refuse_if_running
from codemode_daemon.operations.runs import receive_labels
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask_values


class _NamesAJob(Protocol):
    name: str
    profile: str | None
    user: str | None


class JobOperations:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    @handles(ops.ListJobs, Role.SANDBOX)
    async def list_jobs(self, op: ops.ListJobs, caller: Caller) -> list[JobSummary]:
        """Summarise the jobs that the caller may see, oldest first."""
        summaries = []
        is_owner = caller.identity.role is Role.OWNER
        for path in self._jobs.files.stores():
            try:
                with await self._jobs.open(path) as opened:
                    job = opened.job
                    if job.latest and (is_owner or job.full_name == name_for(job.name, caller)):
                        summaries.append((job.began, reports.summary(job, running=opened.running)))
                        if job.facts.stop:
                            await receive_labels(opened, caller)
            except McpConfigError as error:
                if is_owner:
                    caller.client.notices.add(f"One job is not listed. {error.args[0]}")
        await self._jobs.closed()
        return [summary for _, summary in sorted(summaries, key=lambda pair: pair[0])]

    @handles(ops.ShowJob, Role.OWNER)
    async def show(self, op: ops.ShowJob, caller: Caller) -> JobDetails:
        with await self._open(op, caller) as opened:
            return reports.details(opened.job, mask_values, running=opened.running)

    @handles(ops.ListJobCalls, Role.SANDBOX)
    async def calls(self, op: ops.ListJobCalls, caller: Caller) -> list[JobCall]:
        with await self._open(op, caller) as opened:
            found = reports.calls_after(opened.job, op.after, mask_values, sees_all=caller.identity.role is Role.OWNER)
            await receive_labels(opened, caller)
            return found

    @handles(ops.SettleCalls, Role.SANDBOX)
    async def settle(self, op: ops.SettleCalls, caller: Caller) -> None:
        with await self._open(op, caller) as opened:
            refuse_if_running(opened)
            opened.job.settle(op.ids, op.verdict, op.result)
            await opened.commits.committed(durably=True)

    @handles(ops.AcceptJob, Role.SANDBOX)
    async def accept(self, op: ops.AcceptJob, caller: Caller) -> str | None:
        """Accept what stopped a job, so that its next run goes on, and return that reason.

        A moved job is taken over.
        """
        with await self._open(op, caller) as opened:
            refuse_if_running(opened)
            stop = opened.job.facts.stop
            if not (stop and stop.moved_from):
                accepted = opened.job.accept()
                await opened.commits.committed()
                return accepted
        await self._jobs.closed()
        await self._jobs.take_over(opened.job.full_name, stop.moved_from)
        return stop.reason

    @handles(ops.RetryJob, Role.OWNER)
    async def retry(self, op: ops.RetryJob, caller: Caller) -> int:
        with await self._open(op, caller) as opened:
            refuse_if_running(opened)
            count = opened.job.retry()
            await opened.commits.committed()
            return count

    @handles(ops.ForgetReads, Role.SANDBOX)
    async def forget_reads(self, op: ops.ForgetReads, caller: Caller) -> int:
        with await self._open(op, caller) as opened:
            refuse_if_running(opened)
            count = opened.job.forget_reads()
            await opened.commits.committed()
            return count

    @handles(ops.RemoveJob, Role.SANDBOX)
    async def remove(self, op: ops.RemoveJob, caller: Caller) -> None:
        name = _name_in(op, caller)
        if not self._jobs.files.manifest(name):
            await self._require(name, caller)
        await self._jobs.remove(name)

    async def _open(self, op: _NamesAJob, caller: Caller) -> OpenJob:
        name = _name_in(op, caller)
        await self._require(name, caller)
        return await self._jobs.open(self._jobs.files.store(name), name)

    async def _require(self, name: JobName, caller: Caller) -> None:
        """Raise McpNotFoundError, with a suggestion, unless the job exists."""
        if self._jobs.files.store(name).exists():
            return
        known = await self.list_jobs(ops.ListJobs(), caller)
        hint = names.suggestion(name.name, [job.name for job in known if (job.profile, job.user) == name[1:]])
        if namesakes := [JobName(job.name, job.profile, job.user) for job in known if job.name == name.name]:
            ways = (" ".join(other.options) or "neither --profile nor --user" for other in namesakes[:8])
            hint = f" There is one with {', and one with '.join(ways)}."
        raise McpNotFoundError(f"There is no job `{name.name}`.{hint or ' See `codemode jobs list`.'}")


def _name_in(op: _NamesAJob, caller: Caller) -> JobName:
    """Return the full name of the job that an operation means. Only the owner may name another profile's or user's."""
    return JobName(op.name, op.profile, op.user) if caller.identity.role is Role.OWNER else name_for(op.name, caller)
