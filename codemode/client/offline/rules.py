"""Applies the daemon's rules for plans, jobs and retries to a call that a fake or a replay answers."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from codemode.client.interception import OnEvent
from codemode.client.offline.local_jobs import LocalJobs
from codemode.client.sync import BLOCKING, run_elsewhere
from codemode.contracts.answer import Answer
from codemode.delivery import retries
from codemode.delivery.decide import STATE_META_KEY, Delivery, Evidence, decide
from codemode.delivery.outcome import UNKNOWN, Ending, Outcome, State, attach, carried_by
from codemode.delivery.retries import NextStep
from codemode.errors import MAY_HAVE_RUN, McpError, McpProtocolError, McpTimeoutError, McpToolError
from codemode.jobs.calls import IncomingCall, Remembered, Sending
from codemode.results.tool_result import McpToolResult
from codemode.wire.events import RetryWanted
from codemode.wire.failures import Failure, note_memory
from codemode.wire.frames import Frame, Head, Kind
from codemode.wire.receipts import Memory, Planned, Receipt


class Served(NamedTuple):
    """What a stand-in answers. With an `outcome` it is the end of a call, as recorded; without, one try."""

    result: dict[str, Any] | None = None
    error: BaseException | None = None
    outcome: Outcome | None = None
    answer: Answer | None = None


class OfflineCall(NamedTuple):
    """A call, and the fake or replay that would answer it. `serve` is given the final arguments."""

    asked: IncomingCall
    serve: Callable[[dict[str, Any]], Awaitable[Served]]
    # Its outcome and memory are filled in.
    receipt: Receipt
    is_tool: bool = True
    # Called if the job answers in its place.
    on_remembered: Callable[[], None] = lambda: None


class Rules:
    def __init__(self) -> None:
        self.jobs = LocalJobs()
        # By ticket, what the caller's `retry_if` has said.
        self.verdicts: dict[str, bool] = {}
        self._tickets = itertools.count()

    async def call(self, offline_call: OfflineCall, on_event: OnEvent | None) -> Frame:
        """Answer a call: collect it for a plan, answer it from its job's memory, or else serve it, with retries."""
        asked, options = offline_call.asked, offline_call.asked.options
        run = None if options.run is None or (options.fresh and not asked.writes) else self.jobs.take_up(options.run)
        verdict: Remembered | Sending | None = None
        with self.jobs.lock:
            if options.planning and asked.writes:
                verdict = run.recall(asked) if run else None
                if verdict is None:
                    return _frame(
                        offline_call,
                        Outcome(Ending.COLLECTED),
                        b"{}",
                        planned=Planned(asked.server, asked.tool, asked.arguments, ""),
                    )
            elif run:
                identity = run.identify(asked)
                try:
                    verdict = run.judge(asked, identity, run.claim(asked, identity))
                except McpError as error:
                    offline_call.on_remembered()
                    _word(error, carried_by(error))
                    raise
        if isinstance(verdict, Remembered):
            offline_call.on_remembered()
            return _frame(offline_call, verdict.outcome, verdict.body, verdict.memory)
        served = await self._with_retries(offline_call, verdict, on_event)
        assert served.outcome
        memory = Memory(verdict.call_id or 0) if verdict else None
        if served.error is None:
            return _frame(offline_call, served.outcome, msgspec.json.encode(served.result), memory)
        if memory:
            note_memory(served.error, memory)
        raise served.error

    async def _with_retries(
        self, offline_call: OfflineCall, sending: Sending | None, on_event: OnEvent | None
    ) -> Served:
        """Serve a call, and try again while its `retries` and the usual rules allow. There is no wait between tries."""
        asked, earlier = offline_call.asked, UNKNOWN if sending and sending.was_unknown else None
        for tries_left in range(asked.options.retries, -1, -1):
            served, is_final = await self._try(offline_call, sending, earlier)
            assert served.outcome
            if is_final or not tries_left:
                break
            harmless = not asked.writes or bool(sending and sending.idempotency_key is not None)
            step = retries.next_step(served.outcome, served.error, harmless=harmless)
            if step is NextStep.RETRY:
                earlier = served.outcome
            elif step is NextStep.STOP or not (
                asked.options.judges_retries and await self._is_wanted(served, on_event)
            ):
                break
        return served

    async def _try(
        self, offline_call: OfflineCall, sending: Sending | None, earlier: Outcome | None
    ) -> tuple[Served, bool]:
        """Serve one try, and record it in its job. Returns it with its outcome, and whether no other try may follow."""
        with self.jobs.lock:
            arguments = sending.begin() if sending else offline_call.asked.arguments
        try:
            served = await offline_call.serve(arguments)
        except BaseException:
            if sending:
                with self.jobs.lock:
                    sending.end_with_error(UNKNOWN, Failure("McpError", "It was cancelled.", {}), None)
            raise
        is_final = served.outcome is not None or not isinstance(served.error, McpError | None)
        served = served if served.outcome else judged(served, offline_call, earlier)
        assert served.outcome
        if served.error:
            attach(served.error, served.outcome)
        if sending:
            with self.jobs.lock:
                if served.error is None:
                    sending.end_with_result(
                        served.outcome, msgspec.json.encode(served.result), served.answer, received=True
                    )
                else:
                    sending.end_with_error(served.outcome, _failure(served.error), served.answer)
        return served, is_final

    async def _is_wanted(self, served: Served, on_event: OnEvent | None) -> bool:
        """Ask the caller's `retry_if` whether to try again."""
        result = _as_result(served.result or {})
        error = served.error or McpToolError(
            result.text, content=result.content, structured_content=result.structured_content
        )
        assert served.outcome and on_event
        attach(error, served.outcome)
        ticket = str(next(self._tickets))
        if pending := on_event(RetryWanted(ticket, _failure(error))):
            run_elsewhere(pending) if BLOCKING.get() else await pending
        return self.verdicts.pop(ticket, False)


def judged(served: Served, offline_call: OfflineCall, earlier: Outcome | None) -> Served:
    """Decide the outcome of a fake's try, as the daemon would if a server had answered so."""
    asked, error = offline_call.asked, served.error
    answer, delivery = None, Delivery.ANSWERED
    if error is None:
        result = _as_result(served.result or {}) if offline_call.is_tool else McpToolResult()
        answer = Answer(result.text, result.structured_content, reported_state=result.meta.get(STATE_META_KEY))
    elif not isinstance(error, McpError):
        # A mistake in the fake itself, such as a failed assertion.
        return served._replace(outcome=Outcome(Ending.TURNED_DOWN, asked.writes))
    elif error.outcome_unknown or isinstance(error, McpTimeoutError) or "requests" in vars(error):
        delivery = Delivery.MAY_HAVE_RUN
    elif isinstance(error, McpToolError):
        answer = Answer(error.args[0], error.structured_content, is_error=True)
    elif isinstance(error, McpProtocolError):
        answer = Answer(error.args[0], {"code": error.code, "message": error.args[0]}, True, error.code)
    else:
        delivery = Delivery.NOT_SENT
    evidence = Evidence(
        delivery, asked.writes, answer, error, asked.tool, asked.arguments, asked.contract, earlier=earlier
    )
    outcome = decide(evidence)
    if error and answer and outcome.state is State.DONE:
        return Served({"content": [{"type": "text", "text": answer.text}]}, None, outcome, answer)
    if isinstance(error, McpError) and outcome.advice:
        error.add_note(outcome.advice)
    return Served(served.result, error, outcome, answer)


def _as_result(written: dict[str, Any]) -> McpToolResult:
    content, meta = written.get("content"), written.get("_meta")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    return McpToolResult(blocks, written.get("structuredContent"), meta=meta if isinstance(meta, dict) else {})


def _failure(error: BaseException) -> Failure:
    if isinstance(error, McpError):
        return Failure.of(error, error.args[0])
    return Failure("McpError", f"{type(error).__name__}: {error}", {})


def _word(error: McpError, outcome: Outcome | None) -> None:
    """Put an error's notes into its message, as the daemon does."""
    unknown = f" {MAY_HAVE_RUN}" if outcome and outcome.state is State.UNKNOWN else ""
    error.args = ("\n".join([error.args[0] + unknown, *vars(error).pop("__notes__", ())]),)


def _frame(
    offline_call: OfflineCall,
    outcome: Outcome,
    body: bytes,
    memory: Memory | None = None,
    planned: Planned | None = None,
) -> Frame:
    receipt = msgspec.structs.replace(offline_call.receipt, outcome=outcome, memory=memory, planned=planned)
    return Head(0, Kind.RESULT, msgspec.to_builtins(receipt)), body
