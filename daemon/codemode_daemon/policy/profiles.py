"""The profiles of the config, and each server's tools under each, worked out once for all clients."""

import asyncio
from collections.abc import Collection
from weakref import WeakKeyDictionary

from codemode.base import names
from codemode.config.models import Broken, Profile, ServerEntry, ToolRule
from codemode.errors import McpConfigError
from codemode.values import McpTool
from codemode.wire.errands import NOTEBOOK_PROFILE
from codemode_daemon.catalog.snapshot import LONG_LISTING
from codemode_daemon.policy.exposure import ExposedTools, Grants
from codemode_daemon.policy.guards import NOTEBOOK_GUARD
from codemode_daemon.servers.registry import Registry
from codemode_daemon.servers.server import Server

# The only tools of a server that exist for a client, where its host has narrowed it.
Only = frozenset[str] | None
_BUILT_IN: dict[str, Profile | Broken] = {NOTEBOOK_PROFILE: Profile(tools={"*.*": ToolRule()}, guards=[NOTEBOOK_GUARD])}


class Profiles:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._servers: object = None
        self._grants: dict[tuple[str, ...], Grants] = {}
        # With the entry and the snapshot that each was made from.
        self._exposed: WeakKeyDictionary[Server, dict[tuple[Grants | None, Only], tuple[object, object, ExposedTools]]]

    def _forget_if_edited(self) -> None:
        if self._servers is not self._registry.servers:
            self._servers, self._grants, self._exposed = self._registry.servers, {}, WeakKeyDictionary()

    def grants(self, name: str, private_servers: Collection[str]) -> Grants:
        """Return what a profile grants, cached. Raises McpConfigError if it is missing or wrong."""
        self._forget_if_edited()
        key, registry = (name, *private_servers), self._registry
        if found := self._grants.get(key):
            return found
        profiles = _BUILT_IN if name in _BUILT_IN else registry.config.settings.profiles
        profile = profiles.get(name)
        if isinstance(profile, Broken):
            raise McpConfigError(profile.message)
        if profile is None:
            hint = names.suggestion(name, profiles) or ' Add it under "codemode": {"profiles": ...}.'
            raise McpConfigError(registry.error or f"There is no profile `{name}` in {registry.path}.{hint}")
        return self._grants.setdefault(key, Grants(profile, [*registry.servers, *private_servers]))

    def exposed(self, server: Server, grants: Grants | None, only: Only) -> ExposedTools:
        """Return a server's tools after filters and grants. The result is cached until the entry or listing changes."""
        if cached := self._cached(server, grants, only):
            return cached
        made = expose(server, grants, only, server.catalog.tools)
        self._exposed[server][grants, only] = server.entry, server.catalog.snapshot, made
        return made

    async def prepare(self, server: Server, grants: Grants | None, only: Only) -> None:
        """Work out a long listing in a thread, so that `exposed` need not hold up the loop."""
        if len(server.catalog.tools or ()) > LONG_LISTING and not self._cached(server, grants, only):
            known, basis = self._exposed[server], (server.entry, server.catalog.snapshot)
            known[grants, only] = *basis, await asyncio.to_thread(expose, server, grants, only, server.catalog.tools)

    def _cached(self, server: Server, grants: Grants | None, only: Only) -> ExposedTools | None:
        """Return the cached exposure, if the server's entry and listing are still those that it was made from."""
        self._forget_if_edited()
        known = self._exposed.get(server) or self._exposed.setdefault(server, {})
        cached = known.get((grants, only))
        return cached[2] if cached and cached[0] is server.entry and cached[1] is server.catalog.snapshot else None


def expose(server: Server, grants: Grants | None, only: Only, tools: list[McpTool] | None) -> ExposedTools:
    """Apply a server's filters, a profile and any narrowing to a listing."""
    if not isinstance(server.entry, ServerEntry):
        raise McpConfigError(server.entry.message, server=server.name)
    implementation = server.catalog.snapshot.server.implementation if server.catalog.snapshot else None
    reported_name = implementation.name if implementation else None
    exposed = ExposedTools(server.name, server.entry, grants, tools or [], reported_name)
    if server.catalog.snapshot and server.catalog.snapshot.app_only:
        exposed.hide(server.catalog.snapshot.app_only)
    if only is not None:
        exposed.narrow(only)
    return exposed
