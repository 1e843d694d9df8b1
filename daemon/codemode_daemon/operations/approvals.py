"""Operations on approvals."""

from codemode.errors import McpArgumentError, McpError, McpPermissionError
from codemode.values import ApprovalRequest
from codemode.wire import operations as ops
from codemode.wire import people
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.stage import TOOL_CALL, Call
from codemode_daemon.calls.stages.resolve import locate
from codemode_daemon.clients.approvals import Approvals, Subject
from codemode_daemon.clients.client import Caller
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.policy.guards import denial, explain
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask_values


class ApprovalOperations:
    def __init__(self, approvals: Approvals, journal: Journal) -> None:
        self._journal = journal
        self._approvals = approvals

    @handles(ops.ListApprovals, Role.OWNER)
    async def approvals(self, op: ops.ListApprovals, caller: Caller) -> list[ApprovalRequest]:
        return self._approvals.pending()

    @handles(ops.Approve, Role.OWNER)
    async def approve(self, op: ops.Approve, caller: Caller) -> None:
        self._approvals.answer(op.id, op.verdict, op.reason)

    @handles(people.AnswerOwnApproval, Role.HOST)
    async def approve_own(self, op: people.AnswerOwnApproval, caller: Caller) -> None:
        self._approvals.answer(op.id, op.verdict, op.reason, host=caller.client)

    @handles(people.ApproveRows, Role.SANDBOX)
    async def approve_rows(self, op: people.ApproveRows, caller: Caller) -> None:
        """Ask once for approval of all the rows of a `map`, if a guard would ask for each.

        Raises if any would be denied.
        """
        cell = caller.client.cell
        # A host's `on_approval` is asked about each call, as it expects.
        if cell is None or caller.client.notebook is None:
            return
        calls, tool = await _final_calls(op, caller)
        if tool is None:
            return
        guards = list(filter(None, caller.client.guards.foresee([tool] * len(calls))))
        asking = [guard for guard in guards if guard.action == "ask"]
        operator_only = any(guard.approver == "operator" for guard in asking)
        if not asking or cell.allowances[tool.server, tool.real.name, operator_only].granted.done():
            return
        for guard in guards:
            if guard.action == "deny":
                raise McpPermissionError(f"No row was sent. {denial(guard, tool).args[0]}")
        rows = [mask_values(call.arguments, tool.server) for call in calls]
        shown = [{"server": tool.server, "tool": tool.real.name, "arguments": row} for row in rows]
        name = f"A plan of {len(rows):,} calls of {tool.name}"
        subject = Subject(name, "codemode", "plan", {"calls": shown}, is_one_call=False, operator_only=operator_only)
        reasons = " ".join(dict.fromkeys(explain(guard, tool) for guard in asking))
        entries = ((tool.server, tool.shown.name, [*tool.unbound(call.arguments)]) for call in calls)
        with self._journal.refusing_together(caller.client, entries):
            approver = await self._approvals.require(caller, subject, reasons)
        cell.approve_rows(tool.server, tool.real.name, rows, approver)


async def _final_calls(op: people.ApproveRows, caller: Caller) -> tuple[list[Call], ExposedTool | None]:
    """Resolve each row to the call that would be sent, and return those with their tool.

    A row with bad arguments is left out: it fails in its turn, with its own error.
    """
    options, calls, tool = ops.CallOptions(check=op.check), [], None
    for arguments in op.rows:
        try:
            if tool is None:
                _, target = await locate(Call(op.server, op.tool, TOOL_CALL, arguments, options), caller)
                tool = target.tool
            calls.append(Call(tool.server, tool.real.name, TOOL_CALL, tool.arguments((), arguments, op.check)))
        except McpError as error:
            if not isinstance(error, McpArgumentError):
                return [], None
    return calls, tool
