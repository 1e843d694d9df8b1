"""What a reader of one text format gives back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from codemode.base.text import one_line
from codemode.results.layout import Doubt

_ELLIPSES = frozenset({"·", "…", "...", "⋮"})
_MAX_TITLE_CHARS = 60


class Reading(NamedTuple):
    """The data that was read from a text, and the words around it."""

    # Python values, among which a table that was text is a TextTable.
    value: Any
    # The words that stood around the data. They may say that it is not all there.
    remarks: Sequence[str] = ()
    # The format of whatever in `value` is not a TextTable.
    format: str = "json"
    doubts: Sequence[Doubt] = ()


class MalformedError(ValueError):
    """Text is in a known format and breaks its rules. No other reader may try, since it could read only a part."""


class Stream(list[Any]):
    """Values that came one to a line or to a block. Had there been just one, there would be no list."""


@dataclass(frozen=True)
class TextTable:
    """A table as it was written. Its cells get their types later, together with those of other pages."""

    format: str
    # The first is the headings, unless a layout says otherwise.
    rows: Sequence[Sequence[str]]
    # For each column, where the text declares its type.
    declared: Sequence[str] = ()
    delimiter: str | None = None
    # One block of fields, which `parse()` gives as a dict.
    is_record: bool = False
    # In these, a layout has only the keys that would differ.
    doubts: Sequence[Doubt] = ()

    def names(self) -> list[str]:
        return column_names(self.rows[0])


def column_names(headings: Iterable[str]) -> list[str]:
    """Name each column as pandas would: `Unnamed: 0`, `id`, `id.1`."""
    return distinct(heading.strip() or f"Unnamed: {place}" for place, heading in enumerate(headings))


def is_ellipsis(row: Sequence[str]) -> bool:
    return bool(row) and _ELLIPSES.issuperset(row)


def printed_table(format: str, rows: list[list[str]], remarks: list[str], declared: Sequence[str] = ()) -> TextTable:
    """Build a table from rows that were printed for a screen, where dots stand for what did not fit.

    Rows of dots go to `remarks`.
    """
    headings, *body = rows
    if not _ELLIPSES.isdisjoint(headings):
        raise MalformedError(f"The server left columns out of this table: {quoted(' | '.join(headings))}.")
    remarks += [f"{' '.join(row)} (rows omitted)" for row in body if is_ellipsis(row)]
    body = [row for row in body if not is_ellipsis(row)]
    # The printers that show types also shorten a long cell.
    shortened = next((cell for row in body for cell in row if cell.endswith("…")), None) if declared else None
    doubts = [Doubt(f"a cell may have been cut short: {quoted(shortened, 80)}")] if shortened else []
    return TextTable(format, [headings, *body], declared, doubts=doubts)


def quoted(text: str, width: int = 120) -> str:
    return repr(one_line(text, width))


def ragged(place: str, text: str, found: int, wanted: int) -> MalformedError:
    """Build the error for a row that has the wrong number of cells."""
    cells = f"{found:,} cell{'' if found == 1 else 's'}"
    return MalformedError(f"{place} has {cells} where the table has {wanted:,} columns: {quoted(text)}.")


def distinct(names: Iterable[str]) -> list[str]:
    """Return the names, with each repeated one numbered as pandas does: `id`, `id.1`."""
    taken: dict[str, int] = {}
    for name in names:
        unused = name
        while unused in taken:
            taken[name] += 1
            unused = f"{name}.{taken[name]}"
        taken[unused] = 0
    return list(taken)


def gathered(parts: Sequence[tuple[str, Any]]) -> Any:
    """Combine the values found in one text: into rows if they are alike, else into a dict keyed by their titles.

    `parts` has each value with the text before it.
    """
    values = [value for _, value in parts]
    if len(values) == 1:
        return values[0]
    if all(isinstance(value, dict) and value.keys() & values[0].keys() for value in values):
        return Stream(values)
    if all(isinstance(value, TextTable) and value.is_record for value in values):
        first_names = set(values[0].names())
        if all(first_names.intersection(value.names()) for value in values):
            return stacked(values)
    titles = (_title(before) or f"table{number}" for number, (before, _) in enumerate(parts, 1))
    return dict(zip(distinct(titles), values, strict=True))


def stacked(tables: Sequence[TextTable]) -> TextTable:
    """Stack the rows of several tables into one, with each cell under its name."""
    records = [dict(zip(table.names(), row, strict=True)) for table in tables for row in table.rows[1:]]
    names = list(dict.fromkeys(name for table in tables for name in table.names()))
    body = [[record.get(name, "") for name in names] for record in records]
    return TextTable(tables[0].format, [names, *body], doubts=[doubt for table in tables for doubt in table.doubts])


def _title(before: str) -> str:
    """Take a title from the text before a table: its last heading, or else its last line."""
    lines = [line.strip() for line in before[-2000:].splitlines() if line.strip()]
    headings = [line for line in lines if re.match(r"#+ ", line)]
    title = (headings or lines or [""])[-1].strip("#*:=- \t")
    return title if len(title) <= _MAX_TITLE_CHARS else ""
