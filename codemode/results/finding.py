"""From a result to its table: read it, infer what its layout leaves out, and apply that layout."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from codemode.results import paths
from codemode.results.doubts import doubts_about, doubts_about_a_grid, doubts_about_what_is_left_out
from codemode.results.envelope import refuse_failure
from codemode.results.inference import Candidate, Holder, Holders, infer, list_at
from codemode.results.layout import NO_LAYOUT, Doubt, Layout, checked_layout
from codemode.results.objects import is_grid
from codemode.results.parsing import Block, other_blocks, parse_result
from codemode.results.readers.headings import doubts_about_totals
from codemode.results.reading import Reading, TextTable, quoted
from codemode.results.tables import Table, apply_layout


def layout_for(path: str | None, given: object, contract: object = None) -> Layout:
    """Choose the layout to read with: the caller's, filled in from the contract's.

    A caller who gives a path, a format or `rows` replaces the contract's layout altogether.
    """
    if not isinstance(path, str | None):
        raise TypeError(f'`path` is text such as "data.rows", not {type(path).__name__}.')
    layout = checked_layout(given)
    if path is not None and layout.rows not in (None, path):
        raise ValueError(f"`path` is {path!r}, and the layout's `rows` is {layout.rows!r}. Give one of them.")
    replaces_contract = path is not None or layout.format is not None or layout.rows is not None
    return layout if replaces_contract else layout.over(checked_layout(contract))


def find_table(
    content: Sequence[Block],
    structured: Any = None,
    path: str | None = None,
    layout: Layout = NO_LAYOUT,
    *,
    failure: str | None = None,
) -> Table:
    """Find the one table in a result, or under `path`. It needs no pandas, and never warns. Raises ValueError.

    `failure` is why the result counts as one, if it does.
    """
    table = table_of(parse_result(content, structured, layout), path, layout)
    if failure and may_be_any_text(table):
        raise ValueError(f"This result reports a failure, and has no rows: {quoted(failure, 300)}.")
    doubts = list(table.doubts)
    is_chosen = path is not None or layout.format is not None or layout.rows is not None
    if structured is not None and not table.is_sure and table.remarks and not is_chosen:
        doubts += _table_in_the_text(content)
    return replace(table, remarks=[*table.remarks, *other_blocks(content)], doubts=doubts)


def may_be_any_text(table: Table) -> bool:
    """Return whether this table could really be a server's message: it has no rows, or one column of lines."""
    return not table.rows or (table.is_text and len(table.columns()) == 1)


def table_of(reading: Reading, path: str | None, layout: Layout, *, is_page: bool = False) -> Table:
    """Find the table in a parsed result, inferring whatever `layout` leaves out, and attach the doubts that remain."""
    doubts: list[Doubt] = []
    if layout.rows is not None:
        layout, doubts = _with_header(layout, reading)
        table = apply_layout(layout, reading)
    elif path == "" and isinstance(reading.value, dict):
        return apply_layout(layout._replace(rows="", shape=layout.shape or "record"), reading)
    elif layout.shape:
        table = apply_layout(layout._replace(rows=path or ""), reading)
    else:
        value, holders = _follow(reading.value, path or "", layout)
        chosen = infer(value, path or "", holders, is_page=is_page)
        table = apply_layout(_completed(layout, chosen), reading)
        table = replace(table, is_sure=table.is_sure and chosen.is_sure)
        doubts = [*_doubts_about_text(reading, chosen, layout), *doubts_about(chosen, path or "")]
    refuse_failure(table)
    return replace(table, doubts=[doubt for doubt in doubts if not _is_settled(doubt, layout, table.layout)])


def doubts_about_a_later_page(table: Table, reading: Reading, start: str) -> list[Doubt]:
    """Return the doubts about a page that was read with an earlier one's layout: it may have rows in other places too.

    `start` is the path that the caller gave.
    """
    if not isinstance(reading.value, dict):
        return []
    _, holders = _follow(reading.value, table.layout.rows or "", table.layout)
    inside = [holder for holder in holders if len(holder.path) >= len(start)]
    return list(doubts_about_what_is_left_out(Candidate(table.layout, table.rows, holders), inside))


def _with_header(layout: Layout, reading: Reading) -> tuple[Layout, list[Doubt]]:
    """Fill in the column names and types of a layout that gives only `rows`. Also returns doubts about the headings."""
    if layout.header is not None or layout.shape not in (None, "list") or layout.format not in (None, "json", "yaml"):
        return layout, []
    path = layout.rows or ""
    try:
        items, holders = _follow(reading.value, path, layout)
    except paths.PathError:
        return layout, []  # Applying it will say so, unless the result is empty.
    if not isinstance(items, list | tuple):
        return layout, []
    found = list_at(items, path, holders).layout
    whole = layout.over(Layout(header=found.header, types_from=found.types_from))
    return whole, list(doubts_about_a_grid(items, whole)) if is_grid(items) else []


def _completed(layout: Layout, chosen: Candidate) -> Layout:
    """Fill in what the given layout leaves out from the inferred one."""
    inferred = chosen.layout
    if layout.header is not None and not isinstance(layout.header, str):
        inferred = inferred._replace(types_from=None)
    return layout.over(inferred)


def _follow(value: Any, path: str, layout: Layout) -> tuple[Any, Holders]:
    """Follow the caller's path. Return the value there, and the objects on the way."""
    holders: list[Holder] = []
    remaining = path
    while remaining:
        if isinstance(value, dict):
            holders.append(Holder(path.removesuffix(remaining).rstrip("."), value))
        key, inner_path = paths.first_key(value, remaining)
        if key is paths.EACH:
            return paths.value_at(value, remaining), ()
        value, remaining = paths.child(value, key), inner_path
        if isinstance(value, str):
            value = parse_result([], value, layout).value
    return value, tuple(holders)


def _doubts_about_text(reading: Reading, chosen: Candidate, given: Layout) -> Iterator[Doubt]:
    """Yield the text reader's doubts, with their alternatives made into whole layouts. A given format settles them."""
    if given.format:
        return
    yield from reading.doubts
    text = chosen.items
    if isinstance(text, TextTable):
        base = chosen.layout._replace(delimiter=text.delimiter)
        for doubt in (*text.doubts, *doubts_about_totals(text.rows)):
            yield doubt._replace(others=tuple(other.over(base) for other in doubt.others))


def _is_settled(doubt: Doubt, given: Layout, used: Layout) -> bool:
    """Return whether the caller's layout resolves a doubt.

    It does if each alternative differs from `used` in a key that the caller gave.
    """
    if given.footer and any(other.footer == given.footer for other in doubt.others):
        return True  # The caller has left out the very rows that were in doubt.
    stated = given.given().keys()
    differences = [
        {key for key, value in other.given().items() if getattr(used, key) != value} for other in doubt.others
    ]
    return bool(differences) and all(keys & stated for keys in differences)


def _table_in_the_text(content: Sequence[Block]) -> list[Doubt]:
    """Return a doubt if the text holds a table, for a result whose structured content was read and had none."""
    with contextlib.suppress(ValueError):
        table = table_of(parse_result(content), None, NO_LAYOUT)
        if table.is_sure:
            others = (Layout(format=table.layout.format),) if table.is_text else ()
            return [Doubt("its structured content was read, and its .text has a table", others)]
    return []
