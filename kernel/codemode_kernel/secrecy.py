"""Masks, in all that the kernel shows, the stored secrets that results have held. So none is saved in a notebook."""

from collections.abc import Callable
from typing import Any

from codemode.base.masking import MASK, MASKED_NOTE, RECEIVED, masked, masked_data

_DISPLAYS = ("display_data", "update_display_data", "execute_result", "inspect_reply")


class Secrecy:
    def __init__(self, *, masks_prints: bool) -> None:
        self._masks_prints = masks_prints
        self._noted_cell: object = None

    def serialize(self, serialize: Callable[..., Any], message: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Mask a message, then serialize it. This replaces the session's own method, through which all leave."""
        content = message.get("content")
        if RECEIVED and isinstance(content, dict):
            message = message | {"content": content | self._changes(message, content)}
        return serialize(message, *args, **kwargs)

    def _changes(self, message: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a message's content with secrets masked.

        The first masked print of a cell gets a note.
        """
        kind = message["header"]["msg_type"]
        if kind in _DISPLAYS:
            return {"data": {mime: _shown(mime, value) for mime, value in content.get("data", {}).items()}}
        if kind in ("error", "execute_reply"):
            return {
                key: masked_data(content[key], RECEIVED) for key in content.keys() & {"evalue", "traceback", "payload"}
            }
        if kind != "stream" or not self._masks_prints:
            return {}
        text = masked(content["text"], RECEIVED)
        if text == content["text"]:
            return {}
        cell, noted = message["parent_header"].get("msg_id"), self._noted_cell
        if cell != noted and text.endswith("\n"):
            self._noted_cell, text = cell, f"{text}[{MASKED_NOTE}]\n"
        return {"text": text}


def _shown(mime: str, value: Any) -> Any:
    """Mask one representation of a displayed value, and add a note to text that has a mask. Base64 is left alone."""
    is_base64 = isinstance(value, str) and not mime.startswith("text/") and not mime.endswith(("xml", "script"))
    shown = value if is_base64 else masked_data(value, RECEIVED)
    if mime in ("text/plain", "text/html") and MASK in shown and MASKED_NOTE not in shown:
        return f"{shown}\n[{MASKED_NOTE}]"
    return shown
