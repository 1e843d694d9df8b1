"""`agent.record`: writes an Agent's calls and their ends to a file."""

import asyncio
import atexit
import contextlib
import itertools
import math
import os
import sys
import threading
from collections import defaultdict, deque
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from codemode.client.interception import Forward, Interceptor, OnEvent
from codemode.client.offline import lines
from codemode.client.offline.handle import Handle
from codemode.client.offline.lines import Definition, Exchange, Header
from codemode.contracts.contract import NO_CONTRACT, Contract
from codemode.delivery.decide import outcome_of
from codemode.display import observer
from codemode.display.observer import CellRun
from codemode.errors import McpConfigError, McpError
from codemode.system.files import write_atomically
from codemode.values import CatalogEntry, McpTool
from codemode.wire import operations as ops
from codemode.wire.failures import Failure, memory_of, without_defaults
from codemode.wire.frames import Frame
from codemode.wire.lenient import decode_leniently
from codemode.wire.receipts import Memory, Receipt

# Beside calls. The rest is about this machine, or can be told from the definitions.
_RECORDED = (
    *(ops.MakeCall, ops.ListResources, ops.ListResourceTemplates, ops.ListPrompts),
    *(ops.ListTools, ops.GetInfo, ops.Ping, ops.Search, ops.Connect),
)
_ANYTHING = msgspec.json.Decoder()


class Recording(Handle):
    """Writes each call to `path` as it ends. `stop()`, or the end of the process, sorts the file, so that it is the
    same whichever of some gathered calls ended first. An earlier recording is only replaced then, by a whole one."""

    def __init__(self, chain: list[Interceptor], path: str | os.PathLike[str], *, under_replay: bool = False) -> None:
        self.path = Path(path).expanduser().absolute()
        # The cell that began the recording may be run again.
        for earlier in [link for link in chain if isinstance(link, _Recorder) and link.path == self.path]:
            chain.remove(earlier)
            earlier.close()
        self._recorder = None if under_replay else _Recorder(self.path)
        super().__init__(chain, self._recorder)

    def __exit__(self, *exception: object) -> None:
        if self._recorder and exception and exception[0]:
            self._recorder.is_whole = False
        self.stop()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__(*exception)

    def __repr__(self) -> str:
        return f"<recording to {self.path.name}>"


class _Written(NamedTuple):
    """A line of a call: its place among all the calls that were made, and the cell that made it."""

    number: int
    cell: CellRun | None
    # Its job held it back, and its `confirm` may yet settle it.
    is_held: bool


class _Recorder:
    """The interceptor behind a Recording. It appends to a draft, and sorts that into place when it is closed."""

    offline = False

    def __init__(self, path: Path) -> None:
        self.path = self._draft = path
        self.is_whole = True
        self._definitions: dict[str, dict[str, McpTool]] = {}
        self._looked_up: set[tuple[str, str]] = set()
        self._writing = threading.Lock()
        self._has_masked = False
        self._numbers = itertools.count()
        # By what was asked, in the order of their lines.
        self._written: dict[int, deque[_Written]] = defaultdict(deque)
        self._superseded: set[int] = set()
        self._pid = os.getpid()
        try:
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    if b'"recording"' not in file.readline(200):
                        raise McpConfigError(f"{path} exists, and is not a recording. Name another file.")
                self._draft = path.with_name(f"{path.name}.draft")
            write_atomically(self._draft, lines.encoded(Header(lines.FORMAT)))
        except OSError as error:
            raise McpConfigError(f"Cannot record in {path}: {error.strerror}. Name another file.") from None
        atexit.register(self._close_at_exit)

    async def exchange(self, op: ops.Op[Any], on_event: OnEvent | None, forward: Forward) -> Frame:
        """Forward an operation to the daemon, and write down how it ended."""
        if not isinstance(op, _RECORDED):
            return await forward(op, on_event)
        write = partial(self._write, op, next(self._numbers), observer.current.current_cell(), forward)
        try:
            head, body = reply = await forward(op, on_event)
        except McpError as error:
            # A row that was taken back is made again.
            if not (
                isinstance(op, ops.MakeCall)
                and op.options.batch
                and observer.current.is_interrupted()
                and outcome_of(error).never_left
            ):
                await write(memory_of(error), error=_failure(error))
            raise
        except asyncio.CancelledError:
            # What a person interrupts they run again, and the replay is of that.
            if isinstance(op, ops.MakeCall) and not (op.options.batch or observer.current.is_interrupted()):
                await write(None, cancelled=True)
            raise
        if not isinstance(op, ops.MakeCall):
            await write(None, result=head.data | {"changes": []} if isinstance(op, ops.ListTools) else head.data)
            return reply
        receipt = msgspec.convert(head.data, Receipt)
        if receipt.planned:
            await write(None, planned=True)
        else:
            facts = {name: getattr(receipt, name) for name in ("labels", "outcome", "has_pages", "layout")}
            with contextlib.suppress(ValueError, RecursionError):
                await write(receipt.memory, result=decode_leniently(_ANYTHING, body), **facts)
        return reply

    async def _write(
        self, op: ops.Op[Any], number: int, cell: CellRun | None, forward: Forward, memory: Memory | None, **ending: Any
    ) -> None:
        """Append one masked exchange to the file, with its tool's definition if that is new.

        A failure only gives a notice.
        """
        try:
            found = await self._new_definitions(op, forward) if isinstance(op, ops.MakeCall) else []
            is_settled = isinstance(op, ops.MakeCall) and op.options.finding is not None
            remembered = bool(memory and memory.time) and not is_settled
            exchange = msgspec.structs.replace(
                lines.exchange_for(op, self._definitions), remembered=remembered, **ending
            )
            new: list[Definition | Exchange] = [*found, exchange]
            new = [await self._masked(line, forward) for line in new]
            with self._writing, self._draft.open("ab") as file:
                file.write(b"".join(map(lines.encoded, new)))
                self._note(_Written(number, cell, bool(memory and memory.held)), hash(_asked(new[-1])), is_settled)
        except (OSError, McpError) as error:
            self.is_whole = False
            observer.current.notice(f"A call is missing from the recording {self.path}: {error}")

    def _note(self, written: _Written, asked: int, is_settled: bool) -> None:
        """Record a line's place, and mark the identical earlier lines that it supersedes.

        Those are a held call that has now been settled, and the calls of a cell that failed or is being run again.
        """
        earlier, cell = self._written[asked], written.cell
        if is_settled and earlier and earlier[-1].is_held:
            self._superseded.add(earlier[-1].number)
        if cell and earlier and earlier[-1].cell is not cell:
            for other in earlier:
                if other.cell and (other.cell.has_failed or (cell.cell_id and other.cell.cell_id == cell.cell_id)):
                    self._superseded.add(other.number)
        earlier.append(written)

    async def _new_definitions(self, op: ops.MakeCall, forward: Forward) -> list[Definition]:
        """Fetch the definition and contract of a call's tool, unless they have been recorded already."""
        if (op.server, op.tool) in self._looked_up:
            return []
        try:
            [entry] = msgspec.convert((await forward(ops.ReadCatalog(op.server), None))[0].data, list[CatalogEntry])
        except McpError:
            return []
        known = self._definitions.setdefault(entry.name, {})
        offered = {listed.name: listed for listed in entry.tools or ()}
        tool = offered.get(lines.spelt(op.tool, offered))
        self._looked_up.update([(op.server, op.tool)] if tool or op.method != "tools/call" else ())
        if tool is None or known.setdefault(tool.name, tool) is not tool:
            return []
        contract = msgspec.convert((await forward(ops.GetContract(entry.name, tool.name), None))[0].data, Contract)
        return [Definition(entry.name, tool, contract if contract.clauses else NO_CONTRACT)]

    async def _masked(self, line: Definition | Exchange, forward: Forward) -> Definition | Exchange:
        """Return the line with its secrets masked. The daemon does that, since only it knows them."""
        if isinstance(line, Definition):
            values: Any = [line.tool.input_schema, line.tool.output_schema]
        else:
            values = [line.arguments, line.answers, line.result, line.error and line.error.fields.get("requests")]
        shown = (await forward(ops.Mask(line.server, values), None))[0].data
        if shown == values:
            return line
        if not self._has_masked:
            self._has_masked = True
            observer.current.notice(lines.masks_in(self.path))
        if isinstance(line, Definition):
            tool = msgspec.structs.replace(line.tool, input_schema=shown[0], output_schema=shown[1])
            return Definition(line.server, tool, line.contract)
        if line.error and shown[3]:
            line.error.fields["requests"] = shown[3]
        return msgspec.structs.replace(line, arguments=shown[0], answers=shown[1], result=shown[2])

    def _close_at_exit(self) -> None:
        """Close the recording as Python exits. If a script has ended in an exception, it does not count as whole."""
        # Python sets this when a script ends in an exception. A kernel sets it whenever a cell has.
        self.is_whole &= not hasattr(sys, "last_value") or any(
            line.cell for same in self._written.values() for line in same
        )
        self.close()

    def close(self) -> None:
        """Sort the draft into the recording. An earlier recording is replaced only by one that is whole."""
        atexit.unregister(self._close_at_exit)
        # A forked child shares the file, and leaves the sorting to its parent.
        if os.getpid() != self._pid:
            return
        with contextlib.suppress(OSError, McpError), self._writing:
            found = lines.read_lines(self._draft)
            if self._draft == self.path or (self.is_whole and found):
                placed = [(self._place(line), line) for line in found]
                kept = [line for place, line in sorted(placed, key=itemgetter(0)) if place[1] not in self._superseded]
                write_atomically(self.path, b"".join(map(lines.encoded, (Header(lines.FORMAT), *kept))))
            elif found:
                observer.current.notice(f"{self.path.name} is kept as it was, since its new recording was cut short.")
            if self._draft != self.path:
                self._draft.unlink()

    def _place(self, line: Definition | Exchange) -> tuple[tuple[object, ...], float]:
        """Return a line's sort key: what it asked, and then the order in which identical calls were made."""
        asked = _asked(line)
        written = self._written.get(hash(asked))
        return asked, written.popleft().number if written else math.inf


def _asked(line: Definition | Exchange) -> tuple[object, ...]:
    if isinstance(line, Definition):
        return 0, line.server, line.tool.name
    return 1, line.server, line.tool, msgspec.json.encode(line.arguments, order="sorted"), len(line.answers), line.key


def _failure(error: McpError) -> Failure:
    """Convert an error into the form that a recording stores, without what would differ between runs."""
    failure = without_defaults(Failure.of(error, error.args[0]))
    # Its place in a job is not the same in a replay.
    failure.memory = None
    # Real ids are random.
    for number, request in enumerate(failure.fields.get("requests", ()), 1):
        request["id"] = f"q{number}"
    return failure
