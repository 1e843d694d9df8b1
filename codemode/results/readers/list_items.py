"""A list written for a reader, whose items have fields after their titles, or indented under them."""

import re
from typing import NamedTuple

from codemode.results.readers.inline_fields import fields_on_a_line
from codemode.results.readers.key_values import FIELD, FREE_TEXT
from codemode.results.readers.titles import Item, shared_keys, table_of_items, with_title_fields
from codemode.results.reading import Reading

_BULLET = re.compile(r"(?:[-*•]|\d{1,9}[.)]) ")
_BRACKETED = re.compile(r"(?P<title>.*\S) \((?P<fields>[^()]++)\)")
_ICON = re.compile(r"[^\w\x00-\x7f]++ ")
_LINK = re.compile(r"https?://\S++")
_LINK_COLUMN = "url"
_SENTENCE_COLUMN = "text"
# Stands in the place of an icon, to tell a bare sentence from a field with the key `text`.
_NO_KEY = "no key"
_MAX_REMARK_LINES = 8


class _ItemWithIcons(NamedTuple):
    title: str
    # Under each key and the icon before it. An icon that differs between items is data, and must not be dropped.
    fields: dict[tuple[str, str], str]


def read_list_items(text: str, *, at_least: int = 2) -> Reading | None:
    """Read a list whose items share their keys. If a line is neither an item nor a field of one, return None."""
    parts = _parts(text.strip().splitlines()) if ":" in text else None
    if parts is None:
        return None
    above, blocks, below = parts
    has_lines_below = any(len(block) > 1 for block in blocks)
    items = _with_lines_below(blocks) if has_lines_below else _on_one_line([block[0].rstrip() for block in blocks])
    if not items or not _are_rows(items, at_least == 1 or _states_count(above, len(items))):
        return None
    # A link or a sentence alone makes no record: any list of further reading has those.
    if shared_keys(items) <= {_LINK_COLUMN, _SENTENCE_COLUMN}:
        return None
    return Reading(table_of_items(items), [*above, *below])


def _parts(lines: list[str]) -> tuple[list[str], list[list[str]], list[str]] | None:
    """Split a list into the lines above it, those of each item without its bullet, and those below."""
    start = next((place for place, line in enumerate(lines[:_MAX_REMARK_LINES]) if _BULLET.match(line)), None)
    if start is None:
        # Without bullets, only a count in the title shows that each line is an item. One line may be any message.
        blocks = [[line] for line in lines[1:] if line.strip()]
        return (lines[:1], blocks, []) if len(blocks) > 1 and _states_count(lines[:1], len(blocks)) else None
    blocks, end = [], start
    for line in lines[start:]:
        if bullet := _BULLET.match(line):
            blocks.append([line[bullet.end() :]])
        elif line[:1].strip():
            break
        elif line.strip():
            blocks[-1].append(line)
        end += 1
    above, below = ([line for line in part if line.strip()] for part in (lines[:start], lines[end:]))
    is_set_apart = not below or not lines[end - 1].strip()
    has_stray_line = any(line[0].isspace() or _BULLET.match(line) for line in (*above, *below))
    return (above, blocks, below) if is_set_apart and not has_stray_line and len(below) <= _MAX_REMARK_LINES else None


def _states_count(lines: list[str], count: int) -> bool:
    return any(re.search(rf"(?<![\w.]){count}(?![\w.])", line) for line in lines)


def _on_one_line(lines: list[str]) -> list[Item]:
    """Parse items that have their fields after the title, as in `Apollo (ID: 1, Members: 12)` or `Apollo - ID: 1`."""
    matches = [match for match in map(_BRACKETED.fullmatch, lines) if match]
    items = [Item(match["title"], fields_on_a_line(match["fields"])) for match in matches]
    if len(items) < len(lines) or not all(item.fields for item in items):
        items = [Item(line, {}) for line in lines]
    return with_title_fields(items)


def _with_lines_below(blocks: list[list[str]]) -> list[Item]:
    """Parse items that have their fields on lines under the title. Returns none unless all are such."""
    items = [item for item in map(_with_lines, blocks) if item]
    keys = {key for item in items for key in item.fields}
    if len(items) < len(blocks) or len({name for name, _ in keys}) < len(keys):
        return []
    # A sentence that only some items have may be the rest of a long value.
    if len({(_SENTENCE_COLUMN, _NO_KEY) in item.fields for item in items}) > 1:
        return []
    plain = [Item(item.title, {name: value for (name, _), value in item.fields.items()}) for item in items]
    return with_title_fields(plain)


def _with_lines(block: list[str]) -> _ItemWithIcons | None:
    """Read an item that is a title, with a field, a link or a sentence on each line under it; or return None.

    A line that is indented further belongs to another.
    """
    title, *lines = block
    fields: dict[tuple[str, str], str] = {}
    for line in map(str.strip, lines):
        match = _ICON.match(line)
        icon = match[0] if match else ""
        if _LINK.fullmatch(line):
            key, value = _LINK_COLUMN, line
        elif field := FIELD.fullmatch(line.removeprefix(icon)):
            key, value = field["key"], field["value"] or ""
        elif _is_a_sentence_of_its_own(line, fields):
            key, value, icon = _SENTENCE_COLUMN, line, _NO_KEY
        else:
            return None
        fields[key, icon] = value
    indents = {len(line) - len(line.lstrip()) for line in lines}
    return _ItemWithIcons(title.strip(), fields) if len(fields) == len(lines) and len(indents) <= 1 else None


def _is_a_sentence_of_its_own(line: str, above: dict[tuple[str, str], str]) -> bool:
    """Return whether a line is a whole sentence that cannot belong to a field above it."""
    may_run_on = any(FREE_TEXT.fullmatch(key) or not value or value.endswith(".") for (key, _), value in above.items())
    return line[0].isupper() and line.endswith(".") and not may_run_on


def _are_rows(items: list[Item], is_counted: bool) -> bool:
    """Return whether list items are rows, rather than one record's fields.

    `ENG-1: ...` and `ENG-2: ...` are rows, while `cpu: 4` is a field.
    """
    title_fields = (FIELD.fullmatch(item.title) for item in items)
    labels = [field["key"] for field in title_fields if field]
    if len(labels) < len(items):
        return is_counted or len(items) > 1
    are_numbered = all(any(map(str.isdigit, label)) for label in labels)
    are_alike = len(items) > 1 and len({re.sub(r"\d+", "", label) for label in labels}) == 1
    return are_numbered and (is_counted or are_alike)
