"""Taking a daemon folder, so that a config has one daemon on each machine, and a database has one writer."""

import contextlib
import os
import time
from pathlib import Path

from codemode.system import paths
from codemode.system.files import write_atomically
from codemode.system.locks import try_lock
from codemode.system.signals import is_running
from codemode.system.sockets import dial

_LOCK_WAIT_S = 20
# A folder that names no machine is held by version 0.1.0: here, where it is about to exit, or on another machine.
_UNNAMED_WAIT_S = 5


def claim_folder(config: Path) -> Path | None:
    """Lock this machine's folder, or else the first that no daemon holds. None if our daemon listens already."""
    began = time.monotonic()
    while True:
        folder = paths.daemon_folder(config)
        if not folder.is_dir():
            break
        if _lock(folder):
            return folder
        # A client that was interrupted while it started a daemon leaves the next one to start a second.
        if other := dial(paths.socket_in(folder)):
            other.close()
            return None
        waited_s = time.monotonic() - began
        if paths.machine_of(folder) is None and waited_s > (_LOCK_WAIT_S if _runs_here(folder) else _UNNAMED_WAIT_S):
            break
        if waited_s > _LOCK_WAIT_S:
            raise TimeoutError(
                "another daemon holds the lock, but does not listen. Run `codemode daemon stop`. "
                "Machines that share a home need different host names"
            )
        time.sleep(0.02)
    for folder in paths.daemon_folders(config):
        if _lock(folder):
            return folder
        if paths.machine_of(folder) == paths.machine():
            break
    # Another daemon of this machine got there first.
    return claim_folder(config)


def _runs_here(folder: Path) -> bool:
    """Return whether the process in this folder's pid file is running on this machine."""
    try:
        return is_running(int((folder / "pid").read_text()))
    except (OSError, ValueError):
        return False


def _lock(folder: Path) -> bool:
    """Try to take a folder's lock for the life of this process, and record this machine's name in it."""
    # Never closed once locked. The warden inherits it, so a successor waits until a killed daemon's servers are gone.
    if try_lock(paths.private_folder(folder) / "daemon.lock") is None:
        return False
    try:
        name_machine(folder)
    except OSError:
        # On a full disk, a folder that names no machine still passes for ours.
        with contextlib.suppress(FileNotFoundError):
            paths.machine_file(folder).unlink()
    return True


def name_machine(folder: Path) -> None:
    """Record our host name in a folder that we hold, which is how this machine's clients find it."""
    if paths.machine_of(folder) != paths.machine():
        write_atomically(paths.machine_file(folder), os.fsencode(paths.machine()))
