import asyncio
import json
import os
import shutil
import subprocess

import mcp_types as types
import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters

from support.office import lines, office
from support.project import BIN, alive, eventually
from support.servers import NODE_MODULES, npm
from support.system import terminate

SERVE = [str(BIN / "codemode"), "serve"]
PROFILE = {"tools": {"office.record": {}, "office.order": {}}, "guards": [{"tool": "office.record", "action": "ask"}]}


@pytest.fixture(scope="module")
def project(shared_project):
    root = shared_project.root
    (root / "files").mkdir()
    servers = {"office": office(root), "everything": npm("everything"), "files": npm("filesystem", root / "files")}
    return shared_project.write(servers, profiles={"careful": PROFILE})


class Host:
    """The official Python client, with a user who wants everything large and refuses anything marked "no"."""

    def __init__(self, *options, mode="auto", asks=True):
        self.seen = {"questions": [], "progress": [], "blocks": []}
        server = StdioServerParameters(command=SERVE[0], args=[*SERVE[1:], *options], env=dict(os.environ))
        self.client = Client(server, mode=mode, elicitation_callback=self.answer if asks else None)

    async def answer(self, context, params):
        self.seen["questions"].append(params.message)
        if '"no"' in params.message:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(
            action="accept", content=dict.fromkeys(params.requested_schema["properties"], "large")
        )

    async def progress(self, progress, total, message):
        self.seen["progress"].append(message)

    async def call(self, tool, /, **arguments):
        self.last = await self.client.call_tool(tool, arguments, progress_callback=self.progress)
        self.seen["blocks"] += [block.model_dump(by_alias=True) for block in self.last.content]
        return "\n".join(getattr(block, "text", "") for block in self.last.content)


def task(project, name):
    return f"""
await agent.mcp.office.record("once", book="{name}.book")
agent.view_image(await agent.mcp.everything.get_tiny_image())
drink = await agent.mcp.office.order("tea")
print("ordered")
await agent.mcp.office.hold("{name}.gate")
await agent.mcp.files.write_file("{project.root.as_posix()}/files/{name}.txt", drink.text)
print("finished")
"""


def assert_task_done(project, name, seen):
    text = "\n".join(block.get("text", "") for block in seen["blocks"])
    assert seen["tools"] == ["search", "execute", "wait", "reset"]
    assert "agent.mcp.files.write_file(path: str, content: str)" in text
    assert (text.count("ordered"), text.count("finished")) == (1, 1)
    assert "still running" in text[text.index("ordered") : text.index("finished")]
    assert [block["mimeType"] for block in seen["blocks"] if block["type"] == "image"] == ["image/png"]
    assert (seen["questions"], seen["progress"]) == (["office.order asks: Which size?"], ["holding"])
    assert lines(project.root / "files" / f"{name}.txt") == ["large tea"]
    assert lines(project.root / f"{name}.book") == ["once"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_completes_a_task_over_three_servers(project, mode):
    host = Host("--reply-after", "0.5", mode=mode)
    async with host.client as client:
        assert (client.protocol_version >= "2026") == (mode == "auto")
        host.seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        await host.call("search", query="write a file")
        text = await host.call("execute", code=task(project, mode))
        while "still running" in text:
            if "ordered" in text:
                (project.root / f"{mode}.gate").touch()
            text = await host.call("wait")
    assert_task_done(project, mode, host.seen)


def test_the_typescript_client_completes_the_same_task(project):
    script = NODE_MODULES.parent / "drive_serve.mjs"
    arguments = [project.root / "ts.gate", task(project, "ts"), *SERVE, "--reply-after", "0.5"]
    assert_task_done(project, "ts", json.loads(project.run([shutil.which("node"), script, *arguments]).stdout))


async def finish(host, code):
    replies = [await host.call("execute", code=code)]
    while "still running" in replies[-1]:
        replies.append(await host.call("wait"))
    return "\n".join(replies)


async def test_a_host_without_elicitation(project):
    host = Host("--reply-after", "0.5", asks=False)
    async with host.client as client:
        listing = await client.list_tools()
        assert len(listing.model_dump_json(by_alias=True, exclude_none=True)) <= 2200
        assert (await client.list_resource_templates()).resource_templates == []
        assert "office (" in await host.call("search")
        assert "Parameters:" in await host.call("search", query="office.record")
        assert "Parameters:" in await host.call("search", query="read_text_file")
        assert (await host.call("search", query="office.record\nfiles.write_file")).count("Parameters:") == 2
        assert "files.write_file(" in await host.call("search", query="office.record\nwrite a file")
        assert "The tools of a small office." in await host.call("search", query="office")
        assert "No cell is running" in await host.call("wait")
        assert "takes" in await host.call("execute") and host.last.is_error

        text = await finish(host, "await agent.mcp.office.measure('a')\nawait agent.mcp.office.order('tea')")
        assert "Which size?" in text and "retry(" in text and "completed before this: office.measure" in text
        assert host.last.is_error and host.last.structured_content is None

        text = await finish(host, "await agent.mcp.office.unlock('safe')\nawait agent.mcp.office.safe()")
        assert "tools of office changed: added safe" in text

        slow = "await agent.mcp.office.record('once', book='resent')\nawait agent.mcp.office.hold('resent.gate')"
        assert "still running" in await host.call("execute", code=slow)
        assert "not started again" in await host.call("execute", code=slow)
        assert "queued" in await host.call("execute", code="print('next')")
        (project.root / "resent.gate").touch()
        text = await finish(host, "kept = 1")
        assert text.index("released") < text.index("next") and lines(project.root / "resent") == ["once"]

        stuck = "await agent.mcp.office.record('x', book='cancelled')\nawait agent.mcp.office.hold('never')"
        await host.call("execute", code=stuck)
        await asyncio.to_thread(eventually, (project.root / "cancelled").exists)
        with pytest.raises(MCPError):
            await client.call_tool("wait", {}, read_timeout_seconds=0.1)
        assert "The cell was cancelled" in await finish(host, "kept")
        assert not host.last.is_error

        await host.call("execute", code="while True: pass")
        assert "variables are gone" in await host.call("reset")
        assert "NameError" in await finish(host, "kept")


async def test_a_cell_that_is_sent_again_runs_once(project):
    def cell(name):
        return f"await agent.mcp.office.record('x', book='{name}')\nawait agent.mcp.office.hold('{name}.gate')"

    async def under_way(name):
        request = asyncio.ensure_future(host.call("execute", code=cell(name)))
        await asyncio.to_thread(eventually, (project.root / name).exists, 60)
        return request

    # Where there is no sandbox, only the first reply would say so.
    host = Host("--sandbox", "off")
    async with host.client as client:
        first, again = await under_way("open"), asyncio.ensure_future(host.call("execute", code=cell("open")))
        # Requests are taken up in order.
        await asyncio.sleep(0)
        await client.list_tools()
        (project.root / "open.gate").touch()
        assert await first == await again and "released" in again.result() and "not started again" in again.result()

        (await under_way("dropped")).cancel()
        await host.call("search", query="office")
        assert "The cell was cancelled" in await host.call("execute", code=cell("dropped"))
        assert lines(project.root / "open") == lines(project.root / "dropped") == ["x"]
        (project.root / "dropped.gate").touch()
        assert "released" in await host.call("execute", code=cell("dropped"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_approvals_go_to_the_hosts_user(project, mode):
    host = Host("--profile", "careful", mode=mode)
    async with host.client:
        code = f"for entry in [*'abcdefghijkl', 'no']:\n    await agent.mcp.office.record(entry, book='{mode}')"
        assert "was not approved, and did not run. The answer was no" in await finish(host, code)
    assert lines(project.root / mode) == list("abcdefghijkl")
    assert len(host.seen["questions"]) == 13
    assert "office.record" in host.seen["questions"][0] and '"entry": "a"' in host.seen["questions"][0]


async def test_without_elicitation_an_approval_waits_for_the_command_line(project):
    host = Host("--profile", "careful", "--reply-after", "0.3", asks=False)
    async with host.client:
        text = await host.call("execute", code="await agent.mcp.office.record('yes', book='cli')")
        while f"codemode --config {project.config} approvals list" not in text:
            text += await host.call("wait")
        [approval] = project.json("approvals", "list")
        project.cli("approvals", "allow", approval["id"])
        text += await finish(host, "1")
    assert approval["id"] not in text and lines(project.root / "cli") == ["yes"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_direct_offers_the_tools_themselves_under_the_same_policy(project, mode):
    host = Host("--direct", "--profile", "careful", mode=mode)
    async with host.client as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == [
            "mcp__office__record",
            "mcp__office__order",
        ]
        assert await host.call("mcp__office__order", item="tea") == "large tea"
        assert await host.call("mcp__office__record", entry="yes", book=f"direct-{mode}") == "recorded"
        assert "not approved" in await host.call("mcp__office__record", entry="no", book=f"direct-{mode}")
        assert "has no" in await host.call("mcp__office__photo") and host.last.is_error
    assert lines(project.root / f"direct-{mode}") == ["yes"]


async def test_direct_passes_on_images_progress_and_changes(project):
    host, changed = Host("--direct", mode="legacy"), asyncio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    host.client.message_handler = on_message
    async with host.client as client:
        await client.list_tools()
        await host.call("mcp__office__photo")
        assert host.last.content[0].mime_type == "image/png"
        await host.call("mcp__everything__trigger-long-running-operation", duration=0.2, steps=2)
        assert host.seen["progress"]
        await host.call("mcp__office__unlock", name="attic")
        await project.agent().mcp.office.tools()
        await asyncio.wait_for(changed.wait(), 30)
        assert await host.call("mcp__office__attic") == "opened"


@pytest.mark.parametrize(("ending", "sandbox"), [("close", "off"), ("terminate", "auto"), ("kill", "auto")])
def test_serve_and_its_busy_kernel_end_together(project, tmp_path, ending, sandbox):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}
    busy = {"name": "execute", "arguments": {"code": "open('started', 'w').close()\nwhile True: pass"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": busy},
    ]
    command = [*SERVE, "--sandbox", sandbox, "--workdir", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as serve:
        try:
            serve.stdin.write("".join(json.dumps({"jsonrpc": "2.0", **it}) + "\n" for it in messages).encode())
            serve.stdin.flush()
            eventually((tmp_path / "started").exists, 60)
            family = psutil.Process(serve.pid).children(recursive=True)
            kernels = [child.pid for child in family if "codemode_kernel" in child.cmdline()]
            {"close": serve.stdin.close, "terminate": lambda: terminate(serve), "kill": serve.kill}[ending]()
            assert (serve.wait(30) != 0) == (ending == "kill")
        finally:
            serve.kill()
        eventually(lambda: kernels and not any(map(alive, kernels)))
        assert b"Traceback" not in serve.stderr.read()


def test_an_unknown_profile_stops_serve_at_its_start(project):
    assert "Did you mean `careful`" in project.cli("serve", "--profile", "carful", code=2).stderr
