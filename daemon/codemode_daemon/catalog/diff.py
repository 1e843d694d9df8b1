"""What differs between two listings, in words, and whether code written for the first could break."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from codemode.schema.arguments import Parameters
from codemode.schema.budget import Budget, OverBudgetError
from codemode.schema.references import Schema, alternatives, follow
from codemode.values import McpTool, McpToolChange

# What differs, and whether it breaks callers.
Detail = tuple[str, bool]

_UNORDERED = ("required", "enum", "type", "anyOf", "oneOf", "allOf")
_PROSE = ("description", "title", "examples", "$comment", "$schema", "deprecated")
_WALKED = ("type", "anyOf", "oneOf", "enum", "properties", "required", "items", "default", "$defs", "definitions")
_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_MAX_DETAILS = 30
_MAX_DEPTH = 32
# References can pair each part of one schema with each part of the other. A step here is a byte that is compared.
_STEPS_PER_BYTE = 32
_MAX_STEPS = 4_000_000
_encode = msgspec.json.Encoder(order="sorted").encode


def diff_tools(before: list[McpTool], after: list[McpTool]) -> list[McpToolChange]:
    """List the tools that were added, removed or changed between two listings, and whether each change
    breaks callers.
    """
    old, new = {tool.name: tool for tool in before}, {tool.name: tool for tool in after}
    changes = []
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            changes.append(McpToolChange(name, "removed", [], breaking=True))
        elif name not in old:
            changes.append(McpToolChange(name, "added", [], breaking=False))
        elif old[name] is not new[name]:
            details = list(dict.fromkeys(_tool_details(old[name], new[name])))
            if not details:
                continue
            lines = [line for line, _ in details]
            if len(lines) > _MAX_DETAILS:
                lines[_MAX_DETAILS:] = [f"and {len(lines) - _MAX_DETAILS} more"]
            changes.append(McpToolChange(name, "changed", lines, any(breaks for _, breaks in details)))
    return changes


def _tool_details(old: McpTool, new: McpTool) -> Iterator[Detail]:
    """Yield each difference between two definitions of a tool, with whether it breaks callers."""
    first, second = Parameters(old.input_schema), Parameters(new.input_schema)
    yield from _compare(old.input_schema, new.input_schema, result=False)
    kept = [name for name in first.positional if name in second.properties]
    if second.positional[: len(kept)] != kept:
        yield f"positional order is now ({', '.join(second.positional)})", True
    if (old.output_schema is None) != (new.output_schema is None):
        yield f"output schema {'removed' if new.output_schema is None else 'added'}", new.output_schema is None
    else:
        yield from _compare(old.output_schema or {}, new.output_schema or {}, result=True)
    for field in ("description", "title"):
        if getattr(old, field) != getattr(new, field):
            yield f"{field} changed", False
    hints, new_hints = old.annotations or {}, new.annotations or {}
    for key in sorted(hints.keys() | new_hints.keys()):
        if hints.get(key) != new_hints.get(key):
            yield f"annotation `{key}` changed from {_show(hints.get(key))} to {_show(new_hints.get(key))}", False


def _compare(old: Schema, new: Schema, *, result: bool) -> list[Detail]:
    """List the differences between two input schemas, or two output schemas if `result`, within a budget of work."""
    if old == new or _canonical(old) == _canonical(new):
        return []
    changed = f"{'output' if result else 'input'} schema changed"
    budget = Budget(min(_MAX_STEPS, _STEPS_PER_BYTE * len(_encode([old, new]))))
    details: list[Detail] = []
    try:
        for detail in _Walk(old, new, result, budget).compare(old, new, ""):
            budget.spend(len(detail[0]) // 4)
            details.append(detail)
    except OverBudgetError:
        return [(f"{changed}, and is too intricate to compare in full", True), *details]
    # Pins rely on every difference being reported, even one that the walk has no words for.
    return details or [(changed, False)]


def _canonical(value: Any, key: str = "") -> Any:
    """Sort those lists in a schema whose order means nothing, so that equal schemas compare equal."""
    if isinstance(value, dict):
        return {name: _canonical(item, name) for name, item in value.items()}
    if isinstance(value, list):
        items = [_canonical(item) for item in value]
        return sorted(items, key=_encode) if key in _UNORDERED else items
    return value


def _show(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:59] + "…"


class _Walk:
    """Walks two schemas side by side. A change breaks callers if arguments allow less, or results promise less."""

    def __init__(self, old_root: Schema, new_root: Schema, result: bool, budget: Budget) -> None:
        self._budget = budget
        self._roots = old_root, new_root
        self._result = result
        self._noun = "result field" if result else "parameter"
        self._visited: set[tuple[int, int]] = set()

    def compare(self, old: Any, new: Any, path: str) -> Iterator[Detail]:
        """Yield the differences between the two schemas at `path`, following references."""
        old, new = follow(old, self._roots[0], self._budget), follow(new, self._roots[1], self._budget)
        self._budget.spend(1 + len(path) // 4)
        depth = path.count(".") + path.count("[]")
        if (id(old), id(new)) in self._visited or depth > _MAX_DEPTH or not (old or new):
            return
        if old and new:
            self._visited.add((id(old), id(new)))
        whole = "the result" if self._result else "the arguments"
        subject = f"{self._noun} `{path}`" if path else whole
        before, after = _choices(old, self._roots[0], self._budget), _choices(new, self._roots[1], self._budget)
        if before.keys() != after.keys():
            wide, narrow = (before, after) if self._result else (after, before)
            covered = "any" in wide or all(k in wide or (k == "integer" and "number" in wide) for k in narrow)
            yield f"{subject} changed type from {' | '.join(before)} to {' | '.join(after)}", not covered
        for kind in before.keys() & after.keys():
            if before[kind] is not old or after[kind] is not new:
                yield from self._same_type(before[kind], after[kind], path, subject)
        yield from self._same_type(old, new, path, subject)

    def _same_type(self, old: Schema, new: Schema, path: str, subject: str) -> Iterator[Detail]:
        """Yield the differences between two schemas other than their type: values, default, limits, items
        and fields.
        """
        self._budget.spend(len(_encode([old, new])))
        yield from self._values(old.get("enum"), new.get("enum"), subject)
        if old.get("default") != new.get("default"):
            yield f"default of {subject} changed from {_show(old.get('default'))} to {_show(new.get('default'))}", False
        for key in sorted((old.keys() | new.keys()) - set(_WALKED)):
            was, now = old.get(key), new.get(key)
            if _canonical(was, key) == _canonical(now, key):
                continue
            if key in _PROSE:
                yield f"{key} of {subject} changed", False
            else:
                breaks = not self._result and _is_stricter(key, was, now)
                yield f"`{key}` of {subject} changed from {_show(was)} to {_show(now)}", breaks
        if "items" in old or "items" in new:
            yield from self.compare(old.get("items"), new.get("items"), f"{path}[]")
        yield from self._fields(Parameters(old), Parameters(new), f"{path}." if path else "")

    def _values(self, old: Any, new: Any, subject: str) -> Iterator[Detail]:
        """Yield the differences between two `enum` lists."""
        if not (isinstance(old, list) and isinstance(new, list)):
            if isinstance(new, list):
                yield f"{subject} is now limited to {_show(new)}", not self._result
            elif isinstance(old, list):
                yield f"{subject} is no longer limited to {_show(old)}", False
            return
        before, after = dict.fromkeys(map(_show, old)), dict.fromkeys(map(_show, new))
        if lost := [value for value in before if value not in after]:
            yield f"{subject} no longer allows {', '.join(lost)}", not self._result
        if gained := [value for value in after if value not in before]:
            yield f"{subject} now allows {', '.join(gained)}", False

    def _fields(self, old: Parameters, new: Parameters, prefix: str) -> Iterator[Detail]:
        """Yield the fields that were added, removed or changed."""
        was_required, is_required = set(old.required), set(new.required)
        for name in {**old.properties, **new.properties}:
            subject, required = f"{self._noun} `{prefix}{name}`", name in is_required
            if name not in new.properties:
                yield f"{subject} removed", True
            elif name not in old.properties:
                need = "required " if required else "optional "
                yield f"new {subject}" if self._result else f"new {need}{subject}", required and not self._result
            else:
                if required != (name in was_required):
                    yield f"{subject} is now {'required' if required else 'optional'}", required != self._result
                yield from self.compare(old.properties[name], new.properties[name], prefix + name)


def _choices(schema: Schema, root: Schema, budget: Budget) -> dict[str, Schema]:
    """Map each type that a schema allows to the part of the schema that describes it."""
    options = [] if "type" in schema else alternatives(schema)
    parts = [follow(option, root, budget) for option in options] or [schema]
    choices: dict[str, Schema] = {}
    for part in parts:
        declared = part.get("type", "any")
        budget.spend(len(_encode(declared)))
        for name in map(str, declared if isinstance(declared, list) else [declared]):
            # Which of several objects became which cannot be told, so those are left uncompared.
            choices[name] = {} if name in choices else part
    return dict(sorted(choices.items()))


def _is_stricter(key: str, old: Any, new: Any) -> bool:
    """Return whether changing a keyword from `old` to `new` may reject values that passed before. If in doubt, True."""
    if new is None or key.startswith("x-"):
        return False
    if key == "additionalProperties":
        return new is not True
    if isinstance(old, int | float) and isinstance(new, int | float) and key in _FLOORS + _CEILINGS:
        return new > old if key in _FLOORS else new < old
    return True
