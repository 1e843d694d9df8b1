"""`agent.send_file`. The kernel reads the file itself, so its host never follows a path that a cell chose."""

import base64
import html
import os
from pathlib import Path

from codemode.base.limits import MAX_SENT_FILE_BYTES, MIB
from codemode.errors import McpArgumentError
from codemode.results.files import McpFile, named_file

MIME_TYPE = "application/vnd.codemode.file+json"


def send_file(path: str | os.PathLike[str]) -> None:
    """Send a file from a cell to the user, as an output that carries its bytes and a download link."""
    from IPython.display import display

    if not isinstance(path, str | os.PathLike):
        raise McpArgumentError(f"`send_file` takes a path, not a {type(path).__name__}. Write the file first.")
    try:
        with Path(path).expanduser().open("rb") as source:
            data = source.read(MAX_SENT_FILE_BYTES + 1)
    except OSError as error:
        raise McpArgumentError(f"Cannot read {str(path)[:200]}: {error.strerror}.") from None
    if len(data) > MAX_SENT_FILE_BYTES:
        raise McpArgumentError(f"{path} has more than {MAX_SENT_FILE_BYTES // MIB} MiB. Compress it, or send parts.")
    file, encoded = named_file(Path(path).name, None, data, "file"), base64.b64encode(data).decode()
    name = html.escape(file.name)
    bundle = {
        MIME_TYPE: {"name": file.name, "data": encoded},
        "text/html": f'<a download="{name}" href="data:application/octet-stream;base64,{encoded}">{name}</a>',
        "text/plain": f"[Sent to the user: {file.name}, {len(data):,} bytes]",
    }
    display(bundle, raw=True)


def file_in(sent: dict[str, str]) -> McpFile:
    """Decode the file that `send_file` displayed. Raises ValueError, TypeError or KeyError if a cell forged it."""
    return named_file(str(sent["name"]), None, base64.b64decode(sent["data"]), "file")
