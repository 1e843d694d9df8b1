"""Nudging a value towards its schema, only where it does not fit already."""

import math
import re
from typing import Any

import msgspec

from codemode.schema.references import Schema, follow

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_MAX_BRANCHES = 256
_MAX_DEPTH = 32
_WORDS = {"true": True, "false": False, "null": None}


def _branches(schema: Any, root: Schema) -> list[tuple[str, Schema]] | None:
    """Each JSON type that the schema allows, with the part of it that says so. None if it allows anything."""
    found: list[tuple[str, Schema]] = []
    queue = [schema]
    for index, item in enumerate(queue):
        part = follow(item, root)
        declared = part.get("type")
        options = part.get("anyOf") or part.get("oneOf") or part.get("allOf")
        values = [part["const"]] if "const" in part else part.get("enum")
        if isinstance(declared, str | list):
            found += [(str(name), part) for name in ([declared] if isinstance(declared, str) else declared)]
        elif isinstance(values, list):
            found += [(name, part) for name in {_JSON_TYPES[type(value)] for value in values}]
        elif isinstance(options, list) and index < _MAX_BRANCHES:
            queue += options
        elif "properties" in part:
            found.append(("object", part))
        else:
            return None
    return found


def coerce(value: Any, schema: Any, root: Schema, depth: int = 0) -> Any:
    actual = _JSON_TYPES[type(value)]
    if actual not in ("array", "object") and type(schema) is dict and schema.get("type") == actual:
        return value
    branches = _branches(schema, root) if depth < _MAX_DEPTH else None
    if not branches:
        return value
    fitting = [part for name, part in branches if _fits(value, name)]
    if not fitting:
        value = _convert(value, [name for name, _ in branches])
        fitting = [part for name, part in branches if _fits(value, name)]
    # With several fitting branches we cannot tell which one is meant, and leave the inside alone.
    if len(fitting) == 1 and isinstance(value, list) and "prefixItems" not in fitting[0]:
        return [coerce(item, fitting[0].get("items"), root, depth + 1) for item in value]
    if len(fitting) == 1 and isinstance(value, dict) and isinstance(fields := fitting[0].get("properties"), dict):
        return {key: coerce(item, fields.get(key), root, depth + 1) for key, item in value.items()}
    return value


def _fits(value: Any, name: str) -> bool:
    actual = _JSON_TYPES[type(value)]
    return actual == name or (actual, name) == ("integer", "number")


def _convert(value: Any, allowed: list[str]) -> Any:
    # pandas turns a column of whole numbers into floats as soon as one cell is empty.
    if isinstance(value, float) and value.is_integer() and "integer" in allowed:
        return int(value)
    if isinstance(value, str):
        for parsed in _readings(value.strip()):
            if any(_fits(parsed, name) for name in allowed):
                return parsed
    return [value] if "array" in allowed and value is not None else value


def _readings(text: str) -> list[Any]:
    if text.lower() in _WORDS:
        return [_WORDS[text.lower()]]
    try:
        if text[:1] in ("{", "["):
            return [msgspec.json.decode(text)]
        if text.isascii() and text.lstrip("+-").isdigit():
            return [int(text)]
    except (ValueError, RecursionError):
        return []
    if len(text) < 400 and _NUMBER.fullmatch(text) and math.isfinite(number := float(text)):
        return [number, int(number)] if number.is_integer() and abs(number) < 2**53 else [number]
    return []
