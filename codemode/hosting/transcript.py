"""Saves an agent's work as a notebook that a person can open and run again."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import nbformat
from nbformat import v4

from codemode.errors import McpConfigError
from codemode.hosting.output import Cell

_KERNEL = {"name": "codemode", "display_name": "codemode", "language": "python"}


class Transcript:
    """Adds to the notebook at `path`, or starts one.

    Cells may be able to write beside the file, so it is reached through its open folder and no link is followed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notebook = v4.new_notebook(metadata={"kernelspec": _KERNEL, "language_info": {"name": "python"}})
        self._count = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise self._refusal(error) from None
        try:
            self._resume()
            self._save()
        except (OSError, ValueError, AttributeError, TypeError, nbformat.ValidationError) as error:
            self.close()
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> McpConfigError:
        cause = error.strerror if isinstance(error, OSError) else "it exists, and is not a notebook"
        return McpConfigError(f"Cannot keep the transcript in {self._path}: {cause}. Name another file.")

    def _open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self._folder)

    def _resume(self) -> None:
        with contextlib.suppress(FileNotFoundError), open(self._path.name, "rb", opener=self._open) as file:
            if text := file.read().decode():
                self._notebook = v4.upgrade(nbformat.reads(text, as_version=4))
                nbformat.validate(self._notebook)
                self.new_kernel()

    def new_kernel(self) -> None:
        cells = self._notebook.cells
        if cells and cells[-1].cell_type != "markdown":
            cells.append(v4.new_markdown_cell("*A new kernel started here, without the variables above.*"))

    def add(self, code: str, cell: Cell, *, ran: bool, finished: bool) -> None:
        """Raises OSError; the cell is then saved with the next one."""
        code = code.encode(errors="replace").decode()
        if not ran:
            # As code, it would do on a second run what it was kept from doing on the first.
            self._notebook.cells.append(v4.new_raw_cell(f"{code}\n\n# {cell.error.message if cell.error else ''}"))
        else:
            self._count += 1
            outputs = [v4.new_output("stream", name="stdout", text=f"{cell.text}\n")] if cell.text else []
            outputs += [v4.new_output("display_data", {it.mime_type: it.block()["data"]}) for it in cell.images]
            tags = [] if finished else ["skip-execution"]
            if error := cell.error:
                lines = error.traceback.split("\n")
                outputs.append(v4.new_output("error", ename=error.name, evalue=error.message, traceback=lines))
                tags.append("raises-exception")
            metadata = {"tags": tags} if tags else {}
            made = v4.new_code_cell(code, outputs=outputs, execution_count=self._count, metadata=metadata)
            self._notebook.cells.append(made)
        self._save()

    def _save(self) -> None:
        draft = f".{self._path.name}.{os.urandom(4).hex()}.tmp"
        try:
            with open(draft, "xb", opener=self._open) as file:
                file.write(v4.writes(self._notebook).encode(errors="replace") + b"\n")
            os.replace(draft, self._path.name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=self._folder)

    def close(self) -> None:
        os.close(self._folder)
