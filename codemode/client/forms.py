"""Puts a server's question to the person by typed prompts, one field at a time."""

from __future__ import annotations

import math
from typing import Any

from codemode.base.text import inert, one_line
from codemode.display import observer
from codemode.schema.answers import choices_of, form_fields, required_fields
from codemode.schema.assertions import FORMAT_EXAMPLES
from codemode.schema.references import Schema
from codemode.schema.validation import Validator
from codemode.values import McpInputRequest, McpInputResponse

_WAYS_OUT: dict[str, McpInputResponse] = {"/decline": {"action": "decline"}, "/cancel": {"action": "cancel"}}
_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_AFTER_A_PAGE = _YES_OR_NO | {"": True, "ok": True, "done": True}
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "format", "minItems", "maxItems", "uniqueItems"),
)
_TRIES = 10


class _RefusedError(Exception):
    def __init__(self, response: McpInputResponse) -> None:
        self.response = response


def put_to_person(server: str | None, request: McpInputRequest) -> McpInputResponse:
    """Ask, and return the answer. Raises EOFError if no usable one comes."""
    try:
        if request.mode == "url":
            observer.current.tell(f"{server} asks: {request.message}", link=request.url)
            return _ask_about_page()
        fields, required = form_fields(request), set(required_fields(request))
        observer.current.tell(f"{server} asks: {request.message}" + ("\n(Type /decline to refuse.)" if fields else ""))
        if not fields and not _ask_field("Agree?", {"type": "boolean"}, required=True):
            return {"action": "decline"}
        answers = {
            name: _ask_field(name, spec, name in required, is_first=place == 0)
            for place, (name, spec) in enumerate(fields.items())
        }
        return {"action": "accept", "content": {name: value for name, value in answers.items() if value is not None}}
    except _RefusedError as refused:
        return refused.response


def _ask_about_page() -> McpInputResponse:
    """Ask the person whether they have finished on the web page that a server sent them to."""
    for _ in range(_TRIES):
        word = _read("Press Enter when you have finished there (or type /decline): ").strip().lower()
        if word in _AFTER_A_PAGE:
            return {"action": "accept"} if _AFTER_A_PAGE[word] else {"action": "decline"}
        if f"/{word}" in _WAYS_OUT:
            return _WAYS_OUT[f"/{word}"]
        observer.current.tell("Press Enter alone to go on, or type no to refuse.")
    raise EOFError


def _read(prompt: str) -> str:
    """Prompt for a line. Raises _RefusedError if it is /decline or /cancel."""
    typed = observer.current.ask(inert(prompt))
    if way_out := _WAYS_OUT.get(typed.strip().lower()):
        raise _RefusedError(way_out)
    return typed


def _as_typed(default: Any, choices: list[tuple[Any, str]]) -> str:
    """Write a field's default as a person would type it."""
    titles = {str(choice): title for choice, title in choices}
    return ", ".join(
        ("y" if value else "n") if isinstance(value, bool) else titles.get(str(value), str(value))
        for value in (default[:60] if isinstance(default, list) else [default])
    )


def _prompt(name: str, spec: Schema, required: bool) -> str:
    """Word the prompt for one field: its label, description, choices and default."""
    choices = choices_of(spec)
    notes = [one_line(str(spec["description"]), 200)] if spec.get("description") else []
    if choices:
        several = ", with commas between" if spec.get("type") == "array" else ""
        notes.append(" / ".join(one_line(title, 60) for _, title in choices) + several)
    elif spec.get("type") == "boolean":
        notes.append("y / n")
    if example := FORMAT_EXAMPLES.get(str(spec.get("format"))):
        notes.append(example)
    if not required and "default" not in spec:
        notes.append("optional")
    label = one_line(str(spec.get("title") or name), 80)
    default = "" if spec.get("default") is None else f" [{one_line(_as_typed(spec['default'], choices), 60)}]"
    explanation = f" ({'; '.join(notes)})" if notes else ""
    return f"{label}{explanation}{default}: "


def _means_no(typed: str, spec: Schema) -> bool:
    """Return whether a "no" typed into a text field declines the whole question. It asks the person which."""
    is_text = spec.get("type", "string") == "string" and not choices_of(spec)
    if not is_text or typed.strip().lower() not in ("no", "n", "cancel", "decline"):
        return False
    kept = _read(f"Press Enter to decline the question, or type yes to answer with the word {typed.strip()!r}: ")
    return not _YES_OR_NO.get(kept.strip().lower(), False)


def _ask_field(name: str, spec: Schema, required: bool, *, is_first: bool = False) -> Any:
    """Prompt for one field until its value is valid. Raises EOFError after too many tries."""
    for _ in range(_TRIES):
        typed = _read(_prompt(name, spec, required))
        if is_first and _means_no(typed, spec):
            raise _RefusedError({"action": "decline"})
        if not typed.strip() and ("default" in spec or not required):
            return spec.get("default")
        try:
            return checked(parse(typed, spec), spec)
        except ValueError as error:
            observer.current.tell(str(error))
    raise EOFError


def parse(typed: str, spec: Schema) -> Any:
    """Read what was typed for a field. Raises ValueError."""
    text, kind, choices = typed.strip(), spec.get("type"), choices_of(spec)
    if not text:
        raise ValueError("This one needs an answer.")
    if kind == "array":
        parts = [part.strip() for part in text.split(",") if part.strip()]
        return [_choose(part, choices) for part in parts] if choices else parts
    if choices:
        return _choose(text, choices)
    if kind == "boolean":
        if text.lower() not in _YES_OR_NO:
            raise ValueError("Type y or n.")
        return _YES_OR_NO[text.lower()]
    if kind not in ("integer", "number"):
        return typed
    try:
        number = int(text) if kind == "integer" or text.lstrip("+-").isdigit() else float(text)
        if isinstance(number, int) or math.isfinite(number):
            return number
    except ValueError:
        pass
    raise ValueError("Type a whole number." if kind == "integer" else "Type a number, such as 2.5.")


def _choose(text: str, choices: list[tuple[Any, str]]) -> Any:
    """Return the choice that was typed, by its title or value, ignoring case where that is unambiguous."""
    exact = [value for value, title in choices if text in (title, str(value))]
    alike = [value for value, title in choices if text.casefold() in (title.casefold(), str(value).casefold())]
    if exact or len(alike) == 1:
        return (exact or alike)[0]
    raise ValueError(f"Type one of: {', '.join(title for _, title in choices)}.")


def checked(value: Any, spec: Schema) -> Any:
    """Return the value if it is within the field's limits, and otherwise raise ValueError."""
    # The daemon checks the whole form in the same way. Doing it here too spares the person typing it all again.
    limits = {word: spec[word] for word in _LIMITS if word in spec}
    problem = Validator(limits, formats=True).problem(value) if limits else None
    if problem:
        raise ValueError(f"{one_line(problem, 300)}.")
    return value
