"""Operations between a notebook that shares and the agents of `serve --notebook`."""

import asyncio
import contextlib
import secrets
from functools import partial
from pathlib import Path

import msgspec

from codemode.base.names import suggestion
from codemode.errors import McpArgumentError, McpError, McpNotFoundError, McpPermissionError
from codemode.wire import people
from codemode.wire.errands import AgentCell, ListVariables, SendVariable, SharedVariable, ShowCell, TakeValues, ToolUse
from codemode.wire.events import Ready
from codemode.wire.tool_uses import writes_and_unwritten
from codemode_daemon.calls.journal import record_of
from codemode_daemon.clients.approvals import Approvals
from codemode_daemon.clients.client import Caller, Client
from codemode_daemon.clients.notebooks import Notebook, Notebooks, NotebookState
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.effects import Effect
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import secrets_given_to

# A notebook answers these from a thread, so only one that is frozen, or deep in compiled code, is late.
_LOOK_S = 10
_TRANSFER_S = 120
# For guards: `"after": "src:notebook"`.
_LABELS = ["src:notebook"]


class SharingOperations:
    def __init__(self, notebooks: Notebooks, approvals: Approvals) -> None:
        self._notebooks = notebooks
        self._approvals = approvals

    @handles(people.Share, Role.OWNER)
    async def share(self, op: people.Share, caller: Caller) -> None:
        """Register a notebook as sharing, for as long as this request stays open."""
        notebook = Notebook(op.id, op.label, caller.emit)
        with self._notebooks.sharing(notebook):
            caller.emit(Ready())
            notebook.tell(self._approvals.for_notebooks())
            await asyncio.Event().wait()

    @handles(people.AnswerNotebookRequest, Role.OWNER)
    async def finish(self, op: people.AnswerNotebookRequest, caller: Caller) -> None:
        if op.share in self._notebooks.open:
            self._notebooks.open[op.share].channel.answer(op.ticket, op)

    @handles(people.JoinNotebook, Role.HOST)
    async def join(self, op: people.JoinNotebook, caller: Caller) -> None:
        """Let this client's kernel use what notebooks share, with `op.folder` for the files that carry values."""
        client = caller.client
        if client.notebook is None:
            client.notebook = NotebookState(Path(op.folder))
            client.on_end.append(partial(self._report_departure, client))
        client.notebook.folder = Path(op.folder)

    def _report_departure(self, client: Client) -> None:
        """Tell the notebooks that an agent disconnected while its cell was running, if it did, and what that wrote."""
        running = client.notebook and client.notebook.running
        if running:
            calls = [record_of(entry) for entry in client.cell.entries] if client.cell else []
            writes, unwritten = writes_and_unwritten(calls)
            error = "The agent went away during this cell. Calls that it made may have run."
            cell = msgspec.structs.replace(running, ok=False, error=error, writes=writes, unwritten=unwritten)
            self._notebooks.tell(ShowCell(_without_reads(cell, client)))

    @handles(people.ReportCell, Role.HOST)
    async def report(self, op: people.ReportCell, caller: Caller) -> None:
        """Show an agent's cell in the notebooks, listing only its calls of tools that may write."""
        cell = _without_reads(op.cell, caller.client)
        # A cell that began under an earlier daemon ends before its client has joined this one.
        if caller.client.notebook:
            caller.client.notebook.running = cell if cell.ok is None else None
        for notebook in await self._notebooks.expected():
            notebook.tell(ShowCell(cell))

    @handles(people.ListShared, Role.SANDBOX)
    async def list_shared(self, op: people.ListShared, caller: Caller) -> list[SharedVariable]:
        _notebook_state_of(caller)
        await caller.client.guards.receive(_LABELS)
        offers = await self._offers(None)
        return list({repr(variable): variable for _, variable in offers}.values())

    @handles(people.GetShared, Role.SANDBOX)
    async def get(self, op: people.GetShared, caller: Caller) -> str:
        """Have the notebook that shares a variable write it to the agent's exchange folder, and return the
        file's path.
        """
        state = _notebook_state_of(caller)
        await caller.client.guards.receive(_LABELS)
        holders = [notebook for notebook, _ in await self._offers(op.name)]
        if not holders:
            known = [variable.name for _, variable in await self._offers(None)]
            hint = suggestion(op.name, known) or " See `await agent.notebook.list()`, or ask the user to share it."
            raise McpNotFoundError(f"No variable `{op.name[:100]}` is shared.{hint}")
        labels = list(dict.fromkeys(notebook.label for notebook in holders))
        if len(labels) > 1:
            raise McpArgumentError(
                f"Several notebooks share a `{op.name}`: {' and '.join(labels)}. Ask the user to stop one of them."
            )
        path = state.folder / secrets.token_hex(16)
        try:
            await holders[0].ask(SendVariable(op.name, str(path)), _TRANSFER_S)
        except BaseException:
            with contextlib.suppress(OSError):
                path.unlink()
            raise
        state.last_read = holders[0].id
        return str(path)

    @handles(people.PutShared, Role.SANDBOX)
    async def put(self, op: people.PutShared, caller: Caller) -> None:
        """Hand a file of the agent's values to the notebook that it last read from, or else to the latest."""
        state, notebooks = _notebook_state_of(caller), await self._notebooks.required()
        notebook = next((open_one for open_one in notebooks if open_one.id == state.last_read), notebooks[0])
        request = TakeValues(str(state.folder / op.file), secrets_given_to(caller.client.used))
        await notebook.ask(ListVariables(""), _LOOK_S)
        await notebook.ask(request, _TRANSFER_S)

    async def _offers(self, name: str | None) -> list[tuple[Notebook, SharedVariable]]:
        """Ask every notebook what it shares, or only about `name`. Returns each variable with its notebook."""
        notebooks = await self._notebooks.required()
        listings = await asyncio.gather(*(notebook.ask(ListVariables(name), _LOOK_S) for notebook in notebooks))
        return [
            (notebook, variable) for notebook, listed in zip(notebooks, listings, strict=True) for variable in listed
        ]


def _notebook_state_of(caller: Caller) -> NotebookState:
    if caller.client.notebook is None:
        raise McpPermissionError("`agent.notebook` is only for the cells of `codemode serve --notebook`.")
    return caller.client.notebook


def _without_reads(cell: AgentCell, client: Client) -> AgentCell:
    """Return the cell with only its calls of tools that may write."""
    writes = [use for use in cell.writes if _may_write(use, client)]
    unwritten = [use for use in cell.unwritten if _may_write(use, client)]
    return msgspec.structs.replace(cell, writes=writes, unwritten=unwritten)


def _may_write(use: ToolUse, client: Client) -> bool:
    """Return whether a tool that an agent called may write. One that cannot be found counts as writing."""
    access = client.access
    try:
        tools = access.tools(access.find(use.server))
        tool = tools.features.get(use.tool) or tools.find(use.tool)
    except McpError:
        return True
    return tool is None or tool.effect is not Effect.READ
