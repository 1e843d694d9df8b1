"""Our tool definitions and `run_agent`, against llama.cpp's own server with a tiny model.

The model is too small to solve a task. It is shown a call, and made to call something.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from codemode import McpError, Repl, run_agent
from support.notebook import SHOP
from support.project import eventually
from support.servers import unruly

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(300), pytest.mark.xdist_group("llama.cpp")]
INSTALLED = Path(sys.prefix, "llama.cpp")
PATTERNS = ["[a-z]+", r"^\d+$", r"^[\w\-]+$", r"^a\/b$", "^é+$", "^a{1,5000}$", "^[A-Z]{2}-[0-9]{1,4}$"]
PARAMETERS = [
    *({"type": "string", "pattern": pattern} for pattern in PATTERNS),
    *({"type": "string", "maxLength": length} for length in (1000, 2000, 65536)),
    {"type": "array", "items": {"type": "string", "maxLength": 1000}, "maxItems": 1000},
    {"type": "array", "maxItems": 10_000},
    {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1},
]


class Llama:
    def __init__(self, url, log):
        self.url, self._log = url, log
        self._http = httpx2.Client(base_url=url, trust_env=False, timeout=200)

    def is_ready(self):
        try:
            return self._http.get("/health").status_code == 200
        except httpx2.TransportError:
            return False

    def takes(self, tools):
        """A grammar that fails may get a 400, or only a line in the log."""
        request = {"messages": [{"role": "user", "content": "Hello"}], "tools": tools, "max_tokens": 1}
        logged = self._log.stat().st_size
        reply = self._http.post("/v1/chat/completions", json=request)
        return reply.status_code == 200 and b"error parsing grammar" not in self._log.read_bytes()[logged:]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [INSTALLED / "bin/llama-server", "--model", INSTALLED / "tiny.gguf", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--threads", "1", "--parallel", "1", "--temp", "0", "--jinja"]
    command += ["--chat-template-file", Path(__file__).with_name("tool_calls.jinja")]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            llama = Llama(f"http://127.0.0.1:{port}", log)
            eventually(llama.is_ready)
            yield llama
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def project(shared_project):
    schemas = [{"type": "object", "properties": {"x": parameter}, "required": ["x"]} for parameter in PARAMETERS]
    listing = shared_project.root / "tools.json"
    listing.write_text(json.dumps([{"name": f"t{n}", "inputSchema": schema} for n, schema in enumerate(schemas)]))
    return shared_project.write({"shop": SHOP, "strict": unruly("--tools", listing, "--only")})


async def test_it_takes_our_definitions(project, llama):
    tools = (await project.agent().toolset()).definitions("openai")
    assert [tool["function"]["name"] for tool in tools if not llama.takes([tool])] == []
    async with Repl(sandbox="off") as repl:
        assert llama.takes([*tools, *(await repl.toolset()).definitions("openai")])


@pytest.mark.parametrize("parameter", PARAMETERS[:2])
def test_it_would_not_take_them_as_a_server_wrote_them(llama, parameter):
    schema = {"type": "object", "properties": {"x": parameter}}
    assert not llama.takes([{"type": "function", "function": {"name": "t", "description": "", "parameters": schema}}])


@pytest.mark.parametrize(
    ("mode", "tool", "arguments"),
    [
        ("tools", "mcp__shop__get_book", {"id": 5}),
        ("code", "execute", {"code": "await agent.mcp.shop.get_book(id=5)"}),
    ],
)
async def test_run_agent_makes_the_call_that_the_model_writes(project, llama, mode, tool, arguments):
    from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart, UserPromptPart
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    prompt = f"Call {tool} with {json.dumps(arguments)}"
    shown = [
        ModelRequest([UserPromptPart(prompt)]),
        ModelResponse([ToolCallPart(tool, arguments, "shown")]),
        ModelRequest([ToolReturnPart(tool, "Done.", "shown")]),
    ]
    settings = {"max_tokens": 60, "parallel_tool_calls": False, "extra_body": {"tool_choice": "required"}}
    provider = OpenAIProvider(base_url=f"{llama.url}/v1", api_key="none")
    model, calls = OpenAIChatModel("tiny", provider=provider, settings=settings), []
    # A model that must call something never finishes.
    with pytest.raises(McpError, match="max_turns=2"):
        await run_agent(
            prompt,
            model=model,
            messages=shown,
            mode=mode,
            max_turns=2,
            on_tool_call=lambda name, given, result: calls.append((name, given, result)),
        )
    name, given, result = calls[0]
    assert (name, given) == (tool, arguments) and "The Time Machine" in result.text
