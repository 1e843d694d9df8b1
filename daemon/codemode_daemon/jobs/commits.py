"""Commits a job's store, many calls at a time.

Statements take microseconds, so they run on the event loop, and those of one turn of it are committed together.
Whatever waits for the disk runs in a thread.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable

from codemode.errors import McpConfigError
from codemode.jobs.store import JobStore
from codemode.system.files import sync_file
from codemode_daemon.runtime.background import spawn

_MAX_LOG_BYTES = 8 * 1024 * 1024
_COMMITS_BETWEEN_LOOKS = 32


class Committer:
    def __init__(self, store: JobStore, after_sync: Callable[[], Callable[[], None]]) -> None:
        """Take charge of a store's commits.

        `after_sync` is called at a commit, and returns what the thread does once that commit is on the disk.
        """
        self._store = store
        self._after_sync = after_sync
        self._log = f"{store.path}-wal"
        # Those who wait for the open transaction, and whether they need it to survive a power cut.
        self._waiters: list[tuple[asyncio.Future[None], bool]] = []
        self._unsynced: list[asyncio.Future[None]] = []
        self._last_step: Callable[[], None] = lambda: None
        self._is_syncing = self._is_closed = False
        self._commits = 0
        # While there is one, a statement would block the loop. Wait for it with `ready`.
        self.checkpoint: asyncio.Task[None] | None = None
        loop = asyncio.get_running_loop()
        store.on_transaction = lambda: loop.call_soon(self.commit_now)
        store.on_rollback = self._on_rollback

    async def ready(self) -> None:
        """Wait until no checkpoint is running, so that a statement will not block the loop."""
        while self.checkpoint:
            await asyncio.wait([self.checkpoint])

    async def committed(self, *, durably: bool = False) -> None:
        """Wait until what has been written would survive the daemon; with `durably`, a power cut too."""
        if self._store.in_transaction:
            await self.when_committed(durably=durably)

    def when_committed(self, *, durably: bool) -> asyncio.Future[None]:
        """Return a future that is done when the open transaction is committed."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append((waiter, durably))
        return waiter

    def commit_now(self) -> bool:
        """Commit, wake those who wait, and start a sync or a checkpoint if one is due. Return whether it worked."""
        if self._is_closed:
            return True
        try:
            self._store.commit()
        except McpConfigError:
            return False
        waiters, self._waiters = self._waiters, []
        _wake([waiter for waiter, durably in waiters if not durably], None)
        if unsynced := [waiter for waiter, durably in waiters if durably]:
            self._unsynced += unsynced
            self._last_step = self._after_sync()
            if not self._is_syncing:
                self._is_syncing = True
                spawn(self._keep_syncing())
        self._commits += 1
        is_time_to_look = self._commits % _COMMITS_BETWEEN_LOOKS == 0
        if is_time_to_look and not self.checkpoint and self._log_is_long():
            self.checkpoint = spawn(self._take_checkpoint())
        return True

    def _on_rollback(self, problem: McpConfigError) -> None:
        """Fail all who wait for the transaction that was lost."""
        waiters, self._waiters = self._waiters, []
        _wake([waiter for waiter, _ in waiters], problem)

    async def _keep_syncing(self) -> None:
        """Sync the log to disk in a thread, again and again, until nobody waits for that."""
        while self._unsynced:
            waiters, self._unsynced = self._unsynced, []
            try:
                await asyncio.to_thread(self._sync_log, self._last_step)
                _wake(waiters, None)
            except OSError as error:
                _wake(waiters, self._store.problem(error))
        self._is_syncing = False

    def _sync_log(self, last_step: Callable[[], None]) -> None:
        with open(self._log, "r+b", buffering=0) as log:
            sync_file(log.fileno())
        last_step()

    def _log_is_long(self) -> bool:
        with contextlib.suppress(OSError):
            return os.path.getsize(self._log) > _MAX_LOG_BYTES
        return False

    async def _take_checkpoint(self) -> None:
        """Commit, and move the log into the database in a thread."""
        try:
            if self.commit_now():
                await asyncio.to_thread(self._store.checkpoint)
        finally:
            self.checkpoint = None

    async def close(self) -> None:
        await self.ready()
        self.commit_now()
        self._is_closed = True
        self._store.on_transaction = lambda: None
        await asyncio.to_thread(self._store.close)


def _wake(waiters: list[asyncio.Future[None]], problem: McpConfigError | None) -> None:
    """Wake the waiters that are still waiting, with `problem` as their error if there is one."""
    for waiter in waiters:
        if waiter.done():
            continue
        if problem:
            waiter.set_exception(McpConfigError(*problem.args))
        else:
            waiter.set_result(None)
