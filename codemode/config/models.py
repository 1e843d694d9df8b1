"""What mcp.json may say. The JSON Schema for editors is generated from these models, with their docstrings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, field_validator, model_validator
from pydantic.alias_generators import to_camel

from codemode.config.rates import Rate
from codemode.contracts.terms import Terms, read_contract


def _as_text(value: object) -> object:
    """Convert a number or boolean to text, since people write ports and switches without quotes."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_a_switch(value: object) -> object:
    """Reject a boolean, NaN or infinity where the config needs a number."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    # Otherwise NaN is told that it should be above 0.
    if isinstance(value, float | str) and str(value).lstrip("+-").lower() in ("nan", "inf", "infinity"):
        raise ValueError("should be an ordinary number, not NaN or Infinity")
    return value


Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
Milliseconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_a_switch)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_switch)]
ProtocolChoice = Literal[
    "auto", "legacy", "modern", "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"
]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )


@dataclass(frozen=True)
class Broken:
    """An entry or profile that is wrong, and fails alone."""

    message: str
    transport: Literal["stdio", "http"] = "stdio"


class OAuth(Model):
    """How to sign in. Most servers need none of this."""

    account: Text | None = None
    """Any name, such as "work". Entries with one URL share a sign-in unless their accounts differ."""
    client_id: Text | None = None
    """The id of a client that you registered with the server."""
    client_secret: str | None = Field(default=None, repr=False)
    """That client's secret. Write it as ${secret:name}."""
    scopes: list[str] | None = None
    """The only scopes to ask for, in place of those that the server suggests."""
    callback_port: int = Field(default=0, ge=0, le=65535)
    """The loopback port that the browser returns to. 0 picks a free one."""
    redirect_uri: str | None = None
    """The address that the browser returns to, exactly as the issuer knows it."""
    resource: str | Literal[False] | None = None
    """What to ask a token for, in place of the server's URL. false leaves the parameter out."""
    assume_pkce: bool = False
    """Sign in with PKCE even though the issuer does not say that it has it."""
    issuer: str | None = None
    """The authorization server that the client is registered with."""
    client_metadata_url: str | None = None
    """The URL of a client ID metadata document."""
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """client_credentials signs in without a person."""
    enabled: bool = True
    """false never signs in."""

    @field_validator("account", "client_id", "client_secret", "issuer", "client_metadata_url", "scopes", mode="before")
    @classmethod
    def _empty_is_absent(cls, value: object) -> object:
        return value or None

    @field_validator("resource", mode="before")
    @classmethod
    def _address_or_false(cls, value: object) -> object:
        if not (value is None or value is False or isinstance(value, str)):
            raise ValueError("should be a URL, or false")
        return None if value == "" else value

    @field_validator("scopes", mode="before")
    @classmethod
    def _split_scopes(cls, value: object) -> object:
        return value.split() if isinstance(value, str) else value


class ToolFilter(Model):
    """Which tools may be called, as patterns such as list_*."""

    allow: Names | None = None
    """Only these. Absent: all."""
    deny: Names = []
    """Never these. Deny wins."""
    read_only: Names = []
    """These only read, whatever their hints say."""

    @property
    def allow_lists(self) -> list[list[str]]:
        """A tool must match each."""
        return [] if self.allow is None else [self.allow]


class InheritedFilter(ToolFilter):
    """A filter over those that it inherits. Only a server's tools can tell what two lists of patterns share."""

    beneath: list[list[str]]

    @property
    def allow_lists(self) -> list[list[str]]:
        return [*super().allow_lists, *self.beneath]


class Confinement(Model):
    """What a server with "runs": "sandbox" may use."""

    read: Names = []
    """Files and folders that it may read."""
    write: Names = []
    """Files and folders that it may read and change."""
    network: StrictBool = False
    """Whether it has the machine's network."""


class ServerEntry(Model):
    """One server: a command to start, or a URL to reach."""

    command: str | None = None
    """The program to start."""
    args: list[Text] = Field(default=[], repr=False)
    """Its arguments."""
    cwd: str | None = None
    """Its working folder. Default: the project folder."""
    env: dict[str, Text | None] = Field(default={}, repr=False)
    """Its variables. null unsets one."""
    env_file: str | None = None
    """A .env file with more variables."""
    inherit_env: Names = []
    """More of the client's variables to pass on."""
    url: str | None = Field(default=None, repr=False)
    """The address of a remote server."""
    headers: dict[str, Text] = Field(default={}, repr=False)
    """Sent with each HTTP request."""
    type: Literal["stdio", "http", "sse"] | None = None
    """Absent, a URL tries Streamable HTTP and then SSE."""
    disabled: bool = False
    """A disabled server is listed, but never started."""
    protocol: ProtocolChoice = "auto"
    """The protocol's era, or one version. legacy is 2025-11-25 and earlier."""
    roots: Names = []
    """Folders to offer the server as its roots."""
    timeout_ms: Milliseconds = 60_000
    """How long a call may go without a result or progress."""
    connect_timeout_ms: Milliseconds = 30_000
    """How long the server may take to start."""
    list_timeout_ms: Milliseconds | None = None
    """How long a page of a listing may take. Default: the greater of timeoutMs and connectTimeoutMs."""
    max_total_ms: Milliseconds = 86_400_000
    """How long a call may take, whatever its progress."""
    idle_ms: Milliseconds | None = None
    """Stop the server when it has been unused for this long."""
    max_concurrent: Count | None = None
    """Queue calls beyond this many."""
    rate_limit: str | None = None
    """The most calls that all clients together may make, such as "100/s", "30/min" or "5000/h"."""
    oauth: OAuth | None = None
    tools: ToolFilter = ToolFilter()
    effect: Literal["unguarded", "read_only"] = "unguarded"
    """read_only lets an interrupted call be sent again."""
    contract: dict[str, Any] | StrictBool = True
    """What the answers of its tools mean, by tool pattern. false turns off the contract that codemode ships."""
    labels: Names = []
    """Labels that guards can name."""
    pin: bool = False
    """Refuse tools whose definition changed, until `codemode tools pin`."""
    runs: Literal["host", "sandbox"] = "host"
    """sandbox starts it under bubblewrap, with only what `sandbox` grants."""
    sandbox: Confinement | None = None

    @field_validator("oauth", mode="before", json_schema_input_type=OAuth | bool | None)
    @classmethod
    def _oauth_switch(cls, value: object) -> object:
        return {"enabled": value} if isinstance(value, bool) else value

    @field_validator("roots", mode="before")
    @classmethod
    def _roots_as_the_protocol_has_them(cls, value: object) -> object:
        """Accept roots written as `{"uri": ...}`, as the protocol has them."""
        return (
            [root.get("uri", root) if isinstance(root, dict) else root for root in value]
            if isinstance(value, list)
            else value
        )

    @field_validator("rate_limit", mode="before")
    @classmethod
    def _is_a_rate(cls, value: object) -> object:
        if value is not None:
            Rate.read(value)
        return value

    @model_validator(mode="before")
    @classmethod
    def _has_a_readable_contract(cls, entry: object) -> object:
        if isinstance(entry, dict) and not isinstance(entry.get("contract", True), bool):
            read_contract(entry["contract"])
        return entry

    @model_validator(mode="after")
    def _confined_as_it_says(self) -> Self:
        """Check that `runs` and `sandbox` agree with each other, and with the transport."""
        if self.runs == "sandbox" and self.url:
            raise ValueError('`runs` is "sandbox", which needs a `command`; a remote server runs elsewhere')
        if self.sandbox and self.runs != "sandbox":
            raise ValueError('it has `sandbox`, but would run unconfined; add "runs": "sandbox", or remove it')
        return self

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        """Check that the entry has exactly one of `command` and `url`, and that `type` agrees."""
        if self.command and self.url:
            raise ValueError("it has both `command` and `url`; keep one")
        if not self.command and not self.url:
            raise ValueError("it has no `command` to start and no `url` to reach; add one")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'`type` is "{self.type}", which needs a `{"url" if self.command else "command"}`')
        return self

    @property
    def transport(self) -> Literal["stdio", "http"]:
        return "http" if self.url else "stdio"

    def contract_terms(self) -> dict[str, Terms] | Literal[False]:
        """Return the entry's own contract, by tool pattern; or False if it wants none at all."""
        if isinstance(self.contract, bool):
            return {} if self.contract else False
        return read_contract(self.contract)

    @property
    def listing_ms(self) -> float:
        return self.list_timeout_ms or max(self.timeout_ms, self.connect_timeout_ms)


class ToolRule(Model):
    """How a profile offers the tools that match a pattern."""

    as_: str | None = Field(default=None, alias="as")
    """Another name for the tool."""
    description: str | None = None
    """Another description."""
    bind: dict[str, Any] = {}
    """Arguments that are fixed, and hidden."""
    expose: Names | None = None
    """The only parameters that the caller may set."""
    labels: Names = []
    """Labels that guards can name."""


class Guard(Model):
    """A rule that stops, or asks about, the calls that meet all of its conditions."""

    tool: str | None = None
    """A pattern such as github.*"""
    label: str | None = None
    """A label of the tool or its server."""
    may: Literal["write", "destroy"] | None = None
    """Only tools that may do this. One that says nothing of itself may do both."""
    after: str | None = None
    """Only once the client has used a tool with this label."""
    max_calls: Annotated[int, Field(ge=0), BeforeValidator(_not_a_switch)] | None = None
    """Only beyond this many calls."""
    action: Literal["deny", "ask"] = "deny"
    approver: Literal["operator"] | None = None
    """Ask only at `codemode approvals` and in the panel, and never the host's own user."""
    message: str | None = None
    """What the caller is told."""


class Profile(Model):
    """The tools and guards of one kind of client."""

    tools: dict[str, ToolRule] = {}
    """By SERVER.TOOL pattern."""
    guards: list[Guard] = []

    @property
    def layers(self) -> list[dict[str, ToolRule]]:
        """The lists that a tool must be on, all of them. A later one has the last word."""
        return [self.tools]


class InheritedProfile(Profile):
    """A profile that a file states again, over the one that it inherits."""

    beneath: list[dict[str, ToolRule]]

    @property
    def layers(self) -> list[dict[str, ToolRule]]:
        return [self.tools, *self.beneath]


class Sandbox(Model):
    """What an agent's sandboxed kernel may use."""

    read: Names = []
    """More folders that it may read."""
    memory_mb: Count | None = None
    """Its memory limit."""
    max_processes: Count | None = None
    """Its limit on processes and threads."""


class Settings(Model):
    """The "codemode" key."""

    extends: Names = []
    """Other configs whose servers and restrictions apply under this one's. "user" is your own."""
    allow_commands: Names | None = None
    """The only programs that may be started. Absent: any."""
    profiles: dict[str, Profile | Broken] = {}
    sandbox: Sandbox = Sandbox()


@dataclass(frozen=True)
class Config:
    servers: dict[str, ServerEntry | Broken] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    notices: list[str] = field(default_factory=list)
    # Entries with neither a command nor a URL, which may be restrictions on an inherited server.
    narrowings: dict[str, ServerEntry] = field(default_factory=dict)
    # Only with `extends`: the file that each server is from.
    sources: dict[str, Path] = field(default_factory=dict)
