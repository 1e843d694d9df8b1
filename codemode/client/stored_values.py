"""Values of the user's that a job stores: a row's return value, that of `once` or `confirm`, and `job.state`."""

from typing import Any

import msgspec

from codemode.errors import McpArgumentError
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument
from codemode.schema.packing import unpacked_plainly


def storable(what: str, value: Any) -> Any:
    """Convert a value to JSON data, which is how every run then gets it. A tool's result becomes its `.data`."""
    try:
        # Bytes and frames are still wrapped after `jsonable_argument`. Here they become base64 and records.
        return unpacked_plainly(jsonable_argument("value", _with_data(value)))
    except (McpArgumentError, RecursionError) as error:
        cause = str(error).replace("Nothing was sent.", "").strip()
        raise McpArgumentError(f"A job stores {what} as JSON, and cannot store this one. {cause}") from None


def _with_data(value: Any) -> Any:
    """Replace every McpToolResult inside a value with its `.data`."""
    if isinstance(value, McpToolResult):
        return value.data
    if type(value) is dict:
        return {name: _with_data(item) for name, item in value.items()}
    return [_with_data(item) for item in value] if type(value) in (list, tuple) else value


def as_tool_result(name: str, value: Any) -> dict[str, Any]:
    """Wrap a value as the result that a server would have sent, so that `.data` is `value`.

    `name` says what the value is, for an error.
    """
    if isinstance(value, McpToolResult):
        return {"content": value.content, "structuredContent": value.structured_content, "_meta": value.meta}
    value = unpacked_plainly(jsonable_argument(name, value))
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    content = [] if value is None else [{"type": "text", "text": text}]
    is_in_text = value is None or isinstance(value, str | dict | list)
    return {"content": content} | ({} if is_in_text else {"structuredContent": {"result": value}})
