"""Reads how a schema is composed: `anyOf`, `oneOf`, `allOf`, and `$ref` within that schema. Nothing is fetched."""

from typing import Any
from urllib.parse import unquote

from codemode.schema.budget import Budget

Schema = dict[str, Any]

# The parts of an `allOf` that are read for a tool's parameters.
MAX_JOINED = 256
_MAX_HOPS = 32
# In one reference, and in all those of a chain.
_MAX_CHARS = 2000


def list_at(schema: Schema, keyword: str) -> list[Any]:
    """Return the list under `keyword`, which is empty where the schema has anything else there."""
    found = schema.get(keyword)
    return found if isinstance(found, list) else []


def alternatives(schema: Schema) -> list[Any]:
    """Return the schemas of which a value must fit one."""
    return list_at(schema, "anyOf") or list_at(schema, "oneOf")


def target(reference: str, root: object) -> Any:
    """Return what `reference` points at, or None."""
    if not reference.startswith("#") or len(reference) > _MAX_CHARS:
        return None
    found: Any = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(found, dict):
            found = found.get(key)
        elif isinstance(found, list) and key.isdecimal() and int(key) < len(found):
            found = found[int(key)]
        else:
            return None
    return found


def follow(schema: Any, root: Schema, budget: Budget | None = None) -> Schema:
    """Return the schema at the end of a chain of references. What cannot be followed allows anything."""
    chars = 0
    for _ in range(_MAX_HOPS):
        if not isinstance(schema, dict):
            break
        reference = schema.get("$ref")
        if not isinstance(reference, str):
            return schema
        chars = chars + len(reference)
        if chars > _MAX_CHARS:
            break
        if budget:
            budget.spend(1 + reference.count("/"))
        schema = target(reference, root)
    return {}
