"""Where an agent's cells run: a kernel, its folder, its profile socket and, where it works, its sandbox."""

from __future__ import annotations

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Literal

from codemode.client.session import Session
from codemode.config.read import read_config
from codemode.config.trust import needs_trust
from codemode.display import observer
from codemode.errors import McpConfigError
from codemode.repl.kernel import Kernel
from codemode.sandbox.bubblewrap import Sandbox, why_unavailable
from codemode.sandbox.exposure import route
from codemode.sandbox.meter import Meter
from codemode.system.scratch import remove_scratch, scratch_folder, work_folder
from codemode.wire import operations as ops
from codemode.wire.errands import EXCHANGE_VARIABLE
from codemode.wire.people import JoinNotebook

SandboxMode = Literal["auto", "on", "off"]

_KERNEL_ARGUMENTS = ("--ext=codemode_kernel.for_agents", "--InteractiveShell.colors=nocolor")
_FIRST_IMPORTS = ("codemode.client.transport.async_link", "codemode.results.drawing", "concurrent.futures.thread")


class Workspace:
    """Owns a kernel and what it needs: its working folder, its socket to the daemon, and its sandbox."""

    def __init__(self, session: Session, mode: SandboxMode, workdir: str | os.PathLike[str] | None) -> None:
        if mode not in ("auto", "on", "off"):
            raise McpConfigError(f'`sandbox` is "auto", "on" or "off", not {mode!r}.')
        # Whose cells it runs. Until the first, another client of the same config may take it over.
        self.session = session
        self._mode = mode
        self._named_workdir = None if workdir is None else Path(workdir).expanduser().absolute()
        self.keeps_files = workdir is not None
        # Whether its cells reach what notebooks share. Set it before `open`.
        self.beside_notebook = False
        self._exchange: Path | None = None
        self._scratch: list[Path] = []
        self.sandbox: Sandbox | None = None
        # By server: the only tools that exist for this client, if it has been narrowed.
        self.only: dict[str, list[str]] | None = None
        self.warning: str | None = None
        self.kernel: Kernel | None = None
        self._meter: Meter | None = None

    async def open(self) -> None:
        """Make its folders, and every check that needs neither a kernel nor the daemon."""
        obstacle = None if self._mode == "off" else await asyncio.to_thread(why_unavailable)
        if obstacle and self._mode == "on":
            raise McpConfigError(f'The sandbox is "on", but {obstacle}. To run cells unconfined, set it to "off".')
        if obstacle:
            self.warning = f"No sandbox: {obstacle}. Cells run unconfined, with your own files and network."
            observer.current.notice(self.warning)
        self._socket_folder = scratch_folder()
        self._scratch.append(self._socket_folder)
        if self.beside_notebook:
            self._exchange = scratch_folder()
            self._scratch.append(self._exchange)
        if self._named_workdir is None:
            self._scratch.append(work_folder())
        self.workdir = (self._named_workdir or self._scratch[-1]).resolve()
        if self._mode != "off" and not obstacle:
            if self._named_workdir:
                # A config that cannot be read may name an env file in there.
                read_config(self.session.config.path)
            self.sandbox = Sandbox(self.workdir, self._socket_folder, self._exchange)
        await self._check_sandbox()
        try:
            self.workdir.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise McpConfigError(f"Cannot use {self.workdir} as workdir: {error.strerror}. Name a folder.") from None

    def refuse_planted_link(self, path: Path) -> None:
        """Raise if `path` leads through a link in the workdir, which a cell may have left to redirect our writes."""
        if self.sandbox and any(step.is_symlink() and step.is_relative_to(self.workdir) for step in route(path)):
            raise McpConfigError(f"{path} leads through a link in the workdir. Remove the link, or name another file.")

    async def prepare(self) -> None:
        """Check the sandbox and open the socket before a cell: the config may have changed, or the daemon restarted."""
        await self._check_sandbox()
        await self.session.request(ops.OpenProfileSocket(str(self._socket_folder), self.sandbox is not None, self.only))
        if self._exchange:
            await self.session.request(JoinNotebook(str(self._exchange)))

    async def _check_sandbox(self) -> None:
        """Check that the config is safe to use with the sandbox.

        If it is not, stop the kernel and raise McpConfigError.
        """
        if self.sandbox:
            config = self.session.config
            try:
                if self.kernel is None:
                    self.sandbox.configure(config.path, trusted=not needs_trust(config))
                self.sandbox.check(config.path, self.session.private_servers)
            except McpConfigError:
                await self.stop_kernel(gently=False)
                raise

    @property
    def is_open(self) -> bool:
        return bool(self._scratch)

    async def warm_up(self) -> None:
        """Start the kernel ahead of its first cell."""
        await (await self.start_kernel()).warm_up(_FIRST_IMPORTS)

    async def start_kernel(self) -> Kernel:
        """Start a kernel, in the sandbox if there is one, and begin metering its memory and processes."""
        sandbox = self.sandbox
        env = (
            sandbox.environment() if sandbox else os.environ | {"CODEMODE_SOCKET": str(self._socket_folder / "socket")}
        )
        if self._exchange:
            env[EXCHANGE_VARIABLE] = str(self._exchange)
        kernel = Kernel(cwd=self.workdir, env=env, arguments=_KERNEL_ARGUMENTS, wrap=sandbox.wrap if sandbox else None)
        await kernel.start()
        try:
            self._meter = (
                Meter(kernel.pid, sandbox.memory_mb, sandbox.max_processes, sandbox.unsized) if sandbox else None
            )
        except BaseException:
            await kernel.stop(gently=False)
            raise
        self.kernel = kernel
        return kernel

    def running_a_cell(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which the sandbox's limits are checked more often, for the time that a cell runs."""
        return self._meter.closely() if self._meter else contextlib.nullcontext()

    def limit_passed(self) -> str | None:
        """Return which of the sandbox's limits has ended the kernel, if one has."""
        if self._meter is None:
            return None
        self._meter.inspect()
        return self._meter.verdict

    async def stop_kernel(self, *, gently: bool) -> None:
        """Stop the kernel and its meter, if they are running."""
        kernel, meter, self.kernel, self._meter = self.kernel, self._meter, None, None
        try:
            if kernel:
                await kernel.stop(gently=gently)
        finally:
            if meter:
                meter.close()

    async def close(self) -> None:
        try:
            await self.stop_kernel(gently=True)
        finally:
            while self._scratch:
                remove_scratch(self._scratch.pop())
