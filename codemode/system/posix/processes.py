"""A child leads a session of its own, and a warden ends the servers of a daemon that was killed."""

import array
import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import termios
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

assert sys.platform != "win32"

from codemode.system.posix.streams import Stream
from codemode.system.posix.trees import ProcessTree, stamp


def _without_blocking(pipe: Stream | None) -> Stream:
    assert pipe
    os.set_blocking(pipe.fileno(), False)
    return pipe


class ServerProcess:
    """A server, with streams that do not block. They are the caller's to close."""

    def __init__(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(
            command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, start_new_session=True
        )
        stamp(self.popen.pid)
        self.stdin = _without_blocking(self.popen.stdin)
        self.stdout = _without_blocking(self.popen.stdout)
        self.stderr = _without_blocking(self.popen.stderr)
        self._tree: ProcessTree | None = None

    def find_descendants(self) -> None:
        """Call this before it is asked to exit, while parents still show whose children are whose. It blocks."""
        self._tree = ProcessTree([self.popen.pid])

    def end(self) -> int:
        """End it and its descendants, and return how many bytes of stdin they provably never read. It blocks."""
        (self._tree or ProcessTree([self.popen.pid])).end()
        # Linux answers this for the writing end too. macOS gives 0, which errs towards "may have run".
        count = array.array("i", [0])
        with contextlib.suppress(OSError, ValueError):
            fcntl.ioctl(self.stdin.fileno(), termios.FIONREAD, count)
        return count[0]


class KernelProcess:
    """A Jupyter kernel. `output` has its stdout and stderr, and is the caller's to close."""

    def __init__(
        self, command: Sequence[str], cwd: Path | None, env: Mapping[str, str], stdin: int | None, *, confined: bool
    ) -> None:
        # With this, ipykernel exits when we do. A sandbox cannot see us, and sees to that itself.
        parent = {} if confined else {"JPY_PARENT_PID": str(os.getpid())}
        self.popen = subprocess.Popen(
            command,
            cwd=cwd,
            env={**env, **parent},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.output = _without_blocking(self.popen.stdout)
        self._tree: ProcessTree | None = None

    @staticmethod
    def connection_settings(folder: Path) -> dict[str, Any]:
        """What `write_connection_file` needs for sockets that no other user can listen to. `folder` is private."""
        return {"transport": "ipc", "ip": str(folder / "k")}

    def interrupt(self) -> None:
        self._signal_group(signal.SIGINT)

    def find_descendants(self) -> None:
        """Call this before it is asked to exit."""
        self._tree = ProcessTree([self.popen.pid])

    def kill(self) -> None:
        """Kill it and its descendants, without waiting."""
        # The group first, which also holds what was forked since they were found.
        self._signal_group(signal.SIGKILL)
        if self._tree:
            self._tree.send(signal.SIGKILL)

    def _signal_group(self, number: int) -> None:
        # macOS refuses a group that has only zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, number)
