"""What becomes of a row, and of its job, once one of its writes has been settled."""

import contextlib

import pytest

from codemode import McpError

NO_FUNDS, DID_NOT_RUN = {"writes": False, "error": "No funds"}, {"writes": False, "error": "timed out"}


async def _settle(agent, name, state, verdict):
    await agent.jobs.settle(name, [call.id for call in await agent.jobs.calls(name) if call.state == state], verdict)


async def _has_finished(agent, name):
    return next(job.finished for job in await agent.jobs.list() if job.name == name)


@pytest.mark.parametrize(("server", "state"), [("bank", "failed"), ("down", "notSent")])
async def test_a_skipped_write_does_not_hide_a_later_one_that_fails(configure, ledger, name, server, state):
    bank = configure({"bank": ledger.bank(), "down": {"command": "no-such-program"}})
    ledger.plan_endings({1: [NO_FUNDS], 2: [NO_FUNDS]})

    async def steps(customer):
        await bank.mcp.bank.charge(customer)
        await getattr(bank.mcp, server).charge(customer + 1)

    await bank.map(steps, [1], return_exceptions=True, job=name)
    await _settle(bank, name, "failed", "skip")
    results = await bank.map(steps, [1], return_exceptions=True, job=name)
    assert results.states == [state] and isinstance(results[0], McpError) and not await _has_finished(bank, name)


@pytest.mark.parametrize("use", [lambda result: result.data["arguments"], lambda result: {"note": result.data}])
async def test_a_row_that_needs_the_result_of_a_skipped_write_is_skipped(bank, ledger, name, use):
    ledger.plan_endings({1: [NO_FUNDS]})

    async def steps(customer):
        await bank.mcp.bank.charge(**use(await bank.mcp.bank.charge(customer)))

    await bank.map(steps, [1], return_exceptions=True, job=name)
    await _settle(bank, name, "failed", "skip")
    assert (await bank.map(steps, [1], job=name)).states == ["skipped"] and await _has_finished(bank, name)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_finished_row_s_write_that_did_not_run_is_named(bank, ledger, shared_project, name, capsys, is_nested):
    async def charge(customer):
        with contextlib.suppress(McpError):
            await bank.mcp.bank.charge(customer)

    async def charge_in_a_map(customer):
        await bank.map(charge, [customer])

    async def run():
        async with bank.job(name, recurring=True):
            await bank.map(charge_in_a_map if is_nested else charge, [1])
        return await _has_finished(bank, name)

    ledger.plan_endings({1: [DID_NOT_RUN]})
    assert not await run()
    await _settle(bank, name, "unknown", "notRun")
    assert not await run() and "1 not sent: see `codemode jobs show" in capsys.readouterr().err
    shown = shared_project.cli("jobs", "show", name, "--check", code=1)
    assert '{"customer": 1}' in shown.stdout.partition("Not sent:")[2] and "--skip" in shown.stderr
    await _settle(bank, name, "notSent", "skip")
    assert await run() and not ledger.charged()
