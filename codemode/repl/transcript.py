"""Saves an agent's work as a notebook that a person can open and run again."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import nbformat
from nbformat import v4

from codemode.base.limits import MAX_MESSAGE_BYTES
from codemode.errors import McpConfigError
from codemode.repl.output import Cell
from codemode.repl.saved_outputs import SavedOutputs
from codemode.system.folders import OpenFolder

_KERNEL = {"name": "codemode", "display_name": "codemode", "language": "python"}
_UNREADABLE = (OSError, ValueError, AttributeError, TypeError, RecursionError, nbformat.ValidationError)


def _stamp(descriptor: int) -> tuple[int, ...]:
    found = os.fstat(descriptor)
    return found.st_ino, found.st_size, found.st_mtime_ns


class Transcript:
    """Adds to the notebook at `path`, or starts one.

    Cells may be able to write beside the file, so it is reached through its open folder and no link is followed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notebook = v4.new_notebook(metadata={"kernelspec": _KERNEL, "language_info": {"name": "python"}})
        self._count = 0
        # Those of the cell that is added next.
        self.outputs = SavedOutputs()
        self._own: list[nbformat.NotebookNode] = []
        self._stamp: tuple[int, ...] | None = None
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._folder = OpenFolder(path.parent)
        except OSError as error:
            raise self._refusal(error) from None
        try:
            self._read_changes()
            self.new_kernel()
            self._save()
        except _UNREADABLE as error:
            self.close()
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> McpConfigError:
        cause = error.strerror if isinstance(error, OSError) else "it exists, and is not a notebook"
        return McpConfigError(f"Cannot keep the transcript in {self._path}: {cause}. Name another file.")

    def _read_changes(self) -> None:
        """Reload the notebook if another program changed it, and put back any of our cells that it lacks."""
        with contextlib.suppress(FileNotFoundError), open(self._path.name, "rb", opener=self._folder.open) as file:
            data = file.read(MAX_MESSAGE_BYTES) if _stamp(file.fileno()) != self._stamp else b""
            if data:
                notebook = v4.upgrade(nbformat.reads(data.decode(), as_version=4))
                nbformat.validate(notebook)
                present = {cell.get("id") for cell in notebook.cells}
                notebook.cells += [cell for cell in self._own if cell.id not in present]
                self._notebook = notebook

    def _append(self, cell: nbformat.NotebookNode) -> None:
        self._own.append(cell)
        self._notebook.cells.append(cell)

    def new_kernel(self) -> None:
        """Mark in the notebook that a new kernel starts here, unless it is empty or ends with Markdown."""
        cells = self._notebook.cells
        if cells and cells[-1].cell_type != "markdown":
            self._append(v4.new_markdown_cell("*A new kernel started here, without the variables above.*"))

    def add(self, code: str, cell: Cell, *, ran: bool, finished: bool) -> None:
        """Add a cell, and save. Raises OSError; the cell is then saved with the next one."""
        with contextlib.suppress(*_UNREADABLE):
            self._read_changes()
        code = code.encode(errors="replace").decode()
        if not ran:
            # As code, it would do on a second run what it was kept from doing on the first.
            self._append(v4.new_raw_cell(f"{code}\n\n# {cell.error.message if cell.error else ''}"))
        else:
            self._count += 1
            outputs, self.outputs = self.outputs.finish(self._count), SavedOutputs()
            tags = [] if finished else ["skip-execution"]
            if error := cell.error:
                lines = error.traceback.split("\n")
                outputs.append(v4.new_output("error", ename=error.name, evalue=error.message, traceback=lines))
                tags.append("raises-exception")
            metadata = {"tags": tags} if tags else {}
            made = v4.new_code_cell(code, outputs=outputs, execution_count=self._count, metadata=metadata)
            self._append(made)
        self._save()

    def _save(self) -> None:
        """Write the notebook to a temporary file, and rename that into place."""
        draft = f".{self._path.name}.{os.urandom(4).hex()}.tmp"
        try:
            with open(draft, "xb", opener=self._folder.open) as file:
                file.write(v4.writes(self._notebook).encode(errors="replace") + b"\n")
                file.flush()
                self._stamp = _stamp(file.fileno())
            self._folder.replace(draft, self._path.name)
        finally:
            with contextlib.suppress(FileNotFoundError):
                self._folder.unlink(draft)

    def close(self) -> None:
        self._folder.close()
