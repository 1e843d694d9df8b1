"""The job and the plan that the current task's calls belong to."""

from __future__ import annotations

import os
import threading
import time
import traceback
from contextvars import ContextVar
from typing import NamedTuple

from codemode.display import observer
from codemode.errors import McpArgumentError, McpError
from codemode.system.forks import after_fork
from codemode.wire.events import Planned
from codemode.wire.operations import RunId


class JobCounts(dict[str, int]):
    """How a run's calls ended, each counted once: `remembered`, `sent`, `failed` and `unknown`. Also as attributes."""

    def __init__(self) -> None:
        super().__init__(remembered=0, sent=0, failed=0, unknown=0)

    def __getattr__(self, name: str) -> int:
        if name not in self:
            raise AttributeError(f"A job's counts are {', '.join(self)}; not {name!r}.")
        return self[name]


class RunState:
    """One run of a job, as its client sees it."""

    def __init__(self, name: str) -> None:
        self.id = RunId(name, int.from_bytes(os.urandom(7)) + 1)
        self.open = False
        self.counts = JobCounts()
        self.oldest_memory = time.time()
        # How many of its remembered answers have been mentioned.
        self.told = 0

    def require_open(self) -> None:
        if not self.open:
            raise McpArgumentError(
                f"Job `{self.id.job}` has ended, and this call of one of its tasks was not sent. "
                "Await the job's tasks inside its block."
            )


class PlanState:
    def __init__(self, *, is_open: bool = True) -> None:
        self.open = is_open
        self.calls: list[Planned] = []
        # By name, the latest run of each job that its calls were made in. None is for those made in no job.
        self.runs: dict[str | None, RunState | None] = {}

    def add(self, call: Planned, run: RunState | None) -> None:
        if not self.open:
            raise McpArgumentError(
                f"{call.server}.{call.tool} was neither sent nor planned, since its plan has ended, or does not cover "
                "its thread or process. Await a plan's tasks inside its block, and start threads with "
                "`asyncio.to_thread`."
            )
        self.calls.append(call)
        self.runs[run.id.job if run else None] = run


class Scope(NamedTuple):
    run: RunState | None = None
    plan: PlanState | None = None


_NONE = Scope()
_CURRENT: ContextVar[dict[object, Scope]] = ContextVar("codemode_scopes", default={})  # noqa: B039 - never changed
# The blocks that are open anywhere in this process.
_OPEN: set[Entered] = set()
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


def current(session: object) -> Scope:
    return _CURRENT.get().get(session) or (_beside_open_blocks(session) if _OPEN else _NONE)


def _beside_open_blocks(session: object) -> Scope:
    """The scope of a call that no block covers. A thread inherits none, so it could write past a plan."""
    thread = threading.current_thread()
    for block in list(_OPEN):
        if block.session is not session:
            if _CURRENT.get().get(block.session) is block.scope:
                block.leaves_out("Calls of another Agent")
        elif thread is not block.thread:
            if block.scope.plan and (thread not in block.earlier_threads or _works_for_a_pool()):
                return Scope(None, PlanState(is_open=False))
            block.leaves_out(f"Calls from the thread {thread.name}")
    return _NONE


def _works_for_a_pool() -> bool:
    return any(frame.f_globals.get("__name__") in _POOLS for frame, _ in traceback.walk_stack(None))


def note_copy(session: object) -> None:
    """A tool is being pickled, most likely for another process."""
    for block in list(_OPEN):
        if block.session is session:
            block.leaves_out("Calls from other processes")


def _after_fork() -> None:
    """What a child collects would never reach its parent's plan."""
    for block in _OPEN:
        if block.scope.plan:
            block.scope.plan.open = False


after_fork(_after_fork)


class Entered:
    """Puts the current task, and those that it starts, in `scope` until `leave`."""

    def __init__(self, session: object, scope: Scope) -> None:
        self.session, self.scope = session, scope
        self.thread, self.earlier_threads = threading.current_thread(), set(threading.enumerate())
        self._told: set[str] = set()
        self._before = _CURRENT.get()
        _CURRENT.set(self._before | {session: scope})
        _OPEN.add(self)

    def leave(self) -> None:
        _OPEN.discard(self)
        _CURRENT.set(self._before)

    def leaves_out(self, calls: str) -> None:
        if calls in self._told:
            return
        self._told.add(calls)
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
