"""The one gate between a client and the servers. Every operation reaches a server, and its tools, through here."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from codemode.base import names
from codemode.base.masking import MASK
from codemode.config.commands import check_command
from codemode.config.models import ServerEntry
from codemode.config.read import read_config
from codemode.config.trust import distrust, is_trusted, is_users_or_trusted
from codemode.errors import McpConfigError, McpError, McpNotFoundError, McpPermissionError
from codemode.system import paths
from codemode.values import McpTool, McpToolChange
from codemode.wire.errands import NOTEBOOK_PROFILE
from codemode_daemon.catalog.diff import diff_tools
from codemode_daemon.catalog.sealing import sealed
from codemode_daemon.policy import review
from codemode_daemon.policy.exposure import LISTED_BY, ExposedTool, ExposedTools, Grants
from codemode_daemon.policy.profiles import Only, Profiles, expose
from codemode_daemon.runtime.masking import mask
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server


class Notify(Protocol):
    def __call__(self, text: str, *, once: object = None) -> None: ...


# What people look for among a server's tools, by its folded name.
_NOT_TOOLS = {
    names.fold(prefix + call.partition("(")[0]): call
    for call in (
        "resources()",
        "resource_templates()",
        "prompts()",
        "read_resource(uri)",
        "get_prompt(name)",
        "watch(uri)",
    )
    for prefix in ("", "list_")
}


class Access:
    """What one client may reach."""

    def __init__(
        self, registry: Registry, profiles: Profiles, profile: str | None, notice: Notify, *, trusts_config: bool
    ) -> None:
        self.private_servers: dict[str, Server] = {}
        # By server: the only tools that exist for this client, where its host has narrowed it.
        self.only: dict[str, frozenset[str]] | None = None
        self._registry = registry
        self._profiles = profiles
        self._profile = profile
        self._notice = notice
        self._trusts_config = trusts_config
        self._trusted_sources: set[Path] = set()
        # By server: the serial of the tools whose idle restrictions this client has been told of.
        self._reviewed: dict[str, int] = {}

    def _grants(self) -> Grants | None:
        return None if self._profile is None else self._profiles.grants(self._profile, self.private_servers)

    def _only(self, server: Server) -> Only:
        return None if self.only is None else self.only.get(server.name, frozenset())

    def _all_servers(self) -> dict[str, Server]:
        servers = self._registry.servers | self.private_servers if self.private_servers else self._registry.servers
        return servers if self.only is None else {name: server for name, server in servers.items() if name in self.only}

    def servers(self) -> dict[str, Server]:
        """Return the servers that this client's profile grants, or all of them without a profile."""
        everything, grants = self._all_servers(), self._grants()
        return (
            everything
            if grants is None
            else {name: server for name, server in everything.items() if name in grants.servers}
        )

    def sees(self, server: Server) -> bool:
        try:
            return self.servers().get(server.name) is server
        except McpConfigError:
            return False

    def find(self, spelling: str) -> Server:
        """Return the visible server of this name, without checking that it may be started. Raises with a suggestion."""
        everything, grants = self._all_servers(), self._grants()
        if spelling in everything and (grants is None or spelling in grants.servers):
            return everything[spelling]
        visible, registry = self.servers(), self._registry
        try:
            name = names.resolve(spelling, visible)
            if name is not None:
                return visible[name]
        except names.AmbiguousNameError as error:
            raise McpNotFoundError(f"{error}. Use the exact name, in [...].", server=spelling) from None
        if registry.error:
            raise McpConfigError(f"There is no server `{spelling}`, and the config is wrong: {registry.error}")
        if self.only is not None and not grants:
            raise McpNotFoundError(
                f"There is no server `{spelling}` among those that you were given: {_some(list(visible)) or 'none'}.",
                server=spelling,
            )
        where = f"profile `{self._profile}`" if grants else registry.path
        own = None if grants else _users_config_with(spelling)
        if own:
            hint = f' Your own config, {own}, has it. To use that here, add "codemode": {{"extends": ["user"]}}.'
        elif visible:
            hint = names.suggestion(spelling, visible) or f" There are: {_some(list(visible))}."
        elif grants:
            hint = ' It lists none: add a pattern such as "SERVER.*" to its `tools`.'
        elif registry.missing:
            hint = " That file does not exist. Check its path, or start one with `codemode servers add`."
        else:
            hint = " Add one with `codemode servers add`."
        raise McpNotFoundError(f"There is no server `{spelling}` in {where}.{hint}", server=spelling)

    def use(self, spelling: str, environ: Mapping[str, str]) -> Server:
        """Return a server that may be started or contacted.

        Adds a notice if it runs with other variables than the caller's.
        """
        server = self.find(spelling)
        if problem := self.why_not(server):
            raise problem
        if server.private and server.connection:
            # A reload, which would have stopped it, looks at configured servers only.
            check_command(server.name, server.connection.launch, self._registry.config.settings.allow_commands)
        if server.connection and server.connection.launch.variables:
            for variable in server.differing_variables(environ):
                self._notice(
                    f"`{server.name}` was started with another value of {variable} than yours. "
                    "`await agent.mcp.reload()` or `codemode reload` restarts it with yours.",
                    once=(id(server.connection), variable),
                )
        return server

    def source_of(self, server: Server) -> Path | None:
        """Return the config file that a server comes from, where there are several."""
        return None if server.private else self._registry.config.sources.get(server.name)

    def why_not(self, server: Server) -> McpError | None:
        """Return the error that keeps this client from using a server, such as an untrusted config, or None."""
        registry = self._registry
        if server.private:
            # An unreadable config may be hiding an `allowCommands`.
            return None if registry.known else McpConfigError(registry.error or "", server=server.name)
        source = registry.source_of(server.name)
        if registry.config.sources and source != registry.path:
            if source not in self._trusted_sources and not is_users_or_trusted(source):
                return distrust(source, server.name, inherited=True)
            self._trusted_sources.add(source)
            return None
        self._trusts_config = self._trusts_config or is_trusted(registry.path)
        return None if self._trusts_config else distrust(registry.path, server.name)

    def tools(self, server: Server) -> ExposedTools:
        """Return a server's tools as this client sees them.

        For each new listing, warn of restrictions that match nothing.
        """
        grants = self._grants()
        exposed = self._profiles.exposed(server, grants, self._only(server))
        if self._reviewed.get(server.name) != exposed.serial and server.catalog.snapshot:
            self._reviewed[server.name] = exposed.serial
            idle = list(review.idle_filters(server.name, exposed))
            if grants and self._profile != NOTEBOOK_PROFILE:
                listed = [
                    other
                    for other in self.servers().values()
                    if other.catalog.snapshot and isinstance(other.entry, ServerEntry)
                ]
                idle += review.idle_rules(
                    grants, {other.name: self._profiles.exposed(other, grants, None) for other in listed}
                )
            for subject, text in idle:
                self._notice(text, once=subject)
        return exposed

    def changes(self, server: Server, before: list[McpTool], after: list[McpTool]) -> list[McpToolChange]:
        """Compare two listings of a server, as this client would see each."""
        if before is after or not isinstance(server.entry, ServerEntry):
            return []
        sides = (expose(server, self._grants(), self._only(server), tools).shown for tools in (before, after))
        # A diff cuts long values, so they are masked first.
        return diff_tools(*(sealed(server.name, tools) for tools in sides))

    async def relist(self, server: Server, environ: Mapping[str, str], since: float | None = None) -> ExposedTools:
        """List a server's tools afresh, and return them as this client sees them."""
        since = time.monotonic() if since is None else since
        await server.read(environ, lambda connection: server.catalog.refresh(connection, since))
        await self._profiles.prepare(server, self._grants(), self._only(server))
        return self.tools(server)

    def tool(self, server: Server, spelling: str) -> ExposedTool:
        """Return the tool of this name, as this client sees it. Raises McpNotFoundError, with a suggestion."""
        exposed = self.tools(server)
        try:
            if tool := exposed.find(spelling):
                return tool
        except names.AmbiguousNameError as error:
            raise McpNotFoundError(f"On `{server.name}`, {error}. Use the exact name, in [...].") from None
        offered = [tool.name for tool in exposed.shown]
        if method := _NOT_TOOLS.get(names.fold(spelling)):
            raise McpNotFoundError(
                f"`{server.name}` has no tool `{spelling}`. For its resources and prompts, "
                f'use `await agent.servers["{server.name}"].{method}`.'
            )
        if not offered and self._profile is not None:
            raise McpNotFoundError(
                f"Profile `{self._profile}` lists no tool of `{server.name}`. "
                f'Add a pattern such as "{server.name}.*" to its `tools`.'
            )
        if not offered:
            raise McpNotFoundError(
                f"`{server.name}` offers no tools. See `agent.servers[{server.name!r}]` for the rest."
            )
        hint = names.suggestion(spelling, offered) or f" It has: {_some(offered)}."
        raise McpNotFoundError(f"`{server.name}` has no tool `{spelling}`.{hint}")

    def feature(self, server: Server, method: str) -> ExposedTool:
        """Return a resource or prompt method as an exposed tool. Raises McpPermissionError if it is not allowed."""
        tool = self.tools(server).features.get(method)
        if not tool:
            raise McpPermissionError(
                f"{server.name}.{method} is not allowed here. A profile must list "
                f"`{server.name}.{LISTED_BY.get(method, method)}` or `{server.name}.*`, "
                "and the server's `tools.deny` must not.",
                server=server.name,
            )
        return tool

    async def unseal_pins(self, server: Server, environ: Mapping[str, str]) -> None:
        """Have the pins hold real text again, where a mask stands for a value of some server's entry."""
        if not server.catalog.pins_are_sealed:
            return
        values = []
        for other in list(self._registry.servers.values()):
            with contextlib.suppress(McpError):
                values.append((await other.unlocked_launch(environ)).text)
        server.catalog.unseal_pins(
            lambda text: mask(text, server.name) == MASK or any(text in value for value in values)
        )

    def check_pin(self, server: Server, tool: ExposedTool) -> None:
        """Raise McpPermissionError if a tool is not pinned, or differs from its pin."""
        pinned = [pin for pin in server.catalog.pins or () if pin.name == tool.real.name]
        if not diff_tools(pinned, [tool.real]):
            return
        details = [line for change in self.changes(server, pinned, [tool.real]) for line in change.details]
        what = (
            f"has changed since it was pinned: {'; '.join(details) or 'hidden details'}" if pinned else "is not pinned"
        )
        raise McpPermissionError(
            f"{tool.name} {what}. Look at it with `codemode tools show`, "
            f"then accept it with `{self._registry.command('tools', 'pin', server.name)}`."
        )


def _users_config_with(server: str) -> Path | None:
    """Return the path of the user's own config if it has this server, and otherwise None."""
    with contextlib.suppress(McpConfigError, names.AmbiguousNameError):
        path = paths.user_config()
        if names.resolve(server, read_config(path).servers) is not None:
            return path
    return None


def _some(items: list[str]) -> str:
    return ", ".join(items[:20]) + (f" and {len(items) - 20} more" if len(items) > 20 else "")
