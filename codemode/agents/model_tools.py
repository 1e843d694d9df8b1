"""What `run_agent` offers a model: MCP tools, Python functions or code mode, each as one kind of tool."""

from __future__ import annotations

import base64
import json
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from codemode.agents.functions import FunctionTool
from codemode.client.agent import Agent, session_of
from codemode.client.toolset import Toolset, choose, tools_in
from codemode.repl.call_monitor import call_back
from codemode.repl.code_mode import NEW_KERNEL, CodeMode
from codemode.repl.output import CellImage, fits_a_model
from codemode.repl.repl import Repl, runner_of
from codemode.results.files import McpFile
from codemode.schema.portable import PortableSchema
from codemode.values import McpTool

# About 12,000 tokens. A provider refuses a request that is too long, and every later one of the conversation.
_MAX_RESULT_CHARS = 50_000


class _Outcome(NamedTuple):
    # For `on_tool_call`; the rest is for the model.
    result: Any
    text: str
    images: Iterable[CellImage] = ()


class ModelTool(NamedTuple):
    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[_Outcome]]


def for_pydantic_ai(offer: ModelTool, on_tool_call: Callable[..., object] | None) -> Any:
    """Wrap a ModelTool as a pydantic-ai tool, which reports errors to the model and calls `on_tool_call`."""
    from pydantic_ai import BinaryContent, Tool, ToolReturn

    async def call(**arguments: Any) -> Any:
        try:
            outcome = await offer.run(arguments)
        except (Exception, SystemExit) as error:
            # The model can often fix its own mistake, so it is told, and the run goes on.
            outcome = _Outcome(error, f"{type(error).__name__}: {error}")
        if on_tool_call:
            await call_back(on_tool_call, offer.name, arguments, outcome.result)
        images = [BinaryContent(image.data, media_type=image.mime_type) for image in outcome.images]
        return ToolReturn(_cut(outcome.text) or "[No text.]", content=images or None)

    return Tool.from_schema(call, offer.name, offer.description, offer.schema)


def _cut(text: str) -> str:
    """Truncate a result that is too long for a model, with a note that says so."""
    if len(text) > _MAX_RESULT_CHARS:
        text = (
            f"{text[:_MAX_RESULT_CHARS]}\n[Truncated: this result was cut after {_MAX_RESULT_CHARS:,} of its "
            f"{len(text):,} characters. The call has run. For the rest, ask for less at a time.]"
        )
    return text.encode(errors="replace").decode()


def _from_blocks(result: Any, blocks: list[dict[str, Any]]) -> _Outcome:
    """Split MCP content blocks into the text and the images that a model is sent."""
    texts, images = [], list[CellImage]()
    for block in blocks:
        if block.get("type") != "image":
            inner = block.get("resource", block)
            texts.append(inner["text"] if "text" in inner else f"[{block.get('type')} {inner.get('uri', '')}]")
        elif fits_a_model(block["mimeType"], block["data"], earlier=len(images)):
            images.append(CellImage(block["mimeType"], base64.b64decode(block["data"])))
        else:
            texts.append(f"[An image ({block['mimeType']}) is left out, for its type, its size or their number.]")
    return _Outcome(result, "\n".join(texts), images)


def function_tool(function: FunctionTool) -> ModelTool:
    """Wrap a Python function as a tool that a model calls directly, under a simplified schema."""

    async def run(arguments: dict[str, Any]) -> _Outcome:
        value = await function.run(dict(portable.restore(arguments)))
        return _from_blocks(value, function.result(value).model_dump(by_alias=True, exclude_none=True)["content"])

    portable = PortableSchema(function.definition.input_schema, for_grammar=True)
    return ModelTool(function.name, function.definition.description or "", portable.schema, run)


async def plain_tools(agent: Agent, include: Iterable[str] | None) -> list[ModelTool]:
    """Offer each selected MCP tool to the model directly, for `mode="tools"`."""
    toolset = Toolset(session_of(agent), await choose(session_of(agent), include))

    def offer(name: str, tool: McpTool) -> ModelTool:
        async def run(arguments: dict[str, Any]) -> _Outcome:
            result = await toolset.dispatch(name, arguments)
            if not result.content and result.structured_content is not None:
                return _Outcome(result, json.dumps(result.data))
            return _from_blocks(result, result.content)

        schema = PortableSchema(tool.input_schema, for_grammar=True).schema
        return ModelTool(name, tool.description or tool.title or "", schema, run)

    return [offer(name, tool) for name, (_, tool) in tools_in(toolset).items()]


async def code_tools(repl: Repl, files: list[McpFile], *, continues: bool) -> list[ModelTool]:
    """Offer code mode's `search` and `execute` to the model. Files that cells send are appended to `files`.

    A model that `continues` a conversation is told when the kernel is new, since it may remember variables.
    """
    code_mode = CodeMode(runner_of(repl))

    def offer(tool: McpTool) -> ModelTool:
        async def run(arguments: dict[str, Any]) -> _Outcome:
            answer = await code_mode.call(tool.name, arguments)
            files.extend(answer.files)
            text = f"{answer.text}\n{NEW_KERNEL}" if continues and answer.in_new_kernel else answer.text
            return _Outcome(answer.cell or answer.text, text, answer.images)

        return ModelTool(tool.name, tool.description, tool.input_schema, run)

    return [offer(tool) for tool in await code_mode.definitions()]
