"""`frame.attrs["rest"]`: whatever in a result is not in its frame."""

import base64
from typing import Any

from codemode.base.limits import MAX_DEPTH
from codemode.results.cells import records_of
from codemode.results.reading import TextTable
from codemode.results.tables import Table

_WORDS_KEY = "_text"


class _Rest(dict[str, Any]):
    """A dict that is shared rather than copied, since pandas deep-copies `attrs` at every operation and it may be
    large.
    """

    def __deepcopy__(self, memo: object) -> "_Rest":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled frame must open where codemode is not installed.
        return dict, (dict(self),)


def rest_of(table: Table) -> dict[str, Any]:
    """Return the data around the rows under its own keys, and the words around that under `_text`."""
    rest = _Rest(_as_json(table.rest, 2 * MAX_DEPTH))
    words = [remark.strip("\r\n") for remark in table.remarks if remark.strip()]
    if words:
        key = _WORDS_KEY
        while key in rest:
            key += "_"
        rest[key] = words
    return rest


def _as_json(value: Any, depth: int) -> Any:
    """Convert a value to JSON's types, since `to_parquet` writes `attrs` as JSON and fails on a date or a Decimal."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, TextTable):
        return _as_json(records_of(value), depth)
    if isinstance(value, dict) and depth:
        return {str(key): _as_json(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set) and depth:
        return [_as_json(item, depth - 1) for item in value]
    if isinstance(value, dict | list | tuple):
        return "(nested too deep: see .parse())"
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
