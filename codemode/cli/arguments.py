"""Reading SERVER.TOOL, key=value and JSON from a command line."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import click

from codemode.client.agent import Agent
from codemode.client.catalog import split_name
from codemode.errors import McpArgumentError, McpNotFoundError

_QUOTE = "Quote a value that holds spaces."

input_option = click.option(
    "--input", "inputs", multiple=True, metavar="ID=JSON", help="Answer a question from an earlier run of this command."
)


def split_tool(agent: Agent, path: str) -> tuple[str, str]:
    """Split SERVER.TOOL. If it has several dots, the servers' names decide where."""
    server, dot, tool = path.partition(".")
    # With one dot there is nothing to choose, and the daemon need not be asked first.
    if "." in tool:
        # For an unknown server the daemon has the better message: it knows whether the config is at fault.
        with contextlib.suppress(McpNotFoundError):
            server, tool = split_name(path, [server.name for server in agent.sync.mcp.list().servers])
    if not (server and dot and tool):
        raise McpArgumentError(f"Expected SERVER.TOOL, not `{path}`. See `codemode tools list`.")
    return server, tool


def read_pairs(pairs: Sequence[str], *, takes_json: bool = False) -> dict[str, Any]:
    """Read key=value pairs. Values stay text, for the schema to convert. A repeated key makes a list."""
    values: dict[str, list[str]] = {}
    for place, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not (key and equals):
            advice = "Give a JSON object with --args." if takes_json and pair.startswith("{") else _QUOTE
            raise McpArgumentError(f"Argument {place} is not key=value. {advice}")
        values.setdefault(key, []).append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}


def read_object(text: str, flag: str) -> dict[str, Any]:
    """Parse the JSON object given to `flag`. The text `-` stands for standard input."""
    try:
        value = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise McpArgumentError(f"{flag} is not valid JSON: {error}. Put it in single quotes.") from None
    if not isinstance(value, dict):
        raise McpArgumentError(f'{flag} must be a JSON object, such as {{"name": "value"}}.')
    return value


def read_inputs(inputs: Sequence[str]) -> dict[str, Any]:
    """Return the options that carry the answers given with --input."""
    answers = {}
    for item in inputs:
        request_id, equals, text = item.partition("=")
        if not equals:
            raise McpArgumentError("""--input takes ID=JSON, such as --input 'ID={"action": "decline"}'.""")
        answers[request_id] = read_object(text, "--input")
    return {"input_responses": answers} if answers else {}
