"""Works out each next request of a paged tool, from its parameters and its pages. No I/O.

A short page is never taken for the last, since servers cap page sizes. The end is said, or is an empty page.
"""

import itertools
from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from codemode.errors import McpPagingError
from codemode.results.cursors import cursor_paths, possible_cursors
from codemode.results.envelope import State, is_a_place
from codemode.results.layout import NO_LAYOUT, Layout
from codemode.results.page_count import PageCount
from codemode.results.page_facts import NOTHING, Page, PageReader, key_of
from codemode.results.page_parameters import PageParameters
from codemode.results.paging_options import HOW
from codemode.results.phrases import count_in
from codemode.results.tool_result import McpToolResult
from codemode.results.vocabulary import Role, word

_NOT_A_TOTAL = 'Ask for fewer; or, if that number counts something else, set `with_options(paging={"total": False})`.'
_MAX_OVERLAP_TRIES = 20


class Fetch(NamedTuple):
    """Asks for a call. One that is `tentative` may fail, which only tells something about the pages."""

    arguments: dict[str, Any]
    tentative: bool = False


T = TypeVar("T")
# Gives out each call to make, and gets its result (None for a tentative one that failed). Gives out each page to keep.
Steps = Generator[Fetch | Page, McpToolResult | None, T]


class Pager:
    """It holds the latest page and the one before, and no others."""

    def __init__(
        self,
        name: str,
        schema: dict[str, Any],
        arguments: dict[str, Any],
        options: dict[str, Any],
        layout: Layout = NO_LAYOUT,
    ) -> None:
        self._name = name
        self._tool = PageParameters(name, schema, arguments, options)
        self._options = options
        self.reader = PageReader(options.get("rows"), layout)
        self._count = PageCount(options)
        self._page: Page
        # Whether a page has said where the next one is.
        self._has_links = False
        self._from_the_start = True
        # After the last page: why these may not be all the rows, if anything speaks for that.
        self.doubt: str | None = None

    def steps(self) -> Steps[None]:
        yield self._keep((yield from self._first_page()))
        tool = self._tool
        tool.adopt_cursor([fact.key for fact in self._page.envelope.facts])
        self._from_the_start = not (_is_later(tool.given(tool.cursor)) or count_in(tool.given(tool.number)) > 1)
        path = self._cursor_path(tool.cursor) if tool.cursor else None
        has_other_way = bool(tool.offset or tool.number)
        if tool.cursor and path and (self._page.cursor_at(path, tool.cursor) is not None or not has_other_way):
            yield from self._by_cursor(tool.cursor, path)
        elif tool.offset:
            yield from self._by_offset(tool.offset)
        elif tool.number:
            yield from self._by_number(tool.number)
        else:
            yield from self._require_whole()
        self._check_the_end()

    def _stuck(self, why: str, how: str = HOW) -> McpPagingError:
        return McpPagingError(f"`pages` cannot be sure to get all of {self._name}: {why}. {how}")

    def _first_page(self) -> Steps[Page]:
        tool = self._tool
        if tool.offset in tool.required and tool.given(tool.offset) is None:
            tool.arguments = tool.arguments_with(tool.offset, 0)
        elif tool.number in tool.required and tool.given(tool.number) is None:
            first_number = tool.first_number(tool.number)
            if first_number is None:
                page = yield from self._try(tool.arguments_with(tool.number, 0))
                if page and page.row_count:
                    tool.arguments = tool.arguments_with(tool.number, 0)
                    return page
            tool.arguments = tool.arguments_with(tool.number, 1 if first_number is None else first_number)
        return (yield from self._get(tool.arguments))

    def _get(self, arguments: dict[str, Any]) -> Steps[Page]:
        page = yield from self._try(arguments, tentative=False)
        assert page is not None
        return page

    def _try(self, arguments: dict[str, Any], *, tentative: bool = True) -> Steps[Page | None]:
        """Every request goes through here, so that paging always ends."""
        limit = self._count.limit_reached()
        if limit:
            raise self._stuck(limit, 'Ask for fewer rows, or set `with_options(paging={"maxPages": NUMBER})`.')
        result = yield Fetch(arguments, tentative)
        if result is None:
            return None
        page = self.reader.read(result)
        self._count.note_reply(page)
        leads_on = page.envelope.more or any(is_a_place(fact.value) for fact in _links(page))
        is_unreadable = page.table is None or self.reader.first is None
        if self._count.rows and not self.reader.continues(page) and not (leads_on and is_unreadable):
            raise self._stuck(
                f"after {self._count.rows:,} rows came {page.quote}, which is no page",
                'If it is a failure, call again. If it has rows, set `with_options(paging={"rows": PATH})`.',
            )
        return page

    def _keep(self, page: Page) -> Page:
        self._page = page
        self.reader.keep(page)
        self._count.add(page)
        if page.row_count and any(is_a_place(fact.value) for fact in _links(page)):
            self._has_links = True
        return page

    def _move_to(self, page: Page, parameter: str) -> Steps[None]:
        if self._count.has_come_round(page):
            raise self._stuck(f"an earlier page came again, so `{parameter}` goes round in a circle")
        self._keep(page)
        if not page.is_empty:
            yield page

    def _check_the_end(self) -> None:
        page, count = self._page, self._count
        if (page.envelope.more or self._has_later_pages(page)) and not page.row_count:
            raise self._stuck("a page is empty, but says that there are more")
        drift = count.drift()
        if drift:
            self.doubt = f"{drift}, so rows may have been missed or have come twice"
            return
        total = count.total_on(page)
        if total and self._from_the_start and page.table and count.rows < total:
            raise self._stuck(f"its pages ended after {count.rows:,} rows, but it counts {total:,}", _NOT_A_TOTAL)
        if self._from_the_start:
            self.doubt = self.doubt or count.shortfall()

    def _has_later_pages(self, page: Page) -> bool:
        if not self._from_the_start or self._options.get("total") is False:
            return False
        return 0 < self._count.pages < (page.envelope.number(Role.PAGES) or 0) - 1

    def _cursor_path(self, parameter: str) -> str | None:
        page = self._page
        if "next" in self._options:
            return self._named_cursor_path(self._options["next"])
        found = cursor_paths(page, parameter, self._tool)
        if len(found) > 1:
            raise self._stuck(f"its cursor could be at {' or '.join(f'`{path}`' for path in found)}")
        if not found:
            return None
        # A parameter of no stated type may be either. If a number comes back under its name, it is no cursor.
        may_be_a_number = parameter in (self._tool.offset, self._tool.number) and key_of(found[0]) == key_of(parameter)
        return None if may_be_a_number and isinstance(page.value_at(found[0]), int) else found[0]

    def _named_cursor_path(self, named: str) -> str:
        """A path that ends in `?` may lead nowhere. For any other, that is likelier a mistake than the last page."""
        page, path = self._page, named.removesuffix("?")
        if path != named or page.value_at(path) is not NOTHING or page.is_empty:
            return path
        size, said = self._tool.page_size(), page.envelope.completeness().state
        other_cursors = possible_cursors(page, self._tool) or page.envelope.with_role(Role.NEXT, Role.CURSOR)
        is_short = size is not None and 0 < page.row_count < size and not other_cursors
        if page.envelope.more is False or self._count.total_on(page) == page.row_count:
            return path
        if is_short and said is not State.PARTIAL:
            return path
        raise self._stuck(
            f"its first page has nothing at `{path}`",
            f'Correct `next` in `paging=`; or, if the last page leaves its cursor out, write it as "{path}?".',
        )

    def _by_cursor(self, parameter: str, path: str) -> Steps[None]:
        tool = self._tool
        used = {repr(tool.given(parameter))}
        start = self._page.digest, self._page.cursor_at(path, parameter)
        while self._page.envelope.more is not False:
            cursor = self._page.cursor_at(path, parameter)
            # Some servers end with the cursor 0, which leads back to the start. For others it is a place like any.
            is_zero = str(cursor) == "0"
            if cursor is None or (is_zero and tool.starts_at_zero(parameter)):
                break
            if repr(cursor) in used:
                # A log's tail is an empty page that gives back its own cursor.
                if is_zero or ("next" in self._options and self._page.is_empty):
                    break
                raise self._stuck(f"the cursor at `{path}` repeats, so it may not be the one that `{parameter}` takes")
            used.add(repr(cursor))
            following = yield from self._get(tool.arguments_with(parameter, tool.as_taken_by(parameter, cursor)))
            if is_zero and (following.digest, following.cursor_at(path, parameter)) == start:
                break
            if following.row_count and following.digest == self._page.digest:
                raise self._stuck(f"the same page came again, so `{parameter}` may not take the cursor at `{path}`")
            yield from self._move_to(following, parameter)
        envelope = self._page.envelope
        if envelope.more or (envelope.more is None and envelope.is_cut):
            raise self._stuck(f"it says that there are more, but has no cursor at `{path}`")

    def _rows(self, page: Page) -> list[Any]:
        if page.table is None:
            raise self._stuck(f"the rows of a page cannot be counted ({page.problem.rstrip('.')})")
        if page.table.doubts and page.table.layout.shape == "record":
            raise self._stuck(f"the rows of a page cannot be counted ({page.table.doubts[0].reason})")
        return page.cells

    def _is_last(self, page: Page) -> bool:
        rows, more = len(self._rows(page)), page.envelope.more
        if not rows or more is not None:
            return not rows or not more
        # A total that one page reaches may only be counting that page.
        has_reached_total = self._from_the_start and rows < self._count.rows == self._count.total_on(page)
        links_have_ended = self._has_links and not any(is_a_place(fact.value) for fact in _links(page))
        return has_reached_total or links_have_ended

    def _seems_whole(self, page: Page) -> bool:
        links = _links(page)
        says_no_next = bool(links) and not any(is_a_place(fact.value) for fact in links)
        return not page.envelope.more and (self._count.total_on(page) == self._count.rows or says_no_next)

    def _next(self, page: Page, parameter: str, value: int) -> Steps[Page | None]:
        """The page after `page`, or None at the end. Past a total, a server may refuse or repeat itself."""
        is_past_the_total = self._seems_whole(page)
        following = yield from self._try(self._tool.arguments_with(parameter, value), tentative=is_past_the_total)
        if following is None:
            return None
        if self._rows(following) == self._rows(page):
            if is_past_the_total or (yield from self._is_the_only_page(page, parameter)):
                return None
            raise self._stuck(f"the same page came again, so `{parameter}` may not be what turns the pages")
        says_more = following.envelope.more or self._has_later_pages(following)
        return following if following.row_count or says_more or self._count.total_on(following) is not None else None

    def _is_the_only_page(self, page: Page, parameter: str) -> Steps[bool]:
        """Whether a server that ignores `parameter` does so because it has sent everything."""
        if self._count.pages > 1 or page.envelope.completeness().evidence:
            return False
        size = self._tool.page_size()
        if size is not None and page.row_count != size:
            return True
        if self._tool.size:
            return (yield from self._has_no_more_when_asked(page))
        # A server's own limit is a round number.
        if page.row_count % 5 == 0:
            return False
        self.doubt = f"it ignores `{parameter}`, and does not say that its one page has all the rows"
        return True

    def _has_no_more_when_asked(self, page: Page) -> Steps[bool]:
        """Ask for one row more than `page` has. A server may cap its pages, so the answer can leave a doubt."""
        assert self._tool.size
        larger = yield from self._try(self._tool.arguments_with(self._tool.size, page.row_count + 1))
        return larger is not None and larger.cells == page.cells

    def _by_offset(self, parameter: str) -> Steps[None]:
        if self._tool.end and "offset" not in self._options:
            raise self._stuck(f"`{parameter}` and `{self._tool.end}` mark a range, which may not be one of rows")
        # Any other number that it gives back may be the next offset.
        counts_from_one = self._number_under(key_of(parameter)) == 1 < len(self._rows(self._page))
        at = int(self._tool.given(parameter) or counts_from_one or self._tool.default(parameter) or 0)
        self._from_the_start = at <= 1
        while not self._is_last(self._page):
            offset = self._number_under("nextoffset", f"next{key_of(parameter)}") or at + self._page.row_count
            following = yield from self._next(self._page, parameter, offset)
            if following and _overlap(self._page.cells, following.cells):
                following, offset = yield from self._past_overlap(at, following, offset, parameter)
            if following is None:
                break
            yield from self._move_to(following, parameter)
            at = offset

    def _number_under(self, *keys: str) -> int | None:
        numbers = (count_in(fact.value) for fact in self._page.envelope.facts if word(fact.key) in keys)
        return next((number for number in numbers if number >= 0), None)

    def _past_overlap(self, at: int, following: Page, offset: int, parameter: str) -> Steps[tuple[Page | None, int]]:
        """The page to go on with, and its offset, where `following` starts with the last rows of the latest page.

        Offsets may count from 1, or count rows that the server filters out; or a row has been added meanwhile. Moving
        on by as many places as rows came again skips no other row.
        """
        rows = self._page.cells
        shifted = self._rows((yield from self._get(self._tool.arguments_with(parameter, at + 1))))
        if shifted[: len(rows)] == [*rows[1:], following.cells[0]]:
            return following, offset  # The data itself has such rows twice.
        while repeated := _overlap(rows, following.cells):
            offset += repeated
            later = yield from self._next(following, parameter, offset)
            if later is None:
                return None, offset
            following = later
        return following, offset

    def _by_number(self, parameter: str) -> Steps[None]:
        number = self._first_number(parameter)
        if self._is_last(self._page) or number == 1 == self._page.envelope.number(Role.PAGES):
            return
        if not number:
            number = 1
            if not (yield from self._move_to_page_one(parameter)):
                return
        counts_from_one = self._count.pages == 1 and self._from_the_start
        yield from self._settle_size(parameter, number)
        while not self._is_last(self._page):
            envelope = self._page.envelope
            if counts_from_one and not envelope.more and number == envelope.number(Role.PAGES):
                break
            number += 1
            following = yield from self._next(self._page, parameter, number)
            if following is None:
                break
            yield from self._move_to(following, parameter)

    def _first_number(self, parameter: str) -> int | None:
        given = self._tool.given(parameter)
        if given is not None:
            return int(given)
        said = self._page.envelope.number(Role.PAGE)
        return self._tool.first_number(parameter) if said is None else said

    def _move_to_page_one(self, parameter: str) -> Steps[bool]:
        """False at the end. Pages count from 0 or 1, and a server that counts from 1 may give its first page for 0."""
        page = self._page
        one = yield from self._try(self._tool.arguments_with(parameter, 1), tentative=self._seems_whole(page))
        if one is None or not self._rows(one):
            return False
        if one.cells != page.cells or one.envelope.more != page.envelope.more:
            yield self._keep(one)
        return True

    def _settle_size(self, parameter: str, number: int) -> Steps[None]:
        """A server that caps a page may still skip by the size that was asked for. Asking for its own size is safe."""
        tool, page = self._tool, self._page
        asked = tool.given(tool.size)
        is_capped = isinstance(asked, int) and page.row_count < asked and self._count.total_on(page) != page.row_count
        if tool.size and is_capped and self._count.pages == 1:
            original, tool.arguments = tool.arguments, tool.arguments_with(tool.size, page.row_count)
            again = yield from self._try(tool.arguments_with(parameter, number))
            if again is None or self._rows(again) != page.cells:
                tool.arguments = original

    def _require_whole(self) -> Steps[None]:
        """Raise, unless a page in which no cursor was found is the only one."""
        page, cursor = self._page, self._tool.cursor
        if cursor is None:
            raise self._stuck("none of its parameters is known as a cursor, a page number or an offset")
        if page.envelope.more is False or page.is_empty or self._count.total_on(page) == page.row_count > 0:
            return
        unknown = possible_cursors(page, self._tool) if page.table and page.table.layout.shape != "record" else []
        is_whole = page.table is not None and not unknown and not page.envelope.completeness().evidence
        if is_whole and page.row_count == self._tool.page_size():
            is_whole = yield from self._full_page_is_whole(cursor)
        if not is_whole:
            maybe = f" It may be at {' or '.join(f'`{path}`' for path in unknown[:4])}" if unknown else ""
            raise self._stuck(f"its first page has no cursor for `{cursor}` under a known name.{maybe}".rstrip("."))

    def _full_page_is_whole(self, parameter: str) -> Steps[bool]:
        """If a smaller page has a cursor, this one would have had one too, were there more."""
        page, tool = self._page, self._tool
        assert tool.size
        if page.row_count > 1:
            smaller = yield from self._try(tool.arguments_with(tool.size, page.row_count - 1))
            if smaller and any(smaller.cursor_at(path, parameter) for path in cursor_paths(smaller, parameter, tool)):
                return True
            if smaller and smaller.row_count < page.row_count and page.row_count % 5 == 0:
                self.doubt = "its one page is full, and it has no cursor under a known name"
        return (yield from self._has_no_more_when_asked(page))


def _links(page: Page) -> list[Any]:
    """What a page says of where the next one is. A server that pages by number or offset may say so too."""
    facts = page.envelope.facts
    return [fact for fact in facts if fact.role is Role.NEXT or word(fact.key) == "endcursor"]


def _is_later(cursor: Any) -> bool:
    return bool(cursor) and cursor != "0"


def _overlap(rows: list[Any], following: list[Any]) -> int:
    """How many of the last `rows` come again at the start of `following`."""
    # Rows that differ have one such place. With many alike, trying each would take the square of their number.
    places = (place for place, row in enumerate(rows) if following and row == following[0])
    starts = itertools.islice(places, _MAX_OVERLAP_TRIES)
    return next((len(rows) - start for start in starts if rows[start:] == following[: len(rows) - start]), 0)
