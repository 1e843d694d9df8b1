"""What became of each row of a batch, and that as a frame beside its input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from codemode.client.many.results import RowState
from codemode.client.many.rows import Rows

if TYPE_CHECKING:
    from pandas import DataFrame

_NO_RESULT = {RowState.NOT_SENT: "Not sent.", RowState.UNKNOWN: "It was under way, and may have run."}


@dataclass
class RowLedger:
    label: str
    rows: Rows
    states: list[RowState]
    # A result or an error for each row, or None. Apart from the list, which its user may sort or cut.
    outcomes: list[Any]

    @property
    def complete(self) -> bool:
        return all(state is RowState.DONE for state in self.states)

    def to_frame(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        from codemode.results.frames import import_pandas, plain_errors

        pandas = import_pandas()
        from codemode.results.result_columns import result_columns

        frame = self.input_frame()
        index, frame = frame.index, frame.reset_index(drop=True)
        if "error" in frame.columns:
            frame = frame.rename(columns={"error": _free_name("error", "_input", frame.columns)})
        pairs = list(zip(self.states, self.outcomes, strict=True))
        results = [outcome if state is RowState.DONE else None for state, outcome in pairs]
        inputs = [[item] if self.rows.plain else list(item.values()) for item in self.rows.items]
        with plain_errors():
            columns = result_columns(self.label, results, inputs, path, layout)
        added = _under_free_names(columns.items(), {*frame.columns, "error"})
        added["error"] = pandas.Series([_error(state, outcome) for state, outcome in pairs], dtype=object)
        joined: DataFrame = pandas.concat([frame, pandas.DataFrame(added)], axis=1)
        joined.index = index
        return joined

    def concat(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        from codemode.results.concatenation import concatenated
        from codemode.results.frames import import_pandas, plain_errors

        pandas = import_pandas()
        done = {place: self.outcomes[place] for place, state in enumerate(self.states) if state is RowState.DONE}
        with plain_errors():
            rows, places = concatenated(self.label, done, len(self.states), path, layout)
        frame = self.input_frame().iloc[places]
        added = pandas.DataFrame(_under_free_names(rows.items(), {*frame.columns, *frame.index.names}), rows.index)
        joined: DataFrame = pandas.concat([frame.reset_index(drop=True), added], axis=1)
        joined.index, joined.attrs = frame.index, rows.attrs
        return joined

    def input_frame(self) -> DataFrame:
        """The rows that were given, with their index."""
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
    """The results' columns, with `_result` after each name that is taken."""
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


def _error(state: RowState, outcome: Any) -> str | None:
    if state is RowState.DONE:
        return None
    return _NO_RESULT[state] if outcome is None else str(outcome) or type(outcome).__name__
