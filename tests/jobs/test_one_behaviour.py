"""One suite for live, fake and replayed calls. Each scenario gives what it saw, the same for all three."""

import asyncio
import warnings
from collections import Counter

import pytest

from codemode import McpError, McpFailureWarning, McpToolError, McpToolResult

BUSY, DOUBT = {"writes": False, "error": "Busy"}, {"error": "HTTP error 504"}
LOCKED = {"writes": False, "result": "Database error: locked"}


def fakes(endings):
    """The bank, as functions."""
    tries, charged = Counter(), set()

    async def charge(customer, note=None):
        planned = endings.get(customer, [])
        ending = planned[tries[customer]] if tries[customer] < len(planned) else {}
        tries[customer] += 1
        charged.update([customer] if ending.get("writes", True) else [])
        await asyncio.sleep(ending.get("takes", 0))
        if "error" in ending:
            raise McpToolError(ending["error"])
        return ending.get("result", {"receipt": f"r{customer}"})

    return {"bank.charge": charge, "bank.lookup": lambda customer: {"charged": customer in charged}}


def seen(results):
    shown = [(item.data, item.failure) if isinstance(item, McpToolResult) else type(item).__name__ for item in results]
    return results.states, shown


async def retries(agent):
    charge = agent.mcp.bank.charge
    plain = await charge.map([1, 2], 1, True, retries=2)
    judged = await charge.map([3, 4], 1, True, retries=2, retry_if=lambda error: "HTTP" not in str(error))
    as_read = await charge.with_options(read_only=True).map([5], retries=2)
    assert plain.states + judged.states + as_read.states == ["failed", "unknown", "done", "done", "done"]
    return seen(plain), seen(judged), seen(as_read)


async def timeouts(agent):
    results = await agent.mcp.bank.charge.with_options(timeout_ms=200).map([1], 1, True, retries=2)
    assert seen(results) == (["unknown"], ["McpTimeoutError"])
    return seen(results)


async def plans(agent):
    async with agent.plan() as plan:
        await agent.mcp.bank.lookup(1)
        collected = await agent.mcp.bank.charge.map([1, 2])
    assert collected.states == ["planned"] * 2
    with pytest.raises(McpError):
        await plan.apply()
    return plan.calls, seen(await plan.apply())


async def jobs(agent):
    async def find(arguments):
        return "found" if (await agent.mcp.bank.lookup(arguments["customer"])).data["charged"] else None

    runs = []
    for confirm in (None, None, find):
        async with agent.job("j") as job:
            results = await agent.mcp.bank.charge.with_options(confirm=confirm).map(range(4), 1, True)
        runs.append((seen(results), dict(job.counts)))
    assert [states for (states, _), _ in runs] == [
        ["done", "failed", "unknown", "unknown"],
        ["done", "done", "unknown", "unknown"],
        ["done"] * 4,
    ]
    return runs


async def a_misspelt_argument(agent):
    await agent.mcp.bank.charge(1)
    return seen(await agent.mcp.bank.charge.map([{"custmer": 1}], 1, True))


SCENARIOS = {
    retries: {1: [BUSY], 2: [DOUBT], 3: [BUSY, BUSY], 4: [LOCKED], 5: [DOUBT]},
    timeouts: {1: [{"takes": 5}]},
    plans: {2: [BUSY]},
    jobs: {1: [BUSY], 2: [DOUBT], 3: [LOCKED]},
    a_misspelt_argument: {},
}


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_live_fake_and_replayed_calls_behave_alike(bank, ledger, shared_project, tmp_path, scenario):
    warnings.simplefilter("ignore", McpFailureWarning)
    ledger.plan_endings(SCENARIOS[scenario])
    with bank.record(tmp_path / "calls.jsonl"):
        live = await scenario(bank)
    tries = ledger.lines("try")
    faked, replayed = shared_project.agent(), shared_project.agent()
    with faked.fake(fakes(SCENARIOS[scenario]), read_only="lookup") as fake:
        assert await scenario(faked) == live
    assert [f"try {call.arguments['customer']}" for call in fake.calls if call.tool == "charge"] == tries
    with replayed.replay(tmp_path / "calls.jsonl"):
        assert await scenario(replayed) == live
    assert ledger.lines("try") == tries


async def test_a_recording_is_only_replaced_by_a_whole_one(bank, tmp_path):
    path = tmp_path / "calls.jsonl"
    for _ in range(2):
        recording = bank.record(path)
        await bank.mcp.bank.charge(1)
    recording.stop()
    whole = path.read_text()
    assert whole.count('"kind":"call"') == 1
    with pytest.raises(ZeroDivisionError), bank.record(path):
        await bank.mcp.bank.charge(2)
        raise ZeroDivisionError
    with bank.replay(path), bank.record(path):
        await bank.mcp.bank.charge(1)
    assert path.read_text() == whole and not list(tmp_path.glob("*.draft"))


async def test_a_fake_of_a_value_checks_arguments_where_the_schema_is_known(bank):
    await bank.mcp.bank.tools()
    with bank.fake({"bank.charge": "ok"}), pytest.raises(McpError, match="customer"):
        await bank.mcp.bank.charge(custmer=1)
