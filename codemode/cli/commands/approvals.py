"""`codemode approvals`."""

import json

import click

from codemode.base.text import inert_json
from codemode.cli.output import (
    ask_daemon,
    json_option,
    note,
    open_agent,
    print_json,
    say,
    under_config,
)
from codemode.wire import operations as ops


@click.group()
def approvals() -> None:
    """Answer the calls that a guard holds."""


@approvals.command("list")
@json_option
def list_approvals(as_json: bool) -> None:
    """Show the calls that wait, with their final arguments."""
    waiting = ask_daemon(open_agent(starts_servers=False), ops.ListApprovals())
    if as_json:
        print_json(waiting)
        return
    for request in waiting:
        # Whole, since what is cut off is where a surprise would be.
        arguments = inert_json(json.dumps(request.arguments, ensure_ascii=False))
        heading = f"{request.id}  {request.server}.{request.tool}, from {request.user or request.client}"
        say(f"{heading}\n  {request.reason}\n  {arguments}")
    if not waiting:
        note(f"Nothing waits for approval {under_config()}")


@approvals.command()
@click.argument("approval", metavar="ID")
@click.option("--cell", is_flag=True, help="Also allow its tool for the rest of the cell that made it.")
def allow(approval: str, cell: bool) -> None:
    """Let a call run."""
    ask_daemon(open_agent(starts_servers=False), ops.Approve(approval, "cell" if cell else True))
    note("Allowed.")


@approvals.command()
@click.argument("approval", metavar="ID")
@click.option("--reason", default="", metavar="TEXT", help="Tell the caller why, or what to do instead.")
def deny(approval: str, reason: str) -> None:
    """Refuse a call."""
    ask_daemon(open_agent(starts_servers=False), ops.Approve(approval, False, reason))
    note("Denied.")
