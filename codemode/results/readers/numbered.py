"""Rows printed one under another, each after its number: MySQL's `\\G`, psql's `\\x`, and servers that copy them."""

import re

from codemode.results.reading import MalformedError, Reading, TextTable, quoted

_MARK = re.compile(r"^(?:\**+ ?(\d{1,9})\. row ?\**+|-\[ RECORD (\d{1,9}) \][-+]*+)\r?$", re.MULTILINE)
_FOOTER = re.compile(r"\W*+(?:Result: )?(?:showing \w+ )?\d[\d,]* rows?\b.*", re.IGNORECASE)
_MAX_TITLE_CHARS = 300


def read_numbered(text: str) -> Reading | None:
    """Read the vertical output of mysql or psql, where each row is a numbered block of fields."""
    if not _MARK.search(text, 0, _MAX_TITLE_CHARS):
        return None
    title, *parts = _MARK.split(text.replace("\r\n", "\n"))
    numbers = [int(mysql or psql) for mysql, psql in zip(parts[::3], parts[1::3], strict=True)]
    if not numbers or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        raise MalformedError(f"The rows of {quoted(text, 60)} are not numbered in order.")
    blocks = [block.strip("\n").split("\n") for block in parts[2::3]]
    footer = [blocks[-1].pop()] if _FOOTER.fullmatch(blocks[-1][-1]) else []
    between = " |" if parts[1] else ":"
    # A line of a long value may look like a field, but not in every row.
    names = _keys(blocks[0], between)
    for number, block in zip(numbers, blocks, strict=True):
        found = set(_keys(block, between))
        lacking = [name for name in names if name not in found]
        if lacking and number > numbers[0] + 1:
            raise MalformedError(f"Row {number:,} has no field {quoted(lacking[0])}, which the rows before it have.")
        names = [name for name in names if name in found]
    rows = [_cells(block, names, between, number) for number, block in zip(numbers, blocks, strict=True)]
    return Reading(TextTable("fields", [names, *rows]), [remark for remark in (title, *footer) if remark.strip()])


def _keys(block: list[str], between: str) -> list[str]:
    return [key.strip() for key, found, _ in (f"{line} ".partition(f"{between} ") for line in block) if found]


def _cells(block: list[str], names: list[str], between: str, number: int) -> list[str]:
    """Return the value of each of `names` in one row's lines. A line that starts no field continues the value above."""
    cells: list[list[str]] = []
    for line in block:
        if len(cells) < len(names) and _keys([line], between) == [names[len(cells)]]:
            cells.append([line.partition(f"{between} ")[2]])
        elif cells:
            cells[-1].append(line)
        else:
            break
    if not names or len(cells) < len(names):
        raise MalformedError(f"Row {number:,} does not have the fields of the others: {quoted(' '.join(block[:9]))}.")
    return ["\n".join(lines).rstrip("\n") for lines in cells]
