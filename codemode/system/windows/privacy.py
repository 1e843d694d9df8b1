"""Keeps files private by their owner and their access control list.

The system and its administrators are trusted, as root is on POSIX. Lists are written in SDDL, Windows' text format for
them. For example, `D:P(A;;FA;;;SY)` inherits nothing (P), and allows (A) full access (FA) to the system (SY).
"""

import functools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import msvcrt

import ntsecuritycon as rights
import win32api
import win32file
import win32security as security

from codemode.system.windows.errors import as_os_errors

HOW_TO_UNSHARE = "A project inside your own user folder is not shared so."

_ADMINISTRATORS = "S-1-5-32-544"
_SYSTEM_USERS = {
    _ADMINISTRATORS,
    "S-1-5-18",  # SYSTEM
    "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464",  # TrustedInstaller
}
# These stand for whoever owns the file.
_OWNER_ALIASES = {"S-1-3-0", "S-1-3-4"}
_TAKING_OVER = rights.DELETE | rights.WRITE_DAC | rights.WRITE_OWNER | rights.GENERIC_ALL
_WRITING = _TAKING_OVER | rights.GENERIC_WRITE | rights.FILE_WRITE_DATA | rights.FILE_APPEND_DATA
_ANYTHING = -1


def _of_our_token(kind: int) -> Any:
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    return security.GetTokenInformation(token, kind)


@functools.cache
def me() -> str:
    """Return this user's security identifier (SID)."""
    return security.ConvertSidToStringSid(_of_our_token(security.TokenUser)[0])


def is_elevated() -> bool:
    """Return whether this process was run as administrator, by a user whose other processes are not."""
    return bool(_of_our_token(security.TokenElevationType) == security.TokenElevationTypeFull)


def attributes(sddl: str) -> Any:
    """Return the SECURITY_ATTRIBUTES that give a new object the security which `sddl` describes."""
    made = security.SECURITY_ATTRIBUTES()
    made.bInheritHandle = False
    made.SECURITY_DESCRIPTOR = _parse(sddl)
    return made


def owner_in(descriptor: Any) -> str | None:
    """Return the SID of the owner that a security descriptor names."""
    owner = descriptor.GetSecurityDescriptorOwner()
    return None if owner is None else security.ConvertSidToStringSid(owner)


def _parse(sddl: str) -> Any:
    return security.ConvertStringSecurityDescriptorToSecurityDescriptor(sddl, security.SDDL_REVISION_1)


def _security_of(path: str | Path) -> Any:
    wanted = security.OWNER_SECURITY_INFORMATION | security.DACL_SECURITY_INFORMATION
    with as_os_errors(path):
        return security.GetFileSecurity(os.fspath(path), wanted)


def _owners(path: str | Path) -> set[str | None]:
    return {owner_in(_security_of(spelling)) for spelling in (path, os.path.realpath(path))}


def grants_others(descriptor: Any, wanted: int, *, or_inside: bool = False) -> bool:
    """Return whether a security descriptor gives another user any of the rights in `wanted`.

    With `or_inside`, entries that apply only to a folder's contents count too. Entries that deny access are ignored, so
    the answer errs towards True.
    """
    entries = descriptor.GetSecurityDescriptorDacl()
    if entries is None:
        return True
    for index in range(entries.GetAceCount()):
        try:
            (kind, flags), allowed, *_, who = entries.GetAce(index)
        except NotImplementedError:
            return True  # pywin32 cannot read an entry that has a condition.
        if kind == security.ACCESS_DENIED_ACE_TYPE:
            continue
        if flags & security.INHERIT_ONLY_ACE and not or_inside:
            continue
        is_other_user = security.ConvertSidToStringSid(who) not in {me(), *_SYSTEM_USERS, *_OWNER_ALIASES}
        if is_other_user and allowed & wanted:
            return True
    return False


def temporary_folder() -> Path:
    # A host may start us without TEMP, and all of a user's processes must find the same locks.
    local = Path.home() / "AppData" / "Local" / "Temp"
    return (local if local.is_dir() else Path(tempfile.gettempdir())) / f"codemode-{me().rpartition('-')[2]}"


def is_mine(path: Path) -> bool:
    # What an administrator creates belongs to that group.
    return _owners(path) <= {me(), _ADMINISTRATORS}


def is_mine_or_the_systems(path: str | Path) -> bool:
    return _owners(path) <= {me(), *_SYSTEM_USERS}


def make_private(folder: Path) -> None:
    if grants_others(_security_of(folder), _ANYTHING, or_inside=True):
        # Files inherit it. Unlike on POSIX, a closed folder does not hide a file whose name is known.
        entries = _parse(f"D:P(A;OICI;FA;;;{me()})(A;OICI;FA;;;SY)").GetSecurityDescriptorDacl()
        what = security.DACL_SECURITY_INFORMATION | security.PROTECTED_DACL_SECURITY_INFORMATION
        with as_os_errors(folder):
            security.SetNamedSecurityInfo(str(folder), security.SE_FILE_OBJECT, what, None, None, entries, None)


def create_file(path: Path, mode: int = 0o600, like: Path | None = None) -> int:
    is_private = not mode & 0o077
    with as_os_errors(path):
        # With no attributes, the file inherits its folder's list.
        access = None
        if is_private or like:
            access = attributes(f"D:P(A;;FA;;;{me()})(A;;FA;;;SY)")
            if like:
                access.SECURITY_DESCRIPTOR = security.GetFileSecurity(str(like), security.DACL_SECURITY_INFORMATION)
        handle = win32file.CreateFile(
            str(path), win32file.GENERIC_WRITE, win32file.FILE_SHARE_READ, access, win32file.CREATE_NEW, 0, None
        )
    return msvcrt.open_osfhandle(int(handle.Detach()), os.O_WRONLY | os.O_NOINHERIT)


def others_can_write(path: str) -> bool:
    return grants_others(_security_of(os.path.realpath(path)), _WRITING)


def others_can_replace_files_in(folder: str) -> bool:
    found = _security_of(os.path.realpath(folder))
    is_anothers = owner_in(found) not in {me(), *_SYSTEM_USERS}
    return is_anothers or grants_others(found, _TAKING_OVER | rights.FILE_DELETE_CHILD)
