"""What a call's span may say of it, in the terms of OpenTelemetry's conventions for MCP."""

import re
from collections.abc import Mapping
from typing import Any

from codemode.errors import McpProtocolError, McpToolError

_MAX_TARGET_CHARS = 256
_USER_INFO = re.compile(r"(?<=//)[^/]*@")


def span_target(method: str, tool: str, arguments: Mapping[str, Any]) -> str:
    """Return the tool's or prompt's name; or the resource's URI, without the parts that may hold a key."""
    if method == "prompts/get":
        return str(arguments.get("name"))[:_MAX_TARGET_CHARS]
    if method == "resources/read":
        address = re.split("[?#]", str(arguments.get("uri")))[0]
        return _USER_INFO.sub("", address)[:_MAX_TARGET_CHARS]
    return tool


def error_type(error: BaseException) -> str:
    """Name an error for a span: `tool_error`, a JSON-RPC code, or else its class.

    Never the message, which may quote arguments.
    """
    if isinstance(error, McpToolError):
        return "tool_error"
    if isinstance(error, McpProtocolError) and error.code is not None:
        return str(error.code)
    return type(error).__name__
