"""An agent's cells as one script."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Sequence

from codemode.system import commands
from codemode.wire.errands import AgentCell

_CELL_MAGIC = re.compile(r"\s*%%(?P<name>\S+)[ \t]*(?P<line>.*)\n")


def script_of(cells: Sequence[AgentCell]) -> str:
    """Join the cells that worked into a script.

    A comment marks each that may write, and each that is left out though it may have written.
    """
    blocks = []
    for cell in cells:
        writes = ", ".join(map(repr, cell.writes))
        if cell.ok:
            marks = [f"# WRITES, and would again: {writes}"] if writes else []
            if cell.unwritten:
                # The script runs with the person's rights, so even a call that they denied would be sent.
                marks.append(f"# MAY WRITE, though it did not for the agent: {', '.join(map(repr, cell.unwritten))}")
            blocks.append("\n".join([*marks, _as_plain_code(cell.code).strip("\n")]))
        elif cell.ok is None:
            blocks.append("# A cell that had not ended is left out here. It may have written.")
        elif writes:
            blocks.append(f"# A cell that failed is left out here. It had called, of tools that write: {writes}")
    return "\n\n".join(blocks) + "\n" if blocks else ""


def _as_plain_code(code: str) -> str:
    """Rewrite a cell that starts with a cell magic as plain code: `%%job` as a block, and any other as a call."""
    if code.lstrip("\r\n").startswith((" ", "\t")):
        # As IPython does. In a script, an indented cell would join the block that ends the cell before it.
        code = textwrap.dedent(code)
    magic = _CELL_MAGIC.match(code)
    if magic is None:
        return code
    body = code[magic.end() :]
    if magic["name"] != "job":
        return f"get_ipython().run_cell_magic({magic['name']!r}, {magic['line']!r}, {body!r})"
    name = commands.split(magic["line"], comments=True)[0]
    heading = f"async with agent.job({'f' if '{' in name else ''}{name!r}):\n"
    try:
        # Indenting the text itself would change a string that spans lines.
        [block] = ast.parse(f"{heading}    pass").body
        assert isinstance(block, ast.AsyncWith)
        block.body = ast.parse(body).body or block.body
    except SyntaxError:
        return heading + textwrap.indent(body, "    ")
    return ast.unparse(block)
