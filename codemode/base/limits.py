"""The sizes past which input is refused."""

import json
import os
from collections.abc import Iterable


def _setting(key: str, default: int) -> int:
    """Read a number from `CODEMODE_LIMITS`.

    The daemon checks that variable, and refuses to start if it is wrong.
    """
    try:
        return max(int(json.loads(os.environ["CODEMODE_LIMITS"])[key]), 1)
    except (LookupError, TypeError, ValueError, OverflowError):
        return default


MIB = 1024 * 1024
MAX_MESSAGE_BYTES = _setting("messageMb", 128) * MIB
# For a server to save its work once its stdin has closed, as in the SDK.
EOF_GRACE_S = 2.0
MAX_CONFIG_BYTES = _setting("configMb", 4) * MIB
MAX_TOOLS = _setting("tools", 10_000)
MAX_SENT_FILE_BYTES = _setting("sentFileMb", 16) * MIB
MAX_SHARED_BYTES = 1024 * MIB
MAX_DEPTH = 128
_CONTAINERS = (dict, list)
# What one reply to an agent shows of a cell's output, and what the kernel keeps of it for the next cell.
MAX_OUTPUT_CHARS = 10_000
MAX_KEPT_OUTPUT_CHARS = 5_000_000


def too_deep(value: object, limit: int = MAX_DEPTH) -> bool:
    """Return whether lists and dicts nest more than `limit` deep."""
    if type(value) is dict:
        children: Iterable[object] = value.values()
    elif type(value) is list:
        children = value
    else:
        return False
    if limit == 0:
        return True
    for child in children:  # noqa: SIM110 - every call passes here, and a generator costs more than the loop
        if type(child) in _CONTAINERS and too_deep(child, limit - 1):
            return True
    return False
