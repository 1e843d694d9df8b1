"""One spelling for JSON values that are equal. Jobs store a digest of it, so it never changes."""

from typing import Any

import msgspec

_encode = msgspec.json.Encoder(order="sorted").encode


def canonical_json(value: Any) -> bytes:
    """Encode a value so that those which JSON does not tell apart, by key order or as 3.0 and 3, give the
    same bytes.
    """
    encoded = _encode(value)
    return _encode(_whole(value)) if b".0" in encoded else encoded


def _whole(value: Any) -> Any:
    """Convert every whole float inside a value to an int, so that 7.0 and 7 are written alike."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
