"""Converts a column to a type that a layout names, or that its server declares."""

import contextlib
import datetime
import functools
import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy
import pandas

from codemode.results.cells import EXACT_DIGITS, numbers, significant_digits
from codemode.results.readers.literals import literal_at

CONVERSION_ERRORS = (ValueError, TypeError, ArithmeticError)
_EXACT_INTEGER = 2**53
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_WRAPPED = re.compile(r"(?:nullable|lowcardinality)\((.*)\)")
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$")
Cells = list[Any]


def column(cells: Cells, declared: str = "") -> "pandas.Series[Any]":
    """Build a Series of the type that the server declares. If the cells do not fit that type, leave them as sent."""
    kind = _standard_type(declared)
    if kind:
        with contextlib.suppress(*CONVERSION_ERRORS):
            return CONVERSIONS[kind](cells)
    return as_sent(cells)


def _standard_type(declared: str) -> str | None:
    """Map a database's type name, such as `Nullable(Int64)`, to a key of `CONVERSIONS`. None if there is none."""
    name = declared[:200].strip().lower()
    while wrapped := _WRAPPED.fullmatch(name):
        name = wrapped[1]
    if not name or name.endswith("]"):
        return None
    base = name.partition("(")[0].partition("[")[0].removesuffix(" unsigned").strip()
    return next((kind for kind, spelling in _SQL_TYPES.items() if spelling.fullmatch(base)), None)


def as_sent(cells: Cells) -> "pandas.Series[Any]":
    """Build a Series without converting the cells, and without letting pandas round long integers to floats."""
    kinds = set(map(type, cells))
    # Beside an empty cell or a fraction, pandas makes integers floats, which changes a long id.
    if int in kinds and len(kinds) > 1 and any(type(cell) is int and abs(cell) > _EXACT_INTEGER for cell in cells):
        return _integers(cells) if kinds == {int, type(None)} else pandas.Series(cells, dtype=object)
    if kinds == {int}:
        return _whole_numbers(cells)
    if not cells:
        return pandas.Series(cells, dtype=object)
    return pandas.Series(cells, dtype="float64" if kinds == {float} else None)


def _whole_numbers(cells: Cells) -> "pandas.Series[Any]":
    """Build an int64 column, or one of Python ints if they are too large."""
    try:
        return pandas.Series(numpy.array(cells, dtype="int64"))
    except OverflowError:
        return pandas.Series(cells, dtype=object)


def _texts(cells: Cells) -> "pandas.Series[Any]":
    return as_sent([cell if isinstance(cell, str | None) else _as_text(cell) for cell in cells])


def _as_text(cell: Any) -> str:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, dict | list | bool) else str(cell)


def _numbers(cells: Cells, *, decimal_comma: bool = False) -> "pandas.Series[Any]":
    """Parse the cells that are text as numbers. Raises ValueError if any cell is not a number."""
    if any(isinstance(cell, bool) or not isinstance(cell, str | int | float | Decimal | None) for cell in cells):
        raise ValueError("not all are numbers")
    spelt = numbers({cell for cell in cells if isinstance(cell, str) and cell}, decimal_comma=decimal_comma)
    return as_sent([spelt.get(cell) if isinstance(cell, str) else cell for cell in cells])


def _convert_cells(convert: Callable[[Any], Any], cells: Cells) -> Cells:
    """Apply `convert` to every cell. Empty cells become None."""
    return [None if cell is None or cell == "" else convert(cell) for cell in cells]


def _integer(cell: Any) -> int:
    if isinstance(cell, str) or cell == int(cell):
        return int(cell)
    raise ValueError(cell)


def _integers(cells: Cells) -> "pandas.Series[Any]":
    """Convert to integers: a nullable type if cells are missing, and Python objects beyond 64 bits."""
    values = _convert_cells(_integer, cells)
    if any(value is not None and not -(2**63) <= value < 2**63 for value in values):
        return pandas.Series(values, dtype=object)
    return pandas.Series(values, dtype="Int64" if None in values else "int64")


def _floats(cells: Cells) -> "pandas.Series[Any]":
    return pandas.Series(_convert_cells(float, cells), dtype="float64")


def _decimals(cells: Cells) -> "pandas.Series[Any]":
    """Convert to floats, or to Decimals if a float would lose a digit. A column of ints stays integer."""
    if all(type(cell) is int for cell in cells) and cells:
        return _integers(cells)
    if any(not isinstance(cell, float | None) and significant_digits(str(cell)) > EXACT_DIGITS for cell in cells):
        return pandas.Series(_convert_cells(lambda cell: Decimal(str(cell)), cells), dtype=object)
    return _floats(cells)


def _booleans(cells: Cells) -> "pandas.Series[Any]":
    truths = _convert_cells(lambda cell: _BOOLEANS.get(str(cell).lower(), cell), cells)
    if not all(isinstance(truth, bool | None) for truth in truths):
        raise ValueError("not all are true or false")
    return pandas.Series(truths, dtype="boolean" if None in truths else "bool")


def _datetimes(cells: Cells) -> "pandas.Series[Any]":
    """Parse ISO 8601 dates and times. Nothing else is accepted: a number has no unit, and 01/02/2026 is ambiguous."""
    texts = _convert_cells(str, cells)
    zoned = {bool(_OFFSET.search(text)) for text in texts if text}
    if len(zoned) > 1 or not all(text is None or text[4:5] == "-" for text in texts):
        raise ValueError("not all are moments of one kind")
    return pandas.to_datetime(pandas.Series(texts, dtype=object), format="ISO8601", utc=True in zoned)


def _times(cells: Cells) -> "pandas.Series[Any]":
    return pandas.Series(_convert_cells(datetime.time.fromisoformat, cells), dtype=object)


def _durations(cells: Cells) -> "pandas.Series[Any]":
    """Convert cells such as `2 days, 3:04:05` to a column of timedeltas."""

    def duration(text: str) -> datetime.timedelta:
        # As Python prints a timedelta. Months and years have no fixed length, and stay text.
        parts = re.fullmatch(r"(?:(-?\d+) days?,? )?(\d+):(\d\d):([\d.]+)", text)
        if not parts:
            raise ValueError(text)
        days, hours, minutes, seconds = (float(part or 0) for part in parts.groups())
        return datetime.timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)

    return pandas.to_timedelta(pandas.Series(_convert_cells(duration, cells), dtype=object))


def _bytes(cells: Cells) -> "pandas.Series[Any]":
    """Parse cells that are Python bytes literals, such as `b'abc'`."""

    def spelt(text: str) -> bytes:
        value, end = literal_at(text, 0)
        if not isinstance(value, bytes) or end < len(text):
            raise ValueError(text)
        return value

    return pandas.Series(_convert_cells(spelt, cells), dtype=object)


# For each type that a layout may name. Each raises one of CONVERSION_ERRORS for a column that does not fit.
CONVERSIONS: dict[str, Callable[[Cells], "pandas.Series[Any]"]] = {
    "text": _texts,
    "number": _numbers,
    "decimal-comma": functools.partial(_numbers, decimal_comma=True),
    "integer": _integers,
    "float": _floats,
    "decimal": _decimals,
    "boolean": _booleans,
    "datetime": _datetimes,
    "time": _times,
    "duration": _durations,
    "bytes": _bytes,
}
# How databases spell them. The numbers are PostgreSQL's type ids, which its drivers pass on.
_SQL_TYPES = {
    "integer": re.compile(r"u?(?:tiny|small|medium|big|huge)?(?:int(?:eger)?\d*|serial)|long|short|2[013]"),
    "float": re.compile(r"float\d*|double(?: precision)?|real|70[01]"),
    "decimal": re.compile(r"(?:big|new)?(?:decimal|numeric)\d*|number|fixed|1700"),
    "boolean": re.compile(r"bool(?:ean)?|16"),
    "datetime": re.compile(r"date(?:32)?|datetime\w*|timestamp[\w ]*|1082|11[18]4"),
    "time": re.compile(r"time(?:tz| with(?:out)? time zone)?"),
    "duration": re.compile(r"interval"),
    "bytes": re.compile(r"blob|bytea"),
}
