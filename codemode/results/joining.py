"""One table from those of several results."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from codemode.results.tables import Table


def joined(numbered: Mapping[int, Table]) -> Table:
    """Concatenate tables in order.

    Cells that are text get their type later, all together: 00501 on one page makes 10115 text on another.

    Each table's rest is under its number.
    """
    tables = list(numbered.values())
    filled = [table for table in tables if table.rows]
    first = (filled or tables)[0]
    rest = {
        number: table.rest | ({"_text": list(table.remarks)} if table.remarks else {})
        for number, table in numbered.items()
        if table.rest or table.remarks
    }
    whole = replace(first, rest=rest, remarks=(), doubts=[doubt for table in tables for doubt in table.doubts])
    if all(table.names == first.names and table.has_records == first.has_records for table in filled):
        return replace(whole, rows=list(itertools.chain.from_iterable(table.rows for table in filled)))
    records = [table.record(index) for table in filled for index in range(len(table.rows))]
    names = list(dict.fromkeys(name for table in filled for name in table.columns()))
    declared = {name: kind for table in filled for name, kind in zip(table.names or (), table.declared, strict=False)}
    is_text = all(table.is_text for table in filled)
    rows = [[record.get(name, "" if is_text else None) for name in names] for record in records]
    return replace(whole, rows=rows, names=names, declared=[declared.get(name, "") for name in names], is_text=is_text)


def without_repeats(table: Table) -> Table:
    """Drop repeated rows, for a server that may send one again."""
    return replace(table, rows=list({repr(row): row for row in table.rows}.values()))
