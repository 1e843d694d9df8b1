"""Makes a frame's columns. A type comes from the layout, else from the server, else from cells that are text."""

import contextlib
import operator
from typing import Any

from codemode.base.names import suggestion
from codemode.results import cells as text_cells
from codemode.results.cells import MisfitError, Spelling, spelling_of
from codemode.results.column_types import CONVERSION_ERRORS, CONVERSIONS, as_sent, column
from codemode.results.readers.large_csv import ArrowRows
from codemode.results.reading import quoted
from codemode.results.tables import Table
from codemode.results.vocabulary import names_a_version

Series = Any
Types = dict[str, str]
_READ_FROM_TEXT = (None, "text", "boolean", "number", "decimal-comma")


def columns_of(table: Table, names: list[Any]) -> tuple[list[Series], Types]:
    """Build a Series for each column, and return them with the layout `types` that would reproduce them.

    Raises ValueError for a cell that does not fit the type that the layout states.
    """
    stated = dict(table.layout.types or {})
    known = list(map(str, names))
    for name in stated if table.rows or names else ():
        if name not in known:
            hint = suggestion(name, known) or f" It has {quoted(', '.join(known), 200)}."
            raise ValueError(f"The layout gives a type for {quoted(name)}, and this result has no such column.{hint}")
    if not table.is_text:
        declared = dict(zip(table.names or (), table.declared, strict=False))
        by_place = table.declared if table.declared and not table.has_records else [declared.get(n, "") for n in names]
        columns = [
            _stated(cells, name, stated[name]) if name in stated else column(cells, server_type)
            for cells, name, server_type in zip(_cells(table, names), known, by_place, strict=True)
        ]
        return columns, stated
    return _text_columns(table, known, stated)


def _cells(table: Table, names: list[Any]) -> list[list[Any]]:
    """Transpose the table's rows into a list of cells for each column. Missing cells are None."""
    keys = names if table.has_records else range(len(names))
    # Most tables have every cell, which is the quickest to take.
    with contextlib.suppress(LookupError):
        return [list(map(operator.itemgetter(key), table.rows)) for key in keys]
    if table.has_records:
        return [[row.get(name) for row in table.rows] for name in names]
    return [[row[place] if place < len(row) else None for row in table.rows] for place in keys]


def _text_columns(table: Table, names: list[str], stated: Types) -> tuple[list[Series], Types]:
    """Build the columns of a table that was text, inferring a type for each that the layout does not state."""
    layout = table.layout
    spelling = spelling_of(layout.format, layout.delimiter, layout.nulls)
    kinds = [stated.get(name) for name in names]
    declared = table.declared or [""] * len(names)
    columns: list[Series] = [None] * len(names)
    # The cells of each column that is still to be made. Those of a large table are only its distinct ones.
    texts: dict[int, list[str]] = {}
    places: dict[int, Any] = {}
    if isinstance(table.rows, ArrowRows):
        from codemode.results.large_columns import distinct_cells, quick_column

        for place, cells in enumerate(table.rows.table.columns):
            needs_a_look = declared[place] or names_a_version(names[place])
            quick = None if needs_a_look else quick_column(cells, kinds[place], spelling)
            if quick:
                kinds[place], columns[place] = quick
            else:
                texts[place], places[place] = distinct_cells(cells)
    else:
        texts = dict(enumerate(_cells(table, names)))
    inferred = text_cells.infer_types(
        [names[at] for at in texts], [set(cells) for cells in texts.values()], [declared[at] for at in texts], spelling
    )
    for (place, cells), kind in zip(texts.items(), inferred, strict=True):
        if names[place] in stated:
            columns[place] = _stated_text(cells, names[place], stated[names[place]], spelling, places.get(place))
        else:
            columns[place] = column(text_cells.convert(cells, kind, spelling), declared[place])
            # A type that the server declares is the server's to change.
            kinds[place] = None if declared[place] else kind
        if place in places:
            columns[place] = columns[place].take(places[place]).reset_index(drop=True)
    return columns, stated | {name: kind for name, kind in zip(names, kinds, strict=True) if kind}


def _stated_text(cells: list[str], name: str, kind: str, spelling: Spelling, places: Any) -> Series:
    """Convert a column of text to the type that the layout states.

    Raises ValueError, naming the row that does not fit.

    For a large table, `cells` holds only distinct values and `places` has each row's index into them. Otherwise
    `places` is None.
    """
    try:
        if kind in _READ_FROM_TEXT:
            return as_sent(text_cells.convert(cells, kind, spelling))
        nulls = spelling.nulls_among_numbers()
        return _converted([None if cell.strip() in nulls else cell.strip() for cell in cells], kind)
    except MisfitError as error:
        place = next(at for at, cell in enumerate(cells) if error.cell in (cell, cell.strip()))
        raise _misfit(name, kind, error.cell, place if places is None else int((places == place).argmax())) from None


def _stated(cells: list[Any], name: str, kind: str) -> Series:
    """Convert a column to the type that the layout states. Raises ValueError, naming the row that does not fit."""
    try:
        return _converted(cells, kind)
    except MisfitError as error:
        raise _misfit(name, kind, error.cell, cells.index(error.cell)) from None


def _converted(cells: list[Any], kind: str) -> Series:
    """Convert cells to `kind`. If that fails, bisect to find the first bad cell, and raise MisfitError with it."""
    convert = CONVERSIONS[kind]
    with contextlib.suppress(*CONVERSION_ERRORS):
        return convert(cells)
    fits, fails = 0, len(cells)
    while fails - fits > 1:
        middle = (fits + fails) // 2
        try:
            convert(cells[:middle])
            fits = middle
        except CONVERSION_ERRORS:
            fails = middle
    raise MisfitError(cells[fits])


def _misfit(name: str, kind: str, cell: Any, place: int) -> ValueError:
    return ValueError(
        f"Row {place + 1:,} has {quoted(str(cell), 80)} in the column {quoted(name, 80)}, which the layout says is "
        f'{kind}. Give it another type, such as "text".'
    )
