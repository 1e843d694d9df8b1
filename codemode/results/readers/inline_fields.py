"""A record on each line, as in `- ID: 1, Name: Ann` or `id=1 | name=Ann`."""

import itertools
import re

from codemode.results.reading import Reading, TextTable

_BULLET = re.compile(r"\s*+(?:[-*•]\s++|\d++[.)]\s++)?")
_KEY = r"(?:\*\*)?([^\W\d][\w.#-]{0,30}+(?: [\w.#-]{1,30}+){0,2})(?:\*\*)?(?::(?:\*\*)?(?: |$)|=)"
_SPLITTERS = [re.compile(rf"(?:^|{between}){_KEY}") for between in (r" \| ", ", ", "; ", r"\t")]
_MAX_REMARK_LINES = 3


def read_inline_fields(text: str, *, at_least: int = 2) -> Reading | None:
    """Read lines that all have the same keys, in the same order. If one differs, return None."""
    lines = [line for line in text.splitlines() if line.strip()]
    for splitter in _SPLITTERS:
        start = next((place for place, line in enumerate(lines[:_MAX_REMARK_LINES]) if _fields(line, splitter)), None)
        if start is None:
            continue
        records = list(itertools.takewhile(bool, (_fields(line, splitter) for line in lines[start:])))
        remarks = [*lines[:start], *lines[start + len(records) :]]
        keys = list(records[0])
        is_listed = len(records) >= at_least or bool(_bullet(lines[start]).strip())
        if not is_listed or any(list(record) != keys for record in records):
            continue
        # A line that is left over must not be an item of the same list, or a part of one.
        left_over = [line for line in remarks if _has_key(line, keys[0]) or _bullet(line)]
        if len(remarks) - start <= _MAX_REMARK_LINES and not left_over:
            return Reading(TextTable("fields", [keys, *(list(record.values()) for record in records)]), remarks)
    return None


def fields_on_a_line(line: str) -> dict[str, str]:
    """Return the fields of a line that has nothing else, by the separator that finds the most.

    There may be just one.
    """
    return max((_fields(line, splitter, at_least=1) for splitter in _SPLITTERS), key=len)


def _has_key(line: str, key: str) -> bool:
    return bool(re.search(rf"{re.escape(key)}\** ?[:=]", line)) or line.lstrip("*").startswith(key)


def _bullet(line: str) -> str:
    match = _BULLET.match(line)
    return match[0] if match else ""


def _fields(line: str, splitter: re.Pattern[str], at_least: int = 2) -> dict[str, str]:
    """Split a line into its keys and values. Returns nothing unless the whole line is `at_least` so many fields."""
    before, *parts = splitter.split(line.removeprefix(_bullet(line)).rstrip())
    keys, values = parts[::2], parts[1::2]
    # Brackets that a split has parted held fields of their own.
    is_balanced = all(value.count("(") == value.count(")") and value.count("{") == value.count("}") for value in values)
    if before or len(keys) < at_least or len(set(keys)) < len(keys) or not is_balanced:
        return {}
    return dict(zip(keys, values, strict=True))
