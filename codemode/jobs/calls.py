"""A call as a job sees it: the incoming call, the stored one, and the write-ahead record of sending it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from codemode.base import names
from codemode.contracts.answer import Answer
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.outcome import Ending, Outcome, State
from codemode.errors import McpArgumentError, McpConfigError
from codemode.jobs.formats import Aftermath, Details, Stored, idempotency_key, key_of
from codemode.jobs.job import StoredJob, superseded
from codemode.jobs.store import Statement
from codemode.schema.arguments import Parameters
from codemode.wire.failures import Failure
from codemode.wire.operations import CallOptions
from codemode.wire.receipts import Memory

_MAX_ERROR_CHARS = 2000
_MAX_ANSWER_BYTES = 128 * 1024
_STORED_AS = {State.DONE: Stored.DONE, State.FAILED: Stored.FAILED, State.NOT_SENT: Stored.NOT_SENT}


class IncomingCall(msgspec.Struct, gc=False):
    """A call that the job's code is making now.

    `server` is the name that the job knows it by. `tool` is the real name, and `shown` the caller's.
    """

    server: str
    tool: str
    shown: str
    arguments: dict[str, Any]
    writes: bool
    options: CallOptions
    contract: Contract = NO_CONTRACT
    # The arguments that a profile bound.
    hidden: tuple[str, ...] = ()

    @property
    def visible_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if name not in self.hidden}


class CallIdentity(NamedTuple):
    """What a job looks a call up by: a digest, and the key of its row of `agent.map`, if any."""

    key: bytes
    row_key: str | None

    @classmethod
    def of(cls, call: IncomingCall, row_key: str | None) -> "CallIdentity":
        """Digest the call's server and tool with the caller's key, or else its arguments; and with its row."""
        if call.options.key is not None:
            return cls(key_of(call.server, call.tool, None, call.options.key, row_key), row_key)
        if row_key is not None:
            return cls(key_of(call.server, call.tool, call.arguments, row_key), row_key)
        return cls(key_of(call.server, call.tool, call.arguments), None)


class StoredCall(NamedTuple):
    """A call in the job's file. `after` is the id of its task's previous call, and `run` the latest to use it."""

    id: int
    state: str
    time: float
    after: int
    run: int


SELECT_STORED_CALL = "SELECT id, state, time, after, run FROM calls"


class Remembered(NamedTuple):
    """An answer from the job's memory, for which no server is asked."""

    body: bytes
    outcome: Outcome
    memory: Memory


class Sending:
    """A call that its job has to send. `begin` comes before each try, and one of the endings after it."""

    __slots__ = ("_call", "_identity", "_job", "_run", "call_id", "idempotency_key", "was_unknown")

    def __init__(
        self,
        job: StoredJob,
        run: int,
        call: IncomingCall,
        identity: CallIdentity,
        entry: StoredCall | None,
        earlier_idempotency_key: Any = None,
    ) -> None:
        """Prepare to send a call. `entry` is the stored call that it replaces, if any."""
        self._job = job
        self._run = run
        self._call = call
        self._identity = identity
        self.call_id = entry.id if entry else None
        self.was_unknown = entry is not None and entry.state == Stored.SENT and call.writes
        self.idempotency_key = earlier_idempotency_key

    def begin(self) -> dict[str, Any]:
        """Record the call as sent, before it is, and return the arguments to send.

        This is the write-ahead: commit before the call leaves. Raises if the run was superseded or has stopped.
        """
        job, call = self._job, self._call
        if job.latest != self._run:
            raise superseded(job.name)
        stop = job.facts.stop
        if call.writes and stop and stop.run == self._run:
            raise job.error_for(stop)
        reused_id = self.call_id or self._id_of_earlier_failure()
        call_id = reused_id or job.new_call_id()
        arguments = self._with_idempotency_key(call_id)
        has_details = call.hidden or call.options.key_scheme or self.idempotency_key is not None
        details = None
        if has_details:
            stored = Details(list(call.hidden), self.idempotency_key, call.options.key_scheme)
            stored.idempotency_parameter = call.contract.idempotency_key
            details = msgspec.json.encode(stored)
        options, (key, row_key) = call.options, self._identity
        call_columns = time.time(), call.server, call.shown, msgspec.json.encode(call.arguments)
        owner_columns = self._run, options.key, row_key, options.row, options.after, details
        statements: list[Statement] = [
            (
                "INSERT OR REPLACE INTO calls VALUES (?, ?, ?, 'sent', ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (call_id, key, self._run, call.writes, *call_columns, *owner_columns),
            )
        ]
        if reused_id:
            statements.append(("DELETE FROM endings WHERE id = ?", (call_id,)))
        if call.writes:
            statements.append(("UPDATE job SET intents = ?", (job.intents + 1,)))
        job.store.write_later(*statements)
        if call.writes:
            job.intents += 1
        self.call_id = call_id
        job.under_way.add(call_id)
        return arguments

    def _id_of_earlier_failure(self) -> int | None:
        """Return the id of an identical call that failed, whose record this call reuses; or None.

        Raises if the caller's key belongs to another call that did not fail.
        """
        if self._call.options.key is None and not self._job.may_have_failures:
            return None
        query = (
            "SELECT id, state FROM calls WHERE key = ? AND (state IN ('failed', 'notSent', 'handled') OR name NOTNULL)"
        )
        found = self._job.store.read(f"{query} ORDER BY run = ?, id LIMIT 1", (self._identity.key, self._run))
        if found and found[0][1] not in (Stored.FAILED, Stored.NOT_SENT, Stored.HANDLED):
            raise key_in_use(self._call)
        return found[0][0] if found else None

    def _with_idempotency_key(self, call_id: int) -> dict[str, Any]:
        """Return the arguments, with an idempotency key added if the contract names one that the caller left out."""
        arguments, parameter = self._call.arguments, self._call.contract.idempotency_key
        if parameter is None or not self._call.writes:
            return arguments
        if parameter in arguments:
            self.idempotency_key = arguments[parameter]
            return arguments
        if self.idempotency_key is None:
            self.idempotency_key = idempotency_key(self._job.facts.cycle, call_id, self._identity.key)
        return arguments | {parameter: self.idempotency_key}

    def end_with_result(self, outcome: Outcome, body: Any, answer: Answer | None, *, received: bool) -> None:
        """Record the result of the call. `received` is False if its caller stopped waiting before it came."""
        is_plain = outcome.state is State.DONE
        self._end(outcome, body, None if is_plain else Aftermath(outcome, None, _bounded(answer)), received=received)

    def end_with_error(self, outcome: Outcome, failure: Failure, answer: Answer | None) -> None:
        """Record the error that ended the call, cut to a bounded size."""
        words = failure.message[:_MAX_ERROR_CHARS]
        is_small = len(msgspec.json.encode(failure.fields)) <= _MAX_ANSWER_BYTES
        kept = Failure(failure.type, words, failure.fields if is_small else {})
        self._end(outcome, words.encode(errors="replace"), Aftermath(outcome, kept, _bounded(answer)), received=True)

    def _end(self, outcome: Outcome, body: Any, aftermath: Aftermath | None, *, received: bool) -> None:
        """Store the call's final state and its ending. A write whose outcome is unknown stays "sent"."""
        if self.call_id not in self._job.under_way:
            return
        self._job.under_way.discard(self.call_id)
        state = _STORED_AS.get(outcome.state) or (Stored.SENT if self._call.writes else Stored.FAILED)
        self._job.may_have_failures |= state is not Stored.DONE
        if aftermath and outcome.ending is Ending.EARLIER_DOUBT:
            # This answer says nothing of the try that is in doubt.
            aftermath.answer = None
        self._job.store.keep(
            (
                "UPDATE calls SET state = ?, heard = ?, time = ? WHERE id = ?",
                (state.value, received, time.time(), self.call_id),
            ),
            (
                "INSERT OR REPLACE INTO endings VALUES (?, ?, ?)",
                (self.call_id, body, aftermath and msgspec.json.encode(aftermath)),
            ),
        )


def bind_for_job(
    bind: Callable[[Sequence[Any], dict[str, Any]], dict[str, Any]],
    parameters: Parameters,
    positional: Sequence[Any],
    named: dict[str, Any],
    key_parameter: str,
    tool: str,
) -> dict[str, Any]:
    """Bind the arguments of a write whose contract names an idempotency key, which its caller need not give.

    If binding fails without the key, it is tried with a placeholder, which is then removed.
    """
    if key_parameter not in parameters.properties:
        hint = names.suggestion(key_parameter, parameters.properties)
        raise McpConfigError(
            f"The contract of {tool} has the `idempotencyKey` `{key_parameter}`, which is no parameter that this "
            f"client can set.{hint} Nothing was sent."
        )
    try:
        return bind(positional, named)
    except McpArgumentError:
        if names.fold(key_parameter) in map(names.fold, named):
            raise
    arguments = bind(positional, named | {key_parameter: idempotency_key("", 0, b"")})
    return {name: value for name, value in arguments.items() if name != key_parameter}


def _bounded(answer: Answer | None) -> Answer | None:
    """Return the answer if it is small enough to store, and otherwise None."""
    return answer if answer and len(msgspec.json.encode(answer)) <= _MAX_ANSWER_BYTES else None


def key_in_use(call: IncomingCall) -> McpArgumentError:
    return McpArgumentError(
        f"Another call of {call.server}.{call.shown} in this run has the key {call.options.key!r:.80}, so this one "
        'was not sent. Give each its own, such as "open-7" and "close-7". For a second `map` of one tool, that is '
        '`key=lambda row: ["close", row["id"]]`.'
    )
