"""Jobs under a fake or a replay. They follow the daemon's rules, and are kept in memory for as long as it lasts."""

import threading
from typing import Any

from codemode.display import observer
from codemode.errors import McpNotFoundError
from codemode.jobs import reports
from codemode.jobs.job import JobName, StoredJob, superseded
from codemode.jobs.run import Run
from codemode.jobs.store import JobStore
from codemode.wire import operations as ops
from codemode.wire.jobs import RunId

OF_A_RUN = ops.BeginRun | ops.EndRun | ops.BeginRows | ops.VetRows | ops.EndRows | ops.Once
OF_A_JOB = ops.ListJobCalls | ops.SettleCalls | ops.AcceptJob | ops.ForgetReads | ops.RemoveJob


def _unmasked(value: Any, server: str) -> Any:
    return value


class LocalJobs:
    def __init__(self) -> None:
        self._jobs: dict[str, StoredJob] = {}
        self._runs: dict[str, Run] = {}
        self._running: set[str] = set()
        # Calls come from any thread. Hold it around each use of a run.
        self.lock = threading.RLock()

    def run(self, run: RunId) -> Run:
        """Return this run, or raise if a later run of its job has replaced it."""
        found = self._runs.get(run.job)
        if found is None or found.number != run.number:
            raise superseded(run.job)
        return found

    def answer(self, op: ops.Op[Any]) -> Any:
        """Carry out an operation of `OF_A_RUN` or `OF_A_JOB`, or `ListJobs`."""
        with self.lock:
            if isinstance(op, OF_A_RUN):
                return self._of_a_run(op)
            if isinstance(op, OF_A_JOB):
                return self._of_a_job(op)
            return [reports.summary(job, running=name in self._running) for name, job in self._jobs.items()]

    def _begin(self, op: ops.BeginRun) -> Any:
        """Begin a run of a job that is kept in memory, creating the job if it is new."""
        name = op.run.job
        job = self._jobs[name] = self._jobs.get(name) or StoredJob(JobStore(None), JobName(name))
        # The run may have begun with real servers, as that of a plan which is rehearsed.
        start = job.begin(
            op
            if job.latest == op.run.number
            else ops.BeginRun(op.run, op.process, False, op.recurring, op.resend_failed, op.source)
        )
        self._runs[name] = Run(job, op.run.number, observer.current.notice)
        self._running.add(name)
        return start

    def take_up(self, run: RunId) -> Run:
        """Return the run that a call belongs to, beginning it here if it began before the fake or replay did."""
        with self.lock:
            if run.job not in self._runs:
                self._begin(ops.BeginRun(run, ""))
            return self.run(run)

    def _of_a_run(self, op: OF_A_RUN) -> Any:
        """Carry out an operation on a running job, as the daemon would."""
        if isinstance(op, ops.BeginRun):
            return self._begin(op)
        run = self.take_up(op.run)
        match op:
            case ops.EndRun():
                self._running.discard(op.run.job)
                notice = run.vetting.left_out() if op.complete else None
                if notice:
                    observer.current.notice(notice)
                return run.job.end(op)
            case ops.BeginRows():
                return run.rows.begin(op.step, op.rows, op.version)
            case ops.VetRows():
                return run.rows.vet(op.step)
            case ops.EndRows():
                return run.rows.end(op.rows)
            case ops.Once():
                return run.once(op)

    def _of_a_job(self, op: OF_A_JOB) -> Any:
        """Carry out an operation on a stored job, as the daemon would."""
        job = self._jobs.get(op.name)
        if job is None:
            raise McpNotFoundError(f"No job `{op.name}` has run since the fake or replay began.")
        match op:
            case ops.ListJobCalls():
                return reports.calls_after(job, op.after, _unmasked, sees_all=True)
            case ops.SettleCalls():
                return job.settle(op.ids, op.verdict, op.result)
            case ops.AcceptJob():
                return job.accept()
            case ops.ForgetReads():
                return job.forget_reads()
            case ops.RemoveJob():
                self._runs.pop(op.name, None)
                return self._jobs.pop(op.name).store.close()

    def close(self) -> None:
        with self.lock:
            while self._jobs:
                self._jobs.popitem()[1].store.close()
            self._runs.clear()
