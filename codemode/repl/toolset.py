"""`repl.toolset()`: code mode for a loop of your own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from codemode.client.toolset import arguments_in, definitions_for, not_offered
from codemode.errors import McpToolError
from codemode.repl.code_mode import CodeMode
from codemode.results.tool_result import McpToolResult
from codemode.values import McpTool


class CodeToolset:
    """`search` and `execute`, on one Repl. No host cuts a call short here, so there is no `wait`."""

    def __init__(self, code_mode: CodeMode, tools: list[McpTool]) -> None:
        self._code_mode = code_mode
        self._tools = {tool.name: tool for tool in tools}

    def definitions(self, form: Literal["anthropic", "openai"]) -> list[dict[str, Any]]:
        """Return what to pass as `tools` to Anthropic's Messages API, or to OpenAI's Chat Completions."""
        return definitions_for(form, self._tools)

    async def dispatch(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> McpToolResult:
        """Do what a model asked for. A cell that fails raises McpToolError, whose text is for the model."""
        if name not in self._tools:
            raise not_offered(name, self._tools)
        answer = await self._code_mode.call(name, arguments_in(name, arguments))
        if answer.failed:
            raise McpToolError(answer.text, tool=name, content=answer.blocks())
        return McpToolResult(answer.blocks())

    def __repr__(self) -> str:
        return "<toolset of 2: search, execute>"
