"""One pass over some rows of a batch: a few at a time, with a bar, until they end or something stops them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Protocol

from codemode.base.text import count_of, duration
from codemode.client.many.table import RowLedger
from codemode.client.scopes import Scope
from codemode.client.session import Session
from codemode.delivery.decide import outcome_of
from codemode.delivery.outcome import State
from codemode.display import observer
from codemode.errors import McpError, McpJobError
from codemode.wire import operations as ops

GRACE_S = 5.0
_REDRAW_S = 0.05
# The workers of the batches that an interrupt is ending. Those of one `gather` end together.
_stopping: set[asyncio.Task[None]] = set()


Worker = Coroutine[Any, Any, None]


class RowWork(Protocol):
    """What a batch does with its rows. It tells the pass how each ends, with `Pass.settle`."""

    # What one row is to the user: a "call", or a "row" of several.
    unit: str
    # Whether its calls have turned out to be reads, so that a row which is left lacks no write.
    only_reads: bool

    async def prepare(self, this_pass: Pass, indexes: list[int]) -> list[int]:
        """Do what comes before any row is sent, and return the rows that are left."""

    def workers(self, this_pass: Pass, indexes: list[int]) -> list[Worker]:
        """Return the coroutines that do these rows between them."""

    async def finish(self, this_pass: Pass) -> None: ...


class Pass:
    """One attempt at some of a batch's rows: runs the workers, records how each row ends, and draws the bar."""

    has_own_bar = True

    def __init__(
        self,
        session: Session,
        ledger: RowLedger,
        work: RowWork,
        scope: Scope,
        concurrency: int,
        return_exceptions: bool,
    ) -> None:
        self.session = session
        self.ledger = ledger
        self.scope = scope
        self.concurrency = concurrency
        # By this, the daemon finds its calls.
        self.name = os.urandom(12).hex()
        self.failure: Exception | None = None
        self.failed_row: int | None = None
        # The rows that wait for a rate limit, and those whose server has asked a question.
        self.waiting: set[int] = set()
        self.questions: list[int] = []
        self.rows_under_way = 0
        self.is_halted = False
        self._work = work
        self._return_exceptions = return_exceptions
        self._count = 0
        self._ended: Counter[State] = Counter()
        self._is_interrupted = False
        self._redraw: asyncio.TimerHandle | None = None
        # When the first row that took a call ended, and how many had then.
        self._pace_from: tuple[float, int] | None = None

    def note_interrupt(self) -> None:
        self._is_interrupted = True

    async def run(self, indexes: list[int]) -> None:
        """Run these rows to their end, and raise the failure that halted the pass, if any.

        On an interrupt, the calls under way get `GRACE_S` to finish.
        """
        self._count = len(indexes)
        workers: list[asyncio.Task[None]] = []
        try:
            left = await self._work.prepare(self, indexes)
            workers = [asyncio.ensure_future(worker) for worker in self._work.workers(self, left)]
            self._draw()
            if workers:
                await asyncio.wait(workers)
        except asyncio.CancelledError:
            self.is_halted = True
            if workers and (self._is_interrupted or observer.current.is_interrupted()):
                await self._let_finish(workers)
            raise
        finally:
            await self._end(workers)
        for worker in workers:
            worker.result()
        if self.failure:
            raise self.failure

    def one_row_each(self, do: Callable[[Pass, int], Awaitable[None]], indexes: list[int]) -> list[Worker]:
        """Return up to `concurrency` workers that share a queue of rows. Each does one row at a time."""
        queue = iter(indexes)
        return [self._take_rows(do, queue) for _ in range(min(self.concurrency, len(indexes)))]

    async def _take_rows(self, do: Callable[[Pass, int], Awaitable[None]], queue: Iterator[int]) -> None:
        """Do rows from the shared queue, one at a time, until it is empty or the pass is halted."""
        for index in queue:
            if self.is_halted:
                return
            self.rows_under_way += 1
            try:
                await do(self, index)
            finally:
                self.rows_under_way -= 1

    def settle(self, index: int, state: State, outcome: Any, *, is_remembered: bool = False) -> None:
        """Record how a row has ended, with its result or its error. An error may halt the pass."""
        if state is State.NOT_SENT and self.is_halted:
            # It was taken back, as the rows after it never begin.
            self.ledger.states[index] = state
            return
        self.ledger.states[index], self.ledger.outcomes[index] = state, outcome
        self._ended[state] += 1
        if self._pace_from is None and not is_remembered:
            self._pace_from = time.monotonic(), self._ended.total()
        if isinstance(outcome, Exception):
            stops_the_job = isinstance(outcome, McpJobError) and outcome_of(outcome).state is State.NOT_SENT
            if stops_the_job or not self._return_exceptions:
                self.halt(outcome, index)
        self.changed()

    def unsettle_all(self) -> None:
        """Mark every row as not sent, since the answers that they were given turn out to be other calls'."""
        for index in range(len(self.ledger.states)):
            self.ledger.states[index], self.ledger.outcomes[index] = State.NOT_SENT, None
        self._ended.clear()

    def halt(self, error: Exception, index: int | None = None) -> None:
        """Begin no more rows, and raise `error` at the end. Those under way finish, or they would be unknown."""
        self.is_halted = True
        if self.failure is None or (index is not None and index < (self.failed_row or 0)):
            self.failure, self.failed_row = error, index

    def callback_failed(self, error: Exception, what: str) -> None:
        """Handle an error from one of the user's callbacks: halt the pass, or with `return_exceptions` give
        a notice.
        """
        if self._return_exceptions:
            observer.current.notice(f"`{what}` of {self.ledger.label} raised {type(error).__name__}: {error}")
        else:
            self.halt(error)

    async def _let_finish(self, workers: list[asyncio.Task[None]]) -> None:
        """Withdraw the unsent calls after an interrupt, and give those under way `GRACE_S` to finish.

        Cancelling them would leave their outcome unknown.
        """
        _stopping.update(workers)
        try:
            with contextlib.suppress(McpError, TimeoutError):
                async with asyncio.timeout(GRACE_S):
                    if under_way := self.rows_under_way:
                        observer.current.notice(
                            f"Stopping {self.ledger.label}. Waiting up to {GRACE_S:g} s for "
                            f"{count_of(under_way, self._work.unit)} under way. Interrupt again to cancel."
                        )
                    await self.session.request(ops.WithdrawBatch(self.name))
                    loop = asyncio.get_running_loop()
                    await asyncio.wait([worker for worker in _stopping.copy() if worker.get_loop() is loop])
        finally:
            _stopping.difference_update(workers)

    async def _end(self, workers: list[asyncio.Task[None]]) -> None:
        """Cancel the remaining workers, let the work finish up, and draw the final bar."""
        try:
            cancelled = [worker for worker in workers if worker.cancel()]
            if cancelled:
                await asyncio.wait(workers)
            await self._work.finish(self)
        finally:
            self.is_halted = True
            self._draw()
            observer.current.finished(self, self._ended.total() == self._count and not self._ended[State.UNKNOWN])

    def changed(self) -> None:
        """Schedule a redraw of the bar, unless one is already due."""
        if self._redraw is None:
            self._redraw = asyncio.get_running_loop().call_later(_REDRAW_S, self._draw)

    def _draw(self) -> None:
        """Draw the bar: rows ended, counts of those not done, and an estimate of the time left."""
        if self._redraw:
            self._redraw.cancel()
        self._redraw = None
        total, ended = len(self.ledger.states), self._ended.total()
        shown = (state for state in State if state is not State.DONE and self._ended[state])
        words = [f"{self._ended[state]:,} {state.name.lower().replace('_', ' ')}" for state in shown]
        if not self.is_halted and self.waiting:
            words.append(f"{len(self.waiting):,} waiting for the limit")
        if not self.is_halted and self._pace_from and ended > self._pace_from[1]:
            started_at, ended_before = self._pace_from
            seconds_per_row = (time.monotonic() - started_at) / (ended - ended_before)
            words.append(f"{duration(seconds_per_row * (self._count - ended))} left")
        observer.current.progress(
            self, self.ledger.label, total - self._count + ended, total, " · ".join(words) or None
        )
