"""Masks the secrets in tool definitions ("seals" them) for the disk and for diffs, and restores them from a live
listing.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from codemode.base.masking import MASK
from codemode.values import McpTool
from codemode_daemon.runtime.masking import knows_secrets, mask


def sealed(server: str, tools: list[McpTool]) -> list[McpTool]:
    """Return the tools with any secret in their texts masked."""
    if not _holds(server, tools):
        return tools
    return [
        _rewritten(tool, tool, lambda text, _: mask(text, server)) if _holds(server, tool) else tool for tool in tools
    ]


def _holds(server: str, tools: McpTool | list[McpTool]) -> bool:
    """Return whether the definitions contain a known secret."""
    if not knows_secrets(server):
        return False
    text = msgspec.json.encode(tools).decode()
    return mask(text, server) != text


def is_sealed(tools: list[McpTool] | None) -> bool:
    return MASK.encode() in msgspec.json.encode(tools)


def unsealed(stored: list[McpTool], real: list[McpTool], was_secret: Callable[[str], bool]) -> list[McpTool]:
    """Return `stored`, with each masked text restored from `real` if it differs only in parts that `was_secret`."""

    def restore(text: str, other: Any) -> str:
        hidden = _under_masks(text, other) if MASK in text and isinstance(other, str) else None
        return other if hidden and all(map(was_secret, hidden)) else text

    by_name = {tool.name: tool for tool in real}
    return [
        _rewritten(tool, by_name[tool.name], restore) if tool.name in by_name and is_sealed([tool]) else tool
        for tool in stored
    ]


def _under_masks(masked: str, real: str) -> list[str] | None:
    """Return the parts of `real` that the masks in `masked` stand for, or None if the rest does not match."""
    first, *middle, last = masked.split(MASK)
    if not (real.startswith(first) and real.endswith(last)):
        return None
    hidden, start, end = [], len(first), len(real) - len(last)
    for piece in middle:
        found = real.find(piece, start + 1, end)
        if found < 0:
            return None
        hidden.append(real[start:found])
        start = found + len(piece)
    return [*hidden, real[start:end]] if start < end else None


def _rewritten(tool: McpTool, other: McpTool, rewrite: Callable[[str, Any], str]) -> McpTool:
    """Return `tool` with each text but its name rewritten, given what stands in the same place in `other`."""

    def walk(value: Any, counterpart: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: walk(item, counterpart.get(key) if isinstance(counterpart, dict) else None)
                for key, item in value.items()
            }
        if isinstance(value, list):
            counterparts = (
                counterpart if isinstance(counterpart, list) and len(counterpart) == len(value) else [None] * len(value)
            )
            return list(map(walk, value, counterparts))
        return rewrite(value, counterpart) if isinstance(value, str) else value

    return McpTool(**walk(msgspec.structs.asdict(tool), msgspec.structs.asdict(other)) | {"name": tool.name})
