"""Reads a tool's pages, all with one layout: each one's rows, and what it says about the next. No I/O."""

import contextlib
import re
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from codemode.results import paths
from codemode.results.envelope import Envelope, Fact, leads_somewhere, refuse_failure
from codemode.results.finding import doubts_about_a_later_page, may_be_any_text, table_of
from codemode.results.layout import NO_LAYOUT, Layout
from codemode.results.objects import own_fields
from codemode.results.parsing import ProseError, parse_result
from codemode.results.phrases import says_nothing_found
from codemode.results.readers.titles import TITLE_COLUMN
from codemode.results.reading import Reading, TextTable, quoted
from codemode.results.tables import Table, apply_layout
from codemode.results.tool_result import McpToolResult
from codemode.results.vocabulary import Role, describes_the_reply, is_identity, word

_ALL_IS_WELL = re.compile(r"ok|success\w*|done|completed?|20[04]", re.IGNORECASE)
_NAME_ON_EACH_LINE = re.compile(r"(?:\S++\n)++\S*+")
_LINES = Layout(format="lines", rows="")
# What `Page.value_at` gives for a path that leads nowhere.
NOTHING = object()


class FirstPage(NamedTuple):
    """What later pages are judged by: a row of the first that had any, and the paths of its facts."""

    row: Any
    paths: frozenset[str]


class Page:
    """One page: its result, its table and its envelope.

    `table` is None if no rows can be read, and `problem` says why.
    """

    def __init__(self, result: McpToolResult, reading: Reading | None, table: Table | None, problem: str = "") -> None:
        self.result = result
        self.table = table
        self.problem = problem
        self._payload = reading.value if reading else None
        self.envelope = Envelope(table or _all_around(result, reading), result.meta)

    @property
    def row_count(self) -> int:
        return len(self.table.rows) if self.table else 0

    @property
    def is_empty(self) -> bool:
        """Whether it surely has no rows."""
        return self.table is not None and not self.table.rows

    @property
    def has_ids(self) -> bool:
        """Whether its rows have an id, so that two equal rows are one row twice."""
        row = self.table.record(0) if self.table and self.table.rows else {}
        return any(is_identity(key) and key_of(str(key)) == "id" for key in row)

    @property
    def quote(self) -> str:
        return quoted(self.result.text or str(self._payload), 200)

    @cached_property
    def cells(self) -> list[Any]:
        """Its rows as they were sent, to compare with another page's."""
        return list(self.table.rows) if self.table else []

    @cached_property
    def digest(self) -> int:
        """Tells pages apart, without keeping them."""
        return hash(repr(self.cells) if self.table else self.result.text)

    def value_at(self, path: str) -> Any:
        """Return the value at a path in the data, in `_meta`, or in the last row; or after that key in the words."""
        facts = {fact.path: fact.value for fact in reversed(self.envelope.facts)}
        for known in (path, f"_meta.{path}"):
            if known in facts:
                return facts[known]
        places = [(self._payload, path)] if isinstance(self._payload, dict) else []
        if self.table and self.table.rows:
            in_the_row = path.removeprefix(f"{self.table.layout.rows}.").removeprefix("-1.")
            places.append((self.table.record(-1), in_the_row))
        for value, way in places:
            with contextlib.suppress(paths.PathError):
                return paths.value_at(value, way)
        in_words = (fact for fact in self.envelope.facts if fact.path.startswith("_text."))
        wanted = word(path.removeprefix("_text."))
        return next((fact.value for fact in in_words if word(fact.key) == wanted), NOTHING)

    def cursor_at(self, path: str, parameter: str) -> Any:
        """Return the cursor that `path` leads to, or None. A URL holds its cursor under the parameter's name."""
        found = self.value_at(path)
        if isinstance(found, str) and "?" in found and found.startswith(("http://", "https://", "/")):
            return _in_query(found, parameter)
        return found if found is not NOTHING and leads_somewhere(found) else None


def _in_query(link: str, parameter: str) -> str:
    """Read a parameter's value from a link's query, where it may be nested, as in `page[cursor]`.

    With no such value, return the link itself.
    """
    query = {name: values[-1] for name, values in parse_qs(urlsplit(link).query).items()}
    nested = {key_of(name.replace("[", ".")): value for name, value in query.items()}
    whole = {word(name): value for name, value in query.items()}
    return whole.get(word(parameter)) or whole.get(key_of(parameter)) or nested.get(key_of(parameter), link)


def _all_around(result: McpToolResult, reading: Reading | None) -> Table:
    """Build a table of no rows, which keeps the whole result as its rest or remarks."""
    if reading is None:
        return Table(NO_LAYOUT, [], remarks=[result.text])
    return Table(NO_LAYOUT, [], rest=reading.value if isinstance(reading.value, dict) else {}, remarks=reading.remarks)


class PageReader:
    """Infers what `layout` leaves out from the first page that has rows, and holds every later page to that."""

    def __init__(self, path: str | None = None, layout: Layout = NO_LAYOUT) -> None:
        self._path = path
        self._given = self.layout = layout
        self.first: FirstPage | None = None
        # The first table with only its first row, for its columns.
        self._first_table: Table | None = None
        # The lines that introduced its rows. A page that has only such a line has no rows.
        self._titles: set[str] = set()

    def read(self, result: McpToolResult) -> Page:
        """Read one result as a page. A result that cannot be read gives a page with no table, and never raises."""
        try:
            reading = self._parse(result)
        except ValueError as error:
            is_only_the_title = result.text.strip() in self._titles and not result.failure
            if says_nothing_found(result.text) or is_only_the_title:
                return Page(result, None, Table(self.layout, [], remarks=[result.text]))
            return Page(result, None, None, str(error))
        try:
            table = self._table(reading)
        except ValueError as error:
            return self._without_rows(result, reading, str(error))
        if result.failure and may_be_any_text(table):
            return Page(result, reading, None, result.failure)
        is_only_an_envelope = isinstance(reading.value, dict) and not own_fields(reading.value)
        if is_only_an_envelope and table.layout.shape == "record":
            return self._without_rows(result, reading, "it has no rows, and may be an error")
        return Page(result, reading, table)

    def table_of(self, result: McpToolResult) -> Table | None:
        """Return a page's table. An empty page gets the first page's columns."""
        table = self.read(result).table
        if table and not table.rows and table.names is None and self._first_table:
            return replace(table, names=self._first_table.columns(), is_text=False, declared=())
        return table

    def keep(self, page: Page) -> None:
        """Note a page that is part of the answer. The first one with rows settles the layout."""
        table = page.table
        if self.first is None and table and table.rows:
            self.first = FirstPage(table.record(0), frozenset(fact.path for fact in page.envelope.facts))
            self._first_table = replace(table, rows=[table.rows[0]], rest={}, remarks=())
            self._titles = {remark.strip() for remark in table.remarks if remark.rstrip().endswith(":")}
            self.layout = table.layout

    def continues(self, page: Page) -> bool:
        """Return whether `page` has rows like the earlier ones, or surely none. A failure can look like one odd row."""
        table, first = page.table, self._first_table
        if table is None or not table.rows:
            return table is not None and not page.envelope.loss
        if first is None:
            return True
        if table.has_records != first.has_records:
            return False
        row, sample = table.record(0), first.record(0)
        if table.layout.format == "items":
            # Any message has a first line that can pass for a title.
            return bool(row.keys() & sample.keys() - {TITLE_COLUMN})
        if table.layout.shape == "record" and len(table.rows) == 1 and row and sample:
            return _are_alike(row, sample)
        return not (row and sample) or bool(row.keys() & sample.keys())

    def new_complaint(self, page: Page) -> Fact | None:
        """Return a note or an error that the first page did not have.

        Beside no rows, it may mark a failure, not the end.
        """
        if self.first is None:
            return None
        notes = [fact for fact in page.envelope.with_role(Role.NOTE, Role.VERDICT) if fact.path not in self.first.paths]
        return next((fact for fact in notes if not self._is_harmless(fact)), None)

    def _parse(self, result: McpToolResult) -> Reading:
        """Parse a page with the layout so far. Text with one word on each line is read as a list of names."""
        content, structured = result.content, result.structured_content
        are_names = len(result.text) < 2**20 and _NAME_ON_EACH_LINE.fullmatch(result.text)
        if self.layout.format == "lines" and not self.layout.pattern and structured is None:
            is_inferred = self._given.format is None
            if says_nothing_found(result.text) or (is_inferred and " " in result.text):
                raise ProseError(f"This result is prose, not a name on each line: {quoted(result.text, 200)}.")
        try:
            return parse_result(content, structured, self.layout)
        except ProseError:
            # With a delimiter, the lines may be a table whose headings cannot be told.
            if self.layout.format or not are_names or any(mark in result.text for mark in ",;|"):
                raise
            return parse_result(content, structured, _LINES)

    def _table(self, reading: Reading) -> Table:
        """Find a page's table: by inference until a page has had rows, and then with that page's layout."""
        if self._first_table is None:
            return table_of(reading, self._path, self.layout, is_page=True)
        layout, value = self.layout, reading.value
        # Where rows come a block each, a page of one is a bare object; and a block about the page may come or go.
        has_bare_rows = layout.rows == "" and layout.shape not in ("columns", "keyed", "grouped")
        if has_bare_rows and isinstance(value, dict) and self.first and _are_alike(value, self.first.row):
            layout = layout._replace(shape="record")
        elif layout.rows in ("", "rows") and isinstance(value, list | TextTable):
            layout = layout._replace(rows="")
        elif layout.rows == "" and isinstance(value, dict) and own_fields(value) == ["rows"]:
            layout = layout._replace(rows="rows")
        table = apply_layout(layout, reading, self._first_table)
        refuse_failure(table)
        if self._given.format is None:
            table = replace(table, doubts=[*table.doubts, *reading.doubts])
        if self._given.rows is not None or self._given.shape:
            return table
        return replace(table, doubts=[*table.doubts, *doubts_about_a_later_page(table, reading, self._path or "")])

    def _without_rows(self, result: McpToolResult, reading: Reading, problem: str) -> Page:
        """Make a page of a result that has no table.

        It counts as empty if nothing in it suggests a failure, since some servers leave out an empty list.
        """
        page = Page(result, reading, None, problem)
        facts = [fact for fact in page.envelope.facts if not fact.path.startswith(("_meta.", "_text."))]
        is_empty = not result.failure and (isinstance(reading.value, dict) or reading.value == [])
        if is_empty and not _has_rows_elsewhere(reading.value) and all(map(self._is_harmless, facts)):
            return Page(result, reading, replace(_all_around(result, reading), layout=self.layout))
        return page

    def _is_harmless(self, fact: Fact) -> bool:
        """Return whether a fact on a page without rows is no sign of a failure."""
        if word(fact.key) in ("ok", "success"):
            return fact.value is not False
        may_complain = fact.role in (Role.NOTE, Role.VERDICT)
        is_usual = self.first is not None and fact.path in self.first.paths
        is_a_count = type(fact.value) is int and word(fact.key).endswith(("count", "estimate"))
        if not fact.value or (not may_complain and (describes_the_reply(fact.key) or is_usual or is_a_count)):
            return True
        return bool(_ALL_IS_WELL.fullmatch(str(fact.value)) or says_nothing_found(str(fact.value)))


def _has_rows_elsewhere(value: Any, depth: int = 6) -> bool:
    if isinstance(value, dict):
        return bool(depth) and any(_has_rows_elsewhere(value[key], depth - 1) for key in own_fields(value))
    return isinstance(value, TextTable) or (isinstance(value, list) and bool(value))


def _are_alike(row: dict[Any, Any], other: dict[Any, Any]) -> bool:
    """Return whether two records share most of their keys.

    Keys such as `error` or `message` do not count: a failure has them too.
    """
    own, others = ({key for key in record if not describes_the_reply(key)} for record in (row, other))
    return 2 * len(own & others) > min(len(own), len(others))


def key_of(path: str) -> str:
    """Return the last key of a path, in lower case and without punctuation."""
    return word(re.split(r"[./]", path)[-1])
