"""Tables drawn with a rule under their headings: Markdown, and what database shells print.

A Markdown parser reads only the cells. By its specification, it would drop those that a row has too many of.
"""

import itertools
import re
import unicodedata
from dataclasses import replace
from typing import Any

from codemode.results.cells import NUMBER
from codemode.results.layout import Doubt
from codemode.results.readers.markdown import cell_text, heading_text
from codemode.results.reading import (
    MalformedError,
    Reading,
    TextTable,
    gathered,
    is_ellipsis,
    printed_table,
    quoted,
    ragged,
)

_RULE = re.compile(r"[\s|:+=\-\u2500-\u257f]++")
_STROKE = re.compile(r"[-=─━═╌]")
_JOINT = re.compile(r"[|+┌-╋╒-╰]")
_BOX_BAR = re.compile(r"[│┃║┆]")
_BAR = re.compile(r"(?<!\\)\|")
_TYPE = re.compile(r"[A-Za-z][\w ]*+(?:[(\[].*[)\]])?")
_PSQL_FOOTER = re.compile(r"\(\d+ rows?\)\s*")
_COUNT = re.compile(r"\W*+\d+ (?:rows?|columns)\b")


def is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line) and _STROKE.search(line))


def read_grids(text: str) -> Reading | None:
    """Read every drawn table in the text. The text between them becomes remarks."""
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    tables: list[tuple[str, Any]] = []
    remarks: list[str] = []
    at = end = 0
    while at < len(lines) - 1:
        if read := _reader_at(lines, at):
            before = "\n".join(lines[end:at])
            _refuse_stray_rows(lines, end, at if tables else 0)
            remarks.append(before)
            rows, end = read(lines, at, remarks)
            tables.append((before, rows))
            at = end
        else:
            at += 1
    if not tables:
        return None
    _refuse_stray_rows(lines, end, len(lines))
    remarks.append("\n".join(lines[end:]))
    return Reading(gathered(tables), [remark for remark in remarks if remark.strip()])


def _reader_at(lines: list[str], at: int) -> Any:
    """Return the reader for the style of table that starts on line `at`, or None if none does."""
    line, below = lines[at], lines[at + 1]
    if is_rule(line):
        return _boxed if _JOINT.match(line.strip()) and below.lstrip()[:1] in tuple("|│┃║") else None
    if not (line.strip() and is_rule(below)):
        return None
    if _JOINT.search(below):
        return _barred if "|" in line or _BOX_BAR.search(line) else None
    if " | " in line and len(below.split()) == 1 and len(below) > 2 and _has_bars_like(lines, at + 2, line):
        return _barred
    if line.startswith(" ") and set(below) == {"-"} and _PSQL_FOOTER.fullmatch(lines[-1]):
        return _listed
    # A title above a table's top rule is no row of headings.
    if line.rstrip().endswith(":"):
        return None
    return _spaced if len(below.split()) > 1 and min(map(len, below.split())) > 1 else None


def _has_bars_like(lines: list[str], at: int, headings: str) -> bool:
    return at < len(lines) and lines[at].count("|") == headings.count("|")


def _refuse_stray_rows(lines: list[str], start: int, end: int) -> None:
    """Raise MalformedError if one of these lines, outside any table, looks like a row."""
    for at in range(start, end):
        if lines[at].lstrip()[:1] in ("|", "│") or lines[at].rstrip()[-1:] in ("|", "│"):
            raise MalformedError(f"Line {at + 1:,} is a row that is cut off from its table: {quoted(lines[at])}.")


def _cells(line: str, framed: bool) -> list[str]:
    """Split a line at its bars. If `framed`, the bars at its edges make no cells."""
    cells = (_BOX_BAR if _BOX_BAR.match(line.lstrip()) or "|" not in line else _BAR).split(line)
    if framed:
        first = 0 if cells[0].strip() else 1
        has_closing_bar = len(cells) > 1 and not cells[-1].strip()
        cells = cells[first:-1] if has_closing_bar else cells[first:]
    return [cell.strip() for cell in cells]


def _row(lines: list[str], at: int, rule: str, width: int, framed: bool) -> list[str]:
    """Split line `at` into `width` cells. Raises MalformedError if it has another number."""
    line = lines[at]
    cells = _cells(line, framed)
    if len(cells) > width and "|" not in rule and _JOINT.search(rule):
        # A shell does not escape a bar in a value, but it does put the true ones under the rule's joints.
        joints = [joint.start() for joint in _JOINT.finditer(rule)]
        if all(line[joint : joint + 1] in tuple("|│") for joint in joints):
            edges = joints if framed else [-1, *joints, len(line)]
            cells = [line[left + 1 : right].strip() for left, right in itertools.pairwise(edges)]
    if len(cells) != width and not is_ellipsis(cells):
        raise ragged(f"Line {at + 1:,}", line, len(cells), width)
    return cells


def _barred(lines: list[str], start: int, remarks: list[str]) -> tuple[TextTable, int]:
    """Read a table with bars between its cells, as in Markdown and psql. Returns it, and the line after it."""
    rule = lines[start + 1]
    is_markdown, framed = "|" in rule, rule.lstrip().startswith("|") or lines[start].startswith("|")
    closed = framed and lines[start].rstrip().endswith("|")
    headings, body, at = _cells(lines[start], framed), [], start + 2
    while at < len(lines) and ("|" in lines[at] or _BOX_BAR.search(lines[at])):
        line = lines[at]
        if closed and not line.rstrip().endswith("|"):
            raise MalformedError(f"Line {at + 1:,} is a row that is cut short, or goes on below: {quoted(line)}.")
        if "+" in rule and not is_markdown and re.search(r"\+(?:\||$)", line):
            raise MalformedError(f"Line {at + 1:,} has a cell that goes on below: {quoted(line)}.")
        if is_markdown or not is_rule(line) or not _JOINT.search(line.replace("|", "")):
            body.append(_row(lines, at, rule, len(headings), framed))
        at += 1
    if not framed:
        if at + 1 < len(lines) and lines[at].strip() and "|" in lines[at + 1]:
            raise ragged(f"Line {at + 1:,}", lines[at], 1, len(headings))
        _refuse_later_rows(lines, at, len(headings))
    if not is_markdown:
        return printed_table("grid", [headings, *body], remarks), at
    rows = [list(map(heading_text, headings)), *(list(map(cell_text, row)) for row in body)]
    return printed_table("markdown", rows, remarks), at


def _refuse_later_rows(lines: list[str], end: int, width: int) -> None:
    """Raise MalformedError if a line after an unframed table has a row's bars: a blank line in a cell ended
    it early.
    """
    for at in range(end, len(lines)):
        if at + 1 < len(lines) and _reader_at(lines, at):
            return
        if len(_BAR.findall(lines[at])) == width - 1 and lines[at].count(": ") < width:
            raise MalformedError(f"Line {at + 1:,} is a row that is cut off from its table: {quoted(lines[at])}.")


def _listed(lines: list[str], start: int, remarks: list[str]) -> tuple[TextTable, int]:
    """Read psql's table of one column. Only its row count tells it from an underlined title."""
    end = next(at for at in range(start + 2, len(lines) + 1) if at == len(lines) or lines[at][:1] != " ")
    body = [[line.strip()] for line in lines[start + 2 : end]]
    if end == len(lines) or not re.fullmatch(rf"\({len(body)} rows?\)\s*", lines[end]):
        raise MalformedError(f"The table on line {start + 1:,} is cut short, or has a cell that goes on below.")
    return printed_table("grid", [[lines[start].strip()], *body], remarks), end


def _boxed(lines: list[str], start: int, remarks: list[str]) -> tuple[TextTable, int]:
    """Read a table with a frame all round, as MySQL, DuckDB, polars and tabulate print.

    Returns it, and the line after it.
    """
    rule, at = lines[start], start + 1
    headings = _cells(lines[at], True)
    groups: list[list[list[str]]] = [[]]
    while at < len(lines):
        line = lines[at].strip()
        if not (_JOINT.match(line) or _BOX_BAR.match(line)):
            break
        if is_rule(line) and (line[0] not in "|│┃║" or "-+-" in line or " " not in line):
            groups.append([])
        elif len(groups) > 1 and _COUNT.match(line) and len(_cells(line, True)) < max(len(headings), 2):
            remarks.append(line.strip("|│ "))
        else:
            groups[-1].append(_row(lines, at, rule, len(headings), True))
        at += 1
    if groups[-1]:
        raise MalformedError(f"The table is cut short after line {at:,}: {quoted(lines[at - 1])}.")
    head, *rest = [group for group in groups if group] or [[]]
    if not rest and len(head) > 3:
        raise MalformedError(f"The table on line {start + 1:,} has no rule under its headings.")
    if len(rest) > 1:
        body = [["\n".join(parts).strip() for parts in zip(*group, strict=False)] for group in rest]
    else:
        body = rest[0] if rest else []
        _refuse_wrapped_cells(body)
    # DuckDB and polars print each column's type under its name.
    types = head[-1] if len(head) > 1 and all(map(_TYPE.fullmatch, head[-1])) else ()
    more_headings = [row for row in head[1:] if row is not types and not is_rule("".join(row))]
    if rest and more_headings:
        headings = [" ".join(filter(None, parts)) for parts in zip(headings, *more_headings, strict=False)]
    elif more_headings:
        raise MalformedError(f"The table on line {start + 1:,} has no rule under its headings.")
    table = printed_table("grid", [headings, *body], remarks, types)
    # Styles with a rule under every row draw a double one under the headings. With one row, nothing else shows them.
    is_double = any(is_rule(line) and ("=" in line or "═" in line) for line in lines[start + 1 : start + 4])
    if is_double and len(rest) == 1 and len(body) > 1 and not any(map(all, body[1:])):
        doubt = Doubt("its lines may be one row, whose cells have several lines")
        table = replace(table, doubts=[*table.doubts, doubt])
    return table, at


def _refuse_wrapped_cells(body: list[list[str]]) -> None:
    """Raise MalformedError for a line that may continue the row above: it has no first cell and no numbers."""
    indented = [row for row in body[1:] if not row[0] and any(row)]
    columns = enumerate(zip(*body, strict=False) if indented else ())
    numbers = [at for at, cells in columns if any(cells) and all(NUMBER.fullmatch(cell) for cell in cells if cell)]
    for row in indented if numbers else ():
        if not any(row[at] for at in numbers):
            raise MalformedError(f"A line may be a row, or the rest of the row above: {quoted(' | '.join(row))}.")


def _spaced(lines: list[str], start: int, remarks: list[str]) -> tuple[TextTable, int]:
    """Read a table with a run of dashes under each heading, as sqlite3, sqlcmd and tabulate print."""
    edges = [0, *[run.start() for run in re.finditer(r"\S+", lines[start + 1])][1:]]
    rows, at = [], start
    strokes = set(map(len, lines[start + 1].split()))
    while at < len(lines) and lines[at].strip() and not _is_closing_count(lines, at):
        line = lines[at]
        if any(line[edge - 1 : edge].strip() for edge in edges[1:]) or not _is_narrow(line[: edges[-1]]):
            raise MalformedError(f"Line {at + 1:,} does not line up with the table's columns: {quoted(line)}.")
        # A cell may be a dash. A rule's strokes are as long as those under the headings.
        if not (is_rule(line) and strokes.issuperset(map(len, line.split()))):
            rows.append([line[left:right].strip() for left, right in itertools.pairwise([*edges, len(line)])])
        at += 1
    # A row of empty cells is a blank line, which otherwise ends the table.
    later = next((index for index in range(at, len(lines)) if lines[index].strip()), at)
    if at < later and not (later + 1 < len(lines) and _reader_at(lines, later)) and _lines_up(lines[later], edges):
        raise MalformedError(f"Line {later + 1:,} is a row that is cut off from its table: {quoted(lines[later])}.")
    return printed_table("grid", rows, remarks), at


def _is_closing_count(lines: list[str], at: int) -> bool:
    """Return whether a line such as "(2 rows)" ends a table.

    With other cells beside it or rows right below, it is a cell.
    """
    line, below = lines[at].strip(), lines[at + 1] if at + 1 < len(lines) else ""
    is_count = line.startswith("(") and bool(_COUNT.match(line)) and "  " not in line
    return is_count and "  " not in below.strip()


def _lines_up(line: str, edges: list[int]) -> bool:
    return "  " in line.strip() and not any(line[edge - 1 : edge].strip() for edge in edges[1:])


def _is_narrow(text: str) -> bool:
    """Return whether each character takes one column on a screen, so that places in the text are places in
    the table.
    """
    return text.isascii() or not any(unicodedata.east_asian_width(character) in "WF" for character in text)
