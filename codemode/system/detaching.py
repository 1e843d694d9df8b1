"""Starts a Python process that outlives its starter, and is nobody's child: a daemon, or a named session.

The starter calls `start_detached`. The new process calls `detach` first, and `let_go_of_stdio` once it is ready.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# Set for the second of the two processes, where that is a new Python and no mere fork.
_DETACHED = "CODEMODE_DETACHED"
_READY = b"\0"


def start_detached(
    arguments: Sequence[str],
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    timeout_s: float | None = None,
) -> str:
    """Run Python with `arguments` until it is ready or has ended, and return what it printed. Raises TimeoutError."""
    apart: dict[str, Any]
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW}
        arguments = ["-X", "utf8", *arguments]
    else:
        apart = {"start_new_session": True}
        if sys.getfilesystemencoding() == "ascii":
            # In the C locale it could hand no accented value to a server.
            arguments = ["-X", "utf8", *arguments]
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env=env,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout_s,
            check=False,
            **apart,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    return str(done.stdout.decode(errors="replace").strip())


def detach() -> None:
    """Go on in a process whose parent is gone. A kernel that shuts down ends its descendants."""
    if os.environ.pop(_DETACHED, None):
        return
    again, variables = [sys.executable, *sys.orig_argv[1:]], {**os.environ, _DETACHED: "1"}
    if sys.platform == "win32":
        _start_again(again, variables)
    else:
        if os.fork():
            os._exit(0)
        if sys.platform == "darwin":
            # Apple's frameworks, such as the keychain's, must not be used between fork and exec.
            os.execve(sys.executable, again, variables)


def let_go_of_stdio() -> None:
    """Tell the starter that we are ready."""
    if sys.platform == "win32":
        # A virtual environment's python.exe is only a launcher, which keeps the pipe open for as long as we run.
        os.write(1, _READY)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)


if sys.platform == "win32":

    def _start_again(command: list[str], variables: dict[str, str]) -> None:
        """Start `command`, pass on what it prints until it is ready, and exit."""

        def start(flags: int) -> subprocess.Popen[bytes]:
            flags |= subprocess.CREATE_NO_WINDOW
            return subprocess.Popen(
                command, env=variables, stdin=0, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, creationflags=flags
            )

        try:
            process = start(subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:
            # We are in a job that lets nothing leave it, and will end with that job.
            process = start(0)
        assert process.stdout
        while said := os.read(process.stdout.fileno(), 65536):
            sys.stdout.buffer.write(said.partition(_READY)[0])
            if _READY in said:
                break
        sys.stdout.flush()
        os._exit(0)
