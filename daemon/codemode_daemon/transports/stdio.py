"""The channel to a server that is our child process, with one JSON message on each line."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Callable

from codemode.base.limits import EOF_GRACE_S, MAX_MESSAGE_BYTES
from codemode.config.launch import Launch
from codemode.errors import McpConnectionError
from codemode.system import commands
from codemode.system.outbox import Outbox
from codemode.system.processes import ServerProcess
from codemode.system.streams import Stream, read_some
from codemode.system.warden import Warden
from codemode_daemon.runtime.background import spawn
from codemode_daemon.runtime.lines import LineSplitter
from codemode_daemon.runtime.server_log import ServerLog
from codemode_daemon.transports.channel import TOO_LARGE, Channel, Exchange, Headers, Params, ProgressListener

_READ_BYTES = 64 * 1024
_EXIT_WAIT_S = 0.5
_MAX_DRAINING_READS = 64


class StdioChannel(Channel):
    def __init__(self, server: str, log: ServerLog, launch: Launch, warden: Warden) -> None:
        super().__init__(server, log)
        self._launch = launch
        self._warden = warden
        self._loop = asyncio.get_running_loop()
        self._lines = LineSplitter(MAX_MESSAGE_BYTES, self._take_line, lambda ends: self._reject(ends, TOO_LARGE))
        self._process: ServerProcess | None = None
        self._exited = asyncio.Event()
        self._has_spoken = False
        self._ending: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Start the server's process, and begin reading its stdout and stderr."""
        launch = self._launch
        try:
            process = self._process = ServerProcess([self._executable(), *launch.args], launch.cwd, launch.env)
        except FileNotFoundError as error:
            # The program has been found, so this is what the system needs in order to run it.
            why = "its program exists, but the interpreter on its `#!` line, or its loader, does not"
            raise self._cannot_start(f"{why}. If its environment has moved, install it again") from error
        except (OSError, ValueError) as error:
            raise self._cannot_start(f"{getattr(error, 'strerror', error)}. Check `command` and `args`") from error
        self._warden.watch(process.popen.pid)
        self.log.start(f"started, pid {process.popen.pid}")
        self._stdout = process.stdout
        self._sinks: dict[Stream, Callable[[bytes], None]] = {
            process.stdout: self._lines.feed,
            process.stderr: self.log.write_stderr,
        }
        for stream in self._sinks:
            self._loop.add_reader(stream, self._read, stream)
        self._outbox = Outbox(process.stdin, self._end_soon)
        # Not the end of stdout: a grandchild may hold that open.
        threading.Thread(target=self._await_exit, args=(process,), daemon=True).start()

    def _executable(self) -> str:
        """Return the path of the program to run, or raise an error that says what is wrong with the entry."""
        command, path = self._launch.command or "", self._launch.env.get("PATH", os.defpath)
        if not os.path.isdir(self._launch.cwd):
            raise self._cannot_start(f"its `cwd`, {self._launch.cwd}, is not a folder. Create it, or correct `cwd`")
        if found := commands.find_program(command, path):
            return found
        if not commands.is_path(command):
            raise self._cannot_start(f"`{command}` is not on PATH ({path}). Install it, or give its full path")
        if os.path.exists(command):
            raise self._cannot_start(f"{command} is not executable. {commands.HOW_TO_MAKE_EXECUTABLE}")
        raise self._cannot_start(f"{command} does not exist. Correct `command`")

    def _cannot_start(self, reason: str) -> McpConnectionError:
        return McpConnectionError(f"Could not start `{self.server}`: {reason}.", server=self.server)

    def start(
        self, method: str, params: Params, listener: ProgressListener | None = None, headers: Headers | None = None
    ) -> Exchange:
        """Send a request, unless the server has left too much unread."""
        if self._outbox.backlog_bytes > MAX_MESSAGE_BYTES and not self._ending:
            raise McpConnectionError(
                f"`{self.server}` is not reading what it is sent, so nothing more was. "
                f"Wait, or run `codemode servers restart {self.server}`.",
                server=self.server,
            )
        return super().start(method, params, listener, headers)

    def _transmit(self, data: bytes, exchange: Exchange | None, headers: Headers | None) -> None:
        # Beside a lone call there may be a subscription.
        alone = len(self.pending) < 3
        if exchange:
            self._outbox.write_request(exchange, data + b"\n", alone=alone)
        else:
            self._outbox.write(data, b"\n", alone=alone)

    def _abandon(self, exchange: Exchange) -> bool:
        return self._outbox.withdraw(exchange)

    def _take_line(self, line: bytes | bytearray) -> None:
        """Handle one line of stdout: as a message if it could be one, and otherwise as stray output."""
        # Failing to parse a line takes ten times as long as seeing that it holds no message.
        if b'"' in line:
            self._has_spoken = True
            self._receive(line)
        else:
            self._log_stray(line)

    def _read(self, stream: Stream) -> bool:
        """Read what is ready on stdout or stderr, and return whether there may be more. The end of stdout ends us."""
        try:
            data = read_some(stream, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._sinks[stream](data)
            return True
        self._loop.remove_reader(stream)
        if stream is self._stdout:
            self._end_soon()
        return False

    def _await_exit(self, process: ServerProcess) -> None:
        process.popen.wait()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._on_exit)

    def _on_exit(self) -> None:
        self._exited.set()
        self._end_soon()

    def _end_soon(self) -> None:
        if self._process and not self._ending:
            self._ending = spawn(self._end(self._process, asked=False))

    async def close(self) -> None:
        if self._process and not self._ending:
            self._ending = spawn(self._end(self._process, asked=True))
        if self._ending:
            await asyncio.shield(self._ending)

    async def _end(self, process: ServerProcess, *, asked: bool) -> None:
        """End the server's process, read the rest of its output, and fail the pending requests.

        `asked` means that we are stopping it. Otherwise it went by itself, and requests that it never read are
        undelivered.
        """
        self._outbox.flush()
        self._outbox.close()
        await asyncio.to_thread(process.find_descendants)
        if asked:
            process.stdin.close()
        # The handshake sets the headers. A server that never finished it has no work to save.
        grace_s = EOF_GRACE_S if asked and self.protocol_version else _EXIT_WAIT_S
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), grace_s)
        exit_code = process.popen.returncode
        unread_bytes = await asyncio.to_thread(process.end)
        self._warden.forget(process.popen.pid)
        for stream in self._sinks:
            for _ in range(_MAX_DRAINING_READS):
                if not self._read(stream):
                    break
            self._loop.remove_reader(stream)
        self._lines.feed(b"\n")
        self.log.write_stderr(b"\n")
        # With every reader dead, what is still in the pipe was never seen.
        consumed = self._outbox.written_bytes - (0 if asked else unread_bytes)
        for stream in (process.stdin, *self._sinks):
            stream.close()
        error = self._explain(exit_code, asked)
        self._lose_all(error, lambda exchange: exchange.offset >= consumed)

    def _explain(self, exit_code: int | None, asked: bool) -> McpConnectionError:
        """Log how the server ended, and build the error for its pending calls."""
        if asked:
            what = "was stopped"
        elif exit_code is None:
            what = "closed its stdin or stdout"
        elif exit_code < 0:
            what = f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        else:
            what = f"exited with code {exit_code}"
        self.log.event(what)
        tail = "" if asked else self.log.stderr_tail()
        # Only where it gave up by itself, and never answered: a long run's log has errors that it survived.
        complaint = self.log.last_complaint() if exit_code and exit_code > 0 and not self._has_spoken else None
        message = f"`{self.server}` {what}: {complaint.rstrip('.')}." if complaint else f"`{self.server}` {what}."
        return McpConnectionError(message, server=self.server, exit_code=exit_code, stderr=tail)
