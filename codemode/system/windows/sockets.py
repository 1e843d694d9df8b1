"""Connects to a listener over loopback TCP, after a named pipe has shown who is at each end.

Python has no Unix sockets on Windows, and its event loops and timeouts work only with sockets. The steps are:

1. The listener makes a pipe that only this user can open, and writes its random name in the file at `path`.
2. A client opens the pipe, checks that this user owns it, listens on a free port, and sends that port's number.
3. The listener sends the number of the port that it will come from, and connects.
4. The client takes the connection from that port, and no other.

Each port is held exclusively by the process that names it. The listener itself has no port open.
"""

import contextlib
import re
import select
import socket
import struct
import sys
import time
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import win32file
import win32pipe
import win32security
import winerror

from codemode.system.windows import privacy
from codemode.system.windows.errors import as_os_errors

_LOOPBACK = "127.0.0.1"
_PORT = struct.Struct("!H")
PIPES = "\\\\.\\pipe\\"
_PIPE_NAME = re.compile(r"codemode-[0-9a-f]{32}")
_ANSWER_S = 10
_SLICE_S = 0.05
_SECURITY_SQOS_PRESENT = 0x100000
# The pipe's other end may learn who we are, but cannot act as us.
_IDENTIFY_ONLY = win32file.SECURITY_IDENTIFICATION | _SECURITY_SQOS_PRESENT


class _Connection(socket.socket):
    """A client's end, which behaves as a Unix socket does where TCP on Windows would not."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        # Nothing interrupts a wait for a socket, so it is done in slices.
        timeout_s = self.gettimeout()
        began = time.monotonic()
        while timeout_s != 0 and not select.select([self], [], [], _SLICE_S)[0]:
            if timeout_s is not None and time.monotonic() - began > timeout_s:
                raise TimeoutError("timed out")
        return super().recv(size, flags)

    def send(self, data: Any, flags: int = 0, /) -> int:
        self._refuse_if_ended()
        return super().send(data, flags)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        self._refuse_if_ended()
        super().sendall(data, flags)

    def _refuse_if_ended(self) -> None:
        # TCP takes one more write after its peer has closed, and that request would count as sent.
        is_readable = self.fileno() >= 0 and select.select([self], [], [], 0)[0]
        if is_readable and not super().recv(1, socket.MSG_PEEK):
            raise BrokenPipeError("the other end has closed")


def connect(path: str | Path) -> socket.socket | None:
    deadline = time.monotonic() + _ANSWER_S
    try:
        with as_os_errors(), contextlib.closing(open_pipe(pipe_named_in(Path(path)), deadline)) as pipe:
            owner = win32security.GetSecurityInfo(
                pipe, win32security.SE_KERNEL_OBJECT, win32security.OWNER_SECURITY_INFORMATION
            )
            if privacy.owner_in(owner) != privacy.me():
                raise PermissionError("its pipe belongs to another user")
            return _be_called_back(pipe, deadline)
    except (FileNotFoundError, NotADirectoryError, BrokenPipeError):
        return None
    except OSError as error:
        if error.winerror == winerror.ERROR_PIPE_NOT_CONNECTED:
            return None
        if error.winerror == winerror.ERROR_ACCESS_DENIED:
            raise PermissionError("it was started by another user, or as administrator") from error
        raise


def pipe_named_in(path: Path) -> str:
    """Return the name of the pipe that the listener wrote in the file at `path`. Raises FileNotFoundError."""
    name = path.read_text(encoding="ascii", errors="replace")
    if not _PIPE_NAME.fullmatch(name):
        raise FileNotFoundError(f"{path} names no pipe")
    return PIPES + name


def open_pipe(name: str, deadline: float) -> Any:
    """Open the pipe `name`, and keep trying until `deadline` while all of its instances are busy."""
    access = win32file.GENERIC_READ | win32file.GENERIC_WRITE
    while True:
        try:
            with as_os_errors():
                return win32file.CreateFile(name, access, 0, None, win32file.OPEN_EXISTING, _IDENTIFY_ONLY, None)
        except OSError as error:
            if error.winerror != winerror.ERROR_PIPE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.002)


def _be_called_back(pipe: Any, deadline: float) -> socket.socket:
    """Send the listener a port, and return the connection that then comes from the port which the listener names."""
    with on_a_free_port() as listening:
        listening.listen()
        listening.settimeout(_SLICE_S)
        send_port(pipe, listening)
        expected = None
        while time.monotonic() < deadline:
            sock = address = None
            with contextlib.suppress(TimeoutError, ConnectionError):
                sock, address = listening.accept()
            with sock or contextlib.nullcontext():
                if expected is None and win32pipe.PeekNamedPipe(pipe, 0)[1]:
                    expected = receive_address(pipe)
                if sock and address == expected:
                    connection = _Connection(fileno=sock.detach())
                    connection.setblocking(True)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection
    raise TimeoutError


def on_a_free_port() -> socket.socket:
    """Return a socket that is bound to a free loopback port, which no other socket can share."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.bind((_LOOPBACK, 0))
    return sock


def send_port(pipe: Any, sock: socket.socket) -> None:
    win32file.WriteFile(pipe, _PORT.pack(sock.getsockname()[1]))


def receive_address(pipe: Any) -> tuple[str, int]:
    data: Any = win32file.ReadFile(pipe, _PORT.size)[1]
    if len(data) != _PORT.size:
        raise BrokenPipeError
    return _LOOPBACK, _PORT.unpack(data)[0]
