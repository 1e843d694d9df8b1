"""`codemode call`."""

from pathlib import Path
from typing import Any

import click

from codemode.cli.arguments import input_option, read_inputs, read_object, read_pairs, split_tool
from codemode.cli.outcomes import answering
from codemode.cli.output import json_option, note, open_agent, plain_warnings, print_json, say_whole
from codemode.cli.progress import show_progress
from codemode.results.tool_result import McpToolResult


@click.command()
@click.argument("tool", metavar="SERVER.TOOL")
@click.argument("pairs", nargs=-1, metavar="[key=value]...")
@click.option("--args", "arguments", metavar="JSON|-", help="The arguments as a JSON object; - reads it from stdin.")
@input_option
@click.option("--timeout-ms", type=float, metavar="N", help="How long to wait for a result or progress.")
@click.option("-o", "--output", metavar="PATH", help="Save the result's files, or else its text, to a file or folder.")
@json_option
def call(
    tool: str,
    pairs: tuple[str, ...],
    arguments: str | None,
    inputs: tuple[str, ...],
    timeout_ms: float | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Call a tool, and print its result."""
    agent = open_agent()

    def make_call() -> Any:
        # First, so that `call SERVER TOOL` is told about the missing dot rather than about its arguments.
        server, name = split_tool(agent, tool)
        named = read_object(arguments, "--args") if arguments is not None else {}
        named |= read_pairs(pairs, takes_json=True)
        options = read_inputs(inputs) | {"timeout_ms": timeout_ms}
        return agent.sync.mcp[server].call(name, named, options)

    show_progress()
    with plain_warnings():
        result = answering(make_call, as_json)
    saved = _save(result, output) if output is not None else []
    if as_json:
        print_json(result)
    elif not saved:
        _print_result(result)
    elif result.files and result.text:
        say_whole(result.text)
    for path in saved:
        note(f"Saved {path}")


def _save(result: McpToolResult, output: str) -> list[Path]:
    """Save a result to files. If that fails, print the result before raising."""
    try:
        return result.save(output)
    except (OSError, ValueError) as error:
        # The call has run, so what it gave must not be lost.
        print_json(result)
        raise click.ClickException(f"The tool ran, and its result is above, but was not saved: {error}") from None


def _print_result(result: McpToolResult) -> None:
    """Print a result's text, or else its structured content, and mention blocks that are not text."""
    # In a pipe too, which often ends on a terminal. --json is exact.
    if result.text:
        say_whole(result.text)
    elif result.structured_content is not None:
        print_json(result.structured_content)
    for block in result.content:
        if block.get("type") != "text":
            detail = block.get("uri") or block.get("mimeType") or ""
            note(f"[{block.get('type')} {detail}".strip() + ": use -o PATH or --json to get it]")
