"""Records under titles, on any page, and tables that are filed in groups."""

import json

import pytest

from codemode import McpAmbiguousWarning, McpPagingError
from codemode.results.concatenation import concatenated
from support.paging import INT, walk
from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
SHIPS = [
    {"title": name, "ID": f"s{place}", "Port": "Oslo"}
    for place, name in enumerate(["Tern", "Skua", "Auk", "Gull", "Eider", "Shag", "Loon"])
]
STYLES = [
    "## {title}\nID: {ID}\nPort: {Port}\n",
    "1. **{title}** (ID: {ID})\n   Port: {Port}\n",
    "- {title} (ID: {ID}, Port: {Port})",
    '1. "{title}" - ID: {ID} - Port: {Port}',
    "{title}\n  • ID: {ID}\n  • Port: {Port}",
    "{title} - ID: {ID}\nPort: {Port}\n---",
    "**{title}** (ID: {ID})\n   - Port: {Port}",
]


def listing(style, ships):
    return "\n".join(style.format(**ship) for ship in ships)


@pytest.mark.parametrize("style", STYLES)
def test_titled_records_are_read_however_they_are_marked(style):
    result = text_result(f"Ships:\n\n{listing(style, SHIPS)}")
    assert records(result.to_frame()) == records(result.to_frame(layout={"format": "fields"})) == SHIPS


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("heading", ["", "Ships:\n\n"])
def test_a_last_page_of_one_record_keeps_its_title(style, heading):
    def serve(offset=0):
        return heading + listing(style, SHIPS[offset:][:3]) if offset < len(SHIPS) else "No ships found."

    assert walk({"offset": INT}, serve).rows == SHIPS


@pytest.mark.parametrize("style", STYLES)
def test_a_layout_that_was_copied_reads_a_lone_record(style):
    layout = text_result(listing(style, SHIPS)).to_frame().attrs["layout"]
    assert records(text_result(listing(style, SHIPS[:1])).to_frame(layout=layout)) == SHIPS[:1]


def test_a_message_with_fields_is_no_last_page():
    def serve(offset=0):
        return "## Gave up\nCause: slow\nTries: 3" if offset else listing(STYLES[0], SHIPS)

    with pytest.raises(McpPagingError, match="no page"):
        walk({"offset": INT}, serve)


def test_a_block_for_each_record_keeps_the_titles():
    assert records(text_result(*(STYLES[0].format(**ship) for ship in SHIPS)).to_frame()) == SHIPS


def test_a_title_may_have_a_colon():
    text = "Tern\nCrew: 4\nPort: Oslo\n\nSkua: the second\nCrew: 9\nPort: Cork"
    assert list(text_result(text).to_frame()["title"]) == ["Tern", "Skua: the second"]


def test_brackets_that_only_some_titles_have_stay_in_them():
    text = "## Tern (was: Auk)\nCrew: 4\n\n## Skua\nCrew: 9"
    assert list(text_result(text).to_frame()["title"]) == ["Tern (was: Auk)", "Skua"]


@pytest.mark.parametrize(
    "text",
    [
        "Tern\n  Crew: 4\n  Port: Oslo\nAuk\nSkua\n  Crew: 9\n  Port: Cork",
        "Auk (ID: 1)\nTern (ID: 2)\n  Port: Oslo\nSkua (ID: 3)\n  Port: Cork",
        "Tern (ID: 2)\n  Port: Oslo\nSkua (ID: 3)\n  Port: Cork\nAuk (ID: 1)",
        "Tern\nFlag: red\nCrew: 4\nPort: Oslo\n\nSkua\nCrew: 9\nPort: Cork",
        "Tern\nCrew: 4\nNotes: old\n\nSkua\nCrew: 9\nNotes: new\n\nand fast",
        "Hoist the sail\nTip: go slowly\nNote: it is heavy\n\nDrop anchor\nTip: stand clear\nNote: it is loud",
    ],
)
def test_plain_lines_are_not_taken_for_titles_in_doubt(text):
    with pytest.raises(ValueError, match="prose"):
        text_result(text).to_frame()


def test_a_list_that_restates_json_is_a_remark():
    ships = [{"name": ship["title"], "id": ship["ID"]} for ship in SHIPS]
    assert records(text_result(listing(STYLES[4], SHIPS), json.dumps(ships)).to_frame()) == ships


@pytest.mark.parametrize(
    "text",
    [
        "###next###\nid: 1\nname: Tern\n\n###next###\nid: 2\nname: Skua",
        "id: 1, name: Tern\nid: 2, name: Skua\nFrom: https://example.com/ships?sort=id",
        '<reply from="dock">\nships:\n- id: 1\n  name: Tern\n- id: 2\n  name: Skua\n</reply>',
        "<reply>\nid,name\n1,Tern\n2,Skua\n</reply>",
    ],
)
def test_what_stands_around_the_rows_does_not_hide_them(text):
    assert records(text_result(text).to_frame()) == [{"id": 1, "name": "Tern"}, {"id": 2, "name": "Skua"}]


def test_a_range_in_words_gives_the_total():
    def serve(offset=0):
        ships = SHIPS[offset:][:3]
        return f"Ships {offset + 1}-{offset + len(ships)} of 7\n{listing(STYLES[2], ships)}" if ships else "All gone!"

    assert walk({"offset": INT}, serve) == (SHIPS, None, True)


@pytest.mark.parametrize("keys", [("OSL", "ORK"), ("2026-01", "2026-02")])
def test_like_lists_under_codes_or_dates_are_one_table(keys):
    frame = json_result({"data": {keys[0]: [{"m": 1}, {"m": 2}], keys[1]: [{"m": 3}]}, "unit": "m"}).to_frame()
    assert frame.to_dict("list") == {"key": [keys[0], keys[0], keys[1]], "m": [1, 2, 3]}
    assert frame.attrs["rest"] == {"unit": "m"}


@pytest.mark.parametrize(
    "text",
    [
        '{"sold": [{"zip": "007"}], "kept": [{"zip": "120"}]}',
        "## sold\n| zip |\n|---|\n| 007 |\n\n## kept\n| zip |\n|---|\n| 120 |",
    ],
)
def test_like_tables_under_names_are_stacked_only_when_asked(text):
    with pytest.raises(ValueError, match=r"several tables.*grouped"):
        text_result(text).to_frame()
    frame = text_result(text).to_frame(layout={"rows": "", "shape": "grouped"})
    assert frame.to_dict("list") == {"key": ["sold", "kept"], "zip": ["007", "120"]}


def test_a_group_that_is_no_table_does_not_fit():
    with pytest.raises(ValueError, match="no list of records under 'n'"):
        json_result({"OSL": [{"m": 1}], "n": 1}).to_frame(layout={"shape": "grouped"})


def test_a_later_result_with_rows_in_a_new_place_warns():
    results = {0: {"tides": {"OSL": [{"m": 1}]}}, 1: {"tides": {"OSL": [{"m": 2}], "ORK": [{"m": 3}]}}}
    with pytest.warns(McpAmbiguousWarning, match=r"(?s)tides\.ORK.*grouped"):
        concatenated("s.t", results, 2, None, None)
    assert list(concatenated("s.t", results, 2, "tides.OSL", None)[0]["m"]) == [1, 2]
    assert list(concatenated("s.t", results, 2, None, {"rows": "tides", "shape": "grouped"})[0]["m"]) == [1, 2, 3]


def test_a_sentence_under_every_item_is_a_column():
    text = "- Tern\n  Crew: 4\n  Sails at dawn.\n- Skua\n  Crew: 9\n  Needs paint."
    assert text_result(text).to_frame().to_dict("list") == {
        "title": ["Tern", "Skua"],
        "Crew": [4, 9],
        "text": ["Sails at dawn.", "Needs paint."],
    }


@pytest.mark.parametrize(
    "text",
    [
        "- Tern\n  Owner: The sons of\n  Old Tom.\n- Skua\n  Owner: Bo",
        "- Tern\n  Notes: old\n  Sails at dawn.\n- Skua\n  Notes: new\n  Needs paint.",
        "Do this:\n- Hoist the sail\n  Go slowly.\n- Drop anchor\n  Stand clear.",
    ],
)
def test_a_sentence_that_may_continue_a_value_or_stands_alone_is_no_column(text):
    with pytest.raises(ValueError, match="prose"):
        text_result(text).to_frame()
