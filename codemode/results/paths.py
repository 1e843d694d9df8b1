"""Paths into parsed data, such as `data.rows`, `results.0.rows` and `edges.*.node`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from codemode.results.cells import records_of
from codemode.results.reading import TextTable, quoted

_MAX_NAMED = 12
# What `first_key` gives for a `*`.
EACH = object()


class PathError(ValueError):
    """A path leads nowhere."""


class Split(NamedTuple):
    found: Any
    # All else, under the same keys. A list's other items are under their numbers.
    rest: dict[Any, Any]


def joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def last_key(path: str) -> str:
    return path.rpartition(".")[2]


def value_at(value: Any, path: str) -> Any:
    """Return what `path` leads to. Raises PathError."""
    while path:
        key, path = first_key(value, path)
        if key is EACH:
            return [value_at(item, path) for item in value]
        value = child(value, key)
    return value


def split(value: Any, path: str, decode: Callable[[str], Any]) -> Split:
    """Split a value into what `path` leads to and all the rest. `decode` reads the data in any text on the way."""
    if not path:
        return Split(value, {})
    if isinstance(value, TextTable):
        value = records_of(value)
    key, inner_path = first_key(value, path)
    if key is EACH:
        # What the path gives for each item is a row or a cell, and stays as it is.
        parts = [split(item, inner_path, lambda text: text) for item in value]
        return Split([part.found for part in parts], {at: part.rest for at, part in enumerate(parts) if part.rest})
    inner = value[key]
    found, inner_rest = split(decode(inner) if isinstance(inner, str) else inner, inner_path, decode)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    rest = {name: inner_rest if name == key else item for name, item in items if name != key or inner_rest}
    return Split(found, rest)


def child(value: Any, key: Any) -> Any:
    return records_of(value)[key] if isinstance(value, TextTable) else value[key]


def first_key(value: Any, path: str) -> tuple[Any, str]:
    """Return the key of `value` that `path` starts with, and the rest of the path. A key may itself hold dots."""
    if isinstance(value, dict):
        keys = [key for key in value if path == str(key) or path.startswith((f"{key}.", f"{key}["))]
        if keys:
            key = max(keys, key=lambda key: len(str(key)))
            return key, path[len(str(key)) :].removeprefix(".")
        names = [quoted(str(key), 60) for key in list(value)[:_MAX_NAMED]]
        if len(value) > _MAX_NAMED:
            names.append("…")
        there = f"the keys there are {', '.join(names)}" if value else "it is empty there"
    elif isinstance(value, list | tuple | TextTable):
        first, _, rest = path.removeprefix("[").replace("[", ".", 1).partition(".")
        index = first.removesuffix("]")
        length = len(value.rows) - 1 if isinstance(value, TextTable) else len(value)
        if index == "*" and not isinstance(value, TextTable):
            return EACH, rest
        if index.removeprefix("-").isdecimal() and -length <= int(index) < length:
            return int(index) % length, rest
        there = f"there is a list of {length:,} there, which takes a number"
    else:
        there = f"there is only a {type(value).__name__} there"
    raise PathError(f"The path leads nowhere at {quoted(path)}: {there}.")
