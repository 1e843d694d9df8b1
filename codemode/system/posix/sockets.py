"""Connects to Unix sockets."""

import os
import socket
import sys
from pathlib import Path

assert sys.platform != "win32"


def connect(path: str | Path) -> socket.socket | None:
    """Connect to the `Listener` at `path`. Return None if nothing listens there. Raises OSError."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.connect(os.fspath(path))
    except OSError as error:
        sock.close()
        if isinstance(error, FileNotFoundError | NotADirectoryError | ConnectionRefusedError):
            return None
        raise
    return sock
