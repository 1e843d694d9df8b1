"""The record of what became of each row of a batch, and the DataFrames that are made from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codemode.client.many.results import RowState
from codemode.client.many.rows import Rows
from codemode.client.stored_values import as_tool_result
from codemode.delivery.outcome import NOTHING_LEFT
from codemode.results.tool_result import McpToolResult

if TYPE_CHECKING:
    from pandas import DataFrame

_NO_RESULT = {
    RowState.NOT_SENT: "Not sent.",
    RowState.UNKNOWN: "It was under way, and may have run.",
    RowState.PLANNED: "It is only planned.",
    RowState.SKIPPED: "It was skipped.",
}
_ANSWERED = (RowState.FAILED, RowState.UNKNOWN)


@dataclass
class RowLedger:
    """Each row's input, state and outcome. It pickles, as part of an McpResults."""

    label: str
    rows: Rows
    states: list[RowState]
    # A result or an error for each row, or None. Apart from the list, which its user may sort or cut.
    outcomes: list[Any]
    # For `agent.map`: why a row is unfinished whose function returned.
    reasons: dict[int, str] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return all(state in NOTHING_LEFT for state in self.states)

    def to_frame(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Build a DataFrame of the input, with each result's fields and an `error` column beside it."""
        from codemode.results.frames import import_pandas, plain_errors

        pandas = import_pandas()
        from codemode.results.result_columns import result_columns

        frame = self.input_frame()
        index, frame = frame.index, frame.reset_index(drop=True)
        if "error" in frame.columns:
            frame = frame.rename(columns={"error": _free_name("error", "_input", frame.columns)})
        pairs = list(zip(self.states, self.outcomes, strict=True))
        results = [_as_result(outcome) if state is RowState.DONE else None for state, outcome in pairs]
        inputs = [[item] if self.rows.plain else list(item.values()) for item in self.rows.items]
        with plain_errors():
            columns = result_columns(self.label, results, inputs, path, layout)
        added = _under_free_names(columns.items(), {*frame.columns, "error"})
        added["error"] = pandas.Series([self._error(place) for place in range(len(pairs))], dtype=object)
        joined: DataFrame = pandas.concat([frame, pandas.DataFrame(added)], axis=1)
        joined.index = index
        return joined

    def _error(self, place: int) -> str | None:
        """Return the text for a row's `error` column, or None if the row is done."""
        state, outcome = self.states[place], self.outcomes[place]
        if state is RowState.DONE:
            return None
        why = _NO_RESULT.get(state, "It failed.")
        if isinstance(outcome, BaseException):
            why = str(outcome) or type(outcome).__name__
        elif state in _ANSWERED:
            # A pickle of version 0.2.0 has no reasons.
            why = vars(self).get("reasons", {}).get(place) or getattr(outcome, "failure", None) or why
        return f"unknown: {why}" if state is RowState.UNKNOWN else why

    def concat(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Build one DataFrame of all the results' tables, with each row beside its input's columns."""
        from codemode.results.concatenation import concatenated
        from codemode.results.frames import import_pandas, plain_errors

        pandas = import_pandas()
        done = {
            place: _as_result(self.outcomes[place]) for place, state in enumerate(self.states) if state is RowState.DONE
        }
        with plain_errors():
            rows, places = concatenated(self.label, done, len(self.states), path, layout)
        frame = self.input_frame().iloc[places]
        added = pandas.DataFrame(_under_free_names(rows.items(), {*frame.columns, *frame.index.names}), rows.index)
        joined: DataFrame = pandas.concat([frame.reset_index(drop=True), added], axis=1)
        joined.index, joined.attrs = frame.index, rows.attrs
        return joined

    def input_frame(self) -> DataFrame:
        """Return the rows that were given as a DataFrame, with their index."""
        import pandas

        from codemode.results.column_types import column

        rows = self.rows
        frame: DataFrame
        if rows.pandas is not None and rows.pandas.ndim == 2:
            frame = rows.pandas.copy()
        elif rows.pandas is not None and rows.plain:
            frame = rows.pandas.to_frame(rows.name or "value")
        else:
            given = [{rows.name or "value": item} for item in rows.items] if rows.plain else rows.items
            names = dict.fromkeys(name for row in given for name in row)
            columns = {name: column([row.get(name) for row in given]) for name in names}
            frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(given)))
            frame.index = frame.index if rows.pandas is None else rows.pandas.index
        return frame


def _under_free_names(columns: Iterable[tuple[Any, Any]], taken: set[Any]) -> dict[Any, Any]:
    """Rename the results' columns where needed, with `_result` after each name that is taken."""
    named: dict[Any, Any] = {}
    for name, cells in columns:
        free_name = _free_name(name, "_result", taken)
        taken.add(free_name)
        named[free_name] = cells
    return named


def _free_name(name: Any, suffix: str, taken: Any) -> Any:
    while name in taken:
        name = f"{name}{suffix}"
    return name


def _as_result(outcome: Any) -> McpToolResult:
    """Wrap what a function of `agent.map` returned as a tool's result, so that it is read in the same way."""
    if isinstance(outcome, McpToolResult):
        return outcome
    written = as_tool_result("the row's value", outcome)
    return McpToolResult(written["content"], written.get("structuredContent"))
