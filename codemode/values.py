"""The plain values that `agent` returns."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict

import msgspec

from codemode.base.names import snake_case
from codemode.base.text import one_line

# What draws a kind of value in a notebook. The client fills it in; any other kind is shown by its repr.
VIEWS: dict[type, Callable[[Any], dict[str, str]]] = {}


class Value(msgspec.Struct, rename="camel"):
    """Attributes are snake_case, and their camelCase spelling resolves too."""

    def to_dict(self) -> dict[str, Any]:
        """Return this value as JSON data, with camelCase keys."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data

    def _repr_mimebundle_(self, **_: object) -> dict[str, str] | None:
        return VIEWS[type(self)](self) if type(self) in VIEWS else None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return object.__getattribute__(self, snake_case(name))


class McpServerStatus(Value, omit_defaults=True):
    """One server's state. `tool_count` is None until it has been listed, and `error` is its latest failure."""

    name: str
    transport: Literal["stdio", "http"]
    status: Literal["idle", "connecting", "connected", "error"]
    auth: Literal["notRequired", "signedOut", "signingIn", "signedIn"]
    error: str | None
    tool_count: int | None
    disabled: bool
    # The file that it is from, if the config extends others.
    source: str | None = None


class McpServersResult(Value):
    """What `agent.mcp.list()` gives. With a `config_error`, `servers` are those of the last good config."""

    config_path: str
    config_error: str | None
    servers: list[McpServerStatus]


class McpTool(Value):
    """A tool's definition. `annotations` holds its server's hints, such as `readOnlyHint`."""

    name: str
    title: str | None = None
    description: str = ""
    input_schema: dict[str, Any] = {}
    output_schema: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None


class McpToolChange(Value):
    """How one tool differs from an earlier listing. It is `breaking` if calls that worked may now fail."""

    name: str
    change: Literal["added", "changed", "removed"]
    details: list[str]
    breaking: bool


class Implementation(Value):
    """What a server calls itself."""

    name: str
    version: str | None = None


class ServerSummary(Value):
    """A server's name in the config, what it calls itself, and its advice for models."""

    name: str
    implementation: Implementation | None = None
    instructions: str | None = None


class McpToolsResult(Value):
    """What `server.tools()` gives: the tools now, and their `changes` since this client last listed them."""

    server: ServerSummary
    tools: list[McpTool]
    changes: list[McpToolChange]


class DatedChanges(Value):
    server: str
    time: str
    changes: list[McpToolChange]


class CatalogEntry(Value):
    """What is stored about a server, as one client may see it."""

    name: str
    instructions: str | None = None
    # None until the server has been listed once.
    tools: list[McpTool] | None = None
    # By tool name: a JSON Schema learnt from results, for tools that declare none.
    observed: dict[str, dict[str, Any]] = {}
    error: str | None = None
    implementation: Implementation | None = None
    # The package or host that its entry names, which says something of a server that has never run.
    origin: str | None = None


class SearchHit(Value):
    """A tool that `agent.search` found. `agent.describe` says more of it."""

    server: str
    name: str
    # Such as `agent.mcp.files.read_text_file(path: str)`.
    signature: str
    summary: str

    def __repr__(self) -> str:
        return f"{self.signature}\n    {self.summary}" if self.summary else self.signature


class OtherHit(Value):
    """A resource, a prompt or a skill, with the Python that uses it."""

    usage: str
    summary: str
    is_skill: bool = False

    def __repr__(self) -> str:
        return f"{self.usage}\n    {self.summary}" if self.summary else self.usage


class SearchResult(Value):
    hits: list[SearchHit]
    # By server: why its tools could not be searched.
    unavailable: dict[str, str]

    def gaps(self) -> list[str]:
        return [f"`{name}` was not searched: {one_line(why, 200)}" for name, why in self.unavailable.items()]


class ToolResultLike(Protocol):
    """What the code that draws a tool's result reads of it."""

    content: list[dict[str, Any]]
    structured_content: Any
    meta: dict[str, Any]
    layout: dict[str, Any] | None
    failure: str | None

    @property
    def text(self) -> str: ...

    @property
    def data(self) -> Any: ...


class McpInputRequest(Value):
    """A server's question: a form with `requested_schema`, or a `url` to visit. Answer it under its `id`."""

    id: str
    message: str
    mode: Literal["form", "url"]
    requested_schema: dict[str, Any] | None = None
    url: str | None = None


class McpInputResponse(TypedDict):
    """An answer to a question, such as {"action": "accept", "content": {"size": "large"}}."""

    action: Literal["accept", "decline", "cancel"]
    content: NotRequired[dict[str, Any]]


class McpCallOptions(TypedDict, total=False):
    """What `tool.with_options(...)` takes, and a mapping after a call's arguments."""

    timeout_ms: float
    input_responses: Mapping[str, McpInputResponse]
    on_progress: Callable[[float, float | None, str | None], object]
    check: bool
    retries: int
    retry_if: Callable[[Any], object]
    paging: Mapping[str, Any]
    contract: Mapping[str, Any] | Literal[False]
    read_only: bool
    fresh: bool
    key: str | int
    confirm: Callable[[dict[str, Any]], object]


class ToolCall(Value):
    """A call that a plan has collected, or that a fake was asked."""

    server: str
    tool: str
    arguments: dict[str, Any]


class ServerInfo(Value):
    """What a server said of itself when it connected, and the protocol version that was agreed."""

    name: str | None
    version: str | None
    instructions: str | None
    protocol_version: str
    capabilities: dict[str, Any]


class Resource(Value):
    """Something that a server offers to be read. Pass it to `read_resource`."""

    uri: str
    name: str = ""
    description: str | None = None
    mime_type: str | None = None


class ResourceTemplate(Value):
    """A family of resources. Fill in the {parts} of `uri_template`, and pass that to `read_resource`."""

    uri_template: str
    name: str = ""
    description: str | None = None
    mime_type: str | None = None


class PromptArgument(Value):
    """Something that a prompt takes. Its value is sent as text."""

    name: str
    description: str | None = None
    required: bool = False


class Prompt(Value):
    """Messages for a model that a server can fill in. `get_prompt(name, arguments)` gives them."""

    name: str
    description: str | None = None
    arguments: list[PromptArgument] = []


class PromptMessage(Value):
    """One message of a prompt. `content` is its block, and `text` that block's text, if it has any."""

    role: str
    content: dict[str, Any]
    text: str = ""

    def __post_init__(self) -> None:
        resource = self.content.get("resource")
        text = (resource if isinstance(resource, dict) else self.content).get("text")
        self.text = text if isinstance(text, str) else ""


class PromptResult(Value):
    """A prompt, filled in."""

    description: str | None = None
    messages: list[PromptMessage] = []


class CallRecord(Value):
    """One line of the journal: who called what, and how it ended. It holds no argument values."""

    time: str
    client: str
    server: str
    tool: str
    argument_names: list[str]
    duration_ms: float
    outcome: Literal["ok", "error", "refused", "unknown", "inputRequired", "remembered", "planned"]
    decision: Literal["allowed", "denied", "approved", "notApproved"] = "allowed"
    user: str | None = None
    cell: str | None = None
    job: str | None = None
    # Who answered its approval: "operator", at the command line or in a notebook's panel; or "host".
    approver: str | None = None


class ApprovalRequest(Value):
    """A call that a guard holds, with its final arguments. `on_approval` returns True, "cell" or False."""

    id: str
    client: str
    server: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    user: str | None = None
    # The cell for the rest of which the tool can be allowed, if there is one.
    cell: str | None = None


# "cell" also allows the tool for the rest of the cell.
Verdict = bool | Literal["cell"]
OnApproval = Callable[[ApprovalRequest], Verdict | Awaitable[Verdict]]


class Skill(Value):
    """A saved function. Until it is `accepted`, only the cells of its `user` and `profile` can call it."""

    name: str
    # Such as `await agent.skills.top_customers(count: int = 5)`.
    signature: str
    doc: str
    source: str
    # Those that it calls, each as SERVER.TOOL; and which of them have changed or gone since it was saved.
    tools: list[str]
    changed: list[str]
    accepted: bool
    user: str | None
    profile: str | None
    labels: list[str]
    path: str

    def __repr__(self) -> str:
        return f"<skill {self.signature}>"


Level = Literal["ok", "note", "warning", "problem"]


class Finding(NamedTuple):
    """One line of `codemode doctor`."""

    level: Level
    subject: str
    text: str


if not TYPE_CHECKING:

    def __getattr__(name):
        """Pickles of version 0.1.0 look for this class here."""
        if name != "ResourceContents":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(sys.modules[__package__], name)
