"""Notices a column of text that was read as numbers, and may hold versions."""

import re
from collections.abc import Iterator

from codemode.results.cells import PADDED, infer_types, spelling_of
from codemode.results.layout import Doubt
from codemode.results.reading import quoted
from codemode.results.tables import Table

_SAMPLE_ROWS = 2000
# No part of a version has a leading zero, as the cents of 4.05 do.
_VERSION = re.compile(r"(?:0|[1-9][0-9]{0,3})(?:\.(?:0|[1-9][0-9]{0,2}))?")


def doubts_about_versions(table: Table) -> Iterator[Doubt]:
    """Yield a doubt for each numeric column that may hold versions, such as 1.10 beside 2.4.

    A program pads all of a column's numbers or none, so those were typed by hand, as amounts or as versions.
    """
    if not table.is_text:
        return
    layout, rows = table.layout, table.rows[:_SAMPLE_ROWS]
    stated = layout.types or {}
    spelling = spelling_of(layout.format, layout.delimiter, layout.nulls)
    for place, name in enumerate(map(str, table.columns())):
        if name in stated or (table.declared and table.declared[place]):
            continue
        cells = {row[place].strip() for row in rows}.difference(spelling.nulls_among_numbers())
        padded = sorted(filter(PADDED.fullmatch, cells))
        widths = {len(cell.partition(".")[2]) for cell in cells if "." in cell}
        if not (padded and len(widths) > 1 and all(map(_VERSION.fullmatch, cells))):
            continue
        if infer_types([name], [cells], (), spelling) == ["number"]:
            others = tuple(layout._replace(types={**stated, name: kind}) for kind in ("text", "number"))
            yield Doubt(f"{quoted(name, 60)} may hold versions, and {padded[0]} became {float(padded[0])}", others)
