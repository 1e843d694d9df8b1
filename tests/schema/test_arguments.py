import dataclasses
import datetime
import decimal
import enum
import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemode import McpArgumentError
from codemode.schema.arguments import Parameters
from codemode.schema.coercion import coerce
from codemode.schema.jsonable import jsonable_argument

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}


@pytest.mark.parametrize(
    ("value", "schema", "sent"),
    [
        ("3", WHOLE, 3),
        ("3.5", NUMBER, 3.5),
        ("3.5", WHOLE, "3.5"),
        (3.0, WHOLE, 3),
        ("nan", NUMBER, "nan"),
        ("1e999", NUMBER, "1e999"),
        ("True", {"type": "boolean"}, True),
        ("007", TEXT, "007"),
        ("1234567890.123450", {"anyOf": [NUMBER, TEXT]}, "1234567890.123450"),
        ("3", {}, "3"),
        ("3", {"enum": [1, 3]}, 3),
        ("3", {"anyOf": [WHOLE, {"type": "null"}]}, 3),
        ("3", {"type": "array", "items": WHOLE}, [3]),
        ("007", {"type": "array", "items": TEXT}, ["007"]),
        ('["1", 2]', {"type": "array", "items": WHOLE}, [1, 2]),
        ('{"a": "1"}', {"type": "object", "properties": {"a": WHOLE}}, {"a": 1}),
        ('{"a": 1}', TEXT, '{"a": 1}'),
        (None, {"type": "array"}, None),
    ],
)
def test_a_value_is_coerced_only_where_it_does_not_fit(value, schema, sent):
    result = coerce(value, schema, schema)
    assert (result, type(result)) == (sent, type(sent))


def test_an_endless_schema_ends():
    schema = {"type": "array", "items": {"$ref": "#"}}
    assert json.dumps(coerce("3", schema, schema)).strip("[]") == '"3"'


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["3", "1.50", "true", "[1]", "{}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=5,
)
SCHEMAS = st.recursive(
    st.sampled_from([{}, TEXT, WHOLE, NUMBER, {"type": "boolean"}, {"type": "null"}]),
    lambda inner: (
        st.builds(lambda items: {"type": "array", "items": items}, inner)
        | st.builds(lambda field: {"type": "object", "properties": {"a": field}}, inner)
        | st.builds(lambda *options: {"anyOf": list(options)}, inner, inner)
    ),
    max_leaves=4,
)


@given(VALUES, SCHEMAS)
def test_coercion_settles_at_once_and_leaves_fitting_values_alone(value, schema):
    result = coerce(value, schema, schema)
    assert coerce(result, schema, schema) == result
    if jsonschema.Draft202012Validator(schema).is_valid(value):
        assert result == value


def test_positionals_fill_required_parameters_first_and_defaults_stay_out():
    parameters = Parameters({"properties": {"a": {"default": 1}, "b": {}, "c": {"default": 2}}, "required": ["b"]})
    assert parameters.bind(["B", "A"], {}) == {"b": "B", "a": "A"}
    for positional, named, words in (([], {}, "needs `b`"), ([1], {"B": 2}, "two values"), ([1] * 4, {}, "takes 3")):
        with pytest.raises(McpArgumentError, match=words):
            parameters.bind(positional, named)


@pytest.mark.parametrize("schema", [{}, {"properties": {}}, {"properties": {"a": {}}, "additionalProperties": True}])
def test_an_open_schema_takes_any_name(schema):
    assert Parameters(schema).bind([], {"other": 1}) == {"other": 1}


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: Path


class Model(pydantic.BaseModel):
    day: datetime.date


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (Point(Path("a/b")), {"x": str(Path("a/b"))}),
        (Model(day="2026-01-02"), {"day": "2026-01-02"}),
        (pd.Timestamp("2026-01-02 03:04"), "2026-01-02T03:04:00"),
        (decimal.Decimal("1.10"), "1.10"),
        ({Colour.RED: {3, 10, 2}}, {"red": [2, 3, 10]}),
        ((np.int64(1), np.float32(0.5), np.float64(2), np.bool_(True), np.str_("s")), [1, 0.5, 2.0, True, "s"]),
        (np.arange(2), [0, 1]),
        (np.array([["2020-01-01"]], dtype="datetime64[ns]"), [["2020-01-01T00:00:00.000000000"]]),
    ],
)
def test_everyday_values_become_json(value, sent):
    assert json.dumps(jsonable_argument("x", value)) == json.dumps(sent)


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize("value", [float("nan"), [np.inf], pd.NA, pd.NaT, object(), "\ud800", LOOP, {(1, 2): 3}])
def test_what_json_cannot_carry_is_refused_by_name(value):
    with pytest.raises(McpArgumentError, match="Argument `rows`"):
        jsonable_argument("rows", value)
