import pytest

from codemode.values import CatalogEntry, McpTool
from codemode_daemon.catalog.search import Index

INDEX = Index(
    [
        CatalogEntry(
            "tracker",
            tools=[
                McpTool("createIssue", description="Open an issue."),
                McpTool("list-teams", description="Every team, and the issues that it may create."),
                McpTool("odd", input_schema={"properties": ["not", "a", "mapping"]}),
            ],
        ),
        CatalogEntry(
            "disk",
            tools=[
                McpTool("delete_directory"),
                McpTool("read_sheet", description="Read an Excel workbook."),
                McpTool("convert", input_schema={"properties": {"unit": {"enum": ["celsius", 3]}}}),
            ],
        ),
        CatalogEntry("sky", tools=[McpTool("forecast", description="查询城市天气预报"), McpTool("about")]),
        CatalogEntry("memory", tools=[McpTool("add_observations")]),
        CatalogEntry("unseen"),
    ]
)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("creating issues", "createIssue"),
        ("remove a folder", "delete_directory"),
        ("what is in ~/teams/issues.xlsx", "read_sheet"),
        ("celsius", "convert"),
        ("remember facts", "add_observations"),
        ("明天的天气", "forecast"),
        ("tracker.list_teams", "list-teams"),
        ("about", "about"),
    ],
)
def test_the_best_tool_comes_first(query, best):
    assert INDEX.search(query, 3)[0][1].name == best


def test_nothing_matches_unrelated_words():
    assert INDEX.search("zebra", 5) == INDEX.search("", 5) == Index([]).search("issue", 5) == []


def test_the_limit_holds():
    assert len(INDEX.search("tracker", 2)) == 2
