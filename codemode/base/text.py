"""Keeps text from servers and files inert on a terminal."""

import re
from typing import Any

from codemode.base.masking import RECEIVED, masked

_LONGEST_SECRET = 4096
_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# Controls, direction overrides (which reorder what a reader sees) and surrogates (which cannot be printed).
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Drop escape sequences, and spell out every other control character but newline and tab."""
    text = _ESCAPE_SEQUENCE.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def inert_json(text: str) -> str:
    """JSON with the same meaning, in which the controls that JSON allows as they are have been escaped too."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int) -> str:
    """Inert text on one line of at most `width` characters."""
    line = " ".join(inert(masked(text[: width * 8 + _LONGEST_SECRET], RECEIVED)[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


class Page(str):
    """Text for reading, which a notebook shows as lines rather than as one quoted string."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(inert(self))


def duration(seconds: float) -> str:
    """Roughly, as in "40 s", "3 min" or "2 days"."""
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size):,} {unit}"
    return f"{max(round(seconds), 1)} s"


def count_of(count: int, noun: str) -> str:
    """Write a number with its noun, as in "1 call" or "1,200 calls"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
