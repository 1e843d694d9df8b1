"""Whether a CSV's first row names its columns. Lists of lists share the checks for a second heading row and a total."""

import math
import re
from collections.abc import Iterator, Sequence

from codemode.results.cells import BOOLEANS, NULLS_AMONG_NUMBERS, NUMBER
from codemode.results.layout import Doubt, Layout
from codemode.results.reading import quoted
from codemode.results.vocabulary import is_common_heading

SAMPLE_ROWS = 200
PERIOD = re.compile(r"(?:19|20)\d\d(?:-\d\d){0,2}")
_FIGURE = re.compile(r"[-+$€£(]?\d[\d.,:/ TZ+%)-]*")
_IDENTIFIER = re.compile(r"[a-z]+(?:_[a-z]+|[A-Z][a-z]+)+")
_TOTAL = re.compile(r"\W*(?:grand )?(?:totals?|sum)\W*", re.IGNORECASE)

Rows = Sequence[Sequence[str]]


def has_headings(rows: Rows) -> bool:
    """Return whether the first row is plainly unlike the rows under it."""
    first, body = [cell.strip() for cell in rows[0]], rows[1:SAMPLE_ROWS]
    columns = _columns(body, len(first))
    if any(heading in NULLS_AMONG_NUMBERS - {""} for heading in first):
        return False
    if any(stands_over_figures(heading, cells) for heading, cells in zip(first, columns, strict=True)):
        return True
    named = [(heading, cells) for heading, cells in zip(first, columns, strict=True) if heading]
    styles = {_style(heading) for heading, _ in named}
    has_one_style = len(styles - {"identifier"}) <= 1
    # Headings are written like each other. A row's cells are each written like their own column.
    if not has_one_style and all(set(map(_style, cells)) == {_style(heading)} for heading, cells in named):
        return False
    # A value comes again in its column. A heading does not.
    if any(is_common_heading(heading) and heading not in cells for heading, cells in named):
        return True
    if any(heading in cells for heading, cells in named):
        return False
    return any(_differs_in_style(heading, cells, has_one_style) for heading, cells in named)


def stands_over_figures(heading: str, cells: Sequence[str]) -> bool:
    """Return whether a cell is words, or a year, above nothing but numbers, dates or truth values."""
    if not cells or heading in NULLS_AMONG_NUMBERS or not all(map(is_figure, cells)):
        return False
    if PERIOD.fullmatch(heading):
        return not any(map(PERIOD.fullmatch, cells))
    return not is_figure(heading)


def doubts_about_headings(rows: Rows) -> Iterator[Doubt]:
    """Yield the reasons to doubt that the first row, and only that, is the headings."""
    if len(rows) < 2:
        return
    if len(rows) > 2 and _second_row_is_headings(rows):
        yield Doubt(f"its second row may be headings too: {_quote(rows[1])}", (Layout(header=2),))
    elif not has_headings(rows):
        yield Doubt(f"its first row may be data, not headings: {_quote(rows[0])}", (Layout(header=False),))


def is_labelled_a_total(row: Sequence[object]) -> bool:
    return any(isinstance(cell, str) and _TOTAL.fullmatch(cell) for cell in row[:2])


def doubts_about_totals(rows: Rows) -> Iterator[Doubt]:
    """Yield a doubt if the last row is a total of the others, which would double every sum."""
    last = rows[-1]
    if len(rows) < 4 or not is_labelled_a_total(last):
        return
    body = list(rows[1:-1])
    for place, total in enumerate(map(_amount, last)):
        if total and math.isclose(total, sum(_amount(row[place]) for row in body), rel_tol=1e-3):
            yield Doubt(f"its last row adds up the others: {_quote(last)}", (Layout(footer=1),))
            return


def _second_row_is_headings(rows: Rows) -> bool:
    """Return whether the second row looks like more headings, rather than data."""
    first, second = ([cell.strip() for cell in row] for row in rows[:2])
    pairs = list(zip(second, _columns(rows[2:SAMPLE_ROWS], len(first)), strict=True))
    if any(cell and is_figure(cell) and not stands_over_figures(cell, cells) for cell, cells in pairs):
        return False
    # A heading that spans columns is repeated, or followed by blanks.
    has_spans = not all(first[1:]) or len(set(first)) < len(first)
    over_figures = [cell for cell, cells in pairs if stands_over_figures(cell, cells)]
    if has_spans:
        return bool(over_figures) or has_headings(rows[1:SAMPLE_ROWS])
    if len(over_figures) == 1 and PERIOD.fullmatch(over_figures[0]):
        return False
    return bool(over_figures) or all(is_common_heading(cell) and cell not in cells for cell, cells in pairs)


def _columns(body: Rows, width: int) -> list[list[str]]:
    """Return the cells of each column that have a value."""
    rows = [[cell.strip() for cell in row] for row in body]
    return [[row[place] for row in rows if row[place] not in NULLS_AMONG_NUMBERS] for place in range(width)]


def is_figure(cell: str) -> bool:
    return cell in BOOLEANS or bool(_FIGURE.fullmatch(cell) or NUMBER.fullmatch(cell))


def _style(cell: str) -> str:
    """Classify how a cell is written, to compare a heading with the cells under it."""
    if any(mark.isdigit() or mark in "@/" for mark in cell[:200]):
        return "code"
    if _IDENTIFIER.fullmatch(cell):
        return "identifier"
    if cell.isupper():
        return "capitals"
    return "capitalised" if cell[0].isupper() else "plain"


def _differs_in_style(heading: str, cells: list[str], headings_have_one_style: bool) -> bool:
    """Return whether a heading is written in another style than all the cells below it."""
    styles = set(map(_style, cells))
    if not styles or _style(heading) in styles or _style(heading) == "code":
        return False
    return headings_have_one_style or styles == {"code"}


def _amount(cell: str) -> float:
    number = cell.strip(" *$€£").replace(",", "")
    return float(number) if NUMBER.fullmatch(number) else 0.0


def _quote(row: Sequence[str]) -> str:
    return quoted(", ".join(row), 80)
