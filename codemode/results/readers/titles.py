"""The table of a list whose items have titles, and the fields that are written inside those titles."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from codemode.results.readers.inline_fields import fields_on_a_line
from codemode.results.readers.key_values import doubts_about_inner_fields
from codemode.results.reading import TextTable, distinct

TITLE_COLUMN = "title"
_BRACKETS = re.compile(r" \(([^()]++)\)(?= |$)")
_DASH = re.compile(" [-\N{EN DASH}\N{EM DASH}|·•] ")
_MAX_TITLE_CHARS = 1000


class Item(NamedTuple):
    title: str
    fields: dict[str, str]


def table_of_items(items: Sequence[Item]) -> TextTable:
    """Make a table with the titles as its first column, and a column for each key."""
    keys = list(dict.fromkeys(key for item in items for key in item.fields))
    columns = [[item.fields.get(key, "") for item in items] for key in keys]
    doubts = [doubt for column in zip(keys, columns, strict=True) for doubt in doubts_about_inner_fields(*column)]
    rows = [[_unwrapped(item.title), *cells] for item, *cells in zip(items, *columns, strict=True)]
    return TextTable("items", [distinct([TITLE_COLUMN, *keys]), *rows], doubts=doubts)


def shared_keys(items: Sequence[Item]) -> set[str]:
    """Return the keys that every item has; or none, if those are fewer than half of all keys."""
    keys = {key for item in items for key in item.fields}
    shared = keys.intersection(*(item.fields for item in items))
    return shared if 2 * len(shared) >= len(keys) else set()


def with_title_fields(items: Sequence[Item]) -> list[Item]:
    """Move fields out of the titles, as from `Tern (ID: 4)` or `Tern - ID: 4`, where every title has the same keys."""
    moved = list(items)
    for split in (_split_at_dash, _split_at_brackets):
        while True:
            parts = [split(item.title) if len(item.title) <= _MAX_TITLE_CHARS else None for item in moved]
            found = [part for part in parts if part and part.fields]
            if (
                not found
                or len(found) < len(moved)
                or any(list(part.fields) != list(found[0].fields) for part in found)
            ):
                break
            if any(item.fields.keys() & found[0].fields.keys() for item in moved):
                break
            moved = [Item(part.title, part.fields | item.fields) for part, item in zip(found, moved, strict=True)]
    return moved


def _split_at_dash(title: str) -> Item | None:
    """Split a title at its last dash, into what stands before it and the fields after it."""
    dashes = list(_DASH.finditer(title))
    if not dashes:
        return None
    return Item(title[: dashes[-1].start()], fields_on_a_line(title[dashes[-1].end() :]))


def _split_at_brackets(title: str) -> Item | None:
    """Take the last brackets that hold fields out of a title."""
    for brackets in reversed(list(_BRACKETS.finditer(title))):
        fields = fields_on_a_line(brackets[1])
        if fields:
            return Item(title[: brackets.start()] + title[brackets.end() :], fields)
    return None


def _unwrapped(title: str) -> str:
    """Return a title without the marks of bold type, or the quotes, that enclose all of it."""
    for mark in ("**", '"'):
        if title.startswith(mark) and title.endswith(mark) and title.count(mark) == 2:
            title = title.removeprefix(mark).removesuffix(mark)
    return title
