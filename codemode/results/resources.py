"""What `read_resource` returns."""

from __future__ import annotations

import base64
from typing import TYPE_CHECKING, Any

from codemode.values import Value

if TYPE_CHECKING:
    import os
    from collections.abc import Mapping
    from pathlib import Path

    from pandas import DataFrame


class ResourceContents(Value):
    """One part of a resource: its `text`, or its bytes in `blob`. It has `parse()`, `to_frame()` and `save()`."""

    uri: str
    mime_type: str | None = None
    text: str | None = None
    blob: bytes | None = None

    def parse(self) -> Any:
        """Return the contents as Python values, read as `McpToolResult.parse` reads. Raises ValueError for prose."""
        from codemode.results.parsing import parse

        return parse(self._as_content())

    def to_frame(self, path: str | None = None, *, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Return the table in the contents, as a pandas DataFrame. `path` and `layout` are as for a tool's result."""
        from codemode.results.finding import find_table, layout_for
        from codemode.results.frames import checked_frame, plain_errors

        with plain_errors():
            return checked_frame(find_table(self._as_content(), None, path, layout_for(path, layout)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the contents to `path`, or under the resource's own name if that is a folder. Returns where."""
        from codemode.results.files import named_file

        data = (self.text or "").encode(errors="replace") if self.blob is None else self.blob
        return named_file(self.uri, self.mime_type, data, "resource").save(path)

    def _as_content(self) -> list[dict[str, Any]]:
        body = {"text": self.text or ""} if self.blob is None else {"blob": base64.b64encode(self.blob).decode()}
        return [{"type": "resource", "resource": {"uri": self.uri, "mimeType": self.mime_type, **body}}]
