"""Checks each write that a job has no memory of, and stops the run if it seems to repeat an earlier one."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NoReturn

import msgspec

from codemode.base.text import count_of, one_line
from codemode.delivery.outcome import Ending, Outcome, attach
from codemode.errors import McpJobError
from codemode.jobs.calls import CallIdentity, IncomingCall, StoredCall
from codemode.jobs.formats import RunStop, Stored, key_of
from codemode.jobs.job import StoredJob
from codemode.jobs.matching import CallMatcher
from codemode.jobs.rekeying import Rekeying
from codemode.jobs.twins import Earlier, Likeness, Twin, Twins, changed_paths, differ_by_accident, fields_of
from codemode.wire.jobs import UNKEYED

# Takes the secrets of a server out of a JSON value.
Mask = Callable[[Any, str], Any]
_MAY_HAVE_RUN = "writes AND state IN ('sent', 'done')"
_HAS_NO_KEY = (
    f"name ISNULL AND (row_key ISNULL OR row_id IN (SELECT id FROM rows WHERE unicode(rows.key) = {ord(UNKEYED)}))"
)
_EARLIER = "SELECT id, coalesce(made, run), arguments, after FROM calls"
_ADVICE = {
    Likeness.SPELLING: "If it is the same write, give it `key=`, or spell it as before.",
    Likeness.TIME_OR_ID: (
        'Say what a row is, with `key="id"` on `map` or `with_options(key=...)`; or keep the value, with `agent.once`.'
    ),
    Likeness.SHARED_ARGUMENT: 'To send only the rest, say what a row is, as in `key="id"`.',
    Likeness.SWAPPED_ANSWER: (
        "Identical calls were answered from memory in another order than before. Run the rows in their earlier order; "
        "and in a new job, keep each row's calls apart with `agent.map(function, rows, key=...)`."
    ),
}


class TooEarlyError(Exception):
    """The call would be held back, but another task of its row may be about to show that it need not be."""


class Vetting:
    """Checks one run's new writes against the earlier writes that it has not matched."""

    def __init__(
        self, job: StoredJob, run: int, matcher: CallMatcher, notify: Callable[[str], None], mask: Mask
    ) -> None:
        self._job = job
        self._store = job.store
        self._run = run
        self._matcher = matcher
        self._notify = notify
        self._mask = mask
        # By server and tool, and by whether only calls without a key count. None where all earlier writes are matched.
        self._twins: dict[tuple[str, str, bool], Twins | None] = {}
        self._rekeying = Rekeying(job, run)
        self._notified: set[tuple[str, str]] = set()
        self._had_rows = bool(job.store.read("SELECT 1 FROM calls WHERE row_key NOTNULL AND made != ? LIMIT 1", (run,)))

    def adopt(self, call: IncomingCall, identity: CallIdentity) -> StoredCall | None:
        """Find the earlier call that this one is, if the user has since changed its key or put it in a row.

        The stored call is updated to its new identity.
        """
        if not self._matcher.has_earlier_calls:
            return None
        found = self._had_no_key(call, identity)
        if found is None:
            rekeyed = self._rekeying.find(call, identity)
            found = rekeyed.id if rekeyed and rekeyed.is_same_row else None
        if found is None:
            return None
        self._rekeying.rekey(found, call, identity)
        return self._matcher.reread(found)

    def _had_no_key(self, call: IncomingCall, identity: CallIdentity) -> int | None:
        """Return the id of the earlier call that this one is, if that had no key or was in no row."""
        has_key = call.options.key is not None
        is_newly_in_a_row = identity.row_key is not None and not self._had_rows
        if not (has_key or is_newly_in_a_row):
            return None
        in_its_row = [identity.row_key] if identity.row_key is not None and self._had_rows else []
        plain_key = key_of(call.server, call.tool, call.arguments, *in_its_row)
        query = "SELECT id FROM calls WHERE key = ? AND run != ? ORDER BY id LIMIT 1"
        found: int | None = next((call_id for (call_id,) in self._store.read(query, (plain_key, self._run))), None)
        if found is None and has_key and call.writes:
            twin = self._twin_of(call, identity)
            if twin and twin.is_certain and twin.likeness is not Likeness.SWAPPED_ANSWER:
                return twin.id
        return found

    def check(
        self, call: IncomingCall, identity: CallIdentity, *, in_batch: bool = False, at_once: bool = True
    ) -> None:
        """Raise McpJobError if a new write seems to repeat an earlier one.

        A lone write, or a next step after a finished run, only gives a notice and is sent.
        """
        job = self._job
        if not call.writes:
            return
        stop = job.facts.stop
        if stop and stop.run == self._run:
            raise job.error_for(stop)
        # A call that is known to have failed is no new one.
        if not self._matcher.has_earlier_calls or self._store.read(
            "SELECT 1 FROM calls WHERE key = ? AND state IN ('failed', 'notSent', 'handled') LIMIT 1", (identity.key,)
        ):
            return
        if identity.row_key is not None:
            self._check_in_row(call, identity.row_key, at_once)
        rekeyed = self._rekeying.find(call, identity)
        if rekeyed and rekeyed.has_changed:
            self._stop_for_changed_row(call, rekeyed.id)
        if rekeyed and not rekeyed.is_same_row:
            self._stop_for_other_key(call, rekeyed.id)
        in_other_step = self._rekeying.find_in_other_step(call) if identity.row_key is not None else None
        if in_other_step:
            self._stop_for_other_key(call, in_other_step)
        twin = self._twin_of(call, identity)
        if not twin:
            return
        difference = self._difference(call, twin.id)
        is_a_next_step = twin.likeness is Likeness.SHARED_ARGUMENT and job.facts.had_finished
        if in_batch or call.options.batch or not (twin.is_lone or is_a_next_step):
            job.stop(
                RunStop(
                    self._run,
                    self._reason(call, twin, difference),
                    self._advice(twin.likeness),
                    up_to_call=job.last_call_id,
                )
            )
        if (call.server, call.shown) not in self._notified:
            self._notified.add((call.server, call.shown))
            self._notify(
                f"Job `{job.name}` sends {call.server}.{call.shown} again. It differs from an earlier run's: "
                f"{difference}. To send it only once, give it `with_options(key=...)`."
            )

    def _stop_for_other_key(self, call: IncomingCall, call_id: int) -> NoReturn:
        job = self._job
        reason = (
            f"A new call of {call.server}.{call.shown} has the arguments of an earlier run's call {call_id}, "
            "whose row was known by another `key`."
        )
        advice = (
            "If they are the same rows, keep the earlier `key`, or add columns to it. "
            f"To send such calls as new ones, run `{job.command('accept')}`."
        )
        self._stop(reason, advice)

    def _stop_for_changed_row(self, call: IncomingCall, call_id: int) -> NoReturn:
        job = self._job
        reason = (
            f"A new call of {call.server}.{call.shown} is for the row of an earlier run's call {call_id}, which "
            f"another kind of map or `key` made: {self._difference(call, call_id)}."
        )
        advice = (
            "If the row was edited, run the job once with its earlier values, or keep the earlier `key` and map. "
            f"To send such calls as new ones, run `{job.command('accept')}`."
        )
        self._stop(reason, advice)

    def stop_for_second_map(self, stored_arguments: dict[str, Any], call: IncomingCall) -> NoReturn:
        job = self._job
        before, now = (self._mask(value, call.server) for value in (stored_arguments, call.arguments))
        difference = describe_difference(before, now, call.hidden)
        reason = (
            f"This map of {call.server}.{call.shown} would send nothing, since an earlier run has finished rows with "
            f"all of its keys. But an argument that they share differs: {difference}."
        )
        advice = (
            "If it is another step, give it another job name. "
            f"To leave these rows as they were sent, run `{job.command('accept')}`."
        )
        self._stop(reason, advice)

    def stop_for_taken_key(self, call: IncomingCall, call_id: int) -> NoReturn:
        job = self._job
        reason = (
            f"This call of {call.server}.{call.shown} was done in an earlier run, as call {call_id}. But before it, "
            "this run made another with that call's key, which passed for an edited row and was not sent."
        )
        advice = (
            'Keep the earlier `key` here, and give the new step its own, as in `key=lambda row: ["close", row["id"]]`. '
            f"If the row was only edited, run `{job.command('accept')}`."
        )
        self._stop(reason, advice)

    def _stop(self, reason: str, advice: str) -> NoReturn:
        """Stop the run. If the user accepts that, the calls that are stored so far are not compared again."""
        self._job.stop(RunStop(self._run, reason, advice, up_to_call=self._job.last_call_id))

    def _reason(self, call: IncomingCall, twin: Twin, difference: str) -> str:
        name = f"{call.server}.{call.shown}"
        if twin.likeness is Likeness.SHARED_ARGUMENT:
            return f"The finished rows of {name} differ from this run's, and would be resent: {difference}."
        return f"A new call of {name} looks like an earlier run's call {twin.id}, and would repeat it: {difference}."

    def _advice(self, likeness: Likeness) -> str:
        return f"{_ADVICE[likeness]} To send such calls as new ones, run `{self._job.command('accept')}`."

    def _check_in_row(self, call: IncomingCall, row_key: str, at_once: bool) -> None:
        """Hold a row back if it wrote with this tool in an earlier run, and this run has not matched that write."""
        job = self._job
        unmatched = self._store.read(
            f"SELECT id, row_id, name, arguments, state FROM calls WHERE row_key = ? AND server = ? AND tool = ? "
            f"AND {_MAY_HAVE_RUN} AND run != ? AND id > ?",
            (row_key, call.server, call.shown, self._run, job.facts.accepted_calls),
        )
        for call_id, row_id, key, arguments, state in unmatched:
            if self._repeats_step(call, row_id, key, arguments):
                if not at_once:
                    raise TooEarlyError
                reason = (
                    f"This row has called {call.server}.{call.shown} in an earlier run, as call {call_id}, and would "
                    f"now do so again: {self._difference(call, call_id)}."
                )
                advice = (
                    "If the row was edited, finish it with its earlier values first. "
                    "If it is the same write, give it `with_options(key=...)`, or keep the value with `agent.once`. "
                    f"To send it as a new one, run `{job.command('accept')}`."
                )
                if job.facts.stop is None:
                    job.facts.stop = RunStop(0, reason, advice, up_to_call=job.last_call_id)
                    job.save_facts()
                error = McpJobError(f"Job `{job.name}` holds a row back. {reason}\n{advice}")
                attach(error, Outcome(Ending.EARLIER_DOUBT if state == Stored.SENT else Ending.REFUSED))
                raise error

    def _repeats_step(self, call: IncomingCall, row_id: int | None, key: str | None, arguments: bytes) -> bool:
        """Return whether a call seems to be an earlier write of this tool, made for a row with the same key."""
        if call.options.key is not None:
            return key is None and self._was_edited(row_id, call.options.row)
        if key is None and row_id == call.options.row:
            return True
        # It had a key of its own, or is another map's, whose rows may have the same keys.
        is_alike = differ_by_accident(msgspec.json.decode(arguments), call.arguments)
        return is_alike or self._was_edited(row_id, call.options.row)

    def _was_edited(self, earlier_row: int | None, row: int | None) -> bool:
        """Return whether two maps' rows have the same columns and other values, as after an edit and a rename."""
        stored = self._store.read("SELECT content FROM rows WHERE id IN (?, ?)", (earlier_row, row))
        contents = [msgspec.json.decode(content) for (content,) in stored]
        if len(contents) != 2 or not all(isinstance(content, dict) for content in contents):
            return False
        return bool(contents[0].keys() == contents[1].keys() and contents[0] != contents[1])

    def _twin_of(self, call: IncomingCall, identity: CallIdentity) -> Twin | None:
        """Find the unmatched earlier write that this new one seems to repeat, or return None."""
        if identity.row_key is not None and self._had_rows:
            return self._only_write_of_its_row(call, identity.row_key) if call.options.key is not None else None
        # Two calls with different keys are different, however alike they look.
        only_plain = call.options.key is not None or identity.row_key is not None
        which = call.server, call.shown, only_plain
        if which not in self._twins:
            unmatched, matched = (partial(self._earlier, *which, is_matched) for is_matched in (False, True))
            self._twins[which] = Twins(unmatched, matched) if next(unmatched(), None) else None
        twins = self._twins[which]
        if twins is None:
            return None
        # An identical call is no twin: the matcher has found it to be another task's.
        load, doubtful = partial(self._load, identity.key), self._matcher.doubtful_words
        swapped = twins.find_swapped(call.arguments, doubtful, load) if doubtful else None
        return swapped or twins.find(call.arguments, load)

    def _only_write_of_its_row(self, call: IncomingCall, row_key: str) -> Twin | None:
        """Return the row's unmatched earlier write with this tool. It is certain only if there is just one."""
        unmatched = self._store.read(
            f"SELECT id FROM calls WHERE row_key = ? AND row_id = ? AND server = ? AND tool = ? AND {_MAY_HAVE_RUN} "
            "AND run != ? AND id > ? AND name ISNULL",
            (row_key, call.options.row, call.server, call.shown, self._run, self._job.facts.accepted_calls),
        )
        return Twin(unmatched[0][0], Likeness.TIME_OR_ID, is_certain=len(unmatched) == 1) if unmatched else None

    def _earlier(self, server: str, tool: str, only_plain: bool, is_matched: bool) -> Iterator[Earlier]:
        """Yield a tool's earlier writes that this run has matched, or those that it has not."""
        condition = f"server = ? AND tool = ? AND {_MAY_HAVE_RUN} AND made IS NOT ? AND (run = ?) = ? AND id > ?"
        if only_plain:
            condition += " AND name ISNULL AND row_key ISNULL"
        values = server, tool, self._run, self._run, is_matched, self._job.facts.accepted_calls
        return map(_as_earlier, self._store.scan(f"{_EARLIER} WHERE {condition}", values))

    def _load(self, unless_key: bytes, call_id: int) -> Earlier | None:
        """Load an earlier write, unless this run has matched it or it has the key `unless_key`."""
        found = self._store.read(f"{_EARLIER} WHERE id = ? AND run != ? AND key != ?", (call_id, self._run, unless_key))
        return _as_earlier(found[0]) if found else None

    def _difference(self, call: IncomingCall, call_id: int) -> str:
        """Describe how a call's arguments differ from a stored call's, with secrets masked."""
        [(stored,)] = self._store.read("SELECT arguments FROM calls WHERE id = ?", (call_id,))
        before, now = (self._mask(value, call.server) for value in (msgspec.json.decode(stored), call.arguments))
        return describe_difference(before, now, call.hidden)

    def left_out(self) -> str | None:
        """Return a notice if this run made new writes but never repeated some of the earlier ones; or None."""
        if not self._matcher.has_earlier_calls:
            return None
        earlier = f"FROM calls WHERE {_MAY_HAVE_RUN} AND {_HAS_NO_KEY} AND run != ?1"
        [(left_out, tool)] = self._store.read(f"SELECT count(*), min(server || '.' || tool) {earlier}", (self._run,))
        # A write with a key can only repeat one without if the user has just given that tool's rows their keys.
        may_repeat = f"({_HAS_NO_KEY} OR (server, tool) IN (SELECT server, tool {earlier}))"
        query = f"SELECT count(*) FROM calls WHERE {_MAY_HAVE_RUN} AND made = ?1 AND {may_repeat}"
        [(new,)] = self._store.read(query, (self._run,))
        if not (new and left_out):
            return None
        return (
            f"Job `{self._job.name}` sent {count_of(new, 'new write')}, and left out {left_out:,} that an "
            f"earlier run made, such as one of {tool}. If those were meant to be the same, check whether something "
            "was written twice, and give such calls a `key`."
        )


def _as_earlier(found: tuple[int, int, bytes, int]) -> Earlier:
    call_id, run, arguments, after = found
    return Earlier(call_id, run, msgspec.json.decode(arguments), after)


def describe_difference(before: Any, now: Any, hidden: Collection[str] = ()) -> str:
    """Describe up to three differences between two sets of arguments: "`note` was 10:02, and is now 10:41"."""
    old, new = fields_of(before), fields_of(now)
    changes = []
    for path in changed_paths(old, new)[:3]:
        if path.partition(".")[0] in hidden:
            changes.append("an argument that the profile sets has changed")
        else:
            was, is_now = (f'"{one_line(side[path], 120)}"' if path in side else "not given" for side in (old, new))
            changes.append(f"`{one_line(path, 60) or 'it'}` was {was}, and is now {is_now}")
    return "; ".join(changes) or "the values are the same, though their type or the call's key is not"
