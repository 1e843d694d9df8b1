"""The rows of `tool.map` and of a plan: one call for each."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from codemode.client import chain
from codemode.client.many.feeder import Feeder, can_feed
from codemode.client.many.passes import Pass, Worker
from codemode.client.options import wire_options
from codemode.client.questions import make
from codemode.client.sending import ClientCall, read
from codemode.delivery.decide import outcome_of
from codemode.delivery.outcome import Outcome, State
from codemode.display import observer
from codemode.errors import McpArgumentError, McpInputRequiredError, McpJobError, McpProtocolError
from codemode.wire import operations as ops
from codemode.wire.events import AnyEvent, Waiting
from codemode.wire.people import ApproveRows
from codemode.wire.receipts import Answered

_ROWS_AT_A_TIME = 500
_MAX_APPROVED_ROWS = 10_000
_BODIES = msgspec.json.Decoder(list[msgspec.Raw])


class CallRows:
    """What `tool.map` and a plan have in common. A subclass says which call each row is."""

    unit = "call"

    def __init__(self) -> None:
        self.only_reads = False
        self._has_warned = False
        # The keys of the finished rows that have changed.
        self._changed: list[str] = []

    def call_for(self, this_pass: Pass, index: int) -> ClientCall:
        raise NotImplementedError

    def workers(self, this_pass: Pass, indexes: list[int]) -> list[Worker]:
        """Return one feeder for all the rows where that is possible, and otherwise a worker for each concurrent row."""
        if indexes and can_feed(this_pass):
            return [Feeder(this_pass, self, iter(indexes)).run()]
        return this_pass.one_row_each(self.do, indexes)

    async def do(self, this_pass: Pass, index: int, sent: ClientCall | None = None) -> None:
        """Make a row's call, and record how it ends. With `sent`, go on with the call that the feeder has begun."""
        states = this_pass.ledger.states
        before = State.NOT_SENT if sent else states[index]
        try:
            call = sent or self.call_for(this_pass, index)
            call.on_event = partial(_note_wait, this_pass, index)
            if before is State.UNKNOWN:
                call = call.with_wire(again=True)
            states[index] = State.UNKNOWN
            value, receipt = await make(call)
        except Exception as error:
            outcome = outcome_of(error)
            self.only_reads |= not outcome.writes
            if isinstance(error, McpInputRequiredError):
                this_pass.questions.append(index)
            # That this try did nothing says nothing of the earlier one.
            this_pass.settle(index, before if before is State.UNKNOWN else outcome.state, error)
            return
        except BaseException as error:
            states[index] = before if outcome_of(error).never_left else State.UNKNOWN
            raise
        finally:
            this_pass.waiting.discard(index)
        outcome, memory = receipt.outcome, receipt.memory
        self.only_reads |= not outcome.writes
        state = before if before is State.UNKNOWN and outcome.state is State.FAILED else outcome.state
        this_pass.settle(index, state, value, is_remembered=bool(memory and memory.time))
        if memory and memory.changed:
            self._changed.append(call.wire.key or "")
        if outcome.reason:
            self._warn(this_pass, call.label, outcome)

    def _warn(self, this_pass: Pass, label: str, outcome: Outcome) -> None:
        """Warn once in each pass of a result that counts as a failure. If warnings are errors, halt the pass."""
        if not self._has_warned:
            self._has_warned = True
            try:
                chain.warn_of_failure(label, outcome)
            except Warning as error:
                this_pass.halt(error)

    async def finish(self, this_pass: Pass) -> None:
        self._has_warned = False
        self._report_changed_rows(this_pass)

    def _report_changed_rows(self, this_pass: Pass) -> None:
        changed, self._changed = self._changed, []
        if changed:
            observer.current.notice(changed_rows(this_pass.ledger.label, changed))


def changed_rows(label: str, keys: list[str]) -> str:
    """Write the notice that finished rows have changed since they were sent, and are not sent again."""
    rows = (
        "1 finished row has changed, and is" if len(keys) == 1 else f"{len(keys):,} finished rows have changed, and are"
    )
    examples = ", ".join(f"{key!r:.60}" for key in keys[:3]) + (", …" if len(keys) > 3 else "")
    return (
        f"{label}: {rows} left alone: {examples}. To send a change, add the row's version to the key, as in "
        '`key=["id", "updated_at"]`. If these are other rows than before, give the job another name.'
    )


def _note_wait(this_pass: Pass, index: int, event: AnyEvent) -> None:
    """Track whether a row is waiting for a rate limit, for the progress bar."""
    if isinstance(event, Waiting):
        if event.cause == "limit":
            this_pass.waiting.add(index)
        else:
            this_pass.waiting.discard(index)
        this_pass.changed()


def batch_options(this_pass: Pass, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options for a batch's calls: no bar of their own, and callbacks whose errors are caught."""
    callbacks = {
        name: _Callback(this_pass, name, options[name]) for name in ("on_progress", "retry_if") if name in options
    }
    return {"on_progress": lambda *report: None} | options | callbacks


class _Callback:
    """Wraps a user's callback, so that its first error is reported to the pass and does not cut off the call."""

    def __init__(self, this_pass: Pass, name: str, function: Callable[..., Any]) -> None:
        self._pass = this_pass
        self._name = name
        self._function = function
        self._has_failed = False

    def __call__(self, *arguments: Any) -> Any:
        with self._noting_failure():
            value = self._function(*arguments)
            return self._awaited(value) if isinstance(value, Awaitable) else value
        return None

    async def _awaited(self, value: Awaitable[Any]) -> Any:
        with self._noting_failure():
            return await value
        return None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                self._has_failed = True
                self._pass.callback_failed(error, self._name)


class ToolRows(CallRows):
    """The RowWork of `tool.map`.

    `request_for(index)` makes a row's request, and raises McpArgumentError if its values cannot be sent.
    """

    def __init__(
        self,
        server: str,
        tool: str,
        request_for: Callable[[int], dict[str, Any]],
        options: dict[str, Any],
        keys: list[str] | None,
        key_scheme: str | None,
    ) -> None:
        super().__init__()
        self._server, self._tool = server, tool
        self._request_for = request_for
        self._given_options = self._options = options
        self._keys = keys
        self._key_scheme = key_scheme
        self._wire = ops.CallOptions()

    async def prepare(self, this_pass: Pass, indexes: list[int]) -> list[int]:
        """Get ready to send, and return the rows that are left.

        In a rerun of a job, it first takes the rows that the job remembers, and has the others checked for repeats. In
        a sandboxed cell, it asks for one approval for all rows.
        """
        session, scope = this_pass.session, this_pass.scope
        self._options = batch_options(this_pass, self._given_options)
        wire = wire_options(self._options, scope, batch=this_pass.name)
        self._wire = msgspec.structs.replace(wire, key_scheme=self._key_scheme)
        # A recording has a line for each call, and a fake answers each.
        if scope.run and scope.run.has_earlier_runs and not (session.all_interceptors or scope.row):
            indexes = await self._recall(this_pass, indexes)
            if len(self._changed) == len(this_pass.ledger.states) > 1:
                await self._vet_changes(this_pass)
            self._report_changed_rows(this_pass)
            if not scope.plan:
                await self._vet(this_pass, indexes)
        if (
            session.profile_socket
            and not (scope.plan or session.all_interceptors)
            and 1 < len(indexes) <= _MAX_APPROVED_ROWS
        ):
            rows = [request["named"] for _, request in self._requests(indexes)]
            await session.request(ApproveRows(self._server, self._tool, rows, self._wire.check))
        return indexes

    def call_for(self, this_pass: Pass, index: int) -> ClientCall:
        wire = self._wire if self._keys is None else msgspec.structs.replace(self._wire, key=self._keys[index])
        return ClientCall(this_pass.session, self._request_for(index), self._options, wire, this_pass.scope)

    def _requests(self, indexes: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the index and request of each row whose request can be built. The others fail in their turn."""
        for index in indexes:
            with contextlib.suppress(McpArgumentError):
                yield index, self._request_for(index)

    def _chunks(self, indexes: list[int], *, vet: bool) -> Iterator[tuple[list[int], ops.RecallCalls]]:
        """Yield the rows in chunks, each with the `RecallCalls` operation that asks the job about them."""
        for start in range(0, len(indexes), _ROWS_AT_A_TIME):
            requests = dict(self._requests(indexes[start : start + _ROWS_AT_A_TIME]))
            rows = [request["named"] for request in requests.values()]
            keys = None if self._keys is None else [self._keys[index] for index in requests]
            yield list(requests), ops.RecallCalls(self._server, self._tool, self._wire, rows, keys, vet)

    async def _recall(self, this_pass: Pass, indexes: list[int]) -> list[int]:
        """Settle every row that the job remembers as done, and return the rest.

        Doing this first also shows the job which earlier calls no row matches.
        """
        run, states, answered_rows = this_pass.scope.run, this_pass.ledger.states, set()
        assert run
        request = {"server": self._server, "tool": self._tool}
        for chunk, op in self._chunks([index for index in indexes if states[index] is not State.UNKNOWN], vet=False):
            head, body = await this_pass.session.exchange(op)
            answered = msgspec.convert(head.data, Answered)
            receipt = answered.receipt
            if receipt is None:
                continue
            for place, raw in zip(answered.places, _BODIES.decode(body), strict=True):
                answered_rows.add(chunk[place])
                try:
                    this_pass.settle(chunk[place], State.DONE, read(request, receipt, raw), is_remembered=True)
                except McpProtocolError as error:
                    this_pass.settle(chunk[place], State.UNKNOWN, error, is_remembered=True)
            self._changed += [(op.keys or [])[place] for place in answered.changed]
            run.count(receipt.outcome, receipt.memory.time if receipt.memory else None, len(answered.places))
        return [index for index in indexes if index not in answered_rows]

    async def _vet_changes(self, this_pass: Pass) -> None:
        """Have the job stop if this is a second map under the first one's keys. None of its rows is then done."""
        run = this_pass.scope.run
        assert run
        try:
            await this_pass.session.request(ops.VetChanges(run.id, this_pass.name))
        except McpJobError:
            self._changed = []
            this_pass.unsettle_all()
            raise

    async def _vet(self, this_pass: Pass, indexes: list[int]) -> None:
        """Have the job check these rows now, and stop if one would repeat an earlier write."""
        for _, op in self._chunks(indexes, vet=True):
            await this_pass.session.exchange(op)
