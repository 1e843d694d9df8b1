"""`Key: value` lines whose values were each written as JSON, so that text has quotes and escapes."""

import json
import re
from dataclasses import replace

from codemode.results.cells import NUMBER
from codemode.results.reading import TextTable

_STRING = re.compile(r'"(?:[^"\\\n]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_NO_VALUE = ("", "null")


def without_json_quotes(table: TextTable) -> TextTable:
    """Unquote each column whose cells are all JSON strings. The table must have all of a result's records."""
    headings, *body = table.rows
    columns = [[cell for cell in cells if cell not in _NO_VALUE] for cells in zip(*body, strict=True)]
    places = {place for place, cells in enumerate(columns) if cells and all(map(_STRING.fullmatch, cells))}
    others = (cell for place, cells in enumerate(columns) if place not in places for cell in cells)
    # One quoted value among bare words is a quotation.
    is_habit = sum(len(columns[place]) for place in places) > 1 or all(map(_is_other_json, others))
    if not (places and is_habit):
        return table
    rows = [[_text(cell) if place in places else cell for place, cell in enumerate(row)] for row in body]
    declared = [
        "text" if place in places else kind for place, kind in enumerate(table.declared or [""] * len(headings))
    ]
    return replace(table, rows=[headings, *rows], declared=declared)


def _is_other_json(cell: str) -> bool:
    return cell in ("true", "false") or cell.startswith(("[", "{")) or bool(NUMBER.fullmatch(cell))


def _text(cell: str) -> str:
    return "" if cell in _NO_VALUE else str(json.loads(cell, strict=False))
