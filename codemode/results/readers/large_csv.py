"""Splits a large CSV with Arrow, which is many times quicker than `csv`, and makes no Python object for a cell."""

from __future__ import annotations

import importlib.util
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, overload

# Below this, importing Arrow takes longer than it saves.
LARGE_CHARS = 1024 * 1024
_BLOCK_BYTES = 8 * 1024 * 1024


class ArrowRows(Sequence[Sequence[str]]):
    """Rows of text that are kept as columns. `table` is a pyarrow.Table."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __len__(self) -> int:
        return len(self.table)

    @overload
    def __getitem__(self, index: int) -> list[str]: ...

    @overload
    def __getitem__(self, index: slice) -> ArrowRows: ...

    def __getitem__(self, index: int | slice) -> list[str] | ArrowRows:
        if isinstance(index, slice):
            return ArrowRows(self.table[index])
        return [column[index].as_py() for column in self.table.columns]

    def __iter__(self) -> Iterator[list[str]]:
        batches = (zip(*batch.to_pydict().values(), strict=True) for batch in self.table.to_batches())
        return map(list, itertools.chain.from_iterable(batches))


def read_large_csv(text: str, delimiter: str, width: int) -> ArrowRows | None:
    """Read a large CSV with pyarrow.

    Returns None for a text that `csv` should read: a small one, or one with a fault, whose line `csv` will name.
    """
    if len(text) < LARGE_CHARS or not delimiter.isascii() or not importlib.util.find_spec("pyarrow"):
        return None
    import pyarrow
    from pyarrow import csv

    names = [str(place) for place in range(width)]
    has_quotes = '"' in text
    try:
        data = pyarrow.py_buffer(text.encode())
        if has_quotes and not _is_well_quoted(data, delimiter):
            return None
        table = csv.read_csv(
            data,
            csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.large_string()), check_utf8=False),
        )
    except (pyarrow.ArrowException, UnicodeEncodeError):
        return None
    return ArrowRows(table)


def _is_well_quoted(data: Any, delimiter: str) -> bool:
    """Arrow would drop a misplaced quote, and accept a text that is cut short inside a cell."""
    import pyarrow
    from pyarrow import compute

    ends = rf"{re.escape(delimiter)}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{ends}][^{ends}]*)?'
    offsets = pyarrow.array([0, data.size], pyarrow.int64()).buffers()[1]
    whole = pyarrow.Array.from_buffers(pyarrow.large_binary(), 1, [None, offsets, data])
    return bool(compute.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py())
