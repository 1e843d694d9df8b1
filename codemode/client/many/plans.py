"""`agent.plan`: see what would be written, then apply exactly that."""

from __future__ import annotations

import json
import os
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Self

from codemode.client import jobs, scopes
from codemode.client.many.batch import Batch
from codemode.client.many.passes import Pass
from codemode.client.many.results import McpResults, RowState
from codemode.client.many.rows import Rows
from codemode.client.many.table import RowLedger
from codemode.client.many.tool_rows import CallRows, batch_options
from codemode.client.options import wire_options
from codemode.client.pending import PendingCall
from codemode.client.scopes import PlanState, RunState
from codemode.client.sending import ClientCall
from codemode.client.session import Session
from codemode.client.sync import BLOCKING, run_blocking
from codemode.errors import McpArgumentError, McpConnectionError
from codemode.values import ToolCall
from codemode.wire import operations as ops

if TYPE_CHECKING:
    from pandas import DataFrame


class _PlannedRows(CallRows):
    """The RowWork of `plan.apply`: each row is one of the collected calls."""

    def __init__(self, plan: PlanState) -> None:
        super().__init__()
        self._plan = plan

    async def prepare(self, this_pass: Pass, indexes: list[int]) -> list[int]:
        """Ask for approval of these calls together, and mark the plan as applied."""
        run = this_pass.scope.run
        assert run
        await this_pass.session.request(ops.ApprovePlan(run.id, [self._plan.calls[index].call for index in indexes]))
        run.unapplied_plans.discard(self._plan)
        # The pass has no row of its own if the plan is applied as another job.
        if row := scopes.current(this_pass.session).row:
            row.unapplied_plans.discard(self._plan)
        return indexes

    def call_for(self, this_pass: Pass, index: int) -> ClientCall:
        """Rebuild a collected call, with its final arguments and the options that it was given."""
        planned, given, row, _, key_scheme = self._plan.calls[index]
        # The arguments are final, and are not checked or converted again.
        options = batch_options(this_pass, given | {"check": False})
        request = {"server": planned.server, "tool": planned.tool, "named": planned.arguments}
        wire = wire_options(options, this_pass.scope, batch=this_pass.name)
        call = ClientCall(this_pass.session, request, options, wire, this_pass.scope)
        return call.with_wire(row=row, key_scheme=key_scheme)


class Plan:
    """The writes that a block would make. Its reads run; any other call is only collected.

    async with agent.plan() as plan:
        for number in stale:
            await agent.mcp.github.close_issue(number=number)
    plan                    # look at it
    await plan.apply()
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._blocking = BLOCKING.get()
        self._state = PlanState()
        self._entered: scopes.Entered | None = None
        self._whole = False
        # By whether fakes or a replay stood in: a rehearsal has sent nothing.
        self._batches: dict[bool, Batch] = {}

    @property
    def _batch(self) -> Batch | None:
        return self._batches.get(self._session.offline)

    @property
    def calls(self) -> list[ToolCall]:
        """What would be sent, in order, each with `server`, `tool` and `arguments`. Changing them changes nothing."""
        return [
            ToolCall(call.server, call.tool, json.loads(json.dumps(call.arguments))) for call, *_ in self._state.calls
        ]

    def to_frame(self) -> DataFrame:
        """Return the calls as a pandas DataFrame: `server`, `tool`, and a column for each argument."""
        return self._ledger().to_frame(None).drop(columns="error")

    def apply(self, *, job: str | None = None) -> Any:
        """Send exactly these calls, in order, and give their McpResults. Await it, unless it came from `agent.sync`.

        It stops at the first failure. Applying again sends only what is left. The calls belong to the job that they
        were collected in, or to `job`, or to the one that is running, or else to a new one.
        """

        def applying() -> Coroutine[Any, Any, McpResults]:
            return self._apply(job)

        return run_blocking(applying()) if self._blocking else PendingCall(applying, "plan.apply")

    async def _apply(self, job: str | None) -> McpResults:
        """Send the plan's calls as a batch, or resume the batch of an earlier `apply`.

        Refuses a plan that is incomplete, is inside another, or has a call that may have run.
        """
        if not self._whole:
            why = "is still being made" if self._state.open else "was cut short by an error, so calls may be missing"
            raise McpArgumentError(f"This plan {why}. Apply it once its block has run to the end. Nothing was sent.")
        enclosing = scopes.current(self._session)
        if enclosing.plan:
            raise McpArgumentError("A plan cannot be applied inside another, which sends no write. Nothing was sent.")
        if self._batch:
            if job not in (None, self._batch.job):
                raise McpArgumentError(
                    f"This plan was applied as job `{self._batch.job}`, so job `{job}` would not know what was sent. "
                    "Go on with `apply()`. Nothing was sent."
                )
            if RowState.UNKNOWN in (states := self._batch.ledger.states):
                error = McpConnectionError(
                    f"Call {states.index(RowState.UNKNOWN)} of this plan may have run, so the rest were not sent. "
                    "Check it. This error's `.results.resume()` goes on without it; `resume(unknown=True)` with it.",
                    outcome_unknown=True,
                )
                vars(error)["results"] = self._batch.results
                raise error
            return await self._batch.resume(failed=True, unknown=False)
        name = self._job(None if job is None else jobs.checked_name(job), enclosing.run)
        batch = Batch(self._session, self._ledger(), _PlannedRows(self._state), name)
        self._batches[self._session.offline] = batch
        return await batch.start()

    def _job(self, named: str | None, running: RunState | None) -> str | RunState:
        """Choose the job to apply the plan in: the one its calls were collected in, if any.

        Under any other job, what an earlier run has written would be written again.
        """
        runs = self._state.runs
        other = next(filter(None, runs.keys() - {named}), None) if named else None
        if other:
            raise McpArgumentError(
                f"This plan has calls of job `{other}`, so job `{named}` would not know what that has sent. "
                "Use `apply()`. Nothing was sent."
            )
        if len(runs) > 1 and not named:
            owners = " and of ".join("no job" if name is None else f"job `{name}`" for name in runs)
            raise McpArgumentError(
                f"This plan has calls of {owners}, but is applied as one job. Make a plan for each. Nothing was sent."
            )
        if run := next(filter(None, runs.values()), None):
            return run if jobs.is_latest(self._session, run) else run.id.job
        return named or running or RunState(f"plan-{os.urandom(4).hex()}", temporary=True)

    def _ledger(self) -> RowLedger:
        """Build a ledger with one unsent row for each call: its server, tool and arguments."""

        def row(call: ToolCall) -> dict[str, Any]:
            taken = ("server", "tool", "error")
            arguments = {f"{name}_argument" if name in taken else name: value for name, value in call.arguments.items()}
            return {"server": call.server, "tool": call.tool, **arguments}

        rows = Rows(list(map(row, self.calls)), plain=False, is_table=False)
        return RowLedger("plan.apply", rows, [RowState.NOT_SENT] * len(rows.items), [None] * len(rows.items))

    def __enter__(self) -> Self:
        if self._entered:
            raise McpArgumentError("This plan has been made already. Start another with `agent.plan()`.")
        self._entered = scopes.Entered(self._session, scopes.current(self._session)._replace(plan=self._state))
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        assert self._entered
        self._entered.leave()
        self._state.open, self._whole = False, kind is None

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.__exit__(kind)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from codemode.display.views import plan

        return plan(self.calls, self._batch.results.states if self._batch else None)

    def __repr__(self) -> str:
        return self._repr_mimebundle_()["text/plain"]
