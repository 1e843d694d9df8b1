"""One server's state: idle, connecting, connected or error, and the moves between them."""

import asyncio
import copy
import re
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from codemode.config.commands import check_command
from codemode.config.launch import Launch, resolve_launch
from codemode.config.models import Broken, ServerEntry
from codemode.config.rates import Rate
from codemode.errors import (
    McpAuthRequiredError,
    McpConfigError,
    McpConnectionError,
    McpError,
    McpNotFoundError,
    McpPermissionError,
    McpTimeoutError,
)
from codemode.sandbox import servers as sandboxed
from codemode.values import McpTool
from codemode_daemon.auth.sign_in import SignIn, sign_in_for
from codemode_daemon.catalog.snapshot import Catalog
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.masking import hide, hide_guesses, keep_out_of_outputs
from codemode_daemon.runtime.server_log import ServerLog
from codemode_daemon.runtime.wording import with_advice
from codemode_daemon.servers.backoff import Backoff
from codemode_daemon.servers.connector import Connector, digest
from codemode_daemon.servers.pace import Pace
from codemode_daemon.servers.services import Services
from codemode_daemon.servers.slots import Slots
from codemode_daemon.transports.channel import SessionLostError, UndeliveredError
from codemode_daemon.transports.connection import Connection

T = TypeVar("T")
Environ = Mapping[str, str]


class ServerState(StrEnum):
    IDLE = "idle"
    CONNECTING = "connecting"
    CONNECTED = "connected"
    ERROR = "error"


class ServerOwner(Protocol):
    """What a server needs from the config that it lives under, and reports to it."""

    path: Path
    allowed_commands: list[str] | None

    def watch_file(self, path: Path) -> None:
        """Notice a change to this file, which a running server was launched from."""

    def tools_changed(self, server: "Server", before: list[McpTool]) -> None: ...

    def session_lost(self, server: "Server") -> None: ...

    def removed(self, server: "Server") -> None: ...


class Server:
    """One configured or private server: its entry, its connection, its catalog and its limits."""

    def __init__(
        self,
        name: str,
        entry: ServerEntry | Broken,
        folder: Path,
        services: Services,
        owner: ServerOwner,
        *,
        private: bool = False,
    ) -> None:
        self.name = name
        self.entry = entry
        self.private = private
        self.connection: Connection | None = None
        self.error: McpError | None = None
        self.sign_in: SignIn | None = None
        self.slots = Slots()
        self.pace = (
            Pace()
            if private
            else Pace(services.store.get("pace", name, float), partial(services.store.put, "pace", name))
        )
        self.log = ServerLog(name, None if private else services.log_folder / _log_name(name))
        self.catalog = Catalog(name, None if private else services.store, lambda old: owner.tools_changed(self, old))
        self.folder = folder
        self._services = services
        self._owner = owner
        # What the connection, or the latest attempt at one, was made from.
        self._launch: Launch | None = None
        self._environ: Environ = {}
        self._connecting: asyncio.Task[Connection] | None = None
        self._former: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._backoff = Backoff()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._removed = self._daemon_stops = False
        self.reconfigure(entry, None)

    @property
    def state(self) -> ServerState:
        if self.connection:
            return ServerState.CONNECTED
        if self._connecting:
            return ServerState.CONNECTING
        return ServerState.ERROR if self.error else ServerState.IDLE

    @property
    def disabled(self) -> bool:
        return isinstance(self.entry, ServerEntry) and self.entry.disabled

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.entry, ServerEntry) and self.entry.effect == "read_only"

    def usable_entry(self) -> ServerEntry:
        """Return the entry. Raises if it is broken or disabled, the server was removed, or the daemon is stopping."""
        if self._daemon_stops:
            raise daemon_stopping()
        if self._removed:
            raise McpNotFoundError(f"`{self.name}` is gone. See `await agent.mcp.list()`.", server=self.name)
        if isinstance(self.entry, Broken):
            raise McpConfigError(self.entry.message, server=self.name)
        if self.entry.disabled:
            raise McpConfigError(f'`{self.name}` is disabled. Remove "disabled" from its entry.', server=self.name)
        return self.entry

    def resolve(self, environ: Environ) -> Launch:
        """Fill in the entry's placeholders for a client with these variables, and register its secrets for masking."""
        launch = resolve_launch(self.name, self.usable_entry(), self.folder, environ, self._services.vault.reveal)
        hide(launch.stored_secrets)
        hide_guesses(self.name, launch.secrets - launch.stored_secrets)
        keep_out_of_outputs(self.name, launch.stored_secrets | launch.likely_secrets)
        check_command(self.name, launch, self._owner.allowed_commands)
        return launch

    async def unlocked_launch(self, environ: Environ) -> Launch:
        """Resolve the server's launch, after fetching the key if its secrets need that."""
        await self._services.vault.unlock_for(self.usable_entry())
        return self.resolve(environ)

    async def prepare(self, environ: Environ) -> Launch:
        """Resolve the launch, and set up the sign-in that goes with it."""
        launch = await self.unlocked_launch(environ)
        self.sign_in = sign_in_for(
            self.name, launch, environ, self._services.vault.key, self._services.limits, self.sign_in
        )
        return launch

    async def connect(self, environ: Environ) -> Connection:
        """Return the connection, making it if there is none. All who wait share one attempt."""
        while not self.connection:
            self.usable_entry()
            attempt = self._connecting = self._connecting or spawn(self._connect(environ))
            await asyncio.wait([attempt])
            if attempt.cancelled():
                continue
            if error := attempt.exception():
                raise copy.copy(error)
            if attempt.result().channel.failure:
                return attempt.result()
        return self.connection

    async def read(self, environ: Environ, ask: Callable[[Connection], Awaitable[T]]) -> T:
        """Ask something that is safe to ask twice, on a new connection if the old one turns out to be dead."""
        try:
            connection = await self.connect(environ)
            try:
                return await ask(connection)
            except McpConnectionError as error:
                if not (isinstance(error, UndeliveredError) or connection.channel.failure):
                    raise
            return await ask(await self.connect(environ))
        except McpError as error:
            error.outcome_unknown = False
            raise

    async def _connect(self, environ: Environ) -> Connection:
        """Run one attempt to connect, and record the connection or the error."""
        attempt = asyncio.current_task()
        try:
            connection = await self._open(environ)
        except McpError as error:
            error.server, error.outcome_unknown = self.name, False
            self.error = error
            raise
        finally:
            if self._connecting is attempt:
                self._connecting = None
        self.connection, self.error = connection, None
        connection.channel.on_failure = lambda error: self._lost(connection, error)
        if failure := connection.channel.failure:
            self._lost(connection, failure)
        self._watch_idleness()
        return connection

    async def _open(self, environ: Environ) -> Connection:
        """Start or contact the server within its timeout, after any backoff.

        A failure is logged and lengthens the backoff.
        """
        launch = await self.prepare(environ)
        if launch != self._launch:
            self._backoff.reset()
        self._launch, self._environ = launch, environ
        for file in (*launch.files, *([self._services.vault.path] if self._services.vault.unlocked else [])):
            self._owner.watch_file(file)
        await self._backoff.wait(self.name)
        # The old process may hold a port or a lock that the new one needs.
        if closing := [former.closing for former in self._former if former.closing]:
            await asyncio.wait(closing)
        entry = self.usable_entry()
        timeout_ms = entry.connect_timeout_ms
        started = launch
        if launch.sandbox:
            started = await asyncio.to_thread(sandboxed.confined, self.name, launch, self.folder, self._owner.path)
        connector = Connector(
            self.name, started, environ, self.log, self._services, self.sign_in, not self.private, timeout_ms / 1000
        )
        try:
            # Not `wait_for`: on Python 3.11 it can swallow the cancellation by which an edit retires this attempt.
            async with asyncio.timeout(timeout_ms / 1000):
                channel, info = await connector.connect()
        except (McpAuthRequiredError, McpConfigError, McpPermissionError):
            raise
        except (McpError, TimeoutError) as cause:
            error = self._explain(cause, timeout_ms)
            if launch.sandbox:
                error = with_advice(error, sandboxed.advice(self.name, launch))
            self.log.event(error.args[0])
            self._backoff.failed(error)
            raise error from None
        self.log.event(f"connected, protocol {info.protocol_version}")
        return Connection(
            channel,
            info,
            launch,
            lambda: (self.entry if isinstance(self.entry, ServerEntry) else entry).listing_ms / 1000,
            self._services.close_channel,
            self._tools_changed,
        )

    def _explain(self, cause: Exception, timeout_ms: float) -> McpError:
        """Turn a failure to connect into the error for everyone who waited."""
        if not isinstance(cause, McpError):
            message = f"`{self.name}` did not finish connecting within {timeout_ms / 1000:g} s."
            error = McpTimeoutError(f'{message} If it is just slow, raise "connectTimeoutMs".')
            tail = self.log.stderr_tail()
            return with_advice(error, f"Its last words:\n{tail}" if tail else None)
        if isinstance(cause, McpConnectionError):
            # The plain class: its subclasses speak of one request, and this is about all that were waiting.
            lost = McpConnectionError(cause.args[0], exit_code=cause.exit_code, stderr=cause.stderr)
            lost.retry_after_ms = cause.retry_after_ms
            return lost if cause.exit_code is None else with_advice(lost, f"See `codemode servers logs {self.name}`.")
        return cause

    def _lost(self, connection: Connection, error: McpConnectionError) -> None:
        """Handle the failure of the current connection: retire it, record the error and back off."""
        if connection is self.connection:
            self._retire()
            self.error = error
            if connection.has_served:
                self._backoff.reset()
            self._backoff.failed(error)
            if isinstance(error, SessionLostError):
                self._owner.session_lost(self)

    def _tools_changed(self, for_certain: bool) -> None:
        self.catalog.invalidate()
        if for_certain and self.connection and self.catalog.tools is not None:
            self.catalog.refresh_soon(self.connection)

    def _retire(self) -> None:
        """Give up the current connection or attempt. It finishes its own calls, and new calls get a new one."""
        if self._connecting:
            self._connecting.cancel()
        if self.connection:
            self._former.add(self.connection)
            self.connection.retire()
        self.connection = self._connecting = self.error = None

    def reconfigure(self, entry: ServerEntry | Broken, environ: Environ | None) -> None:
        """Apply a new entry. A running server is restarted only if it would now be launched differently.

        `environ` is given by a client that asked for a reload, and then replaces the variables of the launch.
        """
        edited, self.entry = entry != self.entry, entry
        self.slots.resize(entry.max_concurrent if isinstance(entry, ServerEntry) else None)
        if isinstance(entry, ServerEntry):
            self.pace.set_rate(Rate.read(entry.rate_limit) if entry.rate_limit else None)
            self.catalog.source = digest(entry.command, entry.args, entry.url)
        if environ is not None and self.differing_variables(environ):
            self._environ = environ
        try:
            same = self._launch is not None and self.resolve(self._environ) == self._launch
        except McpError:
            same = False
        if not same or (not self.connection and (edited or (environ is not None and not self._connecting))):
            self._retire()
            self._backoff.reset()
        self._watch_idleness()

    def differing_variables(self, environ: Environ) -> list[str]:
        """Name the variables that the launch used, and that have another value in `environ`."""
        variables = self._launch.variables if self._launch else {}
        return [name for name, value in variables.items() if environ.get(name) != value]

    def _watch_idleness(self) -> None:
        """Stop the server if it has been unused for its `idleMs`, and otherwise set a timer to check again."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if not (self.connection and isinstance(self.entry, ServerEntry) and self.entry.idle_ms):
            return
        unused_s = 0 if self.connection.users else time.monotonic() - self.connection.last_used
        left_s = self.entry.idle_ms / 1000 - unused_s
        if left_s > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(left_s, self._watch_idleness)
        else:
            self.log.event("stopping, because it is idle")
            self._retire()

    def reconnect_later(self) -> None:
        self._retire()
        self._backoff.reset()

    async def disconnect(self) -> None:
        """Stop, once the calls under way have finished or had their time. This is how a stuck server is got rid of."""
        attempt, patience_s = self._connecting, self._services.limits.stop_ms / 1000
        self.pace.forget_refusals()
        self.reconnect_later()
        if ending := [*(former.stop(patience_s) for former in self._former), *([attempt] if attempt else [])]:
            await asyncio.wait(ending)

    def remove(self) -> None:
        """Mark the server as gone, and let its connection finish its calls."""
        self._removed = True
        # Results that were sampled a moment ago are learnt from now, while the store is still open.
        self.catalog.shapes.current()
        self._retire()
        self._owner.removed(self)
        if self.sign_in:
            self.sign_in.abandon()

    async def end_with_daemon(self) -> None:
        self._daemon_stops = True
        await self.end()

    async def end(self) -> None:
        self.remove()
        await self.disconnect()


def daemon_stopping() -> McpConnectionError:
    return McpConnectionError("The daemon was stopped, so this call was not sent. The next call starts a new one.")


def _log_name(server: str) -> str:
    plain = re.sub(r"[^a-z0-9_-]", "_", server)[:60]
    return f"{plain}.log" if plain == server else f"{plain}-{digest(server)}.log"
