"""Named sessions from the outside: finding, starting, joining and stopping them.

Each is a process that holds the lock of a folder. `serve --session` only passes bytes between a host and its socket.
"""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from codemode.base.names import suggestion
from codemode.errors import McpArgumentError, McpConfigError, McpConnectionError, McpNotFoundError
from codemode.serve.options import CellOptions
from codemode.system import paths, signals
from codemode.system.detaching import start_detached
from codemode.system.locks import locked_folder, try_lock_folder
from codemode.system.sockets import dial

FORMAT = 1
_WAIT_S = 90


class SessionInfo(msgspec.Struct, rename="camel"):
    """A session's `session.json`, which lasts as long as it does."""

    format: int
    name: str
    options: CellOptions
    pid: int = 0
    workdir: str = ""
    started: str = ""


def _home(config: Path) -> Path:
    # A session is a process, so it belongs to one machine.
    return paths.config_state(config) / "sessions" / paths.digest(paths.machine())


def folder_of(config: Path, name: str) -> Path:
    return _home(config) / paths.digest(name)


def clear_away(folder: Path) -> None:
    """Remove a session's socket, its record and its folder."""
    for file in (paths.socket_in(folder), folder / "session.json"):
        file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _exclusively(config: Path) -> Iterator[dict[str, SessionInfo]]:
    """Lock the sessions' folder, so that none starts meanwhile, and yield the running sessions by name.

    The files of sessions that were killed are removed.
    """
    paths.private_folder(paths.state_folder())
    running = {}
    with locked_folder(paths.private_folder(_home(config)), _WAIT_S):
        for folder in _home(config).iterdir():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                descriptor = try_lock_folder(folder)
                if descriptor is None:
                    info = msgspec.json.decode((folder / "session.json").read_bytes(), type=SessionInfo)
                    running[info.name] = info
                else:
                    clear_away(folder)
                    os.close(descriptor)
        yield running


def list_sessions(config: Path) -> list[SessionInfo]:
    with _exclusively(config) as running:
        return sorted(running.values(), key=lambda session: session.started)


def stop_session(config: Path, name: str) -> None:
    """End a session's process, killing it if it does not exit within 15 s, and remove its files."""
    with _exclusively(config) as running:
        if name not in running:
            raise McpNotFoundError(f"No session `{name}` runs.{suggestion(name, running) or ' See `sessions list`.'}")
        for end in (signals.ask_to_end, signals.kill):
            end(running[name].pid)
            if _has_ended(folder_of(config, name), 15):
                break
        clear_away(folder_of(config, name))


def _has_ended(folder: Path, within_s: float) -> bool:
    """Wait up to `within_s` for a session to release its folder's lock, and return whether it did."""
    try:
        with contextlib.suppress(FileNotFoundError), locked_folder(folder, within_s):
            pass
    except TimeoutError:
        return False
    return True


def join(config: Path, name: str, options: CellOptions) -> socket.socket:
    """Connect to the named session, starting it if it is not running."""
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise McpArgumentError("A session's name is text of 1 to 200 characters.")
    folder = folder_of(config, name)
    with _exclusively(config) as running:
        sock = dial(paths.socket_in(folder)) if name in running else None
        if sock:
            _refuse_other_options(running[name], options)
            return sock
        # One that is ending has closed its socket, and still has its folder.
        _has_ended(folder, 15)
        arguments = ["-P", "-m", "codemode.serve.session_process", str(folder)]
        printed = start_detached(arguments, stdin=msgspec.json.encode(SessionInfo(FORMAT, name, options)))
        if sock := dial(paths.socket_in(folder)):
            return sock
    reason = printed[-2000:] or "It ended without a word."
    raise McpConfigError(f"Session `{name}` could not start. {reason}")


def _refuse_other_options(info: SessionInfo, wanted: CellOptions) -> None:
    """Raise if a running session has other options than those that the host asks for."""
    # Otherwise a host that asks for a narrow profile would get a kernel with a wide one.
    for option in ("profile", "sandbox", "workdir", "transcript", "notebook"):
        value = getattr(info.options, option)
        if value != getattr(wanted, option):
            if not value:
                has = f"no --{option}"
            elif value is True:
                has = f"--{option}"
            else:
                has = f"--{option} {value}"
            raise McpArgumentError(
                f"Session `{info.name}` runs with {has}. Give the same or another name, or `codemode sessions stop` it."
            )


def relay(sock: socket.socket) -> None:
    """Pass stdin to the session and its replies to stdout, until either side ends."""
    host_left = threading.Event()

    def forward() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                sock.sendall(data)
            host_left.set()
            sock.shutdown(socket.SHUT_WR)

    threading.Thread(target=forward, daemon=True).start()
    with contextlib.suppress(ConnectionResetError, ConnectionAbortedError):
        while data := sock.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    if not host_left.is_set():
        raise McpConnectionError("The session has ended, and its variables are gone. Connect again for a new one.")
