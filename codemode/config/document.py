"""From a config file's bytes to its data, whatever it means."""

import json
import stat
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codemode.base.limits import MAX_CONFIG_BYTES, MAX_DEPTH, MIB, too_deep
from codemode.config import jsonc
from codemode.errors import McpConfigError

EXPECTED = 'Expected {"mcpServers": {"NAME": {"command": ...}}}, or a "url" in place of "command".'


@dataclass(frozen=True)
class Document:
    path: Path
    text: str
    encoding: str = "utf-8"

    @property
    def is_toml(self) -> bool:
        return self.path.suffix.lower() == ".toml"

    @property
    def is_blank(self) -> bool:
        return not self.text.strip() if self.is_toml else next(jsonc.tokens(self.text), None) is None

    def parse(self) -> dict[str, Any]:
        """Parse the file as TOML or JSON with comments. Raises McpConfigError unless it holds an object."""
        # An editor that saves in place empties the file first, and that must not stop every server.
        if self.is_blank:
            raise McpConfigError(f"{self.path}, line 1, column 1: the file is empty. {EXPECTED}")
        try:
            data = tomllib.loads(self.text) if self.is_toml else jsonc.parse(self.text)
        except jsonc.JsoncError as error:
            raise McpConfigError(f"{self.path}, {error}. Correct it and save the file.") from None
        except ValueError as error:
            raise McpConfigError(f"{self.path}: {error}. Correct it and save the file.") from None
        except RecursionError:
            raise self._too_deep() from None
        if too_deep(data):
            raise self._too_deep()
        if not isinstance(data, dict):
            raise McpConfigError(f"{self.path} does not hold an object. {EXPECTED}")
        return data

    def parse_as_typed(self) -> dict[str, Any]:
        """Parse like `parse`, but keep as text any number that would be respelt: 3.10 is not 3.1."""
        data = self.parse()
        if self.is_toml:
            typed = tomllib.loads(self.text, parse_float=lambda text: float(text) if str(float(text)) == text else text)
        else:
            text = jsonc.quote_odd_numbers(self.text)
            typed = data if text == self.text else jsonc.parse(text)
        # Bound arguments are JSON values, and must stay numbers.
        return typed | ({"codemode": data["codemode"]} if "codemode" in data else {})

    def _too_deep(self) -> McpConfigError:
        return McpConfigError(f"{self.path} is nested more than {MAX_DEPTH} deep. Check that it is the right file.")

    def repeats(self) -> list[str]:
        """Return a notice for each key that is given twice. TOML refuses those by itself."""
        return [
            f"{self.path}, line {jsonc.position(self.text, offset)[0]}: `{key}` is given twice; the last counts."
            for key, offset in ([] if self.is_toml else list(jsonc.repeated_keys(self.text))[:20])
        ]


def load_document(path: Path, max_bytes: int = MAX_CONFIG_BYTES) -> Document | None:
    """Return the text of the file at `path`, or None if there is none."""
    try:
        # Opening a named pipe would block.
        if not stat.S_ISREG(path.stat().st_mode):
            raise McpConfigError(f"{path} is not a file. Name a file such as mcp.json.")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise McpConfigError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > max_bytes:
        step = "Check that it is the right file, or raise the limit in CODEMODE_LIMITS"
        raise McpConfigError(f"{path} is larger than {max_bytes // MIB} MiB. {step}.")
    encoding = json.detect_encoding(data)
    try:
        return Document(path, data.decode(encoding), encoding)
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        line, column = jsonc.position(before, len(before))
        raise McpConfigError(f"{path}, line {line}, column {column}: not UTF-8 text. Save it as UTF-8.") from None
