"""`agent.job`: a block whose calls are remembered, so that running it again does only what is left."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self

from codemode.base.text import count_of, duration
from codemode.client import scopes
from codemode.client.scopes import JobCounts, RunState, Scope, Unfinished
from codemode.client.session import Session
from codemode.client.stored_values import storable
from codemode.client.sync import BLOCKING, run_blocking, run_elsewhere
from codemode.delivery.outcome import NOTHING_LEFT, State
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError
from codemode.system import commands
from codemode.wire import operations as ops
from codemode.wire.jobs import RunEnd, RunStart

_MAX_NAME = 200
_REDRAW_S = 0.05
# By session and name.
_RUNNING: dict[tuple[Session, str], RunState] = {}
# For as long as something, such as a plan, may go on with it.
_LATEST: weakref.WeakValueDictionary[tuple[str, str], RunState] = weakref.WeakValueDictionary()


class Job:
    """A run of a job. Use it with `async with`, or under `agent.sync` with `with`.

        async with agent.job("march-invoices") as job:
            for customer in customers:
                await agent.mcp.billing.charge(customer=customer)
        job.counts

    A call that succeeded in an earlier run is answered from memory. One that failed is sent again. One that may have
    run raises with `outcome_unknown`, unless its tool only reads or its `confirm` settles it.
    """

    def __init__(
        self, session: Session, name: str, *, recurring: bool = False, resend_failed: bool = True, has_bar: bool = False
    ) -> None:
        self._has_bar = has_bar
        self.name = checked_name(name)
        self._session = session
        self._settings = {"recurring": bool(recurring), "resend_failed": bool(resend_failed)}
        self._run = RunState(name)
        self._entered: scopes.Entered | None = None
        self._enclosing = scopes.NO_SCOPE

    @property
    def counts(self) -> JobCounts:
        """How this run's calls have ended so far: `remembered`, `sent`, `failed` and `unknown`."""
        return self._run.counts

    @property
    def state(self) -> dict[str, Any]:
        """A JSON dict, such as a watermark. It is stored only when a run finishes, and the next run begins with it."""
        return self._run.state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict):
            raise McpArgumentError(f"A job's `state` is a dict, not a {type(state).__name__}.")
        self._run.state = state

    async def __aenter__(self) -> Self:
        """Begin a run of the job, and make it the scope of the calls in the block."""
        run = RunState(self.name, **self._settings)
        await _begin(self._session, run, resumes=False)
        run.on_count = _Bar(run).show if self._has_bar else None
        self._enclosing = scopes.current(self._session)
        scope = self._enclosing._replace(run=run, row=None)
        self._run, self._entered = run, scopes.Entered(self._session, scope)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        assert self._entered
        self._entered.leave()
        if self._run.on_count:
            self._run.on_count(has_ended=True)
        await _end(self._session, self._run, self._enclosing, has_raised=kind is not None)

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        run_blocking(self.__aexit__(kind))

    def __repr__(self) -> str:
        return f"<job {self.name}: {', '.join(f'{count:,} {what}' for what, count in self.counts.items())}>"


class _Bar:
    """A run's counts, as they grow. Nobody knows how many calls it will make."""

    has_own_bar = True

    def __init__(self, run: RunState) -> None:
        self._run = run
        self._shown_at = 0.0

    def show(self, has_ended: bool = False) -> None:
        """Redraw the job's progress bar, at most once in `_REDRAW_S` unless the job has ended."""
        counts = self._run.counts
        if not any(counts.values()) or not (has_ended or time.monotonic() > self._shown_at + _REDRAW_S):
            return
        self._shown_at = time.monotonic()
        words = " · ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        observer.current.progress(self, f"job {self._run.id.job}", sum(counts.values()), None, words)
        if has_ended:
            observer.current.finished(self, not (counts["failed"] or counts["unknown"]))


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and len(name) <= _MAX_NAME and name.isprintable()):
        raise McpArgumentError(
            f"A job's name is text of 1 to {_MAX_NAME} characters, not {name!r:.60}. Nothing was sent."
        )
    return name


def is_latest(session: Session, run: RunState) -> bool:
    """Return whether this client has begun no later run of its job. Only then can it go on."""
    return _LATEST.get((session.id, run.id.job)) is run


@contextlib.asynccontextmanager
async def running(session: Session, run: RunState, *, resumes: bool) -> AsyncIterator[None]:
    """Have `run` open for the block. If it is open already, whoever opened it ends it."""
    if run.open:
        yield
        return
    await _begin(session, run, resumes=resumes)
    has_raised = True
    try:
        yield
        has_raised = False
    finally:
        await _end(session, run, scopes.current(session), has_raised=has_raised, is_whole_block=False)


async def _begin(session: Session, run: RunState, *, resumes: bool) -> None:
    """Begin a run in the daemon, take its stored state, and say so.

    Raises if this client is running that job already.
    """
    if _RUNNING.setdefault((session, run.id.job), run) is not run:
        raise McpArgumentError(f"Job `{run.id.job}` is running already. Wait for it to end, or use another name.")
    process = f"{socket.gethostname()} {os.getpid()}"
    try:
        start = await session.request(
            ops.BeginRun(run.id, process, resumes, run.recurring, run.resend_failed, _source(), run.temporary)
        )
    except BaseException:
        del _RUNNING[session, run.id.job]
        raise
    _LATEST[session.id, run.id.job] = run
    run.open = run.has_begun = True
    run.has_earlier_runs = start.resumes
    run.state = run.state if resumes else start.state
    if not run.temporary:
        observer.current.report(f"Job `{run.id.job}`: {_opening(start)}.")


def _source() -> str | None:
    """Return the notebook or script that is running."""
    main = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    notebook = main.get("__vsc_ipynb_file__") or main.get("__session__") or os.environ.get("JPY_SESSION_NAME")
    found = notebook or main.get("__file__")
    return str(found).encode(errors="replace").decode()[-1000:] if found else None


def _opening(start: RunStart) -> str:
    left = [f"{count:,} {what}" for what, count in (("unknown", start.unknown), ("failed", start.failed)) if count]
    return ("resuming" if start.resumes else "starting") + (f", with {' and '.join(left)} so far" if left else "")


async def _end(
    session: Session, run: RunState, enclosing: Scope, *, has_raised: bool, is_whole_block: bool = True
) -> None:
    """End a run in the daemon, as finished if nothing is left to do, and report its counts.

    `is_whole_block` is False where only a map or a plan ran. An earlier failure of the job's block then still counts.
    """
    run.open = False
    run.was_cut_short |= has_raised and is_whole_block
    rows_left = [state for states in run.unfinished_maps.values() for state in states if state not in NOTHING_LEFT]
    has_work_left = run.loose_ends or rows_left or run.unapplied_plans or run.unfinished_jobs
    is_complete = not (has_raised or run.was_cut_short or has_work_left)
    state = unstorable = ended = None
    try:
        state = storable("job.state", run.state) if is_complete else None
    except McpArgumentError as error:
        unstorable = error
    try:
        ended = await session.request(ops.EndRun(run.id, is_complete and not unstorable, state))
    except McpError as error:
        if is_complete:
            observer.current.notice(f"Job `{run.id.job}` could not be marked as finished, and will resume. {error}")
    finally:
        del _RUNNING[session, run.id.job]
        _note_inner_job(enclosing, run, ended)
    if not run.temporary:
        observer.current.report(_account(run, ended, rows_left))
    if unstorable:
        raise unstorable


def _note_inner_job(enclosing: Scope, run: RunState, ended: RunEnd | None) -> None:
    """Tell the row or the job that encloses a run how it has ended. Neither finishes while that run's job has not."""
    name, row, outer = run.id.job, enclosing.row, enclosing.run
    # Under a plan it has sent nothing, and so could not finish.
    if enclosing.plan or (outer and outer.id.job == name):
        return
    has_finished = ended is not None and ended.finished
    if row:
        row.has_written |= run.counts["sent"] > 0
        row.unfinished.pop(name, None)
        if not has_finished:
            is_unknown = bool(run.counts["unknown"] or (ended and ended.unknown))
            row.unfinished[name] = Unfinished(f"Job `{name}` is unfinished", is_unknown)
    elif outer and has_finished:
        outer.unfinished_jobs.discard(name)
    elif outer:
        outer.unfinished_jobs.add(name)


def _account(run: RunState, ended: RunEnd | None, rows_left: list[State]) -> str:
    """Word the summary of a run, such as "Job `march` has finished: 12 sent, 488 remembered, 0 failed, 0 unknown."."""
    name, counts = run.id.job, run.counts
    totals = ", ".join(f"{counts[what]:,} {what}" for what in ("sent", "remembered", "failed", "unknown"))
    text = f"Job `{name}` {'has finished' if ended and ended.finished else 'is unfinished'}: {totals}"
    text += f"; {count_of(len(rows_left), 'row')} left." if rows_left else "."
    if run.unfinished_jobs:
        text += f" Job `{min(run.unfinished_jobs)}`, which ran inside it, is unfinished."
    if remembered := counts["remembered"]:
        age = duration(time.time() - run.oldest_memory)
        text += f" {count_of(remembered, 'answer')} came from memory, up to {age} old."
    if ended and (ended.unknown or ((ended.failed or ended.not_sent) and not (run.recurring and ended.finished))):
        text += f" In all runs, {ended.unknown:,} unknown and {ended.failed:,} failed"
        text += f", with {ended.not_sent:,} not sent" if ended.not_sent else ""
        text += f": see `codemode jobs show {commands.quote(name)}`."
    return text


async def once(session: Session, name: str, function: Callable[[], Any]) -> Any:
    """Return the value that the job stored under `name`; or call `function`, and store its value.

    Outside a job, just call it.
    """
    if not (isinstance(name, str) and name and callable(function)):
        raise McpArgumentError('`once` takes a name and a function, as in `agent.once("stamp", time.time)`.')
    scope = scopes.current(session)
    if scope.run is None:
        return await _value_of(function)
    scope.run.require_open()
    asking = ops.Once(scope.run.id, name, scope.row.id if scope.row else None, scopes.previous_call(scope.run))
    stored = await session.request(asking)
    if stored.found:
        return stored.value
    # The function's own calls are not made on the next run, so the next call does not count as following them.
    with scopes.inside(session, scope), scopes.collecting_calls(scope.run) as call_ids:
        value = await _value_of(function)
    asking.calls = call_ids
    asking.store, asking.value = True, storable(f"the value of `once({name!r:.60})`", value)
    return (await session.request(asking)).value


async def _value_of(function: Callable[[], Any]) -> Any:
    """Call `function`, and await its result if that is needed."""
    value = function()
    if isinstance(value, Awaitable):
        return run_elsewhere(value) if BLOCKING.get() else await value
    return value
