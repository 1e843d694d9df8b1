"""Operations around calls: listings that take their route, the journal and hosting."""

import asyncio
from typing import Any, TypeVar

import msgspec

from codemode.values import CallRecord, Prompt, Resource, ResourceTemplate
from codemode.wire import operations as ops
from codemode.wire.events import Ready
from codemode.wire.receipts import Answered
from codemode_daemon.calls.journal import Journal, record_of
from codemode_daemon.calls.pipeline import Pipeline
from codemode_daemon.calls.recall import Recall
from codemode_daemon.calls.stage import Call
from codemode_daemon.clients.cell import RunningCell
from codemode_daemon.clients.client import Caller
from codemode_daemon.clients.host_channel import HostChannel
from codemode_daemon.operations.table import handles
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.masking import mask_values
from codemode_daemon.transports.connection import LISTINGS

T = TypeVar("T", Resource, ResourceTemplate, Prompt)
_RECORDS_AT_A_TIME = 500


class CallOperations:
    def __init__(self, pipeline: Pipeline, journal: Journal, recall: Recall) -> None:
        self._recall = recall
        self._pipeline = pipeline
        self._journal = journal

    @handles(ops.ListResources, Role.SANDBOX)
    async def resources(self, op: ops.ListResources, caller: Caller) -> list[Resource]:
        return await self._list(op.server, "resources/list", Resource, caller)

    @handles(ops.ListResourceTemplates, Role.SANDBOX)
    async def templates(self, op: ops.ListResourceTemplates, caller: Caller) -> list[ResourceTemplate]:
        return await self._list(op.server, "resources/templates/list", ResourceTemplate, caller)

    @handles(ops.ListPrompts, Role.SANDBOX)
    async def prompts(self, op: ops.ListPrompts, caller: Caller) -> list[Prompt]:
        return await self._list(op.server, "prompts/list", Prompt, caller)

    async def _list(self, server: str, method: str, form: type[T], caller: Caller) -> list[T]:
        """Run a listing through the pipeline, and convert its items. One that is malformed keeps only its name."""
        reply = await self._pipeline.run(Call(server, method, method, {}), caller)
        server, items = caller.client.access.find(server).name, []
        for raw in msgspec.json.decode(reply.raw):
            fields: dict[str, Any] = raw | {"description": mask_values(raw.get("description"), server)}
            try:
                items.append(msgspec.convert({key: value for key, value in fields.items() if value is not None}, form))
            except msgspec.ValidationError:
                items.append(form(raw[LISTINGS[method].identity]))
        return items

    @handles(ops.JudgeRetry, Role.SANDBOX)
    async def judge_retry(self, op: ops.JudgeRetry, caller: Caller) -> None:
        self._pipeline.retries.take_verdict(op.ticket, op.retry)

    @handles(ops.WithdrawBatch, Role.SANDBOX)
    async def withdraw(self, op: ops.WithdrawBatch, caller: Caller) -> None:
        self._pipeline.batches.withdraw(op.batch)

    @handles(ops.WithdrawCall, Role.SANDBOX)
    async def withdraw_call(self, op: ops.WithdrawCall, caller: Caller) -> bool:
        return self._pipeline.waits.withdraw(op.ticket)

    @handles(ops.RecallCalls, Role.SANDBOX)
    async def recall(self, op: ops.RecallCalls, caller: Caller) -> Answered:
        answered, body = await self._recall.answer(op, caller)
        # Here, since this reply has a body.
        caller.finish(answered, body)
        return answered

    @handles(ops.ReadJournal, Role.SANDBOX)
    async def journal(self, op: ops.ReadJournal, caller: Caller) -> list[CallRecord]:
        """Return journal entries: all for an owner, and otherwise the client's own. A notice says if there are more."""
        identity, one_more = caller.identity, msgspec.structs.replace(op, limit=op.limit + 1)
        records = await self._journal.read(identity.client if identity.role < Role.OWNER else None, one_more)
        if len(records) > op.limit and (op.user or op.cell or op.job):
            caller.client.notices.add(f"Only the latest {op.limit:,} such calls are listed. For more, raise the limit.")
        return records[-op.limit :]

    @handles(ops.BeginCell, Role.HOST)
    async def begin_cell(self, op: ops.BeginCell, caller: Caller) -> bool:
        caller.client.cell = RunningCell(op.cell)
        return caller.client.notices.are_waiting

    @handles(ops.EndCell, Role.HOST)
    async def end_cell(self, op: ops.EndCell, caller: Caller) -> ops.CellCalls | None:
        """End the client's running cell, and return its calls."""
        cell = caller.client.cell
        if cell is None or cell.name != op.cell:
            return None
        caller.client.cell = None
        records: list[CallRecord] = []
        for start in range(0, len(cell.entries), _RECORDS_AT_A_TIME):
            if start:
                await asyncio.sleep(0)
            records += map(record_of, cell.entries[start : start + _RECORDS_AT_A_TIME])
        return ops.CellCalls(records, cell.left_out)

    @handles(ops.FetchNotices, Role.SANDBOX)
    async def notices(self, op: ops.FetchNotices, caller: Caller) -> None:
        pass

    @handles(ops.Mask, Role.SANDBOX)
    async def mask(self, op: ops.Mask, caller: Caller) -> list[Any]:
        return [mask_values(value, op.server) for value in op.values]

    @handles(ops.Host, Role.HOST)
    async def host(self, op: ops.Host, caller: Caller) -> None:
        """Make this request the client's channel for events, and keep it open until it is cancelled."""
        client = caller.client
        channel = client.host = HostChannel(
            caller.emit, approvals=op.approvals, questions=op.questions, traces=op.traces
        )
        caller.emit(Ready())
        try:
            await asyncio.Event().wait()
        finally:
            channel.close()
            if client.host is channel:
                client.host = None

    @handles(ops.AnswerTicket, Role.HOST)
    async def answer(self, op: ops.AnswerTicket, caller: Caller) -> None:
        if host := caller.client.host:
            host.answer(op.ticket, op.value)
