"""Operations on servers as a whole."""

import asyncio
import contextlib

from codemode.config.models import ServerEntry
from codemode.errors import McpAuthRequiredError, McpError, McpPermissionError
from codemode.values import McpServersResult, McpServerStatus, ServerInfo
from codemode.wire import operations as ops
from codemode_daemon.auth.secrets import LockedError
from codemode_daemon.auth.sign_in import SignInState
from codemode_daemon.clients.client import Caller
from codemode_daemon.clients.directory import Directory
from codemode_daemon.operations.discovery import relist_all, use
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.wording import words
from codemode_daemon.servers.naming import name_for
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server, ServerState
from codemode_daemon.transports.connection import Connection


class ServerOperations:
    def __init__(self, registry: Registry, directory: Directory) -> None:
        self._registry = registry
        self._directory = directory

    @handles(ops.ListServers, Role.SANDBOX)
    async def servers(self, op: ops.ListServers, caller: Caller) -> McpServersResult:
        """Return each server's status. With `check`, list them all first, to see which work."""
        registry, access = self._registry, caller.client.access
        failures = await relist_all(caller, list(access.servers().values())) if op.check else {}
        statuses = [await _status(caller, server, failures.get(name)) for name, server in access.servers().items()]
        caller.client.config_notices.withdraw(registry.error_notice)
        return McpServersResult(str(registry.path), registry.error and mask(registry.error), statuses)

    @handles(ops.Reload, Role.KERNEL)
    async def reload(self, op: ops.Reload, caller: Caller) -> McpServersResult:
        self._registry.reload(caller.environ)
        return await self.servers(ops.ListServers(), caller)

    @handles(ops.GetInfo, Role.SANDBOX)
    async def info(self, op: ops.GetInfo, caller: Caller) -> ServerInfo:
        return (await use(caller, op.server).connect(caller.environ)).info

    @handles(ops.Ping, Role.SANDBOX)
    async def ping(self, op: ops.Ping, caller: Caller) -> bool:
        server = use(caller, op.server)
        try:
            await server.read(caller.environ, Connection.ping)
        except McpError:
            return False
        return True

    @handles(ops.ReadLogs, Role.KERNEL)
    async def logs(self, op: ops.ReadLogs, caller: Caller) -> str:
        return caller.client.access.find(op.server).log.read()

    @handles(ops.Restart, Role.KERNEL)
    async def restart(self, op: ops.Restart, caller: Caller) -> McpServerStatus:
        server = use(caller, op.server)
        await server.disconnect()
        await caller.client.access.relist(server, caller.environ)
        return await _status(caller, server, None)

    @handles(ops.Disconnect, Role.KERNEL)
    async def disconnect(self, op: ops.Disconnect, caller: Caller) -> str:
        """Stop a server, and return its name. A private one is also removed."""
        client = caller.client
        if op.server in client.disconnected:
            return op.server
        server = client.access.find(op.server)
        if server.private:
            del client.access.private_servers[server.name]
            client.disconnected.add(server.name)
        await (server.end() if server.private else server.disconnect())
        return server.name

    @handles(ops.Connect, Role.KERNEL)
    async def connect(self, op: ops.Connect, caller: Caller) -> str:
        """Add a private server to the caller's client, connect to it, and return its new name."""
        client = caller.client
        if caller.identity.profile is not None:
            raise McpPermissionError(
                "A client with a profile cannot add servers. Put the server in the config and profile."
            )
        name = name_for(op.entry, {*client.access.servers(), *client.disconnected})
        server = self._directory.add_private_server(client, name, op.entry)
        try:
            await use(caller, name).connect(caller.environ)
        except McpAuthRequiredError as error:
            # It has to exist to be signed in to.
            client.notices.add(words(error, name))
        except BaseException:
            client.access.private_servers.pop(name, None)
            await asyncio.shield(server.end())
            raise
        return name

    @handles(ops.Goodbye, Role.HOST)
    async def goodbye(self, op: ops.Goodbye, caller: Caller) -> None:
        await self._directory.end_private_servers(caller.client)


async def _status(caller: Caller, server: Server, failure: McpError | None) -> McpServerStatus:
    """Report a server's state without starting it. An idle one has its entry resolved, so that mistakes in it show."""
    access, disabled = caller.client.access, server.disabled
    configured = isinstance(server.entry, ServerEntry)
    distrust = access.why_not(server)
    if server.state in (ServerState.IDLE, ServerState.ERROR) and not disabled and not (distrust and configured):
        try:
            with contextlib.suppress(LockedError):
                # Only a remote server's state is worth waking the keyring for.
                if server.entry.transport == "http":
                    await server.prepare(caller.environ)
                else:
                    server.resolve(caller.environ)
        except McpError as error:
            failure = error
    auth = await server.sign_in.state() if server.sign_in and not disabled else SignInState.NOT_REQUIRED
    state = server.state
    # Signing in from elsewhere has dealt with this one.
    outdated = auth is SignInState.SIGNED_IN and isinstance(server.error, McpAuthRequiredError)
    if disabled:
        failure = None
    elif not failure and state is ServerState.ERROR and not outdated:
        failure = server.error
    problem = failure or (None if disabled else distrust)
    if failure:
        state = ServerState.ERROR
    elif state is ServerState.ERROR:
        state = ServerState.IDLE
    source = access.source_of(server)
    return McpServerStatus(
        name=server.name,
        transport=server.entry.transport,
        status=state.value,
        auth=auth.value,
        error=words(problem, server.name) if problem else None,
        tool_count=len(access.tools(server).shown) if configured and server.catalog.snapshot else None,
        disabled=disabled,
        source=str(source) if source else None,
    )
