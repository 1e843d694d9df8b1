"""Where codemode keeps its files."""

import hashlib
import os
import stat
from pathlib import Path

from codemode.errors import McpConnectionError

# sun_path holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH = 100


def _home() -> Path | None:
    home = os.environ.get("CODEMODE_HOME")
    return Path(home).expanduser().absolute() if home else None


def user_config() -> Path:
    """The config that applies where no project has one."""
    if home := _home():
        return home / "mcp.json"
    import platformdirs

    return platformdirs.user_config_path("codemode") / "mcp.json"


def state_folder() -> Path:
    """Holds what all of a user's daemons share: trust, secrets and tokens."""
    if home := _home():
        return home / "state"
    import platformdirs

    return platformdirs.user_state_path("codemode")


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def daemons_folder() -> Path:
    return state_folder() / "daemons"


def daemon_folder(config: Path) -> Path:
    """Holds the database, logs, lock and socket of the daemon for `config`."""
    return daemons_folder() / _digest(config)


def daemon_log(config: Path) -> Path:
    return daemon_folder(config) / "daemon.log"


def short_socket_folder() -> Path:
    # Not TMPDIR: clients with different environments must arrive at the same socket.
    return Path(f"/tmp/codemode-{os.getuid()}")


def daemon_socket(config: Path) -> Path:
    path = daemon_folder(config) / "socket"
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        return path
    return private_folder(short_socket_folder()) / _digest(path)


def private_folder(path: Path) -> Path:
    """Create `path` so that only this user can enter it, or refuse one that is somebody else's."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = path.stat()
    if found.st_uid != os.getuid() or path.lstat().st_uid != os.getuid():
        raise McpConnectionError(f"{path} belongs to another user. Remove it, or set CODEMODE_HOME to your own folder.")
    if stat.S_IMODE(found.st_mode) & 0o077:
        path.chmod(0o700)
    return path
