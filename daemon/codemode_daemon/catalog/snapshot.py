"""One server's tools: the latest listing, what it was before, and the shapes of results."""

import asyncio
import operator
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.values import Implementation, McpTool, ServerSummary
from codemode_daemon.catalog.diff import diff_tools
from codemode_daemon.catalog.observed import ObservedShapes
from codemode_daemon.catalog.sealing import is_sealed, sealed, unsealed
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.store import Store
from codemode_daemon.transports.channel import Params
from codemode_daemon.transports.connection import Connection

T = TypeVar("T")
# Servers announce a change for each tool that they add.
_SETTLE_S = 0.05
# Work on more tools than this is done in a thread.
LONG_LISTING = 500


class Snapshot(msgspec.Struct):
    server: ServerSummary
    tools: list[McpTool]
    needs_task: list[str] = []
    source: str = ""
    # Meant for a server's own app, and not for a model.
    app_only: list[str] = []


class Change(msgspec.Struct):
    """Both sides are kept, since what differs depends on what a client may see."""

    time: str
    before: list[McpTool]
    after: list[McpTool]


class Catalog:
    """One server's stored listing, its latest change and its pins, and the refreshing of that listing."""

    def __init__(self, name: str, store: Store | None, on_change: Callable[[list[McpTool]], None]) -> None:
        self._name = name
        self._store = store
        self._on_change = on_change
        self._memory: dict[str, Any] = {}
        self.snapshot = self._get("snapshot", Snapshot)
        # What is stored has no secrets, so it may not be the real thing until the server has been listed again.
        self._sealed = is_sealed(self.tools)
        self.pins_are_sealed = is_sealed(self.pins)
        # A digest of the command or URL that the config has for this name now.
        self.source = ""
        self.shapes = ObservedShapes(name, store)
        self._listed_on: Connection | None = None
        self._listed_at = 0.0
        self._raw: list[Params] = []
        self._stale_at = 0.0
        self._fresh_until = 0.0
        self._listing: dict[Connection, asyncio.Task[None]] = {}
        self._refresh_due = False

    @property
    def tools(self) -> list[McpTool] | None:
        return self.snapshot.tools if self.snapshot else None

    @property
    def unseen(self) -> bool:
        """Whether the server that now has this name has yet to be listed."""
        return self.snapshot is None or self.snapshot.source != self.source or self._sealed

    def _get(self, kind: str, form: type[T]) -> T | None:
        """Return a stored document about this server, reading it on first use."""
        if kind not in self._memory:
            self._memory[kind] = self._store.get(kind, self._name, form) if self._store else None
        value: T | None = self._memory[kind]
        return value

    def _put(self, kind: str, value: Snapshot | Change | list[McpTool] | None) -> None:
        """Keep a value in memory, and store a copy with its secrets masked."""
        self._memory[kind] = value
        if not self._store:
            return
        if isinstance(value, Snapshot):
            value = msgspec.structs.replace(value, tools=sealed(self._name, value.tools))
        elif isinstance(value, Change):
            value = Change(value.time, sealed(self._name, value.before), sealed(self._name, value.after))
        elif value:
            value = sealed(self._name, value)
        self._store.put(kind, self._name, value)

    def is_current(self, connection: Connection) -> bool:
        """Return whether the listing came from this connection, after the last known change, and has not expired."""
        is_fresh = time.monotonic() < self._fresh_until
        return self._listed_on is connection and self._listed_at > self._stale_at and is_fresh

    def invalidate(self) -> None:
        self._stale_at = time.monotonic()

    async def refresh(self, connection: Connection, since: float | None = None) -> None:
        """List the tools, unless a listing on this connection began after `since` (by default, the last known change).

        Concurrent callers share one request.
        """
        since = self._stale_at if since is None else since
        while self._listed_on is not connection or self._listed_at <= since:
            if connection not in self._listing:
                self._listing[connection] = spawn(self._list(connection))
            await asyncio.shield(self._listing[connection])

    def refresh_soon(self, connection: Connection) -> None:
        """Schedule one refresh after a short delay, so that a burst of change notifications costs one listing."""

        async def settle_and_refresh() -> None:
            await asyncio.sleep(_SETTLE_S)
            self._refresh_due = False
            await self.refresh(connection)

        if not self._refresh_due:
            self._refresh_due = True
            spawn(settle_and_refresh())

    async def _list(self, connection: Connection) -> None:
        """Fetch the listing, and adopt it if it differs from the last one."""
        began, source = time.monotonic(), self.source
        problems: list[str] = []
        try:
            listed = await connection.list_all("tools/list")
            # A pinned server is listed before every call, and nearly always sends the same bytes.
            is_same = self._listed_on is connection and self.snapshot is not None and self.snapshot.source == source
            if is_same and len(listed) == len(self._raw) and all(map(operator.is_, listed, self._raw)):
                snapshot = None
            elif len(listed) > LONG_LISTING:
                snapshot = await asyncio.to_thread(_snapshot, self._name, source, listed, connection, problems)
            else:
                snapshot = _snapshot(self._name, source, listed, connection, problems)
        finally:
            del self._listing[connection]
        self._listed_on, self._listed_at, self._raw = connection, began, listed
        self._fresh_until = time.monotonic() + connection.tools_fresh_s
        if snapshot:
            for problem in problems:
                connection.channel.log.event(problem)
            self._adopt(snapshot)

    def _adopt(self, snapshot: Snapshot) -> None:
        """Make a new listing the current one. If tools changed, record the change and report it."""
        previous = self.snapshot
        if previous and self._sealed:
            self._sealed = False
            tools = unsealed(previous.tools, snapshot.tools, lambda _: True)
            previous = self.snapshot = msgspec.structs.replace(previous, tools=tools)
            if listed := self._get("listed", list[McpTool]):
                self._memory["listed"] = unsealed(listed, snapshot.tools, lambda _: True)
        # As bytes, because the order of parameters matters and dicts compare without it.
        if previous and msgspec.json.encode(snapshot) == msgspec.json.encode(previous):
            return
        self.snapshot = snapshot
        self._put("snapshot", snapshot)
        changes = diff_tools(previous.tools, snapshot.tools) if previous else []
        if previous and changes:
            now = datetime.now().astimezone().isoformat(timespec="seconds")
            self._put("change", Change(now, previous.tools, snapshot.tools))
            self.shapes.forget([change.name for change in changes])
            self._on_change(previous.tools)

    def mark_listed(self) -> list[McpTool] | None:
        """Record that somebody has been shown the tools, and return what was shown the time before."""
        previous = self._get("listed", list[McpTool])
        if previous is not self.tools:
            self._put("listed", self.tools)
        return previous

    @property
    def latest_change(self) -> Change | None:
        return self._get("change", Change)

    @property
    def pins(self) -> list[McpTool] | None:
        return self._get("pins", list[McpTool])

    def pin(self, tools: list[McpTool] | None) -> None:
        self._put("pins", tools)
        self.pins_are_sealed = is_sealed(tools)

    def unseal_pins(self, was_secret: Callable[[str], bool]) -> None:
        """Restore the masked texts in the pins from the current listing."""
        pins = unsealed(self.pins or [], self.tools or [], was_secret)
        if pins != self.pins:
            self.pin(pins)


def _snapshot(name: str, source: str, listed: list[Params], connection: Connection, problems: list[str]) -> Snapshot:
    """Build a Snapshot from a raw listing. What is wrong with its definitions is appended to `problems`."""
    tools = (_read_tool(raw, connection, problems) for raw in listed)
    info = connection.info
    return Snapshot(
        ServerSummary(name, Implementation(info.name, info.version) if info.name else None, info.instructions),
        [tool for tool in tools if tool],
        [raw["name"] for raw in listed if _field(raw, "execution", dict, {}).get("taskSupport") == "required"],
        source,
        [raw["name"] for raw in listed if _is_app_only(raw)],
    )


def _field(raw: Params, key: str, kind: type, default: Any = None) -> Any:
    value = raw.get(key)
    return value if isinstance(value, kind) else default


def _is_app_only(raw: Params) -> bool:
    visibility = _field(_field(_field(raw, "_meta", dict, {}), "ui", dict, {}), "visibility", list)
    return visibility is not None and "model" not in visibility


def _read_tool(raw: Params, connection: Connection, problems: list[str]) -> McpTool | None:
    """Keep whatever is usable of a definition, so that a sloppy one can still be called."""
    name = raw["name"]
    if too_deep(raw):
        problems.append(f"the schemas of `{name}` nest more than {MAX_DEPTH} deep, and are ignored")
        raw = {"description": _field(raw, "description", str)}
    schema = _field(raw, "inputSchema", dict) or {"type": "object"}
    if connection.uses_headers:
        from mcp.shared.inbound import find_invalid_x_mcp_header

        # The protocol requires this: such a tool could put anything into our headers.
        if problem := find_invalid_x_mcp_header(schema):
            problems.append(f"left out `{name}`: {problem}")
            return None
    return McpTool(
        name=name,
        title=_field(raw, "title", str),
        description=_field(raw, "description", str, ""),
        input_schema=schema,
        output_schema=_field(raw, "outputSchema", dict),
        annotations=_field(raw, "annotations", dict),
    )
