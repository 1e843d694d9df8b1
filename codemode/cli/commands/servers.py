"""`codemode servers`."""

import click

from codemode.base.names import snake_case
from codemode.cli.groups import LazyGroup
from codemode.cli.output import (
    ask_daemon,
    found_config,
    json_option,
    note,
    open_agent,
    open_trusted_agent,
    print_json,
    print_table,
    say,
)
from codemode.errors import McpConfigError
from codemode.values import McpServersResult
from codemode.wire import operations as ops

COMMANDS = (
    dict.fromkeys(("add", "remove", "import"), "servers_edit")
    | dict.fromkeys(("login", "logout"), "servers_login")
    | {"fetch": "servers_fetch"}
)


@click.group(cls=LazyGroup, table=COMMANDS)
def servers() -> None:
    """List, add and look after servers."""


@servers.command("list")
@click.option("--check", is_flag=True, help="Connect to each server first, and exit with 3 if one fails.")
@json_option
def list_servers(check: bool, as_json: bool) -> int:
    """Show each server's state. Without --check, this starts none."""
    if check:
        found = found_config()
        if found.named_but_missing:
            raise McpConfigError(f"There is no {found.path} to check. Correct the path, or run `codemode init`.")
    result = ask_daemon(open_trusted_agent() if check else open_agent(starts_servers=False), ops.ListServers(check))
    print_servers(result, as_json)
    if not check:
        return 0
    if result.config_error:
        return 2
    return 3 if any(server.status == "error" for server in result.servers) else 0


def print_servers(result: McpServersResult, as_json: bool) -> None:
    """Print the table of servers, then their errors, then a note about the config."""
    if as_json:
        print_json(result)
        return
    has_sources = any(server.source for server in result.servers)
    rows = [
        (
            server.name,
            server.transport,
            "disabled" if server.disabled else server.status,
            "-" if server.auth == "notRequired" else snake_case(server.auth).replace("_", " "),
            "-" if server.tool_count is None else server.tool_count,
            *([server.source or "-"] if has_sources else []),
        )
        for server in result.servers
    ]
    if rows:
        print_table(("SERVER", "TRANSPORT", "STATUS", "SIGN-IN", "TOOLS", *(["FROM"] if has_sources else [])), rows)
    # One reason often holds for all, as when the file is not trusted.
    reasons: dict[str, list[str]] = {}
    for server in result.servers:
        if server.error:
            reasons.setdefault(server.error, []).append(server.name)
    for reason, names in reasons.items():
        say(f"\n{', '.join(names)}: " + reason.replace("\n", "\n  "))
    if result.config_error:
        note(f"\nThe config is wrong: {result.config_error}" if rows else result.config_error)
    elif not rows and found_config().named_but_missing:
        note(f"{result.config_path} does not exist. Check its path, or start it with `codemode servers add`.")
    elif not rows:
        note(f"No servers in {result.config_path}. Add some with `codemode servers add` or `codemode servers import`.")
    else:
        note(f"\nConfig: {result.config_path}")


@servers.command()
@click.argument("name")
def restart(name: str) -> None:
    """Stop a server, even in mid-call, and start it again."""
    status = ask_daemon(open_agent(), ops.Restart(name))
    note(f"Restarted {status.name}: {status.tool_count} tools.")


@servers.command()
@click.argument("name")
@json_option
def logs(name: str, as_json: bool) -> None:
    """Show what a server wrote to stderr, and what happened to its connection."""
    text = open_agent(starts_servers=False).sync.servers[name].logs()
    if as_json:
        print_json(text)
    elif text:
        say(text.rstrip("\n"))
    else:
        note(f"{name} has no log yet.")
