"""`codemode kernel install`."""

import json
import sys
import tempfile
from pathlib import Path

import click

from codemode.errors import McpConfigError

KERNEL_NAME = "codemode"


@click.group()
def kernel() -> None:
    """Make the kernel known to Jupyter."""


@kernel.command()
@click.option("--user", is_flag=True, expose_value=False, help="For all of your Jupyter installations (the default).")
@click.option("--sys-prefix", "in_environment", is_flag=True, help="Only for this Python environment.")
@click.option("--prefix", "folder", type=click.Path(file_okay=False), help="For the environment at this path.")
@click.option("--name", default=KERNEL_NAME, show_default=True, help="To keep one kernel for each environment.")
def install(in_environment: bool, folder: str | None, name: str) -> None:
    """Register the kernel, for a Jupyter that is installed in another environment."""
    from ipykernel.kernelspec import get_kernel_dict
    from jupyter_client.kernelspec import KernelSpecManager

    # It is ipykernel that encrypts, if it is new enough.
    encryption = {key: value for key, value in get_kernel_dict()["metadata"].items() if key == "supported_encryption"}
    prefix = folder or (sys.prefix if in_environment else None)
    spec = {
        # A bare `python` would mean the interpreter of whichever Jupyter starts it.
        "argv": [sys.executable, "-P", "-m", "codemode_kernel", "-f", "{connection_file}"],
        "display_name": f"Python ({name})",
        "language": "python",
        "metadata": {"debugger": True, **encryption},
    }
    with tempfile.TemporaryDirectory() as scratch:
        # Not the scratch folder itself, whose private mode would be copied.
        source = Path(scratch, "spec")
        source.mkdir()
        (source / "kernel.json").write_text(json.dumps(spec, indent=2) + "\n")
        try:
            place = KernelSpecManager().install_kernel_spec(str(source), name, user=not prefix, prefix=prefix)
        except (OSError, ValueError) as error:
            raise McpConfigError(f"Could not install the kernel: {error}. Try another --name or --prefix.") from None
    click.echo(f"Installed the kernel `{name}` in {place}")
