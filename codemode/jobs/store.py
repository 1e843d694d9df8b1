"""One job's SQLite file. Whoever has it open holds its lock, also against other machines that share the home."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from codemode.errors import McpConfigError
from codemode.jobs import formats

Statement = tuple[str, Sequence[Any]]


class JobBusyError(McpConfigError):
    """Another machine has the job open."""


class JobStore:
    """Statements gather in one transaction until its owner calls `commit`. Failures raise McpConfigError."""

    def __init__(self, path: Path | None) -> None:
        """Open or create the file, and bring it to today's format. With no path, the store is in memory."""
        self.path = path
        # Counts the transactions that were lost.
        self.rollbacks = 0
        self.on_transaction: Callable[[], object] = lambda: None
        self.on_rollback: Callable[[McpConfigError], None] = lambda problem: None
        # What `keep` put in the open transaction, and in lost ones.
        self._kept: list[Statement] = []
        self._lost: list[Statement] = []
        # Statements of the open transaction that have yet to run.
        self._queued: list[Statement] = []
        try:
            if path:
                # Not for a file that is open in this process: closing any descriptor of one drops its locks.
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(path or ":memory:", timeout=0, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise self.problem(error) from None
        try:
            self._prepare()
        except sqlite3.Error as error:
            self._db.close()
            raise self.problem(error) from None
        except BaseException:
            self._db.close()
            raise

    def _prepare(self) -> None:
        """Lock the file, refuse a newer format, set the pragmas, and upgrade an older format."""
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found > formats.FORMAT:
            raise McpConfigError(
                f"{self.path} was written by a newer codemode, and is left as it is. Upgrade to use it."
            )
        if not found:
            # So that the file shrinks when rows are deleted.
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        # On macOS, a checkpoint would otherwise drop the log while its rows are still in the drive's cache.
        self._db.execute("PRAGMA fullfsync = ON")
        # A checkpoint waits for the disk, so the owner chooses when, and in which thread.
        self._db.execute("PRAGMA wal_autocheckpoint = 0")
        self._db.executescript(formats.upgrade_from(found))

    def problem(self, error: OSError | sqlite3.Error) -> McpConfigError:
        """Build the error that a user is shown for a failure of the disk or the database."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return JobBusyError("This job is running on another machine that has this home. Wait for it to end.")
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return McpConfigError(
                f"The job's file {self.path} is damaged, and is left as it is. Restore it; or check what the job has "
                "done, and `codemode jobs remove` it."
            )
        return McpConfigError(
            f"Could not write the job's file {self.path}: {error}. A job sends nothing that it cannot record. "
            "Free some space, and run it again."
        )

    def read(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        try:
            self._run_queued()
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._roll_back(error) from None

    def peek(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        """Read what no statement of `write_later` or `keep` changes. Those stay queued, and still run together."""
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._roll_back(error) from None

    def scan(self, query: str, values: Sequence[Any] = ()) -> Iterator[Any]:
        """Yield a query's rows one by one, where there are too many for `read` to hold in memory."""
        try:
            self._run_queued()
            yield from self._db.execute(query, values)
        except sqlite3.Error as error:
            raise self._roll_back(error) from None

    def write(self, statement: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Run a statement in the open transaction, beginning one if needed."""
        try:
            if not self._db.in_transaction:
                self._begin()
            self._run_queued()
            return self._db.execute(statement, values)
        except sqlite3.Error as error:
            raise self._roll_back(error) from None

    def write_later(self, *statements: Statement) -> None:
        """Add statements to the open transaction. They run before any other does, and at the latest at its commit.

        Those of many calls take half the time when they run together. If one fails, the transaction is lost.
        """
        if not self._db.in_transaction:
            try:
                self._begin()
            except sqlite3.Error as error:
                raise self._roll_back(error) from None
        self._queued += statements

    def _run_queued(self) -> None:
        if self._queued:
            statements, self._queued = self._queued, []
            for statement, values in statements:
                self._db.execute(statement, values)

    def _begin(self) -> None:
        """Begin a transaction, and first replay the `keep` statements of any that was lost."""
        self._db.execute("BEGIN")
        self.on_transaction()
        self._kept, self._lost = self._lost, []
        for statement in self._kept:
            self._db.execute(*statement)

    def keep(self, *statements: Statement) -> None:
        """Write something that has already happened, such as a call's ending.

        Unlike with `write_later`, it is not lost in a rollback: each later transaction tries it again.
        """
        try:
            self.write_later(*statements)
        except McpConfigError:
            self._lost += statements
            raise
        self._kept += statements

    @property
    def in_transaction(self) -> bool:
        return self._db.in_transaction

    def commit(self) -> None:
        """Commit, so that what was written survives this process. For a power cut, the log must be synced too."""
        if self._lost:
            self.write("SELECT 1")
        try:
            self._run_queued()
            self._db.commit()
        except sqlite3.Error as error:
            raise self._roll_back(error) from None
        self._kept = []

    def _roll_back(self, error: sqlite3.Error) -> McpConfigError:
        """Roll back after an error, set the `keep` statements aside for later, and return the error to raise."""
        with contextlib.suppress(sqlite3.Error):
            self._db.rollback()
        self.rollbacks += 1
        self._queued = []
        self._lost, self._kept = self._lost + self._kept, []
        self.on_rollback(self.problem(error))
        return self.problem(error)

    def abandon(self) -> None:
        """Lose all that is not committed, as the death of this process would."""
        self._db.rollback()
        self._kept, self._lost, self._queued = [], [], []

    def checkpoint(self) -> None:
        """Move the log into the file. It is tried again later if it fails."""
        with contextlib.suppress(sqlite3.Error):
            self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            # The first write to an empty log waits for the disk too.
            self._db.execute(f"PRAGMA user_version = {formats.FORMAT}")

    def close(self) -> None:
        with contextlib.suppress(McpConfigError):
            self.commit()
        self._db.close()
