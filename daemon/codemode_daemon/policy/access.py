"""The one gate between a client and the servers. Every operation reaches a server, and its tools, through here."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from codemode.config.commands import check_command
from codemode.config.models import Broken, Profile, ServerEntry
from codemode.config.trust import distrust, is_trusted
from codemode.errors import McpConfigError, McpError, McpNotFoundError, McpPermissionError
from codemode.schema import names
from codemode.values import McpTool, McpToolChange
from codemode_daemon.catalog.diff import diff_tools
from codemode_daemon.policy.offers import Offer, View
from codemode_daemon.policy.patterns import matches, tool_pattern

if TYPE_CHECKING:
    from codemode_daemon.clients import Client
    from codemode_daemon.registry import Registry
    from codemode_daemon.servers.server import Server


class Access:
    __slots__ = ("_client", "_registry")

    def __init__(self, registry: Registry, client: Client) -> None:
        self._registry = registry
        self._client = client

    @property
    def profile(self) -> Profile | None:
        name, registry = self._client.profile, self._registry
        if name is None:
            return None
        profiles = registry.config.settings.profiles
        profile = profiles.get(name)
        if isinstance(profile, Profile):
            return profile
        if isinstance(profile, Broken):
            raise McpConfigError(profile.message)
        hint = names.suggestion(name, profiles) or ' Add it under "codemode": {"profiles": ...}.'
        raise McpConfigError(registry.error or f"There is no profile `{name}` in {registry.path}.{hint}")

    def _all_servers(self) -> dict[str, Server]:
        private, only = self._client.private_servers, self._client.only
        servers = self._registry.servers | private if private else self._registry.servers
        return servers if only is None else {name: server for name, server in servers.items() if name in only}

    def servers(self) -> dict[str, Server]:
        everything, profile = self._all_servers(), self.profile
        if profile is None:
            return everything
        return {name: server for name, server in everything.items() if _lists(profile, name, everything)}

    def sees(self, server: Server) -> bool:
        try:
            return self.servers().get(server.name) is server
        except McpConfigError:
            return False

    def find(self, spelling: str) -> Server:
        """The server, to look at."""
        everything, profile = self._all_servers(), self.profile
        if spelling in everything and (profile is None or _lists(profile, spelling, everything)):
            return everything[spelling]
        visible, registry = self.servers(), self._registry
        try:
            if (name := names.resolve(spelling, visible)) is not None:
                return visible[name]
        except names.AmbiguousNameError as error:
            raise McpNotFoundError(f"{error}. Use the exact name, in [...].", server=spelling) from None
        if registry.error:
            raise McpConfigError(f"There is no server `{spelling}`, and the config is wrong: {registry.error}")
        where = f"profile `{self._client.profile}`" if profile else registry.path
        if visible:
            hint = names.suggestion(spelling, visible) or f" There are: {_some(list(visible))}."
        elif profile:
            hint = ' It lists none: add a pattern such as "SERVER.*" to its `tools`.'
        elif registry.missing:
            hint = " That file does not exist. Check its path, or start one with `codemode servers add`."
        else:
            hint = " Add one with `codemode servers add`."
        raise McpNotFoundError(f"There is no server `{spelling}` in {where}.{hint}", server=spelling)

    def use(self, spelling: str, environ: Mapping[str, str]) -> Server:
        """The server, to start or contact."""
        server = self.find(spelling)
        if problem := self.why_not(server):
            raise problem
        if server.private and server.connection:
            # A reload, which would have stopped it, looks at configured servers only.
            check_command(server.name, server.connection.launch, self._registry.config.settings.allow_commands)
        if server.connection and server.connection.launch.variables:
            for variable in server.differing_variables(environ):
                self._client.notice(
                    f"`{server.name}` was started with another value of {variable} than yours. "
                    "`await agent.mcp.reload()` or `codemode reload` restarts it with yours.",
                    once=(id(server.connection), variable),
                )
        return server

    def why_not(self, server: Server) -> McpError | None:
        registry = self._registry
        if server.private:
            # An unreadable config may be hiding an `allowCommands`.
            return None if registry.known else McpConfigError(registry.error or "", server=server.name)
        if self._client.trusts_config or is_trusted(registry.path):
            self._client.trusts_config = True
            return None
        return distrust(registry.path, server.name)

    def view(self, server: Server) -> View:
        """The latest snapshot as this client sees it. Views are rebuilt only when something they rest on is."""
        basis = (self._registry.config, server.entry, server.catalog.snapshot)
        key = self._client.profile, None if self._client.only is None else self._client.only.get(server.name, ())
        cached = server.catalog.views.get(key)
        if not (cached and cached[0] is basis[0] and cached[1] is basis[1] and cached[2] is basis[2]):
            cached = server.catalog.views[key] = (*basis, self._view(server, server.catalog.tools))
        view: View = cached[3]
        for slip in view.slips:
            self._client.notice(slip, once=slip)
        return view

    def _view(self, server: Server, tools: list[McpTool] | None) -> View:
        if not isinstance(server.entry, ServerEntry):
            raise McpConfigError(server.entry.message, server=server.name)
        view = View(server.name, server.entry, self.profile, {server.name, *self._registry.servers}, tools or [])
        if self._client.only is not None:
            view.narrow(self._client.only.get(server.name, ()))
        return view

    def changes(self, server: Server, before: list[McpTool], after: list[McpTool]) -> list[McpToolChange]:
        if before is after or not isinstance(server.entry, ServerEntry):
            return []
        return diff_tools(self._view(server, before).tools, self._view(server, after).tools)

    async def relist(self, server: Server, environ: Mapping[str, str], since: float | None = None) -> View:
        since = time.monotonic() if since is None else since
        await server.read(environ, lambda connection: server.catalog.refresh(connection, since))
        return self.view(server)

    def tool(self, server: Server, spelling: str) -> Offer:
        view = self.view(server)
        try:
            offer = view.find(spelling)
        except names.AmbiguousNameError as error:
            raise McpNotFoundError(f"On `{server.name}`, {error}. Use the exact name, in [...].") from None
        if offer:
            return offer
        offered = [tool.name for tool in view.tools]
        if not offered and self.profile:
            raise McpNotFoundError(
                f"Profile `{self._client.profile}` lists no tool of `{server.name}`. "
                f'Add a pattern such as "{server.name}.*" to its `tools`.'
            )
        if not offered:
            raise McpNotFoundError(
                f"`{server.name}` offers no tools. See `agent.servers[{server.name!r}]` for the rest."
            )
        hint = names.suggestion(spelling, offered) or f" It has: {_some(offered)}."
        raise McpNotFoundError(f"`{server.name}` has no tool `{spelling}`.{hint}")

    def feature(self, server: Server, method: str) -> Offer:
        """Resources and prompts pass as if they were tools named `resources/read` and `prompts/get`."""
        offer = self.view(server).offer(McpTool(method))
        denied = self._client.only is not None or any(matches(method, it) for it in _denied_features(server))
        if not offer or offer.problem or denied:
            raise McpPermissionError(
                f"{server.name}.{method} is not allowed here. A profile must list it, or `{server.name}.*`, "
                "and the server's `tools.deny` must not.",
                server=server.name,
            )
        return offer

    def check_pin(self, server: Server, offer: Offer) -> None:
        pinned = [tool for tool in server.catalog.pins or () if tool.name == offer.tool.name]
        if not diff_tools(pinned, [offer.tool]):
            return
        details = [line for change in self.changes(server, pinned, [offer.tool]) for line in change.details]
        what = (
            f"has changed since it was pinned: {'; '.join(details) or 'hidden details'}" if pinned else "is not pinned"
        )
        raise McpPermissionError(
            f"{server.name}.{offer.shown.name} {what}. Look at it with `codemode tools show`, "
            f"then accept it with `{self._registry.command('tools', 'pin', server.name)}`."
        )


def _denied_features(server: Server) -> list[str]:
    # A filter such as "*read*" is about tools; only one that spells the slash is about resources or prompts.
    return [pattern for pattern in server.usable_entry().tools.deny if "/" in pattern]


def _lists(profile: Profile, server: str, servers: Mapping[str, object]) -> bool:
    return any(tool_pattern(pattern, server, servers) is not None for pattern in profile.tools)


def _some(items: list[str]) -> str:
    return ", ".join(items[:20]) + (f" and {len(items) - 20} more" if len(items) > 20 else "")
