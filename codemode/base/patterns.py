"""The one way in which filters, profiles, guards and toolsets name tools: TOOL or SERVER.TOOL.

Each part is a glob, or a name in any spelling that a call may use.
"""

import fnmatch
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

from codemode.base.names import fold, snake_case

# These pass as tools, but only under these spellings: `resources_*` is about a server's tools.
FEATURES = (
    "resources/read",
    "resources/list",
    "resources/templates/list",
    "resources/subscribe",
    "prompts/get",
    "prompts/list",
)
_PUNCTUATION = re.compile(r"[^\w*?]")


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def _in_words(text: str) -> str:
    return _PUNCTUATION.sub("_", snake_case(text))


def _globbed(ordered: list[str], pattern: str) -> list[str]:
    """Do `fnmatch.filter` over sorted names, first ruling out most by their prefix, since there may be thousands."""
    start, *pieces = re.split(r"[*?]", pattern.partition("[")[0])
    first = bisect_left(ordered, start)
    likely = ordered[first : bisect_right(ordered, start, first, key=lambda name: name[: len(start)])]
    if piece := max(pieces, key=len, default=""):
        likely = [name for name in likely if piece in name]
    return fnmatch.filter(likely, pattern) if likely else []


class Names:
    """A set of names, indexed for matching many patterns against it."""

    def __init__(self, names: Iterable[str]) -> None:
        self.all = set(names)

    @cached_property
    def _ordered(self) -> list[str]:
        return sorted(self.all)

    @cached_property
    def dotted(self) -> list[str]:
        return [name for name in self._ordered if "." in name]

    def _by(self, spelling: Callable[[str], str]) -> dict[str, list[str]]:
        """Group the tools' names by what `spelling` makes of each."""
        found = defaultdict(list)
        for name in self.all.difference(FEATURES):
            found[spelling(name)].append(name)
        return found

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        return self._by(fold)

    @cached_property
    def _by_words(self) -> tuple[dict[str, list[str]], list[str]]:
        by_words = self._by(_in_words)
        return by_words, sorted(by_words)

    def matching(self, pattern: str) -> set[str]:
        """Return the names that match. A pattern that is exactly one of them means that one alone."""
        if pattern in self.all:
            return {pattern}
        if not is_glob(pattern):
            return set(self._by_fold.get(fold(pattern), ()) if fold(pattern) and pattern not in FEATURES else ())
        found = set(_globbed(self._ordered, pattern))
        if "[" not in pattern and len(found) < len(self.all):
            # Words stay apart, so `get_*` finds `get-env` and `getEnv`, but not `getaway`.
            by_words, ordered = self._by_words
            found.update(name for words in _globbed(ordered, _in_words(pattern)) for name in by_words[words])
        return found


class Pattern:
    """A pattern, read among some servers. Both kinds of name may hold dots, so it can have several readings."""

    def __init__(self, text: str, servers: Names) -> None:
        self.text = text
        # For each server that it names, what it says about that server's tools.
        self.by_server: dict[str, list[str]] = {}
        # `mcp__SERVER__TOOL` is what `serve --direct` and toolsets call a tool.
        dotted = text.removeprefix("mcp__").replace("__", ".", 1) if text.startswith("mcp__") else text
        dotted = "*.*" if dotted == "*" else dotted.removeprefix("agent.mcp.")
        dots = [at for at, mark in enumerate(dotted) if mark == "."]
        # Of servers that are named exactly, the longest wins.
        exact = [at for at in dots if dotted[:at] in servers.all][-1:]
        self._owner = dotted[: exact[0]] if exact else None
        for at in exact or dots:
            for server in servers.matching(dotted[:at]):
                self.by_server.setdefault(server, []).append(dotted[at + 1 :])

    def tools(self, server: str, names: Names) -> set[str]:
        """Return those of a server's tool `names` that the pattern matches.

        A pattern that names no server applies to every server.
        """
        if not self.by_server:
            return names.matching(self.text)
        found = {name for part in self.by_server.get(server, ()) for name in names.matching(part)}
        if self._owner in (None, server):
            found.update(_globbed(names.dotted, self.text))
        return found

    def guarded_tools(self, server: str, names: Names) -> set[str]:
        """Return what `tools` does, and also tools whose names have the pattern's words: `bulk_delete_x` for
        `*.delete_*`.

        Guards of version 0.1.0 covered those, and an upgrade must not lift a guard.
        """
        return self.tools(server, names) | (names.matching(self.text) if self._owner is None else set())


def servers_named(patterns: Collection[Pattern], servers: Names) -> set[str]:
    """Return the servers that a profile's patterns name, or all of them if the patterns are only bare tool names."""
    named = {server for pattern in patterns for server in pattern.by_server}
    named.update(server for entry in patterns if not is_glob(entry.text) for server in servers.matching(entry.text))
    return named if named or not patterns or any("." in entry.text for entry in patterns) else servers.all
