"""Code mode's `search`: what a model is told of the servers, their tools and the rest."""

from __future__ import annotations

import re
from collections import Counter

from codemode.base.names import RESERVED_ON_MCP, RESERVED_ON_SERVER, fold, snake_case
from codemode.base.text import one_line
from codemode.client import catalog
from codemode.client.session import Session
from codemode.errors import McpNotFoundError
from codemode.repl.output import safe_excerpt
from codemode.schema.signature import accessor, accessors
from codemode.values import CatalogEntry
from codemode.wire import operations as ops

_HITS = 8
_MAX_REPLY_CHARS = 12_000
_OVERVIEW_CHARS = 6000
_VERBS = ("get", "list", "create", "add", "update", "delete", "set")

# What a cell can do besides calls, each by the words that ask for it.
_HOW_TO = {
    "map|batch|bulk|retr(y|ies)": "df = (await tool.map(rows, retries=3)).to_frame()  "
    "# rows: dicts, a frame, or values for the one required parameter; df adds results and `error`",
    "pages|paginat.*": "df = (await tool.pages(**arguments)).to_frame()  # all pages of a tool that has them",
    "jobs?|resum.*": 'async with agent.job("name"): ...  # run again, even days later, it skips what is done',
    "plan|dry.run": "async with agent.plan() as plan: ...  # collects writes; `await plan.apply()` sends them",
    "resources?": 's = agent.servers["name"]  # await s.resources() lists all, each with .uri and .name; '
    "await s.read_resource(uri) gives a list, each with .text or .blob",
    "prompts?": "[m.text for m in (await s.get_prompt(name, {...})).messages]  # await s.prompts() lists all",
    "images?|attachments?": 'paths = r.save("folder/")  # writes its images and files; r.files[0].data is bytes',
    "download|send.* user": 'agent.send_file("report.csv")  # hands a file in the working folder to the user',
    "skills?|reus.*": "await agent.skills.save(function)  # keeps a working function; later, agent.skills.NAME(...)",
}
_GUIDE = "\n".join(["\nIn a cell, besides calls:", *_HOW_TO.values()])


async def search(session: Session, query: str) -> str:
    """Answer a model's search as text.

    An empty query gives an overview, and an exact `server` or `server.tool` its description. Anything else is searched
    for, one line at a time, among tools, resources, prompts and skills.
    """
    queries = [line.strip() for line in query.splitlines() if line.strip()]
    if not queries:
        return await _overview(session)
    described = await _describe_exact(session, queries[0]) if len(queries) == 1 else None
    if described:
        more = f"\n[For all of it, print slices of `await agent.describe({queries[0]!r})` in a cell.]"
        return safe_excerpt(described, _MAX_REPLY_CHARS) + (more if len(described) > _MAX_REPLY_CHARS else "")
    pages = await _describe_all(session, queries) if len(queries) > 1 else []
    if pages:
        return safe_excerpt("\n\n".join(pages), _MAX_REPLY_CHARS)
    found = await catalog.search(session, queries, _HITS if len(queries) == 1 else 5)
    sendable = [line[:4000].encode(errors="replace").decode() for line in queries]
    others = await session.request(ops.SearchOthers(sendable))
    if others and all(line.removeprefix("agent.").startswith("skills.") for line in queries):
        return safe_excerpt("\n".join(map(repr, others)), _MAX_REPLY_CHARS)
    is_one_word = len(queries) == 1 and " " not in queries[0]
    if is_one_word and [fold(hit.name) for hit in found.hits].count(fold(queries[0])) == 1:
        best = found.hits[0]
        whole = await catalog.describe(session, f"{best.server}.{best.name}")
        # One plain word may be meant as a keyword, so the other hits still follow.
        rest = [*found.hits[1:], *others] if queries[0].isalpha() else []
        return safe_excerpt("\n".join([whole, *map(repr, rest), *found.gaps()]), _MAX_REPLY_CHARS)
    how_to = [line for words, line in _HOW_TO.items() if re.search(rf"\b({words})\b", query[:4000], re.IGNORECASE)]
    if not (found.hits or others or how_to):
        return f"No tool matches. Try other words.\n{await _overview(session)}"
    # A skill that fits does the whole task.
    hits = [*(hit for hit in others if hit.is_skill), *found.hits, *(hit for hit in others if not hit.is_skill)]
    return safe_excerpt("\n".join([*map(repr, hits), *how_to, *(f"[{gap}]" for gap in found.gaps())]), _MAX_REPLY_CHARS)


async def _describe_exact(session: Session, name: str) -> str | None:
    """Describe `name` if it is exactly a `server` or a `server.tool`. Otherwise return None."""
    servers = [server.name for server in (await session.request(ops.ListServers())).servers]
    try:
        catalog.split_name(name, servers)
        return await catalog.describe(session, name)
    except McpNotFoundError:
        return None


async def _describe_all(session: Session, names: list[str]) -> list[str]:
    """Describe each name if all are exactly `server` or `server.tool`. Otherwise return an empty list."""
    pages = []
    for name in names:
        page = await _describe_exact(session, name)
        if not page:
            return []
        pages.append(page)
    return pages


async def _overview(session: Session) -> str:
    """List the servers with their tools' names, the saved skills, and what else a cell can do."""
    entries = await catalog.read_catalog(session, discover=True)
    if not entries:
        where = "" if session.user else f" (to {session.config.path})"
        return f"No servers are available. The user can add one with `codemode servers add`{where}."
    width = max(_OVERVIEW_CHARS // len(entries) - 25, 0)
    lines = ["Servers, as agent.mcp.<server>. Search for a server's name to see its signatures."]
    for entry in entries:
        if entry.tools is None:
            lines.append(f"{_spelt(entry)}: unavailable. {one_line(entry.error or 'It has not answered yet.', 200)}")
            continue
        about = one_line(_tool_names(entry), min(width, 300)) if width > 10 else ""
        lines.append(f"{_spelt(entry)} ({len(entry.tools)} tools) {about}".strip())
    if skills := await session.request(ops.NameSkills(for_cells=True)):
        lines.append(f"Saved skills, which search describes: {one_line(', '.join(skills), 600)}")
    return safe_excerpt("\n".join(lines), _MAX_REPLY_CHARS - len(_GUIDE)) + _GUIDE


def roster(entries: list[CatalogEntry], room: int) -> str:
    """List the servers' names, each with as much description as fits, in at most `room` characters."""
    if not entries:
        return ""
    names = [one_line(_spelt(entry), 40) for entry in entries]
    left = room - len(f"Servers: {', '.join(names)}.")
    if left < 0:
        while True:
            text = f"Servers: {', '.join(names)} and {len(entries) - len(names)} more."
            if len(text) <= room:
                return text
            names = names[: min(len(names) - 1, room // 3)]
    width = min(left // len(entries) - len(" ()"), 70)
    about = [_few_words(entry, width) if width >= 10 else "" for entry in entries]
    listed = (f"{name} ({words})" if words else name for name, words in zip(names, about, strict=True))
    return f"Servers: {', '.join(listed)}."


def _few_words(entry: CatalogEntry, width: int) -> str:
    """Summarise a server in `width` characters: the start of its instructions, or common words in its tools' names."""
    sentence = one_line(entry.instructions or "", 200).lstrip("# ").partition(". ")[0].rstrip(".")
    if 0 < len(sentence) <= width:
        return sentence
    if not entry.tools:
        return one_line(entry.origin or "", width) if entry.origin != entry.name else ""
    # What its tools are about, by the commonest words in their names.
    words = Counter(word for tool in entry.tools for word in re.findall(r"[^\W_]{3,}", snake_case(tool.name)))
    chosen: list[str] = []
    singular = entry.name.lower().removesuffix("s")
    for word, _ in words.most_common(30):
        is_informative = word not in (*_VERBS, singular, f"{singular}s")
        if is_informative and len(", ".join([*chosen, word])) <= width:
            chosen.append(word)
    return ", ".join(chosen)


def _spelt(entry: CatalogEntry) -> str:
    """Return a server's name as it is written after `agent.mcp`."""
    return accessor(entry.name, RESERVED_ON_MCP).removeprefix(".")


def _tool_names(entry: CatalogEntry) -> str:
    spelt = accessors([tool.name for tool in entry.tools or ()], RESERVED_ON_SERVER).values()
    return ", ".join(attribute.removeprefix(".") for attribute in spelt)
