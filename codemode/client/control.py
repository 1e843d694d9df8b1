"""Asking after the daemon, and stopping it, whatever its version or health. Neither starts one."""

import contextlib
import time
from pathlib import Path
from typing import Any

from codemode.client.transport.handshake import ask
from codemode.client.transport.link import Link, LinkLostError
from codemode.errors import McpConnectionError
from codemode.system import paths, signals
from codemode.system.locks import is_locked
from codemode.system.sockets import NoAnswerError, dial_daemon
from codemode.wire import operations as ops

_ANSWER_S = 5
# The calls under way get 5 s of this, unless `stopMs` says otherwise.
_STOP_S = 15


def _ask(config: Path, op: ops.Op[Any]) -> Any:
    """Send an operation to the config's daemon, without starting one. Returns None if there is none."""
    if sock := dial_daemon(config):
        with sock, contextlib.suppress(LinkLostError):
            return ask(Link(sock), op, _ANSWER_S)
    return None


def daemon_status(config: Path) -> dict[str, Any]:
    try:
        status = _ask(config, ops.Status())
    except TimeoutError:
        raise McpConnectionError("The daemon does not answer. Run `codemode daemon stop`.") from None
    return dict(status or _bare_status(config, None))


def stop_daemon(config: Path) -> bool:
    """Stop the daemon, wait until it and its servers are gone, and return whether there was one."""
    folder = paths.daemon_folder(config)
    if _is_gone(folder, 0):
        return False
    pid = _recorded_pid(folder)
    with contextlib.suppress(TimeoutError, NoAnswerError):
        _ask(config, ops.Stop())
        _wait_for_exit(pid, _STOP_S)
    if pid and _config_of(pid) == config:
        # Its warden ends the servers.
        signals.kill(pid)
    # An open notebook may have started a successor already.
    if not _is_gone(folder, _STOP_S, unless_not=pid):
        raise McpConnectionError(f"The daemon did not stop. Its log is {paths.daemon_log(config)}")
    return True


def running_configs() -> list[Path]:
    """Return the config of each of this user's daemons on this machine, also of one whose project has been deleted."""
    pids = {folder: _recorded_pid(folder) for folder in paths.daemons_folder().glob("*")}
    configs = {folder: _config_of(pid) for folder, pid in pids.items() if pid}
    return sorted(config for folder, config in configs.items() if config and paths.daemon_folder(config) == folder)


def all_statuses() -> list[dict[str, Any]]:
    """Return the status of each running daemon. One that does not answer has an `error` in place of its counts."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(16) as threads:
        return [status for status in threads.map(_status_or_error, running_configs()) if status["running"]]


def _status_or_error(config: Path) -> dict[str, Any]:
    try:
        return daemon_status(config)
    except McpConnectionError as error:
        pid = _recorded_pid(paths.daemon_folder(config))
        return _bare_status(config, pid) | {"error": error.args[0]}


def _bare_status(config: Path, pid: int | None) -> dict[str, Any]:
    return {"running": bool(pid), "pid": pid, "configPath": str(config), "logPath": str(paths.daemon_log(config))}


def _recorded_pid(folder: Path) -> int | None:
    try:
        return int((folder / "pid").read_text())
    except (OSError, ValueError):
        return None


def _config_of(pid: int) -> Path | None:
    """Return the config of the daemon `pid`.

    None if it is no daemon, as when a dead one's id has gone to another process.
    """
    import psutil

    try:
        command = psutil.Process(pid).cmdline()
    except (psutil.Error, OSError):
        return None
    return Path(command[-1]) if command[-2:-1] == ["codemode_daemon"] else None


def _wait_for_exit(pid: int | None, seconds: float) -> None:
    """Wait up to `seconds` for a process to exit."""
    import psutil

    deadline = time.monotonic() + seconds
    with contextlib.suppress(psutil.Error):
        while pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_gone(folder: Path, patience_s: float, unless_not: int | None = None) -> bool:
    """Wait up to `patience_s` for the daemon and its warden to exit and free their lock. Returns whether they did.

    With `unless_not`, a daemon with another pid in its place also counts.
    """
    deadline = time.monotonic() + patience_s
    while is_locked(folder / "daemon.lock"):
        if unless_not and _recorded_pid(folder) not in (None, unless_not):
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)
    return True
