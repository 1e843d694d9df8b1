"""Learns the shape of a tool's results: field names and types, never values."""

import itertools
import re
from decimal import Decimal
from typing import Any

Shape = dict[str, Any]

_MAX_DEPTH = 6
_MAX_FIELDS = 40
_MAX_NODES = 200
_SAMPLE = 20
_MAX_VISITS = 5000
# Words joined as programmers join them. Ids, addresses, dates, paths and phrases do not pass.
_FIELD_NAME = re.compile(r"[$@_]{0,2}[A-Za-z]+(?:[_-][A-Za-z]+)*(?:_?\d|64|256)?(?:[_-][A-Za-z]+)*_{0,2}")
_RANDOM = re.compile(r"(?:[a-z]{1,2}[A-Z]{1,2}){4}|[A-Za-z]{32}|^[a-f]{8,}$")
_SCALARS = {bool: "boolean", int: "integer", float: "number", Decimal: "number", str: "string", type(None): "null"}


def learn(shape: Shape | None, value: Any) -> Shape:
    """Return a JSON Schema of bounded size that covers `shape` and `value`. Neither is changed."""
    learnt = _Reader().shape_of(value, _MAX_DEPTH)
    merged = learnt if shape is None else _merge(shape, learnt)
    depth = _MAX_DEPTH
    while _size(merged) > _MAX_NODES:
        depth -= 1
        merged = _pruned(merged, depth)
    return merged


class _Reader:
    """Reads one value, giving up on detail once it has looked at enough."""

    def __init__(self) -> None:
        self._visits = 0

    def shape_of(self, value: Any, depth: int) -> Shape:
        """Describe one value as a JSON Schema, sampling long lists and stopping at `depth`."""
        self._visits += 1
        value = list(value) if isinstance(value, tuple) else value
        if not isinstance(value, dict | list):
            return {"type": _SCALARS.get(type(value), "string")}
        shape: Shape = {"type": "object" if isinstance(value, dict) else "array"}
        if not value or not depth or self._visits > _MAX_VISITS:
            return shape
        if isinstance(value, list):
            sample = value[:: max(1, len(value) // _SAMPLE)]
            return shape | {"items": _merge_all([self.shape_of(item, depth - 1) for item in sample])}
        first = itertools.islice(value.items(), _MAX_FIELDS + 1)
        fields = {key: self.shape_of(item, depth - 1) for key, item in first}
        if _is_table(fields):
            return shape | {"additionalProperties": _merge_all(list(fields.values()))}
        named = {key: fields[key] for key in list(fields)[:_MAX_FIELDS] if _is_field_name(key)}
        return shape | {"properties": named, "required": list(named)}


def _is_field_name(key: object) -> bool:
    return isinstance(key, str) and len(key) <= 48 and bool(_FIELD_NAME.fullmatch(key)) and not _RANDOM.search(key)


def _is_table(fields: dict[str, Shape]) -> bool:
    """Return whether the keys are data: many do not read as field names, or they all lead to the same kind of thing."""
    if sum(not _is_field_name(key) for key in fields) * 3 >= len(fields):
        return True
    first, *others = fields.values()
    if len(fields) > _MAX_FIELDS:
        return all(other.get("type") == first.get("type") for other in others)
    # Tickers, country codes and people's names: a program's own fields are seldom all capitalised and all alike.
    if others and all(key.isupper() for key in fields) and all(other == first for other in others):
        return True
    names = first.get("properties", {}).keys()
    return bool(others and names) and all(other.get("properties", {}).keys() == names for other in others)


def _variants(shape: Shape) -> list[Shape]:
    variants: list[Shape] = shape.get("anyOf", [shape])
    return variants


def _merge_all(shapes: list[Shape]) -> Shape:
    merged = shapes[0]
    for shape in shapes[1:]:
        merged = _merge(merged, shape)
    return merged


def _merge(old: Shape, new: Shape) -> Shape:
    """Combine two shapes into one that covers both, as an `anyOf` if their types differ."""
    if old == new:
        return old
    by_type = {variant["type"]: variant for variant in _variants(old)}
    for variant in _variants(new):
        kind = variant["type"]
        by_type[kind] = _merge_alike(by_type[kind], variant) if kind in by_type else variant
    if "number" in by_type:
        by_type.pop("integer", None)
    variants = sorted(by_type.values(), key=lambda variant: variant["type"] == "null")
    return variants[0] if len(variants) == 1 else {"anyOf": variants}


def _merge_alike(old: Shape, new: Shape) -> Shape:
    """Combine two shapes of the same type. Objects whose keys keep changing become a mapping."""
    if len(old) == 1 or len(new) == 1:
        return old if len(new) == 1 else new
    if "items" in old:
        return {"type": "array", "items": _merge(old["items"], new["items"])}
    if "properties" in old and "properties" in new:
        before, after = old["properties"], new["properties"]
        fields = before | {key: _merge(before[key], item) if key in before else item for key, item in after.items()}
        # Keys that change from one result to the next while their values stay alike are data, too.
        alike = all(item == next(iter(fields.values())) for item in fields.values())
        if before.keys() & after.keys() or not alike:
            kept = dict(itertools.islice(fields.items(), _MAX_FIELDS))
            required = [key for key in old.get("required", ()) if key in new.get("required", ()) and key in kept]
            return {"type": "object", "properties": kept, "required": required}
    return {"type": "object", "additionalProperties": _merge_all([*_children(old), *_children(new)])}


def _children(shape: Shape) -> list[Shape]:
    single = [shape[key] for key in ("items", "additionalProperties") if key in shape]
    return [*single, *shape.get("properties", {}).values(), *shape.get("anyOf", ())]


def _size(shape: Shape) -> int:
    return 1 + sum(_size(child) for child in _children(shape))


def _pruned(shape: Shape, depth: int) -> Shape:
    """Copy a shape without whatever lies deeper than `depth`."""
    if "anyOf" in shape:
        return {"anyOf": [_pruned(variant, depth) for variant in shape["anyOf"]]}
    if depth <= 0:
        return {"type": shape["type"]}
    pruned = shape | {key: _pruned(shape[key], depth - 1) for key in ("items", "additionalProperties") if key in shape}
    if "properties" in shape:
        pruned["properties"] = {key: _pruned(item, depth - 1) for key, item in shape["properties"].items()}
    return pruned
