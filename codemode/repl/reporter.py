"""Reports an agent's cells, and the writes that they made, to the notebooks that share variables with it."""

import contextlib

from codemode.client.session import Session
from codemode.errors import McpError
from codemode.repl.output import Cell
from codemode.wire.errands import AgentCell
from codemode.wire.people import ReportCell
from codemode.wire.tool_uses import writes_and_unwritten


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
        writes, unwritten = writes_and_unwritten(cell.calls)
        await self._report(AgentCell(cell.id, _sendable(code), cell.ok, text, error, writes, unwritten))

    async def _report(self, cell: AgentCell) -> None:
        # The cell says for itself that the daemon is out of reach.
        with contextlib.suppress(McpError):
            await self._session.request(ReportCell(cell))


def _sendable(code: str) -> str:
    return code.encode(errors="replace").decode()
