"""The table of endings: each row can be reached, and the manual says the same."""

import json
import re
from pathlib import Path

import pytest

from codemode import McpArgumentError, McpConnectionError
from codemode.contracts.answer import Answer
from codemode.contracts.contract import NO_CONTRACT
from codemode.contracts.terms import read_option
from codemode.delivery import retries
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import MEANINGS, UNKNOWN, Ending, Outcome

TERMS = {verdict: [{"text": f"{verdict}*"}] for verdict in ("done", "failed", "unknown", "rateLimited")}
CONTRACT = NO_CONTRACT.under_option(read_option({"t": TERMS}), "s", "t")


def answered(text, is_error=False, **facts):
    return Evidence(Delivery.ANSWERED, answer=Answer(text, is_error=is_error), **facts)


EVIDENCE = {
    Ending.RESULT: answered("Created"),
    Ending.DECLARED_DONE: answered("done already", True, contract=CONTRACT),
    Ending.UNDELIVERED: Evidence(Delivery.NOT_SENT, error=McpConnectionError("Refused")),
    Ending.REFUSED: Evidence(Delivery.NOT_SENT, error=McpArgumentError("No such argument")),
    Ending.TURNED_DOWN: answered("No funds", True),
    Ending.DECLARED_FAILED: answered("failed with a timeout", True, contract=CONTRACT),
    Ending.DECLARED_RATE_LIMITED: answered("rateLimited", contract=CONTRACT),
    Ending.DOUBTFUL_ERROR: answered("HTTP error 504", True),
    Ending.ERROR_WHILE_STOPPING: answered("failed", True, contract=CONTRACT, server_is_stopping=True),
    Ending.SUSPECT_RESULT: answered("Error: the pool is closed"),
    Ending.DECLARED_UNKNOWN: answered("unknown", contract=CONTRACT),
    Ending.UNMATCHED_RESULT: answered("Queued", contract=CONTRACT),
    Ending.NO_ANSWER: Evidence(Delivery.MAY_HAVE_RUN, error=KeyboardInterrupt()),
    Ending.EARLIER_DOUBT: answered("No funds", True, earlier=UNKNOWN),
}
# No server is asked for these.
WITHOUT_EVIDENCE = (Ending.COLLECTED, Ending.SKIPPED)


@pytest.mark.parametrize("ending", [ending for ending in Ending if ending not in WITHOUT_EVIDENCE])
def test_each_ending_is_decided_from_its_evidence(ending):
    outcome = decide(EVIDENCE[ending])
    assert (outcome.ending, outcome.state) == (ending, MEANINGS[ending].of_a_write)


def test_the_manual_has_the_same_table():
    manual = (Path(__file__).parents[2] / "docs" / "delivery.md").read_text()
    rows = re.findall(r"^\|[^|]+\| `(\w+)` \| `(\w+)` \| `(\w+)` \|$", manual, re.MULTILINE)
    assert {ending: (write, read) for write, read, ending in rows} == {
        ending: meaning[:2] for ending, meaning in MEANINGS.items()
    }


@pytest.mark.parametrize("ending", [ending for ending in Ending if MEANINGS[ending].of_a_write == "unknown"])
def test_no_write_that_may_have_run_is_retried_on_our_own_word(ending):
    outcome = Outcome(ending, rate_limited=True)
    assert retries.next_step(outcome, McpConnectionError("Lost"), harmless=False) is not retries.NextStep.RETRY


@pytest.mark.parametrize(
    "text",
    [
        "Created issue: Error handling in the parser",
        "0 errors",
        '{"ok": true, "error": null}',
        '["error"]',
        "Errors: 0",
    ],
)
def test_an_ordinary_result_is_not_suspected(text):
    assert decide(answered(text)).ending is Ending.RESULT


def test_five_retries_of_a_limit_that_names_no_wait_span_minutes():
    outcome = decide(answered("Too many requests", True))
    assert sum(retries.wait_s(outcome, used) for used in range(5)) > 120


EDIT = {"files": [{"path": "/a/b.txt"}, {"path": "/a/c.txt"}]}


@pytest.mark.parametrize("report", [{"result": "error"}, {"ok": False}, {"error": {"message": "No such file"}}])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_failure_under_the_name_of_a_thing_that_was_written_is_suspected(report, indent):
    def answer(name, its_report):
        return json.dumps({"/a/b.txt": {"result": "ok"}, name: its_report}, indent=indent)

    outcome = decide(answered(answer("/a/c.txt", report), arguments=EDIT, tool="t"))
    assert outcome.ending is Ending.SUSPECT_RESULT
    advised = json.loads(f"{{{outcome.advice.splitlines()[-1]}}}")["contract"]
    contract = NO_CONTRACT.under_option(read_option(advised), "s", "t")
    assert contract.verdict(Answer(answer("/other", report))) == "failed"
    assert contract.verdict(Answer(answer("/other", {"result": "ok"}))) is None


@pytest.mark.parametrize(("name", "writes"), [("build", True), ("/a/b.txt", False)])
def test_a_record_of_a_failure_is_not_suspected(name, writes):
    text = json.dumps({name: {"status": "failed"}})
    assert decide(answered(text, arguments=EDIT, writes=writes)).ending is Ending.RESULT
