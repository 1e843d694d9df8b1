"""`tool?` and Shift-Tab."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from IPython.core import page

from codemode.client import browse
from codemode.client.proxies import McpServer, McpToolFunction, help_of
from codemode_kernel import compat
from codemode_kernel.cursor import Cursor, look_up

_HELP_LINE = re.compile(r"""(?:await\s+)?(\w+(?:\.\w+|\[(?:"[^"]*"|'[^']*')\])+)\?{1,2}\s*""")


def _help(value: object, wait_s: float) -> str | None:
    return help_of(value, wait_s) if isinstance(value, McpToolFunction | McpServer) else None


def page_help(shell: Any, inspect: Callable[..., Any], method: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """Show help for `tool?` or `server?`, and leave any other name to IPython's `inspect`."""
    text = _help(look_up(name, shell.user_ns), browse.HELP_S) if method in ("pinfo", "pdoc") else None
    if text is None:
        return inspect(method, name, *args, **kwargs)
    page.page({"text/plain": text})
    return None


def rewrite_question_mark(lines: list[str]) -> list[str]:
    """Make `agent.mcp["my-server"].tool?` ask for help. IPython's own `?` stops at a quote."""
    asked = _HELP_LINE.fullmatch(lines[0]) if len(lines) == 1 else None
    return [f"get_ipython().{compat.INSPECT}('pinfo', {asked[1]!r});\n"] if asked and "[" in asked[1] else lines


def tooltip(shell: Any, do_inspect: Callable[..., Any], code: str, position: int, *args: Any, **kwargs: Any) -> Any:
    """Answer Shift-Tab with help for the tool or server at the cursor, or whose call encloses it; else leave it to
    IPython.
    """
    # With a space after it, the word under the cursor counts as finished.
    end = position + len(re.split(r"\W", code[position:], maxsplit=1)[0])
    cursor = Cursor(code[:end] + " ", end + 1, shell.user_ns)
    calls = [bracket.index for bracket in cursor.brackets if cursor.text(bracket.index) == "("]
    for index in (len(cursor.tokens), *calls[-1:]):
        if text := _help(cursor.value_before(index), browse.KEYSTROKE_S):
            return {"status": "ok", "found": True, "data": {"text/plain": text}, "metadata": {}}
    return do_inspect(code, position, *args, **kwargs)
