import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemode import McpTool
from codemode_daemon.catalog.diff import diff_tools

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def diff(old, new, key="input_schema"):
    return diff_tools([McpTool("t", **{key: old})], [McpTool("t", **{key: new})])


@pytest.mark.parametrize(
    ("old", "new", "detail", "breaking"),
    [
        (schema(a=TEXT), schema(a=TEXT, b=TEXT), "new optional parameter `b`", False),
        (schema(a=TEXT, b=TEXT), schema(a=TEXT), "parameter `b` removed", True),
        (schema(a=TEXT), schema("a", a=TEXT), "parameter `a` is now required", True),
        (schema("a", a=TEXT), schema(a=TEXT), "parameter `a` is now optional", False),
        (schema(a=TEXT), schema(a=WHOLE), "parameter `a` changed type from string to integer", True),
        (schema(a=WHOLE), schema(a={"type": "number"}), "parameter `a` changed type from integer to number", False),
        (
            schema(a=TEXT),
            schema(a={"anyOf": [TEXT, {"type": "null"}]}),
            "parameter `a` changed type from string to null | string",
            False,
        ),
        (schema(a={"enum": ["x", "y"]}), schema(a={"enum": ["x"]}), 'parameter `a` no longer allows "y"', True),
        (schema(a={"enum": ["x"]}), schema(a={"enum": ["x", "y"]}), 'parameter `a` now allows "y"', False),
        (schema(a={"maximum": 9}), schema(a={"maximum": 5}), "`maximum` of parameter `a` changed from 9 to 5", True),
        (schema(a=TEXT, b=TEXT), schema(b=TEXT, a=TEXT), "positional order is now (b, a)", True),
        (schema(a=schema(b=TEXT)), schema(a=schema("c", b=TEXT, c=TEXT)), "new required parameter `a.c`", True),
        (schema(a={"description": "x"}), schema(a={"description": "y"}), "description of parameter `a` changed", False),
    ],
)
def test_a_change_is_put_into_words(old, new, detail, breaking):
    [change] = diff(old, new)
    assert (change.details, change.breaking) == ([detail], breaking)


def test_a_result_breaks_by_promising_less():
    assert diff(schema("a", a=TEXT), schema(), "output_schema")[0].breaking
    assert not diff(schema(), schema("a", a=TEXT), "output_schema")[0].breaking


def test_a_change_behind_a_recursive_reference_is_found():
    def tree(leaf):
        return schema(root={"$ref": "#/$defs/node"}) | {
            "$defs": {"node": schema(next={"$ref": "#/$defs/node"}, leaf=leaf)}
        }

    assert diff(tree(TEXT), tree(WHOLE))[0].details == ["parameter `root.leaf` changed type from string to integer"]


def test_the_order_of_sets_is_no_change():
    old = schema("a", "b", a={"enum": [1, 2]}, b={"type": ["string", "null"]})
    assert diff(old, schema("b", "a", a={"enum": [2, 1]}, b={"type": ["null", "string"]})) == []


KEYS = st.sampled_from(
    ["type", "properties", "required", "enum", "anyOf", "allOf", "items", "$ref", "default", "a", "b"]
)
LEAVES = st.sampled_from([None, True, 3, "string", "object", "a", "#", "#/properties/a"])
ANYTHING = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))
SCHEMAS = st.dictionaries(KEYS, ANYTHING, max_size=4)


@given(SCHEMAS, SCHEMAS)
def test_any_two_schemas_can_be_compared(old, new):
    assert diff(old, copy.deepcopy(old)) == []
    assert all(change.details for change in diff(old, new))
    assert diff(old, old | {"x-new": 1})
