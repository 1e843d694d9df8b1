"""Exported definitions obey the providers' rules, and the arguments written for them reach the server."""

import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemode.schema.portable import PortableSchema
from support.hosts import over_stdio
from support.servers import unruly

TEXT = {"type": "string"}


def having(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def assert_accepted(schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    json.dumps(schema, allow_nan=False)
    assert schema["type"] == "object" and not schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not", "$ref"}
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", key) for key in schema["properties"])
    assert set(schema.get("required", ())) <= schema["properties"].keys()


@pytest.mark.parametrize(
    ("written", "exported"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        ({"maximum": 9, "exclusiveMaximum": False, "exclusiveMinimum": True}, {"maximum": 9}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"items": [TEXT]}, {"prefixItems": [TEXT], "items": {}}),
        ({"type": "int", "nullable": True}, {"type": ["integer", "null"]}),
        ({"type": "any", "description": None, "minimum": "1", "enum": [], "$ref": "other.json"}, {}),
        ({"pattern": r"\p{L}"}, {"description": r"Must match \p{L}"}),
        ({"properties": {"a": {"required": True}}}, {"properties": {"a": {}}, "required": ["a"]}),
        (having("type", type={"enum": ["a"], "default": "a"}, items=TEXT),) * 2,
    ],
)
def test_old_and_broken_keywords_become_valid(written, exported):
    assert PortableSchema(having("n", n=written)).schema == having("n", n=exported)


@pytest.mark.parametrize(
    ("written", "exported"),
    [
        ({"pattern": "^[A-Z]{2}-[0-9]+$", "maxLength": 9},) * 2,
        ({"pattern": "[a-z]+"}, {"description": "Must match [a-z]+"}),
        ({"pattern": r"^\d+$", "description": "An id."}, {"description": "An id.\nMust match ^\\d+$"}),
        ({"minLength": 1, "maxLength": 65536}, {"minLength": 1, "description": "maxLength: 65536"}),
        ({"items": {"maximum": 2**63}}, {"items": {"description": f"maximum: {2**63}"}}),
    ],
)
def test_what_no_grammar_takes_moves_into_the_description(written, exported):
    assert PortableSchema(having("n", n=written), for_grammar=True).schema == having("n", n=exported)
    assert PortableSchema(having("n", n=written)).schema == having("n", n=written)


MAKE, DROP = having("do", "title", do={"const": "make"}, title=TEXT), having("do", "id", do={"const": "drop"}, id={})
CALLS = [{"do": "make", "title": "t"}, {"do": "drop", "id": 1}]


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [MAKE, DROP]},
        {"oneOf": [{"const": it} for it in CALLS]},
        {"anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}], "$defs": {"a": MAKE, "b": DROP}},
        {"$ref": "#/definitions/a", "definitions": {"a": {"oneOf": [MAKE, {"allOf": [DROP, {"$ref": "#"}]}]}}},
        {"oneOf": [MAKE, having("do", do={"enum": ["drop"]}, id={}, note={"$ref": "#/oneOf/0/properties/title"})]},
    ],
)
def test_every_branch_stays_callable(schema):
    assert_accepted(exported := PortableSchema(schema).schema)
    for call in CALLS:
        jsonschema.validate(call | {"note": "n"}, exported)
    assert exported["properties"]["do"] == {"type": "string", "enum": ["make", "drop"]}
    assert exported["required"] == ["do"] and '(do="make", title' in exported["description"]


def test_only_declared_keys_get_their_real_names_back():
    long = "k" * 70
    row = having(**{"$top": {}, "more": {"$ref": "#/properties/rows"}})
    portable = PortableSchema(having("a[b]", **{"a[b]": {}, "a_b": {}, long: {}, "名": {}, "rows": {"items": row}}))
    assert_accepted(portable.schema)
    first, second, third, fourth, _ = portable.schema["properties"]
    written = {first: 1, second: {"top": 2}, third: 3, fourth: 4, "rows": [{"top": 5, "more": [{"top": 6}]}]}
    real = {"a[b]": 1, "a_b": {"top": 2}, long: 3, "名": 4, "rows": [{"$top": 5, "more": [{"$top": 6}]}]}
    assert portable.restore(written) == real == portable.restore(real)


KEYWORDS = "type properties required items oneOf allOf $ref $defs const enum minimum exclusiveMinimum then not a[b]"
LEAVES = st.sampled_from([None, True, 0, float("inf"), "array", "a[b]", "#", "#/oneOf/0", "#/$defs/type", "("])
KEYS = st.sampled_from(KEYWORDS.split())
JUNK = st.recursive(LEAVES, lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it, max_size=4), max_leaves=15)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.dictionaries(KEYS, JUNK, max_size=5))
def test_any_schema_is_accepted(schema):
    assert_accepted((portable := PortableSchema(schema)).schema)
    portable.restore({"a_b": [{"a_b": 1}]})


async def test_a_toolset_and_direct_both_map_back_and_many_tools_get_a_warning(project, capsys):
    odd = having("filter[id]", **{"filter[id]": TEXT, "$top": {"minimum": 0, "exclusiveMinimum": True}})
    tools = [{"name": f"t{number}", "inputSchema": odd} for number in range(129)]
    (listing := project.root / "tools.json").write_text(json.dumps(tools))
    project.write({"s": unruly("--tools", str(listing), "--only")})
    toolset, written, real = (
        await project.agent().toolset(),
        {"filter_id": "7", "top": 1},
        {"filter[id]": "7", "$top": 1},
    )
    assert_accepted(schema := toolset.definitions("anthropic")[0]["input_schema"])
    assert "128" not in capsys.readouterr().err
    assert len(toolset.definitions("openai")) == 129 and "more than 128" in capsys.readouterr().err
    assert (await toolset.dispatch("mcp__s__t0", written)).data["arguments"] == real
    async with over_stdio("--direct") as host:
        assert (await host.list_tools()).tools[0].input_schema == schema
        assert json.loads((await host.call_tool("mcp__s__t0", written)).content[0].text)["arguments"] == real
