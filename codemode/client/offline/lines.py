"""The lines of a recording. This is a stored format."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from codemode.base import names
from codemode.base.limits import MAX_DEPTH, too_deep
from codemode.base.masking import MASK
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.outcome import Outcome
from codemode.errors import ERRORS, McpArgumentError, McpConfigError
from codemode.schema.arguments import Parameters
from codemode.values import McpTool
from codemode.wire import operations as ops
from codemode.wire.failures import Failure

FORMAT = 2
Definitions = Mapping[str, Mapping[str, McpTool]]


class _Line(msgspec.Struct, tag_field="kind", omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    pass


class Header(_Line, tag="recording", omit_defaults=False, forbid_unknown_fields=False):
    format: int


class Definition(_Line, tag="definition"):
    server: str
    tool: McpTool
    # Since format 2.
    contract: Contract = NO_CONTRACT


class Exchange(_Line, tag="call"):
    """A call and its end. `tool` may be a method, such as `resources/read`, or `codemode/` and another operation."""

    server: str
    tool: str
    arguments: dict[str, Any] = {}
    # What it brought in answer to the questions of the line before.
    answers: list[Any] = []
    # A plan only collected it.
    planned: bool = False
    # Its caller stopped waiting for it, as `asyncio.wait_for` does.
    cancelled: bool = False
    labels: Any = None
    result: Any = None
    error: Failure | None = None
    # Since format 2. A call of format 1 has its outcome decided as it is replayed.
    outcome: Outcome | None = None
    has_pages: bool = False
    layout: dict[str, Any] | None = None
    # Its job answered it, from what an earlier run had left.
    remembered: bool = False

    @property
    def key(self) -> str:
        return json.dumps([self.server, self.tool, self.arguments, self.answers, self.planned], sort_keys=True)


Line = Header | Definition | Exchange
_latest = Parameters({})
_decode = msgspec.json.Decoder(Line).decode


def encoded(line: Line) -> bytes:
    return msgspec.json.encode(line) + b"\n"


def masks_in(path: Path) -> str:
    return f"The recording {path.name} has {MASK} in the place of secrets."


def read_lines(path: Path) -> list[Definition | Exchange]:
    """Read a recording's lines. Raises McpConfigError, with the number of the line at fault."""
    try:
        texts = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise McpConfigError(
            f"Cannot read the recording {path}: {cause}. Check the path, or record it again."
        ) from None
    lines: list[Line] = []
    for number, text in enumerate(texts, 1):
        try:
            if text.strip():
                lines.append(_checked(_decode(text), first=not lines))
        except (ValueError, RecursionError) as error:
            step = "Delete that line, or record again" if lines else "Name a file that `agent.record` wrote"
            raise McpConfigError(f"{path}, line {number}: {error}. {step}.") from None
    if not lines:
        raise McpConfigError(f"{path}, line 1: the file is empty. Name a file that `agent.record` wrote.")
    return [line for line in lines if not isinstance(line, Header)]


def _checked(line: Line, *, first: bool) -> Line:
    """Return a line if it is valid at its place in the file, and otherwise raise ValueError."""
    if isinstance(line, Header) and line.format > FORMAT:
        raise ValueError(f"it has format {line.format}, from a newer codemode; upgrade to use it")
    if first and not isinstance(line, Header):
        raise ValueError("this is not the start of a recording")
    if isinstance(line, Exchange):
        if too_deep([line.arguments, line.result], MAX_DEPTH + 2):
            raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        if line.error:
            if line.error.type not in ERRORS or line.error.fields.keys() - vars(ERRORS[line.error.type]("")).keys():
                raise ValueError(f"`{line.error.type[:60]}`, with those fields, is no error of codemode")
            line.error.error()
        elif not (line.planned or line.cancelled or line.tool.startswith("codemode/") or isinstance(line.result, dict)):
            raise ValueError("it has neither a `result` object nor an `error`")
    return line


def exchange_for(op: ops.Op[Any], definitions: Definitions) -> Exchange:
    """Describe an operation as the request half of a recording's line.

    A call gets real names and final arguments, as far as `definitions` can tell them.
    """
    if not isinstance(op, ops.MakeCall):
        arguments = msgspec.to_builtins(op)
        return Exchange(spelt(arguments.pop("server", None) or "", definitions), f"codemode/{op.kind}", arguments)
    server = spelt(op.server, definitions)
    tools = definitions.get(server, {})
    tool = spelt(op.tool, tools)
    arguments = {f"#{place}": value for place, value in enumerate(op.positional, 1)} | op.named
    if tool in tools:
        with contextlib.suppress(McpArgumentError):
            arguments = _parameters(tools[tool]).bind(op.positional, op.named, check=op.options.check)
    return Exchange(server, tool, dict(sorted(arguments.items())), list(op.input_responses.values()))


def _parameters(tool: McpTool) -> Parameters:
    """Return a tool's Parameters. The latest are cached, since calls of one tool come in runs."""
    global _latest
    latest = _latest
    if latest.root is not tool.input_schema:
        latest = _latest = Parameters(tool.input_schema)
    return latest


def spelt(spelling: str, known: Mapping[str, object]) -> str:
    """Return the known name that `spelling` means, or else `spelling` itself."""
    try:
        return names.resolve(spelling, known) or spelling
    except names.AmbiguousNameError:
        return spelling
