"""Starts each server or kernel in a Job Object of its own, with no console window."""

import contextlib
import os
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

import psutil
import win32api
import win32con
import win32event
import win32job

from codemode.system.windows.command_lines import prepare
from codemode.system.windows.errors import as_os_errors
from codemode.system.windows.jobs import count_living, new_job
from codemode.system.windows.streams import stream_from, stream_to

_KILL_WAIT_S = 3.0


def _start_in(job: Any, command: str | Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    # The process starts suspended, so that it cannot start a child before it is in the job.
    flags = subprocess.CREATE_NO_WINDOW | win32con.CREATE_SUSPENDED
    popen = subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, creationflags=flags, **options)
    try:
        with as_os_errors():
            process = win32api.OpenProcess(win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE, False, popen.pid)
            win32job.AssignProcessToJobObject(job, process)
        psutil.Process(popen.pid).resume()
    except BaseException:
        popen.kill()
        raise
    return popen


class ServerProcess:
    def __init__(self, command: Sequence[str], cwd: str, env: Mapping[str, str]) -> None:
        program, line, variables = prepare(command, env)
        # Python would write to its pipes in the system's code page, and MCP is UTF-8.
        variables.setdefault("PYTHONIOENCODING", "utf-8")
        self._job = new_job()
        # We keep the reading end too, to count what is left in the pipe at the end.
        reading, writing = os.pipe()
        with contextlib.ExitStack() as undo:
            self._unread = undo.enter_context(open(reading, "rb", buffering=0))
            stdin = undo.enter_context(open(writing, "wb", buffering=0))
            self.popen = _start_in(
                self._job, line, executable=program, cwd=cwd, env=variables, stdin=reading, stderr=subprocess.PIPE
            )
            undo.callback(self._job.close)
            assert self.popen.stdout and self.popen.stderr
            self.stdin = stream_to(stdin)
            self.stdout, copying_stdout = stream_from(self.popen.stdout)
            self.stderr, copying_stderr = stream_from(self.popen.stderr)
            undo.pop_all()
        self._copying = copying_stdout, copying_stderr

    def find_descendants(self) -> None:
        """Do nothing, because the Job Object tracks the descendants."""

    def end(self) -> int:
        # Windows has no way to ask a process without a window to end. Closing its stdin was the request.
        win32job.TerminateJobObject(self._job, 1)
        deadline = time.monotonic() + _KILL_WAIT_S
        while count_living(self._job) and time.monotonic() < deadline:
            time.sleep(0.01)
        all_ended = not count_living(self._job)
        self._job.close()
        for thread in self._copying:
            thread.join(max(deadline - time.monotonic(), 0))
        with contextlib.suppress(OSError):
            self.stdin.shutdown(socket.SHUT_WR)
        with self._unread:
            return len(self._unread.read()) if all_ended else 0


class KernelProcess:
    def __init__(
        self, command: Sequence[str], cwd: Path | None, env: Mapping[str, str], stdin: int | None, *, confined: bool
    ) -> None:
        # pyzmq warns that it needs a thread on the default loop, and then works.
        warnings.filterwarnings("ignore", "Proactor event loop does not implement add_reader", RuntimeWarning)
        self._job = new_job(lets_daemons_leave=True)
        # ipykernel waits for this event, in place of SIGINT.
        self._interrupts = win32event.CreateEvent(None, False, False, None)
        handle = int(self._interrupts)
        os.set_handle_inheritable(handle, True)
        # Under Jupyter, we have these from our own parent. They are handles, and mean nothing in another process.
        variables = {name: value for name, value in env.items() if name != "JPY_PARENT_PID"}
        variables["JPY_INTERRUPT_EVENT"] = str(handle)
        self.popen = _start_in(
            self._job,
            command,
            cwd=cwd,
            env=variables,
            stdin=stdin,
            stderr=subprocess.STDOUT,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
        )
        assert self.popen.stdout
        self.output, _ = stream_from(self.popen.stdout)

    @staticmethod
    def connection_settings(folder: Path) -> dict[str, Any]:
        import zmq

        # Any user can connect to a port, and Jupyter's signatures do not keep one from reading a cell's output.
        public, secret = zmq.curve_keypair()
        return {"transport": "tcp", "ip": "127.0.0.1", "curve_publickey": public, "curve_secretkey": secret}

    def interrupt(self) -> None:
        win32event.SetEvent(self._interrupts)

    def find_descendants(self) -> None:
        """Do nothing, because the Job Object tracks the descendants."""

    def kill(self) -> None:
        win32job.TerminateJobObject(self._job, 1)
