"""`codemode servers fetch`."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import click

from codemode.base.names import suggestion
from codemode.cli.output import ask_daemon, found_config, note, open_agent
from codemode.config import trust
from codemode.config.commands import check_command
from codemode.config.launch import Launch, project_folder, resolve_launch
from codemode.config.models import Broken
from codemode.config.read import read_config
from codemode.errors import McpConfigError, McpNotFoundError
from codemode.sandbox.servers import fetched_home, for_fetching
from codemode.system import paths
from codemode.wire import operations as ops

_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "codemode", "version": "0"}}


@click.command()
@click.argument("name")
def fetch(name: str) -> None:
    """Download what a sandboxed npx or uvx server needs, so that it can run without the network."""
    agent = open_agent()
    launch, folder = _launch_of(name)
    home = fetched_home(name, folder)
    with tempfile.TemporaryDirectory(dir=paths.private_folder(home.parent), ignore_cleanup_errors=True) as scratch:
        # A new home, since the old one may hold what the server has read, and this one is online.
        new = Path(scratch, "new")
        new.mkdir()
        _run_until_it_answers(for_fetching(launch, new))
        ask_daemon(agent, ops.Disconnect(name))
        had_one = home.exists()
        if had_one:
            home.rename(Path(scratch, "old"))
        new.rename(home)
        try:
            status = ask_daemon(agent, ops.Restart(name))
        except BaseException:
            if had_one:
                shutil.rmtree(home, ignore_errors=True)
                Path(scratch, "old").rename(home)
            raise
    note(f"Fetched `{name}`. It starts in its sandbox, with {status.tool_count} tools.")


def _launch_of(name: str) -> tuple[Launch, Path]:
    """Return the launch and the project folder of a trusted, sandboxed server, with stand-ins for its secrets."""
    found = found_config()
    config = read_config(found.path)
    entry = config.servers.get(name)
    if entry is None:
        raise McpNotFoundError(f"There is no server `{name}` in {found.path}.{suggestion(name, config.servers)}")
    if isinstance(entry, Broken):
        raise McpConfigError(entry.message)
    if entry.runs != "sandbox" or entry.disabled:
        raise McpConfigError('Nothing was fetched: that is for an enabled server with "runs": "sandbox".', server=name)
    source = config.sources.get(name, found.path)
    if trust.needs_trust(found) if source == found.path else not trust.is_users_or_trusted(source):
        raise trust.distrust(source, inherited=source != found.path)
    launch = resolve_launch(name, entry, project_folder(source), os.environ, lambda secret: "0")
    check_command(name, launch, config.settings.allow_commands)
    return launch, project_folder(source)


def _run_until_it_answers(launch: Launch) -> None:
    """Run a server until it answers `initialize` or exits, showing its output. Either way it has been downloaded."""
    hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}).encode() + b"\n"
    with subprocess.Popen(
        [launch.command or "", *launch.args],
        env=launch.env,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        assert process.stdin and process.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(hello)
            for line in process.stdout:
                if line.startswith(b"{") and b'"jsonrpc"' in line:
                    break
                note(line.decode(errors="replace").rstrip())
        finally:
            process.kill()
