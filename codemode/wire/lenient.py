"""Reading the almost-JSON that real servers write."""

import json
import re
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def decode_leniently(decoder: "msgspec.json.Decoder[T]", data: Any) -> T:
    """Decode JSON, if need be after replacing bad UTF-8, half an emoji (from JavaScript) and NaN (from Python).

    Raises ValueError for what is still not JSON of the decoder's type, and RecursionError for absurd nesting.
    """
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        value = json.loads(bytes(data).decode(errors="replace"), parse_constant=lambda _: None, strict=False)
        return decoder.decode(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
