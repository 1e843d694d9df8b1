"""An unknown write is settled: by `confirm`, by an idempotency key, or by hand."""

import pandas as pd
import pytest

from codemode import McpArgumentError, McpNotFoundError
from support.results import text_result

RAN, DID_NOT_RUN = {"error": "HTTP error 504"}, {"writes": False, "error": "HTTP error 504"}


@pytest.fixture
def in_doubt(bank, ledger, name):
    """Runs a job whose first run has left four writes unknown, of which the first two ran."""
    ledger.plan_endings({0: [RAN], 1: [RAN], 2: [DID_NOT_RUN], 3: [DID_NOT_RUN]})

    def run(**options):
        return bank.sync.mcp.bank.charge.with_options(**options).map(range(4), 1, True, job=name)

    assert set(run().states) == {"unknown"}
    return run


def test_confirm_looks_with_fresh_reads_and_its_value_stands_as_the_result(bank, ledger, in_doubt):
    async def find(arguments):
        return {"found": arguments["customer"]} if (await bank.mcp.bank.lookup(**arguments)).data["charged"] else None

    for _ in range(2):
        results = in_doubt(confirm=find)
        assert [result.data for result in results] == [{"found": 0}, {"found": 1}, {"receipt": "r2"}, {"receipt": "r3"}]
    assert ledger.charged() == [0, 1, 2, 3] and len(ledger.lines("lookup")) == 4


@pytest.mark.parametrize("found", [ZeroDivisionError, False, 0, [], " ", pd.DataFrame({"id": []}), text_result("[]")])
def test_a_confirm_that_gives_no_clear_answer_leaves_the_write_unknown(ledger, in_doubt, found):
    results = in_doubt(confirm=lambda arguments: 1 / 0 if found is ZeroDivisionError else found)
    assert set(results.states) == {"unknown"} and ledger.charged() == [0, 1]
    assert "`confirm` failed" in results[0].__notes__[0]


def test_each_is_settled_by_hand(bank, ledger, shared_project, name, in_doubt):
    first, second, third, fourth = bank.sync.jobs.calls(name).to_frame()["id"]
    with pytest.raises(McpNotFoundError, match="nothing was settled"):
        bank.sync.jobs.settle(name, [third, 99], "notRun")
    bank.sync.jobs.settle(name, first, "ran", result={"receipt": "by hand"})
    shared_project.cli("jobs", "settle", name, second, "--ran")
    shared_project.cli("jobs", "settle", name, third, "--not-run")
    shared_project.cli("jobs", "show", name, "--check", code=1)
    shared_project.cli("jobs", "settle", name, fourth, "--skip")
    results = in_doubt()
    assert results.states == ["done", "done", "done", "skipped"] and results[0].data == {"receipt": "by hand"}
    assert ledger.charged() == [0, 1, 2]
    shared_project.cli("jobs", "show", name, "--check")
    with pytest.raises(McpArgumentError, match="is done"):
        bank.sync.jobs.settle(name, first, "notRun")


def test_an_idempotency_key_that_the_first_try_lacked_sends_nothing(ledger, in_doubt):
    assert set(in_doubt(contract={"charge": {"idempotencyKey": "request_id"}}).states) == {"unknown"}
    assert ledger.charged() == [0, 1]


def test_a_write_with_an_idempotency_key_is_sent_again_with_the_same_one(configure, ledger, name):
    agent = configure({"bank": ledger.bank(contract={"charge": {"idempotencyKey": "request_id"}})}).sync
    ledger.plan_endings({0: [RAN], 1: [DID_NOT_RUN], 2: [RAN]})
    rows = [{"customer": 0}, {"customer": 1}, {"customer": 2, "request_id": "mine"}]
    for state in ("unknown", "done"):
        assert set(agent.mcp.bank.charge.map(rows, return_exceptions=True, job=name).states) == {state}
    assert ledger.charged() == [0, 1, 2] and len(set(ledger.lines("request"))) == 3
    assert "request mine" in ledger.lines("request")


def test_a_profile_sees_only_its_own_jobs_and_no_bound_argument(configure, shared_project, ledger, name):
    tools = {"bank.charge": {"bind": {"note": "hidden"}}}
    configure({"bank": ledger.bank()}, profiles={"p": {"tools": tools}}).sync.mcp.bank.charge.map([1], job="owner's")
    limited = shared_project.agent(profile="p").sync
    limited.mcp.bank.charge.map([2], job=name)
    assert [job.name for job in limited.jobs.list()] == [name]
    assert [call.arguments for call in limited.jobs.calls(name)] == [{"customer": 2}]
    with pytest.raises(McpNotFoundError):
        limited.jobs.remove("owner's")


def test_an_idempotency_key_that_went_in_another_parameter_protects_nothing(bank, ledger, name):
    ledger.plan_endings({1: [RAN]})
    for parameter in ("invoice", "request_id"):
        charge = bank.sync.mcp.bank.charge.with_options(contract={"idempotencyKey": parameter})
        assert charge.map([1], 1, True, job=name).states == ["unknown"]
    assert ledger.charged() == [1]


def test_an_edited_row_is_not_sent_under_the_idempotency_key_of_its_unknown_write(bank, ledger, name, capsys):
    def run(note):
        charge = bank.sync.mcp.bank.charge.with_options(contract={"idempotencyKey": "request_id"})
        return charge.map([{"customer": 1, "note": note}], 1, True, key="customer", job=name).states

    ledger.plan_endings({1: [RAN]})
    assert run("first") == run("edited") == ["unknown"] and len(ledger.lines("try")) == 1
    assert run("first") == run("edited") == ["done"] and ledger.charged() == [1]
    assert "1 finished row has changed" in capsys.readouterr().err
