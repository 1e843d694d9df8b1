"""What a command does when its call gives no result: the server asks a question, or the call fails."""

import json
from collections.abc import Callable
from typing import Any

import click

from codemode.base.names import camel_case
from codemode.cli.output import note, on_terminal, print_json
from codemode.client.questions import question_of
from codemode.errors import McpError, McpInputRequiredError
from codemode.schema.answers import example_answer
from codemode.system import commands
from codemode.wire.failures import Failure

_INPUT_NEEDED = 4


def answering(call: Callable[[], Any], as_json: bool) -> Any:
    """Make a call and return its result, dealing with any question.

    A person at a terminal is asked. A script is told how to answer, and exits while the call waits.
    """
    try:
        return call()
    except McpInputRequiredError as error:
        if on_terminal() and not as_json:
            try:
                return error.ask()
            except McpInputRequiredError as unanswered:
                error = unanswered
        from codemode.schema.notation import outline
        from codemode.schema.shape import read_shape

        if as_json:
            print_json(error_data(error) | {"message": question_of(error)})
        for request in error.requests:
            note(f"{error.server}.{error.tool} asks: {request.message}")
            note(f"  {request.url or outline(read_shape(request.requested_schema))}")
        answers = (
            f"{question.id}={json.dumps(example_answer(question), ensure_ascii=False)}" for question in error.requests
        )
        note("The call waits for 10 minutes. Run the same command again, with:")
        note("  " + " ".join(f"--input {commands.quote(answer)}" for answer in answers))
        raise click.exceptions.Exit(_INPUT_NEEDED) from None
    except McpError as error:
        if as_json:
            print_json(error_data(error))
        raise
    except KeyboardInterrupt as interrupt:
        for line in getattr(interrupt, "__notes__", ()):
            note(line)
            if as_json:
                print_json({"error": "KeyboardInterrupt", "message": line, "outcomeUnknown": True})
        raise


def error_data(error: McpError) -> dict[str, Any]:
    """Describe an error as JSON.

    An exit code cannot say whether a call may have run, nor carry a tool's structured error.
    """
    sent = Failure.of(error, error.args[0])
    return {
        "error": sent.type,
        "message": sent.message,
        **{camel_case(name): value for name, value in sent.fields.items()},
    }
