"""Python values as the JSON that a tool receives."""

import math
import os
from collections.abc import Mapping
from typing import Any

from codemode.base.limits import MAX_DEPTH
from codemode.errors import McpArgumentError
from codemode.schema.packing import packed_bytes, packed_frame


class _UnsendableError(Exception):
    pass


def jsonable_argument(name: str, value: object) -> Any:
    """Convert one argument to JSON data. Raises McpArgumentError, naming it, if JSON cannot carry it."""
    try:
        return _convert(value, 1)
    except _UnsendableError as error:
        raise McpArgumentError(f"Argument `{name}` {error}. Nothing was sent.") from None


def _convert(value: Any, depth: int) -> Any:
    """Convert a value to JSON data, packing bytes and frames. Raises _UnsendableError with the reason."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else _valid_text(value)
    if value is None or kind is int or kind is bool:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise _UnsendableError(f"holds {value}, which JSON cannot carry: pass None, or leave it out")
        return value
    if depth >= MAX_DEPTH:
        raise _UnsendableError(f"nests more than {MAX_DEPTH} deep, or contains itself: flatten it")
    if isinstance(value, Mapping):
        return {_key(key): _convert(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        # Sorted, so that a retry from another process sends the same arguments.
        return sorted((_convert(item, depth + 1) for item in value), key=lambda item: (str(type(item)), _rank(item)))
    if isinstance(value, bytes | bytearray | memoryview):
        return packed_bytes(value)
    if kind.__name__ == "McpFile":
        return packed_bytes(value.data)
    is_arrow_table = hasattr(kind, "column_names") and hasattr(kind, "to_pylist")
    if is_arrow_table or (hasattr(kind, "columns") and hasattr(kind, "to_dict")):
        return _frame(value, depth + 1)
    return _convert(_simplify(value), depth + 1)


def _frame(frame: Any, depth: int) -> Any:
    """Convert a pandas or polars DataFrame or an Arrow table to JSON data, with null for each empty cell."""
    if hasattr(type(frame), "to_pylist"):
        names = frame.column_names
        rows = zip(*(column.to_pylist() for column in frame.columns), strict=True)
    elif hasattr(type(frame), "itertuples"):
        # An index with a name is data, as after `groupby`.
        named = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        names, rows = frame.columns, frame.itertuples(index=False, name=None)
    else:
        names, rows = frame.columns, frame.rows()
    cells = [[None if _is_empty(cell) else _convert(cell, depth + 2) for cell in row] for row in rows]
    return packed_frame([_key(name) for name in names], cells)


def _is_empty(cell: Any) -> bool:
    kind = type(cell).__name__
    return kind in ("NAType", "NaTType") or (kind.startswith(("float", "Decimal")) and cell != cell)


def _rank(item: Any) -> Any:
    return item if isinstance(item, str | int | float) else repr(item)


def _valid_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise _UnsendableError("holds a lone surrogate, which is not text: decode its source again") from None
    return text


def _key(key: object) -> str:
    converted = _convert(key, 1)
    if type(converted) not in (str, int):
        raise _UnsendableError(f"has a {type(key).__name__} as a key: use strings")
    return str(converted)


def _simplify(value: Any) -> Any:
    """Convert a value one step towards plain data.

    Libraries are recognised by what they offer, so that none is imported.
    """
    import dataclasses
    import datetime
    import decimal
    import enum
    import uuid

    name = type(value).__name__
    if name in ("NAType", "NaTType") or (name == "datetime64" and str(value) == "NaT"):
        raise _UnsendableError(f"holds {value}, a missing value: pass None, or leave it out")
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        # As text, every digit survives; it becomes a number where the schema asks for one.
        return str(value) if value.is_finite() else math.nan
    if isinstance(value, uuid.UUID) or name == "datetime64" or type(value).__module__ == "ipaddress":
        return str(value)
    if all(hasattr(value, part) for part in ("lower", "upper", "lower_inc", "upper_inc", "isempty")):
        return _range_text(value)
    for plain in (str, int, float):
        if isinstance(value, plain):
            return str.__str__(value) if plain is str else plain(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    # Their `tolist` can give times as counts of nanoseconds.
    if name == "ndarray" and value.dtype.kind in "mM":
        return list(value) if value.ndim else value[()]
    for method in ("tolist", "to_list", "to_pylist", "as_py"):
        if hasattr(type(value), method) and name != "timedelta64":
            return getattr(value, method)()
    raise _UnsendableError(f"holds a value of type {name}, which JSON cannot carry: {_advice(value)}")


def _range_text(value: Any) -> str:
    """Write a database driver's range as PostgreSQL spells it: `[1,5)`."""
    if value.isempty:
        return "empty"
    lower, upper = ("" if bound is None else _convert(bound, 1) for bound in (value.lower, value.upper))
    return f"{'[' if value.lower_inc else '('}{lower},{upper}{']' if value.upper_inc else ')'}"


def _advice(value: object) -> str:
    """Say how to turn an argument that is not JSON into one that is."""
    if hasattr(type(value), "__await__"):
        return "add `await` before the call that made it"
    if type(value).__name__ == "McpToolResult":
        return "pass its `.text` or `.data`"
    return "convert it to text, a number, a list or a dict"
