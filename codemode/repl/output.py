"""What a cell gives back, and the bounded buffer in which its output is gathered."""

from __future__ import annotations

import base64
import re
from typing import Any, NamedTuple

import msgspec

from codemode.base.limits import MAX_OUTPUT_CHARS, MAX_SENT_FILE_BYTES, MIB
from codemode.base.masking import RECEIVED, masked
from codemode.base.text import inert
from codemode.results.files import McpFile
from codemode.results.handover import MIME_TYPE, file_in
from codemode.values import CallRecord, Value

_HEAD = MAX_OUTPUT_CHARS * 6 // 10
_TAIL = MAX_OUTPUT_CHARS - _HEAD
_MAX_IMAGES = 8
_MAX_FILES = 20
_FILE_BYTES = 2 * MAX_SENT_FILE_BYTES
# Models' APIs refuse a larger image, and with it the whole request.
_MAX_ENCODED_IMAGE = 5 * MIB
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class CellImage(Value):
    """An image that a cell showed. `data` is its bytes."""

    mime_type: str
    data: bytes

    def block(self) -> dict[str, Any]:
        """Return the image as an MCP content block."""
        return {"type": "image", **self.to_dict()}

    def __repr__(self) -> str:
        return f"<{self.mime_type}, {len(self.data):,} bytes>"


class CellError(Value):
    """Why a cell failed. `traceback` has the cell's own lines, and is fit to show a model."""

    name: str
    message: str
    traceback: str


class Cell(Value):
    """The outcome of one cell. `text` is what it printed, and then the value of its last expression."""

    ok: bool
    text: str
    images: list[CellImage]
    calls: list[CallRecord]
    error: CellError | None
    # What it handed over with `agent.send_file`.
    files: list[McpFile] = msgspec.field(default_factory=list)
    # As in the journal.
    id: str = ""


def failed(name: str, message: str, lines: str = "") -> CellError:
    return CellError(name, message, f"{lines}\n{name}: {message}".strip())


def safe_excerpt(text: str, limit: int = MAX_OUTPUT_CHARS // 2) -> str:
    """Mask secrets and escape control characters in `text`, and cut out its middle if it is longer than `limit`."""
    text = inert(masked(text, RECEIVED))
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-limit // 2 :]}"


def fits_a_model(kind: str, encoded: str, *, earlier: int) -> bool:
    """Return whether an image can go into a reply that has `earlier` images already."""
    return kind in IMAGE_TYPES and earlier < _MAX_IMAGES and len(encoded) <= _MAX_ENCODED_IMAGE


def text_of(data: dict[str, Any]) -> str:
    """Return the text of a displayed value, without the repr that IPython's own display objects have."""
    text = str(data.get("text/plain", ""))
    if not text.startswith("<IPython.core.display."):
        return text
    if any(kind in data for kind in IMAGE_TYPES):
        return ""
    return str(data.get("text/markdown") or data.get("text/html") or text)


def is_progress(message: dict[str, Any]) -> bool:
    return bool(message["content"].get("metadata", {}).get("codemode", {}).get("progress"))


class Shown(NamedTuple):
    text: str
    images: list[CellImage]
    files: list[McpFile]


class Output:
    """The head and tail of the text, and the first few images, since `take` was last called."""

    def __init__(self) -> None:
        self._start = 0
        # The latest state of the cell's bars, which are no part of its text.
        self.progress = ""
        self._latest_stream = ""
        self._clear()

    def _clear(self) -> None:
        self._head = self._tail = ""
        self._length = self._dropped = 0
        self._images: list[CellImage] = []
        self._files: list[McpFile] = []
        self._notes: list[str] = []

    def note(self, text: str) -> None:
        """Add a notice from codemode itself. Notices are shown first, so a flood of output cannot push them out."""
        if text not in self._notes and len(self._notes) < 20:
            self._notes.append(safe_excerpt(text, 1000))

    def write(self, text: str, omitted: int = 0) -> None:
        """Append text, keeping only the head and the tail. `omitted` counts characters that the kernel already cut."""
        self._length += len(text) + omitted
        room = _HEAD - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[max(room, len(text) - _TAIL) :])[-_TAIL:]

    def add(self, message: dict[str, Any]) -> None:
        """Take in one of the kernel's output messages."""
        content, omitted = message["content"], int(message["metadata"].get("omitted", 0))
        if message["msg_type"] == "stream":
            self._add_printed(content["name"], str(content["text"]), omitted)
        elif is_progress(message):
            self.progress = safe_excerpt(re.sub("[█░]+ ", "", str(content["data"]["text/plain"])), 1000)
        elif message["msg_type"] in ("display_data", "execute_result"):
            data = content["data"]
            if MIME_TYPE in data and not self._add_file(file_in(data[MIME_TYPE])):
                return
            kind = next((kind for kind in IMAGE_TYPES if kind in data), None)
            if kind:
                self._add_image(kind, data[kind])
            text = text_of(data)
            if text:
                self.write(f"{text}\n" if self._is_on_new_line() else f"\n{text}\n", omitted)

    def _add_printed(self, stream: str, text: str, omitted: int) -> None:
        """Add printed text, on a new line if it comes from another stream than the last text did."""
        # Each stream is flushed by itself, even in mid-line. Joined, a 1 on stderr and a 2 on stdout would read 12.
        if stream != self._latest_stream and not self._is_on_new_line():
            self.write("\n")
        self._latest_stream = stream
        self.write(text, omitted)

    def _is_on_new_line(self) -> bool:
        return not self._length or (self._tail or self._head).endswith("\n")

    def _add_image(self, kind: str, encoded: str) -> None:
        """Keep an image if it is within the limits, and otherwise count it as dropped."""
        if fits_a_model(kind, encoded, earlier=len(self._images)):
            self._images.append(CellImage(kind, base64.b64decode(encoded)))
        else:
            self._dropped += 1

    def _add_file(self, file: McpFile) -> bool:
        """Keep a file if the reply has room for it, and return whether it did. Otherwise add a notice."""
        total_bytes = sum(len(kept.data) for kept in (*self._files, file))
        fits = len(self._files) < _MAX_FILES and total_bytes <= _FILE_BYTES
        if fits:
            self._files.append(file)
        else:
            self.note(
                f"{file.name} was not sent: a reply holds {_MAX_FILES} files, of {_FILE_BYTES // MIB} MiB in all."
            )
        return fits

    @property
    def text_so_far(self) -> str:
        return self._head + self._tail

    def copy_to(self, other: Output) -> None:
        for note in self._notes:
            other.note(note)
        other.write(self._head + self._tail, self._length - len(self._head) - len(self._tail))
        other._images += self._images
        other._files += self._files

    def restart_count(self) -> None:
        """Count offsets from zero, as the kernel's `_output` does for each cell."""
        self._start = 0

    def take(self) -> Shown:
        """Return what has gathered since the last call, with notes on what was left out, and empty the buffer."""
        pieces = [f"[{note}]\n" for note in self._notes] + [plain(self._head, _HEAD)]
        if left_out := self._length - len(self._head) - len(self._tail):
            at = self._start + _HEAD
            pieces.append(
                f"\n[Output truncated: {left_out:,} characters left out. To see the rest, print a slice in another "
                f"cell, such as print(_output[{at}:{at + 8000}]), or filter your variables.]\n"
            )
        pieces.append(plain(self._tail, _TAIL))
        if self._dropped:
            pieces.append(f"\n[{self._dropped} images left out: a reply holds {_MAX_IMAGES}, of up to 3.9 MB each.]")
        shown = Shown("".join(pieces).rstrip("\n"), self._images, self._files)
        self._start += self._length
        self._clear()
        return shown


def plain(text: str, limit: int) -> str:
    """Make printed text fit to read: only the last state of each redrawn line, masked and shortened."""
    # A progress bar redraws its line after each carriage return; only its last state is worth reading.
    lines = text.replace("\r\n", "\n").split("\n")
    # Control characters grow when they are spelt out.
    return safe_excerpt("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines), limit + 200)
