"""Warns, before a call is sent, of numbers among its arguments that may not arrive as what they stand for."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from codemode.base.text import one_line
from codemode.base.warning import warn_every_time
from codemode.client import catalog
from codemode.client.session import Session
from codemode.errors import McpError
from codemode.schema.arguments import Parameters
from codemode.schema.coercion import has_float_for_text

# JavaScript, and Go without a declared type, read every JSON number as a float.
_EXACT_INTEGER = 2**53
_PLAIN_TYPES = frozenset({str, bool, type(None)})


@dataclass
class _Tool:
    """What one client knows of a tool. Each warning is given once."""

    parameters: Parameters | None = None
    has_warned_of_integers: bool = False
    # The parameters for which it was warned of a float.
    warned_of_floats: set[str] = field(default_factory=set)


_TOOLS: WeakKeyDictionary[Session, dict[str, _Tool]] = WeakKeyDictionary()


async def warn_of_lossy_numbers(session: Session, request: Mapping[str, Any]) -> None:
    """Warn of an integer past 2**53, and of a float sent where the tool takes text.

    `request` is from `request_for`. Only a tool's first call with a float asks the daemon anything.
    """
    positional, named = request.get("positional", []), request.get("named", {})
    numbers = _suspect_numbers([*positional, *named.values()])
    if not numbers or "method" in request:
        return
    label = one_line(f"{request['server']}.{request['tool']}", 200)
    tool = _TOOLS.setdefault(session, {}).setdefault(label, _Tool())
    if int in numbers and not tool.has_warned_of_integers:
        warn_every_time(
            f"{label} is sent the integer {numbers[int]}, which is past 2**53. Many servers round such a number, so "
            "that different ids become one. If it is an id and the tool takes text, send str(value).",
            UserWarning,
        )
        tool.has_warned_of_integers = True
    if float not in numbers:
        return
    # The call itself will say what is wrong with the tool, or with its arguments.
    with contextlib.suppress(McpError):
        if tool.parameters is None:
            definition = await catalog.definition(session, request["server"], request["tool"], 0)
            tool.parameters = Parameters(definition.input_schema)
        for name in _floats_for_text(tool.parameters, positional, named):
            if name not in tool.warned_of_floats:
                warn_every_time(_float_for_text(label, name), UserWarning)
                tool.warned_of_floats.add(name)


def _suspect_numbers(values: Iterable[Any]) -> dict[type, Any]:
    """Find any float, and any integer too large for a float, in JSON data. Returns one of each, keyed by its type."""
    found: dict[type, Any] = {}
    for value in values:
        kind = type(value)
        if kind in _PLAIN_TYPES:
            continue
        if kind is dict or kind is list:
            found |= _suspect_numbers(value.values() if kind is dict else value)
        elif kind is float or (kind is int and abs(value) > _EXACT_INTEGER):
            found[kind] = value
    return found


def _floats_for_text(parameters: Parameters, positional: list[Any], named: dict[str, Any]) -> Iterator[str]:
    for name, value in parameters.bind(positional, named).items():
        if has_float_for_text(value, parameters.properties.get(name), parameters.root):
            yield name


def _float_for_text(label: str, name: str) -> str:
    """Write the warning that a float is being sent for a parameter that takes text."""
    return (
        f"{label} takes text for `{one_line(name, 80)}`, and is sent a float. If that is an id or a version from a "
        'table, it may have lost digits. Read its column as text: to_frame(layout={"types": {COLUMN: "text"}}).'
    )
