import pytest

from codemode import McpArgumentError, McpNotFoundError, McpTool
from codemode.schema.signature import hit_for
from codemode.values import CatalogEntry
from support.office import office


@pytest.fixture(scope="module")
def project(shared_project):
    servers = {
        "my.office": office(shared_project.root, tools={"deny": ["dump"]}),
        "broken": {"command": "no-such-program"},
        "off": {"command": "no-such-program", "disabled": True},
    }
    return shared_project.write(servers)


async def test_search_finds_callable_signatures_and_names_the_server_that_failed(project, capsys):
    hits = await project.agent().search("count characters", "taking pictures", limit=1)
    assert [(hit.server, hit.name) for hit in hits] == [("my.office", "measure"), ("my.office", "photo")]
    assert hits[0].signature == "agent.mcp.my_office.measure(text: str) -> .data: int"
    notices = capsys.readouterr().err
    assert "`broken` was not searched" in notices and "`off`" not in notices


def test_a_hit_shows_the_fields_of_an_object_that_must_be_passed():
    edit = {"type": "object", "properties": {"old": {"type": "string"}}, "required": ["old"]}
    tool = McpTool(
        "edit", input_schema={"properties": {"edits": {"type": "array", "items": edit}}, "required": ["edits"]}
    )
    assert hit_for(CatalogEntry("files"), tool).signature == "agent.mcp.files.edit(edits: list[{old: str}])"


def test_search_starts_no_server_that_it_has_seen_and_finds_no_filtered_tool(project):
    project.agent().sync.search("anything")
    project.stop_daemon()
    names = [hit["name"] for hit in project.json("tools", "search", "text", "characters")]
    assert "measure" in names and "dump" not in names
    assert project.agent().sync.mcp.list().servers[0].status == "idle"


async def test_a_result_shape_is_shown_as_observed_without_its_values(project):
    agent = project.agent()
    assert "observed" not in await agent.describe("my.office.listTickets")
    await agent.mcp.my_office.list_tickets()
    [hit] = await agent.search("list_tickets", limit=1)
    for text in (hit.signature, await agent.describe("my.office.list_tickets"), await agent.describe("my.office")):
        assert "observed" in text and "votes" in text
        assert "Jammed" not in text and "example.com" not in text


async def test_mistakes_are_named(project):
    agent = project.agent()
    with pytest.raises(McpNotFoundError, match="Did you mean `photo`"):
        await agent.describe("my.office.phota")
    with pytest.raises(McpArgumentError, match="limit"):
        await agent.search("x", limit=0)
