"""A tool's input schema in a form that models' APIs accept. They refuse a whole request for one schema that is not.

That form is valid JSON Schema 2020-12, with plain keys, `items` on each array, and one plain object at the top.
It may allow more than the original, which the server still checks.
"""

import hashlib
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from codemode.schema.flattening import flattened
from codemode.schema.grammars import fits_a_grammar
from codemode.schema.references import Schema, list_at, target

_MAX_KEY = 64
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_.-]+")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]+")
_TYPES = {name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")} | {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_FOR_THE_REST = {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_ONE = _FOR_THE_REST | {"contains", "propertyNames", "not", "if", "then", "else"}
_SEVERAL = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("$defs", "definitions", "patternProperties")


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_pattern(value: object) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return isinstance(value, str) and bool(re.compile(value))
    except (re.error, OverflowError, RecursionError):
        return False


def _checked_by(keywords: str, is_valid: Callable[[Any], bool]) -> dict[str, Callable[[Any], bool]]:
    return dict.fromkeys(keywords.split(), is_valid)


# The keywords that are copied, if they are valid. Those named nowhere in this file are left out.
_PLAIN = {
    **_checked_by("title description format contentEncoding contentMediaType", lambda value: isinstance(value, str)),
    **_checked_by("minimum maximum exclusiveMinimum exclusiveMaximum", _is_number),
    **_checked_by("minLength maxLength minItems maxItems", lambda value: type(value) is int and value >= 0),
    **_checked_by(
        "minProperties maxProperties minContains maxContains", lambda value: type(value) is int and value >= 0
    ),
    **_checked_by("uniqueItems deprecated readOnly writeOnly", lambda value: isinstance(value, bool)),
    **_checked_by("enum examples", lambda value: isinstance(value, list) and bool(value)),
    **_checked_by("const default", lambda value: True),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "pattern": _is_pattern,
}


class PortableSchema:
    """`schema` is for the API, and `restore` gives the arguments that a model wrote for it their real keys.

    With `for_grammar`, a constraint that cannot be compiled into a grammar moves into the description.
    """

    def __init__(self, original: Schema, *, for_grammar: bool = False) -> None:
        self._original = original
        self._for_grammar = for_grammar
        self._taken = _keys_in(original)
        self._aliases: dict[str, str] = {}
        self._moved: dict[str, str] = {}
        self._to_move: list[str] = []
        converted = self._convert(original)
        while self._to_move:
            reference = self._to_move.pop()
            converted.setdefault("$defs", {})[self._moved[reference]] = self._convert(target(reference, original))
        self._real = {alias: key for key, alias in self._aliases.items()}
        self._nested = converted
        self.schema = flattened(converted)

    def _alias(self, key: str) -> str:
        """Return a key that the APIs accept for `key`: itself if it is plain, and otherwise a unique stand-in."""
        if 0 < len(key) <= _MAX_KEY and not _FORBIDDEN.search(key):
            return key
        if key not in self._aliases:
            alias = _FORBIDDEN.sub("_", key).strip("_")
            if not alias or len(alias) > _MAX_KEY or alias in self._taken:
                alias = f"{alias[: _MAX_KEY - 9] or 'key'}_{hashlib.sha256(ascii(key).encode()).hexdigest()[:8]}"
            self._taken.add(alias)
            self._aliases[key] = alias
        return self._aliases[key]

    def _convert(self, schema: Any) -> Schema:
        """Copy a schema with only valid 2020-12 keywords, and with plain keys."""
        if not isinstance(schema, dict):
            return {}
        schema = _modern(schema)
        made: Schema = {}
        for keyword, value in schema.items():
            if keyword in _PLAIN and _PLAIN[keyword](value):
                made[keyword] = _copy(value)
            elif keyword == "type":
                made |= _type(value, nullable=schema.get("nullable") is True)
            elif keyword in _ONE and isinstance(value, dict | bool):
                made[keyword] = value if isinstance(value, bool) and keyword != "items" else self._convert(value)
            elif keyword in _SEVERAL and list_at(schema, keyword):
                made[keyword] = [self._convert(inner) for inner in value]
            elif keyword in _NAMED and isinstance(value, dict):
                made[keyword] = {key: self._convert(inner) for key, inner in value.items()}
            elif keyword == "properties" and isinstance(value, dict):
                made[keyword] = {self._alias(key): self._property(key, inner) for key, inner in value.items()}
            elif keyword == "$ref":
                reference = self._reference(value)
                if reference:
                    made[keyword] = reference
        required = list_at(schema, "required") + [
            key
            for key, inner in _properties(schema).items()
            if isinstance(inner, dict) and inner.get("required") is True
        ]
        if required := [self._alias(key) for key in required if isinstance(key, str)]:
            made["required"] = list(dict.fromkeys(required))
        if not all(map(_is_pattern, made.get("patternProperties", ()))):
            del made["patternProperties"]
            made["additionalProperties"] = True
        if self._for_grammar:
            _describe_what_no_grammar_takes(made)
        if isinstance(schema.get("pattern"), str) and "pattern" not in made:
            _add_note(made, f"Must match {schema['pattern']}")
        if "array" in made.get("type", ()):
            made.setdefault("items", {})
        return made

    def _property(self, key: str, schema: Any) -> Schema:
        """Convert a property's schema, with a note of its real name if it has been renamed."""
        made = self._convert(schema)
        if self._alias(key) != key:
            _add_note(made, f"Stands for `{key}`.")
        return made

    def _reference(self, reference: object) -> str | None:
        """Rewrite a `$ref` so that it points into the definitions, since other places may be renamed.

        None if it leads nowhere.
        """
        if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
            return None
        if not isinstance(target(reference, self._original), dict):
            return None
        if _DEFINITION.fullmatch(reference):
            return reference
        if reference not in self._moved:
            self._moved[reference] = f"part_{hashlib.sha256(ascii(reference).encode()).hexdigest()[:8]}"
            self._to_move.append(reference)
        return f"#/$defs/{self._moved[reference]}"

    def restore(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give the keys in a model's arguments their real names.

        Keys that the schema does not declare are left alone.
        """
        return self._restore(dict(arguments), [self._nested]) if self._real else arguments

    def _restore(self, value: Any, schemas: list[Any]) -> Any:
        """Give a model's arguments their real key names back, at every depth."""
        parts = self._applying(schemas) if isinstance(value, dict | list) else []
        if not parts:
            return value
        if isinstance(value, list):
            return [
                self._restore(
                    item, [(list_at(part, "prefixItems")[index:] or [part.get("items")])[0] for part in parts]
                )
                for index, item in enumerate(value)
            ]
        restored = {}
        for key, item in value.items():
            own = [part["properties"][key] for part in parts if key in _properties(part)]
            declared = own or any(key in list_at(part, "required") for part in parts)
            real = self._real.get(key, key) if declared else key
            others = [
                schema
                for part in parts
                for schema in (part.get("additionalProperties"), *part.get("patternProperties", {}).values())
            ]
            # If both spellings came, both go on, so that neither value is lost unseen.
            restored[key if real in value else real] = self._restore(item, own or others)
        return restored

    def _applying(self, schemas: list[Any]) -> list[Schema]:
        """List these schemas, and all that they refer to, join or choose among."""
        found: dict[int, Schema] = {}
        waiting = list(schemas)
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += [*list_at(schema, "allOf"), *list_at(schema, "anyOf"), *list_at(schema, "oneOf")]
                waiting += [schema.get("then"), schema.get("else"), target(schema.get("$ref", ""), self._nested)]
        return list(found.values())


def _describe_what_no_grammar_takes(schema: Schema) -> None:
    """Move the constraints that no grammar can compile into the schema's description."""
    for keyword, value in list(schema.items()):
        if not fits_a_grammar(keyword, value):
            del schema[keyword]
            # Every pattern that is left out gets its note in one place.
            if keyword != "pattern":
                _add_note(schema, f"{keyword}: {value}")


def _modern(schema: Schema) -> Schema:
    """Rewrite the keywords of older drafts as JSON Schema 2020-12 spells them, and spell out fixed objects."""
    schema = dict(schema)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True:
            schema[exclusive] = schema.pop(bound, None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.get("additionalItems", {})
    # As properties, since their keys may need other names.
    values = [schema["const"]] if "const" in schema else list_at(schema, "enum")
    if values and all(isinstance(value, dict) for value in values):
        exact = [
            {"properties": {key: {"const": value[key]} for key in value}, "required": list(value)} for value in values
        ]
        schema = {key: value for key, value in schema.items() if key not in ("const", "enum")}
        schema["allOf"] = [*list_at(schema, "allOf"), {"anyOf": exact}]
    return schema


def _type(given: object, *, nullable: bool) -> Schema:
    """Normalise a `type` keyword. Returns no keyword if it names an unknown type."""
    named = [_TYPES.get(str(name).lower()) for name in (given if isinstance(given, list) else [given])]
    if given is None or not named or None in named:
        return {}
    kinds = list(dict.fromkeys([*named, "null"] if nullable else named))
    return {"type": kinds if len(kinds) > 1 or isinstance(given, list) else kinds[0]}


def _properties(schema: Schema) -> dict[str, Any]:
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def _add_note(schema: Schema, note: str) -> None:
    schema["description"] = f"{schema.get('description', '')}\n{note}".strip()


def _keys_in(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys_in, value.values()))
    return set().union(*map(_keys_in, value)) if isinstance(value, list) else set()


def _copy(value: Any) -> Any:
    """Copy a JSON value. Infinity, as a number too large for a float was read, becomes null."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
