"""Converts values to JSON data, and takes out the bytes and DataFrames that travel beside it."""

import sys
from typing import Any, NamedTuple

from codemode.base.limits import MAX_DEPTH
from codemode.errors import McpArgumentError

_PLAIN = (str, int, float, bool, type(None))
FRAME_LIBRARIES = ("pandas", "polars")
Path = tuple[str | int, ...]


class Attachment(NamedTuple):
    path: Path
    # "bytes", or a frame's library.
    kind: str
    value: Any


def plain(value: Any, path: Path, attached: list[Attachment] | None) -> Any:
    """Convert `value` to JSON data. Bytes and frames go into `attached`, and leave a null in their place.

    Without `attached`, they are refused like any other object.
    """
    if isinstance(value, _PLAIN):
        return value
    if len(path) > MAX_DEPTH:
        raise McpArgumentError(f"`{path[0]}` nests more than {MAX_DEPTH} deep, or holds itself.")
    if isinstance(value, list | tuple):
        return [
            item if type(item) in _PLAIN else plain(item, (*path, index), attached) for index, item in enumerate(value)
        ]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise McpArgumentError(f"`{spelt(path)}` has a key that is not text, which JSON would change. Use `str`.")
        return {key: plain(item, (*path, key), attached) for key, item in value.items()}
    # numpy counts a timedelta64 as an integer, and no Python number holds a longdouble.
    if is_instance(value, "numpy", "integer", "floating", "bool_") and not is_instance(
        value, "numpy", "timedelta64", "longdouble"
    ):
        return value.item()
    if attached is not None:
        if isinstance(value, bytes | bytearray):
            return attached.append(Attachment(path, "bytes", bytes(value)))
        for library in FRAME_LIBRARIES:
            if is_instance(value, library, "DataFrame"):
                return attached.append(Attachment(path, library, value))
    raise McpArgumentError(
        f"`{spelt(path)}` is a {type(value).__name__}. Only JSON values, bytes and DataFrames can be passed: "
        "convert it, as with `.data`, `.to_frame()`, `.tolist()` or `str`."
    )


def is_instance(value: object, library: str, *classes: str) -> bool:
    """Return whether a value is of one of a library's classes, without importing that library."""
    return library in sys.modules and isinstance(value, tuple(getattr(sys.modules[library], name) for name in classes))


def spelt(path: Path) -> str:
    """Write a path as Python would index it, such as `orders[0]['id']`, for an error message."""
    return f"{path[0]}{''.join(f'[{step!r}]' for step in path[1:])}"[:200] if path else "a cell of a frame"
