"""A row for each line. Any text can be read so, which is why it takes a layout that asks for it."""

import re

from codemode.results.layout import Layout
from codemode.results.reading import MalformedError, Reading, TextTable, quoted


def read_lines(text: str, layout: Layout) -> Reading | None:
    """Read one row from each line. With a `pattern`, its named groups are the columns.

    Lines before and after its matches become remarks.
    """
    numbered = [(number, line) for number, line in enumerate(re.split(r"\r?\n", text), 1) if line.strip()]
    start, end = layout.skip or 0, len(numbered) - (layout.footer or 0)
    if start > end:
        raise MalformedError(f"The text has fewer lines than the layout leaves out: {quoted(text)}.")
    pattern = re.compile(layout.pattern or r"(?P<value>.*)")
    matches = {place: pattern.fullmatch(numbered[place][1]) for place in range(start, end)}
    found = {place: match for place, match in matches.items() if match}
    if matches and not found:
        return None
    for place in range(min(found, default=0), max(found, default=0)):
        if place not in found:
            number, line = numbered[place]
            raise MalformedError(f"Line {number:,} does not match the layout's pattern: {quoted(line)}.")
    remarks = [line for place, (_, line) in enumerate(numbered) if place not in found]
    # A line that begins as the rows do may be one that the pattern misses.
    first_row = numbered[min(found)][1] if found else ""
    for place in matches.keys() - found.keys():
        number, line = numbered[place]
        if line[:2] == first_row[:2]:
            raise MalformedError(f"Line {number:,} does not match the layout's pattern: {quoted(line)}.")
    rows = [list(match.groupdict("").values()) for match in found.values()]
    return Reading(TextTable("lines", [list(pattern.groupindex), *rows]), remarks)
