"""`codemode daemon`."""

from typing import Any

import click

from codemode.cli.output import ask_daemon, found_config, json_option, note, open_agent, print_json, print_table, say
from codemode.client.control import all_statuses, daemon_status, running_configs, stop_daemon
from codemode.system import paths
from codemode.wire import operations as ops


@click.group()
def daemon() -> None:
    """Look after the process that holds this config's servers. It starts by itself."""


@daemon.command()
@click.option("--all", "every", is_flag=True, help="List your daemons for all configs, on this machine.")
@json_option
def status(every: bool, as_json: bool) -> None:
    """Say whether it runs."""
    if every:
        if as_json:
            print_json(all_statuses())
        else:
            _print_all(all_statuses())
        return
    found = daemon_status(found_config().path)
    if as_json:
        print_json(found)
        return
    counts = ", ".join(f"{name}: {found.get(name)}" for name in ("clients", "connections", "calls"))
    say(f"Running, pid {found['pid']}, version {found['version']} ({counts})" if found["running"] else "Not running")
    say(f"Config: {found['configPath']}\nLog: {found['logPath']}")


def _print_all(statuses: list[dict[str, Any]]) -> None:
    """Print a table of the running daemons, and then any errors."""
    columns = ("pid", "version", "clients", "connections", "calls")
    rows = [[*map(found.get, columns), found["configPath"]] for found in statuses]
    if rows:
        print_table([*map(str.upper, columns), "CONFIG"], rows)
    else:
        say("None is running.")
    for found in statuses:
        if "error" in found:
            note(f"{found['configPath']}: {found['error']}")


@daemon.command()
def start() -> None:
    """Start it, unless it runs, and have it stay even while nothing uses it."""
    note(f"Running, pid {ask_daemon(open_agent(starts_servers=False), ops.Stay())}.")


@daemon.command()
@click.option("--all", "every", is_flag=True, help="Stop your daemons for all configs.")
def stop(every: bool) -> None:
    """Stop it and its servers. Open notebooks start a new one on their next call."""
    stopped = [config for config in (running_configs() if every else [found_config().path]) if stop_daemon(config)]
    note("\n".join(f"Stopped the daemon for {config}" for config in stopped) or "Not running.")


@daemon.command()
@json_option
def logs(as_json: bool) -> None:
    """Show its log. For a server's, see `codemode servers logs`."""
    path = paths.daemon_log(found_config().path)
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if as_json:
        print_json(text)
    elif text:
        say(text.rstrip("\n"))
    else:
        note("It has no log yet.")
