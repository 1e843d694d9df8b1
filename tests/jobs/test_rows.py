"""`agent.map`: a function of several steps for each row."""

import asyncio
import time
from functools import partial

import pandas
import pytest

from codemode import McpArgumentError, McpError, McpJobError, Repl

NO_FUNDS = {"writes": False, "error": "No funds"}


@pytest.fixture
def bill(bank):
    async def bill(row):
        bill.entered.append(row["id"])
        invoice = (await bank.mcp.bank.new_invoice()).data["invoice"]
        await bank.mcp.bank.charge(row["id"], invoice=invoice, note=await bank.once("stamp", time.time))
        return {"invoice": invoice}

    bill.entered = []
    return bill


async def test_rows_may_be_reordered_added_and_edited(bank, bill, ledger, name, capsys):
    ledger.plan_endings({2: [NO_FUNDS]})
    rows = pandas.DataFrame({"id": range(5), "name": list("abcde")})
    first = await bank.map(bill, rows, key="id", return_exceptions=True, job=name)
    assert first.states == ["done", "done", "failed", "done", "done"]
    bill.entered.clear()
    rows = pandas.DataFrame({"id": range(7), "name": list("Abcdefg")})[::-1]
    frame = (await bank.map(bill, rows, key="id", job=name)).to_frame()
    assert sorted(bill.entered) == [2, 5, 6] and "1 finished row has changed" in capsys.readouterr().err
    assert list(frame.columns) == ["id", "name", "invoice", "error"] and frame["invoice"][0] == first[0]["invoice"]
    assert ledger.charged() == list(range(7)) and len(ledger.lines("invoice")) == frame["invoice"].nunique() == 7


async def test_resume_and_a_renamed_function_repeat_no_step(bank, bill, ledger, name):
    ledger.plan_endings({1: [NO_FUNDS]})
    rows = [{"id": 0}, {"id": 1}]
    results = await bank.map(bill, rows, return_exceptions=True, job=name)
    assert (await results.resume(failed=True)).states == ["done", "done"]
    assert await bank.map(lambda row: bill(row), rows, job=name) == results
    assert ledger.charged() == [0, 1] and len(ledger.lines("invoice")) == 2


async def test_two_maps_of_one_job_may_share_their_keys(bank, ledger, name):
    async def open_account(row):
        await bank.mcp.bank.charge(row)

    async def close_account(row):
        await bank.mcp.bank.charge(row)

    for _ in range(2):
        async with bank.job(name):
            for step in (open_account, close_account):
                await bank.map(step, [1, 2], key=int)
    assert ledger.charged() == [1, 1, 2, 2]


@pytest.mark.filterwarnings("ignore::codemode.McpFailureWarning")
async def test_a_row_is_unfinished_after_a_write_that_it_did_not_catch(bank, ledger, name):
    ledger.plan_endings({0: [NO_FUNDS], 1: [{"writes": False, "result": "Error: locked"}], 2: [{"error": "timed out"}]})

    async def charge(customer):
        try:
            return await bank.mcp.bank.charge(customer)
        except McpError as error:
            if error.outcome_unknown:
                raise
            return "declined"

    for _ in range(2):
        results = await bank.map(charge, range(4), return_exceptions=True, job=name)
        assert results.states == ["done", "unknown", "unknown", "done"] and results[3] == {"receipt": "r3"}
    assert "locked" in results.to_frame()["error"][1] and len(ledger.lines("try")) == 4


async def test_an_unfinished_row_that_would_repeat_a_step_is_held_back(bank, ledger, name):
    async def steps(customer):
        await bank.mcp.bank.sql(f"insert {customer} at {time.time()}")
        await bank.mcp.bank.charge(customer)

    ledger.plan_endings({1: [NO_FUNDS]})
    await bank.map(steps, [0, 1], return_exceptions=True, job=name)
    results = await bank.map(steps, [0, 1, 2], return_exceptions=True, job=name)
    assert results.states == ["done", "failed", "done"] and "agent.once" in str(results[1])
    assert len(ledger.lines("sql")) == 3


async def test_rows_that_hold_the_time_stop_until_they_have_a_key(bank, bill, ledger, name):
    def rows():
        return [{"id": number, "fetched": time.time()} for number in range(4)]

    await bank.map(bill, rows(), job=name)
    with pytest.raises(McpJobError, match="`fetched` was"):
        await bank.map(bill, rows(), job=name)
    await bank.map(bill, rows(), key="id", job=name)
    assert ledger.charged() == list(range(4))


def test_a_blocking_function_and_a_value_that_is_no_json(bank, ledger, name):
    def charge(customer):
        bank.sync.mcp.bank.charge(customer, note=bank.sync.once("stamp", time.time))
        return object() if customer == 2 else customer

    for _ in range(2):
        results = bank.sync.map(charge, range(3), return_exceptions=True, job=name)
        assert results[:2] == [0, 1] and isinstance(results[2], McpArgumentError)
    assert ledger.charged() == [0, 1, 2]
    assert bank.sync.map(lambda number: number * 2, [1, 2]) == [2, 4] and bank.sync.once("n", lambda: 3) == 3


async def test_a_sandboxed_cell_has_all_of_it(configure, shared_project, ledger, name):
    configure({"bank": ledger.bank()})
    ledger.plan_endings({1: [{"error": "timed out"}]})
    cell = f"""
async def step(row):
    await agent.mcp.bank.charge(row)
print((await agent.map(step, [0, 1], key=str, return_exceptions=True, job={name!r})).states)
"""
    async with Repl(config=shared_project.config) as repl:
        assert "['done', 'unknown']" in str(await repl.run(cell))
        unknown = f"[call.id for call in await agent.jobs.calls({name!r}) if call.state == 'unknown']"
        await repl.run(f"await agent.jobs.settle({name!r}, {unknown}, 'ran')")
        assert "['done', 'done']" in str(await repl.run(cell))
    assert ledger.charged() == [0, 1]


def _step(bank, note, *, way):
    """Return a function called `step`, which gets its note in one of the ways that a function can."""

    async def step(row, text=note if way == "default" else None):
        await bank.mcp.bank.charge(row, note=text)

    if way in ("default", "partial"):
        return partial(step, text=note) if way == "partial" else step
    value = repr(note) if way == "constant" else "note"
    inner = f"async def step(row): await bank.mcp.bank.charge(row, note={value})"
    variables = {"bank": bank} | ({"note": note} if way == "global" else {})
    exec(f"def make(note):\n {inner}\n return step" if way == "closure" else inner, variables)
    return variables["make"](note) if way == "closure" else variables["step"]


@pytest.mark.parametrize("way", ["constant", "global", "closure", "default", "partial"])
async def test_another_step_under_the_same_name_is_not_skipped_in_silence(bank, ledger, name, capsys, way):
    for note, is_noticed in [("open", False), ("open", False), ("close", True), ("close", True), ("open", False)]:
        await bank.map(_step(bank, note, way=way), [1, 2], key=int, job=name)
        assert ("has changed since it finished 2 rows" in capsys.readouterr().err) == is_noticed
    assert ledger.charged() == [1, 2]


async def test_a_mended_function_that_runs_the_rest_is_noticed_once(bank, ledger, name, capsys):
    await bank.map(_step(bank, "typo", way="constant"), [1], key=int, job=name)
    for is_noticed in (True, False):
        await bank.map(_step(bank, "mended", way="constant"), [1, 2], key=int, job=name)
        assert ("has changed since it finished 1 row." in capsys.readouterr().err) == is_noticed
    assert ledger.charged() == [1, 2]


async def test_a_blocking_function_that_raises_stop_iteration_fails_its_row(bank):
    def find(row):
        return next(number for number in [1] if number == row)

    async with asyncio.timeout(20):
        results = await bank.map(find, [1, 2], return_exceptions=True)
    assert results.states == ["done", "failed"] and isinstance(results[1].__cause__, StopIteration)


@pytest.mark.filterwarnings("ignore::codemode.McpFailureWarning")
@pytest.mark.parametrize("is_a_job", [False, True])
@pytest.mark.parametrize("ending", [{"result": "Error: locked"}, {"error": "timed out"}])
async def test_an_unknown_write_in_an_inner_map_makes_the_outer_row_unknown(bank, ledger, name, ending, is_a_job):
    ledger.plan_endings({1: [ending]})

    async def charge(customer):
        await bank.mcp.bank.charge(customer)

    async def charge_all(customers):
        await bank.map(charge, customers)

    results = await bank.map(charge_all, [[0, 1], [2]], return_exceptions=True, job=name if is_a_job else None)
    assert results.states == ["unknown", "done"]
    await results.resume(failed=True)
    assert ledger.charged() == [0, 1, 2]
    await results.resume(unknown=True)
    assert results.states == ["done", "done"]
    # Only a job knows which of the row's calls need not be sent again.
    assert ledger.charged() == ([0, 1, 1, 2] if is_a_job else [0, 0, 1, 1, 2])
