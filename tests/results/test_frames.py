import copy
import datetime
import json
import pickle
import re
import warnings
from decimal import Decimal

import pandas
import pytest

from codemode import McpIncompleteWarning, McpToolResult
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
LISTS = [[1, "a"], [2, "b"]]
MARKDOWN = "| id | name |\n|---|---|\n| 1 | a |\n| 2 | b |"


@pytest.mark.parametrize(
    "value",
    [
        ROWS,
        {"result": ROWS},
        {"data": {"total": 2, "items": ROWS, "tags": ["x"]}},
        {"success": True, "data": {"rows": ROWS, "count": 2, "source_id": "default"}},
        {"jsonrpc": "2.0", "id": "7", "result": {"people": ROWS}},
        {"data": {"repository": {"name": "x", "issues": {"nodes": ROWS, "pageInfo": {"hasNextPage": False}}}}},
        {"took": 3, "hits": {"total": {"value": 2}, "max_score": 1.0, "hits": ROWS}},
        {"statusCode": 200, "body": json.dumps({"people": ROWS})},
        {"people": ROWS, "warnings": [{"code": 1}], "links": [{"rel": "self"}], "filters": []},
        {"columns": ["id", "name"], "rows": LISTS},
        {"headers": ["id", "name"], "values": LISTS, "sheet": "A"},
        {"columns": [{"name": "id"}, {"name": "name"}], "data": LISTS},
        {"fields": [{"name": "id", "dataTypeID": 23}, {"name": "name", "dataTypeID": 25}], "rows": ROWS},
        {"meta": [{"name": "id", "type": "UInt64"}, {"name": "name", "type": "String"}], "data": ROWS, "rows": 2},
        {"manifest": {"schema": {"columns": [{"name": "id"}, {"name": "name"}]}}, "result": {"data_array": LISTS}},
        [{"results": ROWS, "success": True, "meta": {"duration": 1}}],
        [{"columns": ["id", "name"], "values": LISTS}],
        {"id": [1, 2], "name": ["a", "b"]},
        {"people": {"1": ROWS[0], "2": ROWS[1]}},
        *(json.loads(pandas.DataFrame(ROWS).to_json(orient=it)) for it in ("columns", "index")),
        {"range": "A1:B3", "majorDimension": "COLUMNS", "values": [["id", 1, 2], ["name", "a", "b"]]},
        {"success": True, "data": {"id": [1, 2], "name": ["a", "b"]}},
    ],
)
def test_rows_are_found_in_any_envelope(value):
    assert records(json_result(value).to_frame()) == records(text_result(structured=value).to_frame()) == ROWS


@pytest.mark.parametrize(
    "value",
    [
        [],
        {"total": 0, "items": []},
        {"success": True, "data": {"rows": [], "count": 0, "source_id": "default"}},
        {"query": "tea", "results": []},
        {"status": "ok", "issues": []},
        {"term": "tea", "issues": [], "total": 0},
        {"success": True, "data": None},
        {"entities": [], "relations": []},
        {"rows": [], "warnings": [{"code": 1}]},
        {"items": None, "total": 0},
        {"orders": None, "next_cursor": None},
        {"orders": [], "warnings": [{"code": 1}]},
        {"columns": [{"name": "id"}], "rows": []},
        {"columns": ["id"], "rows": None},
        [{"results": [], "success": True}],
    ],
)
def test_no_row_is_invented(value):
    assert len(json_result(value).to_frame()) == len(McpToolResult().to_frame()) == 0


@pytest.mark.parametrize(
    "record",
    [
        ROWS[0],
        {"id": 1, "tags": ["x", "y"]},
        {"id": 1, "name": "a", "tags": []},
        {"id": 7, "title": "Bug", "labels": [{"name": "x"}, {"name": "y"}]},
        {"id": 7, "name": "a", "address": {"phones": [{"number": "1"}]}},
        {"name": "a", "profile": {"tags": []}},
        {"name": "a", "total": 30, "next": "b"},
        {"type": "Line", "coordinates": [[1, 2], [3, 4]]},
        {"job": 3, "success": False, "error": "no disk"},
    ],
)
def test_one_record_is_one_row(record):
    for value in (record, {"user": record}, {"success": True, "data": record}):
        assert records(json_result(value).to_frame()) == [record]


def test_plain_values_are_one_column():
    for result in (text_result("[1, 2]"), text_result("1", "2"), text_result("1\n2")):
        assert records(result.to_frame()) == [{"value": 1}, {"value": 2}]
    assert records(json_result({"tables": ["a", "b"]}).to_frame()) == [{"tables": "a"}, {"tables": "b"}]
    assert json_result(LISTS).to_frame().equals(pandas.DataFrame(LISTS))


@pytest.mark.parametrize(
    ("result", "paths"),
    [
        (json_result({"a": ROWS, "b": ROWS}), ["a", "b"]),
        (json_result({"data": {"a.b": ROWS, "c": {"rows": ROWS}}}), ["data.a.b", "data.c.rows"]),
        (json_result([{"rows": ROWS}, {"rows": ROWS}]), ["0.rows", "1.rows"]),
        (text_result(json.dumps(ROWS), json.dumps(ROWS)), ["0", "1"]),
        (text_result(f"## North\n{MARKDOWN}\n\n## Q1. South\n{MARKDOWN}"), ["North", "Q1. South"]),
        (text_result(f"Users: {ROWS}\nPets: {ROWS}"), ["Users", "Pets"]),
    ],
)
def test_several_tables_are_named_with_the_path_to_each(result, paths):
    with pytest.raises(ValueError, match=re.escape(f"several tables: {', '.join(map(repr, paths))}.")):
        result.to_frame()
    assert [records(result.to_frame(path)) for path in paths] == [ROWS, ROWS]


@pytest.mark.parametrize("about", ["filters", "columns"])
def test_what_an_empty_search_says_of_itself_is_not_its_rows(about):
    with pytest.raises(ValueError, match=f"several tables: 'issues', '{about}'"):
        json_result({"issues": [], about: [{"name": "x"}]}).to_frame()


def test_a_printed_table_has_the_types_under_its_headings():
    rule = "+-----+---+"
    text = "\n".join([rule, "| zip | day |", "| VARCHAR | DATE |", rule, "| 10115 | 2026-01-02 |", rule])
    assert records(text_result(text).to_frame()) == [{"zip": "10115", "day": pandas.Timestamp(2026, 1, 2)}]


def test_a_path_leads_anywhere():
    value = {"file": "a.csv", "content": "id,name\n1,a\n2,b", "parts": [{"rows": ROWS}]}
    result = json_result(value)
    assert records(result.to_frame("content")) == records(result.to_frame("parts[0].rows")) == ROWS
    assert records(result.to_frame("")) == [value]
    with pytest.raises(ValueError, match="at 'row': the keys there are 'rows'"):
        result.to_frame("parts.0.row")


@pytest.mark.parametrize(
    "value",
    [
        {"success": False, "error": "no such table", "errorType": "CatalogException"},
        {"error": {"message": "no such table"}},
        {"data": None, "errors": [{"message": "no such table"}]},
        {"errors": [{"message": "no such table"}]},
        {"status": "error", "message": "no such table", "rows": []},
    ],
)
def test_a_failure_sent_as_a_result_is_no_table(value):
    with pytest.raises(ValueError, match=r"reports a failure.*no such table"):
        json_result(value).to_frame()


@pytest.mark.parametrize(
    ("declared", "sent", "value"),
    [
        ("DECIMAL(10,2)", "47.25", 47.25),
        ("NUMERIC", "12345678901234567890.12", Decimal("12345678901234567890.12")),
        ("Nullable(Int64)", "9007199254740993", 9007199254740993),
        ("HUGEINT", 2**100, 2**100),
        ("DOUBLE", "1e3", 1000.0),
        ("BOOLEAN", 1, True),
        ("DATE", "2026-01-02", pandas.Timestamp("2026-01-02")),
        ("TIMESTAMP WITH TIME ZONE", "2026-01-02 03:00:00+01:00", pandas.Timestamp("2026-01-02T02:00Z")),
        ("TIME", "03:04:05", datetime.time(3, 4, 5)),
        ("INTERVAL", "1 day, 2:00:00", pandas.Timedelta(hours=26)),
        ("BLOB", "b'\\x89P'", b"\x89P"),
        ("VARCHAR", "00001", "00001"),
        ("INTEGER[]", [1], [1]),
        ("INTEGER", 1.5, 1.5),
        ("DATE", "01/02/2026", "01/02/2026"),
    ],
)
def test_declared_types_are_applied(declared, sent, value):
    frame = json_result({"columns": ["a"], "columnTypes": [declared], "rows": [[sent], [None]]}).to_frame()
    assert records(frame) == [{"a": value}, {"a": None}]
    assert type(records(frame)[0]["a"]) is type(value)


def test_columns_are_kept_as_they_are():
    assert list(json_result({"columns": ["id", "id"], "rows": [[1, 2]]}).to_frame().iloc[0]) == [1, 2]
    ids = [{"id": 2**60 + 1, "amount": "1.10"}, {"id": None, "amount": "2"}]
    assert records(json_result(ids).to_frame()) == ids


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (json_result({"rows": ROWS, "truncated": True, "warning": "Results limited to 2 rows."}), "limited to 2"),
        (json_result({"data": {"rows": ROWS}, "isTruncated": True}), "isTruncated"),
        (json_result({"total_count": 50, "items": ROWS}), "total_count: 50"),
        (json_result({"items": ROWS, "meta": {"pagination": {"page": 1, "total_pages": 3}}}), "total_pages"),
        (json_result({"nodes": ROWS, "pageInfo": {"hasNextPage": True}}), "hasNextPage"),
        (json_result({"people": ROWS, "response_metadata": {"next_cursor": "x"}}), "next_cursor"),
        (json_result({"value": ROWS, "@odata.nextLink": "https://example.com/2"}), "nextLink"),
        (json_result({"range": "A1:B3", "values": [["id", "name"], *LISTS], "next_range": "A4:B9"}), "next_range"),
        (json_result({"records": ROWS, "offset": "itr1"}), "offset"),
        (json_result({"data": {"people": ROWS}, "errors": [{"message": "shard down"}]}), "shard down"),
        (json_result(ROWS, meta={"example.com/truncated": True}), "truncated"),
        (text_result(json.dumps(ROWS), '{"has_more": true}'), "has_more"),
        (text_result(*map(json.dumps, ROWS), '{"next_cursor": "x"}'), "next_cursor"),
        (text_result(MARKDOWN, structured={"rowCount": 2, "truncated": True}), "truncated"),
        (text_result("Showing 2 of 1,000 people", structured={"people": ROWS}), "2 of 1,000"),
        (text_result("The query resulted in 90 documents.", json.dumps(ROWS)), "90 documents"),
        (json_result({"success": True, "data": {"shape": [30, 2], "preview": ROWS}}), "30, 2"),
        (json_result({"sample_rows": ROWS}), "sample_rows"),
        (text_result(f"{MARKDOWN}\n\nThis sheet has more ranges."), "more ranges"),
        (text_result(f"{MARKDOWN}\n\n... 48 more rows"), "48 more"),
        (text_result(f"{MARKDOWN}\n| ... | ... |"), "omitted"),
        (text_result("id,name\n1,a\n2,b\n[Output truncated]"), "truncated"),
        (text_result("id,name\n1,a\n2,b\n\n... (truncated, 98 more rows)"), "98 more"),
        (text_result("id,name\n1,a\n2,b\nShowing 2 of 1,000 rows"), "2 of 1,000"),
        (text_result(f"{MARKDOWN}\nonly showing top 2 rows"), "top 2"),
        (text_result(pandas.DataFrame([ROWS[0], *ROWS, ROWS[1]]).to_html(index=False, max_rows=2)), "omitted"),
        (text_result("\n".join([*map(json.dumps, ROWS), "Error: connection reset"])), "connection reset"),
        (text_result("id: 1\nname: a\n\nid: 2\nname: b\nShowing 2 of 50 results"), "2 of 50"),
        (text_result("id: 1\nname: a\n\nid: 2\nname: b\n\nTotal: 9"), "Total: 9"),
        (text_result(f"{MARKDOWN}\n\nUse offset=2 to continue."), "offset=2"),
        (json_result({"data": ROWS, "errors": [{"message": "shard down"}]}), "shard down"),
    ],
)
def test_missing_rows_are_warned_of_and_shown(result, said):
    with pytest.warns(McpIncompleteWarning, match=f"has 2 rows.*{said}") as caught:
        assert records(result.to_frame()) == ROWS
    assert caught[0].filename == __file__
    assert all(re.search(f"Not all of the rows.*{said}", shown) for shown in result._repr_mimebundle_().values())


@pytest.mark.parametrize(
    "value",
    [
        {"rows": ROWS, "truncated": False, "total": 2, "next": None, "message": "No more results"},
        {"preview": ROWS, "shape": [2, 2]},
        {"preview": ROWS, "total_rows": 2},
        {"rows": ROWS, "has_more": False, "cursor": "x"},
        {"rows": ROWS, "total": 12, "offset": 10},
        {"rows": ROWS, "total": 12, "page": 6, "total_pages": 6},
        {"items": [{"price": 10}, {"price": 20}], "total": 30},
        [{"truncated": True}, {"truncated": True}],
    ],
)
def test_whole_tables_are_not_warned_of(value):
    assert len(json_result(value).to_frame()) == 2


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_a_total_that_adds_up_a_column_counts_no_rows():
    assert len(text_result("| price |\n|---|\n| 10 |\n| 20 |\n\nTotal: 30").to_frame()) == 2


def test_the_warning_comes_every_time_and_names_pages_where_there_are_some():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for has_pages in (False, False, True):
            json_result({"rows": ROWS, "hasMore": True}, has_pages=has_pages).to_frame()
    assert [".pages(" in str(warning.message) for warning in caught] == [False, False, True]


def test_data_is_parsed_once_and_follows_the_content():
    result = json_result(ROWS)
    assert result.data is result.data
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result
    result.content[0]["text"] = "[3]"
    assert result.data == [3]


def test_a_notebook_shows_a_table_only_for_what_surely_is_one():
    def shown(result):
        return result._repr_mimebundle_()["text/html"]

    for result in (text_result(MARKDOWN), text_result(str(ROWS)), json_result({"took": 3, "data": {"rows": ROWS}})):
        assert re.findall(r"<t[hd] [^>]*>([^<]*)", shown(result)) == ["id", "name", "1", "a", "2", "b"]
    assert "took: 3" in shown(result)
    for result in (json_result(ROWS[0]), text_result("A report. " * 90 + "\n\n" + MARKDOWN), text_result("a, b\nc, d")):
        assert "<table" not in shown(result)
    assert "in .data: keys high" in shown(text_result("It is warm.", structured={"high": 30}))


def test_unused_fields_of_an_envelope_make_no_row():
    listed = json_result({"success": True, "data": ["a", "b"], "columns": None, "lastrowid": None})
    assert records(listed.to_frame()) == [{"value": "a"}, {"value": "b"}]


def test_bigquery_rows_get_their_names_and_types():
    schema = {"fields": [{"name": "n", "type": "INTEGER"}, {"name": "zip", "type": "STRING"}]}
    result = json_result({"schema": schema, "rows": [{"f": [{"v": "1"}, {"v": "00001"}]}]})
    assert records(result.to_frame()) == [{"n": 1, "zip": "00001"}]
