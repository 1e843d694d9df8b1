"""Puts a call to its profile's guards. Nothing else counts calls, or records the labels that a client has received."""

from collections.abc import Sequence

from codemode.config.models import Guard
from codemode.errors import McpError
from codemode.wire.failures import memory_of
from codemode_daemon.calls.journal import Decision
from codemode_daemon.calls.replies import Reply
from codemode_daemon.calls.stage import Call, Context, Next
from codemode_daemon.clients.approvals import Approvals, Subject
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.policy.guards import GuardState, denial, explain
from codemode_daemon.runtime.masking import mask_values


async def screen(send: Next, call: Call, context: Context, /) -> Reply:
    """Guard a call that a job or a plan may answer without its server.

    It is denied and labelled like any other, but it uses up no `maxCalls` and needs no approval.
    """
    if context.caller.identity.profile is None or not (call.options.run or call.options.planning):
        return await send(call, context)
    guards, tool = context.caller.client.guards, context.target.tool
    _refuse_if_denied(guards.triggered(tool, _limits(tool)), context)
    await guards.record(tool)
    try:
        reply = await send(call, context)
    except McpError as error:
        # A remembered error has the server's words too.
        memory = memory_of(error)
        if memory and memory.time is not None:
            guards.received.update(tool.labels)
        raise
    if reply.is_remembered:
        guards.received.update(tool.labels)
    return reply


def denies_memory_of(tool: ExposedTool, guards: GuardState) -> bool:
    """Return whether `screen` would refuse a call of this tool."""
    guard = guards.triggered(tool, _limits(tool))
    return guard is not None and guard.action == "deny"


def _limits(tool: ExposedTool) -> list[Guard]:
    """Return the tool's guards that have a `maxCalls`."""
    return [guard for guard, _ in tool.guards if guard.max_calls is not None]


def _refuse_if_denied(guard: Guard | None, context: Context) -> None:
    if guard and guard.action == "deny":
        context.entry.decision = Decision.DENIED
        raise denial(guard, context.target.tool)


class Authorize:
    """The stage that applies a profile's guards: it denies, counts, or asks for approval."""

    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals

    async def __call__(self, send: Next, call: Call, context: Context, /) -> Reply:
        """Admit the call and send it. Afterwards record its labels; or, if it never left, take back its count."""
        if context.caller.identity.profile is None:
            return await send(call, context)
        admission = _Admission(self._approvals, call, context)
        context.on_server_output = admission.label
        context.checks.append(admission.readmit)
        try:
            await admission.admit()
            if context.entry.decision is Decision.APPROVED:
                await context.recheck()
            return await send(call, context)
        finally:
            if context.tries.has_left:
                admission.label()
            else:
                admission.refund()


class _Admission:
    """One call's standing with the guards: whether it has been counted, and for which tool."""

    __slots__ = ("_approvals", "_call", "_context", "_counted", "_guards", "_vouched_for")

    def __init__(self, approvals: Approvals, call: Call, context: Context) -> None:
        self._approvals = approvals
        self._call = call
        self._context = context
        self._guards = context.caller.client.guards
        self._counted: ExposedTool | None = None
        self._vouched_for = 0

    async def admit(self, passed: Sequence[Guard] = ()) -> None:
        """Count the call, or refuse it, and get approval if a guard asks for that. A person is asked at most once."""
        tool, entry = self._context.target.tool, self._context.entry
        guard = self._guards.triggered(tool, passed)
        _refuse_if_denied(guard, self._context)
        self._guards.count(tool, +1)
        self._counted = tool
        if guard and entry.decision is not Decision.APPROVED:
            entry.decision = Decision.NOT_APPROVED
            async with self._context.paused():
                arguments = mask_values(self._call.arguments, tool.server)
                subject = Subject(tool.name, tool.server, tool.real.name, arguments, True, guard.approver == "operator")
                with self._context.waiting("approval"):
                    await self._approvals.require(self._context.caller, subject, explain(guard, tool), entry)
                entry.decision = Decision.APPROVED
        await self._guards.record(tool)

    async def readmit(self) -> None:
        """Admit the call again after a wait, since policy may have changed.

        A repeat on the caller's word counts anew.
        """
        if self._vouched_for != self._context.tries.vouched_for:
            # The tool has run, and the caller wants it run again: `retry_if` must be no way around `maxCalls`.
            self._vouched_for, self._counted = self._context.tries.vouched_for, None
        # By now the counts include later calls, so a limit that this call has passed is not put to it again.
        passed = _limits(self._counted) if self._counted else []
        self.refund()
        await self.admit(passed)

    def refund(self) -> None:
        """Take back this call's count against `maxCalls`."""
        if self._counted:
            self._guards.count(self._counted, -1)
            self._counted = None

    def label(self) -> None:
        """Record that the client has received the tool's labels.

        Errors, questions and progress carry a server's words just as results do.
        """
        self._context.caller.client.guards.received.update(self._context.target.tool.labels)
