"""The fields of a server's question, and an answer to start from."""

from typing import Any

from codemode.schema.references import alternatives, list_at
from codemode.values import McpInputRequest


def form_fields(request: McpInputRequest) -> dict[str, dict[str, Any]]:
    fields = (request.requested_schema or {}).get("properties")
    return (
        {name: field for name, field in fields.items() if isinstance(field, dict)} if isinstance(fields, dict) else {}
    )


def required_fields(request: McpInputRequest) -> list[str]:
    names = {name for name in list_at(request.requested_schema or {}, "required") if isinstance(name, str)}
    return [name for name in form_fields(request) if name in names]


def choices_of(spec: dict[str, Any]) -> list[tuple[Any, str]]:
    """Return each value that a field allows, with its title. The protocol has had three ways to write them."""
    items = spec.get("items")
    spec = items if isinstance(items, dict) else spec
    values, titles = spec.get("enum"), list_at(spec, "enumNames")
    if isinstance(values, list):
        titles = titles if len(titles) == len(values) else values
        return [(value, str(title)) for value, title in zip(values, titles, strict=True)]
    listed = [option for option in alternatives(spec) if isinstance(option, dict) and "const" in option]
    return [(option["const"], str(option.get("title", option["const"]))) for option in listed]


def _example_value(spec: dict[str, Any]) -> Any:
    """Choose a value for an example answer: the default, the first choice, or a placeholder."""
    if "default" in spec:
        return spec["default"]
    if choices := choices_of(spec):
        return [choices[0][0]] if spec.get("type") == "array" else choices[0][0]
    return False if spec.get("type") == "boolean" else "..."


def example_answer(request: McpInputRequest) -> dict[str, Any]:
    """Build an example answer to a question, to show in its error message."""
    if request.mode == "url":
        return {"action": "accept"}
    fields = form_fields(request)
    content = {name: _example_value(fields[name]) for name in required_fields(request) or fields}
    return {"action": "accept", "content": content}
