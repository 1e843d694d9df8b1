"""Reads a server's question, and checks an answer against it. No I/O."""

import secrets
from typing import Any

from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.base.text import one_line
from codemode.errors import McpArgumentError, McpProtocolError
from codemode.schema.answers import form_fields
from codemode.schema.validation import Validator
from codemode.values import McpInputRequest
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.runtime.masking import mask
from codemode_daemon.transports.channel import Params

_ACTIONS = ("accept", "decline", "cancel")


def read_question(tool: ExposedTool, question: Params) -> McpInputRequest:
    """Convert a server's question into a request for a person, with a new id and its secrets masked."""
    if too_deep(question):
        problem = f"A question from {tool.name} was refused: it nests more than {MAX_DEPTH} deep."
        raise McpProtocolError(problem, outcome_unknown=True)
    request_id, message = f"q{secrets.token_hex(12)}", mask(str(question.get("message", "")), tool.server)
    if question.get("mode") == "url":
        return McpInputRequest(request_id, message, "url", url=str(question.get("url", "")))
    schema = question.get("requestedSchema")
    return McpInputRequest(request_id, message, "form", schema if isinstance(schema, dict) else {"type": "object"})


def checked(server: str, request: McpInputRequest, response: Any) -> Params:
    """Check an answer against its question's form, and return it with the form's defaults filled in.

    Raises McpArgumentError if it does not fit.
    """
    action = response.get("action") if isinstance(response, dict) else None
    if action not in _ACTIONS:
        raise McpArgumentError(
            'An answer is {"action": "accept", "content": {...}}, {"action": "decline"} or {"action": "cancel"}. '
            "The call is still waiting."
        )
    if action != "accept" or request.mode == "url":
        return {"action": action}
    given = response.get("content") or {}
    if isinstance(given, dict):
        given = {name: value for name, value in given.items() if value is not None}
    defaults = {
        name: field["default"] for name, field in form_fields(request).items() if field.get("default") is not None
    }
    schema = {**(request.requested_schema or {}), "type": "object"}
    # Only the answer is judged: a default that breaks its own form, as "" for an address, is the server's affair.
    required = schema.get("required")
    if isinstance(required, list):
        schema["required"] = [name for name in map(str, required) if name not in defaults]
    if problem := Validator(schema, formats=True).problem(given):
        problem = one_line(mask(problem, server), 300)
        raise McpArgumentError(f"The answer does not fit the form: {problem}. Answer again; the call is still waiting.")
    return {"action": action, "content": defaults | given}
