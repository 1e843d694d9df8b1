"""Maps, plans and jobs inside a row or a job: what they leave undone is not hidden from what encloses them."""

import asyncio
import contextlib

import pytest

from codemode import McpArgumentError, McpError, McpInputRequiredError

pytestmark = pytest.mark.filterwarnings("ignore::codemode.McpFailureWarning")

NO_FUNDS = {"writes": False, "error": "No funds"}
TIMED_OUT = {"error": "timed out"}
WAYS = ["tool.map", "caught tool.map", "agent.map", "map as a job", "job"]


def _charge_all(bank, way, name):
    """Return a function that charges some customers in this way, and raises no failure."""
    tool = bank.mcp.bank.charge

    async def charge_all(customers):
        async def charge(customer):
            await tool(customer)

        if way == "tool.map":
            await tool.map(customers, return_exceptions=True)
        elif way == "caught tool.map":
            with contextlib.suppress(McpError):
                await tool.map(customers, concurrency=1)
        elif way == "agent.map":
            await bank.map(charge, customers, return_exceptions=True)
        elif way == "map as a job":
            await tool.map(customers, return_exceptions=True, job=f"{name}-inner")
        else:
            async with bank.job(f"{name}-inner"):
                await asyncio.gather(*map(tool, customers), return_exceptions=True)

    return charge_all


async def _has_finished(bank, name):
    return next(job.finished for job in await bank.jobs.list() if job.name == name)


@pytest.mark.parametrize("goes_on_by", ["resume", "rerun"])
@pytest.mark.parametrize("way", WAYS)
async def test_a_row_is_unfinished_until_the_work_inside_it_is(bank, ledger, name, way, goes_on_by):
    ledger.plan_endings({1: [NO_FUNDS]})
    charge_all = _charge_all(bank, way, name)
    results = await bank.map(charge_all, [[0, 1, 2]], job=name)
    assert results.states == ["failed"] and not await _has_finished(bank, name)
    assert ("-inner` is unfinished" if "job" in way else "1 failed") in results.to_frame()["error"][0]
    results = await (
        results.resume(failed=True) if goes_on_by == "resume" else bank.map(charge_all, [[0, 1, 2]], job=name)
    )
    assert results.states == ["done"] and await _has_finished(bank, name)
    assert ledger.charged() == [0, 1, 2]


@pytest.mark.parametrize("is_a_job", [False, True])
@pytest.mark.parametrize("way", WAYS)
async def test_a_row_is_unknown_if_the_work_inside_it_is(bank, ledger, name, way, is_a_job):
    ledger.plan_endings({1: [TIMED_OUT]})
    results = await bank.map(_charge_all(bank, way, name), [[0, 1]], job=name if is_a_job else None)
    assert (await results.resume(failed=True)).states == ["unknown"]
    assert ledger.charged() == [0, 1]


async def test_a_row_finishes_once_it_has_resumed_its_map_or_if_only_reads_failed(bank, ledger, name):
    ledger.plan_endings({1: [NO_FUNDS]})
    lookup = bank.mcp.bank.lookup.with_options(contract={"failed": [{"text": "*"}]})

    async def charge_all(customers):
        assert (await lookup.map(customers, return_exceptions=True)).states == ["failed", "failed"]
        results = await bank.mcp.bank.charge.map(customers, return_exceptions=True)
        await results.resume(failed=True)

    assert (await bank.map(charge_all, [[0, 1]], job=name)).states == ["done"]
    assert await _has_finished(bank, name) and ledger.charged() == [0, 1]


async def test_a_row_finishes_once_it_has_answered_the_question_of_its_map(configure, ledger, name):
    agent = configure({"s": ledger.server()})

    async def order(drink):
        try:
            await agent.mcp.s.order.map([drink])
        except McpInputRequiredError as question:
            await question.retry({question.requests[0].id: {"action": "accept", "content": {"size": "small"}}})

    assert (await agent.map(order, ["tea"], job=name)).states == ["done"]
    assert ledger.lines("order") == ["order tea"]


async def test_an_unknown_write_of_a_plan_in_a_row_is_not_resumed_as_a_failure(bank, ledger):
    ledger.plan_endings({1: [TIMED_OUT]})

    async def charge_all(customers):
        async with bank.plan() as plan:
            await bank.mcp.bank.charge.map(customers)
        await plan.apply()

    results = await bank.map(charge_all, [[0, 1]], return_exceptions=True)
    assert (await results.resume(failed=True)).states == ["unknown"]
    assert ledger.charged() == [0, 1]


@pytest.mark.parametrize("way", ["map as a job", "job"])
async def test_a_watermark_waits_for_a_job_inside_its_own(bank, ledger, name, way):
    ledger.plan_endings({1: [NO_FUNDS]})
    for finishes in (False, True):
        async with bank.job(name, recurring=True) as job:
            assert job.state == {}
            await _charge_all(bank, way, name)([0, 1, 2])
            job.state["last"] = 2
        assert await _has_finished(bank, name) == finishes
    assert ledger.charged() == [0, 1, 2]


async def test_the_map_of_a_row_is_not_resumed_outside_that_row(bank, ledger, name):
    ledger.plan_endings({1: [NO_FUNDS]})

    async def charge_all(customers):
        await bank.mcp.bank.charge.map(customers, concurrency=1)

    results = await bank.map(charge_all, [[0, 1, 2]], return_exceptions=True, job=name)
    with pytest.raises(McpArgumentError, match="Resume the outer map"):
        await results[0].results.resume(failed=True)
    assert (await results.resume(failed=True)).states == ["done"] and ledger.charged() == [0, 1, 2]


async def test_a_loop_that_maps_one_function_over_the_same_rows_is_not_skipped_in_silence(bank, ledger, name, capsys):
    settings = {}

    async def bill(customer):
        await bank.mcp.bank.charge(customer, note=settings["month"])

    async with bank.job(name):
        for settings["month"], is_noticed in [("March", False), ("April", True)]:
            await bank.map(bill, [1, 2], key=int)
            assert ("earlier map of this run has had 2 finished rows" in capsys.readouterr().err) == is_noticed
    assert ledger.charged() == [1, 2]


@pytest.mark.parametrize("is_in_a_row", [False, True])
async def test_a_call_inside_once_does_not_answer_a_later_one(bank, ledger, name, is_in_a_row):
    ledger.plan_endings({1: [NO_FUNDS]})
    invoices = {}

    async def new_invoice():
        return (await bank.mcp.bank.new_invoice()).data["invoice"]

    async def bill_all(customers):
        for customer in customers:
            invoices[customer] = await bank.once(f"invoice-{customer}", new_invoice)
            await bank.mcp.bank.charge(customer, invoice=invoices[customer])

    for _ in range(3):
        with contextlib.suppress(McpError):
            async with bank.job(name):
                await (bank.map(bill_all, [[0, 1, 2]]) if is_in_a_row else bill_all([0, 1, 2]))
    assert ledger.charged() == [0, 1, 2] and len(set(invoices.values())) == len(ledger.lines("invoice")) == 3
