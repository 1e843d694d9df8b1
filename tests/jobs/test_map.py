"""From a table to a table."""

import asyncio
import pickle

import pandas as pd
import polars as pl
import pytest

from codemode import McpArgumentError, McpIncompleteWarning, McpResults, McpToolError


async def test_a_frame_keeps_its_index_and_columns_and_gains_the_fields(agent):
    frame = pd.DataFrame({"id": [3, -1, 5]}, index=pd.Index(["c", "c", "a"], name="key"))
    results = await agent.mcp.crm.enrich.map(frame, return_exceptions=True, arguments={"country": "DE"})
    assert isinstance(results, McpResults) and results.states == ["done", "failed", "done"]
    table = results.to_frame()
    assert table.index.equals(frame.index) and list(table) == ["id", "id_result", "size", "country", "error"]
    assert table["size"].fillna(0).tolist() == [30, 0, 50] and table["id"].tolist() == [3, -1, 5]
    assert table["error"].isna().tolist() == [True, False, True] and "no such company" in table["error"].iloc[1]


@pytest.mark.parametrize(
    "rows",
    [[1, 2], range(1, 3), pd.Series([1, 2]), pl.Series("id", [1, 2]), pl.DataFrame({"id": [1, 2], "country": None})],
)
async def test_plain_values_and_polars_go_in(agent, rows):
    table = (await agent.mcp.crm.enrich.map(rows)).to_frame()
    assert table[["id", "size"]].to_numpy().tolist() == [[1, 10], [2, 20]]


async def test_a_function_makes_the_arguments_and_a_field_never_replaces_a_column(agent):
    frame = pd.DataFrame({"company": [1, 2], "size": ["big", "small"], "error": [0.1, 0.2]})
    table = (await agent.mcp.crm.enrich.map(frame, arguments=lambda row: {"id": row.company})).to_frame()
    assert list(table) == ["company", "size", "error_input", "id", "size_result", "country", "error"]
    assert table["size"].tolist() == ["big", "small"] and table["size_result"].tolist() == [10, 20]


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([{"customer": 1}], {"arguments": {"customer": 2}}, "both in `arguments` and in row 0"),
        ([{"customer": 1}, 2], {}, "Row 1 is a int"),
        ([1], {"arguments": lambda row: row}, "where a dict is needed"),
        ([1], {"job": ""}, "A job's name"),
        ([1], {"retry_if": print}, "needs `retries`"),
    ],
)
async def test_bad_input_sends_nothing(agent, ledger, rows, options, said):
    with pytest.raises(McpArgumentError, match=said):
        await agent.mcp.crm.charge.map(rows, **options)
    assert not ledger.charged()


async def test_resume_sends_what_was_not_sent_and_failures_only_when_asked(agent, ledger):
    rows = [{"customer": it, "busy": int(it == 2)} for it in range(6)]
    with pytest.raises(McpToolError) as raised:
        await agent.mcp.crm.charge.map(rows, concurrency=1)
    results = raised.value.results
    assert results.states == ["done"] * 2 + ["failed"] + ["notSent"] * 3
    assert results.to_frame()["error"].tolist()[3] == "Not sent."
    assert await results.resume() is results and results.states.count("done") == 5 and results[2] is None
    await results.resume(failed=True)
    assert ledger.charged() == list(range(6)) and all(results)


async def test_an_unknown_row_is_sent_again_only_when_asked(agent, ledger):
    results = await agent.mcp.crm.charge.map([{"customer": 1, "then": "die"}], return_exceptions=True)
    await results.resume(failed=True)
    assert results.states == ["unknown"] and ledger.charged() == [1]
    await results.resume(unknown=True)
    assert ledger.charged() == [1, 1]


async def test_cancelling_marks_the_calls_under_way_unknown(agent, ledger):
    async def work():
        try:
            await agent.mcp.crm.charge.map(range(5), concurrency=2, arguments={"hold": True})
        except asyncio.CancelledError as error:
            return error.results

    task = asyncio.create_task(work())
    await asyncio.to_thread(ledger.wait_for, "charge", 2)
    task.cancel()
    assert (await task).states == ["unknown"] * 2 + ["notSent"] * 3


def test_the_blocking_form_resumes_without_await_and_its_results_pickle(agent):
    with pytest.raises(McpToolError) as raised:
        agent.sync.mcp.crm.enrich.map([1, -1, 2], concurrency=1)
    copy = pickle.loads(pickle.dumps(raised.value.results.resume()))
    assert copy.states == ["done", "failed", "done"] and copy.to_frame()["size"].fillna(0).tolist() == [10, 0, 20]
    with pytest.raises(McpArgumentError, match="a copy"):
        copy.resume()


async def test_pages_come_whole_or_one_by_one(agent, ledger):
    pages = await agent.mcp.crm.customers.pages(limit=50)
    assert len(pages) == 3 and pages.to_frame()["id"].tolist() == list(range(25))
    async for page in agent.mcp.crm.customers.pages():
        assert len(page.data["items"]) == 10
        break
    assert len(ledger.lines("page")) == 4
    assert [len(page.data["items"]) for page in agent.sync.mcp.crm.customers.pages()] == [10, 10, 5]


async def test_pages_that_stop_say_so_and_go_on_from_there(agent, ledger):
    with pytest.raises(McpToolError) as raised:
        await agent.mcp.crm.customers.pages(broken=True)
    with pytest.warns(McpIncompleteWarning, match="more than these 20 rows"):
        raised.value.results.to_frame()
    assert len((await raised.value.results.resume()).to_frame()) == 25
    assert ledger.lines("page") == ["page 0", "page 10", "page 20", "page 20"]


@pytest.mark.parametrize("job", [None, "asks"])
async def test_answering_a_rows_question_settles_that_row(configure, ledger, job):
    results = await configure({"s": ledger.server()}).mcp.s.order.map(["tea"], return_exceptions=True, job=job)
    [question], unanswered = results, results.states
    answered = await question.retry({question.requests[0].id: {"action": "accept", "content": {"size": "small"}}})
    assert (unanswered, results.states) == (["unknown"], ["done"])
    assert await results.resume(unknown=True) == [answered]
