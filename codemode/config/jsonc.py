"""JSON with comments: reading it, and finding where its members stand in the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyjson5

from codemode.base.limits import MAX_DEPTH

_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\]:,]|[^\s{}\[\]:,/"']+""",
    re.DOTALL,
)
_NUMBER = re.compile(r"[-+]?(?:\.?\d.*|NaN|Infinity)")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_CAUSES = {
    "U+0060": "this is a Markdown code fence, which is no part of the JSON",
    "U+201c": "this quote is curly, and JSON needs straight ones",
    "b'comma'": "expected a comma or a closing bracket",
    "b'colon'": "expected a colon",
    "b'hexadecimal": "a backslash in a string must be doubled",
    "b'JSON5Value'": "expected a value, such as a string in straight double quotes",
    "Unclosed b'string'": "this string has no closing quote on its line",
    "Unclosed": "the file ends before this is closed",
    "Extra data": "there is more text after the closing bracket",
    "nesting": f"it is nested more than {MAX_DEPTH} deep",
}


class JsoncError(ValueError):
    def __init__(self, text: str, offset: int, cause: str) -> None:
        line, column = position(text, offset)
        super().__init__(f"line {line}, column {column}: {cause}")


@dataclass(frozen=True)
class Member:
    """The offsets of one `key: value` in an object."""

    key: str
    start: int
    value_start: int
    end: int
    comma: int | None


def position(text: str, offset: int) -> tuple[int, int]:
    return text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)


def tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if not token["comment"])


def parse(text: str) -> Any:
    """Parse JSON with comments. Raises JsoncError with the position and a plain cause."""
    try:
        value = pyjson5.decode(text, maxdepth=MAX_DEPTH)
    except pyjson5.Json5DecoderException as error:
        report = str(error.message)
        near = re.search(r"near (\d+)", report)
        cause = next((cause for sign, cause in _CAUSES.items() if sign in report), "this is not valid JSON")
        offset = int(near[1]) - (not isinstance(error, pyjson5.Json5ExtraData)) if near else 0
        raise JsoncError(text, max(offset, 0), cause) from None
    _refuse_lost_backslashes(text)
    return value


def quote_odd_numbers(text: str) -> str:
    """Put quotes around each number that would not be written the same way again, such as 3.10 or 1e3."""

    def as_typed(token: re.Match[str]) -> str:
        is_odd = _NUMBER.fullmatch(token[0]) and str(pyjson5.decode(token[0])) != token[0]
        return f'"{token[0]}"' if is_odd else token[0]

    return _TOKEN.sub(as_typed, text)


def _refuse_lost_backslashes(text: str) -> None:
    """Raise JsoncError for a backslash that JSON5 would silently drop."""
    # JSON5 reads "\d+" as "d+", which nobody means.
    for token in tokens(text) if "\\" in text else ():
        for escape in _ESCAPE.finditer(token[0]):
            if escape[1] not in "\"'\\/bfnrtu":
                raise JsoncError(text, token.start() + escape.start(), "a backslash in a string must be doubled")


def _key(token: str) -> str:
    return str(pyjson5.decode(token)) if token[0] in "\"'" else token


def repeated_keys(text: str) -> Iterator[tuple[str, int]]:
    """Yield each key that is repeated within its object, with its offset. The text must be valid."""
    seen: list[set[str]] = []
    previous = None
    for token in tokens(text):
        if token[0] == "{":
            seen.append(set())
        elif token[0] == "}":
            seen.pop()
        elif token[0] == ":" and previous:
            key = _key(previous[0])
            if key in seen[-1]:
                yield key, previous.start()
            seen[-1].add(key)
        previous = token


def members(text: str, opening: int) -> tuple[list[Member], int]:
    """Return the members of the object whose brace is at `opening`, and the offset of its closing brace."""
    found: list[Member] = []
    current: list[re.Match[str]] = []
    depth = 0
    for token in tokens(text, opening + 1):
        if depth == 0 and token[0] in (",", "}"):
            if current:
                comma = token.start() if token[0] == "," else None
                key, _colon, value = current[:3]
                found.append(Member(_key(key[0]), key.start(), value.start(), current[-1].end(), comma))
            if token[0] == "}":
                return found, token.start()
            current = []
        else:
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            current.append(token)
    raise JsoncError(text, opening, "the file ends before this is closed")
