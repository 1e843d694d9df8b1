"""Looks for what speaks against an inferred layout: data that it leaves out, and readings that are as plausible."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from codemode.results import paths
from codemode.results import vocabulary as words
from codemode.results.inference import Candidate, Holder, as_groups, list_at
from codemode.results.layout import Doubt, Layout
from codemode.results.objects import (
    CONTAINERS,
    Object,
    all_of,
    are_numbered,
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
from codemode.results.readers import read_text
from codemode.results.readers.headings import (
    SAMPLE_ROWS,
    doubts_about_headings,
    doubts_about_totals,
    is_figure,
    is_labelled_a_total,
)
from codemode.results.reading import TextTable, quoted
from codemode.results.tables import counts_up
from codemode.results.vocabulary import describes_the_reply, is_identity, role, word

_MAX_DEPTH = 6
_MAX_KEYS = 200
_MAX_OTHERS = 4
# An envelope may repeat a word or two of the question. With more fields than this, it may be a thing.
_MAX_ECHOED_FIELDS = 2


def doubts_about(chosen: Candidate, start: str) -> Iterator[Doubt]:
    """Yield the reasons to doubt that `chosen` is the table that the user wants.

    `start` is the path under which it was looked for. Data outside that path raises no doubt: the user left it out.
    """
    inside = [holder for holder in chosen.holders if len(holder.path) >= len(start)]
    yield from doubts_about_what_is_left_out(chosen, inside)
    shape, items = chosen.layout.shape, chosen.items
    if shape == "columns":
        yield from _about_columns(chosen)
    elif shape == "record" and len(items) == 1 and isinstance(items[0], dict):
        yield from _about_one_record(items[0], chosen.path)
    elif isinstance(items, list | tuple):
        if inside:
            yield from _about_the_holder(chosen, inside[-1])
            yield from _about_row_labels(chosen, inside[-1])
        yield from _about_the_items(chosen)


def _as_record(path: str) -> Layout:
    return Layout(rows=path, shape="record")


def _named(layouts: Sequence[Layout]) -> str:
    """Name the lists that some layouts would read. One of parallel lists is named by those."""
    names = (layout.header if isinstance(layout.header, list) else [layout.rows or ""] for layout in layouts)
    return ", ".join(" with ".join(quoted(str(name), 60) for name in together) for together in names)


def doubts_about_what_is_left_out(chosen: Candidate, holders: list[Holder]) -> Iterator[Doubt]:
    """Yield a doubt if the objects around the chosen rows hold other lists that could be the table."""
    others: list[Layout] = []
    for holder in holders:
        for key in own_fields(holder.value)[:_MAX_KEYS]:
            item, path = holder.value[key], paths.joined(holder.path, key)
            if any(_leads_to(path, used) for used in (chosen.path, chosen.layout.header, chosen.layout.types_from)):
                continue
            others += _tables_in(item, path, _MAX_DEPTH)
            if isinstance(item, list | tuple) and _competes(item, key, holder.value, chosen):
                others.append(Layout(rows=path))
    if holders:
        others += _as_columns_with_neighbours(chosen, holders[-1])
    others = [layout for place, layout in enumerate(others) if layout not in others[:place]][:_MAX_OTHERS]
    if others:
        grouped = as_groups(holders[-1]) if len(holders[-1].value) > 1 else None
        layouts = (*others, grouped) if grouped else tuple(others)
        yield Doubt(f"it has other lists, which were left out: {_named(others)}", layouts)


def _leads_to(path: str, target: object) -> bool:
    """Return whether `target` is `path`, or a path below it."""
    return isinstance(target, str) and (target == path or target.startswith(f"{path}."))


def _competes(items: Sequence[Any], key: Any, holder: Object, chosen: Candidate) -> bool:
    """Return whether another list beside the chosen rows is as likely to be the table.

    It can be, even if it is empty or has plain values.
    """
    if chosen.keys[-1] in words.LISTS or chosen.layout.header or not (items or chosen.has_rows):
        return False
    if word(key) in words.ABOUT_A_SEARCH:
        return False
    is_counted = tells_of_pages(holder) or counts(holder, length(chosen.items or ()))
    return not (items and is_counted and chosen.has_rows)


def _as_columns_with_neighbours(chosen: Candidate, holder: Holder) -> list[Layout]:
    """Return a layout that treats the rows and lists of equal length beside them, such as scores, as columns."""
    if not isinstance(chosen.items, list | tuple) or len(chosen.items) < 2 or chosen.layout.header:
        return []
    own = {key: holder.value[key] for key in own_fields(holder.value) if not _is_about_the_search(key, holder.value)}
    alike = [key for key, items in lists_in(own).items() if length(items) == len(chosen.items)]
    return [Layout(rows=holder.path, shape="columns", header=alike)] if len(alike) > 1 else []


def _is_about_the_search(key: Any, holder: Object) -> bool:
    """Return whether a field tells how the rows were looked for: by its name, or because it repeats the
    query's words.
    """
    if word(key) in words.ABOUT_A_SEARCH or not words.ABOUT_A_SEARCH.isdisjoint(words.words_in(key)[-1:]):
        return True
    query = holder.get("query")
    return isinstance(query, str) and all_of(str, holder[key]) and set(holder[key]) <= set(query.split())


def _tables_in(value: Any, path: str, depth: int) -> Iterator[Layout]:
    """Yield the layouts of whatever is plainly a table in `value`."""
    if isinstance(value, TextTable) and value.is_record:
        return
    if are_records(value) or _is_plainly_a_grid(value, path):
        yield list_at(value, path).layout
    elif isinstance(value, dict) and depth:
        lists = lists_in(value)
        lengths = set(map(length, lists.values()))
        if len(lists) == len(value) > 1 and len(lengths) == 1 and min(lengths) > 1:
            yield Layout(rows=path, shape="columns")
            return
        for key in own_fields(value)[:_MAX_KEYS]:
            yield from _tables_in(value[key], paths.joined(path, key), depth - 1)


def _is_plainly_a_grid(value: Any, path: str) -> bool:
    """Return whether a list of lists is surely a table. Numbers alone may be one value, such as a shape's corners."""
    if not is_grid(value):
        return False
    return word(paths.last_key(path)) in words.LISTS or any(isinstance(cell, str) for cell in value[0])


def _about_columns(chosen: Candidate) -> Iterator[Doubt]:
    """Yield a doubt if the lists taken for columns may have one length by chance, as a message's `to` and `cc` may."""
    if chosen.columns is None or len(chosen.columns) < 2:
        return
    kinds = {type(cells[0]) for cells in chosen.columns.values()}
    has_plurals = any(word(key).endswith("s") and word(key) != "status" for key in chosen.columns)
    is_plainly_a_table = len(kinds) > 1 and not has_plurals and len(chosen.items) > 1
    if chosen.layout.header or not is_plainly_a_table:
        single_lists = [Layout(rows=paths.joined(chosen.path, key)) for key in chosen.columns]
        yield Doubt(
            "its lists may have nothing to do with each other", (_as_record(chosen.path), *single_lists[:_MAX_OTHERS])
        )


def _about_one_record(record: Object, path: str) -> Iterator[Doubt]:
    """Yield a doubt if a result that was read as one row may be an unfamiliar envelope with the rows inside it."""
    plain = plain_fields(record)
    is_thing = is_named(record)
    has_count = tells_of_pages(record) or any(role(key) in words.COUNTING_ROLES and key != "total" for key in record)
    others = list(_tables_in(record, path, _MAX_DEPTH))
    if is_thing and not has_count:
        others = [layout for layout in others if _outweighs(layout, record, path)]
    if has_count or len(plain) <= (1 if is_thing else _MAX_ECHOED_FIELDS):
        lists = [key for key in own_fields(record) if isinstance(record[key], list) and not are_records(record[key])]
        could_be_rows = [key for key in lists if has_count or not is_thing or not record[key]]
        others += [Layout(rows=paths.joined(path, key)) for key in could_be_rows if not is_grid(record[key])]
    elif not is_thing:
        others += [Layout(rows=paths.joined(path, key)) for key in own_fields(record) if record[key] == []]
    others += _keyed_in(record, path, is_thing)
    others += _tables_in_text(record, path)
    if not others and not is_thing and tells_of_pages(record):
        # What pages has rows. If they are nowhere else, they may be under a key that usually describes the reply.
        filed = (key for key, item in record.items() if _has_filed_values(item))
        others += [Layout(rows=paths.joined(path, key), shape="keyed") for key in filed]
    if others:
        yield Doubt("it was read as one row, and may hold the rows", tuple(others[:_MAX_OTHERS]))


def _has_filed_values(value: Any) -> bool:
    """Return whether `value` is a non-empty object whose keys are all data, rather than keys that describe a reply."""
    return isinstance(value, dict) and bool(value) and not any(map(describes_the_reply, value))


def _outweighs(table: Layout, record: Object, path: str) -> bool:
    """Return whether a table nested in a record matters more than the record, as a sprint's issues do.

    It does if the record counts its rows, or if a row has as many fields as the record has plain ones.
    """
    items = paths.value_at(record, (table.rows or "").removeprefix(path).removeprefix("."))
    if not isinstance(items, list | tuple):
        return True
    return counts(record, len(items)) or len(items[0] or ()) >= max(len(plain_fields(record)), 2)


def _keyed_in(record: Object, path: str, is_thing: bool) -> Iterator[Layout]:
    """Yield a layout for each object in `record`, itself included, that may hold one row under each key."""
    if _are_alike(record) or _may_be_a_series(record):
        yield Layout(rows=path, shape="keyed")
    # A name alone may only label the rows.
    if is_thing and len(plain_fields(record)) > 1:
        return
    own = own_fields(record)
    for key in own[:_MAX_KEYS]:
        if not isinstance(record[key], dict):
            continue
        is_filed = has_data_for_keys(record[key]) or _may_be_a_series(record[key])
        if is_filed or (not is_thing and _may_be_a_mapping(record, key)):
            inner = Holder(paths.joined(path, key), record[key])
            yield as_groups(inner) or Layout(rows=inner.path, shape="keyed")
    if not own:
        # With nothing else in it, the answer is under a key that usually describes the reply, such as `stats`.
        series = (key for key in list(record)[:_MAX_KEYS] if _may_be_a_series(record[key]))
        yield from (Layout(rows=paths.joined(path, key), shape="keyed") for key in series)


def _may_be_a_series(value: Any) -> bool:
    """Return whether an object's own keys are values, such as hours or ranges, even if a total stands among them.

    They are if they share a pattern of digits, or if each starts with a digit, as no field's name does.
    """
    own = {key: value[key] for key in own_fields(value)} if isinstance(value, dict) else {}
    start_with_digits = all(str(key)[:1].isdigit() for key in own)
    return len(own) > 1 and (has_data_for_keys(own) or start_with_digits or (are_numbered(own) and not is_named(own)))


def _may_be_a_mapping(record: Object, key: Any) -> bool:
    """Return whether the object under `key` may have a value for each of some things, as counts by day or by
    host do.
    """
    inner = record[key]
    if _are_alike(inner):
        return True
    if not inner:
        return word(key) in words.ROWS
    cells = [cell for cell in inner.values() if cell is not None]
    is_uniform = all_of(int | float, cells) or all_of(list, cells)
    # `rates` has one for each currency, while `position` is one value in parts.
    is_a_plural = word(key).endswith("s") and len(plain_fields(record)) <= _MAX_ECHOED_FIELDS
    return is_uniform and len(inner) > 1 and (word(key) in words.ROWS or is_a_plural)


def _are_alike(value: Object) -> bool:
    """Return whether an object has several values, all objects that share a key with the first."""
    items = list(value.values())
    return len(items) > 1 and all_of(dict, items) and all(item.keys() & items[0].keys() for item in items)


def _tables_in_text(record: Object, path: str) -> Iterator[Layout]:
    """Yield the layouts of tables that are encoded as text, such as JSON or CSV, in a record's string fields."""
    for key in list(record)[:_MAX_KEYS]:
        text = record[key]
        if isinstance(text, str) and (text.startswith(("[{", "{")) or "\n" in text):
            with contextlib.suppress(ValueError):
                reading = read_text(text)
                is_whole = reading and sum(map(len, reading.remarks)) < len(text) / 2
                if reading and is_whole:
                    yield from _tables_in(reading.value, paths.joined(path, key), _MAX_DEPTH)


def _about_the_holder(chosen: Candidate, holder: Holder) -> Iterator[Doubt]:
    """Yield a doubt if the object taken for an envelope around the rows may be one record that has a list in it."""
    value = holder.value
    if not chosen.has_rows and is_record(value) and chosen.keys[-1] not in words.ROWS:
        yield Doubt("its list is empty, and it may be one record", (_as_record(holder.path),))
    if chosen.keys[-1] in words.LISTS or chosen.layout.header or is_listing(value):
        return
    if len(plain_fields(value)) > (1 if is_named(value) else _MAX_ECHOED_FIELDS):
        yield Doubt("it may be one record that has a list in it", (_as_record(holder.path),))


def _about_row_labels(chosen: Candidate, holder: Holder) -> Iterator[Doubt]:
    """Yield a doubt if a list beside the rows has one item for each row, as pandas' index does, and was left out."""
    layout = chosen.layout
    if not isinstance(layout.header, str) or len(chosen.items) < 2:
        return
    for key in own_fields(holder.value)[:_MAX_KEYS]:
        labels, path = holder.value[key], paths.joined(holder.path, key)
        is_used = any(_leads_to(path, used) for used in (chosen.path, layout.header, layout.types_from))
        if is_used or not all_of(str | int | float, labels) or counts_up(labels):
            continue
        if len(labels) == len(chosen.items):
            yield Doubt(f"{quoted(path, 60)} has an item for each row, and was left out")


def _about_the_items(chosen: Candidate) -> Iterator[Doubt]:
    """Yield doubts about the items of the chosen list: their headings, tables nested in them, or mixed kinds."""
    items, path = chosen.items, chosen.path
    sample = items[:SAMPLE_ROWS]
    if is_grid(sample):
        yield from doubts_about_a_grid(sample, chosen.layout)
    elif all_of(dict, sample) and not chosen.layout.header:
        yield from _about_wrapped_tables(sample, path)
        yield from _about_wrapped_records(sample, chosen.layout)
        yield from _about_odd_ends(items, chosen.layout)
        yield from _about_a_total(items, chosen.layout)
    elif any(isinstance(item, CONTAINERS) for item in sample) and not are_records(sample):
        inner = (_tables_in(item, paths.joined(path, place), _MAX_DEPTH) for place, item in enumerate(sample))
        others = [layout for layouts in inner for layout in layouts]
        yield Doubt("its items are of different kinds", tuple(others[:_MAX_OTHERS]))


def doubts_about_a_grid(rows: Sequence[Sequence[Any]], layout: Layout) -> Iterator[Doubt]:
    """Yield a doubt if a list of lists may have a row of headings that the layout treats as data."""
    if isinstance(layout.header, str):
        return
    rows = rows[:SAMPLE_ROWS]
    width = max(map(len, rows))
    texts = [["" if cell is None else str(cell) for cell in row] + [""] * (width - len(row)) for row in rows]
    if layout.header:
        second_rows = (doubt for doubt in doubts_about_headings(texts) if doubt.others[0].header == 2)
        yield from (Doubt(doubt.reason, (layout._replace(header=2),)) for doubt in second_rows)
        return
    # The headings may come after a title, or an empty row.
    start = next(place for place, row in enumerate(rows) if len(row) == width)
    first = rows[start]
    are_texts = all(isinstance(cell, str) for cell in first) and len(set(first)) == width
    comes_again = any(
        cell == other for row in texts[start + 1 :] for cell, other in zip(first, row, strict=True) if cell
    )
    if width > 1 and are_texts and not is_figure(first[0]) and not comes_again and len(rows) > start + 1:
        other = layout._replace(header=True, skip=start or None)
        yield Doubt(f"a row may be its headings: {quoted(', '.join(first), 80)}", (other,))


def _about_wrapped_tables(records: Sequence[Object], path: str) -> Iterator[Doubt]:
    """Yield a doubt if each record may itself be a table with a label, such as a sheet's range or a
    statement's text.
    """
    first = records[0]
    declared = next(_declared_grids(first, paths.joined(path, 0), _MAX_DEPTH), None)
    if declared:
        yield Doubt(f"its first row holds a table at {quoted(declared.rows or '', 60)}", (declared,))
        return
    for key in own_fields(first)[:_MAX_KEYS]:
        cells = [record.get(key) for record in records]
        is_usual = word(key) in words.ROWS or word(key) == "values"
        is_lone = len(records) == 1 and len(plain_fields(first)) <= 1 and not any(map(is_identity, first))
        has_grids = any(_is_plainly_a_grid(cell, str(key)) for cell in cells)
        has_records = any(map(are_records, cells)) and (is_lone or (is_usual and not any(map(is_identity, first))))
        if (has_grids and (is_usual or is_lone)) or has_records:
            inner = paths.joined(paths.joined(path, 0), key)
            others = tuple(_tables_in(first[key], inner, 0)) or (Layout(rows=inner),)
            yield Doubt(f"each row holds a table under {quoted(str(key), 60)}", others)
            return


def _about_wrapped_records(records: Sequence[Object], layout: Layout) -> Iterator[Doubt]:
    """Yield a doubt if each record only wraps the real one, as GraphQL's `{"cursor": ..., "node": {...}}` does."""
    keys = {key for record in records for key in record if role(key) is not words.Role.CURSOR}
    if len(keys) != 1:
        return
    [key] = keys
    if all_of(dict, [record.get(key) for record in records]):
        inner = Layout(rows=paths.joined(layout.rows or "", f"*.{key}"))
        yield Doubt(f"each row only wraps an object, under {quoted(str(key), 60)}", (inner,))


def _declared_grids(value: Any, path: str, depth: int) -> Iterator[Layout]:
    """Yield the layouts of nested lists of lists that have declared column names, and so are surely tables."""
    if isinstance(value, list | tuple) and value and depth:
        yield from _declared_grids(value[0], paths.joined(path, 0), depth - 1)
    elif isinstance(value, dict) and depth:
        for key in list(value)[:_MAX_KEYS]:
            item, inner = value[key], paths.joined(path, key)
            layout = list_at(item, inner, (Holder(path, value),)).layout if is_grid(item) else None
            if layout and isinstance(layout.header, str):
                yield layout
            else:
                yield from _declared_grids(item, inner, depth - 1)


def _about_odd_ends(records: Sequence[Any], layout: Layout) -> Iterator[Doubt]:
    """Yield a doubt if the first or last record shares no key with the others, and so may be a note about them."""
    if len(records) < 2:
        return
    for item, others, key in ((records[-1], records[:-1], "footer"), (records[0], records[1:], "skip")):
        neighbours = [other for other in others[:SAMPLE_ROWS] if isinstance(other, dict)]
        is_odd = isinstance(item, dict) and item and all(item.keys().isdisjoint(other) for other in neighbours)
        are_alike = all(other.keys() & neighbours[0].keys() for other in neighbours)
        if is_odd and are_alike and (len(neighbours) > 1 or any(map(describes_the_reply, item))):
            inner = _tables_in(item, paths.joined(layout.rows or "", 0 if key == "skip" else -1), _MAX_DEPTH)
            without = layout._replace(skip=1) if key == "skip" else layout._replace(footer=1)
            yield Doubt(f"one item is unlike the others: {quoted(str(item), 80)}", (without, *inner))
            return


def _about_a_total(records: Sequence[Any], layout: Layout) -> Iterator[Doubt]:
    """Yield a doubt if the last record adds up the others, as it would in a table that is text."""
    last = records[-1]
    if not (isinstance(last, dict) and is_labelled_a_total(list(last.values())) and all_of(dict, records)):
        return
    rows = [list(map(str, last)), *([str(record.get(key)) for key in last] for record in records)]
    for doubt in doubts_about_totals(rows):
        yield doubt._replace(others=(layout._replace(footer=1),))
