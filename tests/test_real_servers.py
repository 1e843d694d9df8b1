"""Servers that other people wrote, used as a person would: from cells, scripts and the shell."""

import contextlib
import json
import subprocess

import pytest

from codemode import McpInputRequiredError
from support.servers import everything_over, npm, pypi

FORM = {"action": "accept", "content": {"name": "Kim"}}
ARGUMENTS = {
    "echo": {"message": "hi"},
    "get-annotated-message": {"messageType": "success", "includeImage": True},
    "get-structured-content": {"location": "Chicago"},
    "get-sum": {"a": 1, "b": 2},
    "gzip-file-as-resource": {"data": "data:text/plain;base64,aGk="},
    "trigger-long-running-operation": {"duration": 0.1, "steps": 2},
    "simulate-research-query": {"topic": "python", "ambiguous": True},
    "trigger-url-elicitation": {"url": "https://example.com/confirm"},
}


def answering(call):
    try:
        return call()
    except McpInputRequiredError as error:
        [request] = error.requests
        options = (request.requested_schema or {}).get("properties", {}).get("interpretation", {}).get("oneOf")
        answer = {"action": "accept", "content": {"interpretation": options[0]["const"]}} if options else FORM
        return error.retry({request.id: answer})


def test_cells_chain_servers_which_outlive_the_kernel(shared_project):
    (shared_project.folder / "notes.txt").write_text("Tea is ready")
    memory = npm("memory", env={"MEMORY_FILE_PATH": str(shared_project.root / "memory.jsonl")})
    agent = shared_project.write({"files": npm("filesystem", "."), "memory": memory}).agent().sync
    store = """
note = await agent.mcp.files.read_text_file("notes.txt")
await agent.mcp.memory.create_entities([{"name": "note", "entityType": "fact", "observations": note.text}])
"""
    shared_project.cli("run", "-c", store)
    logs = [agent.servers[name].logs() for name in ("files", "memory")]
    recall = "print((await agent.mcp.memory.read_graph()).data['entities'][0]['observations'])"
    assert shared_project.cli("run", "-c", recall).stdout.strip() == "['Tea is ready']"
    assert [agent.servers[name].logs() for name in ("files", "memory")] == logs
    assert all(log.count("started, pid") == 1 for log in logs)


def test_progress_and_questions_from_a_cell(shared_project):
    cell = f"""
long = agent.mcp.everything.trigger_long_running_operation.with_options(timeout_ms=1000)
print((await long(duration=2, steps=10)).text)
try:
    await agent.mcp.everything.trigger_elicitation_request()
except McpInputRequiredError as error:
    print((await error.retry({{error.requests[0].id: {FORM}}})).text)
"""
    printed = shared_project.write({"everything": npm("everything")}).cli("run", "-c", cell).stdout
    assert "Long running operation completed" in printed and "Name: Kim" in printed


def test_a_question_is_answered_by_a_second_command(shared_project):
    call = ("call", "everything.trigger-elicitation-request")
    [request] = shared_project.write({"everything": npm("everything")}).json(*call, code=4)["requests"]
    assert "Name: Kim" in shared_project.cli(*call, "--input", f"{request['id']}={json.dumps(FORM)}").stdout


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_all_of_server_everything(configure, transport):
    with contextlib.ExitStack() as stack:
        entry = npm("everything") if transport == "stdio" else {"url": stack.enter_context(everything_over(transport))}
        agent = configure({"all": entry}).sync
        tools, server = agent.mcp.all, agent.servers["all"]
        results = {
            tool.name: answering(lambda name=tool.name: tools.call(name, ARGUMENTS.get(name)))
            for tool in tools.tools().tools
        }
        assert results.keys() >= ARGUMENTS.keys() and all(result.content for result in results.values())
        assert "**Clarification**: " in results["simulate-research-query"].text
        assert "image" in [block["type"] for block in results["get-tiny-image"].content]
        uris = [it.uri for it in server.resources()]
        uris += [it.uri_template.format(resourceId=1) for it in server.resource_templates()]
        parts = [part for uri in uris for part in server.read_resource(uri)]
        assert len(parts) >= 9 and all(part.text or isinstance(part.blob, bytes) for part in parts)
        values = {"city": "Oslo", "department": "Engineering", "name": "Kim", "resourceType": "Text", "resourceId": 1}
        prompts = server.prompts()
        assert len(prompts) == 4 and server.ping()
        for prompt in prompts:
            assert (
                server.get_prompt(prompt.name, {it.name: values.get(it.name) for it in prompt.arguments})
                .messages[0]
                .text
            )


def test_resources_and_prompts_on_the_command_line(shared_project):
    cli = shared_project.write({"e": npm("everything")}).cli
    uri = shared_project.json("resources", "list", "e")[0]["uri"]
    assert uri in cli("resources", "list", "e").stdout and cli("resources", "read", "e", uri).stdout.startswith("#")
    assert "{resourceId}" in cli("resources", "list", "e", "--templates").stdout
    assert "city [state]" in cli("prompts", "list", "e").stdout
    assert cli("prompts", "get", "e", "args-prompt", "city=Oslo").stdout.startswith("user: What's weather in Oslo")
    assert "demo://nothing" in cli("resources", "read", "e", "demo://nothing", code=2).stderr
    assert "city" in cli("prompts", "get", "e", "args-prompt", code=2).stderr


def test_mcp_server_git(configure, tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path], check=True)
    (tmp_path / "a.txt").write_text("one\n")
    git, repo = configure({"git": pypi("mcp-server-git")}).sync.mcp.git, str(tmp_path)
    steps = {
        "git_add": {"files": "a.txt"},
        "git_commit": {"message": "First"},
        "git_create_branch": {"branch_name": "side"},
        "git_checkout": {"branch_name": "side"},
        "git_diff": {"target": "main"},
        "git_show": {"revision": "HEAD"},
        "git_branch": {"branch_type": "local"},
    }
    steps |= {tool.name: {} for tool in git.tools().tools if tool.name not in steps}
    said = {name: git[name](repo, **arguments).text for name, arguments in steps.items()}
    assert "First" in said["git_log"] and "side" in said["git_status"] and "+one" in said["git_show"]


def test_mcp_server_time(configure):
    time = configure({"time": pypi("mcp-server-time")}).sync.mcp.time
    assert time.get_current_time("UTC").data["timezone"] == "UTC"
    assert "T21:00" in time.convert_time("UTC", "12:00", "Asia/Tokyo").data["target"]["datetime"]
