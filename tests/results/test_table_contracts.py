"""A contract's `table` and `paging`, and the arguments that a table gives, through a real daemon."""

import ipaddress
import sys

import polars
import pyarrow
import pytest

from codemode import McpPagingError
from support.servers import HERE

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
NAMES = [f"name{number}" for number in range(7)]
OWN = {"unheard_of": {"table": {"rows": "mine"}, "paging": {"cursor": "at", "next": "bookmark"}}}


def lookalike(name="unknown", **entry):
    return {"command": sys.executable, "args": ["-S", str(HERE / "lookalike_server.py"), name], **entry}


@pytest.mark.parametrize(
    ("server", "tool", "column"),
    [
        ("Slack MCP Server", "conversations_history", "Text"),
        ("Redis MCP Server", "scan_keys", "value"),
        ("Notion API", "API-post-search", "id"),
        ("airtable-mcp-server", "list_comments", "id"),
        ("Atlassian MCP", "jira_search", "id"),
        ("github-mcp-server", "list_issues", "id"),
        ("chroma", "chroma_get_documents", "ids"),
        ("chroma", "chroma_list_collections", "value"),
    ],
)
async def test_a_shipped_contract_turns_pages(configure, server, tool, column):
    frame = (await configure({"s": lookalike(server)}).mcp.s[tool].pages()).to_frame()
    assert (list(frame[column]), frame.attrs["completeness"]) == (NAMES, "complete")


@pytest.mark.parametrize(
    ("server", "tool", "column"),
    [
        ("mysql_mcp_server", "execute_sql", "name"),
        ("Google Spreadsheet", "get_sheet_data", "name"),
        ("snowflake", "read_query", "NAME"),
    ],
)
async def test_a_shipped_contract_reads_a_table(configure, server, tool, column):
    assert list((await configure({"s": lookalike(server)}).mcp.s[tool]()).to_frame()[column]) == NAMES


async def test_a_contracts_types_hold_on_every_page(configure):
    history = configure({"s": lookalike("Slack MCP Server")}).mcp.s.conversations_history
    assert [page.to_frame()["MsgID"][0] async for page in history.pages()] == [f"1767225600.{n}5" for n in (0, 3, 6)]


async def test_a_shipped_contract_can_be_turned_off(configure):
    result = await configure({"s": lookalike("mysql_mcp_server", contract=False)}).mcp.s.execute_sql()
    with pytest.raises(ValueError, match="prose"):
        result.to_frame()


async def test_a_user_adds_a_server_in_its_entry_or_for_one_call(configure):
    mcp = configure({"bare": lookalike(), "known": lookalike(contract=OWN)}).mcp
    with pytest.raises(McpPagingError):
        await mcp.bare.unheard_of.pages()
    for tool in (mcp.known.unheard_of, mcp.bare.unheard_of.with_options(contract=OWN)):
        assert list((await tool.pages()).to_frame()["id"]) == NAMES
        assert list((await tool()).to_frame()["id"]) == NAMES[:3]
        assert list((await tool.map(["0", "3", "6"])).concat()["id"]) == NAMES


async def test_a_float_for_text_is_warned_of_once(configure):
    echo = configure({"s": lookalike()}).mcp.s.echo
    await echo(price=3.1)
    with pytest.warns(UserWarning, match=r'`version`.*"types"'):
        await echo(version=3.1)
    await echo(version=3.2)


async def test_an_integer_that_a_server_may_round_is_warned_of_once(configure):
    echo = configure({"s": lookalike()}).mcp.s.echo
    await echo(id=2**53)
    with pytest.warns(UserWarning, match=r"past 2\*\*53") as said:
        await echo.map([{"id": 2**60 + number} for number in range(5)])
    assert len(said) == 1


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (polars.Series([1, None]), [1, None]),
        (pyarrow.chunked_array([[1], [2]]), [1, 2]),
        (ipaddress.ip_interface("10.0.0.1/8"), "10.0.0.1/8"),
    ],
)
async def test_a_column_or_a_cell_as_an_argument(configure, value, sent):
    assert (await configure({"s": lookalike()}).mcp.s.echo(items=value)).data == {"items": sent}


async def test_an_arrow_table_as_an_argument_and_as_the_rows_of_a_map(configure):
    echo, table = configure({"s": lookalike()}).mcp.s.echo, pyarrow.table({"id": [1, 2]})
    assert (await echo(items=table)).data == {"items": table.to_pylist()}
    assert [result.data for result in await echo.map(table)] == table.to_pylist()
