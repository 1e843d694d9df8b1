"""Reads a map's input, and builds each row's arguments.

All rows are read first, so that a bad one leaves nothing half done.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from codemode.base import names
from codemode.base.limits import too_deep
from codemode.errors import McpArgumentError
from codemode.schema.arguments import Parameters

Arguments = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None


class Rows(NamedTuple):
    """The input as it was when the map began."""

    items: list[Any]
    # Whether each is a plain value, rather than a mapping.
    plain: bool
    # Whether None is an empty cell. In a mapping somebody wrote it, so it is sent as null.
    is_table: bool
    # The pandas frame or series, for its index and types.
    pandas: Any = None
    # What a column of plain values is called.
    name: str | None = None


class _Row(dict[str, Any]):
    """A row as the user's function gets it: a dict with attribute access, which notes if an empty cell was read."""

    gave_an_empty_cell = False
    # Those of a named index. They can be asked for by name, and are not among the keys, so `{**row}` leaves them out.
    index_cells: Mapping[str, Any] = MappingProxyType({})

    def __missing__(self, name: str) -> Any:
        return self.index_cells[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.index_cells

    def __getitem__(self, name: str) -> Any:
        cell = super().__getitem__(name)
        self.gave_an_empty_cell |= cell is None
        return cell

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            return default
        return self[name]

    def _note_all_read(self) -> None:
        self.gave_an_empty_cell |= any(cell is None for cell in dict.values(self))

    def __iter__(self) -> Iterator[str]:
        self._note_all_read()
        return super().__iter__()

    def items(self) -> Any:
        self._note_all_read()
        return super().items()

    def values(self) -> Any:
        self._note_all_read()
        return super().values()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The row has no column {name!r}.{names.suggestion(name, list(map(str, self)))}")
        return self[name]


def refusal(problem: str) -> McpArgumentError:
    return McpArgumentError(f"{problem}. Nothing was sent.")


def read_rows(rows: Any) -> Rows:
    """Copy a map's input (a DataFrame, Arrow table, Series or iterable) into Rows.

    Libraries are recognised by what they offer, so that none is imported.
    """
    kind = type(rows)
    pandas = rows.copy() if hasattr(kind, "iloc") else None
    if hasattr(kind, "column_names") and hasattr(kind, "to_pylist"):
        if len(set(rows.column_names)) < len(rows.column_names):
            raise refusal("Two columns have the same name: rename or drop one")
        return Rows(rows.to_pylist(), plain=False, is_table=True)
    if hasattr(kind, "to_pylist"):
        return read_rows(rows.to_pylist())._replace(is_table=True)
    if hasattr(kind, "columns") and hasattr(kind, "to_dict"):
        if len(set(rows.columns)) < len(rows.columns):
            raise refusal("Two columns have the same name: rename or drop one")
        records = rows.to_dicts() if hasattr(kind, "to_dicts") else rows.to_dict("records")
        return Rows(records or [{} for _ in range(len(rows))], plain=False, is_table=True, pandas=pandas)
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise refusal(f"`map` takes a DataFrame, a Series or a list, not a {kind.__name__}")
    is_series = hasattr(kind, "to_frame") and hasattr(kind, "to_list")
    if is_series:
        items = kind.to_list(rows)
    elif isinstance(rows, Iterator):
        items = list(map(_snapshot, rows))
    else:
        items = list(rows)
    plain = not any(isinstance(item, dict | Mapping) for item in items)
    for index, item in enumerate(items):
        if isinstance(item, tuple) or not (plain or isinstance(item, dict | Mapping)):
            raise refusal(f'Row {index} is a {type(item).__name__}: write each row as {{"parameter": value}}')
    name = getattr(rows, "name", None) if is_series else None
    return Rows(items if plain else list(map(dict, items)), plain and bool(items), is_series, pandas, name or None)


def index_columns(rows: Rows) -> dict[str, list[Any]]:
    """Return the cells of each named level of a pandas index, which is data too, as after `set_index`."""
    if rows.pandas is None:
        return {}
    index, taken = rows.pandas.index, getattr(rows.pandas, "columns", ())
    levels = [(place, name) for place, name in enumerate(index.names) if isinstance(name, str) and name not in taken]
    return {name: index.get_level_values(place).tolist() for place, name in levels}


def index_parameters(rows: Rows, schema: dict[str, Any], given: Iterable[str]) -> list[str]:
    """Return the named levels of the index that the tool takes as parameters, and that nothing else fills."""
    parameters = {names.fold(name) for name in Parameters(schema).properties}
    if not rows.plain:
        own = {key for row in rows.items for key in row}
    elif rows.name:
        own = {rows.name}
    else:
        own = set()
    filled = {names.fold(str(name)) for name in (*given, *own)}
    taken = [name for name in index_columns(rows) if names.fold(name) in parameters - filled]
    # A Series must be left a parameter for its values.
    leaves_none_free = parameters <= {*map(names.fold, given), *map(names.fold, taken)}
    return [] if rows.plain and leaves_none_free else taken


def is_missing(cell: object) -> bool:
    """Return whether a cell is pandas' NA or NaT, or a NaN."""
    kind = type(cell)
    if kind is str or kind is int:
        return False
    return kind.__name__ in ("NAType", "NaTType") or (kind.__name__.startswith("float") and math.isnan(cell))  # type: ignore[arg-type]


def only_parameter(tool: str, schema: dict[str, Any], given: Iterable[str]) -> str:
    """Return the one free parameter that plain values fill. Raises if there is none, or several."""
    parameters, taken = Parameters(schema), set(map(names.fold, given))
    free = [name for name in parameters.required if names.fold(name) not in taken]
    free = free or [name for name in parameters.properties if names.fold(name) not in taken]
    if len(free) != 1:
        choice = f"could fill {', '.join(f'`{name}`' for name in free[:8])}" if free else "have no parameter to fill"
        raise refusal(
            f'Plain values {choice} of {tool}. Write each row as {{"parameter": value}}, or give the others as '
            "`arguments={...}`"
        )
    return free[0]


def arguments_of(
    rows: Rows, arguments: Arguments, parameter: str | None, from_index: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Build each row's arguments, without its empty cells.

    `parameter` takes the plain values, unless `arguments` is a function. `from_index` are index levels to send too.
    """
    levels = index_columns(rows)
    if callable(arguments):
        return _arguments_from_function(arguments, rows, levels)
    items = [{parameter: item} for item in rows.items] if rows.plain else rows.items
    for name in from_index:
        items = [{name: cell, **item} for cell, item in zip(levels[name], items, strict=True)]
    own = [_without_empty_cells(item, rows.is_table) for item in items]
    if not arguments:
        return own
    for index, row in enumerate(own):
        if repeated := row.keys() & arguments.keys():
            raise refusal(f"`{repeated.pop()}` is both in `arguments` and in row {index}: drop one")
    return [{**row, **arguments} for row in own]


def _arguments_from_function(
    function: Callable[[Any], Mapping[str, Any]], rows: Rows, levels: dict[str, list[Any]]
) -> list[dict[str, Any]]:
    """Build each row's arguments with the user's `arguments` function.

    A None that the function writes is sent as null. One that it passes on from an empty cell is left out.
    """
    made: list[Mapping[Any, Any]] = []
    may_pass_on: list[bool] = []
    for index, item in enumerate(rows.items):
        row = item if rows.plain else _row_of(item, {name: cells[index] for name, cells in levels.items()})
        made.append(_call_arguments_function(function, index, row))
        may_pass_on.append(rows.is_table and (row is None if rows.plain else row.gave_an_empty_cell))
    pairs = list(zip(made, may_pass_on, strict=True))
    # What is None for every row without an empty cell was written so for the others too.
    nulls = [{key for key, value in arguments.items() if value is None} for arguments, unsure in pairs if not unsure]
    written = set.intersection(*nulls) if nulls else set()
    return [
        {
            key: value
            for key, value in _without_empty_cells(arguments, False).items()
            if not (unsure and value is None and key not in written)
        }
        for arguments, unsure in pairs
    ]


def rows_for_a_function(rows: Rows) -> list[Any]:
    """Return the rows as a user's function gets them: empty cells are None, and columns are attributes too."""
    if rows.plain:
        return rows.items
    levels = index_columns(rows)
    return [_row_of(item, {name: cells[at] for name, cells in levels.items()}) for at, item in enumerate(rows.items)]


def _row_of(item: Mapping[Any, Any], index_cells: dict[str, Any]) -> _Row:
    row = _Row({key: None if is_missing(cell) else cell for key, cell in item.items()})
    row.index_cells = {name: None if is_missing(cell) else cell for name, cell in index_cells.items()}
    return row


def _call_arguments_function(function: Callable[[Any], Mapping[str, Any]], index: int, row: Any) -> Mapping[Any, Any]:
    """Call the user's `arguments` function on one row, and return a copy of the mapping that it gives."""
    try:
        made = function(row)
    except Exception as error:
        error.add_note(f"`arguments` failed on row {index}. Nothing was sent.")
        raise
    if not isinstance(made, Mapping):
        raise refusal(f"`arguments` gave a {type(made).__name__} for row {index}, where a dict is needed")
    arguments: dict[Any, Any] = _snapshot(dict(made))
    return arguments


def _snapshot(row: Any) -> Any:
    """Return a deep copy of a row, since a generator or a function may refill the same dict for each row."""
    return row if too_deep(row) else _copy(row)


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if type(value) is list else value


def _without_empty_cells(row: Mapping[Any, Any], is_table: bool) -> dict[str, Any]:
    return {key: cell for key, cell in row.items() if not (is_missing(cell) or (is_table and cell is None))}
