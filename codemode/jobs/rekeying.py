"""Finds an earlier write again after the user has changed what identifies a row.

Under one `key`, two rows are different however alike their writes look. But if `key="id"` becomes `key=["id", "v"]`,
or `tool.map` becomes `agent.map`, every row has a new identity. Its write would then be repeated.
"""

from collections import Counter
from typing import NamedTuple

import msgspec

from codemode.jobs.calls import CallIdentity, IncomingCall
from codemode.jobs.formats import Details, key_of
from codemode.jobs.job import StoredJob

# The key scheme of a call that is known by its row of an `agent.map`.
_IN_ROW = "row"
_PARTS = msgspec.json.Decoder(list[str])
_UNMATCHED_WRITES = "server = ? AND tool = ? AND writes AND state IN ('sent', 'done', 'skipped') AND calls.run != ?"


class Rekeyed(NamedTuple):
    """An earlier write that a new call may repeat, under another kind of key."""

    id: int
    # It has the same arguments, and its key is the new one, or the new one with columns added or dropped.
    is_same_row: bool
    # The new key would be its key too, but the arguments differ. It is an edited row, or another step for that row.
    has_changed: bool = False


class _Keying(NamedTuple):
    """How a call is identified."""

    key: str
    # What made the key, such as a map's columns. None for a key that was given to one call.
    scheme: str | None
    in_row: bool

    @property
    def kind(self) -> tuple[str | None, bool, bool]:
        """What must be equal for two keys to be comparable. `key="id"` and `key=["id"]` have one scheme."""
        return self.scheme, self.in_row, bool(self.columns) and self.key.startswith("[")

    @property
    def columns(self) -> list[str]:
        """The columns that made the key. One that a function made has none."""
        return parts_of(self.scheme) if self.scheme and self.scheme.startswith("[") else []

    def as_seen_by(self, other: "_Keying") -> object:
        """Return what identifies this row under the other's kind of key: its cells in those columns, or its key."""
        if not (other.columns and set(other.columns) <= set(self.columns)):
            return self.key
        return frozenset(cell for cell in self.cells() if cell[0] in other.columns)

    def is_same_row(self, other: "_Keying") -> bool:
        """Return whether the keys are equal, or one has all of the other's columns, with the same values."""
        if self.key == other.key:
            return True
        ours, theirs = self.cells(), other.cells()
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)

    def cells(self) -> set[tuple[str, str]]:
        """Return each column of the key with its value."""
        columns, values = self.columns, parts_of(self.key)
        # One column may itself hold a list.
        return set(zip(columns, values if len(columns) == len(values) else [self.key], strict=False))


def parts_of(key: str) -> list[str]:
    """Split a key that was made of several columns into their values."""
    try:
        return _PARTS.decode(key) if key.startswith("[") else [key]
    except ValueError:
        return [key]


def are_related(first: str, second: str) -> bool:
    """Return whether one key has all the parts of the other. That alone does not make them one row's."""
    shorter, longer = sorted((parts_of(first), parts_of(second)), key=len)
    if len(shorter) == len(longer):
        return first == second
    return Counter(shorter) <= Counter(longer)


def _keying(key: str | None, scheme: str | None, row_key: str | None) -> _Keying | None:
    if key is not None:
        return _Keying(key, scheme, row_key is not None)
    return None if row_key is None else _Keying(row_key, _IN_ROW, True)


class _Index(NamedTuple):
    """The earlier writes of one tool whose kind of key is not that of the new calls."""

    by_arguments: dict[bytes, list[tuple[int, _Keying]]]
    # By what identifies their rows under the new kind of key.
    by_row: dict[object, list[int]]


class Rekeying:
    """One run's index of the earlier writes that have another kind of key than its own."""

    def __init__(self, job: StoredJob, run: int) -> None:
        self._job = job
        self._run = run
        # By server, tool and the new call's kind of key.
        self._indexes: dict[tuple[object, ...], _Index] = {}
        # By server, tool and step; and then by a digest of the arguments and of the row's content.
        self._of_other_steps: dict[tuple[str, str, str], dict[bytes, list[tuple[int, str | None]]]] = {}

    def find(self, call: IncomingCall, identity: CallIdentity) -> Rekeyed | None:
        """Find an earlier write that this run has not matched, and that has this call's arguments or its row."""
        now = _keying(call.options.key, call.options.key_scheme, identity.row_key)
        if now is None or not call.writes:
            return None
        which = call.server, call.shown, now.kind
        if which not in self._indexes:
            self._indexes[which] = self._index(call, now)
        index = self._indexes[which]
        if not index.by_arguments:
            return None
        candidates = index.by_arguments.get(key_of(call.arguments), [])
        for call_id, before in candidates:
            if before.is_same_row(now) and self._is_unmatched(call_id):
                return Rekeyed(call_id, is_same_row=True)
        for call_id, _ in candidates:
            if self._is_in_question(call_id):
                return Rekeyed(call_id, is_same_row=False)
        for call_id in (*index.by_row.get(now.key, ()), *index.by_row.get(frozenset(now.cells()), ())):
            if self._is_in_question(call_id):
                return Rekeyed(call_id, is_same_row=False, has_changed=True)
        return None

    def _index(self, call: IncomingCall, now: _Keying) -> _Index:
        query = f"SELECT id, name, row_key, details, arguments FROM calls WHERE {_UNMATCHED_WRITES}"
        index = _Index({}, {})
        stored = self._job.store.scan(query, (call.server, call.shown, self._run))
        for call_id, key, row_key, details, arguments in stored:
            before = _keying(key, _details(details).key_scheme, row_key)
            # Rows of `agent.map` are compared with each other as rows, and not by their calls.
            if before and before.kind != now.kind and not (before.in_row and now.in_row):
                index.by_arguments.setdefault(key_of(msgspec.json.decode(arguments)), []).append((call_id, before))
                index.by_row.setdefault(before.as_seen_by(now), []).append(call_id)
        return index

    def find_in_other_step(self, call: IncomingCall) -> int | None:
        """Return the id of an unmatched write with this call's arguments, from an equal row of another `agent.map`.

        That is what a function leaves behind if it is renamed while its `key` changes.
        """
        store = self._job.store
        [(step, content)] = store.read("SELECT step, content FROM rows WHERE id = ?", (call.options.row,))
        which = call.server, call.shown, step
        if which not in self._of_other_steps:
            query = (
                "SELECT calls.id, name, arguments, content FROM calls JOIN rows ON rows.id = row_id "
                f"WHERE {_UNMATCHED_WRITES} AND step != ?"
            )
            index: dict[bytes, list[tuple[int, str | None]]] = {}
            for call_id, key, arguments, stored in store.scan(query, (call.server, call.shown, self._run, step)):
                index.setdefault(key_of(msgspec.json.decode(arguments), stored.decode()), []).append((call_id, key))
            self._of_other_steps[which] = index
        index = self._of_other_steps[which]
        for call_id, key in index.get(key_of(call.arguments, content.decode()), []) if index else []:
            # Two calls with different keys of their own are different, however alike they look.
            are_told_apart = None not in (key, call.options.key) and key != call.options.key
            if not are_told_apart and self._is_in_question(call_id):
                return call_id
        return None

    def _is_in_question(self, call_id: int) -> bool:
        """Return whether an earlier write is still unmatched, and the user has not accepted that."""
        return call_id > self._job.facts.accepted_calls and self._is_unmatched(call_id)

    def _is_unmatched(self, call_id: int) -> bool:
        return bool(self._job.store.read("SELECT 1 FROM calls WHERE id = ? AND run != ?", (call_id, self._run)))

    def rekey(self, call_id: int, call: IncomingCall, identity: CallIdentity) -> None:
        """Give a stored call the identity of this one."""
        [(stored,)] = self._job.store.read("SELECT details FROM calls WHERE id = ?", (call_id,))
        details = msgspec.structs.replace(_details(stored), key_scheme=call.options.key_scheme)
        self._job.store.write(
            "UPDATE calls SET key = ?, name = ?, row_key = ?, details = ? WHERE id = ?",
            (identity.key, call.options.key, identity.row_key, msgspec.json.encode(details), call_id),
        )


def _details(stored: bytes | None) -> Details:
    return msgspec.json.decode(stored, type=Details) if stored else Details()
