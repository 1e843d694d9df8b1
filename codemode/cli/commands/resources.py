"""`codemode resources`."""

import sys

import click

from codemode.cli.arguments import input_option, read_inputs
from codemode.cli.outcomes import answering
from codemode.cli.output import json_option, note, open_agent, print_json, print_table, say_whole


@click.group()
def resources() -> None:
    """List and read a server's resources."""


@resources.command("list")
@click.argument("server")
@click.option("--templates", is_flag=True, help="List the templates for resources instead.")
@json_option
def list_resources(server: str, templates: bool, as_json: bool) -> None:
    """List a server's resources."""
    handle = open_agent().sync.servers[server]
    found = handle.resource_templates() if templates else handle.resources()
    rows = [
        (item.uri_template if templates else item.uri, item.mime_type, item.description or item.name) for item in found
    ]
    if as_json:
        print_json(found)
    else:
        print_table(("URI", "TYPE", "DESCRIPTION"), rows, f"{server} has none.")


@resources.command()
@click.argument("server")
@click.argument("uri")
@input_option
@json_option
def read(server: str, uri: str, inputs: tuple[str, ...], as_json: bool) -> None:
    """Print a resource. Redirect a binary one to a file."""
    handle = open_agent().sync.servers[server]
    contents = answering(lambda: handle.read_resource(uri, read_inputs(inputs)), as_json)
    if as_json:
        print_json(contents)
        return
    for part in contents:
        if part.text is not None:
            say_whole(part.text)
        elif not sys.stdout.isatty():
            sys.stdout.buffer.write(part.blob or b"")
        else:
            note(f"[{len(part.blob or b'')} bytes of {part.mime_type}: redirect them to a file]")
