"""The fields of a server's question, and an answer to start from."""

from typing import Any

from codemode.values import McpInputRequest


def form_fields(request: McpInputRequest) -> dict[str, dict[str, Any]]:
    fields = (request.requested_schema or {}).get("properties")
    return (
        {name: field for name, field in fields.items() if isinstance(field, dict)} if isinstance(fields, dict) else {}
    )


def example_answer(request: McpInputRequest) -> dict[str, Any]:
    if request.mode == "url":
        return {"action": "accept"}
    required = (request.requested_schema or {}).get("required")
    names = [name for name in form_fields(request) if not isinstance(required, list) or name in required]
    return {"action": "accept", "content": dict.fromkeys(names, "...")}
