"""Records that each begin with a title, as an item of a list or a heading, and go on with `Key: value` lines."""

import re

from codemode.results.readers.key_values import FIELD, tells_of_pages
from codemode.results.readers.titles import Item, shared_keys, table_of_items, with_title_fields
from codemode.results.reading import Reading

_TITLE = re.compile(r"(?P<mark>#{1,6} (?:\d+[.)] )?|\d+[.)] |[-*•] |(?=\*\*))(?P<title>\S.*)")
# Bold type marks a key wherever it stands, so a line may hold several fields.
_BEFORE_A_BOLD_KEY = re.compile(r" [|·•] (?=\*\*[^*:]{1,40}(?:\*\*:|:\*\*))")
_MAX_REMARK_LINES = 4
_HEAD_CHARS = 2000


def read_titled_records(text: str, *, at_least: int = 2) -> Reading | None:
    """Read records that each have a title above their fields. The titles are the first column."""
    if ":" not in text[:_HEAD_CHARS]:
        return None
    lines = [part for line in text.splitlines() if line.strip(" \t-=_") for part in _a_field_each(line.rstrip())]
    first = range(min(len(lines) - 1, _MAX_REMARK_LINES + 1))
    starts = [place for place in first if _title(lines[place]) and FIELD.fullmatch(lines[place + 1])]
    if not starts:
        return None
    # The list's own heading may have fields too. Above a lone record, nothing but its place tells it apart.
    start = starts[0] if at_least > 1 else starts[-1]
    records, end = _records(lines, start)
    remarks = [*lines[:start], *lines[end:]]
    if len(records) < at_least or len(lines) - end > _MAX_REMARK_LINES:
        return None
    keys = [key for record in records for key in record.fields]
    if not shared_keys(records) or _holds_part_of_a_record(remarks, keys, _mark(lines[start])):
        return None
    return Reading(table_of_items(with_title_fields(records)), remarks)


def _a_field_each(line: str) -> list[str]:
    """Split a line that has several bold keys into a line for each field."""
    field = FIELD.fullmatch(line) if "**" in line else None
    if field is None:
        return [line]
    first, *others = _BEFORE_A_BOLD_KEY.split(line)
    return [first, *(" " * _indent(line) + other for other in others)]


def _records(lines: list[str], start: int) -> tuple[list[Item], int]:
    """Read each record's title and fields. Also return the index of the first line that is neither."""
    records: list[Item] = []
    for place in range(start, len(lines)):
        line = lines[place]
        title, field = _title(line), FIELD.fullmatch(line)
        if title and _mark(line) == _mark(lines[start]):
            records.append(Item(title, {}))
        elif field and field["key"] not in records[-1].fields and _indent(line) == _indent(lines[start + 1]):
            records[-1].fields[field["key"]] = field["value"] or ""
        else:
            return _without_footer(records, lines, place)
    return _without_footer(records, lines, len(lines))


def _without_footer(records: list[Item], lines: list[str], end: int) -> tuple[list[Item], int]:
    """Take off the fields that end the last record and that no other has, as "Next cursor: x" does.

    They are about the whole list. Returns the records, and the index where they now end.
    """
    known = {key for _, fields in records[:-1] for key in fields}
    last = records[-1].fields
    while last and next(reversed(last)) not in known and (known or tells_of_pages(lines[end - 1])):
        last.popitem()
        end -= 1
    return records, end


def _title(line: str) -> str | None:
    """Return the title on a line, or None if it has none or is a field."""
    match = _TITLE.fullmatch(line)
    if not match or FIELD.fullmatch(line):
        return None
    return match["title"]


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
