"""`tool.pages`: every page of a tool's answer."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codemode.base import names
from codemode.client import catalog
from codemode.client.call import request_for
from codemode.client.many.results import McpResults, RowState
from codemode.client.questions import send
from codemode.client.session import Session
from codemode.client.sync import BLOCKING
from codemode.contracts.contract import Contract
from codemode.display import observer
from codemode.errors import McpArgumentError, McpError, McpNotFoundError, McpProtocolError, McpToolError
from codemode.results.envelope import State
from codemode.results.finding import layout_for
from codemode.results.frames import frame_of, plain_errors, warn_of_doubts, warn_of_missing_rows
from codemode.results.joining import joined, without_repeats
from codemode.results.layout import Layout
from codemode.results.page_facts import Page, PageReader
from codemode.results.page_walk import Fetch, Steps
from codemode.results.paging import Pager
from codemode.results.paging_options import PagingOptionError, checked_paging
from codemode.results.reading import quoted
from codemode.results.tables import Table
from codemode.results.tool_result import McpToolResult, as_page
from codemode.schema.arguments import Parameters

if TYPE_CHECKING:
    from pandas import DataFrame

_WAYS = ("cursor", "page", "offset")


@dataclass
class PageLedger:
    """The pages that `tool.pages` has received, and what is known of their completeness. It pickles."""

    label: str
    # Empty under `async for`, which keeps no page.
    pages: list[McpToolResult] = field(default_factory=list)
    states: list[RowState] = field(default_factory=list)
    rows_path: str | None = None
    # Why rows are missing, although the pages have ended.
    loss: str | None = None
    # Why they may be.
    doubt: str | None = None
    complete: bool = False
    # Whether the server's answers show that there are no more rows.
    is_proven: bool = False
    # The contract's `table`.
    layout: Mapping[str, Any] | None = None
    # Whether a row that comes again is the same row.
    unique: bool = False
    # How many pages `async for` has given out.
    given_out: int = 0

    def to_frame(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        """Join the pages' rows into one DataFrame, and warn if rows are or may be missing."""
        with plain_errors():
            table = self._table(path, layout)
            frame = frame_of(without_repeats(table) if self.unique else table)
        missing = self._why_incomplete(len(frame))
        if missing:
            state = State.PARTIAL
        elif self.is_proven:
            state = State.COMPLETE
        else:
            state = State.UNKNOWN
        frame.attrs["completeness"] = state.value
        warn_of_doubts(table, f"A page of {self.label}")
        message = missing or self.doubt
        if message:
            warn_of_missing_rows(message)
        return frame

    def concat(self, path: str | None, layout: Mapping[str, Any] | None = None) -> DataFrame:
        return self.to_frame(path, layout)

    def _table(self, path: str | None, layout: Mapping[str, Any] | None) -> Table:
        """Read every page with one layout, and join their tables."""
        if path is None and not (layout and layout.get("rows") is not None):
            path = self.rows_path
        reader = PageReader(path, _page_layout(path, layout, self.layout))
        tables = []
        for number, result in enumerate(self.pages, self.given_out + 1):
            page = reader.read(result)
            if page.table is None:
                raise ValueError(f"Page {number:,} of {self.label} cannot be read as the others. {page.problem}")
            reader.keep(page)
            tables.append(page.table)
        return joined(dict(enumerate(tables or [Table(reader.layout, [])])))

    def _why_incomplete(self, rows: int) -> str | None:
        """Say why the frame surely lacks rows, or return None."""
        if self.given_out:
            return f"These {rows:,} rows lack the {self.given_out:,} pages of {self.label} that `async for` gave out."
        if not self.complete:
            return f"{self.label} stopped before its last page, so there are more than these {rows:,} rows."
        return self.loss


def _page_layout(path: str | None, given: object, contract: Mapping[str, Any] | None) -> Layout:
    """Combine the caller's path and layout with the contract's layout.

    A contract may name the rows in both its `table` and its `paging`.
    """
    agrees = contract is not None and contract.get("rows") == path
    return layout_for(None if agrees else path, given, contract)


def _paging_for(option: dict[str, Any], contract: Contract, parameters: Parameters) -> dict[str, Any]:
    """Merge the caller's `paging` option over the contract's.

    The way to turn pages (cursor, page or offset) is taken whole from one of them.
    """
    clause = next((clause for clause in contract.clauses if clause.terms.paging is not None), None)
    paging = dict(clause.terms.paging or {}) if clause else {}
    named = [paging[key].partition(".")[0] for key in _WAYS if key in paging]
    # What we ship was checked against one version of the server.
    is_outdated = clause and clause.source == "shipped" and not parameters.properties.keys() >= set(named)
    if is_outdated or option.keys() & _WAYS:
        paging = {key: value for key, value in paging.items() if key not in (*_WAYS, "next")}
    return paging | option


class Paging:
    """Fetches all the pages of one request. After a failure, it can be resumed from the page that failed."""

    has_own_bar = True

    def __init__(
        self,
        session: Session,
        server: str,
        tool: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        self.blocking = BLOCKING.get()
        self._session, self._server, self._tool = session, server, tool
        self._args, self._kwargs = args, kwargs
        self._options: dict[str, Any] = {"on_progress": lambda *report: None} | options
        self._ledger = PageLedger(f"{server}.{tool}.pages")
        self._results = McpResults((), self._ledger, self)
        self._pager: Pager | None = None
        self._steps: Steps[None] | None = None
        self._step: Fetch | Page | None = None
        self._stuck: McpError | None = None
        self._rows = 0

    async def resume(self, *, failed: bool = False, unknown: bool = False) -> McpResults:
        """Fetch all the remaining pages into the results list, with a progress bar."""
        observer.current.began(self._results)
        try:
            while page := await self._next_page(observer.current.notice):
                self._ledger.pages.append(page)
                self._ledger.states.append(RowState.DONE)
                self._results.append(page)
                if self._count > 1:
                    observer.current.progress(self, self._ledger.label, self._count, None, f"{self._rows:,} rows")
        finally:
            observer.current.finished(self, self._ledger.complete)
        return self._results

    async def each(self) -> AsyncIterator[McpToolResult]:
        """Yield the pages one by one, for `async for`, without keeping them."""
        # No frame of them all will be made, which would warn.
        while page := await self._next_page(warn_of_missing_rows):
            self._ledger.given_out += 1
            yield page

    @property
    def _count(self) -> int:
        return self._ledger.given_out + len(self._ledger.pages)

    async def _next_page(self, report_loss: Callable[[str], None]) -> McpToolResult | None:
        """Return the next page, or None after the last.

        It drives the Pager, making each call that it asks for. On an error, the pages so far are attached as
        `.results`.
        """
        try:
            if self._ledger.complete:
                return None
            if self._stuck:
                raise self._stuck
            if self._pager is None:
                self._pager = await self._new_pager()
                self._steps = self._pager.steps()
            if not isinstance(self._step, Fetch):
                self._advance(None)
            while isinstance(self._step, Fetch):
                self._advance(await self._fetch(self._step))
            if self._step is None:
                self._end(self._pager)
                return None
        except BaseException as error:
            vars(error)["results"] = self._results
            if self._count:
                error.add_note(f"`pages` stopped after {self._count:,}, and there may be more: see `.results`.")
                observer.current.stopped(self._results)
            raise
        page = self._step
        self._rows += page.row_count
        if page.envelope.loss and not self._ledger.loss:
            quotation = quoted(page.envelope.loss, 200)
            self._ledger.loss = f"Page {self._count + 1:,} of {self._ledger.label} lacks rows. It says {quotation}."
            report_loss(self._ledger.loss)
        return as_page(page.result, self._pager.reader.table_of)

    def _end(self, pager: Pager) -> None:
        """Mark the paging as complete, and warn if the Pager doubts that all rows have come."""
        self._ledger.complete, self._ledger.is_proven = True, pager.is_proven
        if pager.doubt:
            message = f"{self._ledger.label} gave {self._rows:,} rows, which may not be all: {pager.doubt}."
            self._ledger.doubt = message
            warn_of_missing_rows(message)

    def _advance(self, result: McpToolResult | None) -> None:
        """Give the Pager the result of its last fetch, and take its next step. An error from it is final."""
        assert self._steps
        try:
            self._step = self._steps.send(result)
        except StopIteration:
            self._step = None
        except McpError as error:
            error.server, error.tool, self._stuck = self._server, self._tool, error
            raise
        except BaseException:
            # The steps have ended with it, which must not pass for the last page.
            self._stuck = McpError(f"{self._ledger.label} cannot go on from where it was stopped. Call it again.")
            raise

    async def _new_pager(self) -> Pager:
        """Build the Pager from the tool's schema, the caller's arguments, and the `paging` option and contract."""
        retries = self._options.get("retries", 0)
        schema = (await catalog.definition(self._session, self._server, self._tool, retries)).input_schema
        given, parameters = request_for(self._server, self._tool, self._args, self._kwargs), Parameters(schema)
        positional = given.get("positional", [])
        if len(positional) > len(parameters.positional):
            raise McpArgumentError(f"{self._ledger.label} got too many positional arguments. Nothing was sent.")
        named = {names.resolve(name, parameters.properties) or name: value for name, value in given["named"].items()}
        arguments = dict(zip(parameters.positional, positional, strict=False)) | named
        contract = await catalog.contract_of(self._session, self._server, self._tool, self._options)
        try:
            paging = _paging_for(checked_paging(self._options.get("paging", {})), contract, parameters)
        except PagingOptionError as error:
            raise McpArgumentError(f"{error} Nothing was sent.") from None
        ledger = self._ledger
        ledger.layout = contract.table
        ledger.rows_path, ledger.unique = paging.get("rows"), paging.get("unique", False)
        layout = _page_layout(ledger.rows_path, None, ledger.layout)
        return Pager(f"{self._server}.{self._tool}", schema, arguments, paging, layout)

    async def _fetch(self, fetch: Fetch) -> McpToolResult | None:
        """Make one call for the Pager. Return None if it was a trial, or past the end, and the server refused it."""
        try:
            request = {"server": self._server, "tool": self._tool, "named": fetch.arguments}
            result: McpToolResult = await send(self._session, request, self._options)
        except (McpToolError, McpProtocolError) as error:
            if fetch.tentative and not (error.outcome_unknown or error.retry_after_ms):
                return None
            raise
        except (McpNotFoundError, LookupError):
            # A recording, or a fake that indexes a list, may have no answer past its empty page.
            if fetch.is_past_the_end:
                return None
            raise
        return result
