"""DataFrames as Arrow streams, such that each arrives as it was sent, or is refused."""

import contextlib
import json
import struct
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpArgumentError
from codemode.wire.transfer_json import Path, is_instance, plain, spelt

_MAX_CELLS = 100_000_000
_INDEX = b"codemode.index"
# In Arrow's Message.fbs: header, then (for a dictionary) data, then compression. pyarrow does not show it.
_PATH_TO_COMPRESSION = {"record batch": (2, 3), "dictionary": (2, 1, 3)}
# How a pandas column crosses. Arrow would refuse mixed objects, make lists arrays, and give each dict the keys of all.
_AS_IT_IS, _AS_JSON, _AS_TEXT_OBJECTS = range(3)
_ALWAYS_EXACT = {date, type(None)}
_EXACT_IN_A_FLOAT = 2**53


def arrow() -> Any:
    try:
        import pyarrow
    except ImportError:
        raise McpArgumentError("Passing a DataFrame needs pyarrow. Install codemode[pandas].") from None
    return pyarrow


def tables_of(library: str, frame: Any, path: Path) -> list[Any]:
    """Convert a pandas or polars frame to Arrow tables. Raises McpArgumentError if it would not arrive unchanged."""
    try:
        return [_polars_table(frame)] if library == "polars" else _pandas_tables(frame)
    except (arrow().ArrowException, TypeError, ValueError, OverflowError) as error:
        raise McpArgumentError(
            f"`{spelt(path)}` has a column that Arrow cannot hold: {error!s:.200}. Convert it, as with `astype(str)`."
        ) from None


def write_tables(tables: list[Any], sink: Any) -> None:
    for table in tables:
        with arrow().ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
            if table.num_columns and not table.num_rows:
                # Categories travel with a batch, and `write_table` writes none for a table with no rows.
                columns = [column.combine_chunks() for column in table.columns]
                writer.write_batch(arrow().record_batch(columns, schema=table.schema))


def _polars_table(frame: Any) -> Any:
    import polars

    # Arrow would be given each object's address.
    if objects := [name for name, kind in frame.schema.items() if kind == polars.Object]:
        raise ValueError(f"column {objects[0]!r:.80} holds Python objects")
    return frame.to_arrow()


def _pandas_tables(frame: Any) -> list[Any]:
    """Convert a pandas frame to two tables: the cells under numbered columns, and the columns' real labels.

    Each label comes with the way in which its column is encoded.
    """
    import pandas

    cells, ways = frame.set_axis([str(at) for at in range(frame.shape[1])], axis=1), []
    for label, (name, kind) in zip(frame.columns, cells.dtypes.items(), strict=True):
        way, stand_in = _objects_to_send(cells[name]) if pandas.api.types.is_object_dtype(kind) else (_AS_IT_IS, None)
        ways.append(way)
        if stand_in is None:
            _require_exact(cells[name], f"column {label!r:.80}")
        else:
            cells[name] = stand_in
    table = _table_of(cells)
    if any(isinstance(kind, pandas.ArrowDtype) for kind in frame.dtypes):
        # pandas cannot read back some of the types that it writes. The sender is the one who can convert them.
        _frame_of(table.slice(0, 0))
    return [table, _table_of(pandas.DataFrame({"way": ways}, index=frame.columns))]


def _objects_to_send(column: Any) -> tuple[int, Any]:
    """Choose how to encode a column of objects. Return the way, and the column to send in its place, if any."""
    import pandas

    # Text is by far the commonest, and Arrow takes it a hundred times as fast as JSON does.
    if pandas.api.types.infer_dtype(column, skipna=True) == "string":
        with contextlib.suppress(UnicodeEncodeError, arrow().ArrowException):
            # Without `from_pandas`, only None is a null, and any other missing value is refused.
            texts = arrow().array(column.to_numpy(), arrow().large_string(), from_pandas=False)
            return _AS_TEXT_OBJECTS, pandas.arrays.ArrowExtensionArray(texts)
    as_json = _json_texts(column)
    return (_AS_IT_IS, None) if as_json is None else (_AS_JSON, as_json)


def _table_of(frame: Any) -> Any:
    """Convert a frame to an Arrow table, with its index's names, and any mixed labels, as JSON.

    Arrow itself allows only text names, and one type of label.
    """
    import pandas

    index = frame.index
    is_mixed = index.nlevels == 1 and pandas.api.types.is_object_dtype(index.dtype)
    labels = _json_texts(index) if is_mixed else None
    if labels is None:
        for level in range(index.nlevels):
            _require_exact(index.get_level_values(level), "an index")
            _require_unrounded(index, level)
    bare = index.set_names([None] * index.nlevels) if labels is None else pandas.Index(labels)
    # Without any column, a table would forget how many rows it has.
    keeps_index = None if frame.shape[1] else True
    table = arrow().Table.from_pandas(frame.set_axis(bare), preserve_index=keeps_index, nthreads=1)
    about = json.dumps([plain(list(index.names), ("index.names",), None), labels is not None])
    return table.replace_schema_metadata(table.schema.metadata | {_INDEX: about})


def _require_exact(values: Any, what: str) -> None:
    """Raise ValueError if Arrow would change any of these values.

    Arrow takes a type from the first objects, and makes the rest fit: after a date, a datetime loses its time.
    """
    import pandas

    if isinstance(values.dtype, pandas.CategoricalDtype):
        values = values.dtype.categories
        # pandas' own types are not restored inside a dictionary: a moment would lose its zone.
        if isinstance(values.dtype, pandas.IntervalDtype | pandas.PeriodDtype | pandas.DatetimeTZDtype):
            raise ValueError(f"{what} has categories of the type {values.dtype}")
    if pandas.api.types.is_object_dtype(values.dtype) and not set(map(type, values)) <= _ALWAYS_EXACT:
        for sent, got in zip(values, arrow().array(values, from_pandas=True).to_pylist(), strict=True):
            if not _is_same(sent, got):
                raise ValueError(f"{what} would arrive with a {type(sent).__name__} changed")


def _require_unrounded(index: Any, level: int) -> None:
    """Raise ValueError if a level of an index would be rounded. Beside a missing label, integers become floats."""
    import pandas

    labels = index.levels[level] if isinstance(index, pandas.MultiIndex) else index
    if not (pandas.api.types.is_integer_dtype(labels.dtype) and index.get_level_values(level).hasnans):
        return
    if any(abs(int(label)) > _EXACT_IN_A_FLOAT for label in labels.dropna()):
        raise ValueError("an index has missing labels, and would arrive with its long integers rounded")


def _is_same(sent: Any, got: Any) -> bool:
    """Return whether a value came through Arrow unchanged."""
    import pandas

    if is_instance(sent, "numpy", "ndarray") and sent.dtype != object:
        return True
    if isinstance(got, list):
        return not isinstance(sent, set) and len(sent) == len(got) and all(map(_is_same, sent, got))
    if isinstance(got, dict):
        return (
            isinstance(sent, dict) and sent.keys() == got.keys() and all(_is_same(sent[key], got[key]) for key in got)
        )
    if isinstance(sent, int) and not isinstance(got, int):
        return False
    # Moments are equal in any zone, but their dates are not.
    if isinstance(got, datetime) and isinstance(sent, datetime) and sent.utcoffset() != got.utcoffset():
        return False
    return bool(pandas.isna(sent) if got is None else sent == got)


def _json_texts(column: Any) -> list[str] | None:
    """Encode each cell as JSON text, with "" for NA. Return None if some cell is not JSON data."""
    import pandas

    try:
        return ["" if cell is pandas.NA else json.dumps(plain(cell, ("cell",), None)) for cell in column]
    except McpArgumentError:
        return None


def _from_json(texts: Any) -> list[Any]:
    import pandas

    return [json.loads(text) if text else pandas.NA for text in texts]


def read_frame(library: str, data: Any, max_bytes: int | None = 2 * MAX_MESSAGE_BYTES) -> Any:
    """Rebuild a pandas or polars frame from its Arrow streams. Without `max_bytes`, the data is trusted unchecked."""
    if max_bytes:
        _refuse_compressed(arrow().BufferReader(data))
    source = arrow().BufferReader(data)
    table = _read_table(source, max_bytes)
    if library == "polars":
        import polars

        # Left to itself, polars would name a column whose name is empty.
        frame: Any = polars.from_arrow(table)
        frame.columns = table.column_names
        return frame
    import pandas

    cells, labels = _frame_of(table), _frame_of(_read_table(source, max_bytes))
    for name, way in zip(cells.columns, labels["way"], strict=True):
        if way != _AS_IT_IS:
            objects = _from_json(cells[name]) if way == _AS_JSON else table[name].to_numpy(zero_copy_only=False)
            cells[name] = pandas.Series(objects, cells.index, dtype=object, copy=False)
    cells.columns = labels.index
    return cells


def _frame_of(table: Any) -> Any:
    """Convert an Arrow table to a pandas frame, restoring the index that `_table_of` encoded."""
    import pandas

    frame = table.to_pandas(integer_object_nulls=True, use_threads=False)
    for name in frame.select_dtypes("category"):
        # Their codes are still Arrow's memory, which is read-only.
        frame[name] = frame[name].array.copy()
    names, as_json = json.loads(table.schema.metadata[_INDEX])
    if as_json:
        frame.index = pandas.Index(list(map(_label, _from_json(frame.index))), dtype=object, tupleize_cols=False)
    frame.index.names = _label(names)
    return frame


def _label(value: Any) -> Any:
    # A label is hashable, so a list was a tuple.
    return tuple(map(_label, value)) if isinstance(value, list) else value


def _read_table(source: Any, max_bytes: int | None) -> Any:
    """Read one Arrow stream. With `max_bytes`, validate it, and refuse one that is too large."""
    batches, size, cells = [], 0, 0
    reader = arrow().ipc.open_stream(source)
    if max_bytes is None:
        return reader.read_all()
    for batch in reader:
        batch.validate(full=True)
        # A few bytes can claim any number of empty rows.
        size, cells = size + batch.nbytes, cells + batch.num_rows * batch.num_columns
        if size > max_bytes or cells > _MAX_CELLS:
            raise McpArgumentError("This frame is too large to pass. Pass fewer rows or columns at a time.")
        batches.append(batch)
    return arrow().Table.from_batches(batches, reader.schema)


def _refuse_compressed(source: Any) -> None:
    """Raise if any batch is compressed. We never compress, and pyarrow would inflate it to any size."""
    while source.tell() < source.size():
        for message in arrow().ipc.MessageReader.open_stream(source):
            if message.type in _PATH_TO_COMPRESSION and _has_field(
                message.metadata, _PATH_TO_COMPRESSION[message.type]
            ):
                raise McpArgumentError("This frame is compressed, which the kernel never does. Reset it.")


def _has_field(flatbuffer: Any, path: Sequence[int]) -> bool:
    """Return whether a flatbuffer has a table at `path`, which is field numbers from the root."""
    [table] = struct.unpack_from("<I", flatbuffer)
    for number in path:
        layout = table - struct.unpack_from("<i", flatbuffer, table)[0]
        [layout_bytes] = struct.unpack_from("<H", flatbuffer, layout)
        slot = 4 + 2 * number
        offset = struct.unpack_from("<H", flatbuffer, layout + slot)[0] if slot < layout_bytes else 0
        if not offset:
            return False
        table += offset + struct.unpack_from("<I", flatbuffer, table + offset)[0]
    return True
