"""One pass through a job's code, and what becomes of each of its calls.

Ask `claim` for the stored call that a call stands for. If that is under way, wait. Then `judge` gives the answer from
memory, raises the error that holds the call back, or says to send it.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from codemode.base.text import one_line
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import READ_DONE, UNKNOWN, WRITE_DONE, Ending, Outcome, State, attach
from codemode.errors import McpArgumentError, McpConnectionError, McpError
from codemode.jobs.calls import ENTRY, Asked, Entry, Identity, Remembered, Sending, key_in_use
from codemode.jobs.formats import ONCE, Aftermath, Details, Stored, idempotency_key
from codemode.jobs.job import NO_RESULT, Job
from codemode.jobs.matching import Matcher
from codemode.jobs.rows import Rows
from codemode.jobs.vetting import Mask, Vetting
from codemode.schema.canonical import canonical_json
from codemode.wire import operations as ops
from codemode.wire.failures import note_memory
from codemode.wire.jobs import Finding, HeldWrite, OnceValue
from codemode.wire.receipts import Memory

_SKIPPED = Outcome(Ending.SKIPPED)
_TO_SEND_AGAIN = (Stored.FAILED, Stored.NOT_SENT, Stored.HANDLED)


def _unmasked(value: Any, server: str) -> Any:
    return value


def _differ(stored_arguments: dict[str, Any], asked: Asked) -> bool:
    return canonical_json(stored_arguments) != canonical_json(asked.arguments)


class Run:
    """What it has used is marked in the file, so that another daemon can carry it on."""

    def __init__(self, job: Job, number: int, notify: Callable[[str], None], mask: Mask = _unmasked) -> None:
        self.job = job
        self.number = number
        self._mask = mask
        self._store = job.store
        self._matcher = Matcher(job, number)
        self.rows = Rows(job, number, self._matcher, mask)
        self.vetting = Vetting(job, number, self._matcher, notify, mask)

    def identify(self, asked: Asked) -> Identity:
        return Identity.of(asked, self.rows.calls_key(asked.options.row))

    def claim(self, asked: Asked, identity: Identity) -> Entry | None:
        """Take the stored call that this one stands for. No other call of this run gets it."""
        if finding := asked.options.finding:
            return self._settled_by(finding, identity)
        entry = self._matcher.find(asked, identity) or self.vetting.adopt(asked, identity)
        if entry:
            self._matcher.use(entry, asked, identity)
        return entry

    def after_waiting(self, asked: Asked, identity: Identity, entry: Entry) -> Entry | None:
        """`claim`, once the entry that it gave is no longer under way."""
        ended = self._matcher.reread(entry.id)
        if ended and (ended.state not in _TO_SEND_AGAIN or asked.options.key is not None):
            return ended._replace(run=entry.run)
        return self.claim(asked, identity)

    def _settled_by(self, finding: Finding, identity: Identity) -> Entry | None:
        found = self._store.read(f"{ENTRY} WHERE id = ? AND key = ?", (finding.call_id, identity.key))
        if not found:
            raise McpArgumentError("This call changed while its `confirm` ran, and was not sent. Run the job again.")
        entry = Entry(*found[0])
        if entry.state == Stored.SENT and entry.id not in self.job.under_way:
            self.job.settle([entry.id], "ran" if finding.ran else "notRun", finding.result)
        settled = self._matcher.reread(entry.id)
        # As it was before this run took it.
        return settled and settled._replace(run=0)

    def recall(self, asked: Asked) -> Remembered | None:
        """The answer to a call that is simply done. Any other is left as it is."""
        identity = self.identify(asked)
        entry = self._matcher.find(asked, identity) or self.vetting.adopt(asked, identity)
        if entry is None or entry.state != Stored.DONE or entry.run == self.number:
            return None
        self._matcher.use(entry, asked, identity)
        return self._answer(asked, entry, self._has_changed(asked, entry))

    def recall_plain(self, rows: list[Asked]) -> list[Remembered | None]:
        """`recall` for many rows of a map, in two statements. Ask `recall` about each that this gives None for."""
        keys = [Identity.of(asked, None).key for asked in rows]
        plain = self._matcher.take_plain(keys)
        answers: list[Remembered | None] = []
        for asked, key in zip(rows, keys, strict=True):
            if call := plain.get(key):
                changed = asked.options.key is not None and _differ(msgspec.json.decode(call.arguments), asked)
                outcome = WRITE_DONE if asked.writes else READ_DONE
                answers.append(Remembered(call.body, outcome, Memory(call.id, call.time, changed)))
            else:
                answers.append(None)
        return answers

    def vet(self, asked: Asked) -> None:
        """Stop the run now if this row of a batch would stop it later."""
        identity = self.identify(asked)
        if not self._matcher.find(asked, identity):
            self.vetting.check(asked, identity, in_batch=True)

    def judge(
        self, asked: Asked, identity: Identity, entry: Entry | None, *, at_once: bool = True
    ) -> Remembered | Sending:
        """Raises McpError for a call that is held back. Unless `at_once`, it may raise TooEarlyError."""
        if entry is None:
            if not self.job.facts.resend_failed and (failed := self._matcher.take_failed(asked, identity)):
                return self._as_it_ended(asked, failed, changed=False)
            self.vetting.check(asked, identity, at_once=at_once)
            return Sending(self.job, self.number, asked, identity, None)
        changed = self._has_changed(asked, entry)
        if changed and entry.run == self.number and entry.state not in _TO_SEND_AGAIN:
            raise key_in_use(asked)
        if entry.state == Stored.SENT and asked.writes:
            entry = self._under_todays_contract(asked, entry)
        if entry.state == Stored.DONE:
            return self._answer(asked, entry, changed)
        if entry.state == Stored.SKIPPED:
            return Remembered(NO_RESULT, _SKIPPED, Memory(entry.id, entry.time))
        if self._is_held(asked, identity, entry):
            return self._as_it_ended(asked, entry, changed=changed)
        return Sending(self.job, self.number, asked, identity, entry)

    def _has_changed(self, asked: Asked, entry: Entry) -> bool:
        return asked.options.key is not None and _differ(self._arguments_of(entry), asked)

    def _arguments_of(self, entry: Entry) -> dict[str, Any]:
        [(stored,)] = self._store.read("SELECT arguments FROM calls WHERE id = ?", (entry.id,))
        return msgspec.json.decode(stored, type=dict[str, Any])

    def _answer(self, asked: Asked, entry: Entry, changed: bool) -> Remembered:
        [(body,)] = self._store.read("SELECT body FROM endings WHERE id = ?", (entry.id,))
        self._matcher.note_answer(entry, body)
        return Remembered(body, WRITE_DONE if asked.writes else READ_DONE, Memory(entry.id, entry.time, changed))

    def _is_held(self, asked: Asked, identity: Identity, entry: Entry) -> bool:
        if not asked.writes:
            return False
        if entry.state == Stored.SENT:
            return not (asked.options.again or self._has_same_idempotency_key(asked, identity, entry))
        return entry.state == Stored.FAILED and abs(entry.run) != self.number and not self.job.facts.resend_failed

    def _has_same_idempotency_key(self, asked: Asked, identity: Identity, entry: Entry) -> bool:
        """Whether it would now be sent with the very key that it was sent with before."""
        if (parameter := asked.contract.idempotency_key) is None:
            return False
        [(details,)] = self._store.read("SELECT details FROM calls WHERE id = ?", (entry.id,))
        before = self._arguments_of(entry).get(parameter)
        if before is None and details:
            before = msgspec.json.decode(details, type=Details).idempotency_key
        now = asked.arguments.get(parameter, idempotency_key(self.job.facts.cycle, entry.id, identity.key))
        return before is not None and bool(before == now)

    def _ending_of(self, entry: Entry) -> tuple[bytes, Aftermath | None]:
        found = self._store.read("SELECT body, aftermath FROM endings WHERE id = ?", (entry.id,))
        body, aftermath = found[0] if found else (b"", None)
        return body, aftermath and msgspec.json.decode(aftermath, type=Aftermath)

    def _under_todays_contract(self, asked: Asked, entry: Entry) -> Entry:
        """Settle an unknown write by its stored answer, if a contract now says what that means."""
        _, aftermath = self._ending_of(entry)
        if not (aftermath and aftermath.answer and asked.contract.clauses):
            return entry
        if aftermath.outcome.ending is Ending.ERROR_WHILE_STOPPING:
            return entry
        outcome = decide(Evidence(Delivery.ANSWERED, answer=aftermath.answer, contract=asked.contract))
        if outcome.ending is Ending.DECLARED_DONE:
            as_result = {"content": [{"type": "text", "text": aftermath.answer.text}]}
            self.job.mark_done(entry.id, as_result if aftermath.failure else None)
            return entry._replace(state=Stored.DONE)
        if outcome.ending in (Ending.DECLARED_FAILED, Ending.DECLARED_RATE_LIMITED):
            self.job.may_have_failures = True
            aftermath.outcome = msgspec.structs.replace(aftermath.outcome, ending=outcome.ending, advice=None)
            self._store.write("UPDATE calls SET state = 'failed' WHERE id = ?", (entry.id,))
            self._store.write(
                "UPDATE endings SET aftermath = ? WHERE id = ?", (msgspec.json.encode(aftermath), entry.id)
            )
            return entry._replace(state=Stored.FAILED)
        return entry

    def _as_it_ended(self, asked: Asked, entry: Entry, *, changed: bool) -> Remembered:
        """Give, or raise, what the earlier run got. Nothing is sent."""
        body, aftermath = self._ending_of(entry)
        is_unknown = entry.state == Stored.SENT
        sent_with = {name: value for name, value in self._arguments_of(entry).items() if name not in asked.hidden}
        # Within one run, the server may still be at work on it, and a look would prove nothing.
        held = HeldWrite(entry.id, sent_with) if is_unknown and abs(entry.run) != self.number else None
        memory = Memory(entry.id, entry.time, changed, held)
        if aftermath and aftermath.failure is None:
            return Remembered(body, aftermath.outcome, memory)
        outcome = aftermath.outcome if aftermath else Outcome(Ending.TURNED_DOWN)
        if is_unknown:
            error = self._unknown(asked, entry, sent_with, body if outcome.answered and aftermath else b"")
            outcome = outcome if outcome.state is State.UNKNOWN else UNKNOWN
        elif aftermath and aftermath.failure:
            error = aftermath.failure.error()
        else:
            error = McpError(body.decode(errors="replace"))
        attach(error, outcome)
        note_memory(error, memory)
        raise error

    def _unknown(self, asked: Asked, entry: Entry, arguments: dict[str, Any], answer: bytes) -> McpError:
        job, shown = self.job, one_line(msgspec.json.encode(self._mask(arguments, asked.server)).decode(), 200)
        said = one_line(answer.decode(errors="replace").partition("\n")[0], 200)
        ending = f"and was answered: {said}" if answer else "and never heard how it ended."
        error = McpConnectionError(
            f"Job `{job.name}` has sent {asked.server}.{asked.shown} with {shown} before, {ending}"
        )
        error.add_note(
            f"Find out whether it ran, and say so: `{job.command('settle', str(entry.id), '--ran')}`, or with "
            f"--not-run. The option `confirm` can do that for you. `{job.command('retry')}` sends all of them again."
        )
        return error

    def once(self, op: ops.Once) -> OnceValue:
        """Give the value that an earlier run stored in this place, or store this run's."""
        asked = Asked("", ONCE, ONCE, {"name": op.name}, False, ops.CallOptions(row=op.row, after=op.after))
        identity = self.identify(asked)
        if op.store:
            sending = Sending(self.job, self.number, asked, identity, None)
            sending.begin()
            sending.end_with_result(READ_DONE, msgspec.json.encode(op.value), None, heard=True)
            return OnceValue(True, op.value)
        entry = self.claim(asked, identity)
        if entry is None:
            return OnceValue(False)
        return OnceValue(True, msgspec.json.decode(self._answer(asked, entry, False).body))
