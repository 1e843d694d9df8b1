"""JSON and Python literals: alone, one after another, or inside a sentence."""

import contextlib
import json
import re
from typing import Any

import msgspec
import pyjson5

from codemode.results.layout import Doubt, Layout
from codemode.results.phrases import says_nothing_found
from codemode.results.readers.key_values import FIELD
from codemode.results.readers.literals import literal_at
from codemode.results.reading import MalformedError, Reading, Stream, distinct, gathered, quoted
from codemode.results.vocabulary import describes_the_reply

# Unlike msgspec, it takes NaN, Infinity and raw control characters, and says where a value ends.
_JSON = json.JSONDecoder(strict=False)
_BETWEEN = re.compile(r"[\s\x1e]*+")
_SCALAR = re.compile(r"""["\d-]|(?:true|false|null)\b""")
_VALUE_START = re.compile(rf"[\s\x1e]*+(?:[\[{{(]|{_SCALAR.pattern})")
# How data begins, and `[INFO]`, `[1]` or `{name}` do not.
_DATA = re.compile(r"""(?:[\[(]\s*+){0,8}+\{\s*+["']|\[\s*+[\[(]\s*+["'\d-]|\[\s*+["']""")
_OPENER = re.compile(rf"{_DATA.pattern}|\[\s*+\]|\[(?=\s*+-?\d)")
_ENDS_LINE = re.compile(r"[.`]*+[ \t\r]*+(?:\n|\Z|</)")
_ERROR = re.compile(r"\W*+(?:\w+ ){0,3}?(?:\w*error|\w*exception|failed|traceback)\b(?!s)", re.IGNORECASE)
_CODE = re.compile(r"[=(,][ \t]*\Z")
# More words than this, before or after a value, are a document that happens to quote it.
_MAX_WORDS_CHARS = 600
_MAX_TRIES = 20
# Rows have the same keys, so the first ones show whether a key is repeated.
_HEAD_CHARS = 32 * 1024


def _with_distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object in which a repeated key becomes `id.1`, where parsers keep only the last.

    A join can give a row two fields of one name.
    """
    return dict(zip(distinct(key for key, _ in pairs), (value for _, value in pairs), strict=True))


_JSON_WITH_REPEATS = json.JSONDecoder(strict=False, object_pairs_hook=_with_distinct_keys)


def _repeats_a_key(text: str, start: int) -> bool:
    """Return whether an object near the start of the JSON value at `start` has a key twice."""
    has_repeat = False

    def note(pairs: list[tuple[str, Any]]) -> None:
        nonlocal has_repeat
        has_repeat = has_repeat or len(dict(pairs)) < len(pairs)

    with contextlib.suppress(ValueError, RecursionError):
        json.JSONDecoder(strict=False, object_pairs_hook=note).raw_decode(text[start : start + _HEAD_CHARS])
    return has_repeat


class _Scanner:
    """Reads JSON values or Python literals at given positions of one text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder: json.JSONDecoder | None = None
        self._json_failures = 0

    def value_at(self, start: int) -> tuple[Any, int] | None:
        """Parse the JSON value or Python literal at `start`. Return it and where it ends, or None."""
        if self._decoder is None:
            self._decoder = _JSON_WITH_REPEATS if _repeats_a_key(self._text, start) else _JSON
        # Each failure of `json` counts the lines before it, so it must not fail once for every row.
        if self._json_failures < _MAX_TRIES:
            with contextlib.suppress(ValueError, RecursionError):
                return self._decoder.raw_decode(self._text, start)
            self._json_failures += 1
        with contextlib.suppress(ValueError, RecursionError):
            return literal_at(self._text, start)
        return None

    def broken(self, start: int) -> MalformedError:
        """Build the error for data at `start` that is cut short or cannot be parsed."""
        line = self._text.count("\n", 0, start) + 1
        return MalformedError(
            f"The data that starts on line {line:,} is cut short, or is neither JSON nor plain Python values: "
            f"{quoted(self._text[start : start + 200], 60)}, in a text that ends {quoted(self._text[-60:])}."
        )


def read_values(text: str) -> Reading | None:
    """Read a text that is nothing but one value, or one value for each row."""
    if not _VALUE_START.match(text):
        return None
    if not _repeats_a_key(text, _skip(text, 0)):
        with contextlib.suppress(ValueError, RecursionError):
            return Reading(msgspec.json.decode(text))
    scanner, values, at = _Scanner(text), [], _skip(text, 0)
    while at < len(text) and (text[at] in "[{(" or _SCALAR.match(text, at)):
        found = scanner.value_at(at)
        if not found:
            break
        value, end = found
        at = _skip(text, end)
        if at < len(text) and not isinstance(value, dict) and "\n" not in text[end:at]:
            break
        values.append(value)
    if values and at == len(text):
        return Reading(values[0] if len(values) == 1 else Stream(values))
    if text.startswith(("[", "{"), _skip(text, 0)):
        # As Node prints values: keys have no quotes.
        with contextlib.suppress(pyjson5.Json5Exception, ValueError, RecursionError):
            return Reading(pyjson5.decode(text))
    # Other readers must not get to see data as lines of text.
    return read_sentence(text) if _DATA.match(text, _skip(text, 0)) else None


def read_sentence(text: str) -> Reading | None:
    """Read values that have a few words around them, as in `Found 2 users: [...]`."""
    if _ERROR.match(text[:200]) or (says_nothing_found(text) and not re.search(r"[\[\n]|^[^{]*:", text.strip())):
        return None
    scanner, parts = _Scanner(text), list[tuple[str, Any]]()
    at = end = tries = 0
    while opener := _OPENER.search(text, at):
        start, is_data = opener.start(), _DATA.match(text, opener.start())
        if start - end > _MAX_WORDS_CHARS or tries > _MAX_TRIES:
            return None
        found, before = scanner.value_at(start), text[end:start]
        if not found and is_data:
            raise scanner.broken(start)
        if found and _stands_alone(found[0], before, bool(_ENDS_LINE.match(text, found[1]))):
            parts.append((before, found[0]))
            at = end = found[1]
        elif is_data:
            return None
        else:
            at, tries = opener.end(), tries + 1
    if not parts or len(text) - end > _MAX_WORDS_CHARS:
        return None
    words = [before for before, _ in parts] + [text[end:]]
    if any(passage.count("{") != passage.count("}") or passage.count("[") != passage.count("]") for passage in words):
        raise scanner.broken(_skip(text, end) if text[end:].strip() else 0)
    _refuse_stray_lines(words[1:-1])
    value = gathered(parts)
    return Reading(value, [passage for passage in words if passage.strip()], doubts=_doubts_about_fields(value, words))


def _doubts_about_fields(value: Any, words: list[str]) -> list[Doubt]:
    """Return a doubt if the data stands among `Key: value` lines, and so may be only one field of a record."""
    if isinstance(value, list) and all(isinstance(row, dict | list | tuple) for row in value):
        return []
    fields = (FIELD.fullmatch(line) for passage in words for line in passage.splitlines())
    keys = [field["key"] for field in fields if field and field["value"] and not describes_the_reply(field["key"])]
    if len(keys) < 2:
        return []
    return [Doubt(f"fields around its data were left out: {quoted(', '.join(keys), 80)}", (Layout(format="fields"),))]


def _refuse_stray_lines(gaps: list[str]) -> None:
    """Raise MalformedError for a line of something else among rows, since it may be a damaged row."""
    stray = [gap for gap in gaps if gap.strip(", \t\r\n")]
    if stray and (len(stray) < len(gaps) or not all(re.search(r"[:#]|\d[.)]|--", gap) for gap in stray)):
        raise MalformedError(f"Among the rows there is a line that is not one: {quoted(stray[0])}.")


def _stands_alone(value: Any, before: str, ends_line: bool) -> bool:
    """Return whether the words present the value, and do not just mention it."""
    if before.strip(", \t\r\n") and _CODE.search(before):
        return False
    introduced = before.rstrip(" \t")[-1:] in ("", ":", "\n", ">")
    if isinstance(value, dict):
        return introduced or ends_line
    return (bool(value) and all(isinstance(row, dict | tuple | list) for row in value)) or (introduced and ends_line)


def _skip(text: str, at: int) -> int:
    """Return the position after any whitespace at `at`."""
    between = _BETWEEN.match(text, at)
    return between.end() if between else at
