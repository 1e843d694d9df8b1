"""Reads a key that has no known role by its words, so that they may come in any order and company.

Such a key can show that rows are missing. It never proves that they are all there, and never turns a page.
"""

from codemode.results.phrases import CUT_WORDS
from codemode.results.vocabulary import ROWS, UNITS, words_in

_COUNTING = frozenset({"total", "count", "num", "number", "nb", "n", "overall"})
_OF_ALL = frozenset({"all", "full", "overall", "matched", "matching", "found", "available", "filtered", "unfiltered"})
_LEFT_OUT = CUT_WORDS | {"remaining", "more", "hidden", "additional"}
_ROWS = ROWS | {"row", "record", "item", "items", "entry", "entries", "hit", "match", "matches"}
_FILLERS = frozenset({"is", "was", "were", "has", "have", "are", "been", "of", "in", "by", "at", "to", "off"})
_LIMITS = frozenset({"limit", "max", "cap"})
_REACHED = frozenset({"reached", "hit", "exceeded"})
_SHOWN = frozenset({"shown", "showing", "displayed", "listed", "returned"})
_WHERE = frozenset({"in", "on", "across"})


def _other_words(key: str, rows_key: str) -> set[str]:
    """Return the words of `key`, without those that name the rows or only join the others."""
    return set(words_in(key)) - _ROWS - _FILLERS - {rows_key, rows_key.removesuffix("s")}


def counts_all_rows(key: str, rows_key: str) -> bool:
    """Return whether a key names a count of all rows, as `full_count` does. `total_comments` beside issues does not."""
    parts = _other_words(key, rows_key)
    unknown = parts - _COUNTING - _OF_ALL
    if unknown:
        # Rows under a key such as `items` have no name to compare with. What was matched is the rows, by any name.
        is_matched = bool(parts & _COUNTING and parts & {"matched", "matching"})
        return is_matched and not rows_key and len(unknown) == 1
    return bool(parts - {"n", "number", "num", "available"}) or len(parts) > 1


def counts_rows_shown(key: str, rows_key: str) -> bool:
    """Return whether a key names a count of only the rows that were sent, as `total_shown` does."""
    parts = _other_words(key, rows_key) - _COUNTING
    return bool(parts) and parts <= _SHOWN


def counts_rows_in_a_place(key: str, rows_key: str) -> bool:
    """Return whether a key may name a count of all rows and where they are, as `total_in_folder` does."""
    parts = words_in(key)
    for position, part in enumerate(parts):
        if part in _WHERE:
            return parts[-1] not in UNITS and counts_all_rows("_".join(parts[:position]), rows_key)
    return False


def describes_a_cut(key: str, value: object, rows_key: str) -> bool:
    """Return whether a key holds the details of a cut, as `truncation: {"reason": "size"}` does.

    With a false flag or a zero among them, the details may say that nothing was cut.
    """
    parts = _other_words(key, rows_key) - {"info", "details"}
    if not (isinstance(value, dict) and parts and parts <= CUT_WORDS | {"truncation"}):
        return False
    return any(value.values()) and not any(detail == 0 for detail in value.values())


def says_rows_are_left_out(key: str, value: object, rows_key: str) -> bool:
    """Return whether a key and its value say that rows were left out, as `results_clipped: true` does.

    So does `n_dropped: 40`, but not `cells_trimmed: true`.
    """
    parts = _other_words(key, rows_key) - _COUNTING - {"output", "response"}
    if value is True and parts & _LIMITS and _REACHED.intersection(words_in(key)):
        return parts <= _LIMITS | _REACHED
    names_the_rows = len(parts) < len(words_in(key))
    # Alone, these are as likely a property of the thing that holds the rows.
    if parts & {"hidden", "additional", "remaining"} and not (names_the_rows and words_in(key)[0] != "is"):
        return False
    return (
        isinstance(value, int) and value > 0 and bool(parts) and parts <= _LEFT_OUT | _LIMITS and not parts <= _LIMITS
    )
