"""Replacing known secrets in text, however the text spells them."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
MASKED_NOTE = "A stored secret is masked here. The value itself is whole."
# Set for a command whose output a notebook saves, though it arrives there by a pipe.
NOTEBOOK_VARIABLE = "CODEMODE_OUTPUT_IS_SAVED"
# Masking shorter text would wreck messages, and give the secret away by what is missing.
MIN_LENGTH = 4
_MIN_LINE_LENGTH = 12
_MIN_START_LENGTH = 5
_ELLIPSES = ("...", "…", "&hellip;")
_ELLIPSIS = "|".join(map(re.escape, _ELLIPSES))


def _spellings(secret: str) -> set[str]:
    """Return the forms that a secret may take in text: as it is, and escaped for JSON, a URL, a repr or HTML."""
    import html

    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    in_urls = {quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")}
    once = {secret, *in_json, *in_urls, secret.replace("/", "\\/")}
    # A path is shown with the system's separator, and without doubled ones.
    as_path = str(PurePath(secret))
    if len(as_path) >= MIN_LENGTH:
        once.add(as_path)
    # Text that is itself JSON gets quoted again: in a result, a repr or a page.
    again = (json.dumps, lambda text: json.dumps(text, ensure_ascii=False), repr)
    return once | {quoted(form)[1:-1] for form in once for quoted in again} | set(map(html.escape, once))


class Secrets:
    """A set of secrets that only grows, unless it has a `limit`, past which the oldest make room."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._spellings: dict[str, set[str]] = {}
        self._words: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __contains__(self, text: str) -> bool:
        return text in self._spellings

    def add(self, secrets: Iterable[str], *, guessed: bool = False) -> None:
        """Add secrets. A `guessed` one that is a plain word is masked only where it stands alone, not in URIs."""
        for secret in secrets:
            lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= _MIN_LINE_LENGTH]
            for part in (secret, *lines) if len(secret) >= MIN_LENGTH and secret not in self else ():
                self._spellings[part] = _spellings(part)
                if guessed and part.isalpha() and part.islower():
                    self._words.add(part)
        while self._limit and len(self._spellings) > self._limit:
            del self._spellings[next(iter(self._spellings))]

    def found_in(self, data: bytes) -> list[str]:
        """Return the secrets of which some spelling occurs in `data`."""
        return [
            secret
            for secret, spellings in self._spellings.items()
            if any(spelling.encode(errors="replace") in data for spelling in spellings)
        ]

    def patterns_in(self, text: str) -> dict[str, str]:
        """Map each spelling of a secret in `text`, whole or shortened, to a regular expression that finds it."""
        whole = {
            spelling: rf"(?<!\w){re.escape(spelling)}(?!\w|://)" if secret in self._words else re.escape(spelling)
            for secret, spellings in list(self._spellings.items())
            for spelling in spellings
            if spelling in text
        }
        if not any(mark in text for mark in _ELLIPSES):
            return whole
        starts = (start for spelling in self._long_spellings() for start in _shortened_in(text, spelling))
        return {start: f"{re.escape(start)}(?={_ELLIPSIS})" for start in starts} | whole

    def _long_spellings(self) -> set[str]:
        certain = [spellings for secret, spellings in list(self._spellings.items()) if secret not in self._words]
        return {spelling for spellings in certain for spelling in spellings if len(spelling) > _MIN_START_LENGTH}


def _shortened_in(text: str, spelling: str) -> Iterator[str]:
    """Yield each start of `spelling` that stands before an ellipsis in `text`, as when a frame shortens a long cell."""
    if spelling[:_MIN_START_LENGTH] not in text:
        return
    for mark in re.finditer(_ELLIPSIS, text):
        before = text[max(mark.start() - len(spelling), 0) : mark.start()]
        at = before.find(spelling[:_MIN_START_LENGTH])
        while at >= 0 and not spelling.startswith(before[at:]):
            at = before.find(spelling[:_MIN_START_LENGTH], at + 1)
        if at >= 0:
            yield before[at:]


def masked(text: str, *known: Secrets) -> str:
    """Replace every known secret in `text` by the mask, the longest spellings first."""
    found = {
        spelling: pattern for secrets in known if secrets for spelling, pattern in secrets.patterns_in(text).items()
    }
    if not found:
        return text
    return re.sub("|".join(found[match] for match in sorted(found, key=len, reverse=True)), MASK, text)


def masked_data(value: Any, *known: Secrets) -> Any:
    """JSON data with its keys, strings and numbers masked."""
    if isinstance(value, str):
        return masked(value, *known)
    if isinstance(value, dict):
        return {masked_data(key, *known): masked_data(item, *known) for key, item in value.items()}
    if isinstance(value, list):
        return [masked_data(item, *known) for item in value]
    is_secret = type(value) is int and abs(value) < 10**100 and any(str(value) in secrets for secrets in known)
    return MASK if is_secret else value


# The stored secrets that replies to this process have held. The values keep them, and what is shown does not.
RECEIVED = Secrets()
