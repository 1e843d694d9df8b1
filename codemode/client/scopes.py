"""The job, the plan and the row that the current task's calls belong to."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from codemode.client import subprocesses
from codemode.delivery.outcome import Outcome, State
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError
from codemode.system.forks import after_fork
from codemode.wire.jobs import RunId
from codemode.wire.receipts import Planned


class JobCounts(dict[str, int]):
    """How a run's calls ended, each counted once: `remembered`, `sent`, `failed` and `unknown`. Also as attributes."""

    def __init__(self) -> None:
        super().__init__(remembered=0, sent=0, failed=0, unknown=0)

    def __getattr__(self, name: str) -> int:
        if name not in self:
            raise AttributeError(f"A job's counts are {', '.join(self)}; not {name!r}.")
        return self[name]


# By step of `agent.map`: its function, and the keys that it has been given.
Steps = dict[str, tuple[object, set[str]]]


class Unfinished(NamedTuple):
    """What a map or a job has left undone inside a row, in words, and whether any of it may have run."""

    reason: str
    is_unknown: bool


class RunState:
    """One run of a job, as its client sees it."""

    def __init__(
        self, name: str, *, recurring: bool = False, resend_failed: bool = True, temporary: bool = False
    ) -> None:
        self.id = RunId(name, int.from_bytes(os.urandom(7)) + 1)
        self.recurring = recurring
        self.resend_failed = resend_failed
        # It has a made-up name, and says nothing of itself.
        self.temporary = temporary
        self.open = self.has_begun = self.has_earlier_runs = False
        self.counts = JobCounts()
        self.state: dict[str, Any] = {}
        self.oldest_memory = time.time()
        # The calls that were given up or refused outside any map. The job's file does not know of them all.
        self.loose_ends = 0
        self.was_cut_short = False
        # The plans that have collected calls of it, and have not begun to send them.
        self.unapplied_plans: set[PlanState] = set()
        # The row states of each of its maps that has rows left.
        self.unfinished_maps: dict[int, list[State]] = {}
        # The names of the other jobs that ran in its block, and did not finish.
        self.unfinished_jobs: set[str] = set()
        self.steps: Steps = {}
        self.on_count: Callable[..., None] | None = None

    def count(self, outcome: Outcome, remembered_at: float | None, times: int = 1) -> None:
        """Add a call's outcome to the run's counts. `remembered_at` is set if it was answered from memory."""
        state = outcome.state
        if state is State.DONE and remembered_at is None:
            self.counts["sent"] += times
        elif state in (State.DONE, State.SKIPPED):
            self.counts["remembered"] += times
            self.oldest_memory = min(self.oldest_memory, remembered_at or self.oldest_memory)
        elif state is not State.PLANNED:
            self.counts["unknown" if state is State.UNKNOWN else "failed"] += times
        if self.on_count:
            self.on_count()

    def require_open(self) -> None:
        if not self.open:
            raise McpArgumentError(
                f"Job `{self.id.job}` has ended, and this call of one of its tasks was not sent. "
                "Await the job's tasks inside its block."
            )


class RowScope:
    """One row of an `agent.map`, while its function runs."""

    __slots__ = (
        "again",
        "calls_under_way",
        "has_written",
        "id",
        "open",
        "states",
        "steps",
        "unapplied_plans",
        "uncaught",
        "unfinished",
        "warned_of",
    )

    def __init__(self, row_id: int | None, warned_of: set[str], *, again: bool) -> None:
        """`row_id` is None outside a job. `warned_of` is shared by the whole map."""
        self.id = row_id
        self.warned_of = warned_of
        self.again = again
        self.open = True
        self.has_written = False
        self.calls_under_way = 0
        # The states, other than done, in which its writes have ended.
        self.states: set[State] = set()
        # The plans that have collected writes of it, and that it has not begun to send.
        self.unapplied_plans: set[PlanState] = set()
        # A write's result that counts as a failure. Nothing was raised, so the function cannot have caught it.
        self.uncaught: Outcome | None = None
        # The maps inside it that have rows left, and by name the jobs inside it that did not finish.
        self.unfinished: dict[object, Unfinished] = {}
        # Those of the maps inside it. A row that is entered again defines its inner functions anew.
        self.steps: Steps = {}

    @property
    def is_in_doubt(self) -> bool:
        """Whether one of its writes may have run, even in a map or a job inside it."""
        is_unknown_inside = any(work.is_unknown for work in self.unfinished.values())
        return State.UNKNOWN in self.states or self.calls_under_way > 0 or is_unknown_inside

    def note(self, outcome: Outcome, *, is_raised: bool) -> None:
        """Record the outcome of one of the row's writes."""
        if not outcome.writes:
            return
        self.has_written |= outcome.state is State.DONE
        if outcome.state is not State.DONE:
            self.states.add(outcome.state)
        if outcome.reason and not is_raised:
            self.uncaught = outcome

    def include(self, inner: RowScope) -> None:
        """Count as this row's own the writes of a row that has ended, in an `agent.map` inside it."""
        self.has_written |= inner.has_written
        self.states |= inner.states
        self.unapplied_plans |= inner.unapplied_plans
        self.uncaught = self.uncaught or inner.uncaught
        if inner.calls_under_way:
            self.states.add(State.UNKNOWN)


class PlannedCall(NamedTuple):
    call: Planned
    # Those that it must be applied with, and its row.
    options: dict[str, Any]
    row: int | None
    number: int
    # What made its key, if it is a row of `tool.map`.
    key_scheme: str | None = None


class PlanState:
    """The calls that a plan has collected, and the runs that they belong to."""

    def __init__(self, *, is_open: bool = True) -> None:
        self.open = is_open
        # In the order in which they were made, whichever was answered first.
        self.calls: list[PlannedCall] = []
        self.numbers = itertools.count()
        # By name, the latest run of each job that its calls were made in. None is for those made in no job.
        self.runs: dict[str | None, RunState | None] = {}

    def add(self, planned: PlannedCall, run: RunState | None) -> None:
        """Add a call to the plan, in the order in which it was made. Raises if the plan is closed."""
        call = planned.call
        if not self.open:
            raise McpArgumentError(
                f"{call.server}.{call.tool} was neither sent nor planned, since its plan has ended, or does not cover "
                "its thread or process. Await a plan's tasks inside its block, and start threads with "
                "`asyncio.to_thread`."
            )
        bisect.insort(self.calls, planned, key=lambda other: other.number)
        self.runs[run.id.job if run else None] = run
        if run:
            run.unapplied_plans.add(self)


class Scope(NamedTuple):
    run: RunState | None = None
    plan: PlanState | None = None
    row: RowScope | None = None


NO_SCOPE = Scope()
_CURRENT: ContextVar[dict[object, Scope]] = ContextVar("codemode_scopes", default={})  # noqa: B039 - never changed
# The job's latest call in this task, with the run that it was made in.
_PREVIOUS: ContextVar[tuple[RunState | None, int]] = ContextVar("codemode_previous_call", default=(None, 0))
# For each function of `agent.once` that this task is in: its run, and the ids of the calls that it has made.
_COLLECTORS: ContextVar[tuple[tuple[RunState, list[int]], ...]] = ContextVar("codemode_collectors", default=())
# The blocks that are open anywhere in this process.
_OPEN: set[Entered] = set()
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def current(session: object) -> Scope:
    """Return the job, plan and row that the current task's calls on this session belong to."""
    return _CURRENT.get().get(session) or (_beside_open_blocks(session) if _OPEN else NO_SCOPE)


@contextlib.contextmanager
def inside(session: object, scope: Scope) -> Iterator[None]:
    """Put the current task in `scope` for the block, with no previous call."""
    scope_token = _CURRENT.set(_CURRENT.get() | {session: scope})
    previous_token = _PREVIOUS.set((None, 0))
    try:
        yield
    finally:
        _PREVIOUS.reset(previous_token)
        _CURRENT.reset(scope_token)


def previous_call(run: RunState) -> int:
    """Return the id of the call that this task made last in `run`, or 0.

    It tells identical calls of several tasks apart.
    """
    its_run, call_id = _PREVIOUS.get()
    return call_id if its_run is run else 0


def note_call(run: RunState, call_id: int) -> None:
    _PREVIOUS.set((run, call_id))
    for its_run, call_ids in _COLLECTORS.get():
        if its_run is run:
            call_ids.append(call_id)


@contextlib.contextmanager
def collecting_calls(run: RunState) -> Iterator[list[int]]:
    """Give a list that gets the id of each single call that the block, or a task that it starts, makes in `run`."""
    call_ids: list[int] = []
    token = _COLLECTORS.set((*_COLLECTORS.get(), (run, call_ids)))
    try:
        yield call_ids
    finally:
        _COLLECTORS.reset(token)


def _beside_open_blocks(session: object) -> Scope:
    """Return the scope of a call that no block covers, and give a notice for each open block that misses it.

    A thread inherits no scope, so one that was started inside a plan gets a closed plan, which refuses its writes.
    """
    thread = threading.current_thread()
    for block in list(_OPEN):
        if block.session is not session:
            scope = _CURRENT.get().get(block.session)
            if scope and scope[:2] == block.scope[:2]:
                block.leaves_out("Calls of another Agent")
        elif thread is not block.thread:
            if block.scope.plan and (thread not in block.earlier_threads or _works_for_a_pool(thread)):
                return Scope(None, PlanState(is_open=False))
            block.leaves_out(f"Calls from the thread {thread.name}")
    return NO_SCOPE


def _works_for_a_pool(thread: threading.Thread) -> bool:
    return getattr(getattr(thread, "_target", None), "__module__", None) in _POOLS


def note_copy(session: object) -> None:
    """Warn each open block that a tool is being pickled, most likely for another process."""
    for block in list(_OPEN):
        if block.session is session:
            block.leaves_out("Calls from other processes")


def _after_fork() -> None:
    """Close every open plan in a forked child, since what it collects would never reach the parent."""
    for block in _OPEN:
        if block.scope.plan:
            block.scope.plan.open = False


after_fork(_after_fork)


class Entered:
    """Puts the current task, and those that it starts, in `scope` until `leave`."""

    def __init__(self, session: object, scope: Scope) -> None:
        self.session, self.scope = session, scope
        self.thread, self.earlier_threads = threading.current_thread(), set(threading.enumerate())
        self._noticed: set[str] = set()
        self._marker = subprocesses.Marker()
        self._before = _CURRENT.get()
        _CURRENT.set(self._before | {session: scope})
        _OPEN.add(self)

    def leave(self) -> None:
        """Restore the earlier scope, with a notice if other processes made calls that this one did not cover."""
        _OPEN.discard(self)
        _CURRENT.set(self._before)
        if self._marker.remove():
            self.leaves_out("Calls from other processes")

    def leaves_out(self, calls: str) -> None:
        """Give a notice, once, that these calls are no part of this plan or job."""
        if calls in self._noticed:
            return
        self._noticed.add(calls)
        if self.scope.plan:
            observer.current.notice(f"{calls} are no part of the plan: their writes are sent at once.")
        elif self.scope.run:
            observer.current.notice(
                f"{calls} are no part of job `{self.scope.run.id.job}`, and are not remembered. "
                "Use this Agent's `map`, or start threads with `asyncio.to_thread`."
            )


class PlannedResult:
    """Stands in for the result of a call that a plan has only collected."""

    def __init__(self, call: Planned) -> None:
        self._name = f"{call.server}.{call.tool}"

    def _refusal(self) -> McpError:
        return McpError(
            f"This call of {self._name} is only planned, so it has no result. `plan.apply()` gives the results. "
            "If the tool only reads, list it in its server's `tools.readOnly`."
        )

    def __getattr__(self, name: str) -> object:
        raise AttributeError(name) if name.startswith("_") else self._refusal()

    def __getitem__(self, key: object) -> object:
        raise self._refusal()

    def __repr__(self) -> str:
        return f"<planned call of {self._name}>"
