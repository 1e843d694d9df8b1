"""A job that this daemon has open, and the client that is running it."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from codemode.config.launch import Launch
from codemode.errors import McpError, McpJobError
from codemode.jobs.formats import Target
from codemode.jobs.job import StoredJob
from codemode.jobs.run import Run
from codemode.jobs.targets import target_of
from codemode_daemon.clients.client import Caller
from codemode_daemon.jobs.commits import Committer
from codemode_daemon.jobs.files import JobFiles
from codemode_daemon.runtime.masking import mask, mask_values
from codemode_daemon.servers.server import Server


def _launch_of(server: Server, caller: Caller) -> Launch:
    return server.connection.launch if server.connection else server.resolve(caller.environ)


def _target_of(server: Server, launch: Launch) -> Target:
    return target_of(launch, server.folder, partial(mask, server=server.name))


class JobRunner:
    """A run in progress, with its caller and its approvals, which only this daemon knows."""

    def __init__(self, opened: OpenJob, number: int, caller: Caller, process: str | None) -> None:
        self.opened = opened
        self.caller = caller
        self.process = process
        self.run = Run(opened.job, number, lambda notice: self.caller.client.notices.add(notice), mask_values)
        # The calls that a person has approved as part of a plan.
        self.approved: Counter[bytes] = Counter()
        # By server: the launch that was last compared with the job's, and the job's name for that server.
        self._compared: dict[str, tuple[Launch, str]] = {}

    def name_for(self, server: Server, caller: Caller) -> str:
        """Return the name under which the job knows a server. Raises McpJobError if that now leads somewhere else."""
        launch = _launch_of(server, caller)
        known = self._compared.get(server.name)
        if known is None or known[0] is not launch:
            name = self.opened.job.name_for(server.name, _target_of(server, launch), caller.client.access.servers())
            known = self._compared[server.name] = launch, name
        return known[1]

    def check_targets(self, caller: Caller) -> None:
        """Raise McpJobError if a server that the job has used now leads somewhere else, or has been replaced.

        A finished row of `agent.map` makes no call, so nothing else would notice.
        """
        job, servers = self.opened.job, caller.client.access.servers()
        for name, server in servers.items():
            try:
                if job.facts.former_names.get(name, name) in job.facts.targets:
                    self.name_for(server, caller)
                elif job.gone_from(servers):
                    job.follow_rename(name, _target_of(server, _launch_of(server, caller)), servers)
            except McpJobError:
                raise
            except McpError:
                # It cannot be started as it is, so it leads nowhere.
                continue
        job.require_targets_of_rows(servers)
        for gone in job.gone_from(servers):
            notice = f"Job `{job.name}` has rows that it finished on `{gone}`, which is no longer in the config."
            caller.client.notices.add(notice, once=(self.run.number, gone))

    def take_approval(self, key: bytes) -> bool:
        """Use up one of the plan's approvals for this call, and return whether there was one."""
        approved = self.approved[key] > 0
        if approved:
            self.approved[key] -= 1
        return approved


class OpenJob:
    """A job whose file is open. It stays open while it has a run, or a `with` block on it."""

    def __init__(self, job: StoredJob, files: JobFiles, on_unused: Callable[[OpenJob], None]) -> None:
        self.job = job
        self.commits = Committer(job.store, self._manifest_writer)
        self.runner: JobRunner | None = None
        self.users = 0
        # By id, the task of each call that is under way, if it has one.
        self.tasks: dict[int, asyncio.Task[Any] | None] = {}
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._files = files
        self._on_unused = on_unused

    @property
    def running(self) -> bool:
        return self.runner is not None and self.runner.caller.connected

    def _manifest_writer(self) -> Callable[[], None]:
        """Return a function that writes the manifest with the job's present count of writes."""
        job = self.job
        return partial(self._files.write_manifest, job.full_name, job.intents, temporary=job.facts.temporary)

    def when_ended(self, call_id: int) -> asyncio.Future[None]:
        return self._waiting.setdefault(call_id, asyncio.get_running_loop().create_future())

    def ended(self, call_id: int | None) -> None:
        """Note that a call is no longer under way, and wake whoever waits for it."""
        self.tasks.pop(call_id or 0, None)
        if waiting := self._waiting.pop(call_id or 0, None):
            waiting.set_result(None)

    def __enter__(self) -> OpenJob:
        self.users += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self.users -= 1
        if not self.users:
            self._on_unused(self)
