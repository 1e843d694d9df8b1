"""The configured servers, kept in step with the file."""

import asyncio
import logging
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol

import watchfiles

from codemode.config.launch import project_folder
from codemode.config.models import Broken, Config, ServerEntry
from codemode.config.read import read_config
from codemode.errors import McpConfigError
from codemode.system import commands
from codemode.system.files import stamp_of
from codemode.system.memory import give_memory_back
from codemode.values import McpTool
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.server_log import remove_other_logs
from codemode_daemon.servers.server import Server
from codemode_daemon.servers.services import Services

log = logging.getLogger(__name__)

# Some editors move the file away before they write the new one. Its servers outlast that moment.
_MISSING_GRACE_S = 1.0
_REWATCH_S = 2.0
_WATCH_ROUND_MS = 10_000
# Others empty it first. What is stored about its servers outlasts that.
_FORGET_AFTER_S = 2.0
# Not pins: a server that comes back must still match them.
_FORGOTTEN_KINDS = ("snapshot", "listed", "change", "shapes", "route", "offers")


class RegistryEvents(Protocol):
    def announce(self, notice: str) -> None: ...

    def tools_changed(self, server: Server, before: list[McpTool]) -> None: ...

    def session_lost(self, server: Server) -> None: ...

    def removed(self, server: Server) -> None: ...

    def forgot_all_but(self, servers: Collection[str]) -> None: ...


class Registry:
    """Reads the config, watches its files, and creates, reconfigures and removes a Server for each entry."""

    def __init__(self, path: Path, services: Services, events: RegistryEvents) -> None:
        self.path = path
        # The last good config, and whether there has been one.
        self.config = Config()
        self.known = False
        self.error: str | None = None
        self.servers: dict[str, Server] = {}
        self.allowed_commands: list[str] | None = None
        self._services = services
        self._events = events
        self._forgetting: asyncio.Task[None] | None = None
        self._departed: dict[str, Server] = {}
        self._config_path = str(path)
        self._config_stamp: tuple[int, ...] | None = ()
        self._extended_stamps: dict[str, tuple[int, ...] | None] = {}
        # When an extended file was first found to be gone.
        self._vanished_at: float | None = None
        self._launch_stamps: dict[str, tuple[int, ...] | None] = {}
        self._stop_watching = asyncio.Event()

    def start(self) -> None:
        self.refresh()
        self._watching = spawn(self._watch())

    @property
    def error_notice(self) -> str | None:
        return self.error and (f"{self.error} The last good config stays in use." if self.known else self.error)

    @property
    def notices(self) -> list[str]:
        return [self.error_notice] if self.error_notice else self.config.notices

    @property
    def missing(self) -> bool:
        return self._config_stamp is None

    def command(self, *words: str) -> str:
        """Write a command line that reaches this daemon from any folder. Its reader may not be where the client is."""
        return commands.join(["codemode", "--config", self._config_path, *words])

    def refresh(self) -> None:
        """Apply whatever has changed. This costs one `stat` for each file, and runs before every request."""
        if stamp_of(self._config_path) != self._config_stamp or (
            self._extended_stamps and self._extended_has_changed()
        ):
            self.reload()
        elif any(stamp_of(path) != stamp for path, stamp in self._launch_stamps.items()):
            self._apply(None)

    def _extended_has_changed(self) -> bool:
        """Return whether a file that the config extends has changed.

        One that is missing, as during a save, gets a moment's grace.
        """
        current = {path: stamp_of(path) for path in self._extended_stamps}
        changed = [stamp for path, stamp in current.items() if stamp != self._extended_stamps[path]]
        if None not in changed:
            self._vanished_at = None
            return bool(changed)
        self._vanished_at = self._vanished_at or time.monotonic()
        return time.monotonic() > self._vanished_at + _MISSING_GRACE_S

    def reload(self, environ: Mapping[str, str] | None = None) -> None:
        """Read the config again and apply it. If it is broken, the last good one stays in use."""
        earlier_notices = self.notices
        self._config_stamp = stamp_of(self._config_path)
        stamps = self._extended_stamps = {}
        self._vanished_at = None
        try:
            config = read_config(self.path, lambda file: stamps.setdefault(str(file), stamp_of(str(file))))
            self.config, self.known, self.error = config, True, None
        except McpConfigError as error:
            self.error = error.args[0]
            log.warning("%s", self.error)
        self._apply(environ)
        if self._forgetting is None or self._forgetting.done():
            self._forgetting = spawn(self._keep_forgetting())
        for notice in self.notices:
            if notice not in earlier_notices:
                self._events.announce(notice)

    def _apply(self, environ: Mapping[str, str] | None) -> None:
        """Bring the servers in line with the config: keep or create one for each entry, and remove the rest."""
        self._launch_stamps = {path: stamp_of(path) for path in self._launch_stamps}
        # A file that is missing, as in the middle of a save, must not let private servers start any command.
        if not self.missing:
            self.allowed_commands = self.config.settings.allow_commands
        previous, self.servers = self._departed | self.servers, {}
        for name, entry in self.config.servers.items():
            folder = project_folder(self.source_of(name))
            server = previous.pop(name, None) or Server(name, entry, folder, self._services, self)
            server.folder = folder
            server.reconfigure(entry, environ)
            self.servers[name] = server
        self._departed = previous
        if self.missing:
            asyncio.get_running_loop().call_later(_MISSING_GRACE_S, self._remove_departed)
        else:
            self._remove_departed()

    def source_of(self, server: str) -> Path:
        """Return the file that a configured server is from."""
        return self.config.sources.get(server, self.path)

    def _remove_departed(self) -> None:
        while self._departed:
            self._departed.popitem()[1].remove()

    async def _keep_forgetting(self) -> None:
        """Forget servers that have been absent for a while, until the config has stopped changing."""
        config = None
        while config is not self.config:
            config, recent = self.config, self.servers
            await asyncio.sleep(_FORGET_AFTER_S)
            forgot = self.forget_removed(recent)
            del recent
            if forgot:
                await self._services.store.flush()
                give_memory_back()

    def forget_removed(self, spared: Mapping[str, Server] | None = None) -> bool:
        """Drop what is kept about servers that the config no longer has, and return whether there was anything."""
        # A missing or broken file proves nothing.
        if self.missing or self.error:
            return False
        store, kept = self._services.store, {**(spared or {}), **self.servers}
        stale = [(kind, name) for kind in _FORGOTTEN_KINDS for name in store.names(kind) if name not in kept]
        for kind, name in stale:
            store.put(kind, name, None)
        remove_other_logs(self._services.log_folder, [server.log for server in kept.values()])
        if stale:
            self._events.forgot_all_but(kept)
        return bool(stale)

    def private_server(self, name: str, entry: ServerEntry | Broken, folder: Path) -> Server:
        """Create a server for one client, which is not listed in the registry."""
        return Server(name, entry, folder, self._services, self, private=True)

    def adopt_shared_pins(self) -> None:
        """Take over what has been pinned on another machine."""
        store = self._services.store
        for name in store.take_shared("pins"):
            server = self.servers.get(name)
            pins = store.get("pins", name, list[McpTool]) if server else None
            if server and pins is not None:
                server.catalog.pin(pins)

    def tools_changed(self, server: Server, before: list[McpTool]) -> None:
        self._events.tools_changed(server, before)

    def session_lost(self, server: Server) -> None:
        self._events.session_lost(server)

    def removed(self, server: Server) -> None:
        self._events.removed(server)

    def watch_file(self, path: Path) -> None:
        self._launch_stamps.setdefault(str(path), stamp_of(str(path)))

    async def _watch(self) -> None:
        """Refresh whenever the config's folders change.

        It watches folders, since a save by rename replaces the file.
        """
        while not self._stop_watching.is_set():
            try:
                folders = self._folders()
                async for _ in watchfiles.awatch(
                    *folders,
                    watch_filter=None,
                    recursive=False,
                    debounce=300,
                    # Each step wakes a thread, even in a daemon that nothing uses.
                    step=1000,
                    stop_event=self._stop_watching,
                    rust_timeout=_WATCH_ROUND_MS,
                    yield_on_timeout=True,
                ):
                    self.refresh()
                    if folders != self._folders():
                        break
            except (OSError, RuntimeError):
                # No folder yet, or no inotify instance left.
                await asyncio.sleep(_REWATCH_S)
                self.refresh()

    def _folders(self) -> set[str]:
        """Return the folders to watch: those of the config, the files that it extends, and their links' targets."""
        extended = (file for file, stamp in self._extended_stamps.items() if stamp)
        return {
            os.path.dirname(path) for file in (self._config_path, *extended) for path in (file, os.path.realpath(file))
        }

    async def close(self) -> None:
        """Stop watching the config, and end every server."""
        self._stop_watching.set()
        self._watching.cancel()
        if self._forgetting:
            self._forgetting.cancel()
        await asyncio.gather(
            *(server.end_with_daemon() for server in (*self.servers.values(), *self._departed.values()))
        )
