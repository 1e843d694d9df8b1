"""What a command does when the server asks a question."""

import json
import shlex
from collections.abc import Callable
from typing import Any

import click

from codemode.cli.output import note, on_terminal, print_json
from codemode.errors import McpInputRequiredError
from codemode.schema.answers import example_answer

_INPUT_NEEDED = 4


def answering(call: Callable[[], Any], as_json: bool) -> Any:
    """The call's result. A person at a terminal is asked; a script is told how to answer, and the call waits."""
    try:
        return call()
    except McpInputRequiredError as error:
        if on_terminal() and not as_json:
            return error.ask()
        if as_json:
            print_json({"server": error.server, "tool": error.tool, "requests": error.requests})
        for request in error.requests:
            note(f"{error.server}.{error.tool} asks: {request.message}")
            note(f"  {request.url or json.dumps(request.requested_schema, ensure_ascii=False)}")
        answers = (f"{it.id}={json.dumps(example_answer(it), ensure_ascii=False)}" for it in error.requests)
        note("The call waits for 10 minutes. Run the same command again, with:")
        note("  " + " ".join(f"--input {shlex.quote(answer)}" for answer in answers))
        raise click.exceptions.Exit(_INPUT_NEEDED) from None
