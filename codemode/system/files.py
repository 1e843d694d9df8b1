"""Writes files so that a reader, a crash or a full disk never meets half of one, and locks them."""

import contextlib
import errno
import fcntl
import math
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_LOCK_FILE = os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW


def sync_file(descriptor: int) -> None:
    """Wait until what was written to `descriptor` would survive a power cut."""
    if sys.platform == "linux":
        os.fdatasync(descriptor)
        return
    if sys.platform == "darwin":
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
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if target.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(target.stat().st_mode))
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: str | Path) -> tuple[int, ...] | None:
    """What changes whenever the file that `path` leads to does. None if there is none."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def try_lock(path: Path, flags: int = _LOCK_FILE, kind: int = fcntl.LOCK_EX) -> int | None:
    """A descriptor that holds the `flock` of a file or folder until it is closed. None if another process has it."""
    with contextlib.ExitStack() as undo, contextlib.suppress(BlockingIOError):
        descriptor = os.open(path, flags, 0o600)
        undo.callback(os.close, descriptor)
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        # Its last holder may have removed it, and a lock on what is gone keeps nobody out.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                undo.pop_all()
                return descriptor
    return None


@contextlib.contextmanager
def locked(path: Path, flags: int = _LOCK_FILE, timeout_s: float = math.inf) -> Iterator[None]:
    """Wait for the lock of `path`, and hold it. Raises TimeoutError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + timeout_s
    while (descriptor := try_lock(path, flags)) is None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"another process has held {path} for {timeout_s:g} s")
        time.sleep(0.01)
    try:
        yield
    finally:
        # Closing is not enough: a child that another thread forked meanwhile has the descriptor too.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
