"""Finds the stored call that matches a new one. Each stored call matches at most one call of a run."""

from collections import Counter

import msgspec

from codemode.jobs.calls import SELECT_STORED_CALL, CallIdentity, IncomingCall, StoredCall
from codemode.jobs.job import StoredJob
from codemode.jobs.twins import holds_time_or_id, words_in

_MAX_CURSORS = 2048
_MAX_DOUBTFUL_WORDS = 200_000
_WAS_SENT = "state IN ('sent', 'done', 'skipped')"
_MAX_PLAIN_BYTES = 32 * 1024


class PlainCall(msgspec.Struct, gc=False):
    """A stored call that is done, with its arguments and its result as JSON."""

    id: int
    time: float
    arguments: bytes
    body: bytes


class CallMatcher:
    """Matches one run's calls to stored calls. A stored call is marked as used by setting its `run`."""

    def __init__(self, job: StoredJob, run: int) -> None:
        self._job = job
        self._store = job.store
        self._run = run
        self.has_earlier_calls = bool(job.store.read("SELECT 1 FROM calls WHERE run != ? LIMIT 1", (run,)))
        # The words of answers that may have been another task's, each with its call's id.
        self.doubtful_words: dict[str, int] = {}
        # For recent keys, the id up to which all are used. Without it, n identical calls would take n * n steps.
        self._cursors: dict[bytes, int] = {}
        self._rollbacks = job.store.rollbacks
        self._redone: list[int] = []
        # The entry that was found last, if it was one of several identical ones; with another of those, if any.
        self._in_doubt: dict[int, int | None] = {}

    def find(self, call: IncomingCall, identity: CallIdentity) -> StoredCall | None:
        """Find the stored call that matches this one, without marking it as used.

        With a key, that is the call of that key. For a resend, it is one whose result was never received. Otherwise it
        is an identical call of an earlier run that this run has not used.
        """
        if self._rollbacks != self._store.rollbacks:
            self._rollbacks, self._cursors, self._redone = self._store.rollbacks, {}, []
        if call.options.key is not None:
            return self._first("key = ?", identity.key)
        if call.options.again:
            lost = self._never_received(identity.key)
            if lost:
                return lost
        return self._unused(call, identity.key) if self.has_earlier_calls else None

    def use(self, entry: StoredCall, call: IncomingCall, identity: CallIdentity) -> None:
        """Mark a stored call as used by this run, so that no other call matches it."""
        self._store.write(
            "UPDATE calls SET run = ?, heard = 1, row_id = ? WHERE id = ?", (self._run, call.options.row, entry.id)
        )
        if call.options.again:
            self._redone.append(entry.id)

    def take_plain(self, keys: list[bytes]) -> dict[bytes, PlainCall]:
        """Find and use the stored calls for many rows of a map at once, where there is nothing to decide.

        That is so if a key belongs to one row and to one stored call, which is done and has a small result.
        """
        single = [key for key, count in Counter(keys).items() if count == 1]
        query = (
            "SELECT key, calls.id, time, arguments, body FROM calls JOIN endings USING (id) "
            f"WHERE key IN ({','.join('?' * len(single))}) AND state = 'done' AND run != ? AND after = 0 "
            "AND length(body) <= ? "
            "AND NOT EXISTS (SELECT 1 FROM calls AS other WHERE other.key = calls.key AND other.id != calls.id)"
        )
        found = self._store.read(query, (*single, self._run, _MAX_PLAIN_BYTES))
        plain = {key: PlainCall(*fields) for key, *fields in found}
        if plain:
            ids = ",".join([str(call.id) for call in plain.values()])
            self._store.write(f"UPDATE calls SET run = ?, heard = 1, row_id = NULL WHERE id IN ({ids})", (self._run,))
        return plain

    def release_row(self, row_id: int, calls_key: str) -> None:
        """Let a row's calls be matched again, as if an earlier run had made them. The row is being run again."""
        statement = "UPDATE calls SET run = ? WHERE row_key = ? AND row_id = ? AND run = ?"
        if self._store.write(statement, (-self._run, calls_key, row_id, self._run)).rowcount:
            self.has_earlier_calls, self._cursors = True, {}

    def reread(self, call_id: int) -> StoredCall | None:
        return self._first("id = ?", call_id)

    def take_failed(self, call: IncomingCall, identity: CallIdentity) -> StoredCall | None:
        """Find and use an identical write that failed in an earlier run."""
        entry = self._first("key = ? AND abs(run) != ? AND state = 'failed' AND writes", identity.key, self._run)
        if entry:
            self.use(entry, call, identity)
        return entry

    def _first(self, condition: str, *values: object) -> StoredCall | None:
        """Return the oldest stored call that meets an SQL condition, or None."""
        found = self._store.read(f"{SELECT_STORED_CALL} WHERE {condition} ORDER BY id LIMIT 1", values)
        return StoredCall(*found[0]) if found else None

    def _never_received(self, key: bytes) -> StoredCall | None:
        """Find an identical call whose result its caller never received."""
        taken = ",".join(map(str, self._redone))
        return self._first(f"key = ? AND (state = 'sent' OR NOT heard) AND {_WAS_SENT} AND id NOT IN ({taken})", key)

    def _unused(self, call: IncomingCall, key: bytes) -> StoredCall | None:
        """Find an identical call of an earlier run that this run has not used.

        Of several, prefer the one that followed the same call as this one, and else take the oldest. If the choice is
        in doubt, that is noted for `note_answer`.
        """
        cursor, after = self._cursors.get(key, 0), call.options.after
        query = f"{SELECT_STORED_CALL} WHERE key = ? AND id > ? AND run != ? AND {_WAS_SENT} ORDER BY id LIMIT 2"
        candidates = [StoredCall(*found) for found in self._store.read(query, (key, cursor, self._run))]
        if not candidates:
            return None
        chosen = oldest = candidates[0]
        has_identical = len(candidates) > 1 or key in self._cursors
        if has_identical:
            if len(self._cursors) >= _MAX_CURSORS:
                self._cursors.clear()
            self._cursors[key] = oldest.id - 1
        if oldest.after != after and after and has_identical:
            # The `+` keeps SQLite to the index of previous calls, since this key may have thousands.
            follower = self._first(
                f"after = ? AND after > 0 AND +key = ? AND run != ? AND {_WAS_SENT}", after, key, self._run
            )
            if follower is None and self._is_for_a_new_row(call, key):
                return None
            chosen = follower or oldest
        if has_identical or chosen.after != after:
            other = self._first("key = ? AND id != ? AND state = 'done'", key, chosen.id)
            self._in_doubt = {chosen.id: other and other.id}
        return chosen

    def _is_for_a_new_row(self, call: IncomingCall, key: bytes) -> bool:
        """Return whether this call belongs to a new row, and so must not take an earlier row's answer.

        That is so if it is made once after each call of another tool, and now follows a new such call.
        """
        query = "SELECT server, tool, arguments, made FROM calls WHERE id = ?"
        previous = self._store.read(query, (call.options.after,))
        if not previous or previous[0][3] != self._run:
            return False
        server, tool, arguments, _ = previous[0]
        if (server, tool) == (call.server, call.shown) or holds_time_or_id(msgspec.json.decode(arguments)):
            return False
        before_others = self._store.read(
            "SELECT previous.server, previous.tool, previous.key FROM calls LEFT JOIN calls AS previous "
            "ON previous.id = calls.after WHERE calls.key = ? ORDER BY calls.id LIMIT 2",
            (key,),
        )
        are_alike = all((other_server, other_tool) == (server, tool) for other_server, other_tool, _ in before_others)
        return are_alike and len({other_key for _, _, other_key in before_others}) == 2

    def note_answer(self, entry: StoredCall, body: bytes) -> None:
        """Remember the words that set this answer apart from those of identical calls, if the match was in doubt.

        A later write that holds one of them may be carrying it to the wrong row.
        """
        if entry.id not in self._in_doubt or len(self.doubtful_words) > _MAX_DOUBTFUL_WORDS:
            return
        words = _words_in_body(body)
        if other := self._in_doubt.pop(entry.id):
            words -= _words_in_body(self._store.read("SELECT body FROM endings WHERE id = ?", (other,))[0][0])
        self.doubtful_words.update(dict.fromkeys(words, entry.id))


def _words_in_body(body: bytes) -> set[str]:
    return words_in(bytes(body).decode(errors="replace").replace("\\n", " "))
