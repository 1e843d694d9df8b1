"""Turns a valid schema whose top is composed, with `oneOf`, `$ref` and the like, into one plain object."""

import json
from typing import Any, NamedTuple

from codemode.base.text import one_line
from codemode.schema.references import Schema, follow, list_at, target

_COMPOSING = {"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not", "if", "then", "else", "required"}
_MAX_DEPTH = 32
_MAX_NOTE_CHARS = 2000


class _Fields(NamedTuple):
    # For each key, the schemas of which its value fits one.
    options: dict[str, list[Schema]]
    required: list[str]


def flattened(root: Schema) -> Schema:
    """Return one object schema with the properties of every branch.

    It requires those that all branches require, and describes the branches in words.
    """
    reader = _Reader(root)
    fields = reader.read(root)
    top = {key: value for key, value in (follow(root, root) | root).items() if key not in _COMPOSING}
    top |= {"type": "object", "properties": {key: _either(options) for key, options in fields.options.items()}}
    if notes := [one_line(note, _MAX_NOTE_CHARS) for note in reader.notes[:4]]:
        top["description"] = "\n".join([top.get("description", ""), *notes]).strip()
    return top | ({"required": fields.required} if fields.required else {})


class _Reader:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._read: dict[int, _Fields] = {}
        self.notes: list[str] = []

    def read(self, schema: Any, depth: int = 0) -> _Fields:
        """Return the fields of a schema, merged over its references and branches. Each schema is read once."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return _Fields({}, [])
        if id(schema) not in self._read:
            # What a circle of references finds.
            self._read[id(schema)] = _Fields({}, [])
            self._read[id(schema)] = self._compose(schema, depth + 1)
        return self._read[id(schema)]

    def _compose(self, schema: Schema, depth: int) -> _Fields:
        """Collect the fields of one schema, and of those that it refers to, joins or chooses among."""
        own = _Fields(
            {key: [field] for key, field in schema.get("properties", {}).items()}, list_at(schema, "required")
        )
        joined = [target(schema.get("$ref", ""), self._root), *list_at(schema, "allOf")]
        parts = [own, *(self.read(part, depth) for part in joined)]
        for keyword in ("anyOf", "oneOf"):
            branches = [self.read(branch, depth) for branch in list_at(schema, keyword)]
            if len(branches) > 1 and any(branch.options for branch in branches):
                self.notes.append(f"Give one of these sets: {'; '.join(map(self._in_words, branches))}.")
            parts.append(_any_of(branches))
        parts.append(_Fields(_any_of([self.read(schema.get(name), depth) for name in ("then", "else")]).options, []))
        options: dict[str, list[Schema]] = {}
        required = list(dict.fromkeys(key for part in parts for key in part.required))
        for part in parts:
            # A value must fit every part, so any one of them allows enough.
            options |= {key: schemas for key, schemas in part.options.items() if not any(options.get(key, ()))}
        options |= {key: [{}] for key in required if key not in options}
        return _Fields(options, required)

    def _in_words(self, branch: _Fields) -> str:
        """Write one branch's fields for a description, as in `(kind="a", name?)`."""
        words = []
        for key, options in branch.options.items():
            fixed = _values(follow(options[0], self._root)) if len(options) == 1 else []
            value = f"={json.dumps(fixed[0], ensure_ascii=False)}" if len(fixed) == 1 else ""
            optional = "" if key in branch.required else "?"
            words.append(f"{key}{value}{optional}")
        return f"({', '.join(words)})"


def _any_of(branches: list[_Fields]) -> _Fields:
    """Merge alternative branches: all their fields, of which those that every branch requires are required."""
    options: dict[str, dict[int, Schema]] = {}
    for branch in branches:
        for key, schemas in branch.options.items():
            options.setdefault(key, {}).update((id(schema), schema) for schema in schemas)
    required = [key for key in options if all(key in choice.required for choice in branches)]
    return _Fields({key: list(schemas.values()) for key, schemas in options.items()}, required)


def _values(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else list_at(schema, "enum")


def _distinct(values: list[Any]) -> list[Any]:
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


def _either(options: list[Schema]) -> Schema:
    """Return one schema that allows what any of `options` does, as one `enum` where they are all fixed values."""
    options = _distinct([option for option in options if option]) or [{}]
    if len(options) == 1:
        return options[0]
    if all(_values(option) and "description" not in option for option in options):
        values = _distinct([value for option in options for value in _values(option)])
        return (
            {"type": "string", "enum": values}
            if all(isinstance(option, str) for option in values)
            else {"enum": values}
        )
    return {"anyOf": options}
