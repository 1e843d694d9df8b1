"""Works out each next request of a paged tool: chooses the way to turn its pages, and checks their end. No I/O."""

from typing import Any

from codemode.results.cursors import token_names
from codemode.results.layout import NO_LAYOUT, Layout
from codemode.results.page_facts import Page, PageReader
from codemode.results.page_parameters import PageParameters
from codemode.results.page_walk import PageWalk, Steps
from codemode.results.paging_by_cursor import cursor_path, require_whole, turn_by_cursor
from codemode.results.paging_by_position import find_offset_by_trial, turn_by_number, turn_by_offset
from codemode.results.phrases import count_in

_NOT_A_TOTAL = 'Ask for fewer; or, if that number counts something else, set `with_options(paging={"total": False})`.'
_REPEATS = 'its pages overlap, so some rows came twice. To keep each once, set `with_options(paging={"unique": True})`'


class Pager:
    """The pages of one question to one tool. `options` is its `paging`."""

    def __init__(
        self,
        name: str,
        schema: dict[str, Any],
        arguments: dict[str, Any],
        options: dict[str, Any],
        layout: Layout = NO_LAYOUT,
    ) -> None:
        self.reader = PageReader(options.get("rows"), layout)
        self._walk = PageWalk(name, PageParameters(name, schema, arguments, options), options, self.reader)

    def steps(self) -> Steps[None]:
        return _all_steps(self._walk)

    @property
    def doubt(self) -> str | None:
        """After the last page: why these may not be all the rows, if anything speaks for that."""
        return self._walk.doubt

    @property
    def is_proven(self) -> bool:
        """After the last page: whether the server's answers show that there are no more rows."""
        return self._walk.is_proven and not self.doubt


def _all_steps(walk: PageWalk) -> Steps[None]:
    """Get the first page, then turn the rest by cursor, offset or page number, and check that no rows are missing."""
    yield walk.keep((yield from _first_page(walk)))
    tool = walk.tool
    tool.adopt_cursor([fact.key for fact in walk.page.envelope.facts], token_names(walk.page))
    if not (tool.cursor or tool.offset or tool.number):
        tool.offset = yield from find_offset_by_trial(walk)
    walk.from_the_start = not (_is_later(tool.given(tool.cursor)) or count_in(tool.given(tool.number)) > 1)
    path = cursor_path(walk, tool.cursor) if tool.cursor else None
    has_other_way = bool(tool.offset or tool.number)
    if tool.cursor and path and (walk.page.cursor_at(path, tool.cursor) is not None or not has_other_way):
        yield from turn_by_cursor(walk, tool.cursor, path)
    elif tool.offset:
        yield from turn_by_offset(walk, tool.offset)
    elif tool.number:
        yield from turn_by_number(walk, tool.number)
    else:
        yield from require_whole(walk)
    _check_the_end(walk)


def _first_page(walk: PageWalk) -> Steps[Page]:
    """Request the first page. A required offset or page number that the caller left out is filled in."""
    tool = walk.tool
    if tool.offset in tool.required and tool.given(tool.offset) is None:
        tool.arguments = tool.arguments_with(tool.offset, 0)
    elif tool.number in tool.required and tool.given(tool.number) is None:
        first_number = tool.first_number(tool.number)
        if first_number is None:
            page = yield from walk.attempt(tool.arguments_with(tool.number, 0))
            if page and page.row_count:
                tool.arguments = tool.arguments_with(tool.number, 0)
                return page
        tool.arguments = tool.arguments_with(tool.number, 1 if first_number is None else first_number)
    return (yield from walk.get(tool.arguments))


def _check_the_end(walk: PageWalk) -> None:
    """Compare the rows received with what the server says, after the last page. Raises, or records a doubt."""
    page, count = walk.page, walk.count
    if (page.envelope.more or walk.has_later_pages(page)) and not page.row_count:
        raise walk.stuck("a page is empty, but says that there are more")
    drift = count.drift()
    if drift:
        walk.doubt = f"{drift}, so rows may have been missed or have come twice"
        return
    total = count.total_on(page)
    if total and walk.from_the_start and page.table and count.rows < total:
        raise walk.stuck(f"its pages ended after {count.rows:,} rows, but it counts {total:,}", _NOT_A_TOTAL)
    if walk.from_the_start:
        walk.doubt = walk.doubt or count.shortfall()
    if walk.has_repeats:
        walk.doubt = walk.doubt or _REPEATS


def _is_later(cursor: Any) -> bool:
    """Return whether a cursor that the caller gave points past the first page."""
    return bool(cursor) and cursor != "0"
