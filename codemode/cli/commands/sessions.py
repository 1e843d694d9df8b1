"""`codemode sessions`."""

import click

from codemode.cli.output import found_config, json_option, note, print_json, print_table, under_config
from codemode.serve.sessions import list_sessions, stop_session


@click.group()
def sessions() -> None:
    """See and end the kernels that `serve --session` keeps."""


@sessions.command("list")
@json_option
def list_running(as_json: bool) -> None:
    """List this config's sessions on this machine."""
    rows = [
        {
            "name": session.name,
            "profile": session.options.profile,
            "pid": session.pid,
            "started": session.started,
            "workdir": session.workdir,
        }
        for session in list_sessions(found_config().path)
    ]
    if as_json:
        print_json(rows)
        return
    cells = [[value or "-" for value in row.values()] for row in rows]
    print_table(("SESSION", "PROFILE", "PID", "STARTED", "WORKDIR"), cells, f"No sessions {under_config()}")


@sessions.command()
@click.argument("name")
def stop(name: str) -> None:
    """End a session, with its variables and its scratch files."""
    stop_session(found_config().path, name)
    note(f"Stopped `{name}`.")
