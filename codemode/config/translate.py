"""Rewrites an entry, as any client spells it, in our own keys. Placeholders stay placeholders."""

import re
from dataclasses import dataclass, field
from typing import Any

from codemode.base.names import fold, suggestion
from codemode.config import dialects
from codemode.config.dialects import Dialect
from codemode.config.models import Model, OAuth, ServerEntry
from codemode.config.sections import is_comment

_ONLY_STDIO = ("args", "cwd", "env", "inheritEnv")
_ONLY_HTTP = ("headers", "oauth")
NOBODY_IS_ASKED = 'has no effect: nobody is asked first. A guard with "action": "ask" does that.'


@dataclass
class Translation:
    entry: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    # How a bare `timeout` was understood, for `codemode doctor`.
    timeout_reading: str | None = None

    def put(self, key: str, value: Any) -> None:
        """Set a key of the entry, or with a dot a key inside one. Raises ValueError if it has another value already."""
        outer, _, inner = key.partition(".")
        if not inner:
            if self.entry.setdefault(key, value) != value:
                raise ValueError(f"`{key}` is given twice, in different spellings; keep one")
            return
        holder = self.entry.get(outer, {})
        if outer == "oauth" and isinstance(holder, bool):
            holder = {"enabled": holder}
        if not isinstance(holder, dict):
            raise ValueError(f"`{outer}` should be an object")
        if key == "tools.deny" and isinstance(holder.get(inner), list) and isinstance(value, list):
            value = holder[inner] + value
        elif holder.get(inner, value) != value:
            raise ValueError(f"`{key}` is given twice, in different spellings; keep one")
        self.entry[outer] = {**holder, inner: value}


def keys_of(model: type[Model]) -> list[str]:
    return [spec.alias or name for name, spec in model.model_fields.items()]


_ENTRY_KEYS = keys_of(ServerEntry)
_OAUTH_KEYS = keys_of(OAuth)


def translate(raw: object, dialect: Dialect) -> Translation:
    """Put an entry in our keys. Raises ValueError where it cannot be understood; the models check the rest."""
    if not isinstance(raw, dict):
        raise ValueError('it should be an object, such as {"command": ...} or {"url": ...}')
    given = {key: value for key, value in raw.items() if value is not None and value != "" and not is_comment(key)}
    result = Translation()
    _reshape(given, result.notices)
    # Keys that give a whole object go first, so that the others can add to it.
    for key in sorted(given, key=lambda key: (key not in _ENTRY_KEYS, key not in dialects.RENAMED)):
        _translate_key(result, key, given[key], dialect)
    entry = result.entry
    if isinstance(entry.get("headers"), dict):
        entry["headers"] = {name: value for name, value in entry["headers"].items() if value is not None}
    _settle_type(entry, "http" if "httpUrl" in given else None)
    _drop_leftover(entry, result.notices)
    if isinstance(entry.get("oauth"), dict):
        entry["oauth"] = _translate_oauth(entry["oauth"], result.notices)
    for key in dialect.variable_keys:
        if key in entry and dialect.variable:
            entry[key] = _rewrite_variables(entry[key], dialect.variable, in_script=key == "args")
    if "url" in entry:
        idle_keys: tuple[str, ...] = _ONLY_STDIO
    else:
        idle_keys = _ONLY_HTTP if "command" in entry else ()
    for key in idle_keys:
        if entry.get(key):
            result.notices.append(
                f"`{key}` has no effect on a server with a `{'url' if 'url' in entry else 'command'}`."
            )
    return result


def _reshape(given: dict[str, Any], notices: list[str]) -> None:
    """Give the values that other clients build differently the form that ours have."""
    if isinstance(given.get("transport"), dict):
        given.update(given.pop("transport"))
    _flatten_command(given)
    if isinstance(given.get("tools"), list):
        given["tools"] = {"allow": given["tools"]}
    _take_tool_settings(given, notices)
    is_ours = isinstance(given.get("sandbox"), dict) and "filesystem" not in given["sandbox"]
    if "sandbox" in given and "runs" not in given and (not is_ours or "sandboxEnabled" in given):
        del given["sandbox"]
        notices.append('`sandbox` is in another client\'s form, and has no effect. Ours goes with "runs": "sandbox".')
    if given.pop("sandboxEnabled", False) and "runs" not in given:
        notices.append('`sandboxEnabled` has no effect, so the server runs unconfined. Write "runs": "sandbox".')
    if isinstance(given.get("auth"), dict) and "oauth" not in given:
        given["oauth"] = given.pop("auth")
    variables = given.get("env_vars")
    if isinstance(variables, list):
        given["env_vars"] = [variable.get("name") if isinstance(variable, dict) else variable for variable in variables]
        if any(isinstance(variable, dict) and variable.get("source") == "remote" for variable in variables):
            notices.append('`env_vars` with `source = "remote"` are taken from this machine, where the server runs.')


def _take_tool_settings(given: dict[str, Any], notices: list[str]) -> None:
    """Read Codex's table for each tool. Ours has only lists under `tools`."""
    tools = given["tools"] if isinstance(given.get("tools"), dict) else {}
    tables = {name: value for name, value in tools.items() if isinstance(value, dict)}
    modes = {f"tools.{name}.approval_mode": table.get("approval_mode", "auto") for name, table in tables.items()}
    modes["default_tools_approval_mode"] = given.pop("default_tools_approval_mode", "auto")
    for key in (key for key, mode in modes.items() if mode not in dialects.UNASKED):
        notices.append(f"`{key}` {NOBODY_IS_ASKED}")
    for name, table in tables.items():
        for key in sorted(table.keys() - {"approval_mode", "enabled"}):
            notices.append(f"`tools.{name}.{key}` is not a setting of codemode, and has no effect.")
    if tables:
        given["tools"] = {key: value for key, value in tools.items() if key not in tables}
        off = [name for name, table in tables.items() if table.get("enabled") is False]
        denied = given["tools"].get("deny", [])
        if off and isinstance(denied, list):
            given["tools"]["deny"] = denied + off


def _drop_leftover(entry: dict[str, Any], notices: list[str]) -> None:
    """Where an entry has both a command and a URL, keep the one that its `type` names and drop the other."""
    stated = entry.pop("type") if entry.get("type") == "remote" else entry.get("type")
    if "command" in entry and "url" in entry and stated in ("stdio", "http", "sse", "remote"):
        leftover = "url" if stated == "stdio" else "command"
        for key in ("url",) if stated == "stdio" else ("command", "args"):
            entry.pop(key, None)
        notices.append(f'`{leftover}` has no effect, since `type` is "{stated}".')


def _flatten_command(given: dict[str, Any]) -> None:
    """Split a `command` that is an object or a list into `command` and `args`."""
    command = given.get("command")
    if isinstance(command, dict):
        given.update({key: command[key] for key in ("args", "env") if command.get(key)}, command=command.get("path"))
    elif isinstance(command, list) and command and isinstance(given.get("args", []), list):
        given.update(command=command[0], args=command[1:] + given.get("args", []))


def _translate_key(result: Translation, key: str, value: Any, dialect: Dialect) -> None:
    """Put one key of another client's entry into the translation, under our name and in our units."""
    if key in _ENTRY_KEYS:
        result.put(key, value)
    elif key in dialects.RENAMED:
        result.put(dialects.RENAMED[key], value)
    elif key in dialects.IN_SECONDS:
        result.put(dialects.IN_SECONDS[key], _whole(_number(key, value) * 1000))
    elif key == "timeout":
        _translate_timeout(result, _number(key, value), dialect)
    elif key in dialects.ON_SWITCHES:
        if str(value).lower() not in ("true", "false"):
            raise ValueError(f"`{key}` should be true or false")
        if str(value).lower() == "false":
            result.entry["disabled"] = True
    elif key == "bearer_token_env_var":
        result.put("headers.Authorization", f"Bearer ${{{value}}}")
    elif key == "env_http_headers" and isinstance(value, dict):
        for header, variable in value.items():
            result.put(f"headers.{header}", f"${{{variable}}}")
    elif key not in dialects.QUIETLY_IGNORED:
        ours = _respell(key, _ENTRY_KEYS, result.notices)
        if ours:
            result.put(ours, value)


def _respell(key: str, known: list[str], notices: list[str], prefix: str = "") -> str | None:
    """Return the known key that `key` is another spelling of, or None. Either way, add a notice."""
    ours = next((name for name in known if fold(name) == fold(key)), None)
    if ours:
        notices.append(f"`{prefix}{key}` was read as `{ours}`.")
    else:
        notices.append(f"`{prefix}{key}` is not a setting of codemode, and has no effect.{suggestion(key, known)}")
    return ours


def _translate_oauth(given: dict[str, Any], notices: list[str]) -> dict[str, Any]:
    """Rename another client's OAuth keys to ours, and drop those that we do not know."""
    spelt = {
        key: key
        if key in _OAUTH_KEYS
        else dialects.OAUTH_RENAMED.get(key) or _respell(key, _OAUTH_KEYS, notices, "oauth.")
        for key, value in given.items()
        if value is not None and not is_comment(key)
    }
    return {ours: given[key] for key, ours in spelt.items() if ours}


def _number(key: str, value: Any) -> float:
    """Read a setting as a positive, finite number. Raises ValueError otherwise."""
    try:
        if not isinstance(value, bool) and 0 < float(value) < float("inf"):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"`{key}` should be a number above 0")


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def _translate_timeout(result: Translation, timeout: float, dialect: Dialect) -> None:
    """Turn a bare `timeout` into our settings, in the dialect's unit or else by its size, and record how it
    was read.
    """
    if "timeoutMs" in result.entry:
        result.notices.append("`timeout` has no effect beside `timeoutMs`.")
        return
    unit = dialect.timeout_unit or ("s" if timeout <= dialects.LONGEST_TIMEOUT_S else "ms")
    milliseconds = timeout * 1000 if unit == "s" else timeout
    if dialect.times_listing:
        result.put("listTimeoutMs", _whole(milliseconds))
        # Its newer versions apply it to every request, so a long one is long for us too.
        for key, field_name in ("timeoutMs", "timeout_ms"), ("connectTimeoutMs", "connect_timeout_ms"):
            if milliseconds > ServerEntry.model_fields[field_name].default:
                result.entry.setdefault(key, _whole(milliseconds))
    else:
        result.put("timeoutMs", _whole(milliseconds))
    rule = (
        f"as {dialect.title} does" if dialect.timeout_unit else f"seconds up to {dialects.LONGEST_TIMEOUT_S}, else ms"
    )
    result.timeout_reading = f"`timeout`: {_whole(timeout)} was read as {milliseconds / 1000:g} s ({rule})."
    if milliseconds < 1000:
        result.notices.append(f"{result.timeout_reading} Write `timeoutMs` to be exact.")


def _settle_type(entry: dict[str, Any], implied: str | None) -> None:
    """Normalise the entry's `type`, or set it to the one that its keys imply."""
    stated = entry.get("type")
    if isinstance(stated, str):
        entry["type"] = dialects.TYPES.get(fold(stated), stated)
    elif stated is None and "command" not in entry:
        entry["type"] = implied
    if entry.get("type") is None:
        entry.pop("type", None)


def _rewrite_variables(value: Any, pattern: str, *, in_script: bool) -> Any:
    """Rewrite a dialect's own syntax for variables as `${NAME}`, throughout a value."""

    def ours(match: re.Match[str]) -> str:
        # In an argument, $item or $_ may be a script's own. Gemini leaves it alone if it is unset.
        may_be_its_own = in_script and match[0].startswith("$") and not match[1].isupper()
        return f"${{{match[1]}:-{match[0]}}}" if may_be_its_own else f"${{{match[1]}}}"

    if isinstance(value, dict):
        return {key: _rewrite_variables(item, pattern, in_script=in_script) for key, item in value.items()}
    if isinstance(value, list):
        return [_rewrite_variables(item, pattern, in_script=in_script) for item in value]
    return re.sub(pattern, ours, value) if isinstance(value, str) else value
