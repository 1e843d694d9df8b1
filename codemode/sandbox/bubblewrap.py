"""The sandbox of one Repl: its checks, and the command line that builds it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codemode.base.limits import MIB
from codemode.config.launch import project_folder
from codemode.config.models import Sandbox as Settings
from codemode.config.placeholders import Expander
from codemode.config.read import read_config
from codemode.errors import McpConfigError
from codemode.sandbox import exposure
from codemode.system.desktop import has_namespaces
from codemode.system.files import stamp_of

_MEMORY_MB = 4096
_MAX_PROCESSES = 256
_PROFILE_SOCKET_FOLDER = "/run/codemode"
_SCRATCH = ("/tmp", "/dev/shm")
_NAMESPACES = (
    "it needs unprivileged user namespaces. On Ubuntu 24.04 and later AppArmor withholds them: put "
    "`abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }` in /etc/apparmor.d/bwrap, "
    "and run `sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
)
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "sandbox"),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"),
)
# Set inside the new user namespace, where the limit on processes counts the sandbox's and not all of the user's.
_SET_LIMITS = """
import os, resource, sys
for kind, wanted in (resource.RLIMIT_AS, sys.argv[1]), (resource.RLIMIT_NPROC, sys.argv[2]), (resource.RLIMIT_CORE, 0):
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (int(wanted) if hard < 0 else min(int(wanted), hard),) * 2)
os.execv(sys.argv[3], sys.argv[3:])
"""


def _has_option(program: str, option: str, *values: str) -> bool:
    command = [program, option, *values, "--help"]
    usage = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20)
    return usage.returncode == 0 and option in usage.stdout


def base_command(program: str) -> list[str]:
    # Since 0.8. In a user namespace of its own, a cell could mount more memory and reach more of Linux.
    return [program, *_ISOLATION, *(["--disable-userns"] if _has_option(program, "--disable-userns") else [])]


def _can_size(program: str) -> bool:
    # Since 0.7, unless it is setuid.
    return _has_option(program, "--size", "4096")


def read_only(folders: list[Path]) -> list[str]:
    return [word for folder in folders for word in ("--ro-bind", str(folder.resolve()), str(folder))]


def why_unavailable() -> str | None:
    """Return why no sandbox can be built on this machine, with what to do about it; None if one can."""
    if not has_namespaces():
        return "it needs Linux"
    program = shutil.which("bwrap")
    if program is None:
        return "bubblewrap is not installed (install the `bubblewrap` package)"
    try:
        command = [*base_command(program), *(["--size", "4096"] if _can_size(program) else []), "--tmpfs", "/tmp"]
        command += [*read_only(exposure.runtime_folders()), sys.executable, "-I", "-S", "-c", ""]
        trial = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap does not run ({error})"
    if trial.returncode:
        return f"bubblewrap does not work here ({trial.stderr.strip()[-300:]}); {_NAMESPACES}"
    return None


class Sandbox:
    """The sandbox of one kernel: the folders that it may see, its limits, and the command that starts it."""

    def __init__(self, workdir: Path, profile_socket_folder: Path, exchange: Path | None = None) -> None:
        """`exchange` is one more folder that cells may write in, through which values cross to a notebook."""
        self._exchange = exchange
        self._workdir, self._profile_socket_folder = workdir, profile_socket_folder
        program = shutil.which("bwrap") or "bwrap"
        self._command, self._can_size = base_command(program), _can_size(program)
        self._runtime = exposure.runtime_folders()
        self._readable: list[Path] = []
        # Only ever grows: a file that the config named once still holds its secrets.
        self._protected: dict[Path, str] = {}
        self._checked: object = None
        self.memory_mb, self.max_processes = _MEMORY_MB, _MAX_PROCESSES

    @property
    def _scratch_bytes(self) -> int:
        return self.memory_mb * MIB // 4

    @property
    def unsized(self) -> dict[str, int]:
        """The folders in memory that this bubblewrap cannot bound, each with the bytes that a meter must hold it to."""
        return {} if self._can_size else dict.fromkeys(_SCRATCH, self._scratch_bytes)

    def configure(self, config: Path, *, trusted: bool) -> None:
        """Take the settings for the next kernel. A cloned repository's config does not get to name folders."""
        try:
            settings = read_config(config).settings.sandbox if trusted else Settings()
        except McpConfigError:
            return
        folder = project_folder(config)
        expand = Expander("codemode.sandbox", folder, os.environ, lambda name: None)
        readable = [Path(os.path.normpath(folder / expand.path(path, "read"))) for path in settings.read]
        for path in readable:
            if not path.exists():
                raise McpConfigError(f"`codemode.sandbox.read` names {path}, which does not exist. Correct {config}.")
            # A cell could point a link in its own folder at anything, for the next kernel to read.
            if self._workdir in exposure.route(path) and not path.resolve().is_relative_to(self._workdir):
                raise McpConfigError(f"`codemode.sandbox.read` names {path}, a link in the workdir. Name its target.")
        self._readable, self._checked = readable, None
        self.memory_mb = settings.memory_mb or _MEMORY_MB
        self.max_processes = settings.max_processes or _MAX_PROCESSES

    def check(self, config: Path, private_servers: Mapping[str, Any]) -> None:
        """Check that a cell cannot reach the config, its secrets or our state. Raises McpConfigError if it could."""
        # Reading the config takes longer than a cell, so a check stands until something that it rests on changes.
        files = {path: stamp_of(path) or os.path.realpath(path) for path in self._protected}
        basis = config, files, [stamp_of(folder) for folder in self._readable], repr(private_servers)
        if basis == self._checked:
            return
        self._protected |= exposure.protected_paths(config, private_servers)
        exposure.refuse_exposure("workdir", [self._workdir], self._protected)
        exposure.refuse_exposure("readable path", [*self._readable, *self._runtime], self._protected)
        programs = dict.fromkeys(self._runtime, "programs that also run outside the sandbox")
        exposure.refuse_exposure("workdir", [self._workdir], programs)
        self._checked = basis

    def environment(self) -> dict[str, str]:
        """Return the environment variables for a kernel in the sandbox. None is inherited."""
        parents = [str(folder.parent) for folder in exposure.package_folders()]
        mounted = [entry for entry in sys.path if any(Path(entry).is_relative_to(root) for root in self._runtime)]
        return {
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": "/tmp/home",
            "LANG": "C.UTF-8",
            "PYTHONPATH": ":".join(dict.fromkeys([*mounted, *parents])),
            "CODEMODE_SOCKET": f"{_PROFILE_SOCKET_FOLDER}/socket",
            # Without a network, installers would retry for many seconds before they fail.
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
            # Each of these would otherwise reserve address space and threads for every core of the machine.
            "MALLOC_ARENA_MAX": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "OMP_NUM_THREADS": "1",
        }

    def wrap(self, command: list[str], sockets: Path) -> list[str]:
        """Return the command line that runs `command` in the sandbox, with the folder of its `sockets` mounted."""
        size = ("--size", str(self._scratch_bytes)) if self._can_size else ()
        return [
            *self._command,
            *(word for folder in _SCRATCH for word in (*size, "--tmpfs", folder)),
            *("--dir", "/tmp/home"),
            *read_only([*self._runtime, *self._readable]),
            # The folder, not the socket in it, which a restarted daemon replaces.
            *("--ro-bind", str(self._profile_socket_folder), _PROFILE_SOCKET_FOLDER),
            *("--bind", str(sockets), str(sockets)),
            *(("--bind", str(self._exchange), str(self._exchange)) if self._exchange else ()),
            *("--bind", str(self._workdir), str(self._workdir), "--chdir", str(self._workdir)),
            *("--remount-ro", "/dev", "--remount-ro", "/"),
            *(sys.executable, "-I", "-S", "-c", _SET_LIMITS, str(self.memory_mb * MIB), str(self.max_processes)),
            *command,
        ]
