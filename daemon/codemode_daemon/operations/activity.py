"""Operations that report activity: to a panel when something has changed, and to a host which jobs a lost cell ran."""

import asyncio
import contextlib

import msgspec

from codemode.wire import people
from codemode.wire.operations import ReadJournal
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.clients.approvals import Approvals
from codemode_daemon.clients.client import Caller
from codemode_daemon.clients.directory import Directory
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.servers.registry import Registry

# Comparing marks is cheap, and spares every part of the daemon the duty to announce its changes.
_LOOK_EVERY_S = 0.5


class ActivityOperations:
    def __init__(
        self, registry: Registry, directory: Directory, journal: Journal, approvals: Approvals, parked: ParkedCalls
    ) -> None:
        self._registry = registry
        self._directory = directory
        self._journal = journal
        self._approvals = approvals
        self._parked = parked

    @handles(people.AwaitActivity, Role.OWNER)
    async def await_activity(self, op: people.AwaitActivity, caller: Caller) -> people.Activity:
        """Wait until the servers, the waiting requests or the jobs differ from what the panel has seen, and return new
        marks.
        """
        caller.client.only_watches = True
        has_waited = False
        while True:
            marks = self._marks()
            # A running job changes all the time, and counting its calls is work.
            if (marks if has_waited else msgspec.structs.replace(marks, jobs=op.seen.jobs)) != op.seen:
                return marks
            has_waited = True
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY_S):
                    await self._approvals.changed.wait()

    @handles(people.JobsOfCell, Role.HOST)
    async def jobs_of_cell(self, op: people.JobsOfCell, caller: Caller) -> list[str]:
        """Name the jobs in which this user's cell made calls, by the journal."""
        calls = await self._journal.read(None, ReadJournal(limit=10**6, unfinished=True, cell=op.cell))
        return list(dict.fromkeys(call.job for call in calls if call.job and call.user == caller.identity.user))

    def _marks(self) -> people.Activity:
        """Hash the state of each part of the panel, so that a change shows as a different number."""
        others = self._directory.changes
        servers = tuple(
            (name, server.state, id(server.error), id(server.entry), bool(server.sign_in and server.sign_in.under_way))
            for name, server in self._registry.servers.items()
        )
        approvals = tuple(request.id for request in self._approvals.pending())
        questions = tuple(request for parked in self._parked.waiting() for request in parked.open)
        return people.Activity(
            servers=hash((servers, self._registry.error, others)),
            waiting=hash((approvals, questions)),
            jobs=hash((self._journal.last_number, self._journal.running, others)),
        )
