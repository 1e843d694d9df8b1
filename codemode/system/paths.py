"""Says where codemode keeps its files."""

import hashlib
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from codemode.errors import McpConnectionError
from codemode.system import privacy

# sun_path holds 104 bytes on macOS and 108 on Linux. On Windows, a "socket" is a plain file that names a pipe.
_MAX_SOCKET_PATH = sys.maxsize if sys.platform == "win32" else 100


def _home() -> Path | None:
    home = os.environ.get("CODEMODE_HOME")
    return Path(home).expanduser().absolute() if home else None


def user_config() -> Path:
    """Return the path of the config that applies where no project has one."""
    if home := _home():
        return home / "mcp.json"
    import platformdirs

    return platformdirs.user_config_path("codemode", appauthor=False, roaming=True) / "mcp.json"


def state_folder() -> Path:
    """Return the folder for what all of a user's daemons share: trust, secrets and tokens."""
    if home := _home():
        return home / "state"
    import platformdirs

    return platformdirs.user_state_path("codemode", appauthor=False)


def digest(name: Path | str) -> str:
    """Return a short file name for `name`. Stored state is found by it, so the algorithm must never change."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def daemons_folder() -> Path:
    return state_folder() / "daemons"


def config_state(config: Path) -> Path:
    """Return the folder that the daemons for `config` share, on all machines that have this home folder."""
    return daemons_folder() / digest(config)


def daemon_folders(config: Path) -> Iterator[Path]:
    """Yield the endless series of folders that a daemon for `config` may use.

    Only machines that share a home folder and run daemons at the same time need more than the first. The folders are
    not named after machines, because a laptop or container must find its state under a new host name.
    """
    first = config_state(config)
    yield first
    yield from (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))


def machine() -> str:
    return socket.gethostname()


def machine_file(folder: Path) -> Path:
    """Return the file that names the machine which last ran a daemon in `folder`. Version 0.1.0 wrote none."""
    return folder / "machine"


def machine_of(folder: Path) -> str | None:
    """Return the name of the machine that last ran a daemon in `folder`, if it is known."""
    try:
        return os.fsdecode(machine_file(folder).read_bytes())
    except OSError:
        return None


def daemon_folder(config: Path) -> Path:
    """Return the folder for the database, logs, lock and socket of this machine's daemon. It may not exist yet."""
    existing = list(itertools.takewhile(os.path.isdir, daemon_folders(config)))
    machines = [machine_of(folder) for folder in existing]
    # Prefer this machine's own folder, then one that no machine has claimed, and then a new one.
    for owner in (machine(), None):
        if owner in machines:
            return existing[machines.index(owner)]
    return next(itertools.islice(daemon_folders(config), len(existing), None))


def log_in(folder: Path) -> Path:
    return folder / "daemon.log"


def daemon_log(config: Path) -> Path:
    return log_in(daemon_folder(config))


def short_socket_folder() -> Path:
    return privacy.temporary_folder()


def daemon_socket(config: Path) -> Path:
    return socket_in(daemon_folder(config))


def socket_in(folder: Path) -> Path:
    """Return the path of the socket for `folder`. It lies elsewhere if the path would be too long for a socket."""
    path = folder / "socket"
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    return private_folder(short_socket_folder()) / digest(path)


def private_folder(path: Path) -> Path:
    """Create `path` so that only this user can enter it. Raises McpConnectionError if another user owns it."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not privacy.is_mine(path):
        raise McpConnectionError(f"{path} belongs to another user. Remove it, or set CODEMODE_HOME to your own folder.")
    privacy.make_private(path)
    return path
