"""Operations on the daemon itself."""

import asyncio
import os
from pathlib import Path

from codemode.base.version import __version__
from codemode.system import paths
from codemode.wire import operations as ops
from codemode_daemon.calls.journal import Journal
from codemode_daemon.clients.client import Caller
from codemode_daemon.clients.directory import Directory
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.idleness import Idleness
from codemode_daemon.servers.services import Services


class ControlOperations:
    def __init__(
        self, config: Path, folder: Path, directory: Directory, services: Services, journal: Journal, idleness: Idleness
    ) -> None:
        self.stopping = asyncio.Event()
        self._config = config
        self._folder = folder
        self._directory = directory
        self._services = services
        self._journal = journal
        self._idleness = idleness

    @handles(ops.Status, Role.HOST)
    async def status(self, op: ops.Status, caller: Caller) -> ops.DaemonStatus:
        counts = len(self._directory.clients), len(self._services.channels), self._journal.running
        return ops.DaemonStatus(
            True, os.getpid(), __version__, str(self._config), str(paths.log_in(self._folder)), *counts
        )

    @handles(ops.Stop, Role.OWNER)
    async def stop(self, op: ops.Stop, caller: Caller) -> bool:
        """Begin stopping the daemon. With `if_idle`, return False instead if it is in use."""
        if op.if_idle and (self._directory.clients or self._journal.running):
            return False
        asyncio.get_running_loop().call_soon(self.stopping.set)
        return True

    @handles(ops.Stay, Role.OWNER)
    async def stay(self, op: ops.Stay, caller: Caller) -> int:
        self._idleness.stay()
        return os.getpid()
