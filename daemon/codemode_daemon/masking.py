"""Keeps secrets out of everything that the daemon says or stores.

There is one list for the process, so that no message can miss it, and nothing leaves it: a replaced token may
still be valid.
"""

import json
import logging
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
# Masking shorter text would wreck messages, and give the secret away by what is missing.
_MIN_LENGTH = 4
_MIN_LINE_LENGTH = 12
_MAX_SPELLINGS = 4096

_spellings: dict[str, None] = {}
_pattern: re.Pattern[str] | None = None


def hide(secrets: Iterable[str]) -> None:
    global _pattern
    for secret in secrets:
        if len(secret) < _MIN_LENGTH or secret in _spellings:
            continue
        lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= _MIN_LINE_LENGTH]
        escaped = [quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")]
        _spellings.update(dict.fromkeys([secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], *escaped, *lines]))
        _pattern = None


def hide_token(token: str) -> None:
    """Access tokens come and go, so past a bound the oldest of them make room."""
    if token not in _spellings:
        hide([token])
        _tokens.append(token)
        if len(_tokens) > _MAX_SPELLINGS // 16:
            _spellings.pop(_tokens.pop(0), None)


_tokens: list[str] = []


def mask(text: str) -> str:
    global _pattern
    if not any(spelling in text for spelling in _spellings):
        return text
    if _pattern is None:
        _pattern = re.compile("|".join(map(re.escape, sorted(_spellings, key=len, reverse=True))))
    return _pattern.sub(MASK, text)


def mask_values(value: Any) -> Any:
    """JSON data with every string value masked."""
    if not _spellings:
        return value
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: item if _names_keys(value, key) else mask_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_values(item) for item in value]
    return value


def _names_keys(schema: dict[str, Any], key: str) -> bool:
    """Keys are not masked, so a schema's mentions of its own must not be: a password can be an everyday word."""
    value = schema[key]
    if key == "required" and isinstance(value, list) and isinstance(properties := schema.get("properties"), dict):
        return all(isinstance(name, str) and (name in properties or mask(name) == name) for name in value)
    return key == "$ref" and isinstance(value, str) and value.startswith(("#/$defs/", "#/definitions/"))


class MaskingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return mask(super().format(record))
