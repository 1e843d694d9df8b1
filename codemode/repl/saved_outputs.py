"""A cell's outputs for a transcript, each of the kind that Jupyter would save it as."""

from typing import Any

from nbformat import NotebookNode, v4

from codemode.base.limits import MAX_OUTPUT_CHARS
from codemode.repl.output import IMAGE_TYPES, Output, fits_a_model, is_progress, plain, text_of

_MAX_OUTPUTS = 100


class SavedOutputs:
    """Only text and images are kept, so that nothing an agent displays can act in the reader's browser."""

    def __init__(self) -> None:
        # A stream's name and its text; or the kind of a display and its data.
        self._outputs: list[tuple[str, Output | dict[str, str]]] = []
        self._images = self._left_out = 0

    def note(self, text: str) -> None:
        self._write("stderr", f"[{text}]\n", 0)

    def add(self, message: dict[str, Any]) -> None:
        """Keep a kernel's output message for the transcript. Progress bars are left out."""
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            name = "stderr" if content["name"] == "stderr" else "stdout"
            self._write(name, str(content["text"]), int(message["metadata"].get("omitted", 0)))
        elif kind in ("display_data", "execute_result") and not is_progress(message):
            self._append(kind, self._displayed(content["data"]))

    def _displayed(self, data: dict[str, Any]) -> dict[str, str]:
        """Keep only the plain text of a displayed value, and those of its images that are within the limits."""
        kept = {"text/plain": plain(text_of(data), MAX_OUTPUT_CHARS)}
        for kind in IMAGE_TYPES:
            if isinstance(data.get(kind), str) and fits_a_model(kind, data[kind], earlier=self._images):
                kept[kind] = data[kind]
                self._images += 1
        return kept

    def _write(self, name: str, text: str, omitted: int) -> None:
        """Append text to the latest output if that is the same stream, and otherwise start a new one."""
        latest_kind, latest = self._outputs[-1] if self._outputs else (None, None)
        if latest_kind != name or not isinstance(latest, Output):
            latest = Output()
            self._append(name, latest)
        latest.write(text, omitted)

    def _append(self, kind: str, output: Output | dict[str, str]) -> None:
        """Keep an output, up to `_MAX_OUTPUTS`. The cell's result is kept even past that."""
        if len(self._outputs) < _MAX_OUTPUTS or kind == "execute_result":
            self._outputs[_MAX_OUTPUTS:] = []
            self._outputs.append((kind, output))
        else:
            self._left_out += 1

    def finish(self, execution_count: int) -> list[NotebookNode]:
        """Return the outputs as notebook nodes."""
        saved = []
        for kind, output in self._outputs:
            if isinstance(output, Output):
                saved.append(v4.new_output("stream", name=kind, text=f"{output.take().text}\n"))
            elif kind == "execute_result":
                saved.append(v4.new_output(kind, output, execution_count=execution_count))
            else:
                saved.append(v4.new_output(kind, output))
        if self._left_out:
            saved.append(v4.new_output("stream", name="stderr", text=f"[{self._left_out:,} outputs left out]\n"))
        return saved
