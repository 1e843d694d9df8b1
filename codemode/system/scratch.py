"""Temporary folders that do not outlast their process for long, however it ends.

Each is locked while its process lives, and making one removes those that nobody holds.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from codemode.system import paths, privacy
from codemode.system.locks import try_lock_folder

_locks: dict[Path, int] = {}


def scratch_folder() -> Path:
    """A new private folder whose path is short enough for sockets. Give it to `remove_scratch` afterwards."""
    return _make(paths.private_folder(paths.short_socket_folder()), "scratch-")


def work_folder() -> Path:
    """The same, in the user's folder for temporary files."""
    # Where that is on a network, a folder's lock is seen on one machine only.
    return _make(Path(tempfile.gettempdir()), f"codemode-work-{paths.digest(paths.machine())[:6]}-")


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder in _locks:
        os.close(_locks.pop(folder))


def _make(parent: Path, prefix: str) -> Path:
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if folder not in _locks and not folder.is_symlink() and privacy.is_mine(folder) and _lock(folder):
                remove_scratch(folder)
    while True:
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        try:
            if _lock(folder):
                privacy.make_private(folder)
                return folder
        except FileNotFoundError:
            pass  # Another process took it for abandoned.
        except OSError:
            return folder  # Where there are no locks, nobody can take it for abandoned either.


def _lock(folder: Path) -> bool:
    if (descriptor := try_lock_folder(folder)) is not None:
        _locks[folder] = descriptor
    return descriptor is not None
