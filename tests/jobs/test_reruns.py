"""A rerun repeats no write. One that cannot be trusted stops first, and an honest one never does."""

import asyncio
import os
import random
import shutil
import time
import uuid
from datetime import datetime

import pytest

from codemode import McpArgumentError, McpError, McpJobError
from support.system import kill

VOLATILE = [
    time.time,
    lambda: time.time_ns() // 1000,
    lambda: datetime.now().isoformat(),
    lambda: f"ref {uuid.uuid4()}",
    random.random,
]


async def test_gathered_rows_of_identical_calls_get_their_own_answers(bank, ledger, name):
    async def bill(customer):
        await asyncio.sleep(random.random() / 100)
        await bank.mcp.bank.lookup(customer)
        invoice = (await bank.mcp.bank.new_invoice()).data["invoice"]
        await bank.mcp.bank.charge(customer, invoice=invoice)
        return invoice

    invoices = []
    for count in (20, 20, 25):
        async with bank.job(name):
            invoices.append(await asyncio.gather(*map(bill, range(count))))
    assert invoices[0] == invoices[1] == invoices[2][:20]
    assert ledger.charged() == list(range(25)) and len(ledger.lines("invoice")) == 25


async def test_identical_calls_that_swap_their_answers_stop_the_run(bank, ledger, name):
    async def run(customers):
        async with bank.job(name):
            for customer in customers:
                await bank.mcp.bank.charge(customer, invoice=(await bank.mcp.bank.new_invoice()).data["invoice"])

    await run([1, 2, 3])
    await run([1, 2, 3, 4])
    for order in ([3, 2, 1, 4], [5, 1, 2, 3, 4]):
        with pytest.raises(McpJobError, match=r"agent\.map"):
            await run(order)
    assert ledger.charged() == [1, 2, 3, 4]


@pytest.mark.parametrize("value", VOLATILE)
@pytest.mark.parametrize("way", ["loop", "map"])
async def test_rows_that_differ_in_a_time_or_id_stop_and_a_key_goes_on(bank, ledger, name, value, way):
    async def run(count, keyed=False):
        rows = [{"customer": customer, "note": value()} for customer in range(count)]
        if way == "map":
            await bank.mcp.bank.charge.map(rows, job=name, key="customer" if keyed else None)
            return
        async with bank.job(name):
            for row in rows:
                await bank.mcp.bank.charge.with_options(key=row["customer"] if keyed else None)(row)

    await run(5)
    with pytest.raises(McpJobError, match=r"(?s)`note` was .* and is now .*key="):
        await run(7)
    assert ledger.charged() == list(range(5))
    await run(7, keyed=True)
    assert ledger.charged() == list(range(7))


async def test_a_lone_write_with_the_time_is_sent_with_a_notice(bank, ledger, name, capsys):
    for _ in range(3):
        async with bank.job(name):
            await bank.mcp.bank.sql(f"insert into log values ('began at {time.time()}')")
            await bank.mcp.bank.sql.map([f"insert into t values ({row})" for row in range(4)])
    assert len(ledger.lines("sql")) == 7 and "differs from an earlier run's" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["loop", "map"])
async def test_more_rows_in_any_order_are_never_stopped(bank, ledger, name, way):
    chance = random.Random(1)
    rows = [{"query": f"insert {uuid.UUID(int=chance.getrandbits(128))} on 2024-03-{day + 1:02}"} for day in range(12)]
    notes = [{"customer": 7, "note": str(uuid.UUID(int=chance.getrandbits(128)))} for _ in range(12)]
    for count in (4, 8, 12):
        async with bank.job(name):
            for tool, given in ((bank.mcp.bank.sql, rows), (bank.mcp.bank.charge, notes)):
                if way == "map":
                    await tool.map(given[:count][::-1])
                for row in given[:count][::-1] if way == "loop" else ():
                    await tool(row)
    assert len(ledger.lines("sql")) == len(ledger.charged()) == 12


async def test_a_mended_shared_argument_is_shown_before_anything_is_sent(bank, ledger, shared_project, name):
    ledger.plan_endings({5: [{"writes": False, "error": "No such account"}]})
    with pytest.raises(McpError):
        await bank.mcp.bank.charge.map(range(9), 1, arguments={"note": "Marhc"}, job=name)
    with pytest.raises(McpJobError, match=r'finished rows .* differ.* "Marhc", and is now "March"'):
        await bank.mcp.bank.charge.map(range(9)[::-1], 1, True, arguments={"note": "March"}, job=name)
    assert ledger.charged() == list(range(5))
    assert "Stopped:" in shared_project.cli("jobs", "show", name, "--check", code=1).stdout
    shared_project.cli("jobs", "accept", name)
    await bank.mcp.bank.charge.map([4], arguments={"note": "March"}, job=name)
    assert ledger.charged() == [0, 1, 2, 3, 4, 4]


async def test_a_changed_type_stops_and_a_renamed_server_is_found(configure, ledger, name):
    await configure({"bank": ledger.bank()}).mcp.bank.charge.map(["1", "2"], job=name)
    agent = configure({"money": ledger.bank()})
    await agent.mcp.money.charge.map(["1", "2", "3"], job=name)
    agent = configure({"money": ledger.bank("--typed")})
    for _ in ("another target", "another type"):
        with pytest.raises(McpJobError):
            await agent.mcp.money.charge.map(["1", "2", "3"], job=name)
        await agent.jobs.accept(name)
    assert ledger.charged() == [1, 2, 3]


async def test_another_target_stops_and_a_new_token_does_not(configure, ledger, name):
    def run(database, token, password="first"):
        env = {"DATABASE_URL": f"postgres://me:{password}@db/{database}", "API_TOKEN": token}
        bank = configure({"bank": ledger.bank("--token", token, env=env)}).mcp.bank
        return bank.charge.map([1, 2], return_exceptions=True, job=name)

    await run("staging", "token-one")
    await run("staging", "token-two", "second-password")
    with pytest.raises(McpJobError, match="DATABASE_URL") as raised:
        await run("production", "token-two", "second-password")
    assert "second-password" not in str(raised.value) and ledger.charged() == [1, 2]


@pytest.mark.parametrize("loss", ["deleted", "emptied", "log lost", "log damaged"])
def test_a_store_that_has_lost_writes_stops(project, ledger, loss):
    agent = project.write({"bank": ledger.bank()}).agent().sync
    agent.mcp.bank.charge.map([1], job="j")
    [store] = project.home.rglob("jobs/*.db")
    log = store.with_name(f"{store.name}-wal")
    with agent.job("j"):
        agent.mcp.bank.charge.map([1, 2, 3])
        kill(project.daemon_pid)
        project.stop_daemon()
        if loss == "log damaged":
            log.write_bytes(bytes(log.stat().st_size))
        else:
            log.unlink()
        store.unlink() if loss == "deleted" else store.write_bytes(b"") if loss == "emptied" else None
    for _ in range(2):
        with pytest.raises(McpJobError, match="begun 3 writes"):
            agent.mcp.bank.charge.map([1, 2, 3], job="j")
    assert ledger.charged() == [1, 2, 3]
    agent.jobs.accept("j")
    assert agent.mcp.bank.charge.map([4], job="j").states == ["done"]


@pytest.mark.parametrize(
    "move", [os.rename, lambda old, new: (shutil.copytree(old, new, copy_function=shutil.copy), shutil.rmtree(old))]
)
def test_a_project_that_moves_finds_its_job_or_stops(project, ledger, move):
    project.write({"bank": ledger.bank()}).agent().sync.mcp.bank.charge.map([1, 2], job="j")
    project.stop_daemon()
    move(project.folder, project.root / "renamed")
    agent = project.agent(config=project.root / "renamed" / "mcp.json").sync
    if move is not os.rename:
        with pytest.raises(McpJobError, match="which is gone"):
            agent.mcp.bank.charge.map([1, 2, 3], job="j")
        agent.jobs.accept("j")
    agent.mcp.bank.charge.map([1, 2, 3], job="j")
    assert ledger.charged() == [1, 2, 3]


async def test_keys_leave_changed_rows_alone_and_refuse_repeats(bank, ledger, name, capsys):
    charge = bank.mcp.bank.charge
    await charge.map([{"customer": 1, "note": "a"}], key="customer", job=name)
    results = await charge.map([{"customer": 2}, {"customer": 1.0, "note": "b"}], key="customer", job=name)
    assert results[1].data["note"] == "a" and "1 finished row has changed" in capsys.readouterr().err
    with pytest.raises(McpArgumentError, match="Rows 0 and 2 have the same key"):
        await charge.map([3, 4, 3], key=lambda customer: customer)
    async with bank.job(name):
        for month in ("march", "april", "april"):
            await charge.with_options(key=month)(9)
        with pytest.raises(McpArgumentError, match="has the key"):
            await charge.with_options(key="april")(8)
    assert ledger.charged() == [1, 2, 9, 9]


async def test_a_second_cell_keeps_the_failures_of_the_first(bank, ledger, name):
    ledger.plan_endings({1: [{"writes": False, "error": "No funds"}]})
    await bank.mcp.bank.charge.map([1], return_exceptions=True, job=name)
    await bank.mcp.bank.sql.map(["insert"], job=name)
    assert [(call.state, call.error) for call in await bank.jobs.calls(name)] == [
        ("failed", "No funds"),
        ("done", None),
    ]
    assert not next(job for job in await bank.jobs.list() if job.name == name).finished


async def test_failed_writes_can_be_held_back(bank, ledger, name):
    ledger.plan_endings({1: [{"writes": False, "error": "No funds"}]})
    for resend, state in ((True, "failed"), (False, "failed"), (True, "done")):
        async with bank.job(name, resend_failed=resend):
            results = await bank.mcp.bank.charge.map([1], return_exceptions=True)
        assert results.states == [state] and (state == "done" or "No funds" in str(results[0]))
    assert len(ledger.lines("try")) == 2


async def test_reads_can_be_fresh_or_forgotten_and_sql_can_be_a_read(bank, ledger, name):
    async def looks():
        async with bank.job(name):
            await bank.mcp.bank.charge(1)
            select = await bank.mcp.bank.sql.with_options(read_only=True, fresh=True)("select")
            return (await bank.mcp.bank.lookup(1)).data["looks"], select.data["rows"]

    assert [await looks(), await looks()] == [(1, 1), (1, 2)]
    assert await bank.jobs.forget_reads(name) == 1
    assert await looks() == (2, 3) and ledger.charged() == [1]


async def test_a_recurring_job_resumes_until_it_finishes_and_then_starts_afresh(bank, ledger, name, capsys):
    ledger.plan_endings({2: [{"writes": False, "error": "No funds"}]})
    seen = []
    for night in range(3):
        async with bank.job(name, recurring=True) as job:
            seen.append(job.state.get("night"))
            await bank.mcp.bank.charge.map([1, 2], return_exceptions=True)
            job.state["night"] = night
    assert seen == [None, None, 1] and ledger.charged() == [1, 1, 2, 2]
    said = capsys.readouterr().err
    assert [word for word in said.replace(",", " ").replace(".", " ").split() if word.endswith("ing")] == [
        "starting",
        "resuming",
        "starting",
    ]
    assert "is unfinished: 1 sent, 0 remembered, 1 failed" in said and "has finished: 2 sent" in said


def test_a_subprocess_in_a_plan_or_a_job_is_told_of(bank, shared_project, name, capsys):
    for block in (bank.sync.plan(), bank.sync.job(name)):
        with block:
            child = shared_project.cli("call", "bank.charge", "customer=1")
        assert "is no part of it" in child.stderr and "other processes" in capsys.readouterr().err
    assert not shared_project.cli("call", "bank.charge", "customer=1").stderr


async def test_an_unnamed_plan_leaves_no_file_once_it_is_applied(bank, shared_project):
    before = set(shared_project.home.rglob("job*/*"))
    async with bank.plan() as plan:
        await bank.mcp.bank.charge(1)
    await plan.apply()
    assert set(shared_project.home.rglob("job*/*")) == before
