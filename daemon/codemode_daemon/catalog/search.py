"""Ranks tools against a query: BM25F over each tool's fields, helped by how well its whole server matches."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from codemode.base.names import fold
from codemode.values import CatalogEntry, McpTool
from codemode_daemon.catalog.terms import query_terms, terms

_MAX_TEXT = 4000
_MAX_PARAMETERS = 200
# Once this much of one server's text is indexed, its further tools are known by the start of each field.
_MAX_SERVER_TEXT = 2_000_000
_BRIEF_TEXT = 80
# BM25's usual constants: how soon repeats stop counting, and how much a long field is discounted.
_K1, _B = 1.2, 0.75
# Name, server's name, first line of the description, the rest of it, parameter names, parameter descriptions.
_FIELD_WEIGHTS = (3.0, 1.0, 1.5, 0.5, 0.7, 0.3)
_SERVER_SHARE = 0.3
# A long request often needs several servers, so each further hit from one server loses this much for each term.
_CROWDING, _MAX_CROWDING = 0.003, 0.07


class _Ranker:
    """BM25F over documents that are each a list of terms for every field."""

    def __init__(self, documents: Sequence[Sequence[list[str]]], weights: Sequence[float]) -> None:
        count = len(documents)
        means = [max(1.0, sum(len(fields[at]) for fields in documents) / max(1, count)) for at in range(len(weights))]
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for number, fields in enumerate(documents):
            frequencies: dict[str, float] = defaultdict(float)
            for field, weight, mean in zip(fields, weights, means, strict=True):
                for term, repeats in Counter(field).items():
                    frequencies[term] += weight * repeats / (1 - _B + _B * len(field) / mean)
            for term, frequency in frequencies.items():
                self._postings[term][number] = frequency / (_K1 + frequency)
        self._count = count

    def scores(self, query: dict[str, float]) -> dict[int, float]:
        """Return each matching document's score, as a share of the best."""
        scores: dict[int, float] = defaultdict(float)
        for term, weight in query.items():
            postings = self._postings.get(term, {})
            rarity = math.log(1 + (self._count - len(postings) + 0.5) / (len(postings) + 0.5))
            for number, strength in postings.items():
                scores[number] += weight * rarity * strength
        best = max(scores.values(), default=1.0)
        return {number: score / best for number, score in scores.items()}


def _parameter_text(schema: Any) -> Iterator[str]:
    """Yield the searchable text of one parameter: its description and its allowed values."""
    if isinstance(schema, dict):
        choices = schema.get("enum")
        for text in [schema.get("description"), *(choices[:50] if isinstance(choices, list) else ())]:
            if isinstance(text, str):
                yield text[:_MAX_TEXT]


def _texts(server: str, tool: McpTool) -> tuple[str, ...]:
    """Return a tool's text for each field, in the order of `_FIELD_WEIGHTS`."""
    properties = tool.input_schema.get("properties")
    parameters = dict(itertools.islice(properties.items(), _MAX_PARAMETERS)) if isinstance(properties, dict) else {}
    summary, _, rest = tool.description.strip()[:_MAX_TEXT].replace(". ", ".\n", 1).partition("\n")
    details = " ".join(text for schema in parameters.values() for text in _parameter_text(schema))
    return tool.name, server, f"{tool.title or ''} {summary}", rest, " ".join(parameters), details


def _documents(entry: CatalogEntry) -> Iterator[list[list[str]]]:
    """Yield the terms of each field, for each tool."""
    indexed = 0
    for tool in entry.tools or ():
        width = _MAX_TEXT if indexed < _MAX_SERVER_TEXT else _BRIEF_TEXT
        texts = [text[:width] for text in _texts(entry.name, tool)]
        indexed += sum(map(len, texts))
        yield [terms(text) for text in texts]


class Index:
    """The tools of some servers, ready to be searched. It never changes: build another when they do."""

    def __init__(self, entries: Sequence[CatalogEntry]) -> None:
        self._tools: list[tuple[int, CatalogEntry, McpTool]] = []
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._namesakes: dict[tuple[str, str], list[str]] = defaultdict(list)
        tools: list[list[list[str]]] = []
        servers: list[list[list[str]]] = []
        for place, entry in enumerate(entries):
            own = list(_documents(entry))
            for tool in entry.tools or ():
                for name in {fold(tool.name), fold(entry.name + tool.name)} - {""}:
                    self._by_name[name].append(len(self._tools))
                self._namesakes[entry.name, fold(tool.name)].append(tool.name)
                self._tools.append((place, entry, tool))
            tools += own
            about = terms((entry.instructions or "")[:_MAX_TEXT])
            about += [term for fields in own for term in (*fields[0], *fields[2])]
            servers.append([terms(entry.name), about])
        self._tool_ranker = _Ranker(tools, _FIELD_WEIGHTS)
        self._server_ranker = _Ranker(servers, (3.0, 1.0))

    def namesakes(self, server: str, tool: str) -> list[str]:
        """Return at most two tools that are spelt like `tool`: enough to show whether its alias is ambiguous."""
        return self._namesakes[server, fold(tool)][:2]

    def search(self, query: str, limit: int) -> list[tuple[CatalogEntry, McpTool]]:
        """Return the best tools for `query`, best first. A tool that the query names comes before all others."""
        wanted = query_terms(query[:_MAX_TEXT])
        servers = self._server_ranker.scores(wanted)
        scores = {
            number: (1 - _SERVER_SHARE) * score + _SERVER_SHARE * servers.get(self._tools[number][0], 0.0)
            for number, score in self._tool_ranker.scores(wanted).items()
        }
        seen: Counter[int] = Counter()
        discount = 1 - min(_MAX_CROWDING, _CROWDING * sum(wanted.values()))
        for number in sorted(scores, key=lambda number: (-scores[number], number)):
            place = self._tools[number][0]
            scores[number] *= discount ** seen[place]
            seen[place] += 1
        for number in self._by_name.get(fold(query), ()):
            scores[number] = math.inf
        ranked = sorted(scores, key=lambda number: (-scores[number], number))
        return [self._tools[number][1:] for number in ranked[:limit]]
