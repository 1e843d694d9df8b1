"""Records that each begin with a title, as an item of a list or a heading, and go on with `Key: value` lines."""

import re

from codemode.results.readers.key_values import FIELD, doubts_about_inner_fields
from codemode.results.reading import Reading, TextTable

_TITLE = re.compile(r"(?P<mark>#{1,6} (?:\d+[.)] )?|\d+[.)] |[-*•] |(?=\*\*))(?P<title>\S.*)")
# Bold type marks a key wherever it stands, so a line may hold several fields.
_BEFORE_A_BOLD_KEY = re.compile(r" [|·•] (?=\*\*[^*:]{1,40}(?:\*\*:|:\*\*))")
TITLE_COLUMN = "title"
_MAX_REMARK_LINES = 4
_HEAD_CHARS = 2000


def read_titled_records(text: str) -> Reading | None:
    """Read two or more records that each have a title above their fields. The titles are the first column."""
    if ":" not in text[:_HEAD_CHARS]:
        return None
    lines = [part for line in text.splitlines() if line.strip(" \t-=_") for part in _a_field_each(line.rstrip())]
    first = range(min(len(lines) - 1, _MAX_REMARK_LINES + 1))
    start = next((place for place in first if _title(lines[place]) and FIELD.fullmatch(lines[place + 1])), None)
    if start is None:
        return None
    records, end = _records(lines, start)
    remarks = [*lines[:start], *lines[end:]]
    if len(records) < 2 or len(lines) - end > _MAX_REMARK_LINES:
        return None
    keys = list(dict.fromkeys(key for _, fields in records for key in fields))
    shared = set(keys).intersection(*(fields for _, fields in records))
    if 2 * len(shared) < len(keys) or not shared or _holds_part_of_a_record(remarks, keys, _mark(lines[start])):
        return None
    rows = [[title, *(fields.get(key, "") for key in keys)] for title, fields in records]
    columns = {key: [fields.get(key, "") for _, fields in records] for key in keys}
    doubts = [doubt for key, cells in columns.items() for doubt in doubts_about_inner_fields(key, cells)]
    return Reading(TextTable("fields", [[TITLE_COLUMN, *keys], *rows], doubts=doubts), remarks)


def _a_field_each(line: str) -> list[str]:
    """Split a line that has several bold keys into a line for each field."""
    field = FIELD.fullmatch(line) if "**" in line else None
    if field is None:
        return [line]
    first, *others = _BEFORE_A_BOLD_KEY.split(line)
    return [first, *(" " * _indent(line) + other for other in others)]


def _records(lines: list[str], start: int) -> tuple[list[tuple[str, dict[str, str]]], int]:
    """Read each record's title and fields. Also return the index of the first line that is neither."""
    records: list[tuple[str, dict[str, str]]] = []
    for place in range(start, len(lines)):
        line = lines[place]
        title, field = _title(line), FIELD.fullmatch(line)
        if title and _mark(line) == _mark(lines[start]):
            records.append((title, {}))
        elif field and field["key"] not in records[-1][1] and _indent(line) == _indent(lines[start + 1]):
            records[-1][1][field["key"]] = field["value"] or ""
        else:
            return _without_footer(records, place)
    return _without_footer(records, len(lines))


def _without_footer(
    records: list[tuple[str, dict[str, str]]], end: int
) -> tuple[list[tuple[str, dict[str, str]]], int]:
    """Take off the fields that end the last record and that no other has, as "Next cursor: x" does.

    They are about the whole list. Returns the records, and the index where they now end.
    """
    known = {key for _, fields in records[:-1] for key in fields}
    last = records[-1][1]
    while last and next(reversed(last)) not in known:
        last.popitem()
        end -= 1
    return records, end


def _title(line: str) -> str | None:
    """Return the title on a line, or None if it has none or is a field."""
    match = _TITLE.fullmatch(line)
    if not match or FIELD.fullmatch(line):
        return None
    return without_bold(match["title"])


def without_bold(title: str) -> str:
    return title[2:-2] if title.startswith("**") and title.endswith("**") and title.count("**") == 2 else title


def _mark(line: str) -> str | None:
    """Return a title's bullet or heading mark, with any number as 1, so that titles of one list compare equal."""
    match = _TITLE.fullmatch(line)
    return re.sub(r"\d+", "1", match["mark"]) if match else None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _holds_part_of_a_record(remarks: list[str], keys: list[str], mark: str | None) -> bool:
    """Return whether a line left outside the records looks like a title or a field of one."""
    for line in remarks:
        field = FIELD.fullmatch(line)
        if _indent(line) or (field["key"] in keys if field else _mark(line) == mark):
            return True
    return False
