"""Columns that only spaces set apart, as pandas and `kubectl get` print them."""

import itertools
import re

from codemode.results.cells import NUMBER
from codemode.results.reading import MalformedError, Reading, TextTable, printed_table, quoted

_CELL = re.compile(r"\S++(?: \S++)*+")
_HEADING = re.compile(r"[^\W\d][\w()%/.-]*+(?: [\w()%/.-]++){0,2}")
_OMITTED = re.compile(r"\s*+(?:\.{2,3}+\s*+)++")
_MAX_TITLE_LINES = 3
_MAX_FOOTER_CHARS = 300
_FIRST_LINES_CHARS = 4000

Span = tuple[int, int]


def read_aligned(text: str) -> Reading | None:
    """Read a table whose columns are lined up with spaces, or return None."""
    if "  " not in text[:_FIRST_LINES_CHARS]:
        return None
    lines = text.rstrip().replace("\r\n", "\n").split("\n")
    return _set_apart(lines) or _flush_right(lines)


def _flush_right(lines: list[str]) -> Reading | None:
    """Read a table whose cells are all right-aligned with their headings.

    pandas may leave only one space between those: before a date, or where it prints no index.
    """
    ends = [word.end() for word in re.finditer(r"\S+", lines[0])]
    if len(ends) < 2 or not all(len(line) == len(lines[0]) and _has_edges_at(line, ends) for line in lines):
        return None
    # The index has no heading, and is flush left.
    is_numbered = lines[0][0] == " " and all(line.startswith(f"{at} ") for at, line in enumerate(lines[1:]))
    edges = [len(str(len(lines) - 2)) if is_numbered else 0, *ends]
    headings, *rows = ([line[left:right].strip() for left, right in itertools.pairwise(edges)] for line in lines)
    if not (all(map(_HEADING.fullmatch, headings)) and rows and all(map(all, rows)) and _has_headings(headings, rows)):
        return None
    remarks: list[str] = []
    return Reading(printed_table("aligned", [headings, *rows], remarks), remarks)


def _has_edges_at(line: str, ends: list[int]) -> bool:
    return all(line[end - 1] != " " and not line[end : end + 1].strip() for end in ends)


def _set_apart(lines: list[str]) -> Reading | None:
    """Read a table whose columns are two or more spaces apart, perhaps under a title."""
    start = next((at for at, line in enumerate(lines[: _MAX_TITLE_LINES + 1]) if "  " in line.strip()), None)
    if start is None:
        return None
    headings = _CELL.findall(lines[start])
    if len(headings) < 2 or not all(heading == "..." or _HEADING.fullmatch(heading) for heading in headings):
        return None
    spans = [cell.span() for cell in _CELL.finditer(lines[start])]
    body = list(itertools.takewhile(str.strip, lines[start + 1 :]))
    footer = "\n".join(lines[start + 1 + len(body) :]).strip()
    # pandas prints its index first, under no heading.
    first = _CELL.match(body[0]) if body else None
    if first and first.end() < spans[0][0]:
        headings, spans = ["", *headings], [(0, 0), *spans]
    rows = [_cells(line, spans) for line in body]
    whole = [row for row in rows if row and not _OMITTED.fullmatch(" ".join(row))]
    if not (whole and rows[0] and _has_headings(headings, whole)) or len(footer) > _MAX_FOOTER_CHARS:
        return None
    if "..." in headings:
        raise MalformedError(f"The server left columns out of this table: {quoted(lines[start])}.")
    if None in rows or "  " in footer:
        line = body[rows.index(None)] if None in rows else footer
        raise MalformedError(f"A line does not line up with the table's columns: {quoted(line)}.")
    omission = "… (rows omitted)" if len(whole) < len(rows) else ""
    remarks = [remark for remark in (*lines[:start], omission, footer) if remark.strip()]
    if not headings[0] and all(row[0] == str(at) for at, row in enumerate(whole)):
        headings, whole = headings[1:], [row[1:] for row in whole]
    return Reading(TextTable("aligned", [headings, *whole]), remarks)


def _cells(line: str, spans: list[Span]) -> list[str] | None:
    """Split a line into one cell for each heading, aligned with its left or right edge; or return None."""
    cells = list(_CELL.finditer(line))
    fits = len(cells) == len(spans) and all(
        cell.start() == left or cell.end() == right for cell, (left, right) in zip(cells, spans, strict=True)
    )
    return [cell[0] for cell in cells] if fits else None


def _has_headings(headings: list[str], rows: list[list[str]]) -> bool:
    """Return whether the first line is plainly unlike the others, and not just the first item of a list."""
    if not headings[0]:
        return rows[0][0] == "0"
    if all(map(str.isupper, headings)) and not all(map(str.isupper, rows[0])):
        return True
    return len(rows) > 1 and any(all(map(NUMBER.fullmatch, column)) for column in zip(*rows, strict=True))
