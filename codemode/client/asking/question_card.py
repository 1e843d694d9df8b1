"""A server's question as a form."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from codemode.client import forms
from codemode.client.asking.prompting import NoControlsError, prompt
from codemode.display.controls.cards import Button, Card, Field, Link, Part, Text
from codemode.schema.answers import choices_of, form_fields, required_fields
from codemode.schema.assertions import FORMAT_EXAMPLES
from codemode.schema.references import Schema
from codemode.values import McpInputRequest, McpInputResponse


async def ask_person(server: str | None, request: McpInputRequest) -> McpInputResponse:
    """Ask in a form, or else field by field. Raises EOFError if no usable answer comes."""

    def draw(answer: Callable[[McpInputResponse], None], _: object) -> Card:
        async def give(response: McpInputResponse) -> None:
            answer(response)

        return question_card(f"{server} asks", request, give)

    def ending(response: McpInputResponse) -> Text:
        return Text("answered", "good") if response["action"] == "accept" else Text("declined", "muted")

    try:
        return await prompt(draw, ending)
    except NoControlsError:
        return forms.put_to_person(server, request)


def question_card(title: str, request: McpInputRequest, give: Callable[[McpInputResponse], Awaitable[None]]) -> Card:
    """Build the form for a server's question. Its buttons pass the answer to `give`."""
    specs, required = form_fields(request), set(required_fields(request))
    # By place, since a field's name is the server's, and may not survive being shown.
    fields = [_field(str(place), name, specs[name], name in required) for place, name in enumerate(specs)]

    async def submit(entries: dict[str, Any]) -> None:
        if request.mode == "url":
            await give({"action": "accept"})
        else:
            await give({"action": "accept", "content": _content(fields, specs, entries)})

    async def decline(entries: object) -> None:
        await give({"action": "decline"})

    parts: list[Part] = [Text(request.message)]
    if request.mode == "url":
        parts.append(Link(request.url or ""))
    accept = Button("I have finished there" if request.mode == "url" else "Submit", submit, "submit")
    return Card(request.id, title, None, parts, fields, [accept, Button("Decline", decline)], "waiting")


def _field(key: str, name: str, spec: Schema, required: bool) -> Field:
    """Build the form field for one property of the question's schema."""
    label, default, choices = str(spec.get("title") or name), spec.get("default"), choices_of(spec)
    notes = [spec.get("description"), FORMAT_EXAMPLES.get(str(spec.get("format")))]
    is_list = spec.get("type") == "array"
    hint = "; ".join(map(str, filter(None, [*notes, "with commas between" if is_list and not choices else None])))
    # One that has a default is never left out, so it does not say that it is optional.
    required = required or default is not None
    if choices:
        chosen = default if is_list and isinstance(default, list) else [default]
        places = [place for place, (value, _) in enumerate(choices) if default is not None and value in chosen]
        titles = [title for _, title in choices]
        return Field(key, label, "choices" if is_list else "choice", hint, required, titles, places)
    if spec.get("type") == "boolean":
        return Field(key, label, "switch", hint, required, default=default is True)
    if isinstance(default, list):
        shown = ", ".join(map(str, default))
    elif default is None:
        shown = ""
    else:
        shown = str(default)
    return Field(key, label, "text", hint, required, default=shown)


def _content(fields: list[Field], specs: dict[str, Schema], entries: dict[str, Any]) -> dict[str, Any]:
    """Read a filled form. Raises ValueError, with a line for each field that is wrong."""
    content, problems = {}, []
    for field, (name, spec) in zip(fields, specs.items(), strict=True):
        try:
            value = _value(field, spec, entries.get(field.name))
            if value is not None:
                content[name] = forms.checked(value, spec)
        except ValueError as error:
            problems.append(f"{field.label}: {error}")
    if problems:
        raise ValueError("\n".join(problems))
    return content


def _value(field: Field, spec: Schema, entry: Any) -> Any:
    """Return the value of one field, or None where it is left out."""
    if field.kind == "switch":
        return entry is True
    if field.kind == "text":
        # An untouched default is the server's affair, even if it breaks its own form.
        if "default" in spec and entry == field.default:
            return None
        if str(entry or "").strip() or field.required:
            return forms.parse(str(entry or ""), spec)
        return None
    chosen = [value for place, (value, _) in enumerate(choices_of(spec)) if place in (entry or ())]
    if field.kind == "choices":
        return chosen if chosen or field.required else None
    if field.required and not chosen:
        raise ValueError("Choose one.")
    return chosen[0] if chosen else None
