"""Infers a layout from the structure of parsed data. `doubts.py` then looks for what speaks against it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from codemode.results import paths
from codemode.results import vocabulary as words
from codemode.results.declarations import declared_in
from codemode.results.layout import Layout
from codemode.results.objects import (
    CONTAINERS,
    Object,
    all_of,
    are_records,
    counts,
    has_data_for_keys,
    is_grid,
    is_listing,
    is_named,
    is_record,
    length,
    lists_in,
    own_fields,
    plain_fields,
    tells_of_pages,
)
from codemode.results.readers.headings import SAMPLE_ROWS, stands_over_figures
from codemode.results.reading import Stream, TextTable, quoted
from codemode.results.tables import counts_up
from codemode.results.vocabulary import is_common_heading, word

_MAX_DEPTH = 32
_MAX_NAMED = 12
# An object with more keys than this is data, not an envelope.
_MAX_ENVELOPE_KEYS = 100
_FROM_THE_TOP = re.compile(r"(?:^|!)[A-Z]{1,3}1:[A-Z]")


class Holder(NamedTuple):
    """An object that encloses the rows, and its path."""

    path: str
    value: Object


Holders = tuple[Holder, ...]


class Candidate(NamedTuple):
    """A place where the rows may be."""

    layout: Layout
    items: Any
    # The objects around it, outermost first.
    holders: Holders
    # False for one record, or plain values.
    is_sure: bool = True
    # The lists that were taken for the columns of one table.
    columns: Object | None = None

    @property
    def path(self) -> str:
        return self.layout.rows or ""

    @property
    def keys(self) -> list[str]:
        return [word(key) for key in self.path.split(".")]

    @property
    def has_rows(self) -> bool:
        return bool(self.items is not None and length(self.items))


class SeveralTablesError(ValueError):
    """A result holds more than one table, and nothing says which is meant."""


def infer(value: Any, path: str = "", holders: Holders = (), *, is_page: bool = False) -> Candidate:
    """Infer the one table in `value`, which stands at `path`. Raises SeveralTablesError.

    One of a tool's pages is known to hold a list, so there a list of plain values is preferred to one record.
    """
    found = _most_likely(list(_candidates(value, path, holders, _MAX_DEPTH)))
    if not found and is_page:
        found = list(_any_lists(value, path, holders, _MAX_DEPTH))
    if len(found) > 1:
        grouped = as_groups(found[0].holders[-1]) if _are_siblings(found) else None
        if grouped and _are_labels(found[0].holders[-1].value):
            return Candidate(grouped, found[0].holders[-1].value, found[0].holders[:-1])
        together = f" Or stack them: to_frame(layout={grouped.to_source()})." if grouped else ""
        names = [quoted(candidate.path, 200) for candidate in found[:_MAX_NAMED]]
        more = ", …" if len(found) > _MAX_NAMED else ""
        longest = max(found, key=lambda candidate: length(candidate.items) if candidate.has_rows else 0)
        example = quoted(longest.path, 200)
        raise SeveralTablesError(
            f"This result holds several tables: {', '.join(names)}{more}. Choose one: to_frame(path={example})."
            + together
        )
    return found[0] if found else _without_a_list(value, path, holders)


def _are_siblings(candidates: list[Candidate]) -> bool:
    return all(candidate.holders and candidate.holders[-1] is candidates[0].holders[-1] for candidate in candidates)


def as_groups(holder: Holder) -> Layout | None:
    """Return the layout that stacks an object's tables, if it has nothing else and they have the same columns."""
    tables = [table for table in holder.value.values() if table != []]
    if all_of(TextTable, tables):
        columns = {frozenset(table.names()) for table in tables}
    elif all(all_of(dict, table) for table in tables):
        columns = {frozenset(table[0]) for table in tables}
    else:
        return None
    return Layout(rows=holder.path, shape="grouped") if len(columns) == 1 else None


def _are_labels(groups: Object) -> bool:
    """Return whether the keys of some lists are values, such as dates or ticker symbols, and not the names of fields.

    Lists under names such as `added` and `removed`, or tables under headings, may well be different things.
    """
    are_codes = all(str(key).isupper() for key in groups)
    return all_of(list, list(groups.values())) and (are_codes or has_data_for_keys(groups))


def _candidates(value: Any, path: str, holders: Holders, depth: int) -> Iterator[Candidate]:
    """Yield every place in `value` that may hold the rows."""
    if isinstance(value, dict) and depth:
        yield from _in_object(value, path, (*holders, Holder(path, value)), depth)
    elif isinstance(value, list | tuple) and depth and value and all(map(_is_result_set, value)):
        for index, item in enumerate(value):
            yield from _candidates(item, paths.joined(path, index), holders, depth - 1)
    elif isinstance(value, list | tuple | TextTable):
        yield list_at(value, path, holders)


def _is_result_set(item: Any) -> bool:
    """Return whether an item of a list is itself a table, as where there is one for each SQL statement."""
    if not isinstance(item, dict):
        return isinstance(item, TextTable) or all_of(dict, item)
    keys = [key for key in lists_in(item) if word(key) in words.LISTS]
    if len(keys) != 1:
        return False
    [key] = keys
    if declared_in(item):
        return word(key) in ("rows", "values", "data")
    return word(key) in words.ROWS and (not item[key] or are_records(item[key])) and own_fields(item) == keys


def list_at(items: Sequence[Any] | TextTable, path: str, holders: Holders = ()) -> Candidate:
    """Make a candidate of a list, with a layout that uses its declared columns or its row of headings, if it
    has any.
    """
    if isinstance(items, TextTable):
        return Candidate(Layout(items.format, rows=path), items, holders, not items.is_record)
    layout = Layout(rows=path, shape="record" if isinstance(items, Stream) else None)
    has_records, has_lists = are_records(items), is_grid(items)
    if items and not (has_records or has_lists):
        return Candidate(layout, items, holders, is_sure=False)
    # An outer object's columns can only be for rows that have no names of their own.
    near = holders[-1:] if has_records else holders[:-3:-1]
    may_be_declared = has_lists or word(paths.last_key(path)) in words.LISTS
    declarations = (declared_in(holder.value, holder.path) for holder in near if may_be_declared)
    declared = next(filter(None, declarations), None)
    if declared:
        return Candidate(layout.over(declared)._replace(rows=path + _way_to_cells(items)), items, holders)
    if has_records:
        return Candidate(layout, items, holders)
    holder = holders[-1].value if holders else {}
    if "COLUMNS" in holder.values() and has_lists:
        layout, items = layout._replace(shape="columns"), list(zip(*items, strict=False))
    is_sheet = bool(_FROM_THE_TOP.search(str(holder.get("range"))))
    if _starts_with_headings(items, is_sheet):
        return Candidate(layout._replace(header=True), items, holders)
    return Candidate(layout._replace(header=False if has_lists else None), items, holders, is_sure=False)


def _way_to_cells(rows: Sequence[Any]) -> str:
    """Return the rest of the path, where each row and each cell is wrapped in an object of one key: `{"f": [{"v":
    1}]}`.
    """
    row_key = _only_key(rows)
    if row_key is None or not all(isinstance(row[row_key], list) for row in rows):
        return ""
    cell_key = _only_key([cell for row in rows for cell in row[row_key]])
    return "" if cell_key is None or len(f"{row_key}{cell_key}") > 2 else f".*.{row_key}.*.{cell_key}"


def _only_key(items: Sequence[Any]) -> Any:
    """Return the key, if every item is an object with that one key; or None."""
    if not (items and isinstance(items[0], dict) and len(items[0]) == 1):
        return None
    keys = items[0].keys()
    return next(iter(keys)) if all(isinstance(item, dict) and item.keys() == keys for item in items) else None


def _starts_with_headings(rows: Sequence[Any], is_sheet: bool) -> bool:
    """Return whether the first row of a grid is its headings.

    It must be all text. Beyond that, the grid must be a sheet read from its top, or the row must have a common heading
    and stand above a column of figures.
    """
    if not rows:
        return is_sheet
    first = rows[0]
    if not (all_of(str, first) and all(first) and len(first) == max(map(len, rows))):
        return False
    body = rows[1:SAMPLE_ROWS]
    columns = [
        [str(row[at]) for row in body if at < len(row) and row[at] not in (None, "")] for at in range(len(first))
    ]
    return is_sheet or (any(map(is_common_heading, first)) and any(map(stands_over_figures, first, columns)))


def _in_object(value: Object, path: str, holders: Holders, depth: int) -> Iterator[Candidate]:
    """Yield the candidates in one object: rows beside declared columns, else parallel lists, else its nested lists."""
    declared = list(_beside_declared_columns(value, path, holders, depth))
    if declared:
        yield from declared
        return
    lists = lists_in(value)
    columns = _parallel_lists(value, lists)
    if columns:
        header = None if len(columns) == len(value) else columns
        layout = Layout(rows=path, shape="columns", header=header)
        yield Candidate(layout, lists[columns[0]], holders[:-1], len(columns) > 1, {key: lists[key] for key in columns})
        return
    is_thing = is_record(value)
    own_count = len(own_fields(value))
    is_bare = not plain_fields(value)
    for key, item in value.items():
        inner = paths.joined(path, key)
        if key in lists and _holds_rows(value, key, is_thing, is_bare):
            yield from _candidates(item, inner, holders, depth - 1)
        elif isinstance(item, dict) and (word(key) in words.WRAPPERS or not is_thing):
            is_open = is_bare or word(key) in words.WRAPPERS
            for candidate in _candidates(item, inner, holders, depth - 1):
                is_rows = candidate.is_sure or not candidate.has_rows or own_count <= 1
                if is_rows and (is_open or candidate.keys[-1] in words.LISTS):
                    yield candidate


def _beside_declared_columns(value: Object, path: str, holders: Holders, depth: int) -> Iterator[Candidate]:
    """Yield the lists that hold the rows for the column names that an object declares, if it does."""
    declared = declared_in(value, path)
    if not declared:
        return
    lists = lists_in(value)
    keys = [key for key, item in lists.items() if word(key) in words.LISTS and not all_of(str | int | float, item)]
    keys = keys or [key for key, item in lists.items() if is_grid(item)]
    if keys:
        yield from (list_at(lists[key], paths.joined(path, key), holders) for key in keys)
        return
    for key, item in value.items():
        inner = paths.joined(path, key)
        if word(key) in words.WRAPPERS and isinstance(item, dict):
            grids = [name for name, rows in lists_in(item).items() if is_grid(rows)]
            yield from (
                list_at(item[name], paths.joined(inner, name), (*holders, Holder(inner, item))) for name in grids
            )
            yield from () if grids else _candidates(item, inner, holders, depth - 1)
        elif word(key) in words.ROWS and item is None and not lists.keys() & words.ROWS:
            yield Candidate(declared._replace(rows=inner), [], holders)


def _parallel_lists(value: Object, lists: Object) -> list[Any]:
    """Return the keys of lists that are the columns of one table; or none."""
    if not lists or any(isinstance(item, TextTable) for item in lists.values()):
        return []
    records = [key for key, item in lists.items() if all_of(dict, item)]
    if len(records) == 1 and len(lists[records[0]]) > 1 and word(records[0]) not in words.LISTS:
        # One list of objects, with two or more others that are just as long, is a column among them.
        alike = [key for key, item in lists.items() if len(item) == len(lists[records[0]])]
        return alike if len(alike) > 2 else []
    has_grid = any(word(key) in words.LISTS and is_grid(item) for key, item in lists.items())
    if records or has_grid or len(lists) < len(value) or len(set(map(len, lists.values()))) > 1:
        return []
    return list(lists) if all(lists.values()) else []


def _holds_rows(value: Object, key: Any, is_thing: bool, is_bare: bool) -> bool:
    """Return whether the list under `key` is what the object is there to carry."""
    items, name = value[key], word(key)
    if are_records(items):
        return not is_thing or name in words.LISTS
    if is_grid(items) and (name in words.ROWS or name == "values"):
        return True
    if len(value) > _MAX_ENVELOPE_KEYS:
        return is_bare and not items
    is_the_list = name in words.LISTS or counts(value, len(items)) or tells_of_pages(value)
    if items:
        is_counted_as_rows = name in words.ROWS and is_listing(value) and not is_named(value)
        return is_counted_as_rows or (is_the_list and own_fields(value) == [key])
    # An empty list stands where it would with records in it, unless it is one field of a thing.
    if name in words.LISTS or is_bare:
        return True
    if is_thing or (is_named(value) and not is_the_list):
        return False
    has_filled_list = any(isinstance(item, list) and item for item in value.values())
    has_words = any(isinstance(item, str) for item in value.values())
    return is_the_list or not (has_filled_list or (has_words and len(plain_fields(value)) > 2))


def _most_likely(candidates: list[Candidate]) -> list[Candidate]:
    """Narrow down the candidates: drop lists that only describe the reply, and empty lists beside one that has rows."""
    main = [candidate for candidate in candidates if words.ASIDES.isdisjoint(candidate.keys)]
    # A reply has its rows first, and a linter its warnings.
    has_main_first = bool(main) and main[0] is candidates[0]
    complaints = words.COMPLAINTS if has_main_first else {"errors"}
    has_only_complaints = all(candidate.keys[-1] in complaints for candidate in candidates if candidate.has_rows)
    if any(candidate.has_rows or candidate.keys[-1] in words.LISTS or has_only_complaints for candidate in main):
        candidates = main
    candidates = [candidate for candidate in candidates if not _is_aside_of_a_record(candidate)]
    filled = [candidate for candidate in candidates if candidate.has_rows]
    if not filled:
        # Prefer one with declared columns, and then one under a usual key.
        return sorted(candidates, key=_rank_of_empty)[:1]
    # What a search that found nothing says about itself may be the only list that has items.
    if len(filled) == 1 < len(candidates) and filled[0].keys[-1] in words.ABOUT_A_SEARCH:
        describes_a_thing = any(word(key) in words.NAMES | words.OF_A_TABLE for key in filled[0].holders[-1].value)
        if not describes_a_thing:
            return candidates[: [candidate.has_rows for candidate in candidates].index(True) + 1]
    has_usual_rows = any(candidate.keys[-1] in words.LISTS for candidate in filled)
    return [
        candidate
        for candidate in candidates
        if candidate.has_rows
        or isinstance(candidate.items, TextTable)
        or isinstance(candidate.layout.header, str)
        or (candidate.keys[-1] in words.LISTS and not has_usual_rows)
    ]


def _rank_of_empty(candidate: Candidate) -> tuple[bool, bool]:
    return candidate.layout.header is None, candidate.keys[-1] not in words.LISTS


def _is_aside_of_a_record(candidate: Candidate) -> bool:
    """Return whether it is a list of errors or links beside a record, which is what was asked for."""
    if words.ASIDES.isdisjoint(candidate.keys):
        return False
    on_the_way = {id(holder.value) for holder in candidate.holders}
    return any(
        word(key) in words.WRAPPERS and (item is None or (isinstance(item, dict) and id(item) not in on_the_way))
        for holder in candidate.holders
        if len(holder.value) < _MAX_ENVELOPE_KEYS
        for key, item in holder.value.items()
    )


def _any_lists(value: Any, path: str, holders: Holders, depth: int) -> Iterator[Candidate]:
    """Yield every list in an envelope, whatever it holds. An object that is a record is not searched."""
    if not isinstance(value, dict) or not depth or (is_named(value) and not is_listing(value)):
        return
    holders = (*holders, Holder(path, value))
    for key in own_fields(value):
        item, inner = value[key], paths.joined(path, key)
        if isinstance(item, list | tuple) and word(key) not in words.ABOUT_A_SEARCH:
            yield list_at(item, inner, holders)
        else:
            yield from _any_lists(item, inner, holders, depth - 1)


def _without_a_list(value: Any, path: str, holders: Holders) -> Candidate:
    """Choose a layout for data that has no list of rows: rows under keys, a list that is null, or else one record."""
    while isinstance(value, dict):
        shape = _filed_shape(value)
        if shape:
            return Candidate(Layout(rows=path, shape=shape), value, holders)
        own = own_fields(value)
        series = _series_in(value)
        if series is not None:
            layout = Layout(rows=paths.joined(path, series), shape="keyed")
            return Candidate(layout, value[series], (*holders, Holder(path, value)))
        if len(value) == 1:
            key = next(iter(value))
        elif len(own) == 1:
            key = own[0]
        else:
            break
        inner, inside = paths.joined(path, key), (*holders, Holder(path, value))
        if value[key] is None and _is_a_null_list(value, key):
            return Candidate(Layout(rows=inner), None, inside, is_sure=False)
        is_wrapper = len(value) == 1 or word(key) in words.WRAPPERS
        if not (isinstance(value[key], dict) and (is_wrapper or _filed_shape(value[key]))):
            break
        value, path, holders = value[key], inner, inside
    items = [] if value is None else [value]
    return Candidate(Layout(rows=path, shape="record"), items, holders, is_sure=False)


def _series_in(value: Object) -> Any:
    """Return the key under which an envelope has a plain value or a record for each date, or the like; or None."""
    inner = [key for key in own_fields(value) if isinstance(value[key], CONTAINERS)]
    if len(inner) != 1 or is_named(value) or word(inner[0]) not in words.LISTS:
        return None
    series = value[inner[0]]
    if not has_data_for_keys(series) or _filed_shape(series) == "columns":
        return None
    cells = list(series.values())
    return inner[0] if all_of(dict, cells) or not any(isinstance(cell, CONTAINERS) for cell in cells) else None


def _filed_shape(value: Object) -> str | None:
    """Tell the shape of an object of objects: "keyed" for a row under each id or date, "columns" as pandas writes, or
    None.
    """
    if not (value and all(isinstance(item, dict) and item for item in value.values())):
        return None
    if all(_has_as_its_id(row, key) for key, row in value.items()):
        return "keyed"
    first = next(iter(value.values()))
    if max(len(value), len(first)) < 2 or any(item.keys() != first.keys() for item in value.values()):
        return None
    if counts_up(first) and not counts_up(value) and not all_of(dict, list(first.values())):
        return "columns"
    return "keyed" if len(value) > 1 and has_data_for_keys(value) else None


def _has_as_its_id(row: Object, key: Any) -> bool:
    return any(word(name).endswith("id") and str(cell) == str(key) for name, cell in row.items())


def _is_a_null_list(value: Object, key: Any) -> bool:
    """Return whether a null under `key` stands for an empty list of rows, as Go writes one."""
    is_plural = word(key) in words.LISTS or word(key).endswith("s")
    return word(key) in words.ROWS or (is_plural and (tells_of_pages(value) or counts(value, 0)))
