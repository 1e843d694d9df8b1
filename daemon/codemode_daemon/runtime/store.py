"""One SQLite file for each daemon: snapshots, pins, shapes, guard state and the journal.

Reads come from memory, and writes are batched in a thread. If the file cannot be used, calls go on from memory.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.shared import SHARED_KINDS, SharedDocuments

T = TypeVar("T")
log = logging.getLogger(__name__)

FORMAT = 1
_BATCH_S = 0.25
_MAX_FREE_PAGES = 256
_TABLES = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS documents (kind TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (kind, name));
CREATE TABLE IF NOT EXISTS journal (number INTEGER PRIMARY KEY, client TEXT NOT NULL, body BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""

JournalRow = tuple[int, str, bytes]


class _NewerFormatError(Exception):
    pass


class Store:
    def __init__(self, path: Path, shared: SharedDocuments, journal_rows: int) -> None:
        self.path = path
        # Asked for its unwritten rows at each batch.
        self.journal_source: Callable[[], list[JournalRow]] = list
        # Each is also told to `on_problem`.
        self.problems: dict[str, None] = {}
        self.on_problem: Callable[[str], None] = lambda problem: None
        self._journal_rows = journal_rows
        self._shared = shared
        self._documents: dict[tuple[str, str], bytes] = {}
        self._dirty: dict[tuple[str, str], Any] = {}
        self._being_written: set[tuple[str, str]] = set()
        self._unwritten_rows: list[JournalRow] = []
        self._timer: asyncio.TimerHandle | None = None
        self._thread = ThreadPoolExecutor(1)
        self._writing = asyncio.Lock()
        self._durable = True
        self._failing = False
        self._db = self._open()
        self.last_journal_number: int = self._db.execute("SELECT coalesce(max(number), 0) FROM journal").fetchone()[0]
        self._share_pins()

    def _share_pins(self) -> None:
        """Offer other machines the pins that only the database has, such as those of version 0.1.0."""
        alone = not self._shared.has_other_writers
        for (kind, name), body in self._documents.items():
            if kind == "pins" and (alone or self._shared.read(kind, name) is None):
                try:
                    self._shared.write(kind, name, body)
                except OSError as error:
                    log.warning("Could not share the pins of `%s` with other machines: %s", name, error)

    def take_shared(self, kind: str) -> list[str]:
        """Return the names whose documents another machine has written since this was last asked."""
        if self._writing.locked() or not self._shared.has_other_writers:
            return []
        changed = self._shared.changed(kind)
        return [name for name, body in changed.items() if body != self._documents.get((kind, name))]

    @property
    def keeps_writes(self) -> bool:
        """Whether the latest batch reached the disk."""
        return self._durable and not self._failing

    def _open(self) -> sqlite3.Connection:
        """Open the database. A damaged one is set aside and replaced; if none can be used, one in memory is."""
        try:
            try:
                return self._load(self.path)
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                kept = self._set_aside()
                self._report(
                    f"{self.path} was damaged, and is kept as {kept.name}. Tool history and the journal start afresh, "
                    "and pinned servers refuse calls until `codemode tools pin`."
                )
                return self._load(self.path)
        except (_NewerFormatError, sqlite3.Error, OSError) as error:
            self._report(
                f"{self.path} cannot be used, and is left as it is: {error}. Calls go on, but nothing is remembered. "
                "Mend that, then run `codemode daemon stop`."
            )
            self._durable = False
            return self._load(":memory:")

    def _set_aside(self) -> Path:
        """Rename a damaged database, with its log files, and return its new path."""
        kept = self.path.with_name(f"{self.path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}")
        for suffix in ("-wal", "-shm", ""):
            if os.path.exists(f"{self.path}{suffix}"):
                os.replace(f"{self.path}{suffix}", f"{kept}{suffix}")
        return kept

    def _load(self, path: Path | str) -> sqlite3.Connection:
        """Connect, check the format, create the tables if need be, and read all documents into memory."""
        db = sqlite3.connect(path, check_same_thread=False)
        try:
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if found > FORMAT:
                raise _NewerFormatError(f"it has format {found}, from a newer codemode; upgrade to use it")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            if found < FORMAT:
                db.executescript(_TABLES)
            db.execute("SELECT sum(length(body)) FROM journal").fetchone()
            self._documents = {(kind, name): body for kind, name, body in db.execute("SELECT * FROM documents")}
        except BaseException:
            db.close()
            raise
        return db

    def _report(self, problem: str) -> None:
        log.warning(problem)
        self.problems[problem] = None
        self.on_problem(problem)

    def get(self, kind: str, name: str, form: type[T]) -> T | None:
        """Return a stored document, decoded as `form`. None if it is absent or unreadable."""
        key = kind, name
        if key in self._dirty:
            value: T | None = self._dirty[key]
            return value
        body = self._documents.get(key)
        if kind in SHARED_KINDS and key not in self._being_written and self._shared.has_other_writers:
            body = self._shared.read(kind, name) or body
        try:
            return None if body is None else msgspec.json.decode(body, type=form)
        except ValueError as error:
            self._report(
                f"The stored {kind} of `{name}` in {self.path} cannot be read ({error}), and will be replaced."
            )
            return None

    def names(self, kind: str) -> list[str]:
        return [name for its_kind, name in self._documents.keys() | self._dirty.keys() if its_kind == kind]

    def put(self, kind: str, name: str, value: Any) -> None:
        """Store `value` as it is at the next batch. None removes it."""
        self._dirty[kind, name] = value
        self.write_soon()

    def write_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_S, lambda: spawn(self.flush()))

    async def flush(self) -> bool:
        """Write what is pending, and return whether it is on disk. What is not is tried again with the next batch."""
        return await asyncio.shield(spawn(self._flush()))

    async def _flush(self) -> bool:
        """Write the changed documents and new journal rows in a thread. On failure, keep them for the next batch."""
        async with self._writing:
            if self._timer:
                self._timer.cancel()
            self._timer = None
            dirty, self._dirty = self._dirty, {}
            bodies = {key: None if value is None else msgspec.json.encode(value) for key, value in dirty.items()}
            for key, body in bodies.items():
                if body is None:
                    self._documents.pop(key, None)
                else:
                    self._documents[key] = body
            rows, self._unwritten_rows = self._unwritten_rows + self.journal_source(), []
            self._being_written = set(bodies)
            try:
                await self._in_thread(self._write, bodies, rows)
            except (sqlite3.Error, OSError) as error:
                self._dirty, self._unwritten_rows = dirty | self._dirty, rows[-self._journal_rows :]
                if not self._failing:
                    self._report(
                        f"Could not write {self.path}: {error}. Calls go on; free some space to keep their record."
                    )
                self._failing = True
                return False
            finally:
                self._being_written = set()
            self._failing = False
            return self._durable

    def _write(self, bodies: dict[tuple[str, str], bytes | None], rows: list[JournalRow]) -> None:
        """Write one batch in a transaction, drop the oldest journal rows, and copy shared documents to their files."""
        with self._db:
            for key, body in bodies.items():
                if body is None:
                    self._db.execute("DELETE FROM documents WHERE kind = ? AND name = ?", key)
                else:
                    self._db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", (*key, body))
            # Many rows a statement: each statement hands the GIL back and forth, at the cost of running calls.
            for start in range(0, len(rows), 300):
                batch = rows[start : start + 300]
                statement = "INSERT OR REPLACE INTO journal VALUES " + ",".join(["(?, ?, ?)"] * len(batch))
                self._db.execute(statement, [value for row in batch for value in row])
            if rows:
                newest = max(row[0] for row in rows)
                self._db.execute("DELETE FROM journal WHERE number <= ?", (newest - self._journal_rows,))
        for (kind, name), body in bodies.items():
            if kind in SHARED_KINDS and self._durable:
                self._shared.write(kind, name, body)
        if None in bodies.values():
            self._give_space_back()

    def _give_space_back(self) -> None:
        """Shrink the database if it has many free pages."""
        # This needs room for a copy. Without it, the free pages wait to be used again.
        with contextlib.suppress(sqlite3.Error):
            if self._db.execute("PRAGMA freelist_count").fetchone()[0] > _MAX_FREE_PAGES:
                self._db.execute("VACUUM")
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    async def journal_rows(self, client: str | None, limit: int) -> list[JournalRow]:
        """Return the latest `limit` rows of the journal, oldest first: one client's, or with None everybody's."""
        await self.flush()
        query = "SELECT * FROM journal WHERE coalesce(client = ?, 1) ORDER BY number DESC LIMIT ?"
        stored = await self._in_thread(lambda: self._db.execute(query, (client, limit)).fetchall())
        unwritten = [row for row in self._unwritten_rows if client in (None, row[1])]
        return sorted({row[0]: row for row in (*stored, *unwritten)}.values())[-limit:]

    def _in_thread(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._thread, function, *args)

    async def close(self) -> None:
        await self.flush()
        await self._in_thread(self._db.close)
