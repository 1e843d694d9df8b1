"""A plain call is sent with no task. Whatever then happens to it, it ends as it would have in the pipeline."""

import asyncio

import msgspec
import pytest

from codemode import McpConfigError, McpInputRequiredError, McpTimeoutError, McpToolError
from codemode.wire.operations import CallOptions
from codemode_daemon.calls import pipeline
from codemode_daemon.calls.shortcut import has_plain_options
from codemode_daemon.calls.stages.decide_outcome import decide_outcome
from support.system import kill


@pytest.fixture
def agent(configure, ledger):
    """Its server runs and is listed, so the next call takes the shortcut."""
    agent = configure({"s": ledger.server()})
    agent.sync.mcp.s.echo("warm")
    return agent


async def outcomes(agent, count):
    return [(record.tool, record.outcome) for record in await agent.calls(limit=count)]


async def test_each_ending_has_one_entry_in_the_journal(agent, ledger):
    await agent.mcp.s.write("a")
    with pytest.raises(McpToolError):
        await agent.mcp.s.fail()
    await agent.mcp.s.work(0.3)
    assert await outcomes(agent, 4) == [("echo", "ok"), ("write", "ok"), ("fail", "error"), ("work", "ok")]
    assert ledger.lines("write") == ["write a"]


async def test_a_question_and_progress_reach_the_caller(agent, ledger):
    with pytest.raises(McpInputRequiredError) as asked:
        await agent.mcp.s.order("tea")
    await asked.value.retry({asked.value.requests[0].id: {"action": "decline"}})
    reports = []
    await agent.mcp.s.work.with_options(on_progress=lambda *report: reports.append(report))(0.3, 0.01)
    assert ledger.lines("order") == ["order tea"] and reports


async def test_a_call_that_was_taken_over_still_times_out(agent):
    with pytest.raises(McpTimeoutError) as raised:
        await agent.mcp.s.hold.with_options(timeout_ms=5000)("never")
    assert raised.value.outcome_unknown


async def test_no_call_overtakes_one_that_needs_a_task(agent):
    tools = {"echo": agent.mcp.s.echo, "write": agent.mcp.s.write.with_options(retries=1)}
    order = ["write", "echo", "echo"] * 10
    await asyncio.gather(*(tools[name]("x") for name in order))
    assert [tool for tool, _ in await outcomes(agent, 30)] == order


async def test_a_limit_that_is_set_meanwhile_counts_the_call(configure, agent, ledger):
    held = asyncio.ensure_future(agent.mcp.s.work(0.8))
    await agent.mcp.s.work(0.3)
    configure({"s": ledger.server(maxConcurrent=1)})
    await agent.mcp.s.echo("waits")
    assert held.done()


def test_a_stage_that_the_shortcut_does_not_cover_closes_it(monkeypatch):
    covered = [stage for stage in pipeline._SHORTCUT_COVERS if stage is not decide_outcome]
    assert not pipeline.Pipeline(None, None, None, None)._barred_from_shortcut & pipeline._ALL
    monkeypatch.setattr(pipeline, "_SHORTCUT_COVERS", covered)
    assert pipeline.Pipeline(None, None, None, None)._barred_from_shortcut & pipeline._ALL


def test_only_the_options_that_it_honours_may_be_set():
    def is_plain(field):
        return has_plain_options(msgspec.structs.replace(CallOptions(), **{field: object()}))

    plain = set(filter(is_plain, CallOptions.__struct_fields__))
    in_a_job = {"run", "key", "key_scheme", "row", "after"}
    assert plain == {"check", "timeout_ms", "batch", "contract", "read_only"} | in_a_job


async def test_a_last_retry_repeats_no_write_after_the_daemon_has_died(project, ledger):
    agent = project.write({"crm": ledger.crm()}).agent()
    rows = [{"customer": number, "hold": True} for number in range(300)]
    charge = agent.mcp.crm.charge.with_options(retries=1, timeout_ms=5000)
    mapping = asyncio.ensure_future(charge.map(rows, len(rows), return_exceptions=True))
    await asyncio.to_thread(ledger.wait_for, "charge", len(rows))
    kill(project.daemon_pid)
    # Another client has the next daemon list the server, while this loop stands still.
    project.cli("call", "crm.enrich", "id=1")
    assert set((await mapping).states) == {"unknown"} and ledger.charged() == list(range(300))


async def test_an_edit_applies_to_a_call_that_arrives_with_a_cancellation(configure, agent, ledger):
    slow = asyncio.ensure_future(agent.mcp.s.work(60))
    await asyncio.to_thread(ledger.wait_for, "working")
    configure({"s": ledger.server(disabled=True)})
    late = asyncio.ensure_future(agent.mcp.s.write("late"))
    slow.cancel()
    with pytest.raises(McpConfigError, match="disabled"):
        await late
    assert not ledger.lines("write")
