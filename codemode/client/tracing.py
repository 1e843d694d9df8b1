"""Spans for cells and calls, through opentelemetry-api. They hold names, and never a value.

A program that traces has imported the API, so one that has not pays for no import.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from codemode.base.version import __version__

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span


def is_on() -> bool:
    """Return whether to make spans: a tracer is installed, or there is a caller's span to pass on."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return False
    idle = isinstance(api.get_tracer_provider(), api.ProxyTracerProvider | api.NoOpTracerProvider)
    return not idle or api.get_current_span().get_span_context().is_valid


class CallSpan:
    """The span of one call, from now until `end`. Its parent is `under`, or else the current span.

    `target` and the `error` of `end` are those of `wire.spans`.
    """

    def __init__(self, method: str, server: str, target: str, under: Context | None = None) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._method = method
        tracer = trace.get_tracer("codemode", __version__)
        self._span = tracer.start_span(method, under, trace.SpanKind.CLIENT, {"mcp.method.name": method})
        self.name(server, target)
        if method == "prompts/get":
            self._span.update_name(f"prompts/get {target}")
            self._span.set_attribute("gen_ai.prompt.name", target)
        elif method == "resources/read":
            # Not in the span's name: there are too many URIs to group by.
            self._span.set_attribute("mcp.resource.uri", target)
        # What the server is sent. Baggage stays here, since it may hold anything.
        self.carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(self.carrier, trace.set_span_in_context(self._span))

    def name(self, server: str, tool: str) -> None:
        """Give the span the exact names that the daemon has resolved."""
        self._span.set_attribute("codemode.server", server)
        if self._method == "tools/call":
            self._span.update_name(f"tools/call {tool}")
            self._span.set_attributes({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool})

    def end(self, error: str | None) -> None:
        mark_failed(self._span, error)
        if error and error.removeprefix("-").isdecimal():
            self._span.set_attribute("rpc.response.status_code", error)
        self._span.end()


@contextlib.contextmanager
def cell_span(cell: str, user: str | None) -> Iterator[Span | None]:
    """Open a tracing span around a cell, if tracing is on."""
    if not is_on():
        yield None
        return
    from opentelemetry import trace

    attributes = {"codemode.cell": cell} | ({"user.name": user} if user else {})
    with trace.get_tracer("codemode", __version__).start_as_current_span(
        "codemode cell", attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        yield span


def context_of(span: Span | None) -> Context | None:
    if span is None:
        return None
    from opentelemetry import trace

    return trace.set_span_in_context(span)


def mark_failed(span: Span | None, error: str | None) -> None:
    """Mark a span as failed. `error` is only the kind of failure, since a message may quote arguments."""
    if span and error:
        from opentelemetry.trace import StatusCode

        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
