"""Answers that could lose a digit, a field or rows without a word; and their lookalikes, which must not warn."""

import json

import pytest

from codemode import McpAmbiguousWarning, McpIncompleteWarning, McpPagingError, agent
from codemode.results.readers import large_csv
from support.paging import INT, STR, walk
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
ROWS = [{"id": 1, "name": "fern"}, {"id": 2, "name": "moss"}]
TABLE = "| id | name |\n|---|---|\n| 1 | fern |\n| 2 | moss |"


@pytest.mark.parametrize(
    "text",
    [
        "id,appVersion\n1,1.10\n",
        "| id | appVersion |\n|---|---|\n| 1 | 1.10 |",
        "id: 1\nappVersion: 1.10",
        "- id: 1\n  appVersion: 1.10\n",
    ],
)
def test_a_lone_version_keeps_its_zero(text):
    assert list(text_result(text).to_frame()["appVersion"]) == ["1.10"]


def test_versions_in_a_large_csv_keep_their_zero():
    text = "id,release\n" + "12345,1.10\n" * (large_csv.LARGE_CHARS // 10)
    assert set(text_result(text).to_frame()["release"]) == {"1.10"}


def test_unevenly_padded_numbers_may_be_versions():
    result = text_result("id,python\n1,3.9\n2,3.10\n")
    with pytest.warns(McpAmbiguousWarning, match="3.10 became 3.1"):
        result.to_frame()
    assert list(result.to_frame(layout={"types": {"python": "text"}})["python"]) == ["3.9", "3.10"]
    assert list(result.to_frame(layout={"types": {"python": "number"}})["python"]) == [3.9, 3.1]


@pytest.mark.parametrize("cells", [["1.10"], ["1.10", "2.25", "3"], ["1.10", "2.5", "4.05"], ["1.5", "2.25"]])
def test_amounts_are_numbers_without_a_warning(cells):
    text = "id,conversion\n" + "".join(f"1,{cell}\n" for cell in cells)
    assert list(text_result(text).to_frame()["conversion"]) == list(map(float, cells))


@pytest.mark.parametrize(
    "remark",
    [
        "2 shown of 40 plants",
        "Listed 2/40",
        "Here are 2 plants; the garden has 40 plants.",
        "There are 40 in all.",
        "38 plants not shown",
        "Output was clipped.",
        "Stopped after 2.",
        "This hit the server's cap.",
        "The limit of 2 plants has been reached.",
        "page 1 | more available",
        "Further plants exist.",
        "<next-page-token>abc</next-page-token>",
    ],
)
def test_words_that_tell_of_missing_rows(remark):
    with pytest.warns(McpIncompleteWarning):
        assert records(text_result(f"{TABLE}\n\n{remark}").to_frame()) == ROWS


@pytest.mark.parametrize(
    "remark",
    [
        "2 plants in 40 ms",
        "2 plants from 40 gardens",
        "Planted on 2/14/2026",
        "Listed 2/2",
        "2 plants of the last 30 days",
        "Results for 'height limit exceeded'",
        "No more plants available.",
        "More available: false",
        "0 rows dropped",
        "The limit was not reached.",
        "Stopped at 10:30",
        "Showing 2 dropped calls",
        "Plants that hit the sales limit",
    ],
)
def test_words_that_do_not(remark):
    assert records(text_result(f"{TABLE}\n\n{remark}").to_frame()) == ROWS


@pytest.mark.parametrize(
    "about",
    [
        {"full_count": 40},
        {"recordsFiltered": 40},
        {"matching_plant_count": 40},
        {"overall": 40},
        {"totalShown": 2, "totalInGarden": 40},
        {"returned": 2, "plant_count_on_site": 40},
        {"paginationInfo": {"pageCursors": ["a", "b"], "nextPageCursor": "b"}},
        {"results_clipped": True},
        {"n_dropped": 38},
        {"hitRowLimit": True},
        {"truncation": {"reason": "size", "returned": 2}},
        {"rows_omitted": {"why": "too many"}},
        {"truncated": "yes"},
        {"truncated": "True"},
        {"has_more": 1},
        {"totalCount": 40.0},
        {"links": [{"rel": "self", "href": "/plants"}, {"rel": "next", "href": "/plants?cursor=b"}]},
        {"done": True, "next_cursor": "b"},
    ],
)
def test_keys_that_tell_of_missing_rows(about):
    with pytest.warns(McpIncompleteWarning):
        json_result({"plants": ROWS, **about}).to_frame()


@pytest.mark.parametrize(
    "about",
    [
        {"full_count": 2},
        {"seed_count": 40},
        {"total_value": 40},
        {"total_in_stock": 40},
        {"totalShown": 2, "totalInGarden": 2},
        {"totalShown": 2, "total_in_bytes": 40},
        {"totalShown": 2, "total_seeds_in_garden": 40},
        {"number": 40},
        {"n_dropped": 0},
        {"is_hidden": True},
        {"max_rows": 40},
        {"truncation": {"applied": False, "at": 40}},
        {"truncation": {"reason": None}},
        {"total": 40.0},
        {"done": 0},
        {"truncated": "by size"},
        {"links": [{"rel": "self", "href": "/plants"}]},
    ],
)
def test_keys_that_do_not(about):
    assert json_result({"plants": ROWS, **about}).to_frame().attrs["completeness"] == "unknown"


def test_a_cursor_is_found_beside_a_list_in_an_object_about_pages():
    def listing(cursor="0"):
        about = {"pageCursors": ["0", "1"], "nextPageCursor": "1" if cursor == "0" else None}
        return {"plants": [ROWS[int(cursor)]], "paginationInfo": about}

    assert walk({"cursor": STR}, listing).rows == ROWS


def test_of_several_tables_the_example_is_the_longest():
    with pytest.raises(ValueError, match=r"to_frame\(path='plants'\)"):
        json_result({"beds": [{"bed": "A"}], "plants": ROWS}).to_frame()


async def test_pages_of_prose_ask_for_a_layout_that_then_reads_them():
    def listing(offset=0):
        lines = [f"plant {row['id']} is {row['name']}" for row in ROWS[offset:][:1]]
        return "\n".join(["The garden has these", *lines]) if lines else "No plants found."

    with pytest.raises(McpPagingError, match=r'contract=\{"table": LAYOUT'):
        walk({"offset": INT}, listing)
    layout = {"format": "lines", "pattern": r"plant (?P<id>\d+) is (?P<name>.*)"}
    with agent.fake({"garden.plants": listing}):
        tool = agent.mcp.garden.plants.with_options(contract={"table": layout}, paging={"offset": "offset"})
        assert records((await tool.pages()).to_frame()) == ROWS


def test_several_bold_fields_on_a_line():
    text = "## 1. Fern\n**Bed**: A | **Height**: 30\n\n## 2. Moss\n**Bed**: B | **Height**: 2"
    assert records(text_result(text).to_frame())[1] == {"title": "Moss", "Bed": "B", "Height": 2}
    with pytest.warns(McpAmbiguousWarning, match="another field"):
        text_result(text.replace("**", "")).to_frame()


@pytest.mark.parametrize("count", [1, 2])
def test_fields_whose_values_are_json(count):
    rows = [{"name": 'The "tall" fern', "zip": "10115", "height": 30}, {"name": "möss\n", "zip": "20095", "height": 2}]
    blocks = ["\n".join(f"{key}: {json.dumps(cell)}" for key, cell in row.items()) for row in rows[:count]]
    assert records(text_result(*blocks).to_frame()) == rows[:count]


def test_a_quotation_among_bare_values_keeps_its_quotes():
    frame = text_result('From: Ann\nSubject: "Soon"', "From: Bo\nSubject: Seeds").to_frame()
    assert list(frame["Subject"]) == ['"Soon"', "Seeds"]


def test_a_page_is_not_taken_for_one_row():
    page = {"info": {"fern": [{"bed": "A"}], "moss": [{"bed": "B"}]}, "sent": 2, "offset": 0, "has_more": False}
    with pytest.warns(McpAmbiguousWarning, match='"rows": "info", "shape": "keyed"'):
        json_result(page).to_frame()
    with pytest.raises(McpPagingError, match="cannot be counted"):
        walk({"offset": INT}, lambda offset=0: page | {"offset": offset})


def test_lists_about_the_search_are_not_columns():
    about = {"query": "shade plants", "terms": ["shade", "plants"], "searched_fields": ["name", "notes"]}
    assert records(json_result({**about, "matches": ROWS}).to_frame()) == ROWS


def test_a_cursor_between_tags_is_followed():
    def listing(nextPageToken=None):
        rows, tag = (ROWS[1:], "") if nextPageToken else (ROWS[:1], "<next-page-token>b</next-page-token>")
        return f"Plants:\n\n<json>\n{json.dumps(rows)}\n</json>\n\n{tag}"

    assert walk({"nextPageToken": STR}, listing).rows == ROWS


@pytest.mark.parametrize(
    "sizes", [[3, 0, 3], [0, 3], [3, 2, 0, 1], [1, 3, 0, 0, 0, 2], [3, 0, 3, 0, 0, 1], [3, 2, 2, 0, 0, 1], [0]]
)
@pytest.mark.parametrize("parameter", [INT, INT | {"default": 1}])
@pytest.mark.parametrize("says_more", [False, True])
def test_numbered_pages_go_on_past_an_empty_one(sizes, parameter, says_more):
    pages = [[{"id": 10 * number + place} for place in range(size)] for number, size in enumerate(sizes)]

    def listing(page=1):
        rows = pages[page - 1] if page <= len(pages) else []
        return {"items": rows, "has_more": page < len(pages)} if says_more else rows

    outcome = walk({"page": parameter}, listing)
    assert (outcome.rows, outcome.doubt) == ([row for page in pages for row in page], None)


@pytest.mark.parametrize("beyond", ["There is no such page, sorry.", ROWS])
def test_a_refusal_or_an_old_page_past_the_empty_one_is_the_end(beyond):
    outcome = walk({"page": INT}, lambda page=1: {1: ROWS, 2: []}.get(page, beyond))
    assert (outcome.rows, outcome.doubt) == (ROWS, None)


def test_a_fake_needs_no_answer_past_its_empty_page():
    with agent.fake({"garden.plants": lambda page=1: [ROWS, []][page - 1]}):
        assert records(agent.sync.mcp.garden.plants.pages().to_frame()) == ROWS


MANY = [{"id": number} for number in range(8)]


@pytest.mark.parametrize(
    "onward",
    [
        lambda place: {"links": [{"rel": "next", "href": f"/plants?cursor={place}"}] if place < len(MANY) else []},
        lambda place: {"cursor": str(place), "has_more": int(place < len(MANY))},
        lambda place: {"done": True, "next_cursor": str(place) if place < len(MANY) else None},
    ],
)
def test_a_cursor_is_followed_to_its_end(onward):
    outcome = walk({"cursor": STR}, lambda cursor="0": {"items": MANY[int(cursor) :][:3], **onward(int(cursor) + 3)})
    assert outcome == (MANY, None, True)


@pytest.mark.parametrize("is_about_the_query", [True, False])
def test_a_query_that_is_done_may_have_more_pages(is_about_the_query):
    def listing(offset=0):
        if offset >= len(MANY):
            return "There is no such page, sorry."
        return {"items": MANY[offset:][:3], "done": is_about_the_query or offset + 3 >= len(MANY)}

    assert walk({"offset": INT}, listing) == (MANY, None, True)
    assert walk({"page": INT | {"default": 1}}, lambda page=1: listing(3 * page - 3)) == (MANY, None, True)


@pytest.mark.parametrize("skipped", [lambda page: 3 * page, lambda page: 3 * max(page - 1, 0)])
def test_pages_from_zero_that_are_shown_from_one(skipped):
    def listing(page=0):
        return {"items": MANY[skipped(page) :][:3], "page": skipped(page) // 3 + 1}

    assert walk({"page": INT | {"default": 0}}, listing) == (MANY, None, True)


def test_rows_that_come_on_two_pages_are_doubted():
    def by_cursor(cursor="0"):
        return {"items": MANY[int(cursor) :][:3], "next_cursor": str(int(cursor) + 2) if int(cursor) < 5 else None}

    assert "came twice" in walk({"cursor": STR}, by_cursor).doubt
    assert "came twice" in walk({"page": INT}, lambda page=1: MANY[2 * page - 2 :][:3]).doubt
    with agent.fake({"garden.plants": by_cursor}):
        assert records(agent.sync.mcp.garden.plants.with_options(paging={"unique": True}).pages().to_frame()) == MANY


def test_a_last_record_that_adds_up_the_others():
    rows = [{"plant": "fern", "sold": 4}, {"plant": "moss", "sold": 5}]
    result = json_result({"rows": [*rows, {"plant": "Total", "sold": 9}]})
    with pytest.warns(McpAmbiguousWarning, match="adds up the others"):
        result.to_frame()
    assert records(result.to_frame(layout={"footer": 1})) == rows
    assert len(json_result([*rows, {"plant": "Total", "sold": 7}]).to_frame()) == 3


def test_a_later_result_that_has_rows_in_another_list():
    answers = [{"results": ROWS, "rejected": []}, {"results": ROWS[:1], "rejected": ROWS[1:]}]
    with agent.fake({"garden.sow": lambda bed: answers[bed]}):
        results = agent.sync.mcp.garden.sow.map([0, 1])
    with pytest.warns(McpAmbiguousWarning, match="left out: 'rejected'"):
        results.concat()
    assert list(results.concat("results")["name"]) == ["fern", "moss", "fern"]
