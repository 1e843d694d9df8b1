"""What a skill's source says of it. A cell wrote it, so it is parsed and nothing more."""

import ast
import warnings
from typing import NamedTuple

from codemode.base.names import RESERVED_ON_MCP, RESERVED_ON_SERVER
from codemode.base.text import one_line
from codemode.errors import McpArgumentError

MAX_SOURCE_CHARS = 100_000
_Path = tuple[str, ...]


class Outline(NamedTuple):
    name: str
    signature: str
    doc: str
    # Each server and tool, as it is spelt there.
    calls: list[tuple[str, str]]


def outline_of(source: str) -> Outline:
    """Parse a skill's name, signature, docstring and calls.

    Raises McpArgumentError unless it is imports and one function.
    """
    if len(source) > MAX_SOURCE_CHARS:
        raise McpArgumentError(f"A skill may have {MAX_SOURCE_CHARS:,} characters. Split it into several.")
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
        match [statement for statement in body if not isinstance(statement, ast.Import | ast.ImportFrom)]:
            case [ast.FunctionDef() | ast.AsyncFunctionDef() as function]:
                start = "await " if isinstance(function, ast.AsyncFunctionDef) else ""
                returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
                signature = f"{start}agent.skills.{function.name}({ast.unparse(function.args)}){returns}"
                doc = (ast.get_docstring(function) or "").encode(errors="replace").decode()
                return Outline(function.name, one_line(signature, 500), doc, _calls(function))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise McpArgumentError(f"This is not Python that can be a skill: {one_line(str(error), 200)}.") from None
    raise McpArgumentError("A skill is one function, after any imports. Move the rest into the function.")


def _calls(function: ast.AST) -> list[tuple[str, str]]:
    """List the servers and tools that a function names."""
    # Also through a local name, as in `crm = agent.mcp.crm`.
    known: dict[str, _Path] = {"agent": ()}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)], value) if path := _path(value, known):
                known[name] = path
    found = set()
    for node in ast.walk(function):
        match _path(node, known):
            case ("mcp", server, tool) if server not in RESERVED_ON_MCP and tool not in RESERVED_ON_SERVER:
                found.add((server, tool))
    return sorted(found)


def _path(node: ast.AST, known: dict[str, _Path], depth: int = 6) -> _Path | None:
    """Return the path after `agent`, such as ("mcp", "x", "y") for `agent.mcp.x.y`, however that is written."""
    match node:
        case ast.Name(name):
            return known.get(name)
        case (
            ast.Attribute(owner, str(step))
            | ast.Subscript(owner, ast.Constant(str(step)))
            | ast.Call(ast.Attribute(owner, "call" | "server"), [ast.Constant(str(step)), *_])
        ) if depth:
            before = _path(owner, known, depth - 1)
            if before is not None:
                return before if (*before, step) == ("sync",) else (*before, step)
    return None
