"""Tells a model, which keeps what it once read, that a server's tools have changed since."""

from codemode.base.text import one_line
from codemode.client.catalog import read_catalog
from codemode.client.session import Session
from codemode.errors import McpError
from codemode.values import McpTool

_MAX_LINES = 10


class ToolChanges:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[str, dict[str, McpTool]] = {}

    async def begin(self) -> None:
        """Note the tools as they are, unless some are known already."""
        if not self._known:
            await self.since_last_time()

    async def since_last_time(self) -> list[str]:
        """Describe what differs from the catalog as it was last read. Asking starts no server."""
        try:
            entries = await read_catalog(self._session)
        except McpError:
            return []
        lines = []
        for entry in entries:
            if entry.tools is None:
                continue
            now = {tool.name: tool for tool in entry.tools}
            before = self._known.get(entry.name, now)
            self._known[entry.name] = now
            changes = {
                "added": [name for name in now if name not in before],
                "changed": [name for name in now if before.get(name, now[name]) != now[name]],
                "removed": [name for name in before if name not in now],
            }
            summary = "; ".join(f"{kind} {', '.join(names)}" for kind, names in changes.items() if names)
            if summary:
                lines.append(one_line(f"The tools of {entry.name} changed: {summary}.", 400))
        return lines[:_MAX_LINES]
