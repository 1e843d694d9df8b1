"""What a server answered, in the one form that contracts and guesses read."""

import fnmatch
from typing import Any

import msgspec

from codemode.contracts.terms import Match
from codemode.results.paths import value_at

# Of a longer text, patterns see this much at each end.
_END_CHARS = 32 * 1024
_MISSING = object()


class Answer(msgspec.Struct, gc=False):
    """A tool's result, a tool's error or a JSON-RPC error."""

    text: str
    # The structured content. Of a JSON-RPC error: its `code`, `message` and `data`.
    structured: Any = None
    is_error: bool = False
    # Only a JSON-RPC error has one.
    code: int | None = None
    # How the call ended, where the server is another codemode and says so.
    reported_state: str | None = None

    @property
    def bounded_text(self) -> str:
        """The text, without the middle of a very long one."""
        text = self.text.strip()
        return text if len(text) <= 2 * _END_CHARS else f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"

    def values(self) -> list[Any]:
        """Return the data in the answer: its structured content, and its text decoded if that is JSON."""
        found = []
        if self.structured is not None:
            found.append(self.structured)
        if isinstance(self.structured, dict) and self.structured.keys() == {"result"}:
            found.append(self.structured["result"])
        if self.text.lstrip()[:1] in ("{", "["):
            try:
                found.append(msgspec.json.decode(self.text))
            except (ValueError, RecursionError):
                return found
        return found


class Matcher:
    """Matches one answer against many patterns, and reads its data at most once."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer
        self._text = answer.bounded_text
        self._values: list[Any] | None = None

    def matches(self, match: Match) -> bool:
        """Return whether the answer satisfies `match`: a glob on its text, or a value or glob at a path in its data."""
        if match.path is None:
            return _fits(self._text, match)
        if self._values is None:
            self._values = self._answer.values()
        return any(_fits(_at(value, match.path), match) for value in self._values)


def _at(value: Any, path: str) -> Any:
    try:
        return value_at(value, path)
    except ValueError:
        return _MISSING


def _fits(value: Any, match: Match) -> bool:
    """Return whether one value equals the match's `equals`, or fits its `text` glob."""
    if match.text is None:
        # In Python, False equals 0. In JSON it does not.
        return bool(value == match.equals) and isinstance(value, bool) == isinstance(match.equals, bool)
    if not isinstance(value, str | int):
        return False
    # fnmatch never goes back past a `*`, so its work is the text's length times the pattern's.
    return fnmatch.fnmatchcase(str(value)[: 2 * _END_CHARS + 1], match.text)
