"""`run_agent`: a whole agent loop, on pydantic-ai, over MCP tools and Python functions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from codemode.agents.functions import FunctionTool, ToolSpec, by_name
from codemode.agents.history import read_history
from codemode.agents.loopback import serve_on_loopback
from codemode.agents.model_tools import code_tools, for_pydantic_ai, function_tool, plain_tools
from codemode.agents.narrowing import narrowed
from codemode.client.agent import Agent
from codemode.client.toolset import warn_if_too_many_for_openai
from codemode.display import observer
from codemode.errors import McpArgumentError, McpConfigError, McpError
from codemode.repl.repl import Repl, StrPath, runner_of
from codemode.repl.workspace import SandboxMode
from codemode.results.files import McpFile
from codemode.values import OnApproval, Value

_FUNCTIONS_SERVER = "functions"


class AgentResult(Value):
    """How a run ended. `response` is whole only if `stop_reason` is "stop"."""

    response: str
    # This run's requests to the model.
    turns: int
    # pydantic-ai's own record of the whole conversation.
    messages: list[Any]
    stop_reason: Literal["stop", "length", "content_filter", "error"] = "stop"
    # What cells handed over with `agent.send_file`.
    files: list[McpFile] = msgspec.field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return this result as JSON data, with its messages as pydantic-ai writes them."""
        import pydantic_core

        messages = pydantic_core.to_jsonable_python(self.messages, bytes_mode="base64")
        return Value.to_dict(msgspec.structs.replace(self, messages=messages))


async def run_agent(
    prompt: str,
    *,
    model: Any,
    system: str | None = None,
    messages: Iterable[Any] | None = None,
    repl: Repl | None = None,
    include: Iterable[str] | None = None,
    tools: Iterable[ToolSpec] = (),
    mode: Literal["code", "tools"] = "code",
    max_turns: int = 10,
    on_tool_call: Callable[[str, dict[str, Any], Any], object] | None = None,
    config: StrPath | None = None,
    servers: Mapping[str, Mapping[str, Any]] | None = None,
    profile: str | None = None,
    sandbox: SandboxMode = "auto",
    workdir: StrPath | None = None,
    transcript: StrPath | None = None,
    on_approval: OnApproval | None = None,
) -> AgentResult:
    """Let `model`, a pydantic-ai model or its name, work on `prompt` for at most `max_turns` requests.

    `messages` is the conversation so far, and `repl` an open Repl to run cells in, which stays open.
    `include` picks MCP tools as `agent.toolset` does (by default, all), and `tools` adds Python functions.
    `on_tool_call(name, arguments, result)` is called after each tool call. The other keywords are as for `Repl`.
    An error that ends the run, such as the provider's, has the conversation up to then as its `messages`.
    """
    try:
        import pydantic_ai
    except ImportError:
        raise McpConfigError("run_agent needs pydantic-ai. Install codemode[agent].") from None
    if mode not in ("code", "tools"):
        raise McpArgumentError(f'`mode` is "code" or "tools", not {mode!r}.')
    if type(max_turns) is not int or max_turns < 1:
        raise McpArgumentError(f"`max_turns` must be a whole number from 1, not {max_turns!r}.")
    if repl is not None:
        its_own = {"config": config, "servers": servers, "profile": profile, "workdir": workdir}
        its_own |= {"transcript": transcript, "sandbox": None if sandbox == "auto" else sandbox}
        _check_lent(repl, mode, its_own | {"on_approval": on_approval})
    history, files = read_history(messages), list[McpFile]()
    include = [include] if isinstance(include, str) else include
    functions = by_name(map(FunctionTool, tools))
    offers = [function_tool(function) for function in functions.values()]
    async with contextlib.AsyncExitStack() as stack:
        if mode == "tools":
            agent = await stack.enter_async_context(Agent(config, servers, profile, on_approval))
            offers += await plain_tools(agent, include)
        else:
            if repl is None:
                private = dict(servers or {})
                if functions and profile is None and _FUNCTIONS_SERVER not in private:
                    private[_FUNCTIONS_SERVER] = await stack.enter_async_context(serve_on_loopback(functions))
                    include = None if include is None else [*include, _FUNCTIONS_SERVER]
                repl = Repl(config, private, profile, sandbox, workdir, transcript, on_approval)
                await stack.enter_async_context(repl)
            await stack.enter_async_context(narrowed(runner_of(repl), include))
            offers += await code_tools(repl, files, continues=bool(history))
        if len({offer.name for offer in offers}) < len(offers):
            raise McpArgumentError("A function has the name of one of the other tools, such as `search`. Rename it.")
        offered = [for_pydantic_ai(offer, on_tool_call) for offer in offers]
        loop = pydantic_ai.Agent(model, instructions=system, tools=offered, retries=max_turns)
        if getattr(loop.model, "system", None) in ("openai", "azure"):
            warn_if_too_many_for_openai(len(offers))
        run = await _converse(loop, prompt, history, max_turns)
    replies = [message for message in run.new_messages() if message.kind == "response"]
    result = AgentResult(run.output, len(replies), list(run.all_messages()), files=files)
    reason = replies[-1].finish_reason if replies else None
    if reason in ("length", "content_filter", "error"):
        result.stop_reason = reason
        observer.current.notice(f"The model's reply is not whole: its stop reason is `{reason}`.")
    return result


def _check_lent(repl: Repl, mode: str, options: Mapping[str, object]) -> None:
    """Check that a Repl which the caller passed is open, and that no option conflicts with it."""
    if not isinstance(repl, Repl):
        raise McpArgumentError(f"`repl` is an open Repl, not a {type(repl).__name__}.")
    if mode == "tools":
        raise McpArgumentError('`mode="tools"` runs no cells, so it cannot use `repl`. Drop one.')
    if given := ", ".join(f"`{name}`" for name, value in options.items() if value is not None):
        raise McpArgumentError(f"With `repl`, {given} would have no effect. Give that to `Repl(...)` instead.")
    runner_of(repl).require_open()


async def _converse(loop: Any, prompt: str, history: list[Any], max_turns: int) -> Any:
    """Run the model's loop. An error that ends it carries the conversation so far, as `messages`."""
    import pydantic_ai

    limits = pydantic_ai.UsageLimits(request_limit=max_turns)
    with pydantic_ai.capture_run_messages() as so_far:
        try:
            try:
                return await loop.run(prompt, message_history=history or None, usage_limits=limits)
            except pydantic_ai.UsageLimitExceeded as error:
                raise McpError(
                    f"The model had not finished after max_turns={max_turns}. The calls that it made have run. "
                    "Raise `max_turns`, or ask for less."
                ) from error
        except Exception as error:
            # It keeps its class, by which programs tell a provider's 429 from its 400.
            vars(error).setdefault("messages", list(so_far or history))
            error.add_note("To go on without repeating the calls made so far, pass `messages=error.messages`.")
            raise
