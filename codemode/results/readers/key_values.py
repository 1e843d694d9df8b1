"""`Key: value` lines, a block of them for each record."""

import json
import re
from collections.abc import Iterator, Sequence

from codemode.results.layout import Doubt, Layout
from codemode.results.objects import are_numbered
from codemode.results.phrases import counts_rows, is_about_the_rows, says_there_are_more
from codemode.results.reading import MalformedError, Reading, TextTable, quoted
from codemode.results.vocabulary import PAGING_ROLES, Role, role

FIELD = re.compile(
    r"(?P<lead>\s*+(?:[-*•]\s++|\d+[.)]\s++)?)(?:\*\*)?(?P<key>[^\W\d][\w./#()-]{0,40}+(?: [\w./#()-]{1,30}+){0,3})"
    r"(?:\*\*)?:(?:\*\*)?(?:[ \t]++(?P<value>.*)|$)"
)
_SEPARATOR = re.compile(r"\s*+(?:[-=*_]{3,}+|[-=*#\[ ]*+(?:RECORD |[A-Z][a-z]+ #?)\d++[-=*:\] ]*+)?\s*+")
_BANNER = re.compile(r"^[^\w\s]{3,}+[\w ]{1,40}+[^\w\s]{3,}+(?=\r?$)", re.MULTILINE)
FREE_TEXT = re.compile(r"message|description|body|text|content|summary|snippet|abstract|notes?|comment", re.IGNORECASE)
SIGNPOST = re.compile(r"\w*error|warning|note|tip|hint|usage|example|caution|important|step \d+|[qa]", re.IGNORECASE)
_SENTENCE = re.compile(r"\s.*\s.*[.!?]$")
_PAGING = re.compile(r"\W*+(?:showing|total|page \d|truncated|(?:and )?\d+ more)\b", re.IGNORECASE)
_INNER_KEY = re.compile(r"(?: \| |, |; |\()(?:\*\*)?([^\W\d][\w ]{0,30})(?::\*\*|\*\*:|:) ")
_QUOTED = re.compile(r"""'(?:[^'\n]++|'')*+'|"(?:[^"\\\n]++|\\["\\nt])*+\"""")
_WORDS = re.compile(r"[\w.]++(?: [\w.]++)*+")
_A_ROW_ON_EACH_LINE = Layout(format="lines", pattern=r"\W*(?P<key>.+?)\**:\** +(?P<value>.+)")
_MAX_TITLE_LINES = 4
_MAX_TITLE_CHARS = 2000

# The lines of each field's value.
Record = dict[str, list[str]]


def read_records(text: str) -> Reading | None:
    """Read two or more blocks of `key: value` lines with the same keys, or return None."""
    if ":" not in text[:_MAX_TITLE_CHARS]:
        return None
    labels: list[str] = []
    blocks = list(_blocks(text, labels))
    titles = _take_titles(blocks)
    if titles is None or len(blocks) < 2:
        return None
    known = _keys(blocks[0])
    if all(map(SIGNPOST.fullmatch, known)) or any(_key(line) in known for line in titles):
        return None
    if any(line.lstrip().startswith(("```", "~~~")) for line in titles):
        return None
    remarks = [*titles, *labels, *_take_footer(blocks[-1], known, len(blocks))]
    records: list[Record] = []
    for block in blocks:
        if not records or _alike(block, known):
            records.append(_record(block, known))
            known.update(records[-1])
            continue
        last_key, is_last = next(reversed(records[-1])), block is blocks[-1]
        known_fields = sum(_key(line) in known for line in block)
        is_footer = is_last and (_PAGING.match(block[0]) or tells_of_pages(block[0]))
        if FREE_TEXT.fullmatch(last_key) and known_fields < 2 and not is_footer:
            records[-1][last_key] += block
        elif is_last and not known_fields:
            remarks += block
        else:
            raise MalformedError(f"After record {len(records):,} comes a block unlike the others: {quoted(block[0])}.")
    return Reading(_table(records, blocks[0][0]), [line for line in remarks if line.strip()])


def read_record(text: str, *, insist: bool = False) -> Reading | None:
    """Read one record from a block in which every line but a title is a `key: value` field.

    Unless told to `insist`, it takes only short, plain values.
    """
    lines = [line for line in text.splitlines() if line.strip()]
    has_title = bool(lines) and (lines[0].rstrip().endswith(":") or lines[0].startswith("#"))
    is_counted = insist and bool(lines) and not _key(lines[0])
    titles = lines[:1] if has_title or is_counted else []
    is_set_apart = len(lines) > 2 and text.replace("\r\n", "\n").rstrip().endswith(f"\n\n{lines[-1].rstrip()}")
    has_footer = is_set_apart and (says_there_are_more(lines[-1], 1) or counts_rows(lines[-1]))
    footer = [lines.pop()] if has_footer else []
    record: Record = {}
    for line in lines[len(titles) :]:
        field = FIELD.fullmatch(line)
        if not field or field["key"] in record:
            return None
        # After other fields, a note is one more. At the start, it begins a message.
        is_a_late_note = len(record) > 1 and FREE_TEXT.fullmatch(field["key"])
        if SIGNPOST.fullmatch(field["key"]) and not (insist or is_a_late_note):
            return None
        if field["key"].count("(") != field["key"].count(")"):
            return None
        value = field["value"] or ""
        is_data = value.startswith(("[{", "{", "[(", "[[", "[]")) and not insist
        if is_data or _indent(line) != _indent(lines[-1]):
            return None
        record[field["key"]] = [value]
    sentences = sum(len(value) > 200 or bool(_SENTENCE.search(value)) for [value] in record.values())
    if len(record) <= (1 if insist else max(1, 2 * sentences)):
        return None
    # A title has no space after its colon.
    doubts = [Doubt(f"its title may be an empty field: {quoted(line)}") for line in titles if line.endswith(": ")]
    return Reading(_table([record], lines[len(titles)]), titles + footer, doubts=doubts)


def _take_titles(blocks: list[list[str]]) -> list[str] | None:
    """Take lines off the front, up to a block that a later one resembles. None if there are too many for a title."""
    titles: list[str] = []
    while len(blocks) > 1:
        keys, first = _keys(blocks[0]), FIELD.fullmatch(blocks[0][0])
        alike = [block for block in blocks[1:50] if _alike(block, keys)]
        # A first line with no value is a title, unless another block has that field too.
        if first and alike and (first["value"] or any(_key(block[0]) == first["key"] for block in alike)):
            break
        titles.append(blocks[0].pop(0))
        if not any(blocks[0]):
            del blocks[0]
        if sum(bool(line.strip()) for line in titles) > _MAX_TITLE_LINES:
            return None
    return titles


def _take_footer(block: list[str], known: set[str], rows: int) -> list[str]:
    """Take off the last block a line about the rows, unless it may be a field, or the end of a long one."""
    *above, last = [line for line in block if line]
    keys = list(filter(None, map(_key, above)))
    if len(keys) < 2 or _key(last) in known:
        return []
    if not tells_of_pages(last):
        if not (is_about_the_rows(last, rows) or counts_rows(last)):
            return []
        if FREE_TEXT.fullmatch(keys[-1]) and not _PAGING.match(last):
            return []
    del block[block.index(last) :]
    return [last]


def tells_of_pages(line: str) -> bool:
    """Return whether a line is a field about the whole list, such as its cursor or its total."""
    return role(_key(line)) in PAGING_ROLES | {Role.TOTAL}


def _blocks(text: str, labels: list[str]) -> Iterator[list[str]]:
    """Yield runs of lines, each with a blank for every separator after it. An item of a list starts a run too.

    Separators that say something, as "Result 2:" does, are added to `labels`.
    """
    block: list[str] = []
    has_ended = False
    banners = _BANNER.findall(text)
    # Banners that differ are titles. One that is always the same only parts the records.
    divider = banners[0] if len(banners) > 1 and len(set(banners)) == 1 else None
    for line in text.replace("\r\n", "\n").split("\n"):
        if line == divider or _SEPARATOR.fullmatch(line):
            has_ended = True
            if block:
                block.append("")
            if any(map(str.isalnum, line)):
                labels.append(line)
            continue
        if block and (has_ended or _starts_item(line, block[0])):
            yield block
            block = []
        block.append(line)
        has_ended = False
    if block:
        yield block


def _starts_item(line: str, first_line: str) -> bool:
    """Return whether a line with a bullet starts another record like the one on `first_line`."""
    item, first = FIELD.fullmatch(line), FIELD.fullmatch(first_line)
    if not (item and first and item["lead"].strip()):
        return False
    return item["key"] == first["key"] or not first["value"]


def _key(line: str) -> str:
    field = FIELD.fullmatch(line)
    return field["key"] if field else ""


def _keys(block: list[str]) -> set[str]:
    """Return the keys of a block that starts with a field and has another, or else nothing."""
    first = FIELD.fullmatch(block[0])
    keys = set(filter(None, map(_key, block)))
    return keys if first and first["value"] is not None and len(keys) > 1 else set()


def _alike(block: list[str], known: set[str]) -> bool:
    """Return whether a block starts with a known key, and has at least two of them."""
    return _key(block[0]) in known and len(_keys(block) & known) > 1


def _indent(line: str) -> int:
    field = FIELD.fullmatch(line)
    return len(field["lead"]) if field else 0


def _record(block: list[str], known: set[str]) -> Record:
    """Parse one block into fields. A line that starts no new field continues the value above it."""
    record: Record = {}
    value: list[str] = []
    for line in block:
        field = FIELD.fullmatch(line)
        is_indented = _indent(line) > _indent(block[0])
        if field and field["key"] in record and len(value) == 1 and not is_indented:
            raise MalformedError(f"A record has the key {field['key']!r} twice: {quoted(line)}.")
        is_nested = record and is_indented and (len(value) > 1 or not value[0])
        if field and not is_nested and field["key"] not in record and (len(value) < 2 or field["key"] in known):
            value = record[field["key"]] = [field["value"] or ""]
        else:
            value.append(line)
    return record


def _table(records: list[Record], first_line: str) -> TextTable:
    """Make a table of records, with a column for each key. Raises MalformedError if they have few keys in common."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    if len(keys) > 10 * max(map(len, records)):
        raise MalformedError(f"These records have little in common: there are {len(keys):,} different keys.")
    body = [["\n".join(record.get(key, ())).strip() for key in keys] for record in records]
    declared = [""] * len(keys)
    if first_line.lstrip().startswith("- "):
        # A list of records is often nearly YAML, which quotes text that could be taken for something else.
        declared = ["text" if any(map(_QUOTED.fullmatch, cells)) else "" for cells in zip(*body, strict=True)]
        body = [list(map(_unquoted, row)) for row in body]
    doubts = list(_doubts(keys, body, records))
    return TextTable("fields", [keys, *body], declared, is_record=len(records) == 1, doubts=doubts)


def _unquoted(cell: str) -> str:
    if not _QUOTED.fullmatch(cell):
        return cell
    return cell[1:-1].replace("''", "'") if cell[0] == "'" else str(json.loads(cell, strict=False))


def doubts_about_inner_fields(key: str, cells: Sequence[str]) -> Iterator[Doubt]:
    """Yield a doubt if every value of a column has the same key inside it, which suggests several fields on
    one line.
    """
    inner_keys = set.intersection(*(set(_INNER_KEY.findall(cell[:500])) for cell in cells))
    if inner_keys and len(cells) > 1:
        yield Doubt(f"every {quoted(key)} holds another field, {quoted(min(inner_keys))}")


def _doubts(keys: list[str], body: list[list[str]], records: list[Record]) -> Iterator[Doubt]:
    """Yield doubts about values that may have swallowed what follows them, since nothing marks where a value ends."""
    for key, cells in zip(keys, zip(*body, strict=True), strict=True):
        yield from doubts_about_inner_fields(key, cells)
        long_values = [cell for cell in cells if "\n" in cell]
        if not long_values:
            continue
        more_lines = [line for cell in long_values for line in cell.split("\n")[1:] if line.strip()]
        is_nested = all(line[0].isspace() or line[0] in "-*•" for line in more_lines)
        hides_a_field = any(_key(line) in keys for line in more_lines)
        ends_the_text = long_values == [cells[-1]] and "\n\n" in cells[-1] and next(reversed(records[-1])) == key
        if hides_a_field or ends_the_text or not (is_nested or FREE_TEXT.fullmatch(key)):
            yield Doubt(f"a value of {quoted(key)} may run on into something else: {quoted(more_lines[-1], 80)}")
    if len(records) == 1 and _may_be_rows(keys, body[0]):
        yield Doubt("each of its lines may be a row of its own", (_A_ROW_ON_EACH_LINE,))


def _may_be_rows(keys: list[str], values: list[str]) -> bool:
    """Return whether the fields of a lone record look like rows: they are numbered, or all have the same parts."""
    if are_numbered(keys):
        return True
    if len(keys) < 3:
        return False
    have_fields = all(FIELD.fullmatch(value) or _INNER_KEY.search(value) for value in values)
    # Both `Ann - 22.4s (soft)` and `Bo Li - 9s (hard)` give `x - x (x)`. A date or a path has no space beside a mark.
    outlines = {_WORDS.sub("x", value) for value in values}
    outline = outlines.pop()
    return have_fields or (not outlines and " " in outline and outline.count("x") > 1)
