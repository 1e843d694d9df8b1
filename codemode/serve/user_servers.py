"""What each user of `serve --http` has: their own MCP server, client of the daemon, kernel and workdir."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from pathlib import Path

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from codemode.client.session import Session
from codemode.errors import McpConnectionError
from codemode.repl.runner import Runner
from codemode.repl.spares import Spares
from codemode.repl.workspace import Workspace
from codemode.serve.cells import CellTools
from codemode.serve.options import CellOptions, HttpOptions
from codemode.serve.users import User

log = logging.getLogger(__name__)
_MAX_SESSIONS = 256


class UserServer:
    """One user's MCP server, daemon session and runner.

    It lasts until the user is removed, so that what guards have seen outlives any one kernel.
    """

    def __init__(self, user: User, servers: UserServers) -> None:
        self._servers = servers
        options = servers.options
        self._workdir = options.workdir and Path(options.workdir, user.name)
        self._session = Session(options.config, profile=user.profile or options.profile, user=user.name)
        self._session.name = "serve"
        self._runner = Runner(self._session, self._new_workspace())
        self._runner.is_open = True
        self.tools = CellTools(
            self._runner, options.reply_after_s, stays_connected=False, before_cell=self._ensure_kernel
        )
        # A manager for each user, so that nobody's session id means anything to another's.
        self.manager = StreamableHTTPSessionManager(self.tools.server, max_sessions=_MAX_SESSIONS)
        self.has_kernel = False
        self.requests = 0
        self._switching = asyncio.Lock()
        self._ready, self._closing = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def _new_workspace(self) -> Workspace:
        return Workspace(self._session, self._servers.options.sandbox, self._workdir)

    async def _run(self) -> None:
        """Run the user's HTTP session manager until `close` is called, and then stop the kernel."""
        try:
            await self.tools.refresh_instructions()
            async with self.manager.run():
                self._ready.set()
                await self._closing.wait()
                await self._close_runner()
        finally:
            self._ready.set()
            await self._close_runner()

    async def _close_runner(self) -> None:
        """Cancel the user's cells, kill their kernel, and close the runner."""
        self.tools.cancel_cells()
        await self._runner.workspace.stop_kernel(gently=False)
        async with self._switching:
            await self._runner.close()

    async def ready(self) -> None:
        await self._ready.wait()

    async def _ensure_kernel(self) -> None:
        """Give the user a kernel before a cell, if they have none.

        Raises if all are in use, or the server is shutting down.
        """
        async with self._switching:
            if self._servers.draining or self._closing.is_set():
                raise McpConnectionError("This server is shutting down, so the cell was not run. Try again soon.")
            if self.has_kernel:
                return
            most = self._servers.limits.max_kernels
            if self._servers.kernels >= most:
                raise McpConnectionError(
                    f"All {most} kernels of this server are in use, so the cell was not run. Try again later."
                )
            self.has_kernel = True
            try:
                await self._runner.move_to(await self._servers.workspace(self._new_workspace()))
            except BaseException:
                self.has_kernel = False
                raise

    async def expire_if_idle(self) -> None:
        """End the user's kernel if it has been idle too long. Their next cell gets a new one."""
        if self.has_kernel and not self._switching.locked() and self.tools.idle_s > self._servers.options.idle_after_s:
            async with self._switching:
                await self._runner.move_to(self._new_workspace())
                self.has_kernel = False

    async def close(self) -> None:
        self._closing.set()
        await asyncio.wait([self._task])
        if error := self._task.exception():
            log.error("A user's server failed", exc_info=error)


class UserServers:
    """The servers of all users, and the spare kernels that they draw on."""

    def __init__(self, options: CellOptions, limits: HttpOptions) -> None:
        self.options = options
        self.limits = limits
        self.draining = False
        self._servers: dict[User, UserServer] = {}
        # Each would otherwise start more slowly than all of them in turn.
        self._starting = asyncio.Semaphore(4)
        self._spares = Spares(self._start_spare, Workspace.close)

    @property
    def kernels(self) -> int:
        return sum(server.has_kernel for server in self._servers.values())

    async def start(self) -> None:
        """Try a workspace once, so that a bad sandbox or config is raised now; then start the spare kernels."""
        workdir = self.options.workdir
        trial = Workspace(Session(self.options.config, profile=self.options.profile), self.options.sandbox, workdir)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(trial.session.close)
            stack.push_async_callback(trial.close)
            await trial.open()
            await trial.prepare()
        # A kernel is confined to its folder as it starts, so one for a named folder cannot start before its user comes.
        for _ in range(0 if workdir else min(self.limits.ready_kernels, self.limits.max_kernels)):
            self._spares.add()

    async def _start_spare(self) -> Workspace:
        return await self._started(Workspace(Session(self.options.config), self.options.sandbox, None))

    async def _started(self, workspace: Workspace) -> Workspace:
        """Open a workspace and start its kernel, at most four at once."""
        try:
            async with self._starting:
                await workspace.open()
                await workspace.warm_up()
        except BaseException:
            await workspace.close()
            raise
        return workspace

    async def workspace(self, own: Workspace) -> Workspace:
        """Return a workspace with a running kernel: an unused spare if there is one, and otherwise `own`,
        started now.
        """
        if not self._spares:
            return await self._started(own)
        self._spares.add()
        return await self._spares.take()

    async def of(self, user: User) -> UserServer:
        """Return a user's server, starting it on their first request."""
        server = self._servers.get(user) or self._servers.setdefault(user, UserServer(user, self))
        await server.ready()
        return server

    async def keep_only(self, users: list[User]) -> None:
        """Close the servers of everyone who is not among `users`."""
        await asyncio.gather(*(self._servers.pop(user).close() for user in self._servers.keys() - users))

    async def expire_idle(self) -> None:
        await asyncio.gather(*(server.expire_if_idle() for server in self._servers.values()))

    def are_quiet(self, collecting_s: float) -> bool:
        """Return whether no cell runs, and hosts have had `collecting_s` to come for what is left of any output."""
        for server in self._servers.values():
            grace_s = collecting_s if server.tools.has_unread_output else 0
            if server.requests or server.tools.idle_s <= grace_s:
                return False
        return True

    async def close(self) -> None:
        await asyncio.gather(self.keep_only([]), self._spares.close())
