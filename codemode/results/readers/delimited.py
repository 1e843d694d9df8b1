"""CSV and its kin: perhaps a title, then a line of headings, rows, and perhaps some remarks."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.results.cells import NUMBER
from codemode.results.layout import NO_LAYOUT, Doubt, Layout
from codemode.results.phrases import is_about_the_rows
from codemode.results.readers.grids import is_rule
from codemode.results.readers.headings import PERIOD, SAMPLE_ROWS, doubts_about_headings, is_figure, stands_over_figures
from codemode.results.readers.large_csv import read_large_csv
from codemode.results.reading import MalformedError, Reading, TextTable, quoted, ragged

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 5
_MAX_HEADING_WORDS = 4
# Only so much of a text is looked at to tell whether it is a table.
_HEAD_CHARS = 256 * 1024
_MAX_REMARK_CHARS = 500
_NOT_A_HEADING = re.compile(
    r"""[{}"\n\u2500-\u257f]|^[\[#*>-]\s|^\[|\w[.!?]\s+[A-Z].*[.!?]$|: |://|\w@\w| = |^[-+$]?\d[\d.:/ -]*+$"""
)
_MENTIONS_ROW_COUNT = re.compile(r"\d rows?\b|\brows?: \d", re.IGNORECASE)
_REMARK = re.compile(r"\s*(?:[(\[].*[)\]]|(?:\.\.\.|…|#).*|\d[\d,]* (?:more )?(?:rows?|records?|results?)\b.*)\s*")


def read_delimited(text: str, layout: Layout = NO_LAYOUT) -> Reading | None:
    """Read text that is plainly a CSV or a similar table. Return None for lines that merely have commas."""
    head, start = text[:_HEAD_CHARS], 0
    for line in itertools.islice(io.StringIO(head, newline=""), _MAX_TITLE_LINES + 1):
        present = [mark for mark in layout.delimiter or _DELIMITERS if mark in line]
        is_titled = bool(head[:start].strip())
        fitting = [
            mark
            for mark in sorted(present, key=line.count, reverse=True)
            if _starts_table(head[start:], mark, is_titled=is_titled)
        ]
        if fitting:
            rivals = [mark for mark in fitting[1:] if _is_even(head[start:], mark)]
            return _read(text, start, fitting[0], layout, rivals)
        if not _may_be_title(line):
            return None
        start += len(line)
    return None


def read_declared(text: str, layout: Layout, usual_delimiter: str = ",") -> Reading | None:
    """Read text that is declared to be a CSV, which may then have one column, or headings of any kind."""
    lines = list(itertools.islice(io.StringIO(text[:_HEAD_CHARS], newline=""), (layout.skip or 0) + SAMPLE_ROWS))
    if not any(map(str.strip, lines)):
        return None
    if layout.skip is None:
        plain = read_delimited(text, layout)
        if plain:
            return plain
    skip = layout.skip or 0
    while skip < len(lines) and not lines[skip].strip():
        skip += 1
    if skip >= len(lines):
        raise MalformedError(f"The layout skips {skip:,} lines, and nothing follows them.")
    delimiter = layout.delimiter or max(usual_delimiter + _DELIMITERS, key=lines[skip].count)
    if layout.skip is None:
        skip += _count_titles(lines[skip:], delimiter)
    reading = _read(text, sum(map(len, lines[:skip])), delimiter, layout, [])
    return None if _is_something_else(reading.value, layout) else reading


def _count_titles(lines: list[str], delimiter: str) -> int:
    """Return how many lines lead up to a table: words that end in a colon or a blank line."""
    titles = list(itertools.takewhile(lambda line: delimiter not in line, lines[: _MAX_TITLE_LINES + 1]))
    is_lead_in = 0 < len(titles) < len(lines) and titles[-1].rstrip()[-1:] in ("", ":")
    return len(titles) if is_lead_in and len(titles) <= _MAX_TITLE_LINES else 0


def _is_something_else(table: TextTable, layout: Layout) -> bool:
    """Return whether text read as a declared CSV is really a message or a drawn table.

    Any text is a valid CSV of one column, and any line is one of no rows.
    """
    first, height = table.rows[0], len(table.rows)
    if height > 1 and any(map(is_rule, table.rows[1])) and is_rule("".join(table.rows[1])):
        return len(first) == 1 or table.delimiter == "|"
    if (len(first) > 1 and height > 1) or layout.header is False or isinstance(layout.header, list):
        return False
    return any(": " in name or name.rstrip().endswith((".", "!", ":")) for name in first)


def _may_be_title(line: str) -> bool:
    """Return whether a line may be skipped as a title. One with delimiters may be a row or headings, so it may not."""
    words = line.rstrip(_DELIMITERS + "\r\n").replace(", ", "")
    if any(mark in words for mark in _DELIMITERS) and not line.startswith("sep="):
        return False
    is_drawn = is_rule(line) and len(set(line.strip())) > 1
    return not is_drawn and not line.lstrip().startswith(("```", "~~~"))


def _is_padded(text: str, delimiter: str) -> bool:
    """Return whether a space follows each delimiter, by the first line."""
    return delimiter != "\t" and f"{delimiter} " in text[:_HEAD_CHARS].partition("\n")[0]


def _reader(text: str, delimiter: str, *, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_MESSAGE_BYTES))
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=_is_padded(text, delimiter))


def _first_rows(text: str, delimiter: str) -> list[list[str]]:
    return list(itertools.islice(filter(None, _reader(text, delimiter)), 20))


def _is_even(text: str, delimiter: str) -> bool:
    """Return whether the first rows all have the same number of cells, under this delimiter."""
    rows = _first_rows(text, delimiter)
    return len(rows) > 1 and len(set(map(len, rows))) == 1


def _starts_table(text: str, delimiter: str, *, is_titled: bool) -> bool:
    """Return whether the text begins with a line of headings and rows under this delimiter, rather than with prose."""
    headings, *rows = _first_rows(text, delimiter)
    names = [heading.strip() for heading in headings]
    if len(names) < 2 or not any(names[1:]) or (rows and is_rule(delimiter.join(rows[0])) and _is_drawn(rows[0])):
        return False
    if _is_above_a_drawn_table(names, rows, delimiter):
        return False
    if PERIOD.fullmatch(names[0]) or not all(PERIOD.fullmatch(name) or _is_heading(name) for name in names):
        return False
    # Under the headings of a table that spaces set apart, this is a row with a comma in a cell.
    if is_titled and any("  " in name for name in names):
        return False
    first_line = text.partition("\n")[0]
    is_spaced = delimiter in ",;" and f"{delimiter} " in first_line
    has_only_a_remark = len(rows) == 1 and len(rows[0]) == 1 and _REMARK.fullmatch(rows[0][0])
    if not rows or has_only_a_remark:
        return "\n" in text and not (is_spaced or is_titled) and all(name.isidentifier() for name in names)
    full = [row for row in rows if len(row) == len(names)]
    is_wordy = max(len(name.split()) for name in names) > _MAX_HEADING_WORDS
    if is_spaced or is_wordy or first_line.rstrip().endswith((".", "!")) or first_line[0] == "\t":
        # Sentences look like this too, so it takes a column of numbers to tell.
        return any(all(NUMBER.fullmatch(cell.strip()) for cell in column) for column in zip(*full, strict=True))
    return len(rows[0]) > 1 or bool(full)


def _is_above_a_drawn_table(names: list[str], rows: list[list[str]], delimiter: str) -> bool:
    """Return whether a line such as `Total: 9 | Shown: 3` is a title, since a drawn table's rule follows soon."""
    misfits = (delimiter.join(row) for row in rows[: _MAX_TITLE_LINES + 1] if len(row) != len(names))
    return any(is_rule(line) and ("|" in line or "+" in line) for line in misfits)


def _is_drawn(row: list[str]) -> bool:
    """Return whether a row is a drawn rule, with strokes all along it. A real row may have a dash in only one cell."""
    return all(cell.strip() for cell in row[1:-1])


def _is_heading(name: str) -> bool:
    return len(name) <= 120 and name.count("(") == name.count(")") and not _NOT_A_HEADING.search(name)


def _read(text: str, start: int, delimiter: str, layout: Layout, rivals: list[str]) -> Reading:
    """Read the table that begins at `start`. `rivals` are other delimiters that would do as well."""
    titles = text[:start].splitlines()
    sample = _first_rows(text[start : start + _HEAD_CHARS], delimiter)
    end = len(text) if layout.footer is not None else _end_of_rows(text, start, delimiter, sample)
    body = text[start:end]
    is_plain = delimiter != "|" and len(sample[0]) > 1 and sample[0][-1] and not _is_padded(body, delimiter)
    rows: Sequence[Sequence[str]] | None
    rows = read_large_csv(body, delimiter, len(sample[0])) if is_plain and not layout.footer else None
    remarks = [*titles, *text[end:].splitlines()]
    if rows is None:
        rows = _tidied(_split(body, delimiter, len(titles), layout.footer or 0, remarks), delimiter)
    doubts = [*doubts_about_headings(rows), *_doubts_about_lines(body, rows, delimiter)]
    doubts += [Doubt(f"{mark!r} splits its lines evenly too", (Layout(delimiter=mark),)) for mark in rivals]
    table = TextTable("csv", rows, delimiter=delimiter, doubts=doubts)
    return Reading(table, [remark for remark in remarks if remark.strip()])


def _end_of_rows(text: str, start: int, delimiter: str, sample: list[list[str]]) -> int:
    """Return where the last row ends. After it come only blank lines, lines of empty cells, and remarks."""
    width, end = len(sample[0]), len(text)
    while True:
        line_start = text.rfind("\n", start, end - 1) + 1
        if line_start <= start or end - line_start > _MAX_REMARK_CHARS:
            return end
        line = text[line_start:end].rstrip("\r\n")
        is_set_apart = text.endswith(("\n\n", "\n\r\n"), start, line_start)
        # In a table of one column, a blank line is a row.
        is_empty = width > 1 and not line.strip(f"{delimiter} \t")
        if not is_empty and not _is_remark(line, delimiter, sample, is_set_apart):
            return end
        end = line_start


def _is_remark(line: str, delimiter: str, sample: list[list[str]], is_set_apart: bool) -> bool:
    """Return whether a last line cannot be a row, and reads as words about the rows."""
    # An odd quote may close a cell that began on an earlier line.
    if line.count('"') % 2 or line.endswith('"'):
        return False
    cells = next(csv.reader(line.replace("\r", " ").splitlines()[:1] or [""], delimiter=delimiter), [])
    if len(cells) != len(sample[0]):
        is_words = is_set_apart and len(cells) == 1 and len(line.split()) > 1
        return is_words or bool(_REMARK.fullmatch(line)) or is_about_the_rows(line, 0)
    if is_set_apart and _is_a_sentence(line, cells, delimiter, sample):
        return True
    if not _sounds_like_a_remark(line, cells, delimiter):
        return False
    # With a row's number of cells, it must also stand apart, or begin as a remark where rows begin with a figure.
    first_cells = [row[0].strip() for row in sample[1:] if row and row != cells]
    begins_as_remark = bool(_MENTIONS_ROW_COUNT.search(cells[0])) or is_about_the_rows(line, 0)
    return is_set_apart or (begins_as_remark and stands_over_figures(cells[0], first_cells))


def _is_a_sentence(line: str, cells: Sequence[str], delimiter: str, rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a line has only words, with a space after each delimiter, where the rows have figures and no
    space.
    """
    others = [row for row in rows[1:SAMPLE_ROWS] if len(row) == len(cells) and list(row) != list(cells)]
    if not others or line.count(f"{delimiter} ") < len(cells) - 1 or len(cells) < 2:
        return False
    if any(is_figure(cell.strip()) for cell in cells) or any(row[1].startswith(" ") for row in (rows[0], *others)):
        return False
    columns = ([cell for cell in column if cell] for column in zip(*others, strict=True))
    return any(map(stands_over_figures, cells, columns))


def _sounds_like_a_remark(line: str, cells: Sequence[str], delimiter: str) -> bool:
    """Return whether a line reads like a note on the row count, and has no cell that is a number."""
    # A writer of CSV adds no space after its delimiter.
    has_count = f"{delimiter} " in line and bool(_MENTIONS_ROW_COUNT.search(line))
    return (has_count or is_about_the_rows(line, 0)) and not any(map(NUMBER.fullmatch, cells))


def _split(text: str, delimiter: str, lines_before: int, footer: int, remarks: list[str]) -> list[list[str]]:
    """Split the text into rows of cells. The last `footer` rows go to `remarks`, whatever their width."""
    reader = _reader(text, delimiter, strict=True)
    rows: list[list[str]] = []
    line_numbers: list[int] = []
    try:
        for row in reader:
            is_blank = len(row) <= 1 and not "".join(row).strip()
            if not is_blank or (rows and len(rows[0]) == 1):
                rows.append(row or [""])
                line_numbers.append(reader.line_num + lines_before)
    except csv.Error as error:
        raise MalformedError(
            f"Line {reader.line_num + lines_before:,} of the table that starts {quoted(text, 60)} "
            f"has a misplaced quote, or is cut short ({error})."
        ) from None
    if len(rows) <= footer:
        raise MalformedError(f"The text has too few lines for a table: {quoted(text)}.")
    remarks += [delimiter.join(row) for row in rows[len(rows) - footer :]]
    del rows[len(rows) - footer :]
    for number, row in zip(line_numbers, rows, strict=False):
        if len(row) != len(rows[0]):
            raise ragged(f"Line {number:,}", delimiter.join(row), len(row), len(rows[0]))
    return rows


def _tidied(rows: list[list[str]], delimiter: str) -> list[list[str]]:
    """Drop the empty column that a delimiter at the edge of every line makes."""
    if delimiter == "|":
        rows = [[cell.strip() for cell in row] for row in rows]
        is_framed = len(rows[0]) > 2 and not any(row[0] or row[-1] for row in rows)
        return [row[1:-1] for row in rows] if is_framed else rows
    if len(rows[0]) > 1 and not any(row[-1] for row in rows):
        return [row[:-1] for row in rows]
    return rows


def _doubts_about_lines(text: str, rows: Sequence[Sequence[str]], delimiter: str) -> Iterator[Doubt]:
    """Yield doubts about lines that have a row's number of cells, and may be a remark or the start of another table."""
    if len(rows) < 2:
        return
    last = rows[-1]
    line = delimiter.join(last)
    is_unquoted = line in text[-_MAX_REMARK_CHARS:].splitlines()[-1:]
    begins_as_remark = bool(_MENTIONS_ROW_COUNT.search(last[0])) or is_about_the_rows(line, 0)
    is_remark_like = begins_as_remark and _sounds_like_a_remark(line, last, delimiter)
    if is_unquoted and (is_remark_like or _is_a_sentence(line, last, delimiter, rows)):
        yield Doubt(f"its last row may be a remark: {quoted(line, 80)}", (Layout(footer=1),))
    heading_line = text[: text.find("\n")]
    if len(last) > 1 and f"\n{heading_line}\n" in text:
        yield Doubt("its headings come again among the rows, as if it were several tables")
    elif _has_second_table(text[:_HEAD_CHARS].replace("\r\n", "\n"), delimiter, rows):
        yield Doubt("what follows a blank line in it may be another table")


def _has_second_table(head: str, delimiter: str, rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a blank line is followed by what looks like new headings above figures."""
    if "\n\n" not in head or len(rows[0]) == 1:
        return False
    runs = itertools.groupby(itertools.islice(_reader(head, delimiter), 50 * SAMPLE_ROWS), key=bool)
    parts = [list(run) for is_filled, run in runs if is_filled]
    return any(
        stands_over_figures(first[place], [row[place] for row in others if place < len(row)])
        for first, *others in parts[1:]
        for place in range(len(first))
    )
