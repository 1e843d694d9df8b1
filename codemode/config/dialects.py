"""How other MCP clients write their config. Only data: `translate` is the one reader."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Dialect:
    name: str
    title: str
    # Relative to the project; or below the home folder (~/) or the platform's settings folder (%/).
    files: tuple[str, ...] = ()
    # Keys that give the client away in a file with another name: at the top, or in an entry.
    top_keys: tuple[str, ...] = ()
    entry_keys: tuple[str, ...] = ()
    timeout_unit: Literal["s", "ms"] | None = None
    # Whether a bare `timeout` is for the listing of tools, and not for calls.
    times_listing: bool = False
    # Its own way to name a variable, as a pattern that captures our placeholder's text, and where that applies.
    variable: str | None = None
    variable_keys: tuple[str, ...] = ()
    # Where else it may turn a server off, relative to the project or the home folder.
    switch_files: tuple[str, ...] = ()
    # Settings outside the entries that change how its servers run, and that we do not follow.
    unfollowed: tuple[str, ...] = ()
    # The variable that moves its folder in the home, and that folder.
    moved_by: tuple[str, str] | None = None


OURS = Dialect("codemode", "codemode")
_EDITOR_STORAGE = "%/Code/User/globalStorage"

DIALECTS = (
    Dialect("claude-desktop", "Claude Desktop", ("%/Claude/claude_desktop_config.json",)),
    Dialect(
        "claude-code",
        "Claude Code",
        (".mcp.json", "~/.claude.json"),
        timeout_unit="ms",
        moved_by=("CLAUDE_CONFIG_DIR", "~"),
        switch_files=(".claude/settings.json", ".claude/settings.local.json", ".claude.json"),
    ),
    Dialect("cursor", "Cursor", (".cursor/mcp.json", "~/.cursor/mcp.json")),
    Dialect(
        "vscode",
        "VS Code",
        (".vscode/mcp.json", ".vscode/settings.json", "%/Code/User/mcp.json", "%/Code/User/settings.json"),
        switch_files=(".vscode/settings.json",),
    ),
    Dialect("windsurf", "Windsurf", ("~/.codeium/windsurf/mcp_config.json",)),
    Dialect(
        "cline",
        "Cline",
        (f"{_EDITOR_STORAGE}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",),
        timeout_unit="s",
    ),
    Dialect(
        "roo",
        "Roo Code",
        (".roo/mcp.json", f"{_EDITOR_STORAGE}/rooveterinaryinc.roo-cline/settings/mcp_settings.json"),
        timeout_unit="s",
    ),
    Dialect(
        "gemini",
        "Gemini CLI",
        (".gemini/settings.json", "~/.gemini/settings.json"),
        entry_keys=("httpUrl", "includeTools", "excludeTools"),
        timeout_unit="ms",
        variable=r"(?<!\$)\$([A-Za-z_]\w*)",
        variable_keys=("command", "args", "cwd", "env", "url", "headers", "oauth"),
        unfollowed=("mcp.serverCommand", "mcpServerCommand"),
        switch_files=(".gemini/settings.json", ".gemini/mcp-server-enablement.json"),
    ),
    Dialect(
        "codex",
        "Codex",
        (".codex/config.toml", "~/.codex/config.toml"),
        top_keys=("mcp_servers",),
        switch_files=(".codex/config.toml",),
        unfollowed=("mcp_oauth_callback_port", "mcp_oauth_callback_url"),
        moved_by=("CODEX_HOME", "~/.codex"),
    ),
    Dialect(
        "opencode",
        "OpenCode",
        ("opencode.json", "opencode.jsonc", "~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc"),
        top_keys=("mcp",),
        timeout_unit="ms",
        times_listing=True,
        unfollowed=("experimental.mcp_timeout",),
        moved_by=("XDG_CONFIG_HOME", "~/.config"),
        variable=r"(?<!\$)\{(?:env:(?=[A-Za-z_]\w*\})|(?=file:))([^{}]+)\}",
        variable_keys=("command", "args", "cwd", "env", "url", "headers", "oauth"),
        switch_files=(
            "opencode.json",
            "opencode.jsonc",
            ".config/opencode/opencode.json",
            ".config/opencode/opencode.jsonc",
        ),
    ),
    Dialect(
        "zed",
        "Zed",
        (".zed/settings.json", "~/.config/zed/settings.json", "%/Zed/settings.json"),
        top_keys=("context_servers",),
        switch_files=(".zed/settings.json",),
    ),
)

# Where a file lists its servers.
SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp_servers",), ("context_servers",), ("mcp",))

# Folders that hold one client's settings inside a project.
SETTINGS_FOLDERS = frozenset({".vscode", ".cursor", ".roo", ".gemini", ".codex", ".zed", ".claude"})

# An entry's keys, whoever wrote them, and ours for the same thing. A dot leads into an object.
RENAMED = {
    "serverUrl": "url",
    "httpUrl": "url",
    "environment": "env",
    "http_headers": "headers",
    "env_vars": "inheritEnv",
    "transportType": "type",
    "transport": "type",
    "includeTools": "tools.allow",
    "enabled_tools": "tools.allow",
    "excludeTools": "tools.deny",
    "disabledTools": "tools.deny",
    "disabled_tools": "tools.deny",
    "startup_timeout_ms": "connectTimeoutMs",
    "scopes": "oauth.scopes",
    "oauthScopes": "oauth.scopes",
    "oauth_resource": "oauth.resource",
}
IN_SECONDS = {"tool_timeout_sec": "timeoutMs", "startup_timeout_sec": "connectTimeoutMs"}
OAUTH_RENAMED = {"scope": "scopes", "client_id": "clientId", "CLIENT_ID": "clientId", "CLIENT_SECRET": "clientSecret"}
ON_SWITCHES = ("enabled", "active", "isActive")
# Codex's modes in which it does not ask about a call that it would otherwise let through.
UNASKED = ("auto", "approve")

# By folded spelling. OpenCode's "remote" leaves the choice open.
TYPES = {"stdio": "stdio", "local": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse", "remote": "remote"}

# A bare `timeout` from an unknown client is in seconds up to this, and in milliseconds above.
LONGEST_TIMEOUT_S = 3600

# Notes for people, and settings of another client's own interface.
QUIETLY_IGNORED = frozenset(
    {"alwaysAllow", "autoApprove", "trust", "source", "gallery", "version", "required", "supports_parallel_tool_calls"}
    | {"name", "title", "description", "icon", "comment", "note", "notes"}
)
