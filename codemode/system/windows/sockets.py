"""A named pipe says who is at each end, and a connection on loopback then carries the bytes.

Python has no Unix sockets here, and its event loops and timeouts work with sockets alone. So:

1. The listener makes a pipe that only this user can open, and writes its random name in the file at `path`.
2. A client opens the pipe, checks that this user owns it, listens on a free port, and sends that port's number.
3. The listener sends the number of the port that it will come from, and connects.
4. The client takes the connection from that port, and no other.

Each port is held exclusively by the process that names it. The listener itself has no port open.
"""

import asyncio
import contextlib
import os
import re
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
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
_PIPES = "\\\\.\\pipe\\"
_PIPE_NAME = re.compile(r"codemode-[0-9a-f]{32}")
_ANSWER_S = 10
_SLICE_S = 0.05
_FIRST_PIPE_INSTANCE = 0x80000
_REJECT_REMOTE_CLIENTS = 0x8
# The pipe's other end may learn who we are, but cannot act as us.
_IDENTIFY_ONLY = win32file.SECURITY_IDENTIFICATION | 0x100000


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
        if self.fileno() >= 0 and select.select([self], [], [], 0)[0] and not super().recv(1, socket.MSG_PEEK):
            raise BrokenPipeError("the other end has closed")


def connect(path: str | Path) -> socket.socket | None:
    deadline = time.monotonic() + _ANSWER_S
    try:
        with as_os_errors(), contextlib.closing(_open_pipe(_pipe_named_in(Path(path)), deadline)) as pipe:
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


def _pipe_named_in(path: Path) -> str:
    name = path.read_text(encoding="ascii", errors="replace")
    if not _PIPE_NAME.fullmatch(name):
        raise FileNotFoundError(f"{path} names no pipe")
    return _PIPES + name


def _open_pipe(name: str, deadline: float) -> Any:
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
    with _on_a_free_port() as door:
        door.listen()
        door.settimeout(_SLICE_S)
        _send_port(pipe, door)
        expected = None
        while time.monotonic() < deadline:
            sock = address = None
            with contextlib.suppress(TimeoutError, ConnectionError):
                sock, address = door.accept()
            with sock or contextlib.nullcontext():
                if expected is None and win32pipe.PeekNamedPipe(pipe, 0)[1]:
                    expected = _receive_address(pipe)
                if sock and address == expected:
                    connection = _Connection(fileno=sock.detach())
                    connection.setblocking(True)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection
    raise TimeoutError


def _on_a_free_port() -> socket.socket:
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.bind((_LOOPBACK, 0))
    return sock


def _send_port(pipe: Any, sock: socket.socket) -> None:
    win32file.WriteFile(pipe, _PORT.pack(sock.getsockname()[1]))


def _receive_address(pipe: Any) -> tuple[str, int]:
    data: Any = win32file.ReadFile(pipe, _PORT.size)[1]
    if len(data) != _PORT.size:
        raise BrokenPipeError
    return _LOOPBACK, _PORT.unpack(data)[0]


class Listener:
    def __init__(self, path: Path, on_accept: Callable[[socket.socket], object]) -> None:
        self.path = path
        self._on_accept = on_accept
        self._loop = asyncio.get_running_loop()
        self._closed = False
        name = f"codemode-{os.urandom(16).hex()}"
        self._name = _PIPES + name
        # An administrator's daemon starts programs as one, so the same user's lesser processes are kept out.
        label = "S:(ML;;NWNR;;;HI)" if privacy.is_elevated() else ""
        self._security = privacy.attributes(f"O:{privacy.me()}D:P(A;;GA;;;{privacy.me()}){label}")
        first = self._new_instance(_FIRST_PIPE_INSTANCE)
        # A client that reads half of the name takes it that nobody listens yet.
        path.write_text(name, encoding="ascii")
        threading.Thread(target=self._accept, args=(first,), daemon=True).start()

    def _new_instance(self, flags: int = 0) -> Any:
        mode, count = win32pipe.PIPE_ACCESS_DUPLEX | flags, win32pipe.PIPE_UNLIMITED_INSTANCES
        with as_os_errors():
            return win32pipe.CreateNamedPipe(self._name, mode, _REJECT_REMOTE_CLIENTS, count, 64, 64, 0, self._security)

    def _accept(self, pipe: Any) -> None:
        while True:
            # It fails if the client has left already, which `_call_back` then finds too.
            with contextlib.suppress(OSError), as_os_errors():
                win32pipe.ConnectNamedPipe(pipe, None)
            if self._closed:
                pipe.close()
                return
            # The next one first: with no instance, the name would be free for anyone to take.
            connected, pipe = pipe, self._new_instance()
            threading.Thread(target=self._call_back, args=(connected,), daemon=True).start()

    def _call_back(self, pipe: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError), as_os_errors(), contextlib.closing(pipe):
            address = _receive_address(pipe)
            with _on_a_free_port() as sock:
                _send_port(pipe, sock)
                sock.connect(address)
                self._loop.call_soon_threadsafe(self._hand_over, socket.socket(fileno=sock.detach()))
            # The client closes first, once it has read our port.
            win32file.ReadFile(pipe, 1)

    def _hand_over(self, sock: socket.socket) -> None:
        if self._closed:
            sock.close()
        else:
            self._on_accept(sock)

    def is_reachable(self) -> bool:
        try:
            return _pipe_named_in(self.path) == self._name
        except OSError as error:
            # A virus scanner may hold the file for a moment.
            return isinstance(error, PermissionError)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self.is_reachable():
            with contextlib.suppress(OSError):
                self.path.unlink()
        # Ends the thread's wait for a client.
        with contextlib.suppress(OSError):
            _open_pipe(self._name, time.monotonic() + 1).close()
