"""`agent.replay`: answers from a recording, and from nothing else."""

import asyncio
import difflib
import functools
import json
import os
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from codemode.base.masking import MASK
from codemode.base.text import one_line
from codemode.client.interception import Forward, Interceptor, OnEvent
from codemode.client.offline import lines, stand_in
from codemode.client.offline.handle import Handle
from codemode.client.offline.lines import Definition, Exchange
from codemode.client.offline.local_jobs import OF_A_JOB, OF_A_RUN
from codemode.client.offline.rules import OfflineCall, Rules, Served
from codemode.client.sync import BLOCKING
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.decide import outcome_of
from codemode.delivery.outcome import READ_DONE, Ending, Outcome
from codemode.display import observer
from codemode.errors import McpError, McpNotFoundError, McpProtocolError, McpToolError
from codemode.jobs.calls import IncomingCall
from codemode.schema.canonical import canonical_json
from codemode.values import McpTool
from codemode.wire import operations as ops
from codemode.wire.failures import Failure
from codemode.wire.frames import Frame
from codemode.wire.receipts import Receipt

_MAX_COMPARED = 2000
_CANCELLED_WITHIN_S = 60


class Replay(Handle):
    """Answers every call from the recording at `path`. One that is not in it raises McpNotFoundError."""

    def __init__(self, chain: list[Interceptor], path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        player = Player(self.path, stand_in.rules_of(chain))
        # Now, so that a wrong file is this line's error.
        player.load()
        super().__init__(chain, player)

    def __repr__(self) -> str:
        return f"<replay of {self.path.name}>"


class Player:
    """The interceptor behind a Replay."""

    offline = True

    def __init__(self, path: Path, rules: Rules | None = None) -> None:
        self.rules = rules or Rules()
        self._owns_rules = rules is None
        self._contracts: dict[tuple[str, str], Contract] = {}
        self._path = path
        self._source = f"the recording {path.name}"
        self._definitions: dict[str, dict[str, McpTool]] = {}
        self._exchanges: dict[str, list[Exchange]] | None = None
        self._played: Counter[str] = Counter()
        self._has_told_of_masks = False

    def load(self) -> dict[str, list[Exchange]]:
        """Read the recording on first use, and return its exchanges grouped by what they asked."""
        if self._exchanges is None:
            exchanges: dict[str, list[Exchange]] = {}
            for line in lines.read_lines(self._path):
                tools = self._definitions.setdefault(line.server, {}) if line.server else {}
                if isinstance(line, Definition):
                    tools[line.tool.name] = line.tool
                    self._contracts[line.server, line.tool.name] = line.contract
                else:
                    exchanges.setdefault(_key(line), []).append(line)
            self._exchanges = exchanges
        return self._exchanges

    async def exchange(self, op: ops.Op[Any], on_event: OnEvent | None, forward: Forward) -> Frame:
        """Answer one operation from the recording, or from its definitions. Nothing is forwarded."""
        self.load()
        asked = lines.exchange_for(op, self._definitions)
        if isinstance(op, ops.MakeCall):
            return await self.rules.call(self._offline_call(op, asked), on_event)
        if isinstance(op, ops.GetContract):
            tool = lines.spelt(op.tool, self._definitions.get(asked.server, {}))
            contract = self._contracts.get((asked.server, tool), NO_CONTRACT)
            return stand_in.reply(contract.under_option(op.option, asked.server, tool))
        key = None if isinstance(op, OF_A_RUN | OF_A_JOB) else self._find(asked)
        if key is None:
            return stand_in.answer_from(self._definitions, self._source, op, self.rules)
        found = self._play(key)
        if found.error:
            raise _error_in(found.error)
        return stand_in.reply(found.result)

    def _offline_call(self, op: ops.MakeCall, asked: Exchange) -> OfflineCall:
        """Describe a call for the rules, with what the recording knows of its tool. Raises if it was not recorded."""
        options, key = op.options, self._find(asked)
        planned = options.planning and self._find(msgspec.structs.replace(asked, planned=True))
        if not (key or planned):
            raise self._missing(asked)
        line = self._next(key or planned or "")
        tool = self._definitions.get(asked.server, {}).get(asked.tool)
        is_a_read = (
            op.method != "tools/call"
            or options.read_only
            or (tool and (tool.annotations or {}).get("readOnlyHint") is True)
        )
        outcome = line.outcome or (line.error and line.error.outcome)
        if options.planning:
            writes = bool(planned)
        elif outcome and not outcome.never_left:
            writes = outcome.writes
        else:
            writes = not is_a_read
        contract = self._contracts.get((asked.server, asked.tool), NO_CONTRACT).under_option(
            options.contract, asked.server, asked.tool
        )
        if asked.answers:
            # It continues a call that its job already knows.
            options = msgspec.structs.replace(options, again=True)
        return OfflineCall(
            IncomingCall(asked.server, asked.tool, asked.tool, asked.arguments, writes, options, contract),
            partial(self._serve, asked, key or ""),
            Receipt(list(line.labels or ()), READ_DONE, line.has_pages, line.layout or contract.table),
            op.method == "tools/call",
            partial(self._pass_over_remembered, key),
        )

    def _next(self, key: str) -> Exchange:
        """Return the answer that is due for this key.

        Identical calls get theirs in turn, and then the last one again.
        """
        recorded = self.load()[key]
        return recorded[min(self._played[key], len(recorded) - 1)]

    def _play(self, key: str) -> Exchange:
        found = self._next(key)
        self._played[key] += 1
        return found

    def _pass_over_remembered(self, key: str | None) -> None:
        """Skip the next recorded answer if it too came from a job's memory."""
        if key and self._next(key).remembered:
            self._played[key] += 1

    async def _serve(self, asked: Exchange, key: str, arguments: dict[str, Any]) -> Served:
        """Play the next recorded answer to a call: its result, its error or its cancellation."""
        found = self._play(key)
        if found.cancelled:
            await _await_cancellation()
            message = (
                f"In {self._source}, this call was cancelled and has no answer:\n  {_written(asked)}\nRecord again."
            )
            return Served(error=McpNotFoundError(message, server=asked.server, tool=asked.tool))
        if found.error:
            error = _error_in(found.error)
            # The retries that it had are over.
            return Served(error=error, outcome=found.error.outcome or _outcome_in_format_1(error))
        if not self._has_told_of_masks and MASK.encode() in msgspec.json.encode(found.result):
            self._has_told_of_masks = True
            observer.current.notice(lines.masks_in(self._path))
        return Served(found.result, outcome=found.outcome)

    def _find(self, asked: Exchange) -> str | None:
        """Return the key of the recorded call that equals this one, allowing for masked secrets.

        None if there is none.
        """
        key = _key(asked)
        if key in self.load():
            return key
        return next((other for other in self._with_masks if _fits(json.loads(other), json.loads(key))), None)

    @functools.cached_property
    def _with_masks(self) -> list[str]:
        return [key for key in self.load() if MASK in key]

    def _missing(self, asked: Exchange) -> McpNotFoundError:
        """Build the error for a call that is not in the recording, showing the nearest one that is."""
        calls = [found[0] for found in self.load().values() if not found[0].tool.startswith("codemode/")]
        same_tool = [call for call in calls if (call.server, call.tool) == (asked.server, asked.tool)]
        nearest = difflib.get_close_matches(_written(asked), map(_written, (same_tool or calls)[:_MAX_COMPARED]), 1, 0)
        return McpNotFoundError(
            f"This call is not in {self._source}, and no real server was asked:\n  {_written(asked)}\n"
            + (f"The nearest that it has:\n  {nearest[0]}\n" if nearest else "")
            + "Record again, to add it.",
            server=asked.server,
            tool=asked.tool,
        )

    def close(self) -> None:
        if self._owns_rules:
            self.rules.jobs.close()


def is_replaying(chain: Iterable[Interceptor]) -> bool:
    return any(isinstance(link, Player) for link in chain)


def _error_in(failure: Failure) -> McpError:
    """Build a new error from a recorded failure. It is a copy, since its caller may change it."""
    return msgspec.json.decode(msgspec.json.encode(failure), type=Failure).error()


def _outcome_in_format_1(error: McpError) -> Outcome:
    is_an_answer = isinstance(error, McpToolError | McpProtocolError) and not error.outcome_unknown
    return Outcome(Ending.TURNED_DOWN) if is_an_answer else outcome_of(error)


async def _await_cancellation() -> None:
    """Wait, so that the code which cancelled this call during recording can cancel it again."""
    if not BLOCKING.get():
        await asyncio.sleep(_CANCELLED_WITHIN_S)


def _key(exchange: Exchange) -> str:
    return canonical_json(
        [exchange.server, exchange.tool, exchange.arguments, exchange.answers, exchange.planned]
    ).decode()


def _fits(recorded: Any, given: Any) -> bool:
    """Return whether two values are equal, where a masked secret matches anything.

    Whoever replays has other secrets, or none.
    """
    if isinstance(recorded, dict) and isinstance(given, dict):
        return recorded.keys() == given.keys() and all(_fits(item, given[key]) for key, item in recorded.items())
    if isinstance(recorded, list) and isinstance(given, list):
        return len(recorded) == len(given) and all(map(_fits, recorded, given))
    if isinstance(recorded, str) and MASK in recorded:
        first, *_, last = recorded.split(MASK)
        return str(given).startswith(first) and str(given).endswith(last)
    return bool(recorded == given)


def _written(call: Exchange) -> str:
    """Describe a call on one line, for an error message."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in call.arguments.items())
    answers = f", answered with {call.answers}" if call.answers else ""
    planned = ", in a plan" if call.planned else ""
    return one_line(f"{call.server}.{call.tool}({arguments}){answers}{planned}", 400)
