"""Questions about one JSON object or list that tell an envelope around rows from a record."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from codemode.results import vocabulary as words
from codemode.results.reading import TextTable
from codemode.results.vocabulary import describes_the_reply, role, word

Object = dict[Any, Any]
CONTAINERS = (dict, list, tuple, TextTable)
_DIGITS = re.compile(r"\d+")


def all_of(kind: Any, items: Any) -> bool:
    """Return whether `items` is a list that has items, all of that kind."""
    if not (isinstance(items, list | tuple) and items):
        return False
    return all(issubclass(item_type, kind) for item_type in set(map(type, items)))


def are_records(items: Any) -> bool:
    return isinstance(items, TextTable) or (all_of(dict | None, items) and any(items))


def is_grid(items: Any) -> bool:
    return all_of(list | tuple, items)


def length(items: Sequence[Any] | Object | TextTable) -> int:
    return len(items.rows) - 1 if isinstance(items, TextTable) else len(items)


def lists_in(value: Object) -> Object:
    return {key: item for key, item in value.items() if isinstance(item, list | tuple | TextTable)}


def own_fields(value: Object) -> list[Any]:
    """Return the keys that say something about a thing, and not about the reply."""
    own = [key for key, item in value.items() if not describes_the_reply(key) or _is_a_group(key, item)]
    if isinstance(value.get("success"), bool):
        # One envelope for all of a server's tools has null for whatever this one has no use for.
        return [key for key in own if value[key] is not None or word(key) in words.WRAPPERS | words.ROWS]
    return own


def _is_a_group(key: Any, item: Any) -> bool:
    """Return whether a key that is usually a flag, such as `ok` or `done`, here holds a list of rows."""
    return isinstance(item, list) and role(key) in words.FLAG_ROLES and word(key) not in words.ASIDES | {"error"}


def plain_fields(value: Object) -> list[Any]:
    """Return the object's own keys whose values are not lists or objects."""
    return [key for key in own_fields(value) if not isinstance(value[key], CONTAINERS)]


def tells_of_pages(value: Object) -> bool:
    """Return whether the object has a paging key, such as a cursor, an offset or `has_more`."""
    return any(role(key) in words.PAGING_ROLES for key in value)


def is_listing(value: Object) -> bool:
    """Return whether an object pages or counts something."""
    return tells_of_pages(value) or any(role(key) in words.COUNTING_ROLES for key in value)


def counts(value: Object, number: int) -> bool:
    """Return whether the object says that it has so many rows."""
    return any(role(key) in words.COUNTING_ROLES and item == number for key, item in value.items())


def is_record(value: Object) -> bool:
    """Return whether an object is one thing: it has an id, a field of its own, and nothing that pages."""
    plain = list(map(word, plain_fields(value)))
    return len(plain) > 1 and not words.IDS.isdisjoint(plain) and not tells_of_pages(value)


def has_data_for_keys(value: Any) -> bool:
    """Return whether an object's keys are values of one pattern, such as dates or `logs-07`, and not the names of
    fields.
    """
    if not (isinstance(value, dict) and value):
        return False
    pattern = _DIGITS.sub("0", str(next(iter(value))))
    # `p95` and `line 2` name fields.
    if "0" not in pattern or pattern.replace(" ", "_").isidentifier():
        return False
    return all(_DIGITS.sub("0", str(key)) == pattern for key in value)


def are_numbered(keys: Iterable[Any]) -> bool:
    """Return whether most keys differ only in a number, as `Week 1` and `Week 2` do. They may be the labels of rows.

    A single letter, as in `p50` and `p95`, is no such label.
    """
    patterns = Counter(_DIGITS.sub("0", str(key)) for key in keys if not describes_the_reply(key))
    if not patterns:
        return False
    [(pattern, count)] = patterns.most_common(1)
    # Beside other fields, two are usually parts of one, as the lines of an address are.
    is_most = count == patterns.total() or count > max(2, patterns.total() / 2)
    return "0" in pattern and len(pattern) > 2 and count > 1 and is_most


def is_named(value: Object) -> bool:
    """Return whether the object has an id or a name."""
    return any(word(key) in words.IDS | words.NAMES for key in value)
