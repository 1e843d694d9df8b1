"""How filters, profiles and guards name servers and tools. A name may be spelt in any way that a call may spell it."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from codemode.schema.names import fold, snake_case

# These pass as tools, but only under these spellings: `resources_*` is about a server's tools.
FEATURES = ("resources/read", "prompts/get")
_PUNCTUATION = re.compile(r"[^\w*?]")


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def matches(name: str, pattern: str, names: Collection[str] = ()) -> bool:
    """A pattern that is exactly one of `names` means that one alone."""
    if name == pattern or fnmatchcase(name, pattern):
        return True
    if pattern in names or "[" in pattern or name in FEATURES or pattern in FEATURES:
        return False
    if is_glob(pattern):
        # Words stay apart, so `get_*` finds `get-env` and `getEnv`, but not `getaway`.
        return fnmatchcase(_in_words(name), _in_words(pattern))
    return fold(name) == fold(pattern) != ""


def _in_words(text: str) -> str:
    return _PUNCTUATION.sub("_", snake_case(text))


def tool_pattern(pattern: str, server: str, servers: Collection[str]) -> str | None:
    """The TOOL part of SERVER.TOOL, if the pattern is about `server`. The longest configured name wins."""
    if pattern == "*":
        return pattern
    if owners := [name for name in servers if pattern.startswith(f"{name}.")]:
        return pattern[len(server) + 1 :] if max(owners, key=len) == server else None
    head, _, tail = pattern.rpartition(".") if "." in server else pattern.partition(".")
    return tail if matches(server, head, servers) else None


def guard_patterns(text: str, server: str, servers: Collection[str]) -> list[str]:
    """A guard that matched nothing would guard nothing, so one that names no server applies however it is read."""
    if any(text.startswith(f"{name}.") for name in servers):
        return [] if (pattern := tool_pattern(text, server, servers)) is None else [pattern]
    # `mcp__SERVER__TOOL` is what `serve --direct` and toolsets call a tool.
    dotted = text.removeprefix("mcp__").replace("__", ".", 1) if text.startswith("mcp__") else text
    dots = [at for at, mark in enumerate(dotted) if mark == "."]
    return [text, *(dotted[at + 1 :] for at in dots if matches(server, dotted[:at], servers))]
