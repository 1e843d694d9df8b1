"""The journal: an entry for each call, with who made it, what it was and how it ended. Never a value."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum

import msgspec

from codemode.delivery.outcome import Outcome, State
from codemode.errors import McpPermissionError
from codemode.values import CallRecord
from codemode.wire.operations import ReadJournal
from codemode_daemon.clients.client import Client
from codemode_daemon.runtime.masking import knows_secrets, mask
from codemode_daemon.runtime.store import JournalRow, Store

_MAX_NAMES = 40
_MAX_NAME_LENGTH = 128


class Status(StrEnum):
    """A call's `outcome` in the journal."""

    OK = "ok"
    ERROR = "error"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    INPUT_REQUIRED = "inputRequired"
    REMEMBERED = "remembered"
    PLANNED = "planned"


_STATUS_OF_STATE = {State.DONE: Status.OK, State.UNKNOWN: Status.UNKNOWN, State.PLANNED: Status.PLANNED}


def status_of(outcome: Outcome) -> Status:
    return _STATUS_OF_STATE.get(outcome.state, Status.ERROR)


class Decision(StrEnum):
    """What the guards decided about a call."""

    ALLOWED = "allowed"
    DENIED = "denied"
    APPROVED = "approved"
    NOT_APPROVED = "notApproved"


class JournalEntry(msgspec.Struct, array_like=True, gc=False):
    """One call's entry. This is a stored format: fields are only added, at the end."""

    number: int
    client_id: str
    started: float
    client: str
    server: str
    tool: str
    argument_names: list[str]
    duration_ms: float = 0
    # Stored like this while the call runs, which is the truth should the daemon be killed.
    outcome: Status = Status.UNKNOWN
    decision: Decision = Decision.ALLOWED
    user: str | None = None
    cell: str | None = None
    job: str | None = None
    approver: str | None = None


_DECODER = msgspec.json.Decoder(JournalEntry)


class Journal:
    """Keeps the entries of running calls, and hands changed entries to the store, which writes them in batches."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.last_number = store.last_journal_number
        self._running: dict[int, JournalEntry] = {}
        self._unwritten: dict[int, JournalEntry] = {}
        store.journal_source = self._take_rows

    def begin(self, client: Client, server: str, tool: str, argument_names: list[str], job: str | None) -> JournalEntry:
        """Create the entry for a new call, and add it to the client's running cell, if any."""
        self.last_number += 1
        who = client.identity
        entry = JournalEntry(self.last_number, who.client, time.time(), who.label, server, tool, argument_names)
        entry.user, entry.job = who.user, job
        if cell := client.cell:
            entry.cell = cell.name
            cell.add(entry)
        self._running[entry.number] = entry
        return entry

    def update(self, entry: JournalEntry, outcome: Status) -> None:
        """Set an entry's outcome and duration, and queue it to be written."""
        entry.outcome = outcome
        entry.duration_ms = (time.time() - entry.started) * 1000
        self._unwritten[entry.number] = entry
        self._store.write_soon()

    def end(self, entry: JournalEntry, outcome: Status) -> None:
        """Give an entry its final outcome, and stop counting it as running."""
        del self._running[entry.number]
        self.update(entry, outcome)

    @contextlib.contextmanager
    def refusing_together(self, client: Client, calls: Iterable[tuple[str, str, list[str]]]) -> Iterator[None]:
        """Journal each of these calls as refused if the block raises McpPermissionError."""
        try:
            yield
        except McpPermissionError:
            for server, tool, argument_names in calls:
                entry = self.begin(client, server, tool, argument_names, None)
                entry.decision = Decision.NOT_APPROVED
                self.end(entry, Status.REFUSED)
            raise

    @property
    def running(self) -> int:
        return len(self._running)

    def _take_rows(self) -> list[JournalRow]:
        """Return the changed entries as rows for the store, masked, and forget them."""
        entries, self._unwritten = self._unwritten, {}
        return [(entry.number, entry.client_id, msgspec.json.encode(_clean(entry))) for entry in entries.values()]

    async def read(self, client_id: str | None, wanted: ReadJournal) -> list[CallRecord]:
        """Return the latest entries that match the filters, from the store and from memory, oldest first.

        With `client_id`, only that client's. Running calls are left out unless they wait for an answer, or are asked
        for.
        """
        given = {"user": wanted.user, "cell": wanted.cell, "job": wanted.job}
        filters = {field: value for field, value in given.items() if value is not None}
        rows = await self._store.journal_rows(client_id, sys.maxsize if filters else wanted.limit + len(self._running))
        entries = {number: _DECODER.decode(body) for number, _, body in rows}
        for number, entry in (self._unwritten | self._running).items():
            if client_id in (None, entry.client_id):
                if wanted.unfinished or number not in self._running or entry.outcome is Status.INPUT_REQUIRED:
                    entries[number] = entry
                else:
                    entries.pop(number, None)
        chosen = [
            entry
            for _, entry in sorted(entries.items())
            if all(getattr(entry, field) == value for field, value in filters.items())
        ]
        return [record_of(entry) for entry in chosen[-wanted.limit :]]


def _clean(entry: JournalEntry) -> JournalEntry:
    """Mask secrets in an entry's names, and cut them to a bounded size, in place."""
    # A caller chooses these names, so they may be long, or be a secret passed by mistake.
    if knows_secrets(entry.server):
        entry.argument_names = [mask(name, entry.server) for name in entry.argument_names[:_MAX_NAMES]]
        entry.server, entry.tool, entry.job = mask(entry.server), mask(entry.tool), entry.job and mask(entry.job)
    entry.server, entry.tool = entry.server[:_MAX_NAME_LENGTH], entry.tool[:_MAX_NAME_LENGTH]
    entry.argument_names = [name[:_MAX_NAME_LENGTH] for name in entry.argument_names[:_MAX_NAMES]]
    return entry


def record_of(entry: JournalEntry) -> CallRecord:
    """Convert an entry to the public CallRecord."""
    entry = _clean(entry)
    started = datetime.fromtimestamp(entry.started).astimezone().isoformat(timespec="milliseconds")
    call = entry.server, entry.tool, entry.argument_names, round(entry.duration_ms, 2)
    origin = entry.user, entry.cell, entry.job
    return CallRecord(started, entry.client, *call, entry.outcome.value, entry.decision.value, *origin, entry.approver)
