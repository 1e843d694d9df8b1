"""The one place where the parts of a daemon are built and wired."""

import asyncio
import time
from collections.abc import Collection
from pathlib import Path

from codemode.system import paths
from codemode.system.warden import Warden
from codemode.values import McpTool
from codemode_daemon.auth.secrets import Vault
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.pipeline import Pipeline
from codemode_daemon.calls.recall import Recall
from codemode_daemon.clients.approvals import Approvals
from codemode_daemon.clients.directory import Directory
from codemode_daemon.clients.notebooks import Notebooks
from codemode_daemon.ipc.hub import Hub
from codemode_daemon.jobs.runs import Jobs
from codemode_daemon.operations.activity import ActivityOperations
from codemode_daemon.operations.approvals import ApprovalOperations
from codemode_daemon.operations.calls import CallOperations
from codemode_daemon.operations.control import ControlOperations
from codemode_daemon.operations.jobs import JobOperations
from codemode_daemon.operations.questions import QuestionOperations
from codemode_daemon.operations.runs import RunOperations
from codemode_daemon.operations.search import SearchOperations
from codemode_daemon.operations.search_others import OtherSearchOperations
from codemode_daemon.operations.servers import ServerOperations
from codemode_daemon.operations.sharing import SharingOperations
from codemode_daemon.operations.sign_in import SignInOperations
from codemode_daemon.operations.skills import SkillOperations
from codemode_daemon.operations.table import Operations
from codemode_daemon.operations.tools import ToolOperations
from codemode_daemon.operations.watch import WatchOperations
from codemode_daemon.policy.guards import GuardState
from codemode_daemon.runtime.background import spawn, wait_for_unstoppable
from codemode_daemon.runtime.idleness import Idleness
from codemode_daemon.runtime.limits import Limits
from codemode_daemon.runtime.shared import SharedDocuments
from codemode_daemon.runtime.store import Store
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server
from codemode_daemon.servers.services import Services
from codemode_daemon.skills.library import Library

_RESTING_AFTER_S = 2.0
_LAST_ANSWERS_S = 1.0


class Daemon:
    """All the parts of one daemon. It also relays the registry's events to the parts above the registry."""

    def __init__(self, config: Path, folder: Path, warden: Warden) -> None:
        limits, vault = Limits.from_environ(), Vault(paths.state_folder())
        self.idleness = Idleness(config)
        store = self._store = Store(folder / "state.db", SharedDocuments(config), limits.journal_rows)
        GuardState.prune(store)
        services = self._services = Services(store, vault, warden, folder / "logs", limits)
        registry = self.registry = Registry(config, services, self)
        directory = self._directory = Directory(registry, store)
        store.on_problem = directory.tell_everyone
        journal = self._journal = Journal(store)
        self._parked = ParkedCalls(journal, limits.question_ms / 1000)
        notebooks = Notebooks()
        approvals = Approvals(limits.approval_ms / 1000, registry.command("approvals", "list"), notebooks)
        jobs = self.jobs = Jobs(config, registry.command)
        pipeline = self._pipeline = Pipeline(journal, approvals, self._parked, jobs)
        control = ControlOperations(config, folder, directory, services, journal, self.idleness)
        self.stopping, self._search = control.stopping, SearchOperations()
        skills = SkillOperations(Library(config), registry)
        operations = Operations(
            skills,
            OtherSearchOperations(store, skills),
            control,
            self._search,
            CallOperations(pipeline, journal, Recall(jobs, journal)),
            ApprovalOperations(approvals, journal),
            SharingOperations(notebooks, approvals),
            ActivityOperations(registry, directory, journal, approvals, self._parked),
            JobOperations(jobs),
            RunOperations(jobs, approvals, journal),
            ServerOperations(registry, directory),
            SignInOperations(registry, vault),
            ToolOperations(registry, store),
            WatchOperations(pipeline),
            QuestionOperations(self._parked),
        )
        self._last_request = time.monotonic()
        self.hub = Hub(directory, operations, pipeline, self._before_requests, self._on_use)
        registry.start()

    @property
    def in_use(self) -> bool:
        """Whether it has a client, a running server, a sign-in under way, or a call that runs or waits."""
        signing_in = any(server.sign_in and server.sign_in.under_way for server in self.registry.servers.values())
        return bool(self._directory.clients or self._services.channels or self._journal.running or signing_in)

    @property
    def is_resting(self) -> bool:
        """Whether it has had no request for a while, and has none open. Its upkeep then runs less often."""
        return time.monotonic() - self._last_request > _RESTING_AFTER_S and not any(
            link.is_busy for link in self.hub.links
        )

    def _before_requests(self) -> None:
        """Apply any edit to the config, and any pins from other machines, before each batch of requests."""
        now = time.monotonic()
        # While it rested, its upkeep ran seldom, so the pins may be out of date.
        if now - self._last_request > _RESTING_AFTER_S:
            self.registry.adopt_shared_pins()
        self._last_request = now
        self.registry.refresh()

    def _on_use(self) -> None:
        self.idleness.note_use()
        self.registry.adopt_shared_pins()

    # What the registry and its servers report, to the layers above them.

    def announce(self, notice: str) -> None:
        self._directory.tell_everyone(notice)

    def tools_changed(self, server: Server, before: list[McpTool]) -> None:
        self._directory.tools_changed(server, before)

    def session_lost(self, server: Server) -> None:
        self._directory.session_lost(server)

    def removed(self, server: Server) -> None:
        self._parked.dismiss(server)

    def forgot_all_but(self, servers: Collection[str]) -> None:
        self._search.forget_indexes()
        self._directory.forget_listings(servers)

    async def close(self) -> None:
        """Shut down: stop the servers once their calls have had time to finish, answer each caller, and save
        the state.
        """
        self.hub.hold_calls()
        self._pipeline.waits.withdraw_all()
        private = [
            server for client in self._directory.clients.values() for server in client.access.private_servers.values()
        ]
        heartbeats = spawn(self._send_heartbeats())
        await asyncio.gather(self.registry.close(), *(server.end_with_daemon() for server in private))
        await self._services.close()
        await self._wait_for_last_answers()
        heartbeats.cancel()
        self.hub.close()
        await wait_for_unstoppable(5)
        await self._wait_for_last_answers()
        self.registry.forget_removed()
        await self.jobs.close()
        await self._store.close()

    async def _send_heartbeats(self) -> None:
        """Send heartbeats while shutting down, so that waiting clients do not take the daemon for frozen."""
        while True:
            await asyncio.sleep(_RESTING_AFTER_S)
            for link in self.hub.links:
                link.send_heartbeat()

    async def _wait_for_last_answers(self) -> None:
        """Wait briefly for the calls whose servers have stopped to be journalled and answered."""
        deadline = time.monotonic() + _LAST_ANSWERS_S
        while self._journal.running and time.monotonic() < deadline:
            self._pipeline.waits.withdraw_all()
            await asyncio.sleep(0.005)
