"""Data that resembles a remark, an envelope or a failure, and is data all the same."""

import pytest

from support.results import json_result, records, text_result

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ('id,message\n1,started\n2,"Imported 5 rows, skipped 2"', [2, "Imported 5 rows, skipped 2"]),
        ("title,votes\nLogin,3\n10 more rows of seats,7", ["10 more rows of seats", 7]),
        ("id,First  Name\n1,Ann\n2,Bo", [2, "Bo"]),
        ("ip;load\n192.168.100.101;0,75\n192.168.100.102;1,20", ["192.168.100.102", 1.2]),
        ("phone;saldo\n612 345 678;10,50\n699 111 222;3,20", ["699 111 222", 3.2]),
        ("weight;tags\n1.250;1,2\n2.375;3", [2.375, 3]),
        ("Title: A\nBody: hi\n\nTitle: B\nBody: ran\n5 rows were rejected", ["B", "ran\n5 rows were rejected"]),
        ("a: 1\nb: 1\nOutput truncated: false\n\na: 2\nb: 2\nOutput truncated: true", [2, 2, True]),
        ("a | b\n--- | ---\n1 | x\n2 | y\n\nRows: 2 | Time: 3 ms", [2, "y"]),
        ("| price |\n|---|\n| $10 |\n| $15 |\n\nTotal: $25", ["$15"]),
        ("| id |\n|---|\n| 1 |\n| 2 |\n\nUse get_issue to see more details, or pick one to continue.", [2]),
        ("<table><tr><th>a<tr><td>x<sup>®</sup><tr><td>1<sup>st</sup></table>", ["1st"]),
    ],
)
def test_a_table_of_two_rows_keeps_its_last(text, last):
    [_, row] = records(text_result(text).to_frame())
    assert list(row.values()) == last


@pytest.mark.parametrize(
    ("value", "key"),
    [
        ({"results": [{"id": 1}], "users": {"u1": {"id": "u1"}}}, "results"),
        ({"orders": [{"id": 1}], "by_year": {"2025": {"n": 1}, "2026": {"n": 1}}}, "orders"),
    ],
)
def test_the_rows_are_not_lost_to_a_neighbour(value, key):
    assert records(json_result(value).to_frame()) == value[key]


@pytest.mark.parametrize("record", [{"count": 0, "average": None}, {"user": {"age": 3}, "teams": {"t": {"id": "t"}}}])
def test_a_record_stays_one(record):
    assert records(json_result(record).to_frame()) == [record]


def test_data_may_follow_a_sentence_that_says_no():
    assert text_result('No errors found. Summary: {"files": 3}').parse() == {"files": 3}
