"""See what would be written, then apply exactly that."""

import asyncio
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from codemode import McpArgumentError, McpError, McpPermissionError, McpToolError
from support.project import eventually


async def test_reads_run_and_writes_wait_for_apply(agent, ledger):
    async with agent.plan() as plan:
        for row in (await agent.mcp.crm.customers(limit=2)).data["items"]:
            result = await agent.mcp.crm.charge(row["id"])
        await agent.mcp.crm.charge.map([5, 5])
    with pytest.raises(McpError, match="only planned"):
        result.data  # noqa: B018
    assert not ledger.charged() and plan.to_frame()["customer"].tolist() == [0, 1, 5, 5]
    assert "4 planned calls" in repr(plan) and plan.calls[0].tool == "charge"
    plan.calls[0].arguments["customer"] = 99
    first, second = await plan.apply(), await plan.apply()
    assert ledger.pids("charge") == [0, 1, 5, 5] and first == second and first.states == ["done"] * 4


def test_applying_stops_at_a_failure_and_goes_on_from_it(agent, ledger):
    with agent.sync.plan() as plan:
        for customer in (1, 2, 3):
            agent.sync.mcp.crm.charge(customer, busy=int(customer == 2))
    with pytest.raises(McpToolError):
        plan.apply()
    assert ledger.charged() == [1]
    plan.apply()
    assert ledger.pids("charge") == [1, 2, 3]


async def test_a_plan_that_was_cut_short_is_not_applied(agent, ledger):
    with pytest.raises(McpArgumentError):
        async with agent.plan() as plan:
            await agent.mcp.crm.charge(1)
            await agent.mcp.crm.charge(costumer=2)
    with pytest.raises(McpArgumentError, match="cut short"):
        await plan.apply()
    assert not ledger.charged()


def test_a_thread_does_not_write_past_a_plan(agent, ledger):
    errors = []

    def work():
        try:
            agent.sync.mcp.crm.charge(1)
        except McpError as error:
            errors.append(error)

    with agent.sync.plan():
        (thread := threading.Thread(target=work)).start()
        thread.join()
    assert "neither sent nor planned" in str(errors[0]) and not ledger.charged()


async def test_resources_are_read_inside_a_plan(configure, ledger):
    agent = configure({"s": ledger.server()})
    async with agent.plan() as plan:
        assert (await agent.servers["s"].read_resource("note://0"))[0].text == "a note"
    assert not plan.calls


@pytest.mark.parametrize("verb", ["allow", "deny"])
async def test_one_approval_shows_and_covers_the_whole_plan(configure, shared_project, ledger, verb):
    guards = [{"tool": "crm.charge", "action": "ask"}]
    configure({"crm": ledger.crm()}, profiles={"p": {"tools": {"crm.*": {}}, "guards": guards}})
    agent = shared_project.agent(profile="p")
    async with agent.plan() as plan:
        await agent.mcp.crm.charge.map([11, 12, 13])
    applying = asyncio.ensure_future(plan.apply())
    [request] = await asyncio.to_thread(eventually, lambda: shared_project.json("approvals", "list"))
    assert all(str(customer) in str(request["arguments"]) for customer in (11, 12, 13))
    shared_project.cli("approvals", verb, request["id"])
    [outcome] = await asyncio.gather(applying, return_exceptions=True)
    assert ledger.charged() == [11, 12, 13] * (verb == "allow")
    assert isinstance(outcome, list if verb == "allow" else McpPermissionError)


async def test_a_plan_is_applied_in_the_job_that_its_calls_were_made_in(agent, ledger, name):
    charge = agent.mcp.crm.charge
    await charge.map([1, 2], 1, job=name)
    async with agent.plan() as plan:
        await charge.map([1, 2, 3], 1, job=name)
    await plan.apply()
    await charge.map([1, 2, 3], job=name)
    assert ledger.pids("charge") == [1, 2, 3]


async def test_a_plan_goes_on_with_the_run_around_it_after_that_has_ended(agent, ledger, name):
    for _ in range(2):
        async with agent.job(name):
            await agent.mcp.crm.charge(1)
            async with agent.plan() as plan:
                await agent.mcp.crm.charge(1)
        await plan.apply()
        assert ledger.pids("charge") == [1, 1]


async def test_a_plan_is_not_applied_under_a_job_that_would_not_know_its_calls(agent, ledger, name):
    async with agent.plan() as plan:
        await agent.mcp.crm.charge(1)
        await agent.mcp.crm.charge.map([2], job=name)
    with pytest.raises(McpArgumentError, match=f"calls of no job and of job `{name}`"):
        await plan.apply()
    await plan.apply(job=name)
    with pytest.raises(McpArgumentError, match="job `other` would not know"):
        await plan.apply(job="other")
    assert ledger.pids("charge") == [1, 2]


async def test_naming_another_job_than_the_calls_own_is_refused(agent, name):
    async with agent.plan() as plan:
        await agent.mcp.crm.charge.map([1], job=name)
    with pytest.raises(McpArgumentError, match=f"calls of job `{name}`"):
        await plan.apply(job="other")


async def test_a_rehearsal_on_fakes_does_not_count_as_applying(agent, ledger):
    async with agent.plan() as plan:
        await agent.mcp.crm.charge(1)
    for _ in range(2):
        with agent.fake({"crm.charge": "rehearsed"}):
            assert (await plan.apply())[0].text == "rehearsed"
        await plan.apply()
        assert ledger.charged() == [1]


def test_what_a_plan_cannot_cover_is_refused_or_told(agent, shared_project, ledger, capsys):
    charge = agent.sync.mcp.crm.charge
    with ThreadPoolExecutor(1) as pool:
        pool.submit(print).result()
        with agent.sync.plan() as plan:
            assert "neither sent nor planned" in str(pool.submit(charge, 1).exception())
            shared_project.agent().sync.mcp.crm.charge(2)
            pickle.dumps(charge)
    said = capsys.readouterr().err
    assert "another Agent are no part of the plan" in said and "other processes are no part" in said
    assert ledger.charged() == [2] and not plan.calls


def test_a_forked_child_does_not_collect_what_its_parent_would_never_see(agent, shared_project, ledger):
    source = """
import os
from codemode import agent
with agent.sync.plan():
    if os.fork():
        os.wait()
    else:
        agent.sync.mcp.crm.charge(1)
"""
    assert "neither sent nor planned" in shared_project.python(source).stderr and not ledger.charged()


async def test_a_plan_is_applied_though_its_job_has_run_again_since(agent, ledger, name):
    async with agent.plan() as plan:
        await agent.mcp.crm.charge.map([1, 2], job=name)
        await agent.mcp.crm.enrich.map([3], job=name)
    await plan.apply()
    assert ledger.charged() == [1, 2]


@pytest.mark.parametrize("in_a_job", [False, True])
async def test_a_row_that_applies_its_own_plan_is_done(bank, ledger, name, in_a_job):
    async def charge(customer):
        async with bank.plan() as plan:
            await bank.mcp.bank.charge(customer)
        if customer == 1:
            await plan.apply()
        return customer

    for _ in range(2):
        assert (await bank.map(charge, [1, 2], job=name if in_a_job else None)).states == ["done", "planned"]
    assert ledger.charged() == ([1] if in_a_job else [1, 1])
