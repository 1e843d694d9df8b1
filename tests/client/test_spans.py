"""Spans follow OpenTelemetry's conventions for MCP, for a program's own calls and for a cell's."""

import json

from support.quirky import Response, error, quirky_server, said

TRACED = """
import asyncio, json, codemode
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

async def main():
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    async with codemode.Repl() as repl:
        for call in (
            "agent.mcp.s.work()",
            "agent.servers['s'].get_prompt('greet')",
            "agent.servers['s'].read_resource('db://me:hunter2@host/rows?key=hunter2')",
        ):
            await asyncio.gather(eval(call, {"agent": codemode.agent}), return_exceptions=True)
            await repl.run(f"await {call}")
    calls = [span for span in spans.get_finished_spans() if span.name != "codemode cell"]
    print(json.dumps([{"name": span.name, **span.attributes} for span in calls]))
asyncio.run(main())
"""


def answer(request):
    return {
        "tools/call": said("No") | {"isError": True},
        "prompts/get": {"messages": []},
        "resources/read": Response(200, error(request.id, "Broken", -32603)),
    }.get(request.method)


def test_a_span_names_its_target_and_its_failure(project):
    with quirky_server() as web:
        web.quirk = answer
        spans = json.loads(project.write({"s": {"url": web.url}}).python(TRACED).stdout)
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "work", "error.type": "tool_error"}
    resource = {"mcp.resource.uri": "db://host/rows", "error.type": "-32603", "rpc.response.status_code": "-32603"}
    expected = [
        {"name": "tools/call work", "mcp.method.name": "tools/call", **tool},
        {"name": "prompts/get greet", "mcp.method.name": "prompts/get", "gen_ai.prompt.name": "greet"},
        {"name": "resources/read", "mcp.method.name": "resources/read", **resource},
    ]
    assert spans[::2] == spans[1::2] == [span | {"codemode.server": "s"} for span in expected]
