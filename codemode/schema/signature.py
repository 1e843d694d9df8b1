"""The one renderer of a tool's signature and help, for notebooks, the command line, search and stubs."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Collection, Iterator

from codemode.base.names import RESERVED_ON_MCP, RESERVED_ON_SERVER, attributes
from codemode.base.text import inert, one_line
from codemode.schema.notation import Notation, literal, outline
from codemode.schema.python_parameters import PythonParameter, PythonParameters, read_parameters
from codemode.schema.references import Schema
from codemode.schema.shape import NO_DEFAULT, Shape, read_shape
from codemode.values import CatalogEntry, McpTool, SearchHit

_BRIEF = Notation(max_literals=12)
_NESTED = Notation(lambda shape: one_line(outline(shape), 300), max_literals=12)
_FULL = Notation(max_literals=200)
_LINE_WIDTH = 100
_MAX_RESULT_CHARS = 2000


def accessors(names: Collection[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Map each name to how Python code reaches it: `.get_sum` or `["call"]`."""
    spelt = attributes(names, reserved)
    return {name: f".{spelt[name]}" if name in spelt else f"[{literal(name)}]" for name in names}


def accessor(name: str, reserved: Collection[str] = (), siblings: Collection[str] = ()) -> str:
    """Return how Python code reaches one name. Only `siblings` can show that an alias is ambiguous."""
    if name.isidentifier() and not keyword.iskeyword(name) and name not in reserved:
        siblings = ()
    return accessors({name, *siblings}, reserved)[name]


def call_path(server: str, tool: str, siblings: Collection[str] = ()) -> str:
    """Write how Python reaches a tool, such as `agent.mcp.files.read_text_file`."""
    return f"agent.mcp{accessor(server, RESERVED_ON_MCP)}{accessor(tool, RESERVED_ON_SERVER, siblings)}"


def _default(parameter: PythonParameter) -> str:
    written = "..." if parameter.shape.default is NO_DEFAULT else literal(parameter.shape.default)
    return written if len(written) <= 40 else "..."


def written_parameters(parameters: PythonParameters, notation: Notation = _BRIEF) -> list[str]:
    """Write each parameter as it would stand between the brackets of a `def`."""
    written: list[str] = []
    for parameter in parameters.named:
        if parameter.keyword_only and "*" not in written:
            written.append("*")
        default = "" if parameter.required else f" = {'...' if notation.checked else _default(parameter)}"
        written.append(f"{parameter.identifier}: {notation(parameter.shape)}{default}")
    if parameters.rest:
        written.append(f"**{parameters.rest}: Any")
    return written


def result_shape(tool: McpTool, observed: Schema | None = None) -> Shape | None:
    """Return the shape of `result.data`: as the tool declares it, or else as it has been seen."""
    if not tool.output_schema:
        return read_shape(observed) if observed else None
    shape = read_shape(tool.output_schema)
    return shape.fields["result"] if list(shape.fields) == ["result"] else shape


def _parsed_outline(observed: Schema | None, width: int) -> str | None:
    """Return the shape of `result.parse()`, where `.data` has been seen to be text with data in it."""
    parsed = observed.get("contentSchema") if isinstance(observed, dict) else None
    return one_line(outline(read_shape(parsed)), width) if parsed else None


def one_line_signature(
    tool: McpTool, observed: Schema | None = None, *, siblings: Collection[str] = (), nested: bool = False
) -> str:
    """Write a signature such as `get_sum(a: float, b: float)`, with the shape of `.data` where it is known.

    `nested` writes out the fields of a parameter that is an object.
    """
    parameters = written_parameters(read_parameters(tool), _NESTED if nested else _BRIEF)
    name = accessor(tool.name, RESERVED_ON_SERVER, siblings).removeprefix(".")
    shape = result_shape(tool, observed)
    result = f" -> .data: {one_line(outline(shape), 200)}" if shape else ""
    if parsed := _parsed_outline(observed, 200):
        result += f"; .parse(): {parsed}"
    return inert(f"{name}({', '.join(parameters)}){result}")


def hit_for(entry: CatalogEntry, tool: McpTool, siblings: Collection[str] | None = None) -> SearchHit:
    """Return a tool as a search hit. `siblings` are the names that its alias could clash with: by default, all."""
    siblings = [other.name for other in entry.tools or ()] if siblings is None else siblings
    observed = entry.observed.get(tool.name)
    if tool.output_schema and "contentSchema" not in (observed or {}):
        observed = None
    call = one_line_signature(tool, observed, siblings=siblings, nested=True)
    path = f"agent.mcp{accessor(entry.name, RESERVED_ON_MCP)}{'' if call.startswith('[') else '.'}{call}"
    marked = f"{path} (observed)" if observed else path
    opening = (tool.description.strip() or tool.title or "").partition("\n\n")[0]
    return SearchHit(entry.name, tool.name, inert(marked), one_line(opening, 160))


class _Source(str):
    """Text that `inspect` shows without quotes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def python_signature(tool: McpTool) -> inspect.Signature:
    """Build the `inspect.Signature` of a tool, for `help` and editors."""
    parameters = read_parameters(tool)
    written = []
    for parameter in parameters.named:
        default = _Source("...") if _default(parameter) == "..." else parameter.shape.default
        written.append(
            inspect.Parameter(
                parameter.identifier or "",
                inspect.Parameter.KEYWORD_ONLY if parameter.keyword_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=inspect.Parameter.empty if parameter.required else default,
                annotation=_annotation(_BRIEF(parameter.shape)),
            )
        )
    if parameters.rest:
        written.append(inspect.Parameter(parameters.rest, inspect.Parameter.VAR_KEYWORD))
    return inspect.Signature(written, return_annotation=_Source("McpToolResult"))


def _annotation(text: str) -> object:
    return {"str": str, "int": int, "float": float, "bool": bool, "list": list, "dict": dict}.get(text) or _Source(text)


def hints(tool: McpTool) -> list[str]:
    """Return what the server says about the tool's effects."""
    annotations = tool.annotations or {}
    if annotations.get("readOnlyHint") is True:
        return ["read-only"]
    return [word for word in ("destructive", "idempotent") if annotations.get(f"{word}Hint") is True]


def describe_tool(server: str, tool: McpTool, observed: Schema | None = None, *, siblings: Collection[str] = ()) -> str:
    """Return the full help: how to call the tool, and then `tool_docstring`."""
    path = f"await {call_path(server, tool.name, siblings)}"
    written = written_parameters(read_parameters(tool))
    call = f"{path}({', '.join(written)})"
    if len(call) > _LINE_WIDTH and written:
        call = "\n".join([f"{path}(", *(f"    {parameter}," for parameter in written), ")"])
    return f"{inert(call)}\n\n{tool_docstring(tool, observed)}"


def tool_docstring(tool: McpTool, observed: Schema | None = None) -> str:
    """Write a tool's docstring: its description, hints, parameters and result."""
    sections = [_dedented(tool.description or tool.title or "").strip()]
    if effects := hints(tool):
        sections.append(f"The server marks this tool as {' and '.join(effects)}.")
    lines: list[str] = []
    for parameter in read_parameters(tool).listed:
        label = parameter.identifier or f"**{{{literal(parameter.name)}: ...}}"
        lines += _field_lines(label, parameter.shape, parameter.required, 1)
    if lines:
        sections.append("\n".join(["Parameters:", *lines]))
    sections.append(f"Returns:\n    {_returns(tool, observed)}")
    return inert("\n\n".join(section for section in sections if section))


def _dedented(text: str) -> str:
    # `cleandoc` drops leading blank lines one at a time, in quadratic time.
    return inspect.cleandoc(re.sub(r"\A\s*\n", "\n", text))


def _returns(tool: McpTool, observed: Schema | None) -> str:
    """Describe what a tool returns, from its output schema or else from observed results."""
    shape = result_shape(tool, observed)
    if shape is None:
        return "McpToolResult, with .text and .data (the text, parsed if it is JSON)"
    verb = "is" if tool.output_schema else "has been observed as"
    text = f"McpToolResult, whose .data {verb} {one_line(outline(shape), _MAX_RESULT_CHARS)}"
    if parsed := _parsed_outline(observed, _MAX_RESULT_CHARS):
        return f"{text}\n    That is text which .parse() reads, and has been observed to give {parsed}"
    return text


def _field_lines(label: str, shape: Shape, required: bool, depth: int) -> Iterator[str]:
    """Yield the help lines for one parameter or field, followed by those of the fields inside it."""
    indent = "    " * depth
    notes = ["required"] if required else []
    if shape.default is not NO_DEFAULT:
        notes.append(f"default {one_line(literal(shape.default), 200)}")
    notes += [one_line(limit, 200) for limit in shape.limits]
    yield f"{indent}{label}: {_FULL(shape)}" + (f"  ({', '.join(notes)})" if notes else "")
    yield from (f"{indent}    {line}" for line in _dedented(shape.description).splitlines() if line.strip())
    records = list(_records(shape))
    for number, record in enumerate(records):
        if len(records) > 1:
            yield f"{indent}    {'or' if number else 'either'}:"
        for name, inner in record.fields.items():
            yield from _field_lines(literal(name), inner, name in record.required, depth + 1 + (len(records) > 1))


def _records(shape: Shape) -> Iterator[Shape]:
    """Yield the objects with fields that `shape` is, or holds."""
    if shape.fields:
        yield shape
    else:
        for part in shape.parts:
            yield from _records(part)
