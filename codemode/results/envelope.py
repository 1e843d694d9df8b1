"""Reads the data and text around a result's rows, such as totals and cursors, to tell whether rows are missing."""

import enum
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from codemode.base.text import one_line
from codemode.results import paths
from codemode.results import vocabulary as words
from codemode.results.objects import own_fields
from codemode.results.phrases import count_in, range_in, says_there_are_more
from codemode.results.reading import quoted
from codemode.results.tables import Table
from codemode.results.unknown_keys import (
    counts_all_rows,
    counts_rows_in_a_place,
    counts_rows_shown,
    describes_a_cut,
    says_rows_are_left_out,
)
from codemode.results.vocabulary import Role, role, word

_MAX_DEPTH = 6
_MAX_KEYS = 200
_MAX_REMARK_CHARS = 600
_MAX_LINES = 200
_MAX_LINE_CHARS = 4000
# How far from the ends of a long text a cursor is looked for.
_EDGE_LINES = 4
# As in `Next cursor: abc`, `page_token='abc'` and `cursor "abc"`.
# A value is not consumed, since it may itself be a pair, as in `More: page_token='abc'`.
_PAIR = re.compile(r"""((?:\b\w++ ){0,2}\b\w++)[*`"']*+(?: ?[:=][* ]*+[`"']?| [`"'])(?=([^\s`"')]*[^\s`"',.)*]))""")
# As in `<next-page-token>abc</next-page-token>`.
_TAGGED = re.compile(r"<([\w-]{1,40})>([^\s<]++)</\1>")
# In prose, "use offset=20" is about the next page, so only these are taken at their word.
_PROSE_ROLES = {Role.NEXT, Role.CURSOR, Role.MORE, Role.CUT, Role.TOTAL}
_WORD_VALUES = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
_TOTAL_OF_THINGS = re.compile(r"total([a-z]+[^su]s)(?:count)?")
# These say that a page is the last, or only that the query behind it has finished.
_FINISHED = ("done", "complete", "iscomplete")
_NO_PLACE = ("", "null", "None", "none")


class State(enum.StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    UNKNOWN = "unknown"


class Completeness(NamedTuple):
    state: State
    # What the server said to the effect that there are more. None for a last page, which lacks only earlier rows.
    evidence: str | None = None


class Fact(NamedTuple):
    """A value outside the rows. Those in `_meta` have a path that starts so, and those in words one with `_text`."""

    path: str
    key: str
    value: Any
    role: Role | None
    # Whether it is about the rows, rather than in an object about something else, such as the filters asked for.
    is_near: bool = True

    def __str__(self) -> str:
        return one_line(f"{self.key}: {self.value}", 200)


class Envelope:
    """The facts around one table's rows: totals, cursors, flags and notes, from its data, `_meta` and text."""

    def __init__(self, table: Table, meta: Mapping[str, Any] | None = None) -> None:
        self._table = table
        self._rows = len(table.rows)
        self._rows_path = (table.layout.rows or "").split(".")
        self._rows_key = word(next((key for key in reversed(self._rows_path) if word(key) not in words.LISTS), ""))
        self._lines = [line for remark in table.remarks for line in _lines_about_the_table(remark)][-_MAX_LINES:]
        self.facts = [
            *self._facts_in(table.rest, "", _MAX_DEPTH, is_near=True),
            *self._facts_in(meta or {}, "_meta", _MAX_DEPTH, is_near=True),
            *self._facts_in_words(),
            *self._facts_in_a_range(),
            *self._cursor_in_the_last_row(),
        ]

    def _facts_in(self, value: Mapping[Any, Any], path: str, depth: int, *, is_near: bool) -> Iterator[Fact]:
        """Flatten an object into facts, one for each value. Nested objects that hold some other list are skipped."""
        for name in list(value)[:_MAX_KEYS]:
            item, inner = value[name], paths.joined(path, name)
            # Keys in `_meta` have a prefix, as in `example.com/truncated`.
            key = str(name).rpartition("/")[2]
            kind = self._role(key)
            if not (isinstance(item, dict) and item and depth):
                yield Fact(inner, key, _as_a_count(key, item, kind), kind, is_near)
                if word(key) in words.ABOUT_PAGES:
                    yield from _next_links(item, inner, is_near=is_near)
            elif kind is Role.TOTAL:
                # Whatever else stands beside the number may say that it is only a lower bound.
                is_exact = all(other in ("eq", None) for part, other in item.items() if part != "value")
                yield Fact(inner, key, item.get("value"), kind if is_exact else Role.COUNT, is_near)
            else:
                is_about_pages = kind is Role.NEXT or words.describes_pages(key) or word(key) == "extensions"
                stays_near = is_near and (key in self._rows_path or is_about_pages)
                holds_another_list = not stays_near and any(isinstance(other, list) for other in item.values())
                facts = [] if holds_another_list else list(self._facts_in(item, inner, depth - 1, is_near=stays_near))
                # A cursor may be an object, unless it only wraps one.
                if kind is Role.NEXT and not any(fact.role for fact in facts):
                    yield Fact(inner, key, item, kind, is_near)
                else:
                    yield from facts

    def _role(self, key: str) -> Role | None:
        """Return a key's role, given the name of the rows: beside `issues`, `total_issues` and `issue_count` count
        them.
        """
        kind, name, plural = role(key), word(key), self._rows_key
        if kind or not plural:
            return kind
        things = f"(?:{re.escape(plural)}|{re.escape(plural.removesuffix('s'))})"
        if re.fullmatch(rf"total{things}(?:count)?|{things}total", name):
            return Role.TOTAL
        return Role.COUNT if re.fullmatch(rf"{things}count|num(?:berof)?{things}", name) else None

    def _facts_in_words(self) -> Iterator[Fact]:
        """Yield the key-value pairs written in the text around the table, such as `Next cursor: abc`."""
        notes = [str(item) for key, item in self._table.rest.items() if role(key) is Role.NOTE and type(item) is str]
        passages = [_lines_about_the_table(remark, _EDGE_LINES) for remark in self._table.remarks[-_MAX_LINES:]]
        for line in (*(line for lines in passages for line in lines), *notes):
            start = line[:_MAX_LINE_CHARS]
            for phrase, text in (*_TAGGED.findall(start), *_PAIR.findall(start)):
                parts = phrase.split()
                keys = [" ".join(parts[first:]) for first in range(len(parts))]
                key = next((key for key in keys if _role_in_prose(key)), parts[-1])
                yield Fact(f"_text.{key}", key, _WORD_VALUES.get(text.lower(), text), _role_in_prose(key))

    def _facts_in_a_range(self) -> Iterator[Fact]:
        """Yield the total in a line such as `21-30 of 95`, if its range is as long as the table."""
        for first, last, total in filter(None, map(range_in, self._lines)):
            if last - first + 1 == self._rows and last <= total:
                yield Fact("_text.total", "total rows", total, Role.TOTAL)

    def _cursor_in_the_last_row(self) -> Iterator[Fact]:
        """Yield a cursor in the last row, in a column that is empty above it. A CSV has nowhere else to put one."""
        table = self._table
        if not (self._rows and (table.is_text or table.is_sure)):
            return
        for key, cell in table.record(-1).items():
            if role(key) not in (Role.NEXT, Role.CURSOR) or not word(key).endswith(("cursor", "token")):
                continue
            above = (table.record(index).get(key) for index in range(max(self._rows - _MAX_LINES, 0), self._rows - 1))
            if (table.is_text or self._rows > 1) and not any(above):
                yield Fact(f"-1.{key}", str(key), cell, Role.NEXT)

    def with_role(self, *roles: Role, anywhere: bool = False) -> list[Fact]:
        """Return the facts that have one of these roles. Those not about the rows count only with `anywhere`."""
        return [fact for fact in self.facts if fact.role in roles and (anywhere or fact.is_near)]

    def number(self, kind: Role) -> int | None:
        """Return the first whole number that a fact of this role gives, or None."""
        numbers = (count_in(fact.value) for fact in self.with_role(kind))
        return next((number for number in numbers if number >= 0), None)

    def _flag(self, *roles: Role) -> Fact | None:
        """Return the first fact of these roles whose value is true."""
        return next((fact for fact in self.with_role(*roles) if fact.value == 1 or _truth(fact)), None)

    def _more_flags(self) -> list[tuple[Fact, bool]]:
        """Return each "has more" or "is last" flag, with whether it means that more rows follow."""
        flags = [*self.with_role(Role.MORE, anywhere=True), *self.with_role(Role.LAST)]
        truths = [(fact, _truth(fact)) for fact in flags]
        if self._rows and any(fact.role is Role.NEXT and fact.is_near for fact in self._next_cursors()):
            # Beside a way to the next page, it is the query that is done.
            truths = [(fact, truth) for fact, truth in truths if not (truth and word(fact.key) in _FINISHED)]
        return [(fact, truth == (fact.role is Role.MORE)) for fact, truth in truths if truth is not None]

    @property
    def only_says_done(self) -> bool:
        """Whether the only sign of the end is a flag such as `done`, which may be about the query and not its rows."""
        return self.more is False and all(word(fact.key) in _FINISHED for fact, _ in self._more_flags())

    @property
    def more(self) -> bool | None:
        """Whether the server says that more follow; None if it does not say."""
        flags = [has_more for _, has_more in self._more_flags()]
        return any(flags) if flags else None

    @property
    def is_cut(self) -> bool:
        return self._flag(Role.CUT) is not None

    @property
    def total(self) -> Fact | None:
        """The server's count of all rows, with its value as a number."""
        counts = (fact._replace(value=count_in(fact.value)) for fact in self.with_role(Role.TOTAL))
        return next((fact for fact in counts if fact.value >= 0 and not self._is_a_sum(fact)), None)

    @property
    def loss(self) -> str | None:
        """The server's report of rows that are missing and that no later page will bring, or None."""
        # As in GraphQL, a server may send what it could get, beside its errors.
        errors = (fact for fact in self.facts if fact.is_near and word(fact.key) == "errors")
        fact = self._flag(Role.LOST) or next((fact for fact in errors if fact.value and type(fact.value) is list), None)
        return str(fact) if fact else None

    def completeness(self) -> Completeness:
        """Judge whether this result, taken alone, has all the rows: complete, partial or unknown."""
        evidence = next(self._evidence_of_more(), None)
        if evidence or self._is_a_later_page():
            return Completeness(State.PARTIAL, evidence)
        total, links = self.total, self.with_role(Role.NEXT)
        is_uncut = any(not fact.value or _truth(fact) is False for fact in self.with_role(Role.CUT))
        is_proven = self.more is False or (total and total.value == self._rows) or links or is_uncut
        return Completeness(State.COMPLETE if is_proven else State.UNKNOWN)

    def _is_a_later_page(self) -> bool:
        has_previous = any(leads_somewhere(fact.value) for fact in self.with_role(Role.PREVIOUS))
        return has_previous or (self.number(Role.PAGE) or 0) > 1 or (self.number(Role.OFFSET) or 0) > 1

    def _evidence_of_more(self) -> Iterator[str]:
        """Yield each thing the server says that shows rows to be missing: phrases, flags, cursors and counts."""
        notes = [str(fact.value) for fact in self.with_role(Role.NOTE) if isinstance(fact.value, str | list)]
        for line in (*(line for note in notes for line in _lines_about_the_table(note)), *self._lines):
            if says_there_are_more(line, self._rows):
                yield one_line(line, 200)
        yield from map(str, filter(None, [self._flag(Role.CUT), self.loss]))
        yield from (str(fact) for fact, has_more in self._more_flags() if has_more)
        yield from map(str, self._counts_of_rows_left())
        yield from (
            str(fact) for fact in self._unknown() if says_rows_are_left_out(fact.key, fact.value, self._rows_key)
        )
        for key, value in self._table.rest.items():
            if describes_a_cut(str(key), value, self._rows_key):
                yield one_line(f"{key}: {value}", 200)
        if not self._rows:
            # A query that is still running has no rows yet.
            flags = (fact for fact in self.facts if fact.is_near and fact.role is None and fact.value is False)
            yield from (str(fact) for fact in flags if word(fact.key).endswith(("complete", "completed", "finished")))
        if self.more is not False:
            yield from map(str, self._next_cursors())
        yield from self._larger_counts()

    def _unknown(self) -> list[Fact]:
        """Return the data about the rows whose keys have no known role."""
        return [
            fact for fact in self.facts if fact.is_near and fact.role is None and not fact.path.startswith("_text.")
        ]

    def _counts_of_rows_left(self) -> Iterator[Fact]:
        """Yield counts of remaining rows. A bare `remaining` may be money or days, so it counts only in a listing."""
        is_listing = bool(self.with_role(*words.PAGING_ROLES, Role.COUNT))
        for fact in self.with_role(Role.LEFT):
            if count_in(fact.value) > 0 and (is_listing or word(fact.key) != "remaining"):
                yield fact

    def _next_cursors(self) -> Iterator[Fact]:
        """Yield the cursors and links that lead to a further page."""
        for fact in self.facts:
            # An offset that is no number is a cursor.
            is_cursor = fact.role is Role.OFFSET and word(fact.key) == "offset" and count_in(fact.value) < 0
            leads_on = fact.role is Role.NEXT or (fact.is_near and (fact.role is Role.CURSOR or is_cursor))
            if leads_on and leads_somewhere(fact.value) and fact.value not in (0, "0", -1):
                yield fact

    def _larger_counts(self) -> Iterator[str]:
        """Yield the counts that exceed the rows received: a frame's shape, a number of pages, or a total."""
        total = self.total
        shape = next((fact for fact in self.facts if word(fact.key) == "shape" and fact.is_near), None)
        match shape.value if shape else None:
            case [int(height), int(width)] if width == len(self._table.columns()):
                yield from [str(shape)] if height > self._rows else []
            case _ if (
                word(self._rows_path[-1]) in words.SAMPLES and self._rows and not (total and total.value == self._rows)
            ):
                yield f"{self._rows_path[-1]}: {self._rows:,} rows"
        page = self.number(Role.PAGE) or 1
        yield from (str(fact) for fact in self.with_role(Role.PAGES) if count_in(fact.value) > page)
        skipped = self.number(Role.OFFSET) or 0
        if self._is_a_later_page() and not skipped:
            # Without the size of a page, nothing tells how many rows came before.
            size = self.number(Role.SIZE)
            if page == 1 or size is None or self.with_role(Role.PAGES):
                return
            skipped = (page - 1) * size
        counts = [total] if total else []
        if self._rows:
            counts += self.with_role(Role.COUNT)
        if self._rows and not total and self.more is None:
            counts += self._possible_totals()
        yield from (str(fact) for fact in counts if count_in(fact.value) > skipped + self._rows)

    def _possible_totals(self) -> list[Fact]:
        """Return totals that may count the rows: in an object beside them, or of things their key does not name."""
        columns = set(map(word, self._table.record(0)))
        found = []
        for fact in self.facts:
            things = _TOTAL_OF_THINGS.fullmatch(word(fact.key))
            if fact.role is Role.TOTAL:
                describes_the_rows = word(fact.key) != "total" or word(fact.path.partition(".")[0]) in words.ASIDES
            else:
                is_unnamed = fact.is_near and fact.role is None and not self._rows_key
                describes_the_rows = bool(things and is_unnamed and things[1] not in columns | words.UNITS)
            if describes_the_rows and not self._is_a_sum(fact):
                found.append(fact)
        # Alone, `total_in_stock` may be any amount. Beside a count of the rows shown, it is what they are a part of.
        if any(fact.value == self._rows and counts_rows_shown(fact.key, self._rows_key) for fact in self.facts):
            found += [fact for fact in self._unknown() if counts_rows_in_a_place(fact.key, self._rows_key)]
        return found + [fact for fact in self._unknown() if counts_all_rows(fact.key, self._rows_key)]

    def _is_a_sum(self, fact: Fact) -> bool:
        """Return whether a `total` is the sum of a column, as an order's is, rather than a count of rows."""
        if word(fact.key) != "total" or not self._rows or fact.value == self._rows:
            return False
        records = [self._table.record(index) for index in range(min(self._rows, _MAX_LINES))]
        columns = ([str(record.get(key)) for record in records] for key in records[0] if word(key) not in words.IDS)
        return any(_sum(cells) == fact.value for cells in columns)


def _truth(fact: Fact) -> bool | None:
    """Read a flag, however it is spelt, or return None. Under a key such as `done`, a number is a count and no flag."""
    if type(fact.value) is int and fact.role is Role.MORE:
        return fact.value > 0
    return _WORD_VALUES.get(str(fact.value).lower()) if isinstance(fact.value, bool | str) else None


def _as_a_count(key: str, value: Any, kind: Role | None) -> Any:
    """Return a count that was written as a float, as protobuf writes every number, as an int. Leave all else as it is.

    A bare `total` of 20.0 is more likely an amount.
    """
    is_a_count = kind in words.COUNTING_ROLES and word(key) != "total"
    return int(value) if is_a_count and isinstance(value, float) and value.is_integer() else value


def _next_links(links: Any, path: str, *, is_near: bool) -> Iterator[Fact]:
    """Yield the next page's address from a list of web links, each with its `rel` and `href`."""
    for link in links[:_MAX_KEYS] if isinstance(links, list) else ():
        if isinstance(link, dict) and link.get("rel") == "next" and "href" in link:
            yield Fact(paths.joined(path, "next"), "next", link["href"], Role.NEXT, is_near)


def _role_in_prose(key: str) -> Role | None:
    """Return the role of a key found in text. Everyday words such as "next" have none there."""
    is_an_everyday_word = word(key) in ("next", "after", "more")
    return role(key) if role(key) in _PROSE_ROLES and not is_an_everyday_word else None


def _sum(cells: Sequence[str]) -> float | None:
    try:
        return sum(map(float, cells))
    except ValueError:
        return None


def leads_somewhere(value: Any) -> bool:
    """Return whether a cursor or a link leads anywhere. Servers spell "nowhere" in many ways."""
    if isinstance(value, dict | list):
        return bool(value)
    return value is not None and value is not False and value not in _NO_PLACE


def _lines_about_the_table(remark: str, edge: int = 1) -> list[str]:
    """Return the lines of a remark that may be about the table: all of a short one, and `edge` at each end of a long
    one.
    """
    if len(remark) <= _MAX_REMARK_CHARS:
        return remark.strip().splitlines()
    first, last = remark[:_MAX_LINE_CHARS].strip().splitlines(), remark[-_MAX_LINE_CHARS:].strip().splitlines()
    return list(dict.fromkeys(first[:edge] + last[-edge:]))


def refuse_failure(table: Table) -> None:
    """Raise ValueError if the table is really a failure sent as an ordinary result, read as no rows or one odd row."""
    is_one_record = len(table.rows) == 1 and table.has_records and not table.is_sure
    is_list_of_errors = word(table.layout.rows) in ("errors", "error") and not own_fields(table.rest)
    if is_list_of_errors and table.rows and (is_one_record or "message" in table.record(0)):
        reason: Any = table.rows
    elif is_one_record:
        reason = _failure_in(table.rest, 0) or _failure_in(table.rows[0], 0)
    else:
        reason = None if table.rows else _failure_in(table.rest, _MAX_DEPTH)
    if reason:
        raise ValueError(f"This result reports a failure, and has no rows: {quoted(str(reason), 300)}.")


def _failure_in(value: Any, depth: int) -> Any:
    """Return the reason that an object gives for a failure, provided that it holds no other data."""
    if not isinstance(value, dict):
        return None
    fields = {word(key): item for key, item in value.items()}
    status = count_in(fields.get("status")), count_in(fields.get("statuscode"))
    is_denied = fields.get("success") is False or fields.get("ok") is False or 400 <= max(status) < 600
    has_failed = is_denied or "error" in (fields.get("status"), fields.get("object"))
    reason = (
        fields.get("error") or fields.get("errors") or (has_failed and (fields.get("message") or fields.get("msg")))
    )
    if reason and all(value[key] in (None, [], {}) for key in own_fields(value)):
        return reason
    return next(filter(None, (_failure_in(value[key], depth - 1) for key in own_fields(value) if depth)), None)
