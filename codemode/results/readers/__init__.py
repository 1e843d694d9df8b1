"""Reads text as data. Each format has a reader, which returns None for text that is not in that format.

Start with `read_text` here. `_READERS`, at the end, is the order in which formats are tried. What a reader returns
is in `results/reading.py`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from codemode.results.layout import FIELD_FORMATS, NO_LAYOUT, Doubt, Layout
from codemode.results.readers.aligned import read_aligned
from codemode.results.readers.delimited import read_declared, read_delimited
from codemode.results.readers.grids import read_grids
from codemode.results.readers.html_tables import read_html_tables
from codemode.results.readers.inline_fields import read_inline_fields
from codemode.results.readers.key_values import read_record, read_records
from codemode.results.readers.lines import read_lines
from codemode.results.readers.list_items import read_list_items
from codemode.results.readers.numbered import read_numbered
from codemode.results.readers.titled_records import read_titled_records
from codemode.results.readers.unmarked_titles import read_unmarked_titles
from codemode.results.readers.values import read_sentence, read_values
from codemode.results.readers.yaml_values import read_declared_yaml, read_yaml
from codemode.results.reading import MalformedError, Reading, TextTable, gathered

_DELIMITERS = {"text/csv": ",", "csv": ",", "text/tab-separated-values": "\t", "tsv": "\t"}
_YAML_TYPES = {"application/yaml", "application/x-yaml", "text/yaml", "yaml", "yml"}
_FENCE = re.compile(r"^[ \t]*+(```++|~~~++)[ \t]*+([\w+-]*+)[^\n`]*+$", re.MULTILINE)
_DATA_LANGUAGES = {"json", "jsonl", "ndjson", "json5", "jsonc", "csv", "tsv"}
_PLAIN_LANGUAGES = {"", "text", "txt", "plaintext", "markdown", "md", "python", "py", "js", "javascript"}
_OPENING_TAG = re.compile(r"<([\w-]++)(?: [^<>\n]*+)?>")
_WRAPPER = re.compile(r"""\s*+[\[{"]""")
# More words than this around a fence are a document with an example in it.
_MAX_WORDS_CHARS = 600
# Other readers get only so much of a long text, to tell whether they too could read it.
_SAMPLE_CHARS = 64 * 1024

Reader = Callable[[str], Reading | None]


def read_text(text: str, kind: str | None = None, layout: Layout = NO_LAYOUT, *, insist: bool = True) -> Reading | None:
    """Read the data in `text`, or return None if it is prose. `kind` is its media type or language, if known.

    A layout's format is the only one that is tried, but for JSON around it. Unless told not to `insist`, its reader
    takes text that it would otherwise pass over, such as a CSV of one column.
    """
    text = (text if "\n" in text else text.replace("\r", "\n")).removeprefix("\ufeff")
    kind = (kind or "").partition(";")[0].strip().lower()
    if kind in _DELIMITERS and layout.format in (None, "csv"):
        return read_declared(text, layout, _DELIMITERS[kind])
    if kind in _YAML_TYPES and layout.format in (None, "yaml"):
        return read_declared_yaml(text)
    tagged = _read_tagged(text, layout) if _OPENING_TAG.match(text) else None
    if tagged:
        return tagged
    if layout.format is None:
        return _infer(text)
    return _read_as(text, layout, insist)


def _infer(text: str) -> Reading | None:
    """Try each reader in turn, and return the first reading. A later reader that fits as well adds a doubt."""
    values = read_values(text)
    if values:
        return values
    for place, (_, read) in enumerate(_READERS):
        reading = read(text)
        if reading:
            rivals = _rivals(text, reading, [other for _, other in _READERS[place + 1 :]])
            return reading._replace(doubts=[*reading.doubts, *rivals])
    return None


def _rivals(text: str, first: Reading, readers: list[Reader]) -> Iterator[Doubt]:
    """Yield a doubt for each of `readers` that reads the text as another table, leaving no more of it unexplained."""
    sample = text if len(text) <= _SAMPLE_CHARS else text[: text.rfind("\n", 0, _SAMPLE_CHARS) + 1]
    for read in readers:
        with contextlib.suppress(MalformedError):
            other = read(sample)
            if other and _is_rival(other, first):
                format = other.value.format
                yield Doubt(f"it can also be read as {format}", (Layout(format=format),))


def _is_rival(other: Reading, first: Reading) -> bool:
    """Return whether another reading gives a different table, and explains the text at least as well."""
    if not (isinstance(other.value, TextTable) and isinstance(first.value, TextTable)):
        return False
    formats = {other.value.format, first.value.format}
    differs = len(formats) > 1 and formats != set(FIELD_FORMATS) and other.value.names() != first.value.names()
    return differs and _unexplained(other) <= _unexplained(first)


def _unexplained(reading: Reading) -> int:
    """Count the characters that a reading left outside its data."""
    return sum(len(remark.strip()) for remark in reading.remarks)


def _read_as(text: str, layout: Layout, insist: bool) -> Reading | None:
    """Read text in the format that the layout names. It may be wrapped in JSON or a code fence."""
    if layout.format == "json":
        return read_values(text) or _read_fenced(text, layout) or read_sentence(text)
    if _WRAPPER.match(text):
        with contextlib.suppress(MalformedError):
            wrapper = read_values(text)
            # Quoted lines are cells. Only a lone quoted text wraps another.
            if wrapper and (isinstance(wrapper.value, str) or text.lstrip()[0] != '"'):
                return wrapper
    if layout.format == "csv":
        plain = read_delimited(text, layout) if layout.skip is None else None
        return plain or _read_fenced(text, layout) or (read_declared(text, layout) if insist else None)
    if layout.format == "lines":
        return read_lines(text, layout) if insist else None
    if layout.format == "yaml":
        return read_yaml(text) or _read_fenced(text, layout) or (read_declared_yaml(text) if insist else None)
    for formats, read in _READERS:
        reading = None
        if read is _read_fenced:
            reading = _read_fenced(text, layout)
        elif layout.format in formats:
            reading = read(text)
        if reading:
            return reading
    return _read_lone_row(text, layout) if insist else None


def _read_lone_row(text: str, layout: Layout) -> Reading | None:
    """Read a list that has only one row, as a last page may. Without a layout, nothing would show it to be a list."""
    if layout.format == "fields":
        return read_record(text, insist=True) or read_inline_fields(text, at_least=1)
    if layout.format != "items":
        return None
    readings = (read(text, at_least=1) for read in (read_titled_records, read_list_items, read_unmarked_titles))
    return next(filter(None, readings), None)


def _read_tagged(text: str, layout: Layout) -> Reading | None:
    """Read data in any format from between two tags that enclose the whole text, each on a line of its own."""
    first, _, rest = text.strip().partition("\n")
    inner, _, last = rest.rpartition("\n")
    tag = _OPENING_TAG.fullmatch(first.rstrip())
    if not tag or last != f"</{tag[1]}>" or last in inner or inner.lstrip().startswith("<"):
        return None
    reading = read_text(inner, None, layout)
    return reading._replace(remarks=[first, *reading.remarks]) if reading else None


def _read_fenced(text: str, layout: Layout = NO_LAYOUT) -> Reading | None:
    """Read data in any format from inside Markdown's code fences."""
    if "```" not in text and "~~~" not in text:
        return None
    parts: list[tuple[str, Reading]] = []
    opening, end = None, 0
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2]:
            reading = _read_code(text[opening.end() + 1 : fence.start()], opening[2].lower(), layout)
            if reading:
                parts.append((text[end : opening.start()], reading))
                end = fence.end()
            opening = None
    if opening and parts:
        raise MalformedError("The last code fence is not closed, so the text may be cut short.")
    words = [before for before, _ in parts] + [text[end:]]
    if not parts or any(len(passage) > _MAX_WORDS_CHARS or read_grids(passage) for passage in words):
        return None
    remarks = [*words, *(remark for _, reading in parts for remark in reading.remarks)]
    values: list[tuple[str, Any]] = [(before, reading.value) for before, reading in parts]
    doubts = [doubt for _, reading in parts for doubt in reading.doubts]
    return Reading(gathered(values), [remark for remark in remarks if remark.strip()], parts[0][1].format, doubts)


def _read_code(code: str, language: str, layout: Layout) -> Reading | None:
    """Read the contents of one code fence, unless its language shows it to be a program."""
    if _FENCE.search(code):
        return None
    if language in _YAML_TYPES and layout.format is None:
        return read_yaml(code)
    is_data = language in _DATA_LANGUAGES | _PLAIN_LANGUAGES or language == layout.format
    return read_text(code, language, layout, insist=language in ("", layout.format)) if is_data else None


# Each with the formats that it reads. Those whose cells can hold any text come before those that are looked for
# inside a text.
_READERS: list[tuple[tuple[str, ...], Reader]] = [
    (("html",), read_html_tables),
    (("fields",), read_numbered),
    (("csv",), read_delimited),
    (("yaml",), read_yaml),
    (FIELD_FORMATS, read_titled_records),
    (("fields",), read_records),
    ((), _read_fenced),
    (("markdown", "grid"), read_grids),
    (("fields",), read_inline_fields),
    (FIELD_FORMATS, read_list_items),
    (("fields",), read_record),
    (("json",), read_sentence),
    (("aligned",), read_aligned),
    (FIELD_FORMATS, read_unmarked_titles),
]
