"""What the person sees of a share: what is offered, what waits for them, and what the agent ran."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from codemode.base.text import one_line
from codemode.client.sharing.offer import Offer, described
from codemode.display.controls.cards import Button, Card, Code, Part, Section, Table, Text
from codemode.wire.errands import AgentCell

_MAX_CELLS = 20
_MAX_NAMES = 30


def offer_card(offer: Offer, state: Text, stop: Button | None) -> Card:
    """Build the card that says which variables are shared."""
    if offer.names:
        return Card("share", f"Sharing {', '.join(offer.names)}", state, (), (), [stop] if stop else [], "row")
    names = [variable.name for variable in offer.listing()]
    notes = [f"Now: {_some(names) or 'none'}. Later ones are shared too."]
    if offer.held_back():
        notes.append(f"Held back, unless you name them: {_some(offer.held_back())}.")
    parts = [Text(" ".join(notes), "muted")]
    return Card("share", "Sharing all variables", state, parts, (), [stop] if stop else [], "row")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def cells_section(cells: Sequence[AgentCell], *, is_open: bool) -> Section:
    cards = [_cell_card(cell, is_latest=cell is cells[-1], is_open=is_open) for cell in cells[-_MAX_CELLS:]]
    if len(cells) > _MAX_CELLS:
        cards.insert(0, Card("earlier", f"{len(cells) - _MAX_CELLS:,} more, in .cells", shape="row"))
    return Section("The agent's cells", cards)


def _cell_card(cell: AgentCell, *, is_latest: bool, is_open: bool) -> Card:
    """Build the card for one of an agent's cells: its state, its writes, its code and its output."""
    if cell.ok is None:
        state = Text("running", "busy") if is_open else Text("had not ended when sharing stopped", "muted")
    elif cell.ok:
        state = Text("ok", "good")
    else:
        state = Text("failed", "bad")
    for label, uses in (("writes", cell.writes), ("did not write", cell.unwritten)):
        if uses:
            state = Text(f"{state.text} · {label}: {', '.join(map(repr, uses))}", state.tone)
    first_line = one_line(cell.code.strip().partition("\n")[0], 120)
    is_all_in_title = cell.code.strip() == first_line
    parts: list[Part] = [] if is_all_in_title else [Code(cell.code.strip("\n"))]
    if cell.text:
        parts.append(Code(cell.text, "muted"))
    if cell.error:
        parts.append(Code(cell.error, "bad"))
    return Card(cell.id, first_line, state, parts, shape="unfolded" if is_latest else "folded")


def results_section(results: Mapping[str, Any]) -> Section:
    rows = [(f"[{name!r}]", _summary(name, value)) for name, value in list(results.items())]
    return Section("Put by the agent", [Card("results", "", None, [Table((), rows)])] if rows else [])


def _summary(name: str, value: Any) -> str:
    """Describe a result briefly: a small number as itself, and anything else by its type and size."""
    if value is None or isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        return repr(value)
    variable = described(name, value)
    return f"{variable.type}, {variable.summary}".rstrip(", ")
