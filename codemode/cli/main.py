"""The entry point: the table of commands, and the exit code for each kind of failure."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from codemode import errors
from codemode.base.text import inert
from codemode.base.version import __version__
from codemode.cli.groups import LazyGroup
from codemode.system.startup import standardize_stdio, start_quickly

# In the order of --help. Each is a module of `commands`.
_NAMES = (
    *("servers", "tools", "call", "run", "resources", "prompts", "serve", "export", "secrets", "approvals", "calls"),
    *("jobs", "skills", "sessions", "users", "reload", "trust", "daemon", "init", "doctor", "stubs", "kernel"),
)
COMMANDS = {name: name for name in _NAMES}

_EXIT_CODES: dict[type[errors.McpError], int] = {
    errors.McpArgumentError: 2,
    errors.McpNotFoundError: 2,
    errors.McpConfigError: 2,
    errors.McpConnectionError: 3,
    errors.McpProtocolError: 3,
    errors.McpTimeoutError: 3,
    errors.McpInputRequiredError: 4,
    errors.McpAuthRequiredError: 4,
    errors.McpPermissionError: 5,
}
_INTERRUPTED = 130
# JSON-RPC's "invalid params", and the legacy protocol's "resource not found".
_WRONG_REQUEST = (-32602, -32002)


@click.group(cls=LazyGroup, table=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config", metavar="FILE", help="The config to use, in place of the nearest mcp.json.")
@click.version_option(__version__, prog_name="codemode")
@click.pass_context
def codemode(context: click.Context, config: str | None) -> None:
    """Every MCP server as a Python library, and on the command line."""
    context.obj = config


def run(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, print any error, and return the exit code."""
    try:
        # On Windows, click would otherwise fill in `*`, `%NAME%` and `$NAME`, even in a tool's quoted arguments.
        code = codemode.main(arguments, prog_name="codemode", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        if isinstance(error, click.NoSuchOption):
            _place_option(error)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except BrokenPipeError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except errors.McpError as error:
        return _fail(str(error), _exit_code(error))
    except OSError as error:
        return _fail(str(error), 2)
    except Exception as error:
        return _fail(f"{type(error).__name__}: {error}. This is a fault in codemode: please report it.", 1)
    return code if isinstance(code, int) else 0


def _exit_code(error: errors.McpError) -> int:
    """Return the process's exit code for an error."""
    # Only the server checks the name and arguments of a prompt or resource. A tool that answers so may have run.
    is_read = error.tool in ("prompts/get", "resources/read")
    if is_read and isinstance(error, errors.McpProtocolError) and error.code in _WRONG_REQUEST:
        return 2
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


def _place_option(error: click.NoSuchOption) -> None:
    """Add a hint for an unknown option: `--config` in the wrong place, or a tool's argument written as an option."""
    if error.option_name == "--config":
        click.echo("It goes before the command: codemode --config FILE COMMAND", err=True)
    elif error.ctx and error.ctx.command.name == "call":
        click.echo(f"If it is an argument of the tool, write {inert(error.option_name.lstrip('-'))}=VALUE.", err=True)


def _fail(message: str, code: int) -> int:
    click.echo(f"error: {inert(message)}", err=True)
    return code


def main() -> NoReturn:
    start_quickly()
    standardize_stdio()
    # Python would collect every module on the way out, which takes half a second once the SDK is imported.
    atexit.register(gc.freeze)
    sys.exit(run())
