"""A new job's calls take the shortcut too. Whatever then happens to one, the job stores what the pipeline would."""

import asyncio
import contextlib
import random

import pytest

from codemode import McpInputRequiredError, McpToolError
from support.project import eventually
from support.system import full_disk


@pytest.fixture
def name(request):
    return request.node.name


@contextlib.asynccontextmanager
async def warm_job(agent, name):
    """A job that has made a call, so that its next ones take the shortcut."""
    async with agent.job(name):
        await agent.mcp.s.echo("warm")
        yield


async def stored(agent, name, tool):
    return [call.state for call in await agent.jobs.calls(name) if call.tool == tool]


async def test_each_ending_is_stored_and_journalled_once(configure, ledger, name):
    agent = configure({"s": ledger.server()})
    for _ in range(2):
        async with warm_job(agent, name):
            await agent.mcp.s.write("a")
            with pytest.raises(McpToolError):
                await agent.mcp.s.fail()
            await agent.mcp.s.work(0.3)
    assert [call.state for call in await agent.jobs.calls(name)] == ["done", "done", "failed", "done"]
    first_run = (await agent.calls(limit=8))[:4]
    assert [record.outcome for record in first_run] == ["ok", "ok", "error", "ok"]
    assert {record.job for record in first_run} == {name}
    assert ledger.lines("write") == ["write a"]


async def test_a_question_is_answered_though_the_job_has_added_an_idempotency_key(configure, ledger, name):
    agent = configure({"s": ledger.server(contract={"order": {"idempotencyKey": "item"}})})
    async with warm_job(agent, name):
        with pytest.raises(McpInputRequiredError) as asked:
            await agent.mcp.s.order()
        await asked.value.retry({asked.value.requests[0].id: {"action": "decline"}})
    assert await stored(agent, name, "order") == ["done"] and len(ledger.lines("order")) == 1


async def test_a_cancelled_write_is_stored_as_done_if_it_ran_and_otherwise_not(configure, ledger, name):
    agent, chance = configure({"s": ledger.server(), "crm": ledger.crm()}), random.Random(1)
    async with warm_job(agent, name):
        await agent.mcp.crm.enrich(1)
        # Some are cancelled in the queue, some while they wait for the disk, and some after they have left.
        for customer in range(100):
            charging = asyncio.ensure_future(agent.mcp.crm.charge(customer))
            await asyncio.wait([charging], timeout=chance.choice([0, 0.001, 0.002, 0.005]))
            charging.cancel()
            await asyncio.wait([charging])

    def done_customers():
        calls = agent.sync.jobs.calls(name)
        return [call.arguments["customer"] for call in calls if (call.tool, call.state) == ("charge", "done")]

    def all_have_ended():
        return {call.state for call in agent.sync.jobs.calls(name)} <= {"done", "notSent"}

    await asyncio.to_thread(eventually, all_have_ended)
    assert sorted(await asyncio.to_thread(done_customers)) == ledger.charged()
    await agent.mcp.crm.charge.map(range(100), job=name)
    assert ledger.charged() == list(range(100))


async def test_a_result_that_cannot_be_stored_is_still_returned(project, ledger, capsys):
    agent = project.write({"s": ledger.server()}).agent()
    async with warm_job(agent, "j"):
        with full_disk(project.daemon_pid):
            assert (await agent.mcp.s.echo.with_options(read_only=True)("unstored")).text == "unstored"
        await agent.mcp.s.write("a")
    assert "A call ran, but is not remembered yet" in capsys.readouterr().err
    assert await stored(agent, "j", "write") == ["done"]
