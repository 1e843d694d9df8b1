"""Operations on listings of tools."""

from codemode.config.models import ServerEntry
from codemode.contracts.contract import Contract
from codemode.errors import McpConfigError
from codemode.values import CatalogEntry, DatedChanges, Finding, McpToolsResult
from codemode.wire import operations as ops
from codemode_daemon.calls.stages.retry import keep_trying
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.discovery import catalog_entry, chosen, relist_all, use
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.policy.review import review_config
from codemode_daemon.runtime.store import Store
from codemode_daemon.runtime.wording import words
from codemode_daemon.servers.registry import Registry

_DISCOVERY_S = 15.0


class ToolOperations:
    def __init__(self, registry: Registry, store: Store) -> None:
        self._registry = registry
        self._store = store

    @handles(ops.ListTools, Role.SANDBOX)
    async def tools(self, op: ops.ListTools, caller: Caller) -> McpToolsResult:
        """List a server's tools afresh, with the changes since this client last listed them."""
        client, server = caller.client, use(caller, op.server)
        exposed = await client.access.relist(server, caller.environ)
        snapshot = server.catalog.snapshot
        assert snapshot
        before = client.listed.get(server.name, server.catalog.mark_listed())
        client.listed[server.name] = snapshot.tools
        for tool in exposed.by_name.values():
            if tool.problem:
                client.notices.add(f"The profile's rule for {server.name}.{tool.real.name} is wrong: {tool.problem}")
        changes = [] if before is None else client.access.changes(server, before, snapshot.tools)
        if changes:
            # A restart right after this must not report them again.
            await self._store.flush()
        return McpToolsResult(snapshot.server, exposed.shown, changes)

    @handles(ops.ReadCatalog, Role.SANDBOX)
    async def catalog(self, op: ops.ReadCatalog, caller: Caller) -> list[CatalogEntry]:
        servers = chosen(caller, op.server)
        due = [server for server in servers if op.fresh or (op.discover and server.catalog.unseen)]
        failures = await relist_all(caller, due, _DISCOVERY_S if op.server is None else None) if due else {}
        return [catalog_entry(caller, server, failures.get(server.name)) for server in servers]

    @handles(ops.GetTool, Role.SANDBOX)
    async def tool(self, op: ops.GetTool, caller: Caller) -> CatalogEntry:
        """Return one tool's entry from a fresh listing, with its observed shape."""
        access, server = caller.client.access, use(caller, op.server)
        await keep_trying(lambda: access.relist(server, caller.environ), op.retries)
        tool = access.tool(server, op.tool)
        shape = server.catalog.shapes.current().get(tool.real.name)
        return CatalogEntry(server.name, tools=[tool.shown], observed={tool.shown.name: shape} if shape else {})

    @handles(ops.GetContract, Role.SANDBOX)
    async def contract(self, op: ops.GetContract, caller: Caller) -> Contract:
        access = caller.client.access
        tool = access.tool(access.find(op.server), op.tool)
        return tool.contract.under_option(op.option, tool.server, tool.real.name)

    @handles(ops.ListChanges, Role.SANDBOX)
    async def changes(self, op: ops.ListChanges, caller: Caller) -> list[DatedChanges]:
        """List the connected servers afresh, and return the latest change to each one's tools that the caller
        may see.
        """
        access, servers = caller.client.access, chosen(caller, op.server)
        for name, failure in (
            await relist_all(caller, [server for server in servers if server.connection or op.server])
        ).items():
            caller.client.notices.add(words(failure, name))
        dated = []
        for server in servers:
            change = server.catalog.latest_change
            visible = access.changes(server, change.before, change.after) if change else []
            if change and visible:
                dated.append(DatedChanges(server.name, change.time, visible))
        return dated

    @handles(ops.Pin, Role.OWNER)
    async def pin(self, op: ops.Pin, caller: Caller) -> list[McpToolsResult]:
        """Pin the current tools of one server, or of all that have `"pin": true`.

        Returns what changed since the last pins.
        """
        access, pinned = caller.client.access, []
        for server in chosen(caller, op.server):
            wants_pins = isinstance(server.entry, ServerEntry) and server.entry.pin
            if not wants_pins and op.server is None:
                continue
            if not wants_pins:
                caller.client.notices.add(f'These pins take effect once `{server.name}` has "pin": true.')
            exposed = await access.relist(use(caller, server.name), caller.environ)
            await access.unseal_pins(server, caller.environ)
            snapshot, before = server.catalog.snapshot, server.catalog.pins
            assert snapshot
            server.catalog.pin(snapshot.tools)
            if not (server.private or await self._store.flush()):
                server.catalog.pin(before)
                raise McpConfigError(f"The pins could not be saved in {self._store.path}. Mend that, and pin again.")
            pinned.append(
                McpToolsResult(snapshot.server, exposed.shown, access.changes(server, before or [], snapshot.tools))
            )
        return pinned

    @handles(ops.ReviewPolicy, Role.OWNER)
    async def review(self, op: ops.ReviewPolicy, caller: Caller) -> list[Finding]:
        """Review the profiles and guards against the servers' stored listings."""
        servers = self._registry.servers
        entries = {
            name: server.entry
            for name, server in servers.items()
            if isinstance(server.entry, ServerEntry) and not server.disabled
        }
        listings = {name: servers[name].catalog.tools for name in entries}
        return list(review_config(entries, self._registry.config.settings.profiles, listings))
