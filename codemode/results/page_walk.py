"""The state of one walk through a tool's pages, and the steps that every way of turning them shares. No I/O."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeVar

from codemode.errors import McpPagingError
from codemode.results.envelope import Fact, leads_somewhere
from codemode.results.page_count import PageCount
from codemode.results.page_facts import Page, PageReader
from codemode.results.page_parameters import PageParameters
from codemode.results.paging_options import HOW
from codemode.results.reading import quoted
from codemode.results.tool_result import McpToolResult
from codemode.results.vocabulary import Role, word


class Fetch(NamedTuple):
    """Asks for a call. One that is `tentative` may fail, which only tells something about the pages."""

    arguments: dict[str, Any]
    tentative: bool = False
    # Whether it only checks that nothing follows an empty page.
    is_past_the_end: bool = False


T = TypeVar("T")
# Gives out each call to make, and gets its result (None for a tentative one that failed). Gives out each page to keep.
Steps = Generator[Fetch | Page, McpToolResult | None, T]


class PageWalk:
    """The state of one pass through a tool's pages. It keeps only the latest page.

    Its request methods are generators (`Steps`): they yield a `Fetch`, and the caller sends back the result.
    """

    def __init__(self, name: str, tool: PageParameters, options: dict[str, Any], reader: PageReader) -> None:
        self._name = name
        self.tool = tool
        self.options = options
        self.reader = reader
        self.count = PageCount(options)
        self.page: Page
        # Whether a page has said where the next one is.
        self.has_links = False
        self.from_the_start = True
        # Whether a row with an id has come on two pages.
        self.has_repeats = False
        # After the last page: why these may not be all the rows, if anything speaks for that.
        self.doubt: str | None = None
        # False where nothing speaks for more rows, and nothing rules them out either.
        self.is_proven = True

    def stuck(self, why: str, how: str = HOW) -> McpPagingError:
        """Build the error for paging that cannot be sure to get every row."""
        return McpPagingError(f"`pages` cannot be sure to get all of {self._name}: {why}. {how}")

    def get(self, arguments: dict[str, Any]) -> Steps[Page]:
        """Request a page. A failure of the call is raised to the user."""
        page = yield from self.attempt(arguments, tentative=False)
        assert page is not None
        return page

    def attempt(self, arguments: dict[str, Any], *, tentative: bool = True) -> Steps[Page | None]:
        """Request a page, and check that it continues the earlier ones. Returns None if a `tentative` call failed.

        Every request goes through here or `peek`, and is counted, so that paging always ends.
        """
        limit = self.count.limit_reached()
        if limit:
            raise self.stuck(limit, 'Ask for fewer rows, or set `with_options(paging={"maxPages": NUMBER})`.')
        result = yield Fetch(arguments, tentative)
        if result is None:
            return None
        page = self.reader.read(result)
        self.count.note_reply(page)
        leads_on = page.envelope.more or any(leads_somewhere(fact.value) for fact in links_on(page))
        is_unreadable = page.table is None or self.reader.first is None
        if self.count.rows and not self.reader.continues(page) and not (leads_on and is_unreadable):
            raise self.stuck(
                f"after {self.count.rows:,} rows came {page.quote}, which is no page",
                'If it is a failure, call again. If it has rows, set `with_options(paging={"rows": PATH})`.',
            )
        complaint = self.reader.new_complaint(page) if page.is_empty and not leads_on else None
        if complaint:
            self.doubt = f"a page had no rows, and said {quoted(str(complaint), 200)}"
        return page

    def peek(self, arguments: dict[str, Any]) -> Steps[Page | None]:
        """Look past what seems to be the end. Gives None for anything but a page, since a server may refuse there."""
        result = None if self.count.limit_reached() else (yield Fetch(arguments, tentative=True, is_past_the_end=True))
        if result is None:
            return None
        page = self.reader.read(result)
        self.count.note_reply(page)
        return page if self.reader.continues(page) else None

    def keep(self, page: Page) -> Page:
        """Make `page` the latest one, and count its rows."""
        self.page = page
        self.reader.keep(page)
        self.count.add(page)
        if page.row_count and any(leads_somewhere(fact.value) for fact in links_on(page)):
            self.has_links = True
        return page

    def move_to(self, page: Page, parameter: str) -> Steps[None]:
        """Keep `page`, and yield it to the caller unless it is empty.

        Raises if the server has looped back to an earlier page.
        """
        if self.count.has_come_round(page):
            raise self.stuck(f"an earlier page came again, so `{parameter}` goes round in a circle")
        self.keep(page)
        if not page.is_empty:
            yield page

    def note_repeats(self, following: Page) -> None:
        """Note whether `following` starts with a row of the latest page, as after a row was added meanwhile."""
        if following.has_ids and not self.options.get("unique") and following.cells[0] in self.page.cells:
            self.has_repeats = True

    def has_no_more_when_asked(self, page: Page) -> Steps[bool]:
        """Request one row more than `page` has, and return whether the same rows came back.

        A server may cap its pages, so True is not a proof.
        """
        assert self.tool.size
        larger = yield from self.attempt(self.tool.arguments_with(self.tool.size, page.row_count + 1))
        return larger is not None and larger.cells == page.cells

    def has_later_pages(self, page: Page) -> bool:
        """Return whether the server's count of pages shows that more remain than have been received."""
        if not self.from_the_start or self.options.get("total") is False:
            return False
        return 0 < self.count.pages < (page.envelope.number(Role.PAGES) or 0) - 1


def links_on(page: Page) -> list[Fact]:
    """Return the facts that say where the next page is. A server that pages by number or offset may give them too."""
    facts = page.envelope.facts
    return [fact for fact in facts if fact.role is Role.NEXT or word(fact.key) == "endcursor"]
