"""Applies a layout to parsed data. It is strict, knows no vocabulary, and accounts for whatever it leaves out."""

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from codemode.results import paths
from codemode.results.cells import records_of
from codemode.results.layout import Doubt, Layout
from codemode.results.objects import all_of
from codemode.results.parsing import parse_result
from codemode.results.reading import Reading, Stream, TextTable, column_names, quoted, ragged, stacked


@dataclass(frozen=True)
class Table:
    """Rows found in a result, with the layout that found them and whatever stood around them."""

    layout: Layout
    # All dicts, or all sequences of cells.
    rows: Sequence[Any]
    # None where the rows have keys, or the columns only numbers.
    names: Sequence[Any] | None = None
    # The type that the server declares for each of `names`, as it spelt it; or "".
    declared: Sequence[str] = ()
    # Whether the cells are text that has yet to be given types.
    is_text: bool = False
    # The data around the rows, and the words around that.
    rest: dict[Any, Any] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    # False for one record, or plain values, which a frame can hold but which nobody would call a table.
    is_sure: bool = True
    doubts: Sequence[Doubt] = ()

    @property
    def has_records(self) -> bool:
        return bool(self.rows) and isinstance(self.rows[0], dict)

    def columns(self) -> list[Any]:
        """Return the names of the columns, in order."""
        if self.has_records:
            return list(dict.fromkeys(itertools.chain.from_iterable(self.rows)))
        if self.names is None:
            return list(range(max(map(len, self.rows), default=0)))
        return list(self.names)

    def record(self, index: int) -> dict[Any, Any]:
        """Return one row, with its cells as they were sent."""
        row = self.rows[index]
        return row if isinstance(row, dict) else dict(zip(self.names or itertools.count(), row, strict=False))


class MisfitLayoutError(ValueError):
    """A result is not as its layout says."""


def apply_layout(layout: Layout, reading: Reading, first_page: Table | None = None) -> Table:
    """Extract the table at the layout's `rows`. A later page may leave out the columns that `first_page` declared."""
    remarks, formats = list(reading.remarks), [reading.format]

    def decode(text: str) -> Any:
        inner = parse_result([], text, layout)
        remarks.extend(inner.remarks)
        formats.append(inner.format)
        return inner.value

    if isinstance(reading.value, Stream) and not reading.value:
        return Table(layout, [], remarks=remarks)
    found, rest = paths.split(reading.value, layout.rows or "", decode)
    if layout.shape == "grouped":
        found = _ungrouped(found, layout)
    actual = found.format if isinstance(found, TextTable) else formats[-1]
    is_empty = found is None or found == []
    # JSON is YAML too, and a list of texts may have been sent a line each.
    is_also = actual == "json" and (layout.format == "yaml" or (layout.format == "lines" and all_of(str, found)))
    # Items are fields with a title.
    is_also = is_also or (actual, layout.format) == ("items", "fields")
    if layout.format not in (None, actual) and not is_empty and not is_also:
        raise _misfit(layout, f"it is {actual}, not {layout.format}")
    layout = layout._replace(format=layout.format or actual)
    table = _of_text(found, layout) if isinstance(found, TextTable) else _SHAPES[layout.shape or "list"](found, layout)
    if isinstance(layout.header, str) or layout.types_from:
        table = _with_declared_columns(table, lambda path: _declared(reading.value, path, decode), first_page)
    if table.names is not None and not table.has_records and not table.is_text:
        _check_widths(table.rows, len(table.names))
    if table.rest:
        rest = rest | {layout.rows: table.rest} if layout.rows else table.rest
    return replace(table, rest=rest, remarks=[*remarks, *table.remarks])


def _misfit(layout: Layout, problem: str) -> MisfitLayoutError:
    place = f" at {quoted(layout.rows)}" if layout.rows else ""
    return MisfitLayoutError(f"This result does not fit the layout {layout.to_source()}{place}: {problem}.")


def _of_text(text: TextTable, layout: Layout) -> Table:
    """Apply a layout's `header`, `skip` and `footer` to a table that was text."""
    rows = text.rows
    remarks: list[str] = []
    # The readers of lines have left these out already.
    if text.format not in ("csv", "lines") and (layout.skip or layout.footer):
        body, remarks = _trimmed(rows[1:], layout)
        rows = [rows[0], *body]
    header = True if layout.header is None else layout.header
    if text.format not in ("csv", "markdown", "html", "grid", "aligned") and not isinstance(header, list):
        header = True
    width = len(rows[0])
    if isinstance(header, list):
        if len(header) != width:
            raise _misfit(layout, f"it has {width:,} columns, and `header` names {len(header):,}")
        # Only a CSV can lack headings. One that begins with these very names has them.
        has_headings = text.format != "csv" or [cell.strip() for cell in rows[0]] == header
        if has_headings and list(rows[0]) != header:
            remarks.append(", ".join(rows[0]))
        names, body = header, rows[1:] if has_headings else rows
    elif isinstance(header, str) or not header:
        names, body = list(range(width)), rows
    else:
        names, body = _names_from(rows, header, layout), rows[header:]
    used = layout._replace(header=header, delimiter=text.delimiter)
    declared = text.declared or [""] * width
    return Table(used, body, names, declared, is_text=True, remarks=remarks, is_sure=not text.is_record)


def _names_from(rows: Sequence[Sequence[Any]], height: int, layout: Layout) -> list[Any]:
    """Join `height` rows of headings into one name for each column.

    Above the last row of headings, a blank continues the heading on its left.
    """
    if len(rows) < height:
        raise _misfit(layout, "it has fewer rows than `header` asks for")
    *upper, last = [["" if cell is None else str(cell).strip() for cell in row] for row in rows[:height]]
    spanned = [list(itertools.accumulate(row, _own_or_left)) for row in upper]
    stacks = itertools.zip_longest(*spanned, last, fillvalue="")
    return column_names(" ".join(filter(None, stack)) for stack in stacks)


def _own_or_left(left: str, cell: str) -> str:
    return cell or left


def _trimmed(rows: Sequence[Any], layout: Layout) -> tuple[Sequence[Any], list[str]]:
    """Return the rows without those that `skip` and `footer` leave out, and those as text."""
    start, end = layout.skip or 0, len(rows) - (layout.footer or 0)
    if start > end:
        raise _misfit(layout, f"it has only {len(rows):,} rows")
    if not (layout.skip or layout.footer):
        return rows, []
    return rows[start:end], [str(row) for row in (*rows[:start], *rows[end:])]


def _of_list(found: Any, layout: Layout) -> Table:
    """Make a table of a list of records, of lists, or of plain values."""
    # Go writes an empty list as null.
    found = [] if found is None else found
    if not isinstance(found, list | tuple):
        hint = ' For one row, add "shape": "record"' if isinstance(found, dict) else ""
        raise _misfit(layout, f"there is no list, but {quoted(str(found), 200)}.{hint}".rstrip("."))
    items, remarks = _trimmed(found, layout)
    kinds = set(map(type, items))
    names = layout.header if isinstance(layout.header, list) else None
    if TextTable in kinds:
        items = [records_of(item) if isinstance(item, TextTable) else item for item in items]
    if kinds == {dict, type(None)}:
        items = [item or {} for item in items]
    elif kinds and kinds <= {list, tuple}:
        return replace(_of_grid(items, layout), remarks=remarks)
    elif kinds - {dict}:
        return Table(layout, [[item] for item in items], names or ["value"], remarks=remarks, is_sure=False)
    if names is None:
        return Table(layout, items, remarks=remarks)
    return replace(_picked(items, names, layout), remarks=remarks)


def _picked(records: Sequence[dict[Any, Any]], names: list[Any], layout: Layout) -> Table:
    """Build a table of only the named fields of each record. The other fields go into its `rest`."""
    for name in names if records else ():
        if not any(name in record for record in records):
            raise _misfit(layout, f"no row has the field {quoted(name)}")
    others = ({key: cell for key, cell in record.items() if key not in names} for record in records)
    rest = {place: fields for place, fields in enumerate(others) if fields}
    return Table(layout, [[record.get(name) for name in names] for record in records], names, rest=rest)


def _of_grid(rows: Sequence[Sequence[Any]], layout: Layout) -> Table:
    """Make a table of a list of lists, with the names that the layout's `header` gives or points to."""
    header = layout.header
    if isinstance(header, list):
        return Table(layout, rows, header)
    if not header or isinstance(header, str):
        return Table(layout, rows, is_sure=bool(header))
    names = _names_from(rows, header, layout)
    # A spreadsheet's row stops at its last value.
    return Table(layout, [[*row, *[None] * (len(names) - len(row))] for row in rows[header:]], names)


def _of_record(found: Any, layout: Layout) -> Table:
    """Build a table from one object, or from a stream of objects that a server has not wrapped in a list."""
    if isinstance(found, dict):
        record = {key: records_of(item) if isinstance(item, TextTable) else item for key, item in found.items()}
        return replace(_of_list([record] if record else [], layout), is_sure=False)
    return _of_list(found if isinstance(found, list | tuple | None) else [found], layout)


def _of_keyed(found: Any, layout: Layout) -> Table:
    """Build a table from an object that has each row under a key.

    Keys that say something new go in the column `key`.
    """
    found = found or {}
    if not isinstance(found, dict):
        raise _misfit(layout, f"there is no object, but {quoted(str(found), 200)}")
    if not all(isinstance(row, dict) for row in found.values()):
        return Table(
            layout, list(found.items()), layout.header if isinstance(layout.header, list) else ["key", "value"]
        )
    are_inside = all(str(key) in map(str, row.values()) for key, row in found.items())
    if are_inside or counts_up(found):
        return _of_list(list(found.values()), layout)
    name = _key_column(found.values())
    return _of_list([{name: key, **row} for key, row in found.items()], layout)


def _key_column(rows: Collection[Container[Any]]) -> str:
    """Name the column for the keys under which rows were filed, so that it replaces none of theirs."""
    name = "key"
    while any(name in row for row in rows):
        name += "_"
    return name


def _ungrouped(found: Any, layout: Layout) -> list[Any] | TextTable:
    """Stack the tables that an object has under its keys, with those keys as the first column."""
    groups = found or {}
    if not isinstance(groups, dict):
        raise _misfit(layout, "there are no tables under keys or headings")
    tables = list(groups.values())
    if all_of(TextTable, tables):
        name = _key_column([table.names() for table in tables])
        return stacked([_with_column(table, name, str(key)) for key, table in groups.items()])
    for key, rows in groups.items():
        if rows not in (None, []) and not all_of(dict, rows):
            raise _misfit(layout, f"there is no list of records under {quoted(str(key))}")
    name = _key_column([row for rows in tables for row in rows or ()])
    return [{name: key, **row} for key, rows in groups.items() for row in rows or ()]


def _with_column(table: TextTable, name: str, cell: str) -> TextTable:
    return replace(table, rows=[[name, *table.names()], *([cell, *row] for row in table.rows[1:])])


def counts_up(keys: Iterable[Any]) -> bool:
    """Return whether the keys are 0, 1, 2 and so on."""
    return all(str(key) == str(place) for place, key in enumerate(keys))


def _of_columns(found: Any, layout: Layout) -> Table:
    """Build a table from columns, each a list, or an object from row to cell.

    `header` may pick some. A column that is null is left out.
    """
    if isinstance(found, list | tuple) and all(isinstance(column, list | tuple) for column in found):
        return _of_list(list(itertools.zip_longest(*found)), layout)
    if not isinstance(found, dict):
        raise _misfit(layout, f"there are no columns, but {quoted(str(found), 200)}")
    wanted = layout.header if isinstance(layout.header, list) else list(found)
    for name in wanted:
        if name not in found:
            raise _misfit(layout, f"there is no column {quoted(str(name))}")
    columns = {name: found[name] for name in wanted if found[name] is not None}
    first: Any = next(iter(columns.values()), [])
    for name, cells in columns.items():
        is_alike = isinstance(cells, dict) == isinstance(first, dict) and isinstance(cells, list | tuple | dict)
        if not is_alike or len(cells) != len(first) or (isinstance(cells, dict) and cells.keys() != first.keys()):
            raise _misfit(layout, f"{quoted(str(name))} does not have a cell for each row")
    lists = [[cells[key] for key in first] if isinstance(cells, dict) else cells for cells in columns.values()]
    rest = {name: item for name, item in found.items() if name not in columns}
    if isinstance(first, dict) and not counts_up(first):
        return Table(layout, list(zip(first, *lists, strict=True)), ["key", *columns], rest=rest)
    return Table(layout, list(zip(*lists, strict=True)), list(columns), rest=rest, is_sure=len(columns) > 1)


_SHAPES: dict[str, Callable[[Any, Layout], Table]] = {
    "list": _of_list,
    "record": _of_record,
    "keyed": _of_keyed,
    "grouped": _of_list,
    "columns": _of_columns,
}


def _declared(value: Any, path: str, decode: Callable[[str], Any]) -> Any:
    """Return the column names or types at `path`. The whole reply may be text inside a wrapper."""
    try:
        return paths.value_at(value, path)
    except paths.PathError:
        key, inner_path = paths.first_key(value, path)
        if key is paths.EACH or not inner_path:
            raise
        inner = value[key]
        return _declared(decode(inner) if isinstance(inner, str) else inner, inner_path, decode)


def _with_declared_columns(table: Table, at: Callable[[str], Any], first_page: Table | None) -> Table:
    """Give a table the names and types at the layout's `header` and `types_from` paths, or else the first page's."""
    layout = table.layout
    try:
        names = at(layout.header) if isinstance(layout.header, str) else table.columns()
        types = at(layout.types_from) if layout.types_from else {}
    except paths.PathError:
        if first_page is None:
            raise
        names, types = None, {}
    if first_page is not None and not names:
        return replace(table, names=first_page.names, declared=first_page.declared)
    if not isinstance(names, list | tuple | dict) or not all(isinstance(name, str | int) for name in names):
        raise _misfit(layout, f"there is no list of names at {quoted(str(layout.header))}")
    if isinstance(types, dict):
        types = [types.get(name) for name in names]
    if not isinstance(types, list | tuple) or len(types) != len(names):
        raise _misfit(layout, f"there is not one type for each column at {quoted(str(layout.types_from))}")
    if table.is_text:
        _check_widths(table.rows[:1], len(names))
    return replace(table, names=list(names), declared=[str(name or "") for name in types])


def _check_widths(rows: Sequence[Sequence[Any]], width: int) -> None:
    if set(map(len, rows)) - {width}:
        number, row = next((number, row) for number, row in enumerate(rows, 1) if len(row) != width)
        raise ragged(f"Row {number:,}", str(row), len(row), width)
