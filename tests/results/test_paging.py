"""The rules of `pages`, against servers that are only functions."""

import pytest

from codemode import McpPagingError
from support.paging import INT, STR, walk

ROWS = [{"id": it} for it in range(23)]
WITH_HOLES = [cell for row in ROWS for cell in [row, None][: 1 + (row["id"] in (0, 3, 12))]]


def all_rows(parameters, serve, paging=None, **given):
    return walk(parameters, serve, paging, **given).rows


def after(cursor):
    start = int(cursor or 0)
    return ROWS[start : start + 10], str(start + 10) if start + 10 < len(ROWS) else None


def relay(**given):
    rows, cursor = after(given.get("after"))
    return {"data": {"nodes": rows, "pageInfo": {"endCursor": cursor or "23", "hasNextPage": bool(cursor)}}}


def numbered(first):
    return lambda page=first, per_page=10: ROWS[max(page - first, 0) * min(per_page, 10) :][: min(per_page, 10)]


KINDS = {
    "cursor": (
        {"cursor": STR},
        lambda cursor=None: dict(zip(("items", "next_cursor"), after(cursor), strict=True)),
        {},
    ),
    "token": (
        {"pageToken": STR},
        lambda pageToken=None: {"files": after(pageToken)[0], "nextPageToken": after(pageToken)[1] or ""},
        {},
    ),
    "nested": ({"after": STR}, relay, {}),
    "meta": ({"cursor": STR}, lambda cursor=None: (after(cursor)[0], {"nextCursor": after(cursor)[1]}), {}),
    "last id": (
        {"starting_after": STR},
        lambda starting_after=-1: {"data": ROWS[int(starting_after) + 1 :][:10], "has_more": int(starting_after) < 12},
        {},
    ),
    "from one": ({"page": INT, "per_page": INT}, numbered(1), {}),
    "from zero": ({"page": INT, "per_page": INT}, numbered(0), {}),
    "capped numbers": ({"page": INT, "per_page": INT}, numbered(1), {"per_page": 100}),
    "skips by what was asked": (
        {"page": INT, "per_page": INT},
        lambda page=1, per_page=10: ROWS[(page - 1) * per_page :][: min(per_page, 10)],
        {"per_page": 100},
    ),
    "capped offsets": (
        {"offset": INT, "limit": INT},
        lambda offset=0, limit=9: {"rows": ROWS[offset:][:7]},
        {"limit": 50},
    ),
    "offsets from one": ({"start": INT}, lambda start=1: {"items": ROWS[max(start, 1) - 1 :][:10]}, {}),
    "offsets from one, given back": (
        {"startIndex": INT},
        lambda startIndex=1: {"totalResults": 23, "startIndex": startIndex, "Resources": ROWS[startIndex - 1 :][:10]},
        {},
    ),
    "the next offset, given back": (
        {"offset": INT},
        lambda offset=0: {"items": ROWS[offset:][:10], "offset": offset + 10},
        {},
    ),
    "offsets that count filtered rows": (
        {"offset": INT},
        lambda offset=0: {"items": [it for it in WITH_HOLES[offset:][:10] if it]},
        {},
    ),
    "ends with 0": (
        {"cursor": STR},
        lambda cursor="0": {"keys": after(cursor)[0], "cursor": after(cursor)[1] or 0},
        {},
    ),
    "gives back its own": (
        {"ContinuationToken": STR},
        lambda ContinuationToken="0": dict(
            zip(("Contents", "NextContinuationToken"), after(ContinuationToken), strict=True),
            ContinuationToken=ContinuationToken,
        ),
        {},
    ),
    "links, and no page past the last": (
        {"page": INT},
        lambda page=1: {"results": [ROWS[:10], ROWS[10:20], ROWS[20:]][page - 1], "next": "/more" * (page < 3) or None},
        {},
    ),
    "a number of no stated type, given back": (
        {"page": {}},
        lambda page=1: {"items": numbered(1)(page), "page": page},
        {},
    ),
    "a cursor that counts down to 0": (
        {"cursor": INT},
        lambda cursor=20: {"items": ROWS[20 - cursor :][:10], "nextCursor": cursor - 10 if cursor else None},
        {},
    ),
    "facts about something else": (
        {"offset": INT},
        lambda offset=0: {"rows": ROWS[offset:][:10] or None, "for": "acme", "doc": {"pages": 40, "partial": True}},
        {},
    ),
    "keyed by id": ({"offset": INT}, lambda offset=0: {"items": {it["id"]: it for it in ROWS[offset:][:10]}}, {}),
    "total": ({"startAt": INT}, lambda startAt=0: {"issues": ROWS[startAt:][:10], "total": 23}, {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_row_comes_once(kind):
    parameters, serve, given = KINDS[kind]
    assert all_rows(parameters, serve, **given) == ROWS


@pytest.mark.parametrize(
    ("parameters", "serve", "said"),
    [
        ({"cursor": STR}, lambda cursor="0": {"items": after(cursor)[0], "nextCursor": "10"}, "repeats"),
        ({"page": INT}, lambda page=1: ROWS[:10], "same page came again"),
        ({"query": STR}, lambda: ROWS[:10], "none of its parameters"),
        ({"cursor": STR}, lambda: {"items": ROWS[:10], "has_more": True}, "no cursor"),
        ({"cursor": STR}, lambda: {"items": ROWS[:10], "bookmark": "abc"}, "`bookmark`"),
        ({"page": INT}, lambda page=1: {"items": ROWS * (page == 1), "pages": 3}, "page is empty"),
        ({"cursor": STR}, lambda: {"items": ROWS, "truncated": True, "next_cursor": None}, "has no cursor"),
        ({"cursor": STR}, lambda: "| id |\n|---|\n| 1 |\n\nTo continue, pass cursor abc.", "no cursor"),
        ({"page": INT}, lambda page=1: {1: "name,city\nAnn,Rome", 2: "Cy,Oslo\nDi,Bern"}[page], "no page"),
        ({"offset": INT}, lambda offset=0: {"items": ROWS[offset:][:10], "total": 1000}, "counts 1,000"),
    ],
)
def test_a_doubt_is_an_error_that_names_the_option(parameters, serve, said):
    with pytest.raises(McpPagingError, match=f"{said}.*paging="):
        all_rows(parameters, serve)


def test_the_option_settles_what_cannot_be_told():
    def serve(resume=None):
        return {"items": after(resume)[0], "more": {"bookmark": after(resume)[1]}}

    assert all_rows({"resume": STR}, serve, {"cursor": "resume", "next": "more.bookmark"}) == ROWS


FIRST_PAGES = [
    ({"cursor": STR}, {"items": ROWS, "next_cursor": "x"}),
    ({"offset": INT}, {"items": ROWS}),
    ({"page": INT}, ROWS),
]


@pytest.mark.parametrize(
    "failure",
    [
        {"message": "API rate limit exceeded", "status": 403},
        {"detail": "Request was throttled."},
        {"ok": False, "error": "ratelimited", "items": [], "next_cursor": None, "has_more": False},
        {"errorMessages": ["boom"]},
        {"fault": "overloaded"},
        "No response from upstream",
        "No API credits left.",
        "No active session found. Please log in.",
        {"items": [], "timed_out": True},
    ],
)
@pytest.mark.parametrize(("parameters", "first"), FIRST_PAGES)
def test_a_failure_sent_as_a_result_is_not_the_last_page(parameters, first, failure):
    with pytest.raises(McpPagingError, match=r"after 23 rows came .* no page"):
        all_rows(parameters, lambda **given: failure if given else first)


@pytest.mark.parametrize(
    "end",
    [
        {},
        {"status": "ok", "count": 0},
        {"message": "No more results"},
        "No issues found for 'x'.",
        "No rows",
        "No open issues",
        "No API keys found.",
        {"message": "Fetched 0 items"},
    ],
)
@pytest.mark.parametrize(("parameters", "first"), FIRST_PAGES)
def test_a_last_page_may_leave_out_its_list(parameters, first, end):
    assert all_rows(parameters, lambda **given: end if given else first) == ROWS


def test_rows_that_the_data_has_twice_come_twice_also_across_pages():
    rows = [*ROWS[:10], *ROWS[9:]]
    assert all_rows({"offset": INT}, lambda offset=0: rows[offset:][:10]) == rows


def test_a_row_that_is_added_meanwhile_repeats_no_other():
    later = [{"id": -1}, *ROWS]
    assert all_rows({"offset": INT}, lambda offset=0: (later if offset else ROWS)[offset:][:10]) == ROWS


def test_a_named_cursor_may_end_by_coming_again_with_no_rows():
    def serve(token="0"):
        return {"events": after(token)[0], "forward": after(token)[1] or "23"}

    assert all_rows({"token": STR}, serve, {"cursor": "token", "next": "forward"}) == ROWS


def test_rows_that_text_has_twice_come_twice_though_its_pages_are_typed_apart():
    zips = ["00501", "20095", "20095", "00601", "30159"]

    def serve(offset=0):
        return "zip,n\n" + "".join(f"{it},1\n" for it in zips[offset:][:2])

    assert [str(row["zip"]) for row in all_rows({"offset": INT}, serve)] == zips


def test_a_failure_is_no_row_though_rows_have_its_key():
    with pytest.raises(McpPagingError, match="no page"):
        all_rows({"page": INT}, lambda page=1: [{"id": 1, "error": None}] if page == 1 else {"error": "busy"})
