"""The rows of `agent.map`: which have finished, and what their function returned."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from codemode.errors import McpArgumentError
from codemode.jobs.formats import RunStop
from codemode.jobs.job import StoredJob
from codemode.jobs.matching import CallMatcher
from codemode.jobs.rekeying import are_related, parts_of
from codemode.jobs.twins import Earlier, Twin, Twins
from codemode.jobs.vetting import Mask, describe_difference
from codemode.schema.canonical import canonical_json
from codemode.wire.jobs import UNKEYED, RowEnd, RowInput, RowStart

_HAS_WRITTEN = "EXISTS (SELECT 1 FROM calls WHERE row_key = calls_key AND writes AND state IN ('sent', 'done'))"
_MAX_VERSIONS = 100

# By one part of a key, and then by how many parts it has: the rows' ids and keys.
_ByKeyPart = dict[str, dict[int, list[tuple[int, str]]]]


def _with_wider_key(key: str, earlier: _ByKeyPart) -> int | None:
    """Return the id of an earlier row that would have this key, if columns were dropped from its own."""
    parts = parts_of(key)
    by_size = min((earlier.get(part, {}) for part in parts), key=lambda rows: sum(map(len, rows.values())), default={})
    wider = (row for size, rows in by_size.items() if size > len(parts) for row in rows)
    return next((row_id for row_id, other in wider if are_related(key, other)), None)


class StoredRows:
    """The stored rows of `agent.map`, for one run. A `step` is the name of one map within the job."""

    def __init__(self, job: StoredJob, run: int, matcher: CallMatcher, mask: Mask) -> None:
        self._matcher = matcher
        self._job = job
        self._store = job.store
        self._run = run
        self._mask = mask
        self._earlier_versions = dict(job.facts.versions)
        # By step: its earlier rows that had no key of the user's.
        self._unkeyed: dict[str, Twins | None] = {}
        # By step and the number of columns in its key: the earlier rows whose keys have more or fewer, by content.
        self._rekeyed: dict[tuple[str, int], dict[bytes, list[tuple[int, str]]]] = {}

    def calls_key(self, row_id: int | None) -> str | None:
        """Return the key under which a row's calls are stored, or None for a call that is in no row."""
        if row_id is None:
            return None
        found = self._store.peek("SELECT calls_key FROM rows WHERE id = ?", (row_id,))
        if not found:
            raise McpArgumentError(f"Job `{self._job.name}` has lost this call's row. Nothing was sent. Run it again.")
        return str(found[0][0])

    def begin(self, step: str, rows: list[RowInput], version: str | None = None) -> list[RowStart]:
        """Return what the job knows of each row. `version` is that of the function which would run them."""
        started = [self._begin(step, row) for row in rows]
        if version is None:
            return started
        earlier = self._earlier_versions.get(step)
        if earlier and version not in earlier:
            for row in started:
                row.by_other_code = row.finished
        if not all(row.finished for row in started):
            self._note_version(step, version)
        return started

    def _note_version(self, step: str, version: str) -> None:
        versions = self._job.facts.versions
        if version not in versions.get(step, ()):
            versions[step] = [*versions.get(step, ()), version][-_MAX_VERSIONS:]
            self._job.save_facts()

    def _begin(self, step: str, row: RowInput) -> RowStart:
        """Find or add a row, mark it as part of this run, and return its stored value if it has finished."""
        content = canonical_json(row.content)
        query = "SELECT id, content, value, time, calls_key FROM rows WHERE step = ? AND key = ?"
        found = self._store.read(query, (step, row.key))
        earlier_id = None if found else self._under_another_key(step, row, content)
        if earlier_id:
            self._store.write("UPDATE rows SET key = ? WHERE id = ?", (row.key, earlier_id))
            found = self._store.read(query, (step, row.key))
        if not found:
            values = step, row.key, content, self._run, self._run, time.time(), row.key
            added = self._store.write("INSERT INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL)", values)
            return RowStart(added.lastrowid or 0)
        row_id, before, value, when, calls_key = found[0]
        if value is None:
            self._store.write("UPDATE rows SET run = ?, content = ? WHERE id = ?", (self._run, content, row_id))
            self._matcher.release_row(row_id, calls_key)
            return RowStart(row_id)
        self._store.write("UPDATE rows SET run = ? WHERE id = ?", (self._run, row_id))
        # Or an identical call of another step would be answered by one of these.
        self._store.write(
            "UPDATE calls SET run = ? WHERE row_key = ? AND row_id = ? AND state != 'failed'",
            (self._run, calls_key, row_id),
        )
        return RowStart(row_id, True, before != content, msgspec.json.decode(value), when)

    def _under_another_key(self, step: str, row: RowInput, content: bytes) -> int | None:
        """Return the id of the earlier row that this one surely is, though the user has changed the `key`."""
        if row.key.startswith(UNKEYED):
            return None
        twin = self._unkeyed_twin(step, row)
        return twin.id if twin else self._with_other_columns(step, row, content)

    def _with_other_columns(self, step: str, row: RowInput, content: bytes) -> int | None:
        """Find an unchanged earlier row whose key was this one's, with columns added or dropped."""
        # A row that cannot be stored has no content, so nothing shows that it is unchanged.
        if row.content is None:
            return None
        columns = len(parts_of(row.key))
        if (step, columns) not in self._rekeyed:
            index = self._rekeyed[step, columns] = {}
            query = "SELECT id, key, content FROM rows WHERE step = ? AND run != ?"
            for row_id, key, stored in self._store.scan(query, (step, self._run)):
                if len(parts_of(key)) != columns:
                    index.setdefault(stored, []).append((row_id, key))
        candidates = self._rekeyed[step, columns].get(content, [])
        return next((row_id for row_id, key in candidates if are_related(key, row.key) and self._load(row_id)), None)

    def _unkeyed_twin(self, step: str, row: RowInput) -> Twin | None:
        """Find the earlier row without a key that this one surely is, if the user has only now given rows a key."""
        if step not in self._unkeyed:
            self._unkeyed[step] = self._twins(
                step, f"unicode(key) = {ord(UNKEYED)} AND (value NOTNULL OR {_HAS_WRITTEN})"
            )
        twins = self._unkeyed[step]
        twin = twins and twins.find(row.content, self._load)
        return twin if twin and twin.is_certain else None

    def vet(self, step: str) -> None:
        """Stop the run if a row that has yet to begin looks like an earlier one, which this run does not have."""
        twins = self._twins(step, _HAS_WRITTEN)
        if twins is None:
            return
        by_key_part = self._by_key_part(step)
        query = f"SELECT key, content FROM rows WHERE step = ? AND run = ? AND value ISNULL AND NOT {_HAS_WRITTEN}"
        for key, stored in self._store.read(query, (step, self._run)):
            content = msgspec.json.decode(stored)
            twin = twins.find(content, self._load)
            earlier_id = twin.id if twin else _with_wider_key(key, by_key_part)
            earlier = self._load(earlier_id) if earlier_id else None
            if earlier:
                self._stop(earlier.arguments, content, had_key=not self._was_unkeyed(earlier.id))

    def _by_key_part(self, step: str) -> _ByKeyPart:
        """Index the unmatched earlier rows that have written, and whose key is a list of columns."""
        index: _ByKeyPart = {}
        query = f"SELECT id, key FROM rows WHERE step = ? AND run != ? AND id > ? AND key LIKE '[%' AND {_HAS_WRITTEN}"
        for row_id, key in self._store.scan(query, (step, self._run, self._job.facts.accepted_rows)):
            parts = parts_of(key)
            for part in set(parts):
                index.setdefault(part, {}).setdefault(len(parts), []).append((row_id, key))
        return index

    def _was_unkeyed(self, row_id: int) -> bool:
        [(key,)] = self._store.read("SELECT key FROM rows WHERE id = ?", (row_id,))
        return bool(key.startswith(UNKEYED))

    def _stop(self, before: Any, now: Any, *, had_key: bool) -> None:
        """Stop the run, saying how the new row differs from the earlier one that it resembles."""
        job = self._job
        difference = describe_difference(self._mask(before, ""), self._mask(now, ""))
        reason = f"A new row looks like one of an earlier run, and would repeat its writes: {difference}."
        what_to_do = "Keep the earlier `key`" if had_key else 'Say what a row is, as in `key="id"`'
        advice = f"{what_to_do}. To run such rows as new ones, run `{job.command('accept')}`."
        [(last_row,)] = self._store.read("SELECT max(id) FROM rows WHERE run != ?", (self._run,))
        job.stop(RunStop(self._run, reason, advice, up_to_row=last_row))

    def _twins(self, step: str, condition: str) -> Twins | None:
        """Index the earlier rows that this run has not matched, or return None if there are none."""
        unmatched, matched = (partial(self._earlier, step, condition, is_matched) for is_matched in (False, True))
        return Twins(unmatched, matched) if next(unmatched(), None) else None

    def _earlier(self, step: str, condition: str, is_matched: bool) -> Iterator[Earlier]:
        """Yield the rows that this run has matched, or those that it has not, of those that meet `condition`."""
        # One that was met under a new key does not show that its content is the same on every run.
        if is_matched:
            condition += " AND key = calls_key"
        query = f"SELECT id, made, content FROM rows WHERE step = ? AND (run = ?) = ? AND id > ? AND {condition}"
        for row_id, run, content in self._store.scan(
            query, (step, self._run, is_matched, self._job.facts.accepted_rows)
        ):
            yield Earlier(row_id, run, msgspec.json.decode(content))

    def _load(self, row_id: int) -> Earlier | None:
        """Load an earlier row, or return None if this run has matched it by now."""
        found = self._store.read("SELECT made, content FROM rows WHERE id = ? AND run != ?", (row_id, self._run))
        return Earlier(row_id, found[0][0], msgspec.json.decode(found[0][1])) if found else None

    def end(self, rows: list[RowEnd]) -> None:
        """Store the values of finished rows, and mark the failures that their functions caught as handled."""
        for row in rows:
            value = msgspec.json.encode(row.value)
            self._store.write("UPDATE rows SET value = ?, time = ? WHERE id = ?", (value, time.time(), row.id))
            if self._job.may_have_failures:
                self._store.write(
                    "UPDATE calls SET state = 'handled' WHERE row_key = (SELECT calls_key FROM rows WHERE id = ?1) "
                    "AND row_id = ?1 AND state IN ('failed', 'notSent')",
                    (row.id,),
                )
