"""A batch: the rows of one `map` or plan, the state of each through failures and interrupts, and their job."""

from __future__ import annotations

import contextlib
from typing import Any

from codemode.client import jobs, scopes
from codemode.client.many.passes import GRACE_S, Pass, RowWork
from codemode.client.many.results import McpResults, account_of
from codemode.client.many.table import RowLedger
from codemode.client.questions import set_blocking, when_answered
from codemode.client.scopes import RowScope, RunState, Unfinished
from codemode.client.session import Session
from codemode.client.sync import BLOCKING, run_elsewhere
from codemode.delivery.decide import outcome_of
from codemode.delivery.outcome import State
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError, McpInputRequiredError


class Batch:
    """Runs the rows of a map, and can resume those that are left.

    `work` does each row. `job` is the name of a job to run them in, or an existing run to go on with.
    """

    def __init__(
        self,
        session: Session,
        ledger: RowLedger,
        work: RowWork,
        job: str | RunState | None,
        *,
        concurrency: int = 1,
        return_exceptions: bool = False,
    ) -> None:
        self.ledger = ledger
        self.blocking = BLOCKING.get()
        self.results = McpResults([None] * len(ledger.states), ledger, self)
        self._session = session
        self._work = work
        self._concurrency = concurrency
        self._return_exceptions = return_exceptions
        enclosing, _, row = scopes.current(session)
        name = job.id.job if isinstance(job, RunState) else job
        if name is None or (enclosing and enclosing.id.job == name):
            self._run = enclosing
        else:
            self._run = job if isinstance(job, RunState) else RunState(name)
        # The row of `agent.map` under which its job stores its calls.
        self._row = row if enclosing and self._run is enclosing else None
        self._is_sending = False

    @property
    def job(self) -> str | None:
        return self._run.id.job if self._run else None

    async def start(self) -> McpResults:
        return await self._send(list(range(len(self.results))))

    async def resume(self, *, failed: bool, unknown: bool) -> McpResults:
        """Run the rows that were not sent, and the failed or unknown ones if asked. Give a notice of any left out."""
        wanted = {State.NOT_SENT: True, State.FAILED: failed, State.UNKNOWN: unknown}
        await self._send([index for index, state in enumerate(self.ledger.states) if wanted.get(state)])
        if left := [state for state, is_wanted in wanted.items() if not is_wanted and state in self.ledger.states]:
            how = ", ".join(f"{state}=True" for state in left)
            observer.current.notice(f"{account_of(self.results)}. `resume({how})` sends those too.")
        return self.results

    async def _send(self, indexes: list[int]) -> McpResults:
        """Make one pass over these rows, inside the batch's job if it has one.

        If the pass raises, the results so far are attached to the error.
        """
        if self._is_sending:
            raise McpArgumentError(f"{self.ledger.label} is still running. Wait for it to end. Nothing was sent.")
        if not indexes:
            return self.results
        scope = scopes.current(self._session)
        if self._row and scope.row is not self._row:
            raise McpArgumentError(
                f"{self.ledger.label} ran in a row of `agent.map`, which would not know what is sent outside it. "
                "Resume the outer map, or run the job again. Nothing was sent."
            )
        self._is_sending = True
        scope = scope._replace(run=self._run, row=scope.row if scope.run is self._run else None)
        this_pass = Pass(self._session, self.ledger, self._work, scope, self._concurrency, self._return_exceptions)
        try:
            async with contextlib.AsyncExitStack() as stack:
                if self._run:
                    await stack.enter_async_context(jobs.running(self._session, self._run, resumes=self._run.has_begun))
                    stack.callback(self._note_rows_left, self._run, scope.row is not None)
                observer.current.began(self.results)
                if BLOCKING.get():
                    run_elsewhere(this_pass.run(indexes), this_pass.note_interrupt, GRACE_S)
                else:
                    await this_pass.run(indexes)
        except BaseException as error:
            self._keep_results_on(error, this_pass)
            raise
        finally:
            self._is_sending = False
            self._fill_in()
            if scope.row:
                self._note_in_row(scope.row)
            self._follow_questions(this_pass.questions, scope.row)
        return self.results

    def _note_rows_left(self, run: RunState, is_in_a_row: bool) -> None:
        """Record on the job's run whether this map has unfinished rows, which keep the run from finishing."""
        if self.ledger.complete:
            run.unfinished_maps.pop(id(self.ledger.states), None)
        elif not is_in_a_row:
            run.unfinished_maps[id(self.ledger.states)] = self.ledger.states

    def _note_in_row(self, row: RowScope) -> None:
        """Record on the enclosing row whether this map has unfinished rows, which keep that row from finishing."""
        if self._work.only_reads or self.ledger.complete:
            row.unfinished.pop(self, None)
        else:
            row.unfinished[self] = Unfinished(account_of(self.results), State.UNKNOWN in self.ledger.states)

    def _fill_in(self) -> None:
        """Copy each row's outcome into the results list. An error becomes None, unless `return_exceptions`."""
        items: list[Any] = self.results
        items[:] = [
            None if isinstance(outcome, BaseException) and not self._return_exceptions else outcome
            for outcome in self.ledger.outcomes
        ]

    def _follow_questions(self, indexes: list[int], row: RowScope | None) -> None:
        """Arrange for the rows whose server asked a question to be updated when the user answers it."""
        for index in indexes:
            self._await_answer(index, self.ledger.outcomes[index], row)
            if self.blocking:
                set_blocking(self.ledger.outcomes[index], True)

    def _await_answer(self, index: int, question: McpInputRequiredError, row: RowScope | None) -> None:
        """Settle a row once its question is answered, or `resume(unknown=True)` would run it again.

        `row` is the row of `agent.map` that encloses this map, if any.
        """

        def settle(outcome: Any) -> None:
            if self.ledger.outcomes[index] is not question:
                return
            self.ledger.outcomes[index] = outcome
            if isinstance(outcome, McpInputRequiredError):
                self._await_answer(index, outcome, row)
            elif isinstance(outcome, McpError):
                self.ledger.states[index] = outcome_of(outcome).state
            else:
                self.ledger.states[index] = State.UNKNOWN if getattr(outcome, "failure", None) else State.DONE
            self._fill_in()
            if row:
                self._note_in_row(row)

        when_answered(question, settle)

    def _keep_results_on(self, error: BaseException, this_pass: Pass) -> None:
        """Attach the partial results to `error` as `.results`, with a note of how far the batch got."""
        vars(error)["results"] = self.results
        states, kind = self.ledger.states, self.ledger.label.rpartition(".")[2]
        is_of_a_row = error is this_pass.failure and this_pass.failed_row is not None
        where = f" at row {this_pass.failed_row}" if is_of_a_row else ""
        count = states.count(State.UNKNOWN)
        unknown = f" {count:,} may have run." if count else ""
        error.add_note(
            f"`{kind}` stopped{where}, with {states.count(State.DONE):,} of {len(states):,} rows finished: see "
            f"`.results`.{unknown}"
        )
        observer.current.stopped(self.results)
