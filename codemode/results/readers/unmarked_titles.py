"""Records whose titles have no bullet or heading mark, and are known only by standing above the first field."""

import itertools
from collections import Counter
from typing import NamedTuple

from codemode.results.phrases import counts_rows, says_there_are_more
from codemode.results.readers.key_values import FIELD, FREE_TEXT, SIGNPOST, tells_of_pages
from codemode.results.readers.titles import Item, shared_keys, table_of_items, with_title_fields
from codemode.results.reading import Reading

_MAX_REMARK_LINES = 8
_HEAD_CHARS = 2000


class _Line(NamedTuple):
    text: str
    # Both are empty unless the line looks like a field.
    key: str
    value: str
    follows_a_gap: bool

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


def read_unmarked_titles(text: str, *, at_least: int = 2) -> Reading | None:
    """Read records that are each a plain line and the fields under it. If a line among them is neither, return None."""
    if ":" not in text[:_HEAD_CHARS]:
        return None
    lines = _lines(text)
    starts = _title_places(lines, at_least)
    if not starts or starts[0] > _MAX_REMARK_LINES:
        return None
    end = _end_of_fields(lines, starts[-1] + 2)
    blocks = [lines[start:stop] for start, stop in itertools.pairwise([*starts, end])]
    above, below = lines[: starts[0]], lines[end:]
    if not all(map(_is_a_record, blocks)) or not all(map(_is_set_apart, blocks[1:])):
        return None
    if above and blocks[0][0].key and not blocks[0][0].follows_a_gap:
        return None  # This may be a field that only the first record has, under its real title.
    items = [Item(title.text.strip(), {line.key: line.value for line in fields}) for title, *fields in blocks]
    keys = {key for item in items for key in item.fields}
    others = (*above, *below, *(block[0] for block in blocks))
    if any(line.key in keys for line in others) or _are_one_field([block[0] for block in blocks]):
        return None
    # Where items have a single field, a bare line beside the list may be an item that lacks it.
    has_room_for_words = len(shared_keys(items)) > 1
    if above and not (has_room_for_words or _introduces(above[-1])):
        return None
    may_run_on = bool(FREE_TEXT.fullmatch(lines[end - 1].key))
    if not _is_a_footer(below, len(items), allows_any_words=has_room_for_words and not may_run_on):
        return None
    items = with_title_fields(items)
    if sum(not SIGNPOST.fullmatch(key) for key in shared_keys(items)) < 2:
        return None
    return Reading(table_of_items(items), [line.text for line in (*above, *below)])


def _lines(text: str) -> list[_Line]:
    """Return the lines that are neither blank nor a rule."""
    lines: list[_Line] = []
    follows_a_gap = False
    for line in map(str.rstrip, text.splitlines()):
        is_a_gap = not line.strip(" \t-=_")
        if not is_a_gap:
            lines.append(_Line(line, *_key_and_value(line), follows_a_gap))
        follows_a_gap = is_a_gap
    return lines


def _key_and_value(line: str) -> tuple[str, str]:
    field = FIELD.fullmatch(line)
    # In `Tern (ID: 4)` and `Tern - ID: 4`, the colon belongs to a field inside a title.
    if not field or field["key"].count("(") != field["key"].count(")") or " - " in field["key"]:
        return "", ""
    return field["key"], field["value"] or ""


def _title_places(lines: list[_Line], at_least: int) -> list[int]:
    """Return the index of each title: the line above the key with which every record's fields begin."""
    counts = Counter(line.key for line in lines if line.key)
    most = max(counts.values(), default=0)
    if most < at_least:
        return []
    if most == 1:
        # The fields of the only record are the only ones that stand under a plain line.
        places = [at for at, (line, after) in enumerate(itertools.pairwise(lines)) if _heads_fields(line, after)]
        return places if len(places) == 1 else []
    first_key = next(key for key, count in counts.items() if count == most)
    places = [at - 1 for at, line in enumerate(lines) if line.key == first_key]
    return places if places[0] >= 0 else []


def _heads_fields(line: _Line, after: _Line) -> bool:
    return not line.key and bool(after.key) and not after.follows_a_gap


def _end_of_fields(lines: list[_Line], start: int) -> int:
    """Return the index of the first line from `start` that is no field of the last record."""
    for place, line in enumerate(lines[start:], start):
        if line.follows_a_gap or not line.key or tells_of_pages(line.text):
            return place
    return len(lines)


def _is_a_record(block: list[_Line]) -> bool:
    """Return whether the lines under a title are all fields, at one depth, and each with a key of its own."""
    fields = block[1:]
    keys = {line.key for line in fields if line.key and not line.follows_a_gap}
    return len(keys) == len(fields) and len({line.indent for line in fields}) == 1


def _is_set_apart(block: list[_Line]) -> bool:
    """Return whether a title cannot be the end of the value above it."""
    return block[0].follows_a_gap or block[0].indent < block[1].indent


def _are_one_field(titles: list[_Line]) -> bool:
    return all(title.key and title.key == titles[0].key for title in titles)


def _introduces(line: _Line) -> bool:
    return line.text.startswith("#") or line.text.rstrip("*").endswith(":")


def _is_a_footer(lines: list[_Line], rows: int, *, allows_any_words: bool) -> bool:
    """Return whether the lines below the last record are remarks, rather than the rest of it, or another."""
    if not lines:
        return True
    if len(lines) > _MAX_REMARK_LINES or any(line.indent for line in lines):
        return False
    first = lines[0].text
    is_about_the_list = tells_of_pages(first) or counts_rows(first) or says_there_are_more(first, rows)
    return is_about_the_list or (allows_any_words and lines[0].follows_a_gap)
