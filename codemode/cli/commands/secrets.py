"""`codemode secrets`. Values go in, and never come out."""

import sys

import click

from codemode.cli.output import ask_daemon, json_option, note, open_agent, print_json, say
from codemode.errors import McpArgumentError
from codemode.wire import operations as ops


@click.group()
def secrets() -> None:
    """Keep the values that ${secret:NAME} stands for."""


@secrets.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.argument("name")
@click.option("--replace", is_flag=True, expose_value=False, help="Needed only in a notebook. A shell always replaces.")
@click.pass_context
def set_secret(context: click.Context, name: str) -> None:
    """Store a secret, from a hidden prompt or from stdin."""
    # Refused here, since click's own message would print the value.
    if context.args or "=" in name:
        raise McpArgumentError("Give only the name: a value there stays in your shell's history. Type it, or pipe it.")
    if sys.stdin.isatty():
        value = click.prompt(f"Value of {name}", hide_input=True, err=True)
    else:
        try:
            value = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise McpArgumentError("The secret is not UTF-8 text. Encode it, as with base64.") from None
    ask_daemon(open_agent(starts_servers=False), ops.SetSecret(name, value))
    note(f"Stored. Use it in the config as ${{secret:{name}}}.")


@secrets.command("list")
@json_option
def list_secrets(as_json: bool) -> None:
    """Show the names of the stored secrets."""
    names = ask_daemon(open_agent(starts_servers=False), ops.ListSecrets())
    if as_json:
        print_json(names)
    elif names:
        say("\n".join(names))
    else:
        note("No secrets are stored.")


@secrets.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a secret."""
    ask_daemon(open_agent(starts_servers=False), ops.RemoveSecret(name))
    note(f"Removed {name}.")
