"""A call as a job sees it: what is asked, what is stored of it, and how its sending is written down."""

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
from codemode.jobs.job import Job, superseded
from codemode.schema.arguments import Parameters
from codemode.wire.failures import Failure
from codemode.wire.operations import CallOptions
from codemode.wire.receipts import Memory

_MAX_ERROR_CHARS = 2000
_MAX_ANSWER_BYTES = 128 * 1024
_STORED_AS = {State.DONE: Stored.DONE, State.FAILED: Stored.FAILED, State.NOT_SENT: Stored.NOT_SENT}


class Asked(msgspec.Struct, gc=False):
    """`server` is the name that the job knows it by. `tool` is the real name, and `shown` the caller's."""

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


class Identity(NamedTuple):
    key: bytes
    row_key: str | None

    @classmethod
    def of(cls, asked: Asked, row_key: str | None) -> "Identity":
        """The caller's key if it gave one, and else the arguments; in a row, together with that row."""
        if asked.options.key is not None:
            return cls(key_of(asked.server, asked.tool, None, asked.options.key, row_key), row_key)
        if row_key is not None:
            return cls(key_of(asked.server, asked.tool, asked.arguments, row_key), row_key)
        return cls(key_of(asked.server, asked.tool, asked.arguments), None)


class Entry(NamedTuple):
    """A stored call."""

    id: int
    state: str
    time: float
    after: int
    run: int


ENTRY = "SELECT id, state, time, after, run FROM calls"


class Remembered(NamedTuple):
    """An answer that no server is asked for."""

    body: bytes
    outcome: Outcome
    memory: Memory


class Sending:
    """A call that its job has to send. `begin` comes before each try, and one of the endings after it."""

    __slots__ = ("_asked", "_identity", "_job", "_run", "call_id", "idempotency_key", "was_unknown")

    def __init__(self, job: Job, run: int, asked: Asked, identity: Identity, entry: Entry | None) -> None:
        """`entry` is the stored call whose place it takes."""
        self._job = job
        self._run = run
        self._asked = asked
        self._identity = identity
        self.call_id = entry.id if entry else None
        self.was_unknown = entry is not None and entry.state == Stored.SENT and asked.writes
        self.idempotency_key: Any = None

    def begin(self) -> dict[str, Any]:
        """Write down that it is about to leave, and return the arguments to send. Commit before it does leave."""
        job, asked = self._job, self._asked
        if job.latest != self._run:
            raise superseded(job.name)
        if asked.writes and (stop := job.facts.stop) and stop.run == self._run:
            raise job.error_for(stop)
        taken = self.call_id or self._place_of_a_failure()
        call_id = taken or job.new_call_id()
        arguments = self._with_idempotency_key(call_id)
        has_details = asked.hidden or self.idempotency_key is not None
        details = msgspec.json.encode(Details(list(asked.hidden), self.idempotency_key)) if has_details else None
        options, (key, row_key) = asked.options, self._identity
        what = time.time(), asked.server, asked.shown, msgspec.json.encode(asked.arguments)
        whose = self._run, options.key, row_key, options.row, options.after, details
        job.store.write(
            "INSERT OR REPLACE INTO calls VALUES (?, ?, ?, 'sent', ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (call_id, key, self._run, asked.writes, *what, *whose),
        )
        if taken:
            job.store.write("DELETE FROM endings WHERE id = ?", (call_id,))
        if asked.writes:
            job.store.write("UPDATE job SET intents = ?", (job.intents + 1,))
            job.intents += 1
        self.call_id = call_id
        job.under_way.add(call_id)
        return arguments

    def _place_of_a_failure(self) -> int | None:
        """The id of an identical call that failed. This one is its next try."""
        if self._asked.options.key is None and not self._job.may_have_failures:
            return None
        query = (
            "SELECT id, state FROM calls WHERE key = ? AND (state IN ('failed', 'notSent', 'handled') OR name NOTNULL)"
        )
        found = self._job.store.read(f"{query} ORDER BY run = ?, id LIMIT 1", (self._identity.key, self._run))
        if found and found[0][1] not in (Stored.FAILED, Stored.NOT_SENT, Stored.HANDLED):
            raise key_in_use(self._asked)
        return found[0][0] if found else None

    def _with_idempotency_key(self, call_id: int) -> dict[str, Any]:
        arguments, parameter = self._asked.arguments, self._asked.contract.idempotency_key
        if parameter is None or not self._asked.writes:
            return arguments
        if parameter in arguments:
            self.idempotency_key = arguments[parameter]
            return arguments
        self.idempotency_key = idempotency_key(self._job.facts.cycle, call_id, self._identity.key)
        return arguments | {parameter: self.idempotency_key}

    def end_with_result(self, outcome: Outcome, body: Any, answer: Answer | None, *, heard: bool) -> None:
        """`heard` is False if its caller has left."""
        is_plain = outcome.state is State.DONE
        self._end(outcome, body, None if is_plain else Aftermath(outcome, None, _bounded(answer)), heard=heard)

    def end_with_error(self, outcome: Outcome, failure: Failure, answer: Answer | None) -> None:
        words = failure.message[:_MAX_ERROR_CHARS]
        is_small = len(msgspec.json.encode(failure.fields)) <= _MAX_ANSWER_BYTES
        kept = Failure(failure.type, words, failure.fields if is_small else {})
        self._end(outcome, words.encode(errors="replace"), Aftermath(outcome, kept, _bounded(answer)), heard=True)

    def _end(self, outcome: Outcome, body: Any, aftermath: Aftermath | None, *, heard: bool) -> None:
        if self.call_id not in self._job.under_way:
            return
        self._job.under_way.discard(self.call_id)
        state = _STORED_AS.get(outcome.state) or (Stored.SENT if self._asked.writes else Stored.FAILED)
        self._job.may_have_failures |= state is not Stored.DONE
        if aftermath and outcome.ending is Ending.EARLIER_DOUBT:
            # This answer says nothing of the try that is in doubt.
            aftermath.answer = None
        self._job.store.keep(
            (
                "UPDATE calls SET state = ?, heard = ?, time = ? WHERE id = ?",
                (state.value, heard, time.time(), self.call_id),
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
    """`bind` the arguments of a write whose contract names an idempotency key, which its caller need not give."""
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
    return answer if answer and len(msgspec.json.encode(answer)) <= _MAX_ANSWER_BYTES else None


def key_in_use(asked: Asked) -> McpArgumentError:
    return McpArgumentError(
        f"Another call of {asked.server}.{asked.shown} in this run has the key {asked.options.key!r:.80}, so this one "
        'was not sent. Give each its own, such as "open-7" and "close-7".'
    )
