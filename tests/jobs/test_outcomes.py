"""Each call has one true outcome, whatever its server answers and however it is stopped."""

import asyncio
import os
import sys
import threading

import pytest

from codemode import McpConfigError, McpError, McpFailureWarning, McpToolError
from support.project import BIN, eventually
from support.system import kill

DOUBTFUL = [
    {"error": "Upstream request timed out"},
    {"error": "HTTP error 504"},
    {"error": "Error executing tool charge"},
    {"code": -32603},
    {"code": -32001},
]
SUSPECT = [
    "Database error: database is locked",
    "Error: the pool is closed",
    {"ok": False, "error": "ratelimited"},
    {"object": "error", "status": 429},
]
pytestmark = pytest.mark.filterwarnings("ignore::codemode.McpFailureWarning")


async def test_an_error_that_shows_doubt_is_unknown_and_never_sent_again(bank, ledger, name):
    ledger.plan_endings({customer: [ending] for customer, ending in enumerate(DOUBTFUL)})
    for _ in range(2):
        results = await bank.mcp.bank.charge.map(range(len(DOUBTFUL)), return_exceptions=True, job=name, retries=3)
        assert set(results.states) == {"unknown"} and all(error.outcome_unknown for error in results)
    assert ledger.charged() == list(range(len(DOUBTFUL)))
    assert all(error.startswith("unknown: ") for error in results.to_frame()["error"])


async def test_a_result_that_looks_like_a_failure_is_flagged_and_a_contract_settles_it(bank, ledger, name):
    ledger.plan_endings({customer: [{"writes": False, "result": it}] for customer, it in enumerate(SUSPECT)})
    for _ in range(2):
        with pytest.warns(McpFailureWarning, match='"contract": {"charge": {"failed"'):
            results = await bank.mcp.bank.charge.map(range(5), job=name)
        assert results.states == ["unknown"] * 4 + ["done"]
        assert [bool(result.failure) for result in results] == [True] * 4 + [False]
        assert "database is locked" in results.to_frame()["error"][0]
    assert ledger.charged() == [4]
    failed = [{"text": "*rror:*"}, {"path": "ok", "equals": False}, {"path": "object", "equals": "error"}]
    results = await bank.mcp.bank.charge.with_options(contract={"charge": {"failed": failed}}).map(range(5), job=name)
    assert set(results.states) == {"done"} and ledger.charged() == list(range(5))


async def test_a_contract_has_a_rate_limit_retried_and_an_error_taken_as_done(configure, ledger):
    terms = {"rateLimited": [{"path": "status", "equals": 429}], "done": [{"text": "*exists*"}, {"text": "*receipt*"}]}
    charge = configure({"bank": ledger.bank(contract={"charge": terms})}).mcp.bank.charge
    limited = {"writes": False, "result": {"status": 429, "retry_after": 0.01}}
    ledger.plan_endings({1: [limited], 2: [{"error": "It exists"}], 3: [{"result": "Queued"}]})
    results = await charge.map([1, 2, 3], retries=2)
    assert results.states == ["done", "done", "unknown"] and ledger.charged() == [1, 2, 3]


async def test_a_wrong_contract_names_its_key_and_tools_show_says_which_applies(configure, shared_project, ledger):
    with pytest.raises(McpConfigError, match="faild"):
        await configure({"bank": ledger.bank(contract={"charge": {"faild": []}})}).mcp.bank.charge(1)
    configure({"bank": ledger.bank(contract={"ch*": {"failed": [{"text": "No*"}]}})})
    assert 'from the config: {"ch*"' in shared_project.cli("tools", "show", "bank.charge").stdout


async def test_a_contract_and_read_only_never_loosen_a_guard(configure, shared_project, ledger):
    guards = [{"tool": "bank.charge", "maxCalls": 2}]
    configure({"bank": ledger.bank()}, profiles={"p": {"tools": {"bank.*": {}}, "guards": guards}})
    ledger.plan_endings({1: [{"error": "timed out"}] * 9})
    with pytest.raises(McpError):
        await shared_project.agent(profile="p").mcp.bank.charge.with_options(read_only=True, retries=8)(1)
    assert ledger.charged() == [1, 1]


async def test_a_failing_callback_leaves_each_row_its_true_outcome(bank, ledger):
    charge = bank.mcp.bank.charge.with_options(on_progress=lambda *report: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        await charge.map(range(3), 1)
    assert raised.value.results.states == ["done", "notSent", "notSent"]
    results = await charge.map(range(3, 6), return_exceptions=True)
    assert set((await results.resume(failed=True)).states) == {"done"} and ledger.charged() == [0, 3, 4, 5]


async def test_a_job_through_another_codemode_holds_what_that_one_does_not_know(project, ledger, tmp_path):
    inner = tmp_path / "inner.json"
    project.write({"bank": ledger.bank()}).config.replace(inner)
    command = {"command": str(BIN / "codemode"), "args": ["--config", str(inner), "serve", "--direct"]}
    outer = project.write({"outer": command | {"inheritEnv": ["CODEMODE_HOME"]}}).agent()
    [charge] = [tool.name for tool in (await outer.mcp.outer.tools()).tools if tool.name.endswith("charge")]
    ledger.plan_endings({1: [{"dies": True}]})
    for _ in range(2):
        results = await outer.mcp.outer[charge].map([1], 1, True, job="j")
    assert results.states == ["unknown"] and ledger.charged() == [1]


async def test_a_call_that_is_cancelled_while_it_waits_for_approval_was_not_sent(configure, shared_project, ledger):
    configure({"bank": ledger.bank()}, profiles={"p": {"tools": {"bank.*": {}}, "guards": [{"action": "ask"}]}})
    asked, ended = asyncio.Event(), []

    async def never_answer(request):
        asked.set()
        await asyncio.Event().wait()

    async def charge():
        try:
            await shared_project.agent(profile="p", on_approval=never_answer).mcp.bank.charge(1)
        except asyncio.CancelledError as cancelled:
            ended.append(cancelled)

    task = asyncio.create_task(charge())
    await asked.wait()
    task.cancel()
    await task
    assert not ended[0].outcome_unknown and not hasattr(ended[0], "__notes__") and not ledger.charged()


async def test_a_map_in_a_plan_is_planned_and_a_plan_in_a_job_lists_what_is_left(bank, ledger, name):
    await bank.mcp.bank.charge.map([1, 2], job=name)
    async with bank.job(name):
        async with bank.plan() as plan:
            results = await bank.mcp.bank.charge.map([1, 2, 3])
        assert results.states == ["done", "done", "planned"] and len(plan.calls) == 1
        await plan.apply()
    assert ledger.charged() == [1, 2, 3] and (await bank.jobs.list())[-1].finished


async def test_a_wait_that_is_read_from_prose_binds_others_for_a_minute_at_most(bank, ledger, capsys):
    ledger.plan_endings({1: [{"writes": False, "error": 'No page "Rate limit exceeded, retry after 20 hours"'}]})
    with pytest.raises(McpToolError):
        await bank.mcp.bank.charge.with_options(retries=1)(1)
    waiting = asyncio.ensure_future(bank.mcp.bank.lookup(1))
    await asyncio.to_thread(eventually, lambda: waiting.done() or "wait 60 s more" in capsys.readouterr().err)
    waiting.cancel()
    await bank.servers["bank"].restart()


def test_reads_with_retries_outlast_their_daemon_and_writes_do_not(project, ledger):
    agent = project.write({"bank": ledger.bank()}).agent()
    ledger.plan_endings({1: [{"holds": True}], 2: [{"holds": True}]})

    async def main():
        charge = agent.mcp.bank.charge.with_options(retries=5)
        calls = asyncio.gather(charge.with_options(read_only=True)(1), charge(2), return_exceptions=True)
        await asyncio.to_thread(ledger.wait_for, "charge", 2)
        kill(project.daemon_pid)
        return await calls

    read, write = asyncio.run(main())
    assert read.data == {"receipt": "r1"} and write.outcome_unknown and ledger.charged() == [1, 1, 2]


SDK_SERVER = """
import asyncio, sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("rows")

@server.tool()
async def charge(customer: int) -> str:
    with open(sys.argv[1], "a") as ledger:
        print("charge", customer, file=ledger)
    await asyncio.sleep(60 if customer == 20 else 0.05)
    return "ok"
server.run()
"""


@pytest.mark.parametrize("command", [("daemon", "stop"), ("servers", "restart", "rows")])
def test_a_stop_lets_calls_finish_and_leaves_the_rest_unknown(project, ledger, command):
    project.variables["CODEMODE_LIMITS"] = os.environ["CODEMODE_LIMITS"] = '{"stopMs": 700}'
    entry = {"command": sys.executable, "args": ["-c", SDK_SERVER, str(ledger.path)]}
    charge = project.write({"rows": entry}).agent().sync.mcp.rows.charge
    stopper = threading.Thread(target=lambda: (ledger.wait_for("charge", 30), project.cli(*command)))
    stopper.start()
    charge.map(range(120), 8, True, job="j")
    stopper.join()
    states = charge.map(range(120), 8, True, job="j").states
    assert ledger.charged() == list(range(120))
    assert [row for row, state in enumerate(states) if state != "done"] == [20] and states[20] == "unknown"


def test_a_slow_rate_is_kept_by_the_next_daemon(project, ledger):
    agent = project.write({"bank": ledger.bank(rateLimit="1/h")}).agent()
    agent.sync.mcp.bank.charge(1)
    project.stop_daemon()

    async def second():
        await agent.mcp.bank.tools()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.mcp.bank.charge(2), 0.5)

    asyncio.run(second())
    assert ledger.charged() == [1]
