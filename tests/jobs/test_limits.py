"""Rate limits and retries."""

import asyncio

import pytest

from codemode import McpConnectionError, McpError, McpPermissionError, McpToolError
from support.servers import crm_over_http, free_port
from support.system import WINDOWS


async def test_clients_share_one_budget(configure, shared_project, ledger):
    first = configure({"crm": ledger.crm("--limit", 100, "--window", 0.8, rateLimit="100/s")})
    clients = [first, shared_project.agent(), shared_project.agent()]
    await asyncio.gather(*(it.mcp.crm.enrich.map(range(40), concurrency=30) for it in clients))
    assert len(ledger.lines("enrich")) == 120 and not ledger.lines("refused")


async def test_waiting_is_not_charged_to_the_timeout(configure, ledger):
    tool = configure({"crm": ledger.crm(rateLimit="10/s")}).mcp.crm.enrich
    await tool(0)
    assert (await tool.with_options(timeout_ms=700).map(range(12), concurrency=12)).states == ["done"] * 12


async def test_reads_that_are_turned_away_all_finish(configure, ledger):
    agent = configure({"crm": ledger.crm("--limit", 40, "--window", 0.25)})
    results = await agent.mcp.crm.enrich.map(range(150), retries=5)
    assert results.to_frame()["size"].tolist() == list(range(0, 1500, 10)) and ledger.lines("refused")


async def test_writes_that_http_turns_away_are_sent_again(configure, ledger):
    with crm_over_http("--ledger", ledger.path, "--limit", 20) as url:
        agent = configure({"crm": {"url": url}})
        await agent.mcp.crm.charge.map(range(25), retries=5)
        assert ledger.charged() == list(range(25)) and ledger.lines("refused")
        with pytest.raises(McpError) as raised:
            await agent.mcp.crm.charge.map(range(100, 200))
    assert raised.value.retry_after_ms == 1000 and not raised.value.outcome_unknown


async def test_a_write_that_reports_a_limit_is_not_repeated_unless_the_caller_judges_it(configure, ledger):
    charge = configure({"crm": ledger.crm("--limit", 1, "--window", 0.5)}).mcp.crm.charge.with_options(retries=5)
    with pytest.raises(McpToolError, match="pass `retry_if`") as raised:
        await charge.map([1, 2])
    assert raised.value.retry_after_ms == 500
    await charge.map([3, 4], retry_if=lambda error: error.retry_after_ms)
    assert ledger.charged()[1:] == [3, 4]


@pytest.mark.parametrize("blocking", [False, True])
async def test_retry_if_is_asked_until_the_retries_run_out(agent, ledger, blocking):
    seen = []
    charge = (agent.sync if blocking else agent).mcp.crm.charge.with_options(
        retries=2, retry_if=lambda error: seen.append(error) or True
    )

    async def call(**arguments):
        return charge(**arguments) if blocking else await charge(**arguments)

    await call(customer=1, busy=2)
    with pytest.raises(McpToolError, match="busy"):
        await call(customer=2, busy=3)
    assert ledger.charged() == [1] and [type(it) for it in seen] == [McpToolError] * 4


async def test_a_lost_read_is_repeated_and_a_lost_write_never(agent, ledger):
    assert (await agent.mcp.crm.flaky.with_options(retries=3)(1)).data == {"id": 1}
    with pytest.raises(McpConnectionError) as raised:
        await agent.mcp.crm.charge.with_options(retries=3, retry_if=lambda error: True)(1, then="die")
    assert raised.value.outcome_unknown and ledger.charged() == [1]


async def test_hints_alone_repeat_nothing(agent):
    with pytest.raises(McpConnectionError):
        await agent.mcp.crm.flaky(1)


async def test_retry_if_is_no_way_around_max_calls(configure, shared_project, ledger):
    profile = {"tools": {"crm.*": {}}, "guards": [{"tool": "crm.charge", "maxCalls": 3}]}
    configure({"crm": ledger.crm()}, profiles={"p": profile})
    charge = shared_project.agent(profile="p").mcp.crm.charge.with_options(retries=9, retry_if=lambda error: True)
    await charge(1, busy=1)
    with pytest.raises(McpPermissionError, match="beyond the first 3"):
        await charge(2, busy=1)
    assert ledger.charged() == [1]


async def test_retries_outlast_a_server_that_is_away(configure, ledger):
    port = free_port()
    with crm_over_http("--ledger", ledger.path, port=port) as url:
        agent = configure({"known": {"url": url}, "new": {"url": url}})
        await agent.mcp.known.charge(0)
    # Under Wine, a killed server's connections outlast it by a moment. A call on one of them is rightly unknown.
    for _ in range(10 if WINDOWS else 0):
        with pytest.raises(McpConnectionError) as raised:
            await agent.mcp.known.charge(9)
        if not raised.value.outcome_unknown:
            break
    patient = {name: agent.mcp[name].charge.with_options(retries=20) for name in ("known", "new")}
    calls = asyncio.gather(patient["known"](1), patient["new"].map([2]))
    # One that gives up has had as many tries by then.
    with pytest.raises(McpConnectionError, match="Could not reach"):
        await agent.mcp.known.charge.with_options(retries=3)(3)
    with crm_over_http("--ledger", ledger.path, port=port):
        await calls
    assert ledger.charged() == [0, 1, 2]
