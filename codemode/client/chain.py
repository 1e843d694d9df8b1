"""The client's middleware: the steps that a call passes through, in order, before it is sent.

Each step does one job around `await send(call)`, which runs the rest.

After the last, `sending.exchange` hands the call to the session, and so to the daemon, a fake or a replay.
"""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

import msgspec

from codemode.base.text import inert
from codemode.base.warning import warn_every_time
from codemode.client import scopes, subprocesses, tracing
from codemode.client.scopes import PlannedCall
from codemode.client.sending import ClientCall, Ended, exchange
from codemode.client.session import DaemonLostError
from codemode.client.stored_values import as_tool_result, storable
from codemode.client.sync import BLOCKING, run_elsewhere
from codemode.delivery.decide import outcome_of
from codemode.delivery.outcome import Outcome, State
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError, McpFailureWarning, McpInputRequiredError
from codemode.wire.events import AnyEvent, Resolved
from codemode.wire.failures import memory_of
from codemode.wire.jobs import Finding, HeldWrite
from codemode.wire.receipts import Memory
from codemode.wire.spans import error_type, span_target

Send = Callable[[ClientCall], Awaitable[Ended]]
# A plan applies a call with these, as it was collected.
_KEPT_IN_A_PLAN = ("key", "confirm", "contract")


def run(call: ClientCall) -> Awaitable[Ended]:
    """Take a call through the steps that it needs."""
    scope, wire = call.scope, call.wire
    if not (scope.run or scope.plan):
        subprocesses.note_uncovered_call()
    needs = (
        scope.plan is not None,
        scope.row is not None,
        scope.run is not None,
        scope.run is not None and "confirm" in call.options,
        wire.retries > 0,
        tracing.is_on(),
    )
    return _chain(needs)(call)


@cache
def _chain(needs: tuple[bool, ...]) -> Send:
    """Compose the steps for which `needs` is true, around `exchange`. Each combination is built once."""
    steps = (collect_in_plan, count_in_row, count_in_job, confirm, retry_on_new_daemon, trace)
    send: Send = exchange
    for step, is_needed in reversed(list(zip(steps, needs, strict=True))):
        send = partial(step, send) if is_needed else send
    return send


async def collect_in_plan(send: Send, call: ClientCall) -> Ended:
    """Add the call to the open plan, if the daemon says that it was collected rather than sent."""
    plan = call.scope.plan
    assert plan
    number = next(plan.numbers)
    ended = await send(call)
    if ended.receipt.planned:
        options = {name: call.options[name] for name in _KEPT_IN_A_PLAN if name in call.options}
        if call.wire.key is not None:
            options["key"] = call.wire.key
        planned = PlannedCall(ended.receipt.planned, options, call.wire.row, number, call.wire.key_scheme)
        plan.add(planned, call.scope.run)
        if call.scope.row:
            call.scope.row.unapplied_plans.add(plan)
    return ended


async def count_in_row(send: Send, call: ClientCall) -> Ended:
    """Record on the current row of `agent.map` that a call is under way, and then how it ended."""
    row = call.scope.row
    assert row
    if not row.open:
        raise McpArgumentError(f"{call.label} was not sent, since its row of `agent.map` has ended.")
    row.calls_under_way += 1
    try:
        ended = await send(call)
    except BaseException as error:
        row.note(outcome_of(error), is_raised=True)
        raise
    finally:
        row.calls_under_way -= 1
    row.note(ended.receipt.outcome, is_raised=False)
    return ended


async def count_in_job(send: Send, call: ClientCall) -> Ended:
    """Count the call's outcome in its job's run, and tell the job which call the same task made before it.

    A failure that neither the job nor a row has stored is a "loose end", which keeps the run from finishing.
    """
    run = call.scope.run
    assert run
    has_begun = call.sent or "input_responses" in call.options
    if not has_begun:
        run.require_open()
    # The rows of a map have no order.
    is_in_a_task = call.wire.batch is None
    previous = scopes.previous_call(run) if is_in_a_task else 0
    if previous:
        call = call.with_wire(after=previous)
    memory = None
    try:
        ended = await send(call)
        memory = ended.receipt.memory
    except BaseException as error:
        memory, outcome = memory_of(error), outcome_of(error)
        # A row that is not sent stays in its map, and a question is counted once it is answered.
        is_question = isinstance(error, McpInputRequiredError)
        is_unsent_row = call.wire.batch and outcome.state is State.NOT_SENT
        if not (is_question or is_unsent_row):
            run.count(outcome, None)
            if is_in_a_task and not (memory or call.scope.row):
                run.loose_ends += 1
        raise
    finally:
        if memory and is_in_a_task:
            scopes.note_call(run, memory.call_id)
    run.count(ended.receipt.outcome, memory.time if memory else None)
    if is_in_a_task and ended.receipt.outcome.state is State.FAILED and not (memory or call.scope.row):
        run.loose_ends += 1
    if memory and memory.changed and is_in_a_task:
        observer.current.notice(
            f"{call.label} with the key {call.wire.key!r:.80} was sent with other arguments in an earlier run, and is "
            "left alone. To send it again, give it another key."
        )
    return ended


async def confirm(send: Send, call: ClientCall) -> Ended:
    """Resolve a write that an earlier run left unknown, by asking the caller's `confirm` function whether it ran.

    The call is then sent to the daemon again, with that finding.
    """
    try:
        ended = await send(call)
    except McpError as error:
        finding = await _finding(call, memory_of(error), error.add_note)
        if not finding:
            raise
    else:
        finding = await _finding(call, ended.receipt.memory, observer.current.notice)
        if not finding:
            return ended
    return await send(call.with_wire(finding=finding))


async def _finding(call: ClientCall, memory: Memory | None, report: Callable[[str], None]) -> Finding | None:
    """Run `confirm` if the job has held this call back, and return what it found.

    Returns None if the call was not held, or if `confirm` failed, which is reported through `report`.
    """
    held = memory.held if memory else None
    if held is None:
        return None
    try:
        found = await _run_confirm(call, held)
        result = as_tool_result("the value of `confirm`", found)
        if found is not None and (getattr(found, "failure", None) or _is_empty(found)):
            raise ValueError(f"it gave {found!r:.100}. Return what you found, or None if the write did not run")
        return Finding(held.call_id, found is not None, result)
    except Exception as error:
        report(f"`confirm` failed, so this call of {call.label} stays unknown: {type(error).__name__}: {error}")
        return None


def _is_empty(found: Any) -> bool:
    """Return whether a value may well mean "nothing found", as False, 0, or a query's result with no rows may."""
    value = storable("the value of `confirm`", found)
    return not (value.strip() if isinstance(value, str) else value)


async def _run_confirm(call: ClientCall, held: HeldWrite) -> Any:
    """Call the user's `confirm` with the held write's arguments, outside the job, and return its value."""
    function = call.options["confirm"]
    # Outside the job, which would answer with what an earlier run saw.
    with scopes.inside(call.session, scopes.NO_SCOPE):
        found = function(held.arguments)
        if isinstance(found, Awaitable):
            found = run_elsewhere(found) if BLOCKING.get() else await found
        return found


async def retry_on_new_daemon(send: Send, call: ClientCall) -> Ended:
    """Send the call again if the daemon dies, up to `retries` times.

    The new daemon accepts it only if a repeat does no harm.
    """
    retries, first_loss = call.wire.retries, None
    while True:
        try:
            return await send(call)
        except DaemonLostError as error:
            if not retries or "input_responses" in call.options:
                raise
            retries, first_loss = retries - 1, first_loss or error
            call = call.with_wire(is_repeat=True, again=True, retries=retries, finding=None)
        except McpError as error:
            # That the repeat never left says nothing of the first try.
            if first_loss and not outcome_of(error).answered:
                raise first_loss from None
            raise


async def trace(send: Send, call: ClientCall) -> Ended:
    """Wrap the call in a tracing span, which is renamed once the daemon has resolved the real names."""
    request = call.request
    method = request.get("method", "tools/call")
    span = tracing.CallSpan(method, request["server"], span_target(method, request["tool"], request.get("named", {})))

    def handle_event(event: AnyEvent) -> None:
        if isinstance(event, Resolved):
            span.name(event.server, event.tool)
        elif call.on_event:
            call.on_event(event)

    failure = None
    try:
        ended = await send(msgspec.structs.replace(call.with_wire(trace=span.carrier), on_event=handle_event))
        failure = "tool_error" if ended.receipt.outcome.reason else None
        return ended
    except BaseException as error:
        failure = error_type(error)
        raise
    finally:
        span.end(failure)


def warn_of_failure(label: str, outcome: Outcome) -> None:
    """Warn that a result counts as a failure, though the server did not mark it as an error."""
    if outcome.state is State.UNKNOWN:
        verdict = "gave a result that looks like a failure, so it is unknown whether the write ran"
    elif outcome.advice:
        verdict = "gave a result that looks like a failure"
    else:
        verdict = "failed"
    advice = f"\n{outcome.advice}" if outcome.advice else ""
    warn_every_time(inert(f"{label} {verdict}: {outcome.reason}{advice}"), McpFailureWarning)
