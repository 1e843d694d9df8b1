"""Connects to another of this user's processes, which is found by a path."""

import socket
import sys
from pathlib import Path

from codemode.errors import McpConnectionError
from codemode.system import paths

if sys.platform == "win32":
    from codemode.system.windows.sockets import connect
else:
    from codemode.system.posix.sockets import connect

__all__ = ["NoAnswerError", "dial", "dial_daemon"]


class NoAnswerError(McpConnectionError):
    """The process is listening, but is frozen. On POSIX, that shows only when a request goes unanswered."""


def dial(path: str | Path) -> socket.socket | None:
    """Connect to the `Listener` at `path`. Return None if nothing listens there."""
    try:
        return connect(path)
    except TimeoutError:
        raise NoAnswerError("The daemon does not answer. Run `codemode daemon stop`.") from None
    except OSError as error:
        raise McpConnectionError(f"Could not reach the daemon at {path}: {error}. Check its permissions.") from error


def dial_daemon(config: Path) -> socket.socket | None:
    """Connect to this machine's daemon for `config`. Return None if it is not running."""
    return dial(paths.daemon_socket(config))
