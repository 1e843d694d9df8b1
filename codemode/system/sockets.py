"""Connections between one user's processes, which find each other by a path."""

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
    """A process listens, but is frozen. On POSIX that shows only when a request goes unanswered."""


def dial(path: str | Path) -> socket.socket | None:
    """A connection to the `Listener` at `path`, or None if nobody listens there."""
    try:
        return connect(path)
    except TimeoutError:
        raise NoAnswerError("The daemon does not answer. Run `codemode daemon stop`.") from None
    except OSError as error:
        raise McpConnectionError(f"Could not reach the daemon at {path}: {error}. Check its permissions.") from error


def dial_daemon(config: Path) -> socket.socket | None:
    """A connection to this machine's daemon for `config`, if one runs."""
    return dial(paths.daemon_socket(config))
