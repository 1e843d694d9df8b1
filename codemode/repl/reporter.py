"""Reports an agent's cells, and the writes that they made, to the notebooks that share variables with it."""

import contextlib

from codemode.client.session import Session
from codemode.errors import McpError
from codemode.repl.output import Cell
from codemode.values import CallRecord
from codemode.wire.errands import AgentCell, ToolUse
from codemode.wire.people import ReportCell

# A write that leaves any doubt is "unknown" in the journal, so its "error" means that it did nothing.
_WITHOUT_EFFECT = ("error", "refused", "remembered")


class Reporter:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def began(self, name: str, code: str) -> None:
        await self._report(AgentCell(name, _sendable(code)))

    async def ended(self, code: str, cell: Cell) -> None:
        """Tell the sharing notebook how a cell ended: its output, its error, and the tools that it called."""
        error = cell.error.traceback if cell.error else None
        shown = [cell.text, *map(repr, cell.images)]
        text = "\n".join(filter(None, shown))
        calls = [call for call in cell.calls if call.outcome != "planned"]
        writes = _uses([call for call in calls if call.outcome not in _WITHOUT_EFFECT])
        unwritten = _uses([call for call in calls if call.outcome in _WITHOUT_EFFECT])
        await self._report(AgentCell(cell.id, _sendable(code), cell.ok, text, error, writes, unwritten))

    async def _report(self, cell: AgentCell) -> None:
        # The cell says for itself that the daemon is out of reach.
        with contextlib.suppress(McpError):
            await self._session.request(ReportCell(cell))


def _sendable(code: str) -> str:
    return code.encode(errors="replace").decode()


def _uses(calls: list[CallRecord]) -> list[ToolUse]:
    """Count the calls of each tool, and how many of them have an unknown outcome."""
    uses: dict[tuple[str, str], ToolUse] = {}
    for call in calls:
        use = uses.setdefault((call.server, call.tool), ToolUse(call.server, call.tool, 0))
        use.calls += 1
        use.unknown += call.outcome == "unknown"
    return list(uses.values())
