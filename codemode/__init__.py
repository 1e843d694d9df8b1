"""Every MCP server as a Python library: `await agent.mcp.<server>.<tool>(...)`."""

from typing import TYPE_CHECKING, Any

from codemode.base.version import __version__
from codemode.errors import (
    McpArgumentError,
    McpAuthRequiredError,
    McpConfigError,
    McpConnectionError,
    McpError,
    McpFailureWarning,
    McpInputRequiredError,
    McpJobError,
    McpNotFoundError,
    McpPagingError,
    McpPermissionError,
    McpProtocolError,
    McpTimeoutError,
    McpToolError,
)

if TYPE_CHECKING:
    from codemode.agents.run_agent import AgentResult, run_agent
    from codemode.client.agent import Agent, agent
    from codemode.client.jobs import Job
    from codemode.client.many.plans import Plan
    from codemode.client.many.results import McpResults
    from codemode.client.offline.fake import Fake
    from codemode.client.offline.recording import Recording
    from codemode.client.offline.replay import Replay
    from codemode.client.panel.panel import Panel
    from codemode.client.proxies import Mcp, McpServer, McpToolFunction
    from codemode.client.scopes import JobCounts
    from codemode.client.servers import ServerHandle, Servers, SignIn
    from codemode.client.sharing.notebook import Notebook
    from codemode.client.sharing.shared import Shared
    from codemode.client.skills import Skills
    from codemode.client.stored_jobs import Jobs, Records
    from codemode.client.toolset import Toolset
    from codemode.client.watching import ResourceWatch
    from codemode.repl.output import Cell, CellError, CellImage
    from codemode.repl.pool import ReplPool
    from codemode.repl.repl import Repl
    from codemode.repl.toolset import CodeToolset
    from codemode.results.files import McpFile
    from codemode.results.frames import McpAmbiguousWarning, McpIncompleteWarning
    from codemode.results.resources import ResourceContents
    from codemode.results.tool_result import McpToolResult
    from codemode.serve.export import serve_tools
    from codemode.values import (
        ApprovalRequest,
        CallRecord,
        Implementation,
        McpCallOptions,
        McpInputRequest,
        McpInputResponse,
        McpServersResult,
        McpServerStatus,
        McpTool,
        McpToolChange,
        McpToolsResult,
        Prompt,
        PromptArgument,
        PromptMessage,
        PromptResult,
        Resource,
        ResourceTemplate,
        SearchHit,
        ServerInfo,
        ServerSummary,
        Skill,
        ToolCall,
    )
    from codemode.wire.errands import AgentCell, SharedVariable, ToolUse
    from codemode.wire.jobs import JobCall, JobSummary

# Loaded on first use, so that a command or a daemon pays only for what it needs. Any other name is in `values`.
_HOMES = {
    "agents.run_agent": ("AgentResult", "run_agent"),
    "client.agent": ("Agent", "agent"),
    "client.jobs": ("Job",),
    "client.many.plans": ("Plan",),
    "client.many.results": ("McpResults",),
    "client.offline.fake": ("Fake",),
    "client.offline.recording": ("Recording",),
    "client.offline.replay": ("Replay",),
    "client.panel.panel": ("Panel",),
    "client.proxies": ("Mcp", "McpServer", "McpToolFunction"),
    "client.scopes": ("JobCounts",),
    "client.servers": ("ServerHandle", "Servers", "SignIn"),
    "client.sharing.notebook": ("Notebook",),
    "client.sharing.shared": ("Shared",),
    "client.skills": ("Skills",),
    "client.stored_jobs": ("Jobs", "Records"),
    "wire.jobs": ("JobCall", "JobSummary"),
    "client.toolset": ("Toolset",),
    "client.watching": ("ResourceWatch",),
    "repl.output": ("Cell", "CellError", "CellImage"),
    "repl.pool": ("ReplPool",),
    "repl.repl": ("Repl",),
    "repl.toolset": ("CodeToolset",),
    "results.files": ("McpFile",),
    "results.frames": ("McpAmbiguousWarning", "McpIncompleteWarning"),
    "results.resources": ("ResourceContents",),
    "results.tool_result": ("McpToolResult",),
    "serve.export": ("serve_tools",),
    "wire.errands": ("AgentCell", "SharedVariable", "ToolUse"),
}

__all__ = [
    "Agent",
    "AgentCell",
    "AgentResult",
    "ApprovalRequest",
    "CallRecord",
    "Cell",
    "CellError",
    "CellImage",
    "CodeToolset",
    "Fake",
    "Implementation",
    "Job",
    "JobCall",
    "JobCounts",
    "JobSummary",
    "Jobs",
    "Mcp",
    "McpAmbiguousWarning",
    "McpArgumentError",
    "McpAuthRequiredError",
    "McpCallOptions",
    "McpConfigError",
    "McpConnectionError",
    "McpError",
    "McpFailureWarning",
    "McpFile",
    "McpIncompleteWarning",
    "McpInputRequest",
    "McpInputRequiredError",
    "McpInputResponse",
    "McpJobError",
    "McpNotFoundError",
    "McpPagingError",
    "McpPermissionError",
    "McpProtocolError",
    "McpResults",
    "McpServer",
    "McpServerStatus",
    "McpServersResult",
    "McpTimeoutError",
    "McpTool",
    "McpToolChange",
    "McpToolError",
    "McpToolFunction",
    "McpToolResult",
    "McpToolsResult",
    "Notebook",
    "Panel",
    "Plan",
    "Prompt",
    "PromptArgument",
    "PromptMessage",
    "PromptResult",
    "Recording",
    "Records",
    "Repl",
    "ReplPool",
    "Replay",
    "Resource",
    "ResourceContents",
    "ResourceTemplate",
    "ResourceWatch",
    "SearchHit",
    "ServerHandle",
    "ServerInfo",
    "ServerSummary",
    "Servers",
    "Shared",
    "SharedVariable",
    "SignIn",
    "Skill",
    "Skills",
    "ToolCall",
    "ToolUse",
    "Toolset",
    "__version__",
    "agent",
    "run_agent",
    "serve_tools",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext codemode` does what `%load_ext codemode_kernel` does."""
    shell.extension_manager.load_extension("codemode_kernel")


if not TYPE_CHECKING:

    def __getattr__(name):
        import importlib

        if name not in __all__:
            raise AttributeError(f"module 'codemode' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), "values")
        return globals().setdefault(name, getattr(importlib.import_module(f"codemode.{home}"), name))

    def __dir__():
        return __all__
