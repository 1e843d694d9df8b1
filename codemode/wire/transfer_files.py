"""Packed values as a file, which is how they cross between a notebook and an agent without passing the daemon.

The file holds each part, padded; then their offsets, as JSON; then the length of that JSON. It is used once.
"""

import json
import os
import stat
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codemode.base.limits import MAX_SHARED_BYTES, MIB
from codemode.errors import McpArgumentError
from codemode.system.files import load_file
from codemode.system.folders import open_plain_file
from codemode.wire import transfer_frames
from codemode.wire.transfer import Part, unpack

_LENGTH = struct.Struct("<Q")
# Arrow copies a buffer that does not start on such a boundary.
_ALIGNMENT = 64


def write(parts: Sequence[Part], path: Path) -> None:
    """Write the parts to a new file. It follows no link, since an agent can write in the same folder."""
    size = sum(len(part) if isinstance(part, bytes) else sum(table.nbytes for table in part) for part in parts)
    _refuse_if_too_large(size)
    places = []
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            if isinstance(part, bytes):
                file.write(part)
            else:
                transfer_frames.write_tables(part, file)
            places.append((start, file.tell()))
        index = json.dumps(places).encode()
        file.write(index + _LENGTH.pack(len(index)))


def read_trusted(path: Path) -> dict[str, Any]:
    """Read what the person's notebook wrote. It is not checked."""
    return unpack(_parts_in(load_file(path)), None)


def read_untrusted(path: Path) -> dict[str, Any]:
    """Read what an agent wrote. It is copied first, since the agent could change it, or cut it, while it is read."""
    with open(path, "rb", 0, opener=open_plain_file) as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode):
            raise McpArgumentError("The value did not arrive whole: its file was replaced.")
        _refuse_if_too_large(found.st_size - MIB)
        data = _buffer(found.st_size)
        size = file.readinto(data)
    return unpack(_parts_in(data[:size]), 2 * MAX_SHARED_BYTES)


def _buffer(size: int) -> memoryview:
    """Allocate a buffer to read a file into, from Arrow's pool if pyarrow is loaded."""
    # Arrow's pool reuses its pages. Fresh ones take longer to get than to fill.
    arrow = sys.modules.get("pyarrow")
    return memoryview(arrow.allocate_buffer(size) if arrow else bytearray(size)).cast("B")


def _parts_in(data: memoryview) -> list[memoryview]:
    """Split a file's bytes into its parts, by the index at its end. Raises McpArgumentError if it is damaged."""
    try:
        [length] = _LENGTH.unpack(data[-_LENGTH.size :])
        places = json.loads(bytes(data[-_LENGTH.size - length : -_LENGTH.size]))
        parts = [data[start:end] for start, end in places]
    except (struct.error, ValueError, TypeError, RecursionError):
        parts = []
    # Parts that overlap could make a small file into any amount of data.
    if not parts or sum(map(len, parts)) > len(data):
        raise McpArgumentError("The value did not arrive whole: its file is damaged.")
    return parts


def _refuse_if_too_large(size: int) -> None:
    if size > MAX_SHARED_BYTES:
        raise McpArgumentError(
            f"This is {size // MIB:,} MiB, and the limit is {MAX_SHARED_BYTES // MIB:,}. Use fewer rows or columns."
        )
