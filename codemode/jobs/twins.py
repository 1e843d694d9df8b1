"""Finds the earlier write, or row, that a new one would repeat. These are guesses, so they only ever hold a write back.

Two writes are twins if they differ only in what a rerun changes by accident: a time or a random id, a value's type, an
argument that all rows share, or which of several identical calls got which answer.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

# A value's place among the arguments, and the value as text.
Fields = dict[str, str]
_MAX_VALUE_CHARS = 4000
_RECENT_S = 3 * 24 * 3600
_TIME = (
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T _-]\d\d[:-]?\d\d(?:[:-]?\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d?[./]\d\d?[./]\d{4}|\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|20\d{6}[T_-]\d{4,6}"
    # Seconds since 1970, or thousandths, millionths or billionths of them.
    r"|[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
)
_RANDOM = (
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+\.\d{6,}(?:e-\d+)?|(?=[a-f]*\d)[0-9a-f]{6,}"
    r"|(?=[a-z_-]{0,40}\d)(?=[\d_-]{0,40}[a-z])[a-z\d]{12,}"
)
_VOLATILE = re.compile(rf"(?<![a-z\d])(?:(?P<time>{_TIME})|{_RANDOM})(?![a-z\d])", re.IGNORECASE)
_WORD = re.compile(r"[\w.@-]*\w")
_TIME_MARK, _RANDOM_MARK = "\0t", "\0r"
# The share of a run's writes that must differ in more than times and ids, for the rest of a write to tell which it is.
_DISTINCT_SHARE = 0.8


class Likeness(Enum):
    """The way in which a new write resembles an earlier one."""

    SPELLING = auto()
    TIME_OR_ID = auto()
    SHARED_ARGUMENT = auto()
    SWAPPED_ANSWER = auto()


class Earlier(NamedTuple):
    """A write, or a row, of an earlier run."""

    id: int
    run: int
    arguments: Any
    # The id of the call before it in its task.
    after: int = 0


class Twin(NamedTuple):
    """An earlier write that a new one seems to repeat."""

    id: int
    likeness: Likeness
    # It is the only one of its run that holds such a time or id, as "the run began at" is.
    is_lone: bool = False
    # The new one matches no other.
    is_certain: bool = True


def fields_of(value: Any) -> Fields:
    """Flatten some arguments into a path and a text for each value, so that 7 and "7" are equal."""
    return dict(_walk(value, ""))


def _walk(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of each plain value inside `value`."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{path}.{name}" if path else str(name))
    elif isinstance(value, float) and value.is_integer():
        yield path, str(int(value))
    else:
        yield path, value if isinstance(value, str) else str(value).lower()


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text[:_MAX_VALUE_CHARS]))


def holds_time_or_id(arguments: Any) -> bool:
    """Return whether any argument contains a time or a random-looking id."""
    return any(_VOLATILE.search(text, 0, _MAX_VALUE_CHARS) for text in fields_of(arguments).values())


def differ_by_accident(first: Any, second: Any) -> bool:
    """Return whether two writes' arguments differ only in times, random ids and the types of their values."""
    return _outline(fields_of(first)).digest == _outline(fields_of(second)).digest


class _Outline(NamedTuple):
    """Some fields, with their times and random ids taken out."""

    digest: int
    taken_out: list[tuple[str, str]]
    # The fields that held any.
    kind: frozenset[str]
    # Whether one of the times could be that of the run itself, and not data.
    has_time: bool


def _outline(fields: Fields) -> _Outline:
    """Replace the times and random ids in some fields with marks, and digest what is left."""
    taken_out: list[tuple[str, str]] = []
    times: list[str] = []
    masked = {}
    for path, text in fields.items():

        def mark(found: re.Match[str], path: str = path) -> str:
            taken_out.append((path, found[0]))
            times.extend(filter(None, [found["time"]]))
            return _TIME_MARK if found["time"] else _RANDOM_MARK

        masked[path] = _VOLATILE.sub(mark, text[:_MAX_VALUE_CHARS]) + text[_MAX_VALUE_CHARS:]
    has_time = any(map(_could_be_now, times))
    return _Outline(hash(frozenset(masked.items())), taken_out, frozenset(path for path, _ in taken_out), has_time)


def _could_be_now(written: str) -> bool:
    """Return whether a time could be that of the run itself: False for a date or timestamp that is days away."""
    try:
        if seconds := re.fullmatch(r"(\d{10})\d*(?:\.\d+)?", written):
            return abs(int(seconds[1]) - time.time()) < _RECENT_S
        if date := re.match(r"(\d{4})[-/]?(\d\d)[-/]?(\d\d)", written):
            return abs(datetime(int(date[1]), int(date[2]), int(date[3])).timestamp() - time.time()) < _RECENT_S
    except (ValueError, OverflowError, OSError):
        return False
    return True


class Twins:
    """An index of the earlier writes of one tool, or rows of one map, that this run has not matched.

    `unmatched` and `matched` each give their writes anew whenever they are called, since there may be too many to keep.
    """

    def __init__(self, unmatched: Callable[[], Iterable[Earlier]], matched: Callable[[], Iterable[Earlier]]) -> None:
        self._unmatched = unmatched
        self._shared, self._paths = _shared_fields(unmatched, matched)
        # A time or id in these fields is data: it came again unchanged.
        self._steady_kinds = {_outline(self._distinguishing(fields_of(write.arguments))).kind for write in matched()}
        self._by_spelling: dict[int, list[int]] = {}
        self._by_values: dict[int, list[tuple[int, int]]] = {}
        self._by_outline: dict[int, list[tuple[int, int]]] = {}
        self._by_value_taken_out: dict[int, list[int]] = {}
        self._sizes: Counter[tuple[int, frozenset[str]]] = Counter()
        self._outlines: dict[tuple[int, frozenset[str]], set[int]] = {}
        self._by_word: dict[tuple[str, str], list[int]] | None = None
        for write in unmatched():
            self._add(write)

    def _distinguishing(self, fields: Fields) -> Fields:
        """Return the fields that tell one earlier write from another, leaving out those that all share."""
        return {path: text for path, text in fields.items() if path in self._paths and path not in self._shared}

    def _add(self, write: Earlier) -> None:
        """Index an earlier write by its exact fields, its values, its outline, and its times and ids."""
        fields = fields_of(write.arguments)
        outline = _outline(self._distinguishing(fields))
        self._by_spelling.setdefault(hash(frozenset(fields.items())), []).append(write.id)
        self._by_values.setdefault(hash(tuple(sorted(fields.values()))), []).append((write.id, hash(frozenset(fields))))
        self._by_outline.setdefault(outline.digest, []).append((write.id, write.run))
        for value in set(outline.taken_out):
            self._by_value_taken_out.setdefault(hash((outline.digest, value)), []).append(write.id)
        self._sizes[write.run, outline.kind] += 1
        self._outlines.setdefault((write.run, outline.kind), set()).add(outline.digest)

    def find(self, arguments: Any, load: Callable[[int], Earlier | None]) -> Twin | None:
        """Find the earlier write that a new one would repeat, or return None.

        First look for the same values under other types or names, and then for the same outline. `load` returns an
        earlier write, unless the run has matched it by now.
        """
        fields = fields_of(arguments)
        renamed = self._by_values.get(hash(tuple(sorted(fields.values()))), ())
        respelt = [
            *self._by_spelling.get(hash(frozenset(fields.items())), ()),
            *(found for found, paths in renamed if fields and paths != hash(frozenset(fields))),
        ]
        if found := next(filter(load, respelt), None):
            return Twin(found, Likeness.SPELLING)
        own = self._distinguishing(fields)
        outline = _outline(own)
        alike = self._by_outline.get(outline.digest, [])
        # One that has a time or id in common with it, which no other has, is the same row.
        for value in outline.taken_out:
            sharing = self._by_value_taken_out.get(hash((outline.digest, value)), [])
            is_unique = len(sharing) == 1 and len(alike) > 1
            earlier = load(sharing[0]) if is_unique else None
            if earlier:
                return self._compare(fields, outline, earlier, tells_rows_apart=True)
        # Dropped for good, or each new write would walk past them again.
        while alike and not load(alike[-1][0]):
            alike.pop()
        earlier = load(alike[-1][0]) if alike else None
        if not earlier:
            return None
        group = earlier.run, outline.kind
        tells_rows_apart = len(self._outlines.get(group, ())) >= _DISTINCT_SHARE * self._sizes[group]
        return self._compare(fields, outline, earlier, tells_rows_apart=tells_rows_apart)

    def _compare(self, fields: Fields, outline: _Outline, earlier: Earlier, *, tells_rows_apart: bool) -> Twin | None:
        """Decide whether an earlier write with the same outline is really a twin of the new one, and of what kind.

        `tells_rows_apart` means that an outline is enough to identify a row.
        """
        before = fields_of(earlier.arguments)
        whole = _outline(fields)
        only_times_or_ids = _outline(before).digest == whole.digest
        is_lone = only_times_or_ids and self._is_lone(earlier, outline)
        if self._distinguishing(before) == self._distinguishing(fields):
            # If it has no field of its own, nothing says that it is the same row.
            if not (self._distinguishing(fields) or (only_times_or_ids and whole.has_time)):
                return None
            likeness = Likeness.TIME_OR_ID if only_times_or_ids else Likeness.SHARED_ARGUMENT
            return Twin(earlier.id, likeness, is_lone, tells_rows_apart)
        # Writes that differ in nothing but a random-looking id are most often about rows with such ids.
        if outline.kind in self._steady_kinds or not (tells_rows_apart or outline.has_time):
            return None
        if self._is_lone(earlier, outline) and not only_times_or_ids:
            return None
        return Twin(earlier.id, Likeness.TIME_OR_ID, is_lone, tells_rows_apart)

    def _is_lone(self, earlier: Earlier, outline: _Outline) -> bool:
        """Return whether this was the only write of its run with times or ids in these fields."""
        return self._sizes[earlier.run, outline.kind] == 1

    def find_swapped(
        self, arguments: Any, doubtful: Mapping[str, int], load: Callable[[int], Earlier | None]
    ) -> Twin | None:
        """Find the twin of a write that may hold another task's answer.

        `doubtful` has the words of the answers that identical calls got, each with the id of its call.
        """
        if self._by_word is None:
            self._by_word = {}
            for write in self._unmatched():
                for placed in _placed_words(self._distinguishing(fields_of(write.arguments))):
                    self._by_word.setdefault(placed, []).append(write.id)
        words = _placed_words(fields_of(arguments))
        for placed in words:
            sharing = self._by_word.get(placed, [])
            earlier = load(sharing[0]) if len(sharing) == 1 else None
            if earlier is None:
                continue
            # A short word, such as 7, may be there by chance.
            word = placed[1]
            if word in doubtful and (len(word) > 2 or earlier.after == doubtful[word]):
                return Twin(earlier.id, Likeness.SWAPPED_ANSWER, is_certain=False)
            before = _placed_words(fields_of(earlier.arguments))
            added, removed = words - before, before - words
            if len(added) == len(removed) == 1 and (_all_in(added, doubtful) or _all_in(removed, doubtful)):
                return Twin(earlier.id, Likeness.SWAPPED_ANSWER, is_certain=False)
        return None


def _placed_words(fields: Fields) -> set[tuple[str, str]]:
    """Return each word of each field, paired with the field's path."""
    return {(path, word) for path, text in fields.items() for word in words_in(text)}


def _all_in(placed: Collection[tuple[str, str]], words: Collection[str]) -> bool:
    return bool(placed) and all(word in words for _, word in placed)


def _shared_fields(*groups: Callable[[], Iterable[Earlier]]) -> tuple[Fields, set[str]]:
    """Return the fields that are the same in all of two or more writes, and the paths of all fields."""
    shared: Fields = {}
    paths: set[str] = set()
    count = 0
    for group in groups:
        for write in group():
            fields = fields_of(write.arguments)
            shared = {path: text for path, text in shared.items() if fields.get(path) == text} if count else fields
            paths.update(fields)
            count += 1
    return shared if count > 1 else {}, paths


def changed_paths(before: Fields, now: Fields) -> list[str]:
    return [path for path in {**before, **now} if before.get(path) != now.get(path)]
