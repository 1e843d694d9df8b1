"""Guesses from an answer's text whether the call failed or was rate limited, where no contract says.

A sign can only make a call less certain than the protocol says: an error becomes doubtful, a result suspect. So a wrong
guess holds a write back or warns, and never sends one.
"""

import glob
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from codemode.contracts.answer import Answer
from codemode.contracts.terms import Match

_MAX_CHARS = 4000
# A report of a failure is short. Longer JSON is data, and is not parsed only to look for one.
_MAX_REPORT_CHARS = 64 * 1024
_MAX_GLOB_CHARS = 60

# JSON-RPC's own codes for a request that was not carried out: parse error, invalid request, method or parameters.
_NOT_CARRIED_OUT = (-32700, -32600, -32601, -32602)
# Internal error; the SDKs' closed connection and timeout; a cancelled request.
_BROKE_OFF = (-32603, -32000, -32001, -32800)
_DOUBT = re.compile(
    # Time ran out.
    r"timed?[ _-]?out(?!['\"`_])|deadline|took too long|no (?:response|reply|answer)|not? respond"
    # Something behind the server failed.
    r"|(?<![\w.#/-])(?:50[0-9]|5[12][0-9]|599|408|499)(?![\w/-]|[.,]\d)|\b5xx\b"
    r"|internal|unexpected (?:error|exception)|unknown error|unhandled|server[ _]?error|gateway|unavailable|upstream"
    r"|went wrong|crash|panic|out of memory|killed|shut(?:ting)? ?down"
    # A connection broke.
    r"|connection|connect ?error|socket|network|disconnect|broken pipe|hang ?up|fetch failed|\beof\b|gone away"
    r"|\be(?:conn\w+|pipe|timedout)\b|read ?error|write ?error|protocol ?error|incomplete ?read|stream (?:closed|ended)"
    # The work was given up half-way, or its result could not be passed on.
    r"|cancel|abort|interrupt|terminat|may have|might have|partial|output validation|structured ?content",
    re.IGNORECASE,
)
# SDKs put this before a tool's error. For a crash, or an exception without words such as TimeoutError, it is all.
_NO_REASON = re.compile(r"\W*(?:error(?: (?:executing|calling) tool \S+)?\W*)?", re.IGNORECASE)

_FAILURE_OPENING = re.compile(
    r"[\s\"'*#>(\[]*(?:[❌⛔🚫✗✖]"
    r"|(?:an? )?(?:[\w.'-]+ ){0,3}[\w.]*(?:error|exception|failure|failed)(?: occurred)?"
    r"(?: ?\(?\d+\)?)?\s*(?:[:!\]]|\.?$)"
    r"|(?:an error|error (?:\w+ing|while|in|during|from|\d+)|failed to|failure to|unable to|could ?n[o']t|cannot) "
    r"|(?:fatal|err|traceback \(most recent call last\)):"
    r"|(?:http )?[45]\d\d:? (?:bad|unauth|forb|not|too many|internal|service|gateway|conflict|unproc)"
    r"|(?:rate limit(?:ed| exceeded)|too many requests|(?:permission|access) denied|request timed out)\b)",
    re.IGNORECASE,
)
_ALL_CLEAR = re.compile(
    r"\W*(?:(?:\w+ ){0,2}(?:no|0|zero|without) )|[^:\n]*:\s*(?:0|none|null|false)\s*(?:[,.\n]|$)", re.I
)
_SUCCESS_FLAGS = ("ok", "success", "successful", "succeeded", "Success")
_ERROR_FIELDS = ("error", "errors", "isError", "is_error", "errorMessage", "error_message", "errorMessages", "Error")
_STATUS_FIELDS = ("status", "statusCode", "status_code", "code", "object", "type", "result")
_FAILED_STATUS = ("error", "failed", "failure", "fail")
_TELLING_FIELDS = frozenset((*_SUCCESS_FLAGS, *_ERROR_FIELDS, *_STATUS_FIELDS))

_LIMIT = re.compile(
    r"rate[ _-]?limit|too[ _-]?many[ _-]?requests|throttl(?:ed|ing)|resource[ _]exhausted|slow[ _]?down"
    r"|(?:http|status|code|error)\W{0,4}429\b",
    re.IGNORECASE,
)
_UNITS = r"(ms|milli|s(?![a-z])|sec|m(?![a-z])|min|h(?![a-z])|hr|hour)"
_WAIT = re.compile(
    r"(?:retry[ _-]?(?:after|in|delay)|(?:try|retry) again (?:in|after)|resets? in|\bwait(?: for)?)"
    rf"_?{_UNITS}?[a-z]{{0,7}}\W{{0,5}}(\d{{1,9}}(?:\.\d{{1,6}})?)(?![-:/\d]) ?"
    rf"{_UNITS}?(?:(\d{{1,2}}(?:\.\d{{1,6}})?)s)?",
    re.IGNORECASE,
)
_MILLISECONDS = {"ms": 1, "mil": 1, "m": 60_000, "min": 60_000, "h": 3_600_000, "hr": 3_600_000, "hou": 3_600_000}


def all_words(answer: Answer) -> str:
    """Return the text to search for signs: both ends of the answer's text, and the start of its structured content."""
    text = answer.text
    if len(text) > 2 * _MAX_CHARS:
        # A traceback has its cause at the end.
        text = f"{text[:_MAX_CHARS]}\n{text[-_MAX_CHARS:]}"
    if answer.structured is None:
        return text
    return f"{text}\n{msgspec.json.encode(answer.structured)[:_MAX_CHARS].decode(errors='ignore')}"


def shows_doubt(error: Answer) -> bool:
    """Return whether the tool may have done its work despite this error, as after a timeout or a crash."""
    if error.code in _NOT_CARRIED_OUT:
        return False
    if error.code in _BROKE_OFF:
        return True
    words = all_words(error)
    return bool(_NO_REASON.fullmatch(words) or _DOUBT.search(words))


def sign_of_failure(result: Answer, arguments: Mapping[str, Any], *, writes: bool) -> Match | None:
    """Look for a sign that a result which is not marked as an error reports a failure.

    Returns the contract pattern that would match the sign, or None if the result looks fine.
    """
    text = result.text
    if _FAILURE_OPENING.match(text, 0, 200):
        is_an_echo = text in arguments.values()
        if not (is_an_echo or _ALL_CLEAR.match(text, 0, 200) or _is_json(text)):
            return match_for_text(text)
    if len(text) > _MAX_REPORT_CHARS or (result.structured is None and "{" not in text[:40]):
        return None
    for value in result.values():
        if writes and (match := _failure_of_an_item(value, text, arguments)):
            return match
        is_a_report = isinstance(value, dict) and not _TELLING_FIELDS.isdisjoint(value)
        # A record that is read may well describe a failure, as that of a build does.
        if not is_a_report or (not writes and "id" in value):
            continue
        if match := _failure_in(value):
            return match
    return None


def _failure_of_an_item(value: Any, text: str, arguments: Mapping[str, Any]) -> Match | None:
    """Look for a failure in an answer that has one report for each thing that the call named, under that name."""
    if not (isinstance(value, dict) and all(isinstance(report, dict) for report in value.values())):
        return None
    match = next(filter(None, map(_failure_in, value.values())), None)
    if match is None or not value.keys() <= set(_texts_in(arguments)):
        return None
    # A path would hold the thing's name, and so match no other call's answer.
    if match.text:
        return Match(text=f"*{match.text}")
    field = re.escape((match.path or "").rpartition(".")[2])
    as_written = re.search(rf'"{field}"\s*:\s*{re.escape(msgspec.json.encode(match.equals).decode())}', text)
    return Match(text=f"*{glob.escape(as_written[0])}*") if as_written else match_for_text(text)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield each plain value inside some arguments, as text."""
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
    else:
        yield str(value)


def _is_json(text: str) -> bool:
    """Return whether the text is a JSON list, such as ["error"], and not a message with a tag, such as [error] ..."""
    return text.lstrip().startswith("[") and bool(Answer(text).values())


def _failure_in(report: dict[str, Any]) -> Match | None:
    """Return a pattern for the field that marks a JSON object as a failure: a success flag, a status or an error."""
    flags = [name for name in _SUCCESS_FLAGS if isinstance(report.get(name), bool)]
    for name in flags:
        if not report[name]:
            return Match(path=name, equals=False)
    if flags:
        return None
    for name in _STATUS_FIELDS:
        status = report.get(name)
        is_http_error = type(status) is int and 400 <= status < 600 and name not in ("type", "result")
        if is_http_error or (isinstance(status, str) and status.lower() in _FAILED_STATUS):
            return Match(path=name, equals=status)
    for name in _ERROR_FIELDS:
        error = report.get(name)
        # A number is a measure, and errors beside data are a partial result, of which `to_frame()` warns.
        if error and type(error) not in (int, float) and not (name == "errors" and _has_data(report)):
            return _match_for_error(name, error)
    return None


def _has_data(report: dict[str, Any]) -> bool:
    """Return whether an object has a non-empty list or object beside its `errors` and `extensions`."""
    others = (value for name, value in report.items() if name not in ("errors", "extensions"))
    return any(
        any(value.values() if isinstance(value, dict) else value) for value in others if type(value) in (dict, list)
    )


def _match_for_error(path: str, error: Any) -> Match:
    """Build a pattern for an error field, descending to its first plain value. `code` and `message` are preferred."""
    while isinstance(error, dict | list) and error:
        key: int | str = 0
        if isinstance(error, dict):
            key = next((name for name in ("code", "message") if name in error), next(iter(error)))
        path, error = f"{path}.{key}", error[key]  # type: ignore[index]
    if isinstance(error, str):
        return Match(path=path, text=match_for_text(error).text)
    return Match(path=path, equals=error)


def match_for_text(text: str) -> Match:
    """Build a glob for texts that open like this one. It ends before the first value that the text quotes."""
    opening = re.split(r"['\"`\n{]|\b\d{4}", text.strip()[:_MAX_GLOB_CHARS], maxsplit=1)[0]
    return Match(text=f"{glob.escape(opening or text.strip()[:_MAX_GLOB_CHARS])}*")


class RateLimit(NamedTuple):
    is_reported: bool
    wait_ms: float | None


def rate_limit_in(words: str) -> RateLimit:
    """Find whether these words report a rate limit, and what wait they ask for.

    The protocol has no field for either.
    """
    is_reported = bool(_LIMIT.search(words))
    wait = _WAIT.search(words)
    if not wait or not (is_reported or wait[0].lower().startswith(("retry", "try"))):
        return RateLimit(is_reported, None)
    unit = (wait[3] or wait[1] or "s").lower()[:3]
    return RateLimit(is_reported, float(wait[2]) * _MILLISECONDS.get(unit, 1000) + float(wait[4] or 0) * 1000)
