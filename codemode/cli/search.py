"""`codemode tools search`."""

import click

from codemode.cli.output import json_option, note, open_agent, print_json, say


@click.command()
@click.argument("queries", metavar="QUERY...", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="Hits for each query.")
@json_option
def search(queries: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find tools by what they do. Bare words make one query; quote several phrases to search for each."""
    phrases = queries if any(" " in query for query in queries) else (" ".join(queries),)
    hits = open_agent().sync.search(*phrases, limit=limit)
    if as_json:
        print_json(hits)
    elif hits:
        say("\n".join(map(repr, hits)))
    else:
        note("No tool matches. Try other words, or `codemode tools list`.")
