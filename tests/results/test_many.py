"""The frames of `map` and `pages`, and the rows that go into a `map`."""

import gc
import json
import weakref

import pandas
import pytest

from codemode import McpAmbiguousWarning, McpFailureWarning, McpIncompleteWarning, McpToolError
from support.results import records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
ORDERS = {1: [{"id": 10, "sum": 2.5}, {"id": 11, "sum": 4.0}], 2: [], 3: [{"id": 12, "sum": 1.0}]}


@pytest.fixture
def tool(project):
    """Makes a tool of a function."""
    agent = project.agent()

    def faked(function):
        agent.fake({"s.t": function})
        return agent.mcp.s.t

    yield faked
    agent.sync.close()


async def test_concat_puts_each_row_beside_its_input(tool):
    customers = pandas.DataFrame({"id": [2, 1, 3]}, index=["b", "a", "c"])
    frame = (await tool(lambda id: {"orders": ORDERS[id], "total": len(ORDERS[id])}).map(customers)).concat()
    assert frame.to_dict("list") == {"id": [1, 1, 3], "id_result": [10, 11, 12], "sum": [2.5, 4.0, 1.0]}
    assert list(frame.index) == ["a", "a", "c"]
    assert (frame.attrs["completeness"], frame.attrs["layout"]["rows"]) == ("complete", "orders")
    assert frame.attrs["rest"] == {"0": {"total": 0}, "1": {"total": 2}, "2": {"total": 1}}


async def test_concat_types_text_as_one_table(tool):
    texts = ["zip,n\n10115,1\n", "No rows found.", "zip,n\n00501,2\n"]
    frame = (await tool(lambda at: texts[at]).map([0, 1, 2])).concat()
    assert frame.to_dict("list") == {"at": [0, 2], "zip": ["10115", "00501"], "n": [1, 2]}


async def test_concat_of_nothing_has_the_columns_of_its_input(tool):
    frame = (await tool(lambda id: []).map([1, 2])).concat()
    assert (len(frame), list(frame)) == (0, ["id"])


async def test_concat_warns_of_rows_that_failed_and_of_results_that_were_cut(tool):
    def orders(id):
        return McpToolError("busy") if id == 2 else {"orders": ORDERS[id], "has_more": id == 3}

    results = await tool(orders).map([1, 2, 3], return_exceptions=True)
    with pytest.warns(McpIncompleteWarning) as said:
        frame = results.concat()
    assert (len(frame), frame.attrs["completeness"]) == (3, "partial")
    assert "1 of the 3 rows" in str(said[0].message) and "In row 2" in str(said[1].message)


@pytest.mark.parametrize("odd", ["The database is asleep.", {"refunds": ORDERS[3]}])
async def test_concat_names_a_result_that_does_not_fit(tool, odd):
    results = await tool(lambda id: {"orders": ORDERS[1]} if id == 1 else odd).map([1, 2])
    with pytest.raises(ValueError, match=r"row 1 of s\.t\.map"):
        results.concat()


async def test_concat_warns_of_a_row_whose_result_looks_like_a_failure(tool):
    with pytest.warns(McpFailureWarning):
        results = await tool(lambda id: {"orders": ORDERS[1]} if id == 1 else {"error": "busy"}).map([1, 2])
    with pytest.warns(McpIncompleteWarning, match="1 of the 2 rows"):
        assert len(results.concat()) == 2


async def test_concat_takes_a_path_or_a_layout(tool):
    results = await tool(lambda id: {"paid": ORDERS[id], "open": []}).map([1, 3])
    with pytest.warns(McpAmbiguousWarning, match=r"concat\(layout="):
        results.concat()
    assert len(results.concat("paid")) == 3
    assert list(results.concat(layout={"rows": "paid", "types": {"id": "text"}})["id_result"]) == ["10", "11", "12"]


async def test_a_none_that_a_function_writes_is_null_and_an_empty_cell_is_left_out(tool):
    echo, frame = tool(lambda **given: given), pandas.DataFrame({"id": [1, 2], "city": ["Oslo", None]})
    results = await echo.map(frame, arguments=lambda row: {"note": None, "city": row["city"]})
    assert [result.data for result in results] == [{"note": None, "city": "Oslo"}, {"note": None}]


async def test_a_named_index_is_sent_and_kept(tool):
    frame = pandas.DataFrame({"sku": ["a", "b"], "n": [1, 2]}).set_index("sku")
    stock = tool(lambda sku, n: {"label": sku * n})
    for arguments in (None, lambda row: {"sku": row.sku, "n": row.n}):
        assert (await stock.map(frame, arguments=arguments)).to_frame()["label"].to_dict() == {"a": "a", "b": "bb"}


async def test_empty_text_is_a_result(tool):
    assert list((await tool(lambda n: "x" * n).map([0, 1])).to_frame()["result"]) == ["", "x"]


async def test_the_columns_of_a_map_do_not_depend_on_values(tool):
    find = tool(lambda id: {"id": abs(id)})
    assert [list((await find.map([id])).to_frame()) for id in (1, -1)] == [["id", "id_result", "error"]] * 2


async def test_results_that_are_keyed_by_id_make_no_column_for_each(tool):
    frame = (await tool(lambda id: {f"u{id}": {"n": id}}).map(range(200))).to_frame()
    assert list(frame) == ["id", "result", "error"]
    frame = (await tool(lambda id: {id: {"n": len(id)}}).map(["a", "bb"])).to_frame()
    assert records(frame) == [{"id": "a", "n": 1, "error": None}, {"id": "bb", "n": 2, "error": None}]


def three_pages(cursor=0):
    return {"items": [{"id": cursor}], "next_cursor": cursor + 1 if cursor < 2 else None}


async def test_a_page_does_not_advise_to_use_pages(tool):
    listing = tool(three_pages)
    assert [len(page.to_frame()) async for page in listing.pages()] == [1, 1, 1]
    pages = await listing.pages()
    assert [len(page.to_frame()) for page in pages] == [1, 1, 1]
    assert pages.to_frame().attrs["completeness"] == "complete" and pages.concat().equals(pages.to_frame())


async def test_async_for_lets_go_of_earlier_pages(tool):
    class Mark:
        pass

    marks = []
    async for page in tool(lambda offset=0: [{"id": offset}] * (offset < 8)).pages():
        page.content[0]["mark"] = Mark()
        marks.append(weakref.ref(page.content[0]["mark"]))
        gc.collect()
        assert sum(mark() is not None for mark in marks) <= 2
    assert len(marks) == 8


async def test_all_pages_have_one_layout_and_one_type_for_a_column(tool):
    texts = {0: "zip,n\n10115,1\n", 1: "zip,n\n00501,2\n", 2: "zip,n\n"}
    assert list((await tool(lambda offset=0: texts[offset]).pages()).to_frame()["zip"]) == ["10115", "00501"]


@pytest.mark.parametrize("change", [lambda rows: rows[5:], lambda rows: [*rows, {"id": len(rows) + 100}]])
async def test_a_total_that_moves_while_paging_is_warned_of(tool, change):
    rows = [{"id": n} for n in range(40)]

    def tickets(offset=0):
        page = text_result(json.dumps({"items": rows[offset:][:10], "total": len(rows)}))
        rows[:] = change(rows)
        return page

    with pytest.warns(McpIncompleteWarning, match="went from 40"):
        pages = await tool(tickets).pages()
    with pytest.warns(McpIncompleteWarning, match="went from 40"):
        assert pages.to_frame().attrs["completeness"] == "unknown"
