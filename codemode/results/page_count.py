"""Keeps count of the pages so far, to tell whether they add up, and to end paging that would not end. No I/O."""

from collections.abc import Mapping
from typing import Any

from codemode.results.page_facts import Page, key_of
from codemode.results.phrases import count_in
from codemode.results.vocabulary import Role

MAX_PAGES = 100_000
MAX_EMPTY_PAGES = 1_000
# Data may well have a page of one or two plain rows twice, but not so many of them one after another.
_MAX_SMALL_REPEATS = 100
_SMALL_PAGE_ROWS = 2


class PageCount:
    """Counts the pages and rows received, and remembers the server's totals and a digest of each page."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._total_at: str | bool | None = options.get("total")
        self._max_pages: int = options.get("maxPages", MAX_PAGES)
        self._has_own_limit = "maxPages" in options
        self.rows = 0
        # Those that had rows.
        self.pages = 0
        # Whether rows came after a short page, as where a server filters each page after cutting it.
        self.are_uneven = False
        self._first_size = self._latest_size = 0
        self._requests = self._empty_in_a_row = self._repeats_in_a_row = 0
        self._digests: set[int] = set()
        # Each time that it changed: the server's count of all rows, and how many had come before that page.
        self._totals: list[tuple[int, int]] = []
        self._counts_only_its_page = True

    def total_on(self, page: Page) -> int | None:
        """Return the number of all rows, as this page gives it."""
        if isinstance(self._total_at, str):
            same_key = (fact.value for fact in page.envelope.facts if key_of(fact.key) == key_of(self._total_at))
            numbers = map(count_in, [page.value_at(self._total_at), *same_key])
            return next((number for number in numbers if number >= 0), None)
        total = None if self._total_at is False else page.envelope.total
        return total.value if total else None

    def add(self, page: Page) -> None:
        """Count a page that is kept, and record the total that it reports."""
        total = self.total_on(page)
        if total is None and self._total_at is None:
            total = page.envelope.number(Role.COUNT)
        if total is not None and page.row_count:
            self._counts_only_its_page = self._counts_only_its_page and total == page.row_count
            if not self._totals or total != self._totals[-1][0]:
                self._totals.append((total, self.rows))
        if page.row_count:
            self._first_size = self._first_size or page.row_count
            self.are_uneven |= 0 < self._latest_size < max(self._first_size, page.row_count)
            self._latest_size = page.row_count
            self.rows += page.row_count
            self.pages += 1
        if not page.is_empty:
            self._digests.add(page.digest)

    def note_reply(self, page: Page) -> None:
        """Count a request, whether or not its page is kept, and track how many in a row were empty."""
        self._requests += 1
        self._empty_in_a_row = self._empty_in_a_row + 1 if page.is_empty else 0

    def limit_reached(self) -> str | None:
        """Return the limit that forbids another request, if any does."""
        if self._requests >= self._max_pages:
            return f"it has not ended after {self._max_pages:,} pages, which is the limit"
        if self._empty_in_a_row >= MAX_EMPTY_PAGES and not self._has_own_limit:
            return f"{MAX_EMPTY_PAGES:,} pages in a row were empty, which is the limit"
        return None

    def has_seen(self, page: Page) -> bool:
        return page.digest in self._digests

    def has_come_round(self, page: Page) -> bool:
        """Return whether the server has gone back to a page that it sent before."""
        if page.is_empty or page.digest not in self._digests:
            self._repeats_in_a_row = 0
            return False
        self._repeats_in_a_row += 1
        if page.table is None or page.row_count > _SMALL_PAGE_ROWS:
            return True
        return page.has_ids or self._repeats_in_a_row > _MAX_SMALL_REPEATS

    def drift(self) -> str | None:
        """Describe how the server's total changed during paging, which shifts rows between pages.

        None if it did not.

        A total that counts only its own page, the rows left, or the rows so far is no change.
        """
        if self._counts_only_its_page or len(self._totals) < 2:
            return None
        first, last = self._totals[0][0], self._totals[-1][0]
        counts_what_is_left = self.rows == first and all(total + before == first for total, before in self._totals)
        counts_so_far = self.rows == last and all(
            total == before for (total, _), (_, before) in zip(self._totals, self._totals[1:], strict=False)
        )
        if counts_what_is_left or counts_so_far:
            return None
        other = next(total for total, _ in reversed(self._totals) if total != first)
        return f"its count of rows went from {first:,} to {other:,} meanwhile"

    def shortfall(self) -> str | None:
        """Describe the gap if fewer rows came than the server first counted. Otherwise None."""
        if self._counts_only_its_page or not self._totals or self.rows >= self._totals[0][0]:
            return None
        return f"its pages ended after {self.rows:,} rows, but it counts {self._totals[0][0]:,}"
