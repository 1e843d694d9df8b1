"""Tells a second `map` under the keys of the first from a rerun in which rows were edited.

Both find their rows finished and changed. But edits differ from row to row, and another step changes an argument that
all rows share, such as `status`, in the same way. Its rows would pass for done, though none of its writes has run.

Nor is a row edited if the same run goes on to make its write as it was. The call that took its key was another step.
"""

from typing import Any, NamedTuple

from codemode.jobs.calls import IncomingCall, StoredCall
from codemode.jobs.formats import key_of
from codemode.jobs.twins import changed_paths, differ_by_accident, fields_of

# An argument's path, its earlier value and its new one. None stands for an argument that is not given.
_Change = tuple[str, str | None, str | None]


class SharedChange(NamedTuple):
    """What has changed in the same way in all of a map's changed rows, with one of those as an example."""

    changes: set[_Change]
    before: dict[str, Any]
    call: IncomingCall


class _Taken(NamedTuple):
    """A stored write whose answer went to a call with other arguments, and that call's map."""

    call_id: int
    batch: str | None


class ChangedRows:
    """What the finished rows that have changed have in common, for each `map` of one run."""

    def __init__(self) -> None:
        self._by_batch: dict[str, SharedChange] = {}
        # By a digest of the write as it was sent.
        self._taken: dict[bytes, _Taken] = {}

    def note(self, call_id: int, before: dict[str, Any], call: IncomingCall) -> None:
        """Note that a write was answered from memory, though it was sent with the arguments `before`."""
        if not call.writes:
            return
        batch = call.options.batch
        self._taken[key_of(call.server, call.tool, before)] = _Taken(call_id, batch)
        if batch is None:
            return
        shared = self._by_batch.get(batch)
        if shared is None:
            self._by_batch[batch] = SharedChange(_changes(before, call.arguments), before, call)
        elif shared.changes:
            shared.changes.intersection_update(_changes(before, call.arguments))

    def taken_from(self, call: IncomingCall, entry: StoredCall | None) -> int | None:
        """Return the id of the stored write that this call is, if another step of this run was given its answer.

        `entry` is the stored call that its key leads to, if any.
        """
        taken = self._taken.get(key_of(call.server, call.tool, call.arguments)) if self._taken else None
        if taken is None:
            return None
        if entry:
            return taken.call_id if entry.id == taken.call_id else None
        # Two rows of one map are different, however alike their writes look.
        return taken.call_id if call.options.batch != taken.batch else None

    def shared_by(self, batch: str) -> SharedChange | None:
        shared = self._by_batch.get(batch)
        return shared if shared and shared.changes else None


def _changes(before: dict[str, Any], now: dict[str, Any]) -> set[_Change]:
    """Return how two sets of arguments differ, apart from times and random ids, which every rerun changes."""
    old, new = fields_of(before), fields_of(now)
    changes = {(path, old.get(path), new.get(path)) for path in changed_paths(old, new)}
    return {(path, was, is_now) for path, was, is_now in changes if not differ_by_accident(was, is_now)}
