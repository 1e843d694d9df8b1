"""Keeps the answer to an interrupted `input()` from being taken for the answer to a later one.

A notebook leaves the old box on the page, and ipykernel takes whatever reply comes next.
"""

from collections.abc import Callable
from typing import Any


class Prompts:
    def __init__(self) -> None:
        self._waiting: str | None = None
        self._abandoned: set[str] = set()

    def send(self, send: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Take the place of the session's `send`, to learn the id of each prompt."""
        message = send(*args, **kwargs)
        if message and message["header"]["msg_type"] == "input_request":
            if self._waiting:
                self._abandoned.add(self._waiting)
            self._waiting = message["header"]["msg_id"]
        return message

    def receive(self, receive: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Take the place of the session's `recv`. A reply to an abandoned prompt counts as no message."""
        identity, message = receive(*args, **kwargs)
        if message and message["header"]["msg_type"] == "input_reply":
            if message["parent_header"].get("msg_id") in self._abandoned:
                return None, None
            self._waiting = None
        return identity, message
