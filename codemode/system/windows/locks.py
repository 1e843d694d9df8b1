"""A file's lock is that of its first byte. A folder cannot be locked, so a file elsewhere stands for it."""

import contextlib
import os
import sys
from pathlib import Path

assert sys.platform == "win32"

import msvcrt

import win32file

from codemode.system import paths
from codemode.system.windows.errors import as_os_errors


def try_lock(path: Path) -> int | None:
    return _try(path, os.O_CREAT | os.O_RDWR)


def try_lock_folder(folder: Path) -> int | None:
    name = paths.digest(os.path.normcase(folder.resolve(strict=True)))
    stand_in = paths.private_folder(paths.short_socket_folder()) / f"{name}.lock"
    try:
        with as_os_errors(stand_in):
            # Shared with nobody, and gone once it is closed.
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
        descriptor = _try(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if descriptor is not None:
        unlock(descriptor)
    return descriptor is None


def unlock(descriptor: int) -> None:
    # After a mere close, Windows takes its time.
    with contextlib.suppress(PermissionError):
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
    os.close(descriptor)


def _try(path: Path, flags: int) -> int | None:
    descriptor = os.open(path, flags)
    try:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, PermissionError):
            return None
        raise
    return descriptor
