"""`%codemode ARGS` runs the command line, for the config that this kernel uses. A cell of them can be run again."""

import contextlib
import getpass
import os
import re
import subprocess
import sys

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from codemode.base.masking import NOTEBOOK_VARIABLE
from codemode.client.agent import agent, session_of
from codemode.client.sync import run_blocking
from codemode.display import observer
from codemode.errors import McpError
from codemode.system import commands
from codemode.wire import operations as ops
from codemode_kernel import login

_REPEATABLE = (["init"], ["servers", "add"])


# ${NAME} is a placeholder of mcp.json, and must arrive as it was typed.
@no_var_expand
def codemode(line: str) -> None:
    """Run the codemode command line: `%codemode servers list`, `%codemode trust`, `%codemode --help`.

    `init`, `servers add` and `secrets set` do nothing where they have been done, so Run All can pass them.
    To change a secret: `%codemode secrets set NAME --replace`.
    """
    arguments = _words(line) or ["--help"]
    login_command = login.read_command(arguments)
    if login_command:
        run_blocking(login.login(*login_command))
        return
    # Where the command begins, after any --config.
    start = 0
    if arguments[0] == "--config":
        start = 2
    elif arguments[0].startswith("--config="):
        start = 1
    for command in _REPEATABLE:
        if arguments[start : start + len(command)] == command:
            arguments.insert(start + len(command), "--exist-ok")
    secret = ""
    if arguments[start : start + 2] == ["secrets", "set"]:
        names = [word for word in arguments[start + 2 :] if word != "--replace"]
        if len(names) == 1 and "--replace" not in arguments and _is_stored(names[0]):
            print(f"{names[0]} is stored already. To change it: %codemode secrets set {names[0]} --replace")
            return
        arguments[start + 2 :] = names
        if len(names) == 1 and not names[0].startswith("-") and "=" not in names[0] and observer.current.can_ask():
            # Asked for, so that it is in neither the notebook nor the history.
            secret = getpass.getpass(f"Value of {names[0]}: ")
    try:
        _run(arguments, secret)
    finally:
        # The command found its config afresh, and may have made one.
        session_of(agent).look_for_config_again()


def _words(line: str) -> list[str]:
    """Split as a shell does. `shlex` alone would also take the # in a URL or a password for a comment."""
    for end in (*(comment.start() for comment in re.finditer(r"(?<!\S)#", line)), len(line)):
        with contextlib.suppress(ValueError):
            return commands.split(line[:end])
    raise UsageError("A quote is not closed.")


def _is_stored(name: str) -> bool:
    try:
        return name in session_of(agent).request_blocking(ops.ListSecrets())
    except McpError:
        return False


def _run(arguments: list[str], secret: str) -> None:
    """Run the command line in a subprocess, with `secret` on its stdin, and print its output as it comes."""
    with subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", "codemode", *arguments],
        cwd=session_of(agent).folder,
        env=os.environ | {NOTEBOOK_VARIABLE: "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdin and process.stdout
        try:
            process.stdin.write(secret)
            process.stdin.close()
            for printed in process.stdout:
                print(printed, end="")
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        raise UsageError(f"codemode ended with exit code {process.returncode}.")
