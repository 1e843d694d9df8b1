"""Type stubs for the configured servers.

`Mcp` derives, for type checkers only, from `codemode_stubs.Servers`. So once that file is in a project,
`agent.mcp` is typed there, with no setting and no other import.
"""

import textwrap
from collections.abc import Iterator, Sequence

from codemode.base.names import RESERVED_ON_MCP, RESERVED_ON_SERVER, attributes, identifiers
from codemode.schema.notation import Notation, literal
from codemode.schema.python_parameters import read_parameters
from codemode.schema.shape import Shape
from codemode.schema.signature import tool_docstring, written_parameters
from codemode.values import CatalogEntry, McpTool

FILE_NAME = "codemode_stubs.pyi"
FIRST_LINE = "# Written by `codemode stubs`. Run that again when servers or tools change."
_HEAD = f"""{FIRST_LINE}
# ruff: noqa
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict, overload

from codemode import McpCallOptions, McpToolFunction, McpToolResult, McpToolsResult

_Call: TypeAlias = Coroutine[Any, Any, McpToolResult]

class _Server:
    name: str
    async def tools(self) -> McpToolsResult: ...
    def call(self, tool: str, arguments: Mapping[str, Any] = ..., options: McpCallOptions = ...) -> _Call: ...
    def __getitem__(self, name: str) -> McpToolFunction: ...
"""


def write_stubs(entries: Sequence[CatalogEntry]) -> str:
    """Return the text of the stub file. A server whose tools are not known is left out, and so stays untyped."""
    writer = _Writer()
    spelt = attributes([entry.name for entry in entries], RESERVED_ON_MCP)
    servers = [f"    {spelt[e.name]}: {writer.server(e)}" for e in entries if e.name in spelt and e.tools is not None]
    return "\n".join([_HEAD, *writer.definitions, "class Servers:", *(servers or ["    ..."]), ""])


def _docstring(text: str, indent: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    return textwrap.indent(f'"""{escaped}\n"""', indent)


class _Writer:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._notation = Notation(self._record, checked=True)
        self._names: set[str] = set()
        self._tool = ""

    def _name(self, hint: str) -> str:
        """Return a new class name that reads well in an error message."""
        stem = "".join(word[:1].upper() + word[1:] for word in (identifiers([hint])[hint] or "").split("_"))
        name = next(name for name in self._numbered(f"_{stem}") if name not in self._names)
        self._names.add(name)
        return name

    def _numbered(self, stem: str) -> Iterator[str]:
        yield from [stem] if stem not in ("_", "_Call", "_Server") else []
        yield from (f"{stem}{number}" for number in range(2, len(self._names) + 3))

    def server(self, entry: CatalogEntry) -> str:
        """Add the stub class for a server and its tools, and return that class's name."""
        tools = {tool.name: tool for tool in entry.tools or ()}
        spelt = attributes(list(tools), RESERVED_ON_SERVER)
        members = [f"    {word}: {self._tool_class(tools[name], entry)}" for name, word in spelt.items()]
        name = self._name(f"{entry.name}_server")
        self.definitions += [f"class {name}(_Server):", *(members or ["    ..."]), ""]
        return name

    def _tool_class(self, tool: McpTool, entry: CatalogEntry) -> str:
        """Add a class for one tool to the definitions, and return its name."""
        self._tool = tool.name
        parameters = read_parameters(tool)
        own = "self"
        while any(parameter.identifier == own for parameter in parameters.listed):
            own += "_"
        written = ", ".join([own, "/", *written_parameters(parameters, self._notation)])
        name = self._name(f"{tool.name}_tool")
        self.definitions += [
            f"class {name}(McpToolFunction):",
            "    @overload  # type: ignore[override, unused-ignore]",
            f"    def __call__({written}) -> _Call:",
            _docstring(tool_docstring(tool, entry.observed.get(tool.name)), " " * 8),
            "    @overload",
            "    def __call__(self, arguments: Mapping[str, Any], options: McpCallOptions = ..., /) -> _Call: ...",
            "",
        ]
        return name

    def _record(self, shape: Shape) -> str:
        """Add a TypedDict for an object to the definitions, and return its name. An open object is a plain Mapping."""
        if shape.open:
            return "Mapping[str, Any]"
        types = {key: self._notation(field) for key, field in shape.fields.items()}
        types.update({key: f"NotRequired[{text}]" for key, text in types.items() if key not in shape.required})
        fields = ", ".join(f"{literal(key)}: {text}" for key, text in types.items())
        name = self._name(f"{self._tool}_object")
        self.definitions += [f'{name} = TypedDict("{name}", {{{fields}}})', ""]
        return name
