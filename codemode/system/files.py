"""Writes files so that a reader, a crash or a full disk never meets half of one."""

import errno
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

        # There, fsync stops at the drive's own cache. Some file systems, such as SMB, can do no more than that.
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
    try:
        with open(create_file(draft, mode, like=target if target.exists() else None), "wb") as file:
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        replace_file(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: str | Path) -> tuple[int, ...] | None:
    """What changes whenever the file that `path` leads to does. None if there is none."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
