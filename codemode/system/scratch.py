"""Makes temporary folders that are cleaned up even if their process is killed.

Each folder is locked while its process lives. Making a new one removes those that no process has locked.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from codemode.system import paths, privacy
from codemode.system.locks import try_lock_folder

# Windows cannot remove a folder that a process is in, and a killed process takes a moment to exit.
_REMOVAL_WAIT_S = 2.0 if sys.platform == "win32" else 0.0
_locks: dict[Path, int] = {}


def scratch_folder() -> Path:
    """Make a private folder whose path is short enough for sockets. Pass it to `remove_scratch` afterwards."""
    return _make(paths.private_folder(paths.short_socket_folder()), "scratch-")


def work_folder() -> Path:
    """Make a private folder among the user's temporary files. Pass it to `remove_scratch` afterwards."""
    # The prefix names the machine, because on a network drive other machines do not see a folder's lock.
    return _make(Path(tempfile.gettempdir()), f"codemode-work-{paths.digest(paths.machine())[:6]}-")


def remove_scratch(folder: Path, *, wait_s: float = _REMOVAL_WAIT_S) -> None:
    """Remove `folder` and release its lock. What cannot be removed within `wait_s` is left for a later process."""
    deadline = time.monotonic() + wait_s
    shutil.rmtree(folder, ignore_errors=True)
    while time.monotonic() < deadline and folder.exists():
        time.sleep(0.01)
        shutil.rmtree(folder, ignore_errors=True)
    if folder in _locks:
        os.close(_locks.pop(folder))


def _remove_abandoned(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            if folder in _locks or folder.is_symlink() or not privacy.is_mine(folder):
                continue
            if _lock(folder):
                remove_scratch(folder, wait_s=0)


def _make(parent: Path, prefix: str) -> Path:
    _remove_abandoned(parent, prefix)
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
    descriptor = try_lock_folder(folder)
    if descriptor is None:
        return False
    _locks[folder] = descriptor
    return True
