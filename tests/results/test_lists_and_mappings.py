"""Rows that do not come as a plain table: lists written for a reader, and values filed under dates."""

import pytest

from codemode import McpAmbiguousWarning, McpIncompleteWarning, McpPagingError
from support.paging import INT, STR, walk
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
ROWS = [{"id": number} for number in range(7)]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            "Ships (2):\nTern (Crew: 4, Ports: Oslo, Riga)\nSkua (old) (Crew: 9, Ports: Cork)",
            [{"title": "Tern", "Crew": 4, "Ports": "Oslo, Riga"}, {"title": "Skua (old)", "Crew": 9, "Ports": "Cork"}],
        ),
        (
            "- Bay 1: north (Boats: 3)\n- Bay 7: south (Boats: 0)",
            [{"title": "Bay 1: north", "Boats": 3}, {"title": "Bay 7: south", "Boats": 0}],
        ),
        ("Found 1 ship:\n1. **Tern** (Crew: 4)", [{"title": "Tern", "Crew": 4}]),
        (
            "Found 1 job:\n- JOB-4: Paint\n  State: open\n  https://example.com/4",
            [{"title": "JOB-4: Paint", "State": "open", "url": "https://example.com/4"}],
        ),
        (
            "* Tern\n  ⚓ Port: Oslo\n\n* Skua\n  ⚓ Port: Cork\n\nAsk for a ship by name.",
            [{"title": "Tern", "Port": "Oslo"}, {"title": "Skua", "Port": "Cork"}],
        ),
        ("- cpu: 4 (max: 8)\n- disk: 1 (max: 2)", [{"cpu": "4 (max: 8)", "disk": "1 (max: 2)"}]),
    ],
)
def test_a_list_with_fields_is_read(text, rows):
    frame = text_result(text).to_frame()
    assert records(frame) == rows
    assert records(text_result(text).to_frame(layout=frame.attrs["layout"])) == rows


@pytest.mark.parametrize(
    "text",
    [
        "Ships (3):\nTern (Crew: 4)\nSkua (Crew: 9)",
        "Gave up after 1 try\nNo such ship (code: 404)",
        "- Tern (Crew: 4)\n- Skua\n- Auk (Crew: 2)",
        "- Tern (Crew: 4)\n- Skua (Crew: 9)\nAuk (Crew: 2)",
        "- Tern (Crew: 4)\n- Skua (Crew: 9)\n\nSold\n- Auk (Crew: 2)",
        "- Tern\n  ✅ Hull: checked\n- Skua\n  ❌ Hull: checked",
        "- Guide\n  https://example.com/a\n- Manual\n  https://example.com/b",
    ],
)
def test_a_list_is_not_read_in_part(text):
    with pytest.raises(ValueError, match="prose"):
        text_result(text).to_frame()


def test_a_list_that_is_cut_short_warns():
    with pytest.warns(McpIncompleteWarning):
        assert len(text_result("Found 40 ships:\n- Tern (Crew: 4)\n- Skua (Crew: 9)").to_frame()) == 2


@pytest.mark.parametrize("title", ["**Port** Oslo | **Kind** all", "Ships | Oslo", "ships,oslo"])
def test_a_title_with_a_delimiter_does_not_hide_the_table_below(title):
    frame = text_result(f"{title}\n\n| id | name | crew |\n|---|---|---|\n| 1 | Tern | 4 |").to_frame()
    assert records(frame) == [{"id": 1, "name": "Tern", "crew": 4}]
    assert title in str(frame.attrs["rest"])


@pytest.mark.parametrize("days", [1, 3])
@pytest.mark.parametrize(("cell", "columns"), [(5, {"value": 5}), ({"low": 1}, {"low": 1})])
def test_what_is_filed_under_dates_is_a_row_each(days, cell, columns):
    series = {f"2026-02-0{day + 1}": cell for day in range(days)}
    frame = json_result({"step": "day", "data": series}).to_frame()
    assert records(frame) == [{"key": day, **columns} for day in series]
    assert frame.attrs["rest"] == {"step": "day"}


@pytest.mark.parametrize(
    "value",
    [
        {"2026-01": 4, "2026-02": 9},
        {"2026-01": 4, "2026-02": 9, "total": 13},
        {"11am": 4, "12pm": 9},
        {"port": "Oslo", "by_age": {"0-9": 4, "10+": 9}},
        {"ok": True, "stats": {"08": 4, "09": 9}},
        {"port": "Oslo", "arrivals": {"2026-01": 4, "2026-02": 9}},
        {"grouped_by": "port", "ships": {"Oslo": 4, "Cork": 9}},
        {"step": "day", "results": {}},
        {"name": "tide", "results": {"2026-01": 4, "2026-02": 9}},
        {"base": "EUR", "day": "2026-01-01", "rates": {"NOK": 11.5, "GBP": 0.8}},
    ],
)
def test_one_row_that_may_be_a_mapping_warns(value):
    with pytest.warns(McpAmbiguousWarning, match="keyed"):
        assert records(json_result(value).to_frame()) == [value]


@pytest.mark.parametrize(
    "value",
    [
        {"p50": 1, "p95": 4},
        {"id": 1, "name": "Tern", "data": {"2026-01": 4}},
        {"port": "Oslo", "position": {"lat": 59.9, "lon": 10.7}},
    ],
)
def test_a_record_that_resembles_a_mapping_stays_one(value):
    assert records(json_result(value).to_frame()) == [value]


def test_counted_names_are_the_rows_beside_other_fields():
    with pytest.warns(McpIncompleteWarning):
        frame = json_result({"results": ["Tern", "Skua"], "total": 8, "port": {"city": "Oslo"}}).to_frame()
    assert list(frame["value"]) == ["Tern", "Skua"]


@pytest.mark.parametrize("name", ["page%5Bcursor%5D", "page.cursor", "cursor"])
def test_a_nested_cursor_is_taken_out_of_a_link(name):
    def serve(page=None):
        end = int(page["cursor"] if page else 0) + 3
        link = f"https://example.com/ships?{name}={end}" if end < len(ROWS) else None
        return {"data": ROWS[end - 3 : end], "links": {"next": link}}

    assert walk({"page": {"type": "object", "properties": {"cursor": STR}}}, serve).rows == ROWS


def test_an_offset_of_another_name_is_used_only_if_a_page_points_to_it():
    def serve(row_offset=0):
        rows = ROWS[row_offset:][:3]
        return {"data": rows, "next_offset": row_offset + len(rows)}

    assert walk({"row_offset": INT}, serve).rows == ROWS
    with pytest.raises(McpPagingError, match="none of its parameters"):
        walk({"utc_offset": INT}, lambda: {"data": ROWS})
