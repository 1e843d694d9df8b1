"""`to_frame()`: a table as a pandas DataFrame, with a warning if it is not whole, or may be another."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from codemode.base.text import inert
from codemode.base.warning import warn_every_time
from codemode.results.envelope import Envelope, State
from codemode.results.rest import rest_of
from codemode.results.tables import Table
from codemode.results.versions import doubts_about_versions

if TYPE_CHECKING:
    import pandas

# Rows that each have keys of their own would make a frame of the square of their number.
_MAX_EMPTY_CELLS = 5_000_000
_MAX_CELLS_FOR_A_VALUE = 50
_MAX_DOUBTS_SHOWN = 3


class McpIncompleteWarning(UserWarning):
    """A frame lacks rows, by its server's own account, so totals and counts over it are wrong.

    To stop at such a frame: `warnings.simplefilter("error", McpIncompleteWarning)`.
    """


class McpAmbiguousWarning(UserWarning):
    """A result can be read as another table just as well, or data was left out. The message has each layout.

    To stop at such a frame: `warnings.simplefilter("error", McpAmbiguousWarning)`.
    """


def checked_frame(
    table: Table, meta: Mapping[str, Any] | None = None, *, has_pages: bool = False, is_page: bool = False
) -> pandas.DataFrame:
    """Build one result's frame, and warn of doubts and of missing rows.

    For one of several pages (`is_page`), it warns only of rows that no later page will bring.
    """
    frame = frame_of(table)
    envelope = Envelope(table, meta)
    state, evidence = envelope.completeness()
    frame.attrs["completeness"] = state.value
    warn_of_doubts(table)
    lack = envelope.loss if is_page else evidence
    if lack:
        warn_of_missing_rows(_there_are_more(len(frame), lack, has_pages and not is_page))
    return frame


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Re-raise any ValueError as a built-in one with no cause, so that users get a short traceback."""
    try:
        yield
    except ValueError as error:
        raise ValueError(str(error)) from None


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("to_frame() needs pandas. Install codemode[pandas], or pandas itself.") from None
    return pandas


def frame_of(table: Table) -> pandas.DataFrame:
    """Build the DataFrame, with its `layout` and `rest` in `attrs`.

    Raises ValueError if a cell is not of its layout's type.
    """
    import_pandas()
    import pandas

    from codemode.results.columns import columns_of

    names, rows = table.columns(), table.rows
    cells = len(names) * len(rows)
    if table.has_records and cells > _MAX_EMPTY_CELLS + _MAX_CELLS_FOR_A_VALUE * sum(map(len, rows)):
        raise ValueError(
            f"These {len(rows):,} rows have {len(names):,} columns among them, nearly all empty. Use .parse() instead."
        )
    columns, types = columns_of(table, names)
    # By position, since a query can give two columns one name.
    frame = pandas.DataFrame(dict(enumerate(columns)), index=pandas.RangeIndex(len(rows)), copy=False)
    frame.columns = pandas.Index(names) if names else frame.columns
    frame.attrs = {
        "layout": table.layout._replace(types=types).to_json(),
        "rest": rest_of(table),
        "completeness": State.UNKNOWN.value,
    }
    return frame


def warn_of_doubts(table: Table, where: str = "This result", method: str = "to_frame") -> None:
    """Give an McpAmbiguousWarning with the table's doubts, and the layout to paste for each other reading."""
    found = (*table.doubts, *doubts_about_versions(table))
    doubts = list({doubt.reason: doubt for doubt in found}.values())[:_MAX_DOUBTS_SHOWN]
    if not doubts:
        return
    others = dict.fromkeys(layout.to_source() for doubt in doubts for layout in doubt.others)
    lines = [
        f"{where} may not be the table that it was read as: {'; '.join(doubt.reason for doubt in doubts)}.",
        'Whatever is not in the frame is in frame.attrs["rest"]. To settle it, pass a layout.',
        f"  As it was read: {method}(layout={table.layout.to_source()})",
        *(f"  Or: {method}(layout={source})" for source in others),
    ]
    warn_every_time(inert("\n".join(lines)), McpAmbiguousWarning)


def warn_of_missing_rows(message: str) -> None:
    warn_every_time(message, McpIncompleteWarning)


def _there_are_more(rows: int, evidence: str, has_pages: bool) -> str:
    """Write the warning that a frame lacks rows, with advice on getting the rest."""
    advice = (
        "For all of them, use `(await tool.pages(...)).to_frame()`."
        if has_pages
        else "Ask for fewer at a time, or have the server do the sums."
    )
    message = f"This frame has {rows:,} row{'' if rows == 1 else 's'}, and there are more. The server says: {evidence}"
    return f"{message.rstrip('.')}. {advice}"
