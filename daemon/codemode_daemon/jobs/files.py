"""Where a config's jobs are kept, and the manifest of each.

A manifest lies outside the config's folder of jobs, and says how many writes its job has begun. So a store that is
lost, emptied or out of date does not pass for a new job, and a project that is renamed finds its jobs again.
"""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from codemode.errors import McpConfigError
from codemode.jobs.job import JobName
from codemode.jobs.store import JobStore
from codemode.system import paths

MANIFEST_FORMAT = 1
_KEEP_TEMPORARY_S = 7 * 24 * 3600
# A manifest is rewritten in place, and must not leave the tail of a longer one.
_MANIFEST_BYTES = 512


class Manifest(msgspec.Struct, rename="camel"):
    """A job's manifest. `intents` counts the writes that it has begun. This is a stored format."""

    format: int
    config: str
    name: JobName
    intents: int
    # What stays the same when the config's folder is renamed.
    config_stamp: list[int] = []
    temporary: bool = False


class JobFiles:
    def __init__(self, config: Path) -> None:
        self.config = config
        self.folder = paths.config_state(config) / "jobs"
        self._manifests = paths.state_folder() / "job-manifests"

    def store(self, name: JobName) -> Path:
        return self.folder / f"{_digest(name)}.db"

    def stores(self) -> list[Path]:
        return list(self.folder.glob("*.db"))

    def _manifest_path(self, name: JobName) -> Path:
        return self._manifests / f"{paths.digest(self.config)}-{_digest(name)}.json"

    def make_folders(self) -> None:
        for folder in (self.folder, self._manifests):
            try:
                paths.private_folder(folder)
            except OSError as error:
                raise McpConfigError(f"Could not make {folder}: {error.strerror}. Nothing was sent.") from None

    def manifest(self, name: JobName) -> Manifest | None:
        return _read(self._manifest_path(name))

    def write_manifest(self, name: JobName, intents: int, *, temporary: bool = False) -> None:
        """Write a job's manifest in place. Raises OSError.

        It is not synced: after a power cut, a count that is too low only misses a loss.
        """
        manifest = Manifest(MANIFEST_FORMAT, str(self.config), name, intents, self._stamp(), temporary)
        encoded = msgspec.json.encode(manifest)
        with open(os.open(self._manifest_path(name), os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
            file.write(encoded.ljust(max(_MANIFEST_BYTES, os.fstat(file.fileno()).st_size)))

    def _stamp(self) -> list[int]:
        """Return the folder's inode and the config's time of change, which both survive a rename of the folder."""
        try:
            return [self.config.parent.stat().st_ino, self.config.stat().st_mtime_ns]
        except OSError:
            return []

    def left_behind(self, name: JobName) -> list[Manifest]:
        """Find the jobs of this name that have written under a config which is gone.

        One that was surely ours is first.
        """
        found = filter(None, map(_read, self._manifests.glob(f"*-{_digest(name)}.json")))
        gone = [other for other in found if other.intents and other.config_stamp and not os.path.exists(other.config)]
        return sorted(gone, key=lambda other: not self.was_renamed_from(other))

    def was_renamed_from(self, other: Manifest) -> bool:
        return other.config_stamp == self._stamp()

    def take_over(self, name: JobName, config: str) -> None:
        """Move a job here from another config. Raises McpConfigError."""
        former = JobFiles(Path(config))
        try:
            if former.store(name).exists():
                # This takes its lock, and leaves all of it in one file.
                JobStore(former.store(name)).close()
                self.remove(name)
                former.store(name).replace(self.store(name))
            former._manifest_path(name).replace(self._manifest_path(name))
        except OSError as error:
            raise McpConfigError(f"Could not move job `{name.name}` here: {error}. Nothing was sent.") from None

    def remove(self, name: JobName) -> None:
        """Delete a job's manifest and its store."""
        # The manifest first: a store without one is whole, and a manifest without a store stops the job.
        self._manifest_path(name).unlink(missing_ok=True)
        for suffix in ("-wal", ""):
            Path(f"{self.store(name)}{suffix}").unlink(missing_ok=True)

    def old_temporary_jobs(self) -> list[JobName]:
        """List this config's temporary jobs that have not been written to for a week."""
        old = []
        for path in self._manifests.glob(f"{paths.digest(self.config)}-*.json"):
            with contextlib.suppress(OSError):
                is_old = path.stat().st_mtime < time.time() - _KEEP_TEMPORARY_S
                manifest = _read(path) if is_old else None
                if manifest and manifest.temporary:
                    old.append(manifest.name)
        return old


def _digest(name: JobName) -> str:
    return paths.digest(ascii(tuple(name)))


def _read(path: Path) -> Manifest | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Manifest)
    except (OSError, ValueError):
        return None
