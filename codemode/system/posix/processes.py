"""Starts each server or kernel as the leader of a new session, so that its descendants can be found and killed."""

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
    """A running server. Its `stdin`, `stdout` and `stderr` do not block, and the caller must close them."""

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
        """Record the server's descendants. This blocks.

        Call it before asking the server to exit, because a process loses its link to its parent when the parent exits.
        """
        self._tree = ProcessTree([self.popen.pid])

    def end(self) -> int:
        """Stop the server and its descendants, and return how many bytes of stdin they never read. This blocks."""
        tree = self._tree or ProcessTree([self.popen.pid])
        tree.end()
        # Linux answers this for the writing end too. macOS gives 0, which errs towards "may have run".
        count = array.array("i", [0])
        with contextlib.suppress(OSError, ValueError):
            fcntl.ioctl(self.stdin.fileno(), termios.FIONREAD, count)
        return count[0]


class KernelProcess:
    """A running Jupyter kernel. `output` carries its stdout and stderr, and the caller must close it."""

    def __init__(
        self, command: Sequence[str], cwd: Path | None, env: Mapping[str, str], stdin: int | None, *, confined: bool
    ) -> None:
        # This makes ipykernel exit when we do. A sandboxed kernel cannot see our process, and dies with its sandbox.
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
        """Return the arguments for `write_connection_file` that keep other users from reading the kernel's messages.

        `folder` must be private.
        """
        return {"transport": "ipc", "ip": str(folder / "k")}

    def interrupt(self) -> None:
        self._signal_group(signal.SIGINT)

    def find_descendants(self) -> None:
        """Record the kernel's descendants. Call this before asking the kernel to exit."""
        self._tree = ProcessTree([self.popen.pid])

    def kill(self) -> None:
        """Kill the kernel and its descendants, without waiting."""
        # The process group also holds the children that were forked after `find_descendants`.
        self._signal_group(signal.SIGKILL)
        if self._tree:
            self._tree.send(signal.SIGKILL)

    def _signal_group(self, number: int) -> None:
        # macOS refuses a group that has only zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, number)
