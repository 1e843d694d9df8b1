"""The real rules and the real store, driven through every order of events. No process is started."""

from collections import Counter

import msgspec
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from codemode import McpConnectionError, McpError, McpToolError
from codemode.contracts.answer import Answer
from codemode.delivery import decide as deciding
from codemode.delivery import signs
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import UNKNOWN, State
from codemode.jobs import reports
from codemode.jobs.calls import IncomingCall, Remembered
from codemode.jobs.job import JobName, StoredJob
from codemode.jobs.run import Run
from codemode.jobs.store import JobStore
from codemode.wire import operations as ops
from codemode.wire.failures import Failure, memory_of
from codemode.wire.jobs import Finding, RowInput, RunId

CUSTOMERS = st.integers(0, 2)
# How a try ends: whether the write may have run and may have not, and what the daemon then knows.
ENDINGS = {
    "result": ([True], Evidence(Delivery.ANSWERED, answer=Answer("Charged"))),
    "refusal": ([False], Evidence(Delivery.ANSWERED, answer=Answer("No funds", is_error=True))),
    "gateway": ([True, False], Evidence(Delivery.ANSWERED, answer=Answer("HTTP error 504", is_error=True))),
    "quiet failure": ([False], Evidence(Delivery.ANSWERED, answer=Answer("Database error: database is locked"))),
    "stopped": (
        [True, False],
        Evidence(Delivery.ANSWERED, answer=Answer("Bye", is_error=True), server_is_stopping=True),
    ),
    "lost": ([True, False], Evidence(Delivery.MAY_HAVE_RUN, error=McpConnectionError("Lost"))),
    "cancelled": ([True, False], Evidence(Delivery.MAY_HAVE_RUN, error=KeyboardInterrupt())),
    "undelivered": ([False], Evidence(Delivery.NOT_SENT, error=McpConnectionError("Refused"))),
}


class Night(RuleBasedStateMachine):
    """Each customer is to be charged once. Rows come in any order, and one that has a key may be edited."""

    @initialize(identity=st.sampled_from(["arguments", "key", "row"]))
    def start(self, identity):
        self.identity = identity
        self.store = JobStore(None)
        self.job = StoredJob(self.store, JobName("j"))
        self.charged, self.edits = Counter(), Counter()
        self.in_flight = {}
        self.number = 0
        self.rerun()

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()

    @rule()
    def rerun(self):
        """The client dies, and its code is run again. Calls under way go on."""
        self.number += 1
        self.job.begin(ops.BeginRun(RunId("j", self.number), "process"))
        self.run, self.called = Run(self.job, self.number, print), set()
        self.store.commit()

    @rule(ran=st.sets(CUSTOMERS), client_survives=st.booleans())
    def crash(self, ran, client_survives):
        """The daemon dies. Of the calls under way, any may have run."""
        self.charged.update(ran & self.in_flight.keys())
        self.in_flight = {}
        self.store.abandon()
        self.job = StoredJob(self.store, JobName("j"))
        if client_survives:
            self.run = Run(self.job, self.number, print)
        else:
            self.rerun()

    @precondition(lambda self: self.identity != "arguments")
    @rule(customer=CUSTOMERS)
    def edit(self, customer):
        self.edits[customer] += 1

    @rule(customer=CUSTOMERS, confirms=st.booleans())
    def call(self, customer, confirms):
        if customer in self.called or customer in self.in_flight:
            return
        self.called.add(customer)
        arguments = {"customer": customer, "amount": customer + 10 * self.edits[customer]}
        options = ops.CallOptions(key=str(customer) if self.identity == "key" else None)
        if self.identity == "row":
            [row] = self.run.rows.begin("step", [RowInput(str(customer), arguments)])
            options = ops.CallOptions(row=row.id)
        held = self.ask(customer, IncomingCall("bank", "charge", "charge", arguments, True, options))
        if held and confirms:
            finding = Finding(held.call_id, bool(self.charged[customer]))
            options = msgspec.structs.replace(options, finding=finding)
            assert not self.ask(customer, IncomingCall("bank", "charge", "charge", arguments, True, options))

    def ask(self, customer, asked):
        """Put a call to the rules, and return what `confirm` would be asked about."""
        identity = self.run.identify(asked)
        try:
            verdict = self.run.judge(asked, identity, self.run.claim(asked, identity))
        except McpError as error:
            # Only a row whose edit would repeat a step is stopped, and never an honest rerun.
            assert error.outcome_unknown or (self.identity == "row" and self.edits[customer])
            return (memory := memory_of(error)) and memory.held
        if isinstance(verdict, Remembered):
            self.check(verdict.outcome.state, customer)
            return verdict.memory.held
        verdict.begin()
        self.store.commit()
        self.in_flight[customer] = verdict
        return None

    @precondition(lambda self: self.in_flight)
    @rule(data=st.data(), ending=st.sampled_from(list(ENDINGS)), is_committed=st.booleans())
    def end(self, data, ending, is_committed):
        customer = data.draw(st.sampled_from(sorted(self.in_flight)))
        sending, (may_run, evidence) = self.in_flight.pop(customer), ENDINGS[ending]
        self.charged[customer] += data.draw(st.sampled_from(may_run))
        outcome = decide(msgspec.structs.replace(evidence, earlier=UNKNOWN if sending.was_unknown else None))
        self.check(outcome.state, customer)
        if evidence.answer and not evidence.answer.is_error:
            sending.end_with_result(outcome, b"{}", evidence.answer, received=True)
        else:
            sending.end_with_error(outcome, Failure.of(McpToolError(ending), ending), evidence.answer)
        if is_committed:
            self.store.commit()

    @rule()
    def settle_by_hand(self):
        for call in self.stored_calls():
            if call.state == "unknown":
                self.job.settle([call.id], "ran" if self.charged[call.arguments["customer"]] else "notRun", None)

    def stored_calls(self):
        return reports.calls_after(self.job, 0, lambda value, server: value, sees_all=True)

    def check(self, state, customer):
        assert state is not State.DONE or self.charged[customer], "done, and it did not run"
        assert state not in (State.NOT_SENT, State.FAILED) or not self.charged[customer], f"{state}, and it ran"

    @invariant()
    def a_write_runs_at_most_once_and_what_is_stored_is_true(self):
        assert max(self.charged.values(), default=0) <= 1, "it ran twice"
        for call in self.stored_calls():
            if call.state == "done":
                self.check(State.DONE, call.arguments["customer"])


def simulate(**options):
    run_state_machine_as_test(Night, settings=settings(max_examples=300, stateful_step_count=30, **options))


def test_a_write_runs_at_most_once_and_its_state_is_true():
    simulate()


def forget_the_stop(monkeypatch):
    ending_of = deciding._ending_of
    monkeypatch.setattr(
        deciding,
        "_ending_of",
        lambda evidence, answer: ending_of(msgspec.structs.replace(evidence, server_is_stopping=False), answer),
    )


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        (forget_the_stop, "failed, and it ran"),
        (lambda patch: patch.setattr(signs, "shows_doubt", lambda error: False), "failed, and it ran"),
        (lambda patch: patch.setattr(signs, "sign_of_failure", lambda *_, **__: None), "done, and it did not run"),
    ],
)
def test_the_simulation_finds_a_fault_that_is_put_back(monkeypatch, fault, found):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=found):
        simulate(phases=[Phase.generate], report_multiple_bugs=False)
