"""YAML. A library parses it, and we type its bare values, since YAML's own rules make 00501 a number and NO false."""

import re
from collections.abc import Iterator
from typing import Any

from codemode.base.limits import MAX_DEPTH
from codemode.results.cells import Spelling, convert, infer_types
from codemode.results.reading import MalformedError, Reading, quoted

# A list of mappings, or a list that is empty. Many a sentence is valid YAML, so nothing less counts as data.
_LIST = re.compile(
    r"^ *- [\w\"'][^\n:]{0,60}:(?:(?: [^\n]*)?| '[^\n']*\n+)\r?\n +[-\w\"']|^[\w-]+: \[\]\r?$", re.MULTILINE
)
_HEAD_CHARS = 4000
_MAX_KEY_WORDS = 4
_SPELLING = Spelling(nulls=("", "~", "null", "Null", "NULL", ".nan"))


class _Bare(str):
    """A scalar without quotes, which has yet to get its type."""

    __slots__ = ()


class _UnfaithfulError(ValueError):
    """The text is valid YAML, but reading it so would lose some of it."""


def read_yaml(text: str) -> Reading | None:
    """Read text that holds a YAML list of mappings, provided that nothing of it is lost. Otherwise return None."""
    if not _LIST.search(text, 0, _HEAD_CHARS):
        return None
    try:
        return _read(text, is_declared=False)
    except MalformedError:
        return None


def read_declared_yaml(text: str) -> Reading | None:
    return _read(text, is_declared=True)


def _read(text: str, *, is_declared: bool) -> Reading | None:
    """Parse YAML into a dict or a list, or return None for a bare scalar. Raises MalformedError."""
    import yaml  # type: ignore[import-untyped, unused-ignore]

    builder = _Builder(text, is_declared)
    try:
        # Only events are asked for, so no tag builds an object, and no alias is expanded.
        value = builder.document(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except (yaml.YAMLError, ValueError) as error:
        raise MalformedError(f"This is not YAML that can be read whole: {quoted(str(error), 200)}.") from None
    if not isinstance(value, dict | list):
        return None
    return Reading(_typed([value])[0], builder.comments, format="yaml")


class _Builder:
    """Builds lists and dicts from YAML's events, and refuses whatever would lose some of the text."""

    def __init__(self, text: str, is_declared: bool) -> None:
        self._text = text
        self._is_declared = is_declared
        self._read_to = 0
        self.comments: list[str] = []

    def document(self, events: Iterator[Any]) -> Any:
        """Build the value of the one document in a stream of YAML events."""
        documents = [
            self._node(next(events), events, MAX_DEPTH) for event in events if _kind(event) == "DocumentStartEvent"
        ]
        self._note_comments(len(self._text))
        if len(documents) > 1:
            raise _UnfaithfulError("it has several documents")
        return documents[0] if documents else None

    def _node(self, event: Any, events: Iterator[Any], depth: int) -> Any:
        """Build the scalar, list or mapping that starts with `event`. Aliases and tags are refused."""
        if not depth or getattr(event, "anchor", None) or getattr(event, "tag", None):
            raise _UnfaithfulError(f"line {event.start_mark.line + 1:,} has an alias or a tag, or nests too deep")
        if _kind(event) == "ScalarEvent":
            return self._scalar(event)
        items = []
        for inner in events:
            if _kind(inner).endswith("EndEvent"):
                break
            items.append(self._node(inner, events, depth - 1))
        return items if _kind(event) == "SequenceStartEvent" else self._mapping(items[::2], items[1::2])

    def _mapping(self, keys: list[Any], values: list[Any]) -> dict[str, Any]:
        """Build a mapping, unless its keys repeat or read like sentences of prose."""
        if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
            raise _UnfaithfulError("a key comes twice, or is not text")
        is_title = len(keys) == 1 and isinstance(values[0], list)
        if not (self._is_declared or is_title) and any(len(key.split()) > _MAX_KEY_WORDS for key in keys):
            raise _UnfaithfulError("a key is a sentence")
        return dict(zip(map(str, keys), values, strict=True))

    def _scalar(self, event: Any) -> str:
        self._note_comments(event.start_mark.index)
        self._read_to = event.end_mark.index
        return event.value if event.style else _Bare(event.value)

    def _note_comments(self, end: int) -> None:
        """Collect the comments before `end`. In undeclared YAML, refuse one after a value: "Fix #12" is a title."""
        between = self._text[self._read_to : end]
        if "#" in between:
            if not self._is_declared and not re.fullmatch(r"(?:[^#]*(?:^|\n) *#[^\n]*)+[^#]*", between[:2000]):
                raise _UnfaithfulError("it has a comment after a value")
            self.comments += re.findall(r"#[^\n]*", between)


def _kind(event: Any) -> str:
    return type(event).__name__


def _typed(values: list[Any], name: str = "") -> list[Any]:
    """Give a type to values that stand in the same place, as the cells of a column do, all together."""
    bare = [str(value) for value in values if isinstance(value, _Bare)]
    [kind] = infer_types([name], [bare], (), _SPELLING)
    converted = iter(convert(bare, kind, _SPELLING))
    columns: dict[str, list[dict[str, Any]]] = {}
    for value in values:
        if isinstance(value, list):
            value[:] = _typed(value, name)
        elif isinstance(value, dict):
            for key in value:
                columns.setdefault(key, []).append(value)
    for key, holders in columns.items():
        for holder, cell in zip(holders, _typed([holder[key] for holder in holders], key), strict=True):
            holder[key] = cell
    return [next(converted) if isinstance(value, _Bare) else value for value in values]
