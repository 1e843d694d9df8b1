"""From an entry to exactly what is started or contacted."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from codemode.base.limits import MAX_CONFIG_BYTES
from codemode.config import sensitive
from codemode.config.dialects import SETTINGS_FOLDERS
from codemode.config.models import Confinement, OAuth, ProtocolChoice, ServerEntry
from codemode.config.placeholders import PLACEHOLDER, Expander
from codemode.system import commands

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
AUTHORITY_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
NETWORK_VARIABLES = (*_PROXIES, *(name.lower() for name in _PROXIES), *AUTHORITY_VARIABLES)
BASIC_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
    *NETWORK_VARIABLES,
    *commands.SYSTEM_VARIABLES,
)
_PLAIN_HEADERS = ("accept", "accept-language", "content-type", "user-agent", "mcp-protocol-version")
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


@dataclass(frozen=True)
class Allowance:
    """What a sandboxed server is granted."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool = False
    # The names of the variables that its entry gives it.
    variables: frozenset[str] = frozenset()


@dataclass(frozen=True, repr=False)
class Launch:
    """What to start or contact. Two are equal when going from one to the other needs no restart."""

    command: str | None = None
    args: tuple[str, ...] = ()
    cwd: str = ""
    env: dict[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    type: Literal["stdio", "http", "sse"] | None = None
    protocol: ProtocolChoice = "auto"
    roots: tuple[Path, ...] = ()
    oauth: OAuth | None = None
    sandbox: Allowance | None = None
    # The client's variables that the entry names.
    variables: dict[str, str | None] = field(default_factory=dict, compare=False)
    # Every value to mask, and those of them that are certain. The others are guesses.
    secrets: frozenset[str] = field(default=frozenset(), compare=False)
    stored_secrets: frozenset[str] = field(default=frozenset(), compare=False)
    # The guesses that are sure enough to be masked wherever a result is shown.
    likely_secrets: frozenset[str] = field(default=frozenset(), compare=False)
    # Other files that it was read from.
    files: tuple[Path, ...] = field(default=(), compare=False)

    @property
    def text(self) -> str:
        """Every value that the server is given, a line each."""
        return "\n".join([self.command or "", *self.args, *self.env.values(), self.url or "", *self.headers.values()])


def project_folder(config_path: Path) -> Path:
    """Return where the relative paths of a config start."""
    folder = config_path.absolute().parent
    return folder.parent if folder.name in SETTINGS_FOLDERS else folder


def resolve_launch(
    name: str, entry: ServerEntry, folder: Path, environ: Mapping[str, str], secret: Callable[[str], str | None]
) -> Launch:
    """Resolve an entry into a Launch: fill in its placeholders and paths, and collect the secrets that it holds."""
    expand = Expander(name, folder, environ, secret)
    env_file = folder / expand.path(entry.env_file, "envFile") if entry.env_file else None
    if env_file:
        _read_env_file(env_file, expand)
    launch = _remote(entry, folder, expand) if entry.url else _local(entry, folder, environ, expand)
    launch = replace(launch, roots=_existing(entry.roots, "roots", folder, expand))
    if entry.runs == "sandbox":
        launch = replace(launch, sandbox=_allowance(entry, folder, expand))
    stored = _forms(expand.secrets)
    read_from_files = [text for path, text in expand.files.items() if path != env_file]
    user_names = _forms(sensitive.user_names(launch.text))
    likely = _forms([*_likely_secrets(launch, expand), *read_from_files]) - user_names
    secrets = stored | likely | (_forms(_possible_secrets(launch, expand)) - user_names)
    return replace(
        launch,
        protocol=entry.protocol,
        variables=expand.variables,
        secrets=secrets,
        stored_secrets=stored,
        likely_secrets=frozenset(filter(sensitive.is_distinctive, likely)),
        files=tuple(expand.files),
    )


def _allowance(entry: ServerEntry, folder: Path, expand: Expander) -> Allowance:
    """Build what a sandboxed server is allowed: folders, the network and environment variables."""
    granted = entry.sandbox or Confinement()
    return Allowance(
        _existing(granted.read, "sandbox.read", folder, expand),
        _existing(granted.write, "sandbox.write", folder, expand),
        granted.network,
        frozenset([*entry.env, *entry.inherit_env, *expand.file_variables]),
    )


def _existing(spelt: list[str], key: str, folder: Path, expand: Expander) -> tuple[Path, ...]:
    """Expand the paths listed under `key`, from `folder`. Raises if one is empty or does not exist."""
    texts = [expand.path(text, key) for text in spelt]
    if "" in texts:
        raise expand.error(f"a path in `{key}` is empty once its variables are filled in. Set them, or remove it.")
    found = tuple(Path(os.path.normpath(folder / _without_scheme(text))) for text in texts)
    if missing := next((path for path in found if not os.path.exists(path)), None):
        raise expand.error(f"`{key}` names {missing}, which does not exist. Create it, or correct the path.")
    return found


def _without_scheme(path: str) -> str:
    """Convert a `file:///` URL to a local path. Return any other text as it is."""
    if not path.startswith("file:///"):
        return path
    local = unquote(path.removeprefix("file://"))
    # As in file:///C:/Users, on a system that has drives.
    return local[1:] if os.path.splitdrive(local[1:])[0] else local


def _forms(values: Iterable[str]) -> frozenset[str]:
    return frozenset(form for value in values for form in (value, value.strip(), unquote(value)) if form)


def _read_env_file(path: Path, expand: Expander) -> None:
    """Read a .env file into the expander's variables, filling in `${NAME}` except in single quotes."""
    # Not dotenv_values: it skips bad lines, and fills in variables from this process rather than the client's.
    for binding in parse_stream(io.StringIO(expand.read(path, "envFile"))):
        if binding.error or "\0" in binding.original.string:
            raise expand.error(f"`envFile` {path}, line {binding.original.line}: expected NAME=value.")
        if binding.key and binding.value is not None:
            # As in a shell. python-dotenv has no way to spell a password that holds `${`.
            if binding.original.string.partition("=")[2].lstrip().startswith("'"):
                expand.file_variables[binding.key] = binding.value
                continue
            parts = list(parse_variables(binding.value))
            named = {piece.name: expand.variable(piece.name) for piece in parts if isinstance(piece, Variable)}
            known = {name: value for name, value in named.items() if value is not None}
            if sum(map(len, known.values())) * len(parts) > MAX_CONFIG_BYTES:
                raise expand.error(f"`envFile` {path}, line {binding.original.line}: the value grows too long.")
            expand.file_variables[binding.key] = "".join(part.resolve(known) for part in parts)


def _local(entry: ServerEntry, folder: Path, environ: Mapping[str, str], expand: Expander) -> Launch:
    """Build the launch of a stdio server: its command, arguments, folder and environment."""
    inherited = [commands.variable_name(name) for name in entry.inherit_env]
    expand.variables.update({name: environ.get(name) for name in inherited})
    env = {name: environ[name] for name in (*BASIC_VARIABLES, *inherited) if name in environ}
    env.update({commands.variable_name(name): value for name, value in expand.file_variables.items()})
    for name, value in entry.env.items():
        if not name or "=" in name or "\0" in name:
            raise expand.error('a name in `env` is empty or holds "=". Write each as "NAME": "value".')
        if value is None:
            env.pop(commands.variable_name(name), None)
        else:
            env[commands.variable_name(name)] = expand.path(value, f"env.{name}")
    cwd = folder / expand.path(entry.cwd or ".", "cwd")

    def locate(command: str) -> str:
        if not commands.is_path(command):
            return command
        return next(
            (str(path) for path in (folder / command, cwd / command) if commands.find_program(path)),
            str(folder / command),
        )

    words = [expand.path(entry.command or "", "command").strip()]
    if not entry.args and len(words[0].split()) > 1 and not commands.find_program(locate(words[0]), env.get("PATH")):
        words = _split_command(entry.command or "", expand)
    if not words or not words[0]:
        raise expand.error(
            "`command` is empty once its variables are filled in. Set them, or write the command itself."
        )
    args = (*words[1:], *(expand.path(arg, "args") for arg in entry.args))
    return Launch(command=locate(words[0]), args=args, cwd=str(cwd), env=env, type="stdio")


def _split_command(line: str, expand: Expander) -> list[str]:
    """Split a `command` that holds its own arguments into words, and expand each."""
    # Splitting comes first, so that a space or quote in a variable's value stays inside its argument.
    placeholders = (match[0] for match in PLACEHOLDER.finditer(line))
    try:
        words = [
            re.sub("\0", lambda _: next(placeholders), word) for word in commands.split(PLACEHOLDER.sub("\0", line))
        ]
        if len(words) == 1 and PLACEHOLDER.fullmatch(line):
            return commands.split(expand.text(line, "command"))
    except ValueError:
        raise expand.error("`command` has an unclosed quote. Put its arguments in `args`.") from None
    return [expand.path(word, "command") for word in words]


def _remote(entry: ServerEntry, folder: Path, expand: Expander) -> Launch:
    """Build the launch of an HTTP server: its URL, headers and OAuth settings, expanded and checked."""
    url = expand.text(entry.url or "", "url").strip()
    if not _is_web_address(url):
        raise expand.error("`url` is not a web address. Write it as https://host/path.")
    headers = {name: expand.text(value, f"headers.{name}").strip() for name, value in entry.headers.items()}
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise expand.error('a name in `headers` is not a valid header name. Write each as "Name": "value".')
        if not (value.isascii() and value.replace("\t", " ").isprintable()):
            raise expand.error(f"`headers.{name}` holds a line break or a character outside ASCII. Remove it.")
    oauth = entry.oauth
    if oauth:
        texts = {key: expand.text(value, "oauth") or None for key, value in oauth if isinstance(value, str)}
        scopes = oauth.scopes and [word for scope in oauth.scopes for word in expand.text(scope, "oauth").split()]
        oauth = oauth.model_copy(update={**texts, "scopes": scopes})
        if oauth.redirect_uri and not _is_web_address(oauth.redirect_uri):
            raise expand.error("`oauth.redirectUri` is not a web address. Write it as http://127.0.0.1:PORT/callback.")
    return Launch(cwd=str(folder), url=url, headers=headers, type=entry.type, oauth=oauth)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def _variables_of(expand: Expander) -> dict[str, str]:
    variables = {**expand.variables, **expand.file_variables}
    return {name: value for name, value in variables.items() if value and name not in BASIC_VARIABLES}


def _likely_secrets(launch: Launch, expand: Expander) -> Iterator[str]:
    """Yield the values whose name, place or form says that they are secrets."""
    for settings in (_variables_of(expand), launch.env, launch.headers):
        for name, value in settings.items():
            yield from sensitive.in_setting(name, value)
    yield from sensitive.in_arguments([launch.command or "", *launch.args])
    yield from sensitive.in_urls(launch.url or "")
    if launch.oauth and launch.oauth.client_secret:
        yield launch.oauth.client_secret


def _possible_secrets(launch: Launch, expand: Expander) -> Iterator[str]:
    """Yield the values of unknown purpose."""
    for value in _variables_of(expand).values():
        # An address helps in an error message. Its password and keys are masked on their own.
        if sensitive.could_be_secret(value) and not sensitive.is_address(value):
            yield value
    for name, value in launch.headers.items():
        if name.lower() not in _PLAIN_HEADERS and sensitive.could_be_secret(value):
            yield value
