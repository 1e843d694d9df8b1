"""The messages between a notebook that shares its variables and the agents beside it. Values go by file.

An "errand" is a NotebookRequest. The module keeps its name because pickles of its public classes hold it.
"""

from __future__ import annotations

import msgspec

from codemode.base.text import one_line
from codemode.values import ApprovalRequest, Value

# What `serve --notebook` runs under when it is given no profile: every tool, with an approval for each write.
NOTEBOOK_PROFILE = "@notebook"
# In the kernel of `serve --notebook`: the folder through which values cross.
EXCHANGE_VARIABLE = "CODEMODE_EXCHANGE"


class SharedVariable(Value):
    """A variable that `agent.notebook.get` can fetch. `summary` gives its size and, for a frame, its columns."""

    name: str
    type: str
    summary: str

    def __repr__(self) -> str:
        return f"{self.name}: {self.type}, {self.summary}" if self.summary else f"{self.name}: {self.type}"


class ToolUse(Value):
    """The calls that one cell made of one tool. `unknown` counts those of them that may or may not have run."""

    server: str
    tool: str
    calls: int
    unknown: int = 0

    def __repr__(self) -> str:
        count = f" x{self.calls:,}" if self.calls > 1 else ""
        unknown = f" ({self.unknown:,} unknown)" if self.unknown else ""
        return f"{one_line(self.server, 128)}.{one_line(self.tool, 128)}{count}{unknown}"


class AgentCell(Value):
    """A cell that an agent ran. `ok` is None while it runs.

    Its calls of tools that may write are in `writes` if they ran, or may have. They are in `unwritten` if they were
    denied, never sent, turned down by the server, or answered from a job's memory.
    """

    id: str
    code: str
    ok: bool | None = None
    text: str = ""
    error: str | None = None
    writes: list[ToolUse] = msgspec.field(default_factory=list)
    unwritten: list[ToolUse] = msgspec.field(default_factory=list)


class _NotebookRequest(msgspec.Struct, tag=True):
    """A request that the daemon passes to a sharing notebook."""

    pass


class ListVariables(_NotebookRequest):
    """List the variables that are shared; or, given a name, that one if it is."""

    name: str | None = None


class SendVariable(_NotebookRequest):
    """Write a shared variable's value to a new file."""

    name: str
    path: str


class TakeValues(_NotebookRequest):
    """Read what an agent has put. `secrets` are those that its values may hold."""

    path: str
    secrets: list[str]


class ShowCell(_NotebookRequest):
    """Show an agent's cell, as it begins or ends."""

    cell: AgentCell


class ShowApprovals(_NotebookRequest):
    """Show all the approvals that the agents wait for now."""

    waiting: list[ApprovalRequest]


NotebookRequest = ListVariables | SendVariable | TakeValues | ShowCell | ShowApprovals
