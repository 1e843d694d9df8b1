"""One-line fixes for the mistakes that models make in cells."""

import re
import sys
from collections.abc import Collection

from codemode.base.names import RESERVED_ON_MCP, fold
from codemode.schema.signature import accessor

_NO_IMPORT = (
    "`agent` and the Mcp errors are already defined: import nothing, and `await agent.mcp.<server>.<tool>(...)`."
)
TEXT_AS_DATA = r"string indices must be integers|'str' object has no attribute '(get|items|keys|values)'"
USE_PARSE = "This is text, not a dict: `.data` reads only JSON. Use `result.parse()`, which also reads CSV and tables."
_DATA = "Use the result's `.data` (parsed JSON), `.parse()` or `.text`, as in `(await agent.mcp.x.y()).data`."
# Python words it one way up to 3.13, and another from 3.14.
_NOT_AWAITABLE = "( can't be used in 'await'|' object can't be awaited)"
_FIXES = (
    (r"'coroutine' object|type 'coroutine'|not coroutine", "Add `await` before the call."),
    (r"asyncio\.run\(\) cannot|event loop is already running", "A loop is running: write `await main()` instead."),
    (r"'await' outside", "Make the function `async def`, and `await` it."),
    (rf"McpToolResult{_NOT_AWAITABLE}", "This call has been awaited already: drop the second `await`."),
    (r"^(TypeError|AttributeError).*McpToolResult", _DATA),
    (TEXT_AS_DATA, USE_PARSE),
    (
        r"'dict' object has no attribute '(text|type)'",
        "Content blocks are dicts. For the text, use `.text` of the result, or of a prompt's message.",
    ),
    (
        r"'(list|McpResults)' object has no attribute '(text|data|parse|blob)'",
        "This is a list, as `read_resource` and `map` give. Take an item first, as in `r[0].text`.",
    ),
    (
        r"^(TypeError|AttributeError): ('Notebook' object|Notebook\.\w+\(\))",
        'Write `await agent.notebook.list()`, `.get("name")` or `.put(name=value)`.',
    ),
    (r"'Agent' object has no attribute", "Servers are on `agent.mcp`: write `await agent.mcp.<server>.<tool>(...)`."),
    (rf"Mcp(ToolFunction|Server){_NOT_AWAITABLE}|for -: 'Mcp", "Call the tool, and write a `-` in a name as `_`."),
    (r"JSON object must be str, bytes or bytearray, not (dict|list)", "`.data` is parsed already: drop `json.loads`."),
    (r"^StdinNotImplementedError|^EOFError: EOF when", "Nobody can type here. Ask the user in your own reply."),
    (r"No module named '(agents?|mcp\w*|servers?|tools?|codemode)(\.[\w.]+)?'", _NO_IMPORT),
    (r"cannot import name '\w+' from '(mcp|codemode)", _NO_IMPORT),
    (r"name '(mcp|tools|servers)' is not defined|module 'mcp' has no", "Write `await agent.mcp.<server>.<tool>(...)`."),
    (r"name 'agent' is not defined", "Only cells have `agent` already. In a module, add `from codemode import agent`."),
    (r"name 'Mcp\w*Error' is not defined", "In a module, import it: `from codemode import McpError`, and the like."),
    (r"name '(true|false|null)' is not defined", "This is Python: write True, False and None."),
)
NO_INSTALLING = (
    "The sandbox has no network, so nothing can be installed. Use what is here, or ask the user to install it."
)
# What the sandbox withholds, by the system's own words for it, which every library and command passes on.
_WITHHELD = (
    (r"No matching distribution found", NO_INSTALLING),
    (
        r"Network is unreachable|failure in name resolution|Name or service not known|Could not resolve host",
        "The sandbox has no network. Use a tool for this.",
    ),
    (r"Read-only file system", "In the sandbox, write in the working folder."),
    (
        r"^FileNotFoundError|No such file or directory",
        "The sandbox sees only its working folder, not the user's or the servers' files. Use a tool for those.",
    ),
)
_SANDBOX_FIXES = (*_WITHHELD, (r"^MemoryError", "The sandbox's memory is limited. Work on less at a time."))


def sandbox_note(printed: str) -> str | None:
    """Explain output which shows that a cell ran into the sandbox's walls."""
    return next((fix for pattern, fix in _WITHHELD if re.search(pattern, printed)), None)


def hint(name: str, message: str, servers: Collection[str], *, sandboxed: bool) -> str | None:
    """Return a one-line fix for an error that a cell raised, given its class `name` and message, or None."""
    if name.startswith("Mcp"):
        return None
    missing = re.match(r"(?:name|No module named) '(\w+)", message)
    for server in servers if missing else ():
        if missing and fold(server) == fold(missing[1]) and missing[1] not in sys.stdlib_module_names:
            return f"That is a server: write `await agent.mcp{accessor(server, RESERVED_ON_MCP)}.<tool>(...)`."
    for pattern, fix in (*_FIXES, *(_SANDBOX_FIXES if sandboxed else ())):
        if re.search(pattern, f"{name}: {message}"):
            return fix
    if missing and name == "NameError" and missing[1] in sys.stdlib_module_names:
        return f"Add `import {missing[1]}`."
    if name == "ModuleNotFoundError":
        return "It is not installed here. Use the standard library, or a tool: `await agent.mcp.<server>.<tool>(...)`."
    return None
