"""A frame is two lengths, a JSON head, and a body that is passed on untouched."""

import struct
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import msgspec

from codemode.base.limits import MAX_MESSAGE_BYTES, MIB

_LENGTHS = struct.Struct("!II")
MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + MIB


class Kind(StrEnum):
    """What a frame is, unless it starts an operation."""

    # From a client.
    CANCEL = "cancel"
    ENVIRON = "environ"
    # From the daemon.
    RESULT = "result"
    ERROR = "error"
    EVENT = "event"


class Head(msgspec.Struct, array_like=True, gc=False):
    """`kind` is a `Kind`, or that of an operation."""

    id: int
    kind: str
    data: Any = None
    notices: tuple[str, ...] = ()
    # The stored secrets that this frame holds, which the client must not show.
    secrets: Sequence[str] = ()


Frame = tuple[Head, bytes]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Head).decode


class FrameError(Exception):
    """The peer does not speak this protocol."""


def frame_start(head: Head, body_bytes: int = 0) -> bytes:
    """Encode all of a frame but its body, which the caller writes next so that a large one is not copied."""
    encoded = _encode(head if head.secrets else (head.id, head.kind, head.data, head.notices))
    return _LENGTHS.pack(len(encoded), body_bytes) + encoded


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """Add received bytes, and return the frames that they complete."""
        buffer = self._buffer
        buffer += data
        frames = []
        start = 0
        with memoryview(buffer) as view:
            while len(view) - start >= _LENGTHS.size:
                head_bytes, body_bytes = _LENGTHS.unpack_from(view, start)
                if head_bytes + body_bytes > MAX_FRAME_BYTES:
                    raise FrameError(f"a frame claims {head_bytes + body_bytes} bytes")
                middle = start + _LENGTHS.size + head_bytes
                end = middle + body_bytes
                if end > len(view):
                    break
                try:
                    head = _decode(view[start + _LENGTHS.size : middle])
                except (ValueError, RecursionError) as error:
                    raise FrameError(str(error)) from error
                frames.append((head, bytes(view[middle:end])))
                start = end
        del buffer[:start]
        return frames
