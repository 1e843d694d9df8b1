"""One output that shows cards: live and with buttons where the page has widgets, and otherwise as text."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from codemode.display import front_end
from codemode.display.controls import drawing
from codemode.display.controls.cards import Section
from codemode.errors import McpError

# How long a page has to show that it draws widgets; and how long one that has done so before.
_FIRST_ANSWER_S = 5
_LATER_ANSWER_S = 20
# A page that was reloaded no longer gets updates of its outputs, so an ended widget stays to show its last state.
_MAX_ENDED = 50
_ENDED: deque[Any] = deque()
_GONE = "This is no longer waiting, so nothing was done."


def _new_widget() -> Any:
    """Create the anywidget that draws cards in the browser."""
    import anywidget

    class Cards(anywidget.AnyWidget):
        # Cards go by messages, and are no part of this state, which a notebook may save.
        _esm = Path(__file__).with_name("control.js").read_text(encoding="utf-8")
        _css = Path(__file__).with_name("control.css").read_text(encoding="utf-8")

    return Cards()


class Control:
    """A notebook output that shows cards. It tries a widget, and falls back to text if the page does not answer."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        """Buttons' actions run on `loop`. The other methods may be called from any thread."""
        self._loop = loop
        self._sections: Sequence[Section] = ()
        self._display_id = os.urandom(8).hex()
        self._widget: Any = None
        self._session = ""
        # Output goes to the cell whose context sends it.
        self._context: contextvars.Context | None = None
        self._displayed_in: str | None = None
        self._shows_widget = self._has_ended = False
        self._answered = asyncio.Event()
        self._presses: set[asyncio.Task[None]] = set()

    @property
    def text(self) -> str:
        return drawing.still(self._sections)["text/plain"]

    def display(self) -> None:
        """Add it to the running cell's outputs, unless it is there already."""
        cell = front_end.running_cell()
        if front_end.shell() is None or (cell and cell == self._displayed_in):
            return
        self._context, self._displayed_in, self._session = contextvars.copy_context(), cell, front_end.session()
        if front_end.may_show_controls() and not self._has_ended:
            if self._widget is None:
                self._widget = _new_widget()
                self._widget.on_msg(self._receive)
            self._shows_widget = True
            self._on_loop(self._loop.call_later, self._patience_s(), self._give_up_unless_answered)
        self._publish(update=False)

    def show(self, sections: Sequence[Section]) -> None:
        """Replace what it shows. The page keeps a card that is unchanged, with whatever has been typed into it."""
        self._sections = sections
        if self._widget:
            self._send_view()
        if self._context and not self._shows_widget:
            self._publish(update=True)

    def end(self, sections: Sequence[Section]) -> None:
        """Show this for good, as an ordinary output."""
        self._shows_widget, self._has_ended = False, True
        self.show(sections)
        if self._widget and self._widget not in _ENDED:
            _ENDED.append(self._widget)
        while len(_ENDED) > _MAX_ENDED:
            _ENDED.popleft().close()

    async def is_drawn(self) -> bool:
        """Wait to learn whether the page draws the widget and answers it. Await this on the control's own loop."""
        if self._widget:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._patience_s()):
                    await self._answered.wait()
        return self._answered.is_set()

    def _patience_s(self) -> float:
        return _LATER_ANSWER_S if front_end.answers_controls(self._session) else _FIRST_ANSWER_S

    def _give_up_unless_answered(self) -> None:
        """Fall back to text if the page has not answered by now."""
        if not self._answered.is_set():
            front_end.note_answer(self._session, answered=False)
            self._shows_widget = False
            self._publish(update=True)

    def _publish(self, *, update: bool) -> None:
        """Show or update the control's output: the cards as static markup, and the widget if it is in use."""
        assert self._context
        data: dict[str, Any] = drawing.still(self._sections)
        if self._shows_widget:
            view = {"version_major": 2, "version_minor": 1, "model_id": self._widget.model_id}
            data["application/vnd.jupyter.widget-view+json"] = view
        publish = front_end.shell().display_pub.publish
        self._context.copy().run(publish, data, {}, transient={"display_id": self._display_id}, update=update)

    def _send_view(self) -> None:
        self._widget.send({"type": "view", "sections": drawing.as_json(self._sections)})

    def _on_loop(self, function: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # Its loop has closed.
            self._loop.call_soon_threadsafe(function, *arguments, context=contextvars.Context())

    def _receive(self, widget: object, message: Any, buffers: object) -> None:
        """Take a message from the page. JupyterLab sends them to a thread of their own."""
        match message:
            case {"type": "sync"}:
                front_end.note_answer(self._session, answered=True)
                self._on_loop(self._greet)
            case {"type": "press", "card": str(card), "button": str(button), "values": dict(values)}:
                self._on_loop(self._start_press, card, button, values)

    def _greet(self) -> None:
        """Handle the page's first message: send it the cards, and bring the widget back if text had replaced it."""
        self._answered.set()
        self._send_view()
        if not (self._shows_widget or self._has_ended):
            # The page was only slow.
            self._shows_widget = True
            self._publish(update=True)

    def _start_press(self, card: str, button: str, values: dict[str, Any]) -> None:
        task = asyncio.create_task(self._press(card, button, values))
        self._presses.add(task)
        task.add_done_callback(self._presses.discard)

    async def _press(self, card_id: str, label: str, values: dict[str, Any]) -> None:
        """Run the action of a pressed button, and tell the page of any problem."""
        # The page knows them as they were shown.
        cards = [card for section in self._sections for card in section.cards if drawing.shown(card.id) == card_id]
        actions = [button.action for card in cards for button in card.buttons if drawing.shown(button.label) == label]
        problem = "" if actions else _GONE
        try:
            if actions:
                await actions[0](values)
        except (McpError, ValueError) as error:
            problem = str(error)
        except Exception as error:
            # Or the card would look as if the press had worked.
            problem = f"{type(error).__name__}: {error}"
            raise
        finally:
            self._widget.send({"type": "pressed", "card": card_id, "problem": drawing.shown(problem)})
