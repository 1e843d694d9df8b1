import copy
import json

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemode_daemon.catalog.shapes import learn

STRING = {"type": "string"}


def test_names_and_types_are_kept_and_values_are_not():
    shape = learn(None, [{"title": "classified", "votes": 3}, {"title": "hidden", "votes": 1.5, "closedAt": None}])
    assert shape["items"]["properties"] == {"title": STRING, "votes": {"type": "number"}, "closedAt": {"type": "null"}}
    assert shape["items"]["required"] == ["title", "votes"]


@pytest.mark.parametrize(
    "key",
    ["a@example.com", "12345", "U024BE7LH", "550e8400-e29b-41d4-a716-446655440000", "2026-01-02", "/etc/x", "ENG-12"],
)
def test_a_key_that_is_data_is_collapsed(key):
    assert learn(None, {key: "x"}) == {"type": "object", "additionalProperties": STRING}
    assert key not in json.dumps(learn(None, {"total": 1, "next": "", "more": True, key: "x"}))


def test_plain_words_that_key_like_records_are_collapsed():
    shape = learn(None, {"north": {"age": 1}, "south": {"age": 2}})
    assert shape["additionalProperties"]["properties"] == {"age": {"type": "integer"}}


def test_keys_that_change_between_results_are_collapsed():
    assert learn(learn(None, {"north": "x"}), {"south": "y"}) == {"type": "object", "additionalProperties": STRING}


def test_an_empty_result_does_not_erase_what_was_learnt():
    shape = learn(None, [{"id": 1}])
    assert learn(shape, []) == shape


def test_a_huge_result_gives_a_small_shape():
    value = "leaf"
    for _ in range(50):
        value = {letter * 2: value if letter < "t" else 1 for letter in "ghijklmnopqrstuv"}
    assert len(json.dumps(learn(None, value))) < 10_000


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just("private"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "name", "7"]), inner),
    max_leaves=12,
)


@settings(max_examples=60)
@given(VALUES, VALUES)
def test_learning_gives_a_valid_schema_and_leaves_the_old_one_alone(first, second):
    shape = learn(None, first)
    before = copy.deepcopy(shape)
    merged = learn(shape, second)
    jsonschema.Draft202012Validator.check_schema(merged)
    assert shape == before
    assert "private" not in json.dumps(merged)
