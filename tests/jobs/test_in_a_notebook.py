"""Maps and jobs in a real kernel, and in a sandboxed cell."""

import threading

import pytest

from codemode import Repl
from support.notebook import Notebook


@pytest.fixture(scope="module")
def notebook(shared_project):
    with Notebook(shared_project.write()) as notebook:
        yield notebook


@pytest.fixture
def nb(notebook, agent):
    notebook.run("import asyncio; crm = agent.mcp.crm; await agent.mcp.reload()")
    return notebook


def once(ledger, count, action):
    thread = threading.Thread(target=lambda: (ledger.wait_for("charge", count), action()))
    thread.start()
    return thread


ROWS = "[{'customer': it, 'hold': it >= 4} for it in range(20)]"


@pytest.mark.parametrize("call", ["await crm", "agent.sync.mcp.crm", "crm"])
def test_an_interrupt_lets_calls_finish_and_resume_repeats_none(nb, agent, ledger, call):
    once(ledger, 8, nb.manager.interrupt_kernel)
    cell = nb.run(f"{call}.charge.map({ROWS}, 4)", on={"4 calls under way": agent.sync.mcp.crm.release})
    assert "8 done, 12 not sent" in cell.traceback and "may have run" not in cell.traceback
    assert nb.run(cell.traceback.splitlines()[-1].strip()).reply["status"] == "ok"
    assert ledger.charged() == list(range(20))


@pytest.mark.parametrize("call", ["await crm", "agent.sync.mcp.crm"])
def test_a_second_interrupt_cancels_them_as_unknown(nb, ledger, call):
    once(ledger, 8, nb.manager.interrupt_kernel)
    cell = nb.run(f"{call}.charge.map({ROWS}, 4)", interrupt_at="Interrupt again")
    assert "4 done, 4 unknown, 12 not sent" in cell.traceback


def test_gathered_maps_are_all_kept(nb, agent, ledger):
    once(ledger, 8, nb.manager.interrupt_kernel)
    other = "crm.charge.map(range(50, 55), 2, arguments={'hold': True})"
    code = f"await asyncio.gather(crm.charge.map({ROWS}, 2), {other})"
    cell = nb.run(code, on={"Stopping": agent.sync.mcp.crm.release})
    lines = [line.strip() for line in cell.traceback.splitlines()[-2:]]
    assert all(line.startswith("await _results_") for line in lines)
    nb.run("\n".join(lines))
    assert ledger.charged() == [*range(20), *range(50, 55)]


def test_a_second_stopped_map_does_not_lose_the_first(nb):
    first = nb.run("await crm.enrich.map([1, -1, 2], 1)").traceback
    second = nb.run("await crm.enrich.map([-1, 5], 1)").traceback
    earlier = second.partition("earlier `_results` is now `")[2].partition("`")[0]
    assert "`_results`" in first and nb.run(f"len({earlier}), len(_results)").value == "(3, 2)"


def test_each_map_has_a_bar(nb):
    code = "for rows in ([-1], [-1, 2], [1, 2, 3]):\n    try: await crm.enrich.map(rows, 1)\n    except McpError: pass"
    bars = nb.run(code).of("display_data", "update_display_data")[-1]["data"]["text/plain"].splitlines()
    assert len(bars) == 3 and "1 failed" in bars[0] and "3/3" in bars[2]


def shown(cell):
    return "\n".join(output["data"]["text/plain"] for output in cell.of("display_data", "update_display_data"))


def test_the_advised_line_assigns_the_stale_variable_and_a_long_list_shows_its_counts(nb):
    stopped = nb.run("enriched = await crm.enrich.map([*range(30), -1, 5], 1)").traceback
    assert stopped.splitlines()[-1].strip().startswith("enriched = await _results.resume()")
    summary = nb.run("enriched = await _results.resume()\nenriched").value
    assert summary.startswith("crm.enrich.map: 31 done, 1 failed") and len(summary.splitlines()) < 8


def test_a_job_cell_has_its_name_filled_in_and_shows_its_counts(nb, ledger):
    code = "%%job rent-{month}\nresult = await crm.charge(1)\nresult.data"
    nb.run("month = 'march'")
    first, second = nb.run(code), nb.run(code)
    assert first.value == second.value and ledger.charged() == [1]
    assert "`rent-march`: starting" in shown(first) and "1 answer came from memory" in shown(second)
    assert "job rent-march" in shown(second) and not second.stream("stderr")
    assert nb.run("month = 'april'; job.counts.remembered").value == "1"
    nb.run(code)
    assert ledger.charged() == [1, 1]
    assert "one name" in nb.run("%%job\n1").stream("stderr")


@pytest.mark.parametrize("failing", ["1 / 0", "await crm.enrich(-1)"])
def test_a_job_cells_traceback_shows_only_what_was_written(nb, failing):
    traceback = nb.run(f"%%job slip\n{failing}").traceback
    assert failing in traceback and "__import__" not in traceback


async def test_a_sandboxed_cell_has_jobs_and_plans(shared_project, agent, ledger):
    code = """
async with agent.plan() as plan:
    await agent.mcp.crm.charge.map([1, 2])
await plan.apply(job="boxed")
(await agent.mcp.crm.charge.map([1, 2, 3], job="boxed")).states
"""
    async with Repl(config=shared_project.config) as repl:
        assert "'done', 'done', 'done'" in (await repl.run(code)).text
    assert ledger.charged() == [1, 2, 3]


def test_a_cell_that_is_run_again_is_replayed_as_it_last_ran(nb, ledger, tmp_path):
    code = "(await crm.charge(1, busy=1)).data['receipt'][:2]"
    nb.run(f"recording = agent.record({str(tmp_path / 'calls.jsonl')!r})")
    assert "busy" in nb.run(code).traceback and nb.run(code).value == "'r1'"
    nb.run("recording.stop(); replay = agent.replay(recording.path)")
    assert nb.run(code).value == "'r1'"
    nb.run("replay.stop()")


def test_the_rows_before_an_error_in_the_users_function_are_kept(nb):
    cell = nb.run("halves = await agent.map(lambda row: 1 / row, [2, 0, 4], concurrency=1)")
    assert "halves = await _results.resume()" in cell.traceback and "passes.py" not in cell.traceback
    assert nb.run("_results[0]").value == "0.5"
