"""Each stage of the pipeline by itself, in this process."""

import asyncio
import contextlib
from types import SimpleNamespace
from unittest import mock

import msgspec
import pytest

from codemode import McpConnectionError, McpError, McpPermissionError, McpTimeoutError, McpTool, McpToolError
from codemode.config.models import ServerEntry
from codemode.delivery.decide import Delivery
from codemode.wire.operations import CallOptions
from codemode_daemon.calls.journal import Journal
from codemode_daemon.calls.parked import ParkedCalls
from codemode_daemon.calls.pipeline import chain
from codemode_daemon.calls.stage import Call
from codemode_daemon.calls.stages.authorize import Authorize
from codemode_daemon.calls.stages.check_result import check_result
from codemode_daemon.calls.stages.deadline import deadline
from codemode_daemon.calls.stages.decide_outcome import decide_outcome
from codemode_daemon.calls.stages.resolve import resolve
from codemode_daemon.calls.stages.rounds import Rounds
from codemode_daemon.calls.stages.send import Send
from codemode_daemon.calls.stages.throttle import throttle
from codemode_daemon.calls.stages.write_journal import WriteJournal
from codemode_daemon.clients.approvals import Approvals
from codemode_daemon.servers.pace import Pace
from codemode_daemon.transports.channel import Exchange, RpcError, UndeliveredError
from support.stages import CALL, FakeCaller, MemoryStore, answering, context_for, exposed, reply

DONE = reply(content=[])


async def test_stages_run_in_the_order_of_their_list():
    def marking(mark):
        return lambda send, call, context: send(msgspec.structs.replace(call, tool=call.tool + mark), context)

    send = answering(DONE)
    assert await chain([marking(" a"), marking(" b")], send)(CALL, context_for()) is DONE
    assert send.calls[0].tool == "write a b"


@pytest.mark.parametrize(
    ("ending", "delivery", "outcome"),
    [
        (DONE, Delivery.ANSWERED, "ok"),
        (McpToolError("no"), Delivery.ANSWERED, "error"),
        (McpPermissionError("no"), Delivery.NOT_SENT, "refused"),
        (McpError("lost"), Delivery.MAY_HAVE_RUN, "unknown"),
        (asyncio.CancelledError(), Delivery.NOT_SENT, "error"),
        (asyncio.CancelledError(), Delivery.MAY_HAVE_RUN, "unknown"),
    ],
)
async def test_record_tells_the_journal_what_the_error_tells_the_caller(ending, delivery, outcome):
    context, journal = context_for(), Journal(MemoryStore())
    context.attempt.delivery = delivery
    with contextlib.suppress(McpError, asyncio.CancelledError):
        await chain([WriteJournal(journal), decide_outcome], answering(ending))(CALL, context)
    assert (context.entry.outcome, journal.running) == (outcome, 0)
    assert not isinstance(ending, McpError) or ending.outcome_unknown == (outcome == "unknown")


async def test_record_drops_a_result_for_which_the_caller_has_no_room():
    context = context_for()
    context.caller.room = False
    with pytest.raises(McpConnectionError, match="dropped"):
        await WriteJournal(Journal(MemoryStore()))(answering(DONE), CALL, context)
    assert context.entry.outcome == "unknown"


async def test_resolve_passes_on_real_names_and_final_arguments_and_notices_an_edit():
    schema = {"properties": {"rowId": {"type": "integer"}, "owner": {}}}

    def bound_to(owner):
        rules = {"s.write": {"as": "save", "bind": {"owner": owner}}}
        return exposed([McpTool("write", input_schema=schema)], rules=rules).by_name["save"]

    server = mock.Mock(usable_entry=lambda: ServerEntry(command="x"))
    server.name = "s"
    access = mock.Mock(use=lambda *_: server, tool=lambda *_: bound_to("me"))
    context, send = context_for(FakeCaller(access=access)), answering(DONE)
    await resolve(send, Call("S", "Save", "tools/call", {"row_id": "3"}), context)
    assert send.calls == [Call("s", "write", "tools/call", {"rowId": 3, "owner": "me"})]
    assert (context.entry.tool, context.entry.argument_names) == ("save", ["rowId"])
    await context.recheck()
    access.tool = lambda *_: bound_to("another")
    with pytest.raises(McpPermissionError, match="changed while the call waited"):
        await context.recheck()


@pytest.mark.parametrize("delivery", list(Delivery))
async def test_authorize_counts_and_labels_only_a_call_that_was_sent(delivery):
    caller, tool = FakeCaller("p"), exposed(guards=[{"maxCalls": 1}]).by_name["write"]
    context = context_for(caller, tool)
    context.tries.has_left = delivery is not Delivery.NOT_SENT
    with pytest.raises(McpError):
        await Authorize(Approvals(1, ""))(answering(McpError("ended")), CALL, context)
    was_sent = delivery is not Delivery.NOT_SENT
    assert (bool(caller.client.guards.triggered(tool, ())), bool(caller.client.guards.received)) == (was_sent, was_sent)


async def test_authorize_asks_once_and_judges_again_after_the_yes():
    approvals, send = Approvals(60, "list"), answering(DONE)
    context = context_for(FakeCaller("p"), exposed(guards=[{"action": "ask"}]).by_name["write"])
    context.checks.append(check := mock.AsyncMock())
    call = asyncio.ensure_future(Authorize(approvals)(send, CALL, context))
    await asyncio.sleep(0)
    assert send.calls == []
    approvals.answer(approvals.pending()[0].id, True)
    assert await call is DONE and (context.entry.decision, check.await_count) == ("approved", 1)


async def test_throttle_lends_a_paused_calls_slot_and_rechecks_one_that_queued():
    first = context_for()
    second, order = context_for(server=first.target.server), []
    first.target.server.slots.resize(1)
    second.checks.append(mock.AsyncMock(side_effect=lambda: order.append("rechecked")))

    async def asking(call, context):
        await asyncio.sleep(0)
        async with context.paused():
            order.append("asking")
        order.append("answered")
        return DONE

    async def quick(call, context):
        order.append("second")
        return DONE

    await asyncio.gather(throttle(asking, CALL, first), throttle(quick, CALL, second))
    assert order == ["asking", "rechecked", "second", "answered"]
    assert first.target.server.slots.take_if_free()


async def test_deadline_runs_only_from_the_start_of_the_clock_and_not_while_paused():
    async def send(call, context):
        await asyncio.sleep(0.03)
        context.clock.start()
        async with context.paused():
            await asyncio.sleep(0.03)
        send.went_on = True
        await asyncio.Event().wait()

    call = msgspec.structs.replace(CALL, options=CallOptions(timeout_ms=10))
    with pytest.raises(McpTimeoutError, match=r"0\.01 s") as late:
        await deadline(send, call, context_for())
    assert send.went_on and late.value.outcome_unknown and not asyncio.current_task().cancelling()


async def test_judge_raises_a_tools_error_and_check_result_mentions_a_misfit():
    context = context_for(tool=exposed([McpTool("write", output_schema={"required": ["id"]})]).by_name["write"])
    with pytest.raises(McpToolError, match="no funds"):
        await decide_outcome(
            answering(reply(isError=True, content=[{"type": "text", "text": "no funds"}])), CALL, context
        )
    await check_result(answering(reply(structuredContent={"name": "a"})), CALL, context)
    assert "does not fit its own output schema" in context.caller.client.notices.take()[0]


async def test_rounds_parks_a_call_and_continues_it_for_whoever_brings_the_answer():
    question = {"method": "elicitation/create", "params": {"message": "Sure?"}}
    send = answering(reply(resultType="input_required", requestState="7", inputRequests={"q": question}), DONE)
    parked, context, second = ParkedCalls(Journal(MemoryStore()), 60), context_for(), FakeCaller()
    call = asyncio.ensure_future(Rounds(parked)(send, CALL, context))
    [request] = (await context.caller.failures.get()).error().requests
    parked.resume(second, CALL, context.target.server, {request.id: {"action": "decline"}})
    assert await call is DONE and context.caller is second
    assert send.calls[1].continuation == {"requestState": "7", "inputResponses": {"q": {"action": "decline"}}}


@pytest.mark.parametrize(
    ("endings", "effect", "delivery"),
    [
        ([None], "unguarded", Delivery.ANSWERED),
        ([RpcError("no")], "unguarded", Delivery.ANSWERED),
        ([McpConnectionError("429")], "unguarded", Delivery.NOT_SENT),
        ([UndeliveredError("gone"), None], "unguarded", Delivery.ANSWERED),
        ([UndeliveredError("gone")] * 4, "unguarded", Delivery.NOT_SENT),
        ([McpConnectionError("lost", outcome_unknown=True)], "unguarded", Delivery.MAY_HAVE_RUN),
        ([McpConnectionError("lost", outcome_unknown=True), None], "read_only", Delivery.ANSWERED),
        (
            [McpConnectionError("lost", outcome_unknown=True), McpConnectionError("429")],
            "read_only",
            Delivery.MAY_HAVE_RUN,
        ),
    ],
)
async def test_send_repeats_only_on_proof_and_records_what_is_known(endings, effect, delivery):
    left = list(endings)

    def start(method, params, listener, headers):
        exchange = Exchange(1, method, listener)
        exchange.done, exchange.error, exchange.result = True, left.pop(0), DONE.raw
        return exchange

    connection = mock.MagicMock(start=start, uses_headers=False, calls=0)
    server = SimpleNamespace(
        connection=connection, catalog=mock.Mock(), pace=Pace(), is_read_only=effect == "read_only"
    )
    context = context_for(server=server, effect=effect)
    with pytest.raises(McpError) if endings[-1] else contextlib.nullcontext():
        await Send(Journal(MemoryStore()), None)(None, CALL, context)
    assert (left, context.attempt.delivery) == ([], delivery)
