"""The text of a cell of a Markdown table, as GitHub's specification reads it."""

import functools
from typing import Any


def cell_text(cell: str) -> str:
    """Resolve escapes and entities, except in code. Emphasis and links stay as written, so that nothing is lost."""
    if not ("\\" in cell or "&" in cell or "`" in cell):
        return cell
    # A table's own escape comes first, and holds inside code too.
    [inline] = _parser().parseInline(cell.replace("\\|", "|"))
    tokens = inline.children or []
    if len(tokens) == 1:
        return str(tokens[0].content)
    return "".join(
        f"{token.markup}{token.content}{token.markup}" if token.type == "code_inline" else token.content
        for token in tokens
    )


def heading_text(cell: str) -> str:
    is_bold = len(cell) > 4 and cell.startswith("**") and cell.endswith("**")
    return cell_text(cell[2:-2] if is_bold else cell)


@functools.cache
def _parser() -> Any:
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["escape", "entity", "backticks"])
