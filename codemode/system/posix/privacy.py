"""Keeps files private by their owner and their permission bits."""

import os
import stat
import sys
from pathlib import Path

assert sys.platform != "win32"

HOW_TO_UNSHARE = "`chmod go-w` on both ends that."


def temporary_folder() -> Path:
    """Return this user's folder for sockets and other short-lived files. Its path is short. It may not exist yet."""
    # TMPDIR is ignored, because clients with different environments must find the same socket.
    return Path(f"/tmp/codemode-{os.getuid()}")


def is_mine(path: Path) -> bool:
    """Return whether this user owns `path`, and also its target if it is a link."""
    return path.lstat().st_uid == path.stat().st_uid == os.getuid()


def is_mine_or_the_systems(path: str | Path) -> bool:
    """Return whether this user or root owns `path`, and also its target if it is a link."""
    return {os.lstat(path).st_uid, os.stat(path).st_uid} <= {os.getuid(), 0}


def make_private(folder: Path) -> None:
    """Keep other users out of `folder` and all that it holds."""
    if stat.S_IMODE(folder.stat().st_mode) & 0o077:
        folder.chmod(0o700)


def create_file(path: Path, mode: int = 0o600, like: Path | None = None) -> int:
    """Open a new file for writing, with the permissions of `like`, or else `mode`. Raises FileExistsError."""
    kept = stat.S_IMODE(like.stat().st_mode) if like else None
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    if kept is not None:
        try:
            os.fchmod(descriptor, kept)
        except OSError:
            os.close(descriptor)
            raise
    return descriptor


def others_can_write(path: str) -> bool:
    """Return whether the permissions of `path` let another user write to it."""
    found = os.stat(path)
    if found.st_mode & stat.S_IWOTH:
        return True
    return bool(found.st_mode & stat.S_IWGRP) and not _is_private_group(found.st_gid)


def others_can_replace_files_in(folder: str) -> bool:
    """Return whether another user can remove or rename our files in `folder`."""
    found = os.stat(folder)
    if found.st_uid not in (os.getuid(), 0):
        return True
    is_sticky = found.st_mode & stat.S_ISVTX
    return others_can_write(folder) and not is_sticky


def _is_private_group(gid: int) -> bool:
    """Return whether this user is the group's only member. Many systems let such a group write to new files."""
    import grp
    import pwd

    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.getuid())
    except KeyError:
        return gid == os.getgid() == os.getuid()
    return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
