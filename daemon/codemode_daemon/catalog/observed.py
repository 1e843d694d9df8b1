"""Sampling results, off the call path, to learn the shape of those whose tool declares none."""

import asyncio
import contextlib
import time
from typing import Any

import msgspec

from codemode.results.tool_result import McpToolResult
from codemode_daemon.catalog.shapes import Shape, learn
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.store import Store

_MAX_SAMPLE_BYTES = 512 * 1024
# Reading text is slower than reading JSON, and holds up every client.
_MAX_PARSED_CHARS = 128 * 1024
_EAGER_SAMPLES = 8
_INTERVAL_S = 5.0
_DELAY_S = 0.2
_VARIES: Shape = {"description": "It depends on the arguments."}
_RESULT = msgspec.json.Decoder(McpToolResult)


def declares_only_text(schema: dict[str, Any]) -> bool:
    """Return whether an output schema is one string in a wrapper, which says nothing of the data in that string."""
    fields = schema.get("properties")
    return (
        isinstance(fields, dict)
        and len(fields) == 1
        and all(isinstance(field, dict) and field.get("type") == "string" for field in fields.values())
    )


def _differs(known: Shape | None, new: Shape) -> bool:
    """Return whether two shapes share under half their fields, as with a tool that reads files or runs queries."""
    before, now = (set(shape.get("items", shape).get("properties", ())) for shape in (known or {}, new))
    return known == _VARIES or bool(before and now and 2 * len(before & now) < min(len(before), len(now)))


def _learn(known: Shape | None, result: McpToolResult) -> Shape:
    """Merge a result into the known shape of `.data`. Data found in its text goes under `contentSchema`."""
    outer = dict(known or {})
    inner, data = outer.pop("contentSchema", None), result.data
    text = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    if isinstance(text, str) and len(text) <= _MAX_PARSED_CHARS:
        with contextlib.suppress(ValueError):
            parsed = result.parse()
            if isinstance(parsed, dict | list) and parsed != data:
                inner = _VARIES if _differs(inner, learn(None, parsed)) else learn(inner, parsed)
    return learn(outer or None, data) | ({"contentSchema": inner} if inner else {})


class ObservedShapes:
    """The shapes that one server's results have had, by tool."""

    def __init__(self, server: str, store: Store | None) -> None:
        self._server = server
        self._store = store
        self._shapes = (store.get("shapes", server, dict[str, dict[str, Any]]) if store else None) or {}
        self._samples: list[tuple[str, msgspec.Raw]] = []
        self._taken: dict[str, tuple[int, float]] = {}

    def sample(self, tool: str, result: msgspec.Raw) -> None:
        """Queue a result to learn from later: each of a tool's first few, and then one every few seconds."""
        count, latest = self._taken.get(tool, (0, 0.0))
        now = time.monotonic()
        if len(result) <= _MAX_SAMPLE_BYTES and (count < _EAGER_SAMPLES or now > latest + _INTERVAL_S):
            self._taken[tool] = count + 1, now
            if not self._samples:
                asyncio.get_running_loop().call_later(_DELAY_S, self.current)
            self._samples.append((tool, result))

    def current(self) -> dict[str, dict[str, Any]]:
        """Learn from the queued samples, and return the shapes by tool name.

        The dict is replaced, never changed, so that its identity tells whether it is new.
        """
        samples, self._samples = self._samples, []
        shapes = dict(self._shapes) if samples else self._shapes
        for tool, raw in samples:
            with contextlib.suppress(ValueError, RecursionError):
                # A result that is only an image has no data to speak of.
                result = _RESULT.decode(mask(bytes(raw).decode(), self._server))
                if result.data != "":
                    shapes[tool] = _learn(shapes.get(tool), result)
        self._replace(shapes)
        return self._shapes

    def forget(self, tools: list[str]) -> None:
        for tool in tools:
            self._taken.pop(tool, None)
        self._replace({tool: shape for tool, shape in self.current().items() if tool not in tools})

    def _replace(self, shapes: dict[str, dict[str, Any]]) -> None:
        """Store the observed shapes, if they have changed."""
        if shapes is not self._shapes and shapes != self._shapes:
            self._shapes = shapes
            if self._store:
                self._store.put("shapes", self._server, shapes)
