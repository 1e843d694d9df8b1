"""Works out the key by which a job knows each row of a `map`."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from codemode.base import names
from codemode.client.many.rows import Rows, is_missing, refusal, rows_for_a_function
from codemode.client.options import key_text
from codemode.errors import McpArgumentError

Key = str | Sequence[str] | Callable[[Any], Any] | None


def keys_of(rows: Rows, key: Key) -> list[str] | None:
    """Return each row's key as text, or None without a `key`. Two rows with one key are refused.

    `key` is a column, several columns, or a function of the row.
    """
    if key is None:
        return None
    keys = [_key_of(index, row, key, rows) for index, row in enumerate(rows_for_a_function(rows))]
    if len(set(keys)) < len(keys):
        repeated = next(text for text, count in Counter(keys).items() if count > 1)
        first, second, *_ = (index for index, text in enumerate(keys) if text == repeated)
        raise refusal(f"Rows {first} and {second} have the same key, {repeated!r:.80}: drop one, or use another `key`")
    return keys


def scheme_of(key: Key) -> str | None:
    """Describe what makes the keys: a JSON list of their columns, or else words that stand for their function."""
    if key is None:
        return None
    if not callable(key):
        return json.dumps([str(column) for column in (key if isinstance(key, list | tuple) else [key])])
    code = getattr(key, "__code__", None)
    if code is None:
        return f"function {getattr(key, '__qualname__', type(key).__name__)}"
    # The columns and attributes that it reads. Its bytecode would differ between versions of Python.
    names_read = [*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))]
    return f"function of {names_read!a:.500}"


def _key_of(index: int, row: Any, key: Key, rows: Rows) -> str:
    """Return one row's key as text. Raises McpArgumentError if it is missing or cannot be a key."""
    if callable(key):
        try:
            value = key(row)
        except Exception as error:
            error.add_note(f"`key` failed on row {index}. Nothing was sent.")
            raise
    elif isinstance(key, list | tuple):
        value = [_cell(index, row, column, rows) for column in key]
    else:
        value = _cell(index, row, key, rows)
    try:
        return key_text(None if is_missing(value) else value)
    except McpArgumentError as error:
        raise refusal(f"Row {index} has no usable key. {str(error).removesuffix('.')}") from None


def _cell(index: int, row: Any, column: Any, rows: Rows) -> Any:
    """Return the row's value in a key column. For a plain value, that is the value itself or its attribute."""
    if rows.plain:
        if column == rows.name:
            return row
        if not hasattr(row, str(column)):
            raise refusal(f"These rows are plain values, with no column {column!r:.60}: use `key=lambda value: value`")
        return getattr(row, column)
    if column not in row:
        hint = names.suggestion(str(column), list(map(str, row))).removesuffix(".")
        raise refusal(f"Row {index} has no column {column!r:.60} for its key.{hint}".removesuffix("."))
    return row[column]
