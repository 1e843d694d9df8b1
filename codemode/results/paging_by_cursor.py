"""Turns pages by a cursor, or makes sure that a page without one is the only page. No I/O."""

from codemode.results.cursors import cursor_paths, possible_cursors, unexplained_values
from codemode.results.envelope import State
from codemode.results.page_facts import NOTHING, key_of
from codemode.results.page_walk import PageWalk, Steps
from codemode.results.vocabulary import Role

_MAY_BE_FULL = (
    "its one page may be full, and has no cursor under a known name. Name it with `with_options(paging=...)`: "
    'for the last row\'s id, `{"cursor": PARAMETER, "next": "-1.id"}`'
)


def cursor_path(walk: PageWalk, parameter: str) -> str | None:
    """Return the path at which pages hold the next cursor, or None. Raises if there are several candidates."""
    page = walk.page
    if "next" in walk.options:
        return _named_cursor_path(walk, walk.options["next"])
    found = cursor_paths(page, parameter, walk.tool)
    if len(found) > 1:
        raise walk.stuck(f"its cursor could be at {' or '.join(f'`{path}`' for path in found)}")
    if not found:
        return None
    # A parameter of no stated type may be either. If a number comes back under its name, it is no cursor.
    may_be_a_number = parameter in (walk.tool.offset, walk.tool.number) and key_of(found[0]) == key_of(parameter)
    return None if may_be_a_number and isinstance(page.value_at(found[0]), int) else found[0]


def _named_cursor_path(walk: PageWalk, named: str) -> str:
    """Check the cursor path that the user gave against the first page, and return it.

    A path that ends in `?` may lead nowhere. Any other that does so raises, unless the page is plainly the last.
    """
    page, path = walk.page, named.removesuffix("?")
    if path != named or page.value_at(path) is not NOTHING or page.is_empty:
        return path
    size, completeness = walk.tool.page_size(), page.envelope.completeness().state
    # A server may cap its pages, so a short one is the last only if nothing on it could be the cursor.
    other_cursors = unexplained_values(page, walk.tool) or page.envelope.with_role(Role.NEXT, Role.CURSOR)
    is_short = size is not None and 0 < page.row_count < size and not other_cursors
    if page.envelope.more is False or walk.count.total_on(page) == page.row_count:
        return path
    if is_short and completeness is not State.PARTIAL:
        return path
    raise walk.stuck(
        f"its first page has nothing at `{path}`",
        f'Correct `next` in `paging=`; or, if the last page leaves its cursor out, write it as "{path}?".',
    )


def turn_by_cursor(walk: PageWalk, parameter: str, path: str) -> Steps[None]:
    """Request pages until the cursor at `path` runs out. Raises if a cursor or a page repeats, or rows remain."""
    tool = walk.tool
    used = {repr(tool.given(parameter))}
    start = walk.page.digest, walk.page.cursor_at(path, parameter)
    while walk.page.envelope.more is not False:
        cursor = walk.page.cursor_at(path, parameter)
        # Some servers end with the cursor 0, which leads back to the start. For others it is a place like any.
        is_zero = str(cursor) == "0"
        if cursor is None or (is_zero and tool.starts_at_zero(parameter)):
            break
        if _is_past_the_total(walk):
            break
        if repr(cursor) in used:
            # A log's tail is an empty page that gives back its own cursor.
            if is_zero or ("next" in walk.options and walk.page.is_empty):
                break
            raise walk.stuck(f"the cursor at `{path}` repeats, so it may not be the one that `{parameter}` takes")
        used.add(repr(cursor))
        following = yield from walk.get(tool.arguments_with(parameter, tool.as_taken_by(parameter, cursor)))
        if is_zero and (following.digest, following.cursor_at(path, parameter)) == start:
            break
        if following.row_count and following.digest == walk.page.digest:
            raise walk.stuck(f"the same page came again, so `{parameter}` may not take the cursor at `{path}`")
        walk.note_repeats(following)
        yield from walk.move_to(following, parameter)
    envelope = walk.page.envelope
    if envelope.more or (envelope.more is None and envelope.is_cut):
        raise walk.stuck(f"it says that there are more, but has no cursor at `{path}`")


def _is_past_the_total(walk: PageWalk) -> bool:
    """Return whether an empty page follows all the rows that the server counts. Some give a new cursor for ever."""
    page = walk.page
    has_all_rows = walk.from_the_start and 0 < walk.count.rows == walk.count.total_on(page)
    return has_all_rows and page.is_empty and not page.envelope.more


def require_whole(walk: PageWalk) -> Steps[None]:
    """Raise, unless a page in which no cursor was found is the only one."""
    page, cursor = walk.page, walk.tool.cursor
    if cursor is None:
        raise walk.stuck("none of its parameters is known as a cursor, a page number or an offset")
    if page.envelope.more is False or page.is_empty or walk.count.total_on(page) == page.row_count > 0:
        return
    unknown = possible_cursors(page, walk.tool) if page.table and page.table.layout.shape != "record" else []
    is_whole = page.table is not None and not unknown and not page.envelope.completeness().evidence
    # In `[7, ["a", "b"]]`, one item is the cursor and the other the rows.
    if page.table and page.table.doubts and page.table.layout.shape != "record" and not page.table.is_sure:
        is_whole = False
    if is_whole and any(cursor in remark for remark in (page.table.remarks if page.table else ())):
        walk.doubt = f"its one page speaks of `{cursor}`, and no value for that was found"
    # That a page has no cursor proves little: its server may mean another value, such as the last row's id.
    walk.is_proven = False
    may_be_full = page.row_count == walk.tool.page_size() or _is_a_usual_limit(page.row_count)
    if is_whole and may_be_full and walk.tool.size:
        is_whole = yield from _full_page_is_whole(walk, cursor)
    elif is_whole and may_be_full:
        walk.doubt = walk.doubt or _MAY_BE_FULL
    if not is_whole:
        maybe = f" It may be at {' or '.join(f'`{path}`' for path in unknown[:4])}" if unknown else ""
        raise walk.stuck(f"its first page has no cursor for `{cursor}` under a known name.{maybe}".rstrip("."))


def _is_a_usual_limit(rows: int) -> bool:
    return rows % 10 == 0 or rows % 25 == 0


def _full_page_is_whole(walk: PageWalk, parameter: str) -> Steps[bool]:
    """Check whether a page that looks full, and has no cursor, holds all rows.

    It asks for a smaller page: if that has a cursor, this one would have had one too, were there more. Failing that, it
    asks for a larger one.
    """
    page, tool = walk.page, walk.tool
    assert tool.size
    if page.row_count > 1:
        smaller = yield from walk.attempt(tool.arguments_with(tool.size, page.row_count - 1))
        if smaller and any(smaller.cursor_at(path, parameter) for path in cursor_paths(smaller, parameter, tool)):
            walk.is_proven = True
            return True
        if smaller and smaller.row_count < page.row_count and page.row_count % 5 == 0:
            walk.doubt = _MAY_BE_FULL
    return (yield from walk.has_no_more_when_asked(page))
