"""A layout: plain data that says how a result becomes a table."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from codemode.base import names
from codemode.base.text import inert_json

FORMATS = ("json", "yaml", "csv", "markdown", "html", "grid", "aligned", "fields", "items", "lines")
# Those that write a key before each value. Items also have a title each.
FIELD_FORMATS = ("fields", "items")
SHAPES = ("list", "record", "keyed", "grouped", "columns")
TYPES = (
    *("text", "number", "decimal-comma", "integer", "float", "decimal"),
    *("boolean", "datetime", "time", "duration", "bytes"),
)
# Other names for a format, with what each implies.
_FORMAT_ALIASES: dict[str, dict[str, str]] = {
    "tsv": {"format": "csv", "delimiter": "\t"},
    "jsonl": {"format": "json", "rows": "", "shape": "record"},
    "python": {"format": "json"},
}
_TYPE_ALIASES = {"str": "text", "string": "text", "int": "integer", "bool": "boolean", "date": "datetime"}


class LayoutError(ValueError):
    """A layout is not well formed. `key` is the part of it that is wrong."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"The layout's `{key}` {problem}" if key else f"A layout {problem}")
        self.key = key
        self.problem = problem


class Layout(NamedTuple):
    """How to read a result as a table. A field is None if it was left out. docs/results.md describes each."""

    format: str | None = None
    # Whether the first row names the columns, or how many rows do; or the names; or the path to them.
    header: bool | int | list[Any] | str | None = None
    rows: str | None = None
    types: Mapping[str, str] | None = None
    shape: str | None = None
    # The path to the column types that the server declares.
    types_from: str | None = None
    delimiter: str | None = None
    skip: int | None = None
    footer: int | None = None
    nulls: list[str] | None = None
    pattern: str | None = None
    # A glob on the text with which the server says that there are no rows.
    empty: str | None = None

    def given(self) -> dict[str, Any]:
        """Return the fields that were not left out."""
        return {field: value for field, value in self._asdict().items() if value is not None}

    def over(self, other: Layout) -> Layout:
        """Return this layout, with what it leaves out taken from `other`."""
        types = {**(other.types or {}), **(self.types or {})}
        return other._replace(**self.given())._replace(types=types or None)

    def to_json(self) -> dict[str, Any]:
        """Return the layout as users see it. The four main keys are always there."""
        main: dict[str, Any] = {"format": self.format, "header": self.header, "rows": self.rows, "types": {}}
        return main | {_KEY_OF_FIELD[field]: value for field, value in self.given().items()}

    def to_source(self) -> str:
        """Write the layout as a line of Python to paste. Names from a server are escaped, so they stay text."""
        entries = (f'"{_KEY_OF_FIELD[field]}": {_source(value)}' for field, value in self.given().items())
        return "{" + ", ".join(entries) + "}"


_KEY_OF_FIELD = {field: "typesFrom" if field == "types_from" else field for field in Layout._fields}
_FIELD_OF_KEY = {key: field for field, key in _KEY_OF_FIELD.items()}
NO_LAYOUT = Layout()


class Doubt(NamedTuple):
    """Why an inferred table may be wrong, and the layouts that would read the result otherwise."""

    reason: str
    others: tuple[Layout, ...] = ()


def _source(value: Any) -> str:
    return repr(value) if isinstance(value, bool) else inert_json(json.dumps(value, ensure_ascii=False, default=str))


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_header(value: Any) -> bool:
    return isinstance(value, bool | str) or _is_count(value) or (_are_texts(value) and bool(value))


def _is_delimiter(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value not in '"\r\n'


def _is_pattern(value: Any) -> bool:
    """Return whether a value is a valid regular expression with named groups."""
    try:
        return isinstance(value, str) and bool(re.compile(value).groupindex)
    except re.error:
        return False


# For each key: its test, and what it takes.
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "format": (FORMATS.__contains__, f"one of {', '.join(FORMATS)}"),
    "header": (_is_header, "true, false, a number of rows, a list of names, or the path to the names"),
    "rows": (_is_text, 'a path such as "data.rows"'),
    "types": (lambda types: isinstance(types, Mapping), 'a type for each column, such as {"zip": "text"}'),
    "shape": (SHAPES.__contains__, f"one of {', '.join(SHAPES)}"),
    "typesFrom": (_is_text, 'a path such as "columns.*.type"'),
    "delimiter": (_is_delimiter, "one character"),
    "skip": (_is_count, "a whole number from 0"),
    "footer": (_is_count, "a whole number from 0"),
    "nulls": (_are_texts, 'a list of texts such as ["", "NULL"]'),
    "pattern": (_is_pattern, "a regular expression with a named group for each column"),
    "empty": (_is_text, 'a glob on the text that means no rows, such as "No results*"'),
}
# Keys that mean something for one format only.
_FORMAT_OF_KEY = {"delimiter": "csv", "pattern": "lines"}


def checked_layout(data: object) -> Layout:
    """Read a layout that a user or a contract gave. Raises LayoutError."""
    if data is None:
        return NO_LAYOUT
    if not isinstance(data, Mapping):
        raise LayoutError("", f'is a dict such as {{"format": "csv"}}, not a {type(data).__name__}.')
    given = {key: value for key, value in data.items() if value is not None}
    alias = _FORMAT_ALIASES.get(str(given.get("format")))
    if alias:
        given = alias | given | {"format": alias["format"]}
    for key, value in given.items():
        if key not in _RULES:
            hint = names.suggestion(str(key), list(_RULES)) or f" The keys are {', '.join(_RULES)}."
            raise LayoutError(str(key), f"is not a key of a layout.{hint}")
        fits, wanted = _RULES[key]
        if not fits(value):
            raise LayoutError(key, f"takes {wanted}, not {value!r:.80}.")
    for key, needed in _FORMAT_OF_KEY.items():
        if key in given and given.setdefault("format", needed) != needed:
            raise LayoutError(key, f'is only for the format "{needed}".')
    if "types" in given:
        given["types"] = {str(column): _checked_type(column, name) for column, name in given["types"].items()}
    return Layout(**{_FIELD_OF_KEY[key]: value for key, value in given.items()})


def _checked_type(column: object, name: object) -> str:
    standard = _TYPE_ALIASES.get(name, name) if isinstance(name, str) else None
    if standard is None or standard not in TYPES:
        raise LayoutError(f"types.{column}", f"takes one of {', '.join(TYPES)}, not {name!r:.80}.")
    return standard
