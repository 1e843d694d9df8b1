"""Looks at each write that a job has no memory of, and stops the run if it seems to repeat an earlier one."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

import msgspec

from codemode.base.text import one_line
from codemode.delivery.outcome import Ending, Outcome, attach
from codemode.errors import McpJobError
from codemode.jobs.calls import Asked, Entry, Identity
from codemode.jobs.formats import Stop, key_of
from codemode.jobs.job import Job
from codemode.jobs.matching import Matcher
from codemode.jobs.twins import Earlier, Likeness, Twin, Twins, changed_paths, differ_by_accident, fields_of

# Takes the secrets of a server out of a JSON value.
Mask = Callable[[Any, str], Any]
_MAY_HAVE_RUN = "writes AND state IN ('sent', 'done')"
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
    def __init__(self, job: Job, run: int, matcher: Matcher, notify: Callable[[str], None], mask: Mask) -> None:
        self._job = job
        self._store = job.store
        self._run = run
        self._matcher = matcher
        self._notify = notify
        self._mask = mask
        # By server and tool, and by whether only calls without a key count. None where no earlier write is unmet.
        self._twins: dict[tuple[str, str, bool], Twins | None] = {}
        self._told: set[tuple[str, str]] = set()
        self._had_rows = bool(job.store.read("SELECT 1 FROM calls WHERE row_key NOTNULL AND made != ? LIMIT 1", (run,)))

    def adopt(self, asked: Asked, identity: Identity) -> Entry | None:
        """The earlier call that this one stands for, if the user has since given it a key, or put it in a row."""
        has_key = asked.options.key is not None
        if not self._matcher.has_earlier_calls or not (
            has_key or (identity.row_key is not None and not self._had_rows)
        ):
            return None
        in_its_row = [identity.row_key] if identity.row_key is not None and self._had_rows else []
        plain_key = key_of(asked.server, asked.tool, asked.arguments, *in_its_row)
        query = "SELECT id FROM calls WHERE key = ? AND run != ? ORDER BY id LIMIT 1"
        found = next((call_id for (call_id,) in self._store.read(query, (plain_key, self._run))), None)
        if found is None and has_key and asked.writes and (twin := self._twin_of(asked, identity)):
            found = twin.id if twin.is_certain and twin.likeness is not Likeness.SWAPPED_ANSWER else None
        if found is None:
            return None
        self._store.write(
            "UPDATE calls SET key = ?, name = ?, row_key = ? WHERE id = ?",
            (identity.key, asked.options.key, identity.row_key, found),
        )
        return self._matcher.reread(found)

    def check(self, asked: Asked, identity: Identity, *, in_batch: bool = False, at_once: bool = True) -> None:
        """Raise McpJobError if a new write may not be sent."""
        job = self._job
        if not asked.writes:
            return
        if (stop := job.facts.stop) and stop.run == self._run:
            raise job.error_for(stop)
        # A call that is known to have failed is no new one.
        if not self._matcher.has_earlier_calls or self._store.read(
            "SELECT 1 FROM calls WHERE key = ? AND state IN ('failed', 'notSent', 'handled') LIMIT 1", (identity.key,)
        ):
            return
        if identity.row_key is not None and asked.options.key is None:
            self._check_in_row(asked, identity.row_key, at_once)
        if not (twin := self._twin_of(asked, identity)):
            return
        difference = self._difference(asked, twin.id)
        is_a_next_step = twin.likeness is Likeness.SHARED_ARGUMENT and job.facts.had_finished
        if in_batch or asked.options.batch or not (twin.is_lone or is_a_next_step):
            job.stop(
                Stop(
                    self._run,
                    self._reason(asked, twin, difference),
                    self._advice(twin.likeness),
                    up_to_call=job.last_call_id,
                )
            )
        if (asked.server, asked.shown) not in self._told:
            self._told.add((asked.server, asked.shown))
            self._notify(
                f"Job `{job.name}` sends {asked.server}.{asked.shown} again. It differs from an earlier run's: "
                f"{difference}. To send it only once, give it `with_options(key=...)`."
            )

    def _reason(self, asked: Asked, twin: Twin, difference: str) -> str:
        name = f"{asked.server}.{asked.shown}"
        if twin.likeness is Likeness.SHARED_ARGUMENT:
            return f"The finished rows of {name} differ from this run's, and would be resent: {difference}."
        return f"A new call of {name} looks like an earlier run's call {twin.id}, and would repeat it: {difference}."

    def _advice(self, likeness: Likeness) -> str:
        return f"{_ADVICE[likeness]} To send such calls as new ones, run `{self._job.command('accept')}`."

    def _check_in_row(self, asked: Asked, row_key: str, at_once: bool) -> None:
        """Hold a row back that has already made a write with this tool, which it has not come to in this run."""
        job = self._job
        unmet = self._store.read(
            f"SELECT id, row_id, arguments FROM calls WHERE row_key = ? AND server = ? AND tool = ? "
            f"AND {_MAY_HAVE_RUN} AND run != ? AND id > ? AND name ISNULL",
            (row_key, asked.server, asked.shown, self._run, job.facts.accepted_calls),
        )
        for call_id, row_id, arguments in unmet:
            # Another map of the job may have rows with the same keys.
            if row_id == asked.options.row or differ_by_accident(msgspec.json.decode(arguments), asked.arguments):
                if not at_once:
                    raise TooEarlyError
                reason = (
                    f"This row has called {asked.server}.{asked.shown} in an earlier run, as call {call_id}, and would "
                    f"now do so again: {self._difference(asked, call_id)}."
                )
                advice = (
                    "If it is the same write, give it `with_options(key=...)`, or keep the value with `agent.once`. "
                    f"To send it as a new one, run `{job.command('accept')}`."
                )
                if job.facts.stop is None:
                    job.facts.stop = Stop(0, reason, advice, up_to_call=job.last_call_id)
                    job.save_facts()
                error = McpJobError(f"Job `{job.name}` holds a row back. {reason}\n{advice}")
                attach(error, Outcome(Ending.REFUSED))
                raise error

    def _twin_of(self, asked: Asked, identity: Identity) -> Twin | None:
        if identity.row_key is not None and self._had_rows:
            return self._only_write_of_its_row(asked, identity.row_key) if asked.options.key is not None else None
        # Two calls with different keys are different, however alike they look.
        only_plain = asked.options.key is not None or identity.row_key is not None
        which = asked.server, asked.shown, only_plain
        if which not in self._twins:
            unmet, met = (partial(self._earlier, *which, is_met) for is_met in (False, True))
            self._twins[which] = Twins(unmet, met) if next(unmet(), None) else None
        if (twins := self._twins[which]) is None:
            return None
        # An identical call is no twin: the matcher has found it to be another task's.
        load, doubtful = partial(self._load, identity.key), self._matcher.doubtful_words
        swapped = twins.find_swapped(asked.arguments, doubtful, load) if doubtful else None
        return swapped or twins.find(asked.arguments, load)

    def _only_write_of_its_row(self, asked: Asked, row_key: str) -> Twin | None:
        unmet = self._store.read(
            f"SELECT id FROM calls WHERE row_key = ? AND row_id = ? AND server = ? AND tool = ? AND {_MAY_HAVE_RUN} "
            "AND run != ? AND id > ? AND name ISNULL",
            (row_key, asked.options.row, asked.server, asked.shown, self._run, self._job.facts.accepted_calls),
        )
        return Twin(unmet[0][0], Likeness.TIME_OR_ID, is_certain=len(unmet) == 1) if unmet else None

    def _earlier(self, server: str, tool: str, only_plain: bool, is_met: bool) -> Iterator[Earlier]:
        condition = f"server = ? AND tool = ? AND {_MAY_HAVE_RUN} AND made IS NOT ? AND (run = ?) = ? AND id > ?"
        if only_plain:
            condition += " AND name ISNULL AND row_key ISNULL"
        values = server, tool, self._run, self._run, is_met, self._job.facts.accepted_calls
        return map(_as_earlier, self._store.scan(f"{_EARLIER} WHERE {condition}", values))

    def _load(self, unless_key: bytes, call_id: int) -> Earlier | None:
        found = self._store.read(f"{_EARLIER} WHERE id = ? AND run != ? AND key != ?", (call_id, self._run, unless_key))
        return _as_earlier(found[0]) if found else None

    def _difference(self, asked: Asked, call_id: int) -> str:
        [(stored,)] = self._store.read("SELECT arguments FROM calls WHERE id = ?", (call_id,))
        before, now = (self._mask(value, asked.server) for value in (msgspec.json.decode(stored), asked.arguments))
        return describe_difference(before, now, asked.hidden)

    def left_out(self) -> str | None:
        """The notice for a run that made new writes, and never came to some of the earlier ones."""
        plain = f"{_MAY_HAVE_RUN} AND name ISNULL AND row_key ISNULL"
        if not self._matcher.has_earlier_calls:
            return None
        [(new,)] = self._store.read(f"SELECT count(*) FROM calls WHERE {plain} AND made = ?", (self._run,))
        query = f"SELECT count(*), min(server || '.' || tool) FROM calls WHERE {plain} AND run != ?"
        [(left_out, tool)] = self._store.read(query, (self._run,))
        if not (new and left_out):
            return None
        return (
            f"Job `{self._job.name}` sent {new:,} new write{'s' * (new > 1)}, and left out {left_out:,} that an "
            f"earlier run made, such as one of {tool}. If those were meant to be the same, check whether something "
            "was written twice, and give such calls a `key`."
        )


def _as_earlier(found: tuple[int, int, bytes, int]) -> Earlier:
    call_id, run, arguments, after = found
    return Earlier(call_id, run, msgspec.json.decode(arguments), after)


def describe_difference(before: Any, now: Any, hidden: Collection[str] = ()) -> str:
    """Such as "`note` was 10:02, and is now 10:41"."""
    old, new = fields_of(before), fields_of(now)
    changes = []
    for path in changed_paths(old, new)[:3]:
        if path.partition(".")[0] in hidden:
            changes.append("an argument that the profile sets has changed")
        else:
            was, is_now = (f'"{one_line(side[path], 120)}"' if path in side else "not given" for side in (old, new))
            changes.append(f"`{one_line(path, 60) or 'it'}` was {was}, and is now {is_now}")
    return "; ".join(changes) or "the values are the same, though their type or the call's key is not"
