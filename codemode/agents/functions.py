"""A Python function as an MCP tool."""

from __future__ import annotations

import functools
import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import anyio.to_thread
import docstring_parser
import mcp_types as types
import pydantic
import pydantic_core
from mcp.server.lowlevel.server import Server
from mcp.server.mcpserver.exceptions import InvalidSignature
from mcp.server.mcpserver.utilities.func_metadata import UntitledJsonSchema, func_metadata
from mcp.server.mcpserver.utilities.types import Audio, Image

from codemode.base.names import snake_case, suggestion
from codemode.base.version import __version__
from codemode.delivery.decide import STATE_META_KEY
from codemode.delivery.outcome import State
from codemode.errors import McpArgumentError, McpConfigError

ToolSpec = Callable[..., Any] | Mapping[str, Any]

_KEYS = ("name", "description", "handler", "input_schema")
_BLOCKS = (Image, Audio, types.TextContent, types.ImageContent, types.AudioContent, types.EmbeddedResource)


def tool_name(function_name: str) -> str:
    return snake_case(re.sub(r"(?<=[A-Z])(?=[A-Z][a-z])", "_", function_name))


def failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


class FunctionTool:
    """A Python function as an MCP tool.

    It is made from a function, or from a mapping with a `handler` and any of `name`, `description` and `input_schema`.
    """

    def __init__(self, spec: ToolSpec) -> None:
        given: dict[str, Any] = (
            {snake_case(key): spec[key] for key in spec} if isinstance(spec, Mapping) else {"handler": spec}
        )
        for key in given.keys() - _KEYS:
            raise McpConfigError(f"A tool has no key `{key}`.{suggestion(key, _KEYS)} It takes {', '.join(_KEYS)}.")
        handler = given.get("handler")
        if not callable(handler):
            raise McpConfigError(f"A tool is a function, or a mapping whose `handler` is one; {handler!r} is not.")
        named = handler.func if isinstance(handler, functools.partial) else handler
        self.name: str = given.get("name") or tool_name(getattr(named, "__name__", "<"))
        if self.name.startswith("<"):
            raise McpConfigError(f'{handler!r} has no name. Pass it as {{"name": ..., "handler": ...}}.')
        self._handler = handler
        self._signature = inspect.signature(handler)
        docstring = docstring_parser.parse(inspect.getdoc(named) or "")
        self._schema: dict[str, Any] | None = given.get("input_schema")
        self.definition = types.Tool(
            name=self.name,
            description=given.get("description") or _description(docstring),
            input_schema=self._infer(docstring) if self._schema is None else {"type": "object", **self._schema},
        )
        if self._schema is None and self._metadata.output_schema:
            self.definition.output_schema = self._metadata.output_schema

    def _infer(self, docstring: docstring_parser.Docstring) -> dict[str, Any]:
        """Derive the input schema from the function's signature, with descriptions from its docstring."""
        parameters = self._signature.parameters
        variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        variadic = [name for name, parameter in parameters.items() if parameter.kind in variadic_kinds]
        try:
            # The SDK wants a name, which a partial or a callable object lacks.
            named = functools.wraps(self._handler)(lambda: None)
            named.__signature__ = _evaluated(self._handler)  # type: ignore[attr-defined]
            self._metadata = func_metadata(named, skip_names=variadic)
            schema = self._metadata.arg_model.model_json_schema(by_alias=True, schema_generator=UntitledJsonSchema)
        except NameError as error:
            raise McpConfigError(
                f"`{self.name}` cannot be a tool: {error}. Import that at run time, not only under TYPE_CHECKING."
            ) from error
        except (InvalidSignature, pydantic.PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise McpConfigError(
                f"`{self.name}` cannot be a tool: {cause}. Annotate it with types that JSON can carry."
            ) from error
        schema.pop("title", None)
        described = {parameter.arg_name: parameter.description for parameter in docstring.params}
        for name, field in schema.get("properties", {}).items():
            if name in parameters and parameters[name].annotation is inspect.Parameter.empty:
                field.pop("type", None)
            if described.get(name):
                field.setdefault("description", described[name])
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            schema["additionalProperties"] = True
        return schema

    def _bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        """Validate the arguments, and return the function with them bound, ready to call."""
        schema, parameters = self.definition.input_schema, self._signature.parameters
        others = {name: value for name, value in arguments.items() if name not in schema.get("properties", {})}
        if self._schema is not None:
            _validate(arguments, schema)
            only = next(iter(parameters.values())) if len(parameters) == 1 else None
            if only and only.kind is not only.VAR_KEYWORD and only.name not in schema.get("properties", {}):
                return functools.partial(self._handler, arguments)
            return functools.partial(self._handler, **arguments)
        if others and not schema.get("additionalProperties"):
            raise McpArgumentError(f"there is no parameter `{next(iter(others))}`")
        keywords = self._metadata.validate_arguments(arguments) | others
        positional = [
            keywords.pop(name) for name, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        return functools.partial(self._handler, *positional, **keywords)

    async def run(self, arguments: dict[str, Any]) -> Any:
        """Call the function, and return its value. Raises McpArgumentError, or whatever the function raises."""
        try:
            call = self._bind(arguments)
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()
            )
            raise McpArgumentError(f"Bad arguments for `{self.name}`: {problems}.") from None
        except McpArgumentError as error:
            raise McpArgumentError(f"Bad arguments for `{self.name}`: {error.args[0]}.") from None
        # A blocking function runs in a thread, so that it holds up neither other calls nor the end of the server.
        if inspect.iscoroutinefunction(self._handler):
            return await call()
        value = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await value if inspect.isawaitable(value) else value

    def result(self, value: Any) -> types.CallToolResult:
        """Convert the function's return value to an MCP result."""
        if isinstance(value, types.CallToolResult):
            return value
        items = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(item, _BLOCKS) for item in items):
            return types.CallToolResult(content=[_block(item) for item in items])
        if self.definition.output_schema:
            converted = self._metadata.convert_result(value)
            assert isinstance(converted, types.CallToolResult)
            structured = converted.structured_content
        elif value is None or isinstance(value, str):
            structured = None
        else:
            data = json.loads(_json(value))
            structured = data if isinstance(data, dict) else {"result": data}
        return types.CallToolResult(content=[] if value is None else [_block(value)], structured_content=structured)

    async def call(self, arguments: dict[str, Any]) -> types.CallToolResult:
        """Run the function, and return an MCP result. An exception becomes an error result."""
        try:
            return self.result(await self.run(arguments))
        except McpArgumentError as error:
            return failure(str(error))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            failed = failure(f"{type(error).__name__}: {error}".encode(errors="replace").decode())
            if getattr(error, "outcome_unknown", False):
                failed.meta = {STATE_META_KEY: State.UNKNOWN.value}
            return failed


def _evaluated(handler: Callable[..., Any]) -> inspect.Signature:
    """Return a signature with its string annotations evaluated.

    If they name something that only a type checker imports, the return type is left out.
    """
    try:
        return inspect.signature(handler, eval_str=True)
    except NameError:
        written = inspect.signature(handler)
    function = inspect.unwrap(handler.func if isinstance(handler, functools.partial) else handler)
    scope = getattr(function, "__globals__", {})
    parameters = []
    for parameter in written.parameters.values():
        if isinstance(parameter.annotation, str):
            parameter = parameter.replace(annotation=eval(parameter.annotation, scope))
        parameters.append(parameter)
    return inspect.Signature(parameters)


def _validate(arguments: dict[str, Any], schema: dict[str, Any]) -> None:
    """Raise McpArgumentError if the arguments do not fit the JSON Schema."""
    # Not at the top: it takes seconds where JupyterLab's format checkers are installed.
    import jsonschema

    try:
        jsonschema.validate(arguments, schema)
    except jsonschema.ValidationError as error:
        raise McpArgumentError(error.message) from None


def _description(docstring: docstring_parser.Docstring) -> str:
    returns = docstring.returns.description if docstring.returns else None
    return "\n\n".join(filter(None, [(docstring.description or "").strip(), returns and f"Returns: {returns}"]))


def _json(value: Any) -> str:
    """Encode a function's return value as JSON. DataFrames and arrays become lists, and other objects their `str`."""

    def plain(other: Any) -> Any:
        if hasattr(other, "columns") and hasattr(other, "to_dict"):
            return other.to_dict("records")
        return other.tolist() if hasattr(other, "tolist") else str(other)

    return pydantic_core.to_json(value, fallback=plain, inf_nan_mode="null", bytes_mode="base64").decode()


def _block(value: Any) -> Any:
    """Convert one value that a function returned into an MCP content block."""
    if isinstance(value, Image | Audio):
        return value.to_image_content() if isinstance(value, Image) else value.to_audio_content()
    if isinstance(value, _BLOCKS):
        return value
    return types.TextContent(text=value.encode(errors="replace").decode() if isinstance(value, str) else _json(value))


def by_name(tools: Iterable[FunctionTool]) -> dict[str, FunctionTool]:
    """Index tools by name. Raises McpConfigError if two share one."""
    named: dict[str, FunctionTool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise McpConfigError(f"Two tools are named `{tool.name}`. Rename one, or leave it out.")
    return named


def function_server(tools: Mapping[str, FunctionTool]) -> Server[Any]:
    """Build an in-process MCP server that offers these Python functions as tools."""

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.definition for tool in tools.values()])

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in tools:
            return failure(f"There is no tool `{params.name}`.{suggestion(params.name, tools)}")
        return await tools[params.name].call(params.arguments or {})

    return Server("codemode-tools", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
