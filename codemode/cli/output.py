"""What the commands share: their Agent, and how they print. Data goes to stdout, and everything else to stderr."""

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from codemode.base.masking import NOTEBOOK_VARIABLE, RECEIVED, masked
from codemode.base.text import inert, inert_json, one_line
from codemode.client.agent import Agent, session_of
from codemode.config import trust
from codemode.config.find import FoundConfig, canonical, find_config
from codemode.errors import McpConfigError
from codemode.system import paths
from codemode.wire import operations as ops

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def named_config() -> str | None:
    """Return the value of --config."""
    named: str | None = click.get_current_context().find_root().obj
    return named


def found_config() -> FoundConfig:
    return find_config(named_config())


def config_to_change(*, users_own: bool = False) -> Path:
    """Return the config that a command should write to.

    Raises if a nearer config was skipped as unsafe, since the user probably meant that one.
    """
    if users_own and named_config():
        raise click.UsageError("--user and --config each name a file. Keep one.")
    if users_own:
        return canonical(paths.user_config())
    found = found_config()
    if found.skipped:
        raise McpConfigError(f"Nothing was changed. {found.notices[0]} For your own config, pass --user.")
    return found.path


def under_config() -> str:
    """Name the config in use, for a message. A host's `serve` usually names one that this shell would not find."""
    return f"under {found_config().path}. For another config, put --config FILE before the command."


def on_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def open_agent(*, starts_servers: bool = True) -> Agent:
    """Create the Agent for this command. On a terminal, first ask whether to trust a config that needs it."""
    agent = Agent(named_config())
    if starts_servers and on_terminal() and not session_of(agent).profile_socket:
        found = session_of(agent).config
        question = inert(f"{found.path} can run any command as you. Trust it?")
        if trust.needs_trust(found) and click.confirm(question, err=True):
            trust.trust(found.path)
    return agent


def open_trusted_agent() -> Agent:
    """Create the Agent, and raise if the config is not trusted.

    A command on all servers would otherwise skip them all and show nothing.
    """
    agent = open_agent()
    if session_of(agent).profile_socket:
        return agent
    found = session_of(agent).config
    if trust.needs_trust(found):
        raise trust.distrust(found.path)
    return agent


def refuse_broken_config(agent: Agent) -> None:
    """Raise if the config is broken, so that finding nothing does not pass for a config without tools."""
    state = ask_daemon(agent, ops.ListServers())
    if state.config_error and not state.servers:
        raise McpConfigError(state.config_error)


def ask_daemon(agent: Agent, op: ops.Op[ops.R]) -> ops.R:
    return session_of(agent).request_blocking(op)


def say(text: str) -> None:
    click.echo(inert(masked(text, RECEIVED)))


def say_whole(text: str) -> None:
    """Print a result, which may end in its own line break. A pipe gets it with its secrets, and a person without."""
    click.echo(inert(_masked_if(sys.stdout.isatty() or _is_in_a_notebook(), text)).removesuffix("\n"))


def _is_in_a_notebook() -> bool:
    return NOTEBOOK_VARIABLE in os.environ


def _masked_if(is_shown: bool, text: str) -> str:
    """Mask stored secrets in text that is shown to a person, with a note if any was masked."""
    shown = masked(text, RECEIVED) if is_shown else text
    if shown != text:
        whole = (
            "Call the tool from Python to get it whole" if _is_in_a_notebook() else "A pipe, or --json, gets it whole"
        )
        note(f"A stored secret is masked here. {whole}.")
    return shown


def note(text: str) -> None:
    click.echo(inert(text), err=True)


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Print the block's warnings without a file and line. On the command line, none of those is the user's."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where, **more: note(f"warning: {message}")
        yield


def print_json(value: Any) -> None:
    text = json.dumps(value, default=lambda item: item.to_dict(), indent=2, ensure_ascii=False)
    click.echo(inert_json(_masked_if(_is_in_a_notebook(), text)))


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str | None = None) -> None:
    """Print aligned columns, or the note `if_empty`. A terminal cuts the last to fit; a pipe gets each row whole."""
    if if_empty and not rows:
        note(if_empty)
        return
    import shutil

    cells = [[one_line("" if cell is None else str(cell), 2000) for cell in row] for row in (header, *rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header) - 1)]
    room = max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), 30) if sys.stdout.isatty() else 2000
    for row in cells:
        line = "  ".join([*map(str.ljust, row, widths), one_line(row[-1], room)]).rstrip()
        click.echo(click.style(line, bold=True) if row is cells[0] else line)
