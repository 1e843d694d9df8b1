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


class Rekeyed(NamedTuple):
    """An earlier write with a new call's arguments, under another kind of key."""

    id: int
    # Its key is the new one, or the new one with columns added or dropped. So it is the same row.
    is_same_row: bool


class _Keying(NamedTuple):
    """How a call is identified."""

    key: str
    # What made the key, such as a map's columns. None for a key that was given to one call.
    scheme: str | None
    in_row: bool

    @property
    def kind(self) -> tuple[str | None, bool]:
        return self.scheme, self.in_row

    def is_same_row(self, other: "_Keying") -> bool:
        """Return whether the keys are equal, or one has all of the other's columns, with the same values."""
        if self.key == other.key:
            return True
        ours, theirs = self.cells(), other.cells()
        return bool(ours and theirs) and (ours <= theirs or theirs <= ours)

    def cells(self) -> set[tuple[str, str]]:
        """Return each column of the key with its value. A key that a function made has none."""
        if not (self.scheme and self.scheme.startswith("[")):
            return set()
        columns, values = parts_of(self.scheme), parts_of(self.key)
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


class Rekeying:
    """One run's index of the earlier writes that have another kind of key than its own."""

    def __init__(self, job: StoredJob, run: int) -> None:
        self._job = job
        self._run = run
        # By server, tool and the new call's kind of key; and then by a digest of the arguments.
        self._indexes: dict[tuple[object, ...], dict[bytes, list[tuple[int, _Keying]]]] = {}

    def find(self, call: IncomingCall, identity: CallIdentity) -> Rekeyed | None:
        """Find an earlier write that this run has not matched, and that has exactly this call's arguments."""
        now = _keying(call.options.key, call.options.key_scheme, identity.row_key)
        if now is None or not call.writes:
            return None
        which = call.server, call.shown, now.kind
        if which not in self._indexes:
            self._indexes[which] = self._index(call, now)
        index = self._indexes[which]
        candidates = index.get(key_of(call.arguments), []) if index else []
        for call_id, before in candidates:
            if before.is_same_row(now) and self._is_unmatched(call_id):
                return Rekeyed(call_id, is_same_row=True)
        for call_id, before in candidates:
            has_other_scheme = None not in (before.scheme, now.scheme) and before.scheme != now.scheme
            if has_other_scheme and call_id > self._job.facts.accepted_calls and self._is_unmatched(call_id):
                return Rekeyed(call_id, is_same_row=False)
        return None

    def _index(self, call: IncomingCall, now: _Keying) -> dict[bytes, list[tuple[int, _Keying]]]:
        query = (
            "SELECT id, name, row_key, details, arguments FROM calls "
            "WHERE server = ? AND tool = ? AND writes AND state IN ('sent', 'done', 'skipped') AND run != ?"
        )
        index: dict[bytes, list[tuple[int, _Keying]]] = {}
        stored = self._job.store.scan(query, (call.server, call.shown, self._run))
        for call_id, key, row_key, details, arguments in stored:
            before = _keying(key, _details(details).key_scheme, row_key)
            # Rows of `agent.map` are compared with each other as rows, and not by their calls.
            if before and before.kind != now.kind and not (before.in_row and now.in_row):
                index.setdefault(key_of(msgspec.json.decode(arguments)), []).append((call_id, before))
        return index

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
