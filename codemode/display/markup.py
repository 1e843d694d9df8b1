"""The only place where text becomes HTML. Colours come from the page, so that light and dark themes both work."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from codemode.base.text import inert, one_line

Bundle = dict[str, str]

MUTED = "opacity:.7"
MONO = "font-family:var(--jp-code-font-family,monospace);font-size:var(--jp-code-font-size,13px)"
GOOD = "var(--jp-success-color1,#388e3c)"
BAD = "var(--jp-error-color1,#d32f2f)"
BUSY = "var(--jp-warn-color1,#f57c00)"
BRAND = "var(--jp-brand-color1,#1976d2)"
_MAX_ROWS = 200
_MAX_CELL = 300


class TableCell(NamedTuple):
    text: str
    style: str = ""


class Piece(NamedTuple):
    """Part of an output, in both forms."""

    plain: str
    html: str


def escape(text: str) -> str:
    return html.escape(inert(text))


def bundle(*pieces: Piece) -> Bundle:
    """Join pieces into one notebook output, as plain text and HTML."""
    # The classes keep MathJax away from dollar signs.
    inner = "".join(piece.html for piece in pieces)
    return {
        "text/plain": "\n".join(piece.plain for piece in pieces),
        "text/html": f'<div class="codemode tex2jax_ignore mathjax_ignore">{inner}</div>',
    }


def line(text: str, style: str = "") -> Piece:
    return Piece(inert(text), f'<div style="white-space:pre-wrap;margin:.2em 0;{style}">{escape(text)}</div>')


def block(text: str) -> Piece:
    style = f"{MONO};margin:.2em 0;padding:0;background:none;white-space:pre-wrap;max-height:32em;overflow:auto"
    return Piece(inert(text), f'<pre style="{style}">{escape(text)}</pre>')


def link(url: str, label: str = "") -> Piece:
    """Draw a link that shows its own address, so that a server cannot dress one up as another."""
    shown = one_line(url, 4000)
    before = f"{one_line(label, _MAX_CELL)}: " if label else ""
    target = escape(shown)
    if url.lower().startswith(("https://", "http://")) and shown == url:
        target = f'<a href="{target}" target="_blank" rel="noopener noreferrer">{target}</a>'
    return Piece(before + shown, f'<div style="margin:.2em 0;overflow-wrap:anywhere">{escape(before)}{target}</div>')


def table(headings: Sequence[str], rows: Sequence[Sequence[TableCell]]) -> Piece:
    """Draw a table, without the columns that are empty throughout."""
    used = [column for column in range(len(headings)) if any(row[column].text for row in rows)]
    head = [TableCell(headings[column]) for column in used]
    body = [[TableCell(one_line(row[c].text, _MAX_CELL), row[c].style) for c in used] for row in rows[:_MAX_ROWS]]
    widths = [min(max(len(row[column].text) for row in (head, *body)), 40) for column in range(len(used))]
    plain = "\n".join(
        "  ".join(cell.text.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in (head, *body)
    )

    def tags(tag: str, row: list[TableCell]) -> str:
        style = "text-align:left;vertical-align:top;max-width:44em;padding:.35em .7em"
        cells = "".join(f'<{tag} style="{style};{cell.style}">{escape(cell.text)}</{tag}>' for cell in row)
        return f"<tr>{cells}</tr>"

    inner = f"<thead>{tags('th', head)}</thead><tbody>{''.join(tags('td', row) for row in body)}</tbody>"
    markup = f'<table style="margin:.3em 0;table-layout:auto">{inner}</table>'
    if len(rows) > _MAX_ROWS:
        more = line(f"… and {len(rows) - _MAX_ROWS:,} more", MUTED)
        return Piece(f"{plain}\n{more.plain}", markup + more.html)
    return Piece(plain, markup)
