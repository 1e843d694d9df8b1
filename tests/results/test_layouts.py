"""A layout can be seen, pasted and pinned. Without one, a result that has two readings says so."""

import ast
import json
import re

import pytest
import yaml

from codemode import McpAmbiguousWarning, McpIncompleteWarning, McpToolResult
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
PEOPLE = [{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]


def result_of(reply, **fields):
    return text_result(reply, **fields) if isinstance(reply, str) else json_result(reply, **fields)


def readings(reply):
    """The rows under each layout that the warning shows, pasted as a user would."""
    result = result_of(reply)
    with pytest.warns(McpAmbiguousWarning) as said:
        frame = result.to_frame()
    sources = re.findall(r"to_frame\(layout=(.*)\)$", str(said[0].message), re.MULTILINE)
    found = [records(result.to_frame(layout=ast.literal_eval(source))) for source in sources]
    assert found[0] == records(frame)
    return found


@pytest.mark.parametrize(
    ("reply", "meant"),
    [
        ({"succeeded": [], "failed": PEOPLE}, []),
        ({"to": ["a", "b"], "cc": ["c", "d"]}, [{"to": ["a", "b"], "cc": ["c", "d"]}]),
        ("ann,oslo\nbo,rome\ncy,bern\n", [{0: "ann", 1: "oslo"}, {0: "bo", 1: "rome"}, {0: "cy", 1: "bern"}]),
        ("shop,sales,\nname,low,high\na,1,2\n", [{"shop name": "a", "sales low": 1, "sales high": 2}]),
        ("item,n\na,1\nb,2\nTotal,3\n", [{"item": "a", "n": 1}, {"item": "b", "n": 2}]),
        ({"sheets": [{"range": "A", "values": [["name", "n"], ["a", "1"]]}]}, [{"name": "a", "n": "1"}]),
        ([{"id": 0, "series": [{"columns": ["t", "v"], "values": [["a", 1]]}]}], [{"t": "a", "v": 1}]),
    ],
)
def test_a_warning_shows_a_layout_for_each_reading(reply, meant):
    assert meant in readings(reply)


@pytest.mark.parametrize(
    ("cells", "column"),
    [
        (["1767225600.123450", "1767225661.000200"], ["1767225600.123450", "1767225661.000200"]),
        (["3.1", "3.10"], ["3.1", "3.10"]),
        (["19.50", "4"], [19.5, 4.0]),
        (["007", "12"], ["007", "12"]),
        (["+4712345678", "12"], ["+4712345678", "12"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
    ],
)
def test_a_column_is_converted_only_if_that_loses_nothing(cells, column):
    text = "name,x\n" + "".join(f"a,{cell}\n" for cell in cells)
    assert list(text_result(text).to_frame()["x"]) == column


def test_what_is_around_the_rows_is_in_the_rest():
    frame = json_result({"id": 7, "customer": "x", "items": PEOPLE}).to_frame()
    assert (records(frame), frame.attrs["rest"]) == (PEOPLE, {"id": 7, "customer": "x"})
    frame = text_result("People:\n\n| id | name |\n|-|-|\n| 1 | Ann |\n| 2 | Bo |\n\nThat is all.").to_frame()
    assert (records(frame), frame.attrs["rest"]) == (PEOPLE, {"_text": ["People:", "That is all."]})


@pytest.mark.parametrize(
    ("reply", "lost"),
    [
        ({"columns": ["n"], "index": ["x", "y"], "data": [[1], [2]]}, "'index' has an item for each row"),
        ("┌──────┐\n│ name │\n│ ---  │\n│ str  │\n╞══════╡\n│ Ann… │\n└──────┘", "cut short"),
    ],
)
def test_data_that_the_frame_lacks_is_warned_of(reply, lost):
    with pytest.warns(McpAmbiguousWarning, match=lost):
        result_of(reply).to_frame()


@pytest.mark.parametrize("text", ["[{0}, {0}]", "{0}\n{0}", "Found 2 rows: [{0}, {0}]"])
def test_a_key_that_a_row_has_twice_gives_two_columns(text):
    frame = text_result(text.format('{"id": 1, "id": 7}')).to_frame()
    assert records(frame) == [{"id": 1, "id.1": 7}] * 2


def test_a_drivers_addresses_and_ranges_are_text():
    cells = {
        "IPv4Address('10.0.0.1')": "10.0.0.1",
        "Range(1, 5, '[)')": "[1,5)",
        "Range(datetime.date(2026, 1, 1), None, '[)')": "[2026-01-01,)",
        "Range(empty=True)": "empty",
        "Point(1, 2)": "Point(1, 2)",
    }
    text = "[" + ", ".join(f"{{'x': {cell}}}" for cell in cells) + "]"
    assert list(text_result(text).to_frame()["x"]) == list(cells.values())


def test_lines_of_only_commas_are_no_rows():
    assert records(text_result("id,name\n1,Ann\n2,Bo\n,\n,\n").to_frame()) == PEOPLE


def test_a_last_line_that_sounds_like_a_footer_is_a_row():
    frame = text_result("name,note\na,fine\nb, 3 rows affected").to_frame()
    assert list(frame["name"]) == ["a", "b"]


def test_markdown_cells_are_read_as_gfm_says():
    text = "| path | note |\n|-|-|\n| C:\\x\\_y | \\[a\\] \\| R&amp;D &#65; |"
    assert records(text_result(text).to_frame()) == [{"path": "C:\\x_y", "note": "[a] | R&D A"}]


@pytest.mark.parametrize(
    ("reply", "layout", "rows"),
    [
        ("COUNT(*)\n412", {"format": "csv"}, [{"COUNT(*)": 412}]),
        ("1,Ann\n2,Bo", {"format": "csv", "header": ["id", "name"]}, PEOPLE),
        ("id\tname\n1\tAnn\n2\tBo", {"format": "tsv"}, PEOPLE),
        ("a, b\nid,name\n1,Ann\n2,Bo\nc,d", {"format": "csv", "skip": 1, "footer": 1}, PEOPLE),
        ("zip,n\n10115,-\n", {"types": {"zip": "text"}, "nulls": ["-"]}, [{"zip": "10115", "n": None}]),
        ("Ann (#1)\nBo (#2)", {"pattern": r"(?P<name>\w+) \(#(?P<id>\d+)\)"}, PEOPLE),
        ("Nobody here", {"format": "csv", "empty": "Nobody*"}, []),
        ({"a": {"b": PEOPLE}, "c": PEOPLE[:1]}, {"rows": "a.b"}, PEOPLE),
        ({"edges": [{"node": row} for row in PEOPLE]}, {"rows": "edges.*.node"}, PEOPLE),
        ({"h": ["id", "name"], "r": [[1, "Ann"], [2, "Bo"]]}, {"rows": "r", "header": "h"}, PEOPLE),
        ({"id": [1, 2], "name": ["Ann", "Bo"]}, {"shape": "columns"}, PEOPLE),
        ({"1": PEOPLE[0], "2": PEOPLE[1]}, {"shape": "keyed"}, PEOPLE),
    ],
)
def test_a_layout_reads_what_it_says_and_comes_back_as_json(reply, layout, rows):
    frame = result_of(reply).to_frame(layout=layout)
    assert records(frame) == rows
    assert records(result_of(reply).to_frame(layout=json.loads(json.dumps(frame.attrs["layout"])))) == rows


@pytest.mark.parametrize(
    ("reply", "layout", "place"),
    [
        ({"people": PEOPLE}, {"rows": "users"}, "users"),
        ({"people": "asleep"}, {"rows": "people"}, "asleep"),
        (PEOPLE, {"format": "csv"}, "not csv"),
        ("id,name\n1,Ann", {"format": "json"}, "not json"),
        ("id,name\n1,Ann\n2,Bo,x", {"format": "csv"}, "Line 3"),
        ("id,name\n1,Ann", {"format": "csv", "header": ["id"]}, "2 columns"),
        ("id,name\n1,Ann\nx,Bo", {"types": {"id": "integer"}}, "'id'.*'x'|'x'.*'id'"),
        ("id,name\n1,Ann", {"types": {"idd": "text"}}, "idd"),
        ("Ann (#1)\nBo\nCy (#3)", {"pattern": r"(?P<name>\w+) \(#(?P<id>\d+)\)"}, "Line 2"),
        ("Error: no such table", {"format": "csv"}, "no such table"),
    ],
)
def test_a_result_that_does_not_fit_raises_and_says_where(reply, layout, place):
    with pytest.raises(ValueError, match=place):
        result_of(reply).to_frame(layout=layout)


@pytest.mark.parametrize(
    ("layout", "problem"),
    [
        ("csv", "is a dict"),
        ({"fromat": "csv"}, "format"),
        ({"format": "xml"}, "one of json"),
        ({"types": {"id": "whole"}}, "types.id"),
        ({"format": "json", "delimiter": ","}, "only for"),
    ],
)
def test_a_layout_that_is_not_well_formed_is_refused(layout, problem):
    with pytest.raises(ValueError, match=problem):
        json_result(PEOPLE).to_frame(layout=layout)


@pytest.mark.parametrize("width", [1, 2])
def test_data_that_is_sent_as_yaml_and_again_as_json_is_read_once(width):
    data = {"type": "data", "data": [dict(list(row.items())[:width]) for row in PEOPLE]}
    copy = {"type": "resource", "resource": {"uri": "data://a", "text": json.dumps(data)}}
    blocks = [{"type": "text", "text": yaml.safe_dump(data)}, copy]
    for content in (blocks, blocks[:1]):
        assert records(McpToolResult(content).to_frame(layout={"format": "yaml", "rows": "data"})) == data["data"]


def test_types_add_to_a_contracts_layout_and_a_path_replaces_it():
    result = json_result({"a": PEOPLE, "b": PEOPLE[:1]}, layout={"rows": "a"})
    assert records(result.to_frame()) == PEOPLE
    assert list(result.to_frame(layout={"types": {"id": "text"}})["id"]) == ["1", "2"]
    assert records(result.to_frame("b")) == PEOPLE[:1]


@pytest.mark.parametrize(
    "reply",
    [
        {"totalCount": 85, "nodes": PEOPLE[:1], "pageInfo": {"hasNextPage": False}},
        "id,name,cursor\n1,Ann,\n2,Bo,bmV4dA==\n",
        {"items": PEOPLE, "has_more": True},
        {"results": PEOPLE, "paging": {"next": {"after": "2"}}},
        {"hits": PEOPLE, "estimatedTotalHits": 40},
        {"items": PEOPLE, "searchInformation": {"totalResults": "9000"}},
        {"items": PEOPLE, "summary": {"total": 90}},
        {"data": PEOPLE, "totalIssues": 90},
        {"rows": [], "jobComplete": False},
        "90 rows returned.\n\n| id |\n|---|\n| 1 |",
        {"results": PEOPLE, "count": 2, "remaining": 12},
    ],
)
def test_a_part_is_known_to_be_partial(reply):
    with pytest.warns(McpIncompleteWarning):
        assert result_of(reply).to_frame().attrs["completeness"] == "partial"


@pytest.mark.parametrize(
    ("around", "state"),
    [
        ({}, "unknown"),
        ({"total": 2}, "complete"),
        ({"has_more": False}, "complete"),
        ({"next": None}, "complete"),
        ({"total": {"value": 2, "relation": "eq"}}, "complete"),
        ({"total": {"value": 2, "relation": "gte"}}, "unknown"),
        ({"estimated_total": 2}, "unknown"),
        ({"total_tokens": 900, "cart": {"total": 70}}, "unknown"),
        ({"budget": 100, "remaining": 40}, "unknown"),
    ],
)
def test_completeness_takes_proof(around, state):
    assert json_result({"items": PEOPLE, **around}).to_frame().attrs["completeness"] == state


def test_a_servers_text_stays_text_in_a_warning():
    key = 'x"})\n\x1b[2J\u202e'
    with pytest.warns(McpAmbiguousWarning) as said:
        json_result({key: [], "failed": PEOPLE}).to_frame()
    assert all(line.isprintable() for line in str(said[0].message).split("\n"))
    assert [] in readings({key: [], "failed": PEOPLE})
