"""Calls that wait for a yes. Their ids go to people and to hosts, never to an agent's kernel."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from codemode.base.text import one_line
from codemode.errors import McpNotFoundError, McpPermissionError
from codemode.values import ApprovalRequest
from codemode.wire.errands import NOTEBOOK_PROFILE, ShowApprovals
from codemode.wire.events import ApprovalWanted, LeftToOperator, Withdrawn
from codemode_daemon.clients.cell import Allowance, Verdict
from codemode_daemon.clients.client import Caller, Client
from codemode_daemon.clients.host_channel import HostChannel
from codemode_daemon.clients.notebooks import Notebooks
from codemode_daemon.policy.identity import Role

_NOBODY_TO_ASK = "No notebook is sharing, so nobody could be asked. Ask the user to run `agent.share` in theirs."


class Subject(NamedTuple):
    """What is to be approved: its name for the caller, and what the person is shown, masked."""

    name: str
    server: str
    tool: str
    arguments: dict[str, Any]
    is_one_call: bool = True
    # Its guard has `"approver": "operator"`, so neither the host nor its user is asked.
    operator_only: bool = False


class Answered(Protocol):
    """Where to note who answered, such as a call's entry in the journal."""

    approver: str | None


class _Pending(NamedTuple):
    request: ApprovalRequest
    answer: asyncio.Future[Verdict | None]
    allowance: Allowance
    client: Client
    operator_only: bool


class Approvals:
    """The approval requests that are waiting, and the ways in which each can be answered."""

    def __init__(self, timeout_s: float, list_command: str, notebooks: Notebooks | None = None) -> None:
        self._timeout_s = timeout_s
        self._list_command = list_command
        self._notebooks = notebooks or Notebooks()
        self._pending: dict[str, _Pending] = {}
        # Set, and replaced, whenever one comes or goes.
        self.changed = asyncio.Event()

    def pending(self) -> list[ApprovalRequest]:
        return [pending.request for pending in self._pending.values()]

    def for_notebooks(self) -> ShowApprovals:
        return ShowApprovals([pending.request for pending in self._pending.values() if pending.client.notebook])

    async def require(self, caller: Caller, subject: Subject, reason: str, record: Answered | None = None) -> str:
        """Wait for a yes, and return who gave it. Raises McpPermissionError."""
        verdict = await self._ask(caller, subject, reason)
        if record:
            record.approver = verdict.approver
        if verdict.allowed and verdict.approver:
            return verdict.approver
        why = verdict.reason
        if verdict.approver:
            given = f' The reason given: "{one_line(verdict.reason, 1000)}"' if verdict.reason.strip() else ""
            why = f"The answer was no: do not ask again.{given}"
        raise McpPermissionError(f"{subject.name} was not approved, and did not run. {why} {reason}")

    async def _ask(self, caller: Caller, subject: Subject, reason: str) -> Verdict:
        """Get a verdict: from an approval that covers this call already, or by asking the notebook, host
        or operator.
        """
        who, cell = caller.identity, caller.client.cell if subject.is_one_call else None
        allowance = cell.allowances[subject.server, subject.tool, subject.operator_only] if cell else Allowance()
        if allowance.granted.done():
            return allowance.granted.result()
        approver = cell and cell.use_approved_row(
            subject.server, subject.tool, subject.arguments, subject.operator_only
        )
        if approver:
            return Verdict(True, approver)
        in_notebook = who.profile == NOTEBOOK_PROFILE
        if in_notebook and not await self._notebooks.expected():
            # Not left to the host, or to stop sharing would give the agent more than to share.
            return Verdict(False, None, _NOBODY_TO_ASK)
        about = subject.server, subject.tool, subject.arguments, reason
        request = ApprovalRequest(secrets.token_hex(6), who.label, *about, who.user, cell.name if cell else None)
        answer = asyncio.get_running_loop().create_future()
        pending = _Pending(request, answer, allowance, caller.client, subject.operator_only)
        sources: set[asyncio.Future[Any]] = {answer, asyncio.shield(allowance.granted)}
        with self._listed(pending), contextlib.ExitStack() as cleanup:
            host = caller.client.host
            if in_notebook:
                sources.add(asyncio.create_task(self._refuse_once_closed()))
                self._leave_to_operator(caller, f"{subject.name} waits for the user's approval, in their notebook.")
            elif subject.operator_only:
                self._leave_to_operator(caller, f"{subject.name} waits for the operator: see `{self._list_command}`.")
            elif host and host.answers_approvals:
                sources.add(asyncio.create_task(_ask_host(host, request, allowance)))
            elif host is None and who.role is Role.HOST:
                # The caller is its own host. It says where to answer, unless it can ask somebody itself.
                caller.emit(ApprovalWanted(request.id, request, self._advice(subject)))
                cleanup.callback(caller.emit, Withdrawn(request.id))
            else:
                self._leave_to_operator(caller, self._advice(subject))
            return await self._first_verdict(sources)

    def _advice(self, subject: Subject) -> str:
        return f"{subject.name} waits for approval: see `{self._list_command}`."

    @staticmethod
    def _leave_to_operator(caller: Caller, advice: str) -> None:
        """Tell the caller, and its host, that the call waits for an answer from somebody else."""
        caller.client.notices.add(advice)
        caller.emit(None)
        if caller.client.host and caller.identity.role < Role.HOST:
            caller.client.host.emit(LeftToOperator(advice))

    async def _first_verdict(self, sources: set[asyncio.Future[Any]]) -> Verdict:
        """Wait for the first verdict from any source, or time out. If several come at once, a refusal wins."""
        try:
            async with asyncio.timeout(self._timeout_s):
                while True:
                    done, sources = await asyncio.wait(sources, return_when=asyncio.FIRST_COMPLETED)
                    # A host that cannot ask its user gives none, and leaves it to the others.
                    verdicts: list[Verdict] = [source.result() for source in done if source.result()]
                    if verdicts:
                        return min(verdicts, key=lambda verdict: verdict.allowed)
        except TimeoutError:
            return Verdict(False, None, f"Nobody answered in {self._timeout_s / 60:g} minutes.")
        finally:
            for source in sources:
                source.cancel()

    async def _refuse_once_closed(self) -> Verdict:
        await self._notebooks.all_closed()
        return Verdict(False, None, "The notebook stopped sharing, closed or restarted before the user answered.")

    @contextlib.contextmanager
    def _listed(self, pending: _Pending) -> Iterator[None]:
        """List a request as pending, inside the block."""
        self._pending[pending.request.id] = pending
        self._announce(pending)
        try:
            yield
        finally:
            del self._pending[pending.request.id]
            self._announce(pending)

    def _announce(self, pending: _Pending) -> None:
        """Wake whoever watches the approvals, and update the sharing notebooks if they are concerned."""
        changed, self.changed = self.changed, asyncio.Event()
        changed.set()
        if pending.client.notebook:
            self._notebooks.tell(self.for_notebooks())

    def answer(self, approval_id: str, verdict: bool | str, reason: str = "", *, host: Client | None = None) -> None:
        """Answer as the operator; or as the `host` of the call, which may answer only its own."""
        pending = self._pending.get(approval_id)
        is_theirs = pending and (host is None or (pending.client is host and not pending.operator_only))
        if pending is None or pending.answer.done() or not is_theirs:
            raise McpNotFoundError(
                f"No approval `{approval_id}` is waiting under this config. See `codemode approvals list`."
            )
        pending.answer.set_result(pending.allowance.take(verdict, "host" if host else "operator", reason))


async def _ask_host(host: HostChannel, request: ApprovalRequest, allowance: Allowance) -> Verdict | None:
    """Ask the client's host, unless the tool has been allowed for the cell meanwhile.

    None if the host cannot answer.
    """
    async with allowance.turn:
        if allowance.granted.done():
            return allowance.granted.result()
        answer = await host.ask(lambda ticket: ApprovalWanted(ticket, request))
    match answer:
        case None:
            return None
        case {"reason": str(reason)}:
            return Verdict(False, "host", reason)
    return allowance.take(answer, "host")
