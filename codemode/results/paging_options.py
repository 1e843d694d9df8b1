"""The `paging` option, which a contract may give too."""

from collections.abc import Mapping
from typing import Any

from codemode.base import names

HOW = (
    'Set `with_options(paging={"cursor": PARAMETER, "next": PATH})`, or `{"page": PARAMETER}` or '
    '`{"offset": PARAMETER}`; with `"rows": PATH` if a page has several lists.'
)
_TAKES = {
    "cursor": "the name of a parameter",
    "next": "the path to the next cursor",
    "page": "the name of a parameter",
    "offset": "the name of a parameter",
    "rows": "the path to the rows",
    "total": "the path to the number of all rows, or false",
    "unique": "true or false",
    "maxPages": "a whole number from 1",
}


class PagingOptionError(ValueError):
    """`key` is the part of the option that is wrong."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"`paging.{key}` {problem}" if key else f"`paging` {problem}")
        self.key = key
        self.problem = problem


def checked_paging(paging: object) -> dict[str, Any]:
    """Validate a `paging` option, and return it as a dict. Raises PagingOptionError."""
    if not isinstance(paging, Mapping):
        raise PagingOptionError("", f"is a dict of names and paths, under the keys {', '.join(_TAKES)}.")
    for key, value in paging.items():
        if key not in _TAKES:
            hint = names.suggestion(str(key), list(_TAKES)) or f" The keys are {', '.join(_TAKES)}."
            raise PagingOptionError(str(key), f"is not a key of `paging`.{hint}")
        if not _fits(key, value):
            raise PagingOptionError(key, f"takes {_TAKES[key]}, not {value!r:.80}.")
    return dict(paging)


def _fits(key: str, value: object) -> bool:
    """Return whether `value` has the right type for this key of the `paging` option."""
    if key == "unique":
        return isinstance(value, bool)
    if key == "maxPages":
        return type(value) is int and value >= 1
    return isinstance(value, str) or (key == "total" and value is False)
