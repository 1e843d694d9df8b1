"""One pass through a job's code, and what becomes of each of its calls.

First `claim` finds the stored call that matches the new one. If that is under way, wait. Then `judge` returns the
answer from memory, raises the error that holds the call back, or says to send it.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from codemode.base.text import one_line
from codemode.delivery.decide import Delivery, Evidence, decide
from codemode.delivery.outcome import READ_DONE, UNKNOWN, WRITE_DONE, Ending, Outcome, State, attach
from codemode.errors import McpArgumentError, McpConnectionError, McpError
from codemode.jobs.calls import (
    SELECT_STORED_CALL,
    CallIdentity,
    IncomingCall,
    Remembered,
    Sending,
    StoredCall,
    key_in_use,
)
from codemode.jobs.changes import ChangedRows
from codemode.jobs.formats import ONCE, Aftermath, Details, Stored
from codemode.jobs.job import NO_RESULT, StoredJob
from codemode.jobs.matching import CallMatcher
from codemode.jobs.rows import StoredRows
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


def _differ(stored_arguments: dict[str, Any], call: IncomingCall) -> bool:
    """Return whether a call's arguments differ from the stored ones."""
    return canonical_json(stored_arguments) != canonical_json(call.arguments)


class Run:
    """One run of a job. What it has used is marked in the file, so that another daemon can carry it on."""

    def __init__(self, job: StoredJob, number: int, notify: Callable[[str], None], mask: Mask = _unmasked) -> None:
        self.job = job
        self.number = number
        self._mask = mask
        self._store = job.store
        self._matcher = CallMatcher(job, number)
        self._changed_rows = ChangedRows()
        self.rows = StoredRows(job, number, self._matcher, mask)
        self.vetting = Vetting(job, number, self._matcher, notify, mask)

    def identify(self, call: IncomingCall) -> CallIdentity:
        return CallIdentity.of(call, self.rows.calls_key(call.options.row))

    def claim(self, call: IncomingCall, identity: CallIdentity) -> StoredCall | None:
        """Find the stored call that matches this one, and mark it as used so that no other call of this run gets it."""
        if finding := call.options.finding:
            return self._settled_by(finding, identity)
        entry = self._matcher.find(call, identity) or self.vetting.adopt(call, identity)
        if entry:
            self._matcher.use(entry, call, identity)
        return entry

    def start_if_new(self, call: IncomingCall) -> Sending | None:
        """Decide to send a call, if no stored call can match it. Otherwise change nothing, and return None."""
        if self._matcher.has_earlier_calls:
            return None
        identity = self.identify(call)
        if self._matcher.find(call, identity):
            return None
        verdict = self.judge(call, identity, None)
        return verdict if isinstance(verdict, Sending) else None

    def after_waiting(self, call: IncomingCall, identity: CallIdentity, entry: StoredCall) -> StoredCall | None:
        """Read a claimed call again, now that it has ended. If it failed and has no key, claim another instead."""
        ended = self._matcher.reread(entry.id)
        if ended and (ended.state not in _TO_SEND_AGAIN or call.options.key is not None):
            return ended._replace(run=entry.run)
        return self.claim(call, identity)

    def _settled_by(self, finding: Finding, identity: CallIdentity) -> StoredCall | None:
        """Settle an unknown write by what the caller's `confirm` found, and return its updated entry."""
        found = self._store.read(f"{SELECT_STORED_CALL} WHERE id = ? AND key = ?", (finding.call_id, identity.key))
        if not found:
            raise McpArgumentError("This call changed while its `confirm` ran, and was not sent. Run the job again.")
        entry = StoredCall(*found[0])
        if entry.state == Stored.SENT and entry.id not in self.job.under_way:
            self.job.settle([entry.id], "ran" if finding.ran else "notRun", finding.result)
        settled = self._matcher.reread(entry.id)
        # As it was before this run took it.
        return settled and settled._replace(run=0)

    def recall(self, call: IncomingCall) -> Remembered | None:
        """Answer a call from memory if its stored match is simply done. Otherwise change nothing, and return None."""
        identity = self.identify(call)
        entry = self._matcher.find(call, identity) or self.vetting.adopt(call, identity)
        if entry is None or entry.state != Stored.DONE or entry.run == self.number:
            return None
        self._matcher.use(entry, call, identity)
        changed = call.options.key is not None and self._note_change(entry.id, self._arguments_of(entry), call)
        return self._answer(call, entry, changed)

    def recall_plain(self, rows: list[IncomingCall]) -> list[Remembered | None]:
        """Answer many rows of a map from memory, in two SQL statements. Ask `recall` about each that gets None."""
        keys = [CallIdentity.of(call, None).key for call in rows]
        plain = self._matcher.take_plain(keys)
        answers: list[Remembered | None] = []
        for call, key in zip(rows, keys, strict=True):
            if stored := plain.get(key):
                has_key = call.options.key is not None
                changed = has_key and self._note_change(stored.id, msgspec.json.decode(stored.arguments), call)
                outcome = WRITE_DONE if call.writes else READ_DONE
                answers.append(Remembered(stored.body, outcome, Memory(stored.id, stored.time, changed)))
            else:
                answers.append(None)
        return answers

    def _note_change(self, call_id: int, stored_arguments: dict[str, Any], call: IncomingCall) -> bool:
        """Return whether a finished row's arguments have changed, and note that for later checks."""
        changed = _differ(stored_arguments, call)
        if changed and call_id > self.job.facts.accepted_calls:
            self._changed_rows.note(call_id, stored_arguments, call)
        return changed

    def vet_changes(self, batch: str) -> None:
        """Stop the run if a map, whose rows have all finished and changed, seems to be another step for those rows."""
        shared = self._changed_rows.shared_by(batch)
        if shared:
            self.vetting.stop_for_second_map(shared.before, shared.call)

    def vet(self, call: IncomingCall) -> None:
        """Stop the run now if this row of a batch would stop it later."""
        identity = self.identify(call)
        entry = self._matcher.find(call, identity)
        self._stop_if_taken(call, entry)
        if entry is None:
            self.vetting.check(call, identity, in_batch=True)

    def _stop_if_taken(self, call: IncomingCall, entry: StoredCall | None) -> None:
        """Stop the run if another step has passed for this write, with edits, and so was never sent."""
        call_id = self._changed_rows.taken_from(call, entry)
        if call_id is not None:
            self.vetting.stop_for_taken_key(call, call_id)

    def judge(
        self, call: IncomingCall, identity: CallIdentity, entry: StoredCall | None, *, at_once: bool = True
    ) -> Remembered | Sending:
        """Decide what becomes of a call, given the stored call that it has claimed: answer it, or send it.

        Raises McpError for a call that is held back. Unless `at_once`, it may raise TooEarlyError.
        """
        self._stop_if_taken(call, entry)
        if entry is None:
            failed = None if self.job.facts.resend_failed else self._matcher.take_failed(call, identity)
            if failed:
                return self._repeat_ending(call, failed, changed=False)
            self.vetting.check(call, identity, at_once=at_once)
            return Sending(self.job, self.number, call, identity, None)
        changed = self._has_changed(call, entry)
        if changed and entry.run == self.number and entry.state not in _TO_SEND_AGAIN:
            raise key_in_use(call)
        if entry.state == Stored.SENT and call.writes:
            entry = self._settle_by_contract(call, entry)
        if entry.state == Stored.DONE:
            if changed:
                self._note_change(entry.id, self._arguments_of(entry), call)
            return self._answer(call, entry, changed)
        if entry.state == Stored.SKIPPED:
            return Remembered(NO_RESULT, _SKIPPED, Memory(entry.id, entry.time))
        if self._is_held(call, entry, changed=changed):
            return self._repeat_ending(call, entry, changed=changed)
        return Sending(self.job, self.number, call, identity, entry, self._earlier_idempotency_key(call, entry))

    def _has_changed(self, call: IncomingCall, entry: StoredCall) -> bool:
        """Return whether a call with a key has other arguments than when it was stored."""
        return call.options.key is not None and _differ(self._arguments_of(entry), call)

    def _arguments_of(self, entry: StoredCall) -> dict[str, Any]:
        [(stored,)] = self._store.read("SELECT arguments FROM calls WHERE id = ?", (entry.id,))
        return msgspec.json.decode(stored, type=dict[str, Any])

    def _answer(self, call: IncomingCall, entry: StoredCall, changed: bool) -> Remembered:
        """Return the stored result of a call that is done."""
        [(body,)] = self._store.read("SELECT body FROM endings WHERE id = ?", (entry.id,))
        self._matcher.note_answer(entry, body)
        return Remembered(body, WRITE_DONE if call.writes else READ_DONE, Memory(entry.id, entry.time, changed))

    def _is_held(self, call: IncomingCall, entry: StoredCall, *, changed: bool) -> bool:
        """Return whether a write must not be sent again: it may have run, or it failed and failures are not resent."""
        if not call.writes:
            return False
        if entry.state == Stored.SENT:
            # Under the same idempotency key, a server would answer an edited write with the earlier one's result.
            is_safe_repeat = not changed and self._has_same_idempotency_key(call, entry)
            return not (call.options.again or is_safe_repeat)
        return entry.state == Stored.FAILED and abs(entry.run) != self.number and not self.job.facts.resend_failed

    def _has_same_idempotency_key(self, call: IncomingCall, entry: StoredCall) -> bool:
        """Return whether the write would now be sent with the same idempotency key as before, which makes that safe."""
        before = self._earlier_idempotency_key(call, entry)
        return before is not None and bool(call.arguments.get(call.contract.idempotency_key or "", before) == before)

    def _earlier_idempotency_key(self, call: IncomingCall, entry: StoredCall) -> Any:
        """Return the idempotency key with which an unknown write was sent, or None."""
        parameter = call.contract.idempotency_key
        if parameter is None or entry.state != Stored.SENT:
            return None
        [(details,)] = self._store.read("SELECT details FROM calls WHERE id = ?", (entry.id,))
        before = self._arguments_of(entry).get(parameter)
        if before is None and details:
            stored = msgspec.json.decode(details, type=Details)
            # If the contract named another parameter then, the server did not take the value for a key.
            return stored.idempotency_key if stored.idempotency_parameter in (None, parameter) else None
        return before

    def _ending_of(self, entry: StoredCall) -> tuple[bytes, Aftermath | None]:
        """Return a stored call's body, and its Aftermath if it has one."""
        found = self._store.read("SELECT body, aftermath FROM endings WHERE id = ?", (entry.id,))
        body, aftermath = found[0] if found else (b"", None)
        return body, aftermath and msgspec.json.decode(aftermath, type=Aftermath)

    def _settle_by_contract(self, call: IncomingCall, entry: StoredCall) -> StoredCall:
        """Settle an unknown write by its stored answer, if a contract now says what that means."""
        _, aftermath = self._ending_of(entry)
        if not (aftermath and aftermath.answer and call.contract.clauses):
            return entry
        if aftermath.outcome.ending is Ending.ERROR_WHILE_STOPPING:
            return entry
        outcome = decide(Evidence(Delivery.ANSWERED, answer=aftermath.answer, contract=call.contract))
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

    def _repeat_ending(self, call: IncomingCall, entry: StoredCall, *, changed: bool) -> Remembered:
        """Return or raise what the earlier run got for this call, without sending it."""
        body, aftermath = self._ending_of(entry)
        is_unknown = entry.state == Stored.SENT
        sent_with = {name: value for name, value in self._arguments_of(entry).items() if name not in call.hidden}
        # Within one run, the server may still be at work on it, and a look would prove nothing.
        held = HeldWrite(entry.id, sent_with) if is_unknown and abs(entry.run) != self.number else None
        memory = Memory(entry.id, entry.time, changed, held)
        if aftermath and aftermath.failure is None:
            return Remembered(body, aftermath.outcome, memory)
        outcome = aftermath.outcome if aftermath else Outcome(Ending.TURNED_DOWN)
        if is_unknown:
            error = self._unknown_write_error(call, entry, sent_with, body if outcome.answered and aftermath else b"")
            outcome = outcome if outcome.state is State.UNKNOWN else UNKNOWN
        elif aftermath and aftermath.failure:
            error = aftermath.failure.error()
        else:
            error = McpError(body.decode(errors="replace"))
        attach(error, outcome)
        note_memory(error, memory)
        raise error

    def _unknown_write_error(
        self, call: IncomingCall, entry: StoredCall, arguments: dict[str, Any], answer: bytes
    ) -> McpError:
        """Build the error for a write that was sent before and may have run, with the commands that settle it."""
        job, shown = self.job, one_line(msgspec.json.encode(self._mask(arguments, call.server)).decode(), 200)
        first_line = one_line(answer.decode(errors="replace").partition("\n")[0], 200)
        ending = f"and was answered: {first_line}" if answer else "and never heard how it ended."
        error = McpConnectionError(
            f"Job `{job.name}` has sent {call.server}.{call.shown} with {shown} before, {ending}"
        )
        error.add_note(
            f"Find out whether it ran, and say so: `{job.command('settle', str(entry.id), '--ran')}`, or with "
            f"--not-run. The option `confirm` can do that for you. `{job.command('retry')}` sends all of them again."
        )
        return error

    def once(self, op: ops.Once) -> OnceValue:
        """Serve `agent.once`: return the value that an earlier run stored in this place, or store this run's."""
        call = IncomingCall("", ONCE, ONCE, {"name": op.name}, False, ops.CallOptions(row=op.row, after=op.after))
        identity = self.identify(call)
        if op.store:
            sending = Sending(self.job, self.number, call, identity, None)
            sending.begin()
            sending.end_with_result(READ_DONE, msgspec.json.encode(op.value), None, received=True)
            self._store_inner_calls(sending, op.calls)
            return OnceValue(True, op.value)
        entry = self.claim(call, identity)
        if entry is None:
            return OnceValue(False)
        self._use_inner_calls(entry)
        return OnceValue(True, msgspec.json.decode(self._answer(call, entry, False).body))

    def _store_inner_calls(self, once: Sending, call_ids: list[int]) -> None:
        """Store with a value of `once` which calls its function made.

        Only those that are done and have no key count, since another call may rightly take over any of the rest.
        """
        if not call_ids:
            return
        query = f"SELECT id FROM calls WHERE id IN ({','.join(map(str, call_ids))}) AND state = 'done' AND name ISNULL"
        details = msgspec.json.encode(Details(inner_calls=[call_id for (call_id,) in self._store.read(query)]))
        self._store.keep(("UPDATE calls SET details = ? WHERE id = ?", (details, once.call_id)))

    def _use_inner_calls(self, once: StoredCall) -> None:
        """Mark the calls of a skipped function of `once` as used, or an identical call would be answered by one."""
        [(details,)] = self._store.read("SELECT details FROM calls WHERE id = ?", (once.id,))
        if details:
            ids = ",".join(map(str, msgspec.json.decode(details, type=Details).inner_calls))
            self._store.write(f"UPDATE calls SET run = ? WHERE id IN ({ids})", (self.number,))
