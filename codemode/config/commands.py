"""Checks a launch against `allowCommands`."""

import os

from codemode.config.launch import Launch
from codemode.errors import McpPermissionError
from codemode.system.commands import find_program, is_path


def check_command(server: str, launch: Launch, allowed: list[str] | None) -> None:
    """Raise unless the command is in the list, as written or by its full path. A namesake elsewhere does not pass."""
    if allowed is None or launch.command is None or launch.command in allowed:
        return

    def locate(command: str) -> str | None:
        command = os.path.expanduser(command)
        found = find_program(os.path.join(launch.cwd, command) if is_path(command) else command, launch.env.get("PATH"))
        return found and os.path.normcase(os.path.normpath(found))

    program = locate(launch.command)
    if program is None or program not in map(locate, allowed):
        raise McpPermissionError(
            f"`{server}` would start `{launch.command}`, which is not in `allowCommands`. Add it there to allow it; "
            "with `extends`, in each file that has that list.",
            server=server,
        )
