"""`codemode servers add`, `remove` and `import`. They are apart from `servers`, which must not import pydantic."""

import contextlib
from pathlib import Path
from typing import Any

import click

from codemode.cli.output import ask_daemon, config_to_change, found_config, note, on_terminal, open_agent, print_table
from codemode.config import importing
from codemode.config.document import Document, load_document
from codemode.config.edit import Editor, editing
from codemode.config.find import working_folder
from codemode.config.launch import project_folder
from codemode.config.read import read_config, read_entry
from codemode.config.sections import NoServersError
from codemode.errors import McpConfigError
from codemode.system import commands
from codemode.wire import operations as ops

_replace_option = click.option("--replace", is_flag=True, help="Overwrite a server of the same name.")
_user_option = click.option("--user", is_flag=True, help="Change your own config, whichever applies here.")


def _pairs(texts: tuple[str, ...], separator: str, option: str) -> dict[str, str]:
    """Parse the NAME=VALUE or NAME:VALUE texts that were given to an option."""
    pairs = [text.partition(separator) for text in texts]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise click.UsageError(f"{option} takes NAME{separator}VALUE.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in pairs}


class _NameFirst(click.Command):
    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        """Parse as usual, but refuse a command line that has no server's name before the `--`."""
        # Without a name before the "--", the command's first word would pass for one.
        command_length = len(words) - words.index("--") - 1 if "--" in words else 0
        rest = super().parse_args(context, words)
        if len(context.params["target"] or ()) < command_length:
            raise click.UsageError("Give the server a name: codemode servers add NAME -- COMMAND", context)
        return rest


@click.command(cls=_NameFirst)
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="(URL | -- COMMAND...)")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option("-H", "--header", multiple=True, metavar="NAME:VALUE", help="A header for the URL.")
@_replace_option
@_user_option
@click.option("--exist-ok", is_flag=True, help="Succeed, and change nothing, if this very entry is there already.")
def add(
    name: str,
    target: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    replace: bool,
    user: bool,
    exist_ok: bool,
) -> None:
    """Add a server to the config. Placeholders such as '${secret:name}' are kept as they are."""
    entry: dict[str, Any]
    if target[0].lower().startswith(("http://", "https://")):
        if env or target[1:]:
            raise click.UsageError("A URL takes neither arguments nor --env. For a token, use --header.")
        entry = {"url": target[0], "headers": _pairs(header, ":", "--header")}
    elif header:
        raise click.UsageError("--header is for a URL. For a command, use --env.")
    else:
        entry = {"command": target[0], "args": list(target[1:]), "env": _pairs(env, "=", "--env")}
    entry = {key: value for key, value in entry.items() if value}
    read_entry(name, entry)
    path = config_to_change(users_own=user)
    if project_folder(path) != working_folder():
        entry = importing.anchored(entry, working_folder())
    with editing(path) as editor:
        if exist_ok and editor.has(name, entry):
            note(f"`{name}` is in {path} already, just so.")
            return
        editor.add(name, entry, overwrite=replace)
    step = f"Try it: codemode tools list {commands.quote(name)}"
    if user and not _applies_here(path):
        step = f'To use it here, add "codemode": {{"extends": ["user"]}} to {found_config().path}.'
    note(f"Added `{name}` to {path}. {step}")
    if importing.lift_secrets(name, entry, ())[1]:
        note("It seems to hold a token in plain text. `codemode secrets set NAME` and ${secret:NAME} keep one out.")


def _applies_here(path: Path) -> bool:
    """Return whether `path` is the config in use here, or one that it extends."""
    files = [found_config().path]
    with contextlib.suppress(McpConfigError):
        read_config(files[0], files.append)
    return path in files


@click.command()
@click.argument("name")
@_user_option
def remove(name: str, user: bool) -> None:
    """Remove a server from the config. It stops once its running calls end."""
    path = config_to_change(users_own=user)
    with editing(path) as editor:
        source = None if name in editor.names() else read_config(path).sources.get(name)
        if source:
            raise McpConfigError(
                f'`{name}` is from {source}. Remove it there, or turn it off here with "{name}": {{"disabled": true}}.'
            )
        editor.remove(name)
    note(f"Removed `{name}` from {path}.")
    try:
        if source := read_config(path).sources.get(name):
            note(f"`{name}` is still inherited from {source}, now without this file's restrictions.")
    except McpConfigError as error:
        note(f"That applies only once the config can be read again: {error}")


@click.command("import")
@click.argument("source", required=False, metavar="[CLIENT|FILE]")
@click.option("--dry-run", is_flag=True, help="Only show what would be added.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@_replace_option
@_user_option
def import_(source: str | None, dry_run: bool, yes: bool, replace: bool, user: bool) -> None:
    """Copy servers from another MCP client's file, or from every one that is found. Tokens become secrets."""
    path = config_to_change(users_own=user)
    present = Editor(load_document(path) or Document(path, "")).names()
    found = _gather(source, path)
    chosen: dict[str, dict[str, Any]] = {}
    rows = []
    for server in found:
        if server.entry is None:
            verdict = f"skip: {server.problem}"
        elif server.name in chosen:
            verdict = "skip: an earlier file has this name"
        elif server.name in present and not replace:
            verdict = "skip: you have this name already (--replace overwrites it)"
        else:
            chosen[server.name] = server.entry
            verdict = f"{'replace' if server.name in present else 'add'}: {_summary(server.name, server.entry)}"
        rows.append((server.name, server.source, verdict))
    if rows:
        print_table(("SERVER", "FROM", "PLAN"), rows)
    for server in found:
        for notice in server.notices if server.name in chosen else ():
            note(f"{server.name}: {notice}")
    if not chosen or dry_run:
        note("Nothing was changed." if rows else "Found no servers to import. Name a file, or use `servers add`.")
    elif yes or not on_terminal() or click.confirm("Go ahead?", default=True, err=True):
        _import(path, chosen, replace)


def _gather(source: str | None, target: Path) -> list[importing.Found]:
    """Read the servers in other clients' files. An unreadable file is skipped, unless the user named its source."""
    found = []
    for file in importing.find_sources(source, working_folder()):
        try:
            if file.resolve() != target.resolve():
                found += importing.read_source(file, working_folder(), project_folder(target))
            elif source:
                note(f"{file} is the config in use, so there is nothing to import from it.")
        except McpConfigError as error:
            if source:
                raise
            # An editor's settings with no servers in them are no fault.
            if not isinstance(error, NoServersError):
                note(f"Skipped {error}")
    return found


def _summary(name: str, entry: dict[str, Any]) -> str:
    """Return what the entry runs or reaches, without its tokens."""
    lifted, secrets = importing.lift_secrets(name, entry, ())
    words = [lifted["url"]] if "url" in lifted else [lifted["command"], *map(str, lifted.get("args", []))]
    return " ".join(words) + (f" (moves {len(secrets)} to secrets)" if secrets else "")


def _import(path: Path, chosen: dict[str, dict[str, Any]], replace: bool) -> None:
    """Add the chosen entries to the config, moving their tokens to stored secrets."""
    agent = open_agent(starts_servers=False)
    has_tokens = any(importing.lift_secrets(name, entry, ())[1] for name, entry in chosen.items())
    # Secrets are shared by all of a user's projects, so none is ever overwritten.
    taken = set(ask_daemon(agent, ops.ListSecrets()) if has_tokens else ())
    stored: dict[str, str] = {}
    with editing(path) as editor:
        for name, entry in chosen.items():
            lifted, secrets = importing.lift_secrets(name, entry, taken | stored.keys())
            editor.add(name, lifted, overwrite=replace)
            stored |= secrets
        # Before the file is saved, so that it never names a secret which is not there.
        for name, value in stored.items():
            ask_daemon(agent, ops.SetSecret(name, value))
    if stored:
        note(f"Stored as secrets: {', '.join(stored)}. The other client's file still holds them.")
    note(f"Added {len(chosen)} to {path}. Check them: codemode servers list --check")
