"""Paging gives every row once, or says why not; and it always ends."""

import itertools
import random

import pytest

from codemode import McpPagingError
from codemode.results import page_count
from support.paging import INT, STR, walk

NAMES = [f"name{number}" for number in range(23)]
ROWS = [{"id": number} for number in range(23)]


def values(outcome):
    return [cell for row in outcome.rows for cell in row.values()]


@pytest.mark.parametrize("write", [list, "\n".join, lambda names: {"names": names}])
def test_pages_of_plain_names_give_each_once(write):
    outcome = walk({"offset": INT}, lambda offset=0: write(NAMES[offset:][:10]))
    assert (values(outcome), outcome.doubt) == (NAMES, None)


def test_pages_that_have_a_list_for_each_column():
    def listing(offset=0):
        return {"id": list(range(23))[offset:][:10], "name": NAMES[offset:][:10]}

    assert [row["name"] for row in walk({"offset": INT}, listing).rows] == NAMES


def test_a_scan_goes_on_past_empty_pages_and_ends_at_zero():
    pages = {0: (7, []), 7: (3, NAMES[:2]), 3: (9, []), 9: (0, NAMES[2:])}
    outcome = walk(
        {"cursor": INT | {"default": 0}}, lambda cursor=0: dict(zip(("cursor", "keys"), pages[cursor], strict=True))
    )
    assert (values(outcome), outcome.doubt) == (NAMES, None)


def test_a_hint_that_matches_nothing_raises():
    with pytest.raises(McpPagingError, match="nothing at `nxet`"):
        walk({"at": STR}, lambda at=None: {"items": ROWS, "nxt": "b"}, {"cursor": "at", "next": "nxet"})


def test_a_range_is_not_taken_for_an_offset():
    with pytest.raises(McpPagingError, match="range"):
        walk({"start": INT, "end": INT}, lambda start=0, end=10: ROWS[start:end])


def test_a_token_in_prose_is_followed():
    def listing(page_token="0"):
        end = int(page_token) + 10
        lines = "".join(f"{row['id']},a\n" for row in ROWS[end - 10 : end])
        return f"id,name\n{lines}" + (f"\nFor more, call again with page_token='{end}'" if end < len(ROWS) else "")

    assert [int(row["id"]) for row in walk({"page_token": STR}, listing).rows] == list(range(23))


def test_the_only_page_of_a_server_that_ignores_its_offset():
    outcome = walk({"offset": INT, "limit": INT | {"default": 50}}, lambda **_: ROWS)
    assert (outcome.rows, outcome.doubt) == (ROWS, None)


def test_an_only_page_that_is_exactly_full():
    def listing(limit=10, cursor=None):
        return {"items": ROWS[:10][:limit]} | ({"next_cursor": "b"} if limit < 10 else {})

    outcome = walk({"cursor": STR, "limit": INT | {"default": 10}}, listing)
    assert (outcome.rows, outcome.doubt) == (ROWS[:10], None)


@pytest.mark.parametrize("parameters", [{"after": STR}, {"after": STR, "limit": INT}])
def test_a_page_that_may_be_full_and_has_no_cursor_is_doubted_and_the_advice_works(parameters):
    def listing(after=-1, limit=10):
        return ROWS[int(after) + 1 :][: min(limit, 10)]

    assert '"next": "-1.id"' in walk(parameters, listing).doubt
    assert walk(parameters, listing, {"cursor": "after", "next": "-1.id"}) == (ROWS, None, True)


def test_a_page_that_only_lacks_a_cursor_is_not_proven_whole():
    assert walk({"cursor": STR}, lambda: {"items": ROWS}) == (ROWS, None, False)
    assert walk({"cursor": STR}, lambda: {"items": ROWS, "next_cursor": None}) == (ROWS, None, True)


def test_an_empty_page_with_a_new_complaint_is_doubted():
    def ending_with(last):
        return walk({"page": INT}, lambda page=1: {"items": ROWS} if page == 1 else last)

    assert "backend unavailable" in ending_with({"items": [], "warning": "backend unavailable"}).doubt
    assert ending_with({"items": [], "message": "No more items"}).doubt is None
    assert ending_with("No results for 'failed'.").doubt is None
    with pytest.raises(McpPagingError, match="no page"):
        ending_with("No results: upstream timed out")


@pytest.mark.parametrize(
    ("parameter", "onward"),
    [
        ("continue", lambda token: {"metadata": {"continue": token, "remainingItemCount": 3}}),
        ("skipToken", lambda token: {"@odata.nextLink": f"https://api.example/users?$skiptoken={token}"}),
    ],
)
def test_a_parameter_that_a_partial_page_names_is_its_cursor(parameter, onward):
    def listing(**given):
        end = int(given.get(parameter, "t0")[1:]) + 10
        return {"items": ROWS[end - 10 : end]} | (onward(f"t{end}") if end < len(ROWS) else {})

    assert walk({parameter: STR}, listing) == (ROWS, None, True)


def test_empty_pages_with_ever_new_cursors_end_at_a_stated_limit():
    numbers = itertools.count()
    with pytest.raises(McpPagingError, match="1,000 pages in a row were empty"):
        walk({"cursor": STR}, lambda cursor=None: {"items": [], "next_cursor": f"c{next(numbers)}"})


def test_a_cycle_of_signed_cursors_ends():
    signatures = itertools.count()

    def listing(cursor="0.x"):
        start = int(cursor.partition(".")[0])
        return {"items": ROWS[start:][:5], "next_cursor": f"{(start + 5) % 15}.{next(signatures)}"}

    with pytest.raises(McpPagingError, match="circle"):
        walk({"cursor": STR}, listing)


def test_offsets_that_wrap_end():
    with pytest.raises(McpPagingError, match="circle"):
        walk({"offset": INT}, lambda offset=0: [ROWS[(offset + step) % 23] for step in range(10)])


def test_ever_new_rows_end_at_a_limit_that_can_be_set(monkeypatch):
    monkeypatch.setattr(page_count, "MAX_PAGES", 30)
    for paging, limit in (({}, 30), ({"maxPages": 40}, 40)):
        with pytest.raises(McpPagingError, match=f"not ended after {limit} pages"):
            walk({"offset": INT}, lambda offset=0: [{"id": offset}], paging)


def random_server(pick):
    """A paged tool's parameters, its function and its rows, from a random mix of common habits."""
    rows = [{"id": number, "name": f"n{number}"} for number in range(pick.choice([0, 1, 2, 9, 10, 11, 20, 37]))]
    way, first = pick.choice([("cursor", 0), ("offset", 0), ("page", 0), ("page", 1)])
    cap, key = pick.choice([1, 3, 10]), pick.choice(["items", "tickets"])
    said = {name for name in ("total", "has_more", "count") if pick.random() < 0.3}
    no_cursor = pick.choice([{}, {"next_cursor": None}, {"next_cursor": ""}])
    is_wrapped, has_limit = pick.random() < 0.3, pick.random() < 0.5

    def serve(limit=10, cursor="c0", offset=0, page=first):
        size = min(limit, cap)
        start = int(cursor[1:]) + offset + max(page - first, 0) * size
        part, has_more = rows[start:][:size], start + size < len(rows)
        facts = {"total": len(rows), "has_more": has_more, "count": len(part)}
        reply = {key: part} | {name: fact for name, fact in facts.items() if name in said}
        if way == "cursor":
            reply |= {"next_cursor": f"c{start + size}"} if has_more else no_cursor
        return {"data": reply} if is_wrapped else reply

    parameters = {way: STR if way == "cursor" else INT} | ({"limit": INT | {"default": 10}} if has_limit else {})
    return parameters, serve, rows


def test_any_mix_of_common_habits_gives_every_row_once():
    for seed in range(600):
        parameters, serve, rows = random_server(random.Random(seed))
        outcome = walk(parameters, serve)
        assert outcome.rows == rows, seed
        # Nothing tells a full page that leaves its cursor out from one whose cursor we do not know.
        assert outcome.doubt is None or (list(parameters) == ["cursor"] and len(rows) == 10), seed
