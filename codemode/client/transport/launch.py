"""Reaching the daemon for a config, and starting it if need be."""

import os
import socket
import sys
from pathlib import Path

from codemode.errors import McpConnectionError
from codemode.system import paths
from codemode.system.locks import locked
from codemode.system.sockets import dial_daemon

_START_TIMEOUT_S = 60


def dial_or_start(config: Path) -> socket.socket:
    """Connect to the config's daemon. If none is running, start one, under a lock so that only one starts."""
    if sock := dial_daemon(config):
        return sock
    try:
        paths.private_folder(paths.state_folder())
        folder = paths.private_folder(paths.config_state(config))
        with locked(folder / "start.lock", timeout_s=2 * _START_TIMEOUT_S):
            if sock := dial_daemon(config):
                return sock
            reason = _start(config)
            if sock := dial_daemon(config):
                return sock
    except OSError as error:
        reason = f"{error}. Mend that, or set CODEMODE_HOME to a folder that you can write to"
    raise McpConnectionError(f"The daemon could not start: {reason}. Its log is {paths.daemon_log(config)}")


def _start(config: Path) -> str:
    """Start a daemon, wait until it listens or has failed, and return the last line that it printed."""
    from codemode.system.detaching import start_detached

    environ = dict(os.environ)
    if environ.get("CODEMODE_HOME"):
        environ["CODEMODE_HOME"] = str(paths.state_folder().parent)
    # -P, and a neutral folder: a user's own codemode.py must not shadow ours, nor the daemon pin a mount.
    arguments, root = ["-P", "-m", "codemode_daemon", str(config)], Path(sys.executable).anchor
    try:
        lines = start_detached(arguments, cwd=root, env=environ, timeout_s=_START_TIMEOUT_S).splitlines()
    except TimeoutError:
        return f"it was not ready after {_START_TIMEOUT_S} s"
    return lines[-1].rstrip(".") if lines else "it exited without a word"
