"""What a server wrote beside the protocol, and what became of its connections. Masked, and bounded in size."""

import asyncio
import contextlib
import logging.handlers
import re
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from codemode.base.limits import MIB
from codemode_daemon.runtime.lines import LineSplitter
from codemode_daemon.runtime.masking import mask

_MAX_LINE_BYTES = 64 * 1024
_KEPT_CHARACTERS = 2_000
_RECENT_LINES = 200
_TAIL_LINES = 12
# Such as `TypeError: ...`, `Error [ERR_MODULE_NOT_FOUND]: ...`, `error: ...` or `panic: ...`, at the line's start.
_COMPLAINT = re.compile(r"(?i)([\w.]*(error|exception)|fatal|panic)( ?\[\w+\])?: \S")


def rotating_file(path: Path) -> logging.Handler:
    """Create a handler for a log of about 1 MiB, with the one before it as PATH.1."""
    return logging.handlers.RotatingFileHandler(path, maxBytes=MIB, backupCount=1, encoding="utf-8", delay=True)


class ServerLog:
    def __init__(self, server: str, path: Path | None) -> None:
        """Start a server's log. Without a path, as for a private server, only recent lines are kept."""
        self._server = server
        self._path = path
        self._recent: deque[str] = deque(maxlen=_RECENT_LINES)
        self._tail: deque[str] = deque(maxlen=_RECENT_LINES)
        self._unwritten: list[str] = []
        self._stray: list[bytes | bytearray] = []
        # The ends of an overlong line could hold half a secret, which masking would miss.
        self._stderr = LineSplitter(_MAX_LINE_BYTES, self._take_stderr, lambda _: self._add("[a very long line]"))

    def start(self, text: str) -> None:
        self._tail.clear()
        self.event(text)

    def event(self, text: str) -> None:
        self.write_line(f"[{time.strftime('%Y-%m-%d %H:%M:%S')}] {text}".encode(errors="replace"))

    def write_line(self, line: bytes) -> None:
        self._add(self._readable(line))
        self._flush()

    def write_stray(self, line: bytes | bytearray) -> None:
        """Log a line of stdout that is no message. They can come by the thousand, so they are written in batches."""
        if not self._stray:
            asyncio.get_running_loop().call_soon(self._flush)
        self._stray.append(line)

    def _take_stray(self) -> None:
        """Mask the queued stray lines of stdout, and move them to the log."""
        stray, self._stray = self._stray, []
        lines = [
            f"stdout: {_cut(line)}"
            for line in mask(b"\n".join(stray).decode(errors="replace"), self._server).split("\n")
        ]
        self._recent += lines[-_RECENT_LINES:]
        self._unwritten += lines

    def write_stderr(self, data: bytes) -> None:
        self._stderr.feed(data)
        self._flush()

    def _take_stderr(self, line: bytes | bytearray) -> None:
        if text := self._readable(line):
            self._tail.append(text[:400])
            self._add(text)

    def _add(self, text: str) -> None:
        if self._stray:
            self._take_stray()
        self._recent.append(text)
        self._unwritten.append(text)

    def _flush(self) -> None:
        """Write the waiting lines to the log file."""
        if self._stray:
            self._take_stray()
        lines, self._unwritten = self._unwritten, []
        if lines and self._path:
            # A full disk costs the log, and nothing else. The file is not kept open, as there may be hundreds.
            with contextlib.suppress(OSError), contextlib.closing(rotating_file(self._path)) as file:
                self._path.parent.mkdir(exist_ok=True)
                file.emit(logging.makeLogRecord({"msg": "\n".join(lines)}))

    def stderr_tail(self) -> str:
        return "\n".join(list(self._tail)[-_TAIL_LINES:])

    def last_complaint(self) -> str | None:
        """Return the latest line of stderr that looks like an error message.

        It may be anywhere in a long stack trace.
        """
        return next((line for line in reversed(self._tail) if _COMPLAINT.match(line)), None)

    def read(self) -> str:
        """Return the masked log: its files if they are up to date, and otherwise the recent lines in memory."""
        stored = ""
        for path in (Path(f"{self._path}.1"), self._path) if self._path else ():
            with contextlib.suppress(OSError):
                stored += path.read_text(encoding="utf-8", errors="replace")
        recent = "".join(line + "\n" for line in self._recent)
        return mask(stored if stored.endswith(recent) else recent, self._server)

    def _readable(self, line: bytes | bytearray) -> str:
        return _cut(mask(line.decode(errors="replace"), self._server))


def _cut(line: str) -> str:
    text = line.rstrip()
    return text if len(text) <= _KEPT_CHARACTERS else text[:_KEPT_CHARACTERS] + "…"


def remove_other_logs(folder: Path, kept: Iterable[ServerLog]) -> None:
    """Delete the log files of all servers but those that are `kept`."""
    names = {log._path.name for log in kept if log._path}  # noqa: SLF001
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.name.removesuffix(".1") not in names:
                path.unlink()
