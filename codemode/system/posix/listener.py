"""A Unix socket that only this user's processes get through."""

import asyncio
import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path

assert sys.platform != "win32"

# From Apple's <sys/un.h> and <sys/ucred.h>. Python does not name them.
_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES = 0, 1, 76


class Listener:
    """Listens at `path`, and lets only this user's processes through."""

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
            # Out of descriptors. The socket stays readable, and would spin the loop.
            self._loop.remove_reader(self._socket)
            self._loop.call_later(0.5, self._resume)
            return
        if _peer_uid(sock) == os.getuid():
            self._on_accept(sock)
        else:
            sock.close()

    def is_reachable(self) -> bool:
        """Whether `path` still leads here."""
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
    # LOCAL_PEERCRED gives (version, uid, ...) on macOS; SO_PEERCRED gives (pid, uid, gid) on Linux.
    if sys.platform == "darwin":
        level, option, size = _SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED_BYTES
    else:
        level, option, size = socket.SOL_SOCKET, socket.SO_PEERCRED, 12
    try:
        return int(struct.unpack_from("II", sock.getsockopt(level, option, size))[1])
    except OSError:
        return None
