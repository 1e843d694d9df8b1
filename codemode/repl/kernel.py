"""Starts, drives, interrupts and stops one codemode kernel."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpConnectionError
from codemode.system.processes import KernelProcess
from codemode.system.scratch import remove_scratch, scratch_folder
from codemode.system.streams import read_some, watcher_of

Message = dict[str, Any]
# Given the kernel's command and the folder of its sockets, the command to run instead.
Wrap = Callable[[list[str], Path], list[str]]

_OUTPUTS = frozenset({"stream", "display_data", "update_display_data", "execute_result", "error", "clear_output"})
_EXECUTE_DEFAULTS: Message = {"silent": False, "store_history": True, "user_expressions": {}, "stop_on_error": False}
_START_S = 60
_STOP_S = 2


class KernelDiedError(McpConnectionError):
    """The kernel could not start, or its process ended."""


class Kernel:
    """One kernel process, from `await start()` to `await stop()`. It runs one cell at a time."""

    def __init__(
        self,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
        wrap: Wrap | None = None,
        shares_stdin: bool = False,
    ) -> None:
        """`env` is the kernel's whole environment (by default, this process's); `arguments` go to IPython."""
        self._cwd, self._arguments, self._wrap = cwd, arguments, wrap
        self._stdin = None if shares_stdin else subprocess.DEVNULL
        self._env = dict(os.environ if env is None else env)
        self._process: KernelProcess | None = None
        self._readers: list[asyncio.Task[None]] = []
        self._process_output = b""
        self._stopped = False
        self._request = self._comm = ""
        self._on_output: Callable[[Message], None] = lambda message: None
        self._on_input: Callable[[str, bool], Awaitable[str]] | None = None
        self._reply: Message | None = None
        self._idle = False
        self._live_channels: set[str] = set()
        self._message_arrived = asyncio.Event()

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.popen.poll() is None

    @property
    def latest_request(self) -> str:
        """The id that the messages about the latest cell have as their parent's."""
        return self._request

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.popen.pid

    async def start(self) -> None:
        """Launch the kernel's process, and wait until it answers. Raises KernelDiedError if it does not."""
        folder = scratch_folder()
        try:
            self._launch(folder)
            async with asyncio.timeout(_START_S):
                await self._until_ready()
        except BaseException as error:
            await self.stop(gently=False)
            if isinstance(error, OSError):
                cause = str(error) or f"no answer in {_START_S} s"
                raise KernelDiedError(f"The kernel could not start: {cause}. Try `codemode doctor`.") from error
            raise
        finally:
            # The sockets are connected by now. Without their folder, a cell has nothing here to write to or swap.
            remove_scratch(folder)

    def _launch(self, folder: Path) -> None:
        """Start the process, with its sockets in `folder`, and start reading each of its channels."""
        # A tenth of the start of `serve`, whose host may never run a cell.
        import zmq
        import zmq.asyncio
        from jupyter_client.asynchronous.client import AsyncKernelClient
        from jupyter_client.connect import write_connection_file

        file, info = write_connection_file(
            str(folder / "kernel.json"), key=secrets.token_hex(32).encode(), **KernelProcess.connection_settings(folder)
        )
        command = [sys.executable, "-P", "-m", "codemode_kernel", "-f", file, "--HistoryManager.enabled=False"]
        command += ["--KernelApp.debuggable=False", *self._arguments]
        # ipykernel pauses before each reply, for frontends that do not wait for a cell's output as `execute` does.
        command.append("--Kernel._execute_sleep=0")
        command.append("--KernelApp.outstream_class=codemode_kernel.capturing.CapturingStream")
        if self._stdin is None:
            command.append("--CodemodeKernel.reads_stdin=True")
        # ipykernel 6 stops capturing descriptors 1 and 2 if it thinks that it is itself under test.
        self._env.pop("PYTEST_CURRENT_TEST", None)
        command = self._wrap(command, folder) if self._wrap else command
        self._process = KernelProcess(command, self._cwd, self._env, self._stdin, confined=bool(self._wrap))
        self._stopped = False
        watcher_of(asyncio.get_running_loop()).add_reader(self._process.output.fileno(), self._read_process_output)
        self._context = zmq.asyncio.Context()
        self._context.setsockopt(zmq.RECONNECT_IVL, 10)
        self._context.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        if self._wrap:
            # What a confined cell sends faster than we read must pile up in its own memory, not in ours.
            self._context.setsockopt(zmq.RCVHWM, 4)
        self._client = client = AsyncKernelClient(context=self._context)
        client.load_connection_info(info)
        client.start_channels(hb=False)
        self._readers = [asyncio.create_task(self._read(name)) for name in ("iopub", "shell", "control", "stdin")]

    async def _until_ready(self) -> None:
        """Wait until the kernel has sent something on its shell, control and iopub channels."""
        self._client.kernel_info()
        self._client.control_channel.send(self._client.session.msg("kernel_info_request"))
        # A message on iopub means that no output will be missed. ipykernel 6 sends one there only when it is asked.
        while not self._live_channels >= {"shell", "control", "iopub"}:
            if not await self._wait_for_message(0.1) and "shell" in self._live_channels:
                self._client.kernel_info()

    async def _wait_for_message(self, seconds: float) -> bool:
        """Wait for any message, and return whether one came in time.

        Raises KernelDiedError if the process has ended.
        """
        self._message_arrived.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._message_arrived.wait()
        if self.alive:
            return False
        assert self._process
        code = self._process.popen.returncode
        how = f"exit code {code}" if code >= 0 else f"signal {-code}"
        printed = "" if self._request else self._process_output.decode(errors="replace").strip()
        raise KernelDiedError(f"The kernel ended with {how}.\n{printed}".strip(), exit_code=code, stderr=printed)

    def _read_process_output(self) -> None:
        """Keep the end of what the process itself prints, to explain a failed start."""
        assert self._process
        with contextlib.suppress(BlockingIOError):
            data = read_some(self._process.output, 65_536)
            self._process_output = (self._process_output + data)[-2000:]
            if not data:
                watcher_of(asyncio.get_running_loop()).remove_reader(self._process.output.fileno())

    async def _read(self, name: str) -> None:
        """Receive the messages of one channel, until cancelled."""
        channel = getattr(self._client, f"{name}_channel")
        while True:
            # A cell can put anything on these sockets; what is not a well-formed message is dropped.
            with contextlib.suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
                await self._receive(name, await channel.get_msg())
            self._live_channels.add(name)
            self._message_arrived.set()
            # A socket that is always ready never yields, which would starve the timers.
            await asyncio.sleep(0)

    async def _receive(self, channel: str, message: Message) -> None:
        """Handle one message: pass on output, store the current request's reply and status, or answer `input()`."""
        kind, content = message["msg_type"], message["content"]
        ours = message["parent_header"].get("msg_id") == self._request
        if channel == "iopub" and kind in _OUTPUTS:
            self._on_output(message)
        elif ours and kind == "execute_reply":
            self._reply = dict(content)
        elif ours and kind == "comm_close" and content["comm_id"] == self._comm:
            self._reply = {"data": content["data"], "buffers": message["buffers"]}
        elif ours and kind == "status":
            self._idle = content["execution_state"] == "idle"
        elif kind == "input_request" and self._on_input:
            self._client.input(await self._on_input(content["prompt"], content["password"]))

    async def execute(
        self,
        code: str,
        on_output: Callable[[Message], None],
        on_input: Callable[[str, bool], Awaitable[str]] | None = None,
        metadata: Message | None = None,
    ) -> Message:
        """Run a cell, and return the content of its reply. Raises KernelDiedError.

        `on_output` gets each Jupyter output message as it comes, until the next cell starts.
        `on_input(prompt, is_password)` answers `input()`, which otherwise fails at once.
        """
        self._on_output, self._on_input = on_output, on_input
        self._reply, self._idle = None, False
        content = _EXECUTE_DEFAULTS | {"code": code, "allow_stdin": on_input is not None}
        message = self._client.session.msg("execute_request", content, metadata=metadata)
        self._request = message["header"]["msg_id"]
        self._client.shell_channel.send(message)
        quiet = 0
        # A flood of output can push the closing status off the wire, so silence after the reply ends the cell too.
        while self._reply is None or not (self._idle or quiet > 20):
            quiet = 0 if await self._wait_for_message(0.1) else quiet + 1
        return self._reply

    async def warm_up(self, modules: Sequence[str]) -> None:
        """Import what a first cell would, leaving no trace in the namespace or the count of cells."""
        self._reply = None
        self._request = self._client.execute(f"[*map(__import__, {list(modules)!r})]", silent=True)
        while self._reply is None:
            await self._wait_for_message(0.1)

    async def ask(self, target: str, data: Message, buffers: Sequence[bytes] = ()) -> Message | None:
        """Open a comm, and give the `data` and `buffers` with which the kernel closes it, if it does."""
        self._comm = secrets.token_hex(16)
        content = {"comm_id": self._comm, "target_name": target, "data": data}
        message = self._client.session.msg("comm_open", content)
        self._request, self._reply, self._idle = message["header"]["msg_id"], None, False
        self._client.session.send(self._client.shell_channel.socket, message, buffers=list(buffers))
        while not self._idle:
            await self._wait_for_message(0.1)
        reply, self._reply = self._reply, {}
        return reply

    def interrupt(self) -> None:
        """Ask the running cell to stop; `execute` then returns as usual."""
        if not (self._process and self.alive):
            return
        if self._wrap:
            self._client.control_channel.send(self._client.session.msg("interrupt_request", {}))
        else:
            # Unlike a message, a signal also reaches code that holds the interpreter's lock.
            self._process.interrupt()

    async def finish(self) -> None:
        """Let the kernel exit by itself, however long its exit handlers take. Their output still comes."""
        self._client.shutdown()
        with contextlib.suppress(KernelDiedError):
            while True:
                await self._wait_for_message(0.02)

    async def stop(self, *, gently: bool = True) -> None:
        """End the kernel and every process that it started. Safe to repeat."""
        process = self._process
        if process is None or self._stopped:
            return
        process.find_descendants()
        try:
            if gently and self.alive:
                if self._request and self._reply is None:
                    self.interrupt()
                self._client.shutdown()
                await self._until_gone(process)
        finally:
            process.kill()
            if not self._stopped:
                self._stopped = True
                watcher_of(asyncio.get_running_loop()).remove_reader(process.output.fileno())
                process.output.close()
            for reader in self._readers:
                reader.cancel()
            self._context.destroy(linger=0)
        await self._until_gone(process)

    @staticmethod
    async def _until_gone(process: KernelProcess) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(process.popen.wait, _STOP_S)
