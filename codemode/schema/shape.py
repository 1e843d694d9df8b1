"""Reads a JSON Schema, however odd, into a small finite tree that is easy to write out."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from codemode.schema import references
from codemode.schema.references import alternatives, list_at

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_LIMITS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "minLength": "length >= {}",
    "maxLength": "length <= {}",
    "minItems": "items >= {}",
    "maxItems": "items <= {}",
    "format": "format {}",
    "pattern": "matches {}",
}
# References can multiply a small schema without end.
_MAX_NODES = 3000
_MAX_DEPTH = 16
_MAX_REFERRED_BYTES = 1_000_000
# A tool's own parameters are still read when what lies deeper no longer is.
_MAX_TOP_NODES = 10_000
NO_DEFAULT: Any = ...


@dataclass(frozen=True)
class Shape:
    kind: Literal["any", "scalar", "literal", "list", "object", "union"] = "any"
    # The Python name of a scalar.
    name: str = ""
    values: tuple[Any, ...] = ()
    # A union's choices, a list's item, or the values of an object with free keys.
    parts: tuple[Shape, ...] = ()
    fields: dict[str, Shape] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    # Whether an object takes keys beyond its fields.
    open: bool = False
    description: str = ""
    default: Any = NO_DEFAULT
    limits: tuple[str, ...] = ()

    def choices(self) -> tuple[Shape, ...]:
        return self.parts if self.kind == "union" else (self,)

    def literals(self) -> list[Any]:
        return [value for choice in self.choices() for value in choice.values]


_ANYTHING = Shape()


def read_shape(schema: object) -> Shape:
    return _Reader(schema).read(schema, (), 0)


def _union(choices: list[Shape]) -> Shape:
    """Combine alternative shapes into one, with their literals merged and None last."""
    flat = [choice for shape in choices for choice in shape.choices()]
    if not flat or any(choice.kind == "any" for choice in flat):
        return Shape()
    values = tuple(value for choice in flat for value in choice.values)
    literals = [choice for choice in flat if choice.kind == "literal"]
    if len(literals) > 1:
        flat = [Shape("literal", values=values), *(choice for choice in flat if choice.kind != "literal")]
    if len(flat) == 1:
        return flat[0]
    return Shape(
        "union",
        parts=tuple(sorted(flat, key=lambda choice: choice.name == "None")),
        description=next((choice.description for choice in flat if choice.description), ""),
        limits=tuple(dict.fromkeys(limit for choice in flat for limit in choice.limits)),
    )


def _both(first: Shape, second: Shape) -> Shape:
    """Combine two shapes that must both hold: objects pool their fields, and otherwise the more exact one wins."""
    if first.kind == second.kind == "object":
        fields = dict(first.fields)
        for name, shape in second.fields.items():
            fields[name] = _both(fields.get(name, Shape()), shape)
        opened = all(shape.open for shape in (first, second) if shape.fields)
        return replace(first, fields=fields, required=first.required | second.required, open=opened)
    vague = first.kind == "any" or (first.kind == "object" and not first.fields) or second.kind == "literal"
    return second if vague and second.kind != "any" else first


def as_object(shape: Shape) -> Shape:
    """Merge the choices of `shape` into one object. A field is required only if each choice requires it."""
    objects = [choice for choice in shape.choices() if choice.kind == "object"]
    if len(objects) <= 1:
        return objects[0] if objects else Shape("object", open=True)
    variants: dict[str, list[Shape]] = {}
    for choice in objects:
        for name, variant in choice.fields.items():
            variants.setdefault(name, []).append(variant)
    fields = {name: _union([option for option in found if option.kind != "any"]) for name, found in variants.items()}
    required = frozenset.intersection(*(choice.required for choice in objects))
    return Shape("object", fields=fields, required=required, open=any(choice.open for choice in objects))


class _Reader:
    def __init__(self, root: object) -> None:
        self._root = root
        self._nodes = 0
        self._referred_bytes = 0

    def read(self, schema: object, entered: tuple[str, ...], depth: int) -> Shape:
        """Read one schema. `entered` has the references on the way to it, so that a circle ends."""
        self._nodes += 1
        most_nodes = _MAX_NODES if depth > 1 else _MAX_TOP_NODES
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._nodes > most_nodes:
            return _ANYTHING
        shape = self._own(schema, entered, depth + 1)
        if isinstance(schema.get("$ref"), str):
            shape = _both(self._follow(schema["$ref"], entered, depth + 1), shape)
        for part in list_at(schema, "allOf")[: references.MAX_JOINED]:
            shape = _both(shape, self.read(part, entered, depth + 1))
        if choices := alternatives(schema):
            # Zod writes an optional value as a choice with {"not": {}}, which nothing matches.
            either = _union([self.read(choice, entered, depth + 1) for choice in choices if choice != {"not": {}}])
            shape = _both(shape, as_object(either) if shape.fields else either)
        if schema.get("nullable") is True:
            shape = _union([shape, Shape("scalar", "None")])
        description = schema.get("description")
        limits = [
            text.format(schema[key]) for key, text in _LIMITS.items() if type(schema.get(key)) in (int, float, str)
        ]
        return replace(
            shape,
            description=description if isinstance(description, str) else shape.description,
            default=schema.get("default", shape.default),
            limits=tuple(dict.fromkeys([*shape.limits, *limits])),
        )

    def _follow(self, reference: str, entered: tuple[str, ...], depth: int) -> Shape:
        """Read the schema that a reference points to, unless that would go round in a circle or read too much."""
        target = references.target(reference, self._root)
        if reference in entered or reference == "#":
            is_object = isinstance(target, dict) and "properties" in target
            return Shape("object" if is_object else "any", open=True, limits=("recursive",))
        if self._referred_bytes > _MAX_REFERRED_BYTES:
            return _ANYTHING
        self._referred_bytes += len(msgspec.json.encode(target, enc_hook=repr))
        return self.read(target, (*entered, reference), depth)

    def _own(self, schema: dict[str, Any], entered: tuple[str, ...], depth: int) -> Shape:
        """Read what a schema says by itself, without its references and compositions: its fixed values or its types."""
        values = [schema["const"]] if "const" in schema else list_at(schema, "enum")
        if values and not any(isinstance(value, dict | list) for value in values):
            return Shape("literal", values=tuple(values))
        stated = schema.get("type")
        names = [name for name in (stated if isinstance(stated, list) else [stated]) if isinstance(name, str)]
        if not names:
            if schema.keys() & {"properties", "required"}:
                names = ["object"]
            elif "items" in schema:
                names = ["array"]
        return _union([self._typed(name, schema, entered, depth) for name in dict.fromkeys(names)])

    def _typed(self, name: str, schema: dict[str, Any], entered: tuple[str, ...], depth: int) -> Shape:
        """Read a schema as one JSON type, with its items or fields."""
        if name == "array":
            items = list_at(schema, "prefixItems") or list_at(schema, "items") or [schema.get("items")]
            return Shape("list", parts=(_union([self.read(item, entered, depth) for item in items]),))
        if name != "object":
            return Shape("scalar", _SCALARS[name]) if name in _SCALARS else Shape()
        properties = schema.get("properties")
        listed = properties if isinstance(properties, dict) else {}
        required = [key for key in list_at(schema, "required") if isinstance(key, str)]
        fields = {key: self.read(listed.get(key), entered, depth) for key in dict.fromkeys([*listed, *required])}
        extra = schema.get("additionalProperties")
        return Shape(
            "object",
            fields=fields,
            required=frozenset(required),
            parts=(self.read(extra, entered, depth),) if isinstance(extra, dict) else (),
            open=extra is True
            or isinstance(extra, dict)
            or "patternProperties" in schema
            or (not listed and extra is None),
        )
