"""The list that `map`, `pages` and a plan give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from codemode.base.text import inert, one_line
from codemode.client.pending import PendingCall
from codemode.client.sync import run_blocking
from codemode.delivery.outcome import State
from codemode.errors import McpArgumentError
from codemode.results.tool_result import McpToolResult

if TYPE_CHECKING:
    from pandas import DataFrame


# Pickles of version 0.2.0 look for it here.
RowState = State
_MAX_ITEMS_SHOWN = 20


class Ledger(Protocol):
    """The record behind an McpResults: each row's state, and how to make a frame of them. It pickles."""

    label: str
    states: list[RowState]

    @property
    def complete(self) -> bool: ...

    def to_frame(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame: ...

    def concat(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame: ...


class Work(Protocol):
    """What can send the calls that an McpResults still lacks."""

    # Whether they were written to block, so that `resume` is too.
    blocking: bool

    async def resume(self, *, failed: bool, unknown: bool) -> McpResults: ...


class McpResults(list[McpToolResult]):
    """One item for each row or page, in order: its result; with `return_exceptions` its error; or else None.

    .states       for each item: "done", "failed", "unknown" (it may have run) or "notSent"
    .resume()     sends what is left, and fills in this same list
    .to_frame()   for `map`, the input beside the results; for `pages`, all the rows
    .concat()     for a `map` whose results are tables, all their rows
    """

    def __init__(self, items: Iterable[Any], ledger: Ledger, work: Work | None = None) -> None:
        super().__init__(items)
        self._ledger = ledger
        self._work = work

    @property
    def states(self) -> list[str]:
        """For each item: "done", "failed", "unknown" (it may have run) or "notSent"; or "planned" or "skipped"."""
        return [state.value for state in self._ledger.states]

    def resume(self, *, failed: bool = False, unknown: bool = False) -> Any:
        """Send the rows that were not sent, and give this list again. Await it, unless it came from `agent.sync`.

        `failed=True` sends the failed rows too. `unknown=True` sends those that may have run, so check them first.
        """
        work = self._work
        if work is None:
            raise McpArgumentError(
                "These results are a copy, and cannot be resumed. Use a job to go on in another process."
            )

        def resuming() -> Coroutine[Any, Any, McpResults]:
            return work.resume(failed=failed, unknown=unknown)

        return run_blocking(resuming()) if work.blocking else PendingCall(resuming, f"{self._ledger.label}.resume")

    def to_frame(self, path: str | None = None, *, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Return the results as a DataFrame.

        For `map`: a row for each of the input's, with its index and columns, the result's fields, and `error`.

        For `pages`: the rows of all pages. `path`, such as "data.rows", says where in each result to look.
        `layout` says how to read each, as for one result.
        """
        return self._ledger.to_frame(path, layout)

    def concat(self, path: str | None = None, *, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Join the tables that a `map` returned: all their rows, each beside its input's columns and with its index.

        All are read with one layout. Warns with McpIncompleteWarning if a row has no result, or a result lacks rows.
        """
        return self._ledger.concat(path, layout)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show a long list as its counts and its first items, in a notebook or a model's cell."""
        if len(self) <= _MAX_ITEMS_SHOWN:
            printer.pretty(list(self))
            return
        states = self._ledger.states
        places = [place for place, state in enumerate(states) if state is not State.DONE][:3]
        shown = sorted({0, 1, 2, *places}) if len(states) == len(self) else range(3)
        lines = [f"  [{place}] {one_line(repr(self[place]), 200)}" for place in shown]
        more = f"  … {len(self) - len(lines):,} more. See .to_frame() and .states, or list(...) for all."
        printer.text("\n".join([inert(account_of(self)), *lines, more]))

    def __reduce__(self) -> tuple[Any, ...]:
        # As state, since an error among the items refers back to this list.
        return McpResults, ((), None), {"_ledger": self._ledger}, iter(self)


def is_complete(results: McpResults) -> bool:
    return results._ledger.complete


def account_of(results: McpResults) -> str:
    """Summarise the rows' states, as in "crm.enrich.map: 12 done, 1 unknown, 487 not sent"."""
    counts = Counter(results._ledger.states)
    parts = [f"{counts[state]:,} {state.name.lower().replace('_', ' ')}" for state in RowState if counts[state]]
    return f"{results._ledger.label}: {', '.join(parts) or 'nothing yet'}"


def resume_later_by(results: McpResults, *, blocking: bool) -> None:
    """Set whether `results.resume()` will block, or has to be awaited."""
    if results._work:
        results._work.blocking = blocking


def resumes_blocking(results: McpResults) -> bool:
    return bool(results._work and results._work.blocking)
