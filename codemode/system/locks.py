"""Provides locks between processes. A lock is released when the process that holds it exits."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

if sys.platform == "win32":
    from codemode.system.windows.locks import is_locked, try_lock, try_lock_folder, unlock
else:
    from codemode.system.posix.locks import is_locked, try_lock, try_lock_folder, unlock

__all__ = ["is_locked", "locked", "locked_folder", "try_lock", "try_lock_folder", "unlock"]


def locked(path: Path, timeout_s: float = math.inf) -> contextlib.AbstractContextManager[None]:
    """Wait for the lock of a file, and hold it during the block. Raises TimeoutError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _holding(try_lock, path, timeout_s)


def locked_folder(folder: Path, timeout_s: float = math.inf) -> contextlib.AbstractContextManager[None]:
    """Wait for the lock of an existing folder, and hold it during the block. Raises TimeoutError."""
    return _holding(try_lock_folder, folder, timeout_s)


@contextlib.contextmanager
def _holding(attempt: Callable[[Path], int | None], path: Path, timeout_s: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout_s
    while (descriptor := attempt(path)) is None:
        if time.monotonic() >= deadline:
            raise TimeoutError(f"another process has held {path} for {timeout_s:g} s")
        time.sleep(0.01)
    try:
        yield
    finally:
        unlock(descriptor)
