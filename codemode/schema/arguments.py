"""From the arguments of a Python call to a tool's argument object."""

from collections.abc import Sequence
from typing import Any

from codemode.base import names
from codemode.errors import McpArgumentError
from codemode.schema.coercion import coerce
from codemode.schema.packing import unpacked
from codemode.schema.references import MAX_JOINED, Schema, alternatives, follow, list_at
from codemode.values import McpCallOptions


class Parameters:
    """The top level of an input schema, read tolerantly: servers publish all sorts of things."""

    def __init__(self, schema: Schema) -> None:
        self.root = schema
        top = follow(schema, schema)
        joined = list_at(top, "allOf")
        followed = [top, schema, *(follow(part, schema) for part in joined[:MAX_JOINED])]
        parts = {id(part): part for part in followed}.values()
        self.properties: dict[str, Any] = {}
        required: dict[str, None] = {}
        for part in parts:
            if isinstance(part.get("properties"), dict):
                self.properties |= part["properties"]
            required |= dict.fromkeys(name for name in list_at(part, "required") if isinstance(name, str))
        self.properties |= {name: {} for name in required if name not in self.properties}
        self.required = [name for name in self.properties if name in required]
        self.positional = self.required + [name for name in self.properties if name not in required]
        closed = any(part.get("properties") for part in parts) and not any(_allows_more(part) for part in parts)
        self.open = not closed or len(joined) > MAX_JOINED

    def bind(self, positional: Sequence[Any], named: dict[str, Any], *, check: bool = True) -> dict[str, Any]:
        """Build a call's argument object from positional and named arguments.

        Raises McpArgumentError, to which the caller adds the signature.
        """
        if len(positional) > len(self.positional):
            raise McpArgumentError(f"takes {len(self.positional)} positional arguments, but got {len(positional)}.")
        arguments = dict(zip(self.positional, positional, strict=False)) if positional else {}
        for spelling, value in named.items():
            name = self.name_for(spelling) if check and spelling not in self.properties else spelling
            if name in arguments:
                raise McpArgumentError(f"got two values for `{name}`.")
            arguments[name] = value
        for name, value in arguments.items():
            if type(value) is dict or type(value) is list:
                arguments[name] = unpacked(name, value, self.properties.get(name), self.root)
        if not check:
            return arguments
        if missing := [f"`{name}`" for name in self.required if name not in arguments]:
            raise McpArgumentError(f"needs {', '.join(missing)}.")
        for name, value in arguments.items():
            arguments[name] = coerce(value, self.properties.get(name), self.root)
        return arguments

    def name_for(self, spelling: str) -> str:
        """Return the parameter that a keyword stands for. Raises as `bind` does."""
        try:
            name = names.resolve(spelling, self.properties)
        except names.AmbiguousNameError as error:
            raise McpArgumentError(f"got an unclear argument: {error}. Pass the exact name in a mapping.") from None
        if name is None and not self.open:
            raise McpArgumentError(f"has no parameter `{spelling}`.{_hint(spelling, self.properties)}")
        return spelling if name is None else name


def _allows_more(schema: Schema) -> bool:
    """Return whether a schema may accept properties other than those that it lists."""
    return (
        schema.get("additionalProperties", False) is not False
        or bool(schema.get("patternProperties"))
        or any(isinstance(choice, dict) and set(choice) - {"required"} for choice in alternatives(schema))
    )


def _hint(spelling: str, properties: dict[str, Any]) -> str:
    if names.snake_case(spelling) in McpCallOptions.__annotations__:
        return f" Keywords go to the tool; for the option, use `.with_options({spelling}=...)(...)`."
    return names.suggestion(spelling, properties)
