"""The extension that a Repl adds: nobody is at the keyboard, and every character shown costs a model's context."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
import traceback
import warnings
from functools import partial
from types import TracebackType
from typing import Any

from codemode.base.limits import MAX_KEPT_OUTPUT_CHARS, MAX_OUTPUT_CHARS
from codemode.wire.transfer import COMM_TARGET
from codemode_kernel import compat, variables
from codemode_kernel.tracebacks import summary

# Far more than a reply shows of either end, so the seam in the middle of a shortened message is never seen.
_MAX_MESSAGE_CHARS = 4 * MAX_OUTPUT_CHARS
_MAX_FRAMES = 8


def load_ipython_extension(shell: Any) -> None:
    """Set up a kernel that a model drives: plain tracebacks, no kept output, and a comm for variables."""
    printed = _Printed(shell)
    shell.events.register("post_run_cell", printed.end_cell)
    shell.InteractiveTB.structured_traceback = lambda _kind, error, trace, *_, **__: _traceback(shell, error, trace)
    compat.stop_keeping_output(shell)
    shell.kernel.comm_manager.register_target(COMM_TARGET, partial(variables.answer, shell))
    # `exit()` ends the cell, not the kernel with all its variables.
    shell.ask_exit = sys.exit
    warnings.filterwarnings("ignore", "To exit: use")

    def system(command: str) -> None:
        """Run a `!command` with no stdin. On the terminal that IPython gives it, `!cat` would wait for ever."""
        expanded = shell.var_expand(command, depth=1)
        sys.stdout.flush()
        shell.user_ns["_exit_code"] = subprocess.run(expanded, shell=True, stdin=subprocess.DEVNULL).returncode

    shell.system = system


class _Descriptor:
    """Flushes descriptor 1 or 2 at a cell's end.

    What is written there passes through a pipe and a thread, and could arrive late. `drain` writes a NUL as a marker,
    and waits until that thread has passed it on.
    """

    def __init__(self, stream: Any, number: int) -> None:
        self._stream, self._number, self._write = stream, number, stream.write
        self._passed = threading.Event()
        stream.write = self._write_unmarked
        # `with sys.stdout as file:` must not silence every later cell.
        stream.close = stream.flush

    def _write_unmarked(self, text: str) -> Any:
        """Write text to the stream, removing the marker of `drain` and signalling that it has arrived."""
        if threading.current_thread() is not compat.descriptor_reader(self._stream) or "\0" not in text:
            return self._write(text)
        if unmarked := text.replace("\0", ""):
            self._write(unmarked)
        self._passed.set()
        return len(text)

    def drain(self) -> None:
        """Wait briefly until all that was written to the descriptor has been passed on, by writing a marker
        after it.
        """
        self._passed.clear()
        with contextlib.suppress(OSError):
            os.write(self._number, b"\0")
            self._passed.wait(0.5)
        self._stream.flush()


class _Printed:
    """Shortens huge messages before they leave the kernel, and keeps their text for the next cell as `_output`."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._pieces: list[str] = []
        self._length = 0
        streams = {1: sys.stdout, 2: sys.stderr}
        self._descriptors = [
            _Descriptor(stream, number) for number, stream in streams.items() if compat.descriptor_reader(stream)
        ]
        self._serialize = shell.kernel.session.serialize
        shell.kernel.session.serialize = self._shortened

    def _shortened(self, message: dict[str, Any], ident: Any = None) -> Any:
        """Serialize an outgoing message, after cutting the middle out of any huge text in it."""
        kind, content = message["header"]["msg_type"], message.get("content")
        if not isinstance(content, dict):
            return self._serialize(message, ident)
        if kind == "stream":
            content["text"] = self._keep(content["text"], message)
        elif kind in ("execute_result", "display_data") and isinstance(content["data"].get("text/plain"), str):
            data = {key: item for key, item in content["data"].items() if _is_wanted(key, item)}
            content["data"] = data | {"text/plain": self._keep(content["data"]["text/plain"], message)}
        elif "evalue" in content:
            content["evalue"] = _ends(content["evalue"])
            content["traceback"] = [_ends(line) for line in content.get("traceback", ())]
        return self._serialize(message, ident)

    def _keep(self, text: str, message: dict[str, Any]) -> str:
        """Save text for `_output`, and return it shortened. The message's metadata says how much was cut."""
        if self._length < MAX_KEPT_OUTPUT_CHARS:
            self._pieces.append(text[: MAX_KEPT_OUTPUT_CHARS - self._length])
            self._length += len(text)
        if len(text) > _MAX_MESSAGE_CHARS:
            message["metadata"] = {**message["metadata"], "omitted": len(text) - _MAX_MESSAGE_CHARS}
        return _ends(text)

    def end_cell(self, result: Any) -> None:
        """Flush the cell's output and, if it was long, store all of it in the variable `_output`."""
        for descriptor in self._descriptors:
            descriptor.drain()
        pieces, length, self._pieces, self._length = self._pieces, self._length, [], 0
        # A cell that reads too large a slice of `_output` must not replace it.
        reads_it = result is not None and "_output[" in result.info.raw_cell
        if length > MAX_OUTPUT_CHARS // 2 and not reads_it:
            self._shell.user_ns["_output"] = "".join(pieces)


def _is_wanted(kind: str, item: object) -> bool:
    return kind.startswith("image/") or not isinstance(item, str) or len(item) <= _MAX_MESSAGE_CHARS


def _ends(text: str) -> str:
    """Shorten a long text to its start and its end, and make it valid UTF-8."""
    half = _MAX_MESSAGE_CHARS // 2
    kept = text if len(text) <= _MAX_MESSAGE_CHARS else text[:half] + text[-half:]
    # Half of a surrogate pair, as in text that a server cut short, would cost the whole message.
    return kept.encode(errors="replace").decode()


def _traceback(shell: Any, error: BaseException, trace: TracebackType | None) -> list[str]:
    """Format a short traceback, with only the frames of cells and of files in the working folder.

    As in IPython's form, the first two entries are the heading.
    """
    frames = []
    for frame in traceback.extract_tb(trace):
        if cell := compat.cell_label(shell, frame.filename):
            frames.append(f"  {cell}, line {frame.lineno}: {frame.line}")
        elif os.path.dirname(frame.filename) == os.getcwd():
            frames.append(f"  {os.path.basename(frame.filename)}, line {frame.lineno}: {frame.line}")
    if len(frames) > _MAX_FRAMES:
        frames[2 : 2 - _MAX_FRAMES] = ["  ..."]
    cause = [f"Caused by {type(error.__cause__).__name__}: {error.__cause__}"] if error.__cause__ else []
    return ["", "Traceback (most recent call last):", *frames, summary(error), *cause]
