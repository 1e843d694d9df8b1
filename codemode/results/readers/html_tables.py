"""HTML tables that have a row of headings. One without is a page's layout."""

import re
from html.parser import HTMLParser
from typing import Any, NamedTuple

from codemode.results.readers.grids import read_grids
from codemode.results.reading import MalformedError, Reading, TextTable, gathered, printed_table, quoted, ragged

# Markup from the start, or after a few words. Otherwise it is more likely a cell of some other format.
_START = re.compile(r"""\s*+<|[^<,;|\t"{\[`]{0,300}+<table\b""", re.IGNORECASE)
_TABLE = re.compile(r"<table\b", re.IGNORECASE)
_BREAKS = {"br", "p", "div", "li", "caption", "h1", "h2", "h3", "h4", "h5", "h6"}
_EXPONENT = re.compile(r"\d[-\u2212]?\d")
_TITLES = {"caption", "h1", "h2", "h3", "h4", "h5", "h6"}


class _Cell(NamedTuple):
    is_heading: bool
    parts: list[str]


class _Collector(HTMLParser):
    """Collects the cells of each HTML table, and the text between the tables."""

    def __init__(self) -> None:
        super().__init__()
        # The words before each table, and after the last.
        self.words: list[list[str]] = [[]]
        self.tables: list[list[list[_Cell]]] = []
        # What cells point to, which their text does not show.
        self.links: list[str] = []
        self.is_open = self.is_tangled = False
        self._cell: _Cell | None = None
        self._in_head = self._is_raised = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Open a table, row or cell, and note links, merged cells and nested tables."""
        if tag == "table":
            self.is_tangled |= self.is_open
            if not self.is_open:
                self.tables.append([])
            self.is_open, self._in_head = True, False
        elif self.is_open and tag in ("thead", "tbody"):
            self._in_head = tag == "thead"
        elif self.is_open and tag == "tr":
            self.tables[-1].append([])
            self._cell = None
        elif self.is_open and tag in ("td", "th") and self.tables[-1]:
            self.is_tangled |= any(key in ("colspan", "rowspan") and value != "1" for key, value in attrs)
            self._cell = _Cell(tag == "th" or self._in_head, [])
            self.tables[-1][-1].append(self._cell)
        elif tag in ("a", "img") and self._cell:
            self.links += [f"{key}={value}" for key, value in attrs if key in ("href", "src", "alt") and value]
        elif tag == "sup":
            self._is_raised = True
        elif tag in _BREAKS:
            self.handle_data("\n# " if tag in _TITLES and not self._cell else "\n")

    def handle_endtag(self, tag: str) -> None:
        """Close the current cell, head or table."""
        if tag in ("td", "th", "tr", "table"):
            self._cell = None
        if tag == "thead":
            self._in_head = False
        elif tag == "table" and self.is_open:
            self.is_open = False
            self.words.append([])
        elif tag in _BREAKS and not self._cell:
            self.handle_data("\n")

    def handle_data(self, data: str) -> None:
        """Add text to the open cell, or to the words between tables."""
        # Without a mark, ten to the third would be 103.
        if self._is_raised and self._cell and self._cell.parts and _EXPONENT.match(self._cell.parts[-1][-1:] + data):
            data = f"^{data}"
        self._is_raised = False
        if not self.cdata_elem:
            (self._cell.parts if self._cell else self.words[-1]).append(data)


def read_html_tables(text: str) -> Reading | None:
    """Read the HTML tables in a text, or return None if there are none with headings.

    Raises MalformedError for merged cells, nested tables, or a table that is cut short.
    """
    if not (_START.match(text) and _TABLE.search(text)):
        return None
    page = _Collector()
    try:
        # Never closed, which takes quadratic time on broken markup. The tag flushes the last words instead.
        page.feed(f"{text}<br>")
    except AssertionError:  # Its way of refusing a declaration that it does not know.
        return None
    words = ["".join(parts).strip() for parts in page.words]
    headed = []
    for before, table in zip(words, page.tables, strict=False):
        filled_rows = [row for row in table if row]
        if filled_rows and all(cell.is_heading for cell in filled_rows[0]):
            headed.append((before, filled_rows))
    if not headed:
        return None
    if page.is_open:
        raise MalformedError(f"The last HTML table is cut short: the text ends {quoted(text[-60:])}.")
    if page.is_tangled or len(headed) < sum(map(any, page.tables)):
        raise MalformedError("This HTML has merged cells, a table inside a table, or a table without headings.")
    if any(map(read_grids, words)):
        raise MalformedError("This text has tables both in HTML and in Markdown.")
    tables: list[tuple[str, Any]] = [(before, _rows(rows, words)) for before, rows in headed]
    return Reading(gathered(tables), [*filter(None, words), *page.links])


def _rows(table: list[list[_Cell]], remarks: list[str]) -> TextTable:
    """Make a TextTable of collected cells, without pandas' index or a spreadsheet's own letters and numbers."""
    headings, *body = [["".join(cell.parts).strip() for cell in row] for row in table]
    for number, row in enumerate(body, 1):
        if len(row) != len(headings):
            raise ragged(f"Row {number:,}", " | ".join(row), len(row), len(headings))
    if body and all(cell.is_heading for cell in table[1]):
        # pandas puts its index's name in a second row.
        if any(above and below for above, below in zip(headings, body[0], strict=True)):
            raise MalformedError(f"This HTML table has a second row of headings: {quoted(' | '.join(body[0]))}.")
        headings = [above or below for above, below in zip(headings, body.pop(0), strict=True)]
    numbers = [row[0] for row in body] if not headings[0] else None
    if numbers == [str(at) for at in range(len(body))]:  # The index that pandas adds.
        return printed_table("html", [row[1:] for row in (headings, *body)], remarks)
    if (
        numbers
        and all(map(str.isdecimal, numbers))
        and all(re.fullmatch("[A-Z]{1,3}", heading) for heading in headings[1:])
    ):
        # A spreadsheet's own letters and numbers. From the top, its first row names the columns.
        headings, *body = [row[1:] for row in (headings, *body)]
        if numbers[0] == "1" and all(cell and not cell[0].isdigit() for cell in body[0]):
            headings, *body = body
    return printed_table("html", [headings, *body], remarks)
