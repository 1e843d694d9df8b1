"""Locks a file by locking its first byte.

Windows cannot lock a folder, so a file in the user's temporary folder is locked in its place.
"""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

assert sys.platform == "win32"

import msvcrt

import pywintypes
import win32con
import win32file

from codemode.system.windows import privacy
from codemode.system.windows.errors import as_os_errors

_SHARED = 0


def try_lock(path: Path) -> int | None:
    return _try(path, os.O_CREAT | os.O_RDWR, win32con.LOCKFILE_EXCLUSIVE_LOCK)


def try_lock_folder(folder: Path) -> int | None:
    name = hashlib.sha256(os.fsencode(os.path.normcase(folder.resolve(strict=True)))).hexdigest()[:16]
    place = privacy.temporary_folder()
    place.mkdir(parents=True, exist_ok=True)
    if not privacy.is_mine(place):
        raise PermissionError(f"{place} belongs to another user")
    stand_in = place / f"{name}.lock"
    try:
        with as_os_errors(stand_in):
            # No other process can open this file while we have it, and Windows deletes it when it is closed.
            handle = win32file.CreateFile(
                str(stand_in),
                win32file.GENERIC_WRITE,
                0,
                None,
                win32file.OPEN_ALWAYS,
                win32file.FILE_FLAG_DELETE_ON_CLOSE,
                None,
            )
    except PermissionError:
        return None
    return msvcrt.open_osfhandle(int(handle.Detach()), os.O_WRONLY | os.O_NOINHERIT)


def is_locked(path: Path) -> bool:
    try:
        descriptor = _try(path, os.O_RDONLY, _SHARED)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if descriptor is not None:
        unlock(descriptor)
    return descriptor is None


def unlock(descriptor: int) -> None:
    # If the file is only closed, Windows may release the lock much later.
    with contextlib.suppress(pywintypes.error):
        win32file.UnlockFileEx(msvcrt.get_osfhandle(descriptor), 1, 0, pywintypes.OVERLAPPED())
    os.close(descriptor)


def _try(path: Path, flags: int, kind: int) -> int | None:
    descriptor = os.open(path, flags)
    try:
        with as_os_errors(path):
            how = kind | win32con.LOCKFILE_FAIL_IMMEDIATELY
            win32file.LockFileEx(msvcrt.get_osfhandle(descriptor), how, 1, 0, pywintypes.OVERLAPPED())
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, PermissionError):
            return None
        raise
    return descriptor
