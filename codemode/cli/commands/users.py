"""`codemode users`."""

import click

from codemode.cli.output import found_config, json_option, named_config, note, print_json, print_table, under_config
from codemode.client.agent import Agent
from codemode.serve.users import Users


@click.group()
def users() -> None:
    """Manage who may use `serve --http`."""


@users.command()
@click.argument("name")
@click.option("--profile", metavar="NAME", help="Hold them to this profile. Default: that of `serve`, if it has one.")
def add(name: str, profile: str | None) -> None:
    """Add a user, and print their bearer token. It is shown this once."""
    if profile is not None:
        Agent(named_config(), profile=profile).sync.mcp.list()  # An unknown or broken one stops us here.
    click.echo(Users(found_config().path).add(name, profile))
    note("They send this as `Authorization: Bearer TOKEN`. It cannot be shown again.")


@users.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List this config's users."""
    known = Users(found_config().path).all()
    if as_json:
        print_json([{"name": user.name, "profile": user.profile, "added": user.added} for user in known])
        return
    rows = [(user.name, user.profile or "-", user.added[:19].replace("T", " ")) for user in known]
    print_table(("USER", "PROFILE", "ADDED"), rows, f"No users {under_config()}")


@users.command()
@click.argument("name")
def remove(name: str) -> None:
    """Revoke a user's token, and end their kernel, at once. Their jobs and skills stay, under their name."""
    Users(found_config().path).remove(name)
    note(f"Removed `{name}`.")
