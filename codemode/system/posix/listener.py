"""Listens on a Unix socket, and checks the user of each process that connects."""

import asyncio
import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path

assert sys.platform != "win32"

# These come from Apple's <sys/un.h> and <sys/ucred.h>. Python does not name them.
_SOL_LOCAL = 0
_LOCAL_PEERCRED = 1
_XUCRED_BYTES = 76
# This is the size of Linux's `struct ucred`.
_UCRED_BYTES = 12


class Listener:
    """Listens at `path`, and passes each connection from one of this user's processes to `on_accept`."""

    def __init__(self, path: Path, on_accept: Callable[[socket.socket], object]) -> None:
        self.path = path
        self._on_accept = on_accept
        self._loop = asyncio.get_running_loop()
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            path.unlink(missing_ok=True)
            self._socket.bind(str(path))
            self._inode = path.lstat().st_ino
            self._socket.listen(512)
        except OSError:
            self._socket.close()
            raise
        self._socket.setblocking(False)
        self._resume()

    def _resume(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            sock, _ = self._socket.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            # We are out of descriptors. The socket stays readable, so the loop would spin without this pause.
            self._loop.remove_reader(self._socket)
            self._loop.call_later(0.5, self._resume)
            return
        if _peer_uid(sock) == os.getuid():
            self._on_accept(sock)
        else:
            sock.close()

    def is_reachable(self) -> bool:
        """Return whether `path` still leads to this listener."""
        try:
            return self.path.lstat().st_ino == self._inode
        except OSError:
            return False

    def close(self) -> None:
        if self.is_reachable():
            with contextlib.suppress(OSError):
                self.path.unlink()
        self._loop.remove_reader(self._socket)
        self._socket.close()


def _peer_uid(sock: socket.socket) -> int | None:
    """Return the user id of the process at the other end of `sock`, or None if the system does not say."""
    # LOCAL_PEERCRED gives (version, uid, ...) on macOS; SO_PEERCRED gives (pid, uid, gid) on Linux.
    if sys.platform == "darwin":
        level, option, size = _SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES
    else:
        level, option, size = socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED_BYTES
    try:
        return int(struct.unpack_from("II", sock.getsockopt(level, option, size))[1])
    except OSError:
        return None
