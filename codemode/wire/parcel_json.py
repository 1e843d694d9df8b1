"""The JSON of a parcel, from which bytes and DataFrames are taken out to travel beside it."""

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
    """`value` as JSON data. Bytes and frames go into `attached`, or without it are refused like any other object."""
    if isinstance(value, _PLAIN):
        return value
    if len(path) > MAX_DEPTH:
        raise McpArgumentError(f"`{path[0]}` nests more than {MAX_DEPTH} deep, or holds itself.")
    if isinstance(value, list | tuple):
        return [it if type(it) in _PLAIN else plain(it, (*path, at), attached) for at, it in enumerate(value)]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise McpArgumentError(f"`{spelt(path)}` has a key that is not text, which JSON would change. Use `str`.")
        return {key: plain(it, (*path, key), attached) for key, it in value.items()}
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
    return library in sys.modules and isinstance(value, tuple(getattr(sys.modules[library], it) for it in classes))


def spelt(path: Path) -> str:
    return f"{path[0]}{''.join(f'[{step!r}]' for step in path[1:])}"[:200] if path else "a cell of a frame"
