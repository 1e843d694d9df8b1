"""What a notebook shows about a result's data: its table, that rows are missing, and where to find the rest."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from codemode.base.limits import MIB
from codemode.base.masking import RECEIVED, masked
from codemode.base.text import one_line
from codemode.display.markup import BUSY, MUTED, Piece, TableCell, line, table
from codemode.results.envelope import Envelope
from codemode.results.finding import find_table
from codemode.results.layout import checked_layout
from codemode.results.tables import Table

if TYPE_CHECKING:
    from codemode.values import ToolResultLike as McpToolResult

# Showing a result must be quick, whatever its size.
_MAX_TEXT_CHARS = 4 * MIB
_MAX_COLUMNS = 40
_MAX_CELLS = 2400
_MAX_ROWS = 200
_MAX_CELL_CHARS = 300
_MAX_REMARK_CHARS = 600


class DataView(NamedTuple):
    # Takes the place of the text, where there is HTML.
    table: list[Piece]
    notes: list[Piece]


def data_view(result: McpToolResult) -> DataView:
    """Build what a notebook shows of a result's data: its table, if it surely is one, and notes about missing rows."""
    notes = _structured_note(result)
    if sum(len(str(block.get("text", block.get("resource", "")))) for block in result.content) > _MAX_TEXT_CHARS:
        return DataView([], notes)
    try:
        found = find_table(result.content, result.structured_content, None, checked_layout(result.layout))
    except ValueError:
        return DataView([], notes)
    envelope = Envelope(found, result.meta)
    evidence = envelope.completeness().evidence
    if found.is_sure and evidence:
        notes.append(
            line(f"Not all of the rows are here. The server says: {evidence}", f"color:{BUSY};font-weight:600")
        )
    is_text = all(block.get("type") == "text" or "text" in block.get("resource", ()) for block in result.content)
    # A table that may be wrong must not take the place of the text.
    is_shown = found.is_sure and is_text and not found.doubts
    return DataView(_drawn(found, envelope, result.structured_content is None) if is_shown else [], notes)


def _structured_note(result: McpToolResult) -> list[Piece]:
    """Point to `.data` where the text is only a summary of the structured content, since nothing else shows that."""
    data, text = result.data, result.text
    if result.structured_content is None or not text or not isinstance(data, dict | list) or not data:
        return []
    if text.lstrip()[:1] in ("{", "[") or (isinstance(data, dict) and list(data.values()) == [text]):
        return []
    outline = f"keys {', '.join(map(str, list(data)[:12]))}" if isinstance(data, dict) else f"a list of {len(data):,}"
    return [line(f"Structured content is in .data: {one_line(outline, 200)}", MUTED)]


def _drawn(found: Table, envelope: Envelope, is_from_text: bool) -> list[Piece]:
    """Draw the first rows of a table. Returns nothing if drawing would hide much of the result, or show a secret."""
    names = found.columns()
    # Beside structured content, a long text is the same data in words.
    remarks = [remark for remark in found.remarks if is_from_text or "\n" not in remark.strip()]
    if not 0 < len(names) <= _MAX_COLUMNS or sum(map(len, remarks)) > _MAX_REMARK_CHARS:
        return []
    shown = found.rows[: min(_MAX_ROWS, _MAX_CELLS // len(names))]
    rows = [[_text(cell) for cell in (map(row.get, names) if isinstance(row, dict) else row)] for row in shown]
    if any(len(text) > _MAX_CELL_CHARS or masked(text, RECEIVED) != text for row in rows for text in row):
        return []
    around = [
        f"{fact.key}: {one_line(_text(fact.value), 120)}"
        for fact in envelope.facts[:40]
        if not fact.path.startswith(("_meta.", "_text.", "-1.")) and not isinstance(fact.value, list)
    ]
    count = f"{len(found.rows):,} row{'' if len(found.rows) == 1 else 's'}"
    if len(shown) < len(found.rows):
        count += f", of which {len(shown)} are shown"
    headings = [one_line(str(name), 60) for name in names]
    return [
        *(line(remark.strip()) for remark in remarks),
        table(headings, [[TableCell(text or " ") for text in row] for row in rows or [[""] * len(names)]]),
        line(one_line(" · ".join([f"{count}: .to_frame(), .parse()", *around]), 600), MUTED),
    ]


def _text(value: Any) -> str:
    """Return a value as text: JSON for a dict or a list, and `str` otherwise."""
    if isinstance(value, dict | list):
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except TypeError:
            pass
    return str(value)
