"""The parts of a Repl that need no kernel."""

import asyncio
from datetime import UTC, date, datetime, time

import numpy
import pandas
import polars
import pyarrow
import pytest

from codemode import McpArgumentError
from codemode.base.limits import MAX_KEPT_OUTPUT_CHARS
from codemode.repl.spares import Spares
from codemode.repl.streaming import OutputStream
from codemode.wire.transfer import pack, unpack

DAY, MOMENT = date(2026, 1, 1), datetime(2026, 1, 1, 5)


@pytest.mark.parametrize(
    "values",
    [
        [DAY, MOMENT],
        [DAY, 5],
        [datetime.fromisoformat(it) for it in ("2026-03-28T23:30+01:00", "2026-03-30T00:30+02:00")],
        [1, pandas.NaT, 2.5],
        [MOMENT.replace(tzinfo=UTC), MOMENT],
        [time(1, tzinfo=UTC)],
        ["text", b"bytes"],
        [{"a": DAY}, {"b": 1}],
        [[DAY, MOMENT]],
        [{1}],
    ],
)
def test_what_arrow_would_change_is_refused(values):
    column = pandas.Series(values, dtype=object)
    with pytest.raises(McpArgumentError, match="column 'odd' would arrive"):
        pack({"frame": column.to_frame("odd")})
    with pytest.raises(McpArgumentError, match="an index would arrive"):
        pack({"frame": pandas.DataFrame(index=pandas.Index(column, dtype=object))})


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}])
def test_a_nested_arrow_column_arrives_or_is_refused_by_the_sender(cell):
    frame = pandas.DataFrame({"a": pandas.arrays.ArrowExtensionArray(pyarrow.array([cell]))})
    try:
        packed = pack({"frame": frame})
    except McpArgumentError as error:
        assert "Convert it" in str(error)
    else:
        assert unpack(packed)["frame"].equals(frame)


def test_other_values_that_cannot_cross_are_refused_by_the_sender():
    for value in (numpy.timedelta64(5, "ns"), numpy.longdouble(1), 10**5000, pandas.DataFrame(pandas.cut([1, 2], 2))):
        with pytest.raises(McpArgumentError):
            pack({"value": value})


@pytest.mark.parametrize(
    "frame",
    [
        pandas.DataFrame({"a": [1, 2]}, pandas.Index([2**60 + 1, None], dtype="Int64")),
        pandas.DataFrame({"a": [1, 2]}, pandas.MultiIndex.from_tuples([("x", None), ("y", 2**60 + 1)])),
        pandas.DataFrame({"a": pandas.Categorical(pandas.date_range("2026", periods=2, tz="Asia/Tokyo"))}),
        pandas.DataFrame({"a": pandas.Categorical(pandas.period_range("2026", periods=2, freq="M"))}),
    ],
)
def test_a_frame_that_would_lose_digits_or_a_zone_is_refused(frame):
    with pytest.raises(McpArgumentError, match=r"an index has missing labels|has categories of the type"):
        pack({"frame": frame})


def test_an_index_of_periods_arrives_as_it_was():
    frame = pandas.DataFrame({"a": [1, 2]}, pandas.period_range("2026", periods=2, freq="M"))
    pandas.testing.assert_frame_equal(unpack(pack({"frame": frame}))["frame"], frame)


def test_a_column_of_categories_can_be_edited_where_it_arrives():
    frame = unpack(pack({"frame": pandas.DataFrame({"size": pandas.Categorical(["S", "L"])})}))["frame"]
    frame.loc[0, "size"] = "L"
    assert list(frame["size"]) == ["L", "L"]


def test_a_frame_with_no_rows_keeps_its_categories():
    frame = pandas.DataFrame({"size": pandas.Categorical([], ["S", "L"], ordered=True)})
    pandas.testing.assert_frame_equal(unpack(pack({"frame": frame}))["frame"], frame)


def test_a_polars_frame_keeps_its_names_and_sends_no_addresses():
    assert unpack(pack({"frame": polars.DataFrame({"": [1]})}))["frame"].to_dicts() == [{"": 1}]
    with pytest.raises(McpArgumentError, match="'odd' holds Python objects"):
        pack({"frame": polars.DataFrame({"odd": polars.Series([{1}], dtype=polars.Object)})})


@pytest.mark.parametrize("column", [pyarrow.array([0] * 99), pyarrow.array(["a"] * 99).dictionary_encode()])
def test_a_compressed_frame_is_refused_before_it_is_inflated(column):
    table, sink = pyarrow.table({"a": column}), pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_stream(sink, table.schema, options=pyarrow.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    with pytest.raises(McpArgumentError, match="compressed"):
        unpack([pack({"frame": polars.DataFrame()})[0], sink.getvalue()])


def test_objects_of_one_type_still_cross():
    frame = pandas.DataFrame({"vector": [numpy.array([1.0, numpy.nan]), None], "raw": [b"a", None]}, [DAY, DAY])
    pandas.testing.assert_frame_equal(unpack(pack({"frame": frame}))["frame"], frame)


async def test_a_stock_gives_no_old_failure_and_keeps_nothing_once_closed():
    outcomes, may_finish, ended = [OSError("since mended"), "fresh"], asyncio.Event(), []

    async def make():
        if not outcomes:
            try:
                await may_finish.wait()
            finally:
                ended.append(True)
        if isinstance(outcome := outcomes.pop(0), OSError):
            raise outcome
        return outcome

    stock = Spares(make, asyncio.sleep)
    await asyncio.wait([stock.add()])
    assert await stock.take() == "fresh"
    stock.add()
    taking = asyncio.create_task(stock.take())
    await asyncio.sleep(0)
    await stock.close()
    taking.cancel()
    await asyncio.wait([taking])
    assert (ended, len(stock)) == ([True], 0)


async def test_a_stream_marks_a_gap_where_it_is():
    stream, pieces = OutputStream(), []
    for text in ("before", "x" * MAX_KEPT_OUTPUT_CHARS, "after"):
        stream.write(text)
    stream.end()
    await stream.pass_on(pieces.append)
    assert pieces == [f"before\n[{MAX_KEPT_OUTPUT_CHARS:,} characters left out]\nafter"]
