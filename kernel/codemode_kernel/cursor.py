"""Works out which server or tool the cursor is at, without running any of the user's code."""

from __future__ import annotations

import ast
import inspect
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from codemode.client.agent import Agent
from codemode.client.proxies import Mcp, McpServer, McpToolFunction
from codemode.client.sync import Sync, unwrap

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
      | (?P<string>\"\"\"[\s\S]*?\"\"\"|'''[\s\S]*?'''|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<open_string>["'].*)
      | (?P<word>\w+)
      | [=!<>:]= | \S""",
    re.VERBOSE,
)
Token = re.Match[str]


@dataclass
class Bracket:
    """A bracket that is still open at the cursor."""

    index: int
    # What stands directly inside it, divided at its commas.
    items: list[list[Token]] = field(default_factory=lambda: [[]])


class Cursor:
    """The code before the cursor, as tokens. It is rarely valid Python, so `ast` alone cannot read it."""

    def __init__(self, code: str, position: int, namespace: Mapping[str, Any]) -> None:
        self._code = code
        self._namespace = namespace
        tokens = list(_TOKEN.finditer(code, 0, position))
        last = tokens[-1] if tokens and tokens[-1].end() == position else None
        self.in_comment = bool(last and last["comment"])
        self.tokens = [token for token in tokens if not token["comment"]]
        # The word or string that is being typed is not one of `tokens`.
        self.typed = self.tokens.pop()[0] if last and (last["word"] or last["open_string"]) else ""
        self.brackets: list[Bracket] = []
        self._openers: dict[int, int] = {}
        for index, token in enumerate(self.tokens):
            if token[0] in (")", "]", "}") and self.brackets:
                self._openers[index] = self.brackets.pop().index
            elif self.brackets and token[0] == ",":
                self.brackets[-1].items.append([])
            elif self.brackets:
                self.brackets[-1].items[-1].append(token)
            if token[0] in ("(", "[", "{"):
                self.brackets.append(Bracket(index))

    def text(self, index: int) -> str:
        return self.tokens[index][0] if 0 <= index < len(self.tokens) else ""

    def value_before(self, index: int) -> Any:
        """Return what the expression that ends before token `index` stands for; None if that takes running it."""
        start = index - 1
        while start >= 0:
            if start in self._openers:
                start = self._openers[start] - 1
            elif self.text(start - 1) == ".":
                start -= 2
            else:
                break
        if start < 0 or not self.tokens[start]["word"] or keyword.iskeyword(self.text(start)):
            return None
        return look_up(self._code[self.tokens[start].start() : self.tokens[index - 1].end()], self._namespace)


def look_up(expression: str, namespace: Mapping[str, Any]) -> Any:
    """Return the object that an expression names, without running the user's code. None if that cannot be done."""
    try:
        return _evaluate(ast.parse(f"({expression})", mode="eval").body, namespace)
    except (SyntaxError, ValueError, AttributeError, RecursionError):
        return None


def _evaluate(node: ast.expr, namespace: Mapping[str, Any]) -> Any:
    """Resolve names, attributes and the subscripts and calls of codemode's own objects. Any other node gives None."""
    match node:
        case ast.Name(name):
            return unwrap(namespace.get(name))
        case ast.Attribute(owner, name):
            value = _evaluate(owner, namespace)
            ours = isinstance(value, Agent | Mcp | McpServer | Sync)
            return unwrap(getattr(value, name) if ours else inspect.getattr_static(value, name))
        case ast.Subscript(owner, ast.Constant(str(name))):
            value = _evaluate(owner, namespace)
            return value[name] if isinstance(value, Mcp | McpServer) else None
        case ast.Call(ast.Attribute(owner, "server"), [ast.Constant(str(name))]):
            value = _evaluate(owner, namespace)
            return value[name] if isinstance(value, Mcp) else None
        case ast.Call(ast.Attribute(owner, "with_options")):
            value = _evaluate(owner, namespace)
            return value if isinstance(value, McpToolFunction) else None
    return None
