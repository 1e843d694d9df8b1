"""Completes servers, tools, keyword arguments and their values, from what the daemon has stored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from codemode.base.names import fold, is_hook
from codemode.client import browse
from codemode.client.agent import Agent, session_of
from codemode.client.proxies import Mcp, McpServer, McpToolFunction, definition_of
from codemode.client.servers import Servers
from codemode_kernel.cursor import Bracket, Cursor


class Match(NamedTuple):
    text: str
    # Frontends show this beside it.
    type: str


def complete(shell: Any, do_complete: Callable[[str, int], Any], code: str, position: int | None) -> Any:
    """Answer a completion request with codemode's own matches, or leave it to IPython's `do_complete`."""
    position = len(code) if position is None else position
    cursor = Cursor(code, position, shell.user_ns)
    matches = None if cursor.in_comment else _matches(cursor, shell.user_ns)
    if matches is None:
        return do_complete(code, position)
    start = position - len(cursor.typed)
    # An editor may have closed the quote already.
    end = position + (_is_string(cursor.typed) and code[position : position + 1] == cursor.typed[0])
    details = [{"start": start, "end": end, "text": text, "type": kind, "signature": ""} for text, kind in matches]
    return {
        "status": "ok",
        "matches": [match.text for match in matches],
        "cursor_start": start,
        "cursor_end": end,
        "metadata": {"_jupyter_types_experimental": details},
    }


def _is_string(typed: str) -> bool:
    return typed[:1] in ("'", '"')


def _matches(cursor: Cursor, namespace: Mapping[str, Any]) -> list[Match] | None:
    """Return our completions at the cursor, or None to leave them to IPython."""
    last = len(cursor.tokens) - 1
    if cursor.text(last) == ".":
        return _attributes(cursor.value_before(last), cursor.typed)
    if not cursor.brackets:
        return None
    bracket = cursor.brackets[-1]
    names = _exact_names(cursor, last) if bracket.index == last else None
    if names is not None:
        return _values(names, cursor.typed) or None
    # In `tags=["a", ` the choices are still those of `tags`.
    in_list = cursor.text(bracket.index) == "[" and not bracket.items[-1] and len(cursor.brackets) > 1
    call = cursor.brackets[-2] if in_list else bracket
    tool = cursor.value_before(call.index) if cursor.text(call.index) == "(" else None
    if type(tool) is not McpToolFunction:
        return None
    return _arguments(tool, call, in_list, cursor.typed, namespace) or None


def _attributes(owner: object, typed: str) -> list[Match] | None:
    """Complete an attribute of `agent`, a server or a tool, with servers and tools first. None for any other object."""
    if not isinstance(owner, Agent | Mcp | McpServer | McpToolFunction):
        return None
    names = [name for name in dir(owner) if not is_hook(name)]
    found = [name for name in names if name.startswith(typed)] or [n for n in names if fold(n).startswith(fold(typed))]
    own = {name: "function" if callable(member) else "instance" for name, member in vars(type(owner)).items()}
    other = "function" if isinstance(owner, McpServer) else "module"
    own["name"] = "instance"
    return [Match(name, own.get(name, other)) for name in sorted(found, key=lambda name: name in own)]


def _exact_names(cursor: Cursor, opening: int) -> list[str] | None:
    """Return the names for `agent.mcp["`, `agent.mcp.server("`, `agent.servers["`, `server["` and `server.call("`."""
    method = cursor.text(opening - 1) if cursor.text(opening) == "(" and cursor.text(opening - 2) == "." else None
    if not method and cursor.text(opening) != "[":
        return None
    owner = cursor.value_before(opening - 2 if method else opening)
    if isinstance(owner, Mcp | Servers) and method in (None, "server"):
        return browse.server_names(session_of(owner))
    if isinstance(owner, McpServer) and method in (None, "call"):
        return browse.tool_names(session_of(owner), owner.name)
    return None


def _values(values: list[Any], typed: str) -> list[Match]:
    """Return the values, as Python literals, that start with what has been typed."""
    from codemode.schema.notation import literal

    written = [repr(value) if typed.startswith("'") else literal(value) for value in values]
    return [Match(text, "value") for text in dict.fromkeys(written) if text.lower().startswith(typed.lower())]


def _arguments(
    tool: McpToolFunction, call: Bracket, in_list: bool, typed: str, namespace: Mapping[str, Any]
) -> list[Match]:
    """Complete inside a tool's call: the names of unused parameters, or the allowed values of the current one."""
    from codemode.schema.python_parameters import read_parameters

    found = definition_of(tool, browse.KEYSTROKE_S)
    parameters = read_parameters(found).listed if found else []
    *earlier, current = [[token[0] for token in item] for item in call.items]
    current = current[:-1] if in_list else current
    keywords = {fold(item[0]) for item in earlier if item[1:2] == ["="]}
    unused = [
        parameter for parameter in parameters[len(earlier) - len(keywords) :] if fold(parameter.name) not in keywords
    ]
    if current[1:] == ["="]:
        wanted = [parameter for parameter in parameters if fold(parameter.name) == fold(current[0])]
    elif current:
        return []
    elif _is_string(typed) or in_list:
        wanted = [] if keywords else unused[:1]
    else:
        names = [f"{p.identifier}=" for p in unused if p.identifier and fold(p.name).startswith(fold(typed))]
        variables = sorted(name for name in namespace if name.startswith(typed)) if typed and names else []
        return [*(Match(name, "param") for name in names), *(Match(name, "instance") for name in variables)]
    shapes = [choice for parameter in wanted for choice in parameter.shape.choices()]
    if in_list:
        shapes = [choice for shape in shapes if shape.kind == "list" for choice in shape.parts[0].choices()]
    return _values([v for shape in shapes for v in ((True, False) if shape.name == "bool" else shape.values)], typed)
