"""Measures search's recall and speed: python benchmarks/search.py CATALOG_FOLDER

The folder holds tools.json (server name to tool definitions) and tasks.json (question, steps, tools).
"""

import json
import statistics
import sys
import time
from pathlib import Path

import msgspec

from codemode.values import CatalogEntry, McpTool
from codemode_daemon.catalog.search import Index


def read_catalog(folder: Path) -> list[CatalogEntry]:
    servers = json.loads((folder / "tools.json").read_text())
    return [
        CatalogEntry(name, tools=[msgspec.convert(without_nulls(tool), McpTool) for tool in tools])
        for name, tools in servers.items()
    ]


def without_nulls(tool: dict) -> dict:
    return {key: value for key, value in tool.items() if value is not None}


def recall(index: Index, queries: list[str], limit: int, needed: list[str]) -> float:
    found = {tool.name for query in queries for _, tool in index.search(query, limit)}
    return len(found & set(needed)) / len(set(needed))


def main(folder: Path) -> None:
    entries = read_catalog(folder)
    tasks = json.loads((folder / "tasks.json").read_text())
    started = time.perf_counter()
    index = Index(entries)
    built_ms = (time.perf_counter() - started) * 1000
    times_ms = []
    for task in tasks:
        started = time.perf_counter()
        index.search(task["question"], 10)
        times_ms.append((time.perf_counter() - started) * 1000)
    by_question = statistics.mean(recall(index, [task["question"]], 10, task["tools"]) for task in tasks)
    by_step = statistics.mean(recall(index, task["steps"], 5, task["tools"]) for task in tasks)
    print(f"{sum(len(entry.tools) for entry in entries)} tools, {len(entries)} servers, {len(tasks)} tasks")
    print(f"recall, question as the query, top 10:   {by_question:.3f}")
    print(f"recall, each step as a query, top 5 each: {by_step:.3f}")
    print(f"one query: median {statistics.median(times_ms):.2f} ms, slowest {max(times_ms):.2f} ms")
    print(f"building the index: {built_ms:.0f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
