"""Python's `repr` of plain data, as servers send it with `str(rows)`. Nothing is evaluated.

`ast.literal_eval` reads only the strings here. On a whole result it takes a hundred times the text's size in memory,
and it refuses the dates, decimals and NaNs that database drivers give.
"""

import ast
import datetime
import re
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from codemode.base.limits import MAX_DEPTH

_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<text>[bu]?(?:'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+"))
      | (?P<integer>-?(?:0|[1-9][0-9]*+)(?![.\w]))
      | (?P<float>-?(?:[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?|[eE][-+]?[0-9]++)|inf\b|nan\b))
      | (?P<name>[A-Za-z_][\w.]*+[(=]?)
      | (?P<mark>[][(){}])
    )""",
    re.VERBOSE,
)
_AFTER = re.compile(r"\s*+([],:)}])")
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_CONSTANTS = {"None": None, "True": True, "False": False, "datetime.timezone.utc": datetime.UTC}


def _same(value: Any) -> Any:
    return value


# The only names that are called. Each makes a value no larger than its text.
_MAKERS: dict[str, Callable[..., Any]] = {
    "Decimal": Decimal,
    "UUID": uuid.UUID,
    "datetime.date": datetime.date,
    "datetime.time": datetime.time,
    "datetime.datetime": datetime.datetime,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "zoneinfo.ZoneInfo": zoneinfo.ZoneInfo,
    "Timestamp": datetime.datetime.fromisoformat,
    "set": lambda: set(),
    "bytearray": lambda data: b"" + data,
    **dict.fromkeys(("OrderedDict", "RealDictRow"), dict),
    **dict.fromkeys(("np.int64", "np.int32", "np.float64", "np.float32", "np.str_"), _same),
}


def literal_at(text: str, start: int) -> tuple[Any, int]:
    """Parse the Python literal at `start`, and return it with where it ends. Raises ValueError if there is none."""
    try:
        return _value(text, start, MAX_DEPTH)
    except (TypeError, SyntaxError, ArithmeticError, LookupError, AttributeError, OSError) as error:
        raise ValueError(str(error)) from None


def _value(text: str, at: int, depth: int) -> tuple[Any, int]:
    """Parse one literal at `at`, and return it with the position after it."""
    token = _TOKEN.match(text, at)
    if not (token and token.lastgroup and depth):
        raise ValueError("no value here")
    kind, word, at = token.lastgroup, token[token.lastgroup], token.end()
    if kind == "text":
        return ast.literal_eval(word) if "\\" in word or word[0] in "bu" else word[1:-1], at
    if kind == "integer":
        return int(word), at
    if kind == "float":
        return float(word), at
    if word in _CONSTANTS:
        return _CONSTANTS[word], at
    items, named, at = _items(text, at, _CLOSERS[word[-1]], depth - 1)
    if kind == "name":
        return _made(word.removesuffix("("), items, named, text[token.start(kind) : at]), at
    if word == "{" and not items:
        return named, at
    if named:
        raise ValueError("keys among plain items")
    if word == "[":
        return items, at
    return tuple(items) if word == "(" else set(items), at


def _made(name: str, items: list[Any], named: dict[Any, Any], source: str) -> Any:
    """Return the value of `name(...)`. A class that we do not know, such as a driver's address, gives text."""
    if name in _MAKERS:
        return _MAKERS[name](*items, **named)
    if not name.rpartition(".")[2][:1].isupper():
        raise ValueError("a call of a function")
    if name.endswith("Range") and len(items) == 3 and items[2] in ("[)", "(]", "[]", "()"):
        # As the database spells a range, so that it can be sent back.
        lower, upper = ("" if bound is None else bound for bound in items[:2])
        return f"{items[2][0]}{lower},{upper}{items[2][1]}"
    if name.endswith("Range") and named == {"empty": True}:
        return "empty"
    is_spelt_in_full = len(items) == 1 and isinstance(items[0], str) and not named
    return items[0] if is_spelt_in_full else source


def _items(text: str, at: int, closer: str, depth: int) -> tuple[list[Any], dict[Any, Any], int]:
    """Parse what stands between brackets. Return the plain items, those with a key, and where they end."""
    items: list[Any] = []
    named: dict[Any, Any] = {}
    while True:
        after = _AFTER.match(text, at)
        if after and after[1] == closer:
            break
        token = _TOKEN.match(text, at) if closer == ")" else None
        if token and token[0].endswith("="):
            named[token["name"][:-1]], at = _value(text, token.end(), depth)
        else:
            item, at = _value(text, at, depth)
            after = _AFTER.match(text, at) if closer == "}" else None
            if after and after[1] == ":":
                named[item], at = _value(text, after.end(), depth)
            else:
                items.append(item)
        after = _AFTER.match(text, at)
        if not after or after[1] not in (",", closer):
            raise ValueError("no comma here")
        if after[1] == closer:
            break
        at = after.end()
    return items, named, after.end()
