"""Bytes and DataFrames as arguments. The client packs them as JSON; the daemon, which has the schema, unpacks them."""

import base64
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from codemode.errors import McpArgumentError
from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.references import Schema, alternatives, follow, list_at

_BYTES, _FRAME = "codemode/bytes", "codemode/frame"
_MAX_STEPS = 20_000
_BASE64 = re.compile(r"base[ _-]?64|(?<![a-z])b64", re.IGNORECASE)
# A description may mention base64 to forbid it, or as one choice among others.
_NOT_SURELY = (
    r"(?i)(?:not|n't|never|no need|automatically|(?:text|utf-?8|plain)\W+or)\b[^.]{0,40}base[ _-]?64"
    r"|base[ _-]?64[^.]{0,40}\b(?:automatically|or (?:plain|text|utf)|if encoding|when encoding)"
)


def packed_bytes(data: bytes | bytearray | memoryview) -> dict[str, Any]:
    return {_BYTES: base64.b64encode(data).decode()}


def packed_frame(columns: list[str], rows: list[list[Any]]) -> dict[str, Any]:
    return {_FRAME: [columns, rows]}


def is_packed(value: Any) -> bool:
    """Return whether JSON data has bytes or a DataFrame anywhere in it."""
    return type(value) in (dict, list) and b'{"codemode/' in msgspec.json.encode(value)


def unpacked(name: str, value: Any, schema: Any, root: Schema) -> Any:
    """Convert the bytes and DataFrames in an argument to the form that its schema wants.

    Raises McpArgumentError where no form fits.
    """
    return _Unpacker(name, root).unpack(name, value, [schema]) if is_packed(value) else value


def unpacked_plainly(value: Any) -> Any:
    """JSON data with base64 for its bytes and objects for its frames' rows, where there is no schema to ask."""
    if not is_packed(value):
        return value
    anything: Schema = {"contentEncoding": "base64", "items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}
    return unpacked("a value", value, anything, anything)


class _Unpacker:
    def __init__(self, argument: str, root: Schema) -> None:
        self._argument = argument
        self._root = root
        self._budget = Budget(_MAX_STEPS)
        self._known: dict[int, list[Schema]] = {}

    def unpack(self, key: str, value: Any, schemas: Sequence[Any]) -> Any:
        """Replace the packed bytes and frames in a value by what its `schemas` ask for at each place."""
        if type(value) not in (dict, list):
            return value
        parts = [part for schema in schemas for part in self._parts(schema)][:64]
        if type(value) is list:
            items = [part.get("items") for part in parts]
            return [self.unpack(key, item, items) for item in value]
        if len(value) == 1 and isinstance(value.get(_BYTES), str):
            return self._encoded(key, value[_BYTES], parts)
        if len(value) == 1 and _FRAME in value:
            return self.unpack(key, self._listed(value[_FRAME], parts), schemas)
        return {name: self.unpack(name, item, [_field(part, name) for part in parts]) for name, item in value.items()}

    def _parts(self, schema: Any) -> list[Schema]:
        """Return the schema, what it refers to, and its branches."""
        if isinstance(schema, dict) and id(schema) not in self._known:
            parts, queue = self._known.setdefault(id(schema), [schema]), [schema]
            try:
                for item in queue:
                    part = follow(item, self._root, self._budget)
                    parts.append(part)
                    branches = [*alternatives(part), *list_at(part, "allOf")]
                    queue += branches
                    self._budget.spend(len(branches) + 1)
            except OverBudgetError:
                pass
        return self._known.get(id(schema), [])[:64]

    def _encoded(self, key: str, encoded: str, parts: list[Schema]) -> str:
        """Return bytes as base64, or base64url, if the schema or the key asks for that.

        Raises McpArgumentError otherwise.
        """
        declared = [str(part.get(word)).lower() for part in parts for word in ("contentEncoding", "format")]
        description = " ".join(str(part.get("description", ""))[:2000] for part in parts)
        if "base64url" in declared or re.search(r"(?i)base64[ -]?url\b|url-safe base64", description):
            return encoded.replace("+", "-").replace("/", "_")
        is_described = _BASE64.search(key) or (_BASE64.search(description) and not re.search(_NOT_SURELY, description))
        if "base64" in declared or "byte" in declared or (is_described and _allows("string", parts)):
            return encoded
        raise McpArgumentError(
            f"got bytes in `{self._argument}`, where its schema does not ask for base64: decode them, or encode them."
        )

    def _listed(self, frame: Any, parts: list[Schema]) -> list[Any]:
        """Turn a packed frame into the list that the schema wants: of objects, of rows, or of one column's cells."""
        try:
            columns, rows = msgspec.convert(frame, tuple[list[str], list[list[Any]]])
        except msgspec.ValidationError:
            raise McpArgumentError(f"got a damaged DataFrame in `{self._argument}`.") from None
        items = [inner for part in parts for inner in self._parts(part.get("items"))]
        if not _allows("array", parts):
            problem = "does not ask for a list: convert it, as with .to_csv() or .to_dict()"
        elif _allows("object", items) and len(set(columns)) == len(columns):
            return [dict(zip(columns, row, strict=False)) for row in rows]
        elif _allows("object", items):
            problem = "asks for objects, and two columns have the same name: rename or drop one"
        elif _allows("array", items):
            return rows
        elif len(columns) == 1:
            return [cell for row in rows for cell in row]
        else:
            problem = "asks for plain values: pass one column"
        raise McpArgumentError(f"got a DataFrame in `{self._argument}`, where its schema {problem}.")


def _field(schema: Schema, name: str) -> Any:
    fields = schema.get("properties")
    return fields[name] if isinstance(fields, dict) and name in fields else schema.get("additionalProperties")


def _allows(kind: str, parts: list[Schema]) -> bool:
    stated = [part["type"] for part in parts if "type" in part]
    return not stated or any(types == kind or (isinstance(types, list) and kind in types) for types in stated)
