"""Listens on a named pipe that only this user's processes can open.

`sockets.py` describes how the pipe is used to set up a connection.
"""

import asyncio
import contextlib
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import win32file
import win32pipe

from codemode.system.windows import privacy
from codemode.system.windows.errors import as_os_errors
from codemode.system.windows.sockets import PIPES, on_a_free_port, open_pipe, pipe_named_in, receive_address, send_port

_FIRST_PIPE_INSTANCE = 0x80000
_REJECT_REMOTE_CLIENTS = 0x8


class Listener:
    def __init__(self, path: Path, on_accept: Callable[[socket.socket], object]) -> None:
        self.path = path
        self._on_accept = on_accept
        self._loop = asyncio.get_running_loop()
        self._closed = False
        name = f"codemode-{os.urandom(16).hex()}"
        self._name = PIPES + name
        # An elevated daemon starts elevated servers, so this label keeps out the user's unelevated processes.
        label = "S:(ML;;NWNR;;;HI)" if privacy.is_elevated() else ""
        self._security = privacy.attributes(f"O:{privacy.me()}D:P(A;;GA;;;{privacy.me()}){label}")
        first = self._new_instance(_FIRST_PIPE_INSTANCE)
        # The write need not be atomic: a client that reads half of the name concludes that nothing listens yet.
        path.write_text(name, encoding="ascii")
        threading.Thread(target=self._accept, args=(first,), daemon=True).start()

    def _new_instance(self, flags: int = 0) -> Any:
        mode = win32pipe.PIPE_ACCESS_DUPLEX | flags
        count = win32pipe.PIPE_UNLIMITED_INSTANCES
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
            # Create the next instance before this one closes, or another user could take the pipe's name.
            connected, pipe = pipe, self._new_instance()
            threading.Thread(target=self._call_back, args=(connected,), daemon=True).start()

    def _call_back(self, pipe: Any) -> None:
        """Connect to the port that the client names on `pipe`, and hand that connection to the event loop."""
        with contextlib.suppress(OSError, RuntimeError), as_os_errors(), contextlib.closing(pipe):
            address = receive_address(pipe)
            with on_a_free_port() as sock:
                send_port(pipe, sock)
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
            return pipe_named_in(self.path) == self._name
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
        # Connecting ends the thread's wait for a client.
        with contextlib.suppress(OSError):
            open_pipe(self._name, time.monotonic() + 1).close()
