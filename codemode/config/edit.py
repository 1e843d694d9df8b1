"""Adds and removes servers by changing only their own text, so that comments, order and placeholders stay."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from codemode.base.names import suggestion
from codemode.config import jsonc
from codemode.config.document import Document, load_document
from codemode.config.sections import Section, find_sections
from codemode.config.trust import trust
from codemode.errors import McpConfigError, McpNotFoundError
from codemode.system.files import write_atomically
from codemode.system.locks import locked_folder

_OUR_SECTION = "mcpServers"


class Editor:
    """A config's text, under change. Get one from `editing`."""

    def __init__(self, document: Document) -> None:
        if document.is_toml:
            raise McpConfigError(
                f"codemode reads TOML but does not write it. Edit {document.path} yourself, "
                f"or copy its servers into an mcp.json: `codemode servers import {document.path}`."
            )
        self.document = document
        if document.is_blank:
            self._set_text(f"{document.text.rstrip()}\n{{}}\n".lstrip())
        self._sections()

    def _set_text(self, text: str) -> None:
        self.document = replace(self.document, text=text)

    def _sections(self) -> list[Section]:
        return find_sections(self.document.path, self.document.parse())

    def names(self) -> list[str]:
        return [name for section in self._sections() for name in section.entries]

    def has(self, name: str, entry: dict[str, Any]) -> bool:
        """Return whether adding this entry would change nothing."""
        held = [section.entries[name] for section in self._sections() if name in section.entries]
        return bool(held) and held[0] in (entry, {"type": "http", **entry})

    def _opening(self, keys: tuple[str, ...]) -> int:
        """Return the offset of the opening brace of the object that `keys` lead to."""
        text = self.document.text
        opening = next(jsonc.tokens(text)).start()
        for key in keys:
            opening = [member for member in jsonc.members(text, opening)[0] if member.key == key][-1].value_start
        return opening

    def add(self, name: str, entry: dict[str, Any], *, overwrite: bool = False) -> None:
        """Add a server's entry: in the section that already has that name, or else the first general one."""
        if name in self.names() and not overwrite:
            raise McpConfigError(
                f"{self.document.path} already has a server `{name}`. Choose another name, or pass --replace."
            )
        if not any(section.project is None for section in self._sections()):
            self._put((), _OUR_SECTION, {})
        sections = self._sections()
        holding = [section for section in sections if name in section.entries]
        section = (holding or [section for section in sections if section.project is None])[0]
        self._put(section.keys, name, entry)

    def _put(self, keys: tuple[str, ...], key: str, value: Any) -> None:
        self._set_text(_with_member(self.document.text, self._opening(keys), key, value))

    def remove(self, name: str) -> None:
        """Remove every entry of that name, from every section."""
        names = self.names()
        if name not in names:
            hint = suggestion(name, names) or " See `codemode servers list`."
            raise McpNotFoundError(f"{self.document.path} has no server `{name}`.{hint}", server=name)
        for section in self._sections():
            if name in section.entries:
                while True:
                    text = _without_member(self.document.text, self._opening(section.keys), name)
                    if text is None:
                        break
                    self._set_text(text)


@contextmanager
def editing(path: Path) -> Iterator[Editor]:
    """Edit a config under its lock, and save it if it changed and nothing was raised. A new file is trusted."""
    try:
        # The folder is what is locked, since saving replaces the file, and a lock file would litter the project.
        folder = path.resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        with locked_folder(folder):
            found = load_document(path)
            editor = Editor(found or Document(path, ""))
            before = editor.document
            yield editor
            if editor.document != before:
                editor.names()
                if found and not os.access(path, os.W_OK):
                    raise McpConfigError(f"{path} is read-only. Make it writable, or name another with --config.")
                write_atomically(path, editor.document.text.encode(editor.document.encoding))
                if found is None:
                    trust(path)
    except UnicodeEncodeError:
        raise McpConfigError(f"A name or argument is not valid text. {path} was not changed.") from None
    except OSError as error:
        if error.errno is None:
            raise
        raise McpConfigError(f"Cannot write {path}: {error.strerror}. It was not changed.") from None


def _indent_at(text: str, offset: int) -> str:
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _written(value: Any, indent: str, step: str, newline: str) -> str:
    """Write a value as JSON text, with a line for each member of an object, and each list on one line."""
    if not (isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + step
    lines = (
        f"{inner}{json.dumps(k, ensure_ascii=False)}: {_written(v, inner, step, newline)}" for k, v in value.items()
    )
    return f"{{{newline}{f',{newline}'.join(lines)}{newline}{indent}}}"


def _with_member(text: str, opening: int, key: str, value: Any) -> str:
    """Return the text with `key` set in the object at `opening`, in the file's own indentation and line endings."""
    members, closing = jsonc.members(text, opening)
    newline = "\r\n" if "\r\n" in text else "\n"
    first_indent = re.search(r"^[ \t]+(?=[\"'\w])", text, re.MULTILINE)
    step = first_indent[0] if first_indent else "  "
    outer = _indent_at(text, opening)
    indent = max(_indent_at(text, members[-1].start) if members else "", outer + step, key=len)
    written = _written(value, indent, step, newline)
    if same := [member for member in members if member.key == key]:
        return text[: same[-1].value_start] + written + text[same[-1].end :]
    head, comma = text[:closing].rstrip(), ""
    if members and members[-1].comma is None:
        head = f"{head[: members[-1].end]},{head[members[-1].end :]}"
    elif members:
        comma = ","
    member = f"{indent}{json.dumps(key, ensure_ascii=False)}: {written}{comma}"
    return f"{head}{newline}{member}{newline}{outer}{text[closing:]}"


def _without_member(text: str, opening: int, key: str) -> str | None:
    """Return the text without `key` in the object at `opening`, or None if it has no such member."""
    members, _ = jsonc.members(text, opening)
    place = next((place for place, member in enumerate(members) if member.key == key), None)
    if place is None:
        return None
    member = members[place]
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif place:
        # It is the last member, so the comma before it goes.
        comma = members[place - 1].comma
        if comma is not None:
            before = before[:comma] + before[comma + 1 :]
    rest_of_line = re.match(r"[ \t]*\r?\n", after)
    if rest_of_line and before.rstrip(" \t").endswith("\n"):
        return before.rstrip(" \t") + after[rest_of_line.end() :]
    return before + after.lstrip(" \t")
