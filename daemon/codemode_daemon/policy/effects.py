"""What a tool may do, by its hints, its server's entry and the protocol's defaults."""

from enum import IntEnum

from codemode.values import McpTool


class Effect(IntEnum):
    """Each includes those before it."""

    READ = 0
    WRITE = 1
    DESTROY = 2


def effect_of(tool: McpTool, *, declared_read_only: bool) -> Effect:
    """Classify a tool as reading, writing or destroying. Without hints it destroys, as the protocol says."""
    hints = tool.annotations or {}
    if declared_read_only or hints.get("readOnlyHint") is True:
        return Effect.READ
    return Effect.WRITE if hints.get("destructiveHint") is False else Effect.DESTROY


def has_hints(tool: McpTool) -> bool:
    hints = tool.annotations or {}
    return any(isinstance(hints.get(name), bool) for name in ("readOnlyHint", "destructiveHint"))


def is_labelled_destructive(tool: McpTool, effect: Effect) -> bool:
    """Return whether a tool gets the label `destructive`.

    One without any hints does not, or nearly all older tools would.
    """
    return says_destructive(tool) or (effect is Effect.DESTROY and has_hints(tool))


def says_destructive(tool: McpTool) -> bool:
    return (tool.annotations or {}).get("destructiveHint") is True
