"""The columns that a `map`'s results add to its frame: one for each field of an object, else the column `result`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from codemode.results import paths
from codemode.results.cells import records_of
from codemode.results.columns import columns_of
from codemode.results.concatenation import warn_of_partial_results
from codemode.results.envelope import Envelope
from codemode.results.finding import find_table, layout_for
from codemode.results.frames import warn_of_doubts
from codemode.results.layout import FIELD_FORMATS, NO_LAYOUT, Layout, checked_layout
from codemode.results.parsing import parse_result, plain_value
from codemode.results.reading import TextTable, stacked
from codemode.results.tables import Table, apply_layout
from codemode.results.tool_result import McpToolResult

# Objects whose keys differ more than this are keyed by data, such as ids. A column for each would be nearly empty.
_SPARE_COLUMNS = 50
_COLUMNS_FOR_A_FIELD = 4


def result_columns(
    label: str, results: Sequence[Any], inputs: Sequence[Sequence[Any]], path: str | None, layout: object
) -> dict[Any, Any]:
    """Build a Series for each column of a map's frame.

    `results` has None for a row without one, and `inputs` has each row's own cells.
    """
    given = layout_for(path, layout)
    done = {place: result for place, result in enumerate(results) if result is not None}
    values = _values(done, given)
    way = path or given.rows
    if way:
        values = {place: _at(value, way, place) for place, value in values.items()}
    if values and all(_is_filed_under(value, inputs[place]) for place, value in values.items()):
        values = {place: next(iter(value.values())) for place, value in values.items()}
    are_fields = not _are_keyed_by_data(list(values.values()))
    fields = {
        place: value if are_fields and type(value) is dict else {"result": value} for place, value in values.items()
    }
    # Where each result is a table, the layout's types were for the columns of that.
    has_fields = any(type(value) is dict for value in values.values())
    table = Table(given if has_fields else NO_LAYOUT, [fields.get(place, {}) for place in range(len(results))])
    names = table.columns()
    _warn_of_lacks(label, done, given)
    return dict(zip(names, columns_of(table, names)[0], strict=True)) if names else {}


def _values(results: dict[int, Any], layout: Layout) -> dict[int, Any]:
    """Return each result's data. Text that holds none stays text."""
    values: dict[int, Any] = {}
    texts: dict[int, TextTable] = {}
    usual = NO_LAYOUT
    for place, result in results.items():
        if not isinstance(result, McpToolResult):
            values[place] = result
            continue
        value = result.data
        found = _read(result, place, layout, usual) if isinstance(value, str) or layout.format else None
        if isinstance(found, TextTable):
            texts[place] = found
            usual = usual if usual.format else Layout(found.format)
        elif isinstance(found, dict | list):
            value = found
        elif value == "" and any(block.get("type") != "text" for block in result.content):
            value = result
        values[place] = value
    return values | _typed_together(texts)


def _read(result: McpToolResult, place: int, given: Layout, usual: Layout) -> Any:
    """Return a result's data, or None.

    `usual` is the layout of those so far, which one may be too short to show alone.
    """
    if given.format:
        try:
            return _read_as(result, given)
        except ValueError as error:
            raise ValueError(f"Row {place:,}: {error}") from None
    if result.content and all(block.get("type") == "text" for block in result.content) and not result.text.strip():
        return None
    layouts = [given.over(checked_layout(result.layout))] if result.layout else [given]
    for layout in [*layouts, usual] if usual.format in FIELD_FORMATS else layouts:
        with contextlib.suppress(ValueError):
            return _read_as(result, layout)
    return None


def _read_as(result: McpToolResult, layout: Layout) -> Any:
    """Parse a result with a given layout, into a text table or a plain value."""
    reading = parse_result(result.content, result.structured_content, layout)
    text = reading.value
    if not isinstance(text, TextTable):
        return plain_value(reading)
    table = apply_layout(layout._replace(rows=""), reading)
    names = list(map(str, table.columns()))
    # A column that the layout types must not be given another type first.
    stated = layout.types or {}
    declared = [
        "text" if stated.get(name) == "text" else kind for name, kind in zip(names, table.declared, strict=True)
    ]
    return replace(text, rows=[names, *table.rows], declared=declared)


def _typed_together(tables: dict[int, TextTable]) -> dict[int, Any]:
    """Convert text tables to records, inferring each column's type across all of them.

    Typed one by one, 00501 would be text and 10115 a number; and 3.10 would be 3.1.
    """
    groups: dict[object, list[int]] = {}
    for place, table in tables.items():
        groups.setdefault(table.is_record or tuple(table.names()), []).append(place)
    values: dict[int, Any] = {}
    for places in groups.values():
        members = [tables[place] for place in places]
        whole = stacked(members)
        declared = {name: kind for table in members for name, kind in zip(table.names(), table.declared, strict=True)}
        whole = replace(whole, declared=[declared[name] for name in whole.names()], delimiter=members[0].delimiter)
        records = iter(records_of(whole))
        for place, table in zip(places, members, strict=True):
            rows = [next(records) for _ in range(len(table.rows) - 1)]
            values[place] = rows[0] if table.is_record else rows
    return values


def _at(value: Any, path: str, place: int) -> Any:
    try:
        return paths.value_at(value, path)
    except paths.PathError as error:
        raise ValueError(f"Row {place:,}: {error}") from None


def _is_filed_under(value: Any, cells: Sequence[Any]) -> bool:
    """Return whether a result is `{ID: ...}`, with the id that its row asked for."""
    if type(value) is not dict or len(value) != 1:
        return False
    return str(next(iter(value))) in (str(cell) for cell in cells if isinstance(cell, str | int))


def _are_keyed_by_data(values: list[Any]) -> bool:
    """Return whether the objects' keys are data, such as ids, so that a column for each would be nearly empty."""
    objects = [value for value in values if type(value) is dict]
    names = set().union(*objects)
    if names and all(str(name).isdecimal() for name in names) and sum(map(len, objects)) == len(names):
        return True
    return len(names) > _SPARE_COLUMNS + _COLUMNS_FOR_A_FIELD * max(map(len, objects), default=0)


def _warn_of_lacks(label: str, results: dict[int, Any], layout: Layout) -> None:
    """Give one warning if results lack rows, and one if their text may have been misread."""
    partial: dict[int, str] = {}
    has_warned = False
    for place, result in results.items():
        table = _table_in(result, layout)
        evidence = Envelope(table, result.meta).completeness().evidence if table and table.is_sure else None
        if evidence:
            partial[place] = evidence
        if table and table.is_text and table.doubts and not has_warned:
            has_warned = True
            warn_of_doubts(table, f"The result in row {place:,} of {label}")
    warn_of_partial_results(label, partial)


def _table_in(result: Any, layout: Layout) -> Table | None:
    """Return the table in a result, or None if it has none or is one flat record."""
    if not isinstance(result, McpToolResult):
        return None
    data = result.data
    # Most results are one flat record.
    if type(data) is dict and not any(isinstance(item, list | dict) for item in data.values()):
        return None
    with contextlib.suppress(ValueError):
        used = layout if layout.format else checked_layout(result.layout)
        return find_table(result.content, result.structured_content, None, used)
    return None
