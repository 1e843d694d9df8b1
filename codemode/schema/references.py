"""Following a schema's `$ref`s, within that schema alone: nothing is ever fetched."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAX_HOPS = 32


def target(reference: str, root: object) -> Any:
    """What `reference` points at, or None."""
    found: Any = root if reference.startswith("#") else None
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(key) if isinstance(found, dict) else None
    return found


def follow(schema: Any, root: Schema) -> Schema:
    """The schema at the end of a chain of references. What cannot be followed allows anything."""
    for _ in range(_MAX_HOPS):
        if not isinstance(schema, dict):
            break
        if not isinstance(reference := schema.get("$ref"), str):
            return schema
        schema = target(reference, root)
    return {}
