"""The steps of a call in the client, in order. Each does one job around `await send(call)`, which runs the rest.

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
from codemode.client.sending import Call, Ended, exchange
from codemode.client.session import DaemonLostError
from codemode.client.stored_values import as_tool_result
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

Send = Callable[[Call], Awaitable[Ended]]
# A plan applies a call with these, as it was collected.
_KEPT_IN_A_PLAN = ("key", "confirm", "contract")


def run(call: Call) -> Awaitable[Ended]:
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
    steps = (collect_in_plan, count_in_row, count_in_job, confirm, outlast_daemon, trace)
    send: Send = exchange
    for step, is_needed in reversed(list(zip(steps, needs, strict=True))):
        send = partial(step, send) if is_needed else send
    return send


async def collect_in_plan(send: Send, call: Call) -> Ended:
    plan = call.scope.plan
    assert plan
    number = next(plan.numbers)
    ended = await send(call)
    if ended.receipt.planned:
        options = {name: call.options[name] for name in _KEPT_IN_A_PLAN if name in call.options}
        if call.wire.key is not None:
            options["key"] = call.wire.key
        plan.add(PlannedCall(ended.receipt.planned, options, call.wire.row, number), call.scope.run)
    return ended


async def count_in_row(send: Send, call: Call) -> Ended:
    """Tell a row of `agent.map` how its writes end."""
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


async def count_in_job(send: Send, call: Call) -> Ended:
    """Count the call in its run, and tell the job which call its task made before it."""
    run = call.scope.run
    assert run
    has_begun = call.sent or "input_responses" in call.options
    if not has_begun:
        run.require_open()
    # The rows of a map have no order.
    is_in_a_task = call.wire.batch is None
    if is_in_a_task and (previous := scopes.previous_call(run)):
        call = call.with_wire(after=previous)
    memory = None
    try:
        ended = await send(call)
        memory = ended.receipt.memory
    except BaseException as error:
        memory, outcome = memory_of(error), outcome_of(error)
        # A row that is not sent stays in its map, and a question is counted once it is answered.
        if not (isinstance(error, McpInputRequiredError) or (call.wire.batch and outcome.state is State.NOT_SENT)):
            run.count(outcome, None)
            run.loose_ends += is_in_a_task and not (memory or call.scope.row)
        raise
    finally:
        if memory and is_in_a_task:
            scopes.note_call(run, memory.call_id)
    run.count(ended.receipt.outcome, memory.time if memory else None)
    run.loose_ends += is_in_a_task and ended.receipt.outcome.state is State.FAILED and not (memory or call.scope.row)
    if memory and memory.changed and is_in_a_task:
        observer.current.notice(
            f"{call.label} with the key {call.wire.key!r:.80} was sent with other arguments in an earlier run, and is "
            "left alone. To send it again, give it another key."
        )
    return ended


async def confirm(send: Send, call: Call) -> Ended:
    """Ask the caller's `confirm` whether a write that an earlier run left unknown did run, and go on accordingly."""
    try:
        ended = await send(call)
    except McpError as error:
        if not (finding := await _finding(call, memory_of(error), error.add_note)):
            raise
    else:
        if not (finding := await _finding(call, ended.receipt.memory, observer.current.notice)):
            return ended
    return await send(call.with_wire(finding=finding))


async def _finding(call: Call, memory: Memory | None, tell: Callable[[str], None]) -> Finding | None:
    if memory is None or (held := memory.held) is None:
        return None
    try:
        found = await _look(call, held)
        if found is False or getattr(found, "failure", None):
            raise ValueError(f"it gave {found!r:.100}; only None means that the write did not run")
        return Finding(held.call_id, found is not None, as_tool_result("the value of `confirm`", found))
    except Exception as error:
        tell(f"`confirm` failed, so this call of {call.label} stays unknown: {type(error).__name__}: {error}")
        return None


async def _look(call: Call, held: HeldWrite) -> Any:
    function = call.options["confirm"]
    # Outside the job, which would answer with what an earlier run saw.
    with scopes.inside(call.session, scopes.NO_SCOPE):
        found = function(held.arguments)
        if isinstance(found, Awaitable):
            found = run_elsewhere(found) if BLOCKING.get() else await found
        return found


async def outlast_daemon(send: Send, call: Call) -> Ended:
    """With `retries`, send a call to the next daemon, which takes it only if a repeat does no harm."""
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


async def trace(send: Send, call: Call) -> Ended:
    request = call.request
    method = request.get("method", "tools/call")
    span = tracing.CallSpan(method, request["server"], span_target(method, request["tool"], request.get("named", {})))

    def hear(event: AnyEvent) -> None:
        if isinstance(event, Resolved):
            span.name(event.server, event.tool)
        elif call.on_event:
            call.on_event(event)

    failure = None
    try:
        ended = await send(msgspec.structs.replace(call.with_wire(trace=span.carrier), on_event=hear))
        failure = "tool_error" if ended.receipt.outcome.reason else None
        return ended
    except BaseException as error:
        failure = error_type(error)
        raise
    finally:
        span.end(failure)


def warn_of_failure(label: str, outcome: Outcome) -> None:
    """For a result that counts as a failure."""
    if outcome.state is State.UNKNOWN:
        said = "gave a result that looks like a failure, so it is unknown whether the write ran"
    else:
        said = "gave a result that looks like a failure" if outcome.advice else "failed"
    advice = f"\n{outcome.advice}" if outcome.advice else ""
    warn_every_time(inert(f"{label} {said}: {outcome.reason}{advice}"), McpFailureWarning)
