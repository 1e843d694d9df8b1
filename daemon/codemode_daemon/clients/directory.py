"""The clients that are connected, and what all of them are told."""

import asyncio
from collections.abc import Collection
from pathlib import Path
from typing import Any

from codemode.config.models import Broken, ServerEntry
from codemode.config.read import read_entry
from codemode.errors import McpConfigError, McpPermissionError
from codemode.values import McpTool, McpToolChange
from codemode.wire.operations import Hello
from codemode_daemon.clients.client import Client
from codemode_daemon.clients.notices import Notices
from codemode_daemon.policy.access import Access
from codemode_daemon.policy.guards import GuardState
from codemode_daemon.policy.identity import Identity, Role
from codemode_daemon.policy.profiles import Profiles
from codemode_daemon.runtime.store import Store
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server


class Directory:
    """The connected clients, by id."""

    def __init__(self, registry: Registry, store: Store) -> None:
        self.clients: dict[str, Client] = {}
        # Counts what may have changed a job, a secret or a sign-in, other than a call: operations, and departures.
        self.changes = 0
        self._registry = registry
        self._store = store
        self._profiles = Profiles(registry)

    def admit(self, hello: Hello) -> Client:
        """Return the client that `hello` names, creating it if it is new, with any private servers that it lacks."""
        client = self.clients.get(hello.client) or self.clients.setdefault(hello.client, self._new_client(hello))
        if (hello.profile, hello.user) != (client.identity.profile, client.identity.user):
            raise McpPermissionError("A client cannot change its profile. Make a new Agent.")
        client.disconnected |= hello.disconnected
        for name in hello.servers.keys() - client.access.private_servers.keys():
            self.add_private_server(client, name, hello.servers[name])
        return client

    def _new_client(self, hello: Hello) -> Client:
        """Create a client from its hello, with its identity, access, guard state and first notices."""
        role, notices = Role.OWNER if hello.profile is None else Role.HOST, Notices()
        config_notices = notices if hello.profile is None and hello.user is None else Notices()
        for text in (*self._store.problems, *self._registry.notices):
            config_notices.add(text)
        return Client(
            Identity(hello.client, f"{hello.name[:40]}-{hello.client[:6]}", hello.profile, role, hello.user),
            Path(hello.folder),
            Access(self._registry, self._profiles, hello.profile, notices.add, trusts_config=hello.named),
            GuardState(self._store, hello.client),
            notices,
            config_notices,
        )

    def add_private_server(self, client: Client, name: str, raw: Any) -> Server:
        """Add a server that only this client sees. A wrong entry is kept as broken, and fails when it is used."""
        try:
            entry: ServerEntry | Broken = read_entry(name, raw)
        except McpConfigError as error:
            entry = Broken(error.args[0])
        server = client.access.private_servers[name] = self._registry.private_server(name, entry, client.folder)
        return server

    def end_private_servers(self, client: Client) -> asyncio.Future[Any]:
        private = client.access.private_servers
        return asyncio.gather(*(private.pop(name).end() for name in list(private)))

    def remove(self, client: Client) -> None:
        """Forget a client whose last link has closed, and stop its private servers."""
        if self.clients.get(client.identity.client) is client:
            del self.clients[client.identity.client]
        self.changes += 1
        while client.on_end:
            client.on_end.pop()()
        # Each stops once it has no call left. Only those of a job outlive their client.
        while client.access.private_servers:
            client.access.private_servers.popitem()[1].remove()

    def note_operation(self, client: Client) -> None:
        if not client.only_watches:
            self.changes += 1

    def tell_everyone(self, text: str) -> None:
        for client in self.clients.values():
            client.config_notices.add(text)

    def session_lost(self, server: Server) -> None:
        """Tell each client that has called a server that the server's session, and so its state, was reset."""
        for client in self.clients.values():
            if client.access.sees(server) and server.name in client.used:
                client.notices.add(
                    f"`{server.name}` lost its session, and gets a new one. Whatever state it kept in the old one "
                    "was reset."
                )

    def tools_changed(self, server: Server, before: list[McpTool]) -> None:
        """Tell each client of the changes to tools that it has called."""
        # A diff can be long work, so clients that see the same tools share one.
        diffs: dict[int, list[McpToolChange]] = {}
        for client in self.clients.values():
            used = client.used.get(server.name)
            if used and client.access.sees(server) and isinstance(server.entry, ServerEntry):
                serial = client.access.tools(server).serial
                if serial not in diffs:
                    diffs[serial] = client.access.changes(server, before, server.catalog.tools or [])
                for change in (diff for diff in diffs[serial] if diff.name in used):
                    what = f"changed: {'; '.join(change.details)}" if change.change == "changed" else None
                    client.notices.add(f"{server.name}.{change.name} {what or f'was {change.change}'}.")

    def forget_listings(self, kept: Collection[str]) -> None:
        for client in self.clients.values():
            for name in client.listed.keys() - {*kept, *client.access.private_servers}:
                del client.listed[name]
