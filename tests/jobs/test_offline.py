"""Recordings and fakes."""

import asyncio
import json
import pickle
import shutil

import nbformat
import pytest

from codemode import (
    Agent,
    McpArgumentError,
    McpConfigError,
    McpIncompleteWarning,
    McpInputRequiredError,
    McpNotFoundError,
    McpToolError,
)
from support.notebook import SHOP
from support.project import BIN, Project
from support.results import text_result

SMALL = {"action": "accept", "content": {"size": "small"}}


async def work(agent):
    s, seen = agent.mcp.s, []
    seen += [it.text for it in await asyncio.gather(*(s.echo(text=word) for word in ("b", "a", "b")))]
    seen += [(await agent.mcp.crm.charge(1)).data for _ in range(2)]
    with pytest.raises(McpToolError) as failed:
        await s.fail()
    with pytest.raises(McpInputRequiredError) as asked:
        await s.order("tea")
    [request] = asked.value.requests
    seen += [str(failed.value), request.message, (await asked.value.retry({request.id: SMALL})).data]
    seen += [await agent.servers["s"].resources(), await agent.servers["s"].read_resource("note://1")]
    return [*seen, (await agent.mcp.crm.customers.pages()).to_frame().to_dict(), await agent.describe("s.echo")]


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """An Agent with no config, which must leave no trace of a daemon."""
    monkeypatch.setenv("CODEMODE_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.delenv("CODEMODE_CONFIG", raising=False)
    yield Agent(tmp_path / "none.json")
    assert not (tmp_path / "elsewhere").exists()


async def test_a_replay_gives_what_was_recorded(configure, ledger, tmp_path, request):
    agent, file = configure({"s": ledger.server(), "crm": ledger.crm()}), tmp_path / "calls.jsonl"
    with agent.record(file):
        recorded = await work(agent)
    alone = request.getfixturevalue("alone")
    with alone.replay(file):
        assert (await work(alone))[:-1] == recorded[:-1]
        assert "echo" in dir(alone.mcp.s) and "Say it back" in alone.mcp.s.echo.__doc__
        assert alone.sync.mcp.s.echo("a").text == "a"
        with pytest.raises(McpNotFoundError, match=r"nearest.*\n.*s.echo\(text='a'\)"):
            await alone.mcp.s.echo("aa")


async def test_a_recording_is_stable_and_holds_no_secret(configure, shared_project, ledger, tmp_path):
    shared_project.cli("secrets", "set", "key", stdin="hunter2-is-secret")
    agent = configure({"s": ledger.server(env={"TOKEN": "${secret:key}"})})
    for name, words in (("1", ["a", "b", "hunter2-is-secret"]), ("2", ["hunter2-is-secret", "b", "a"])):
        with agent.record(tmp_path / name):
            assert [it.text for it in await agent.mcp.s.echo.map(words)] == words
    text = (tmp_path / "1").read_text()
    assert text == (tmp_path / "2").read_text() and "hunter2" not in text and len(text.splitlines()) == 5


@pytest.mark.parametrize(
    "line",
    [
        '{"kind":"call","server":"s","tool":"echo","result":{"con',
        '{"kind":"call","server":"s","tool":"echo"}',
        '{"kind":"call","server":"s","tool":"echo","error":{"type":"os.system","message":"x","fields":{}}}',
        "<<<<<<< HEAD",
    ],
)
def test_a_damaged_recording_gives_its_line(alone, tmp_path, line):
    (file := tmp_path / "calls.jsonl").write_text(f'{{"kind":"recording","format":1}}\r\n\r\n{line}', newline="")
    with pytest.raises(McpConfigError, match="line 3"):
        alone.replay(file)


def test_recording_never_overwrites_another_file(alone, tmp_path):
    (file := tmp_path / "data.csv").write_text("precious")
    with pytest.raises(McpConfigError, match="not a recording"):
        alone.record(file)
    assert file.read_text() == "precious"


async def test_fakes_answer_and_nothing_goes_live(alone):
    async def enrich(id, country="US"):
        return {"size": id * 10}

    fakes = {"crm.enrich": enrich, "crm.count": 3, "crm.fail": McpToolError("down")}
    with alone.fake(fakes) as fake:
        table = (await alone.mcp.crm.enrich.map([1, 2], job="j", retries=2)).to_frame()
        assert table["size"].tolist() == [10, 20] and alone.sync.mcp.crm.count().data == 3
        assert [(it.tool, it.arguments) for it in fake.calls] == [
            ("enrich", {"id": 1}),
            ("enrich", {"id": 2}),
            ("count", {}),
        ]
        for call, error in (
            (alone.mcp.crm.fail, McpToolError),
            (alone.mcp.crm.other, McpNotFoundError),
            (alone.mcp.billing.charge, McpNotFoundError),
            (lambda: alone.mcp.crm.enrich(name=1), McpArgumentError),
            (lambda: alone.connect("some-server"), McpNotFoundError),
        ):
            with pytest.raises(error):
                await call()
        with pytest.raises(pickle.PicklingError):
            pickle.dumps(alone.mcp.crm.enrich)


async def test_a_plan_works_on_fakes(alone):
    with alone.fake({"crm.list": [1, 2], "crm.charge": lambda id: "ok"}, read_only=["crm.list"]) as fake:
        async with alone.plan() as plan:
            await alone.mcp.crm.charge.map((await alone.mcp.crm["list"]()).data)
        assert len(fake.calls) == 1
        assert [it.text for it in await plan.apply()] == ["ok", "ok"]


def test_a_colleague_gets_the_same_outputs_under_papermill(shared_project, tmp_path):
    shared_project.write({"shop": SHOP})
    cells = ["print((await agent.mcp.shop.get_book(1)).data)", "await agent.mcp.shop.stock_chart()"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, shared_project.folder / "work.ipynb")
    printed = shared_project.cli("run", "--record", "calls.jsonl", "work.ipynb").stdout
    colleague = Project(tmp_path)
    for name in ("work.ipynb", "calls.jsonl"):
        shutil.copy(shared_project.folder / name, colleague.folder)
    env = {"CODEMODE_CONFIG": None, "CODEMODE_REPLAY": "calls.jsonl"}
    colleague.run([BIN / "papermill", "-k", "codemode", "-l", "python", "work.ipynb", "out.ipynb"], env=env)
    first, second = json.loads((colleague.folder / "out.ipynb").read_text())["cells"]
    assert "".join(first["outputs"][0]["text"]) in printed
    assert "image/png" in str(second["outputs"]) or "image/svg" in str(second["outputs"])
    assert not list(colleague.home.rglob("state.db"))


async def test_like_calls_replay_in_the_order_that_they_were_made_in(alone, tmp_path):
    numbers, second_has_ended = iter(range(2)), asyncio.Event()

    async def ticket():
        await second_has_ended.wait() if (number := next(numbers)) == 0 else second_has_ended.set()
        return number

    with alone.fake({"s.ticket": ticket}), alone.record(tmp_path / "calls.jsonl"):
        live = await alone.mcp.s.ticket.map([{}, {}])
    with alone.replay(tmp_path / "calls.jsonl"):
        assert [it.data for it in await alone.mcp.s.ticket.map([{}, {}])] == [it.data for it in live] == [0, 1]


def test_map_takes_each_row_as_it_was_when_it_was_given(alone):
    def refilled(row, number):
        row.setdefault("to", []).clear()
        row["to"].append(number)
        return row

    with alone.fake({"s.t": "sent"}) as fake:
        shared = {}
        alone.sync.mcp.s.t.map((refilled(shared, it) for it in (1, 2)), 1)
        alone.sync.mcp.s.t.map([3, 4], 1, arguments=lambda it: refilled(shared, it))
        assert [call.arguments for call in fake.calls] == [{"to": [it]} for it in (1, 2, 3, 4)]
        assert alone.sync.mcp.s.t.map(["plain"]).states == ["done"]


def test_text_from_many_calls_is_typed_as_one_column(alone):
    zips = ["00501", "10115"]
    tools = {
        "s.page": lambda offset=0: "\n".join(["n,zip", *(f"1,{it}" for it in zips[offset:][:1]), ""]),
        "s.one": lambda at: f"n: 1\nzip: {zips[at]}",
    }
    with alone.fake(tools):
        for results in (alone.sync.mcp.s.page.pages(), alone.sync.mcp.s.one.map([0, 1])):
            assert results.to_frame()[["n", "zip"]].to_dict("list") == {"n": [1, 1], "zip": zips}


def test_pages_make_one_table_however_each_is_spelt(alone):
    orders = [{"id": it, "items": [{"sku": "a"}]} for it in range(3)]
    tools = {
        "s.blocks": lambda offset=0: text_result(*map(json.dumps, orders[offset:][:2])),
        "s.declared_once": lambda cursor=None: (
            {"rows": [[2]]} if cursor else {"columns": ["id"], "rows": [[1]], "next_cursor": "x"}
        ),
    }
    with alone.fake(tools):
        assert alone.sync.mcp.s.blocks.pages().to_frame().to_dict("records") == orders
        assert alone.sync.mcp.s.declared_once.pages().to_frame().to_dict("list") == {"id": [1, 2]}


@pytest.mark.parametrize("said", [{"incomplete_results": True}, {"errors": ["shard down"]}])
def test_a_page_that_has_lost_rows_is_warned_of(alone, said):
    def page(offset=0):
        return {"items": [{"id": offset}] * (offset < 3), **(said if offset == 1 else {})}

    with alone.fake({"s.t": page}), pytest.warns(McpIncompleteWarning, match="Page 2 of s.t.pages lacks rows"):
        assert len(alone.sync.mcp.s.t.pages().to_frame()) == 3


async def test_a_call_that_was_given_up_is_not_given_a_later_calls_answer(alone, tmp_path):
    async def twice():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(alone.mcp.s.t(), 0.01)
        return (await alone.mcp.s.t()).text

    answers = iter([asyncio.Event().wait(), "second"])
    with alone.fake({"s.t": lambda: next(answers)}), alone.record(tmp_path / "calls.jsonl"):
        assert await twice() == "second"
    with alone.replay(tmp_path / "calls.jsonl"):
        assert await twice() == "second"
