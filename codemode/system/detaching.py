"""Starts a Python process that outlives the process that started it, such as a daemon or a named session.

The starter calls `start_detached`. The new process calls `detach` first, and `let_go_of_stdio` once it is ready.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# This variable tells a restarted Python that it is detached already.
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
    """Run Python with `arguments` until it is ready or has exited, and return its output. Raises TimeoutError."""
    options: dict[str, Any]
    if sys.platform == "win32":
        options = {"creationflags": subprocess.CREATE_NO_WINDOW}
        arguments = ["-X", "utf8", *arguments]
    else:
        options = {"start_new_session": True}
        if sys.getfilesystemencoding() == "ascii":
            # In the C locale, Python could not pass a value with accented letters to a server.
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
            **options,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    return str(done.stdout.decode(errors="replace").strip())


def detach() -> None:
    """Continue in a new process whose parent has exited.

    A kernel that shuts down kills its descendants, so the daemon must not be one of them. On Windows and macOS, the new
    process runs the program again from its start, and this function then returns at once.
    """
    if os.environ.pop(_DETACHED, None):
        return
    command = [sys.executable, *sys.orig_argv[1:]]
    variables = {**os.environ, _DETACHED: "1"}
    if sys.platform == "win32":
        _start_again(command, variables)
    else:
        if os.fork():
            os._exit(0)
        if sys.platform == "darwin":
            # Apple's frameworks, such as the keychain's, must not be used between fork and exec.
            os.execve(sys.executable, command, variables)


def let_go_of_stdio() -> None:
    """Point stdin, stdout and stderr at the null device, which tells the starter that this process is ready."""
    if sys.platform == "win32":
        # A virtual environment's python.exe is only a launcher, which keeps the pipe open for as long as we run.
        os.write(1, _READY)
    null_device = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_device, descriptor)
    os.close(null_device)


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
            # Our Job Object forbids breakaway, so the new process will be killed when that job closes.
            process = start(0)
        assert process.stdout
        while output := os.read(process.stdout.fileno(), 65536):
            sys.stdout.buffer.write(output.partition(_READY)[0])
            if _READY in output:
                break
        sys.stdout.flush()
        os._exit(0)
