"""A list written for a reader, whose items have fields in brackets after their titles, or indented under them."""

import re
from typing import NamedTuple

from codemode.results.readers.inline_fields import fields_on_a_line
from codemode.results.readers.key_values import FIELD, doubts_about_inner_fields
from codemode.results.readers.titled_records import TITLE_COLUMN, without_bold
from codemode.results.reading import Reading, TextTable, distinct

_BULLET = re.compile(r"(?:[-*•]|\d{1,9}[.)]) ")
_BRACKETED = re.compile(r"(?P<title>.*\S) \((?P<fields>[^()]++)\)")
_ICON = re.compile(r"[^\w\x00-\x7f]++ ")
_LINK = re.compile(r"https?://\S++")
_LINK_COLUMN = "url"
_MAX_REMARK_LINES = 8


class _Item(NamedTuple):
    title: str
    # Under each key and the icon before it. An icon that differs between items is data, and must not be dropped.
    fields: dict[tuple[str, str], str]


def read_list_items(text: str) -> Reading | None:
    """Read a list whose items share their keys. If a line is neither an item nor a field of one, return None."""
    parts = _parts(text.strip().splitlines()) if ":" in text else None
    if parts is None:
        return None
    above, blocks, below = parts
    has_lines_below = any(len(block) > 1 for block in blocks)
    items = [item for item in map(_with_lines if has_lines_below else _with_brackets, blocks) if item]
    if len(items) < len(blocks) or not _are_rows(items, _states_count(above, len(items))):
        return None
    keys = list(dict.fromkeys(key for item in items for key in item.fields))
    shared = set(keys).intersection(*(item.fields for item in items))
    names = [name for name, _ in keys]
    # A link alone makes no record: any list of further reading has those.
    if shared <= {(_LINK_COLUMN, "")} or 2 * len(shared) < len(keys) or len(set(names)) < len(names):
        return None
    columns = [[item.fields.get(key, "") for item in items] for key in keys]
    doubts = [doubt for column in zip(names, columns, strict=True) for doubt in doubts_about_inner_fields(*column)]
    rows = [[without_bold(item.title), *cells] for item, *cells in zip(items, *columns, strict=True)]
    table = TextTable("fields", [distinct([TITLE_COLUMN, *names]), *rows], doubts=doubts)
    return Reading(table, [*above, *below])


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


def _with_brackets(block: list[str]) -> _Item | None:
    """Parse an item with its fields in brackets, as in `Apollo (ID: 1, Members: 12)`."""
    match = _BRACKETED.fullmatch(block[0].rstrip())
    if match is None:
        return None
    fields = fields_on_a_line(match["fields"])
    return _Item(match["title"], {(key, ""): value for key, value in fields.items()})


def _with_lines(block: list[str]) -> _Item | None:
    """Read an item that is a title, with a field or a link on each line under it; or return None.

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
        else:
            return None
        fields[key, icon] = value
    indents = {len(line) - len(line.lstrip()) for line in lines}
    return _Item(title.strip(), fields) if len(fields) == len(lines) and len(indents) <= 1 else None


def _are_rows(items: list[_Item], is_counted: bool) -> bool:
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
