"""Writes a shape as a Python annotation."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from codemode.base.text import one_line
from codemode.schema.shape import Shape


def literal(value: Any) -> str:
    """Python source for a JSON value."""
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    return repr(value)


@dataclass(frozen=True)
class Notation:
    # Writes an object that has fields.
    record: Callable[[Shape], str] = lambda shape: "dict"
    max_literals: int | None = None
    # For a type checker: only what is valid in a stub, and containers as wide as a call accepts.
    checked: bool = False

    def __call__(self, shape: Shape) -> str:
        """Write a shape as a Python type annotation."""
        match shape.kind:
            case "scalar":
                return shape.name
            case "literal":
                return self._literals(shape.values)
            case "union":
                return " | ".join(dict.fromkeys(self(choice) for choice in shape.parts))
            case "object" if shape.fields:
                return self.record(shape)
            case "object":
                value = self(shape.parts[0]) if shape.parts else "Any"
                if self.checked:
                    return f"Mapping[str, {value}]"
                return "dict" if value == "Any" else f"dict[str, {value}]"
            case "list":
                item = self(shape.parts[0])
                if self.checked:
                    return f"Sequence[{item}]"
                return "list" if item == "Any" else f"list[{item}]"
        return "Any"

    def _literals(self, values: tuple[Any, ...]) -> str:
        """Write the allowed values as `Literal[...]`, shortened if there are many."""
        if self.checked and any(isinstance(value, float) for value in values):
            return " | ".join(dict.fromkeys("None" if value is None else type(value).__name__ for value in values))
        written = list(dict.fromkeys(literal(value) for value in values))
        if self.max_literals is not None and len(written) > self.max_literals:
            written = [*written[: self.max_literals], "..."]
        return f"Literal[{', '.join(written)}]"


def outline(shape: Shape) -> str:
    """Return a value's whole structure on one line, such as `list[{id: int, note?: str}]`."""

    def record(shape: Shape) -> str:
        fields = (
            f"{name if name.isidentifier() else literal(one_line(name, 80))}"
            f"{'' if name in shape.required else '?'}: {notation(field)}"
            for name, field in shape.fields.items()
        )
        return f"{{{', '.join(fields)}}}"

    notation = Notation(record, max_literals=12)
    return notation(shape)
