"""What a Repl offers to those who build agents: values, streams, pools, toolsets, skills, approvals and traces."""

import asyncio
import datetime
import decimal
import json
import math
import pickle

import pandas
import polars
import pytest

from codemode import McpArgumentError, McpNotFoundError, McpPermissionError, McpToolError, Repl, ReplPool
from codemode.system.desktop import has_namespaces
from codemode.wire.transfer import pack, unpack
from support.ledger import Ledger
from support.servers import unruly

PROFILES = {
    "asks": {"tools": {"crm.*": {}}, "guards": [{"may": "write", "action": "ask"}]},
    "wary": {
        "tools": {"crm.enrich": {"labels": ["foreign"]}, "crm.charge": {}},
        "guards": [{"tool": "crm.charge", "after": "foreign"}],
    },
}
FRAMES = [
    pandas.DataFrame(),
    pandas.DataFrame(index=range(3)),
    pandas.DataFrame(index=["only", "labels"]),
    pandas.DataFrame([[1, 2.5, "x"]], columns=[3, 3, 7]),
    pandas.DataFrame({"mixed": [1, "a", None], "nested": [[1], {"k": 2}, {"j": 2**70}], "id": ["001", None, "é"]}),
    pandas.DataFrame({"day": [datetime.date(2026, 1, 2), None], "cost": [decimal.Decimal("1.10"), None]}),
    pandas.DataFrame({"n": pandas.array([1, None], "Int64"), "kind": pandas.Categorical(["a", "b"], ["b", "a"])}),
    pandas.DataFrame({"n": [1, 2]}, pandas.date_range("2026-01-01", periods=2, tz="Europe/Vienna", name="at")),
    pandas.DataFrame({"g": ["a", "b"], "h": [1, 2], "v": [1.0, math.nan]}).groupby(["g", "h"]).agg(["min", "max"]),
    pandas.DataFrame([["a", 1], ["b", 2]]).set_index(0),
    pandas.DataFrame({"gaps": [1, pandas.NA, 2.5]}, ["a", pandas.NA, 3], dtype=object),
    pandas.DataFrame([[1, 2], [3, 4]], index=[2026, "All"], columns=["name", 2026]).rename_axis(index=[("a", 1)]),
]


@pytest.fixture(scope="module")
def ledger(shared_project):
    return Ledger(shared_project.root / "ledger")


@pytest.fixture(scope="module")
def project(shared_project, ledger):
    return shared_project.write({"crm": ledger.crm()}, profiles=PROFILES)


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_arrives_as_it_was(frame):
    pandas.testing.assert_frame_equal(unpack(pack({"x": [frame]}))["x"][0], frame, check_freq=False)


@pytest.mark.parametrize("value", [{1: 2}, {1, 2}, [object()], pandas.Series([1]), pandas.DataFrame({"a": [object()]})])
def test_what_would_arrive_changed_is_refused(value):
    with pytest.raises(McpArgumentError, match="`x"):
        pack({"x": value})


@pytest.mark.parametrize("kind", ["pandas", "polars", "pickle"])
def test_a_forged_transfer_is_an_error(kind):
    with pytest.raises(McpArgumentError, match="did not arrive whole"):
        unpack([json.dumps([{"x": None}, [[["x"], kind]]]).encode(), pickle.dumps(print)])


async def test_values_streams_interrupts_and_tools(project):
    async with Repl() as repl:
        given = {"text": "é\0" * 10**6, "big": 2**80, "raw": [b"\xff" * 10**6], "none": None}
        await repl.set(given=given, orders=pandas.DataFrame({"n": range(100_000)}), other=polars.DataFrame({"n": [1]}))
        assert (await repl.run("even = orders[orders.n % 2 == 0]")).ok
        assert await repl.get("given") == given and list((await repl.get("even")).index) == list(range(0, 100_000, 2))
        assert (await repl.get("other")).to_dicts() == [{"n": 1}]
        with pytest.raises(McpNotFoundError, match="Did you mean `orders`"):
            await repl.get("order")
        with pytest.raises(McpArgumentError, match="is a Agent"):
            await repl.get("agent")

        pieces = asyncio.Queue()
        running = asyncio.ensure_future(repl.run("kept = 5\nprint('begun')\nwhile True: pass", on_output=pieces.put))
        assert (await pieces.get()).startswith("begun")
        await repl.interrupt()
        assert (await running).error.name == "KeyboardInterrupt" and await repl.get("kept") == 5
        await repl.interrupt()
        with pytest.raises(ZeroDivisionError):
            await repl.run("print(1)\nwhile True: pass", on_output=lambda text: 1 / 0)

        tools = await repl.toolset()
        assert [it["function"]["name"] for it in tools.definitions("openai")] == ["search", "execute"]
        assert "crm.enrich(id: int" in (await tools.dispatch("search", '{"query": "enrich"}')).text
        sent = await tools.dispatch(
            "execute", {"code": "open('a.txt', 'w').write(str(kept))\nagent.send_file('a.txt')"}
        )
        assert [(it.name, it.data) for it in sent.files] == [("a.txt", b"5")]
        with pytest.raises(McpToolError, match="ZeroDivisionError"):
            await tools.dispatch("execute", {"code": "1 / 0"})


async def test_a_cell_lists_all_its_calls_however_few_the_journal_keeps(project):
    async with Repl() as repl:
        cell = await repl.run("async with agent.plan():\n    await agent.mcp.crm.charge.map(range(12_000), 64)")
    assert len(cell.calls) == 12_000 and {it.cell for it in cell.calls} == {cell.id}
    assert len(project.json("calls", "--cell", cell.id, "--limit", 3)) == 3 and not project.json("calls", "--cell", "x")


async def test_each_borrower_gets_a_kernel_of_their_own(project):
    async def borrow(number):
        async with pool.repl() as repl:
            assert (
                await repl.run("import os; print('x' in dir(), os.listdir()); x = open('f', 'w')")
            ).text == "False []"
            return repl.workdir

    async with ReplPool(2) as pool:
        folders = await asyncio.gather(*map(borrow, range(3)))
    assert len(set(folders)) == 3 and not any(it.exists() for it in folders)
    with pytest.raises(McpArgumentError):
        ReplPool(0)


async def test_an_approver_can_allow_a_tool_for_the_rest_of_a_cell(project, ledger):
    asked, verdicts = [], iter(["cell", False, "cell", "cell"])
    async with Repl(profile="asks", on_approval=lambda it: asked.append(it.tool) or next(verdicts)) as repl:
        assert (await repl.run("await agent.mcp.crm.charge.map(range(20))")).ok
        assert (await repl.run("await agent.mcp.crm.charge(20)")).error.name == "McpPermissionError"
        plan = "async with agent.plan() as plan:\n    await agent.mcp.crm.charge.map([21, 22])\nawait plan.apply()\n"
        assert (await repl.run(plan * 2)).ok
    assert asked == ["charge", "charge", "plan", "plan"] and 20 not in ledger.charged()


async def test_an_agents_skill_is_its_own_until_a_person_accepts_it(project, ledger):
    definition = """
import json as codec, os.path
from collections import Counter
async def size_of(company: int, times: int = 1) -> str:
    "Look up the headcount."
    crm = agent.mcp.crm
    return codec.dumps(Counter(n=(await crm.enrich(company)).data["size"] * times + offset))
"""
    async with Repl(profile="wary") as repl:
        await repl.run(f"offset = 0\n{definition}\nawait size_of(1)")
        assert "uses `offset` from this kernel" in (await repl.run("await agent.skills.save(size_of)")).error.message
        assert (await repl.run(definition.replace(" + offset", "") + "await agent.skills.save(size_of)")).ok
    person = project.agent()
    with pytest.raises(McpPermissionError, match="nobody has accepted it"):
        person.skills.size_of(1)
    async with Repl(profile="wary") as later, Repl(profile="asks") as other:
        assert (await later.run("await agent.mcp.crm.charge(50)")).ok
        found = (await (await later.toolset()).dispatch("search", {"query": "headcount"})).text
        assert "await agent.skills.size_of(company: int, times: int=1) -> str" in found and "changed" not in found
        assert (await (await later.toolset()).dispatch("search", {"query": "skills.size_of"})).text.startswith("await")
        assert (await later.run("await agent.mcp.crm.charge(51)")).error.name == "McpPermissionError"
        assert (await later.run("print(await agent.skills.size_of(2))")).text == '{"n": 20}'
        assert (await other.run("await agent.skills.size_of(2)")).error.name == "McpNotFoundError"
    if has_namespaces():
        async with Repl(profile="wary", sandbox="off") as unconfined:
            assert "written in a sandbox" in (await unconfined.run("await agent.skills.size_of(2)")).error.message
    assert "import json as codec" in project.cli("skills", "accept", "size_of").stdout
    assert await person.skills.size_of(3) == person.sync.skills.size_of(3) == '{"n": 30}'

    (listing := project.root / "tools.json").write_text(json.dumps([{"name": "enrich", "inputSchema": {}}]))
    project.write({"crm": unruly("--tools", listing, "--only")})
    await person.mcp.crm.tools()
    [skill] = project.json("skills", "list")
    assert (skill["tools"], skill["changed"], skill["labels"]) == (["crm.enrich"], ["crm.enrich"], [])
    project.write({"crm": ledger.crm()}, profiles=PROFILES).cli("skills", "remove", "size_of")
    assert await person.skills.list() == []


TRACED = """
import asyncio, json, sys, codemode
async def main():
    await codemode.agent.mcp.crm.Enrich(id=700)
    assert "opentelemetry" not in sys.modules
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    with provider.get_tracer("test").start_as_current_span("task"):
        await codemode.agent.mcp.crm.Enrich(id=701, country="Erewhon")
        async with codemode.Repl() as repl:
            await repl.run("await agent.mcp.crm.enrich(702, 'Erewhon'); await agent.mcp.crm.enrich(-1, 'Erewhon')")
    print(json.dumps([json.loads(it.to_json()) for it in spans.get_finished_spans()]))
asyncio.run(main())
"""


def test_spans_nest_reach_the_server_and_hold_no_values(project, ledger):
    printed = project.python(TRACED).stdout
    spans = {it["context"]["span_id"]: it for it in json.loads(printed)}
    tree = [
        (it["name"], spans.get(it["parent_id"], {}).get("name"), it["status"]["status_code"]) for it in spans.values()
    ]
    assert tree == [
        ("tools/call enrich", "task", "UNSET"),
        ("tools/call enrich", "codemode cell", "UNSET"),
        ("tools/call enrich", "codemode cell", "ERROR"),
        ("codemode cell", "task", "ERROR"),
        ("task", None, "UNSET"),
    ]
    assert [f"0x{line.split('-')[2]}" for line in ledger.lines("traceparent")] == list(spans)[:3]
    assert "Erewhon" not in printed and "no such company" not in printed


async def test_notices_about_the_config_go_to_the_host_and_not_to_a_profiles_cells(project, tmp_path, capsys):
    config = tmp_path / "mcp.json"
    servers = {"s": unruly(), "payroll": unruly(foo=1)}
    config.write_text(json.dumps({"mcpServers": servers, "codemode": {"profiles": {"p": {"tools": {"s.*": {}}}}}}))
    async with Repl(config=config, profile="p") as repl:
        assert (await repl.run("print((await agent.mcp.s.echo('a')).text)")).text == "a"
    assert "payroll" in capsys.readouterr().err
