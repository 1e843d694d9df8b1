"""`codemode prompts`."""

import click

from codemode.cli.arguments import input_option, read_inputs, read_pairs
from codemode.cli.outcomes import answering
from codemode.cli.output import json_option, open_agent, print_json, print_table, say


@click.group()
def prompts() -> None:
    """List and fill in a server's prompts."""


@prompts.command("list")
@click.argument("server")
@json_option
def list_prompts(server: str, as_json: bool) -> None:
    """List a server's prompts. Optional arguments are in brackets."""
    found = open_agent().sync.servers[server].prompts()
    rows = [
        (
            prompt.name,
            " ".join(arg.name if arg.required else f"[{arg.name}]" for arg in prompt.arguments),
            prompt.description,
        )
        for prompt in found
    ]
    header = ("PROMPT", "ARGUMENTS", "DESCRIPTION")
    if as_json:
        print_json(found)
    else:
        print_table(header, rows, f"{server} has no prompts.")


@prompts.command()
@click.argument("server")
@click.argument("name")
@click.argument("pairs", nargs=-1, metavar="[key=value]...")
@input_option
@json_option
def get(server: str, name: str, pairs: tuple[str, ...], inputs: tuple[str, ...], as_json: bool) -> None:
    """Print a prompt's messages."""
    handle = open_agent().sync.servers[server]
    prompt = answering(lambda: handle.get_prompt(name, read_pairs(pairs), read_inputs(inputs)), as_json)
    if as_json:
        print_json(prompt)
        return
    for message in prompt.messages:
        say(f"{message.role}: {message.text or '[' + str(message.content.get('type')) + ']'}")
