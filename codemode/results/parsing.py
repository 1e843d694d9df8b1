"""`parse()`: from a result's parts to the Python values that they carry."""

import base64
import contextlib
import fnmatch
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from codemode.results.cells import records_of
from codemode.results.layout import FIELD_FORMATS, NO_LAYOUT, Doubt, Layout
from codemode.results.objects import all_of
from codemode.results.readers import read_text
from codemode.results.readers.quoted_fields import without_json_quotes
from codemode.results.reading import MalformedError, Reading, Stream, TextTable, gathered, quoted
from codemode.results.vocabulary import LISTS, WRAPPERS, describes_the_reply, word

Block = dict[str, Any]
_MAX_WRAPPINGS = 8
_MAX_MESSAGE_CHARS = 2000
_TEXT_TYPES = ("text/", "application/json", "application/x-ndjson", "application/jsonl", "application/yaml")
_BRACKET = re.compile(r"\s*+[\[{]")


class ProseError(ValueError):
    """There is no data in a result, only words."""


class _Text(NamedTuple):
    text: str
    media_type: str | None = None


def parse(content: Sequence[Block], structured: Any = None) -> Any:
    """Parse a result for users, who get only built-in types and errors."""
    try:
        return plain_value(parse_result(content, structured))
    except ValueError as error:
        raise ValueError(str(error)) from None


def plain_value(reading: Reading) -> Any:
    """Convert a reading to plain values, with a list of dicts for each table that was text."""
    value = reading.value
    if reading.format == "yaml" and isinstance(value, dict):
        # To `parse()`, plain lines above a list of records are its title, in YAML as in any other text.
        nested = [item for item in value.values() if isinstance(item, dict | list)]
        if len(nested) == 1 and nested[0] is value[next(reversed(value))] and isinstance(nested[0], list):
            return nested[0]
    return _plain(value, _MAX_WRAPPINGS)


def _plain(value: Any, depth: int) -> Any:
    """Replace text tables and streams in `value` by built-in lists and dicts."""
    if isinstance(value, TextTable):
        records = records_of(value)
        return records[0] if value.is_record else records
    if isinstance(value, Stream):
        return [_plain(item, 0) for item in value]
    if isinstance(value, dict) and depth:
        return {key: _plain(item, depth - 1) for key, item in value.items()}
    return value


def parse_result(content: Sequence[Block], structured: Any = None, layout: Layout = NO_LAYOUT) -> Reading:
    """Parse a result's `content` and structured content into its data, and the words around that.

    Raises ValueError if there is only prose, or data that cannot be read whole.
    """
    try:
        return _Parser(layout).result(content, structured)
    except MalformedError as error:
        raise MalformedError(f"{error} Nothing was left out to make it fit: the whole is in .text.") from None


class _Parser:
    """Reads the data in a result's content blocks and structured content, under one layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def result(self, content: Sequence[Block], structured: Any) -> Reading:
        """Read the structured content, unless it is absent, only wraps the text, or only describes rows that are in the
        text.
        """
        texts = [block["text"] for block in content if block.get("type") == "text" and type(block.get("text")) is str]
        empty = self._layout.empty
        if empty and len(texts) == 1 and fnmatch.fnmatchcase(texts[0].strip()[:_MAX_MESSAGE_CHARS], empty):
            return Reading(Stream(), texts)
        sent = structured
        if isinstance(structured, dict) and len(structured) == 1:
            [(key, inner)] = structured.items()
            if inner == "\n".join(texts) or (key == "content" and inner == content):
                structured = None
            elif key == "result":
                structured = inner
        if structured is None or (structured == {} and content):
            return self._blocks(content, _MAX_WRAPPINGS)
        is_copy = _is_copy(texts, structured, sent)
        if isinstance(structured, dict) and content and not is_copy:
            described = self._described_by(structured, content)
            if described:
                return described
        resource_texts = (_text_in(block) for block in content if "resource" in block)
        resources = [resource.text for resource in resource_texts if resource]
        remarks = [text for text in (resources if is_copy else texts + resources) if text.strip()]
        return self._unwrapped(Reading(structured, remarks), _MAX_WRAPPINGS)

    def _described_by(self, structured: dict[str, Any], content: Sequence[Block]) -> Reading | None:
        """Read the rows from the text, if the structured content only describes them or a layout asks for the text."""
        wants_text = self._layout.format not in (None, "json")
        if not (wants_text or _describes_rows(structured)):
            return None
        try:
            found = self._blocks(content, _MAX_WRAPPINGS)
        except ProseError:
            return None
        is_table = isinstance(found.value, TextTable) and (wants_text or not found.value.is_record)
        if not (is_table or isinstance(found.value, list)):
            return None
        about = {f"{key}_" if key == "rows" else key: item for key, item in structured.items()}
        return found._replace(value={**about, "rows": found.value})

    def _blocks(self, content: Sequence[Block], depth: int) -> Reading:
        """Read the data in the text of content blocks. Raises ProseError if there is none."""
        texts = [text for text in map(_text_in, content) if text and text.text and not text.text.isspace()]
        if not texts:
            kinds = sorted({str(block.get("type")) for block in content} - {"text"})
            if kinds:
                how = "Pass a link to read_resource()." if kinds == ["resource_link"] else "See .files and .save()."
                raise ProseError(f"This result has no text to read, only {quoted(', '.join(kinds))} content. {how}")
            return Reading(Stream())
        found = self._several(texts) if len(texts) > 1 else read_text(*texts[0], self._layout)
        if found is None:
            raise ProseError(self._not_data(texts[0].text))
        if isinstance(found.value, TextTable) and found.value.format in FIELD_FORMATS:
            found = found._replace(value=without_json_quotes(found.value))
        return self._unwrapped(found, depth)

    def _not_data(self, text: str) -> str:
        """Write the error message for a result that is prose, or not in its layout's format."""
        if self._layout.format:
            return f"This result is not {self._layout.format}, as its layout says: {quoted(text, 200)}."
        return (
            f"This result is prose, not JSON or a table: {quoted(text, 200)}. Read it with .text; or, if it has rows, "
            'say how, as in to_frame(layout={"format": "csv", "header": False}) or layout={"format": "lines"}. '
            'To split each line into columns, add a "pattern" with a named group for each.'
        )

    def _several(self, texts: list[_Text]) -> Reading | None:
        """Read several text blocks: each by itself if possible, and otherwise joined into one text."""
        try:
            found = self._read_separately(texts)
        except MalformedError:
            # One text may have been cut into blocks anywhere.
            found = self._joined(texts, "") if _BRACKET.match(texts[0].text) else None
            if found is None:
                raise
        if found and isinstance(found.value, TextTable) and found.value.format == "fields":
            return self._with_titles(texts, len(found.value.rows)) or found
        return found or self._joined(texts, "\n")

    def _with_titles(self, texts: list[_Text], height: int) -> Reading | None:
        """Read blocks that hold a record each as one list, if they have titles. Alone, a title passes for a remark."""
        with contextlib.suppress(MalformedError):
            whole = self._joined(texts, "\n\n")
            if whole and isinstance(whole.value, TextTable) and whole.value.format == "items":
                return whole if len(whole.value.rows) == height else None
        return None

    def _joined(self, texts: list[_Text], between: str) -> Reading | None:
        return read_text(between.join(text for text, _ in texts), None, self._layout)

    def _read_separately(self, texts: list[_Text]) -> Reading | None:
        """Read each block by itself, and combine the data.

        Blocks of prose become remarks. None if no block has data.
        """
        parts: list[tuple[str, Any]] = []
        readings: list[Reading] = []
        remarks: list[str] = []
        before, is_plain = "", True
        every = [read_text(text, media_type, self._layout, insist=False) for text, media_type in texts]
        as_json = [found.value for found in every if found and found.format == "json"]
        for (text, _), found in zip(texts, every, strict=True):
            if found is None or any(_restates(found, data) for data in as_json):
                before += f"{text}\n"
                remarks.append(text)
                continue
            if parts and before and _is_one_record(found.value) and not before.rstrip().endswith(":"):
                raise MalformedError(f"Among the rows there is a block that is not one: {quoted(before)}.")
            is_plain = is_plain and not (before or found.remarks)
            parts.append((before + "".join(found.remarks[:1]), found.value))
            readings.append(found)
            remarks += found.remarks
            before = ""
        has_data = any(isinstance(value, dict | list | TextTable) for _, value in parts)
        if not parts or (len(texts) > len(parts) and not has_data):
            return None
        doubts = [doubt for reading in readings for doubt in reading.doubts]
        if all(_is_one_record(value) for _, value in parts):
            unread = [text for (text, _), found in zip(texts, every, strict=True) if found is None]
            doubts += _check_unread_blocks(unread, parts[-1][1])
        return Reading(_combined(parts, is_plain), remarks, readings[0].format, doubts)

    def _unwrapped(self, found: Reading, depth: int) -> Reading:
        """Unwrap data that was encoded twice: a string, or a list of content blocks, in place of the value."""
        value = found.value
        if not depth:
            return found
        if isinstance(value, str):
            inner: Reading | None = self._blocks([{"type": "text", "text": value}], depth - 1)
        elif _are_blocks(value):
            inner = self._blocks(value, depth - 1)
        else:
            inner = self._carried_by(value, depth) if isinstance(value, dict) else None
        if inner is None:
            return found
        return inner._replace(remarks=[*found.remarks, *inner.remarks], doubts=[*found.doubts, *inner.doubts])

    def _carried_by(self, wrapper: dict[Any, Any], depth: int) -> Reading | None:
        """Decode the text under an envelope's only data key, as in `{"result": "a,b ..."}`.

        None if there is no such data.
        """
        keys = [key for key in wrapper if not describes_the_reply(key)] if len(wrapper) < 100 else []
        if len(keys) != 1 or word(keys[0]) not in WRAPPERS | {"rows", "csv"} or not wrapper[keys[0]]:
            return None
        carried = wrapper[keys[0]]
        try:
            inner = self._unwrapped(Reading(carried), depth - 1)
        except ProseError:
            return None
        if inner.value is carried or not isinstance(inner.value, dict | list | TextTable):
            return None
        if len(wrapper) > 1 or isinstance(carried, dict):
            return inner._replace(value={**wrapper, keys[0]: inner.value})
        return inner


def _is_copy(texts: list[str], data: Any, sent: Any) -> bool:
    """Return whether the text is the structured content again, as JSON: whole, or a block for each item."""
    if texts == data or texts == [data]:
        return True
    with contextlib.suppress(ValueError, RecursionError):
        values = [msgspec.json.decode(text) for text in texts]
        return values in ([sent], [data], data)
    return False


def _combined(parts: list[tuple[str, Any]], is_plain: bool) -> Any:
    """Combine the values of several blocks into one. `parts` has each value with the text before it.

    A block that only describes the rows is merged with them into one envelope.
    """
    values = [value for _, value in parts]
    if len(values) == 1:
        return values[0]
    if len(values) == 2:
        for rows, about in (values, values[::-1]):
            if _is_list(rows) and _describes_rows(_plain(about, 0)):
                return {**_plain(about, 0), "rows": rows}
    if all(isinstance(value, dict) for value in values):
        for about, others in ((values[-1], values[:-1]), (values[0], values[1:])):
            if about.keys().isdisjoint(others[0]) and _describes_rows(about):
                holds_a_list = len(others) == 1 and any(word(key) in LISTS for key in others[0])
                return {**about, **others[0]} if holds_a_list else {**about, "rows": Stream(others)}
        return Stream(values)
    are_records = all(map(_is_one_record, values))
    return Stream(values) if is_plain and not are_records else gathered(parts)


def _restates(found: Reading, data: Any) -> bool:
    """Return whether a block says again what another has as JSON: as YAML, or as a list written for a reader."""
    value = found.value
    if found.format == "yaml":
        return isinstance(value, dict) and isinstance(data, dict) and value.keys() == data.keys()
    if not (isinstance(value, TextTable) and value.format == "items" and all_of(dict, data)):
        return False
    titles = [row[0] for row in value.rows[1:]]
    return len(titles) == len(data) and all(map(_names_the_record, titles, data))


def _names_the_record(title: str, record: dict[Any, Any]) -> bool:
    return any(isinstance(cell, str) and cell and cell in title for cell in record.values())


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, TextTable) and not value.is_record)


def _is_one_record(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, TextTable) and value.is_record)


def _check_unread_blocks(blocks: list[str], record: Any) -> list[Doubt]:
    """Return a doubt if a block that could not be read mentions two or more of a record's keys, as `key:`.

    Raises MalformedError if it also begins as the records do, since it is then surely one of them.
    """
    is_text = isinstance(record, TextTable)
    names = record.names() if is_text else list(record)
    suspects = [block for block in blocks if sum(f"{name}:" in block for name in names) > 1]
    for block in suspects:
        if is_text and block.lstrip().startswith(f"{names[0]}:"):
            raise MalformedError(f"A block begins as the rows do, and cannot be read as one: {quoted(block)}.")
    return [Doubt(f"a block that was left out may be a row: {quoted(block, 80)}") for block in suspects[:1]]


def _describes_rows(value: Any) -> bool:
    """Return whether `value` is an object with only keys about the reply, such as a total or a cursor."""
    if not (isinstance(value, dict) and value):
        return False
    return all(describes_the_reply(key) and not isinstance(item, list) for key, item in value.items())


def _text_in(block: Block) -> _Text | None:
    """Return the text of a text block or an embedded text resource, with its media type. None for other blocks."""
    resource = block.get("resource")
    if not isinstance(resource, dict):
        return _Text(block["text"]) if isinstance(block.get("text"), str) else None
    kind = resource.get("mimeType") if isinstance(resource.get("mimeType"), str) else None
    if isinstance(resource.get("text"), str):
        return _Text(resource["text"], kind)
    is_text = (kind or "").startswith(_TEXT_TYPES) or str(resource.get("uri")).endswith((".csv", ".json", ".jsonl"))
    if not (is_text and isinstance(resource.get("blob"), str)):
        return None
    try:
        return _Text(base64.b64decode(resource["blob"]).decode(), kind)
    except ValueError:
        raise MalformedError(
            f"{quoted(str(resource.get('uri')))} is not UTF-8 text. Its bytes are in .files."
        ) from None


def other_blocks(content: Sequence[Block]) -> list[str]:
    """Describe each block that has no text, such as an image or a link, in a few words."""
    blocks = (block for block in content if "text" not in block and "text" not in block.get("resource", ()))
    return [f"[{block.get('type')}: {block.get('uri') or 'see .content'}]" for block in blocks]


def _are_blocks(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_text_block, value))


def _is_text_block(value: Any) -> bool:
    if not (isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str)):
        return False
    return value.keys() <= {"type", "text", "annotations", "_meta", "meta"}
