"""What a tool call returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from codemode.base.text import one_line
from codemode.values import Value

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping
    from pathlib import Path

    from pandas import DataFrame

    from codemode.results.files import McpFile
    from codemode.results.tables import Table


class McpToolResult(Value, dict=True):
    """What a tool returned.

    .text         the text
    .data         the structured content, or the text as JSON
    .parse()      Python values, however the server spelt them: CSV, a Markdown table, JSON in a sentence
    .to_frame()   the table in it, as a pandas DataFrame
    .files        its images, sounds and embedded files; .save(path) writes them
    .failure      None; or why it looks like a failure, or is one by its contract
    .content, .structured_content and .meta are as the server sent them.
    """

    content: list[dict[str, Any]] = msgspec.field(default_factory=list)
    structured_content: Any = None
    labels: list[str] = msgspec.field(default_factory=list)
    meta: dict[str, Any] = msgspec.field(default_factory=dict)
    # Whether the tool takes a cursor, a page number or an offset.
    has_pages: bool = False
    # The layout that the tool's contract gives as its `table`, if any.
    layout: dict[str, Any] | None = None
    # Why this result counts as a failure, though its server did not mark it as an error. None for one that worked.
    failure: str | None = None

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return "\n".join(self._texts())

    def _texts(self) -> list[str]:
        return [
            block["text"] for block in self.content if block.get("type") == "text" and type(block.get("text")) is str
        ]

    @property
    def data(self) -> Any:
        """The structured content; else the text, parsed if it is a JSON object or array."""
        structured = self.structured_content
        if structured is not None:
            is_wrapped = isinstance(structured, dict) and len(structured) == 1 and "result" in structured
            return structured["result"] if is_wrapped else structured
        # Kept with the texts that it came from, since `content` can be changed.
        texts, kept = self._texts(), self.__dict__.get("_data")
        if kept is None or kept[0] != texts:
            kept = self.__dict__["_data"] = texts, _as_json("\n".join(texts))
        return kept[1]

    def parse(self) -> Any:
        """Return the payload as Python values, however the server wrapped or spelt it.

        Reads JSON (also in a wrapper, a code fence or a sentence, or a line or block for each row), Python literals,
        CSV, Markdown and ASCII tables, `Key: value` blocks and embedded resources. A table is a list of dicts.
        Raises ValueError for prose, and for data that cannot be read whole. Nothing is evaluated.

            rows = (await agent.mcp.db.read_query("select * from orders")).parse()
        """
        from codemode.results.parsing import parse

        return parse(self.content, self.structured_content)

    def to_frame(self, path: str | None = None, *, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Return the table in `parse()`, as a pandas DataFrame with the column types that the server declares.

        `path` picks one of several tables, as in `to_frame("data.rows")`; `""` is the whole object as one row.
        `layout` says how to read it, as in `{"format": "csv", "header": False}`; a result that does not fit raises
        ValueError. `frame.attrs["layout"]` is the one that was used, and `frame.attrs["rest"]` all that it left out.
        Warns with McpAmbiguousWarning if another reading is as plausible, and with McpIncompleteWarning if the server
        says that rows are missing.
        """
        from codemode.results.finding import find_table, layout_for
        from codemode.results.frames import checked_frame, plain_errors

        read_page = self.__dict__.get("_read_page")
        with plain_errors():
            table = read_page(self) if read_page and path is None and layout is None else None
            if table is None:
                used = layout_for(path, layout, self.layout)
                table = find_table(self.content, self.structured_content, path, used, failure=self.failure)
            return checked_frame(table, self.meta, has_pages=self.has_pages, is_page=read_page is not None)

    @property
    def files(self) -> list[McpFile]:
        """The images, sounds and embedded resources, each with `name`, `mime_type` and `data` (bytes)."""
        from codemode.results.files import files_in

        return files_in(self.content)

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the result's files, or its text if it has none, and return their paths.

        `save("chart.png")` names the only file. `save("out/")` puts each in that folder under its own name, and
        replaces nothing there.
        """
        from codemode.results.files import named_file, save

        files = self.files
        is_plain = not files and all(block.get("type") == "text" for block in self.content)
        if is_plain and self.text:
            files = [named_file("result.txt", "text/plain", self.text.encode(errors="replace"), "")]
        elif is_plain and self.structured_content is not None:
            files = [named_file("result.json", "application/json", msgspec.json.encode(self.data), "")]
        if not files:
            raise ValueError("This result has no file. To save what a link in .content leads to, use read_resource().")
        return save(files, path)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data, with camelCase keys. Those that most results lack are left out if empty."""
        optional = ("meta", "hasPages", "layout", "failure")
        fields = {key: value for key, value in super().to_dict().items() if value or key not in optional}
        return {"text": self.text, **fields, "data": self.data}

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from codemode.results.drawing import result_bundle

        return result_bundle(self)

    def __str__(self) -> str:
        from codemode.results.drawing import whole_text

        return whole_text(self)

    def __repr__(self) -> str:
        # Short, since `map` gives a thousand of these in one list.
        return f"<McpToolResult {'(a failure) ' if self.failure else ''}{one_line(self.text or str(self), 200)}>"


def as_page(result: McpToolResult, read: Callable[[McpToolResult], Table | None]) -> McpToolResult:
    """Return a copy of `result` that knows it is one of several pages.

    `read` finds its table with the layout of them all.
    """
    page = msgspec.structs.replace(result)
    page.__dict__.update(result.__dict__, _read_page=read)
    return page


def _as_json(text: str) -> Any:
    """Decode a text that is a JSON object or list. Return any other text as it is."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            pass
    return text
