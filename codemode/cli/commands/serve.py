"""`codemode serve`."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec
from click.core import ParameterSource

from codemode.cli.output import found_config, note
from codemode.config import trust
from codemode.serve.options import CellOptions, HttpOptions

F = TypeVar("F", bound=Callable[..., Any])
_SECONDS = click.FloatRange(0, min_open=True)
_EXCLUSIVE = (
    *(("direct", other) for other in ("session", "http", "notebook")),
    *(("http", other) for other in ("session", "transcript", "notebook")),
)
_FOR_HTTP = ("allow_host", "allow_origin", "ready_kernels", "max_kernels", "drain")


def _address(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    """Parse `PORT` or `HOST:PORT` into a host and a port. The host defaults to loopback."""
    if text is None:
        return None
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 65536):
        raise click.BadParameter("give PORT or HOST:PORT, such as 8000 or 0.0.0.0:8000.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _option(name: str, metavar: str, kind: Any, default: float, text: str) -> Callable[[F], F]:
    return click.option(name, metavar=metavar, type=kind, default=default, show_default=True, help=text)


@click.command()
@click.option("--profile", metavar="NAME", help="Offer only this profile's tools, under its guards.")
@click.option(
    "--sandbox",
    type=click.Choice(["auto", "on", "off"]),
    default="auto",
    show_default=True,
    help="auto confines cells where bubblewrap works; on, which auto is with --http, refuses to run without it.",
)
@click.option("--workdir", metavar="DIR", help="Where cells start, and may write. Default: a scratch folder.")
@click.option("--direct", is_flag=True, help="Offer the tools themselves, in place of code mode.")
@click.option(
    "--notebook",
    is_flag=True,
    help="Let cells reach what a notebook shares. Without --profile, their writes wait for approval there.",
)
@click.option("--transcript", metavar="FILE", help="Save the agent's work in this notebook.")
@_option("--reply-after", "SECONDS", _SECONDS, 45, "When a slow cell returns early. Keep it below the host's timeout.")
@click.option("--session", metavar="NAME", help="Keep the kernel and workdir under this name, between connections.")
@_option("--idle-after", "SECONDS", _SECONDS, 3600, "When an unused session, or a user's unused kernel, ends.")
@click.option("--http", metavar="[HOST:]PORT", callback=_address, help="Serve `codemode users` at /mcp, not on stdio.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="A name by which clients reach --http.")
@click.option("--allow-origin", metavar="URL", multiple=True, help="An origin from which browsers may reach it.")
@_option("--ready-kernels", "N", click.IntRange(0), 2, "How many kernels --http keeps started, for new users.")
@_option("--max-kernels", "N", click.IntRange(1), 64, "How many users may have a kernel at once.")
@_option("--drain", "SECONDS", click.FloatRange(0), 30, "How long running cells may go on after SIGTERM.")
@click.pass_context
def serve(context: click.Context, /, **given: Any) -> None:
    """Be an MCP server, through which an agent uses all the others."""
    named = {name for name in given if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    for pair in _EXCLUSIVE:
        if named.issuperset(pair):
            raise click.UsageError(f"--{pair[0]} and --{pair[1]} cannot be combined. Drop one.")
    for_cells = ("sandbox", "workdir", "transcript", "reply_after")
    idle = {
        "without --http": () if given["http"] else _FOR_HTTP,
        "without --http or --session": () if named & {"http", "session"} else ("idle_after",),
        "with --direct, which runs no cells": for_cells if given["direct"] else (),
    }
    for why, names in idle.items():
        for name in (option for option in names if option in named):
            note(f"--{name.replace('_', '-')} has no effect {why}.")
    found = found_config()
    if found.named_but_missing:
        note(f"{found.path} does not exist, so there are no servers until it does. Check its path.")
    workdir, transcript = (
        path and os.path.abspath(os.path.expanduser(path)) for path in (given["workdir"], given["transcript"])
    )
    config = str(found.path) if found.named and found.settled else None
    options = CellOptions(
        config,
        given["profile"],
        given["sandbox"],
        workdir,
        transcript,
        given["reply_after"],
        given["idle_after"],
        given["notebook"],
    )
    if given["http"]:
        _serve_http(options, given)
    elif given["session"] is not None:
        from codemode.serve.sessions import join, relay

        relay(join(found.path, given["session"], options))
    else:
        import asyncio

        from codemode.serve.run import serve_cells, serve_direct

        asyncio.run((serve_direct if given["direct"] else serve_cells)(options))


def _serve_http(cells: CellOptions, given: dict[str, Any]) -> None:
    """Serve over HTTP to the config's users, with cells sandboxed unless that was turned off."""
    import asyncio

    from codemode.serve.http import serve_http
    from codemode.serve.users import Users

    found = found_config()
    if trust.needs_trust(found):
        raise trust.distrust(found.path)
    (host, port), users = given["http"], Users(found.path)
    # Its users were made for this config, whatever other appears later.
    cells = msgspec.structs.replace(cells, config=str(found.path), sandbox="off" if cells.sandbox == "off" else "on")
    if cells.sandbox == "off":
        note("No sandbox: every user's cells run as you, and can reach your files, your secrets and each other.")
    if not users.all():
        note("There is no user yet, so every request is refused. Run `codemode users add NAME`.")

    def announce(port: int) -> None:
        note(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}/mcp")

    asyncio.run(serve_http(users, cells, HttpOptions(host, port, *(given[name] for name in _FOR_HTTP)), announce))
