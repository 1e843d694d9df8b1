"""Writes files durably and atomically, reads them quickly, and notices when they change."""

import errno
import mmap
import os
import sys
from pathlib import Path

from codemode.system.folders import replace_file
from codemode.system.privacy import create_file


def sync_file(descriptor: int) -> None:
    """Wait until what was written to `descriptor` would survive a power cut."""
    if sys.platform == "linux":
        os.fdatasync(descriptor)
        return
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync does not flush the drive's own cache. Some file systems, such as SMB, offer only fsync.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
        else:
            return
    os.fsync(descriptor)


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace the file that `path` leads to. An existing file keeps its permissions; a new one gets `mode`."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    existing = target if target.exists() else None
    try:
        with open(create_file(draft, mode, like=existing), "wb") as file:
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        replace_file(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: str | Path) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file at `path` does, or None if there is no such file."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def load_file(path: Path) -> memoryview:
    """Return a private, writable view of a file's bytes. The file can be deleted while the view is in use."""
    with path.open("rb") as file:
        if sys.platform == "win32":
            # Windows cannot delete a file that is mapped into memory.
            data = memoryview(bytearray(os.fstat(file.fileno()).st_size))
            return data[: file.readinto(data)]
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
