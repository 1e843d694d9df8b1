"""Opens and closes this config's jobs, and lets one run of each go at a time."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from codemode.errors import McpArgumentError, McpConfigError
from codemode.jobs.formats import RunStop
from codemode.jobs.job import JobName, StoredJob, superseded
from codemode.jobs.store import JobBusyError, JobStore
from codemode.wire import operations as ops
from codemode.wire.jobs import RunId, RunStart
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.files import JobFiles
from codemode_daemon.jobs.open_job import JobRunner, OpenJob
from codemode_daemon.runtime.background import spawn, to_the_end


class Jobs:
    """The daemon's open jobs."""

    def __init__(self, config: Path, command: Callable[..., str]) -> None:
        self.files = JobFiles(config)
        self._command = command
        self._open: dict[Path, OpenJob] = {}
        self._by_name: dict[JobName, OpenJob] = {}
        # Held while a file is opened, closed, moved or deleted, each of which takes a thread.
        self._turns: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing: set[asyncio.Task[None]] = set()

    async def open(self, path: Path, name: JobName | None = None) -> OpenJob:
        """Return the open job at `path`, opening it if needed. Use it at once, in a `with` block.

        Without `name`, the file says whose it is.
        """
        while True:
            opened = self._open.get(path)
            if opened is None:
                await to_the_end(self._open_file(path, name))
            elif opened.commits.checkpoint:
                await opened.commits.ready()
            else:
                return opened

    async def _open_file(self, path: Path, name: JobName | None) -> None:
        async with self._turns[path]:
            if path not in self._open:
                job = await asyncio.to_thread(self._read_file, path, name)
                self._open[path] = OpenJob(job, self.files, self._close_if_unused)

    def _read_file(self, path: Path, name: JobName | None) -> StoredJob:
        """Open a job's file and load it. This blocks, so it runs in a thread."""
        self.files.make_folders()
        store = JobStore(path)
        try:
            return StoredJob(store, name, self._command)
        except BaseException:
            store.close()
            raise

    async def begin(self, op: ops.BeginRun, caller: Caller) -> RunStart:
        """Begin or resume a run. Raises if another client is running the job, or if its file has lost writes."""
        name = name_for(op.run.job, caller)
        path = self.files.store(name)
        if op.resumes and not path.exists():
            raise superseded(name.name)
        if op.temporary and not op.resumes:
            await self._prune()
        moved_from = None if path.exists() else await self._look_elsewhere(name)
        with await self.open(path, name) as opened:
            _refuse_a_second_run(opened, caller, op.process)
            self._stop_if_writes_are_missing(opened.job, op.run, moved_from)
            start = opened.job.begin(op)
            opened.runner = JobRunner(opened, op.run.number, caller, op.process)
            try:
                await opened.commits.committed()
            except BaseException:
                opened.runner = None
                raise
            return start

    async def _look_elsewhere(self, name: JobName) -> str | None:
        """Take a job over from the config that this one was renamed from. If that is not sure, return that config."""
        left = [] if self.files.manifest(name) else self.files.left_behind(name)
        if not left:
            return None
        if not self.files.was_renamed_from(left[0]):
            return left[0].config
        await self.take_over(name, left[0].config)
        return None

    async def take_over(self, name: JobName, config: str) -> None:
        async with self._turns[self.files.store(name)]:
            self.files.make_folders()
            await asyncio.to_thread(self.files.take_over, name, config)

    def _stop_if_writes_are_missing(self, job: StoredJob, run: RunId, moved_from: str | None) -> None:
        """Stop the job if its file knows of fewer writes than its manifest, or if it may have moved from elsewhere."""
        manifest = self.files.manifest(job.full_name)
        if moved_from:
            reason = f"A job of this name has written under {moved_from}, which is gone, and this config has none."
            advice = (
                f"If this project was moved from there, `{job.command('accept')}` takes that job over. "
                f"If it is another project, `{job.command('remove')}` has it start afresh."
            )
        elif manifest and manifest.intents > job.intents:
            reason = (
                f"It has begun {manifest.intents:,} writes, and its file {job.store.path} knows of only "
                f"{job.intents:,}: that was lost, emptied or replaced by an older copy."
            )
            advice = (
                "Restore the file, with its -wal. Or check what the job has done, and go on with "
                f"`{job.command('accept')}`: whatever the file does not remember is then sent again."
            )
            job.intents = manifest.intents
        else:
            return
        job.write_header(run.number)
        job.facts.finished = None
        job.stop(RunStop(run.number, reason, advice, lasts=True, moved_from=moved_from))

    def runner_now(self, run: RunId, caller: Caller) -> JobRunner | None:
        """Return the run's Runner if it is ready without waiting, and otherwise None."""
        opened = self._by_name.get(name_for(run.job, caller))
        runner = opened and opened.runner
        if opened and runner and runner.run.number == run.number and opened.running and not opened.commits.checkpoint:
            return runner
        return None

    async def runner(self, run: RunId, caller: Caller) -> JobRunner:
        """Return the Runner of the run that a call belongs to. One that began under an earlier daemon is carried on."""
        if runner := self.runner_now(run, caller):
            return runner
        name = name_for(run.job, caller)
        path = self.files.store(name)
        if path not in self._open and not path.exists():
            raise superseded(run.job)
        with await self.open(path, name) as opened:
            if opened.job.latest != run.number:
                raise superseded(run.job)
            if opened.runner is None:
                self._stop_if_writes_are_missing(opened.job, run, None)
                opened.runner = JobRunner(opened, run.number, caller, None)
            elif not opened.running:
                opened.runner.caller = caller
            self._by_name[name] = opened
            # So that the caller's own `with` block finds it open, even if its client has just left.
            opened.users += 1
            asyncio.get_running_loop().call_soon(opened.__exit__)
            return opened.runner

    async def remove(self, name: JobName) -> None:
        """Delete a job, also one that cannot be read or written."""
        path = self.files.store(name)
        try:
            opened = await self.open(path, name) if path.exists() else None
        except JobBusyError:
            raise
        except McpConfigError:
            opened = None
        if opened:
            refuse_if_running(opened)
            if opened.users:
                raise McpArgumentError(
                    f"Job `{name.name}` has calls under way. Wait, or end them with `codemode servers restart`."
                )
            self._close(opened)
        await self.closed()
        async with self._turns[path]:
            if path in self._open:
                raise McpArgumentError(f"Job `{name.name}` is in use, and was not removed. Try again.")
            self.files.remove(name)
            if self.files.left_behind(name):
                # Or its next run would ask again whether it is that other job.
                with contextlib.suppress(OSError):
                    self.files.write_manifest(name, 0)

    async def _prune(self) -> None:
        """Delete the old jobs of unnamed plans, unless one is the only record of an unknown write."""
        for name in self.files.old_temporary_jobs():
            with contextlib.suppress(McpArgumentError, McpConfigError):
                with await self.open(self.files.store(name), name) as opened:
                    unknown, _ = opened.job.unsettled()
                if not unknown:
                    await self.remove(name)

    def sweep(self) -> None:
        """Close the jobs whose clients have gone."""
        for opened in list(self._open.values()):
            self._close_if_unused(opened)

    def _close_if_unused(self, opened: OpenJob) -> None:
        """Close a job that nobody uses or runs, provided that all its writes are committed."""
        if not (opened.users or opened.running or opened.commits.checkpoint) and opened.commits.commit_now():
            self._close(opened)

    def _close(self, opened: OpenJob) -> None:
        """Stop listing a job as open, and close its file in the background."""
        path = opened.job.store.path
        if path is None or self._open.get(path) is not opened:
            return
        del self._open[path]
        self._by_name.pop(opened.job.full_name, None)
        task = spawn(self._close_file(path, opened))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def _close_file(self, path: Path, opened: OpenJob) -> None:
        async with self._turns[path]:
            await opened.commits.close()

    async def closed(self) -> None:
        """Wait until the files that are being closed are whole, and free for another machine."""
        if self._closing:
            await asyncio.wait(self._closing)

    async def close(self) -> None:
        for opened in list(self._open.values()):
            self._close(opened)
        await self.closed()


def name_for(job: str, caller: Caller) -> JobName:
    return JobName(job, caller.identity.profile, caller.identity.user)


def _refuse_a_second_run(opened: OpenJob, caller: Caller, process: str) -> None:
    """Raise if another client or process is running this job."""
    runner = opened.runner
    # A process knows best whether its own earlier run has ended.
    if runner and (runner.caller.identity.client, runner.process) != (caller.identity.client, process):
        refuse_if_running(opened, "is running already", "Wait for it to end, or use another name. Nothing was sent.")


def refuse_if_running(opened: OpenJob, state: str = "is running", advice: str = "Wait for it to end.") -> None:
    if opened.runner and opened.running:
        raise McpArgumentError(f"Job `{opened.job.name}` {state}, in {opened.runner.caller.identity.label}. {advice}")
