"""What completion, help and display know about servers. They cannot await, and must never hang."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import weakref
from collections.abc import Callable
from typing import Any

from codemode.base import names
from codemode.base.text import inert, one_line
from codemode.client.session import Session
from codemode.errors import McpError
from codemode.values import CatalogEntry, McpServersResult, McpTool
from codemode.wire import operations as ops

# JupyterLab drops a completion that takes a second.
KEYSTROKE_S = 0.7
HELP_S = 15.0
_GIVE_UP_S = 60.0
_STILL_STARTING = "It is still starting. Try again in a moment."


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


def within(wait_s: float, work: Callable[[], object]) -> None:
    """Wait only so long for `work`, which goes on by itself, and whose failure does not matter."""

    def quietly() -> None:
        with contextlib.suppress(McpError):
            work()

    _start(quietly).join(wait_s)


class _Lookup:
    """One request to the daemon, and its latest answer. However often Tab is pressed, it is under way only once."""

    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.answer: Any = None
        self.error: str | None = None


_lookups: weakref.WeakKeyDictionary[Session, dict[str | None, _Lookup]] = weakref.WeakKeyDictionary()


def _ask(session: Session, server: str | None, wait_s: float) -> _Lookup:
    """Ask the daemon for a server's catalog, or for the servers, in a thread. Wait at most `wait_s` for the answer."""
    lookup = _lookups.setdefault(session, {}).setdefault(server, _Lookup())
    op: ops.Op[Any] = ops.ListServers() if server is None else ops.ReadCatalog(server, discover=True)

    def fetch() -> None:
        try:
            lookup.answer, lookup.error = session.request_blocking(op, _GIVE_UP_S), None
        except McpError as error:
            lookup.answer, lookup.error = None, str(error)

    if not (lookup.thread and lookup.thread.is_alive()):
        lookup.thread = _start(fetch)
    lookup.thread.join(wait_s)
    return lookup


def servers(session: Session, wait_s: float) -> McpServersResult | str:
    """Return the servers, or why they are not known."""
    lookup = _ask(session, None, wait_s)
    if lookup.answer is None:
        return lookup.error or "The daemon is still starting. Try again in a moment."
    known: McpServersResult = lookup.answer
    return known


def catalog(session: Session, server: str, wait_s: float) -> CatalogEntry:
    """Return what is stored about a server. Only one that has never been listed is started."""
    lookup = _ask(session, server, wait_s)
    if lookup.answer:
        entry: CatalogEntry = lookup.answer[0]
        return entry
    return CatalogEntry(server, error=lookup.error or _STILL_STARTING)


def server_names(session: Session) -> list[str]:
    known = servers(session, KEYSTROKE_S)
    return _names_in_file(session) if isinstance(known, str) else [server.name for server in known.servers]


def _names_in_file(session: Session) -> list[str]:
    """Read the servers' names from the config file, for Tab completion before the daemon is up.

    The list is empty under a profile, since only the daemon can apply one.
    """
    from codemode.config.document import load_document
    from codemode.config.sections import find_sections

    with contextlib.suppress(McpError):
        document = None if session.profile_socket or session.profile else load_document(session.config.path)
        if document:
            return [name for section in find_sections(document.path, document.parse()) for name in section.entries]
    return []


def tool_names(session: Session, server: str) -> list[str]:
    return [tool.name for tool in catalog(session, server, KEYSTROKE_S).tools or ()]


def tool_in(entry: CatalogEntry, spelling: str) -> McpTool | None:
    """Return the tool that a spelling means, or None if there is none or it is ambiguous."""
    tools = {tool.name: tool for tool in entry.tools or ()}
    try:
        return tools.get(names.resolve(spelling, tools) or "")
    except names.AmbiguousNameError:
        return None


def tool_help(session: Session, server: str, spelling: str, wait_s: float) -> str:
    """Return the help text for one tool, or a sentence that says why there is none."""
    from codemode.schema.signature import describe_tool

    entry = catalog(session, server, wait_s)
    siblings = [tool.name for tool in entry.tools or ()]
    if tool := tool_in(entry, spelling):
        return describe_tool(entry.name, tool, entry.observed.get(tool.name), siblings=siblings)
    if entry.tools is None:
        return unknown_tools(entry)
    return inert(f"`{entry.name}` has no tool `{spelling}`.{names.suggestion(spelling, siblings)}")


def server_help(session: Session, server: str, wait_s: float) -> str:
    """Return a server's help text: its instructions, and a signature and summary for each tool."""
    from codemode.schema.signature import one_line_signature

    entry = catalog(session, server, wait_s)
    if entry.tools is None:
        return unknown_tools(entry)
    siblings = [tool.name for tool in entry.tools]
    lines = [f"Server `{entry.name}`", "", *([entry.instructions.strip(), ""] if entry.instructions else [])]
    for tool in entry.tools:
        lines.append(one_line_signature(tool, entry.observed.get(tool.name), siblings=siblings))
        if tool.description:
            lines.append(f"    {one_line(tool.description, 110)}")
    return inert("\n".join(lines))


def unknown_tools(entry: CatalogEntry) -> str:
    return inert(f"The tools of `{entry.name}` are not known. {entry.error or _STILL_STARTING}")
