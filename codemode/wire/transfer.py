"""Packs variables to cross between processes: JSON, with bytes and frames beside it. Nothing is pickled."""

import json
from collections.abc import Sequence
from typing import Any

from codemode.base.limits import MAX_MESSAGE_BYTES, MIB
from codemode.errors import McpArgumentError
from codemode.wire import transfer_frames
from codemode.wire.transfer_json import Attachment, plain

COMM_TARGET = "codemode.values"
# Bytes, or a frame's Arrow tables.
Part = bytes | list[Any]


def parts_of(values: dict[str, Any]) -> list[Part]:
    """Split values into their JSON and then each attachment. Raises McpArgumentError for what would be changed."""
    attached: list[Attachment] = []
    tree = plain(values, (), attached)
    try:
        encoded = json.dumps([tree, [(path, kind) for path, kind, _ in attached]]).encode()
    except ValueError:
        raise McpArgumentError("This holds a number with too many digits for JSON. Pass it as `hex(number)`.") from None
    beside = [
        value if kind == "bytes" else transfer_frames.tables_of(kind, value, path) for path, kind, value in attached
    ]
    return [encoded, *beside]


def pack(values: dict[str, Any]) -> list[bytes]:
    """Pack values as the buffers of a kernel message. Raises McpArgumentError if they are too large."""
    buffers = [part if isinstance(part, bytes) else _serialized(part) for part in parts_of(values)]
    size = sum(map(len, buffers))
    if size > MAX_MESSAGE_BYTES:
        raise McpArgumentError(
            f"This is {size // MIB:,} MiB, and the limit is {MAX_MESSAGE_BYTES // MIB}. Use a file in the workdir."
        )
    return buffers


def copied(parts: Sequence[Part]) -> dict[str, Any]:
    """Return the values as they would arrive, without their leaving this process."""
    return unpack([part if isinstance(part, bytes) else _serialized(part) for part in parts], None)


def _serialized(tables: list[Any]) -> bytes:
    sink = transfer_frames.arrow().BufferOutputStream()
    transfer_frames.write_tables(tables, sink)
    return bytes(sink.getvalue())


def unpack(parts: Sequence[Any], max_frame_bytes: int | None = 2 * MAX_MESSAGE_BYTES) -> dict[str, Any]:
    """Rebuild the values from their parts. Any bad input raises McpArgumentError.

    Without `max_frame_bytes`, frames are trusted to be sound.
    """
    try:
        tree, places = json.loads(bytes(parts[0]))
        for ((*path, last), kind), data in zip(places, parts[1:], strict=True):
            holder = tree
            for step in path:
                holder = holder[step]
            holder[last] = bytes(data) if kind == "bytes" else transfer_frames.read_frame(kind, data, max_frame_bytes)
        return dict(tree)
    except McpArgumentError:
        raise
    except Exception as error:
        raise McpArgumentError(f"The value did not arrive whole: {type(error).__name__}: {error!s:.200}") from None
