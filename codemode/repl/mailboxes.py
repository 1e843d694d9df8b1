"""Keeps what a task or a thread prints after its cell, for the next cell of the conversation that started it."""

from collections.abc import Hashable
from typing import Any

from codemode.repl.output import Output

_MAX_CONVERSATIONS = 64
_MAX_CELLS = 10_000


class Mailboxes:
    """One output buffer for each conversation, and which conversation sent each cell."""

    def __init__(self) -> None:
        self._conversation: Hashable = None
        self._outputs: dict[Hashable, Output] = {None: Output()}
        # By the id of a cell's request to the kernel.
        self._senders: dict[str, Hashable] = {}

    @property
    def current(self) -> Output:
        """The buffer of the running cell's conversation, or else of the latest cell's."""
        return self._outputs[self._conversation]

    def open(self, conversation: Hashable) -> Output:
        """Make `conversation` the current one, as its cell begins, and return its buffer."""
        self._conversation = conversation
        self._outputs[conversation] = self._outputs.pop(conversation, Output())
        if len(self._outputs) > _MAX_CONVERSATIONS:
            del self._outputs[next(iter(self._outputs))]
        return self.current

    def note_sender(self, request: str) -> None:
        """Note that a request to the kernel was the current conversation's."""
        self._senders.setdefault(request, self._conversation)
        if len(self._senders) > _MAX_CELLS:
            del self._senders[next(iter(self._senders))]

    def for_message(self, message: dict[str, Any]) -> Output:
        """Return the buffer of the conversation whose cell caused this output message."""
        sender = self._senders.get(message.get("parent_header", {}).get("msg_id"), self._conversation)
        # What is meant for a conversation that left long ago is read by nobody.
        return self._outputs.get(sender) or Output()
