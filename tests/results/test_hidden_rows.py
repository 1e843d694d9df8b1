"""Rows that could pass for a remark, for the fields of one record, or for a single column."""

import json

import pytest

from codemode import McpAmbiguousWarning, McpPagingError
from codemode.results.page_facts import PageReader
from support.paging import INT, STR, walk
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
ROWS = [{"id": number, "name": f"fern {number}"} for number in range(23)]
BLOCKS = ["Ship: Tern\nCrew: 4\nPort: Oslo", "Ship: Skua\nCrew: 9\nPort: Cork"]


def page_after_the_first(*blocks):
    reader = PageReader()
    reader.keep(reader.read(text_result(*BLOCKS)))
    return reader.read(text_result(*blocks))


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_row_that_cannot_be_read_is_never_a_remark(place):
    blocks = [*BLOCKS[:place], "Ship: Auk\nNo crew\nPort: Oslo", *BLOCKS[place:]]
    with pytest.raises(ValueError, match="Auk"):
        text_result("Ships:", *blocks).to_frame()
    assert page_after_the_first(*blocks).table is None


@pytest.mark.parametrize("place", [0, 2])
def test_a_block_that_may_be_a_row_warns_at_either_end_of_any_page(place):
    blocks = [*BLOCKS[:place], "Unnamed\nCrew: 2\nLaid up\nPort: Oslo", *BLOCKS[place:]]
    with pytest.warns(McpAmbiguousWarning, match="may be a row"):
        text_result(*blocks).to_frame()
    assert "may be a row" in page_after_the_first(*blocks).table.doubts[0].reason


@pytest.mark.parametrize("keys", [("Day 1", "Day 2", "Day 9"), ("OPS-4", "OPS-17"), ("web01", "web02", "web03")])
def test_numbered_keys_may_be_rows(keys):
    result = text_result("Report:\n" + "\n".join(f"{key}: dry" for key in keys))
    with pytest.warns(McpAmbiguousWarning, match=r"(?s)a row of its own.*lines"):
        result.to_frame()
    with pytest.warns(McpAmbiguousWarning, match="keyed"):
        json_result(dict.fromkeys(keys, "dry")).to_frame()


def test_values_with_the_same_parts_may_be_rows_and_the_offered_layout_reads_them():
    result = text_result(
        "Fleet:\n- **Tern:** Oslo - 4 t (sail)\n- **Old Skua:** Cork - 9.5 t (oar)\n- **Auk:** Bar - 2 t (oar)"
    )
    with pytest.warns(McpAmbiguousWarning, match="a row of its own"):
        result.to_frame()
    frame = result.to_frame(layout=PageReader().read(result).table.doubts[0].others[0].given())
    assert list(frame["key"]) == ["Tern", "Old Skua", "Auk"]


@pytest.mark.parametrize(
    "record",
    [
        {"p50": 4, "p95": 9, "p99": 12},
        {"CPU": "4 %", "Memory": "9 %", "Disk": "12 %"},
        {"Line 1": "Quay", "Line 2": "Shed", "City": "Oslo"},
        {"Built": "2020-01-02 10:00", "Sold": "2021-03-04 11:00", "Sunk": "2022-05-06 12:00"},
    ],
)
def test_a_record_with_like_fields_does_not_warn(record):
    text = "\n".join(f"{key}: {value}" for key, value in record.items())
    assert records(text_result(text).to_frame()) == records(json_result(record).to_frame()) == [record]


@pytest.mark.parametrize("beside", [{}, {"cursor": "c"}])
def test_records_that_only_wrap_the_rows_warn(beside):
    result = json_result({"plants": [{"plant": row, **beside} for row in ROWS]})
    with pytest.warns(McpAmbiguousWarning, match=r"plants\.\*\.plant"):
        result.to_frame()
    assert records(result.to_frame(layout={"rows": "plants.*.plant"})) == ROWS


def test_a_record_with_an_object_among_its_fields_does_not_warn():
    assert json_result([{"status": "ok", "plant": row} for row in ROWS]).to_frame().shape == (23, 2)


def test_parallel_lists_that_were_left_out_are_named():
    with pytest.warns(McpAmbiguousWarning, match="'values' with 'at'"):
        json_result({"host": "a", "values": [[1, 2], [3, 4], [5, 6]], "at": [7, 8, 9]}).to_frame()


def test_an_endless_cursor_ends_at_an_empty_page_after_the_total():
    def serve(cursor="0"):
        return {"results": ROWS[int(cursor) :][:10], "total": 23, "next_cursor": str(int(cursor) + 10)}

    assert walk({"cursor": STR}, serve) == (ROWS, None, True)


def test_an_empty_page_before_the_total_is_no_end():
    pages = {"a": (ROWS[:10], "b"), "b": ([], "c"), "c": (ROWS[10:], None)}

    def serve(cursor="a"):
        return {"results": pages[cursor][0], "total": 23, "next_cursor": pages[cursor][1]}

    assert walk({"cursor": STR}, serve).rows == ROWS


def test_a_page_offset_is_used_only_if_it_counts_rows():
    assert walk({"page_offset": INT}, lambda page_offset=0: ROWS[page_offset:][:10]) == (ROWS, None, True)
    with pytest.raises(McpPagingError, match="none of its parameters"):
        walk({"page_offset": INT}, lambda page_offset=0: ROWS[page_offset * 10 :][:10])


def test_a_page_with_only_the_title_is_empty():
    def serve(offset=0, ending="Plants:\n"):
        lines = [json.dumps(row) for row in ROWS[offset:][:10]]
        return "\n".join(["Plants:", *lines]) if lines else ending

    assert walk({"offset": INT}, serve) == (ROWS, None, True)
    with pytest.raises(McpPagingError, match="no page"):
        walk({"offset": INT}, serve, ending="Gave up:")
