"""The skills of one config, each a Python file whose first line says where it came from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from codemode.errors import McpConfigError, McpError
from codemode.system import paths
from codemode.system.files import write_atomically
from codemode_daemon.skills.outline import Outline, outline_of

FORMAT = 1
MAX_DRAFTS = 500
_MARK = "# codemode skill: "


class Author(NamedTuple):
    user: str | None
    profile: str | None


class Header(msgspec.Struct):
    format: int
    user: str | None = None
    profile: str | None = None
    sandboxed: bool = False
    # What its author had received.
    labels: list[str] = []
    # By server and tool: a digest of the definition when it was saved.
    tools: dict[str, dict[str, str]] = {}


class Stored(NamedTuple):
    path: Path
    accepted: bool
    header: Header
    source: str
    outline: Outline


class Library:
    """Accepted skills are everyone's. A draft is its author's alone; wherever `author` is None, a person is meant."""

    def __init__(self, config: Path) -> None:
        self._folder = paths.config_state(config) / "skills"

    def _folder_of(self, author: Author | None) -> Path:
        return self._folder / "drafts" / paths.digest(ascii(tuple(author))) if author else self._folder

    def own(self, author: Author | None) -> dict[str, Path]:
        return {path.stem: path for path in sorted(self._folder_of(author).glob("*.py"))}

    def callable_by(self, author: Author | None) -> dict[str, Path]:
        return self.own(None) | self.own(author)

    def all_paths(self) -> Iterator[Path]:
        return iter(sorted(self._folder.rglob("*.py")))

    def read(self, path: Path) -> Stored:
        """Read a skill's file into its header and its source. Raises McpConfigError."""
        try:
            text = path.read_text("utf-8-sig")
            first, _, source = text.partition("\n")
            accepted = path.parent == self._folder
            # A person may put a file of their own among the accepted ones.
            if accepted and not first.startswith(_MARK):
                header, source = Header(FORMAT), text
            else:
                header = msgspec.json.decode(first.removeprefix(_MARK), type=Header)
            if header.format > FORMAT:
                raise McpConfigError("it was written by a newer codemode; upgrade to use it")
            outline = outline_of(source)
            if outline.name != path.stem:
                raise McpConfigError(f"its function is `{outline.name}`, which is not the file's name")
        except (OSError, ValueError, McpError) as error:
            raise McpConfigError(f"The skill {path} cannot be read, and is left as it is: {error}") from None
        return Stored(path, accepted, header, source, outline)

    def write(self, author: Author | None, name: str, header: Header, source: str) -> Stored:
        """Write a skill's file, with its header on the first line, and read it back."""
        path = self._folder_of(author) / f"{name}.py"
        try:
            paths.private_folder(self._folder)
            write_atomically(path, f"{_MARK}{json.dumps(msgspec.to_builtins(header))}\n{source}".encode())
        except OSError as error:
            raise McpConfigError(f"Could not write the skill `{name}`: {error.strerror}.") from None
        return self.read(path)
