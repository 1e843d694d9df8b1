"""The IPython shell around this process, if there is one, and what is known of the page that drives it."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

# By the id of a front end's session: whether its page has ever answered a control.
_ANSWERS_CONTROLS: dict[str, bool] = {}


def shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def kernel() -> Any:
    return getattr(shell(), "kernel", None)


def _request() -> dict[str, Any]:
    request: dict[str, Any] = kernel().get_parent("shell") if kernel() else {}
    return request


def running_cell() -> str | None:
    """Return the id of the request that the calling code belongs to."""
    cell: str | None = _request().get("header", {}).get("msg_id")
    return cell


def session() -> str:
    return str(_request().get("header", {}).get("session", ""))


def may_show_controls() -> bool:
    """Return whether a widget is worth trying. Only the page's answer proves that it works."""
    # Notebook editors name the cell in a request's metadata. Consoles and programs, which draw no widgets, send none.
    is_an_editor = bool(_request().get("metadata") and _request().get("content", {}).get("allow_stdin"))
    return is_an_editor and importlib.util.find_spec("anywidget") is not None


def answers_controls(of_session: str) -> bool | None:
    """Return whether this front end answers widgets, or None until that is known."""
    return _ANSWERS_CONTROLS.get(of_session)


def note_answer(of_session: str, *, answered: bool) -> None:
    _ANSWERS_CONTROLS[of_session] = answered or _ANSWERS_CONTROLS.get(of_session, False)
