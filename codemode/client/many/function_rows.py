"""The rows of `agent.map`: calls the user's function once for each row that its job has not finished."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import hashlib
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from codemode.base.text import count_of
from codemode.client import scopes
from codemode.client.many.function_version import version_of
from codemode.client.many.passes import Pass, Worker
from codemode.client.many.rows import Rows, refusal, rows_for_a_function
from codemode.client.many.tool_rows import changed_rows
from codemode.client.scopes import RowScope, Steps
from codemode.client.stored_values import storable
from codemode.delivery.outcome import WRITE_DONE, State, carried_by
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError, McpJobError
from codemode.schema.canonical import canonical_json
from codemode.wire import operations as ops
from codemode.wire.jobs import UNKEYED, RowEnd, RowInput

_ROWS_AT_A_TIME = 500
# Finished rows are stored together. One that is lost is entered again, and its calls are answered from memory.
_STORE_EVERY_S = 0.05


class FunctionRows:
    """The RowWork of `agent.map`. In a job, it stores each row's return value, so a rerun skips finished rows."""

    unit = "row"
    only_reads = False

    def __init__(self, function: Callable[[Any], Any], rows: Rows, keys: list[str] | None) -> None:
        self._function = function
        self._rows = rows_for_a_function(rows)
        self._keys = keys
        self.name = getattr(_unwrap_partial(function), "__name__", "function")
        self._step: str | None = None
        self._version: str | None = None
        self._inputs: list[RowInput] = []
        # The keys that an earlier map of this run gave the same function.
        self._repeated_keys: set[str] = set()
        self._ids: dict[int, int] = {}
        self._finished: list[RowEnd] = []
        self._storing: asyncio.Task[None] | None = None
        self._warned_of: set[str] = set()
        # A function that blocks gets threads. One that turns out to give a coroutine needs none.
        self._blocks = not inspect.iscoroutinefunction(_unwrap_partial(function))
        self._threads: ThreadPoolExecutor | None = None

    async def prepare(self, this_pass: Pass, indexes: list[int]) -> list[int]:
        """Register the rows with the job, settle those that it has already finished, and return the rest."""
        run = this_pass.scope.run
        if run is None:
            return indexes
        if self._step is None:
            self._inputs = self._read_inputs(this_pass.scope.row)
            self._step = _step_name(self._function)
            steps, keys = (this_pass.scope.row or run).steps, [row.key for row in self._inputs]
            self._repeated_keys = _take_keys(steps, self._step, self._function, keys)
            # The function of a map inside a row holds that row's values, so each row would have its own version.
            self._version = None if this_pass.scope.row else version_of(self._function)
        left, changed, by_other_code, repeated = [], [], 0, 0
        for start in range(0, len(indexes), _ROWS_AT_A_TIME):
            chunk = indexes[start : start + _ROWS_AT_A_TIME]
            found = await this_pass.session.request(
                ops.BeginRows(run.id, self._step, [self._inputs[at] for at in chunk], self._version)
            )
            for index, row in zip(chunk, found, strict=True):
                if row.finished:
                    this_pass.settle(index, State.DONE, row.value, is_remembered=True)
                    run.count(WRITE_DONE, row.time)
                    by_other_code += row.by_other_code
                    repeated += self._inputs[index].key in self._repeated_keys
                    if row.changed:
                        changed.append(self._inputs[index].key)
                else:
                    self._ids[index] = row.id
                    left.append(index)
        if changed:
            observer.current.notice(changed_rows(this_pass.ledger.label, changed))
        if by_other_code:
            observer.current.notice(_changed_function(this_pass.ledger.label, by_other_code))
        if repeated:
            observer.current.notice(_repeated_rows(this_pass.ledger.label, repeated))
        if left and run.has_earlier_runs and not this_pass.scope.row:
            await this_pass.session.request(ops.VetRows(run.id, self._step))
        return left

    def _read_inputs(self, outer: RowScope | None) -> list[RowInput]:
        """Build the key and the content by which the job knows each row.

        Without a `key`, a row is known by a digest of its content, and by how often that has come before.
        """
        inputs, seen = [], Counter[str]()
        for index, row in enumerate(self._rows):
            try:
                content = storable(f"row {index}", dict(row) if isinstance(row, dict) else row)
            except McpArgumentError as error:
                if self._keys is None:
                    raise refusal(f"{error} Give `key=`, so that the job need not store the row") from None
                content = None
            if self._keys is None:
                digest = hashlib.sha256(canonical_json(content)).hexdigest()[:32]
                seen[digest] += 1
                key = f"{UNKEYED}{digest}-{seen[digest]}"
            else:
                key = self._keys[index]
            # The rows of a map inside a row are that row's alone.
            inputs.append(RowInput(f"{key} in row {outer.id}" if outer else key, content))
        return inputs

    def workers(self, this_pass: Pass, indexes: list[int]) -> list[Worker]:
        return this_pass.one_row_each(self.do, indexes)

    async def do(self, this_pass: Pass, index: int) -> None:
        """Call the user's function on one row, in that row's scope, and record how the row ends."""
        states, run = this_pass.ledger.states, this_pass.scope.run
        before = states[index]
        outer = this_pass.scope.row
        # Only `resume(unknown=True)` enters a row that was unknown. That holds for the maps inside the row too.
        again = before is State.UNKNOWN or bool(outer and outer.again)
        row = RowScope(self._ids.get(index), self._warned_of, again=again)
        states[index] = State.UNKNOWN
        try:
            with scopes.inside(this_pass.session, this_pass.scope._replace(row=row)):
                value = await self._call_function(self._rows[index], this_pass.concurrency)
            if run and not row.unapplied_plans:
                value = storable(f"what `{self.name}` returns", value)
        except Exception as error:
            state = _state_after(error, row)
            is_skipped = state is State.SKIPPED
            this_pass.settle(index, before if before is State.UNKNOWN else state, None if is_skipped else error)
            return
        except BaseException:
            has_left = row.is_in_doubt or (row.has_written and run is None)
            states[index] = State.UNKNOWN if has_left else before
            raise
        finally:
            row.open = False
            if outer:
                outer.include(row)
        self._end(this_pass, index, row, value)

    def _end(self, this_pass: Pass, index: int, row: RowScope, value: Any) -> None:
        """Record the state of a row whose function has returned, and queue its value for storing if it is done.

        It is not done if one of its calls gave a failure that nobody raised, is still under way, or was only planned;
        nor if a map or a job inside it is unfinished.
        """
        failure = row.uncaught or next(iter(row.unfinished.values()), None)
        if failure:
            this_pass.settle(index, State.UNKNOWN if row.is_in_doubt else State.FAILED, value)
            this_pass.ledger.reasons[index] = failure.reason or ""
        elif row.calls_under_way:
            this_pass.settle(
                index, State.UNKNOWN, McpError("It returned while calls of its own were under way. Await them.")
            )
        elif row.unapplied_plans:
            this_pass.settle(index, State.PLANNED, value)
        else:
            this_pass.settle(index, State.DONE, value)
            if row.id is not None and not this_pass.scope.plan:
                self._finished.append(RowEnd(row.id, value))
                self._storing = self._storing or asyncio.ensure_future(self._store_soon(this_pass))

    async def _call_function(self, row: Any, concurrency: int) -> Any:
        """Call the user's function and return its value: in a thread if it blocks, and awaited if it is async."""
        if self._blocks:
            self._threads = self._threads or ThreadPoolExecutor(concurrency, "codemode-map")
            in_context = partial(contextvars.copy_context().run, _call_in_thread, self._function, row)
            value = await asyncio.get_running_loop().run_in_executor(self._threads, in_context)
        else:
            value = self._function(row)
        if isinstance(value, Awaitable):
            self._blocks = False
            return await value
        return value

    async def _store_soon(self, this_pass: Pass) -> None:
        """Store finished rows every `_STORE_EVERY_S`, for as long as there are any."""
        while self._finished:
            await asyncio.sleep(_STORE_EVERY_S)
            await self._store(this_pass)
        self._storing = None

    async def _store(self, this_pass: Pass) -> None:
        """Store the rows that have finished so far."""
        run, left = this_pass.scope.run, len(self._finished)
        while run and left > 0:
            # They stay listed until they are stored, so that the last call of this leaves none behind.
            rows = self._finished[:_ROWS_AT_A_TIME]
            with contextlib.suppress(McpError):
                await this_pass.session.request(ops.EndRows(run.id, rows))
            del self._finished[: len(rows)]
            left -= len(rows)

    async def finish(self, this_pass: Pass) -> None:
        """End a pass: stop the threads and the timer, and store the last finished rows."""
        if self._threads:
            self._threads.shutdown(wait=False)
        if self._storing:
            self._storing.cancel()
        self._threads = self._storing = None
        self._warned_of.clear()
        await self._store(this_pass)


def _call_in_thread(function: Callable[[Any], Any], row: Any) -> Any:
    """Call a blocking function, and turn its StopIteration into a RuntimeError, as a coroutine would.

    An asyncio future cannot hold a StopIteration, so on Python 3.11 the row would never end.
    """
    try:
        return function(row)
    except StopIteration as error:
        raise RuntimeError("The function raised StopIteration.") from error


def _changed_function(label: str, rows: int) -> str:
    """Write the notice that finished rows are not entered again, though their function has changed."""
    return (
        f"{label}: this function, or a value that it uses, has changed since it finished {count_of(rows, 'row')}. "
        "Finished rows are not entered again. If this is another step, give the function or the job another name."
    )


def _repeated_rows(label: str, rows: int) -> str:
    """Write the notice that finished rows are not entered again by a second map of one function in one run."""
    return (
        f"{label}: an earlier map of this run has had {count_of(rows, 'finished row')} of these. Finished rows are not "
        'entered again. If this is another step, give it keys of its own, as in `key=lambda row: [month, row["id"]]`.'
    )


def _state_after(error: Exception, row: RowScope) -> State:
    """Decide the state of a row whose function has raised: unknown, skipped, not sent or failed."""
    if row.is_in_doubt:
        return State.UNKNOWN
    outcome = carried_by(error)
    # A missing result can make a later call's arguments wrong. Any other error of a call has a cause of its own.
    is_of_another_call = outcome is not None and not isinstance(error, McpArgumentError)
    if State.SKIPPED in row.states and not (is_of_another_call or isinstance(error, McpJobError)):
        # It needed the result of a call that the user has left out.
        return State.SKIPPED
    return State.NOT_SENT if outcome and outcome.state is State.NOT_SENT and not row.has_written else State.FAILED


def _unwrap_partial(function: Any) -> Any:
    return _unwrap_partial(function.func) if isinstance(function, partial) else function


def _step_name(function: Callable[[Any], Any]) -> str:
    """Return the name that tells this map's rows from those of the job's other maps: its function's name.

    If that is renamed, the rows are entered again, and their calls are still answered from memory.
    """
    inner = _unwrap_partial(function)
    name = str(getattr(inner, "__name__", type(inner).__name__))
    if name == "<lambda>":
        name += " " + " ".join(inner.__code__.co_names)
    return name


def _take_keys(steps: Steps, name: str, function: Callable[[Any], Any], keys: list[str]) -> set[str]:
    """Record that a step has these keys, and return those that it has had before in this run.

    Raises if another function of that name has had one of them.
    """
    earlier_function, used = steps.setdefault(name, (function, set()))
    repeated = next((key for key in keys if key in used), None) if earlier_function != function else None
    if repeated is not None:
        row = "one of these rows" if repeated.startswith(UNKEYED) else f"the key {repeated!r:.80}"
        raise refusal(
            f"Another function called `{name.split()[0]}` has had {row} in "
            "this run, and the job could not tell them apart. Give each its own name, or its own keys"
        )
    had_before = used.intersection(keys)
    used.update(keys)
    steps[name] = function, used
    return had_before
