"""Locks files and folders with `flock`, which every earlier release of codemode uses too."""

import contextlib
import fcntl
import os
import sys
from pathlib import Path

assert sys.platform != "win32"


def try_lock(path: Path) -> int | None:
    """Lock the file at `path`, creating it if necessary.

    Return the descriptor that holds the lock, or None if another has the lock.
    """
    return _try(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, fcntl.LOCK_EX)


def try_lock_folder(folder: Path) -> int | None:
    """Lock an existing folder, as `try_lock` locks a file. Nothing is created in the folder."""
    return _try(folder, os.O_RDONLY | os.O_DIRECTORY, fcntl.LOCK_EX)


def is_locked(path: Path) -> bool:
    """Return whether any process holds the lock of the file at `path`."""
    try:
        descriptor = _try(path, os.O_RDONLY, fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def unlock(descriptor: int) -> None:
    """Release a lock, and close its descriptor."""
    # Closing is not enough: a child that another thread forked meanwhile has the descriptor too.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _try(path: Path, flags: int, kind: int) -> int | None:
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
