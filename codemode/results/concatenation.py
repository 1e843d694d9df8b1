"""`results.concat()`: the rows of a `map`'s results as one frame, all read with one layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from codemode.results.envelope import Completeness, State
from codemode.results.finding import layout_for
from codemode.results.frames import frame_of, warn_of_doubts, warn_of_missing_rows
from codemode.results.joining import joined
from codemode.results.page_facts import Page, PageReader
from codemode.results.tables import Table
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument
from codemode.schema.packing import unpacked_plainly

if TYPE_CHECKING:
    from pandas import DataFrame


def concatenated(
    label: str, outcomes: Mapping[int, Any], inputs: int, path: str | None, layout: object
) -> tuple[DataFrame, list[int]]:
    """Join the tables of many results into one frame. Also returns, for each frame row, the index of its input.

    Raises ValueError for a result that is unlike the others, and warns if rows are missing.

    `outcomes` has, by place, what came back for those of the `inputs` rows that are done.
    """
    results = {place: _as_result(outcome) for place, outcome in outcomes.items()}
    contract = next((result.layout for result in results.values() if result.layout), None)
    reader = PageReader(path, layout_for(path, layout, contract))
    tables: dict[int, Table] = {}
    completeness: dict[int, Completeness] = {}
    for place, result in results.items():
        page = reader.read(result)
        tables[place] = _table_of(page, reader, f"The result in row {place:,} of {label}")
        completeness[place] = page.envelope.completeness()
        reader.keep(page)
    table = joined(tables or {0: Table(reader.layout, [])})
    frame = frame_of(table)
    states = {judged.state for judged in completeness.values()}
    if len(results) < inputs or State.PARTIAL in states:
        frame.attrs["completeness"] = State.PARTIAL.value
    elif State.UNKNOWN not in states:
        frame.attrs["completeness"] = State.COMPLETE.value
    warn_of_doubts(table, f"A result of {label}", "concat")
    if len(results) < inputs:
        warn_of_missing_rows(
            f"{inputs - len(results):,} of the {inputs:,} rows of {label} have no result, so this frame lacks their "
            "rows. See .to_frame() for why, and .resume() to send them."
        )
    warn_of_partial_results(
        label, {place: judged.evidence for place, judged in completeness.items() if judged.evidence}
    )
    return frame, [place for place, table in tables.items() for _ in range(len(table.rows))]


def warn_of_partial_results(label: str, evidence: Mapping[int, str]) -> None:
    """Give one warning for all results that lack rows. `evidence` maps an input's index to what the server said."""
    if evidence:
        place, statement = next(iter(evidence.items()))
        warn_of_missing_rows(
            f"{len(evidence):,} of the results of {label} lack rows. In row {place:,}, the server says: {statement}"
        )


def _table_of(page: Page, reader: PageReader, where: str) -> Table:
    """Return a result's table. Raises ValueError if it has none, or if its rows are unlike the earlier ones."""
    if page.table is None:
        raise ValueError(f"{where} cannot be read as a table like the others. {page.problem}")
    if page.table.rows and not reader.continues(page):
        raise ValueError(f"{where} is unlike the others, and may be an error: {page.quote}. See .to_frame().")
    return page.table


def _as_result(outcome: Any) -> McpToolResult:
    """Wrap what a mapped function returned, such as data or a frame, in an McpToolResult."""
    if isinstance(outcome, McpToolResult):
        return outcome
    data = [] if outcome is None else unpacked_plainly(jsonable_argument("the returned value", outcome))
    return McpToolResult(structured_content={"result": data})
