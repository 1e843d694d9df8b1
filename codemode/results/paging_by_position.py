"""Turns pages by an offset or a page number. No I/O.

A short page is never taken for the last, since servers cap page sizes. The end is said, or is an empty page.
Among numbered pages, the one after it must be empty too, since a server may filter a page after cutting it.
"""

import itertools
from typing import Any

from codemode.results.envelope import leads_somewhere
from codemode.results.page_facts import Page, key_of
from codemode.results.page_walk import PageWalk, Steps, links_on
from codemode.results.phrases import count_in
from codemode.results.vocabulary import Role, word

_MAX_OVERLAP_TRIES = 20
# How many pages to try after an empty one, once a server has shown that it filters its pages.
_PAGES_PAST_A_GAP = 10
# Naming the parameter does not help here: it is the rows that are not found.
_HOW_TO_FIND_ROWS = (
    'For `pages`, name a list with `with_options(paging={"rows": PATH})`, or give a layout that reads only the rows '
    'with `with_options(contract={"table": LAYOUT})`.'
)


def turn_by_offset(walk: PageWalk, parameter: str) -> Steps[None]:
    """Request pages at growing offsets until the last, skipping rows that a page repeats from the one before."""
    if walk.tool.end and "offset" not in walk.options:
        raise walk.stuck(f"`{parameter}` and `{walk.tool.end}` mark a range, which may not be one of rows")
    # Any other number that it gives back may be the next offset.
    counts_from_one = _number_under(walk, key_of(parameter)) == 1 < len(_rows(walk, walk.page))
    page_offset = int(walk.tool.given(parameter) or counts_from_one or walk.tool.default(parameter) or 0)
    walk.from_the_start = page_offset <= 1
    while not _is_last(walk, walk.page):
        offset = _number_under(walk, "nextoffset", f"next{key_of(parameter)}") or page_offset + walk.page.row_count
        following = yield from _next(walk, walk.page, parameter, offset)
        if following and _overlap(walk.page.cells, following.cells):
            following, offset = yield from _past_overlap(walk, page_offset, following, offset, parameter)
        if following is None:
            break
        yield from walk.move_to(following, parameter)
        page_offset = offset
    is_proven = walk.page.envelope.more is False or walk.count.total_on(walk.page) == walk.count.rows
    bound = walk.tool.bound_at(page_offset + walk.page.row_count)
    if bound and not is_proven and "offset" not in walk.options:
        walk.doubt = f"they end at `{bound}`, so `{parameter}` may begin a range"


def find_offset_by_trial(walk: PageWalk) -> Steps[str | None]:
    """Return a parameter that may be an offset, if raising it by one is seen to skip exactly one row. Else None."""
    tool, rows = walk.tool, walk.page.cells
    parameter = tool.possible_offset()
    if parameter is None or len(rows) < 2 or rows[0] == rows[1]:
        return None
    start = int(tool.given(parameter) or tool.default(parameter) or 0)
    shifted = yield from walk.peek(tool.arguments_with(parameter, start + 1))
    return parameter if shifted and shifted.cells[: len(rows) - 1] == rows[1:] else None


def _number_under(walk: PageWalk, *keys: str) -> int | None:
    numbers = (count_in(fact.value) for fact in walk.page.envelope.facts if word(fact.key) in keys)
    return next((number for number in numbers if number >= 0), None)


def _past_overlap(
    walk: PageWalk, at: int, following: Page, offset: int, parameter: str
) -> Steps[tuple[Page | None, int]]:
    """Skip rows that came twice, where `following` starts with the last rows of the latest page.

    Returns the page to go on with, and its offset.

    Offsets may count from 1, or count rows that the server filters out; or a row has been added meanwhile. Moving
    on by as many places as rows came again skips no other row.
    """
    rows = walk.page.cells
    shifted = _rows(walk, (yield from walk.get(walk.tool.arguments_with(parameter, at + 1))))
    if shifted[: len(rows)] == [*rows[1:], following.cells[0]]:
        return following, offset  # The data itself has such rows twice.
    while repeated := _overlap(rows, following.cells):
        offset += repeated
        later = yield from _next(walk, following, parameter, offset)
        if later is None:
            return None, offset
        following = later
    return following, offset


def turn_by_number(walk: PageWalk, parameter: str) -> Steps[None]:
    """Request pages by number until the last, looking past empty pages in case the server filters them."""
    number = _first_number(walk, parameter)
    if _is_said_to_be_last(walk, walk.page) or number == 1 == walk.page.envelope.number(Role.PAGES):
        return
    if not number:
        number = yield from _move_to_page_one(walk, parameter)
        if number is None:
            return
    counts_from_one = walk.count.pages == 1 == number and walk.from_the_start
    yield from _settle_size(walk, parameter, number)
    while not _is_said_to_be_last(walk, walk.page):
        envelope = walk.page.envelope
        if counts_from_one and not envelope.more and number == envelope.number(Role.PAGES):
            break
        is_counted = walk.has_later_pages(walk.page) and number < (envelope.number(Role.PAGES) or 0)
        if walk.page.row_count or envelope.more or is_counted:
            number += 1
            following = yield from _next(walk, walk.page, parameter, number)
            if following:
                walk.note_repeats(following)
                yield from walk.move_to(following, parameter)
                continue
        number = yield from _move_past_a_gap(walk, parameter, number)
        if number is None:
            break


def _is_said_to_be_last(walk: PageWalk, page: Page) -> bool:
    """Return whether the server shows that this is the last page. Being empty is not enough."""
    if _rows(walk, page):
        return _is_last(walk, page)
    return page.envelope.more is False or _seems_whole(walk, page)


def _move_past_a_gap(walk: PageWalk, parameter: str, empty: int) -> Steps[int | None]:
    """Move to the next page with rows after the page numbered `empty`, and give its number. None at the end."""
    if _seems_whole(walk, walk.page) or walk.doubt:
        return None
    tries = _PAGES_PAST_A_GAP if walk.count.are_uneven else 1
    for number in range(empty + 1, empty + 1 + tries):
        page = yield from walk.peek(walk.tool.arguments_with(parameter, number))
        if page is None or (page.row_count and walk.count.has_seen(page)):
            break
        if page.row_count:
            walk.count.are_uneven = True
            yield walk.keep(page)
            return number
    return None


def _first_number(walk: PageWalk, parameter: str) -> int | None:
    """Return the number of the first page received: from the arguments, else the page, else the schema."""
    given = walk.tool.given(parameter)
    if given is not None:
        return int(given)
    reported, first = walk.page.envelope.number(Role.PAGE), walk.tool.first_number(parameter)
    # A server that takes numbers from 0 may still show them from 1.
    return first if reported is None or (first, reported) == (0, 1) else reported


def _move_to_page_one(walk: PageWalk, parameter: str) -> Steps[int | None]:
    """Request page 1, where the first page was page 0 or had no known number.

    Returns the number reached, or None at the end.

    Pages count from 0 or 1, and a server that counts from 1 may give its first page for 0.
    """
    page = walk.page
    may_refuse = page.is_empty or _seems_whole(walk, page)
    one = yield from walk.attempt(walk.tool.arguments_with(parameter, 1), tentative=may_refuse)
    if one is None:
        return None
    if not _rows(walk, one):
        if not (one.envelope.more or walk.has_later_pages(one)):
            return (yield from _move_past_a_gap(walk, parameter, 1))
        walk.keep(one)
    elif one.cells != page.cells or one.envelope.more != page.envelope.more:
        walk.note_repeats(one)
        yield walk.keep(one)
    return 1


def _settle_size(walk: PageWalk, parameter: str, number: int) -> Steps[None]:
    """Ask for the first page's size from now on, if the server capped that page.

    Otherwise it might skip ahead by the larger size that was asked for, and rows would be missed.
    """
    tool, page = walk.tool, walk.page
    asked = tool.given(tool.size)
    is_capped = isinstance(asked, int) and 0 < page.row_count < asked and walk.count.total_on(page) != page.row_count
    if tool.size and is_capped and walk.count.pages == 1:
        original, tool.arguments = tool.arguments, tool.arguments_with(tool.size, page.row_count)
        again = yield from walk.attempt(tool.arguments_with(parameter, number))
        if again is None or _rows(walk, again) != page.cells:
            tool.arguments = original


def _rows(walk: PageWalk, page: Page) -> list[Any]:
    """Return a page's rows. Raises if they cannot be counted reliably."""
    if page.table is None:
        raise walk.stuck(f"the rows of a page cannot be counted ({page.problem.rstrip('.')})", _HOW_TO_FIND_ROWS)
    if page.table.doubts and page.table.layout.shape == "record":
        raise walk.stuck(f"the rows of a page cannot be counted ({page.table.doubts[0].reason})", _HOW_TO_FIND_ROWS)
    return page.cells


def _is_last(walk: PageWalk, page: Page) -> bool:
    """Return whether a page is the last: it is empty or says so, the total has been reached, or the next links have
    ended.
    """
    rows, more = len(_rows(walk, page)), page.envelope.more
    if not rows or (more is not None and not page.envelope.only_says_done):
        return not rows or not more
    # A total that one page reaches may only be counting that page.
    has_reached_total = walk.from_the_start and rows < walk.count.rows == walk.count.total_on(page)
    links_have_ended = walk.has_links and not any(leads_somewhere(fact.value) for fact in links_on(page))
    return has_reached_total or links_have_ended


def _seems_whole(walk: PageWalk, page: Page) -> bool:
    """Return whether all rows seem to have come: the total has been reached, or the page's next link is empty."""
    links = links_on(page)
    says_no_next = bool(links) and not any(leads_somewhere(fact.value) for fact in links)
    return not page.envelope.more and (walk.count.total_on(page) == walk.count.rows or says_no_next)


def _next(walk: PageWalk, page: Page, parameter: str, value: int) -> Steps[Page | None]:
    """Fetch the page after `page`, or return None at the end. Past a total, a server may refuse or repeat itself."""
    if page.envelope.only_says_done:
        beyond = yield from walk.peek(walk.tool.arguments_with(parameter, value))
        return beyond if beyond and beyond.row_count and not walk.count.has_seen(beyond) else None
    is_past_the_total = _seems_whole(walk, page)
    following = yield from walk.attempt(walk.tool.arguments_with(parameter, value), tentative=is_past_the_total)
    if following is None:
        return None
    if _rows(walk, following) == _rows(walk, page) != []:
        if is_past_the_total or (yield from _is_the_only_page(walk, page, parameter)):
            return None
        raise walk.stuck(f"the same page came again, so `{parameter}` may not be what turns the pages")
    says_more = following.envelope.more or walk.has_later_pages(following)
    return following if following.row_count or says_more or walk.count.total_on(following) is not None else None


def _is_the_only_page(walk: PageWalk, page: Page, parameter: str) -> Steps[bool]:
    """Return whether a server that ignores `parameter` does so because it has sent everything."""
    if walk.count.pages > 1 or page.envelope.completeness().evidence:
        return False
    size = walk.tool.page_size()
    is_full = size is None or page.row_count == size
    if walk.tool.size and is_full and not (yield from walk.has_no_more_when_asked(page)):
        return False
    # A server's own limit is a round number.
    may_be_capped = page.row_count % 5 == 0
    if may_be_capped and not walk.tool.size:
        return False
    if may_be_capped or not walk.tool.size:
        walk.doubt = f"it ignores `{parameter}`, and does not say that its one page has all the rows"
    return True


def _overlap(rows: list[Any], following: list[Any]) -> int:
    """Return how many of the last `rows` come again at the start of `following`."""
    # Rows that differ have one such place. With many alike, trying each would take the square of their number.
    places = (place for place, row in enumerate(rows) if following and row == following[0])
    starts = itertools.islice(places, _MAX_OVERLAP_TRIES)
    return next((len(rows) - start for start in starts if rows[start:] == following[: len(rows) - start]), 0)
