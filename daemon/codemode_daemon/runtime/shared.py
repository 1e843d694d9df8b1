"""The stored documents that must hold on every machine that has this home, a file each.

SQLite's log needs memory that only one machine can share, so no daemon opens the database of another.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

import msgspec

from codemode.system import paths
from codemode.system.files import write_atomically

FORMAT = 1
# Pins hold on every machine. Guard state follows its machine from one daemon folder to another.
SHARED_KINDS = ("pins", "guards")
_KEEP_GUARDS_S = 31 * 24 * 3600


class _Document(msgspec.Struct):
    format: int
    name: str
    body: msgspec.Raw


class SharedDocuments:
    def __init__(self, config: Path) -> None:
        self._folder = paths.config_state(config) / "shared"
        _, self._second_daemon = itertools.islice(paths.daemon_folders(config), 2)
        self._seen: dict[Path, tuple[int, int]] = {}
        # A machine that never returns cannot remove its own.
        for path in (self._folder / "guards").glob("*.json"):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEEP_GUARDS_S:
                    path.unlink()

    @property
    def has_other_writers(self) -> bool:
        """Until a second machine has run a daemon, the one database is the truth, also for version 0.1.0."""
        return os.path.isdir(self._second_daemon)

    def _path(self, kind: str, name: str) -> Path:
        # A client can have workers on several machines, and what one has received must not be overwritten by another.
        key = name if kind == "pins" else (name, paths.machine())
        return self._folder / kind / f"{paths.digest(ascii(key))}.json"

    def read(self, kind: str, name: str) -> bytes | None:
        document = _read(self._path(kind, name))
        return bytes(document.body) if document else None

    def write(self, kind: str, name: str, body: bytes | None) -> None:
        """Write a document if it has changed, or remove it if `body` is None. Raises OSError."""
        path = self._path(kind, name)
        if body is None:
            path.unlink(missing_ok=True)
        elif body != self.read(kind, name):
            write_atomically(path, msgspec.json.encode(_Document(FORMAT, name, msgspec.Raw(body))))

    def changed(self, kind: str) -> dict[str, bytes]:
        """Return the documents that have been written since this was last asked, by name."""
        found = {}
        for path in (self._folder / kind).glob("*.json"):
            with contextlib.suppress(OSError):
                status = path.stat()
                stamp = status.st_ino, status.st_mtime_ns
                document = _read(path) if self._seen.get(path) != stamp else None
                if document:
                    self._seen[path], found[document.name] = stamp, bytes(document.body)
        return found


def _read(path: Path) -> _Document | None:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=_Document)
    except (OSError, ValueError):
        return None
    return document if document.format == FORMAT else None
