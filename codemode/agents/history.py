"""Reads the conversation that `run_agent` is to continue."""

from collections.abc import Iterable, Mapping
from typing import Any

import pydantic_core

from codemode.errors import McpArgumentError

_PARTS = {"system": ("request", "system-prompt"), "user": ("request", "user-prompt"), "assistant": ("response", "text")}
_FORMS = 'an earlier result\'s `messages`, or those of its `to_dict()`, or texts as {"role": ..., "content": ...}'


def read_history(messages: Iterable[Any] | None) -> list[Any]:
    """Convert the caller's `messages` to pydantic-ai's messages. Raises McpArgumentError for any that is not one."""
    from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelRequest, ModelResponse

    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable | None):
        raise McpArgumentError(f"`messages` is a list, not a {type(messages).__name__}: {_FORMS}.")
    history = []
    for index, message in enumerate(messages or ()):
        if isinstance(message, ModelRequest | ModelResponse):
            history.append(message)
            continue
        try:
            history += ModelMessagesTypeAdapter.validate_json(pydantic_core.to_json([_spelt_out(message)]))
        except ValueError:
            raise McpArgumentError(f"`messages[{index}]` is not a message. Pass {_FORMS}.") from None
    return history


def _spelt_out(message: Any) -> Any:
    """Expand a `{"role": ..., "content": ...}` message to pydantic-ai's form. Any other is returned as it is."""
    match message:
        case {"role": str(role), "content": str(text), **rest} if role in _PARTS and not any(rest.values()):
            kind, part = _PARTS[role]
            return {"kind": kind, "parts": [{"part_kind": part, "content": text}]}
    return message
