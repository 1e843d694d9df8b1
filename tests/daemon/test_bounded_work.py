"""Whatever a server sends, the daemon finishes with it. Unbounded, a case here takes minutes or never ends."""

import asyncio
import contextlib
import itertools
import json
import random

import pytest

from codemode import McpArgumentError, McpInputRequiredError, McpNotFoundError, McpPermissionError, McpProtocolError
from support.schemas import random_schema, random_value
from support.servers import unruly

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
WORDS = "^([A-Za-z0-9]+ ?)*$"
TITLE = "A" * 55 + "!"
NOTICE = "does not fit its own output schema"
_numbers = itertools.count()


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def doubling(word, link=ref, last=WHOLE, **extra):
    """Sixty definitions, each of which uses the next one twice."""
    levels = {f"d{n}": {"$anchor": f"d{n}", word: [link(f"d{n + 1}")] * 2, **extra} for n in range(60)}
    return levels | {"d60": {"$anchor": "d60", **last}}


@pytest.fixture
def offer(configure, tmp_path):
    """A client of a new server `s` with these tools. Unless it is `raw`, a tool returns its arguments."""

    def make(*tools, **entry):
        make.file = tmp_path / f"tools{next(_numbers)}.json"
        make.file.write_text(json.dumps(tools))
        make.agent = configure({"s": unruly("--only", "--tools", make.file, **entry)})
        return make.agent

    yield make
    # Or it would be told of each later test's tools.
    make.agent.sync.close()


def returning(agent, value):
    return agent.mcp.s.raw(result=json.dumps({"content": [], "structuredContent": value}))


COSTLY_RESULTS = {
    "pattern": (DRAFT | {"pattern": WORDS}, {}, TITLE),
    "names": (DRAFT | {"propertyNames": {"pattern": WORDS}}, {}, {TITLE: 1}),
    "keys": ({"patternProperties": {WORDS: TEXT}, "additionalProperties": False}, {}, {TITLE: "a"}),
    "unique objects": ({"uniqueItems": True}, {}, [{"n": n} for n in range(15_000)]),
    "unique colliding numbers": ({"uniqueItems": True}, {}, [n * (2**61 - 1) for n in range(9000)]),
    "anyOf": (DRAFT | ref("d0"), doubling("anyOf"), "a"),
    "oneOf": (ref("d0"), doubling("oneOf"), ["a"] * 20_000),
    "dynamicRef": (ref("d0"), doubling("allOf", lambda name: {"$dynamicRef": f"#{name}"}), 1),
    "unevaluated": ({"unevaluatedProperties": False} | ref("d0"), doubling("allOf", last={}), {}),
    "enum": ({"items": {"enum": list(range(30_000))}}, {}, [29_999] * 30_000),
    "false branches": ({"anyOf": [False] * 100_000 + [True]}, {}, [[]] * 50_000),
    "multipleOf": ({"items": {"allOf": [{"multipleOf": 10**2000 + 1}] * 500}}, {}, [10**4000 - 1] * 50),
    "circle": (ref("a"), {"a": {"anyOf": [ref("a"), ref("a")]}}, 1),
}


@pytest.mark.parametrize("case", COSTLY_RESULTS)
async def test_a_result_arrives_whatever_its_schema_costs(offer, case):
    field, definitions, value = COSTLY_RESULTS[case]
    agent = offer({"name": "raw", "outputSchema": {"properties": {"it": field}, "$defs": definitions}})
    *results, hits = await asyncio.gather(*(returning(agent, {"it": value}) for _ in range(8)), agent.search("raw"))
    assert [result.data for result in results] == [{"it": value}] * 8
    assert [hit.name for hit in hits] == ["raw"]


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        (DRAFT | {"pattern": WORDS, "maxLength": 60}, TITLE, TITLE * 2),
        ({"uniqueItems": True}, [{"n": n} for n in range(3000)], [{"n": n % 2999} for n in range(3000)]),
        ({"patternProperties": {WORDS: TEXT}, "required": ["a"]}, {"a": "b"}, {}),
        ({"oneOf": [TEXT | {"pattern": "^a"}, TEXT | {"pattern": "^b"}]}, "a", 1),
        ({"multipleOf": 0.01}, 0.07, 0.075),
        ({"items": {"anyOf": [ref("row"), {"type": "null"}]}}, [{"n": 1}] * 20_000, [{"n": 1}] * 20_000 + [{}]),
    ],
    ids=["pattern", "unique", "keys", "choice of patterns", "cents", "many rows"],
)
async def test_ordinary_schemas_are_still_checked(offer, capsys, field, good, bad):
    row = {"type": "object", "properties": {"n": WHOLE}, "required": ["n"]}
    agent = offer({"name": "raw", "outputSchema": {"properties": {"it": field}, "$defs": {"row": row}}})
    await returning(agent, {"it": good})
    assert NOTICE not in capsys.readouterr().err
    await returning(agent, {"it": bad})
    assert f"{NOTICE}: `it" in capsys.readouterr().err


@pytest.mark.parametrize("beside", ["1", "NaN"])
async def test_a_number_with_millions_of_digits_is_not_read(offer, beside):
    agent = offer({"name": "raw", "outputSchema": {"properties": {"it": {"multipleOf": 7}}}})
    with contextlib.suppress(McpProtocolError):
        await agent.mcp.s.raw(result=f'{{"structuredContent": {{"a": {beside}, "it": {"9" * 5_000_000}}}}}')
    assert (await returning(agent, {"it": 7})).data == {"it": 7}


async def test_random_schemas_and_results_all_come_through(offer):
    chance = random.Random(1)
    agent = offer()
    for _ in range(15):
        schema = random_schema(chance, wild=True)
        tools = [
            {"name": "raw", "outputSchema": schema},
            {"name": "take", "inputSchema": {"properties": {"it": schema}}},
        ]
        tools[1]["inputSchema"]["$defs"] = schema["$defs"]
        offer.file.write_text(json.dumps(tools))
        await agent.mcp.s.tools()
        for value in (random_value(chance) for _ in range(4)):
            assert (await returning(agent, {"a": value})).structured_content == {"a": value}
            assert "it" in (await agent.mcp.s.take(it=value)).data["arguments"]
        assert len(await agent.search("take raw")) == 2


async def test_an_answer_is_taken_whatever_its_form_costs(offer):
    form = {"type": "object", "properties": {"title": DRAFT | TEXT | {"pattern": WORDS}}}
    error = {"content": [], "resultType": "input_required", "requestState": "asked"}
    error["inputRequests"] = {
        "q": {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": form}}
    }
    agent = offer({"name": "raw"})
    with pytest.raises(McpInputRequiredError) as asked:
        # To this tool, a plain * stands for letters.
        await agent.mcp.s.raw(result=json.dumps(error).replace("*", r"\u002a"))
    key = asked.value.requests[0].id
    # The server asks the same again, which shows that it was given the answer.
    with pytest.raises(McpInputRequiredError):
        await asked.value.retry({key: {"action": "accept", "content": {"title": TITLE}}})


@pytest.mark.parametrize(
    "item",
    [{"anyOf": [ref("item")] * 20_000}, {"enum": ["a"] * 200_000}, {"anyOf": [{"$ref": "#/list/49999"}] * 200}],
    ids=["circle", "enum", "pointer into a list"],
)
async def test_arguments_are_sent_whatever_their_schema_costs(offer, item):
    rows = {"type": "array", "items": ref("item")}
    schema = {"properties": {"rows": rows, "n": ref("n")}, "$defs": {"item": item, "n": WHOLE}, "list": [TEXT] * 50_000}
    agent = offer({"name": "take", "inputSchema": schema})
    assert (await agent.mcp.s.take(["a"] * 20_000, "3")).data["arguments"] == {"rows": ["a"] * 20_000, "n": 3}


NAMES = [f"p{n}" for n in range(25_000)]
COSTLY_PARAMETERS = {
    "many required": lambda: {"required": NAMES},
    "many choices": lambda: {"anyOf": [{"properties": {name: TEXT}} for name in NAMES]},
    "many parts": lambda: {"allOf": [ref("a")] * 30_000, "$defs": {"a": {"properties": dict.fromkeys(NAMES, TEXT)}}},
    "one enum, often": lambda: {"properties": dict.fromkeys(NAMES[:1400], ref("a")), "$defs": {"a": {"enum": NAMES}}},
}


@pytest.mark.parametrize("case", COSTLY_PARAMETERS)
async def test_a_signature_is_written_whatever_its_schema_costs(offer, case):
    schema = COSTLY_PARAMETERS[case]()
    schema["required"] = ["needed", *schema.get("required", ())]
    agent = offer({"name": "take", "description": "\n" * 1_000_000 + "Takes.", "inputSchema": schema})
    with pytest.raises(McpArgumentError, match=r"needs `needed`(?s:.*)take\(needed"):
        await agent.mcp.s.take()
    assert "take(needed" in (await agent.search("take"))[0].signature
    assert "Takes." in await agent.describe("s.take")


def ring(size, leaf):
    """Definitions in a circle. Two circles of different sizes pair each member of one with each of the other."""
    members = {
        str(n): {"properties": {str(k): ref((n * 7 + k) % size) for k in range(8)}, "examples": [leaf] * 300}
        for n in range(size)
    }
    return {"properties": {"it": ref(0)}, "$defs": members}


def chain(leaf):
    return {
        "properties": {"it": ref(0)},
        "$defs": {str(n): {"items": ref(n + 1)} for n in range(2000)} | {"2000": leaf},
    }


@pytest.mark.parametrize(
    "versions",
    [lambda: (ring(499, 1), ring(503, 2)), lambda: (chain(TEXT), chain(WHOLE))],
    ids=["rings", "chains"],
)
async def test_a_change_is_told_and_breaks_a_pin_whatever_its_schemas_cost(offer, shared_project, versions):
    before, after = versions()
    agent = offer({"name": "take", "inputSchema": before}, pin=True)
    shared_project.cli("tools", "pin", "s")
    await agent.mcp.s.tools()
    offer.file.write_text(json.dumps([{"name": "take", "inputSchema": after}]))
    assert [change.change for change in (await agent.mcp.s.tools()).changes] == ["changed"]
    with pytest.raises(McpPermissionError, match="has changed since it was pinned"):
        await agent.mcp.s.take()


async def test_a_slip_in_a_long_name_is_refused(offer):
    name = "".join(chr(0x4E00 + n % 150) for n in range(300_000))
    agent = offer({"name": name})
    with pytest.raises(McpNotFoundError):
        await agent.mcp.s.call(name[::-1])


async def test_search_tells_clashing_aliases_among_thousands_of_tools(offer):
    agent = offer(*({"name": f"get-{n}"} for n in range(6000)), {"name": "get.0"})
    # On a slow machine, `search` would give up on a first listing of this size.
    await agent.mcp.s.tools()
    signatures = {hit.name: hit.signature for hit in await agent.search("get", limit=6001)}
    assert (signatures["get-0"], signatures["get-1"]) == ('agent.mcp.s["get-0"]()', "agent.mcp.s.get_1()")
