"""Expands `${...}` in the values of one entry, and remembers what it used."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from codemode.config.document import load_document
from codemode.errors import McpConfigError
from codemode.system.commands import variable_name

# Anything else in braces, such as ${1} or ${file%.*}, belongs to a shell. $${NAME} is a literal ${NAME}.
PLACEHOLDER = re.compile(
    r"""\$(?P<escaped>\$)?\{(?:
        (?P<kind>secret|input|command|config|file(?!:[\d+?=\s])):(?P<key>[^-}][^}]*)
      | (?:env:)?(?P<variable>[A-Za-z_]\w*|/)(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*+))?
    )\}""",
    re.VERBOSE,
)


class EntryError(McpConfigError):
    """An entry cannot be launched. `problem` says why, without naming the server."""

    problem: str


class Expander:
    """Fills in the placeholders of one server's entry, and records the variables, secrets and files that it used."""

    def __init__(
        self, server: str, folder: Path, environ: Mapping[str, str], secret: Callable[[str], str | None]
    ) -> None:
        self._server = server
        self._folder = folder
        self._environ = environ
        self._secret = secret
        self._home = environ.get("HOME") or str(Path.home())
        self._built_in = {
            "workspaceFolder": str(folder),
            "workspaceRoot": str(folder),
            "workspaceFolderBasename": folder.name,
            "userHome": self._home,
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        self.file_variables: dict[str, str] = {}
        self.variables: dict[str, str | None] = {}
        self.secrets: set[str] = set()
        # The text of each file that was read.
        self.files: dict[Path, str] = {}

    def text(self, value: str, key: str) -> str:
        """Fill in the placeholders in `value`. `key` says where it stands, for errors."""
        expanded = PLACEHOLDER.sub(lambda match: self._fill(match, key), value)
        if "\0" in expanded:
            raise self.error(f"`{key}` holds a NUL character. Remove it.")
        return expanded

    def path(self, value: str, key: str) -> str:
        """Expand placeholders as `text` does, and also a leading ~, to the client's home."""
        if value == "~" or value.startswith(("~/", f"~{os.sep}")):
            return self._home + self.text(value[1:], key)
        return self.text(value, key)

    def variable(self, name: str) -> str | None:
        """Return a variable of the entry's env file, or else of the client."""
        if name in self.file_variables:
            return self.file_variables[name]
        name = variable_name(name)
        return self.variables.setdefault(name, self._environ.get(name))

    def read(self, path: Path, key: str) -> str:
        """Return the text of a file that `key` names."""
        try:
            document = load_document(path)
        except McpConfigError as error:
            raise self.error(f"`{key}`: {error}") from None
        if document is None:
            raise self.error(f"`{key}` needs {path}, which does not exist. Create it, or correct the path.")
        self.files[path] = document.text
        return document.text

    def error(self, problem: str) -> McpConfigError:
        error = EntryError(f"Server `{self._server}`: {problem}", server=self._server)
        error.problem = problem
        return error

    def _fill(self, match: re.Match[str], key: str) -> str:
        """Return the value of one placeholder: a file's text, a secret, a built-in, or a variable or its default."""
        if match["escaped"]:
            return match[0][1:]
        if match["kind"] == "file":
            return self.read(self._folder / self.path(match["key"], key), key).strip()
        if match["kind"]:
            return self._reveal(match["kind"], match["key"], key)
        name = match["variable"]
        if name in self._built_in:
            return self._built_in[name]
        value = self.variable(name)
        if not value and match["default"] is not None:
            return self.text(match["default"], key)
        if value is None:
            raise self.error(
                f"`{key}` needs the variable {name}, which is not set. "
                f"Set it and run `codemode reload`, or give a default: ${{{name}:-value}}. "
                f"If an MCP host started codemode, have the host pass {name} on: some pass only a few variables."
            )
        return value

    def _reveal(self, kind: str, name: str, key: str) -> str:
        """Return the stored secret for `${secret:NAME}` or `${input:NAME}`, and note it for masking."""
        if kind not in ("secret", "input"):
            raise self.error(f"`{key}` uses ${{{kind}:{name}}}, which only VS Code can fill. Write the value itself.")
        value = self._secret(name)
        if value is None:
            raise self.error(f"`{key}` needs the secret `{name}`. Run `codemode secrets set {name}`.")
        self.secrets.add(value)
        return value
