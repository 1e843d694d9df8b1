"""`codemode doctor`."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial

import click

from codemode.base.text import inert
from codemode.cli.commands.kernel import KERNEL_NAME
from codemode.cli.output import ask_daemon, found_config, json_option, open_agent, print_json
from codemode.config.checkup import check_config
from codemode.config.trust import needs_trust
from codemode.errors import McpError
from codemode.sandbox.bubblewrap import why_unavailable
from codemode.sandbox.servers import check_confinement
from codemode.values import Finding
from codemode.wire import operations as ops

_COLOURS = {"ok": "green", "note": None, "warning": "yellow", "problem": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> int:
    """Check the config, commands, variables, kernel and daemon, and say how to fix each problem."""
    findings = list(_examine())
    if as_json:
        print_json([finding._asdict() for finding in findings])
    for level, subject, text in () if as_json else findings:
        click.echo(click.style(level.ljust(8), fg=_COLOURS[level]) + inert(f"{subject}: {text}"))
    return 2 if any(finding.level == "problem" for finding in findings) else 0


def _examine() -> Iterator[Finding]:
    """Yield the findings about the config, its policy and trust, the kernel, the sandbox and the daemon."""
    found = found_config()
    agent = open_agent(starts_servers=False)
    secret_names, idle = None, []
    try:
        status = ask_daemon(agent, ops.Status())
        secret_names = ask_daemon(agent, ops.ListSecrets())
        idle = ask_daemon(agent, ops.ReviewPolicy())
        daemon = Finding("ok", "daemon", f"Running, as process {status.pid}. Its log is {status.log_path}")
    except McpError as error:
        daemon = Finding("problem", "daemon", str(error))
    yield from (Finding("warning", "config", notice) for notice in found.notices)
    yield from check_config(found, os.environ, secret_names, partial(check_confinement, config=found.path))
    yield from idle
    if needs_trust(found):
        yield Finding("problem", "trust", f"{found.path} starts nothing yet. Read it, then run `codemode trust`.")
    yield _check_kernel()
    yield _check_sandbox()
    yield daemon


def _check_sandbox() -> Finding:
    if obstacle := why_unavailable():
        return Finding("note", "sandbox", f"Agents' cells would run unconfined: {obstacle}.")
    return Finding("ok", "sandbox", "bubblewrap works.")


def _check_kernel() -> Finding:
    """Check that Jupyter knows the codemode kernel, and that it starts this environment's Python."""
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel

    fix = "Run `codemode kernel install`."
    try:
        spec = KernelSpecManager().get_kernel_spec(KERNEL_NAME)
        python = spec.argv[0]
    except NoSuchKernel:
        return Finding("warning", "kernel", f"Jupyter does not know the codemode kernel. {fix}")
    except (OSError, ValueError, IndexError):
        return Finding("problem", "kernel", f"Its kernel.json cannot be read. {fix}")
    if python == "python":
        return Finding("ok", "kernel", f"{spec.resource_dir}. A Jupyter in another environment needs `kernel install`.")
    if not shutil.which(python):
        return Finding("problem", "kernel", f"{spec.resource_dir} starts {python}, which is gone. {fix}")
    if os.path.dirname(python) != os.path.dirname(sys.executable):
        return Finding("warning", "kernel", f"{spec.resource_dir} starts another environment's {python}. {fix}")
    return Finding("ok", "kernel", spec.resource_dir)
