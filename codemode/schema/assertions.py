"""The keywords of JSON Schema that judge a value by themselves, with no schema inside them."""

import operator
import re
from collections.abc import Callable
from datetime import date, datetime
from fractions import Fraction
from typing import Any
from urllib.parse import urlsplit

from codemode.schema.budget import Budget

# A template and its values. Most complaints are about a branch that is then dropped, so the words are made last.
Complaint = tuple[Any, ...]
Assertion = Callable[[Any, Any, Budget], Complaint | None]

_NUMBERS = (int, float)
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": _NUMBERS,
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
_MAX_SHOWN = 50


def _identity(value: Any, budget: Budget) -> str:
    """Return a text that equal JSON values share.

    It is text because numbers can be chosen so that their hashes collide.
    """
    budget.spend()
    if type(value) is dict:
        text = f"{{{','.join(sorted(f'{key!r}:{_identity(item, budget)}' for key, item in value.items()))}}}"
    elif type(value) is list:
        text = f"[{','.join(_identity(item, budget) for item in value)}]"
    elif type(value) is int or (type(value) is float and value.is_integer()):
        text = hex(int(value))
    else:
        text = repr(value)
    budget.spend(len(text) // 100)
    return text


def _type(stated: Any, value: Any, budget: Budget) -> Complaint | None:
    """Check the `type` keyword. A whole float counts as an integer."""
    names = stated if type(stated) is list else [stated]
    for name in names:
        budget.spend()
        if type(value) in _TYPES[name] or (name == "integer" and type(value) is float and value.is_integer()):
            return None
    return "{!r} is not of type {}", value, ", ".join(map(repr, names))


def _is_among(options: list[Any], value: Any, budget: Budget) -> bool:
    """Return whether a value equals one of the options, by JSON's rules."""
    if type(value) is str:
        budget.spend(len(options) * (1 + len(value) // 1000) // 50)
        return value in options
    identity = _identity(value, budget)
    return any(_identity(option, budget) == identity for option in options)


def _enum(options: Any, value: Any, budget: Budget) -> Complaint | None:
    if type(options) is not list or _is_among(options, value, budget):
        return None
    more = " and others" if len(options) > _MAX_SHOWN else ""
    return "{!r} is not one of {!r}{}", value, options[:_MAX_SHOWN], more


def _const(expected: Any, value: Any, budget: Budget) -> Complaint | None:
    return None if _is_among([expected], value, budget) else ("{!r} was expected", expected)


def _unique(wanted: Any, value: Any, budget: Budget) -> Complaint | None:
    if wanted and type(value) is list and len({_identity(item, budget) for item in value}) < len(value):
        return "{!r} has non-unique elements", value
    return None


def _required(names: Any, value: Any, budget: Budget) -> Complaint | None:
    """Check the `required` keyword."""
    if type(value) is dict and type(names) is list:
        budget.spend(len(names))
        for name in names:
            if name not in value:
                return "{!r} is a required property", name
    return None


def _dependent_required(needs: Any, value: Any, budget: Budget) -> Complaint | None:
    """Check the `dependentRequired` keyword: a property that is present needs certain others."""
    for name, others in needs.items() if type(value) is dict else ():
        budget.spend()
        missing = _required(others, value, budget) if name in value else None
        if missing:
            return "{!r} is a dependency of {!r}", missing[1], name
    return None


def _multiple_of(unit: Any, value: Any, budget: Budget) -> Complaint | None:
    if type(value) not in _NUMBERS or type(unit) not in _NUMBERS:
        return None
    budget.spend(10 + int(value).bit_length() + int(unit).bit_length())
    # As decimals, in which 0.07 is a multiple of 0.01.
    return ("{!r} is not a multiple of {}", value, unit) if Fraction(str(value)) % Fraction(str(unit)) else None


def _limit(kinds: tuple[type, ...], breaks: Callable[[Any, Any], bool], words: str) -> Assertion:
    """Make the assertion for a bound on a number, or on a length. `breaks` compares the value with the bound."""

    def check(limit: Any, value: Any, _: Budget) -> Complaint | None:
        if type(value) not in kinds or type(limit) not in _NUMBERS:
            return None
        return ("{!r} " + words, value, limit) if breaks(value if kinds is _NUMBERS else len(value), limit) else None

    return check


ASSERTIONS: dict[str, Assertion] = {
    "type": _type,
    "enum": _enum,
    "const": _const,
    "uniqueItems": _unique,
    "required": _required,
    "dependentRequired": _dependent_required,
    "multipleOf": _multiple_of,
    "minimum": _limit(_NUMBERS, operator.lt, "is less than the minimum of {}"),
    "maximum": _limit(_NUMBERS, operator.gt, "is greater than the maximum of {}"),
    "exclusiveMinimum": _limit(_NUMBERS, operator.le, "is less than or equal to the minimum of {}"),
    "exclusiveMaximum": _limit(_NUMBERS, operator.ge, "is greater than or equal to the maximum of {}"),
    "minLength": _limit((str,), operator.lt, "is too short"),
    "maxLength": _limit((str,), operator.gt, "is too long"),
    "minItems": _limit((list,), operator.lt, "is too short"),
    "maxItems": _limit((list,), operator.gt, "is too long"),
    "minProperties": _limit((dict,), operator.lt, "does not have enough properties"),
    "maxProperties": _limit((dict,), operator.gt, "has too many properties"),
}


def _is_date_time(text: str) -> bool:
    """Return whether a text is a date with a time. The zone may be missing, as some servers mean a local time."""
    # RFC 3339 allows small letters and a leap second, and Python neither.
    datetime.fromisoformat(re.sub(r"(\d\d:\d\d):60", r"\1:59", text.upper()))
    return ":" in text


# The four that a form may use.
_FORMATS: dict[str, Callable[[str], bool]] = {
    "email": lambda text: "@" in text,
    "uri": lambda text: bool(urlsplit(text).scheme),
    "date": lambda text: date.fromisoformat(text).isoformat() == text,
    "date-time": _is_date_time,
}
FORMAT_EXAMPLES = {
    "email": "as name@example.com",
    "uri": "as https://example.com/page",
    "date": "as YYYY-MM-DD",
    "date-time": "as YYYY-MM-DDTHH:MM:SSZ",
}


def check_format(name: Any, value: Any, budget: Budget) -> Complaint | None:
    """Check the `format` keyword, for the formats that we know."""
    if type(value) is not str or name not in _FORMATS:
        return None
    budget.spend(len(value) // 20)
    try:
        fits = _FORMATS[name](value)
    except ValueError:
        fits = False
    return None if fits else ("{!r} is not a {!r}: write it " + FORMAT_EXAMPLES[name], value, name)
