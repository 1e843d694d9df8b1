"""What a tool call returns."""

from __future__ import annotations

from typing import Any

import msgspec

from codemode.values import Value


class McpToolResult(Value):
    content: list[dict[str, Any]] = []
    structured_content: Any = None
    labels: list[str] = []

    @property
    def text(self) -> str:
        """The text blocks, joined by newlines."""
        return "\n".join(
            block["text"] for block in self.content if block.get("type") == "text" and type(block.get("text")) is str
        )

    @property
    def data(self) -> Any:
        """The structured content; else the text, parsed if it is a JSON object or array."""
        structured = self.structured_content
        if structured is not None:
            return (
                structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
            )
        text = self.text
        if text.lstrip()[:1] in ("{", "["):
            try:
                return msgspec.json.decode(text)
            except (msgspec.DecodeError, RecursionError):
                pass
        return text

    def to_dict(self) -> dict[str, Any]:
        return {"text": self.text, **super().to_dict(), "data": self.data}
