"""Nudging a value towards its schema, only where it does not fit already."""

import math
import re
from typing import Any

import msgspec

from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.references import Schema, alternatives, follow, list_at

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
# For reading the schema of one argument. What is left unread is sent as it was given.
_MAX_STEPS = 20_000
_TYPE_NAMES = frozenset(_JSON_TYPES.values())
_MAX_BRANCHES = 256
_MAX_DEPTH = 32
_WORDS = {"true": True, "false": False, "null": None}


# Each JSON type that a schema allows, with the parts of it that say so. Empty if it allows anything.
_Branches = dict[str, list[Schema]]


def coerce(value: Any, schema: Any, root: Schema) -> Any:
    """Convert a value to a type that its schema allows, if it does not fit already and a plain conversion exists."""
    return value if _plainly_fits(value, schema) else _Coercion(root).coerce(value, schema, 0)


def has_float_for_text(value: Any, schema: Any, root: Schema) -> bool:
    """Return whether a float stands anywhere in `value` where the schema takes text, and no number."""
    return not _plainly_fits(value, schema) and _Coercion(root).has_float_for_text(value, schema, 0)


def _plainly_fits(value: Any, schema: Any) -> bool:
    """Return whether `value` is a scalar of the stated type, or a list of such. Most arguments are."""
    if type(schema) is not dict:
        return False
    actual = _JSON_TYPES[type(value)]
    if actual != schema.get("type") or actual == "object":
        return False
    if actual != "array":
        return True
    items = schema.get("items")
    if type(items) is not dict:
        return False
    stated = items.get("type")
    if stated in ("array", "object"):
        return False
    return all(_JSON_TYPES[kind] == stated for kind in set(map(type, value)))


class _Coercion:
    """Reads each part of a schema once, however many items of the value it describes."""

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._budget = Budget(_MAX_STEPS)
        self._known: dict[int, _Branches] = {}

    def coerce(self, value: Any, schema: Any, depth: int) -> Any:
        """Convert a value if it fits no branch of the schema, and then its items or fields."""
        if depth >= _MAX_DEPTH or _plainly_fits(value, schema):
            return value
        branches = self._branches(schema)
        if not branches:
            return value
        if _JSON_TYPES[type(value)] in branches:
            if not isinstance(value, list | dict):
                return value
        elif not any(_fits(value, name) for name in branches):
            value = _convert(value, list(branches))
        fitting = branches.get(_JSON_TYPES[type(value)], [])
        # With several fitting branches we cannot tell which one is meant, and leave the inside alone.
        if len(fitting) == 1 and isinstance(value, list) and "prefixItems" not in fitting[0]:
            return [self.coerce(item, fitting[0].get("items"), depth + 1) for item in value]
        if len(fitting) == 1 and isinstance(value, dict):
            fields = fitting[0].get("properties")
            if isinstance(fields, dict):
                return {key: self.coerce(item, fields.get(key), depth + 1) for key, item in value.items()}
        return value

    def has_float_for_text(self, value: Any, schema: Any, depth: int) -> bool:
        """Return whether a float stands anywhere in `value` where the schema takes text, and no number."""
        if depth >= _MAX_DEPTH or not isinstance(value, float | list | dict):
            return False
        branches = self._branches(schema)
        if isinstance(value, float):
            return "string" in branches and "number" not in branches
        fitting = branches.get(_JSON_TYPES[type(value)], [])
        if len(fitting) != 1:
            return False
        if isinstance(value, list):
            return any(self.has_float_for_text(item, fitting[0].get("items"), depth + 1) for item in value)
        fields = fitting[0].get("properties")
        return isinstance(fields, dict) and any(
            self.has_float_for_text(item, fields.get(key), depth + 1) for key, item in value.items()
        )

    def _branches(self, schema: Any) -> _Branches:
        """Return a schema's alternatives by JSON type, cached. There are none if reading it costs too much."""
        if id(schema) not in self._known:
            try:
                self._known[id(schema)] = self._read(schema)
            except OverBudgetError:
                self._known[id(schema)] = {}
        return self._known[id(schema)]

    def _read(self, schema: Any) -> _Branches:
        """Map each JSON type that a schema allows to the parts that allow it. Empty if it allows anything."""
        found: _Branches = {}
        queue = [schema]
        for index, item in enumerate(queue):
            part = follow(item, self._root, self._budget)
            declared = part.get("type")
            values = [part["const"]] if "const" in part else part.get("enum")
            if isinstance(declared, str | list):
                names = [declared] if isinstance(declared, str) else declared
            elif isinstance(values, list):
                self._budget.spend(len(values) // 20)
                names = [_JSON_TYPES[kind] for kind in set(map(type, values))]
            elif index < _MAX_BRANCHES and (options := alternatives(part) or list_at(part, "allOf")):
                self._budget.spend(len(options))
                queue += options
                continue
            elif "properties" in part:
                names = ["object"]
            else:
                return {}
            self._budget.spend(len(names))
            for name in names:
                if isinstance(name, str) and name in _TYPE_NAMES:
                    found.setdefault(name, []).append(part)
        return found


def _fits(value: Any, name: str) -> bool:
    actual = _JSON_TYPES[type(value)]
    return actual == name or (actual, name) == ("integer", "number")


def _convert(value: Any, allowed: list[str]) -> Any:
    """Convert a value to one of the `allowed` types: a whole float to an int, text by parsing, or anything to a list of
    one.
    """
    # pandas turns a column of whole numbers into floats as soon as one cell is empty.
    if isinstance(value, float) and value.is_integer() and "integer" in allowed:
        return int(value)
    if isinstance(value, str):
        for parsed in _readings(value.strip()):
            if any(_fits(parsed, name) for name in allowed):
                return parsed
    return [value] if "array" in allowed and value is not None else value


def _readings(text: str) -> list[Any]:
    """Return the values that a text may spell: a boolean, null, JSON, or a number."""
    if text.lower() in _WORDS:
        return [_WORDS[text.lower()]]
    try:
        if text[:1] in ("{", "["):
            return [msgspec.json.decode(text)]
        if text.isascii() and text.lstrip("+-").isdigit():
            return [int(text)]
    except (ValueError, RecursionError):
        return []
    if len(text) < 400 and _NUMBER.fullmatch(text):
        number = float(text)
        if math.isfinite(number):
            return [number, int(number)] if number.is_integer() and abs(number) < 2**53 else [number]
    return []
